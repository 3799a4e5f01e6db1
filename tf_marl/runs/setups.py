"""What a run's record says of it: which environment it played, and with which method."""

import collections
import itertools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from tf_marl import environments
from tf_marl.config.gin_text import experiment_settings, opaque_values, read_text

_SEED = re.compile(r"^(?:[\w.]+\.)?train\.seed\s*=\s*(\d+)", re.MULTILINE)
# Beside the environment's own parameters, these change what a score means.
_ENVIRONMENT_SETTINGS = "train.env", "train.fixed", "Adapter.arguments", "Adapter.time_limit"

Settings = frozenset[tuple[str, str]]


class Setup(NamedTuple):
    """What the runs of one experiment share. The settings are pairs of a name and a value, as text.

    Attributes:
      environment: The value of `train.env`.
      arguments: The environment's settings.
      method: All other settings that affect learning.
      alone: The run's directory, if its record is incomplete. It then equals no other setup.
    """

    environment: str
    arguments: Settings
    method: Settings
    alone: Path | None = None


def read_setup(config: Path) -> tuple[Setup, int | None]:
    """Reads a run's setup and its seed from its `config.gin`."""
    if not config.is_file():
        return Setup("", frozenset(), frozenset(), config.parent), None
    settings, text = experiment_settings(config), read_text(config)
    source = next((value for name, value in settings.items() if _short(name) == "train.env"), "")
    environment = re.sub(r"^tf_marl\.environments[.:]", "", source.strip("'\"@").removesuffix("()"))
    owners = {*environments.__all__, re.split("[.:/]", environment)[-1]} - {"Adapter"}

    def is_argument(name: str) -> bool:
        owner, _, parameter = _short(name).partition(".")
        return _short(name) in _ENVIRONMENT_SETTINGS or (owner in owners and parameter != "batch_size")

    method = {(name, value) for name, value in settings.items() if not is_argument(name)}
    arguments = {(name, x) for name, x in settings.items() - method if _short(name) != "train.env" and x != "None"}
    undescribed = _undescribed(text) & settings.keys()
    if any(map(is_argument, undescribed)):
        arguments.add(("run", config.parent.name))
    setup = Setup(environment, frozenset(arguments), frozenset(method), config.parent if undescribed else None)
    seeds = _SEED.findall(text)
    return setup, int(seeds[-1]) if seeds else None


def _undescribed(config_text: str) -> set[str]:
    """Returns the names of the settings whose record does not tell two different values apart."""
    return set(opaque_values(config_text))


def _short(name: str) -> str:
    """Returns a setting's name as `Owner.parameter`, without its scope and its module."""
    return ".".join(name.rpartition("/")[2].split(".")[-2:])


def environment_names(setups: Sequence[Setup], tasks: Sequence[frozenset[str]], teams: Sequence[bytes]) -> list[str]:
    """Names each setup's environment. Two names are equal only if the scores there can be compared.

    Args:
      setups: One for each experiment.
      tasks: The names of each one's tasks.
      teams: Each one's `team.json`.
    """
    task_sets: dict[tuple[frozenset[str], bytes], str] = {}
    keys = []
    for setup, own, team in zip(setups, tasks, teams, strict=True):
        # As when a policy plays, tasks are matched by name and spaces, whichever function made them.
        source = task_sets.setdefault((own, team), setup.environment) if own else setup.environment
        keys.append((source, setup.arguments, own))
    names, uses = {}, collections.Counter[str]()
    for key in dict.fromkeys(keys):
        source, arguments, _ = key
        common = frozenset.intersection(*(theirs for other, theirs, _ in keys if other == source))
        details = ", ".join(f"{name.rpartition('.')[2]}={value}" for name, value in sorted(arguments - common))
        name = (source or "environment") + f" ({details})" * bool(details)
        uses[name] += 1
        names[key] = name if uses[name] == 1 else f"{name} [{uses[name]}]"
    return [names[key] for key in keys]


def same_methods(setups: Sequence[Setup], environment_of: Sequence[str]) -> list[list[int]]:
    """Groups the indices of the setups that apply one method to different environments.

    Two setups agree if each setting that both have is equal, since the environment decides which are recorded at all.
    The closest pairs are joined first.
    """

    def agree(first: int, second: int) -> bool:
        if environment_of[first] == environment_of[second] or setups[first].alone or setups[second].alone:
            return False
        names = [name for name, _ in setups[first].method ^ setups[second].method if "Adapter." not in name]
        return len(set(names)) == len(names)

    groups = [[index] for index in range(len(setups))]
    pairs = [pair for pair in itertools.combinations(range(len(setups)), 2) if agree(*pair)]
    for first, second in sorted(pairs, key=lambda pair: len(setups[pair[0]].method ^ setups[pair[1]].method)):
        if all(itertools.starmap(agree, itertools.product(groups[first], groups[second]))):
            joined = sorted(groups[first] + groups[second])
            for index in joined:
                groups[index] = joined
    return [group for index, group in enumerate(groups) if group[0] == index]
