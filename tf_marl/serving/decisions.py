"""A policy's greedy action, drawn action and distribution, from one call."""

from typing import Any, NamedTuple

import tensorflow as tf
import tree

from tf_marl import rng, specs
from tf_marl.nest_utils import Nest
from tf_marl.policies import ActorPolicy, Policy
from tf_marl.policies.introspection import CompositePolicy, has_greedy, team_of
from tf_marl.serving._load import LoadedPolicy
from tf_marl.serving.parameters import Indescribable, from_head, from_tfp
from tf_marl.teams import SOLO, in_team_layout
from tf_marl.trajectories import PolicyStep, TimeStep


class PolicySteps(NamedTuple):
    """A policy's greedy step, drawn step and distribution, by group. The action of `described` holds `Parameters`."""

    greedy: PolicyStep
    drawn: PolicyStep | None = None
    described: PolicyStep | None = None


def decide(policy: Policy, time_step: TimeStep, state: Nest, seed: tf.Tensor | None) -> PolicySteps:
    """Returns the policy's steps: without a seed only the greedy one, and `described` only if it has a distribution."""
    if isinstance(policy, CompositePolicy):
        return _by_part(policy, time_step, state, seed)
    if type(policy) is ActorPolicy and seed is not None:
        return _in_one_pass(policy, time_step, state, seed)
    steps = PolicySteps(greedy_step(policy, time_step, state))
    if seed is not None:
        steps = PolicySteps(steps.greedy, policy.action(time_step, state, seed), _described(policy, time_step, state))
    return PolicySteps(*(step and by_group(policy, step) for step in steps))  # type: ignore[arg-type]


def by_group(policy: Policy, step: PolicyStep) -> PolicyStep:
    """Returns a step with its action in the team layout."""
    if in_team_layout(policy.time_step_spec):
        return step
    return step._replace(action={SOLO: tree.map_structure(lambda leaf: leaf[:, None], step.action)})


def _by_part(policy: CompositePolicy, time_step: TimeStep, state: Nest, seed: tf.Tensor | None) -> PolicySteps:
    decided = {name: decide(*call) for name, call in policy.calls(time_step, state, seed).items()}
    kinds: Any = [dict(zip(decided, steps, strict=True)) for steps in zip(*decided.values(), strict=True)]
    greedy, drawn, described = (policy.joined(steps, 1) if all(steps.values()) else None for steps in kinds)
    assert greedy
    if described:
        groups = team_of(policy).groups
        described = described._replace(action={name: described.action[name].trimmed(groups[name]) for name in groups})
    return PolicySteps(greedy, drawn, described)


def _in_one_pass(policy: ActorPolicy, time_step: TimeStep, state: Nest, seed: tf.Tensor) -> PolicySteps:
    """Runs the networks only once, since tracing them takes most of an export's time."""
    distributions, state = policy._distributions(time_step, state)
    greedy, drawn = {}, {}
    for index, (name, each) in enumerate(distributions.items()):
        greedy[name], drawn[name] = map(each.space.unflatten, (each.mode(), each.sample(rng.fold_in(seed, index))))
    try:
        described = PolicyStep({name: from_head(each) for name, each in distributions.items()}, state)
    except (Indescribable, NotImplementedError):
        described = None
    return PolicySteps(PolicyStep(greedy, state), PolicyStep(drawn, state), described)


def greedy_step(policy: Policy, time_step: TimeStep, state: Nest) -> PolicyStep:
    """Returns the most likely action, or for a policy that has none, the draw from a fixed seed."""
    if not has_greedy(policy):
        return policy.action(time_step, state, rng.as_seed(0))
    step = policy._greedy(time_step, state)
    return step._replace(action=policy._clipped(specs.conform(step.action, policy.action_spec, "the greedy action", 1)))


def _described(policy: Policy, time_step: TimeStep, state: Nest) -> PolicyStep | None:
    acts, describes = (
        next(x for x in type(policy).__mro__ if hook in vars(x)) for hook in ("_action", "_distribution")
    )
    if not issubclass(describes, acts):  # A subclass that acts in its own way may not draw from what it inherits.
        return None
    try:
        if isinstance(policy, LoadedPolicy):
            return PolicyStep(*policy.parameters(time_step, state))
        if isinstance(policy, ActorPolicy) and describes is ActorPolicy:
            distributions, state = policy._distributions(time_step, state)
            return PolicyStep({name: from_head(each) for name, each in distributions.items()}, state)
        action, state, _ = policy._distribution(time_step, state)
        if not in_team_layout(policy.time_step_spec):
            return PolicyStep(from_tfp(policy.action_spec, action), state)
        groups = team_of(policy).groups
        return PolicyStep({name: from_tfp(group.action, action[name]) for name, group in groups.items()}, state)
    except (Indescribable, NotImplementedError):
        return None
