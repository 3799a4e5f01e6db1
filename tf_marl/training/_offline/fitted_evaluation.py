"""Estimates from a log what a policy would earn and cost."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy
import tensorflow as tf
import tree

from tf_marl import ops, rng, specs
from tf_marl._runtime.module import Cell, Module
from tf_marl.agents import Agent, Learner, Learners, Objective, Rows, Teams
from tf_marl.compilation import Compiled
from tf_marl.data.episodes import Episodes
from tf_marl.data.feeds import LogDriver
from tf_marl.data.frames import policy_steps
from tf_marl.distributions import ActionSpace
from tf_marl.nest_utils import Nest
from tf_marl.networks import Architecture, Inputs, TeamNetworks
from tf_marl.networks.features import CENTRAL
from tf_marl.ops.losses import concat_agents
from tf_marl.optim import UpdateRule
from tf_marl.policies.introspection import team_of
from tf_marl.settings import or_default
from tf_marl.teams import Team, acts
from tf_marl.trajectories import StepType

# The sums are not discounted, but over longer episodes than this their values would not settle without a discount.
_LONGEST_UNDISCOUNTED, _GAMMA = 100, 0.99
_MINIBATCHES = 4
# In float32, a spread below this share of the mean may be rounding alone.
_RESOLUTION = 1e-5


class FittedEvaluation(Module):
    """Learns Q(s, u) of the agent's greedy policy π, for the team's reward and each cost, from the agent's rollouts.

    The estimate for an episode is its logged sum plus Σ_t Q(s_t, π(s_t)) - Q(s_t, u_t). With the true Q, the mean of
    that is the sum that π would get. Unlike Q of the first state, it does not depend on the level of Q, which is the
    slowest part to learn, and it is exact where π acts as the log does.

    Args:
      agent: Whose policy to value.
      episodes: Those that `driver` reads.
      driver: What feeds the agent.
      sees_state: Whether to read the global state, if there is one.
      seed: Seeds the initial weights and the shuffles.

    Attributes:
      fit: Learns from the driver's latest rollout.
    """

    def __init__(self, agent: Agent, episodes: Episodes, driver: LogDriver, sees_state: bool, seed: int) -> None:
        super().__init__()
        team = team_of(agent.policy)
        team = team if sees_state else dataclasses.replace(team, state=None)
        spaces = {name: ActionSpace(group.action) for name, group in team.groups.items()}
        networks = TeamNetworks(
            team,
            or_default(None, Architecture, "critic"),
            1 + episodes.costs.shape[1],
            view="state",
            extra=1 + sum(group.size * spaces[name].encoded_size for name, group in team.groups.items()),
            output_gain=0.01,
            seed=rng.as_seed(seed, "fitted_evaluation"),
        )
        with self._unnamed():
            self._policy, self._team, self._spaces, self._driver = agent.policy, team, spaces, driver
            self._teams, self._longest = Teams(team, Objective(teams="one")), float(episodes.step.max())
            self._gamma = 1.0 if self._longest <= _LONGEST_UNDISCOUNTED else _GAMMA
            shaped, self._units = _shaped(episodes, amounts(team, episodes), self._gamma)
            self._shaped, rule = Cell(shaped), or_default(None, UpdateRule, "critic")
        self.critic = Learners(networks, rule, agent.train_step_counter, minibatches=_MINIBATCHES)
        self.seeds = rng.Stream(seed, "fitted_evaluation")
        with self._unnamed():
            self._state = tree.map_structure(Cell, self.initial_state(driver.batch_size))
        self.fit = Compiled(self._fit)

    def initial_state(self, batch_size: int) -> Nest:
        """Returns that of the policy's memory and of the critic's."""
        critic = specs.zeros(self.critic.networks.state_spec, [batch_size])
        return {"policy": self._policy.get_initial_state(batch_size), "critic": critic}

    def changes(self, logged: Episodes, state: Nest) -> tuple[tf.Tensor, Nest]:
        """Returns what the policy's action adds to each sum, `[B, T, 1 + limits]`, and the next frames' state."""
        _, _, values, state = self._valued(logged, state)
        units = tf.gather(self._units, logged.frames.observation.get("task_id", 0))
        return ((values[:, :, 1] - values[:, :, 0]) * units)[:, :-1], state

    def _fit(self) -> None:
        logged, critic = self._driver.latest(), self.critic
        inputs, action, values, state = self._valued(logged, tree.map_structure(Cell.read, self._state))
        tree.map_structure(Cell.assign, self._state, state)
        moves = self._teams.moves(logged.frames)
        # The sums end with the episode, also at a time limit.
        later = ops.zero_unless(~logged.frames.is_last()[:, :-1], self._gamma * values[:, 1:, 1])
        targets = (self._driver.at_latest(self._shaped)[:, :-1] + later)[:, :, None]
        weights = tf.where(logged.is_gap[:, :-1, None], 0.0, moves.team_weights)
        extra = {CENTRAL: (action[:, :-1], targets)}
        rows = critic.rows_of(moves, ops.time_slice(inputs, 0, -1), {CENTRAL: weights}, extra=extra)
        critic.at_once(_loss, rows, self.seeds.next())
        critic.observe(moves)

    def _valued(self, logged: Episodes, state: Nest) -> tuple[dict[str, Inputs], tf.Tensor, tf.Tensor, Nest]:
        """Returns the critic's inputs, the logged actions, the values of those and of the policy's, and the state."""
        frames, networks = logged.frames, self.critic.networks
        chosen = policy_steps(self._policy, frames, state["policy"])
        before = tree.map_structure(lambda x: tf.repeat(x[:, None], logged.step.shape[1], axis=1), state["critic"])
        inputs = networks.refreshed(networks.inputs(frames.step_type, frames.observation, before))
        actions = tf.stack([self._encoded(logged, own) for own in (frames.action, chosen.action)], axis=2)
        values = networks[CENTRAL].decode(networks[CENTRAL].encode(inputs[CENTRAL])[0], actions)
        memory = {CENTRAL: inputs[CENTRAL].recall.state[:, -1]} if networks.memory else ()
        return inputs, actions[:, :, :1], values, {"policy": chosen.state, "critic": memory}

    def _encoded(self, logged: Episodes, action: Nest) -> tf.Tensor:
        groups = logged.frames.observation["groups"]
        parts = [
            ops.zero_unless(acts(groups[x]), own.encode(own.flatten(action[x]))) for x, own in self._spaces.items()
        ]
        return tf.concat([concat_agents(parts), 4 * logged.step[..., None] / self._longest - 2], axis=-1)

    def _named_state(self) -> Mapping[str, Any]:
        return {"memory": tree.map_structure(lambda cell: cell.stored, self._state)}


def amounts(team: Team, episodes: Episodes) -> np.ndarray:
    """Returns the team's reward and the costs of each frame's step, `[frames, 1 + limits]`."""
    return np.column_stack([sum(episodes.frames.reward[name].sum(axis=1) for name in team.groups), episodes.costs])


def _loss(critic: Learner, rows: Rows) -> tf.Tensor:
    action, targets = rows.extra
    return tf.reduce_sum(ops.value_loss(critic(rows.inputs, action), targets), axis=-1)


def _shaped(episodes: Episodes, amounts: np.ndarray, gamma: float) -> tuple[np.ndarray, np.ndarray]:
    """Returns the amounts as the critic learns them, and each task's units for them.

    Most of a value is the mean amount times the steps that are left. Taking that out, as a potential, changes no
    difference between the values of two actions.
    """
    step, task, is_step = episodes.step.astype(int), episodes.task, episodes.is_step
    reached = np.bincount(step[is_step], minlength=step.max() + 2)
    left = scipy.signal.lfilter([1], [1, -gamma], reached[::-1])[::-1] / np.maximum(reached, 1)
    used = left[step] - gamma * left[step + 1] * (episodes.frames.next_step_type != StepType.LAST)
    shaped, units = np.zeros(amounts.shape, np.float32), []
    for own in (is_step & ~episodes.is_gap & (task == index) for index in range(task.max() + 1)):
        mean = amounts[own].sum(axis=0, dtype=float) / max(own.sum(), 1)
        centered = amounts[own] - used[own, None] * mean
        units.append(np.maximum(np.sqrt(np.square(centered).sum(axis=0) / max(own.sum(), 1)), _RESOLUTION * abs(mean)))
        shaped[own] = centered / np.where(units[-1] > 0, units[-1], 1)
    return shaped, np.array(units, np.float32)
