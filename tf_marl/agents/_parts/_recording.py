"""Carrying what a critic needs through collection: its memory, and the episode's step."""

import abc
from collections.abc import Sequence

import tensorflow as tf

from tf_marl._errors import UsageError
from tf_marl.nest_utils import Nest
from tf_marl.networks import Inputs, TeamNetworks
from tf_marl.ops.arrays import dims, reshape_outer
from tf_marl.policies import Policy
from tf_marl.trajectories import PolicyStep, TimeStep, Trajectory

CRITIC_STATE, EPISODE_STEP = "critic_state", "episode_step"


def recording(policy: Policy, critic: TeamNetworks, seed: int) -> Policy:
    """Wraps `policy` to record a recurrent critic's state too, so that training can start mid-episode."""
    return _RecordingPolicy(policy, critic, seed) if critic.memory else policy


def counting(policy: Policy, seed: int) -> Policy:
    """Wraps `policy` to record how many steps each episode has had."""
    return _CountingPolicy(policy, EPISODE_STEP, tf.TensorSpec([]), seed)


def episode_steps(frames: Trajectory, may_skip: bool = False) -> tf.Tensor:
    """Returns each frame's `[B, T]` step in its episode.

    Each frame counts on from the one before it, since a rollout's last frame has no info. With `may_skip`, a frame
    that follows a skipped wait or a boundary has the step that it recorded.
    """
    recorded = frames.policy_info[EPISODE_STEP]
    counted = tf.concat([recorded[:, :1], recorded[:, :-1] + 1], axis=1)
    if may_skip:
        follows_boundary = tf.pad(frames.is_boundary()[:, :-1], [[0, 0], [1, 0]])
        counted = tf.where(follows_boundary, recorded, tf.maximum(counted, recorded))
    return tf.where(frames.is_first(), 0.0, counted)


def critic_inputs(critic: TeamNetworks, frames: Trajectory) -> dict[str, Inputs]:
    """Returns a critic's inputs, with the states of its memory that a `TeamAgent`'s collect policy recorded."""
    state = frames.policy_info[CRITIC_STATE] if critic.memory and CRITIC_STATE in frames.policy_info else ()
    return critic.inputs(frames.step_type, frames.observation, state)


class _Recorder(Policy, abc.ABC):
    """Keeps a state of its own beside the wrapped policy's, and puts it into the info under `key`."""

    def __init__(self, wrapped_policy: Policy, key: str, spec: Nest, seed: int) -> None:
        if key in wrapped_policy.info_spec:
            raise UsageError(f"With this critic, no group can be named {key!r}.")
        super().__init__(
            wrapped_policy.time_step_spec,
            wrapped_policy.action_spec,
            {"actor": wrapped_policy.policy_state_spec, "critic": spec},
            {**wrapped_policy.info_spec, key: spec},
            clip=False,
            emit_log_probability=wrapped_policy.emit_log_probability,
            seed=seed,
        )
        self.wrapped_policy, self._key = wrapped_policy, key

    def _held(self) -> Sequence[Policy]:
        return [self.wrapped_policy]

    def _unwrapped(self) -> Policy:
        return self.wrapped_policy._unwrapped() if self._pure else self

    def _action(self, time_step: TimeStep, policy_state: Nest, seed: tf.Tensor) -> PolicyStep:
        step = self.wrapped_policy.action(time_step, policy_state["actor"], seed)
        state = self._remembered(time_step, policy_state, step)
        return PolicyStep(step.action, state, {**step.info, self._key: policy_state["critic"]})

    def _distribution(self, time_step: TimeStep, policy_state: Nest) -> PolicyStep:
        step = self.wrapped_policy.distribution(time_step, policy_state["actor"])
        return PolicyStep(step.action, self._remembered(time_step, policy_state, step))

    def _greedy(self, time_step: TimeStep, policy_state: Nest) -> PolicyStep:
        step = self.wrapped_policy._greedy(time_step, policy_state["actor"])
        return PolicyStep(step.action, self._remembered(time_step, policy_state, step))

    def _remembered(self, time_step: TimeStep, policy_state: Nest, step: PolicyStep) -> Nest:
        return {"actor": step.state, "critic": self._advance(time_step, policy_state["critic"])}

    @abc.abstractmethod
    def _advance(self, time_step: TimeStep, state: Nest) -> Nest:
        """Returns the recorder's own state after this frame."""


class _RecordingPolicy(_Recorder, pure=True):
    def __init__(self, wrapped_policy: Policy, critic: TeamNetworks, seed: int) -> None:
        super().__init__(wrapped_policy, CRITIC_STATE, critic.state_spec, seed)
        self.critic = critic

    def _advance(self, time_step: TimeStep, state: Nest) -> Nest:
        outer = dims(time_step.step_type)
        frames = reshape_outer((time_step.step_type, time_step.observation, state), len(outer), [-1, 1])
        states = {name: self.critic[name].encode(inputs)[1] for name, inputs in self.critic.inputs(*frames).items()}
        return reshape_outer(states, 2, outer)


class _CountingPolicy(_Recorder, pure=True):
    def _advance(self, time_step: TimeStep, state: Nest) -> Nest:
        return state + 1
