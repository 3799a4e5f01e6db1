"""The team layout: agents in groups, and each group's agents on one axis.

    observation["groups"][group]["observation"]   any nest, [..., n, ...]
    observation["groups"][group]["alive"]         bool [..., n]: the agent is in the episode at this frame
    observation["groups"][group]["terminated"]    bool [..., n]: it has left for good, and was not merely cut off
    observation["groups"][group]["acting"]        bool [..., n], if agents take turns: its action is used
    observation["groups"][group]["action_mask"]   bool [..., n, choices], if the group is masked
    observation["state"], ["task_id"], ["success"]   where the environment has them
    observation["costs"]                          float32 [..., limits], under limits: each cost's sum in the episode
    action[group], reward[group]                  [..., n, ...]

An agent that meets the episode's time limit is still alive in the LAST frame. One that leaves earlier has its true
last observation in the first frame in which it is not alive. One that is alive and not acting waits: it keeps its
memory, and what it earns counts towards its last decision.
"""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import tensorflow as tf
import tree

from tf_marl import specs, trajectories
from tf_marl._errors import NonFiniteError, UsageError, unknown
from tf_marl.distributions import ActionSpace
from tf_marl.nest_utils import Nest, path_name
from tf_marl.specs import BoundedTensorSpec
from tf_marl.trajectories import TimeStep, Trajectory

__all__ = ["EntityRows", "Group", "Team"]

SOLO = "agent"
_Spec = TypeVar("_Spec", TimeStep, Trajectory)


class EntityRows(NamedTuple):
    """Where a set of like things lies in a flat observation. A row of zeros is an absent thing.

    Attributes:
      name: The set's name.
      start: The index of its first number.
      rows: How many things there are.
      features: How many numbers describe each thing.
      first_choice: The first of the action's choices that pick these things in order, as attacks do, or `None`.
    """

    name: str
    start: int
    rows: int
    features: int
    first_choice: int | None = None

    @property
    def stop(self) -> int:
        """The index after its last number."""
        return self.start + self.rows * self.features


class _NamingSpec(BoundedTensorSpec):
    """Carries the names of a group's agents, or of the tasks, so that the specs alone describe a team."""

    def __init__(
        self, shape: Any, dtype: tf.DType, maximum: int, names: Sequence[str], origins: Any = (), entities: Any = ()
    ) -> None:
        super().__init__(shape, dtype, 0, maximum)
        self.names, self.origins, self.entities = tuple(names), tuple(origins), tuple(entities)

    def _serialize(self) -> tuple[Any, ...]:
        return self.shape, self.dtype, int(self.maximum), self.names, self.origins, self.entities


class _MaskSpec(tf.TensorSpec):
    """Carries a group's `mask_order`."""

    def __init__(self, shape: Any, order: Sequence[int]) -> None:
        super().__init__(shape, tf.bool)
        self.order = tuple(order)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._serialize()

    def _serialize(self) -> tuple[Any, ...]:
        return self.shape, self.order


