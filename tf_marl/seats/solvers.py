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
    """Weighs all members equally."""
    first, second = (np.full(count, 1 / count) for count in table.shape[:2])
    return first, second


def fictitious_play(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Weighs each member by how often it is the best response to the other side's play so far (Brown 1951)."""
    first, second = uniform(table)
    for _ in range(_FICTITIOUS_ROUNDS):
        first[np.argmax(table[..., 0] @ second)] += 1
        second[np.argmax(first @ table[..., 1])] += 1
    return first / first.sum(), second / second.sum()


def nash(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Finds the equilibrium of the zero-sum game in which each side plays for the difference of the returns."""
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
    """Weighs each member by the time that two evolving populations spend on it (Omidshafiei et al. 2019)."""
    table, pairs = table / (np.ptp(table) or 1), np.arange(table[..., 0].size).reshape(table.shape[:2])
    rates = np.zeros([pairs.size, pairs.size])
    for payoffs, places in (table[..., 0].T, pairs.T), (table[..., 1], pairs):
        gain = _ALPHA * (payoffs[:, None, :] - payoffs[:, :, None])
        gain = np.where(np.abs(gain) < 1e-9, 1e-9, gain)
        # A mutant's chance to take over.
        rates[places[:, :, None], places[:, None, :]] = np.expm1(-gain) / np.expm1(-_POPULATION * gain)
    shares = _stationary_distribution(rates).reshape(pairs.shape)
    return shares.sum(axis=1), shares.sum(axis=0)


def _stationary_distribution(rates: np.ndarray) -> np.ndarray:
    """Solves a Markov chain by Grassmann, Taksar and Heyman's elimination. Each state must lead to an earlier one.

    Which of two equilibria wins depends on rates as small as 1e-200. A linear solver loses those when it subtracts,
    and this never subtracts.
    """
    from scipy import special

    rates, exits = rates.copy(), np.ones(len(rates))
    for state in range(len(rates) - 1, 0, -1):
        exits[state] = rates[state, :state].sum()
        rates[:state, :state] += np.outer(rates[:state, state], rates[state, :state] / exits[state])
    log_shares = np.zeros(len(rates))
    with np.errstate(divide="ignore"):
        for state in range(1, len(rates)):
            inflow = np.logaddexp.reduce(log_shares[:state] + np.log(rates[:state, state]))
            log_shares[state] = inflow - np.log(exits[state])
    return special.softmax(log_shares)


SOLVERS: dict[str, Solver] = {solver.__name__: solver for solver in (uniform, fictitious_play, nash, alpha_rank)}
