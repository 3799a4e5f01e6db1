"""Writing signatures as a SavedModel, under exactly the names that they ask for."""

import contextlib
import functools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

from tf_marl.serving.interface import DEFAULT, SAMPLE, SEED, SEEDED, python_keyword

Function = Callable[[Mapping[str, tf.Tensor]], dict[str, dict[str, tf.Tensor]]]


def write_saved_model(function: Function, inputs: Mapping[str, tf.TensorSpec], path: Path, default: str) -> None:
    """Saves a signature for each part of `function`'s result, with the variables that it reads and nothing else.

    They share one trace, from which the runtime prunes what a signature does not return. `serving_default` is the
    part that `default` names. If that is `sample`, it draws its own seed.
    """
    aliases = _aliases(inputs)
    named = {aliases[name]: tf.TensorSpec(spec.shape, spec.dtype, aliases[name]) for name, spec in inputs.items()}

    def act(**tensors: tf.Tensor) -> dict[str, dict[str, tf.Tensor]]:
        with tf.name_scope("policy"):  # A layer's name may be valid only inside another scope.
            return function({name: tensors[aliases[name]] for name in inputs})

    shared = tf.function(act, autograph=False).get_concrete_function(**named)

    def signature(key: str, seed: Callable[[], Any] | None) -> tf.types.experimental.ConcreteFunction:
        hidden = [aliases[SEED]] if seed and SEED in inputs else []

        def call(**tensors: tf.Tensor) -> dict[str, tf.Tensor]:
            return shared(**tensors, **{name: seed() for name in hidden if seed})[key]

        own = tf.function(functools.partial(call), autograph=False)  # A partial, or TensorFlow warns of retracing.
        return own.get_concrete_function(**{name: spec for name, spec in named.items() if name not in hidden})

    def unused() -> np.ndarray:
        return np.zeros(2, np.int32)

    traced = {key: signature(key, None if key in SEEDED else unused) for key in shared.structured_outputs}
    traced[DEFAULT] = signature(SAMPLE, _fresh_seed) if default == SAMPLE else traced[default]
    root = tf.Module()
    # In the order of their use, since that of `variables` differs from one process to the next.
    read = {id(variable.handle): variable for each in traced.values() for variable in each.variables}
    root.weights = [read.pop(id(x)) for each in traced.values() for x in each.captured_inputs if id(x) in read]
    root.weights += read.values()
    with _saveable_names(root.weights):
        tf.saved_model.save(root, str(path), traced, tf.saved_model.SaveOptions(experimental_custom_gradients=False))
    if any(name != alias for name, alias in aliases.items()):
        _rename_inputs(path, {alias: name for name, alias in aliases.items()})


def _fresh_seed() -> tf.Tensor:
    """Draws a seed that differs between calls and processes. `tf.random.uniform` would store the global seed."""
    return tf.raw_ops.RandomUniformInt(shape=[2], minval=tf.int32.min, maxval=tf.int32.max, seed=0, seed2=0)


@contextlib.contextmanager
def _saveable_names(variables: Sequence[tf.Variable]) -> Iterator[None]:
    """Renames the variables whose names start with `_`, for the block, since TensorFlow cannot save those."""
    odd = [(variable, variable.name) for variable in variables if variable.name.startswith("_")]
    try:
        for variable, name in odd:
            variable._handle_name = f"policy/{name}"
        yield
    finally:
        for variable, name in odd:
            variable._handle_name = name


def _aliases(names: Collection[str]) -> dict[str, str]:
    """Returns names to trace under. TensorFlow alters any that is not ASCII, starts oddly, or differs only in case."""
    plain = all(name.isascii() and name == python_keyword(name) for name in names)
    if plain and len(set(map(str.lower, names))) == len(names):
        return {name: name for name in names}
    # A loaded signature passes its inputs in the order of their keywords, which the aliases must therefore keep.
    return {name: f"input_{index:06}" for index, name in enumerate(sorted(names, key=python_keyword))}


def _rename_inputs(path: Path, names: Mapping[str, str]) -> None:
    """Renames the signatures' inputs, both where TensorFlow Serving reads them and where Python does."""
    file = path / "saved_model.pb"
    model = saved_model_pb2.SavedModel.FromString(file.read_bytes())
    graph = model.meta_graphs[0]
    keyed = [signature.inputs for signature in graph.signature_def.values()]
    for node in graph.object_graph_def.nodes:
        if node.HasField("bare_concrete_function"):
            function = node.bare_concrete_function
            function.argument_keywords[:] = [names[alias] for alias in function.argument_keywords]
            for field in function.function_spec.fullargspec.named_tuple_value.values:
                for keyword in field.value.list_value.values if field.key == "kwonlyargs" else ():
                    keyword.string_value = python_keyword(names[keyword.string_value])
            saved = graph.object_graph_def.concrete_functions[function.concrete_function_name]
            keywords = saved.canonicalized_input_signature.tuple_value.values[1].dict_value.fields
            for alias, spec in keywords.items():
                spec.tensor_spec_value.name = names[alias]
            keyed.append(keywords)
    for entries in keyed:
        for alias in list(entries):
            entries[names[alias]].CopyFrom(entries[alias])
            del entries[alias]
    file.write_bytes(model.SerializeToString(deterministic=True))
    (path / "fingerprint.pb").unlink(missing_ok=True)  # It is optional, and describes the file as it was.