@dataclasses.dataclass(frozen=True)
class Group:
    """Agents with the same spaces and role.

    Attributes:
      agents: Their names, in the order of the group's axis.
      observation: The specs of one agent's observation. An `ImageSpec` or a `QuantitySpec` says how a leaf is read.
        Of the others, a bounded int32 leaf is a category, one with three axes is an image with its channels last,
        and the rest are quantities.
      action: The specs of one agent's action. Each entry of a bounded integer leaf is one choice, whose values are
        ordered if the leaf is a `QuantitySpec`.
      masked: Whether observations come with a mask: one flag for each value of each choice, side by side, with a
        dict's keys in sorted order.
      mask_order: If the environment's own flat mask, which an export takes, has the action's leaves in another order
        than that: their indices, in its order.
      entities: If the observation is one flat vector, the `EntityRows` in it, for networks that read sets.
    """

    agents: tuple[str, ...]
    observation: Nest
    action: Nest
    masked: bool = False
    mask_order: tuple[int, ...] = ()
    entities: tuple[EntityRows, ...] = ()
    # If unlike agents were packed into it, the group that each came from. They then share no weight and no normaliser.
    _origins: tuple[str, ...] = dataclasses.field(default=(), repr=False, kw_only=True)

    def __post_init__(self) -> None:
        if not (self.entities and self.agents):
            return
        seen, whose = self.observation, f"The entities of {self.agents[0]!r}"
        if not (isinstance(seen, tf.TensorSpec) and seen.shape.rank == 1 and seen.dtype.is_floating):
            raise UsageError(f"{whose} need an observation that is one vector of floats, got {seen}.")
        spans = sorted((x.start, x.stop) for x in self.entities)
        edges, names = [0, *itertools.chain(*spans), seen.shape[0]], {x.name for x in self.entities}
        if edges != sorted(edges) or len(names) < len(spans) or min(min(x.rows, x.features) for x in self.entities) < 1:
            raise UsageError(
                f"{whose} need their own names, and their own places among {seen.shape[0]}: {self.entities}."
            )
        picks = sorted((x.first_choice, x.first_choice + x.rows) for x in self.entities if x.first_choice is not None)
        if picks and tree.flatten(self.action):
            space, edges = ActionSpace(self.action), [0, *itertools.chain(*picks), self.mask_size]
            if space.reals or space.ordered.tolist() != [False] or edges != sorted(edges):
                raise UsageError(f"{whose} have a `first_choice`, so the action must be one choice that covers them.")

    @property
    def size(self) -> int:
        """The number of agents."""
        return len(self.agents)

    @property
    def mask_size(self) -> int:
        """The number of flags in one agent's action mask."""
        return int(ActionSpace(self.action).choices.sum())

    def _mask_from_environment(self, mask: tf.Tensor) -> tf.Tensor:
        """Reorders the environment's own flat mask, `[..., mask_size]`, into the order that a time step holds."""
        return tf.gather(mask, np.argsort(self._mask_places()), axis=-1) if self.mask_order else mask

    def _mask_for_environment(self, mask: tf.Tensor) -> tf.Tensor:
        """Reorders a time step's mask into the environment's own order, undoing `_mask_from_environment`."""
        return tf.gather(mask, self._mask_places(), axis=-1) if self.mask_order else mask

    def _mask_places(self) -> np.ndarray:
        sizes = [ActionSpace(leaf).choices.sum() for leaf in tree.flatten(self.action)]
        by_leaf = np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])
        return np.concatenate([by_leaf[index] for index in self.mask_order])


