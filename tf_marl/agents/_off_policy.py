"""What off-policy agents share: windows from a replay buffer, n-step targets, and exploration."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeAlias

import keras
import numpy as np
import tensorflow as tf
import tree

from tf_marl import trajectories
from tf_marl._errors import UsageError, require_count
from tf_marl.agents._objective import Moves, Objective
from tf_marl.agents._recording import recording
from tf_marl.agents._team_agent import TeamAgent
from tf_marl.data_converter import AsNStepTransition, DataContext
from tf_marl.distributions._space import Flat
from tf_marl.nest_utils import Nest
from tf_marl.networks import RunningMoments, TeamNetworks
from tf_marl.networks._network import Inputs
from tf_marl.ops._arrays import reshape_outer, swap_outer, time_slice, zero_unless
from tf_marl.ops._losses import pick
from tf_marl.policies import ActorPolicy, EpsilonGreedyPolicy, Policy
from tf_marl.trajectories import StepType, Trajectory

# A number, or a function of the number of calls of `train`, such as a Keras schedule.
Epsilon: TypeAlias = float | Callable[[tf.Tensor], tf.Tensor]


class Window(NamedTuple):
    """The L steps of each window that are trained on, for N agents in M teams. Without a memory, L is 1.

    Attributes:
      experience: All the window's frames, with the observations to value.
      start: The frame of the first step, after the burn-in.
      moves: The L moves.
      action: Each group's `[B, L, n]` actions.
      reward: `[B, L, M]`, summed over n steps and scaled.
      discount: `[B, L, M]`, that of the value to bootstrap from.
      frame: `[B, L, M]`, the frame that holds that value.
    """

    experience: Trajectory
    start: int
    moves: Moves
    action: dict[str, Flat]
    reward: tf.Tensor
    discount: tf.Tensor
    frame: tf.Tensor

    @property
    def task_ids(self) -> tf.Tensor | None:
        return None if self.moves.task_id is None else self.moves.task_id[:, 0]

    def now(self, frames: Nest) -> Nest:
        """The trained steps' part of tensors that cover the whole window."""
        return time_slice(frames, self.start, self.start + self.frame.shape[1])

    def then(self, frames: Nest) -> Nest:
        """The frames to bootstrap from, each as a row of its own: `[B L M, 1, ...]`."""
        taken = tree.map_structure(lambda leaf: tf.gather(leaf, self.frame, batch_dims=1), frames)
        return reshape_outer(taken, 3, [self.frame.shape.num_elements(), 1])

    def targets(self, values: tf.Tensor, team_of: np.ndarray) -> tf.Tensor:
        """`[B, L, columns]` targets, from the values of the frames of `then`, and each column's team."""
        by_team = swap_outer(tf.reshape(values, [*self.frame.shape, len(team_of)]), 2)
        reward, discount = (tf.gather(x, team_of, axis=-1) for x in (self.reward, self.discount))
        return tf.stop_gradient(reward + tf.where(discount > 0, discount * pick(by_team, tf.constant(team_of)), 0.0))


