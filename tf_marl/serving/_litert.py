"""Conversion to LiteRT."""

import tempfile
from pathlib import Path

import tensorflow as tf

from tf_marl.policies import Policy
from tf_marl.serving._interface import GREEDY
from tf_marl.serving._saved_model import write_saved_model
from tf_marl.serving._signatures import Signatures


def write_litert(policy: Policy, path: Path) -> None:
    function = Signatures(policy)
    with tempfile.TemporaryDirectory() as directory:
        write_saved_model(function, {GREEDY: function.inputs}, Path(directory))
        path.write_bytes(tf.lite.TFLiteConverter.from_saved_model(directory).convert())


def is_litert_export(path: Path) -> bool:
    """Whether a file is a LiteRT model that has an export's tensor names."""
    with path.open("rb") as file:
        return file.read(8)[4:] == b"TFL3" and b"__observation" in file.read()
