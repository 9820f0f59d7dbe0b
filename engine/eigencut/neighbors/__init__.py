"""Find each point's nearest neighbors."""

from eigencut.neighbors.core.result import Neighbors
from eigencut.neighbors.index import SEARCHES, Index, build_index

__all__ = ["SEARCHES", "Index", "Neighbors", "build_index"]
