"""The callbacks of a run, in their order."""

import collections
import contextlib

from tf_marl._errors import UsageError
from tf_marl.environments import Environment
from tf_marl.policies import SamplingPolicy
from tf_marl.runs.checkpoints import Checkpointing
from tf_marl.runs.directory import RunDirectory
from tf_marl.runs.players import by_agent
from tf_marl.runs.snapshot import SnapshotPart
from tf_marl.settings import or_default
from tf_marl.training._assembly import Assembly, open_environment
from tf_marl.training._callbacks import Callback, Run
from tf_marl.training._candidate import Candidate
from tf_marl.training._checkpointer import Checkpointer
from tf_marl.training._criterion import Criterion, seed_for
from tf_marl.training._export import Export
from tf_marl.training._final_evaluation import FinalEvaluation
from tf_marl.training._health import Health
from tf_marl.training._loop import Loop
from tf_marl.training._periodic_evaluation import PeriodicEvaluation, PeriodicEvaluator
from tf_marl.training._progress import Progress
from tf_marl.training._settings import RunSettings
from tf_marl.training._tensorboard import TensorBoard
from tf_marl.training._tracking.callback import Tracking


def add_callbacks(
    loop: Loop, settings: RunSettings, parts: Assembly, directory: RunDirectory, stack: contextlib.ExitStack
) -> Checkpointer:
    """Gives `loop` the built-in callbacks and then the user's. Returns the one that saves and restores the run."""
    agent, evaluation = loop.run.agent, or_default(settings.evaluation, PeriodicEvaluation)
    fixed = by_agent(parts.fixed.sources, settings.seats)
    criterion = Criterion(evaluation.metric, agent, parts.env.team, fixed, parts.opposed_sides)
    candidate = Candidate(agent.policy, criterion, bool(evaluation.every_steps), parts.iteration.rollouts.batch_size)
    snapshots = {"best_weights": candidate.best, "pending_weights": candidate.pending}
    saved = parts.saved | {name: SnapshotPart(name, snapshot) for name, snapshot in snapshots.items()}
    checkpointer = Checkpointer(loop, directory, or_default(settings.checkpointing, Checkpointing), saved)

    def open_env(most_copies: int) -> Environment:
        return open_environment(settings, stack, min(settings.num_envs, most_copies))

    def final_evaluation(run: Run) -> FinalEvaluation:
        return FinalEvaluation(run, criterion, open_env, evaluation.share * run.env_steps, settings.seed)

    callbacks: dict[str, Callback] = {"checkpoints": checkpointer, "health": Health(agent, bool(parts.opposed_sides))}
    callbacks |= parts.callbacks
    if evaluation.every_steps:
        if settings.env is None:
            raise UsageError("`PeriodicEvaluation` needs an environment to play in. Pass `--env`.")
        policy, seed = (
            SamplingPolicy(agent.policy) if evaluation.sample else agent.policy,
            seed_for("periodic", settings.seed),
        )
        play = criterion.evaluator(policy, open_env(evaluation.episodes), evaluation.episodes, seed, every_metric=True)
        callbacks["evaluation"] = PeriodicEvaluator(evaluation.every_steps, play, criterion, directory.best_policy)
    callbacks |= {
        "candidate": candidate,
        "tensorboard": TensorBoard(directory.tensorboard),
        "progress": Progress(),
        "export": Export(directory, candidate, final_evaluation if settings.env and evaluation.share else None),
    }
    counts = collections.Counter[str]()
    for callback in settings.callbacks:
        counts[name := type(callback).__name__] += 1
        callbacks[f"{name} {counts[name]}"] = callback
    if settings.track:
        callbacks["tracking"] = Tracking(settings.track, directory)
    loop.callbacks = callbacks
    return checkpointer
