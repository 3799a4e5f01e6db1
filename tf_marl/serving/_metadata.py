"""Recognises the LiteRT and ONNX files that `export` wrote, and reads their metadata."""

import importlib
import struct
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError
from tensorflow.lite.python import schema_py_generated as schema

from tf_marl._errors import missing_extra

# The key of a file's metadata under which it holds its provenance.
METADATA_KEY = "tf_marl"
LITERT_IDENTIFIER = b"TFL3"


def litert_metadata(path: Path) -> bytes | None:
    """Returns the provenance in a LiteRT export, `b""` if it records none, or `None` for any other file."""
    with path.open("rb") as file:
        if file.read(8)[4:] != LITERT_IDENTIFIER or b"__observation" not in (content := path.read_bytes()):
            return None
    try:
        model = schema.Model.GetRootAs(content)
        entries = map(model.Metadata, range(model.MetadataLength()))
        return b"".join(model.Buffers(x.Buffer()).DataAsNumpy() for x in entries if x.Name() == METADATA_KEY.encode())
    except (struct.error, TypeError, ValueError):
        return None


def onnx_metadata(path: Path) -> bytes | None:
    """Returns the provenance in an ONNX export, or `None` for any other file."""
    if METADATA_KEY.encode() not in (content := path.read_bytes()) or b"tf2onnx" not in content[:64]:
        return None
    try:
        model = onnx_module("onnx").ModelProto.FromString(content)
    except DecodeError:
        return None
    return next((entry.value.encode() for entry in model.metadata_props if entry.key == METADATA_KEY), None)


def onnx_module(name: str) -> Any:
    """Imports one of the packages of the extra `onnx`."""
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise missing_extra("An ONNX file", "onnx", error) from error
