"""Runs a program that starts Ray, in a network namespace of its own."""

import importlib.util
import json
import os
import shlex
import subprocess
import sys

import pytest

from benchmarks.ray_nodes import NAMESPACE, run_isolated
from tests.training import tiny


def obstacle():
    """Says why Ray cannot run here, if it cannot."""
    if not importlib.util.find_spec("ray"):
        return "Ray is not installed."
    trial = subprocess.run(shlex.join([*NAMESPACE, "true"]), shell=True, capture_output=True, text=True)
    if trial.returncode:
        return f"Ray runs only in a network namespace, which takes root, `unshare` and `ip`: {trial.stderr}"
    return None


def results_of(module, folder):
    """Returns what the program writes into the JSON file that it is given."""
    if reason := obstacle():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)
    command = ["env", f"PYTHONPATH={tiny.ROOT}", sys.executable, "-m", f"tests.distributed.{module}", "results.json"]
    process = run_isolated(command, cwd=folder, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr
    return json.loads((folder / "results.json").read_text())
