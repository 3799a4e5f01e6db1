"""The callbacks of a run, in their order."""

import collections
import contextlib

from tf_marl._errors import UsageError
from tf_marl.runs.directory import RunDirectory
from tf_marl.runs.players import by_agent
from tf_marl.training._assembly import Assembly, open_environment
from tf_marl.training._callbacks import Callback
from tf_marl.training._export import Export
from tf_marl.training._health import Health
from tf_marl.training._opponents import Matches
from tf_marl.training._periodic_evaluation import PeriodicEvaluator
from tf_marl.training._progress import Progress
from tf_marl.training._settings import RunSettings
from tf_marl.training._tensorboard import TensorBoard


def standard_callbacks(
    settings: RunSettings, parts: Assembly, directory: RunDirectory, stack: contextlib.ExitStack
) -> dict[str, Callback]:
    """Returns the built-in callbacks and then the user's, by the names under which checkpoints hold their state."""
    callbacks: dict[str, Callback] = {"health": Health(parts.iteration)}
    if parts.referee:
        callbacks["matches"] = Matches(parts.referee, parts.iteration)
    if (evaluation := settings.evaluation) and evaluation.every_steps:
        if settings.env is None:
            raise UsageError("`PeriodicEvaluation` needs an environment to play in. Pass `--env`.")
        env = open_environment(settings, stack, min(settings.num_envs, evaluation.episodes))
        fixed = by_agent(parts.fixed.sources, settings.seats)
        agent = parts.iteration.agent
        callbacks["evaluation"] = PeriodicEvaluator(evaluation, agent, env, settings.seed, directory.best_policy, fixed)
    callbacks |= {
        "tensorboard": TensorBoard(directory.tensorboard),
        "progress": Progress(),
        "export": Export(directory),
    }
    counts = collections.Counter[str]()
    for callback in settings.callbacks:
        counts[name := type(callback).__name__] += 1
        callbacks[f"{name} {counts[name]}"] = callback
    return callbacks
