"""`train`: starting a run, or resuming one."""

import contextlib
import dataclasses
import functools
import inspect
import logging
from collections.abc import Callable, Iterator
from typing import ParamSpec

import gin

from tf_marl import compilation
from tf_marl._errors import NonFiniteError, UsageError
from tf_marl._runtime import gin_turns
from tf_marl._runtime.code_cache import SESSION
from tf_marl._runtime.executables import free_earlier_runs
from tf_marl._runtime.gin_exceptions import with_original_exceptions
from tf_marl.agents import Agent
from tf_marl.config import gin_bindings
from tf_marl.config.stored_config import Record
from tf_marl.config.unread_bindings import Calls
from tf_marl.data.feeds import fill
from tf_marl.environments import WorkerError
from tf_marl.environments.making.user_errors import blamed, raised_in_environment
from tf_marl.environments.survey.reuse import surveying_once
from tf_marl.evaluation.limits import require_limits_met
from tf_marl.policies.script import scripts_errors
from tf_marl.runs import run_config
from tf_marl.runs.directory import RunDirectory
from tf_marl.runs.loading import serves_last, take_served_weights
from tf_marl.runs.warm_start import has_batch_normalized_critic, warm_start
from tf_marl.seats.assignment import learns_from_log
from tf_marl.serving.team_json import team_to_json
from tf_marl.settings import or_default
from tf_marl.training._assembly import Assembly, assemble
from tf_marl.training._callbacks import Run
from tf_marl.training._check_bindings import check_bindings
from tf_marl.training._checkpointer import Checkpointer
from tf_marl.training._loop import Loop
from tf_marl.training._periodic_evaluation import PeriodicEvaluation
from tf_marl.training._settings import RunSettings, as_dict, normalized, validate
from tf_marl.training._signals import StopRequest
from tf_marl.training._standard_callbacks import add_callbacks

_LOG = logging.getLogger("tf_marl")
_Fields = ParamSpec("_Fields")


def _taking_fields_of(
    kind: Callable[_Fields, RunSettings],
) -> Callable[[Callable[[RunSettings], Agent]], Callable[_Fields, Agent]]:
    """Gives a function of the settings their fields as its own parameters, for callers and for gin."""

    def decorate(function: Callable[[RunSettings], Agent]) -> Callable[_Fields, Agent]:
        def call(*args: _Fields.args, **kwargs: _Fields.kwargs) -> Agent:
            return function(kind(*args, **kwargs))

        call.__name__, call.__qualname__, call.__doc__ = function.__name__, function.__qualname__, function.__doc__
        vars(call)["__signature__"] = inspect.signature(kind).replace(return_annotation=Agent)
        return call

    return decorate


@gin_turns.turn()
@with_original_exceptions
@gin.configurable(module="tf_marl.training")
@_taking_fields_of(RunSettings)
def train(settings: RunSettings) -> Agent:
    """Trains an agent, or resumes the run in `root_dir`, and exports its best policy.

    Its arguments are the fields of `RunSettings`. On Ctrl-C, SIGTERM or an exception it saves a checkpoint, and then
    raises `KeyboardInterrupt`, `SystemExit` or that exception.

    Returns:
      The agent, with its latest weights.

    Raises:
      UsageError: A bad config, environment or directory. A new run has written nothing then.
      NonFiniteError: The environment or training gave a NaN or an infinity.
      LimitError: The run is finished, but no policy that it found meets its limits.
    """
    settings = normalized(settings)
    free_earlier_runs()
    directory = RunDirectory(settings.root_dir)
    earlier_calls = Calls.so_far()  # Such as those that made the arguments.
    from_gin = run_config.arguments_from_gin()
    with gin_bindings.sandbox(), contextlib.ExitStack() as stack:
        record = run_config.chosen(as_dict(settings), inspect.signature(RunSettings), from_gin)
        stack.callback(record.note_end_of_run)
        agent = (_resume if directory.exists else _start)(settings, directory, record, earlier_calls, stack)
    require_limits_met(directory.policy)
    return agent


def _start(
    settings: RunSettings, directory: RunDirectory, record: Record, calls: Calls, stack: contextlib.ExitStack
) -> Agent:
    """Trains a new run. It writes its directory only once the first iteration has worked."""
    directory.require_unused()
    settings, parts, loop, _ = _build(settings, directory, stack)

    @functools.cache
    def claim_directory() -> None:
        stack.enter_context(directory.locked())
        directory.require_unused()

    if settings.callbacks:  # They may write into it from their first hook on.
        claim_directory()

    @contextlib.contextmanager
    def first_iteration() -> Iterator[None]:
        with _reported_as_config_error(settings):
            yield
        SESSION.keep()
        unread = check_bindings(settings, parts.env, parts.iteration.agent, directory, record, calls | Calls.so_far())
        claim_directory()
        directory.create(
            team_to_json(parts.env.team),
            run_config.pinned(record, unread, parts.concluded).text(),
            parts.fixed.copy_into,
        )
        run_config.note_code(directory, record, settings.env)
        if parts.log:
            directory.note_log(parts.log_digests)

    return _train(settings, parts, loop, first_iteration())


