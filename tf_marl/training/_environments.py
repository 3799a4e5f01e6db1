"""Opens the environments that a run trains and evaluates in."""

import contextlib
import dataclasses
from typing import Any

from tf_marl import environments
from tf_marl._errors import UsageError
from tf_marl.serving.interface import require_exportable
from tf_marl.serving.team_json import team_to_json
from tf_marl.specs import without_soft_bounds
from tf_marl.teams import Team
from tf_marl.training._settings import RunSettings, cost_keys


def open_environment(
    settings: RunSettings, stack: contextlib.ExitStack, batch_size: int, random_steps: int = 0
) -> environments.Environment:
    """Returns new copies of the run's environment, which `stack` closes. `random_steps` are for `random_play`."""
    assert settings.env is not None
    workers = 0 if settings.ray else settings.workers
    options: dict[str, Any] = {"_random_steps": random_steps, "costs": cost_keys(settings)}
    env = stack.enter_context(environments.load(settings.env, batch_size, workers, **options))
    require_exportable(env.team)
    return env


def open_evaluation_environment(
    settings: RunSettings, stack: contextlib.ExitStack, team: Team, batch_size: int
) -> environments.Environment:
    """Returns new copies of the environment in which the policy of `team` is chosen and scored."""
    evaluation = settings.evaluation
    if not (evaluation and evaluation._is_held_out):
        return open_environment(settings, stack, batch_size)
    make_env = settings.env if evaluation.env is None else evaluation.env
    if make_env is None:
        raise UsageError("`PeriodicEvaluation.arguments` are for an environment, and the run has none. Pass `--env`.")
    inherited = environments.Adapter().arguments if make_env == settings.env else None
    arguments = {**(inherited or {}), **(evaluation.arguments or {})} or None
    workers = 0 if settings.ray else settings.workers
    options: dict[str, Any] = {"arguments": arguments, "costs": cost_keys(settings)}
    env = stack.enter_context(environments.load(make_env, batch_size, workers, **options))
    if spaces_json(env.team) != spaces_json(team):
        raise UsageError(
            "With `PeriodicEvaluation.env` or `.arguments`, the environment has other agents, spaces or tasks than in "
            "training, so the policy cannot play it. `tf-marl check-env` shows those of each."
        )
    return env


def spaces_json(team: Team) -> str:
    """Returns the team's spaces as JSON, without the entity layout and soft bounds, which a resume may change."""
    groups = {
        name: dataclasses.replace(group, observation=without_soft_bounds(group.observation), entities=())
        for name, group in team.groups.items()
    }
    return team_to_json(dataclasses.replace(team, groups=groups, state=without_soft_bounds(team.state)))
