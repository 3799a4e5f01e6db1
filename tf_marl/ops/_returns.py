"""TD(λ) returns."""

import tensorflow as tf

from tf_marl.ops.arrays import swap_outer


def lambda_returns(
    rewards: tf.Tensor, discounts: tf.Tensor, next_values: tf.Tensor, lambdas: tf.Tensor | float
) -> tf.Tensor:
    """Returns TD(λ) targets. Less the values, they are generalised advantage estimates (Schulman et al. 2016).

    G[t] = r[t] + d[t] ((1 - λ[t]) v[t + 1] + λ[t] G[t + 1]),  and the last step bootstraps fully.

    Args:
      rewards: `[B, T, ...]`.
      discounts: `[B, T, ...]`, with γ in them, and zero where the episode terminates.
      next_values: `[B, T, ...]`, the value of what each step really led to.
      lambdas: A number or `[B, T, ...]`. Zero stops the trace, as an episode's last step must.
    """
    next_values = tf.where(discounts > 0, next_values, 0.0)
    carried = discounts * lambdas
    immediate = rewards + (discounts - carried) * next_values
    returns = tf.scan(
        lambda later, step: step[0] + step[1] * later,
        (swap_outer(immediate), swap_outer(carried)),
        initializer=next_values[:, -1],
        reverse=True,
    )
    return swap_outer(returns)
