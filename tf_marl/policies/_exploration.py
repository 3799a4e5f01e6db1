"""Policies that act at random, always or sometimes."""

from collections.abc import Callable

import tensorflow as tf

from tf_marl import rng, specs
from tf_marl._errors import UsageError, require_range
from tf_marl.distributions import ActionSpace, Categoricals
from tf_marl.nest_utils import Nest
from tf_marl.ops import where
from tf_marl.ops.arrays import dims
from tf_marl.policies._policy import Policy
from tf_marl.policies._wrapper import Wrapper
from tf_marl.teams import Team, in_team_layout
from tf_marl.trajectories import PolicyStep, TimeStep


class RandomPolicy(Policy, pure=True):
    """Draws actions uniformly. In the team layout it keeps to the action masks."""

    def __init__(self, time_step_spec: TimeStep, action_spec: Nest, *, seed: int = 0) -> None:
        super().__init__(time_step_spec, action_spec, seed=seed)

    def _action(self, time_step: TimeStep, policy_state: Nest, seed: tf.Tensor) -> PolicyStep:
        return PolicyStep(_random_action(self, time_step, seed))


class EpsilonGreedyPolicy(Wrapper, pure=True):
    """Acts as `wrapped_policy`, but each agent, with probability `epsilon`, takes a random allowed action instead.

    `epsilon` is a number, or a function that returns the present one as a tensor.
    """

    def __init__(self, wrapped_policy: Policy, epsilon: float | Callable[[], tf.Tensor], *, seed: int = 0) -> None:
        super().__init__(wrapped_policy, wrapped_policy.info_spec, seed)
        if wrapped_policy.emit_log_probability:
            raise UsageError(
                "The wrapped policy emits a log-probability, which would be wrong for every random action. "
                "Wrap a policy that emits none, such as `GreedyPolicy(policy)`."
            )
        if not callable(epsilon):
            require_range(0, 1, epsilon=epsilon)
        self._epsilon = epsilon

    def _action(self, time_step: TimeStep, policy_state: Nest, seed: tf.Tensor) -> PolicyStep:
        own_seed, random_seed, coin_seed = rng.split(seed, 3)
        step = self.wrapped_policy.action(time_step, policy_state, own_seed)
        random = _random_action(self, time_step, random_seed)
        epsilon = self._epsilon() if callable(self._epsilon) else self._epsilon
        if not in_team_layout(self.time_step_spec):
            explores = rng.uniform(tf.shape(time_step.step_type), coin_seed) < epsilon
            return step._replace(action=where(explores, random, step.action))
        team = Team.from_specs(self.time_step_spec)
        explores = team.split(rng.uniform([*dims(time_step.step_type), len(team.agents)], coin_seed) < epsilon)
        return step._replace(action={name: where(explores[name], random[name], step.action[name]) for name in explores})


def _random_action(policy: Policy, time_step: TimeStep, seed: tf.Tensor) -> Nest:
    action = specs.sample(policy.action_spec, rng.fold_in(seed, 0), dims(time_step.step_type))
    if not in_team_layout(policy.time_step_spec):
        return action
    for index, (name, group) in enumerate(Team.from_specs(policy.time_step_spec, policy.action_spec).groups.items()):
        if group.masked:
            space, mask = ActionSpace(group.action), time_step.observation["groups"][name]["action_mask"]
            allowed = Categoricals(space, tf.zeros_like(mask, tf.float32), mask).sample(rng.fold_in(seed, index + 1))
            action[name] = space.unflatten(space.flatten(action[name]) | {"discrete": allowed})
    return action
