"""The `tf-marl` command."""

from tf_marl.cli._main import main

__all__ = ["main"]
