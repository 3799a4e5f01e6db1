"""Starting a run from another's weights."""

import logging
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import tensorflow as tf

from tf_marl._errors import UsageError
from tf_marl.agents import Agent
from tf_marl.config.gin_files import PathLike
from tf_marl.networks import RunningMoments, TeamNetworks
from tf_marl.networks._transfer import matched, plain_name, take_moments, take_networks
from tf_marl.policies.introspection import team_of, unwrapped_policy
from tf_marl.runs import loading
from tf_marl.seats.population import Population
from tf_marl.seats.seated import learners_of
from tf_marl.teams import Team

_LOG = logging.getLogger("tf_marl")
_POLICY = "policy"


def warm_start(agent: Agent, parent: PathLike) -> bool:
    """Gives `agent` what fits of the latest weights in the run `parent`. Returns whether a critic starts afresh."""
    ours, theirs = learners_of(agent), learners_of(loading.load_agent(parent))
    if len(ours) != len(theirs):
        raise UsageError(f"The run in {parent} has {len(theirs)} seats that learn, and this one has {len(ours)}.")
    has_fresh_critic = [_take(learner, source, parent) for learner, source in zip(ours, theirs, strict=True)]
    if isinstance(agent, Population):
        agent.store(0)
    return any(has_fresh_critic)


def _take(agent: Agent, source: Agent, parent: PathLike) -> bool:
    theirs, tasks = dict(_parts(source)), (team_of(agent.policy).tasks, team_of(source.policy).tasks)
    taken: dict[str, bool] = {}
    for path, part in (ours := dict(_parts(agent))).items():
        other = theirs.get(path)
        if isinstance(part, TeamNetworks):
            layers = take_networks(part, other) if isinstance(other, TeamNetworks) else {"": False}
            taken |= {f"{path}/{layer}".rstrip("/"): flag for layer, flag in layers.items()}
        elif not isinstance(part, RunningMoments):
            taken[path] = _take_plain(part, other, *tasks)
    if not any(flag for path, flag in taken.items() if path.startswith(_POLICY)):
        raise UsageError(
            f"Nothing of the policy in {parent} fits this one. They need the same observations, names of groups, and "
            "width and activation in the first layer. If it was cloned from a log, clone it with `--env`."
        )
    networks = tuple(path for path, part in ours.items() if isinstance(part, TeamNetworks | keras.Layer))
    has_fresh_critic = any(x.startswith(networks) and not (flag or x.startswith(_POLICY)) for x, flag in taken.items())
    # These give a critic's outputs their units.
    for path, part in ours.items():
        if isinstance(part, RunningMoments):
            fits = not has_fresh_critic and type(other := theirs.get(path)) is type(part)
            taken[path] = fits and _take_scales(part, other, *tasks)
    fresh = [path for path, flag in taken.items() if not flag]
    for module in agent.submodules:
        if isinstance(module, TeamNetworks) and module._catch_up:
            module._catch_up()
    took = _summary([path for path, flag in taken.items() if flag], taken)
    _LOG.info(
        "Taken from %s: %s. Afresh: %s.",
        parent,
        took,
        ", ".join(filter(None, [_summary(fresh, taken), "the optimizers"])),
    )
    _warn_of_other_conduct(team_of(agent.policy), team_of(source.policy), [x for x in fresh if x.startswith(_POLICY)])
    return has_fresh_critic


def _warn_of_other_conduct(ours: Team, theirs: Team, fresh: Sequence[str]) -> None:
    """Names what makes the policy act otherwise than its parent did."""
    before = {plain_name(agent): group.action for group in theirs.groups.values() for agent in group.agents}
    now = {agent: group.action for group in ours.groups.values() for agent in group.agents}
    if len(before) == len(now) == 1:  # A lone agent's name does not matter.
        before = dict.fromkeys(map(plain_name, now), *before.values())
    causes = [f"{', '.join(fresh)} start{'s' * (len(fresh) == 1)} afresh"] if fresh else []
    if new := [agent for agent in now if plain_name(agent) not in before]:
        causes.append(f"it had no {', '.join(map(repr, new))}")
    if other := [agent for agent in now if before.get(plain_name(agent), now[agent]) != now[agent]]:
        causes.append(f"the actions of {other[0]!r} were {before[plain_name(other[0])]}, and are now {now[other[0]]}")
    if causes:
        _LOG.warning("Warning: the policy will not act just as its parent did: %s.", "; ".join(causes))


def _parts(agent: Agent) -> Iterator[tuple[str, Any]]:
    """What holds weights or moments, by the path of public attributes that leads to it. Targets are left out."""
    pending, seen = [(_POLICY, unwrapped_policy(agent.policy)), ("", agent)], set()
    while pending:
        path, value = pending.pop(0)
        if id(value) in seen or getattr(value, "_catch_up", None):
            continue
        seen.add(id(value))
        is_weight = isinstance(value, tf.Variable | keras.Variable) and value.trainable
        if is_weight or isinstance(value, TeamNetworks | RunningMoments | keras.Layer):
            yield path.removesuffix("/networks"), value
        elif isinstance(value, tf.Module):
            pending += [(f"{path}/{name}".lstrip("/"), x) for name, x in vars(value).items() if name[0] != "_"]


def _take_scales(ours: Any, theirs: Any, tasks: Sequence[str], their_tasks: Sequence[str]) -> bool:
    shape, their_shape = ours.mean.shape, theirs.mean.shape
    if shape.rank == their_shape.rank == 2 and shape[1] == their_shape[1]:
        take_moments(ours, theirs, tasks, their_tasks)
    elif shape == their_shape:
        take_moments(ours, theirs, range(shape[0]), range(shape[0]))
    else:
        return False
    return True


def _take_plain(part: Any, other: Any, tasks: Sequence[str], their_tasks: Sequence[str]) -> bool:
    """A Keras layer or a variable, of which only the shapes are known. A variable may have a row for each task."""
    if type(part) is not type(other):
        return False
    is_layer = isinstance(part, keras.Layer)
    if not is_layer and (*part.shape, len(their_tasks)) == (len(tasks), *other.shape[1:], *other.shape[:1]):
        part.assign(matched(other.numpy(), 0, tasks, their_tasks, part.numpy()))
        return True
    mine, given = (x.weights if is_layer else [x] for x in (part, other))
    if [x.shape for x in mine] != [x.shape for x in given]:
        return False
    for variable, value in zip(mine, given, strict=True):
        variable.assign(value)
    return True


def _summary(paths: list[str], every: dict[str, bool]) -> str:
    """Each path, or its first part if that stands for no others."""
    mixed = {path.split("/")[0] for path in every if path not in paths}
    return ", ".join(dict.fromkeys(path if path.split("/")[0] in mixed else path.split("/")[0] for path in paths))
