"""The table of what each format changed in the settings.

Declare a change under the newest format, and stored runs keep their meaning. A new setting whose default is the old
behaviour needs no entry. Neither does a change in a shipped config, since each run knows the ones that it read.
"""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

FORMAT = 3


@dataclasses.dataclass(frozen=True)
class Changes:
    """How a format's settings differ from those of the format before. Each is named in full, as gin knows it.

    Attributes:
      old_values: For a setting that was added, or whose default changed, the literal that earlier runs amount to.
        A run that has a value of its own keeps that.
      replaced: For a setting that is gone: `None` to drop it, or a function from its value to `{new name: value}`.
        The scope of the binding stays.
    """

    old_values: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    replaced: Mapping[str, Callable[[Any], Mapping[str, Any]] | None] = dataclasses.field(default_factory=dict)


CHANGES = {
    2: Changes(
        old_values={
            "tf_marl.distributed.RayDriver.mode": "xla",
            "tf_marl.environments.Adapter.infer_readings": False,
            "tf_marl.environments.Adapter.search_masks": False,
            "tf_marl.environments.Adapter.track_absences": False,
            "tf_marl.optim.UpdateRule.norm_by_agent": False,
            "tf_marl.optim.UpdateRule.strict": False,
            "tf_marl.training.train.mode": "xla",
            "tf_marl.training.train.pack_groups": False,
            "tf_marl.training.train.seats": False,
        },
    ),
    3: Changes(
        old_values={
            "tf_marl.agents.Happo.entropy_coefficient": 0.01,
            "tf_marl.agents.Mat.entropy_coefficient": 0.01,
            "tf_marl.agents.Objective.carry_decisions": False,
            "tf_marl.environments.Adapter.seed_each_episode": True,
            "tf_marl.environments.Adapter.strict": False,
            "tf_marl.environments.Adapter.track_rejoining": False,
            "tf_marl.agents.Objective.teams": "one",
            "tf_marl.training.Psro.budget": None,
            "tf_marl.training.Log.held_out": 0.0,
            "tf_marl.training.Log.strict": False,
            "tf_marl.training.train.collect_ahead": False,
        },
        replaced={
            "tf_marl.agents.Objective.longest_wait": None,
            "tf_marl.optim.UpdateRule.version": lambda version: {
                "tf_marl.optim.UpdateRule.norm_by_agent": version > 1,
                "tf_marl.optim.UpdateRule.strict": version > 1,
            },
            "tf_marl.environments.Adapter.version": lambda version: {
                f"tf_marl.environments.Adapter.{name}": version > 1
                for name in ("infer_readings", "search_masks", "track_absences")
            },
        },
    ),
}


def since(format: int) -> list[Changes]:
    """Returns the changes of the formats after `format`, oldest first."""
    return [changes for number, changes in sorted(CHANGES.items()) if number > format]
