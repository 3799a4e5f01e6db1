"""Collection on a Ray cluster. It needs the extra `ray`."""

from tf_marl.distributed._driver import RayDriver

__all__ = ["RayDriver"]
