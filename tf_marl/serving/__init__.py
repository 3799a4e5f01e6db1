"""Export of a policy as a SavedModel or a LiteRT file, and loading it back."""

from tf_marl.serving._export import export
from tf_marl.serving._load import load

__all__ = ["export", "load"]
