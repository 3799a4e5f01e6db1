"""The state-value critic of the on-policy agents."""

from typing import Any, NamedTuple

import gin
import tensorflow as tf

from tf_marl import ops, rng
from tf_marl._errors import require_count, require_positive_or_none, require_range
from tf_marl._module import Module
from tf_marl.agents._agent import LossInfo, checked_weights, new_counter, require_finite
from tf_marl.agents._learners import Learners
from tf_marl.agents._objective import Credit, Moves, Objective
from tf_marl.agents._recording import critic_inputs
from tf_marl.agents._team_agent import as_frames, or_default
from tf_marl.compilation import Compiled
from tf_marl.data_converter import AsTrajectory, DataContext
from tf_marl.networks import Architecture, RunningMoments, TeamNetworks
from tf_marl.networks._features import CENTRAL, View
from tf_marl.networks._network import Inputs
from tf_marl.ops._arrays import all_finite, time_slice
from tf_marl.ops._loops import Stats, prefixed
from tf_marl.optim import UpdateRule
from tf_marl.teams import Team
from tf_marl.trajectories import TimeStep, Trajectory


class Estimate(NamedTuple):
    """The critic's reading of T moves. A column is a team in the `"state"` view, and otherwise an agent.

    Attributes:
      moves: The moves.
      inputs: The networks' inputs.
      outputs: `[B, T, columns]`, the values in normalised units.
      returns: `[B, T, columns]`, in the rewards' units.
      advantages: `[B, T, N]`, in the rewards' units.
    """

    moves: Moves
    inputs: dict[str, Inputs]
    outputs: tf.Tensor
    returns: tf.Tensor
    advantages: tf.Tensor


class _Rows(NamedTuple):
    inputs: Inputs
    targets: tf.Tensor
    old_outputs: tf.Tensor


