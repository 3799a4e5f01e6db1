"""The training loop, its configs, and the run directory.

Names load on first use, so that listing the configs does not import TensorFlow.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