class OffPolicyAgent(TeamAgent):
    """Learns from windows of `train_sequence_length` frames: a burn-in, the trained steps, and n more.

    Attributes:
      trained_steps: How many steps of each window are trained on.
    """

    def __init__(
        self,
        actors: ActorPolicy,
        critic: TeamNetworks | None,
        objective: Objective,
        epsilon: Epsilon | None,
        n_steps: int,
        normalize_rewards: bool,
        seed: int,
    ) -> None:
        require_count(n_steps=n_steps)
        memories = [networks.memory for networks in (actors.networks, critic) if networks and networks.memory]
        if any(memory.chunk_length is None for memory in memories):
            raise UsageError("An off-policy agent's Memory needs a `chunk_length`, since it trains on windows.")
        length = max((memory.chunk_length or 1 for memory in memories), default=1)
        burn_in = max((memory.burn_in for memory in memories), default=0)
        if burn_in and length == 1:
            # No window starts on a boundary, so one step of each episode would never be trained on.
            raise UsageError("A Memory with a `burn_in` needs a `chunk_length` of at least 2.")

        collect: Policy = actors
        if epsilon is not None:
            present = (lambda: epsilon(self.train_step_counter)) if callable(epsilon) else epsilon
            collect = EpsilonGreedyPolicy(actors, present, seed=seed)
        collect = recording(collect, critic, seed) if critic else collect
        super().__init__(actors, collect, objective, seed, burn_in + length + n_steps)
        # So that whoever copies the collect policy's variables gets the present ε too.
        collect.train_step_counter = self.train_step_counter
        self.trained_steps, self._burn_in, self._n_steps = length, burn_in, n_steps
        self._normalize_rewards = normalize_rewards
        self._reward_moments = RunningMoments(self._credit.teams, len(self._team.tasks), min_variance=1e-12)
        frame_spec = trajectories.time_step_spec(tf.TensorSpec([], tf.int32))
        self._as_n_step = AsNStepTransition(DataContext(frame_spec, (), ()), objective.gamma, n_steps)

    def _window(self, experience: Trajectory, weights: tf.Tensor | None, learn_scale: bool) -> Window:
        moves = self._credit.moves(experience, weights)
        if learn_scale and self._normalize_rewards:
            # Zeros are left out, or a rare reward would be scaled up without limit.
            earned = tf.not_equal(moves.team_weights, 0) & tf.not_equal(moves.reward, 0)
            self._reward_moments.update(moves.reward, earned, moves.task_id)
        mean, std = self._reward_moments.mean_and_std(moves.task_id)
        reward, discount, frame = self._n_step(moves._replace(reward=moves.reward / tf.sqrt(mean**2 + std**2)))

        steps = self._burn_in, self._burn_in + self.trained_steps
        trained = Moves(*(None if field is None else time_slice(field, *steps) for field in moves))
        acted = self._team.split(tf.not_equal(trained.weights, 0))
        taken = self._actors.taken(time_slice(experience, *steps))
        action = {name: zero_unless(acted[name], taken[name]) for name in taken}
        valued = experience._replace(observation=moves.observation)
        return Window(valued, self._burn_in, trained, action, reward, discount, frame)

    def _n_step(self, moves: Moves) -> Nest:
        """Each team's n-step reward and discount from each trained step, and the frame in which they end.

        A team's episode can end before the environment's, so each team and step is a row of its own. The frames'
        numbers stand in for their observations.
        """
        frames = self._burn_in + np.arange(self.trained_steps)[:, None] + np.arange(self._n_steps + 1)
        outer = [moves.reward.shape[0], self.trained_steps, self._credit.teams]

        def rows(by_move: tf.Tensor) -> tf.Tensor:
            windows = tf.gather(by_move, np.minimum(frames, by_move.shape[1] - 1), axis=1)
            return reshape_outer(swap_outer(windows, 2), 3, [-1])

        next_step_type = rows(tf.where(moves.continues, StepType.MID, StepType.LAST))
        numbers = reshape_outer(tf.broadcast_to(frames.astype(np.int32)[:, None], [*outer, frames.shape[1]]), 3, [-1])
        step_type = tf.fill(numbers.shape, StepType.MID)
        each = Trajectory(step_type, numbers, (), (), next_step_type, rows(moves.reward), rows(moves.discount))
        end = self._as_n_step(each).next_time_step
        return reshape_outer((end.reward, self._credit.gamma * end.discount, end.observation), 1, outer)

    def _observe(self, window: Window, *networks: TeamNetworks) -> None:
        for each in networks:
            each.observe(window.moves.observation, window.moves.counted)

    def _actor_inputs(self, window: Window) -> Mapping[str, Inputs]:
        return self._actors.networks.refreshed(self._actors.inputs(window.experience))


def annealed(steps: int, end: float) -> Epsilon:
    """Falls in a line from 1, so that a team acts at random until training starts."""
    return keras.optimizers.schedules.PolynomialDecay(1.0, steps, end)
