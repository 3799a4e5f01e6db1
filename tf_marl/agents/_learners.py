"""Training a team's networks: one agent at a time, or all at once."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
import tensorflow as tf
import tree

from tf_marl import rng
from tf_marl._module import Module
from tf_marl.nest_utils import Nest
from tf_marl.networks import TeamNetworks
from tf_marl.networks._copies import Bank
from tf_marl.ops._arrays import reshape_outer, swap_outer
from tf_marl.ops._loops import Stats, average, repeat
from tf_marl.optim import Updater, UpdateRule

Order: TypeAlias = Literal["random", "fixed", "simultaneous"]
GroupLoss: TypeAlias = Callable[[str, Nest], Any]


class Turn(NamedTuple):
    """One agent's turn. Its weights are in the working variables of its group's network."""

    group: str
    place: tf.Tensor
    seed: tf.Tensor

    def own(self, by_group: Mapping[str, Nest]) -> Nest:
        """This agent's `[B, T, ...]` part of each group's `[B, T, n, ...]` tensors."""
        return tree.map_structure(lambda leaf: tf.gather(leaf, self.place, axis=2), by_group[self.group])


class Learners(Module):
    """An updater for each network, with its state banked for each agent that has its own weights.

    Args:
      networks: What to train.
      rule: How, or `None` if the turns change the weights themselves.
      clock: The counter of `train` calls.
      epochs: The passes over the data in each `fit`.
      minibatches: The parts of each pass.
    """

    def __init__(
        self, networks: TeamNetworks, rule: UpdateRule | None, clock: tf.Variable, epochs: int = 1, minibatches: int = 1
    ) -> None:
        super().__init__()
        self._networks, self._epochs, self._minibatches = networks, epochs, minibatches
        self._updaters: dict[str, Updater] = {}
        self._banks: dict[str, list[Bank]] = {}
        self._banked_states: dict[str, list[tf.Variable]] = {}
        for name, network in networks.items():
            self._banks[name] = [stage.bank for stage in network.stages if stage.bank]
            if rule:
                self._updaters[name] = Updater(network.working_variables, rule, len(networks.team.tasks), clock)
                if network.separate:
                    self._banks[name].append(Bank([self._updaters[name].variables] * network.agents))
                    self._banked_states[name] = self._banks[name][-1].stacked

    def take_turns(
        self, play: Callable[[Turn, Nest], tuple[Nest, Stats]], carry: Nest, order: Order, seed: tf.Tensor
    ) -> Stats:
        """Calls `carry, stats = play(turn, carry)` for each agent, in one loop, and returns the mean statistics."""
        names, sizes = zip(*((name, network.agents) for name, network in self._networks.items()), strict=True)
        seats = np.array([(group, place) for group, size in enumerate(sizes) for place in range(size)], np.int32)
        order_seed, turn_seed = rng.split(seed)
        sequence = tf.gather(seats, tf.argsort(rng.uniform([len(seats)], order_seed))) if order == "random" else seats

        def one_turn(position: tf.Tensor, carry: Nest) -> tuple[Nest, Stats]:
            group, place = tf.unstack(tf.gather(sequence, position))
            turns = [Turn(name, place, rng.fold_in(turn_seed, position)) for name in names]
            branches = [functools.partial(self._play, play, turn, carry) for turn in turns]
            return tf.switch_case(group, branches) if len(branches) > 1 else branches[0]()

        return average(repeat(len(seats), one_turn, carry)[1])

    def fit(self, turn: Turn, loss_fn: GroupLoss, data: Nest, weights: tf.Tensor, task_id: tf.Tensor | None) -> Stats:
        """Trains the working network on `[B, T, ...]` data, in chunks if it is recurrent."""
        data, weights, task_ids = self.as_rows((data, weights, () if task_id is None else task_id))
        models = [stage.model for stage in self._networks[turn.group].stages]
        untrained = [(x, tf.identity(x.value)) for model in models for x in model.non_trainable_variables]
        stats = self._updaters[turn.group].fit(
            functools.partial(loss_fn, turn.group),
            data,
            weights,
            None if task_id is None else task_ids[:, 0],
            seed=turn.seed,
            epochs=self._epochs,
            minibatches=self._minibatches,
        )
        # A forward pass moves batch statistics, even those of an agent that was absent throughout.
        for variable, before in untrained:
            variable.assign(tf.where(stats["samples"] > 0, variable.value, before))
        return stats

    def fit_all(
        self,
        loss_fn: GroupLoss,
        data: Mapping[str, Nest],
        weights: Mapping[str, tf.Tensor],
        task_id: tf.Tensor | None,
        seed: tf.Tensor,
    ) -> Stats:
        """Trains every network on its `[B, T, n, ...]` data. Agents that share weights are rows of one batch."""

        def alone(turn: Turn, carry: Nest) -> tuple[Nest, Stats]:
            return carry, self.fit(turn, loss_fn, turn.own(data), turn.own(weights), task_id)

        if any(network.separate for _, network in self._networks.items()):
            return self.take_turns(alone, (), "fixed", seed)
        stats = []
        for index, (name, network) in enumerate(self._networks.items()):
            ids = None if task_id is None else self._fold(tf.repeat(task_id[:, :, None], network.agents, axis=2))
            turn = Turn(name, tf.constant(0), rng.fold_in(seed, index))
            rows, row_weights = tree.map_structure(self._fold, (data[name], weights[name]))
            stats.append(self.fit(turn, loss_fn, rows, row_weights, ids))
        return average(tree.map_structure(lambda *values: tf.stack(values), *stats))

    def as_rows(self, nest: Nest) -> Nest:
        """`[B, T, ...]` as `[rows, L, ...]`, where L is the memory's chunk length, and 1 without a memory."""
        batch, steps = tree.flatten(nest)[0].shape[:2]
        memory = self._networks.memory
        length = min(memory.chunk_length or steps, steps) if memory else 1
        chunks = -(-steps // length)
        if padding := chunks * length - steps:
            nest = tree.map_structure(lambda leaf: tf.concat([leaf, tf.zeros_like(leaf[:, :padding])], axis=1), nest)
        return reshape_outer(nest, 2, [batch * chunks, length])

    def _fold(self, leaf: tf.Tensor) -> tf.Tensor:
        """Moves the agents onto the first two axes. Only a memory needs each agent's steps in sequence."""
        batch, steps, agents = leaf.shape[:3]
        if self._networks.memory:
            return reshape_outer(swap_outer(leaf, 1), 2, [batch * agents])
        return reshape_outer(leaf, 3, [batch, steps * agents])

    def _play(self, play: Callable[[Turn, Nest], tuple[Nest, Stats]], turn: Turn, carry: Nest) -> tuple[Nest, Stats]:
        for bank in self._banks[turn.group]:
            bank.load(turn.place)
        result = play(turn, carry)
        for bank in self._banks[turn.group]:
            bank.store(turn.place)
        return result
