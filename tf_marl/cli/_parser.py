"""The commands' arguments."""

import argparse
import decimal
import math
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

from tf_marl import __version__
from tf_marl._errors import UsageError, require_choice, unknown

_RETURN = "return_team_sum"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}\nSee `{self.prog} --help`.")


class _Seats(argparse.Action):
    def __call__(self, parser: Any, namespace: argparse.Namespace, text: Any, option: str | None = None) -> None:
        name, source = _name_and_source(text)
        if not (name and source):
            parser.error(f"--fixed takes NAME=SOURCE, such as player_1=random, got {text!r}")
        if name in namespace.fixed:
            parser.error(f"--fixed names {name!r} twice")
        namespace.fixed = {**namespace.fixed, name: source}


class _Limits(argparse.Action):
    def __call__(self, parser: Any, namespace: argparse.Namespace, text: Any, option: str | None = None) -> None:
        key, _, value = (part.strip() for part in text.rpartition("="))
        try:
            limit = float(value)
        except ValueError:
            limit = math.nan
        if not (key and math.isfinite(limit)):
            parser.error(f"--limit takes KEY=VALUE, with a key of `info` and a number, such as cost=25, got {text!r}")
        if key in namespace.limit:
            parser.error(f"--limit names {key!r} twice")
        namespace.limit = {**namespace.limit, key: limit}


def parse(argv: Sequence[str]) -> argparse.Namespace:
    parser, commands = build_parser()
    if argv and not argv[0].startswith("-"):
        require_choice("command", argv[0], commands)
        options = commands[argv[0]]._option_string_actions
        for word in argv[1 : argv.index("--") if "--" in argv else None]:
            if word.startswith("--") and word.partition("=")[0] not in options:
                raise unknown("option", word.partition("=")[0], options)
        # Intermixed, so that configs may also follow options.
        return commands[argv[0]].parse_intermixed_args(
            _with_costs_joined(argv[1:]), argparse.Namespace(command=argv[0])
        )
    return parser.parse_args(argv)


def _with_costs_joined(words: Sequence[str]) -> list[str]:
    """Makes one word of `--metric -KEY`, since argparse would take the key for an option."""
    joined: list[str] = []
    for word in words:
        is_cost = joined[-1:] == ["--metric"] and word.startswith("-") and not word.startswith("--")
        joined.append(f"{joined.pop()}={word}" if is_cost else word)
    return joined


