"""Many runs at once, such as a search for good settings.

Names load on first use, since each run's process imports this package before it may import TensorFlow.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
