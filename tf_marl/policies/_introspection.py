"""What export and evaluation need to know about any policy, a user's own included."""

from tf_marl.policies._policy import Policy
from tf_marl.teams import Team


def team_of(policy: Policy) -> Team:
    return Team.from_specs(policy.time_step_spec, policy.action_spec)


def is_builtin(policy: Policy) -> bool:
    return type(policy).__module__.startswith("tf_marl.")


def unwrapped_policy(policy: Policy) -> Policy:
    """Without this package's wrappers, which only choose how to explore. A user's own may change the action."""
    while hasattr(policy, "wrapped_policy") and is_builtin(policy):
        policy = policy.wrapped_policy
    return policy


def has_greedy(policy: Policy) -> bool:
    """Whether the policy has a most likely action. One that defines only `_action` has none."""
    return type(policy)._greedy is not Policy._greedy or type(policy)._distribution is not Policy._distribution


def keeps_rows_apart(policy: Policy) -> bool:
    """Whether a row's action is known to depend on that row and the seed alone, and a call to change nothing."""
    return all(is_builtin(x) for x in (policy, *policy.submodules) if isinstance(x, Policy))
