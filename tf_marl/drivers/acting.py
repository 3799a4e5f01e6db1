"""Calls a policy on flat lists of NumPy arrays, which is the fastest way while a Python environment waits."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple, TypeAlias

import numpy as np
import tensorflow as tf
import tree

from tf_marl import rng
from tf_marl._runtime.array_calls import ArrayCall
from tf_marl.compilation import Compiled
from tf_marl.nest_utils import Nest
from tf_marl.policies import Policy
from tf_marl.trajectories import TimeStep

Seed: TypeAlias = np.ndarray | tf.Tensor


class Acted(NamedTuple):
    """The leaves of a `PolicyStep`'s fields."""

    action: list[np.ndarray]
    state: list[np.ndarray]
    info: list[np.ndarray]


class Acting:
    """Calls `policy` on the leaves of time steps that have the structure of `spec`."""

    def __init__(self, policy: Policy, spec: TimeStep) -> None:
        self._policy, self._spec, self._compiled = policy, spec, Compiled(self._flat_action)
        self._latest: ArrayCall | None = None
        self._state: Nest = ()
        self._sizes = 0, 0
        self.layout: Nest = ()  # The structure of the action and the info, once it has acted.

    def initial_state(self, batch_size: int) -> list[np.ndarray]:
        self._state = self._policy.get_initial_state(batch_size)
        return [np.array(leaf) for leaf in tree.flatten(self._state)]

    def __call__(self, seed: Seed, move: int, leaves: list[np.ndarray], state: list[np.ndarray]) -> Acted:
        arguments = seed, np.array(move + 1, np.int64), *leaves, *state  # Number 0 went to the reset.
        self._latest = self._compiled._on_arrays(arguments)
        outputs = self._latest(arguments)
        actions, states = self._sizes
        return Acted(outputs[:actions], outputs[actions : actions + states], outputs[actions + states :])

    def overlap_with(self, work: Callable[[], None]) -> AbstractContextManager[None]:
        """Runs `work` during a block, in which the policy keeps its present weights. It must have acted before."""
        assert self._latest
        return self._latest.overlap_with(work)

    def _flat_action(self, seed: tf.Tensor, number: tf.Tensor, *leaves: tf.Tensor) -> list[tf.Tensor]:
        time_step, state = tree.unflatten_as((self._spec, self._state), leaves)
        step = self._policy.action(time_step, state, rng.fold_in(seed, number))
        self.layout = tree.map_structure(lambda _: None, step._replace(state=()))
        self._sizes = len(tree.flatten(step.action)), len(tree.flatten(step.state))
        return tree.flatten(step)


def reset_seed(seed: Seed) -> int:
    return int(rng.fold_in(tf.constant(seed), 0).numpy().view(np.uint32)[0])


def are_finite(leaves: Sequence[np.ndarray]) -> bool:
    return all(np.isfinite(leaf).all() for leaf in leaves if leaf.dtype.kind == "f")
