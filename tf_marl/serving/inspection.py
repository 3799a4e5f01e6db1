"""Finds out what a stored SavedModel could do, without loading or running it."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError
from tensorflow.core.protobuf import saved_model_pb2
from tensorflow.python.framework import op_def_registry

from tf_marl._errors import UsageError

# TensorFlow calls an operation stateful if it does more than compute its outputs. These stay within the model's memory.
_IN_MEMORY = (
    *("VarHandleOp", "VarIsInitializedOp", "ReadVariableOp", "DisableCopyOnRead", "VariableShape", "Assign"),
    *("ResourceGather", "ResourceScatter", "ResourceStridedSliceAssign", "Random", "Rng", "Multinomial"),
    *("TruncatedNormal", "StatefulPartitionedCall", "While", "If", "Case", "Assert", "CheckNumerics", "Timestamp"),
)
# These reach files or Python, and TensorFlow does not call them stateful.
_STATELESS = (
    *("ReadFile", "MatchingFiles", "ImmutableConst", "GenerateVocabRemapping", "InitializeTableFromTextFile"),
    *("PyFunc", "Debug", "XlaCallModule", "XlaHost"),
)
_SAVING = {"SaveV2", "RestoreV2", "MergeV2Checkpoints"}
_CALLS = {"StatefulPartitionedCall", "PartitionedCall"}


def unsafe_operations(path: str | os.PathLike[str]) -> list[str]:
    """Returns the kinds of operation in a SavedModel that may touch files or the network, or call Python.

    Every SavedModel has functions that save and restore its variables. Their saving and restoring does not count, as
    long as nothing else can call them. An operation that this TensorFlow does not know counts.

    Raises:
      UsageError: `saved_model.pb` cannot be read.
    """
    try:
        model = saved_model_pb2.SavedModel.FromString((Path(path).expanduser() / "saved_model.pb").read_bytes())
    except (OSError, DecodeError) as error:
        raise UsageError(f"The SavedModel in {path} is damaged. Export it again. ({error})") from error
    return sorted({kind for graph in model.meta_graphs for kind in _unsafe_in(graph)})


def _unsafe_in(graph: Any) -> Iterator[str]:
    functions = graph.graph_def.library.function
    names, savers = {function.signature.name for function in functions}, _savers(graph)
    bodies = [(None, graph.graph_def.node), *((function.signature.name, function.node_def) for function in functions)]
    for name, nodes in bodies:
        for node in nodes:
            calls_function = node.op in names and op_def_registry.get(node.op) is None
            if not (calls_function or _is_safe(node.op) or (name in savers and node.op in _SAVING)):
                yield node.op


def _is_safe(kind: str) -> bool:
    definition = op_def_registry.get(kind)
    if definition is None or kind.startswith(_STATELESS) or "Dataset" in kind:
        return False
    return not definition.is_stateful or kind.startswith(_IN_MEMORY)


def _savers(graph: Any) -> set[str]:
    """Returns the functions that run only when a server is asked to save or restore the variables."""
    objects = graph.object_graph_def
    if not objects.nodes:  # Python then loads the model as TensorFlow 1 did, which runs its graph.
        return set()
    ends = {_node_name(x) for x in (graph.saver_def.save_tensor_name, graph.saver_def.restore_op_name)}
    nodes = graph.graph_def.node
    used = {_node_name(source) for node in nodes for source in node.input}
    used |= {_node_name(x.name) for signature in graph.signature_def.values() for x in signature.outputs.values()}
    entries = [node for node in nodes if node.name in ends - used and node.op in _CALLS]
    others = [node for node in nodes if node not in entries]
    others += [node for function in graph.graph_def.library.function for node in function.node_def]
    # Python reaches a function through the tree of objects, so any mention of its name there counts.
    tree = objects.SerializeToString()
    return {name for name in set(_called_by(entries)) - set(_called_by(others)) if name.encode() not in tree}


def _called_by(nodes: Iterable[Any]) -> Iterator[str]:
    for node in nodes:
        yield node.op
        for value in node.attr.values():
            yield from (function.name for function in (value.func, *value.list.func) if function.name)


def _node_name(tensor: str) -> str:
    return tensor.removeprefix("^").partition(":")[0]
