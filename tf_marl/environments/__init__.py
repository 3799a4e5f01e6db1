"""Environments: native ones that compile, and adapters for PettingZoo and Gymnasium.

Names load on first use, so that worker processes do not import TensorFlow.
"""

# An environment in Python passes through the folders in this order: `making` calls the user's callable, `spaces` reads
# its spaces, `apis` steps one object, `survey` finds its layout, and `batching` joins the copies. Workers run all five,
# so of their modules only `batching.adapted` and `batching.side_by_side` may import TensorFlow.

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
