"""What a check found, and its text."""

import dataclasses

import tree

from tf_marl.nest_utils import Nest, path_name
from tf_marl.teams import Team

from ._bounds import leaf_of


@dataclasses.dataclass(frozen=True)
class Report:
    """What `check` found. `str` gives it as text.

    Attributes:
      team: The groups, spaces, masks, state and tasks.
      episode_lengths: The steps of each episode that ended.
      steps_per_second: The speed of the environment and its adapter, with a call from Python for each step.
      faults: What would spoil training.
      notes: What may be intended, but is worth knowing.
    """

    team: Team
    episode_lengths: tuple[int, ...]
    steps_per_second: float
    faults: tuple[str, ...]
    notes: tuple[str, ...]

    def __str__(self) -> str:
        team, lengths = self.team, self.episode_lengths
        lines = []
        for name, group in team.groups.items():
            lines += [
                f"Group {name!r}: {', '.join(group.agents)}",
                *(f"  {line}" for line in _listed("observation", group.observation) + _listed("action", group.action)),
                f"  action_mask: {f'{group.mask_size} flags' if group.masked else 'none'}",
            ]
        lines += (
            ["State: none, so critics join the observations"] if team.state is None else _listed("State", team.state)
        )
        lines += [f"Tasks: {', '.join(team.tasks)}"] if team.tasks else []
        lines += [
            f"Success: {'reported' if team.reports_success else 'not reported'}",
            f"Episodes: {len(lengths)}" + (f", of {min(lengths)} to {max(lengths)} steps" if lengths else ""),
            f"Speed: {self.steps_per_second:,.0f} steps/s",
            *(f"Note: {note}" for note in self.notes),
            *([f"FAULT: {fault}" for fault in self.faults] or ["No faults found."]),
        ]
        return "\n".join(lines)


def _listed(name: str, nest: Nest) -> list[str]:
    return [f"{path_name(name, path)}: {leaf_of(spec)}" for path, spec in tree.flatten_with_path(nest)]
