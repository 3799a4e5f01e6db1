"""Past versions of a policy, as slices of stacked weights. Nothing compiles again as they come and go."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
import tree

from tf_marl import rng
from tf_marl.nest_utils import Nest
from tf_marl.ops import where
from tf_marl.ops.arrays import dims
from tf_marl.policies import ActorPolicy, Policy
from tf_marl.policies.introspection import keeps_rows_apart, team_of
from tf_marl.trajectories import PolicyStep, TimeStep


class Mixture(Policy, pure=True):
    """Draws a member for each episode, and acts as that one. Its greedy action is that of its heaviest member.

    Each agent's state holds the `member`, counted from 1, or 0 before the draw, beside that member's `memory`.

    Args:
      source: The policy of which the members are versions. Until `store` is called, each is its present one.
      capacity: The number of members.

    Attributes:
      weights: `[tasks, capacity]`, each member's chance.
      size: How many members there are so far.
    """

    def __init__(self, source: ActorPolicy, capacity: int) -> None:
        team, memory = team_of(source), source.policy_state_spec
        state = {
            name: {"member": tf.TensorSpec([group.size], tf.int32), "memory": memory[name] if memory else ()}
            for name, group in team.groups.items()
        }
        super().__init__(source.time_step_spec, source.action_spec, state, clip=False)
        self.weights = tf.Variable(tf.one_hot([0] * (len(team.tasks) or 1), capacity), trainable=False)
        self.size = tf.Variable(1, dtype=tf.int64, trainable=False)
        with self._unnamed():
            self.source, self._live = source, source.networks._by_path()
            self._stacked = {
                path: tf.Variable(np.stack([variable.numpy()] * capacity), trainable=False)
                for path, variable in self._live.items()
            }

    def store(self, member: int) -> None:
        """Makes `member` a copy of the source as it is now."""
        for path, stacked in self._stacked.items():
            stacked.scatter_nd_update([[member]], self._live[path][None])
        self.size.assign(max(int(self.size), member + 1))

    def load(self, member: int) -> None:
        """Gives the source the weights of `member`."""
        for path, stacked in self._stacked.items():
            self._live[path].assign(stacked[member])

    def member(self, index: int) -> ActorPolicy:
        """Returns one member, with a copy of its weights."""
        policy = self.source.resized(self.time_step_spec, self.action_spec)
        for path, variable in policy.networks._by_path().items():
            variable.assign(self._stacked[path][index])
        return policy

    def _held(self) -> Sequence[Policy]:
        return [self.source]

    def _observation_moments(self) -> Mapping[str, Sequence[np.ndarray | None]]:
        return self._slice(tf.constant(int(self.size) - 1))._observation_moments()  # The source may have been reset.

    def _slice(self, index: tf.Tensor) -> ActorPolicy:
        """Returns a member that reads its slice of the stacked weights, without copying them."""
        values = {id(self._live[path]): tf.gather(stacked, index) for path, stacked in self._stacked.items()}
        twin = copy.copy(self.source)
        twin.__dict__["networks"] = self.source.networks._with_values(lambda variable: values[id(variable)])
        return twin

    def act_as(self, members: tf.Tensor, time_step: TimeStep, memory: Nest, seed: tf.Tensor | None) -> PolicyStep:
        """Acts in each row as that row's member, greedily without a seed. A member out of range gives zeros."""
        if keeps_rows_apart(self.source):  # It never reads the global state, but to an export the loop would seem to.
            time_step = time_step._replace(observation={k: x for k, x in time_step.observation.items() if k != "state"})

        def step_of(index: tf.Tensor) -> Nest:
            member, state = self._slice(index), self.source._reset(time_step, memory)
            return tuple(
                (member._greedy(time_step, state) if seed is None else member._action(time_step, state, seed))[:2]
            )

        is_used = tf.reduce_any(tf.equal(tf.reshape(members, [-1, 1]), tf.range(self.weights.shape[1])), axis=0)
        blank = tree.map_structure(lambda x: tf.zeros([*dims(members), *x.shape], x.dtype), self.action_spec)
        return PolicyStep(
            *_for_each(is_used, lambda index, so_far: where(members == index, step_of(index), so_far), (blank, memory))
        )

    def _action(self, time_step: TimeStep, policy_state: Nest, seed: tf.Tensor) -> PolicyStep:
        draw_seed, seed = rng.split(seed)
        return self._step(drawn_by(self._odds(time_step), draw_seed), time_step, policy_state, seed)

    def _greedy(self, time_step: TimeStep, policy_state: Nest) -> PolicyStep:
        return self._step(tf.argmax(self._odds(time_step), -1, tf.int32), time_step, policy_state, None)

    def _odds(self, time_step: TimeStep) -> tf.Tensor:
        return tf.gather(self.weights, time_step.observation.get("task_id", tf.zeros_like(time_step.step_type)))

    def _step(self, drawn: tf.Tensor, time_step: TimeStep, state: Nest, seed: tf.Tensor | None) -> PolicyStep:
        # An agent that has not yet moved follows a teammate that has.
        kept = tf.reduce_max(tf.concat([own["member"] for own in state.values()], axis=-1), axis=-1)
        members = tf.where(kept > 0, kept - 1, drawn)
        memory = {name: own["memory"] for name, own in state.items()} if self.source.policy_state_spec else ()
        action, memory, _ = self.act_as(members, time_step, memory, seed)
        state = {
            name: {
                "member": tf.zeros_like(own["member"]) + members[..., None] + 1,
                "memory": memory[name] if memory else (),
            }
            for name, own in state.items()
        }
        return PolicyStep(action, state)

    def _named_state(self) -> Mapping[str, Any]:
        return {
            **super()._named_state(),
            "members": {".".join(path): stacked for path, stacked in self._stacked.items()},
        }


def drawn_by(odds: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    """Draws an index into the last axis of probabilities, of which some may be 0."""
    return rng.categorical(tf.where(odds > 0, tf.math.log(odds), -1e30), seed)


def _for_each(flags: tf.Tensor, body: Callable[[tf.Tensor, Nest], Nest], carry: Nest) -> Nest:
    """Runs `carry = body(index, carry)` for each index whose flag is set."""
    count = flags.shape[0]

    def next_after(index: tf.Tensor | int) -> tf.Tensor:
        return tf.reduce_min(tf.where(flags & (tf.range(count) > index), tf.range(count), count))

    def step(index: tf.Tensor, leaves: list[tf.Tensor]) -> tuple[tf.Tensor, list[tf.Tensor]]:
        results = tree.flatten(body(index, tree.unflatten_as(carry, leaves)))
        return next_after(index), [tf.ensure_shape(new, old.shape) for new, old in zip(results, leaves, strict=True)]

    return tree.unflatten_as(
        carry, tf.while_loop(lambda index, _: index < count, step, (next_after(-1), tree.flatten(carry)))[1]
    )
