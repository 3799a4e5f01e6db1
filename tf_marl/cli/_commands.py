"""What each command does. The library loads on first use, so `configs` needs no TensorFlow."""

import argparse
import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

import tf_marl
from tf_marl import training
from tf_marl.cli._environment import configured_for_env
from tf_marl.cli._output import redirected
from tf_marl.config import gin_files
from tf_marl.studies.seeds import configured_seed, train_seeds


def train(arguments: argparse.Namespace) -> None:
    flags = _settings(arguments) | ({"seed": None, "ray": None} if arguments.seeds else {})
    overrides = [f"tf_marl.training.train.{name} = {value!r}" for name, value in flags.items() if value is not None]
    if arguments.seeds:
        first = configured_seed(arguments.configs, arguments.gin_param) if arguments.seed is None else arguments.seed
        words = [f"--gin_param={binding}" for binding in (*arguments.gin_param, *overrides)]
        words += [*["--trust"] * arguments.trust, *arguments.configs]
        return train_seeds(words, arguments.root_dir, range(first, first + arguments.seeds), arguments.ray)
    with training.configured(*arguments.configs, bindings=[*arguments.gin_param, *overrides]):
        training.train(arguments.root_dir)


def tune(arguments: argparse.Namespace) -> None:
    options = {name: getattr(arguments, name) for name in ("root_dir", "trials", "search", "metric", "seeds", "trust")}
    options |= {name: value for name, value in _settings(arguments).items() if value is not None}
    result = tf_marl.studies.tune(*arguments.configs, bindings=arguments.gin_param, **options)
    print(f"\n{result}\nThey are in {result.config}, and search.png beside it shows which settings mattered.")


def _settings(arguments: argparse.Namespace) -> dict[str, Any]:
    """Returns the arguments of `train` that have an option, with `None` for those that were not given."""
    flags = {name: getattr(arguments, name) for name in ("env", "steps", "seed", "workers", "ray", "init_from", "data")}
    return flags | {"fixed": arguments.fixed or None, "track": arguments.track, "limits": _limits(arguments)}


def _limits(arguments: argparse.Namespace) -> dict[str, float] | None:
    """Returns the limits of `--limit` together with the configs' own, or `None` without that option."""
    if not arguments.limit:
        return None
    configured = gin_files.read(arguments.configs, arguments.gin_param).train_settings().get("limits") or {}
    if not (isinstance(configured, dict) and all(isinstance(x, int | float) for x in configured.values())):
        raise tf_marl.UsageError("For --limit to add to it, `train.limits` must be written as a dict of numbers.")
    return configured | arguments.limit


def evaluate(arguments: argparse.Namespace) -> None:
    with _only_the_result():
        from tf_marl.cli import _playing

        result = _playing.evaluation(arguments)
    print(result.to_json() if arguments.json else result)


def tournament(arguments: argparse.Namespace) -> None:
    with _only_the_result():
        from tf_marl.cli import _playing

        result = _playing.tournament(arguments)
    print(result.to_json() if arguments.json else result)


def export(arguments: argparse.Namespace) -> None:
    from tf_marl.cli import _exporting
    from tf_marl.evaluation.limits import breach
    from tf_marl.runs.directory import RunDirectory

    is_whole = not (arguments.agent or arguments.env or arguments.gin_param) and arguments.member is None
    is_as_served = is_whole and not (arguments.last or arguments.act)
    RunDirectory(arguments.root_dir).require_exportable_to(arguments.out, whole_team=is_as_served)
    policy = _exporting.exported_policy(arguments)
    options = {name: getattr(arguments, name) for name in ("agent", "format", "act")}
    origin = _exporting.provenance(arguments, is_whole)
    tf_marl.serving.export(policy, arguments.out, provenance=origin, **options)
    broken = breach(origin.get("limits", {}))
    print(f"Wrote {arguments.out}" + f". It {broken}." * bool(broken))


def record(arguments: argparse.Namespace) -> None:
    from tf_marl.cli import _playing

    steps = _playing.record(arguments)
    print(f"Wrote {steps:,} steps to {arguments.out}")


def check_env(arguments: argparse.Namespace) -> None:
    with configured_for_env(arguments):
        report = tf_marl.environments.check(arguments.env)
    print(report)
    if report.faults:
        raise tf_marl.UsageError(f"{arguments.env} has faults.")


def plot(arguments: argparse.Namespace) -> None:
    options = {name: getattr(arguments, name) for name in ("per_task", "smooth", "title", "ylabel")}
    options |= {"metric": arguments.metric} if arguments.metric else {}
    tf_marl.evaluation.plot(arguments.root_dirs, arguments.out, labels=arguments.label, **options)
    print(f"Wrote {arguments.out}")


def compare(arguments: argparse.Namespace) -> None:
    options = {"labels": arguments.label, "steps": arguments.steps}
    options |= {"metric": arguments.metric} if arguments.metric else {}
    print(tf_marl.evaluation.compare(arguments.root_dirs, **options).table(arguments.format))


def configs(arguments: argparse.Namespace) -> None:
    if arguments.name:
        return print(gin_files.shipped_text(arguments.name))
    summaries = training.shipped_configs()
    width = max(map(len, summaries))
    print("\n".join(f"{name:{width}}  {summary}" for name, summary in summaries.items()))


@contextlib.contextmanager
def _only_the_result() -> Iterator[None]:
    """Sends what Python or C prints in the block to stderr, so that stdout holds only the command's result."""
    with redirected(1, to=2), contextlib.redirect_stdout(sys.stderr):
        yield


COMMANDS: dict[str, Callable[[argparse.Namespace], None]] = {
    command.__name__.replace("_", "-"): command
    for command in (train, tune, evaluate, tournament, export, record, check_env, plot, compare, configs)
}
