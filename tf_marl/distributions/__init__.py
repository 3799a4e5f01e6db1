"""How a network's outputs become actions."""

from tf_marl.distributions._heads import ActionValues, Deterministic, Head, Squashed, Stochastic
from tf_marl.distributions.families import Categoricals, Normals
from tf_marl.distributions.joint import Distribution, Factored, Ranked
from tf_marl.distributions.space import ActionSpace, Flat

__all__ = [
    "ActionSpace",
    "ActionValues",
    "Categoricals",
    "Deterministic",
    "Distribution",
    "Factored",
    "Flat",
    "Head",
    "Normals",
    "Ranked",
    "Squashed",
    "Stochastic",
]
