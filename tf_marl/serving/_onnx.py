"""Writes an ONNX file."""

import copy
import functools
import logging
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tf_marl._errors import UsageError
from tf_marl._runtime import portable
from tf_marl.serving._metadata import METADATA_KEY, onnx_module
from tf_marl.serving._portable import act_once
from tf_marl.serving._signatures import Signatures
from tf_marl.serving._verification import Runner, called, verify
from tf_marl.serving.interface import SAMPLE, SEED, STATE

_OPSET = 17
_RUNTIME = "ONNX Runtime"


def write_onnx(signatures: Signatures, act: str, provenance: str, path: Path) -> None:
    """Writes and verifies a file with the SavedModel's names, but for `<agent>__next_state`.

    In ONNX an input and an output cannot share a name.
    """
    renamed = {name: f"{name.removesuffix(STATE)}next_{STATE}" for name in signatures.state_names}
    onnx_module("onnxruntime")
    with portable.tracing():
        model = _converted(signatures, act, renamed)
        model.metadata_props.add(key=METADATA_KEY, value=provenance)
        verify(signatures, _runner(model, renamed), _RUNTIME)
    if act == SAMPLE:
        model.graph.output.remove(next(x for x in model.graph.output if x.name == SEED))
        called(_runner(model, renamed), signatures.example(1, np.random.default_rng(0)), _RUNTIME)
    path.write_bytes(model.SerializeToString())


def _converted(signatures: Signatures, act: str, renamed: dict[str, str]) -> Any:
    onnx, tf2onnx = onnx_module("onnx"), onnx_module("tf2onnx")
    outputs: list[str] = []

    def function(*tensors: tf.Tensor) -> list[tf.Tensor]:
        with tf.name_scope("policy"):
            results = act_once(signatures, act, dict(zip(signatures.inputs, tensors, strict=True)))
        outputs[:] = [renamed.get(name, name) for name in results]
        return list(results.values())

    # TensorFlow would change the real names, so they are put on afterwards.
    numbered = [tf.TensorSpec(x.shape, x.dtype, f"input_{i}") for i, x in enumerate(signatures.inputs.values())]
    log = logging.getLogger("tf2onnx")
    level = log.level
    log.setLevel(logging.CRITICAL)  # What it cannot convert, the runtime then names.
    try:
        model, _ = tf2onnx.convert.from_function(
            tf.function(function, autograph=False), numbered, opset=_OPSET, custom_rewriter=[_select_exactly]
        )
    except UsageError:
        raise
    except ValueError as error:
        raise UsageError(f"ONNX cannot express this policy: {error}. Export it as a SavedModel.") from error
    finally:
        log.setLevel(level)
    graph, names = model.graph, dict(zip((x.name for x in numbered), signatures.inputs, strict=True))
    for value in graph.input:
        graph.node.insert(0, onnx.helper.make_node("Identity", [names[value.name]], [value.name]))
        value.name = names[value.name]
    for value, name in zip(graph.output, outputs, strict=True):
        graph.node.append(onnx.helper.make_node("Identity", [value.name], [name]))
        value.name = name
    _fix_operations(graph)
    return model


def _select_exactly(graph: Any, nodes: list[Any]) -> list[Any]:
    """Stops tf2onnx from writing `tf.where` as two products, through which a NaN or an infinity would spread."""
    for node in nodes:
        if (
            node.type in ("Select", "SelectV2")
            and graph.get_dtype(node.output[0]) == onnx_module("onnx").TensorProto.FLOAT
        ):
            node.set_attr("handles_nan", True)
    return nodes


def _fix_operations(graph: Any) -> None:
    """Corrects the operations that tf2onnx translates wrongly or not at all, inside loops too."""
    helper, nodes = onnx_module("onnx").helper, []
    for node in graph.node:
        for attribute in list(node.attribute):
            if attribute.HasField("g"):
                _fix_operations(attribute.g)
            elif (node.op_type, attribute.name) == ("RandomUniform", "seed"):  # To ONNX, a seed of 0 is a seed.
                node.attribute.remove(attribute)
        if node.op_type != "Erfc":  # Which GELU uses.
            nodes.append(copy.deepcopy(node))
            continue
        one, erf = (f"{node.output[0]}/{part}" for part in ("one", "erf"))
        nodes.append(helper.make_node("Constant", [], [one], value_float=1.0))
        nodes += [helper.make_node("Erf", node.input, [erf]), helper.make_node("Sub", [one, erf], node.output)]
    del graph.node[:]
    graph.node.extend(nodes)


def _runner(model: Any, renamed: dict[str, str]) -> Runner:
    original = {new: old for old, new in renamed.items()}

    @functools.cache
    def session() -> Any:
        return onnx_module("onnxruntime").InferenceSession(
            model.SerializeToString(), providers=["CPUExecutionProvider"]
        )

    def run(inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        names = [original.get(x.name, x.name) for x in session().get_outputs()]
        return dict(zip(names, session().run(None, inputs), strict=True))

    return run
