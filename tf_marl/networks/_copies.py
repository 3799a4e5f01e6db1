"""Separate weights for each agent, without a graph for each agent."""

import copy
import re
from collections.abc import Callable, Sequence
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf
import tree

from tf_marl._module import backend_variable
from tf_marl.nest_utils import Nest
from tf_marl.networks._mapping import one_by_one, vectorized
from tf_marl.ops._arrays import dims, reshape_outer, swap_outer


class Bank:
    """Holds several agents' values of some working variables, stacked on a first axis.

    An agent's turn loads its slice, trains the working variables, and stores them back.
    """

    def __init__(self, copies: Sequence[Sequence[Any]]) -> None:
        self._working = [backend_variable(variable) for variable in copies[0]]
        self.stacked = [
            tf.Variable(np.stack([each.numpy() for each in same]), trainable=same[0].trainable, name=_name(same[0]))
            for same in zip(*copies, strict=True)
        ]

    def load(self, index: tf.Tensor) -> None:
        for working, stacked in zip(self._working, self.stacked, strict=True):
            working.assign(tf.gather(stacked, index))

    def store(self, index: tf.Tensor) -> None:
        for working, stacked in zip(self._working, self.stacked, strict=True):
            stacked.scatter_nd_update(tf.reshape(index, [1, 1]), working[None])


class Copies:
    """A Keras model, with `count` sets of weights or with one that all agents share.

    Attributes:
      model: The working model.
      variables: The weights to keep: the bank's if there is one, and otherwise the model's own.
    """

    def __init__(self, build: Callable[[], keras.Model], count: int, vectorize: bool = True) -> None:
        self._map, self._stacked = vectorized if vectorize else one_by_one, count > 1
        models = [build() for _ in range(count)]
        self.model = models[0]
        weights = [[*model.trainable_variables, *model.non_trainable_variables] for model in models]
        self.bank = Bank(weights) if count > 1 else None
        self.variables = self.bank.stacked if self.bank else [backend_variable(x) for x in weights[0]]

    def working(self, inputs: Nest, outer_rank: int, training: bool) -> tf.Tensor:
        """The working model's outputs for `outer_rank` leading axes of inputs."""
        outer = dims(tree.flatten(inputs)[0])[:outer_rank]
        return reshape_outer(self.model(reshape_outer(inputs, outer_rank, [-1]), training=training), 1, outer)

    def everyone(self, inputs: Nest, outer_rank: int, training: bool) -> tf.Tensor:
        """Each agent's outputs under its own weights. The agents are on the last of the leading axes."""
        outer, split = dims(tree.flatten(inputs)[0])[:outer_rank], len(self.model.trainable_variables)

        def one_agent(varied: Nest, fixed: list[tf.Tensor]) -> Nest:
            weights, rows = varied
            return self.model.stateless_call(weights, fixed, rows, training=training)

        weights = [tf.convert_to_tensor(variable) for variable in self.variables]
        if self._stacked:
            by_agent = tree.map_structure(swap_outer, reshape_outer(inputs, outer_rank, [-1, outer[-1]]))
            outputs, updated = self._map(one_agent, (weights[:split], by_agent), weights[split:])
            outputs = swap_outer(outputs)
        else:
            outputs, updated = one_agent((weights[:split], reshape_outer(inputs, outer_rank, [-1])), weights[split:])
        for variable, value in zip(self.variables[split:], updated, strict=True) if training else ():
            variable.assign(value)
        return reshape_outer(outputs, 1 + self._stacked, outer)

    def detached(self) -> Self:
        twin = copy.copy(self)
        twin.variables = [tf.stop_gradient(variable) for variable in self.variables]
        return twin

    def snapshot(self, index: int | None = None) -> Self:
        """The same model with an untrained copy of the present weights: everyone's, or only one agent's."""
        twin = copy.copy(self)
        twin.bank, twin._stacked = None, self._stacked and index is None
        values = [x[index] if self._stacked and index is not None else x for x in self.variables]
        twin.variables = [tf.Variable(value, trainable=False) for value in values]
        return twin


def _name(variable: Any) -> str:
    """Keeps the layer's name, by which updaters tell components apart."""
    return re.sub(r"[^\w/]", "_", getattr(variable, "path", variable.name), flags=re.ASCII)
