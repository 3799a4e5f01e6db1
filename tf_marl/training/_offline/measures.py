"""Measures a policy on logged episodes, without playing it."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
import tree

from tf_marl import ops
from tf_marl.compilation import Compiled
from tf_marl.data.episodes import Episodes
from tf_marl.data.frames import policy_steps
from tf_marl.distributions import ActionSpace
from tf_marl.nest_utils import Nest
from tf_marl.policies import Policy
from tf_marl.policies.introspection import team_of
from tf_marl.teams import acts
from tf_marl.training._offline.fitted_evaluation import FittedEvaluation, amounts

_MOST_ROWS, _FRAMES_AT_ONCE = 32, 1024


class _Reader:
    """Sums a function of the frames over each episode. It reads them in order, a few at a time, with a memory.

    Args:
      episodes: What to read.
      function: From `[B, T + 1]` frames and a state to `[B, T, columns]` values, and the state before the last frame.
      initial_state: From B to the first state.
    """

    def __init__(self, episodes: Episodes, function: Callable[..., Any], initial_state: Callable[[int], Nest]) -> None:
        self._episodes, self._function, self._initial_state = episodes, Compiled(function, xla=False), initial_state
        size = len(episodes.episode)
        bounds = np.append(episodes.starts, size)
        bounds = np.unique(bounds[np.searchsorted(bounds, np.linspace(0, size, _MOST_ROWS + 1))])
        longest = np.diff(bounds).max()
        self._steps = min(_FRAMES_AT_ONCE // (len(bounds) - 1), longest)
        times = np.arange(-(-longest // self._steps) * self._steps + 1)
        # A row that has run out stays on its last frame, which is a boundary and does not count.
        self._rows = np.minimum(bounds[:-1, None] + times, bounds[1:, None] - 1)

    def __call__(self) -> np.ndarray:
        """Returns `[episodes, columns]`."""
        state, parts = self._initial_state(len(self._rows)), []
        for start in range(0, self._rows.shape[1] - 1, self._steps):
            rows = self._rows[:, start : start + self._steps + 1]
            values, state = self._function(
                tree.map_structure(lambda x, own=rows: tf.constant(x[own]), self._episodes), state
            )
            parts.append(values)
        by_frame = np.zeros([len(self._episodes.episode), parts[0].shape[-1]])
        by_frame[self._rows[:, :-1]] = np.concatenate(parts, axis=1)
        return self._episodes.sums(by_frame)


def action_errors(policy: Policy, episodes: Episodes) -> Callable[[], np.ndarray]:
    """Returns a function that gives each episode's mean distance between the policy's actions and the logged ones.

    A choice that differs counts 1. A number counts its squared error, where its bounds are -1 and 1.
    """
    spaces = {name: ActionSpace(group.action) for name, group in team_of(policy).groups.items()}

    def errors(logged: Episodes, state: Nest) -> tuple[tf.Tensor, Nest]:
        chosen, totals = policy_steps(policy, logged.frames, state), []
        for name, space in spaces.items():
            ours, theirs = (space.flatten(x.action[name]) for x in (chosen, logged.frames))
            gaps = {kind: tf.abs(tf.cast(ours[kind] - theirs[kind], tf.float32)) for kind in ours}
            if "discrete" in gaps:
                as_amounts = gaps["discrete"] * 2 / np.maximum(space.choices - 1, 1)
                gaps["discrete"] = tf.where(space.ordered, as_amounts, tf.sign(gaps["discrete"]))
            error = tf.reduce_mean(tf.square(tf.concat(list(gaps.values()), axis=-1)), axis=-1)
            acted = acts(logged.frames.observation["groups"][name])
            totals.append(tf.reduce_sum(ops.zero_unless(acted, tf.stack([error, tf.ones_like(error)], -1)), axis=2))
        return tf.add_n(totals)[:, :-1], chosen.state

    read = _Reader(episodes, errors, policy.get_initial_state)

    def means() -> np.ndarray:
        error, count = read().T
        return error / np.maximum(count, 1)

    return means


def estimated_sums(policy: Policy, episodes: Episodes, fitted: FittedEvaluation) -> Callable[[], np.ndarray]:
    """Returns a function that estimates the policy's return and costs in each episode, `[episodes, 1 + limits]`."""
    logged = episodes.sums(amounts(team_of(policy), episodes))
    read = _Reader(episodes, fitted.changes, fitted.initial_state)
    return lambda: logged + read()
