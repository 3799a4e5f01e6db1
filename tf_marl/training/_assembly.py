"""Builds the environment, the agent and the iteration that a run's settings describe."""

import contextlib
import dataclasses
import functools
import logging
import math
from typing import Any

from tf_marl import environments, rng
from tf_marl._errors import UsageError
from tf_marl._runtime.memory import require_memory
from tf_marl.agents import Agent, Bc, Coma, Happo, Hatrpo, Mat
from tf_marl.agents.opposition import EVENTS_IN_RANDOM_PLAY, RewardHistory, require_partners
from tf_marl.config import gin_scopes
from tf_marl.data.log_file import LogFile
from tf_marl.data.spaces import implied_team
from tf_marl.distributed import RayDriver
from tf_marl.drivers import Driver
from tf_marl.drivers.python_rollouts import PythonRollouts
from tf_marl.environments.batching.adapted import Adapted
from tf_marl.environments.batching.inspector import Inspector
from tf_marl.environments.making.user_errors import blamed
from tf_marl.evaluation import Evaluator
from tf_marl.networks.team_networks import seeded_initializers
from tf_marl.policies.introspection import team_of
from tf_marl.replay import ReplayBuffer, frame_bytes
from tf_marl.runs import safe_files
from tf_marl.runs.directory import RunDirectory
from tf_marl.runs.players import FixedSeats, by_agent
from tf_marl.runs.warm_start import can_share_learner
from tf_marl.seats.assignment import learns_from_log
from tf_marl.seats.composite import learners_of, separate_learners
from tf_marl.seats.fixed import Source, runs_scripts, scripts_of
from tf_marl.seats.league import League, RunResources
from tf_marl.seats.psro import Psro
from tf_marl.seats.scoreboard import Scoreboard
from tf_marl.seats.sides import RANDOM_STEPS, Sides, assumed_partners, described, found_sides, random_play
from tf_marl.serving.interface import require_exportable
from tf_marl.serving.team_json import read_team, team_to_json
from tf_marl.specs import without_soft_bounds
from tf_marl.teams import Team, with_costs
from tf_marl.training._callbacks import Callback
from tf_marl.training._curriculum import TrainingEnvironment
from tf_marl.training._iteration import Iteration, Rollouts
from tf_marl.training._offline.held_out import HeldOut
from tf_marl.training._offline.rollouts import log_rollouts
from tf_marl.training._opponents import Matches, PartnerCheck
from tf_marl.training._remote_policy import RemotePolicy
from tf_marl.training._schedules import ScheduleClock, bind_horizon
from tf_marl.training._settings import RunSettings, cost_keys, seat_assignment
from tf_marl.training._updates import Replaying

_LOG = logging.getLogger("tf_marl")
_FEWEST_WINDOWS = 16


@dataclasses.dataclass(frozen=True)
class Assembly:
    """The objects of a run: its environment, its iteration, its fixed players and so on.

    Attributes:
      env: The environment. With Ray it is one local copy, and with a log alone it only describes the team.
      copies: All those that the run trains in, as callbacks see them.
      iteration: It holds the agent and the source of experience.
      fixed: The players of the fixed seats.
      log: The file of `train.data`.
      log_digests: Its checksums, from when it was read.
      held_out: What judges the policy by episodes of the log, if it learns from that alone.
      replaying: How each learner that replays does so.
      scoreboard: What keeps the score, in a run with seats or sides. In self-play and PSRO it is a `League`.
      opposed_sides: The agents of each opposed side that learns. It is empty if all learners pull together.
      concluded: The arguments of `train` that a new run has worked out, by name, for its config.
      callbacks: Those that the seats, the sides and the schedules need, by name.
      saved: What a checkpoint holds, by name.
    """

    env: environments.Environment
    copies: TrainingEnvironment
    iteration: Iteration
    fixed: FixedSeats
    log: LogFile | None
    log_digests: dict[str, str]
    held_out: HeldOut | None
    replaying: list[Replaying]
    scoreboard: Scoreboard | None
    opposed_sides: Sides
    concluded: dict[str, Any]
    callbacks: dict[str, Callback]
    saved: dict[str, Any]


