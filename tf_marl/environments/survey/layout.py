"""Finds an environment's groups, masks and state, by playing a little."""

import contextlib
import dataclasses
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pettingzoo
import tree
from gymnasium import spaces

from tf_marl._errors import UsageError, unknown
from tf_marl._readings import Stack
from tf_marl.environments._options import Adapter
from tf_marl.environments.apis.base import Api
from tf_marl.environments.apis.detection import Convention, find_convention, open_api
from tf_marl.environments.apis.open_spiel import OpenSpiel
from tf_marl.environments.spaces.agent import AgentSpaces
from tf_marl.environments.spaces.leaves import Leaf
from tf_marl.environments.spaces.same_spaces import require_same_spaces
from tf_marl.environments.survey.normalizers import known_normalizer, refusal
from tf_marl.environments.survey.probe import Probe
from tf_marl.environments.survey.random_play import PlayedMoves
from tf_marl.environments.survey.seed_trial import SeedTrial
from tf_marl.nest_utils import Nest

MAX_STATE_PIXELS = 128 * 128


@dataclasses.dataclass(frozen=True)
class Layout:
    """An environment's groups, spaces and conventions, as `survey` found them.

    Attributes:
      masked: The names of the groups that have masks.
      state: The leaves of the global state, or `None`.
      joined_state: Whether the state was always the observations side by side. They are then copied, where
        `state()` would compute them again: a seventh of an MPE step.
      loose_images: As `Probe.loose_images` gives them.
      stacks: As `Probe.stacks` gives them.
      entities: By group, the fields of its `EntityRows`.
      late_rewards: Whether absent agents stay in the episode, and wait, since they may still be paid.
      game_tree: Unfolds the game, if the environment can.
      width: How many copies one environment object holds.
      notes: As in `Api`.
      faults: What the survey met that would spoil any result. The environment then refuses to start.
      training_faults: What it met in playing one episode after another. An evaluation may never meet that.
      random_play: What the agents earned in the survey, in the order of the groups.
      costs: The keys in `Adapter.costs`.
      numbers: The keys under which `info` gave a number in the survey.
    """

    groups: Mapping[str, Sequence[AgentSpaces]]
    masked: frozenset[str]
    state: Nest
    joined_state: bool
    reports_success: bool
    loose_images: frozenset[tuple[Any, ...]]
    stacks: Mapping[tuple[Any, ...], Stack]
    entities: Mapping[str, Sequence[Sequence[Any]]]
    takes_turns: bool
    late_rewards: bool
    game_tree: Callable[[], Any] | None
    width: int
    library: str
    convention: Convention
    notes: Mapping[str, str]
    faults: Sequence[str]
    training_faults: Sequence[str]
    random_play: PlayedMoves
    costs: tuple[str, ...]
    numbers: frozenset[str]

    def facts(self) -> dict[str, Any]:
        """Returns what the tasks of a set must have in common."""
        facts: dict[str, Any] = {"the agents": [[agent.name for agent in group] for group in self.groups.values()]}
        for first, *_ in self.groups.values():
            facts[f"the observation of {first.name!r}"] = first.observation
            facts[f"the action of {first.name!r}"] = first.action
        return {**facts, "the global state": self.state}