@dataclasses.dataclass(frozen=True)
class Team:
    """Everything that an environment's specs say about its agents.

    Attributes:
      groups: The groups by name. Their order, and then each group's own, numbers the team's agents.
      state: The specs of the global state, or `None` if there is none.
      tasks: On a task set, the names of the tasks in the order of their ids.
      reports_success: Whether `observation["success"]` flags the frames in which the task is achieved.
      takes_turns: Whether each group has the flag `acting`, since an agent may have to wait.
    """

    groups: Mapping[str, Group]
    state: Nest = None
    tasks: tuple[str, ...] = ()
    reports_success: bool = False
    takes_turns: bool = False

    def __post_init__(self) -> None:
        if not self.groups or not all(group.agents for group in self.groups.values()):
            raise UsageError("A team needs at least one group, and each group at least one agent.")
        if len(set(self.agents)) < len(self.agents):
            raise UsageError(f"Each agent needs a name of its own, got {list(self.agents)}.")

    @classmethod
    def from_specs(cls, time_step_spec: TimeStep, action_spec: Nest = None) -> "Team":
        """Returns the team that the specs describe. Agents and tasks that the specs do not name are numbered.

        Specs that are not in the team layout are those of one agent, named `agent`.
        """
        observation = time_step_spec.observation
        if not in_team_layout(time_step_spec):
            return cls({SOLO: Group((SOLO,), observation, () if action_spec is None else action_spec)})

        def one_agent(spec: Nest) -> Nest:
            return tree.map_structure(lambda leaf: specs.reshaped(leaf, leaf.shape[1:]), spec)

        groups = {}
        for name, fields in observation["groups"].items():
            numbered = tuple(f"{name}_{index}" for index in range(fields["alive"].shape[0]))
            groups[name] = Group(
                agents=getattr(fields["alive"], "names", numbered),
                observation=one_agent(fields["observation"]),
                action=() if action_spec is None else one_agent(action_spec[name]),
                masked="action_mask" in fields,
                mask_order=getattr(fields.get("action_mask"), "order", ()),
                entities=getattr(fields["alive"], "entities", ()),
                _origins=getattr(fields["alive"], "origins", ()),
            )
        tasks: tuple[str, ...] = ()
        if (task_id := observation.get("task_id")) is not None:
            tasks = getattr(task_id, "names", tuple(map(str, range(task_id.maximum + 1))))
        takes_turns = all("acting" in fields for fields in observation["groups"].values())
        return cls(groups, observation.get("state"), tasks, "success" in observation, takes_turns)

    @property
    def agents(self) -> tuple[str, ...]:
        """Everyone's names, in the order of `join`."""
        return tuple(agent for group in self.groups.values() for agent in group.agents)

    def locate(self, agent: str) -> tuple[str, int]:
        """Returns the name of an agent's group, and the agent's index in it."""
        for name, group in self.groups.items():
            if agent in group.agents:
                return name, group.agents.index(agent)
        raise unknown("agent", agent, self.agents)

    def time_step_spec(self) -> TimeStep:
        """Returns the specs of a time step in the team layout. They carry the names of agents and tasks."""
        observation: dict[str, Nest] = {"groups": {}}
        for name, group in self.groups.items():
            observation["groups"][name] = fields = {
                "observation": specs.stacked(group.observation, group.size),
                "alive": _NamingSpec([group.size], tf.bool, 1, group.agents, group._origins, group.entities),
                "terminated": tf.TensorSpec([group.size], tf.bool),
            }
            if self.takes_turns:
                fields["acting"] = tf.TensorSpec([group.size], tf.bool)
            if group.masked:
                shape, order = [group.size, group.mask_size], group.mask_order
                fields["action_mask"] = _MaskSpec(shape, order) if order else tf.TensorSpec(shape, tf.bool)
        if self.state is not None:
            observation["state"] = self.state
        if self.tasks:
            observation["task_id"] = _NamingSpec([], tf.int32, len(self.tasks) - 1, self.tasks)
        if self.reports_success:
            observation["success"] = tf.TensorSpec([], tf.bool)
        reward = {name: tf.TensorSpec([group.size], tf.float32) for name, group in self.groups.items()}
        return trajectories.time_step_spec(observation, reward)

    def action_spec(self) -> dict[str, Nest]:
        """Returns the specs of each group's `[n, ...]` action."""
        return {name: specs.stacked(group.action, group.size) for name, group in self.groups.items()}

    def observation(
        self,
        groups: Mapping[str, Nest],
        *,
        alive: Mapping[str, tf.Tensor] | None = None,
        terminated: Mapping[str, tf.Tensor] | None = None,
        action_mask: Mapping[str, tf.Tensor] | None = None,
        acting: Mapping[str, tf.Tensor] | None = None,
        **shared: Nest,
    ) -> dict[str, Nest]:
        """Puts each group's `[batch, n, ...]` observations into the team layout.

        By default every agent is alive and acting, and one that is not alive has terminated. `shared` takes `state`,
        `task_id` and `success`.
        """
        if acting and not self.takes_turns:
            raise UsageError("`acting` needs a team that says `takes_turns=True`.")
        result = {}
        for name, group in self.groups.items():
            batch = tf.shape(tree.flatten(groups[name])[0])[0]
            present = alive[name] if alive and name in alive else tf.ones([batch, group.size], tf.bool)
            gone = terminated[name] if terminated and name in terminated else ~present
            result[name] = {"observation": groups[name], "alive": present, "terminated": gone}
            if self.takes_turns:
                result[name]["acting"] = acting[name] if acting and name in acting else present
            if action_mask and name in action_mask:
                result[name]["action_mask"] = action_mask[name]
        return {"groups": result, **shared}

    def join(self, by_group: Mapping[str, tf.Tensor], axis: int = -1) -> tf.Tensor:
        """Joins each group's `[..., n]` values into one `[..., agents]` tensor."""
        return tf.concat([by_group[name] for name in self.groups], axis)

    def split(self, by_agent: tf.Tensor, axis: int = -1) -> dict[str, tf.Tensor]:
        """Splits a `[..., agents]` tensor into each group's `[..., n]` values, undoing `join`."""
        parts = tf.split(by_agent, [group.size for group in self.groups.values()], axis)
        return dict(zip(self.groups, parts, strict=True))

    def flags(self, observation: Nest, field: str) -> tf.Tensor:
        """Returns the `[..., agents]` flags `"alive"`, `"terminated"` or `"acting"`. Only living agents act."""
        if field == "acting":
            return self.join({name: acts(fields) for name, fields in observation["groups"].items()})
        return self.join({name: fields[field] for name, fields in observation["groups"].items()})

    def require_finite(self, data: TimeStep | Trajectory) -> None:
        """Raises an error that names the agent and the field, if the environment gave a NaN or an infinity."""
        for name, group in self.groups.items():
            seen = data.observation["groups"][name]["observation"]
            for field, value in ("observation", seen), ("reward", data.reward[name]):
                for path, index in _non_finite(value):
                    agent = group.agents[index[np.ndim(data.step_type)]]
                    raise NonFiniteError(f"The {path_name(field, path)} of agent {agent!r} holds a NaN or an infinity.")
        shared = {key: data.observation.get(key, ()) for key in ("state", "costs")} | {"discount": data.discount}
        for field, value in shared.items():
            for path, _ in _non_finite(value):
                raise NonFiniteError(f"The environment's {path_name(field, path)} holds a NaN or an infinity.")


