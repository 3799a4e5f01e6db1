"""How an off-policy agent reads a sample from replay: windows of frames, and their n-step rewards."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf
import tree

from tf_marl import trajectories
from tf_marl._errors import UsageError, require_count
from tf_marl._runtime.module import Module
from tf_marl.agents._parts._actors import Actors
from tf_marl.agents._parts._recording import critic_inputs
from tf_marl.agents._parts._reward_moments import RewardMoments
from tf_marl.agents._parts._rows import Rows
from tf_marl.agents._parts._step_moments import StepMoments
from tf_marl.agents._parts._teams import Moves, Teams
from tf_marl.data_converter import AsNStepTransition, DataContext
from tf_marl.nest_utils import Nest
from tf_marl.networks import Inputs, TeamNetworks
from tf_marl.ops import pick, time_slice
from tf_marl.ops.arrays import reshape_outer, swap_outer
from tf_marl.trajectories import StepType, Trajectory

# Waits up to this long are read step by step, so that a critic's memory sees all of them.
_FEWEST_SPARE_FRAMES = 4


class Window(NamedTuple):
    """B windows of frames, of which L steps are trained on, for N agents in M teams. Without a memory, L is 1.

    Attributes:
      frames: All the window's frames.
      inputs: The actors' for those, with the memory's states under their present weights.
      critic_inputs: The same for the critic, or `{}`.
      moves: The L moves.
      rows: The actors' `Rows` for them.
      reward: `[B, L, M]`, summed over n steps and scaled.
      discount: `[B, L, M]`, that of the value to bootstrap from.
      whole: The moves between all the frames, with scaled rewards.
      acting: bool `[B, frames, N]`, who acts in each frame.
    """

    frames: Trajectory
    inputs: dict[str, Inputs]
    critic_inputs: dict[str, Inputs]
    time: tf.Tensor  # `[B, frames, 1]`, the standardised step of the episode, or `[B, frames, 0]`.
    start: int  # The frame of the first trained step, after the burn-in.
    moves: Moves
    rows: dict[str, Rows]
    reward: tf.Tensor
    discount: tf.Tensor
    end: tf.Tensor  # `[B, L, M]`, the frame that holds the value to bootstrap from.
    whole: Moves
    acting: tf.Tensor

    def now(self, frames: Nest) -> Nest:
        """Returns the trained steps' part of tensors that cover the whole window."""
        return time_slice(frames, self.start, self.start + self.end.shape[1])

    def later(self, frames: Nest) -> Nest:
        """Returns their part to bootstrap from, with each frame as a row of its own: `[B L M, 1, ...]`."""
        taken = tree.map_structure(lambda leaf: tf.gather(leaf, self.end, batch_dims=1), frames)
        return reshape_outer(taken, 3, [self.end.shape.num_elements(), 1])

    def targets(self, values: tf.Tensor, team_of: np.ndarray | None = None) -> tf.Tensor:
        """Returns the `[B, L, columns]` n-step targets.

        Args:
          values: `[B L M, 1, columns]`, those of the frames of `later`.
          team_of: Each column's team. By default the columns are the teams.
        """
        team_of = np.arange(self.end.shape[2], dtype=np.int32) if team_of is None else team_of
        by_team = swap_outer(tf.reshape(values, [*self.end.shape, len(team_of)]), 2)
        reward, discount = (tf.gather(x, team_of, axis=-1) for x in (self.reward, self.discount))
        return tf.stop_gradient(reward + tf.where(discount > 0, discount * pick(by_team, tf.constant(team_of)), 0.0))


