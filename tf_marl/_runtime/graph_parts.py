"""Cuts a traced function into several XLA calls, so that TensorFlow can run the independent ones at once.

XLA keeps a program of small operations on one core. A plain graph runs its calls side by side, unless one needs
another's results, or writes a variable that the other uses.
"""

import functools
import itertools
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from tf_marl._runtime.tf_internals import copy_operation, note_use_of, share_functions

Part = list[tf.Operation]

_CUTS: weakref.WeakKeyDictionary[tf.Graph, list[int]] = weakref.WeakKeyDictionary()


def cut() -> None:
    """Ends a part of the function that is being traced. A loop or a branch is a graph of its own, and stays whole."""
    if tf.inside_function():
        graph = tf.compat.v1.get_default_graph()
        _CUTS.setdefault(graph, []).append(len(graph.get_operations()))


def has_parts(function: Any) -> bool:
    return function.graph in _CUTS


def call_in_parts(whole: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Does what the `tf.function` `whole` does, with one XLA call for each part. Trace it in a plain graph."""
    function = whole.get_concrete_function(*args, **kwargs)
    parts = _parts(function.graph)
    passed = [_passed_on(part, parts[index + 1 :], function.outputs) for index, part in enumerate(parts)]
    arguments = function.inputs[: len(function.inputs) - len(function.captured_inputs)]
    if not all(map(_can_cross, itertools.chain(arguments, *passed))):
        return whole(*args, **kwargs)
    note_use_of(function.variables)
    leaves = tf.nest.flatten((args, kwargs), expand_composites=True)
    given = [*filter(tf.is_tensor, leaves), *function.captured_inputs]
    values = {x.name: value for x, value in zip(function.inputs, given, strict=True)}
    for part, results in zip(parts, passed, strict=True):
        values |= tf.function(functools.partial(_copied, part, values, results), autograph=False, jit_compile=True)()
    outputs = iter(values[x.name] for x in function.outputs)
    return tf.nest.map_structure(
        lambda x: x if x is None else next(outputs), function.structured_outputs, expand_composites=True
    )


def _passed_on(part: Part, later: Sequence[Part], outputs: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    wanted = {x.name for x in outputs} | {x.name for operation in itertools.chain(*later) for x in operation.inputs}
    return [x for operation in part for x in operation.outputs if x.name in wanted]


def _can_cross(tensor: tf.Tensor) -> bool:
    """Returns whether a tensor can pass from one XLA call to the next.

    A list of tensors cannot leave a call, and each new shape would compile the next call again.
    """
    return tensor.dtype not in (tf.variant, tf.resource) and tensor.shape.is_fully_defined()


def _parts(graph: Any) -> list[Part]:
    """Returns each part's operations, each after its inputs, without those whose results nothing needs."""
    needed, pending = set(), [*graph.control_outputs, *(x.op for x in graph.outputs)]
    while pending:
        if (operation := pending.pop()) not in needed:
            needed.add(operation)
            pending += [*operation.control_inputs, *(x.op for x in operation.inputs)]
    unplaced = {x for x in needed if x.type not in ("Placeholder", "Const", "NoOp")}

    def placed(operation: tf.Operation) -> Part:
        if operation not in unplaced:
            return []
        unplaced.remove(operation)
        # A loop's gradient gives the loop further inputs, which are younger than it is.
        return [*(earlier for x in operation.inputs for earlier in placed(x.op)), operation]

    operations = graph.get_operations()
    edges = itertools.pairwise([0, *_CUTS.get(graph, ()), len(operations)])
    return [part for start, stop in edges if (part := [x for own in operations[start:stop] for x in placed(own)])]


def _copied(part: Part, given: Mapping[str, tf.Tensor], results: Sequence[tf.Tensor]) -> dict[str, tf.Tensor]:
    """Copies a part into the function that is being traced, and returns its `results` by name."""
    share_functions(part[0].graph)
    # Each part has its own copy of a constant, since XLA could not fold an argument.
    constants = dict.fromkeys(x.op for operation in part for x in operation.inputs if x.op.type == "Const")
    values = dict(given)
    for operation in [*constants, *part]:
        copy = copy_operation(operation, [values[x.name] for x in operation.inputs])
        values |= {x.name: value for x, value in zip(operation.outputs, copy.outputs, strict=True)}
    return {x.name: values[x.name] for x in results}
