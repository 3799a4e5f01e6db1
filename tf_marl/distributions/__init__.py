"""How a network's outputs become actions."""

from tf_marl.distributions._heads import ActionValues, Deterministic, Head, Squashed, Stochastic
from tf_marl.distributions._space import ActionSpace

__all__ = ["ActionSpace", "ActionValues", "Deterministic", "Head", "Squashed", "Stochastic"]
