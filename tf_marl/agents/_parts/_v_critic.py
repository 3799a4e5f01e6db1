"""The state-value critic of the on-policy agents."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import gin
import tensorflow as tf
import tree

from tf_marl import ops, rng, specs
from tf_marl._errors import require_positive_or_none, require_range
from tf_marl.agents._parts._learner import Learner
from tf_marl.agents._parts._learners import Learners
from tf_marl.agents._parts._recording import critic_inputs
from tf_marl.agents._parts._return_moments import ReturnMoments
from tf_marl.agents._parts._rows import Rows
from tf_marl.agents._parts._team_agent import as_frames
from tf_marl.agents._parts._teams import Moves, Objective, Teams
from tf_marl.agents._parts._trainable import LossInfo, Trainable
from tf_marl.compilation import Compiled
from tf_marl.data_converter import AsTrajectory, DataContext
from tf_marl.nest_utils import Nest
from tf_marl.networks import Architecture, Inputs, TeamNetworks
from tf_marl.networks.features import CENTRAL, View
from tf_marl.ops import Stats, time_slice
from tf_marl.ops.statistics import explained_variance
from tf_marl.optim import Coefficient, UpdateRule, first_values, value_at
from tf_marl.policies.solo import as_team
from tf_marl.settings import or_default
from tf_marl.teams import Team, in_team_layout
from tf_marl.trajectories import TimeStep, Trajectory


class Estimate(NamedTuple):
    """A `VCritic`'s estimates for T moves. A column is a team in the `"state"` view, and otherwise an agent.

    Attributes:
      moves: The moves.
      inputs: The networks' inputs.
      outputs: `[B, T, columns]`, the values in normalised units.
      values: The same in the rewards' units.
      returns: `[B, T, columns]`, in the rewards' units.
      advantages: `[B, T, N]`, standardised for each task, and for each agent or, with a value for each, its team.
        They are scaled down until the rewards have given a signal, as `ReturnMoments` explains.
    """

    moves: Moves
    inputs: dict[str, Inputs]
    outputs: tf.Tensor
    values: tf.Tensor
    returns: tf.Tensor
    advantages: tf.Tensor


@gin.configurable(module="tf_marl.agents")
class VCritic(Trainable):
    """Learns state values from TD(λ) returns, and gives generalised advantage estimates. It works alone too.

    `gae_lambda`, `clip` and `loss_coefficient` may be schedules.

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
      return_moments: Its `ReturnMoments`.
      seeds: The `rng.Stream` of its shuffles.
    """

    def __init__(
        self,
        time_step_spec: TimeStep,
        *,
        objective: Objective | None = None,
        view: View = "state",
        network: Architecture | None = None,
        update: UpdateRule | None = None,
        gae_lambda: Coefficient = 0.95,
        clip: Coefficient | None = 0.2,
        huber_delta: float | None = 10.0,
        normalize_returns: bool = True,
        loss_coefficient: Coefficient = 1.0,
        epochs: int = 5,
        minibatches: int = 2,
        seed: int = 0,
    ) -> None:
        super().__init__()
        require_range(0, 1, **first_values(gae_lambda=gae_lambda))
        require_range(**first_values(loss_coefficient=loss_coefficient))
        require_positive_or_none(**first_values(clip=clip), huber_delta=huber_delta)
        self._team = team = Team.from_specs(time_step_spec)
        self._teams = Teams(team, objective)
        self._lambda, self._clip, self._huber_delta = gae_lambda, clip, huber_delta
        self._normalize_returns, self._loss_coefficient = normalize_returns, loss_coefficient
        self._by_agent = view != "state"

        outputs = 1 if self._by_agent else self._teams.count
        architecture = or_default(network, Architecture, "critic")
        own_seed = rng.as_seed(seed, "critic")
        self.networks = TeamNetworks(team, architecture, outputs, view=view, output_gain=0.01, seed=own_seed)
        self.return_moments = ReturnMoments(self._teams, len(team.tasks), self._by_agent)
        self.seeds, rule = rng.Stream(seed, "critic"), or_default(update, UpdateRule, "critic")
        with self._unnamed():
            self._learners = Learners(
                self.networks, rule, self.train_step_counter, epochs=epochs, minibatches=minibatches
            )
        self._context = DataContext(time_step_spec, (), ())
        self._compiled_values = Compiled(self._values)

    def values(self, experience: Trajectory | TimeStep) -> dict[str, tf.Tensor]:
        """Returns each group's `[B, T, n]` values of frames, or `[B, n]` of a time step, in the rewards' units.

        A memory starts from zeros.
        """
        spec = self._context.time_step_spec
        if is_step := isinstance(experience, TimeStep):
            step = specs.conform(experience, spec, "time_step", 1)
            frames = tree.map_structure(lambda leaf: leaf[:, None], step)
        else:
            frames = AsTrajectory(self._context)(experience)
        values = self._compiled_values(frames if in_team_layout(spec) else as_team(frames))
        return {name: own[:, 0] for name, own in values.items()} if is_step else values

    def estimate(self, moves: Moves) -> Estimate:
        """Returns the values, the TD(λ) returns and the advantages of `moves`, for an agent's `_train`."""
        inputs = critic_inputs(self.networks, moves.valued)
        outputs = tf.stop_gradient(self._outputs(inputs))
        values = self.return_moments.denormalize(outputs, moves.valued.observation.get("task_id"))
        values += self.return_moments.head_start(moves) if self._normalize_returns else 0.0
        returns = self._teams.returns(moves, values, value_at(self._lambda, self.train_step_counter), self._by_agent)
        advantages = self._teams.standardize(self._for_agents(returns - values[:, :-1]), moves, self._by_agent)
        advantages *= self.return_moments.trust(moves)
        return Estimate(moves, time_slice(inputs, 0, -1), outputs[:, :-1], values[:, :-1], returns, advantages)

    def fit(self, estimate: Estimate) -> Stats:
        """Learns the estimate's returns, and moves the normalisers."""
        moves, counted = estimate.moves, self._counted(estimate.moves)
        if self._normalize_returns:
            self.return_moments.update(estimate.returns, counted, moves.task_id)
        self.return_moments.note_signal(moves)
        stats = self._learners.at_once(self._value_loss, self._rows(estimate), self.seeds.next())
        self.networks.observe(time_slice(moves.valued.observation, 0, -1), moves.counted)
        self.train_step_counter.assign_add(1)
        return stats | {"critic_explained_variance": explained_variance(estimate.values, estimate.returns, counted)}

    def evaluate(self, estimate: Estimate) -> Stats:
        """Returns the mean `critic_loss`, without taking a gradient step."""
        return self._learners.evaluate(self._value_loss, self._rows(estimate))

    def _train(self, experience: Trajectory, weights: tf.Tensor | None, **kwargs: Any) -> LossInfo:
        stats = self.fit(self.estimate(self._teams.moves(experience, weights)))
        return LossInfo(stats["critic_loss"], stats)

    def _loss(self, experience: Trajectory, weights: tf.Tensor | None, **kwargs: Any) -> LossInfo:
        stats = self.evaluate(self.estimate(self._teams.moves(experience, weights)))
        return LossInfo(stats["critic_loss"], stats)

    def _conform(self, experience: Nest) -> Trajectory:
        return as_frames(experience, self._context)

    def _explain_non_finite(self, experience: Trajectory) -> None:
        self._team.require_finite(experience)

    def _named_state(self) -> Mapping[str, Any]:
        return {**super()._named_state(), "optimizer": self._learners._optimizer_state()}

    def _values(self, experience: Trajectory) -> dict[str, tf.Tensor]:
        outputs = self._outputs(self.networks.inputs(experience.step_type, experience.observation))
        values = self.return_moments.denormalize(outputs, experience.observation.get("task_id"))
        return self._team.split(self._for_agents(values))

    def _counted(self, moves: Moves) -> tf.Tensor:
        return tf.not_equal(self._weights(moves), 0)

    def _value_loss(self, critic: Learner, rows: Rows) -> tf.Tensor:
        targets, old_outputs = rows.extra
        clip = value_at(self._clip, self.train_step_counter)
        losses = ops.value_loss(critic(rows.inputs), targets, old_outputs, clip, self._huber_delta)
        return value_at(self._loss_coefficient, self.train_step_counter) * losses

    def _rows(self, estimate: Estimate) -> dict[str, Rows]:
        moves = estimate.moves
        targets = self._by_network(self.return_moments.normalize(estimate.returns, moves.task_id))
        extra = {name: (targets[name], old) for name, old in self._by_network(estimate.outputs).items()}
        return self._learners.rows_of(moves, estimate.inputs, self._by_network(self._weights(moves)), extra=extra)

    def _weights(self, moves: Moves) -> tf.Tensor:
        # A rollout may end while an agent waits, so that too needs a value.
        by_agent = moves.weights if moves.present is None else moves.present
        return by_agent if self._by_agent else moves.team_weights

    def _for_agents(self, columns: tf.Tensor) -> tf.Tensor:
        return columns if self._by_agent else self._teams.by_agent(columns)

    def _outputs(self, inputs: dict[str, Inputs]) -> tf.Tensor:
        by_network = self.networks(inputs)
        if self._by_agent:
            return self._team.join({name: values[..., 0] for name, values in by_network.items()})
        return by_network[CENTRAL][:, :, 0]

    def _by_network(self, columns: tf.Tensor) -> dict[str, tf.Tensor]:
        """Splits `[B, T, columns]` values into `[B, T, n, outputs]` for each network."""
        if self._by_agent:
            return {name: values[..., None] for name, values in self._team.split(columns).items()}
        return {CENTRAL: columns[:, :, None]}
