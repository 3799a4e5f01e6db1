"""Policy-space response oracles."""

import dataclasses
from typing import Any, ClassVar, Literal

import gin
import numpy as np
import tensorflow as tf

from tf_marl._errors import UsageError, require_choice, require_count
from tf_marl.environments import Environment, NativeEnvironment
from tf_marl.evaluation import Evaluator
from tf_marl.policies import RandomPolicy
from tf_marl.seats.league import League, Opponents, Venue
from tf_marl.seats.population import Population
from tf_marl.seats.solvers import SOLVERS, Solver

_NATIVE_EPISODES, _PYTHON_EPISODES, _PYTHON_STEPS = 8192, 128, 512


@gin.configurable(module="tf_marl.training")
@dataclasses.dataclass(frozen=True, kw_only=True)
class Psro(Opponents):
    """PSRO (Lanctot et al. 2017), for two sides. The run's policy is a mixture of best responses.

    The agent starts afresh, and learns a best response to each side's present mixture. That joins the population, plays
    the other side's members to fill in the payoff table, and the solver weighs all members anew.

    Attributes:
      capacity: The most members. After that, each new one replaces the one with the least weight.
      every_steps: The environment steps for each best response.
      random: The share of episodes against a random player, which are reported and not learned from.
      solver: `"nash"`, `"fictitious_play"`, `"alpha_rank"` or `"uniform"`. Or a function from the table of returns,
        `[members, members, 2]`, to the weights of both sides. `"nash"` takes the game for zero-sum.
      episodes: For each cell of the table: by default 8,192 in a native environment. In Python it is 128, or more if
        those take under 512 steps.
    """

    capacity: int = 32
    solver: Literal["nash", "fictitious_play", "alpha_rank", "uniform"] | Solver = "nash"
    episodes: int | None = None
    _serves_pool: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count(episodes=1 if self.episodes is None else self.episodes)
        if not callable(self.solver):
            require_choice("solver", self.solver, SOLVERS)

    def _league(self, population: Population, venue: Venue) -> League:
        return _PsroLeague(population, self, venue)


class _PsroLeague(League):
    def __init__(self, population: Population, settings: Psro, venue: Venue) -> None:
        super().__init__(population, settings, venue)
        if len(self._sides) != 2:
            raise UsageError(f"PSRO takes two sides, got {self._sides}. Name them in `Objective.teams`.")
        # NaN where a pair has not played.
        self.payoffs = tf.Variable(np.full([settings.capacity, settings.capacity, 2], np.nan), trainable=False)
        self.weights = tf.Variable(np.eye(settings.capacity)[[0, 0]], trainable=False)
        env = venue.new_env()
        episodes = settings.episodes or _affordable_episodes(env, venue.seed)
        with self._unnamed():
            # Every pair gets the same deals, so that luck cancels between the cells.
            self._evaluator = Evaluator(population.past, env, episodes, venue.seed, sample=False)
            self._initial = [(x, x.numpy()) for learner in population.learners.values() for x in learner.variables]
        self._weigh()

    def files(self) -> dict[str, Any]:
        size = self._population.size
        weights = dict(zip(self._sides, self.weights.numpy()[:, :size].tolist(), strict=True))
        payoffs = self.payoffs.numpy()[:size, :size]
        return {"population.json": {"weights": weights, "payoffs": np.ma.masked_invalid(payoffs).tolist()}}

    def _admit(self) -> None:
        population, settings, payoffs = self._population, self._settings, self.payoffs.numpy()
        member = population.size if population.size < settings.capacity else int(self.weights.numpy().sum(0).argmin())
        population.store(member)
        size = population.size
        payoffs[member] = payoffs[:, member] = np.nan
        for pair in np.argwhere(np.isnan(payoffs[:size, :size, 0])):
            population.weigh(np.eye(settings.capacity)[pair])
            payoffs[*pair] = self._evaluator().returns.mean(axis=(0, 1)) @ self._shares
        weights = np.array(
            (settings.solver if callable(settings.solver) else SOLVERS[settings.solver])(payoffs[:size, :size])
        )
        if weights.shape != (2, size) or not (np.all(weights >= 0) and np.allclose(weights.sum(axis=1), 1)):
            raise UsageError(f"A solver must give each side {size} weights that add up to 1, got {weights}.")
        self.payoffs.assign(payoffs)
        self.weights.assign(np.pad(weights, [(0, 0), (0, settings.capacity - size)]))
        self._weigh()
        self._start_afresh()

    def _weigh(self) -> None:
        self._population.weigh(self.weights.numpy())
        self._set_odds(self.weights.numpy()[::-1], past=1.0)

    def _start_afresh(self) -> None:
        for variable, value in self._initial:
            variable.assign(value)
        for buffer in self._venue.buffers:
            buffer.clear()


def _affordable_episodes(env: Environment, seed: int) -> int:
    """Noise in the table becomes an error in the mixture, so a short game gets more episodes."""
    if isinstance(env, NativeEnvironment):
        return _NATIVE_EPISODES
    length = Evaluator(
        RandomPolicy(env.time_step_spec(), env.action_spec()), env, 8, seed, sample=False
    )().lengths.mean()
    return max(_PYTHON_EPISODES, int(_PYTHON_STEPS / length))
