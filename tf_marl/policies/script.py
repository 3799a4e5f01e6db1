"""A Python function as a policy."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias, TypeGuard

import numpy as np
import tensorflow as tf
import tree

from tf_marl._errors import UsageError
from tf_marl.nest_utils import Nest
from tf_marl.policies._policy import Policy
from tf_marl.teams import Team, acts
from tf_marl.trajectories import PolicyStep, StepType, TimeStep

Script: TypeAlias = Callable[[Any, Any], Any]


def is_script(player: object) -> TypeGuard[Script]:
    """Returns whether a player is a plain function, and not a `Policy` or a name."""
    return callable(player) and not isinstance(player, Policy)


class ScriptPolicy(Policy, pure=True):
    """Asks `function(agent, observation)` for the action of each agent that acts.

    Args:
      ask: Gives all the actions in its place, where the environment has terms of its own.
    """

    def __init__(self, function: Script, team: Team, ask: Callable[[Script], Nest] | None = None) -> None:
        super().__init__(team.time_step_spec(), team.action_spec(), clip=False)
        with self._unnamed():
            self._function, self._team, self._ask = function, team, ask

    def _action(self, time_step: TimeStep, policy_state: Nest, seed: tf.Tensor) -> PolicyStep:
        leaves, outer = tree.flatten(self.action_spec), time_step.step_type.shape
        values = tf.numpy_function(self._flat_answers, tree.flatten(time_step), [leaf.dtype for leaf in leaves])
        values = [
            tf.ensure_shape(x, [*outer, *leaf.shape]) for x, leaf in zip(tree.flatten(values), leaves, strict=True)
        ]
        return PolicyStep(tree.unflatten_as(self.action_spec, values))

    def _flat_answers(self, *leaves: np.ndarray) -> list[np.ndarray]:
        try:
            time_step = tree.unflatten_as(self.time_step_spec, leaves)
            return tree.flatten(self._ask(self._function) if self._ask else self._answers(time_step))
        except BaseException as error:
            _RAISED.append(error)
            raise

    def _answers(self, time_step: TimeStep) -> Nest:
        def blank(spec: tf.TensorSpec) -> np.ndarray:
            nearest = np.clip(0, getattr(spec, "minimum", 0), getattr(spec, "maximum", 0))
            return np.full([len(time_step.step_type), *spec.shape], nearest, spec.dtype.as_numpy_dtype)

        action = tree.map_structure(blank, self.action_spec)
        for name, fields in time_step.observation["groups"].items():
            group, targets = self._team.groups[name], tree.flatten(action[name])
            for place in map(tuple, np.argwhere(acts(fields) & (time_step.step_type != StepType.LAST)[:, None])):
                agent, seen = (
                    group.agents[place[1]],
                    tree.map_structure(lambda x, at=place: x[at], fields["observation"]),
                )
                answer = self._function(
                    agent, {"observation": seen, "action_mask": fields["action_mask"][place]} if group.masked else seen
                )
                try:
                    given = tree.flatten_up_to(group.action, answer)
                    for target, value, spec in zip(targets, given, tree.flatten(group.action), strict=True):
                        target[place] = value = np.reshape(value, spec.shape)
                        inside = np.clip(
                            target[place], getattr(spec, "minimum", None), getattr(spec, "maximum", np.inf)
                        )
                        if not np.allclose(value, inside):
                            raise ValueError("it is outside its space")
                except (TypeError, ValueError) as error:
                    raise UsageError(f"The action {answer!r} for agent {agent!r} does not fit: {error}") from None
        return action


# TensorFlow calls a script on a thread of its own, and turns what it raises into one of its own errors.
_RAISED: list[BaseException] = []


@contextlib.contextmanager
def scripts_errors() -> Iterator[None]:
    """Raises what a script raised in the block, as it was."""
    _RAISED.clear()
    try:
        yield
    except tf.errors.OpError:
        if _RAISED:
            raise _RAISED.pop() from None
        raise
