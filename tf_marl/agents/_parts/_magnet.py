"""The regularisation that lets policy gradients converge where players hide things from each other."""

import dataclasses
from typing import Any

import gin
import tensorflow as tf

from tf_marl._errors import require_count, require_range
from tf_marl._runtime.module import Module
from tf_marl.agents._parts._actors import Actor, Actors
from tf_marl.agents._parts._rows import Rows


@gin.configurable(module="tf_marl.agents")
@dataclasses.dataclass(frozen=True)
class Magnet:
    """Magnetic mirror descent (Sokota et al. 2023): an entropy bonus that fades, and a pull towards a slow copy.

    Without them, opponents chase each other around an equilibrium for ever. Both weights count against advantages
    whose standard deviation is 1.

    Attributes:
      entropy: The weight of the bonus at first, beside the agent's own `entropy_coefficient`.
      updates: The calls of `train` over which it falls in a line to 0.
      pull: The weight of KL(policy ‖ copy).
      rate: How far the copy moves towards the policy after each call of `train`.
    """

    entropy: float = 0.1
    updates: int = 1000
    pull: float = 1.0
    rate: float = 0.02

    def __post_init__(self) -> None:
        require_range(entropy=self.entropy, pull=self.pull)
        require_range(0, 1, rate=self.rate)
        require_count(updates=self.updates)

    def __call__(self, actors: Actors) -> "SlowCopy":
        """The `SlowCopy` of these actors."""
        return SlowCopy(actors, self)


class SlowCopy(Module):
    """What a `Magnet` keeps for some actors.

    Attributes:
      networks: The copy of theirs.
    """

    def __init__(self, actors: Actors, settings: Magnet) -> None:
        super().__init__()
        self.networks = actors.networks.target()
        with self._unnamed():
            self._actors, self._settings = actors, settings

    def annotated(self, rows: dict[str, Rows]) -> dict[str, Rows]:
        """The actors' rows, with the copy's outputs."""
        outputs = self.networks({name: own.inputs for name, own in rows.items()})
        return {name: own._replace(for_magnet=tf.stop_gradient(outputs[name])) for name, own in rows.items()}

    def bonus(self, actor: Actor, rows: Rows, distribution: Any) -> tf.Tensor:
        """What to add to the gain of each annotated row."""
        settings, slow = self._settings, self._actors.policy.from_outputs(actor.group, rows.inputs, rows.for_magnet)
        left = tf.nn.relu(1 - tf.cast(self._actors.clock, tf.float32) / settings.updates)
        return left * settings.entropy * distribution.entropy() - settings.pull * distribution.kl_divergence(slow)

    def follow(self) -> None:
        """Moves the copy towards the actors."""
        self.networks.follow(self._actors.networks, self._settings.rate)
