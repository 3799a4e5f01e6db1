"""Per-sample losses and their ingredients."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import tensorflow as tf

from tf_marl.ops.arrays import dims, sum_last

# Beyond this a ratio is clipped or ruinous anyway, and its exponential would soon overflow.
_LARGEST_LOG_RATIO = 20.0


def importance_ratio(log_ratios: tf.Tensor, aggregation: Literal["product", "mean"] = "product") -> tf.Tensor:
    """Returns one probability ratio from `[..., D]` log-ratios, one for each action dimension."""
    if aggregation == "product":
        log_ratios = tf.reduce_sum(log_ratios, axis=-1, keepdims=True)
    return tf.reduce_mean(tf.exp(tf.minimum(log_ratios, _LARGEST_LOG_RATIO)), axis=-1)


def clipped_surrogate(ratio: tf.Tensor, advantages: tf.Tensor, clip: float | None) -> tf.Tensor:
    """Returns PPO's objective, to be maximised.

    min(ratio A, clip(ratio, 1 - ε, 1 + ε) A)   (Schulman et al. 2017), or ratio A if `clip` is `None`.
    """
    if clip is None:
        return ratio * advantages
    return advantages * tf.where(advantages >= 0, tf.minimum(ratio, 1 + clip), tf.maximum(ratio, 1 - clip))


def ratio_stats(ratio: tf.Tensor, clip: float | None) -> dict[str, tf.Tensor]:
    """Returns each `ratio`, the estimate ratio - 1 - log ratio of the `kl`, and whether it is `clipped`."""
    ratio = tf.stop_gradient(ratio)
    stats = {"ratio": ratio, "kl": ratio - 1 - tf.math.log(tf.maximum(ratio, np.exp(-_LARGEST_LOG_RATIO)))}
    return stats if clip is None else stats | {"clipped": tf.cast(tf.abs(ratio - 1) > clip, tf.float32)}


def value_loss(
    values: tf.Tensor,
    targets: tf.Tensor,
    old_values: tf.Tensor | None = None,
    clip: float | None = None,
    huber_delta: float | None = None,
) -> tf.Tensor:
    """Returns half the squared error, or the Huber loss.

    With `clip`, it is the larger of the losses of `values`, and of `values` held within `clip` of `old_values`.
    """

    def penalty(error: tf.Tensor) -> tf.Tensor:
        if huber_delta is None:
            return 0.5 * tf.square(error)
        quadratic = tf.minimum(tf.abs(error), huber_delta)
        return quadratic * (tf.abs(error) - 0.5 * quadratic)

    if clip is None:
        return penalty(values - targets)
    held = old_values + tf.clip_by_value(values - old_values, -clip, clip)
    return tf.maximum(penalty(values - targets), penalty(held - targets))


def counterfactual_advantage(q_values: tf.Tensor, probs: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
    """Returns how much better the action taken was than the agent's average, with its teammates' held fixed.

    A = Q(s, u) - sum_a pi(a) Q(s, (a, u_others))   (Foerster et al. 2018)

    Args:
      q_values: `[..., A]`, one value for each of this agent's actions.
      probs: `[..., A]`, zero where an action is masked.
      action: `[...]`.
    """
    return pick(q_values, action) - sum_last(probs * q_values)


def others_actions(actions: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    """Returns, for each agent, the joint action with its own part zeroed.

    Args:
      actions: For each group, `[..., n, A]` encoded actions. `n` and `A` may differ between groups.

    Returns:
      For each group, `[..., n, sum of n A]`.
    """
    joint = concat_agents(actions)[..., None, :]
    widths = [x.shape[-1] for x in actions for _ in range(x.shape[-2])]
    foreign = np.repeat(1 - np.eye(len(widths), dtype=np.float32), widths, axis=1)
    return [joint * rows for rows in np.split(foreign, np.cumsum([x.shape[-2] for x in actions])[:-1])]


def concat_agents(by_group: Sequence[tf.Tensor]) -> tf.Tensor:
    """Concatenates each group's `[..., n, F]` vectors into one `[..., sum of n F]` vector."""
    flat = [tf.reshape(x, [*dims(x)[:-2], x.shape[-2] * x.shape[-1]]) for x in by_group]
    return tf.concat(flat, axis=-1)


def pick(values: tf.Tensor, index: tf.Tensor) -> tf.Tensor:
    """Returns `values[..., index]`. Unlike a gather, it fuses with its neighbours and its gradient needs no scatter."""
    return sum_last(tf.where(tf.equal(index[..., None], tf.range(values.shape[-1])), values, 0.0))
