"""What a check found, and its text."""

import dataclasses
import math

import tensorflow as tf
import tree

from tf_marl import _readings, specs
from tf_marl.environments.batching.inspector import leaf_of
from tf_marl.environments.spaces.leaves import choices
from tf_marl.nest_utils import Nest, path_name
from tf_marl.teams import Team


@dataclasses.dataclass(frozen=True)
class Report:
    """What `check` found. `str` gives it as text.

    Attributes:
      team: The groups, spaces, masks, state and tasks.
      episode_lengths: The steps of each episode that ended.
      steps_per_second: The speed of the environment and its adapter, with a call from Python for each step.
      faults: What is wrong with it. Each stops training too, unless its text says that training goes on.
      notes: What may be intended, but is worth knowing, such as what the environment returns in vain.
      info: The keys of the environment's own numbers, which the metrics report.
    """

    team: Team
    episode_lengths: tuple[int, ...]
    steps_per_second: float
    faults: tuple[str, ...]
    notes: tuple[str, ...]
    info: tuple[str, ...] = ()

    def __str__(self) -> str:
        team, lengths = self.team, self.episode_lengths
        lines = []
        for name, group in team.groups.items():
            flags = choices(tree.map_structure(leaf_of, group.action)).sum()
            lines += [
                f"Group {name!r}: {', '.join(group.agents)}",
                *(f"  {line}" for line in _listed("observation", group.observation) + _listed("action", group.action)),
                f"  action_mask: {f'{flags} flags' if group.masked else 'none'}",
            ]
        lines += (
            ["State: none, so critics join the observations"] if team.state is None else _listed("State", team.state)
        )
        lines += ["Turns: an agent may wait while others act"] if team.takes_turns else []
        lines += [f"Tasks: {', '.join(team.tasks)}"] if team.tasks else []
        lines += [
            f"Success: {'reported' if team.reports_success else 'not reported'}",
            f"Info: {', '.join(self.info) or 'no numbers'}",
            f"Episodes: {len(lengths)}" + (f", of {min(lengths)} to {max(lengths)} steps" if lengths else ""),
            f"Speed: {self.steps_per_second:,.0f} steps/s",
            *(f"Note: {note}" for note in self.notes),
            *([f"FAULT: {fault}" for fault in self.faults] or ["No faults found."]),
        ]
        return "\n".join(lines)


def _listed(field: str, nest: Nest) -> list[str]:
    describe = _chosen_as if field == "action" else _read_as
    named = [(path_name(field, path), spec) for path, spec in tree.flatten_with_path(nest)]
    return [f"{name}: {leaf_of(spec)}, {describe(spec, name)}" for name, spec in named]


def _chosen_as(spec: tf.TensorSpec, name: str) -> str:
    if spec.dtype.is_floating:
        return "a continuous quantity"
    return "an ordered quantity" if isinstance(spec, specs.QuantitySpec) else "a category"


def _read_as(spec: tf.TensorSpec, name: str) -> str:
    reading, shape = specs.reading(spec), spec.shape.as_list()
    if reading != "image":
        could_be_image = reading == "quantity" and len(shape) == 2 and min(shape) >= _readings.MIN_GREY_SIDE
        advice = f" (if it is a picture, set `Adapter.read_as = {{{name!r}: 'image'}}`)" if could_be_image else ""
        return f"read as a {reading}{advice}"
    layout = getattr(spec, "layout", "HWC").rjust(len(shape), "S")
    height, width = (shape[layout.index(letter)] for letter in "HW")
    channels = math.prod(size for size, letter in zip(shape, layout, strict=True) if letter not in "HW")
    scale = "standardised" if getattr(spec, "standardize", False) else "scaled by its bounds"
    return f"read as an image ({layout}: {height} x {width} pixels, {channels} channel{'s' * (channels > 1)}, {scale})"
