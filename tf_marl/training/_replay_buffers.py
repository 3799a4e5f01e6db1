"""Builds the replay buffer of each learner that replays."""

import contextlib
import dataclasses
import math

from tf_marl._errors import UsageError
from tf_marl.agents import Agent, Coma, Happo, Hatrpo, Mat
from tf_marl.config import gin_scopes
from tf_marl.environments.making.user_errors import blamed
from tf_marl.policies.introspection import team_of
from tf_marl.replay import ReplayBuffer
from tf_marl.seats.composite import learners_of, separate_learners
from tf_marl.teams import with_costs
from tf_marl.training._iteration import Rollouts
from tf_marl.training._settings import RunSettings, cost_keys, seat_assignment
from tf_marl.training._updates import Replaying

_FEWEST_WINDOWS = 16


def replaying_by_seat(
    settings: RunSettings, agent: Agent, rollouts: Rollouts
) -> Replaying | dict[str, Replaying | None] | None:
    """Returns how the agent replays, or if several seats learn and any replays, how each does."""
    learners, by_seat = separate_learners(agent), {}
    for name, (learner, sides, _) in learners.items():
        scope = seat_assignment(settings).scope_of(rollouts.team, list(sides[0].values()))
        with gin_scopes.entered(scope) if scope else contextlib.nullcontext():
            of_seat = _of_seat(settings, scope, learner)
            if len(learners) == 1:
                return _replaying(of_seat, agent, rollouts.batch_size)
            by_seat[name] = _replaying(of_seat, learner, rollouts.batch_size * len(sides))
    return by_seat if any(by_seat.values()) else None


def _of_seat(settings: RunSettings, scope: str, learner: Agent) -> RunSettings:
    """Returns a seat's settings. One with an algorithm of its own replays only if that algorithm does."""
    shared = {name: getattr(settings, name) for name in ("replay", "updates_per_step", "initial_steps")}
    if scope and gin_scopes.has_own(scope, "agent"):
        shared["replay"] = (settings.replay or ReplayBuffer) if learner.train_sequence_length else None
    own = {name: gin_scopes.train_argument(scope, name, x) if scope else x for name, x in shared.items()}
    return dataclasses.replace(settings, **own)


def _replaying(settings: RunSettings, agent: Agent, batch_size: int) -> Replaying | None:
    window, learner = agent.train_sequence_length, learners_of(agent)[0]
    if settings.replay is None:
        if window not in (None, settings.rollout_steps + 1):
            raise UsageError(
                f"{type(learner).__name__} trains on windows of {window} frames. Set `train.replay = @ReplayBuffer`."
            )
        return None
    if isinstance(learner, Happo | Hatrpo | Coma | Mat):
        raise UsageError(
            f"{type(learner).__name__} is on-policy, and would learn wrongly from replayed experience, but "
            "`train.replay` is set. Name one algorithm's config only, or set `train.replay = None`."
        )
    with blamed("Building the replay buffer"):
        options = {"seed": settings.seed} | ({"window": window} if window else {})
        buffer = settings.replay(with_costs(agent.collect_data_spec, cost_keys(settings)), batch_size, **options)
    if settings.limits and buffer.window < 2:
        raise UsageError("A step's cost shows in the frame after it, so limits need windows of at least 2 frames.")
    # `sample_size` counts the steps that are trained on, and a recurrent agent finds several in each window.
    windows = buffer.sample_size
    if (trained := getattr(learner, "trained_steps", 1)) > 1:
        tasks = len(team_of(agent.collect_policy).tasks) or 1
        windows = math.ceil(max(windows / trained, min(windows, _FEWEST_WINDOWS)) / tasks) * tasks
    return Replaying(buffer, settings.updates_per_step, settings.initial_steps, windows)
