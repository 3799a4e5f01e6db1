"""What a network learns from, and how it is cut up for an updater."""

from typing import NamedTuple

import tensorflow as tf
import tree

from tf_marl.nest_utils import Nest
from tf_marl.networks import Inputs, Memory
from tf_marl.ops.arrays import reshape_outer, swap_outer


class Rows(NamedTuple):
    """What a network learns from. Leaves are `[B, T, n, ...]` for a group, and `[B, T, ...]` for one agent.

    Attributes:
      inputs: The network's `Inputs`.
      weights: Zero where a move does not count. A loss has their shape.
      task_id: On a task set, each move's task.
      action: The flat action that was taken.
      log_probs: The log-probability of each of the action's entries, if the collect policy recorded them.
      advantages: For a policy gradient.
      extra: Any other tensors that a loss needs, with the same leading axes, such as a critic's targets.
    """

    inputs: Inputs
    weights: tf.Tensor
    task_id: Nest = ()
    action: Nest = ()
    log_probs: Nest = ()
    advantages: Nest = ()
    extra: Nest = ()
    for_joint_q: Nest = ()  # What an actor's value depends on besides its own action.
    reference_outputs: Nest = ()  # The slow copy's outputs.
    for_auxiliary: Nest = ()  # The agent's reward and its next inputs.

    def scaled(self, factor: tf.Tensor) -> "Rows":
        """Returns these rows with their advantages multiplied by `factor`."""
        return self._replace(advantages=factor * self.advantages)


def for_each_agent(task_id: tf.Tensor | None, agents: int) -> Nest:
    """Repeats `[B, T]` task ids for each agent, to `[B, T, agents]`. Without tasks it returns `()`."""
    return () if task_id is None else tf.repeat(task_id[:, :, None], agents, axis=2)


def chunked(nest: Nest, memory: Memory | None) -> Nest:
    """Cuts `[B, T, ...]` into zero-padded `[rows, L, ...]` chunks. L is the memory's chunk length, or else 1."""
    batch, steps = tree.flatten(nest)[0].shape[:2]
    length = min(memory.chunk_length or steps, steps) if memory else 1
    chunks = -(-steps // length)
    if padding := chunks * length - steps:
        nest = tree.map_structure(lambda leaf: tf.concat([leaf, tf.zeros_like(leaf[:, :padding])], axis=1), nest)
    return reshape_outer(nest, 2, [batch * chunks, length])


def folded(rows: Rows, memory: Memory | None) -> Rows:
    """Reshapes a group's rows as if they were one agent's. With a memory, each agent's steps stay in sequence."""
    batch, steps, agents = rows.weights.shape[:3]
    if memory:
        return reshape_outer(tree.map_structure(lambda leaf: swap_outer(leaf, 1), rows), 2, [batch * agents])
    return reshape_outer(rows, 3, [batch, steps * agents])
