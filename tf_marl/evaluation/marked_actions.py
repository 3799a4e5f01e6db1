"""Keeps an export's mark of an invalid input from being played as if it were an action."""

from typing import Any

import numpy as np
import tensorflow as tf
import tree

from tf_marl._errors import UsageError
from tf_marl.nest_utils import Nest
from tf_marl.ops.arrays import reshape_outer
from tf_marl.serving.marks import is_marked, unmarked
from tf_marl.teams import Team, acts
from tf_marl.trajectories import StepType, TimeStep, Trajectory


class MarkedActionError(UsageError):
    """An agent that acts has given a mark."""


class MarkedActions:
    """Finds the marks among the actions of agents that act, and refuses them."""

    def __init__(self, team: Team) -> None:
        self._team, self._specs = team, {name: group.action for name, group in team.groups.items()}
        self._leaves = tree.flatten(self._specs)

    def found(self, observation: Nest, action: Nest) -> tf.Tensor:
        """Returns whether each agent acts and has a mark, as `[batch, agents]`."""
        groups = []
        for name, own in self._specs.items():
            leaves = map(is_marked, tree.flatten(action[name]), tree.flatten(own))
            flags = [tf.reduce_any(x, list(range(2, len(x.shape)))) for x in leaves]
            groups.append(tf.reduce_any(flags, 0) & acts(observation["groups"][name]))
        return tf.concat(groups, 1)

    def replaced(self, action: Nest) -> Nest:
        """Returns `action` without marks, on which an environment might fail before they are reported."""
        return {name: tree.map_structure(unmarked, action[name], own) for name, own in self._specs.items()}

    def screened(self, time_step: TimeStep, action: Nest) -> Nest:
        """Reports the marks in a Python environment's next action, and returns it without them."""
        if not self._has_any(action):
            return action
        self.report(self.found(time_step.observation, action).numpy()[time_step.step_type != StepType.LAST])
        return tree.map_structure(np.asarray, self.replaced(action))

    def require_none(self, rollout: Trajectory) -> None:
        """Reports the marks in `[batch, time]` frames."""
        if self._has_any(rollout.action):
            frames = reshape_outer(rollout, 2, [np.size(rollout.step_type)])
            self.report(self.found(frames.observation, frames.action)[~frames.is_boundary()])

    def _has_any(self, action: Nest) -> bool:
        return any(
            is_marked(np.asarray(x), spec).any() for x, spec in zip(tree.flatten(action), self._leaves, strict=True)
        )

    def report(self, found: Any) -> None:
        """Raises an error if `found`, which is `[batch, agents]`, has a mark. It names the first such agent."""
        if not np.any(found):
            return
        raise MarkedActionError(
            f"The action of agent {self._team.agents[np.argmax(np.any(found, axis=0))]!r} is a NaN or an integer's "
            "limit, which is how an export marks an invalid input. Most likely the agent observed a number far outside "
            "both its bounds and what training showed, a category outside its space, or a mask that allows nothing. "
            "Correct that observation, or widen its space and train again."
        )