def build_parser() -> tuple[argparse.ArgumentParser, Mapping[str, argparse.ArgumentParser]]:
    """Builds the program's parser, and returns it with each command's parser by name."""
    parser = _Parser(prog="tf-marl", description="Multi-agent and multi-task reinforcement learning on TensorFlow.")
    parser.add_argument("--version", action="version", version=f"tf_marl {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> Callable[..., Any]:
        return commands.add_parser(name, help=summary, description=summary, allow_abbrev=False).add_argument

    forms = "MODULE:CALLABLE, FILE.py:CALLABLE, a Gymnasium id or open_spiel:GAME"
    sources = "random, a run directory, an export, MODULE:FUNCTION or FILE.py:FUNCTION"
    fixed = {"action": _Seats, "default": {}, "metavar": "NAME=SOURCE"}
    limit = {"action": _Limits, "default": {}, "metavar": "KEY=VALUE"}
    binding = {"action": "append", "default": [], "metavar": "BINDING"}
    metric = {"action": "append", "metavar": "KEY", "help": f"a key of metrics.jsonl (default: {_RETURN}); repeatable"}
    label = {
        "action": "append",
        "metavar": "[OLD=]NEW",
        "help": "renames the experiment OLD, or else the next in the order of DIR; repeatable",
    }

    def run_options(add: Callable[..., Any]) -> None:
        add(
            "configs",
            nargs="+",
            metavar="CONFIG",
            help="a gin file or a shipped name; later ones override earlier ones",
        )
        add("--env", metavar="ENV", help=f"{forms}; a callable makes an environment or a dict of tasks")
        add("--steps", type=_whole(1), metavar="N", help="the total of environment steps")
        add("--seed", type=_whole(0), metavar="N", help="all randomness derives from it")
        add("--init_from", metavar="RUN", help="start from this run's weights, as far as they fit")
        add(
            "--data", metavar="FILE", help="a log: `bc` clones it, `offline` improves on it, or a replay starts with it"
        )
        add("--fixed", **fixed, help=f"an agent or a group that does not learn, played by {sources}; repeatable")
        add(
            "--workers", type=_whole(0), metavar="N", help="processes that step a Python environment, or Ray collectors"
        )
        add("--limit", **limit, help="keep an episode's sum of info[KEY] to at most VALUE on average; repeatable")
        add("--track", action="append", choices=["mlflow", "wandb"], help="send the run to this tracker; repeatable")
        add("--gin_param", **binding, help="such as 'Happo.epochs = 10'; repeatable")

    add = command("train", "Train an agent, or resume the run in --root_dir.")
    add("--root_dir", required=True, metavar="DIR", help="the run directory")
    add("--seeds", type=_whole(1), metavar="N", help="train N runs inside DIR, from --seed on, side by side")
    add("--ray", metavar="ADDRESS", help="collect on this Ray cluster, or with --seeds, train the runs on it")
    run_options(add)

    add = command("tune", "Search for better settings, or resume the search in --root_dir.")
    add("--root_dir", required=True, metavar="DIR", help="the search's directory")
    add("--trials", required=True, type=_whole(1), metavar="N", help="how many runs to try in all")
    space = "SPACE is log(a, b), uniform(a, b), int(a, b) or choice(x, y, ...); repeatable (default: the algorithm's)"
    add("--search", action="append", default=[], metavar="'PARAMETER = SPACE'", help=space)
    add("--metric", metavar="KEY", help="what to maximise, or as -KEY to minimise (default: the run's final score)")
    add("--seeds", type=_whole(1), default=5, metavar="N", help="fresh seeds to confirm on (default: %(default)s)")
    add("--ray", metavar="ADDRESS", help="train the runs on this Ray cluster")
    run_options(add)

    add = command("evaluate", "Play a run's policy, or any other player, and report its returns.")
    add("source", metavar="SOURCE", help=sources)
    add("--env", metavar="ENV", help="play this one, and not the training environment")
    add("--episodes", type=_whole(1), default=100, metavar="N", help="how many to play (default: %(default)s)")
    add("--sample", action="store_true", help="draw each action, in place of taking the likeliest")
    add("--seed", type=_whole(0), default=0, metavar="N", help="seeds the episodes and draws (default: %(default)s)")
    add("--fixed", **fixed, help="who plays this agent or group, as in `train`, whose choices stand; repeatable")
    add("--against", metavar="SOURCE", help="play this one on the same episodes, and say which is better")
    add("--limit", **limit, help="also measure this limit, beside those that the policy was trained for; repeatable")
    add("--no_baselines", action="store_true", help="play once, and not also at random and in the other action mode")
    add("--gin_param", **binding, help="overrides the run's, such as 'Spread.episode_length = 50'; repeatable")
    add("--json", action="store_true", help="print JSON in place of a table")
    add("--video", metavar="FILE", help="also record an episode, such as play.mp4 or play.gif")

    add = command("export", "Write a run's policy for serving.")
    add("root_dir", metavar="DIR", help="the run directory, or its best_policy")
    add("out", metavar="OUT", help="the SavedModel's directory, or a .tflite or .onnx file")
    add("--agent", metavar="NAME", help="only this agent, with its own inputs and weights")
    add("--last", action="store_true", help="the latest checkpoint, and not the best policy")
    add(
        "--act",
        choices=["greedy", "sample"],
        help="how serving_default acts; by default as the run was scored, but with --last it samples only after "
        "self-play or PSRO",
    )
    add("--member", type=_whole(0), metavar="N", help="only this member of a PSRO run's mixture")
    add("--env", metavar="ENV", help="for this one's numbers of agents and entities, after training with `attention`")
    add("--gin_param", **binding, help="the same for the run's own, such as 'Spread.agents = 6'; repeatable")
    add("--format", choices=["saved_model", "tflite", "onnx"], help="by default, as the suffix of OUT says")

    add = command("tournament", "Play runs against each other from every seat, or beside each other, and rate them.")
    add("sources", nargs="+", metavar="SOURCE", help=f"each is {sources}")
    add("--env", metavar="ENV", help="play this one, and not the first run's")
    add("--episodes", type=_whole(1), default=200, metavar="N", help="for each pair and seat (default: %(default)s)")
    add("--seed", type=_whole(0), default=0, metavar="N", help="seeds the episodes and draws (default: %(default)s)")
    add("--gin_param", **binding, help="overrides the first run's; repeatable")
    add("--json", action="store_true", help="print JSON in place of a table")
    add("--out", metavar="FILE", help="also draw the table as a heat map, such as table.png")

    add = command("record", "Play whole episodes into a log.")
    add("source", metavar="SOURCE", help=sources)
    add("--env", metavar="ENV", help=f"{forms}; by default a run's own")
    add("--episodes", required=True, type=_whole(1), metavar="N", help="how many to play, of each task")
    add("--out", required=True, metavar="FILE", help="the log: .npz, .csv, .parquet, or a folder for a Minari dataset")
    add("--sample", action="store_true", help="draw each action, in place of taking the likeliest")
    add("--seed", type=_whole(0), default=0, metavar="N", help="seeds the episodes and draws (default: %(default)s)")
    add("--gin_param", **binding, help="such as 'Adapter.time_limit = 200'; repeatable")

    add = command("check-env", "Play an environment at random, and name what would spoil training.")
    add("env", metavar="ENV", help=forms)
    add("--gin_param", **binding, help="such as 'Adapter.time_limit = 200'; repeatable")

    add = command("plot", "Draw learning curves over seeds.")
    add("root_dirs", nargs="+", metavar="DIR", help="run directories, or parents of them")
    add("--out", required=True, metavar="FILE", help="such as curves.png or .pdf, or curves.csv for the numbers")
    add("--metric", **metric)
    add("--per_task", action="store_true", help="add a panel for each task")
    add("--label", **label)
    add("--smooth", type=float, default=0.0, metavar="SHARE", help="a moving average's width, such as 0.05 of the run")
    add("--title", metavar="TEXT", help="goes above the panels")
    add("--ylabel", metavar="TEXT", help="names the vertical axes, in place of the metric")

    add = command("compare", "Tabulate where experiments end up over their seeds, and which beats which.")
    add("root_dirs", nargs="+", metavar="DIR", help="run directories, or parents of them")
    add("--metric", **metric)
    add("--steps", type=_whole(1), metavar="N", help="score each run here (default: where the shortest ends)")
    add("--label", **label)
    add("--format", choices=["text", "markdown", "latex", "csv", "json"], default="text", help="(default: text)")
    add("--json", dest="format", action="store_const", const="json", help="the same as --format json")

    add = command("configs", "List the shipped configs, or print one.")
    add("name", nargs="?", metavar="NAME", help="print this one, with the files that it includes")

    for name in "train", "tune", "evaluate", "export", "tournament", "record":
        summary = "let a run that you did not make run the code that it names; this is remembered"
        commands.choices[name].add_argument("--trust", action="store_true", help=summary)

    return parser, commands.choices


def _name_and_source(text: str) -> tuple[str, str]:
    """Splits NAME=SOURCE at the first `=` that a source follows, since a name and a path may both hold one."""
    pairs = [(text[:index].strip(), text[index + 1 :].strip()) for index, x in enumerate(text) if x == "="]

    def is_source(source: str) -> bool:
        home = source.rpartition(":")[0]
        is_path = any(x and os.path.exists(os.path.expanduser(x)) for x in (source, home))  # noqa: PTH110, PTH111
        return source == "random" or is_path or all(map(str.isidentifier, home.split(".")))

    return next((pair for pair in pairs if is_source(pair[1])), pairs[0] if pairs else (text, ""))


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
