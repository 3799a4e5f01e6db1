"""Rollouts of an adapted environment, in which no worker waits for another.

A lane is a part of the copies that steps at its own pace. The policy always runs on the whole batch, with the seed of
one move, and only the lanes that are at that move use the result. So a copy's actions do not depend on which lane it is
in, or on how fast the others are.
"""

from typing import Any

import numpy as np
import tree

from tf_marl import trajectories
from tf_marl.drivers._frames import held
from tf_marl.drivers.acting import Acting, Seed, are_finite, reset_seed
from tf_marl.environments.batching.adapted import Adapted
from tf_marl.policies import Policy
from tf_marl.policies.introspection import keeps_rows_apart
from tf_marl.trajectories import TimeStep, Trajectory


class AsyncRollouts:
    """Collects rollouts straight from the arrays that an adapted environment's copies write."""

    def __init__(self, env: Adapted, policy: Policy) -> None:
        self._env, self.acting = env, Acting(policy, env.time_step_spec())
        self._in_lockstep = len(env.lanes) == 1 or not keeps_rows_apart(policy)
        self._leaves = tree.flatten(env.live)
        self._outcomes = len(tree.flatten(env.live._replace(observation=())))
        self._seen = [x for x in tree.flatten(env.live.observation["groups"]) if x.dtype.kind == "f"]

    def reset(self, seed: Seed) -> None:
        self._env.reset(reset_seed(seed))
        self._state = self.acting.initial_state(self._env.batch_size)

    def rollout(self, seed: Seed, moves: int) -> tuple[Trajectory, dict[str, np.ndarray]]:
        """Returns `[batch, moves + 1]` frames, and the `[batch, moves]` numbers of the episodes that end in them."""
        env, buffers = self._env, _allocate(self._leaves, moves + 2)
        try:
            taken, ended = self._play(seed, moves, buffers)
        finally:
            env.settle()
        now = tree.unflatten_as(env.live, [leaf[:, :-1] for leaf in buffers])
        step_type, *rewards, discount = (leaf[:, 1:] for leaf in buffers[: self._outcomes])
        then = TimeStep(step_type, tree.unflatten_as(now.reward, rewards), discount, ())
        last = held(TimeStep(now.step_type[:, -1], (), now.discount[:, -1], ()))  # The rewards are zeros already.
        step_type[:, -1], discount[:, -1] = last.step_type, last.discount
        if not are_finite(buffers):
            env.team.require_finite(now)
        env.verify(now)
        info: dict[str, np.ndarray] = {}
        for move, row, numbers in sorted(ended):
            for key, number in env.reported(numbers):
                info.setdefault(key, np.full([env.batch_size, moves], np.nan))[row, move] = number
        return trajectories.from_transition(now, tree.unflatten_as(self.acting.layout, taken), then), info

    def _play(self, seed: Seed, moves: int, buffers: list[np.ndarray]) -> tuple[list[np.ndarray], list[Any]]:
        """Plays a rollout into the arrays of time steps.

        Returns the actions and infos, and the ended episodes' numbers.
        """
        env, taken, ended = self._env, list[np.ndarray](), []
        places, ready, inspected = [0] * len(env.lanes), list(range(len(env.lanes))), 0
        _copy(self._leaves, buffers, np.s_[:], 0)
        while ready or env.is_busy:
            while env.is_busy and (self._in_lockstep or not ready):
                for lane, numbers in env.finished():
                    ended += [(places[lane], *item) for item in numbers]
                    places[lane] += 1
                    _copy(self._leaves, buffers, env.lanes[lane], places[lane])
                    ready.append(lane)
            for move in range(inspected + 1, (inspected := min(places)) + 1):
                if env.wants_inspection():
                    env.inspect(self._at(buffers, move))
            move = min(places[lane] for lane in ready)
            acted = self.acting(seed, move, self._leaves, self._state)
            taken = taken or _allocate(acted.action + acted.info, moves + 1)
            for lane in [lane for lane in ready if places[lane] == move]:
                rows = env.lanes[lane]
                ready.remove(lane)
                if not are_finite([leaf[rows] for leaf in self._seen]):  # The environment must not get a NaN back.
                    env.team.require_finite(self._at(buffers, move))
                _copy(acted.action + acted.info, taken, rows, move)
                if move < moves:
                    self._keep(acted.state, rows)
                    env.start(lane, acted.action)
        return taken, ended

    def _keep(self, following: list[np.ndarray], rows: np.ndarray | slice) -> None:
        if self._in_lockstep:
            self._state = following
            return
        for state, value in zip(self._state, following, strict=True):
            state[rows] = value[rows]

    def _at(self, buffers: list[np.ndarray], move: int) -> TimeStep:
        return tree.unflatten_as(self._env.live, [leaf[:, move] for leaf in buffers])


def _allocate(leaves: list[np.ndarray], length: int) -> list[np.ndarray]:
    return [np.zeros([len(leaf), length, *leaf.shape[1:]], leaf.dtype) for leaf in leaves]


def _copy(leaves: list[np.ndarray], buffers: list[np.ndarray], rows: np.ndarray | slice, move: int) -> None:
    for leaf, buffer in zip(leaves, buffers, strict=True):
        buffer[rows, move] = leaf[rows]
