"""`train`: from a config to a run directory."""

import contextlib
import dataclasses
import functools
import inspect
import logging
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import gin

from tf_marl import compilation, rng
from tf_marl._errors import NonFiniteError, UsageError, require_local
from tf_marl._migrations.history import in_format_1
from tf_marl._runtime import gin_state
from tf_marl._runtime.code_cache import SESSION
from tf_marl.agents import Agent
from tf_marl.config import gin_bindings, gin_scopes, unread_bindings
from tf_marl.config.gin_files import PathLike
from tf_marl.config.stored_config import Record
from tf_marl.config.unread_bindings import Calls
from tf_marl.data.feeds import fill
from tf_marl.environments import Environment, WorkerError
from tf_marl.environments.making.factory import MakeEnv
from tf_marl.environments.making.user_errors import blamed, raised_in_environment
from tf_marl.networks._team_networks import seeded_initializers
from tf_marl.policies._script import scripts_errors
from tf_marl.replay import ReplayBuffer
from tf_marl.runs import run_config
from tf_marl.runs.checkpoints import Checkpointing
from tf_marl.runs.directory import RunDirectory
from tf_marl.runs.players import FixedSeats, absolute, by_agent
from tf_marl.runs.run_config import HORIZON
from tf_marl.seats.assignment import learns_from_log
from tf_marl.seats.fixed import fixed_policies
from tf_marl.seats.league import Opponents, Venue
from tf_marl.seats.lineup import Lineup
from tf_marl.seats.population import Population
from tf_marl.seats.referee import Referee
from tf_marl.serving._team_json import read_team, team_to_json
from tf_marl.settings import or_default
from tf_marl.teams import Team
from tf_marl.training import _plan_warnings
from tf_marl.training._best import BestPolicy, PeriodicEvaluation
from tf_marl.training._iteration import Iteration
from tf_marl.training._loop import Loop
from tf_marl.training._plan import Plan
from tf_marl.training._stopping import StopRequest

_LOG = logging.getLogger("tf_marl")
_WHOLE_NUMBERS = "steps", "num_envs", "rollout_steps", "initial_steps", "seed", "critic_steps"


