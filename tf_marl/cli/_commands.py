"""What each command does. The library loads on first use, so `configs` needs no TensorFlow."""

import argparse
import contextlib
import functools
import sys
from collections.abc import Callable

import tf_marl
from tf_marl import training
from tf_marl.cli._output import redirected
from tf_marl.cli._seeds import configured_seed, train_seeds


def train(arguments: argparse.Namespace) -> None:
    flags = {name: getattr(arguments, name) for name in ("env", "steps", "seed", "workers", "ray", "init_from", "data")}
    if arguments.seeds:
        seed = flags.pop("seed")
        first = configured_seed(arguments.configs, arguments.gin_param) if seed is None else seed
        words = [f"--{name}={value}" for name, value in flags.items() if value is not None]
        words += [*(f"--gin_param={binding}" for binding in arguments.gin_param), *arguments.configs]
        return train_seeds(words, arguments.root_dir, range(first, first + arguments.seeds))
    overrides = [f"tf_marl.training.train.{name} = {value!r}" for name, value in flags.items() if value is not None]
    with training.configured(*arguments.configs, bindings=[*arguments.gin_param, *overrides]):
        training.train(arguments.root_dir)


def evaluate(arguments: argparse.Namespace) -> None:
    # What an environment prints, from Python or from C, stays out of the result.
    with redirected(1, to=2), contextlib.redirect_stdout(sys.stderr):
        from tf_marl.evaluation._evaluator import sampling
        from tf_marl.training import _trained

        policy = _trained.latest_policy(arguments.root_dir)
        policy = sampling(policy) if arguments.sample else policy
        opened = functools.partial(
            _trained.environment, arguments.root_dir, arguments.env, bindings=arguments.gin_param
        )
        if arguments.video:
            with opened(copies=1, render=True) as env:
                tf_marl.evaluation.record_video(policy, env, arguments.video, arguments.seed)
        with opened(copies=arguments.episodes, render=False) as env:
            baselines = not arguments.no_baselines
            result = tf_marl.evaluation.evaluate(policy, env, arguments.episodes, arguments.seed, baselines=baselines)
    print(result.to_json() if arguments.json else result)


def export(arguments: argparse.Namespace) -> None:
    from tf_marl.training._directory import RunDirectory

    RunDirectory(arguments.root_dir).require_exportable_to(arguments.out, whole_team=arguments.agent is None)
    policy = training.load_policy(arguments.root_dir)
    tf_marl.serving.export(policy, arguments.out, agent=arguments.agent, format=arguments.format)
    print(f"Wrote {arguments.out}")


def record(arguments: argparse.Namespace) -> None:
    with _configured_for_env(arguments):
        given = arguments.source, arguments.env, arguments.out, arguments.episodes
        steps = training.record(*given, sample=arguments.sample, seed=arguments.seed)
    print(f"Wrote {steps:,} steps to {arguments.out}")


def check_env(arguments: argparse.Namespace) -> None:
    with _configured_for_env(arguments):
        report = tf_marl.environments.check(arguments.env)
    print(report)
    if report.faults:
        raise tf_marl.UsageError(f"{arguments.env} has faults that would spoil training.")


def plot(arguments: argparse.Namespace) -> None:
    options = {name: getattr(arguments, name) for name in ("per_task", "smooth", "title")}
    options |= {"metric": arguments.metric} if arguments.metric else {}
    tf_marl.evaluation.plot(arguments.root_dirs, arguments.out, labels=arguments.label, **options)
    print(f"Wrote {arguments.out}")


def compare(arguments: argparse.Namespace) -> None:
    options = {"labels": arguments.label, "steps": arguments.steps}
    print(tf_marl.evaluation.compare(arguments.root_dirs, arguments.metric, **options).table(arguments.format))


def configs(arguments: argparse.Namespace) -> None:
    summaries = training.shipped_configs()
    width = max(map(len, summaries))
    print("\n".join(f"{name:{width}}  {summary}" for name, summary in summaries.items()))


def _configured_for_env(arguments: argparse.Namespace) -> contextlib.AbstractContextManager[None]:
    # As `train.env`, its module is imported before the bindings are looked up.
    return training.configured(bindings=[*arguments.gin_param, f"tf_marl.training.train.env = {arguments.env!r}"])


COMMANDS: dict[str, Callable[[argparse.Namespace], None]] = {
    command.__name__.replace("_", "-"): command
    for command in (train, evaluate, export, record, check_env, plot, compare, configs)
}
