"""Multi-agent and multi-task reinforcement learning on TensorFlow.

Subpackages load on first use, so importing this package does not import TensorFlow.
"""

import lazy_loader

from tf_marl import _history
from tf_marl._internals import _gin

__version__ = "0.2.0"

# A configurable that the library has gained never takes a name from the user.
_gin.give_way(_history.is_added)

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
