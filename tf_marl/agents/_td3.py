"""The deterministic actor-critics: HATD3, HADDPG, MATD3 and MADDPG."""

from collections.abc import Mapping

import gin
import tensorflow as tf

from tf_marl import rng
from tf_marl._errors import require_count, require_range
from tf_marl.agents._action_kinds import require_actions
from tf_marl.agents._actor_critic import ActorCritic, ActorRows, QCritic
from tf_marl.agents._learners import Order
from tf_marl.agents._objective import Objective
from tf_marl.agents._off_policy import Window, annealed
from tf_marl.agents._team_agent import or_default
from tf_marl.distributions import Deterministic
from tf_marl.distributions._space import Flat
from tf_marl.nest_utils import Nest
from tf_marl.networks import Architecture
from tf_marl.networks._network import Inputs
from tf_marl.ops._loops import Stats, average, repeat
from tf_marl.optim import UpdateRule
from tf_marl.policies import ActorPolicy
from tf_marl.teams import Team
from tf_marl.trajectories import TimeStep

# Keeps the tanh from saturating, where no gradient could bring it back.
_SATURATION_PENALTY = 1e-3


@gin.configurable(module="tf_marl.agents")
class Td3(ActorCritic):
    """Twin delayed deterministic policy gradients (Fujimoto et al. 2018), for a team.

    With the sequential update this is HATD3, and with `order="simultaneous"` MATD3. With `critics=1`,
    `policy_delay=1` and `target_noise=0`, those become HADDPG and MADDPG. Agents act at random until training
    starts, and hand over to their actors during the first 1,000 updates.

    Args:
      time_step_spec: Specs in the team layout.
      action_spec: The same, with bounded continuous actions only.
      objective: The discount and the teams.
      network: How to build the actors.
      update: Their optimizer, clipping and combiner.
      critic: The critic's settings.
      order: Whether the agents update in `"random"` or `"fixed"` order, or are `"simultaneous"`.
      critics: The number of critics. Targets take the least of their values.
      policy_delay: The number of critic updates for each of the actors'.
      exploration_noise: The standard deviation of the noise in collection, where the bounds are -1 and 1.
      target_noise: The same for the actions in targets. It is clipped at 2.5 standard deviations.
      seed: Seeds the initial weights, the order and the noise.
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
        critics: int = 2,
        policy_delay: int = 2,
        exploration_noise: float = 0.2,
        target_noise: float = 0.1,
        seed: int = 0,
    ) -> None:
        require_count(critics=critics, policy_delay=policy_delay)
        require_range(exploration_noise=exploration_noise, target_noise=target_noise)
        require_actions(Team.from_specs(time_step_spec, action_spec), "TD3 or DDPG", discrete=False)
        architecture = or_default(network, Architecture, "actor")
        actors = ActorPolicy(time_step_spec, action_spec, architecture, Deterministic(exploration_noise), seed=seed)
        super().__init__(actors, objective, update, critic, order, seed, critics=critics, epsilon=annealed(1000, 0.0))
        self._target_actors = actors.networks.target()
        self._policy_delay, self._target_noise = policy_delay, target_noise

    def _next_actions(
        self, window: Window, inputs: Mapping[str, Inputs], seed: tf.Tensor
    ) -> tuple[dict[str, Flat], float]:
        actions, seen = {}, window.then(self._target_actors.refreshed(inputs))
        for index, (name, outputs) in enumerate(self._target_actors(seen).items()):
            noise = tf.clip_by_value(rng.normal(outputs.shape, rng.fold_in(seed, index)), -2.5, 2.5)
            actions[name] = {"continuous": tf.tanh(outputs) + self._target_noise * noise}
        return actions, 0.0

    def _train_actors(self, window: Window, inputs: Mapping[str, Inputs], state: Inputs, seed: tf.Tensor) -> Stats:
        train = super()._train_actors
        due = tf.cast(tf.equal(self.train_step_counter % self._policy_delay, 0), tf.int32)
        if tf.executing_eagerly():
            # Only a turn that runs shows which statistics there are. With no weights, it trains nothing.
            moves = window.moves._replace(weights=window.moves.weights * tf.cast(due, tf.float32))
            window, due = window._replace(moves=moves), tf.constant(1)
        # A loop of one turn or none, whose statistics are zeros when it is skipped.
        _, stats = repeat(1, lambda _, carry: (carry, train(window, inputs, state, seed)), stop=due)
        self._target_update.apply(self._target_actors, self._actors.networks, self.train_step_counter)
        return average(stats)

    def _actor_loss(self, group: str, rows: ActorRows, seed: tf.Tensor, training: bool) -> tuple[tf.Tensor, Stats]:
        own = self._actors.evaluate(group, rows.inputs, training)
        value = self._q_values(group, rows, {"continuous": own.mode()["continuous"][..., None, :]})[..., 0, 0]
        excess = tf.nn.relu(tf.abs(own.unsquashed) - 2)
        return _SATURATION_PENALTY * tf.reduce_sum(tf.square(excess), axis=-1) - value, {}
