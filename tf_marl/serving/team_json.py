"""A team as strict JSON: its names, groups, specs and tasks."""

import collections
import json
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tf_marl._errors import UsageError
from tf_marl.nest_utils import Nest, unwrapped
from tf_marl.specs import BoundedTensorSpec, ImageSpec, QuantitySpec, SoftBoundedSpec, reading
from tf_marl.teams import EntityRows, Group, Team

FORMAT_VERSION = 1

_READINGS = {"image": ImageSpec, "quantity": QuantitySpec}


def team_to_json(team: Team) -> str:
    """Returns the text from which `read_team` rebuilds `team`."""
    groups = [
        {
            "name": name,
            "agents": list(group.agents),
            "observation": _encoded(group.observation),
            "action": _encoded(group.action),
            "masked": group.masked,
        }
        | ({"mask_order": list(group.mask_order)} if group.mask_order else {})
        | ({"entities": list(map(list, group.entities))} if group.entities else {})
        for name, group in team.groups.items()
    ]
    fields = {
        "format_version": FORMAT_VERSION,
        "groups": groups,
        "state": None if team.state is None else _encoded(team.state),
        "tasks": list(team.tasks),
        "reports_success": team.reports_success,
    } | ({"takes_turns": True} if team.takes_turns else {})
    return json.dumps(fields, indent=1, allow_nan=False) + "\n"


def read_team(path: Path) -> Team:
    """Returns the team in a file that holds the text of `team_to_json`."""
    try:
        return parse_team(path.read_bytes(), path)
    except OSError as error:
        raise UsageError(f"Cannot read the team in {path}: {type(error).__name__}: {error}") from error


def parse_team(text: bytes, path: Path) -> Team:
    try:
        fields = json.loads(text)
        if (version := fields["format_version"]) == FORMAT_VERSION:
            return _team(fields)
    except (ValueError, LookupError, TypeError) as error:
        raise UsageError(f"Cannot read the team in {path}: {type(error).__name__}: {error}") from error
    raise UsageError(
        f"{path} has format version {version!r}, and this tf_marl reads {FORMAT_VERSION}. Upgrade tf_marl."
    )


def _team(fields: Mapping[str, Any]) -> Team:
    groups = {
        group["name"]: Group(
            tuple(group["agents"]),
            _decoded(group["observation"]),
            _decoded(group["action"]),
            group["masked"],
            tuple(group.get("mask_order", ())),
            tuple(EntityRows(*rows) for rows in group.get("entities", ())),
        )
        for group in fields["groups"]
    }
    state = None if fields["state"] is None else _decoded(fields["state"])
    return Team(groups, state, tuple(fields["tasks"]), fields["reports_success"], fields.get("takes_turns", False))


def _encoded(spec: Nest) -> dict[str, Any]:
    spec = unwrapped(spec)
    if isinstance(spec, tf.TensorSpec):
        leaf = {"shape": spec.shape.as_list(), "dtype": spec.dtype.name}
        if isinstance(spec, BoundedTensorSpec):
            leaf |= {"minimum": _bound(spec.minimum), "maximum": _bound(spec.maximum)}
        if isinstance(spec, SoftBoundedSpec):
            leaf |= {"soft_bounds": True}
        if isinstance(spec, ImageSpec | QuantitySpec):
            leaf |= {"read_as": reading(spec)}
        if isinstance(spec, ImageSpec):
            leaf |= {"layout": spec.layout, "standardize": spec.standardize}
        return leaf
    if isinstance(spec, Mapping):  # As pairs, since a JSON key cannot be a number.
        return {"dict": [[key, _encoded(inner)] for key, inner in spec.items()]}
    items = [_encoded(inner) for inner in spec]
    if hasattr(spec, "_fields"):
        return {"tuple": items, "fields": list(spec._fields), "class": [type(spec).__module__, type(spec).__name__]}
    return {"list" if isinstance(spec, list) else "tuple": items}


def _decoded(node: Mapping[str, Any]) -> Nest:
    if "dict" in node:
        return {key: _decoded(inner) for key, inner in node["dict"]}
    if "list" in node:
        return [_decoded(inner) for inner in node["list"]]
    if "tuple" in node:
        items = [_decoded(inner) for inner in node["tuple"]]
        return _namedtuple(node["class"], tuple(node["fields"]))._make(items) if "class" in node else tuple(items)
    dtype = tf.as_dtype(node["dtype"])
    if "minimum" not in node:
        return tf.TensorSpec(node["shape"], dtype)
    low, high = (np.array(node[end], object).astype(dtype.as_numpy_dtype) for end in ("minimum", "maximum"))
    if node.get("soft_bounds"):
        return SoftBoundedSpec(node["shape"], dtype, low, high)
    kind = _READINGS[node["read_as"]] if "read_as" in node else BoundedTensorSpec
    return kind(node["shape"], dtype, low, high, **{key: node[key] for key in ("layout", "standardize") if key in node})


def _bound(bound: np.ndarray) -> Any:
    """Returns nested lists, with "inf" and "-inf" for the numbers that JSON lacks."""
    return np.where(np.isinf(bound), bound.astype(str), bound.astype(object)).tolist()


def _namedtuple(origin: list[str], fields: tuple[str, ...]) -> Any:
    """Returns the user's class if it is imported already, or else one like it. A file never causes an import."""
    module, name = origin
    known = getattr(sys.modules.get(module), "__dict__", {}).get(name)
    if isinstance(known, type) and issubclass(known, tuple) and getattr(known, "_fields", None) == fields:
        return known
    return collections.namedtuple(name, fields)
