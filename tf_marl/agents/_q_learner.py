"""IQL, VDN and QMIX."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple, get_args

import gin
import tensorflow as tf

from tf_marl import ops, rng
from tf_marl._errors import require_choice, require_count
from tf_marl.agents._action_kinds import require_actions
from tf_marl.agents._agent import LossInfo
from tf_marl.agents._mixers import Mixer, MixerName, MonotonicMixer, SumMixer
from tf_marl.agents._objective import Credit, Objective
from tf_marl.agents._off_policy import Epsilon, OffPolicyAgent, Window, annealed
from tf_marl.agents._recording import critic_inputs
from tf_marl.agents._target_update import TargetUpdate
from tf_marl.agents._team_agent import means, or_default
from tf_marl.distributions import ActionValues
from tf_marl.nest_utils import Nest
from tf_marl.networks import Architecture, Mlp, TeamNetworks
from tf_marl.networks._features import CENTRAL
from tf_marl.networks._network import Inputs
from tf_marl.ops._loops import Stats, prefixed
from tf_marl.ops._losses import pick
from tf_marl.optim import Updater, UpdateRule
from tf_marl.policies import ActorPolicy
from tf_marl.teams import Team
from tf_marl.trajectories import TimeStep, Trajectory


class _Networks(NamedTuple):
    """The agents' Q-networks, and QMIX's hypernetwork."""

    agents: TeamNetworks
    hyper: TeamNetworks | None

    def present(self) -> list[TeamNetworks]:
        return [networks for networks in self if networks]


class _Rows(NamedTuple):
    """What the mixed value of a joint action depends on."""

    inputs: Mapping[str, Inputs]
    state: Mapping[str, Inputs]
    action: Mapping[str, tf.Tensor]
    alive: tf.Tensor


@gin.configurable(module="tf_marl.agents")
@dataclasses.dataclass(frozen=True)
class Hypernetwork:
    """The settings of the network that gives QMIX's mixer its weights, from the state.

    Attributes:
      network: How to build it. By default, as a critic. An `Mlp` then gets layer normalisation, without which the
        values of states that it has not seen diverge.
      width: The width of the mixing layer.
    """

    network: Architecture | None = None
    width: int = 32

    def __post_init__(self) -> None:
        require_count(width=self.width)

    def _architecture(self) -> Architecture:
        architecture = or_default(self.network, Architecture, "critic")
        if self.network is None and isinstance(architecture.model, Mlp):
            return dataclasses.replace(architecture, model=dataclasses.replace(architecture.model, layer_norm=True))
        return architecture


@gin.configurable(module="tf_marl.agents")
class QLearner(OffPolicyAgent):
    """Q-learning in which each agent values its own actions, and a mixer joins the values.

    Args:
      time_step_spec: Specs in the team layout.
      action_spec: The same, with discrete actions only.
      mixer: `"independent"` for IQL, `"sum"` for VDN, or `"monotonic"` for QMIX.
      objective: The discount and the teams.
      network: How to build the agents' Q-networks.
      hypernetwork: QMIX's.
      update: The optimizer, clipping and combiner of all these networks together.
      target_update: How their target copies follow them.
      epsilon: The chance of a random action: a number, or a function of the number of updates, such as a Keras
        schedule. By default it falls from 1 to 0.05 over 5,000 updates.
      n_steps: The number of rewards in a target.
      double_q: Whether the trained network, and not the target, chooses the next action.
      duelling: Whether Q-values are a state value plus advantages.
      normalize_rewards: Whether to scale each task's rewards to a root mean square of 1.
      seed: Seeds the initial weights.
    """

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Nest,
        *,
        mixer: MixerName = "monotonic",
        objective: Objective | None = None,
        network: Architecture | None = None,
        hypernetwork: Hypernetwork | None = None,
        update: UpdateRule | None = None,
        target_update: TargetUpdate | None = None,
        epsilon: Epsilon | None = None,
        n_steps: int = 1,
        double_q: bool = True,
        duelling: bool = True,
        normalize_rewards: bool = True,
        seed: int = 0,
    ) -> None:
        require_choice("mixer", mixer, get_args(MixerName))
        team, objective = Team.from_specs(time_step_spec, action_spec), or_default(objective, Objective)
        require_actions(team, "Q-learning", continuous=False)
        architecture = or_default(network, Architecture, "actor")
        actors = ActorPolicy(time_step_spec, action_spec, architecture, ActionValues(duelling), seed=seed)
        credit, hyper = Credit(team, objective), None
        mixing = SumMixer(credit) if mixer == "sum" else Mixer(credit)
        if mixer == "monotonic":
            settings = or_default(hypernetwork, Hypernetwork)
            mixing, architecture = MonotonicMixer(credit, settings.width), settings._architecture()
            hyper_seed = rng.as_seed(seed, "mixer")
            hyper = TeamNetworks(team, architecture, mixing.parameters, view="state", output_gain=0.3, seed=hyper_seed)
        epsilon = annealed(5000, 0.05) if epsilon is None else epsilon
        super().__init__(actors, hyper, objective, epsilon, n_steps, normalize_rewards, seed)

        self._mixer, self._double_q = mixing, double_q
        self._trained = _Networks(actors.networks, hyper)
        self._targets = _Networks(actors.networks.target(), hyper.target() if hyper else None)
        self._target_update = or_default(target_update, TargetUpdate)
        every = [network for networks in self._trained.present() for _, network in networks.items()]
        variables = [variable for network in every for variable in network.trainable_variables]
        rule = or_default(update, UpdateRule, "actor")
        self._updater = Updater(variables, rule, len(team.tasks), self.train_step_counter)

    def _train(self, experience: Trajectory, weights: tf.Tensor | None, **kwargs: Any) -> LossInfo:
        window = self._window(experience, weights, learn_scale=True)
        data = self._rows_and_targets(window)
        acted = self._team.split(tf.reduce_any(tf.not_equal(window.moves.weights, 0), axis=[0, 1]))
        with self._trained.agents._unchanged_unless(acted):
            stats = self._updater.fit(
                self._td_loss, data, self._weights(window), window.task_ids, seed=self._seeds.next()
            )
        for target, trained in zip(self._targets.present(), self._trained.present(), strict=True):
            self._target_update.apply(target, trained, self.train_step_counter)
        self._observe(window, *self._trained.present())
        return LossInfo(stats["loss"], prefixed("q", stats))

    def _loss(self, experience: Trajectory, weights: tf.Tensor | None, **kwargs: Any) -> LossInfo:
        window = self._window(experience, weights, learn_scale=False)
        stats = means(self._td_loss(self._rows_and_targets(window), training=False), self._weights(window))
        return LossInfo(stats["loss"], prefixed("q", stats))

    def _rows_and_targets(self, window: Window) -> tuple[_Rows, tf.Tensor]:
        experience, spaces, trained, targets = window.experience, self._actors.spaces, self._trained, self._targets
        inputs = self._actor_inputs(window)
        state, next_state = {}, {}
        if trained.hyper and targets.hyper:
            recorded = critic_inputs(trained.hyper, experience, experience.observation)
            state = window.now(trained.hyper.refreshed(recorded))
            next_state = window.then(targets.hyper.refreshed(recorded))

        next_inputs = window.then(targets.agents.refreshed(inputs))
        chooser, seen = (trained.agents, window.then(inputs)) if self._double_q else (targets.agents, next_inputs)
        best = {name: self._actors.from_outputs(name, seen[name], out).best() for name, out in chooser(seen).items()}
        alive = window.then(self._team.flags(experience.observation, "alive"))
        values = self._mixed_value(targets, _Rows(next_inputs, next_state, best, alive))

        taken = {name: spaces[name].combination(action) for name, action in window.action.items()}
        rows = _Rows(window.now(inputs), state, taken, tf.not_equal(window.moves.weights, 0))
        return rows, window.targets(values, self._mixer.team_of)

    def _td_loss(self, data: tuple[_Rows, tf.Tensor], training: bool = True) -> tuple[tf.Tensor, Stats]:
        rows, targets = data
        values = self._mixed_value(self._trained, rows, training)
        return ops.value_loss(values, targets), {"value": values, "target": targets}

    def _mixed_value(self, networks: _Networks, rows: _Rows, training: bool = False) -> tf.Tensor:
        own = {
            name: pick(self._actors.from_outputs(name, rows.inputs[name], outputs).values, rows.action[name])
            for name, outputs in networks.agents(rows.inputs, training=training).items()
        }
        parameters = networks.hyper(rows.state, training=training)[CENTRAL][:, :, 0] if networks.hyper else None
        return self._mixer(self._team.join(own), rows.alive, parameters)

    def _weights(self, window: Window) -> tf.Tensor:
        return window.moves.weights if self._mixer.by_agent else window.moves.team_weights
