"""The one stage that sees all agents at once."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Self

import keras
import numpy as np
import tensorflow as tf

from tf_marl._errors import UsageError
from tf_marl.nest_utils import Nest
from tf_marl.networks.features import repeated
from tf_marl.networks.stacked import StackedModel
from tf_marl.ops import zero_unless
from tf_marl.ops.arrays import dims


class TeamEncodings(NamedTuple):
    """The whole team's encodings, repeated in each agent's row so that the row can be trained on its own.

    Attributes:
      encodings: `[..., N, width]`.
      alive: bool `[..., N]`.
      own: `[..., N]`, the agent's own place, one-hot.
      actions: `[..., N, width]`, if the stage sees them.
    """

    encodings: tf.Tensor
    alive: tf.Tensor
    own: tf.Tensor
    actions: Nest = ()


class Across:
    """One model, which every group shares, from all agents' encodings to `width` numbers for each.

    Args:
      actions: The length of the longest encoded action.
    """

    def __init__(self, factory: Callable[..., keras.Model], agents: int, features: int, actions: int) -> None:
        self.sees_actions = getattr(factory, "sees_actions", False)
        self._features, self._actions = features, actions
        model = factory(agents, features, *[actions] * self.sees_actions)
        if not isinstance(model, keras.Layer):
            raise UsageError(f"`across` must return a Keras model, got {model!r}.")
        inputs = [keras.Input([agents, features]), keras.Input([agents], dtype="bool"), keras.Input([agents, actions])]
        shape = tuple(model(inputs[: 2 + self.sees_actions]).shape)
        if len(shape) != 3 or shape[1] != agents or not shape[2]:
            raise UsageError(f"The outputs of `across` must have the shape (None, {agents}, width), got {shape}.")
        self.width, self.stage = shape[2], StackedModel(lambda: model, 1, ("across",))
        self.team_of = np.zeros(agents, np.int32)  # Each agent hears only its own team. Its twins share this.

    def changed(self, change: Callable[[StackedModel], StackedModel]) -> Self:
        twin = copy.copy(self)
        twin.stage = change(self.stage)
        return twin

    def prepare(self, encodings: Mapping[str, tf.Tensor], alive: tf.Tensor) -> dict[str, TeamEncodings]:
        """Joins the groups' `[B, T, n, width]` encodings. It pads narrower ones with zeros, and stops gradients."""
        team, flags = _side_by_side(list(encodings.values()), self._features, alive), alive[:, :, None]
        sizes = [x.shape[2] for x in encodings.values()]
        places = np.split(np.eye(sum(sizes), dtype=np.float32), np.cumsum(sizes)[:-1])
        return {
            name: TeamEncodings(
                repeated(team, len(own)),
                repeated(flags, len(own)),
                tf.broadcast_to(own, [*dims(alive)[:2], *own.shape]),
            )
            for name, own in zip(encodings, places, strict=True)
        }

    def with_actions(self, everyone: TeamEncodings, actions: Sequence[tf.Tensor]) -> TeamEncodings:
        """Adds each group's encoded `[B, T, n, width]` actions."""
        team = _side_by_side(actions, self._actions, everyone.alive[:, :, 0])
        return everyone._replace(actions=repeated(team, everyone.own.shape[2]))

    def __call__(self, everyone: TeamEncodings, training: bool, whole_group: bool) -> tf.Tensor:
        """Returns each agent's own output."""
        if self.sees_actions and not tf.is_tensor(everyone.actions):
            raise UsageError("This stage across agents sees their actions, which only the algorithm `mat` gives it.")
        team = [everyone.encodings, everyone.alive, *[everyone.actions] * self.sees_actions]
        if self.team_of.any():
            own_team = tf.reduce_sum(everyone.own * self.team_of, axis=-1, keepdims=True)
            team = zero_unless(tf.equal(own_team, np.float32(self.team_of)), team)
        elif whole_group:  # The agents of a group hold the same team, so one pass serves them all.
            team = [x[:, :, :1] for x in team]
        outputs = self.stage(team, everyone.own.shape.rank - 1, training)
        return tf.reduce_sum(tf.where(everyone.own[..., None] > 0, outputs, 0.0), axis=-2)


def _side_by_side(by_group: Sequence[tf.Tensor], width: int, alive: tf.Tensor) -> tf.Tensor:
    padded = [tf.pad(x, [(0, 0)] * 3 + [(0, width - x.shape[-1])]) for x in by_group]
    return tf.stop_gradient(zero_unless(alive, tf.concat(padded, axis=2)))[:, :, None]