def _resume(
    settings: RunSettings, directory: RunDirectory, given: Record, calls: Calls, stack: contextlib.ExitStack
) -> Agent:
    """Goes on with the run in `directory`, under the config that it began with."""
    directory.manifest()
    stack.enter_context(directory.locked())
    record = run_config.continued(directory, given)
    settings = RunSettings(**run_config.put_in_force(record, given, as_dict(settings)))
    settings, parts, loop, checkpointer = _build(settings, directory, stack)
    checkpointer.restore()
    run = loop.run
    run_config.note_changes(directory, record, settings.steps, run.env_steps)
    if run.is_finished and directory.exported_steps() == run.env_steps:
        _LOG.info("The run in %s is finished, at %s steps. Raise --steps to go on.", run.root_dir, f"{run.env_steps:,}")
        if serves_last(directory):
            take_served_weights(directory, run.agent.policy)
        return run.agent
    if run.env_steps and not run.is_finished:
        _LOG.info("Resuming the run in %s at %s steps.", run.root_dir, f"{run.env_steps:,}")
    directory.upgrade()

    @contextlib.contextmanager
    def first_iteration() -> Iterator[None]:
        yield
        SESSION.keep()
        check_bindings(settings, parts.env, parts.iteration.agent, directory, record, calls | Calls.so_far())
        run_config.note_code(directory, record, settings.env)
        if parts.log:
            directory.note_log(parts.log_digests)

    return _train(settings, parts, loop, first_iteration())


def _build(
    settings: RunSettings, directory: RunDirectory, stack: contextlib.ExitStack
) -> tuple[RunSettings, Assembly, Loop, Checkpointer]:
    """Returns the settings with gin's in place of those left out, and the objects of a run at step 0."""
    validate(settings)
    settings = dataclasses.replace(settings, evaluation=or_default(settings.evaluation, PeriodicEvaluation))
    stack.enter_context(compilation.mode(settings.mode))
    stack.enter_context(scripts_errors())
    stack.enter_context(surveying_once())
    parts = assemble(settings, directory, stack)
    run = Run(directory.root, parts.iteration.agent, parts.copies, settings.steps)
    loop = Loop(run, parts.iteration, directory.metrics)
    return settings, parts, loop, add_callbacks(loop, settings, parts, directory, stack)


def _train(
    settings: RunSettings, parts: Assembly, loop: Loop, first_iteration: contextlib.AbstractContextManager[None]
) -> Agent:
    if not loop.run.iterations:
        _initialize(settings, parts)
    if not loop.run.is_finished:
        _require_updates(settings, parts)
        if settings.mode != "eager":
            _LOG.info("Compiling the first iteration, which takes some seconds.")
    with StopRequest() as stop:
        loop.train(stop.has_come, first_iteration)
    return loop.run.agent


def _initialize(settings: RunSettings, parts: Assembly) -> None:
    """Gives a run that has not trained yet its parent's weights, and its replay the log."""
    agent = parts.iteration.agent
    if settings.init_from:
        steps = settings.critic_steps
        if not warm_start(agent, settings.init_from):
            steps = min(steps, settings.steps // 10) if has_batch_normalized_critic(agent) else 0
        parts.iteration._critic_steps = steps
        if steps:
            _LOG.info("The policy waits for its critic for %s steps. `train.critic_steps` sets that.", f"{steps:,}")
    if parts.log and parts.replaying and not learns_from_log(agent):
        fill(parts.replaying[0].buffer, parts.log, parts.env.team, agent.collect_policy)


def _require_updates(settings: RunSettings, parts: Assembly) -> None:
    """Refuses a run that would end before its policy begins to learn."""
    waits = {"initial_steps": max((x.initial_steps for x in parts.replaying), default=0)}
    for name, steps in (waits | {"critic_steps": parts.iteration._critic_steps}).items():
        if settings.steps <= steps:
            raise UsageError(
                f"The run would end at {settings.steps:,} steps, and its policy learns only after `train.{name}`, "
                f"which is {steps:,}. Raise --steps, or lower `train.{name}` in a new run."
            )


@contextlib.contextmanager
def _reported_as_config_error(settings: RunSettings) -> Iterator[None]:
    """Reports what fails in the first iteration, which traces the user's code, as a mistake in the config."""
    try:
        with contextlib.nullcontext() if settings.mode == "eager" else blamed("The first iteration"), scripts_errors():
            yield
    except UsageError as error:
        cause = error.__cause__
        if cause and (isinstance(cause, NonFiniteError | WorkerError) or raised_in_environment(cause)):
            raise cause from cause.__cause__
        raise
