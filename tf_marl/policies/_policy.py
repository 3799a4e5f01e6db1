"""The base class of policies."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
import tensorflow as tf
import tree

from tf_marl import rng, specs
from tf_marl._errors import UsageError
from tf_marl._runtime.module import Module
from tf_marl.compilation import Compiled
from tf_marl.data_converter import DataContext
from tf_marl.nest_utils import Nest, path_name, unwrapped
from tf_marl.ops import where
from tf_marl.ops.arrays import dims
from tf_marl.policies.flat_state import FlatState, StateByGroup
from tf_marl.teams import Team
from tf_marl.trajectories import PolicyStep, TimeStep, Trajectory

LOG_PROBABILITY = "log_probability"


class PolicyInfo(NamedTuple):
    """The info of a policy that emits its log-probability and has no other."""

    log_probability: Nest


class Policy(Module):
    """Maps time steps to actions. The public methods check specs, and private hooks do the work.

    A subclass overrides `_distribution`, or `_action`, or both.

    Args:
      time_step_spec: A `TimeStep` of specs.
      action_spec: A nest of specs.
      policy_state_spec: The specs of the state that one call hands to the next.
      info_spec: The specs of what the policy records beside its action.
      clip: Whether to clip continuous actions to their bounds.
      emit_log_probability: Whether the info holds the action's `log_probability`, with one number for each leaf.
      automatic_state_reset: Whether a FIRST step starts from the initial state.
      validate_args: Whether to prune extra keys, and to check inputs and outputs against their specs.
      seed: Seeds the calls that are given no seed of their own.

    Attributes:
      emit_log_probability: As given.
      validate_args: As given.
    """

    _pure: ClassVar[bool] = False

    def __init_subclass__(cls, pure: bool = False, **options: Any) -> None:
        """Records whether a class is declared pure, as in `class Mine(Policy, pure=True)`.

        A pure policy computes each row from that row's agents' observations, its task, its state and the seed. It
        reads neither the global state nor the reward, and changes no variable. This is not inherited, since a subclass
        may override any hook.
        """
        super().__init_subclass__(**options)
        cls._pure = pure

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Nest,
        policy_state_spec: Nest = (),
        info_spec: Nest = (),
        clip: bool = True,
        emit_log_probability: bool = False,
        automatic_state_reset: bool = True,
        validate_args: bool = True,
        *,
        seed: int = 0,
    ) -> None:
        super().__init__()
        if emit_log_probability and not any(LOG_PROBABILITY in path for path, _ in tree.flatten_with_path(info_spec)):
            info_spec = _with_log_probability(info_spec, tree.map_structure(lambda _: tf.TensorSpec([]), action_spec))
        self._context = DataContext(time_step_spec, action_spec, info_spec, policy_state_spec)
        self._clip, self._automatic_state_reset = clip, automatic_state_reset
        self.emit_log_probability, self.validate_args = emit_log_probability, validate_args
        with self._unnamed():
            self._seeds = rng.Stream(seed, "policy")
        self._compiled_action = Compiled(self._finished_action)

    def _named_state(self) -> Mapping[str, Any]:
        return {"seeds": self._require_init("_seeds")}

    @property
    def time_step_spec(self) -> TimeStep:
        """The specs of the time steps that it takes."""
        return self._require_init("_context").time_step_spec

    @property
    def action_spec(self) -> Nest:
        """The specs of its actions."""
        return self._require_init("_context").action_spec

    @property
    def policy_state_spec(self) -> Nest:
        """The specs of the state that one call hands to the next."""
        return self._require_init("_context").policy_state_spec

    @property
    def info_spec(self) -> Nest:
        """The specs of what it records beside an action."""
        return self._require_init("_context").info_spec

    @property
    def trajectory_spec(self) -> Trajectory:
        """The specs of the experience that this policy collects."""
        return self._require_init("_context").trajectory_spec

    def get_initial_state(self, batch_size: int | tf.Tensor | None = None) -> Nest:
        """Returns the state in which episodes start. With no `batch_size`, it has no batch axis."""
        self._require_init("_context")
        return self._get_initial_state(batch_size)

    def action(self, time_step: TimeStep, policy_state: Nest = (), seed: int | tf.Tensor | None = None) -> PolicyStep:
        """Returns an action, the next state and the info. Equal seeds (numbers or int32 `[2]`) give equal draws."""
        time_step, policy_state = self._checked(time_step, policy_state)
        return self._compiled_action(time_step, policy_state, None if seed is None else rng.as_seed(seed))

    def distribution(self, time_step: TimeStep, policy_state: Nest = ()) -> PolicyStep:
        """Returns a step as `action` does, with a differentiable TFP distribution for each leaf of the action."""
        time_step, policy_state = self._checked(time_step, policy_state)
        step = self._as_step(self._distribution(time_step, self._reset(time_step, policy_state)), "_distribution")
        if self.validate_args:
            paths, wanted = ([path for path, _ in tree.flatten_with_path(x)] for x in (step.action, self.action_spec))
            if paths != wanted:
                got, expected = ([path_name("action", path) for path in x] for x in (paths, wanted))
                raise ValueError(f"Expected distributions for {expected}, got {got}.")
            specs.validate(step.state, self.policy_state_spec, "the policy's state")
        return step

    def _get_initial_state(self, batch_size: int | tf.Tensor | None) -> Nest:
        """Returns the state in which episodes start. By default it is zeros."""
        return specs.zeros(self.policy_state_spec, [] if batch_size is None else [batch_size])

    def _distribution(self, time_step: TimeStep, policy_state: Nest) -> PolicyStep:
        """Returns a step whose action holds a TFP distribution for each leaf."""
        raise NotImplementedError(f"{type(self).__name__} does not define `_distribution`.")

    def _action(self, time_step: TimeStep, policy_state: Nest, seed: tf.Tensor) -> PolicyStep:
        """Acts on checked inputs, inside the compiled call. By default it samples from `_distribution`."""
        step = self._as_step(self._distribution(time_step, policy_state), "_distribution")
        leaves = tree.flatten(step.action)
        drawn = [leaf.sample(seed=rng.fold_in(seed, index)) for index, leaf in enumerate(leaves)]
        # Clipped first, so that the log-probability is that of the action which is stored.
        action = self._clipped(tree.unflatten_as(step.action, drawn))
        if not self.emit_log_probability:
            return step._replace(action=action)

        def log_probability(leaf: Any, value: tf.Tensor) -> tf.Tensor:
            each = tf.cast(leaf.log_prob(value), tf.float32)
            return tf.reduce_sum(each, list(range(time_step.step_type.shape.rank, each.shape.rank)))

        info = _with_log_probability(step.info, tree.map_structure(log_probability, step.action, action))
        return PolicyStep(action, step.state, info)

    def _greedy(self, time_step: TimeStep, policy_state: Nest) -> PolicyStep:
        """Returns the likeliest action, for `GreedyPolicy` and exports. By default, the mode of `_distribution`."""
        step = self._distribution(time_step, policy_state)
        return PolicyStep(tree.map_structure(lambda leaf: leaf.mode(), step.action), step.state)

    def _held(self) -> Sequence["Policy"]:
        """Returns the policies that this one acts through. A wrapper must list its policies here."""
        return ()

    def _unwrapped(self) -> "Policy":
        """Returns the wrapped policy if this wrapper only sets how it acts or records, and otherwise `self`."""
        return self

    def _flat_state(self) -> FlatState:
        """Returns the conversion between its state and one vector for each agent."""
        return StateByGroup(Team.from_specs(self.time_step_spec), self.policy_state_spec, self.get_initial_state)

    def _observation_moments(self) -> Mapping[str, Sequence[np.ndarray | None]]:
        """Returns the mean and the deviation in training of each leaf of each group's observation, where recorded.

        Each array broadcasts to `[n, 2, ...]`. Before anything was seen, a mean is NaN and a deviation 0.
        """
        return {}

    def _checked(self, time_step: TimeStep, policy_state: Nest) -> tuple[TimeStep, Nest]:
        spec = self.time_step_spec
        if not self.validate_args:
            return time_step, policy_state
        if tree.flatten(self.policy_state_spec) and not tree.flatten(policy_state):
            raise UsageError("This policy has a state. Pass `policy.get_initial_state(batch_size)` on the first call.")
        time_step = specs.conform(time_step, spec, "time_step")
        return time_step, specs.conform(
            policy_state, self.policy_state_spec, "policy_state", time_step.step_type.shape.rank
        )

    def _finished_action(self, time_step: TimeStep, policy_state: Nest, seed: tf.Tensor | None) -> PolicyStep:
        seed = self._seeds.next() if seed is None else seed
        step = self._as_step(self._action(time_step, self._reset(time_step, policy_state), seed), "_action")
        if self.validate_args:
            spec = PolicyStep(self.action_spec, self.policy_state_spec, self.info_spec)
            step = specs.as_tensors(step, spec)
            outer = specs.validate(step, spec, "policy_step", time_step.step_type.shape.rank)
            if not outer.is_compatible_with(time_step.step_type.shape):
                raise ValueError(f"policy_step: expected the outer shape {time_step.step_type.shape}, got {outer}")
        return step._replace(action=self._clipped(step.action))

    def _as_step(self, result: Any, hook: str) -> PolicyStep:
        if not isinstance(result, PolicyStep):
            raise TypeError(f"{type(self).__name__}.{hook} must return a PolicyStep, got {type(result).__name__}.")
        return result

    def _reset(self, time_step: TimeStep, policy_state: Nest) -> Nest:
        if not (self._automatic_state_reset and tree.flatten(self.policy_state_spec)):
            return policy_state
        outer = dims(time_step.step_type)
        initial = self._get_initial_state(outer[0] if outer else None)
        if len(outer) > 1:
            initial = tree.map_structure(lambda leaf: leaf[(slice(None), *[None] * (len(outer) - 1))], initial)
        return where(time_step.is_first(), initial, policy_state)

    def _clipped(self, action: Nest) -> Nest:
        bounded = {path: leaf for path, leaf in tree.flatten_with_path(self.action_spec) if hasattr(leaf, "minimum")}

        def clip(path: tuple[object, ...], value: tf.Tensor) -> tf.Tensor:
            spec = bounded.get(path)
            if spec is None or not spec.dtype.is_floating or value.dtype != spec.dtype:
                return value
            return tf.clip_by_value(value, spec.minimum, spec.maximum)

        return tree.map_structure_with_path(clip, action) if self._clip else action


def _with_log_probability(info: Nest, value: Nest) -> Nest:
    info = unwrapped(info)
    if isinstance(info, Mapping):
        return {**info, LOG_PROBABILITY: value}
    if LOG_PROBABILITY in getattr(info, "_fields", ()):
        return info._replace(log_probability=value)
    if tree.flatten(info):
        raise UsageError(
            f"To emit `{LOG_PROBABILITY}`, the info must be empty, a dict, or a namedtuple with that field."
        )
    return PolicyInfo(value)
