"""One network in the middle of an update."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, Self, TypeAlias

import tensorflow as tf
import tree

from tf_marl import ops
from tf_marl._runtime.weights import with_penalty
from tf_marl.agents._parts._rows import Rows, chunked
from tf_marl.nest_utils import Nest
from tf_marl.networks import Inputs
from tf_marl.networks.network import Network
from tf_marl.networks.stacked import StackedModel
from tf_marl.ops import Stats
from tf_marl.optim import TrustRegion

# From a learner and its rows to each row's loss, or to that and statistics of the same shape.
Loss: TypeAlias = Callable[[Any, Rows], tf.Tensor | tuple[tf.Tensor, Stats]]


@dataclasses.dataclass(frozen=True, eq=False)
class Learner:
    """The network of the agent whose turn it is. In `Learners.evaluate` it is a whole group's.

    Attributes:
      group: The name of its group.
      place: The agent's place in the group.
      seed: A seed for this turn.
    """

    group: str
    place: tf.Tensor
    seed: tf.Tensor
    _network: Network
    _fit: Callable[..., Stats] | None = None
    _training: bool = False
    _clock: tf.Variable | None = None

    def __call__(self, inputs: Inputs, extra: tf.Tensor | None = None) -> Any:
        """Returns the network's outputs."""
        return self._network(inputs, extra, self._training)

    def own(self, by_group: Mapping[str, Nest]) -> Nest:
        """Returns this agent's `[B, T, ...]` part of its group's `[B, T, n, ...]` tensors."""
        return tree.map_structure(lambda leaf: tf.gather(leaf, self.place, axis=2), by_group[self.group])

    def fit(self, loss_fn: Loss, rows: Rows) -> Stats:
        """Minimises `loss_fn(learner, rows)` by gradient steps. For a recurrent network, `rows` are cut into chunks."""
        assert self._fit, "These learners were built without optimizers."
        rows = self._chunked(rows)
        task_ids = rows.task_id[:, 0] if tf.is_tensor(rows.task_id) else None
        untrained = [(x, tf.identity(x.value)) for stage in self._stages for x in stage.model.non_trainable_variables]
        loss = functools.partial(dataclasses.replace(self, _training=True)._each_loss, loss_fn)
        stats = self._fit(loss, rows, rows.weights, task_ids, seed=self.seed)
        # A forward pass moves batch statistics, even those of an agent that was absent throughout.
        for variable, before in untrained:
            variable.assign(tf.where(stats["samples"] > 0, variable.value, before))
        return stats

    def fit_within(self, region: TrustRegion, loss_fn: Loss, rows: Rows, scale: float | tf.Tensor = 1.0) -> Stats:
        """Minimises the loss as `fit` does, but by one step within a trust region around the present distribution.

        The step fills the region however small the loss is. `scale` multiplies its length.
        """
        rows = self._chunked(rows)
        old, counted = self(rows.inputs), tf.not_equal(rows.weights, 0)

        def loss_and_kl() -> tuple[tf.Tensor, tf.Tensor]:
            (losses, _), penalty = with_penalty(self._variables, lambda: self._each_loss(loss_fn, rows))
            loss = ops.masked_mean(losses if penalty is None else losses + penalty, rows.weights)
            return loss, ops.masked_mean(old.kl_divergence(self(rows.inputs)), counted)

        before = means(self._each_loss(loss_fn, rows), rows.weights)
        samples = tf.math.count_nonzero(counted, dtype=tf.float32)
        return before | region.at(self._clock, scale).step(self._variables, loss_and_kl) | {"samples": samples}

    def _each_loss(self, loss_fn: Loss, rows: Rows) -> tuple[tf.Tensor, Stats]:
        """Returns each row's loss and statistics, as `fit` minimises and reports them."""
        result = loss_fn(self, rows)
        return result if isinstance(result, tuple) else (result, {})

    @property
    def _stages(self) -> list[StackedModel]:
        return self._network.stages

    @property
    def _variables(self) -> list[Any]:
        return [variable for stage in self._stages for variable in stage.trainable_variables]

    def _chunked(self, rows: Rows) -> Rows:
        return chunked(rows, self._network.encoder.memory)

    def _in_turn(self, place: tf.Tensor, seed: tf.Tensor, fit: Callable[..., Stats] | None) -> Self:
        """Returns this learner on the working weights, into which the weights of the agent at `place` are loaded."""
        return dataclasses.replace(self, place=place, seed=seed, _network=self._network.working(), _fit=fit)


def means(result: tuple[tf.Tensor, Stats], weights: tf.Tensor) -> Stats:
    """Returns the mean `loss` and the mean statistics, from each row's values and `weights`."""
    losses, stats = result
    counted = tf.not_equal(weights, 0)
    return {"loss": ops.masked_mean(losses, weights)} | {key: ops.masked_mean(x, counted) for key, x in stats.items()}
