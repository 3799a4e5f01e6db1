"""The callback that makes a run keep its limits."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from tf_marl._errors import UsageError
from tf_marl._metrics import CHECK, INFO, LENGTH, MULTIPLIER, earned_rewards
from tf_marl.drivers.quotas import MAX_STEPS, longest_after
from tf_marl.environments import Environment
from tf_marl.evaluation.limits import excess, unless_cut_off
from tf_marl.runs.snapshot import Snapshot
from tf_marl.training._callbacks import Callback, Run
from tf_marl.training._candidate import Earlier
from tf_marl.training._criterion import Criterion, Results, seed_for
from tf_marl.training._iteration import Iteration
from tf_marl.training._limits.lagrangian import Controller, Lagrangian, Moments
from tf_marl.training._step_budget import MOST_LIMIT_EPISODES
from tf_marl.trajectories import StepType

# Checks thin out as a run goes on, so that the multipliers settle. The run's total plays no part, as it may be raised.
_SHORTEST_GAP, _GAP_SHARE = 1000, 1 / 32
_FEWEST_EPISODES, _MOST_EPISODES = 2, 500
_LONGEST_WAIT = 1000  # The steps of each copy within which training must end an episode, if greedy play has not.
_COST_MARGIN = 2.0  # The standard errors by which luck is taken to have helped the best check.


@dataclasses.dataclass
class _State:
    """What a checkpoint keeps besides the weights and the controllers.

    Attributes:
      checked_at: The environment step of the latest check.
      updates: The agent's updates by then.
      length: The mean length of its episodes.
      longest: The steps after which an episode is cut off, once any has been seen to end.
      best_rank: Minus the excess over the limits, and the signed score, of the best weights.
      best_steps: Their environment step.
      pending_steps: That of the pending weights.
      previous_steps: That of the previous ones.
    """

    checked_at: int = 0
    updates: int = 0
    length: float = 0.0
    longest: int | None = None
    best_rank: list[float] | None = None
    best_steps: int | None = None
    pending_steps: int | None = None
    previous_steps: int | None = None


class LimitChecks(Callback):
    """Plays the policy as it would be served, tunes the multipliers by its costs, and keeps weights to fall back on.

    Training's own episodes would not do: they explore, and so cost more or less than the served policy's.

    Attributes:
      share: As in `Lagrangian`.
      best: The weights that scored best while they clearly kept the limits, or else came nearest.
      pending: The latest that were within the aims.
      previous: Those that were before them.
      has_fallen: True, since a multiplier that moves may leave the last policy worse than those before it.
    """

    has_fallen = True
    _prefix = CHECK

    def __init__(
        self, iteration: Iteration, criterion: Criterion, env: Environment | None, settings: Lagrangian, seed: int
    ) -> None:
        policy, self._keys, self.share = iteration.agent.policy, iteration.rollouts._costs, settings.share
        self.best, self.pending, self.previous = Snapshot(policy), Snapshot(policy), Snapshot(policy)
        self._iteration, self._criterion, self._settings, self._seed = iteration, criterion, settings, seed
        self._evaluators = criterion.evaluators(policy, env, env.batch_size) if env else None
        self._controllers = [Controller(float(criterion.limits[x]), float(criterion.limits[x])) for x in self._keys]
        self._moments = [Moments() for _ in range(1 + len(self._keys))]  # The rewards', and then each cost's.
        self._state = _State()

    @property
    def earlier(self) -> list[Earlier]:
        """The weights that have been kept, newest first."""
        state = self._state
        kept = {state.best_steps: self.best, state.pending_steps: self.pending, state.previous_steps: self.previous}
        return [Earlier(kept[steps], steps) for steps in sorted(filter(None, kept), reverse=True)]

    def get_state(self) -> dict[str, Any]:
        parts: dict[str, list[Any]] = {"controllers": self._controllers, "moments": self._moments}
        lists = {name: list(map(dataclasses.asdict, own)) for name, own in parts.items()}
        return lists | {"checks": dataclasses.asdict(self._state), "metric": self._metric}

    def set_state(self, state: Mapping[str, Any]) -> None:
        self._controllers = [Controller(**fields) for fields in state["controllers"]]
        self._moments, self._state = [Moments(**fields) for fields in state["moments"]], _State(**state["checks"])
        if state["metric"] != self._metric:
            self._state.best_rank = None

    def on_iteration_end(self, run: Run) -> None:
        state, plays = self._state, self._criterion.plays
        self._measure_steps(steps_each := run.env_steps / self._iteration.rollouts.batch_size)
        if state.checked_at and state.longest is None:  # An untrained policy may go in circles, so wait for training.
            if steps_each < _LONGEST_WAIT and run.env_steps < run.steps:
                return
            raise UsageError(
                f"A limit is on the sum over an episode, and none has ended: not in training, and not in {MAX_STEPS:,} "
                "steps of greedy play. Start a new run with a time limit: `Adapter.time_limit`, for one in Python."
            )
        if state.checked_at and run.env_steps < state.checked_at + self._gap():
            return
        results, updates = self._play(run), int(run.agent.train_step_counter)
        has_learned = updates > state.updates and run.env_steps > self._iteration._critic_steps
        state.checked_at, state.updates, state.length = run.env_steps, updates, float(results.lengths.mean())
        if has_learned and state.longest:  # Or a multiplier would climb while the policy cannot answer.
            scored_episodes = min(self.share * run.env_steps / (2 * state.length * plays), MOST_LIMIT_EPISODES)
            self._tune(results, scored_episodes)
            self._keep(results, run.env_steps)
        metrics, multipliers = results.metrics(), self._iteration.multipliers.values.numpy()
        names = self._criterion.name_in(results), LENGTH, *(f"{INFO}/{key}" for key in self._keys)
        run.log(**{self._prefix + name: metrics[name] for name in names if name in metrics})
        run.log(**{f"{MULTIPLIER}/{key}": value for key, value in zip(self._keys, multipliers, strict=True)})

    @property
    def _metric(self) -> str:
        return f"{self._criterion.metric} {self._criterion.sign:+}"

    def _gap(self) -> float:
        """Returns the environment steps from one check to the next."""
        least = _FEWEST_EPISODES * self._state.length * self._criterion.plays / self.share
        return max(_SHORTEST_GAP, _GAP_SHARE * self._state.checked_at, least)

    def _measure_steps(self, steps_each: float) -> None:
        if (rollout := self._iteration.latest_rollout()) is not None:
            is_move = np.asarray(rollout.step_type)[:, :-1] != StepType.LAST
            rewards = earned_rewards(self._iteration.rollouts.team, rollout)[is_move]
            rewards = (np.abs(rewards) if self._criterion.has_rivals else rewards).sum(axis=-1)  # Or they would cancel.
            costs = np.diff(np.asarray(rollout.observation["costs"], float), axis=1)[is_move]
            for moments, values in zip(self._moments, [rewards, *costs.T], strict=True):
                moments.add(values)
            if self._state.longest is None and not is_move.all():
                self._state.longest = longest_after(steps_each)

    def _play(self, run: Run) -> Results:
        assert self._evaluators
        state, steps = self._state, self.share * (run.env_steps - self._state.checked_at)
        episodes = int(steps / ((state.length or math.inf) * self._criterion.plays))
        seed, max_steps = seed_for(f"check {run.env_steps}", self._seed), state.longest or MAX_STEPS
        results = self._evaluators.play(seed, min(max(episodes, _FEWEST_EPISODES), _MOST_EPISODES), max_steps)
        if (ended := results.lengths[results.lengths < max_steps]).size:
            state.longest = max(state.longest or 0, longest_after(ended.max()))
        return results

    def _tune(self, results: Results, scored_episodes: float) -> None:
        played, (rewards, *steps) = results.each[0], self._moments
        scored_episodes = max(scored_episodes, _FEWEST_EPISODES) * len(played.lengths)
        multipliers = [
            controller.update(
                np.nan_to_num(played.info[key]), self._state.length, scored_episodes, own, rewards, self._settings
            )
            for key, controller, own in zip(self._keys, self._controllers, steps, strict=True)
        ]
        self._iteration.multipliers.values.assign(multipliers)

    def _keep(self, results: Results, env_steps: int) -> None:
        criterion, state, controllers = (
            self._criterion,
            self._state,
            dict(zip(self._keys, self._controllers, strict=True)),
        )
        metrics, episodes, unfinished = results.metrics(), results.each[0].lengths.size, results.each[0].unfinished
        costs = {key: metrics[f"{INFO}/{key}"] for key in controllers}
        if not unfinished and excess(costs, {key: x.aim for key, x in controllers.items()}) <= 0:
            self.previous.values, state.previous_steps = self.pending.values, state.pending_steps
            self.pending.take()
            state.pending_steps = env_steps
        highest = {key: costs[key] + _COST_MARGIN * x.standard_error(episodes) for key, x in controllers.items()}
        least = min(criterion.sign * end for end in criterion.score(results) if end is not None)
        over = unless_cut_off(excess(highest, criterion.limits), unfinished)
        rank = [-max(over, 0.0), least if criterion.shows_progress else 0.0]
        if state.best_rank is None or rank >= state.best_rank:
            self.best.take()
            state.best_rank, state.best_steps = rank, env_steps
