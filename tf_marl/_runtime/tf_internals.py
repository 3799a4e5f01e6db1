"""Uses TensorFlow's private state, for the names in checkpoints and for traced graphs. No other module does."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.compiler.tf2xla.ops import gen_xla_ops
from tensorflow.python import pywrap_tfe
from tensorflow.python.eager import context, core
from tensorflow.python.framework import auto_control_deps_utils, ops
from tensorflow.python.ops import resource_variable_ops

_Trackable: Any = tf.__internal__.tracking.Trackable
HOST = "/job:localhost/replica:0/task:0/device:CPU:0"
_VALUE = "VARIABLE_VALUE"


def is_tracing_for_xla() -> bool:
    return tf.__internal__.get_enclosing_xla_context() is not None


def operation_types(graph: tf.Graph) -> set[str]:
    """Returns the kinds of operation in a function's graph, with those in its loops and branches."""
    found = {operation.type for operation in graph.get_operations()}
    for function in graph._functions.values():
        found |= {node.op for node in function.cached_definition.node_def}
    return found


def share_functions(source: tf.Graph) -> None:
    """Makes the bodies of a graph's loops, branches and calls known to the graph that is being traced."""
    for function in source._functions.values():
        tf.compat.v1.get_default_graph()._add_function_recursive(function)


def note_use_of(variables: Sequence[tf.Variable]) -> None:
    """Tells gradient tapes, and the graph that is being traced, of variables that are used by their handles."""
    for variable in variables:
        resource_variable_ops.variable_accessed(variable)


def copy_operation(operation: tf.Operation, inputs: Sequence[tf.Tensor]) -> tf.Operation:
    """Adds the same operation, on other inputs, to the graph that is being traced."""
    attributes = {name: value for name, value in operation.node_def.attr.items() if name != "_class"}
    dtypes, graph = [x.dtype for x in operation.outputs], tf.compat.v1.get_default_graph()
    copy = graph._create_op_internal(operation.type, list(inputs), dtypes, name=operation.name, attrs=attributes)
    for original, output in zip(operation.outputs, copy.outputs, strict=True):
        output.set_shape(original.shape)
    return copy


def writes_variables(function: Any) -> bool:
    resources = [x for x in function.graph.inputs if x.dtype == tf.resource]
    return len(auto_control_deps_utils.get_read_only_resource_input_indices_graph(function.graph)) < len(resources)


def unfused(tensors: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    """Returns the same tensors, which XLA then computes apart from what uses them."""
    return list(gen_xla_ops.xla_optimization_barrier(tensors) if is_tracing_for_xla() else tensors)


def as_tensor(array: np.ndarray) -> tf.Tensor:
    """Does what `tf.constant` does with an array, without its Python overhead."""
    return ops.EagerTensor(array, HOST, None)


def on_arrays(function: Any, captured: Sequence[tf.Tensor]) -> Callable[[Sequence[Any]], list[np.ndarray]]:
    """Wraps a concrete function so that it takes and returns lists of NumPy arrays, and captures `captured`.

    This skips the checks of its arguments, and converts only those that it reads. Together they take several times as
    long as a small network.
    """
    inputs, eager = function.inputs[: len(function.inputs) - len(captured)], context.context()
    read = [index for index, x in enumerate(inputs) if x.consumers()]
    fixed = [None if x.consumers() else tf.zeros(x.shape, x.dtype) for x in inputs] + list(captured)
    handle, device, outputs = eager._handle, eager.device_name, len(function.outputs)

    def call(arguments: Sequence[Any]) -> list[np.ndarray]:
        tensors = fixed.copy()
        for index in read:
            given = arguments[index]
            tensors[index] = as_tensor(given) if isinstance(given, np.ndarray) else given
        try:
            results = pywrap_tfe.TFE_Py_Execute(handle, device, function.name, tensors, (), outputs)
        except core._NotOkStatusException as error:
            raise core._status_to_exception(error) from None
        return [result.numpy() for result in results]

    return call


class Converted(_Trackable):
    """Presents some variables to a checkpoint as a single variable, which may have another dtype or shape."""

    def __init__(
        self, variables: Sequence[tf.Variable], read: Callable[[], tf.Tensor], write: Callable[[tf.Tensor], Any]
    ) -> None:
        self.variables, self._read, self._write = variables, read, write

    def _serialize_to_tensors(self) -> dict[str, tf.Tensor]:
        return {_VALUE: self._read()}

    def _restore_from_tensors(self, restored_tensors: Mapping[str, tf.Tensor]) -> None:
        self._write(restored_tensors[_VALUE])


class NamedModule(tf.Module):
    """A `tf.Module` that can declare the names under which checkpoints store its state, beside its attributes."""

    def _named_state(self) -> Mapping[str, Any]:
        """Returns variables, modules, and dicts of them, by their names in checkpoints. It is called once."""
        return {}

    def _former_state(self) -> Mapping[str, Any]:
        """Returns the state under any other names that a checkpoint may use. These are read but never written."""
        return {}

    @contextlib.contextmanager
    def _unnamed(self) -> Iterator[None]:
        """Keeps the attributes set in this block out of checkpoints, so that their names are free to change."""
        before = vars(self).get("_self_setattr_tracking", True)
        self.__dict__["_self_setattr_tracking"] = False
        try:
            yield
        finally:
            self.__dict__["_self_setattr_tracking"] = before

    def _trackable_children(self, save_type: str = "checkpoint", **options: Any) -> dict[str, Any]:
        attributes = super()._trackable_children(save_type, **options)
        declared = self._kept("_named_tree", self._named_state)._trackable_children(save_type)
        return merge_renaming(attributes, declared)

    def _lookup_dependency(self, name: str, cached_dependencies: Mapping[str, Any] | None = None) -> Any:
        if cached_dependencies is None:  # An attribute is being set, and no checkpoint read.
            return super()._lookup_dependency(name)
        present = cached_dependencies.get(name)
        former = self._kept("_former_tree", self._former_state).children.get(name)
        if isinstance(present, _Node) and isinstance(former, _Node):  # A group has the name of a former attribute.
            former.children |= present.children
            return former
        return former if present is None else present

    def _kept(self, key: str, build: Callable[[], Mapping[str, Any]]) -> "_Node":
        """Builds a node once and keeps it, since a checkpoint that is being read holds only weak references."""
        if key not in vars(self):
            self.__dict__[key] = _Node(build())
        return self.__dict__[key]


def merge_renaming(theirs: Mapping[str, Any], ours: Mapping[str, Any]) -> dict[str, Any]:
    """Merges two mappings. Where both have a name, ours gets an underscore after it."""
    return {f"{name}_" if name in theirs else name: value for name, value in ours.items()} | dict(theirs)


class _Node(_Trackable):
    def __init__(self, nest: Mapping[str, Any] | Sequence[Any]) -> None:
        nest = nest._asdict() if hasattr(nest, "_asdict") else nest
        items = nest.items() if isinstance(nest, Mapping) else enumerate(nest)
        self.children = {
            str(name): _Node(value) if isinstance(value, Mapping | list | tuple) else value
            for name, value in items
            if isinstance(value, _Trackable | Mapping | list | tuple)
        }

    def _trackable_children(self, save_type: str = "checkpoint", **options: Any) -> dict[str, Any]:
        if save_type == "checkpoint":
            return self.children
        # A SavedModel's functions read the variables themselves.
        return {name: _Node(x.variables) if isinstance(x, Converted) else x for name, x in self.children.items()}

    def _lookup_dependency(self, name: str, cached_dependencies: Mapping[str, Any] | None = None) -> Any:
        return self.children.get(name)
