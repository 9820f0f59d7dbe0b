"""The builder of the k-nearest-neighbor graph."""

import math
from bisect import bisect_left
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from eigencut.affinity.edges import Edges
from eigencut.affinity.indexed_points import IndexedPoints, index_points
from eigencut.affinity.reduction import BuildConfig, Reduction
from eigencut.affinity.weights import Weighting
from eigencut.graph.coarsening import build_hierarchy
from eigencut.graph.symmetrize import SYMMETRIZE_RULES, SymmetrizeRule, symmetrize_neighbors
from eigencut.kernels.backend import Array, Floats, get_device, get_namespace
from eigencut.neighbors import Neighbors
from eigencut.utils.memory import require_memory
from eigencut.utils.progress import time_stage
from eigencut.utils.validation import check_choice, is_count

_BYTES_PER_NEIGHBOR = 40  # the table, the weights in float64 and both directions in the graph
_INITIAL_NEIGHBORS = 16  # Most graphs that can be connected are, with this many neighbors.
_MAX_SEARCH_STEPS = 1e9  # Trying k neighbors of n points takes n·k² steps; this many take seconds.


@dataclass(frozen=True, repr=False)
class KnnGraph(Weighting):
    """Join each point to its nearest neighbors. Memory is linear in the number of points.

    Parameters
    ----------
    n_neighbors : int, "log" or "connect", default=10
        The number of other points: the point itself does not count. "log" is ln(n) rounded up,
        and "connect" the smallest number that makes the graph connected.
    weights : str or callable, default="local"
        The weight of an edge of length d between points i and j.

        - "local": exp(-d² / (σ_i σ_j)), where the local scale σ_i is the distance from i to the
          neighbor of rank 0.7 * n_neighbors [1]_.
        - "gaussian": exp(-d² / 2σ²).
        - "binary": 1.
        - "shared": the Jaccard index of the two neighborhoods, each including its center.
        - "cosine": the cosine of the angle between the two rows, or 0 if that is negative.
        - "exp_cosine": exp(gamma · cosine).
        - "geodesic": like "gaussian", where d is the shortest path in the 7-nearest-neighbor graph
          through points to which i has an edge.
        - A function from an array of distances to an array of weights, on the graph's device.
    sigma : float or str, default="median"
        The bandwidth σ in the unit of the distances, or the "mean", the "median" or a percentile
        such as "90%" of the edge lengths.
    gamma : float, default=1.0
        The factor of "exp_cosine".
    min_weight : float, optional
        Edges of lower weight are dropped.
    max_length : float, optional
        Edges longer than this multiple of the local scale σ_i are dropped.
    merge_copies : bool, default=True
        Whether duplicate rows become one weighted node. If not, they are each other's neighbors.
    symmetrize : {"sum", "mean", "max", "min"}, default="sum"
        How the two directions of an edge combine. "max" is the union, and "min" keeps only mutual
        neighbors.

    References
    ----------
    .. [1] L. Zelnik-Manor and P. Perona, "Self-tuning spectral clustering", 2004.

    Examples
    --------
    >>> from eigencut import KnnGraph, SpectralClustering
    >>> X = [[0.0], [0.1], [0.2], [5.0], [5.1], [5.2], [5.3]]
    >>> SpectralClustering(2, affinity=KnnGraph(2)).fit_predict(X).tolist()
    [1, 1, 1, 0, 0, 0, 0]
    """

    n_neighbors: int | Literal["log", "connect"] = 10
    symmetrize: SymmetrizeRule = field(default="sum", kw_only=True)
    merge_copies: bool = field(default=True, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not is_count(self.n_neighbors):
            check_choice("n_neighbors", self.n_neighbors, ("log", "connect"), "a positive integer")
        check_choice("symmetrize", self.symmetrize, SYMMETRIZE_RULES)

    def build_graph(self, X: Array, sample_weight: Floats | None, config: BuildConfig) -> Reduction:
        indexed_points = index_points(X, sample_weight, config, merge_copies=self.merge_copies)
        if self.n_neighbors == "connect":
            return self.build_from_neighbors(
                indexed_points, self._find_connecting_neighbors(indexed_points)
            )
        count = min(self._resolve_n_neighbors(len(indexed_points)), len(indexed_points) - 1)
        description = f"A graph of {count:,} neighbors for each of {len(indexed_points):,} points"
        n_bytes = _BYTES_PER_NEIGHBOR * count * len(indexed_points)
        require_memory(
            get_device(indexed_points.sizes), n_bytes, description, "Use fewer neighbors."
        )
        return self.build_from_neighbors(indexed_points, indexed_points.find_neighbors(count))

    def build_from_neighbors(
        self, indexed_points: IndexedPoints, neighbors: Neighbors
    ) -> Reduction:
        """Build the graph from `neighbors`, which may have more columns than it needs."""
        with time_stage("graph"):
            if self.n_neighbors == "connect":
                candidates = range(1, neighbors.indices.shape[1])
                count = 1 + bisect_left(
                    candidates, True, key=lambda k: self._is_connected(neighbors, k)
                )
            else:
                count = self._resolve_n_neighbors(len(indexed_points))
            neighbors = _truncate_neighbors(neighbors, count)
            sources = get_namespace(neighbors.indices).arange(len(indexed_points), dtype=np.int32)[
                :, None
            ]
            return replace(self, n_neighbors=neighbors.indices.shape[1])._build_reduction(
                Edges(indexed_points, neighbors, sources, neighbors.indices, neighbors.distances),
                lambda weights: symmetrize_neighbors(neighbors.indices, weights, self.symmetrize),
                is_directed=True,
            )

    def _resolve_n_neighbors(self, n_points: int) -> int:
        if self.n_neighbors == "log":
            return max(math.ceil(math.log(n_points)), 1)
        return int(self.n_neighbors)

    def _is_connected(self, neighbors: Neighbors, count: int) -> bool:
        neighbors = _truncate_neighbors(neighbors, count)
        graph = symmetrize_neighbors(
            neighbors.indices, neighbors.distances < np.inf, self.symmetrize
        )
        return len(build_hierarchy(graph).find_components()) == 1

    def _find_connecting_neighbors(self, indexed_points: IndexedPoints) -> Neighbors:
        limit = min(
            max(int(math.sqrt(_MAX_SEARCH_STEPS / len(indexed_points))), _INITIAL_NEIGHBORS),
            len(indexed_points) - 1,
        )
        count = min(_INITIAL_NEIGHBORS, limit)
        while not self._is_connected(
            neighbors := indexed_points.find_neighbors(count), max(count, 1)
        ):
            if count == limit:
                raise ValueError(
                    f"Even {count} neighbors leave the graph disconnected, as some groups lie far "
                    'apart. Components are clustered correctly: pass an integer, not "connect".'
                )
            count = min(2 * count, limit)
        return neighbors


def _truncate_neighbors(neighbors: Neighbors, count: int) -> Neighbors:
    xp = get_namespace(neighbors.indices)
    indices, distances = (
        xp.ascontiguousarray(table[:, :count]) for table in (neighbors.indices, neighbors.distances)
    )
    return replace(neighbors, indices=indices, distances=distances)