def acts(fields: Mapping[str, Any]) -> Any:
    """Returns which agents act, given one group's fields of an observation."""
    return fields["alive"] & fields["acting"] if "acting" in fields else fields["alive"]


def with_costs(spec: _Spec, keys: Sequence[str]) -> _Spec:
    """Returns the specs of time steps or frames, with room for the costs under `keys`. Agents' own specs have none."""
    return spec._replace(observation={**spec.observation, "costs": tf.TensorSpec([len(keys)])}) if keys else spec


def require_finite_costs(data: TimeStep | Trajectory, keys: Sequence[str]) -> None:
    """Raises an error that names the key, if one of the costs under `keys` is a NaN or an infinity."""
    for _, index in _non_finite(data.observation["costs"] if keys else ()):
        raise NonFiniteError(
            f"The cost `info[{keys[index[-1]]!r}]` is a NaN or an infinity. Where there is no cost, give it as 0."
        )


def in_team_layout(time_step_spec: TimeStep) -> bool:
    return isinstance(time_step_spec.observation, Mapping) and "groups" in time_step_spec.observation


def _non_finite(nest: Nest) -> list[tuple[tuple[Any, ...], np.ndarray]]:
    """Returns the path of each leaf that is not finite, and the index of its first such entry."""
    finite = [(path, np.isfinite(leaf)) for path, leaf in tree.flatten_with_path(nest)]
    return [(path, np.argwhere(~flags)[0]) for path, flags in finite if not flags.all()]
