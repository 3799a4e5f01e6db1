"""The one path from a loss to changed weights."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import tensorflow as tf
import tree

from tf_marl import rng
from tf_marl._errors import UsageError
from tf_marl._runtime.module import Module, backend_variable
from tf_marl._runtime.weights import role_of, with_penalty
from tf_marl.nest_utils import Nest
from tf_marl.ops import Stats, zero_unless
from tf_marl.ops.arrays import like_variables
from tf_marl.ops.loops import average, repeat
from tf_marl.optim._combiners import GradientCombiner
from tf_marl.optim._famo import FAMO
from tf_marl.optim._gram import products
from tf_marl.optim._optimizer import ClippedOptimizer
from tf_marl.optim._rows import TaskTiles, minibatch_rows
from tf_marl.optim._rule import UpdateRule

LossFunction: TypeAlias = Callable[[Nest], tf.Tensor | tuple[tf.Tensor, Stats]]

_PER_TASK, _ALL = "per_task", "all"
# No agent has more minibatches by default, so the defaults suit any batch.
_FEW_MINIBATCHES = 8


class _Batch(NamedTuple):
    data: Nest
    weights: tf.Tensor
    task_ids: Nest

    def take(self, rows: tf.Tensor, real: tf.Tensor) -> "_Batch":
        taken = tree.map_structure(lambda leaf: tf.gather(leaf, rows), self)
        return taken._replace(weights=zero_unless(real, taken.weights))


class Updater(Module):
    """Takes gradient steps on some variables: each task's gradient, the combiner, clipping, then the optimizer.

    Its own `variables` are the optimizer's and the combiner's state. Keep it in an attribute of your agent, and
    checkpoints will reach them.

    Args:
      variables: What to train. Combiners treat each component apart, as `networks.in_component` describes. The
        regularizers and `add_loss` terms of the `TeamNetworks` that own them are added to the loss.
      rule: The optimizer, the clipping and the combiner.
      tasks: The number of tasks, or 0 outside a task set.
      clock: The counter of `train` calls, which `rule.decay_steps` needs, and a learning-rate schedule follows.
    """

    def __init__(
        self, variables: Sequence[Any], rule: UpdateRule | None = None, tasks: int = 0, clock: tf.Variable | None = None
    ) -> None:
        super().__init__()
        rule = rule or UpdateRule()
        with self._unnamed():
            self._optimizer, self._tasks, self._strict = ClippedOptimizer(rule, variables, clock), tasks, rule.strict
            self._combiner = rule.combiner if tasks else None
            self._components = _components(self._optimizer.trained)
            self._combiner_states = {
                name: tree.map_structure(lambda x: tf.Variable(x, trainable=False), self._combiner.initial_state(tasks))
                for name in ([_ALL] if isinstance(self._combiner, FAMO) else self._components)
                if self._combiner and name != _PER_TASK
            }
            self._optimizer_state = self._optimizer.variables

    def _named_state(self) -> Mapping[str, Any]:
        state: dict[str, Any] = {"combiner": self._combiner_states}
        for (*parents, name), slot in self._optimizer.named.items():
            functools.reduce(lambda node, key: node.setdefault(key, {}), parents, state)[name] = slot
        return state

    def fit(
        self,
        loss_fn: LossFunction,
        data: Nest,
        weights: tf.Tensor,
        task_ids: tf.Tensor | None = None,
        *,
        seed: int | tf.Tensor = 0,
        epochs: int = 1,
        minibatches: int = 1,
    ) -> Stats:
        """Takes `epochs * minibatches` steps. A step with no samples, or with no finite gradient, changes nothing.

        A task's loss is the sum of `weights * loss` over its number of weights that are not zero. Tasks that are
        present count equally, and may come in any order and share.

        Args:
          loss_fn: Maps some rows of `data` to a loss shaped like their weights, or to that and a dict of statistics
            of the same shape.
          data: A nest of `[rows, ...]` tensors.
          weights: float32 `[rows, ...]`.
          task_ids: int32 `[rows]`, on a task set.
          seed: Seeds the shuffles and the combiner.
          epochs: The number of passes over the data.
          minibatches: The number of shuffled parts in each pass.

        Returns:
          Means over the steps: `loss`, `grad_norm`, `samples` and the statistics. A task set adds `task_loss`
          and `task_weight`, each `[tasks]`. A `GradientCombiner` adds `conflict`, the share of pairs of tasks whose
          gradients point apart.
        """
        if self._tasks and task_ids is None:
            raise UsageError(f"This Updater has {self._tasks} tasks, so it needs `task_ids`.")
        if minibatches > max(weights.shape[0], _FEW_MINIBATCHES) and self._strict:
            raise UsageError(
                f"{minibatches:,} `minibatches` are more than the {weights.shape[0]:,} rows of a batch, which with a "
                "memory are chunks. Use fewer, or collect more steps at a time."
            )
        batch = _Batch(data, weights, task_ids if self._tasks else ())
        shuffle_seed, combiner_seed = rng.split(rng.as_seed(seed))
        self._optimizer.decay_learning_rate()

        def step(index: tf.Tensor, carry: Nest) -> tuple[Nest, Stats]:
            part = batch
            if minibatches > 1:
                epoch_seed = rng.fold_in(shuffle_seed, index // minibatches)
                part = batch.take(*minibatch_rows(weights.shape[0], minibatches, index, epoch_seed, self._tasks))
            return carry, self._step(loss_fn, part, rng.fold_in(combiner_seed, index))

        return average(repeat(epochs * minibatches, step)[1])

    def _step(self, loss_fn: LossFunction, batch: _Batch, seed: tf.Tensor) -> Stats:
        counts = self._sum_by_task(tf.cast(tf.not_equal(batch.weights, 0), tf.float32), batch)
        present, samples, counts = counts > 0, tf.reduce_sum(counts), tf.maximum(counts, 1.0)
        share = tf.cast(present, tf.float32) / tf.maximum(tf.math.count_nonzero(present, dtype=tf.float32), 1.0)
        combiner, stats = self._combiner, {"task_weight": share} if self._tasks else {}
        if isinstance(combiner, GradientCombiner):
            by_task, sums = self._task_gradients(loss_fn, batch, counts)
            gradients, combined = self._combine(combiner, by_task, sums["task_loss"] / counts, share, seed)
            stats |= combined
        elif combiner:
            weigh = functools.partial(combiner._weights, present=present, state=self._state(_ALL))
            gradients, sums = self._gradients(loss_fn, batch, lambda totals: weigh(totals / counts) / counts)
            stats["task_weight"] = weigh(sums["task_loss"] / counts)
        else:
            gradients, sums = self._gradients(loss_fn, batch, lambda _: share / counts)
        losses = sums.pop("task_loss") / counts
        stats = {name: total / tf.maximum(samples, 1.0) for name, total in sums.items()} | stats
        stats |= {"task_loss": losses} if self._tasks else {}
        norm = self._optimizer.step(gradients, samples > 0)
        if isinstance(combiner, FAMO):
            state = self._state(_ALL)
            after = tf.cond(combiner._is_due(state), lambda: self._losses(loss_fn, batch)[0] / counts, lambda: losses)
            self._keep(_ALL, combiner._learned(losses, after, present, state), tf.math.is_finite(norm))
        return {"loss": tf.reduce_sum(share * losses), "grad_norm": norm, "samples": samples, **stats}

    def _losses(self, loss_fn: LossFunction, batch: _Batch) -> tuple[tf.Tensor, Stats]:
        """Returns each task's weighted sum of losses, and each row's statistics."""
        result, penalty = with_penalty(self._optimizer.trained, lambda: loss_fn(batch.data))
        losses, stats = result if isinstance(result, tuple) else (result, {})
        if losses.shape != batch.weights.shape:
            raise UsageError(f"The loss must be shaped like its weights, {batch.weights.shape}, got {losses.shape}.")
        losses = losses if penalty is None else losses + penalty
        return self._sum_by_task(tf.where(tf.not_equal(batch.weights, 0), batch.weights * losses, 0.0), batch), stats

    def _gradients(
        self, loss_fn: LossFunction, batch: _Batch, scales: Callable[[tf.Tensor], tf.Tensor]
    ) -> tuple[list[tf.Tensor], Stats]:
        """Returns the gradients of the tasks' losses, weighted by `scales(losses)`, and the summed statistics."""
        variables, counted = [backend_variable(x) for x in self._optimizer.trained], tf.not_equal(batch.weights, 0)
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(variables)
            by_task, stats = self._losses(loss_fn, batch)
            total = tf.reduce_sum(scales(tf.stop_gradient(by_task)) * by_task)
        gradients = tape.gradient(total, variables, unconnected_gradients=tf.UnconnectedGradients.ZERO)
        sums = {name: tf.reduce_sum(tf.where(counted, value, 0.0)) for name, value in stats.items()}
        return [tf.convert_to_tensor(gradient) for gradient in gradients], {**sums, "task_loss": by_task}

    def _task_gradients(self, loss_fn: LossFunction, batch: _Batch, counts: tf.Tensor) -> tuple[Nest, Stats]:
        """Returns each component's `[tasks, weights]` gradients, each from its task's rows, and summed statistics."""
        tiles = TaskTiles(batch.task_ids, self._tasks)

        def add_tile(index: tf.Tensor, totals: Nest) -> tuple[Nest, Stats]:
            task, rows, real = tiles.tile(index)
            gradients, sums = self._gradients(loss_fn, batch.take(rows, real), lambda _: 1 / counts)
            # Each variable apart, since XLA would fuse the joining into this, and then copy number by number.
            pairs = zip(totals, gradients, strict=True)
            return [tf.tensor_scatter_nd_add(total, [[task]], tf.reshape(x, [1, -1])) for total, x in pairs], sums

        zeros = [tf.zeros([self._tasks, backend_variable(x).shape.num_elements()]) for x in self._optimizer.trained]
        totals, sums = repeat(2 * self._tasks, add_tile, zeros, stop=tiles.count)
        joined = {name: tf.concat([totals[i] for i in part], axis=1) for name, part in self._components.items()}
        return joined, {name: tf.reduce_sum(value, axis=0) for name, value in sums.items()}

    def _combine(
        self, combiner: GradientCombiner, by_task: Nest, losses: tf.Tensor, share: tf.Tensor, seed: tf.Tensor
    ) -> tuple[list[tf.Tensor], Stats]:
        gradients: dict[int, tf.Tensor] = {}
        stats, present = {}, share > 0
        for number, (name, indices) in enumerate(self._components.items()):
            if name != _PER_TASK:
                result = combiner.combine(by_task[name], losses, present, self._state(name), rng.fold_in(seed, number))
                self._keep(name, result.state, tf.math.is_finite(tf.reduce_sum(result.gradient)))
                if name == "model":
                    stats = {"task_weight": result.weights, "conflict": _conflict(by_task[name], present)}
                combined = result.gradient
            else:
                combined = tf.tensordot(share, by_task[name], 1)
            gradients |= zip(
                indices, like_variables(combined, [self._optimizer.trained[i] for i in indices]), strict=True
            )
        return [gradients[index] for index in sorted(gradients)], stats

    def _state(self, component: str) -> Nest:
        return tree.map_structure(tf.convert_to_tensor, self._combiner_states[component])

    def _keep(self, component: str, state: Nest, is_sound: tf.Tensor) -> None:
        for old, new in zip(tree.flatten(self._combiner_states[component]), tree.flatten(state), strict=True):
            old.assign(tf.where(is_sound, new, old))

    def _sum_by_task(self, values: tf.Tensor, batch: _Batch) -> tf.Tensor:
        if not self._tasks:
            return tf.reduce_sum(values)[None]
        by_row = tf.reduce_sum(values, list(range(1, values.shape.rank)))
        return tf.reduce_sum(by_row[:, None] * tf.one_hot(batch.task_ids, self._tasks), axis=0)


def _components(variables: Sequence[Any]) -> dict[str, list[int]]:
    """Returns the indices of each component's variables."""
    places: dict[str, list[int]] = {}
    for index, variable in enumerate(variables):
        places.setdefault(role_of(variable).component, []).append(index)
    return places


def _conflict(gradients: tf.Tensor, present: tf.Tensor) -> tf.Tensor:
    count = tf.math.count_nonzero(present, dtype=tf.float32)
    # XLA merges these products with the combiner's own.
    opposed = tf.math.count_nonzero(products(gradients)[0] < 0, dtype=tf.float32)
    return opposed / tf.maximum(count * (count - 1), 1.0)