@gin.configurable(module="tf_marl.agents")
class VCritic(Module):
    """Learns state values from TD(λ) returns, and gives generalised advantage estimates. It works alone too.

    Args:
      time_step_spec: Specs in the team layout.
      objective: The discount and the teams.
      view: `"state"` is one value for each team, from the global state (HARL's EP). `"agent"` is a value for each
        agent, from the state and its own observation (FP). `"local"` uses its own observation alone.
      network: How to build the networks.
      update: The optimizer, clipping and combiner.
      gae_lambda: λ.
      clip: How far a value may move from its old one before the loss stops rewarding it, or `None`.
      huber_delta: Where the loss turns from squared to linear, or `None` for a squared loss.
      normalize_returns: Whether the networks learn returns standardised by running moments, for each task.
      loss_coefficient: Scales the loss.
      epochs: The passes over each batch.
      minibatches: The shuffled parts of each pass.
      seed: Seeds the initial weights and the shuffles.

    Attributes:
      networks: The `TeamNetworks`.
      return_moments: The `RunningMoments` of the returns.
    """

    def __init__(
        self,
        time_step_spec: TimeStep,
        *,
        objective: Objective | None = None,
        view: View = "state",
        network: Architecture | None = None,
        update: UpdateRule | None = None,
        gae_lambda: float = 0.95,
        clip: float | None = 0.2,
        huber_delta: float | None = 10.0,
        normalize_returns: bool = True,
        loss_coefficient: float = 1.0,
        epochs: int = 5,
        minibatches: int = 2,
        seed: int = 0,
    ) -> None:
        super().__init__()
        require_range(0, 1, gae_lambda=gae_lambda)
        require_range(loss_coefficient=loss_coefficient)
        require_positive_or_none(clip=clip, huber_delta=huber_delta)
        require_count(epochs=epochs, minibatches=minibatches)
        self._team = team = Team.from_specs(time_step_spec)
        self._credit = Credit(team, or_default(objective, Objective))
        self._lambda, self._clip, self._huber_delta = gae_lambda, clip, huber_delta
        self._normalize_returns, self._loss_coefficient = normalize_returns, loss_coefficient
        self._by_agent = view != "state"

        outputs, columns = (1, len(team.agents)) if self._by_agent else (self._credit.teams,) * 2
        architecture = or_default(network, Architecture, "critic")
        own_seed = rng.as_seed(seed, "critic")
        self.networks = TeamNetworks(team, architecture, outputs, view=view, output_gain=0.01, seed=own_seed)
        self.return_moments = return_moments(columns, team)
        self._counter, self._seeds = new_counter(), rng.Stream(seed, "critic")
        rule = or_default(update, UpdateRule, "critic")
        self._learners = Learners(self.networks, rule, self._counter, epochs, minibatches)

        self._context = DataContext(time_step_spec, (), ())
        self._compiled_values = Compiled(self._values)
        self._compiled_train = Compiled(self._train)

    def values(self, experience: Trajectory) -> dict[str, tf.Tensor]:
        """Each group's `[B, T, n]` values of the frames, in the rewards' units. A memory starts from zeros."""
        return self._compiled_values(AsTrajectory(self._context)(experience))

    def train(self, experience: Trajectory, weights: Any = None) -> LossInfo:
        """Learns from a rollout, as `Agent.train` does. It reports `critic_loss` and `critic_grad_norm`."""
        experience, weights = self._checked(experience, weights)
        loss_info, finite = self._compiled_train(experience, weights)
        if tf.executing_eagerly() and not finite:
            self._team.require_finite(experience)
            require_finite(loss_info)
        return loss_info

    def loss(self, experience: Trajectory, weights: Any = None) -> LossInfo:
        """The loss on a rollout. It changes nothing, and can be differentiated."""
        return _loss_info(self._evaluate(self._estimate(*self._checked(experience, weights))))

    def _checked(self, experience: Trajectory, weights: Any) -> tuple[Trajectory, tf.Tensor | None]:
        experience = as_frames(experience, self._context)
        return experience, checked_weights(weights, experience)

    def _train(self, experience: Trajectory, weights: tf.Tensor | None) -> tuple[LossInfo, tf.Tensor]:
        stats = self._fit(self._estimate(experience, weights))
        return _loss_info(stats), all_finite(stats)

    def _values(self, experience: Trajectory) -> dict[str, tf.Tensor]:
        outputs = self._outputs(self.networks.inputs(experience.step_type, experience.observation))
        values = self.return_moments.denormalize(outputs, experience.observation.get("task_id"))
        return self._team.split(values if self._by_agent else self._credit.by_agent(values))

    def _estimate(self, experience: Trajectory, weights: tf.Tensor | None) -> Estimate:
        moves = self._credit.moves(experience, weights)
        inputs = critic_inputs(self.networks, experience, moves.observation)
        outputs = tf.stop_gradient(self._outputs(inputs))
        values = self.return_moments.denormalize(outputs, moves.observation.get("task_id"))
        returns = self._credit.returns(moves, values, self._lambda, self._by_agent)
        advantages = returns - values[:, :-1]
        advantages = advantages if self._by_agent else self._credit.by_agent(advantages)
        return Estimate(moves, time_slice(inputs, 0, -1), outputs[:, :-1], returns, advantages)

    def _fit(self, estimate: Estimate) -> Stats:
        moves, weights = estimate.moves, self._weights(estimate.moves)
        if self._normalize_returns:
            self.return_moments.update(estimate.returns, tf.not_equal(weights, 0), moves.task_id)
        rows, seed = self._rows(estimate), self._seeds.next()
        stats = self._learners.fit_all(self._row_loss, rows, self._by_network(weights), moves.task_id, seed)
        self.networks.observe(time_slice(moves.observation, 0, -1), moves.counted)
        self._counter.assign_add(1)
        return prefixed("critic", stats)

    def _evaluate(self, estimate: Estimate) -> Stats:
        losses = {name: self._row_loss(name, rows, training=False) for name, rows in self._rows(estimate).items()}
        return {"critic_loss": ops.masked_mean(self._as_columns(losses), self._weights(estimate.moves))}

    def _row_loss(self, name: str, rows: _Rows, training: bool = True) -> tf.Tensor:
        outputs = self.networks[name](rows.inputs, training=training)
        losses = ops.value_loss(outputs, rows.targets, rows.old_outputs, self._clip, self._huber_delta)
        return self._loss_coefficient * losses

    def _rows(self, estimate: Estimate) -> dict[str, _Rows]:
        targets = self._by_network(self.return_moments.normalize(estimate.returns, estimate.moves.task_id))
        outputs = self._by_network(estimate.outputs)
        return {name: _Rows(inputs, targets[name], outputs[name]) for name, inputs in estimate.inputs.items()}

    def _weights(self, moves: Moves) -> tf.Tensor:
        return moves.weights if self._by_agent else moves.team_weights

    def _outputs(self, inputs: dict[str, Inputs]) -> tf.Tensor:
        return self._as_columns(self.networks(inputs))

    def _as_columns(self, by_network: dict[str, tf.Tensor]) -> tf.Tensor:
        if self._by_agent:
            return self._team.join({name: values[..., 0] for name, values in by_network.items()})
        return by_network[CENTRAL][:, :, 0]

    def _by_network(self, columns: tf.Tensor) -> dict[str, tf.Tensor]:
        """The inverse of `_as_columns`: `[B, T, n, outputs]` for each network."""
        if self._by_agent:
            return {name: values[..., None] for name, values in self._team.split(columns).items()}
        return {CENTRAL: columns[:, :, None]}


def return_moments(columns: int, team: Team) -> RunningMoments:
    """Follows about the last ten batches.

    Bootstrapped returns drift far in early training. A longer memory would take that drift for variance, and squeeze
    the differences between states into the critic's noise.
    """
    return RunningMoments(columns, len(team.tasks), decay=0.9)


def _loss_info(stats: Stats) -> LossInfo:
    return LossInfo(stats["critic_loss"], stats)