@in_format_1("tf_marl.training.train", pack_groups=False, seats=False)
@gin.configurable(module="tf_marl.training")
def train(
    root_dir: PathLike,
    agent: Callable[..., Agent] | None = None,
    env: MakeEnv | None = None,
    steps: int = 1_000_000,
    num_envs: int = 32,
    rollout_steps: int = 32,
    replay: Callable[..., ReplayBuffer] | None = None,
    updates_per_step: float = 0.25,
    initial_steps: int = 0,
    seed: int = 0,
    workers: int = 0,
    ray: str | None = None,
    mode: compilation.Mode = "auto",
    checkpointing: Checkpointing | None = None,
    evaluation: PeriodicEvaluation | None = None,
    iteration: Callable[..., Iteration] | None = None,
    data: PathLike | None = None,
    init_from: PathLike | None = None,
    critic_steps: int = 20_000,
    pack_groups: bool = True,
    seats: Mapping[str, str | Sequence[str]] | bool = True,
    fixed: Mapping[str, Any] | None = None,
    opponents: Opponents | None = None,
) -> Agent:
    """Trains an agent, or resumes the run in `root_dir`, and exports its policy.

    On Ctrl-C or SIGTERM it saves a checkpoint, and then raises `KeyboardInterrupt` or `SystemExit`.

    Args:
      root_dir: The run directory.
      agent: A class or a factory, called as `agent(time_step_spec, action_spec)`, with `seed=` if it takes one.
      env: Anything that `environments.load` takes, such as "module:callable".
      steps: The total of environment steps. The run ends with the first iteration that reaches it.
      num_envs: The number of copies of the environment.
      rollout_steps: The moves of each copy in an iteration.
      replay: For an off-policy agent, the class or a factory of its buffer.
      updates_per_step: With `replay`, the updates for each environment step. Fractions carry over.
      initial_steps: With `replay`, the environment steps before the first update.
      seed: All randomness derives from it.
      workers: The processes that step a Python environment, or with `ray` the number of collectors.
      ray: The address of a Ray cluster to collect on.
      mode: `"auto"`, `"xla"`, `"graph"`, or for debugging `"eager"`, as in `compilation.mode`.
      checkpointing: When to save.
      evaluation: When to evaluate, and keep the best policy.
      iteration: A subclass of `Iteration`, or a factory of one, to run in its place.
      data: A log. `Bc` learns from it alone, and then needs no `env`. With `replay`, the buffer starts with it.
      init_from: A run whose weights and normalisers this one starts from, as far as they fit.
      critic_steps: After `init_from`, the steps for which the policy waits if its critic starts afresh.
      pack_groups: Whether, with more than five groups, unlike agents are padded to the same spaces and compiled as one
        group, which starts far sooner. The result is then an agent that holds the algorithm in `learners["team"]`.
      seats: Whether an agent or a group whose name is a gin scope, as in `prey/train.agent`, has a seat with an agent
        of its own. A dict also gives seats other names, as `{"prey": ["agent_0", "agent_1"]}` does.
      fixed: By the name of an agent, a group or a seat, who plays it and does not learn: `"random"`, a run directory,
        an export, a `Policy`, or a function or its name. That is called as `function(agent, observation)`.
      opponents: `SelfPlay()` or `Psro()`, for the agent to play against its own past.

    Returns:
      The trained agent.

    Raises:
      UsageError: A bad config, environment or directory. A new run has written nothing then.
      NonFiniteError: The environment or training gave a NaN or an infinity.
    """
    arguments = dict(locals())
    for name in _WHOLE_NUMBERS:
        if isinstance(arguments[name], float) and arguments[name].is_integer():
            arguments[name] = int(arguments[name])
    for name in "data", "init_from":
        if (path := arguments[name]) is not None:
            if not isinstance(path, str | os.PathLike):
                raise UsageError(f"`{name}` must be a path, got {path!r}.")
            require_local(path)
            arguments[name] = str(Path(path).expanduser().resolve())  # So that a resume finds it from anywhere.
    arguments["fixed"] = fixed and absolute(fixed)
    directory = RunDirectory(root_dir)
    earlier_calls = Calls.so_far()  # Such as those that made the arguments.
    with gin_bindings.sandbox(), contextlib.ExitStack() as stack:
        record = run_config.chosen(arguments, inspect.signature(train))
        if resumes := directory.exists:
            directory.manifest()
            stack.enter_context(directory.locked())
            given, record = record, run_config.continued(directory, record)
            arguments = run_config.put_in_force(record, given, arguments)
        else:
            directory.require_unused()
        plan = Plan(**{field.name: arguments[field.name] for field in dataclasses.fields(Plan)})
        stack.enter_context(compilation.mode(plan.mode))
        evaluation = or_default(evaluation, PeriodicEvaluation)
        sources = FixedSeats(plan.fixed or {}, directory, stack)
        stack.enter_context(scripts_errors())
        trained, loaded, loop, buffer = _assemble(
            plan, sources, directory, or_default(checkpointing, Checkpointing), evaluation, stack
        )
        if resumes:
            loop.restore()
            run_config.note_changes(directory, record, plan.steps, loop.env_steps)
        if plan.init_from and not loop.iterations:
            loop.start_from(plan.init_from, plan.critic_steps)
        if plan.data and buffer and not (loop.iterations or learns_from_log(trained)):
            fill(buffer, plan.log, loaded.team, trained.collect_policy)

        stop = stack.enter_context(StopRequest())
        if trains := loop.env_steps < plan.steps:
            if loop.env_steps:
                _LOG.info("Resuming the run in %s at %s steps.", directory.root, f"{loop.env_steps:,}")
            if plan.mode != "eager":
                _LOG.info("Compiling the first iteration, which takes some seconds.")
            loop.iterate() if resumes else _first_iteration(loop, plan)
            SESSION.keep()
            unread = _review(plan, loaded.team, evaluation, directory, record, earlier_calls | Calls.so_far())
            _plan_warnings.warn_of_replay(plan, trained)
            _plan_warnings.warn_of_decay(plan.total_updates(loaded), unread, directory.config)
        if not resumes:
            stack.enter_context(directory.locked())
            directory.require_unused()
            text = run_config.pinned(record, unread).text()
            directory.create(team_to_json(loaded.team), text, sources.copy_into)
        if trains:
            run_config.note_code(directory, record, plan.env)
        loop.run(plan.steps, stop)
    return trained


