"""Multi-agent and multi-task reinforcement learning on TensorFlow.

Subpackages load on first use, so importing this package does not import TensorFlow.
"""

import lazy_loader

from tf_marl._migrations import history
from tf_marl._runtime import gin_state

__version__ = "0.2.0"

# A configurable that the library has gained never takes a name from the user.
gin_state.give_way(history.is_added)

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
