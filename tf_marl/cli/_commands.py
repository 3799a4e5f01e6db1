"""What each command does. The library loads on first use, so `configs` needs no TensorFlow."""

import argparse
import contextlib
import sys
from collections.abc import Callable

import tf_marl
from tf_marl import training
from tf_marl.cli._output import redirected


def train(arguments: argparse.Namespace) -> None:
    flags = {name: getattr(arguments, name) for name in ("env", "steps", "seed", "workers", "ray")}
    overrides = [f"tf_marl.training.train.{name} = {value!r}" for name, value in flags.items() if value is not None]
    with training.configured(*arguments.configs, bindings=[*arguments.gin_param, *overrides]):
        training.train(arguments.root_dir)


def evaluate(arguments: argparse.Namespace) -> None:
    # What an environment prints, from Python or from C, stays out of the result.
    with redirected(1, to=2), contextlib.redirect_stdout(sys.stderr):
        from tf_marl.training import _trained

        policy = _trained.latest_policy(arguments.root_dir)
        if arguments.video:
            with _trained.environment(arguments.root_dir, arguments.env, 1, render=True) as env:
                tf_marl.evaluation.record_video(policy, env, arguments.video)
        with _trained.environment(arguments.root_dir, arguments.env, arguments.episodes, render=False) as env:
            result = tf_marl.evaluation.evaluate(policy, env, arguments.episodes)
    print(result.to_json() if arguments.json else result)


def export(arguments: argparse.Namespace) -> None:
    policy = training.load_policy(arguments.root_dir)
    tf_marl.serving.export(policy, arguments.out, agent=arguments.agent, format=arguments.format)
    print(f"Wrote {arguments.out}")


def check_env(arguments: argparse.Namespace) -> None:
    report = tf_marl.environments.check(arguments.env)
    print(report)
    if report.faults:
        raise tf_marl.UsageError(f"{arguments.env} has faults that would spoil training.")


def plot(arguments: argparse.Namespace) -> None:
    tf_marl.evaluation.plot(arguments.root_dirs, arguments.out)
    print(f"Wrote {arguments.out}")


def configs(arguments: argparse.Namespace) -> None:
    summaries = training.shipped_configs()
    width = max(map(len, summaries))
    print("\n".join(f"{name:{width}}  {summary}" for name, summary in summaries.items()))


COMMANDS: dict[str, Callable[[argparse.Namespace], None]] = {
    command.__name__.replace("_", "-"): command for command in (train, evaluate, export, check_env, plot, configs)
}
