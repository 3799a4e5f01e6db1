"""Conversion to LiteRT, with its builtin operations only."""

import tempfile
from collections.abc import Mapping
from pathlib import Path

import tensorflow as tf
from tensorflow.lite.python.convert_phase import ConverterError

from tf_marl._errors import UsageError
from tf_marl.policies import ActorPolicy, Policy
from tf_marl.policies.introspection import nested_policies, team_of
from tf_marl.serving._saved_model import write_saved_model
from tf_marl.serving._signatures import Signatures, acts_independently
from tf_marl.serving.interface import DEFAULT, GREEDY, Names


def write_litert(policy: Policy, names: Names, path: Path) -> None:
    """Writes the greedy signature. Sampling needs 64-bit integer operations that LiteRT lacks."""
    parts = [Signatures(part, names) for part in _parts(policy)]

    def act(inputs: Mapping[str, tf.Tensor]) -> dict[str, dict[str, tf.Tensor]]:
        return {DEFAULT: {name: value for part in parts for name, value in part(inputs)[GREEDY].items()}}

    with tempfile.TemporaryDirectory() as directory:
        inputs = {name: spec for part in parts for name, spec in part.inputs.items()}
        write_saved_model(act, inputs, Path(directory), DEFAULT)
        try:
            path.write_bytes(tf.lite.TFLiteConverter.from_saved_model(directory).convert())
        except ConverterError as error:
            cause = str(error).partition("\n")[0].rpartition("): ")[2]
            raise UsageError(
                f"LiteRT's builtin operations cannot express this policy: {cause}. Export it as a SavedModel."
            ) from error


def is_litert_export(path: Path) -> bool:
    """Whether a file is a LiteRT model that has an export's tensor names."""
    with path.open("rb") as file:
        return file.read(8)[4:] == b"TFL3" and b"__observation" in file.read()


def _parts(policy: Policy) -> list[Policy]:
    """Agents with weights of their own go one by one, since LiteRT cannot loop a layer over stacked weights."""
    if acts_independently(policy) and _has_stacked_weights(policy):
        return [policy.only(agent) for agent in team_of(policy).agents]
    return [policy]


def _has_stacked_weights(policy: Policy) -> bool:
    actors = (inner for inner in nested_policies(policy) if type(inner) is ActorPolicy)
    return any(network.separate for actor in actors for _, network in actor.networks.items())
