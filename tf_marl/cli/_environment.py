"""The config of a command that is given an environment and no run."""

import argparse
import contextlib

from tf_marl import training


def configured_for_env(arguments: argparse.Namespace) -> contextlib.AbstractContextManager[None]:
    """Puts `--gin_param` in force, after importing the module of `--env`, whose configurables it may name."""
    return training.configured(bindings=[*arguments.gin_param, f"tf_marl.training.train.env = {arguments.env!r}"])
