"""The team that a log implies, where no environment says what it is."""

import dataclasses
import logging
import re
from collections.abc import Callable, Mapping

import numpy as np
import tensorflow as tf

from tf_marl import _readings, specs
from tf_marl._runtime.memory import require_memory
from tf_marl.data import forms
from tf_marl.data.columns import MAPPING_HINT, vectors_of
from tf_marl.data.log_file import LogFile
from tf_marl.environments.survey.layout import role_of
from tf_marl.nest_utils import Nest
from tf_marl.serving.interface import ACTION, ACTION_MASK, OBSERVATION, TASK_ID
from tf_marl.serving.team_json import parse_team
from tf_marl.teams import Group, Team

_LOG = logging.getLogger("tf_marl")
_FIELD = re.compile(rf"(.+?)__({OBSERVATION}|{ACTION})(?:__(.+))?")
# Whole numbers that span more than this are quantities, and not categories.
_MOST_CATEGORIES = 32
_FIRST_ROWS = 1000  # Checked first, since they show most columns not to be whole numbers.


def implied_team(log: LogFile) -> Team:
    """Returns the team that a log records, or else infers it by grouping agents with the same role and shapes."""
    if log.team:
        return parse_team(log.team, log.path)
    columns = _with_vectors(log)
    fields: dict[str, dict[tuple[str, str], np.ndarray]] = {}
    for name, column in columns.items():
        if match := _FIELD.fullmatch(name):
            # The rows of an agent that is absent, or waits, may hold anything.
            flags = (
                np.ravel(log.columns.get(f"{match[1]}__{x}", np.ones(log.rows, bool))) for x in ("alive", "acting")
            )
            alive = np.logical_and.reduce([x[: log.rows] != 0 for x in flags])
            values = column if alive.all() else column[alive]
            values = np.concatenate([values, log.bounds[name]]) if name in log.bounds else values
            # Text does not tell 1.0 from 1, since spreadsheets write either for the other.
            if log.form == forms.CSV and all(map(_are_whole, (values[:_FIRST_ROWS], values))):
                values = values.astype(np.int64)
            fields.setdefault(match[1], {})[match[2], match[3] or ""] = values
    if not fields:
        raise log.error(f"<agent>__{OBSERVATION}", f"is missing. {MAPPING_HINT}. The file has {log.names}")
    alike: dict[object, list[str]] = {}
    for agent, own in fields.items():
        for field in {OBSERVATION, ACTION} - {field for field, _ in own}:
            raise log.error(f"{agent}__{field}", f"is missing. {MAPPING_HINT}. The file has {log.names}")
        shapes = sorted((key, column.shape[1:], column.dtype.kind == "f") for key, column in own.items())
        alike.setdefault((role_of(agent), *shapes, _mask_size(columns, agent)), []).append(agent)
    roles = [role_of(agents[0]) for agents in alike.values()]
    groups = {
        role if roles.count(role) == 1 else agents[0]: _group(agents, fields, _mask_size(columns, agents[0]))
        for role, agents in zip(roles, alike.values(), strict=True)
    }
    tasks = range(int(np.nan_to_num(log.columns[TASK_ID]).max()) + 1) if TASK_ID in log.columns else ()
    for name, group in groups.items():
        _LOG.info("By the log alone, the actions of %r are %s. `--env` would give the true spaces.", name, group.action)
    return Team(
        groups, tasks=tuple(map(str, tasks[:10_000])), takes_turns=any(f"{x}__acting" in log.columns for x in fields)
    )


def _are_whole(values: np.ndarray) -> bool:
    return bool((np.abs(values) < 2**31).all() and not (values % 1).any())


def _with_vectors(log: LogFile) -> dict[str, np.ndarray]:
    """Returns a log's columns, with the entries of each vector joined. In other forms than tables, `__0` is a key."""
    columns, is_table = dict(log.columns), log.form in (forms.CSV, forms.PARQUET)
    single = [x for x in columns if columns[x].ndim == 1 and (is_table or log.sources.get(x, x) != x)]
    for name, (shape, entries) in sorted(vectors_of(single).items()):
        if name not in columns and all(x in columns for x in entries):
            columns[name] = np.stack([columns.pop(x) for x in entries], axis=1).reshape(log.rows, *shape)
    return columns


def _mask_size(columns: Mapping[str, np.ndarray], agent: str) -> int:
    return columns.get(f"{agent}__{ACTION_MASK}", np.zeros([1, 0]))[0].size


def _group(agents: list[str], fields: Mapping[str, Mapping[tuple[str, str], np.ndarray]], mask_size: int) -> Group:
    def nest(field: str, spec_of: Callable[[np.ndarray], tf.TensorSpec]) -> Nest:
        keys = [key for own_field, key in fields[agents[0]] if own_field == field]
        leaves = {key: spec_of(np.concatenate([fields[agent][field, key] for agent in agents])) for key in keys}
        return leaves[""] if keys == [""] else leaves

    group = Group(tuple(agents), nest(OBSERVATION, _observation), nest(ACTION, _action), masked=bool(mask_size))
    if mask_size and isinstance(group.action, tf.TensorSpec) and group.action.shape.num_elements() == 1:
        # The mask also covers the choices that the log never made.
        return dataclasses.replace(
            group, action=specs.BoundedTensorSpec(group.action.shape, tf.int32, 0, mask_size - 1)
        )
    return group


def _observation(column: np.ndarray) -> tf.TensorSpec:
    shape = column.shape[1:]
    if _readings.looks_like_image(shape, column.dtype):
        is_bytes = column.dtype == np.uint8
        dtype, low, high = (tf.uint8, 0, 255) if is_bytes else (tf.float32, -np.inf, np.inf)
        return specs.ImageSpec(shape, dtype, low, high, standardize=not is_bytes or bool(column.max(initial=0) < 128))
    if (
        column.dtype.kind != "f"
        and not shape
        and 0 <= column.min(initial=0) <= column.max(initial=0) < _MOST_CATEGORIES
    ):
        return specs.BoundedTensorSpec(shape, tf.int32, 0, max(int(column.max(initial=0)), 1))
    return tf.TensorSpec(shape)


def _action(column: np.ndarray) -> tf.TensorSpec:
    require_memory("An action's column, with a size", column.size, 24, "numbers")
    finite = np.nan_to_num(column.astype(float), posinf=0, neginf=0)  # Reading the column names such a row.
    if column.dtype.kind == "f" and len(column):
        return specs.BoundedTensorSpec(column.shape[1:], tf.float32, finite.min(axis=0), finite.max(axis=0))
    low, high = (x.clip(-(2**30), 2**30).astype(np.int32) for x in (finite.min(0, initial=0), finite.max(0, initial=1)))
    kind = specs.QuantitySpec if np.max(high - low) >= _MOST_CATEGORIES else specs.BoundedTensorSpec
    return kind(column.shape[1:], tf.int32, low, high)
