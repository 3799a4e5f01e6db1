"""The named, per-agent tensors of a signature, and their places in the team layout."""

import dataclasses
import re
from collections.abc import Iterable, Mapping
from typing import Any, Self

import tensorflow as tf
import tree

from tf_marl._errors import UsageError
from tf_marl.nest_utils import Nest, path_name
from tf_marl.teams import Group, Team

DEFAULT, GREEDY, SAMPLE, DISTRIBUTION = "serving_default", "greedy", "sample", "distribution"
SCORED_SAMPLE = "sample_with_log_probability"
SEEDED = SAMPLE, SCORED_SAMPLE
SEED, TASK_ID = "seed", "task_id"
OBSERVATION, ACTION_MASK, ALIVE, ACTION, STATE = "observation", "action_mask", "alive", "action", "state"
LOG_PROBABILITY = "log_probability"
TEAM_FILE, PROVENANCE_FILE = "assets.extra/team.json", "assets.extra/provenance.json"


@dataclasses.dataclass(frozen=True)
class Names:
    """How the tensors of an export, and the columns of a log, are named.

    Attributes:
      any_script: Whether the letters of every script are kept, and not just those of ASCII.
    """

    any_script: bool = False

    @classmethod
    def of(cls, team: Team) -> Self:
        """Returns ASCII names, which every tool takes, unless two agents or keys would then have the same one."""
        for names in cls(), cls(any_script=True):
            if (clash := names._clash(team)) is None:
                return names
        raise UsageError(clash)

    def __call__(self, *parts: Any) -> str:
        """Joins the parts by `__`, with `_` for each character that is not a letter or a digit."""
        return "__".join(re.sub(r"\W", "_", str(part), flags=0 if self.any_script else re.ASCII) for part in parts)

    def by_agent(self, group: Group, fields: Mapping[str, Nest]) -> dict[str, tf.Tensor]:
        """Returns a group's `[batch, n, ...]` fields as named `[batch, ...]` tensors."""
        return {
            self(agent, *path): value
            for path, leaf in tree.flatten_with_path(fields)
            for agent, value in zip(group.agents, tf.unstack(leaf, group.size, axis=1), strict=True)
        }

    def by_group(self, group: Group, named: Mapping[str, tf.Tensor], fields: Mapping[str, Nest]) -> dict[str, Nest]:
        """Inverts `by_agent`. `fields` gives the structure."""
        return tree.map_structure_with_path(
            lambda path, _: tf.stack([named[self(agent, *path)] for agent in group.agents], axis=1), fields
        )

    def specs(self, group: Group, fields: Mapping[str, Nest]) -> dict[str, tf.TensorSpec]:
        """Returns the named `[batch, ...]` specs for the specs of one agent's `fields`."""
        return {
            self(agent, *path): tf.TensorSpec([None, *leaf.shape], leaf.dtype)
            for path, leaf in tree.flatten_with_path(fields)
            for agent in group.agents
        }

    def _clash(self, team: Team) -> str | None:
        return _first_clash((self(agent), f"agent {agent!r}") for agent in team.agents) or _first_clash(
            (python_keyword(self(agent, field, *path)), f"{path_name(field, path)!r} of agent {agent!r}")
            for group in team.groups.values()
            for agent in group.agents
            for field, spec in {**observed(group), ACTION: group.action, STATE: tf.TensorSpec([None])}.items()
            for path, _ in tree.flatten_with_path(spec)
        )


def python_keyword(name: str) -> str:
    """Returns the keyword into which a loaded signature turns an input's name."""
    return name if name[:1].isalpha() else f"arg_{name}"


def require_exportable(team: Team) -> None:
    """Refuses a team in which two agents, or two nested keys, would get the same name in an export."""
    Names.of(team)


def observed(group: Group) -> dict[str, Nest]:
    """Returns the specs of what one agent is shown, by field."""
    mask = {ACTION_MASK: tf.TensorSpec([group.mask_size], tf.bool)} if group.masked else {}
    return {OBSERVATION: group.observation, **mask}


def _first_clash(names: Iterable[tuple[str, str]]) -> str | None:
    owners: dict[str, str] = {}
    for name, owner in names:
        if name in owners:
            return (
                f"In an export, {owners[name]} and {owner} would both be called {name!r}, because every character "
                "but letters and digits becomes '_'. Rename one of them."
            )
        owners[name] = owner
    return None
