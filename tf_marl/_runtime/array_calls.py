"""Calls a traced function on flat lists of NumPy arrays, which is the fastest way from Python."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import numpy as np
import tensorflow as tf

from tf_marl._runtime.tf_internals import on_arrays, operation_types, writes_variables


class ArrayCall:
    """A function from a list of arrays or tensors to a list of arrays.

    Args:
      function: Of tensors, and usually a concrete function.
    """

    def __init__(self, function: Any) -> None:
        self._function, self.is_traced = function, isinstance(function, tf.types.experimental.ConcreteFunction)
        self._call = on_arrays(function, function.captured_inputs) if self.is_traced else self._eager

    def __call__(self, arguments: Sequence[Any]) -> list[np.ndarray]:
        return self._call(arguments)

    @contextlib.contextmanager
    def overlap_with(self, work: Callable[[], None]) -> Iterator[None]:
        """Runs `work` during the block. Calls in the block see the variables as they were before it.

        A function that is not a pure graph could tell the difference, so then `work` runs after the block.
        """
        if not self._on_copies:
            try:
                yield
            finally:
                work()
            return
        live, (refresh, self._call) = self._call, self._on_copies
        refresh([])
        working = self._background.submit(work)
        try:
            yield
        finally:
            self._call = live
            try:
                working.result()
            finally:
                wait([working])  # Ctrl-C must not leave it running.

    @functools.cached_property
    def _background(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(1, "tf_marl_update")

    def _eager(self, arguments: Sequence[Any]) -> list[np.ndarray]:
        return [np.array(x) for x in self._function(*map(tf.convert_to_tensor, arguments))]

    @functools.cached_property
    def _on_copies(self) -> tuple[Callable[..., Any], Callable[..., Any]] | None:
        """What copies the variables, and the function on those copies."""
        function = self._function
        if (
            not self.is_traced
            or writes_variables(function)
            or any("PyFunc" in x for x in operation_types(function.graph))
        ):
            return None
        pairs = [(variable, tf.Variable(variable.read_value())) for variable in function.variables]
        handles = {id(variable.handle): copy.handle for variable, copy in pairs}

        self._pairs = pairs  # A traced function does not keep its variables alive.
        refresh = tf.function(functools.partial(_copy, pairs), autograph=False).get_concrete_function()
        return ArrayCall(refresh), on_arrays(function, [handles.get(id(x), x) for x in function.captured_inputs])


def _copy(pairs: Sequence[tuple[tf.Variable, tf.Variable]]) -> list[tf.Tensor]:
    for variable, copy in pairs:
        copy.assign(variable, read_value=False)
    return [tf.constant(True)]
