"""The commands' arguments."""

import argparse
import decimal
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

from tf_marl import __version__
from tf_marl._errors import UsageError, require_choice, unknown


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}\nSee `{self.prog} --help`.")


def parse(argv: Sequence[str]) -> argparse.Namespace:
    parser, commands = build_parser()
    if argv and not argv[0].startswith("-"):
        require_choice("command", argv[0], commands)
        options = commands[argv[0]]._option_string_actions
        for word in argv[1 : argv.index("--") if "--" in argv else None]:
            if word.startswith("--") and word.partition("=")[0] not in options:
                raise unknown("option", word.partition("=")[0], options)
        # Intermixed, so that configs may also follow options.
        return commands[argv[0]].parse_intermixed_args(argv[1:], argparse.Namespace(command=argv[0]))
    return parser.parse_args(argv)


def build_parser() -> tuple[argparse.ArgumentParser, Mapping[str, argparse.ArgumentParser]]:
    """The program's parser, and that of each command."""
    parser = _Parser(prog="tf-marl", description="Multi-agent and multi-task reinforcement learning on TensorFlow.")
    parser.add_argument("--version", action="version", version=f"tf_marl {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> Callable[..., Any]:
        return commands.add_parser(name, help=summary, description=summary, allow_abbrev=False).add_argument

    env = {"metavar": "MODULE:CALLABLE", "type": _env_name}
    add = command("train", "Train an agent, or resume the run in --root_dir.")
    add("configs", nargs="+", metavar="CONFIG", help="a gin file or a shipped name; later ones override earlier ones")
    add("--root_dir", required=True, metavar="DIR", help="the run directory")
    add("--env", **env, help="makes a PettingZoo, Gymnasium or native environment, or a dict of tasks")
    add("--steps", type=_whole(1), metavar="N", help="the total of environment steps")
    add("--seed", type=_whole(0), metavar="N", help="all randomness derives from it")
    add("--workers", type=_whole(0), metavar="N", help="processes that step a Python environment, or Ray collectors")
    add("--ray", metavar="ADDRESS", help="collect on this Ray cluster")
    add("--gin_param", action="append", default=[], metavar="BINDING", help="such as 'Happo.epochs = 10'; repeatable")

    add = command("evaluate", "Play a run's policy, and report its returns.")
    add("root_dir", metavar="DIR", help="the run directory")
    add("--env", **env, help="play this one, and not the training environment")
    add("--episodes", type=_whole(1), default=100, metavar="N", help="how many to play (default: %(default)s)")
    add("--json", action="store_true", help="print JSON in place of a table")
    add("--video", metavar="FILE", help="also record an episode, such as play.mp4 or play.gif")

    add = command("export", "Write a run's policy for serving.")
    add("root_dir", metavar="DIR", help="the run directory")
    add("out", metavar="OUT", help="the SavedModel's directory, or the LiteRT file")
    add("--agent", metavar="NAME", help="only this agent, with its own inputs and weights")
    add("--format", choices=["saved_model", "tflite"], default="saved_model", help="(default: %(default)s)")

    add = command("check-env", "Play an environment at random, and name what would spoil training.")
    add("env", **env, help="as for train")

    add = command("plot", "Draw learning curves over seeds.")
    add("root_dirs", nargs="+", metavar="DIR", help="run directories")
    add("--out", required=True, metavar="FILE", help="such as curves.png")

    command("configs", "List the shipped configs.")

    return parser, commands.choices


def _whole(minimum: int) -> Callable[[str], int]:
    def parsed(text: str) -> int:
        try:
            number = decimal.Decimal(text)
            if minimum <= number < 2**64 and number == int(number):
                return int(number)
        except decimal.DecimalException:
            pass
        raise argparse.ArgumentTypeError(f"expected a whole number of at least {minimum}, got {text!r}")

    return parsed


def _env_name(text: str) -> str:
    if not all(text.partition(":")):
        raise argparse.ArgumentTypeError(f"expected MODULE:CALLABLE, such as my_project.envs:make, got {text!r}")
    return text
