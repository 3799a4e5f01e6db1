from ._result import SearchResult
from ._tune import tune

__all__ = ["SearchResult", "tune"]
