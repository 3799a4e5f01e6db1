"""The policy whose agents choose one after another."""

import functools
from typing import Any

import tensorflow as tf
import tree

from tf_marl import rng
from tf_marl._runtime import portable
from tf_marl.distributions import Flat
from tf_marl.nest_utils import Nest
from tf_marl.networks import Inputs
from tf_marl.ops.arrays import dims
from tf_marl.policies._actor import ActorPolicy
from tf_marl.trajectories import PolicyStep, TimeStep, Trajectory


class SequentialPolicy(ActorPolicy, pure=True):
    """An `ActorPolicy` in which each agent sees the actions of those before it, as with `networks.Transformer`.

    One agent's distribution then depends on the others' draws, so it has no `distribution`.
    """

    def inputs(self, experience: Trajectory) -> dict[str, Inputs]:
        return self._with_actions(super().inputs(experience), self.taken(experience))

    def _distribution(self, time_step: TimeStep, policy_state: Nest) -> PolicyStep:
        raise NotImplementedError("The agents of a SequentialPolicy choose one after another, so none has its own.")

    def _completed(self, inputs: dict[str, Inputs], seed: tf.Tensor | None) -> dict[str, Inputs]:
        """Adds the agents' actions. Each pass, with the same noise, settles one more. The caller makes the last."""

        def chosen(index: int, distribution: Any) -> Flat:
            return distribution.mode() if seed is None else distribution.sample(rng.fold_in(seed, index))

        def one_pass(actions: dict[str, Flat]) -> dict[str, Flat]:
            given = self._with_actions(inputs, actions).items()
            return {name: chosen(index, self.evaluate(name, own)) for index, (name, own) in enumerate(given)}

        def body(count: tf.Tensor, actions: dict[str, Flat]) -> Nest:
            drawn = one_pass(actions)
            return count + 1, tree.map_structure(lambda new, old: tf.ensure_shape(new, old.shape), drawn, actions)

        blank = {}
        for name, space in self.spaces.items():
            outer = dims(inputs[name].vector)[:3]
            blank[name] = space.flatten(
                tree.map_structure(lambda x, at=outer: tf.zeros([*at, *x.shape], x.dtype), space.spec)
            )
        passes = len(self.networks.team.agents) - 1
        if portable.is_active():  # LiteRT's converter fails on this loop.
            return self._with_actions(inputs, functools.reduce(lambda x, _: one_pass(x), range(passes), blank))
        _, actions = tf.while_loop(lambda count, _: count < passes, body, (tf.constant(0), blank))
        return self._with_actions(inputs, actions)

    def _with_actions(self, inputs: dict[str, Inputs], actions: dict[str, Flat]) -> dict[str, Inputs]:
        if not (across := self.networks.across):
            return inputs
        encoded = [space.encode(actions[name]) for name, space in self.spaces.items()]
        return {name: x._replace(everyone=across.with_actions(x.everyone, encoded)) for name, x in inputs.items()}
