"""Pure maths: returns, losses and statistics. Tensors are `[batch, time, ...]` unless stated otherwise."""

from tf_marl.ops._returns import lambda_returns
from tf_marl.ops.arrays import time_slice, where, zero_unless
from tf_marl.ops.loops import Stats
from tf_marl.ops.losses import (
    clipped_surrogate,
    counterfactual_advantage,
    importance_ratio,
    others_actions,
    pick,
    ratio_stats,
    value_loss,
)
from tf_marl.ops.statistics import masked_mean, masked_moments, standardize

__all__ = [
    "Stats",
    "clipped_surrogate",
    "counterfactual_advantage",
    "importance_ratio",
    "lambda_returns",
    "masked_mean",
    "masked_moments",
    "others_actions",
    "pick",
    "ratio_stats",
    "standardize",
    "time_slice",
    "value_loss",
    "where",
    "zero_unless",
]