def survey(
    env: Any, make: Callable[[], Any], adapter: Adapter, progress: Callable[[], None], random_steps: int = 0
) -> Layout:
    """Finds the layout of `env`, and closes it. `make` returns another, and `progress` is called after each step.

    With several agents it plays on for their rewards, up to `random_steps`. The layout does not depend on those steps.
    """
    convention = find_convention(env, adapter)
    api = open_api(env, adapter, convention)
    with contextlib.ExitStack() as stack:
        stack.callback(env.close)
        groups = _grouped(list(api.agents.values()), adapter.groups or {})
        normalizer = known_normalizer(env)
        frames = api.reset([0])
        state = _state(api)
        api.reader.require_settings_used()
        probe = Probe(api, groups, state)
        for key in frames[0].acting:  # A malformed mask must not pass for none.
            api.mask(frames[0], key)
        faults, training_faults = list[str](), list[str]()
        with _faults_into(training_faults, adapter):
            probe.play(frames, progress)
        probe.note_the_unused()
        probe.note_idle_settings()
        convention = convention._replace(revives=bool(getattr(api, "revives", False)))
        with contextlib.suppress(Exception, SystemExit):
            probe.random_play.play_on(random_steps, progress)
        with _faults_into(faults, adapter):
            probe.require_precision()
        with _faults_into(faults, adapter):
            probe.require_free_bits()
        with _faults_into(faults, adapter):
            probe.look_for_costs(progress)
        stack.pop_all()
    trial = SeedTrial(api, lambda: open_api(make(), adapter, convention), progress)
    seeding = trial.run()
    if normalizer := normalizer or trial.normalizer:
        with _faults_into(faults, adapter):
            api.refuse("normalizer", refusal(normalizer))
    if adapter.seed_each_episode and not seeding.sequential:
        seeding = seeding._replace(each_episode=True)
    if isinstance(adapter.action_mask, str) and adapter.action_mask != "action_mask" and not probe.masked:
        raise UsageError(
            f"No agent with discrete actions has {adapter.action_mask!r} in its observation or `info`, "
            "and the environment has no such method."
        )
    return Layout(
        groups=groups,
        masked=frozenset(name for name, group in groups.items() if any(x.name in probe.masked for x in group)),
        state=state,
        joined_state=probe.joined_state,
        reports_success=probe.success,
        loose_images=probe.loose_images(),
        stacks={} if probe.late_rewards else probe.stacks(),
        entities=_entities(groups, adapter),
        takes_turns=probe.takes_turns or probe.late_rewards,
        late_rewards=probe.late_rewards,
        game_tree=env.game_tree if isinstance(env, OpenSpiel) else None,
        width=api.width,
        library=api.library,
        convention=convention._replace(seeding=seeding),
        notes=api.notes | ({"convention": convention.note} if convention.note else {}),
        faults=faults,
        training_faults=training_faults,
        random_play=probe.random_play.moves([agent.name for group in groups.values() for agent in group]),
        costs=tuple(adapter.costs),
        numbers=frozenset(probe.numbers),
    )


@contextlib.contextmanager
def _faults_into(faults: list[str], adapter: Adapter) -> Iterator[None]:
    """Adds a `UsageError` in the block to `faults`. Other exceptions are left for the real run to report in full."""
    with contextlib.suppress(Exception, SystemExit):
        try:
            yield
        except UsageError as error:
            faults += [str(error)] if adapter.strict else []


def unified(layouts: Mapping[Any, Layout]) -> dict[Any, Layout]:
    """Returns the tasks' layouts, with masks and success for all if any has them."""
    require_same_spaces({task: layout.facts() for task, layout in layouts.items()})
    masked = frozenset().union(*(layout.masked for layout in layouts.values()))
    success = any(layout.reports_success for layout in layouts.values())
    turns = any(layout.takes_turns for layout in layouts.values())
    loose = frozenset().union(*(layout.loose_images for layout in layouts.values()))
    stacks = dict(set.intersection(*(set(layout.stacks.items()) for layout in layouts.values())))
    require_same_spaces(
        {
            task: {f"the order of the action's keys in {name!r}": layout.groups[name][0].mask_order for name in masked}
            for task, layout in layouts.items()
        }
    )
    return {
        task: dataclasses.replace(
            old, masked=masked, reports_success=success, loose_images=loose, stacks=stacks, takes_turns=turns
        )
        for task, old in layouts.items()
    }


def _grouped(agents: Sequence[AgentSpaces], chosen: Mapping[str, Sequence[str]]) -> dict[str, list[AgentSpaces]]:
    by_name = {agent.name: agent for agent in agents}
    groups: dict[str, list[AgentSpaces]] = {}
    left = dict(by_name)
    for group, names in chosen.items():
        if isinstance(names, str) or not isinstance(names, Sequence) or not names:
            raise UsageError(f"The group {group!r} must be a list of agents, got {names!r}.")
        for name in map(str, names):
            if name not in by_name:
                raise unknown("agent", name, by_name)
            if name not in left:
                raise UsageError(f"`groups` lists agent {name!r} twice.")
            members = groups.setdefault(group, [])
            members.append(left.pop(name))
            if not _alike(members[0], members[-1]):
                raise UsageError(f"{members[0].name!r} and {name!r} cannot share a group, since their spaces differ.")
    by_role: dict[str, list[list[AgentSpaces]]] = {}
    for agent in left.values():
        kinds = by_role.setdefault(role_of(agent.name), [])
        if (kind := next((kind for kind in kinds if _alike(kind[0], agent)), None)) is None:
            kinds.append(kind := [])
        kind.append(agent)
    for role, kinds in by_role.items():
        for kind in kinds:
            name = role if len(kinds) == 1 else kind[0].name
            while name in groups:
                name += "_"
            groups[name] = kind
    return groups


