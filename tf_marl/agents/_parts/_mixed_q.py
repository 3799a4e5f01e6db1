"""The agents' own Q-values, joined by a mixer."""

import dataclasses
import logging
from collections.abc import Mapping
from typing import NamedTuple

import gin
import tensorflow as tf

from tf_marl import ops, rng, settings
from tf_marl.agents._parts._actors import Actors
from tf_marl.agents._parts._mixers import IndependentMixer, Mixer, MonotonicMixer, QValues, SumMixer
from tf_marl.agents._parts._rows import Rows
from tf_marl.agents._parts._teams import Moves, Teams
from tf_marl.networks import Architecture, Inputs, Mlp, TeamNetworks
from tf_marl.ops import Stats
from tf_marl.ops.losses import concat_agents


class Choice(NamedTuple):
    """What the mixed value of a joint action depends on.

    Attributes:
      inputs: Each group's inputs to the agents' networks.
      state: The hypernetwork's inputs, or `{}`.
      action: Each group's `[B, T, n]` combinations of choices.
      acting: bool `[B, T, N]`, who takes part.
    """

    inputs: Mapping[str, Inputs]
    state: Mapping[str, Inputs]
    action: Mapping[str, tf.Tensor]
    acting: tf.Tensor


@gin.configurable(module="tf_marl.agents")
@dataclasses.dataclass(frozen=True)
class Hypernetwork:
    """The settings of the network that gives a mixer its weights, from the state.

    Attributes:
      network: How to build it. By default, as a critic. An `Mlp` then gets layer normalisation, without which the
        values of states that it has not seen diverge.
      width: The width of the mixing layer of the mixer `"monotonic"`.
    """

    network: Architecture | None = None
    width: int = 32

    def __post_init__(self) -> None:
        settings.require_count(width=self.width)

    def _architecture(self) -> Architecture:
        architecture = settings.or_default(self.network, Architecture, "critic")
        if self.network is None and isinstance(architecture.model, Mlp):
            return dataclasses.replace(architecture, model=dataclasses.replace(architecture.model, layer_norm=True))
        return architecture


class MixedQ:
    """Values joint actions. A column of its results is a team, or with a mixer that is `by_agent`, an agent.

    Args:
      actors: With the head `ActionValues`.
      teams: Whose rewards count.
      mixer: `"independent"`, `"sum"`, `"monotonic"`, or a `Mixer`.
      hypernetwork: The settings of the mixer's hypernetwork, if it needs one.
      seed: Seeds the hypernetwork's initial weights.

    Attributes:
      mixer: The `Mixer`.
      hypernetwork: Its `TeamNetworks`, or `None`. Keep it in an attribute of your agent, for checkpoints to reach.
    """

    def __init__(
        self, actors: Actors, teams: Teams, mixer: str | Mixer, hypernetwork: Hypernetwork | None = None, seed: int = 0
    ) -> None:
        self._actors, self._teams = actors, teams
        self.mixer, self.hypernetwork = _mixer_and_hypernetwork(mixer, hypernetwork, actors, teams, seed)

    def taken(self, rows: Mapping[str, Rows], state: Mapping[str, Inputs]) -> Choice:
        """Returns the `Choice` of the actions that the actors' rows record."""
        action = {name: space.combination(rows[name].action) for name, space in self._actors.policy.spaces.items()}
        acted = self._actors.team.join({name: tf.not_equal(own.weights, 0) for name, own in rows.items()})
        return Choice({name: own.inputs for name, own in rows.items()}, state, action, acted)

    def best(
        self,
        inputs: Mapping[str, Inputs],
        state: Mapping[str, Inputs],
        acting: tf.Tensor,
        networks: TeamNetworks | None = None,
    ) -> Choice:
        """Returns the `Choice` of the actions that are greedy under `networks`, by default the actors' own."""
        policy, outputs = self._actors.policy, (networks or self._actors.networks)(inputs)
        return Choice(inputs, state, {x: policy.from_outputs(x, inputs[x], outputs[x]).best() for x in outputs}, acting)

    def __call__(
        self,
        choice: Choice,
        networks: TeamNetworks | None = None,
        hypernetwork: TeamNetworks | None = None,
        training: bool = False,
    ) -> tf.Tensor:
        """Returns a choice's `[B, T, columns]` mixed values, from the given networks or else the trained ones."""
        policy, team, hyper = self._actors.policy, self._actors.team, hypernetwork or self.hypernetwork
        outputs = (networks or self._actors.networks)(choice.inputs, training=training)
        every = {name: policy.from_outputs(name, choice.inputs[name], outputs[name]) for name in outputs}
        taken = team.join({name: ops.pick(own.values, choice.action[name]) for name, own in every.items()})
        best = team.join({name: ops.pick(own.values, own.best()) for name, own in every.items()})
        one_hot = {name: tf.one_hot(choice.action[name], own.values.shape[-1]) for name, own in every.items()}
        action = concat_agents([ops.zero_unless(x, one_hot[name]) for name, x in team.split(choice.acting).items()])

        def parameters(given: tf.Tensor | None = None) -> tf.Tensor:
            assert hyper, "A mixer has a hypernetwork only if it asks for `outputs`."
            assert given is None or self.mixer.sees_actions, "Only a mixer that `sees_actions` can pass them."
            extra = (0 * action if given is None else given)[:, :, None] if self.mixer.sees_actions else None
            return hyper["team"](choice.state["team"], extra, training)[:, :, 0]

        taken, best = ops.zero_unless(choice.acting, (taken, best))
        return self.mixer(QValues(every, taken, best, action, choice.acting, parameters), self._teams)

    def td_loss(self, data: tuple[Choice, tf.Tensor], training: bool) -> tuple[tf.Tensor, Stats]:
        """Returns the TD losses of choices against their targets, and statistics, for a `JointLearner`."""
        taken, targets = data
        values = self(taken, training=training)
        return ops.value_loss(values, targets), {"value": values, "target": targets}

    def weights(self, moves: Moves) -> tf.Tensor:
        """Returns the `[B, T, columns]` weights of the losses: by agent if the mixer is `by_agent`, or else by team."""
        return moves.weights if self.mixer.by_agent else moves.team_weights


def _mixer_and_hypernetwork(
    mixer: str | Mixer, given: Hypernetwork | None, actors: Actors, teams: Teams, seed: int
) -> tuple[Mixer, TeamNetworks | None]:
    if mixer == "monotonic":
        given = settings.or_default(given, Hypernetwork)
        mixer = MonotonicMixer(given.width)
    elif not isinstance(mixer, Mixer):
        settings.require_choice("mixer", mixer, ["independent", "sum", "monotonic"])
        mixer = SumMixer() if mixer == "sum" else IndependentMixer()
    if not (outputs := mixer.outputs(teams)):
        if given:
            logging.getLogger("tf_marl").warning("Warning: a %s has no use for `hypernetwork`.", type(mixer).__name__)
        return mixer, None
    spaces, architecture = actors.policy.spaces, settings.or_default(given, Hypernetwork)._architecture()
    joint = sum(group.size * spaces[name].combination_count for name, group in actors.team.groups.items())
    extra, own_seed = joint if mixer.sees_actions else 0, rng.as_seed(seed, "mixer")
    return mixer, TeamNetworks(
        actors.team, architecture, outputs, view="state", extra=extra, output_gain=0.3, seed=own_seed
    )
