"""PQN."""

from collections.abc import Callable
from typing import Any, Literal

import gin
import tensorflow as tf

from tf_marl import ops, settings
from tf_marl.agents import (
    Actors,
    Choice,
    Epsilon,
    Hypernetwork,
    JointLearner,
    LossInfo,
    MixedQ,
    Mixer,
    Moves,
    Objective,
    RewardMoments,
    TeamAgent,
    Teams,
    annealed,
    critic_inputs,
    require_actions,
)
from tf_marl.distributions import ActionValues
from tf_marl.nest_utils import Nest
from tf_marl.networks import Architecture
from tf_marl.optim import Coefficient, UpdateRule, first_values, value_at
from tf_marl.teams import Team
from tf_marl.trajectories import TimeStep, Trajectory


@gin.configurable(module=__package__ or None)
class Pqn(TeamAgent):
    """Parallelised Q-learning (Gallici et al. 2025): Q(λ) on fresh rollouts, with no replay and no target network.

    Layer normalisation is what keeps it stable, so give its networks `Mlp(layer_norm=True)`, as the config `pqn` does.

    Args:
      time_step_spec: Specs in the team layout.
      action_spec: The same, with discrete actions only.
      mixer: `"independent"`, `"sum"`, `"monotonic"`, or a `Mixer`, as in `QLearner`.
      objective: The discount and the teams.
      network: How to build the agents' Q-networks.
      hypernetwork: The settings of the mixer's hypernetwork, if it needs one.
      update: The optimizer, clipping and combiner of all these networks together.
      td_lambda: λ. It may be a schedule.
      epsilon: The chance of a random action: a number, or a function of the number of updates. By default it falls
        from 1 to `final_epsilon` over the share `exploration` of `updates`.
      final_epsilon: See `epsilon`.
      exploration: See `epsilon`.
      updates: The calls of `train` that the run is to have, such as `%total_updates`.
      epochs: The passes over a rollout.
      minibatches: The shuffled parts of each pass.
      normalize_rewards: Whether to scale each task's rewards to a root mean square of 1.
      actors: Builds the `Actors`, such as `functools.partial(Actors, auxiliary=[...])`.
      seed: Seeds the initial weights and the shuffles.

    Attributes:
      q: The `MixedQ`.
      hypernetwork: Its `TeamNetworks`, or `None`.
      reward_moments: The `RewardMoments`.
      optimizer: The `JointLearner`.
    """

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Nest,
        *,
        mixer: Literal["independent", "sum", "monotonic"] | Mixer = "sum",
        objective: Objective | None = None,
        network: Architecture | None = None,
        hypernetwork: Hypernetwork | None = None,
        update: UpdateRule | None = None,
        td_lambda: Coefficient = 0.7,
        epsilon: Epsilon | None = None,
        final_epsilon: float = 0.02,
        exploration: float = 0.2,
        updates: int = 1000,
        epochs: int = 4,
        minibatches: int = 4,
        normalize_rewards: bool = True,
        actors: Callable[..., Actors] = Actors,
        seed: int = 0,
    ) -> None:
        require_actions(Team.from_specs(time_step_spec, action_spec), "PQN", continuous=False)
        settings.require_range(0, 1, **first_values(td_lambda=td_lambda))
        settings.require_range(0, 1, final_epsilon=final_epsilon, exploration=exploration)
        settings.require_count(updates=updates)
        settings.require_builders(actors=actors)
        objective = settings.or_default(objective, Objective)
        built = actors(time_step_spec, action_spec, ActionValues(), network, optimizers=False, seed=seed)
        q = MixedQ(built, Teams(built.team, objective), mixer, hypernetwork, seed)
        epsilon = annealed(updates, final_epsilon, exploration) if epsilon is None else epsilon
        super().__init__(built, objective, critic=q.hypernetwork, epsilon=epsilon, seed=seed)
        self.q, self.hypernetwork, self.reward_moments = q, q.hypernetwork, RewardMoments(self.teams, built.team)
        others = [q.hypernetwork] if q.hypernetwork else []
        self.optimizer = JointLearner(built, others, update, epochs=epochs, minibatches=minibatches)
        self._lambda, self._normalize_rewards = td_lambda, normalize_rewards

    def _train(self, experience: Trajectory, weights: tf.Tensor | None, **kwargs: Any) -> LossInfo:
        moves = self.teams.moves(experience, weights, decisions_only=True)
        moves = self.reward_moments.scaled(moves, learn=self._normalize_rewards)
        data, rows = self._lambda_targets(moves)
        stats = self.optimizer.fit(self.q.td_loss, data, self.q.weights(moves), rows, self.seeds.next())
        self.actors.observe(moves)
        if self.hypernetwork:
            self.hypernetwork.observe(ops.time_slice(moves.valued.observation, 0, -1), moves.counted)
        return LossInfo(stats["q_loss"], stats)

    def _lambda_targets(self, moves: Moves) -> tuple[tuple[Choice, tf.Tensor], Nest]:
        """Returns the choices that were made, paired with their Q(λ) targets, and the actors' rows."""
        inputs = self.actors.policy.inputs(moves.valued)
        state = critic_inputs(self.hypernetwork, moves.valued) if self.hypernetwork else {}
        best = self.q.best(inputs, state, self.actors.team.flags(moves.valued.observation, "acting"))
        td_lambda = value_at(self._lambda, self.train_step_counter)
        returns = self.teams.returns(moves, self.q(best), td_lambda, self.q.mixer.by_agent)
        rows = self.actors.rows(moves, inputs=inputs)
        return (self.q.taken(rows, ops.time_slice(state, 0, -1)), tf.stop_gradient(returns)), rows

    def _loss(self, experience: Trajectory, weights: tf.Tensor | None, **kwargs: Any) -> LossInfo:
        moves = self.reward_moments.scaled(self.teams.moves(experience, weights, decisions_only=True), learn=False)
        data, rows = self._lambda_targets(moves)
        stats = self.optimizer.evaluate(self.q.td_loss, data, self.q.weights(moves), rows)
        return LossInfo(stats["q_loss"], stats)