def assemble(settings: RunSettings, directory: RunDirectory, stack: contextlib.ExitStack) -> Assembly:
    """Builds what `settings` describe, with fresh weights. `stack` closes the environments."""
    fixed = FixedSeats(settings.fixed or {}, directory, stack)
    log = LogFile(settings.data, cost_keys(settings)) if settings.data else None
    log_digests = safe_files.digests_of(log.path) if log else {}
    if log:
        directory.require_same_log(log.path, log_digests)
    if log and settings.env is None:
        env = environments.Environment(implied_team(log), settings.num_envs)
    else:
        random_steps = RANDOM_STEPS if not directory.exists and seat_assignment(settings).needs_sides() else 0
        env = open_environment(settings, stack, 1 if settings.ray else settings.num_envs, random_steps)
    if directory.exists and _spaces(read_team(directory.team)) != _spaces(env.team):
        raise UsageError(f"The environment has other agents, spaces or tasks than the ones in {directory.team}.")
    horizon = bind_horizon(settings, env)
    concluded, history = ({}, RewardHistory(env.team)) if directory.exists else _infer_settings(settings, env)
    settings = dataclasses.replace(settings, **concluded)
    agent = seat_assignment(settings).build(env.team, fixed.sources, runs_scripts(env))
    partners, (pairs, found) = assumed_partners(agent), history.opposition(EVENTS_IN_RANDOM_PLAY)
    require_partners(env.team, pairs & partners, found)
    if sides := seat_assignment(settings).opposed_sides(env.team):
        _LOG.info("The sides are %s.", described(sides))
    _require_fitting_data(settings, agent)
    if log and learns_from_log(agent):
        rollouts, saved, held_out = log_rollouts(settings, log, env.team, agent)
    else:
        (rollouts, saved), held_out = _rollouts(settings, stack, env, agent, fixed), None
    rollouts = dataclasses.replace(rollouts, _costs=cost_keys(settings))
    replaying = _replaying_by_seat(settings, agent, rollouts)
    each = list(replaying.values()) if isinstance(replaying, dict) else [replaying]
    if isinstance(env, Adapted):
        env.is_replayed = any(each)
    buffers = {f"replay_{index}".removesuffix("_0"): own.buffer for index, own in enumerate(each) if own}
    scoreboard = _scoreboard(settings, stack, agent, rollouts, list(buffers.values()), fixed)
    # An on-policy agent needs its own present weights, and a score is put down to the present opponents.
    if not (settings.collect_ahead and all(each) and scoreboard is None):
        rollouts = dataclasses.replace(rollouts, _overlap_with=None)
    with blamed("Building the iteration"), seeded_initializers(rng.as_seed(settings.seed, "iteration")):
        iteration = (settings.iteration or Iteration)(agent, rollouts, replaying)
    saved |= {"agent": agent, **buffers, "iteration": iteration.variables}
    callbacks: dict[str, Callback] = {}
    if scoreboard:
        saved["referee"], callbacks["matches"] = scoreboard, Matches(scoreboard, iteration)
    if partners.any():
        history.is_early = not (settings.init_from or learns_from_log(agent))
        callbacks["partners"] = PartnerCheck(iteration, partners, history, continues=not learns_from_log(agent))
    replays = list(filter(None, each))
    if horizon:
        league, waiting = scoreboard if isinstance(scoreboard, League) else None, [x.initial_steps for x in replays]
        callbacks["schedules"] = ScheduleClock(horizon, settings, league, max(waiting, default=0))
    copies = TrainingEnvironment(saved.get("collectors", env), env.team)
    return Assembly(
        env,
        copies,
        iteration,
        fixed,
        log,
        log_digests,
        held_out,
        replays,
        scoreboard,
        sides,
        concluded,
        callbacks,
        saved,
    )


def _infer_settings(settings: RunSettings, env: environments.Environment) -> tuple[dict[str, Any], RewardHistory]:
    """Returns the settings that a new run works out for itself, and the rewards of its random play."""
    concluded: dict[str, Any] = {}
    history = RewardHistory(env.team)
    if settings.env is not None and seat_assignment(settings).needs_sides(env.team):
        history = random_play(env)
        if sides := found_sides(env.team, history.opposition(EVENTS_IN_RANDOM_PLAY)):
            concluded["sides"] = sides
    if settings.init_from and settings.opponents and settings.share_learner is None:
        concluded["share_learner"] = can_share_learner(settings.init_from, settings.opponents)
    return concluded, history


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
    if _spaces(env.team) != _spaces(team):
        raise UsageError(
            "With `PeriodicEvaluation.env` or `.arguments`, the environment has other agents, spaces or tasks than in "
            "training, so the policy cannot play it. `tf-marl check-env` shows those of each."
        )
    return env


