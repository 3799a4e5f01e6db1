"""SAC, multi-task SAC and HASAC."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any

import gin
import keras
import tensorflow as tf

from tf_marl import rng, settings
from tf_marl.agents import (
    Actor,
    Actors,
    JointQ,
    LossInfo,
    Objective,
    Order,
    QCritic,
    Rows,
    TeamAgent,
    Teams,
    Window,
    require_actions,
    require_order,
)
from tf_marl.distributions import Flat, Squashed
from tf_marl.nest_utils import Nest
from tf_marl.networks import Architecture, Inputs
from tf_marl.ops import Stats
from tf_marl.optim import Updater, UpdateRule
from tf_marl.policies import HeldActions
from tf_marl.teams import Team
from tf_marl.trajectories import TimeStep, Trajectory

_KINDS = "discrete", "continuous"
_LOG_TEMPERATURE_RANGE = -14.0, 5.0


@gin.configurable(module=__package__ or None)
@dataclasses.dataclass(frozen=True)
class Temperature:
    """How the weight of entropy is learned: for each task, each agent, and each of its two kinds of action.

    Attributes:
      initial: Its first value.
      learning_rate: Adam's learning rate for the weight's logarithm. Zero holds the weight fixed.
      discrete_target: The entropy to aim for, as a share of the largest that the mask allows.
      continuous_target: The entropy to aim for in each continuous entry, where the bounds are -1 and 1.
    """

    initial: float = 0.2
    learning_rate: float = 1e-3
    discrete_target: float = 0.3
    continuous_target: float = -2.0

    def __post_init__(self) -> None:
        settings.require_range(*map(math.exp, _LOG_TEMPERATURE_RANGE), initial=self.initial)
        settings.require_range(learning_rate=self.learning_rate)
        settings.require_range(0, 1, discrete_target=self.discrete_target)
        settings.require_range(-math.inf, math.log(2), continuous_target=self.continuous_target)


@gin.configurable(module=__package__ or None)
class Sac(TeamAgent):
    """Soft actor-critic (Haarnoja et al. 2018) with twin critics. On a team of several it is HASAC (Liu et al. 2024).

    Continuous actions are squashed Gaussians. The expectation over discrete ones is exact.

    Args:
      time_step_spec: Specs in the team layout.
      action_spec: The same. Continuous actions need bounds.
      objective: The discount and the teams.
      network: How to build the actors.
      update: Their optimizer, clipping and combiner.
      critic: Builds the critic, as a `QCritic` does.
      order: Whether the agents update in `"random"` or `"fixed"` order, or are `"simultaneous"`.
      temperature: How the weight of entropy is learned.
      policy_delay: The number of critic updates for each update of the actors and the temperatures.
      exploration: A search for sparse rewards.
      actors: Builds the `Actors`, such as `functools.partial(Actors, auxiliary=[...])`.
      seed: Seeds the initial weights, the order and the drawn actions.

    Attributes:
      q: The `JointQ`.
      critic: Its `TeamNetworks`.
      log_temperature: `[tasks, agents, 2]`, for discrete and for continuous actions.
      temperature_optimizer: Its `Updater`.
    """

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Nest,
        *,
        objective: Objective | None = None,
        network: Architecture | None = None,
        update: UpdateRule | None = None,
        critic: Callable[..., JointQ] | None = None,
        order: Order = "random",
        temperature: Temperature | None = None,
        policy_delay: int = 1,
        exploration: HeldActions | None = None,
        actors: Callable[..., Actors] = Actors,
        seed: int = 0,
    ) -> None:
        require_actions(Team.from_specs(time_step_spec, action_spec), "SAC")
        require_order(order)
        settings.require_count(policy_delay=policy_delay)
        settings.require_builders(actors=actors)
        objective = settings.or_default(objective, Objective)
        built = actors(time_step_spec, action_spec, Squashed(), network, update, seed=seed)
        q = settings.builder_or_default(critic, QCritic)(built, Teams(built.team, objective), 2, seed)
        super().__init__(built, objective, critic=q.networks, windows=q.windows, exploration=exploration, seed=seed)
        self.q, self.critic, self._order, self._policy_delay = q, q.networks, order, policy_delay
        self._temperature = temperature = settings.or_default(temperature, Temperature)
        shape = [len(built.team.tasks) or 1, len(built.team.agents), len(_KINDS)]
        self.log_temperature = tf.Variable(tf.fill(shape, math.log(temperature.initial)))
        # With no momentum, the temperature of an absent task or agent stays as it is.
        adam = keras.optimizers.Adam(float(temperature.learning_rate), beta_1=0.0)
        self.temperature_optimizer = Updater([self.log_temperature], UpdateRule(adam, None, None, None))

    @property
    def _tuned_to_policy(self) -> list[tf.Variable]:
        return [self.log_temperature]

    def _train(self, experience: Trajectory, weights: tf.Tensor | None, **kwargs: Any) -> LossInfo:
        target_seed, critic_seed, actor_seed = rng.split(self.seeds.next(), 3)
        window = self._with_temperatures(self.windows.read(experience, weights))
        stats = self.q.fit(window, self._soft_targets(window, target_seed), critic_seed)
        due = self._policy_delay == 1 or tf.equal(self.train_step_counter % self._policy_delay, 0)
        tf.cond(tf.convert_to_tensor(due), lambda: self._tune_temperatures(window, actor_seed), lambda: None)
        stats |= self.q.improve_actors(window, self._actor_loss, self._order, actor_seed, _drawn, due)
        self.q.move_target()
        self.windows.observe(window)
        return LossInfo(stats["actor_loss"] + stats["critic_loss"], stats)

    def _soft_targets(self, window: Window, seed: tf.Tensor) -> tf.Tensor:
        actions, entropies, _ = self._sample_team(window.later(window.inputs), seed)
        task_id = window.later(window.frames.observation["task_id"]) if self.actors.team.tasks else None
        bonus = tf.reduce_sum(tf.exp(self._log_temperatures(task_id)) * entropies, axis=-1)
        return self.q.targets(window, actions, bonus)

    def _actor_loss(self, actor: Actor, rows: Rows) -> tuple[tf.Tensor, Stats]:
        """Returns each row's negative soft value and statistics. A run logs their means, as `actor_<name>`."""
        own, temperatures = actor(rows.inputs), rows.extra
        action, entropies = _sample(own, rng.fold_in(rng.fold_in(actor.seed, -2), 0))
        probs = own.parts["discrete"].combination_probs() if "discrete" in action else 1.0
        least = tf.reduce_min(self.q.values(actor, rows, action.get("continuous")), axis=-1)
        soft_value = tf.reduce_sum(probs * least, axis=-1) + tf.reduce_sum(temperatures * entropies, axis=-1)
        shares = [float(kind in action) / len(action) for kind in _KINDS]
        stats = {"entropy": entropies, "temperature": shares * temperatures}
        return -soft_value, {name: tf.reduce_sum(value, axis=-1) for name, value in stats.items()}

    def _tune_temperatures(self, window: Window, seed: tf.Tensor) -> None:
        def loss_fn(excess: tf.Tensor) -> tf.Tensor:
            return tf.reduce_sum(self._log_temperatures(window.moves.task_id) * excess, axis=-1)

        _, entropies, wanted = self._sample_team(window.now(window.inputs), rng.fold_in(seed, -1))
        self.temperature_optimizer.fit(loss_fn, entropies - wanted, window.moves.weights)
        self.log_temperature.assign(tf.clip_by_value(self.log_temperature, *_LOG_TEMPERATURE_RANGE))

    def _loss(self, experience: Trajectory, weights: tf.Tensor | None, **kwargs: Any) -> LossInfo:
        target_seed, _, actor_seed = rng.split(self.seeds.peek(), 3)
        window = self._with_temperatures(self.windows.read(experience, weights, learn=False))
        stats = self.q.evaluate(window, self._soft_targets(window, target_seed))
        stats |= self.q.evaluate_actors(window, self._actor_loss, actor_seed, _drawn)
        return LossInfo(stats["actor_loss"] + stats["critic_loss"], stats)

    def _with_temperatures(self, window: Window) -> Window:
        """Returns the window with each agent's temperatures as the `extra` of its rows."""
        temperatures = tf.stop_gradient(tf.exp(self._log_temperatures(window.moves.task_id)))
        own = self.actors.team.split(tf.broadcast_to(temperatures, [*window.moves.weights.shape, len(_KINDS)]), axis=2)
        return window._replace(rows={name: rows._replace(extra=own[name]) for name, rows in window.rows.items()})

    def _log_temperatures(self, task_id: tf.Tensor | None) -> tf.Tensor:
        if task_id is None:
            return self.log_temperature[0]
        return tf.tensordot(tf.one_hot(task_id, len(self.actors.team.tasks)), self.log_temperature, 1)

    def _sample_team(
        self, inputs: Mapping[str, Inputs], seed: tf.Tensor
    ) -> tuple[dict[str, Flat], tf.Tensor, tf.Tensor]:
        """Samples every agent's action. Also returns their entropies and target entropies, both `[B, T, N, 2]`."""
        actions, entropies, targets = {}, {}, {}
        for index, (name, own) in enumerate(inputs.items()):
            distribution = self.actors.policy.evaluate(name, own)
            actions[name], entropies[name] = _sample(distribution, rng.fold_in(seed, index))
            largest = tf.zeros_like(entropies[name][..., :1])
            if "discrete" in actions[name]:
                largest = tf.reduce_sum(distribution.parts["discrete"].largest_entropy(), axis=-1, keepdims=True)
            continuous = self._temperature.continuous_target * distribution.space.reals
            targets[name] = largest * [self._temperature.discrete_target, 0.0] + [0.0, continuous]
        return actions, self.actors.team.join(entropies, axis=2), self.actors.team.join(targets, axis=2)


def _drawn(distribution: Any, seed: tf.Tensor) -> Flat:
    return _sample(distribution, seed)[0]


def _sample(distribution: Any, seed: tf.Tensor) -> tuple[Flat, tf.Tensor]:
    """Samples an action. Also returns `[..., 2]` entropies: the discrete part's, and a continuous estimate."""
    action, entropies = {}, {}
    if part := distribution.parts.get("discrete"):
        action["discrete"], entropies["discrete"] = part.sample(rng.fold_in(seed, 0)), part.entropy()
    if part := distribution.parts.get("continuous"):
        action["continuous"], log_prob = part.sample_with_log_prob(rng.fold_in(seed, 1))
        entropies["continuous"] = -log_prob
    nothing = tf.zeros_like(next(iter(entropies.values())))
    return action, tf.stack([tf.reduce_sum(entropies.get(kind, nothing), axis=-1) for kind in _KINDS], axis=-1)
