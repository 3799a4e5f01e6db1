"""The policy in which each agent acts on its own observation, through a network."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
import tree

from tf_marl import rng
from tf_marl._errors import UsageError
from tf_marl.distributions import ActionSpace, ActionValues, Deterministic, Flat, Head, Squashed, Stochastic
from tf_marl.nest_utils import Nest
from tf_marl.networks import Architecture, Inputs, TeamNetworks
from tf_marl.ops.arrays import dims, reshape_outer
from tf_marl.policies._observation_moments import observation_moments
from tf_marl.policies._policy import LOG_PROBABILITY, Policy
from tf_marl.teams import Team, in_team_layout
from tf_marl.trajectories import PolicyStep, TimeStep, Trajectory


class ActorPolicy(Policy, pure=True):
    """Samples each agent's action from the distribution that its network gives.

    Each group's info holds `state`, the memory before the step, if there is one. With `emit_log_probability` it
    also holds `log_probability`, for each entry of the action, and `sample`, the continuous entries before clipping.

    Args:
      time_step_spec: Specs in the team layout.
      action_spec: The same.
      network: How to build the networks, or networks that are already built.
      head: What their outputs mean. `Stochastic()` by default.
      emit_log_probability: Whether to record what importance ratios need.
      seed: Seeds the initial weights, and the calls that are given no seed.

    Attributes:
      networks: The `TeamNetworks`.
      spaces: Each group's `ActionSpace`.
    """

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Nest,
        network: Architecture | TeamNetworks | None = None,
        head: Head | None = None,
        *,
        emit_log_probability: bool = False,
        seed: int = 0,
    ) -> None:
        if not in_team_layout(time_step_spec):
            raise UsageError("An ActorPolicy needs specs in the team layout. `Team.from_specs` makes a team of one.")
        team, head = Team.from_specs(time_step_spec, action_spec), head or Stochastic()
        if emit_log_probability and isinstance(head, ActionValues | Deterministic | Squashed):
            raise UsageError(f"Only a Stochastic head, or one of your own, can emit its log-probability, got {head}.")
        if isinstance(network, TeamNetworks) and network.view == "state":
            raise UsageError('Actors need a network for each group, so their view must be "local" or "agent".')
        spaces = {name: ActionSpace(group.action) for name, group in team.groups.items()}
        if not isinstance(network, TeamNetworks):
            network = TeamNetworks(
                team,
                network or Architecture(),
                {name: head.outputs(space) for name, space in spaces.items()},
                constants={name: head.constants(space) for name, space in spaces.items()},
                output_gain=head.output_gain,
                _choices_last=isinstance(head, Stochastic | Squashed | ActionValues),
                seed=rng.as_seed(seed, "actor"),
            )
        info_spec: dict[str, Nest] = {}
        for name, group in team.groups.items():
            sizes = (
                {LOG_PROBABILITY: spaces[name].entries, "sample": spaces[name].reals} if emit_log_probability else {}
            )
            sizes["state"] = network.memory.state_size if network.memory else 0
            info_spec[name] = {key: tf.TensorSpec([group.size, size]) for key, size in sizes.items() if size} or ()
        super().__init__(
            time_step_spec,
            action_spec,
            network.state_spec,
            info_spec,
            clip=False,  # The action space already clips.
            emit_log_probability=emit_log_probability,
            seed=seed,
        )
        self.networks, self.spaces, self._head = network, spaces, head

    @property
    def joint_size(self) -> int:
        """The length of the whole team's encoded action."""
        return sum(group.size * self.spaces[name].encoded_size for name, group in self.networks.team.groups.items())

    def inputs(self, experience: Trajectory) -> dict[str, Inputs]:
        """Returns each group's network inputs for the `[B, T]` frames that this policy collected."""
        state = {name: experience.policy_info[name]["state"] for name in self.networks.state_spec}
        return self.networks.inputs(experience.step_type, experience.observation, state)

    def taken(self, experience: Trajectory) -> dict[str, Flat]:
        """Returns each group's flat actions as they were sampled: before clipping, where that was recorded."""
        flat = {name: space.flatten(experience.action[name]) for name, space in self.spaces.items()}
        for name in flat:
            if "sample" in self.info_spec[name] and tree.flatten(experience.policy_info):
                action, sample = flat[name]["continuous"], experience.policy_info[name]["sample"]
                # Logs from elsewhere leave the info blank, and then the clipped sample does not match the action.
                fits = tf.abs(self.spaces[name].encode({"continuous": sample}) - action) < 1e-5
                flat[name]["continuous"] = tf.where(fits, sample, action)
        return flat

    def evaluate(self, group: str, inputs: Inputs, training: bool = False) -> Any:
        """Returns a group's distribution over flat actions. It has `log_prob` and `entropy` with a stochastic head."""
        return self.from_outputs(group, inputs, self.networks[group](inputs, training=training))

    def from_outputs(self, group: str, inputs: Inputs, outputs: tf.Tensor) -> Any:
        """Returns a group's distribution as `evaluate` does, but from given outputs, such as a target network's."""
        return self._head(self.spaces[group], outputs, inputs.mask if tree.flatten(inputs.mask) else None)

    def only(self, agent: str) -> "ActorPolicy":
        """Returns the policy of one agent alone, with a copy of its present weights."""
        networks = self.networks.only(agent)
        return ActorPolicy(networks.team.time_step_spec(), networks.team.action_spec(), networks, self._head)

    def resized(self, time_step_spec: TimeStep, action_spec: Nest) -> "ActorPolicy":
        """Returns this policy for other numbers of agents and entities, with a copy of its present weights.

        Raises:
          UsageError: Its weights depend on a number that differs.
        """
        twin = type(self)(time_step_spec, action_spec, self.networks.architecture, self._head)
        mine, theirs = self.networks._by_path(), twin.networks._by_path()
        if {path: x.shape for path, x in mine.items()} != {path: x.shape for path, x in theirs.items()}:
            raise UsageError(
                "Its weights depend on the number of agents or entities. They do not with `attention`, "
                "`Architecture.share_weights = True` and `Architecture.agent_id = False`."
            )
        for path, variable in theirs.items():
            variable.assign(mine[path])
        if self.networks.across and twin.networks.across and twin.networks.team.agents == self.networks.team.agents:
            twin.networks.across.team_of[:] = self.networks.across.team_of
        return twin

    def _observation_moments(self) -> Mapping[str, Sequence[np.ndarray | None]]:
        return observation_moments(self.networks)

    def _action(self, time_step: TimeStep, policy_state: Nest, seed: tf.Tensor) -> PolicyStep:
        distributions, state = self._distributions(time_step, policy_state, seed)
        action, info = {}, {}
        for index, (name, distribution) in enumerate(distributions.items()):
            drawn = distribution.sample(rng.fold_in(seed, index))
            action[name] = self.spaces[name].unflatten(drawn)
            known = {"state": policy_state[name] if policy_state else None, "sample": drawn.get("continuous")}
            if self.emit_log_probability:
                known[LOG_PROBABILITY] = distribution.log_prob(drawn)
            info[name] = {key: known[key] for key in self.info_spec[name]} or ()
        return PolicyStep(action, state, info)

    def _greedy(self, time_step: TimeStep, policy_state: Nest) -> PolicyStep:
        distributions, state = self._distributions(time_step, policy_state)
        return PolicyStep({name: each.space.unflatten(each.mode()) for name, each in distributions.items()}, state)

    def _distribution(self, time_step: TimeStep, policy_state: Nest) -> PolicyStep:
        distributions, state = self._distributions(time_step, policy_state)
        return PolicyStep({name: each.to_tfp() for name, each in distributions.items()}, state)

    def _distributions(
        self, time_step: TimeStep, policy_state: Nest, seed: tf.Tensor | None = None
    ) -> tuple[dict[str, Any], Nest]:
        outer = dims(time_step.step_type)
        frames = reshape_outer((time_step.step_type, time_step.observation, policy_state), len(outer), [-1, 1])
        distributions, states = {}, {}
        for name, inputs in self._completed(self.networks.inputs(*frames), seed).items():
            encoded, state = self.networks[name].encode(inputs)
            outputs, mask, states[name] = reshape_outer(
                (self.networks[name].decode(encoded), inputs.mask, state), 2, outer
            )
            distributions[name] = self.from_outputs(name, inputs._replace(mask=mask), outputs)
        return distributions, states if self.networks.memory else ()

    def _completed(self, inputs: dict[str, Inputs], seed: tf.Tensor | None) -> dict[str, Inputs]:
        """Returns `inputs`. A subclass adds what depends on other agents' actions, which are greedy without a seed."""
        return inputs
