"""The loop of a run: iterations, rows of metrics, checkpoints, and the final export."""

import contextlib
import json
import logging
import time
from typing import Any

from tf_marl import serving
from tf_marl._errors import UsageError
from tf_marl.agents import Agent, TeamAgent
from tf_marl.policies import GreedyPolicy
from tf_marl.runs import safe_files
from tf_marl.runs.checkpoints import Checkpointing, Checkpoints
from tf_marl.runs.directory import RunDirectory
from tf_marl.runs.metrics_log import MetricsLog, row_is_due
from tf_marl.runs.warm_start import warm_start
from tf_marl.seats.assignment import learns_from_log
from tf_marl.seats.seated import learners_of
from tf_marl.teams import Team
from tf_marl.training._best import BestPolicy
from tf_marl.training._health import Health
from tf_marl.training._iteration import Iteration
from tf_marl.training._progress import Progress, number, results
from tf_marl.training._stopping import StopRequest

_LOG = logging.getLogger("tf_marl")


class Loop:
    """Nothing is written before `run`, so the first iteration can still refuse the config.

    Attributes:
      env_steps: The environment steps so far.
      iterations: The iterations so far.
    """

    def __init__(
        self,
        directory: RunDirectory,
        iteration: Iteration,
        agent: Agent,
        team: Team,
        saved: dict[str, Any],
        checkpointing: Checkpointing,
        best: BestPolicy | None,
    ) -> None:
        self._directory, self._iteration, self._agent, self._best = directory, iteration, agent, best
        self._health, self._referee = Health(agent, team), saved.get("referee")
        self._checkpoints = Checkpoints(
            directory.checkpoints, checkpointing.keep, **saved, iteration=iteration.variables
        )
        self._interval = checkpointing.seconds
        self.env_steps = self.iterations = self._steps_before = self._logged_steps = self._metrics_size = 0
        self._seconds, self._unsaved = 0.0, False
        self._saved_at = self._started = time.monotonic()

    def restore(self) -> None:
        # A run may move to Ray or back, and then starts new episodes.
        state = self._checkpoints._restore(optional=["driver", "collectors"], build=self._iteration._rehearse)
        if state is None:
            root = self._directory.root
            if self._directory.had_checkpoints():
                raise UsageError(
                    f"The run in {root} has lost its checkpoints, and cannot go on. Put {self._directory.checkpoints} "
                    "back, or use a new directory."
                )
            _LOG.info("The run in %s stopped before its first checkpoint, so it starts again.", root)
            return
        self.env_steps, self.iterations, self._seconds = state["step"], state["iterations"], state["seconds"]
        self._logged_steps, self._metrics_size = state["logged_steps"], state["metrics_size"]
        self._iteration._totals, self._iteration._critic_steps = state["totals"], state.get("critic_steps", 0)
        self._health.begin()
        self._saved_at = self._started = time.monotonic()

    def start_from(self, parent: str, critic_steps: int) -> None:
        if warm_start(self._agent, parent) and critic_steps:
            self._iteration._critic_steps = critic_steps
            _LOG.info("The policy waits for its fresh critic for `train.critic_steps`, %s steps.", f"{critic_steps:,}")
        self._health.begin()

    def iterate(self) -> None:
        self._steps_before, self.env_steps = self.env_steps, self._iteration.run()
        if self._referee:
            self._iteration._add(
                self._referee.after(self._iteration.latest_rollout(), self._steps_before, self.env_steps)
            )
        self.iterations, self._unsaved = self.iterations + 1, True

    def run(self, steps: int, stop: StopRequest) -> None:
        """Goes on until `steps`, or until `stop`. Call `iterate` first, unless the run is there already."""
        root = self._directory.root
        is_over = steps <= self.env_steps == self._logged_steps
        if is_over and self._directory.exported_steps() == self.env_steps:
            _LOG.info("The run in %s is finished, at %s steps. Raise --steps to go on.", root, f"{self.env_steps:,}")
            return
        self._directory.upgrade()
        log = MetricsLog(self._directory.metrics, self._directory.tensorboard, self._logged_steps, self._metrics_size)
        with contextlib.closing(log), contextlib.closing(Progress(self.env_steps, steps)) as progress:
            self._train(steps, stop, log, progress)
        if self.env_steps < steps:
            _LOG.info("Stopped and saved at %s steps. The same command goes on from there.", f"{self.env_steps:,}")
            return
        self._export()
        if self.env_steps > self._iteration._critic_steps:
            self._health.conclude()
        else:
            _LOG.warning(
                "Warning: the policy is still its parent's, since the run ended within `train.critic_steps`, %s. "
                "Raise --steps.",
                f"{self._iteration._critic_steps:,}",
            )
        verb = "Trained" if int(self._agent.train_step_counter) else "Made no update in"
        speed = f"{self.env_steps:,} steps in {self._seconds:,.1f} s ({number(self.env_steps / self._seconds)} steps/s)"
        _LOG.info("%s %s: %s. The policy is in %s", verb, speed, self._results(log), self._directory.policy)

    def _train(self, steps: int, stop: StopRequest, log: MetricsLog, progress: Progress) -> None:
        shown = self._results(log)
        while True:
            over = self.env_steps >= steps
            evaluates = self._best is not None and (over or self._best.is_due(self._steps_before, self.env_steps))
            if (over or evaluates or row_is_due(self.iterations)) and self.env_steps > self._logged_steps:
                self._write_row(log, evaluates)
                shown = self._results(log)
            progress.show(self.env_steps, shown)
            stopping = bool(stop)
            if self._unsaved and (over or stopping or time.monotonic() - self._saved_at >= self._interval):
                self._save(log)
            if over or stopping:
                return
            self.iterate()

    def _export(self) -> None:
        """`policy/` comes last, since it marks the run as finished."""
        for learner in learners_of(self._agent):
            if not (isinstance(learner, TeamAgent) and (distilled := learner.actors.distilled_policy())):
                continue
            if learner is self._agent:
                serving.export(GreedyPolicy(distilled), self._directory.distilled_policy)
            else:
                _LOG.warning("Warning: with seats, opponents or packed groups, the distilled policy is not exported.")
        with self._directory.new_policy(self.env_steps) as partial:
            serving.export(self._agent.policy, partial)

    def _results(self, log: MetricsLog) -> str:
        if learns_from_log(self._agent) and "loss" in log.latest:
            return f"loss {number(log.latest['loss'])}"
        wins = self._referee.latest_against_random if self._referee else ()
        return results(log.latest, self._health.is_competitive, wins)

    def _write_row(self, log: MetricsLog, evaluates: bool) -> None:
        evaluated = self._best.evaluate(self.env_steps) if self._best and evaluates else {}
        clock = {"env_steps": self.env_steps, "seconds": round(self._tick(), 4)}
        log.write(clock | self._iteration.flush() | evaluated | clock)
        self._health.observe(log.rows, None if learns_from_log(self._agent) else self._iteration.latest_rollout())
        self._logged_steps, self._unsaved = self.env_steps, True

    def _save(self, log: MetricsLog) -> None:
        state = {
            "iterations": self.iterations,
            "seconds": self._tick(),
            "logged_steps": self._logged_steps,
            "metrics_size": log.sync(),
            "totals": self._iteration._totals,
            "critic_steps": self._iteration._critic_steps,
        }
        self._checkpoints.save(self.env_steps, state)
        self._directory.note_checkpoint()
        for name, content in self._referee.files().items() if self._referee else ():
            safe_files.write_text(self._directory.root / name, json.dumps(content) + "\n")
        self._saved_at, self._unsaved = time.monotonic(), False

    def _tick(self) -> float:
        """The seconds of training so far."""
        before, self._started = self._started, time.monotonic()
        self._seconds += self._started - before
        return self._seconds