def _assemble(
    plan: Plan,
    fixed: FixedSeats,
    directory: RunDirectory,
    checkpointing: Checkpointing,
    evaluation: PeriodicEvaluation,
    stack: contextlib.ExitStack,
) -> tuple[Agent, Environment, Loop, ReplayBuffer | None]:
    env = plan.environment(stack, 1 if plan.ray else plan.num_envs)
    if directory.exists and _spaces(read_team(directory.team)) != _spaces(env.team):
        raise UsageError(f"The environment has other agents, spaces or tasks than the ones in {directory.team}.")
    if HORIZON not in gin_state.bound():
        gin_state.bind({HORIZON: plan.total_updates(env)})
    agent = plan.casting.build(env.team, functools.partial(fixed_policies, env, fixed.sources))
    rollouts, saved = plan.rollouts(stack, env, agent)
    replaying = plan.replaying(agent, rollouts)
    by_seat = replaying.values() if isinstance(replaying, dict) else [replaying]
    buffers = {f"replay_{index}".removesuffix("_0"): own.buffer for index, own in enumerate(by_seat) if own}
    referee = _referee(plan, agent, env.team, rollouts.batch_size, list(buffers.values()), stack)
    saved |= {"agent": agent} | buffers | ({"referee": referee} if referee else {})
    best = None
    if evaluation.every_steps:
        if plan.env is None:
            raise UsageError("`PeriodicEvaluation` needs an environment to play in. Pass `--env`.")
        own_env = plan.environment(stack, min(plan.num_envs, evaluation.episodes))
        sources = by_agent(fixed.sources, plan.seats)
        best = BestPolicy(evaluation, agent, own_env, plan.seed, directory.best_policy, sources)
    with blamed("Building the iteration"), seeded_initializers(rng.as_seed(plan.seed, "iteration")):
        iteration = (plan.iteration or Iteration)(agent, rollouts, replaying)
    loop = Loop(directory, iteration, agent, env.team, saved, checkpointing, best)
    return agent, env, loop, buffers.get("replay")


def _referee(
    plan: Plan, agent: Agent, team: Team, batch_size: int, buffers: list[ReplayBuffer], stack: contextlib.ExitStack
) -> Referee | None:
    if isinstance(agent, Population):
        _LOG.info("The sides are %s.", "; ".join(f"{name}: {', '.join(own)}" for name, own in agent.sides.items()))
        new_env = functools.partial(plan.environment, stack, plan.num_envs)
        return plan.opponents._league(agent, Venue(batch_size, new_env, buffers, plan.seed))
    return Referee(team, agent.sides, batch_size) if isinstance(agent, Lineup) else None


def _review(
    plan: Plan, team: Team, evaluation: PeriodicEvaluation, directory: RunDirectory, record: Record, calls: Calls
) -> Collection[gin_state.Key]:
    """Warns of the bindings that have had no effect by the end of an iteration, and returns them."""
    remote = bool(plan.workers or plan.ray)
    if not directory.exists:
        unread_bindings.require_entered_scopes(calls, remote, gin_scopes.aliases(team) if plan.seats else ())
    keys = [key for key in gin_state.bound() | record.chosen if key not in record.pins and key != HORIZON]
    reasons = unread_bindings.unread(
        keys, calls, remote, _plan_warnings.idle_settings(plan, evaluation, directory.root)
    )
    unread_bindings.warn(reasons)
    return reasons


def _first_iteration(loop: Loop, plan: Plan) -> None:
    """It traces the user's code, and so finds the last faults in a config."""
    try:
        with contextlib.nullcontext() if plan.mode == "eager" else blamed("The first iteration"), scripts_errors():
            loop.iterate()
    except UsageError as error:
        if (cause := error.__cause__) and (
            isinstance(cause, NonFiniteError | WorkerError) or raised_in_environment(cause)
        ):
            raise cause from cause.__cause__
        raise


def _spaces(team: Team) -> str:
    """An environment may have come to say where its entities lie. If that changes a network, its checkpoint tells."""
    groups = {name: dataclasses.replace(group, entities=()) for name, group in team.groups.items()}
    return team_to_json(dataclasses.replace(team, groups=groups))
