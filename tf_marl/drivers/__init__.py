"""Collection: a policy acts in an environment."""

from tf_marl.drivers._driver import Driver

__all__ = ["Driver"]
