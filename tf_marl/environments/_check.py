"""Plays an environment at random, and names what would spoil training."""

from typing import Any

from tf_marl._errors import UsageError, require_count
from tf_marl.environments._environment import NativeEnvironment, PythonEnvironment
from tf_marl.environments._load import load_with_notes
from tf_marl.environments.batching.adapted import Adapted
from tf_marl.environments.checker.report import Report
from tf_marl.environments.checker.trial import Trial
from tf_marl.environments.checker.verifier import Verified
from tf_marl.environments.making.factory import MakeEnv
from tf_marl.environments.making.user_errors import blamed, exits_as_errors
from tf_marl.environments.native.stepped import Stepped


def check(make_env: MakeEnv, episodes: int = 3, max_steps: int = 10_000, workers: int = 0, **options: Any) -> Report:
    """Plays a few episodes with random legal actions, and reports what it found.

    The faults that stop training are NaNs, shapes and action spaces that change, unknown categories, masks that forbid
    everything, normalising wrappers, copies that share a simulator, spaces too large to train on, and exceptions.
    A quantity outside its space and an ignored seed are faults too, whose text says that training goes on.

    Args:
      make_env: As for `load`.
      episodes: How many to play of each task. A slow environment plays fewer, and one with short episodes more.
      max_steps: The length at which an episode counts as endless, which is noted.
      workers: As for `load`. With one, a hang meets `Adapter.timeout`.
      **options: Any of `Adapter`'s settings.
    """
    require_count(episodes=episodes, max_steps=max_steps)
    require_count(0, workers=workers)
    reported: dict[str, str] = {}

    def fresh(copies: int = 1) -> PythonEnvironment:
        env: Any = load_with_notes(reported.__setitem__, make_env, copies, min(workers, 1), options)
        if isinstance(env, NativeEnvironment):
            return Stepped(env)
        return env if isinstance(env, Adapted) else Verified(env)

    with fresh() as env:
        trial = Trial(env)
        trial.test_limits()
        try:
            with blamed("The environment"), exits_as_errors():
                trial.play(episodes, max_steps)
                if not trial.was_rewarded:
                    trial.notes.append("Every reward of this random play was 0. Training needs to meet some other.")
                if isinstance(env, Stepped):
                    trial.notes.append("This environment is native. Compiled into training, it runs far faster.")
                else:
                    fresh(env.batch_size + 1).close()  # Which refuses copies that are one simulator.
                trial.test_seed(fresh)
        except UsageError as error:
            if str(error) not in trial.faults.values():
                trial.faults["exception"] = str(error)
    notes = [*(text for kind, text in reported.items() if kind not in trial.faults), *trial.notes]
    speed = trial.steps / trial.seconds if trial.steps else 0.0
    faults, numbers = tuple(trial.faults.values()), tuple(sorted(trial.numbers))
    return Report(env.team, tuple(trial.lengths), speed, faults, tuple(notes), numbers)
