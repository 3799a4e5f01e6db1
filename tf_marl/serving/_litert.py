"""Writing a LiteRT file, with builtin operations only."""

import functools
import tempfile
import warnings
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
import tensorflow as tf
from tensorflow.lite.python import schema_py_generated as schema
from tensorflow.lite.python.convert_phase import ConverterError

from tf_marl._errors import UsageError
from tf_marl._runtime import portable
from tf_marl.serving._metadata import LITERT_IDENTIFIER, METADATA_KEY
from tf_marl.serving._portable import act_once
from tf_marl.serving._saved_model import write_saved_model
from tf_marl.serving._signatures import Signatures
from tf_marl.serving._verification import Runner, called, verify
from tf_marl.serving.interface import DEFAULT, SAMPLE, SEED


def write_litert(signatures: Signatures, act: str, provenance: str, path: Path) -> None:
    """Writes and verifies a file with one signature, since LiteRT finds a signature unasked only if it is alone."""
    with portable.tracing():
        model = schema.ModelT.InitFromPackedBuf(_converted(signatures, act), 0)
        _drop_empty_tensors(model)
        model.buffers.append(schema.BufferT(data=np.frombuffer(provenance.encode(), np.uint8)))
        model.metadata = [*(model.metadata or ()), schema.MetadataT(name=METADATA_KEY, buffer=len(model.buffers) - 1)]
        content = _packed(model)
        verify(signatures, _runner(content), "LiteRT")
    if act == SAMPLE:
        _drop_output(model, SEED)
        content = _packed(model)
        called(_runner(content), signatures.example(1, np.random.default_rng(0)), "LiteRT")
    path.write_bytes(content)


def _converted(signatures: Signatures, act: str) -> bytes:
    with tempfile.TemporaryDirectory() as directory:
        write_saved_model(
            lambda x: {DEFAULT: act_once(signatures, act, x)}, signatures.inputs, Path(directory), DEFAULT
        )
        try:
            return tf.lite.TFLiteConverter.from_saved_model(directory).convert()
        except ConverterError as error:
            cause = str(error).partition("\n")[0].rpartition("): ")[2]
            raise UsageError(
                f"LiteRT's builtin operations cannot express this policy: {cause}. Export it as a SavedModel."
            ) from error


def _drop_empty_tensors(model: Any) -> None:
    """Takes empty tensors out of concatenations. The default delegate reads an empty slice as the whole axis."""
    kinds = [max(code.builtinCode, code.deprecatedBuiltinCode) for code in model.operatorCodes]
    for graph in model.subgraphs:
        empty = {index for index, x in enumerate(graph.tensors) if x.shape is not None and 0 in x.shape}
        for operator in graph.operators or ():
            if kinds[operator.opcodeIndex] == schema.BuiltinOperator.CONCATENATION:
                operator.inputs = [index for index in operator.inputs if index not in empty] or operator.inputs
        needed, kept = set(graph.outputs), []
        for operator in reversed(graph.operators or ()):
            if not len(operator.outputs) or needed.intersection(operator.outputs):
                needed.update(operator.inputs)
                kept.append(operator)
        graph.operators = kept[::-1]


def _drop_output(model: Any, name: str) -> None:
    (signature,) = model.signatureDefs
    (dropped,) = (x for x in signature.outputs if x.name == name.encode())
    signature.outputs.remove(dropped)
    graph = model.subgraphs[signature.subgraphIndex]
    graph.outputs = [index for index in graph.outputs if index != dropped.tensorIndex]


class _AlignedBuffer(schema.BufferT):
    """A buffer that starts at a multiple of 16 bytes, as the converter's do, so that the runtime need not copy it."""

    def Pack(self, builder: flatbuffers.Builder) -> int:
        builder.Prep(16, 0 if self.data is None else len(self.data))
        return super().Pack(builder)


def _packed(model: Any) -> bytes:
    model.buffers = [_AlignedBuffer(data=buffer.data) for buffer in model.buffers]
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=LITERT_IDENTIFIER)
    return bytes(builder.Output())


def _runner(content: bytes) -> Runner:
    """Returns what calls the model as a user would, with the default delegate."""
    try:
        from ai_edge_litert.interpreter import Interpreter
    except ImportError:
        Interpreter = tf.lite.Interpreter

    @functools.cache
    def signature() -> Any:
        with warnings.catch_warnings(action="ignore"):  # TensorFlow's own interpreter is deprecated.
            return Interpreter(model_content=content).get_signature_runner()

    return lambda inputs: signature()(**inputs)
