"""From the payoff table of two sides' members to the weights of each side's mixture.

A table is `[first side's members, second side's members, 2]`, with each side's return.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

Solver: TypeAlias = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]

_FICTITIOUS_ROUNDS = 20_000
# α-rank's selection pressure, for payoffs that span 1, and its population size.
_ALPHA, _POPULATION = 10.0, 50


def uniform(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    first, second = (np.full(count, 1 / count) for count in table.shape[:2])
    return first, second


def fictitious_play(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How often each member is the best response to the other side's play so far (Brown 1951)."""
    first, second = uniform(table)
    for _ in range(_FICTITIOUS_ROUNDS):
        first[np.argmax(table[..., 0] @ second)] += 1
        second[np.argmax(first @ table[..., 1])] += 1
    return first / first.sum(), second / second.sum()


def nash(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The equilibrium of the zero-sum game in which each side plays for the difference of the returns."""
    margin = table[..., 0] - table[..., 1]
    return _maximin(margin), _maximin(-margin.T)


def _maximin(payoffs: np.ndarray) -> np.ndarray:
    from scipy import optimize

    rows, columns = payoffs.shape
    # The unknowns are the weights, and the value that they secure.
    result = optimize.linprog(
        np.append(np.zeros(rows), -1),
        np.column_stack([-payoffs.T / (np.abs(payoffs).max() or 1), np.ones(columns)]),
        np.zeros(columns),
        [np.append(np.ones(rows), 0)],
        [1],
        [(0, None)] * rows + [(None, None)],
    )
    weights = np.maximum(result.x[:rows], 0)
    return weights / weights.sum()


def alpha_rank(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The time that two evolving populations spend on each member (Omidshafiei et al. 2019)."""
    from scipy import sparse
    from scipy.sparse import linalg

    table, pairs = table / (np.ptp(table) or 1), np.arange(table[..., 0].size).reshape(table.shape[:2])
    sources, targets, rates = [], [], []
    for payoffs, places in (table[..., 0].T, pairs.T), (table[..., 1], pairs):
        gain = _ALPHA * (payoffs[:, None, :] - payoffs[:, :, None])
        gain = np.where(np.abs(gain) < 1e-9, 1e-9, gain)
        # A mutant's chance to take over. The floor keeps every pair within reach, so that there is one solution.
        rates.append(np.maximum(np.expm1(-gain) / np.expm1(-_POPULATION * gain), 1e-9).ravel())
        sources.append(np.broadcast_to(places[:, :, None], gain.shape).ravel())
        targets.append(np.broadcast_to(places[:, None, :], gain.shape).ravel())
    inflow = sparse.csr_array((np.concatenate(rates), (np.concatenate(targets), np.concatenate(sources))))
    balance = sparse.vstack([(inflow - sparse.diags_array(inflow.sum(axis=0)))[1:], np.ones([1, pairs.size])])
    shares = np.maximum(linalg.spsolve(balance.tocsc(), np.arange(pairs.size) == pairs.size - 1), 0).reshape(
        pairs.shape
    )
    return shares.sum(axis=1) / shares.sum(), shares.sum(axis=0) / shares.sum()


SOLVERS: dict[str, Solver] = {solver.__name__: solver for solver in (uniform, fictitious_play, nash, alpha_rank)}
