"""Whether one agent's action depends on another's presence, so that an export must be told who is alive."""

from collections.abc import Callable, Mapping

import numpy as np
import tensorflow as tf
import tree

from tf_marl import rng, specs
from tf_marl.nest_utils import Nest
from tf_marl.teams import Team

_ROWS = 256


def presence_matters(team: Team, fields: Mapping[str, Nest], act: Callable[[Nest, Nest], Nest]) -> bool:
    """Returns whether outputs change when others are absent, by trying. The graph cannot show that for one agent.

    Args:
      team: The policy's team.
      fields: The specs of one agent's inputs in each group.
      act: From each group's `[batch, n, ...]` inputs and `alive` to each group's `[batch, n, ...]` outputs.
    """
    stacked = {name: specs.stacked(fields[name], group.size) for name, group in team.groups.items()}
    inputs = specs.sample(stacked, 0, [_ROWS])
    # From rows in which nearly all are absent to rows in which nearly none is.
    alive = rng.uniform([_ROWS, len(team.agents)], rng.as_seed(1)) < np.linspace(0, 1, _ROWS, dtype="f")[:, None]
    with_all, with_some = (act(inputs, team.split(flags)) for flags in (tf.ones_like(alive), alive))
    return any(
        not np.array_equal(one[present], other[present], equal_nan=True)
        for name, present in team.split(alive).items()
        for one, other in zip(tree.flatten(with_all[name]), tree.flatten(with_some[name]), strict=True)
    )