class Windows(Module):
    """Reads windows of `frames` frames: a memory's burn-in, the trained steps, n more, and spare ones.

    There are spare frames only where agents take turns. The buffer fills them with the frames in which waits end.

    Args:
      actors: Those who learn from them.
      teams: Whose rewards count.
      critic: A critic's networks, if there are any.
      n_steps: The number of rewards in a target.
      normalize_rewards: Whether to scale each task's rewards to a root mean square of 1.
      time: Whether the collect policy records the step of the episode.

    Attributes:
      frames: The length of a window.
      trained_steps: How many of its steps are trained on.
      reward_moments: The `RewardMoments`.
    """

    def __init__(
        self,
        actors: Actors,
        teams: Teams,
        critic: TeamNetworks | None = None,
        n_steps: int = 1,
        normalize_rewards: bool = True,
        time: bool = False,
    ) -> None:
        super().__init__()
        require_count(n_steps=n_steps)
        memories = [networks.memory for networks in (actors.networks, critic) if networks and networks.memory]
        if any(memory.chunk_length is None for memory in memories):
            raise UsageError("An off-policy agent's Memory needs a `chunk_length`, since it trains on windows.")
        self.trained_steps = max((memory.chunk_length or 1 for memory in memories), default=1)
        self._burn_in = max((memory.burn_in for memory in memories), default=0)
        if self._burn_in and self.trained_steps == 1:
            # No window starts on a boundary, so one step of each episode would never be trained on.
            raise UsageError("A Memory with a `burn_in` needs a `chunk_length` of at least 2.")
        self._spare_frames = max(teams.count, _FEWEST_SPARE_FRAMES) if actors.team.takes_turns else 0
        self.frames = self._burn_in + self.trained_steps + n_steps + self._spare_frames
        # After a wait, the target of the first trained step may end in the window's last frame.
        reach = self.frames - 1 - self._burn_in if self._spare_frames else n_steps
        self.reward_moments = RewardMoments(teams, actors.team)
        self.time_moments = StepMoments() if time else None
        frame_spec = trajectories.time_step_spec(tf.TensorSpec([], tf.int32))
        with self._unnamed():
            self._actors, self._teams, self._critic = actors, teams, critic
            self._n_steps, self._reach, self._normalize_rewards = n_steps, reach, normalize_rewards
            self._as_n_step = AsNStepTransition(DataContext(frame_spec, (), ()), teams.gamma, reach)

    def read(self, experience: Trajectory, weights: tf.Tensor | None = None, learn: bool = True) -> Window:
        """Returns the `Window` in the arguments of `_train`. With `learn`, it first updates the rewards' scale."""
        moves = self._teams.moves(experience, weights, decisions_only=True)
        scaled = self.reward_moments.scaled(moves, learn and self._normalize_rewards)

        frames, start, stop = moves.valued, self._burn_in, self._burn_in + self.trained_steps
        inputs = self._actors.networks.refreshed(self._actors.policy.inputs(frames))
        state = self._critic.refreshed(critic_inputs(self._critic, frames)) if self._critic else {}
        fields: dict[str, Nest] = dict.fromkeys(["frames", "valued"], time_slice(frames, start, stop + 1))
        fields |= {name: time_slice(x, start, stop) for name, x in moves._asdict().items() if tf.is_tensor(x)}
        trained = moves._replace(**fields)
        rows = self._actors.rows(trained, inputs=time_slice(inputs, start, stop + 1))
        acting = self._actors.team.flags(frames.observation, "acting")
        return Window(
            frames, inputs, state, self._time(moves, learn), start, trained, rows, *self._n_step(scaled), scaled, acting
        )

    def observe(self, window: Window) -> None:
        """Moves the observation normalisers of the actors and the critic."""
        self._actors.observe(window.moves)
        if self._critic:
            self._critic.observe(window.now(window.frames.observation), window.moves.counted)

    def _time(self, moves: Moves, learn: bool) -> tf.Tensor:
        if not self.time_moments:
            return tf.zeros([*moves.frames.step_type.shape, 0])
        return self.time_moments.standardized(moves, learn)

    def _n_step(self, moves: Moves) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Returns each team's n-step reward and discount from each trained step, and the frame in which they end.

        A team's episode can end before the environment's, so each team and step is a row of its own. The frames'
        numbers stand in for their observations.
        """
        frames = self._burn_in + np.arange(self.trained_steps)[:, None] + np.arange(self._reach + 1)
        outer = [moves.reward.shape[0], self.trained_steps, self._teams.count]

        def rows(by_move: tf.Tensor) -> tf.Tensor:
            windows = tf.gather(by_move, np.minimum(frames, by_move.shape[1] - 1), axis=1)
            return reshape_outer(swap_outer(windows, 2), 3, [-1])

        goes_on = rows(moves.continues)
        if moves.waits is not None:  # After n steps, a target ends at the team's next decision.
            goes_on &= (np.arange(self._reach + 1) < self._n_steps - 1) | rows(moves.waits)
        next_step_type = tf.where(goes_on, StepType.MID, StepType.LAST)
        frames = np.minimum(frames, self.frames - 1)
        numbers = reshape_outer(tf.broadcast_to(frames.astype(np.int32)[:, None], [*outer, frames.shape[1]]), 3, [-1])
        step_type = tf.fill(numbers.shape, StepType.MID)
        each = Trajectory(step_type, numbers, (), (), next_step_type, rows(moves.reward), rows(moves.discount))
        end = self._as_n_step(each).next_time_step
        return reshape_outer((end.reward, self._teams.gamma * end.discount, end.observation), 1, outer)