def _entities(groups: Mapping[str, Sequence[AgentSpaces]], adapter: Adapter) -> dict[str, Any]:
    chosen = adapter.entities or {}
    chosen = chosen if isinstance(chosen, Mapping) else dict.fromkeys(groups, chosen)
    for name in chosen.keys() - groups.keys():
        raise unknown("group in `Adapter.entities`", name, groups)
    found = {name: chosen.get(name, group[0].entities) for name, group in groups.items()}
    for rows in (rows for sets in found.values() for rows in sets):
        kinds = [type(x) for x in rows] if isinstance(rows, list | tuple) else []
        if kinds[:4] != [str, int, int, int] or kinds[4:] not in ([], [int], [type(None)]):
            raise UsageError(
                f"A set of entities is (name, start, rows, features), and perhaps its first choice: {rows!r}."
            )
    return found


def _alike(one: AgentSpaces, other: AgentSpaces) -> bool:
    return bool(
        one.observation == other.observation and one.action == other.action and one.mask_order == other.mask_order
    )


def _state(api: Api) -> Nest:
    option = api.adapter.state
    if option is False:
        return None
    try:
        state = api.state()
    except (NotImplementedError, AttributeError, TypeError) as error:
        if callable(option):
            raise
        if option:
            raise UsageError(f"`state` is True, but the environment's `state()` does not work: {error}") from error
        if not isinstance(error, NotImplementedError) and _defines_state(api.env):
            api.note("state", f"There is no global state, since `state()` raised {type(error).__name__}: {error}")
        return None
    if state is None:
        if option:
            api.note("state", "`Adapter.state` asks for a global state, but there is none: it came as None.")
        return None
    declared = None if callable(option) else getattr(api.env, "state_space", None)
    is_undeclared = declared is None or (isinstance(declared, spaces.Box) and declared.shape != np.shape(state))
    if is_undeclared and option is None and not api.reader.has_settings_for("state") and not _is_numeric(state):
        api.note(
            "state",
            f"There is no global state, since `state()` returns a {type(state).__name__}, which is not all numbers. "
            "`Adapter.state` takes a function that returns arrays, and `False` ends this note.",
        )
        return None
    leaves = api.reader.leaves(_space_of(state) if is_undeclared else declared, "state")
    full_screen = any(_pixels(leaf) > MAX_STATE_PIXELS for leaf in tree.flatten(leaves))
    if full_screen and option is None:
        api.note("state", "`state()` is a full-screen picture, and is unused. `Adapter.state = True` uses it.")
        return None
    return leaves


def _defines_state(env: Any) -> bool:
    method = getattr(type(getattr(env, "unwrapped", env)), "state", None)
    return callable(method) and method not in (pettingzoo.ParallelEnv.state, pettingzoo.AECEnv.state)


def _pixels(leaf: Leaf) -> int:
    axes = [leaf.layout.index(letter) for letter in "HW"] if leaf.layout else [0, 1]
    return leaf.shape[axes[0]] * leaf.shape[axes[1]] if len(leaf.shape) > 1 else 0


def _is_numeric(value: Any) -> bool:
    if isinstance(value, Mapping | tuple):
        return all(map(_is_numeric, value.values() if isinstance(value, Mapping) else value))
    try:
        np.asarray(value, float)
    except (TypeError, ValueError):
        return False
    return not isinstance(value, str | None)


def _space_of(value: Any) -> spaces.Space[Any]:
    if isinstance(value, Mapping):
        return spaces.Dict({key: _space_of(inner) for key, inner in value.items()})
    if isinstance(value, tuple) and not all(map(np.isscalar, value)):
        return spaces.Tuple(map(_space_of, value))
    if isinstance(value, str):
        return spaces.Text(len(value) + 1)
    value = np.asarray(value)
    return (
        spaces.Box(0, 255, value.shape, np.uint8)
        if value.dtype == np.uint8
        else spaces.Box(-np.inf, np.inf, value.shape)
    )


def role_of(agent: str) -> str:
    """Returns an agent's name without its trailing number."""
    return re.sub(r"[\W_]*\d+$", "", agent) or "agent"
