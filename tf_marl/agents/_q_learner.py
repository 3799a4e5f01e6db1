"""IQL, VDN and QMIX."""

from collections.abc import Callable
from typing import Any, Literal

import gin
import tensorflow as tf

from tf_marl import UsageError, settings
from tf_marl.agents import (
    Actors,
    Choice,
    Epsilon,
    Hypernetwork,
    JointLearner,
    LossInfo,
    MixedQ,
    Mixer,
    Objective,
    TargetUpdate,
    TeamAgent,
    Teams,
    Window,
    Windows,
    annealed,
    require_actions,
)
from tf_marl.distributions import ActionValues
from tf_marl.nest_utils import Nest
from tf_marl.networks import Architecture
from tf_marl.ops import Stats
from tf_marl.optim import Coefficient, UpdateRule, first_values, value_at
from tf_marl.teams import Team
from tf_marl.trajectories import TimeStep, Trajectory


@gin.configurable(module=__package__ or None)
class QLearner(TeamAgent):
    """Q-learning in which each agent values its own actions, and a mixer joins the values.

    Args:
      time_step_spec: Specs in the team layout.
      action_spec: The same, with discrete actions only.
      mixer: `"independent"` for IQL, `"sum"` for VDN, `"monotonic"` for QMIX, or a `Mixer`.
      objective: The discount and the teams.
      network: How to build the agents' Q-networks.
      hypernetwork: The settings of the mixer's hypernetwork, if it needs one, as QMIX's does.
      update: The optimizer, clipping and combiner of all these networks together.
      target_update: How their target copies follow them.
      epsilon: The chance of a random action: a number, or a function of the number of updates, such as a Keras
        schedule. By default it falls from 1 to 0.05 over 5,000 updates.
      n_steps: The number of rewards in a target.
      td_lambda: Below 1, a target is the λ-return over those `n_steps` (Peng's Q(λ)), which values each frame.
        It may be a schedule.
      double_q: Whether the trained network, and not the target, chooses the next action.
      duelling: Whether Q-values are a state value plus advantages.
      normalize_rewards: Whether to scale each task's rewards to a root mean square of 1.
      actors: Builds the `Actors`, such as `functools.partial(Actors, auxiliary=[...])`.
      seed: Seeds the initial weights.

    Attributes:
      q: The `MixedQ`.
      mixer: Its `Mixer`.
      hypernetwork: Its `TeamNetworks`, or `None`.
      target_actors: The target copy of the agents' networks.
      target_hypernetwork: The target copy of the hypernetwork, or `None`.
      optimizer: The `JointLearner` of the agents' networks and the hypernetwork.
    """

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Nest,
        *,
        mixer: Literal["independent", "sum", "monotonic"] | Mixer = "monotonic",
        objective: Objective | None = None,
        network: Architecture | None = None,
        hypernetwork: Hypernetwork | None = None,
        update: UpdateRule | None = None,
        target_update: TargetUpdate | None = None,
        epsilon: Epsilon | None = None,
        n_steps: int = 1,
        td_lambda: Coefficient = 1.0,
        double_q: bool = True,
        duelling: bool = True,
        normalize_rewards: bool = True,
        actors: Callable[..., Actors] = Actors,
        seed: int = 0,
    ) -> None:
        require_actions(Team.from_specs(time_step_spec, action_spec), "Q-learning", continuous=False)
        settings.require_range(0, 1, **first_values(td_lambda=td_lambda))
        if td_lambda != 1 and n_steps == 1:
            raise UsageError("A `td_lambda` below 1 blends targets of up to `n_steps` rewards, so raise that above 1.")
        settings.require_builders(actors=actors)
        objective = settings.or_default(objective, Objective)
        built = actors(time_step_spec, action_spec, ActionValues(duelling), network, optimizers=False, seed=seed)
        teams = Teams(built.team, objective)
        q = MixedQ(built, teams, mixer, hypernetwork, seed)
        hyper = q.hypernetwork
        windows = Windows(built, teams, hyper, n_steps, normalize_rewards)
        epsilon = annealed(5000, 0.05) if epsilon is None else epsilon
        super().__init__(built, objective, critic=hyper, windows=windows, epsilon=epsilon, seed=seed)
        self.q, self.mixer, self.hypernetwork = q, q.mixer, hyper
        self._double_q, self._lambda = double_q, td_lambda
        self.target_actors, self.target_hypernetwork = built.networks.target(), hyper.target() if hyper else None
        self.optimizer = JointLearner(built, [hyper] if hyper else [], update)
        self._target_update = settings.or_default(target_update, TargetUpdate)

    def _train(self, experience: Trajectory, weights: tf.Tensor | None, **kwargs: Any) -> LossInfo:
        window = self.windows.read(experience, weights)
        data = self.q.taken(window.rows, window.now(window.critic_inputs)), self._targets(window)
        stats = self.optimizer.fit(self._td_loss, data, self.q.weights(window.moves), window.rows, self.seeds.next())
        self._move_targets()
        self.windows.observe(window)
        return LossInfo(stats["q_loss"], stats)

    def _td_loss(self, data: tuple[Choice, tf.Tensor], training: bool) -> tuple[tf.Tensor, Stats]:
        """Returns the `[B, L, columns]` TD losses of the replayed choices, and each one's `value` and `target`."""
        return self.q.td_loss(data, training)

    def _targets(self, window: Window) -> tf.Tensor:
        by_agent = self.mixer.by_agent
        if self._lambda == 1:
            return window.targets(self._target_values(window, window.later), self.teams.team_of if by_agent else None)
        values = self._target_values(window, lambda every_frame: every_frame)
        td_lambda = value_at(self._lambda, self.train_step_counter)
        return tf.stop_gradient(window.now(self.teams.returns(window.whole, values, td_lambda, by_agent)))

    def _target_values(self, window: Window, frames: Callable[[Nest], Nest]) -> tf.Tensor:
        actors, hyper = self.target_actors, self.target_hypernetwork
        inputs, acting = frames((actors.refreshed(window.inputs), window.acting))
        state = frames(hyper.refreshed(window.critic_inputs)) if hyper else {}
        best = self.q.best(
            frames(window.inputs) if self._double_q else inputs, state, acting, None if self._double_q else actors
        )
        return self.q(best._replace(inputs=inputs), actors, hyper)

    def _move_targets(self) -> None:
        self._target_update.apply(self.target_actors, self.actors.networks, self.train_step_counter)
        if self.hypernetwork and self.target_hypernetwork:
            self._target_update.apply(self.target_hypernetwork, self.hypernetwork, self.train_step_counter)

    def _loss(self, experience: Trajectory, weights: tf.Tensor | None, **kwargs: Any) -> LossInfo:
        window = self.windows.read(experience, weights, learn=False)
        data = self.q.taken(window.rows, window.now(window.critic_inputs)), self._targets(window)
        stats = self.optimizer.evaluate(self._td_loss, data, self.q.weights(window.moves), window.rows)
        return LossInfo(stats["q_loss"], stats)
