"""Environments: native ones that compile, and adapters for PettingZoo and Gymnasium.

Names load on first use, so that worker processes do not import TensorFlow.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
