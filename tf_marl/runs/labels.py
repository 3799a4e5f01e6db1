"""The names under which experiments appear in tables and figures."""

import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path

from tf_marl._errors import UsageError

_LOG = logging.getLogger("tf_marl")
_SEED_SUFFIX = re.compile(r"[-_.,= ]*(seed|(?<![a-z])(run|s))?[-_.= ]*\d*$", re.IGNORECASE)


def experiment_names(groups: Sequence[Sequence[Path]]) -> list[str]:
    """Names each group of runs by what their directories' names share, with enough parents to tell groups apart."""
    names = [_shared_name(runs) for runs in groups]
    for depth in range(1, max(len(name.parts) for name in names) + 1):
        labels = ["/".join(name.parts[-depth:]) for name in names]
        if len(set(labels)) == len(set(names)):
            break
    return [
        label if labels.count(label) == 1 else f"{label} [{', '.join(run.name for run in runs)}]"
        for label, runs in zip(labels, groups, strict=True)
    ]


def _shared_name(runs: Sequence[Path]) -> Path:
    if len(runs) == 1:
        return runs[0] if _SEED_SUFFIX.sub("", runs[0].name) else runs[0].parent
    names = [run.name for run in runs]
    prefix = os.path.commonprefix(names)  # noqa: RUF071
    stem = prefix if len(set(names)) == 1 else _SEED_SUFFIX.sub("", prefix, count=1)
    parent = Path(os.path.commonpath(runs))
    return parent / stem if stem else parent


def method_names(methods: Sequence[Sequence[str]]) -> list[str]:
    """Names each method by the words that its experiments' names share, or else by all of those names."""
    shared = []
    for first, *others in methods:
        pieces = re.findall(r"([/_ ]*)([^/_ ]+)", first)
        kept = [gap + word for gap, word in pieces if all(word in re.split("[/_ ]", name) for name in others)]
        shared.append("".join(kept).lstrip("/_ ") if others else first)
    return [
        name if name and shared.count(name) == 1 else ", ".join(experiments)
        for name, experiments in zip(shared, methods, strict=True)
    ]


def apply_labels(names: Sequence[str], methods: Sequence[str], labels: Sequence[str], directories: int) -> list[str]:
    """Returns each experiment's method under the user's labels.

    Args:
      names: Each experiment's name.
      methods: The name of each experiment's method.
      labels: Each is `"old=new"`, or else there is one for each method or for each experiment, in order.
      directories: How many directories the user gave.
    """
    known = {*names, *methods}
    renames = {old: label[len(old) + 1 :] for label in labels for old in known if label.startswith(f"{old}=")}
    if len(renames) != len(labels) or not all(renames.values()):
        distinct = list(dict.fromkeys(methods))
        old_names = distinct if len(labels) == len(distinct) else names
        if isinstance(labels, str) or len(labels) != len(old_names):
            raise UsageError(f"Give each experiment a label, as OLD=NEW or in this order: {distinct}. Got {labels!r}.")
        renames = dict(zip(old_names, labels, strict=True))
        if len(labels) > directories:
            pairs = ", ".join(f"{old!r} as {new!r}" for old, new in renames.items())
            _LOG.warning("Warning: the labels go by the order of the folders: %s. Write OLD=NEW to choose.", pairs)
    return [renames.get(name, renames.get(method, method)) for name, method in zip(names, methods, strict=True)]
