"""Training a whole team through one loss."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import tensorflow as tf

from tf_marl import ops
from tf_marl._errors import require_count
from tf_marl._runtime.module import Module
from tf_marl.agents._parts._actors import Actors
from tf_marl.agents._parts._learner import means
from tf_marl.agents._parts._rows import Rows, chunked
from tf_marl.nest_utils import Nest
from tf_marl.networks import TeamNetworks
from tf_marl.ops import Stats
from tf_marl.optim import Updater, UpdateRule
from tf_marl.settings import or_default

# From some rows of the data, and whether this is training, to their `[B, T, columns]` losses and statistics.
JointLoss: TypeAlias = Callable[[Nest, bool], tuple[tf.Tensor, Stats]]


class JointLearner(Module):
    """One optimizer for all the actors' networks and for others, as a mixed value needs.

    Args:
      actors: Built with `optimizers=False`. Their auxiliary losses are added to the loss.
      others: Further networks that the loss depends on.
      update: The optimizer, clipping and combiner.
      name: What its statistics start with, as in `q_loss`.
      epochs: The passes over the data in each `fit`.
      minibatches: The shuffled parts of each pass.
    """

    def __init__(
        self,
        actors: Actors,
        others: Sequence[TeamNetworks] = (),
        update: UpdateRule | None = None,
        name: str = "q",
        *,
        epochs: int = 1,
        minibatches: int = 1,
    ) -> None:
        super().__init__(name=name)
        require_count(epochs=epochs, minibatches=minibatches)
        trained = [x for actor in actors._learners.values() for x in actor._variables]
        trained += [x for networks in others for _, network in networks.items() for x in network.trainable_variables]
        trained = list({id(x): x for x in trained}.values())  # The groups share a stage across agents.
        rule = or_default(update, UpdateRule, "actor")
        with self._unnamed():
            self._passes = {"epochs": epochs, "minibatches": minibatches}
            self._memory = next((x.memory for x in (actors.networks, *others) if x.memory), None)
            self._actors, self._updater = actors, Updater(trained, rule, len(actors.team.tasks), actors.clock)

    def fit(
        self, loss_fn: JointLoss, data: Nest, weights: tf.Tensor, rows: Mapping[str, Rows], seed: tf.Tensor
    ) -> Stats:
        """Minimises `loss_fn(data, training)` under `weights`, plus the auxiliary losses on the actors' `rows`."""
        if self._passes["minibatches"] > 1:
            data, weights, rows = chunked((data, weights, rows), self._memory)
        task_id = next(iter(rows.values())).task_id
        task_ids = task_id[:, 0, 0] if tf.is_tensor(task_id) else None
        before = []
        for group, actor in self._actors._learners.items():
            acted = tf.reduce_any(tf.not_equal(rows[group].weights, 0), axis=[0, 1])
            for stage in actor._stages:
                if stage is not (self._actors.networks.across and self._actors.networks.across.stage):
                    flag = acted if stage.stack else tf.reduce_any(acted)
                    before += [(variable, variable.read_value(), flag) for variable in stage.variables]
        stats = self._updater.fit(
            functools.partial(self._losses, loss_fn, True), (data, rows), weights, task_ids, seed=seed, **self._passes
        )
        # Momentum would move an agent that was absent throughout.
        for variable, value, flag in before:
            variable.assign(ops.where(flag, variable, value))
        return self._named(stats)

    def evaluate(self, loss_fn: JointLoss, data: Nest, weights: tf.Tensor, rows: Mapping[str, Rows]) -> Stats:
        """Returns the mean loss and statistics, without taking a gradient step."""
        return self._named(means(self._losses(loss_fn, False, (data, rows)), weights))

    def _losses(self, loss_fn: JointLoss, training: bool, batch: Nest) -> tuple[tf.Tensor, Stats]:
        data, rows = batch
        (losses, stats), team = loss_fn(data, training), self._actors.team
        actors: Mapping[str, Any] = self._actors._learners
        terms = {group: actor._auxiliary_losses(rows[group]) for group, actor in actors.items()}
        acted = tf.not_equal(team.join({group: own.weights for group, own in rows.items()}), 0)
        for name in self._actors._counted_by:
            mean = ops.masked_mean(team.join({group: own[name] for group, own in terms.items()}), acted, axis=-1)
            stats[name] = tf.broadcast_to(mean[..., None], losses.shape)
            losses += stats[name]
        return losses, stats

    def _named(self, stats: Stats) -> Stats:
        return {key if key in self._actors._counted_by else f"{self.name}_{key}": x for key, x in stats.items()}

    def _named_state(self) -> Mapping[str, Any]:
        return self._updater._named_state()
