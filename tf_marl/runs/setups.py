"""Reads from a run's record which environment it played, and with which method."""

import collections
import itertools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from tf_marl import environments
from tf_marl.config.gin_text import bare_name
from tf_marl.config.manifest import CONFIG, MANIFEST, read_config
from tf_marl.config.stored_text import UNDESCRIBED
from tf_marl.runs.identity import run_id, settings_of

_SEED = re.compile(r"^(?:[\w.]+\.)?train\.seed\s*=\s*(\d+)", re.MULTILINE)
# Beside the environment's own parameters, these change what a score means.
_ENVIRONMENT_SETTINGS = "train.env", "train.fixed", "Adapter.arguments", "Adapter.time_limit"
# A long name, such as a function's description, keeps this many characters at each end.
_NAME_END = 30

Settings = frozenset[tuple[str, str]]


class Setup(NamedTuple):
    """What the runs of one experiment share. The settings are pairs of a name and a value, as text.

    Attributes:
      environment: The value of `train.env`.
      arguments: The environment's settings.
      method: All other settings that affect learning.
      is_complete: Whether the record describes every value. If not, `method` holds what sets this run apart.
      has_manifest: Whether `train` wrote the directory. If not, its config may have been written by hand.
    """

    environment: str
    arguments: Settings
    method: Settings
    is_complete: bool
    has_manifest: bool


def read_setup(root: Path) -> Setup:
    """Reads a run's setup from its record."""
    has_manifest = (root / MANIFEST).is_file()
    if (settings := settings_of(root)) is None:
        return Setup("", frozenset(), frozenset({("run", str(root))}), False, has_manifest)
    source = next((value for name, value in settings.items() if bare_name(name) == "train.env"), "")
    environment = re.sub(r"^tf_marl\.environments[.:]", "", source.strip("'\"@").removesuffix("()"))
    owners = {*environments.__all__, re.split("[.:/]", environment)[-1]} - {"Adapter"}
    arguments, method = set(), set()
    for name, value in settings.items():
        owner, _, parameter = bare_name(name).partition(".")
        if bare_name(name) not in _ENVIRONMENT_SETTINGS and (owner not in owners or parameter == "batch_size"):
            method.add((name, value))
        elif bare_name(name) != "train.env" and value != "None":
            scope, slash, _ = name.rpartition("/")
            arguments.add((scope + slash + bare_name(name), value))
    is_complete = not any(UNDESCRIBED in value for value in settings.values())
    return Setup(environment, frozenset(arguments), frozenset(method), is_complete, has_manifest)


def replicate_of(root: Path) -> object:
    """Returns what tells a run from the others of its experiment: its seed, or else its id or its directory."""
    seeds = _SEED.findall(read_config(root / CONFIG)) if (root / CONFIG).is_file() else []
    return int(seeds[-1]) if seeds else run_id(root) or root


def environment_names(setups: Sequence[Setup], tasks: Sequence[frozenset[str]]) -> list[str]:
    """Names each setup's environment. Two names are equal only if the scores there can be compared.

    Args:
      setups: One for each experiment.
      tasks: The names of each one's tasks.
    """
    task_sets: dict[frozenset[str], str] = {}
    keys = []
    for setup, own in zip(setups, tasks, strict=True):
        # Metrics that were gathered by hand show by their tasks' names which task set they are from.
        goes_by_tasks = own and setup.is_complete and not setup.has_manifest
        source = task_sets.setdefault(own, setup.environment) if goes_by_tasks else setup.environment
        keys.append((source, setup.arguments, own))
    names, uses = {}, collections.Counter[str]()
    for key in dict.fromkeys(keys):
        source, arguments, _ = key
        common = frozenset.intersection(*(theirs for other, theirs, _ in keys if other == source))
        details = ", ".join(f"{name.rpartition('.')[2]}={value}" for name, value in sorted(arguments - common))
        name = (source or "environment") + f" ({details})" * bool(details)
        name = name if len(name) <= 2 * _NAME_END else f"{name[:_NAME_END]}…{name[-_NAME_END:]}"
        uses[name] += 1
        names[key] = name if uses[name] == 1 else f"{name} [{uses[name]}]"
    return [names[key] for key in keys]


def same_methods(setups: Sequence[Setup], environment_of: Sequence[str]) -> list[list[int]]:
    """Groups the indices of the setups that apply one method to different environments.

    Two setups agree if each setting that both have is equal, since the environment decides which are recorded at all.
    The closest pairs are joined first.
    """

    def agree(first: int, second: int) -> bool:
        if environment_of[first] == environment_of[second] or not all(setups[x].is_complete for x in (first, second)):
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
