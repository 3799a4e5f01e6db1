"""Converts a native environment's `info` to the form that the metrics take."""

from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np
import tensorflow as tf

from tf_marl import rng
from tf_marl._errors import UsageError, require_choice
from tf_marl.environments._environment import NativeEnvironment, Outcome
from tf_marl.environments.apis.info import require_costs
from tf_marl.nest_utils import Nest

_COMBINE = {"min": tf.minimum, "max": tf.maximum}


def native_info(env: NativeEnvironment, state: Nest) -> dict[str, tf.Tensor]:
    """Returns each number of `env.info(state)` as float32 `[batch]`, averaged over further axes such as the agents'."""
    numbers = {}
    for key, given in env.info(state).items():
        value = tf.cast(given, tf.float32)
        if not value.shape.rank or value.shape[0] not in (None, env.batch_size):
            raise UsageError(f"info[{key!r}] must have the batch as its first axis, got the shape {list(value.shape)}.")
        numbers[key] = tf.reduce_mean(value, list(range(1, value.shape.rank)))
    return numbers


class Reduced(NativeEnvironment):
    """A native environment that reports some of its numbers, each reduced over the episode.

    Args:
      reductions: "last", "sum", "mean", "min" or "max" by key, or under "*" for any other key.
      costs: Those of the summed keys that the observation is to hold. A NaN or an infinity stays in a cost's sum, for
        whoever plays to refuse. In any other number it counts as not given.
    """

    def __init__(self, env: NativeEnvironment, reductions: Mapping[str, str], costs: Sequence[str] = ()) -> None:
        super().__init__(env.team, env.batch_size)
        self._env, self._cost_keys = env, tuple(costs)
        with tf.init_scope():
            known = list(env.info(env.reset(rng.as_seed(0))))
        require_costs(costs, known)
        for key in reductions.keys() - {"*"}:
            require_choice("key in `Adapter.info`", key, known)
        self._reductions = {key: how for key in known if (how := reductions.get(key, reductions.get("*")))}

    def reset(self, seed: tf.Tensor) -> Nest:
        zeros = {key: tf.zeros([self.batch_size]) for key in self._reductions}
        return {"own": self._env.reset(seed), "totals": zeros, "counts": zeros}

    def step(self, state: Nest, action: dict[str, Nest], seed: tf.Tensor) -> Outcome:
        outcome = self._env.step(state["own"], action, seed)
        numbers, totals, counts = native_info(self._env, outcome.state), {}, {}
        for key, how in self._reductions.items():
            number, total, count = numbers[key], state["totals"][key], state["counts"][key]
            combined = number if how == "last" else _COMBINE.get(how, tf.add)(total, number)
            given = tf.math.is_finite(number)
            if key in self._cost_keys:
                given |= tf.logical_not(self._env._lacks(outcome.state, key))
            totals[key] = tf.where(given, tf.where(count > 0, combined, number), total)
            counts[key] = count + tf.cast(given, tf.float32)
        return outcome._replace(state={"own": outcome.state, "totals": totals, "counts": counts})

    def observe(self, state: Nest) -> dict[str, Nest]:
        costs = [state["totals"][key] for key in self._cost_keys]
        return {**self._env.observe(state["own"]), **({"costs": tf.stack(costs, axis=1)} if costs else {})}

    def info(self, state: Nest) -> dict[str, tf.Tensor]:
        numbers = {}
        for key, how in self._reductions.items():
            total, count = state["totals"][key], state["counts"][key]
            numbers[key] = tf.where(count > 0, total / count if how == "mean" else total, float("nan"))
        return numbers | {key: state["totals"][key] for key in self._cost_keys}

    def render(self, state: Nest) -> np.ndarray | None:
        return self._env.render(state["own"])

    def _parts(self) -> list[NativeEnvironment]:
        return [self._env]

    def with_batch_size(self, batch_size: int) -> Self:
        env = self._env.with_batch_size(batch_size)
        resized = super().with_batch_size(env.batch_size)
        resized._env = env
        return resized
