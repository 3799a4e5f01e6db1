"""Training a team's networks: one agent at a time, or all at once."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeAlias, get_args

import numpy as np
import tensorflow as tf
import tree

from tf_marl import rng
from tf_marl._errors import require_choice, require_count
from tf_marl._runtime.module import Module
from tf_marl._runtime.tf_internals import merge_renaming
from tf_marl.agents._parts._learner import Learner, Loss, means
from tf_marl.agents._parts._rows import Rows, folded, for_each_agent
from tf_marl.agents._parts._teams import Moves
from tf_marl.nest_utils import Nest
from tf_marl.networks import Inputs, TeamNetworks
from tf_marl.networks.stacked import StackedWeights
from tf_marl.ops import Stats, time_slice
from tf_marl.ops.loops import average, prefixed, repeat
from tf_marl.optim import Updater, UpdateRule

Order: TypeAlias = Literal["random", "fixed", "simultaneous"]
"""The order in which agents are updated."""
# From the agent whose turn it is and what the turns before it left, to what it leaves and its statistics.
Turn: TypeAlias = Callable[[Any, Nest], tuple[Nest, Stats]]


class Learners(Module):
    """Trains a team's networks. An agent that has its own weights also has its own optimizer state.

    Args:
      networks: What to train.
      rule: The `UpdateRule`, or `None` for no optimizers.
      clock: The counter of `train` calls.
      epochs: The passes over the rows in each `fit`.
      minibatches: The shuffled parts of each pass.
      name: What its statistics start with, as in `critic_loss`.

    Attributes:
      networks: As given.
      team: Their `Team`.
      clock: As given.
    """

    def __init__(
        self,
        networks: TeamNetworks,
        rule: UpdateRule | None,
        clock: tf.Variable,
        *,
        epochs: int = 1,
        minibatches: int = 1,
        name: str = "critic",
    ) -> None:
        super().__init__(name=name)
        require_count(epochs=epochs, minibatches=minibatches)
        with self._unnamed():
            self.networks, self.team, self.clock = networks, networks.team, clock
            self._passes = {"epochs": epochs, "minibatches": minibatches}
            self._learners = {group: self._learner(group) for group, _ in networks.items()}
            self._updaters: dict[str, Updater] = {}
            self._stacks: dict[str, list[StackedWeights]] = {}
            self._stacked_states: dict[str, list[tf.Variable]] = {}
        for group, learner in self._learners.items():
            self._stacks[group] = [stage.stack for stage in learner._stages if stage.stack]
            if rule:
                working = learner._in_turn(learner.place, learner.seed, None)._variables
                self._updaters[group] = updater = Updater(working, rule, len(self.team.tasks), clock)
                if networks[group].separate:
                    self._stacks[group].append(StackedWeights([updater.variables] * networks[group].agents))
                    self._stacked_states[group] = self._stacks[group][-1].stacked

    def in_turn(self, turn: Turn, carry: Nest, order: Order, seed: tf.Tensor, when: bool | tf.Tensor = True) -> Stats:
        """Calls `carry, stats = turn(learner, carry)` for each agent, in one loop, and returns the mean statistics.

        Args:
          turn: Trains one agent, by its `Learner`.
          carry: What the first turn gets.
          order: `"random"` shuffles the agents. Any other keeps their order.
          seed: Seeds the order, and each turn.
          when: If it is false, nobody learns, and the statistics are 0.
        """
        return self._named(self._take_turns(turn, carry, order, seed, when))

    def at_once(self, loss_fn: Loss, rows: Mapping[str, Rows], seed: tf.Tensor) -> Stats:
        """Trains each network to minimise `loss_fn(learner, rows)`. Agents that share weights form one batch."""

        def alone(learner: Learner, carry: Nest) -> tuple[Nest, Stats]:
            return carry, learner.fit(loss_fn, learner.own(rows))

        if any(network.separate for _, network in self.networks.items()):
            return self.in_turn(alone, (), "fixed", seed)
        stats = [
            self._working(group, tf.constant(0), rng.fold_in(seed, i)).fit(loss_fn, folded(own, self.networks.memory))
            for i, (group, own) in enumerate((group, rows[group]) for group in self._learners)
        ]
        return self._named(average(tree.map_structure(lambda *values: tf.stack(values), *stats)))

    def evaluate(self, loss_fn: Loss, rows: Mapping[str, Rows], seed: int | tf.Tensor = 0) -> Stats:
        """Returns the mean loss and statistics, without a gradient step. `loss_fn` gets a whole group's learner."""
        results = [
            (dataclasses.replace(learner, seed=rng.as_seed(seed))._each_loss(loss_fn, rows[group]), rows[group].weights)
            for group, learner in self._learners.items()
        ]
        return self._named(means(*tree.map_structure(lambda *parts: tf.concat(parts, axis=2), *results)))

    def rows_of(
        self, moves: Moves, inputs: Mapping[str, Inputs], weights: Mapping[str, tf.Tensor], **fields: Mapping[str, Nest]
    ) -> dict[str, Rows]:
        """Returns each network's `Rows`. Each of `fields` maps a network's name to its values of that field."""
        return {
            group: Rows(
                inputs[group],
                weights[group],
                for_each_agent(moves.task_id, network.agents),
                **{name: values[group] for name, values in fields.items()},
            )
            for group, network in self.networks.items()
        }

    def observe(self, moves: Moves) -> None:
        """Moves the observation normalisers. Call it last, so that the next batch is collected as it is trained on."""
        self.networks.observe(time_slice(moves.frames.observation, 0, -1), moves.counted)

    def _learner(self, group: str) -> Learner:
        return Learner(group, tf.constant(0), rng.as_seed(0), self.networks[group], _clock=self.clock)

    def _named(self, stats: Stats) -> Stats:
        return prefixed(self.name, stats)

    def _named_state(self) -> Mapping[str, Any]:
        return merge_renaming(self.networks._named_state(), {"optimizer": self._optimizer_state()})

    def _optimizer_state(self) -> dict[str, Any]:
        state = {group: updater._named_state() for group, updater in self._updaters.items()}
        for group, stacked in self._stacked_states.items():
            place = {id(working): index for index, working in enumerate(self._updaters[group].variables)}
            state[group] = tree.map_structure(lambda x: stacked[place[id(x)]], state[group])  # noqa: B023
        return state

    def _working(self, group: str, place: tf.Tensor, seed: tf.Tensor, counts: tf.Tensor | None = None) -> Learner:
        def fit(loss: Any, rows: Rows, weights: tf.Tensor, task_ids: tf.Tensor | None, seed: tf.Tensor) -> Stats:
            weights = weights if counts is None else weights * tf.cast(counts, tf.float32)
            return self._updaters[group].fit(loss, rows, weights, task_ids, seed=seed, **self._passes)

        return self._learners[group]._in_turn(place, seed, fit if self._updaters else None)

    def _take_turns(self, turn: Turn, carry: Nest, order: Order, seed: tf.Tensor, when: bool | tf.Tensor) -> Stats:
        require_order(order)
        groups, sizes = zip(*((group, network.agents) for group, network in self.networks.items()), strict=True)
        seats = np.array([(group, place) for group, size in enumerate(sizes) for place in range(size)], np.int32)
        order_seed, turn_seed = rng.split(seed)
        sequence = tf.gather(seats, tf.argsort(rng.uniform([len(seats)], order_seed))) if order == "random" else seats
        stop = counts = None
        if when is not True and tf.executing_eagerly():
            counts = when  # Only a turn that runs shows which statistics there are. With no weights, it trains nothing.
        elif when is not True:
            stop = len(seats) * tf.cast(when, tf.int32)

        def play(group: str, place: tf.Tensor, seed: tf.Tensor, carry: Nest) -> tuple[Nest, Stats]:
            for stack in self._stacks[group]:
                stack.load(place)
            result = turn(self._working(group, place, seed, counts), carry)
            for stack in self._stacks[group]:
                stack.store(place)
            return result

        def one_turn(position: tf.Tensor, carry: Nest) -> tuple[Nest, Stats]:
            index, place = tf.unstack(tf.gather(sequence, position))
            branches = [functools.partial(play, x, place, rng.fold_in(turn_seed, position), carry) for x in groups]
            return tf.switch_case(index, branches) if len(branches) > 1 else branches[0]()

        return average(repeat(len(seats), one_turn, carry, stop)[1])


def require_order(order: Order) -> None:
    """Refuses an `order` that is not one of `Order`'s values."""
    require_choice("order", order, get_args(Order))
