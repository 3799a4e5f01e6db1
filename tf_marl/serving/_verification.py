"""Runs a new export, and compares it with the live policy, before it is put in place."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf
import tree

from tf_marl._errors import UsageError
from tf_marl.serving._signatures import Signatures
from tf_marl.serving.interface import SEED

# Calls an export on arrays by name. If it draws, its outputs also hold the `seed` that it drew from.
Runner: TypeAlias = Callable[[dict[str, np.ndarray]], Mapping[str, Any]]

_ROWS = 5
# Rounding can tip a close choice, so an output counts as wrong only if it differs on this many sets of inputs.
_ATTEMPTS = 4


def verify(signatures: Signatures, run: Runner, runtime: str) -> None:
    """Runs an export on made-up inputs, at two batch sizes, and compares its outputs with the policy's.

    Raises:
      UsageError: It cannot run, or acts otherwise than the policy.
    """
    generator = np.random.default_rng(0)
    wrong = _differences(signatures, run, runtime, generator)
    for _ in range(_ATTEMPTS - 1):
        wrong = wrong and wrong & _differences(signatures, run, runtime, generator)
    if wrong := wrong and wrong - _unrepeatable(signatures, generator):
        raise UsageError(
            f"Nothing was exported, since {runtime} gives another {min(wrong)} than the policy does. If the policy or "
            "its network is your own, check that it acts the same inside a `tf.function`, at any batch size."
        )


def called(run: Runner, inputs: dict[str, np.ndarray], runtime: str) -> dict[str, np.ndarray]:
    """Returns an export's outputs, and reports its failure in one line."""
    try:
        return {name: np.array(value) for name, value in run(inputs).items()}
    except Exception as error:  # Each runtime has error classes of its own.
        raise _failure(runtime, error) from error


def _failure(runtime: str, error: Exception) -> UsageError:
    cause = " ".join(str(getattr(error, "message", error)).split())[-300:]
    return UsageError(f"Nothing was exported, since {runtime} cannot run this policy: {cause}")


def _differences(signatures: Signatures, run: Runner, runtime: str, generator: np.random.Generator) -> set[str]:
    """Returns the outputs that differ in an episode's first step, with one row, or in its second, with several."""
    wrong: set[str] = set()
    carried: dict[str, np.ndarray] = {}
    state = None
    for rows in 1, _ROWS:
        inputs = signatures.example(rows, generator) | carried
        got = called(run, inputs, runtime)
        try:
            wanted, state = signatures.live(inputs, state, got.get(SEED))
        except tf.errors.OpError as error:
            raise _failure("TensorFlow", error) from error
        wrong |= {name for name, value in wanted.items() if name not in got or not _agree(got[name], value)}
        carried = {name: np.repeat(got[name], _ROWS, 0) for name in signatures.state_names}
        state = tree.map_structure(lambda leaf: tf.repeat(leaf, _ROWS, 0), state)
    return wrong


def _unrepeatable(signatures: Signatures, generator: np.random.Generator) -> set[str]:
    """Returns the outputs in which the policy differs from itself, as one does that draws without its seed."""
    inputs, names = signatures.example(64, generator), set()
    for seed in None, np.zeros(2, np.int32):
        first, second = (signatures.live(inputs, None, seed)[0] for _ in range(2))
        names |= {name for name in first if not _agree(first[name], second[name])}
    return names


def _agree(got: np.ndarray, wanted: np.ndarray) -> bool:
    if got.shape != wanted.shape or wanted.dtype.kind != "f":
        return np.array_equal(got, wanted)
    size = np.max(np.abs(wanted), initial=0, where=np.isfinite(wanted))
    return np.allclose(got, wanted, rtol=0, atol=1e-3 + 0.02 * size, equal_nan=True)  # Enough for mixed precision.
