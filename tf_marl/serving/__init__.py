"""Export of a policy as a SavedModel, a LiteRT file or an ONNX file, and loading it back."""

from tf_marl.serving._export import export
from tf_marl.serving._load import LoadedPolicy as LoadedPolicy
from tf_marl.serving._load import load
from tf_marl.serving._provenance import provenance, update_provenance

__all__ = ["export", "load", "provenance", "update_provenance"]
