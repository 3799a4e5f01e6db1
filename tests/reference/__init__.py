"""Numbers recorded from other libraries. README.md gives their sources."""

import json
from pathlib import Path

import numpy as np
import pytest


def load(name):
    return json.loads((Path(__file__).parent / f"{name}.json").read_text())["cases"]


def cases(name, kind=None, where=lambda case: True):
    """Runs a test once for each matching case in a file."""
    chosen = [case for case in load(name) if kind in (None, case["params"].get("kind")) and where(case)]
    assert chosen
    return pytest.mark.parametrize("case", chosen, ids=[case["name"] for case in chosen])


def assert_close(got, want, tolerance=1e-5):
    np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance)
