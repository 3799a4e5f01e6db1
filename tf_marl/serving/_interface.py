"""The named, per-agent tensors of a signature, and their places in the team layout."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import tensorflow as tf
import tree

from tf_marl._errors import UsageError
from tf_marl.nest_utils import Nest, path_name
from tf_marl.teams import Group, Team

GREEDY, SAMPLE = "serving_default", "sample"
SEED, TASK_ID = "seed", "task_id"
OBSERVATION, ACTION_MASK, ACTION, STATE = "observation", "action_mask", "action", "state"
TEAM_FILE = "assets.extra/team.json"


def tensor_name(*parts: Any) -> str:
    """The parts joined by `__`, with `_` for each character that is not an ASCII letter or digit."""
    return "__".join(re.sub("[^A-Za-z0-9]", "_", str(part)) for part in parts)


def python_keyword(name: str) -> str:
    """The keyword into which a loaded signature turns an input's name."""
    return name if name[:1].isalpha() else f"arg_{name}"


def require_exportable(team: Team) -> None:
    """Refuses a team in which two agents, or two nested keys, would get the same name in an export."""
    _require_distinct((tensor_name(agent), f"agent {agent!r}") for agent in team.agents)
    _require_distinct(
        (python_keyword(tensor_name(agent, field, *path)), f"{path_name(field, path)!r} of agent {agent!r}")
        for group in team.groups.values()
        for agent in group.agents
        for field, spec in {**observed(group), ACTION: group.action, STATE: tf.TensorSpec([None])}.items()
        for path, _ in tree.flatten_with_path(spec)
    )


def observed(group: Group) -> dict[str, Nest]:
    """The specs of what one agent is shown, by field."""
    mask = {ACTION_MASK: tf.TensorSpec([group.mask_size], tf.bool)} if group.masked else {}
    return {OBSERVATION: group.observation, **mask}


def input_specs(team: Team, state_sizes: Mapping[str, int]) -> dict[str, tf.TensorSpec]:
    """The inputs of the greedy signature, for a flat state of the given size in each group that has one."""
    inputs = {TASK_ID: tf.TensorSpec([None], tf.int32)} if team.tasks else {}
    for name, group in team.groups.items():
        fields = observed(group) | ({STATE: tf.TensorSpec([state_sizes[name]])} if name in state_sizes else {})
        for path, leaf in tree.flatten_with_path(fields):
            spec = tf.TensorSpec([None, *leaf.shape], leaf.dtype)
            inputs |= {tensor_name(agent, *path): spec for agent in group.agents}
    return inputs


def by_agent(group: Group, fields: Mapping[str, Nest]) -> dict[str, tf.Tensor]:
    """A group's `[batch, n, ...]` fields as named `[batch, ...]` tensors."""
    return {
        tensor_name(agent, *path): value
        for path, leaf in tree.flatten_with_path(fields)
        for agent, value in zip(group.agents, tf.unstack(leaf, group.size, axis=1), strict=True)
    }


def by_group(group: Group, named: Mapping[str, tf.Tensor], fields: Mapping[str, Nest]) -> dict[str, Nest]:
    """The inverse of `by_agent`. `fields` gives the structure."""
    return tree.map_structure_with_path(
        lambda path, _: tf.stack([named[tensor_name(agent, *path)] for agent in group.agents], axis=1), fields
    )


def _require_distinct(names: Iterable[tuple[str, str]]) -> None:
    owners: dict[str, str] = {}
    for name, owner in names:
        if name in owners:
            raise UsageError(
                f"In an export, {owners[name]} and {owner} would both be called {name!r}, because every character "
                "but ASCII letters and digits becomes '_'. Rename one of them."
            )
        owners[name] = owner
