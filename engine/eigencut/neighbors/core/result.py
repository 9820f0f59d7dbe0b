"""What every search returns, and what every back end provides."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from eigencut.kernels.backend import Array, Floats, Ints, get_device, get_namespace, map_row_blocks
from eigencut.kernels.nearest import TopK


@dataclass(frozen=True, eq=False)
class Neighbors:
    """The nearest points of each query, in ascending order of distance, with ties by index.

    Parameters
    ----------
    indices : int32 array of shape (n_queries, n_neighbors)
        Positions in the index. ``index.order[indices]`` gives the rows of the input.
    distances : float32 array of shape (n_queries, n_neighbors)
        Distances in working coordinates. ``index.frame.to_metric`` converts them to the metric.
    recall : float
        The fraction of true neighbors found: 1.0 if exact, and otherwise measured on a sample.
    search : str
        A short description of the algorithm that ran.
    """

    indices: Ints
    distances: Floats
    recall: float
    search: str

    @classmethod
    def from_top_k(cls, top_k: TopK, recall: float, search: str) -> "Neighbors":
        """Convert `top_k`, reusing its memory."""
        return cls(top_k.indices, convert_to_distances(top_k.squared_distances), recall, search)


def convert_to_distances(squared_distances: Floats) -> Floats:
    """Return finite float32 square roots, overwriting `squared_distances`."""
    device = get_device(squared_distances)

    def convert_block(rows: slice) -> None:
        block = device.xp.sqrt(squared_distances[rows], out=squared_distances[rows])
        device.xp.minimum(block, float(np.finfo(np.float32).max), out=block)

    row_bytes = 4 * squared_distances.shape[1]
    list(map_row_blocks(device, convert_block, len(squared_distances), row_bytes))
    return squared_distances.astype(np.float32, copy=False)


class Searcher(Protocol):
    """A back end: the points in its own order, and a way to find the nearest among them."""

    @property
    def points(self) -> Array: ...

    def search(self, queries: Array | None, n_neighbors: int) -> Neighbors:
        """Return the neighbors of `queries`, or with None of each point, excluding self matches."""


def drop_self_matches(indices: Ints, values: Array, self_indices: Ints) -> tuple[Ints, Array]:
    """Drop from each row the entry `self_indices`, or the last entry if duplicates displaced it."""
    xp = get_namespace(indices)
    is_after_self = xp.cumsum(indices[:, :-1] == self_indices[:, None], axis=1) > 0
    kept = [xp.where(is_after_self, table[:, 1:], table[:, :-1]) for table in (indices, values)]
    return kept[0], kept[1]
