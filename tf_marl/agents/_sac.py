"""SAC, multi-task SAC and HASAC."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import gin
import keras
import tensorflow as tf

from tf_marl import rng
from tf_marl._errors import require_range
from tf_marl.agents._action_kinds import require_actions
from tf_marl.agents._actor_critic import ActorCritic, ActorRows, QCritic
from tf_marl.agents._learners import Order
from tf_marl.agents._objective import Objective
from tf_marl.agents._off_policy import Window
from tf_marl.agents._team_agent import or_default
from tf_marl.distributions import Squashed
from tf_marl.distributions._space import Flat
from tf_marl.nest_utils import Nest
from tf_marl.networks import Architecture
from tf_marl.networks._network import Inputs
from tf_marl.ops._loops import Stats
from tf_marl.optim import Updater, UpdateRule
from tf_marl.policies import ActorPolicy
from tf_marl.teams import Team
from tf_marl.trajectories import TimeStep

_KINDS = "discrete", "continuous"
_LOG_TEMPERATURE_RANGE = -14.0, 5.0


@gin.configurable(module="tf_marl.agents")
@dataclasses.dataclass(frozen=True)
class Temperature:
    """How the weight of entropy is learned: for each task, each agent, and each of its two kinds of action.

    Attributes:
      initial: Its first value.
      learning_rate: Adam's, on its logarithm. Zero holds it fixed.
      discrete_target: The entropy to aim for, as a share of the largest that the mask allows.
      continuous_target: The entropy to aim for in each continuous entry, where the bounds are -1 and 1.
    """

    initial: float = 0.2
    learning_rate: float = 1e-3
    discrete_target: float = 0.3
    continuous_target: float = -2.0

    def __post_init__(self) -> None:
        require_range(*map(math.exp, _LOG_TEMPERATURE_RANGE), initial=self.initial)
        require_range(learning_rate=self.learning_rate)
        require_range(0, 1, discrete_target=self.discrete_target)
        require_range(-math.inf, math.log(2), continuous_target=self.continuous_target)


@gin.configurable(module="tf_marl.agents")
class Sac(ActorCritic):
    """Soft actor-critic (Haarnoja et al. 2018) with twin critics. On a team of several it is HASAC (Liu et al. 2024).

    Continuous actions are squashed Gaussians. The expectation over discrete ones is exact.

    Args:
      time_step_spec: Specs in the team layout.
      action_spec: The same. Continuous actions need bounds.
      objective: The discount and the teams.
      network: How to build the actors.
      update: Their optimizer, clipping and combiner.
      critic: The critic's settings.
      order: Whether the agents update in `"random"` or `"fixed"` order, or are `"simultaneous"`.
      temperature: How the weight of entropy is learned.
      seed: Seeds the initial weights, the order and the drawn actions.

    Attributes:
      log_temperature: `[tasks, agents, 2]`, for discrete and for continuous actions.
    """

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Nest,
        *,
        objective: Objective | None = None,
        network: Architecture | None = None,
        update: UpdateRule | None = None,
        critic: QCritic | None = None,
        order: Order = "random",
        temperature: Temperature | None = None,
        seed: int = 0,
    ) -> None:
        team = Team.from_specs(time_step_spec, action_spec)
        require_actions(team, "SAC")
        actors = ActorPolicy(
            time_step_spec, action_spec, or_default(network, Architecture, "actor"), Squashed(), seed=seed
        )
        super().__init__(actors, objective, update, critic, order, seed, critics=2, epsilon=None)
        self._settings = settings = or_default(temperature, Temperature)
        self.log_temperature = tf.Variable(
            tf.fill([len(team.tasks) or 1, len(team.agents), 2], math.log(settings.initial))
        )
        rule = UpdateRule(keras.optimizers.Adam(float(settings.learning_rate), beta_1=0.0), None, None, None)
        self._temperature_updater = Updater([self.log_temperature], rule)

    def _next_actions(
        self, window: Window, inputs: Mapping[str, Inputs], seed: tf.Tensor
    ) -> tuple[dict[str, Flat], tf.Tensor]:
        actions, entropies, _ = self._sample_team(window.then(inputs), seed)
        task_id = window.then(window.experience.observation["task_id"]) if self._team.tasks else None
        return actions, tf.reduce_sum(tf.exp(self._log_temperatures(task_id)) * entropies, axis=-1)

    def _train_actors(self, window: Window, inputs: Mapping[str, Inputs], state: Inputs, seed: tf.Tensor) -> Stats:
        _, entropies, targets = self._sample_team(inputs, rng.fold_in(seed, -1))
        stats = super()._train_actors(window, inputs, state, seed)

        def loss_fn(excess: tf.Tensor) -> tf.Tensor:
            return tf.reduce_sum(self._log_temperatures(window.moves.task_id) * excess, axis=-1)

        # With no momentum, the temperature of an absent task or agent stays as it is.
        self._temperature_updater.fit(loss_fn, entropies - targets, window.moves.weights)
        self.log_temperature.assign(tf.clip_by_value(self.log_temperature, *_LOG_TEMPERATURE_RANGE))
        return stats

    def _actor_loss(self, group: str, rows: ActorRows, seed: tf.Tensor, training: bool) -> tuple[tf.Tensor, Stats]:
        own = self._actors.evaluate(group, rows.inputs, training)
        action, entropies = _sample(own, seed)
        candidates, probs = self._combinations(group, rows), tf.ones([1])
        if "discrete" in action:
            probs = own.parts["discrete"].combination_probs()
        if "continuous" in action:
            candidates["continuous"] = tf.repeat(action["continuous"][..., None, :], probs.shape[-1], axis=-2)
        value = tf.reduce_sum(probs * tf.reduce_min(self._q_values(group, rows, candidates), axis=-1), axis=-1)
        kinds = [float(kind in action) / len(action) for kind in _KINDS]
        stats = {
            "entropy": tf.reduce_sum(entropies, axis=-1),
            "temperature": tf.reduce_sum(kinds * rows.extra, axis=-1),
        }
        return -value - tf.reduce_sum(rows.extra * entropies, axis=-1), stats

    def _choose(self, distribution: Any, seed: tf.Tensor) -> Flat:
        return _sample(distribution, seed)[0]

    def _actor_extra(self, window: Window) -> Mapping[str, Nest]:
        temperatures = tf.stop_gradient(tf.exp(self._log_temperatures(window.moves.task_id)))
        temperatures = tf.broadcast_to(temperatures, [*window.moves.weights.shape, len(_KINDS)])
        return self._team.split(temperatures, axis=2)

    def _log_temperatures(self, task_id: tf.Tensor | None) -> tf.Tensor:
        if task_id is None:
            return self.log_temperature[0]
        return tf.tensordot(tf.one_hot(task_id, len(self._team.tasks)), self.log_temperature, 1)

    def _sample_team(
        self, inputs: Mapping[str, Inputs], seed: tf.Tensor
    ) -> tuple[dict[str, Flat], tf.Tensor, tf.Tensor]:
        """Everyone's actions, and their entropies and the targets for those, both `[B, T, N, 2]`."""
        actions, entropies, targets = {}, {}, {}
        for index, (name, own) in enumerate(inputs.items()):
            distribution = self._actors.evaluate(name, own)
            actions[name], entropies[name] = _sample(distribution, rng.fold_in(seed, index))
            largest = tf.zeros_like(entropies[name][..., :1])
            if "discrete" in actions[name]:
                largest = tf.reduce_sum(distribution.parts["discrete"].largest_entropy(), axis=-1, keepdims=True)
            continuous = self._settings.continuous_target * distribution.space.reals
            targets[name] = largest * [self._settings.discrete_target, 0.0] + [0.0, continuous]
        return actions, self._team.join(entropies, axis=2), self._team.join(targets, axis=2)


def _sample(distribution: Any, seed: tf.Tensor) -> tuple[Flat, tf.Tensor]:
    """An action, and `[..., 2]` entropies: exact for its discrete part, and estimated for its continuous one."""
    action, entropies = {}, {}
    if part := distribution.parts.get("discrete"):
        action["discrete"], entropies["discrete"] = part.sample(rng.fold_in(seed, 0)), part.entropy()
    if part := distribution.parts.get("continuous"):
        action["continuous"], log_prob = part.sample_with_log_prob(rng.fold_in(seed, 1))
        entropies["continuous"] = -log_prob
    nothing = tf.zeros_like(next(iter(entropies.values())))
    return action, tf.stack([tf.reduce_sum(entropies.get(kind, nothing), axis=-1) for kind in _KINDS], axis=-1)