def _rollouts(
    settings: RunSettings,
    stack: contextlib.ExitStack,
    env: environments.Environment,
    agent: Agent,
    fixed: FixedSeats,
) -> tuple[Rollouts, dict[str, Any]]:
    """Returns the source of experience, and what a checkpoint holds of it."""
    assignment = seat_assignment(settings)
    scripts = scripts_of(fixed.sources, assignment.agents_by_seat(env.team)) if runs_scripts(env) else {}
    if settings.ray and settings.env is not None:
        copy = RemotePolicy.of(assignment, fixed, runs_scripts(env))
        arguments = settings.ray, settings.env, agent.collect_policy, copy, settings.num_envs, settings.rollout_steps
        options: dict[str, Any] = {"scripts": scripts, "costs": cost_keys(settings), "mode": settings.mode}
        remote = stack.enter_context(RayDriver(*arguments, collectors=settings.workers, seed=settings.seed, **options))
        rollouts = Rollouts(remote.run, False, env.team, remote.batch_size, settings.rollout_steps, remote.info)
        return rollouts, {"collectors": remote}
    if runs_scripts(env):
        env.script(scripts)
    with blamed("Starting the environment"):
        driver = Driver(env, agent.collect_policy, settings.rollout_steps, settings.seed)
    native = isinstance(env, environments.NativeEnvironment)
    rollouts = Rollouts(driver.run, native, env.team, env.batch_size, settings.rollout_steps, driver.info)
    if isinstance(driver._rollouts, PythonRollouts):
        rollouts = dataclasses.replace(rollouts, _overlap_with=driver._rollouts.overlap_with)
    if native and env._strict and (inspector := Inspector(env.team, env.batch_size)).can_spoil:
        rollouts = dataclasses.replace(rollouts, _verify=inspector.require_unspoilt)
    return rollouts, {"driver": driver}


def _require_fitting_data(settings: RunSettings, agent: Agent) -> None:
    frames, name = settings.num_envs * (settings.rollout_steps + 1), type(learners_of(agent)[0]).__name__
    require_memory(
        "With `num_envs` and `rollout_steps`, a rollout", frames, frame_bytes(agent.collect_data_spec), "frames"
    )
    if learns_from_log(agent) and not settings.data:
        raise UsageError(f"{name} learns from a log. Name one with `--data`. `tf-marl record` writes them.")
    if learns_from_log(agent) and settings.ray:
        raise UsageError(f"{name} learns from a log, and so has nothing to collect with `--ray`.")
    if settings.limits and isinstance(learners_of(agent)[0], Bc):
        raise UsageError(f"{name} copies the log, whatever that costs. To keep a limit, train `offline`.")
    if settings.limits and isinstance(settings.opponents, Psro):
        raise UsageError("PSRO mixes policies by their returns, whatever they cost. To keep a limit, use `self_play`.")
    if not learns_from_log(agent) and settings.env is None:
        raise UsageError(f"{name} needs an environment. Pass `--env MODULE:CALLABLE`.")
    if settings.data and seat_assignment(settings).has_seats(team_of(agent.collect_policy)):
        raise UsageError("A log cannot feed a run with seats or opponents. Clone it, and use `--init_from`.")
    if settings.data and not (learns_from_log(agent) or settings.replay):
        raise UsageError(
            f"{name} learns from its own rollouts, and has no use for `--data`. Train `bc` or `offline` on the log, "
            "and start from that run with `--init_from`."
        )


def _replaying_by_seat(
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


def _scoreboard(
    settings: RunSettings,
    stack: contextlib.ExitStack,
    agent: Agent,
    rollouts: Rollouts,
    buffers: list[ReplayBuffer],
    fixed: FixedSeats,
) -> Scoreboard | None:
    def evaluator(player: Source, env: environments.Environment, episodes: int) -> Evaluator:
        return Evaluator(
            player, env, episodes, settings.seed, sample=False, fixed=by_agent(fixed.sources, settings.seats)
        )

    open_env = functools.partial(open_environment, settings, stack, settings.num_envs)
    resources = RunResources(agent, rollouts.batch_size, buffers, open_env, evaluator)
    return seat_assignment(settings).scoreboard(rollouts.team, resources)


def _spaces(team: Team) -> str:
    """Returns the team's spaces as JSON, without the entity layout and soft bounds, which a resume may change."""
    groups = {
        name: dataclasses.replace(group, observation=without_soft_bounds(group.observation), entities=())
        for name, group in team.groups.items()
    }
    return team_to_json(dataclasses.replace(team, groups=groups, state=without_soft_bounds(team.state)))
