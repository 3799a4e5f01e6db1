"""Settings of `train` that do not fit each other."""

import copy
import logging
from collections.abc import Collection
from pathlib import Path
from typing import Any

import gin
import keras

from tf_marl._runtime import gin_state
from tf_marl._runtime.gin_state import Key
from tf_marl.agents import Agent, Coma, Happo, Hatrpo, Mat
from tf_marl.environments import NativeEnvironment
from tf_marl.runs.run_config import HORIZON, train_key
from tf_marl.seats.seated import learners_of
from tf_marl.training._best import PeriodicEvaluation
from tf_marl.training._plan import Plan

_LOG = logging.getLogger("tf_marl")
_PERIODIC = "tf_marl.training.PeriodicEvaluation"


def idle_settings(plan: Plan, evaluation: PeriodicEvaluation, root: Path) -> dict[Key, str]:
    """The settings that `train` gets but has no use for, each with the reason."""
    idle: dict[Key, str] = {}
    if plan.replay is None and not any(selector.endswith(".ReplayBuffer") for _, selector in gin_state.calls()):
        reason = "the run has no replay: `train.replay` is not set."
        idle |= {train_key(name): reason for name in ("updates_per_step", "initial_steps")}
    if plan.init_from is None:
        idle[train_key("critic_steps")] = "`train.init_from` is not set."
    if evaluation.every_steps is None:
        reason = "`PeriodicEvaluation.every_steps` is not set."
        idle |= {Key("", _PERIODIC, name): reason for name in ("episodes", "metric", "sample")}
    if (
        isinstance(bound := gin_state.bound().get(key := train_key("root_dir")), str)
        and Path(bound).expanduser() != root
    ):
        idle[key] = f"the run directory was given as {root}."
    for key in gin_state.bound():
        kind = gin_state.configurable(key.selector).wrapped if key.parameter == "batch_size" else None
        if isinstance(kind, type) and issubclass(kind, NativeEnvironment):
            idle[key] = "`train.num_envs` sets the number of copies."
    return idle


def warn_of_replay(plan: Plan, agent: Agent) -> None:
    agent, *others = learners_of(agent)
    if plan.replay and not others and isinstance(agent, Happo | Hatrpo | Coma | Mat):
        _LOG.warning(
            "Warning: %s is on-policy, and learns wrongly from replayed experience, but `train.replay` is set. "
            "Name one algorithm's config only, or set `train.replay = None`.",
            type(agent).__name__,
        )
    if plan.replay and plan.steps <= plan.initial_steps:
        _LOG.warning(
            "Warning: the run ends at %s steps, and updates begin only after `train.initial_steps`, which is %s. "
            "Raise --steps, or lower `train.initial_steps` in a new run.",
            f"{plan.steps:,}",
            f"{plan.initial_steps:,}",
        )


def warn_of_decay(updates: int, unread: Collection[Key], config: Path) -> None:
    """Says so if a learning rate is zero before the last of the run's `updates`."""
    late = int(0.99 * updates)
    for key, value in gin_state.bound().items():
        if key not in unread and _is_zero_at(late, key, value):
            horizon = f"`{HORIZON}`" if HORIZON in gin_state.left_to_gin() else "its length"
            _LOG.warning(
                "Warning: `%s` takes the learning rate to 0 before the last of the run's %s updates, and nothing is "
                "learned from then on. Start a new run with a decay as long as the run. Or raise %s to %s in %s, and "
                "resume with that file as the config.",
                *(key, f"{updates:,}", horizon, updates, config),
            )
            return


def _is_zero_at(update: int, key: Key, value: Any) -> bool:
    # To copy a reference is to evaluate it.
    if key[1:] == ("tf_marl.optim.UpdateRule", "decay_steps"):
        return (copy.deepcopy(value) or update + 1) <= update
    if key.selector.startswith("keras.optimizers.") and key.parameter == "learning_rate":
        with gin.config_scope(key.scope):
            rate = copy.deepcopy(value)
        return isinstance(rate, keras.optimizers.schedules.LearningRateSchedule) and update > 0 and rate(update) == 0
    return False
