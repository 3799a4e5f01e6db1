"""The callback that exports a finished run."""

import logging

from tf_marl import serving
from tf_marl.agents import TeamAgent
from tf_marl.policies import GreedyPolicy
from tf_marl.runs.directory import RunDirectory
from tf_marl.seats.seated import learners_of
from tf_marl.training._callbacks import Callback, Run
from tf_marl.training._progress import number

_LOG = logging.getLogger("tf_marl")


class Export(Callback):
    """Writes `policy/`, which marks the run as finished."""

    def __init__(self, directory: RunDirectory) -> None:
        self._directory = directory

    def on_train_end(self, run: Run) -> None:
        if not run.is_finished:
            return
        for learner in learners_of(run.agent):
            if not (isinstance(learner, TeamAgent) and (distilled := learner.actors.distilled_policy())):
                continue
            if learner is run.agent:
                serving.export(GreedyPolicy(distilled), self._directory.distilled_policy)
            else:
                _LOG.warning("Warning: with seats, opponents or packed groups, the distilled policy is not exported.")
        with self._directory.new_policy(run.env_steps) as partial:
            serving.export(run.agent.policy, partial)
        speed = f"{run.env_steps:,} steps in {run.seconds:,.1f} s ({number(run.env_steps / run.seconds)} steps/s)"
        _LOG.info("Trained %s. The policy is in %s", speed, self._directory.policy)
