"""The builder of the ε-neighborhood graph."""

import math
from dataclasses import dataclass

import numpy as np

from eigencut.affinity.edges import NEIGHBORHOOD_SIZE, Edges
from eigencut.affinity.indexed_points import IndexedPoints, index_points
from eigencut.affinity.reduction import BuildConfig, Reduction
from eigencut.affinity.weights import Weighting
from eigencut.input.points import CoordinateTransform
from eigencut.kernels.backend import Array, Floats, Ints, get_device, get_namespace, to_host
from eigencut.kernels.groups import Groups
from eigencut.neighbors import Neighbors
from eigencut.utils.memory import require_memory
from eigencut.utils.progress import time_stage
from eigencut.utils.validation import check_positive

_BYTES_PER_EDGE = 56  # at the peak, for each direction
_N_PROBES = 200  # points whose edges are counted beforehand
_MAX_PROBED = 10_000  # Their edges to a sample of this many points estimate the edge count.
_ROUNDING = 1 + 2**-22  # Lengths are float32, and a pair exactly at the radius has an edge.


@dataclass(frozen=True, repr=False)
class RadiusGraph(Weighting):
    """Join all points within `radius` of each other. Memory is linear in the number of edges.

    Parameters
    ----------
    radius : float
        The maximum edge length ε, in the unit of the distances.
    weights : str or callable, default="local"
        The weight of an edge of length d between points i and j, as in `KnnGraph`. The
        neighborhood of a point is its 10 nearest neighbors, at any distance.
    sigma : float or str, default="median"
        The bandwidth σ in the unit of the distances, or the "mean", the "median" or a percentile
        such as "90%" of the edge lengths.
    gamma : float, default=1.0
        The factor of "exp_cosine".
    min_weight : float, optional
        Edges of lower weight are dropped.
    max_length : float, optional
        Edges longer than this multiple of the local scale σ_i are dropped.
    merge_copies : bool, default=False
        Whether duplicate rows become one weighted node. If not, they are each other's neighbors.

    Examples
    --------
    >>> from eigencut import RadiusGraph, SpectralClustering
    >>> X = [[0.0], [0.1], [0.2], [5.0], [5.1], [5.2], [5.3]]
    >>> SpectralClustering(2, affinity=RadiusGraph(1.0)).fit_predict(X).tolist()
    [1, 1, 1, 0, 0, 0, 0]
    """

    radius: float

    def __post_init__(self) -> None:
        super().__post_init__()
        check_positive("radius", self.radius)

    @property
    def _defines_clusters(self) -> bool:
        return True

    def build_graph(self, X: Array, sample_weight: Floats | None, config: BuildConfig) -> Reduction:
        indexed_points = index_points(X, sample_weight, config, merge_copies=self.merge_copies)
        radius = _to_working_length(self.radius, indexed_points.index.frame) * _ROUNDING
        self._require_edge_memory(
            indexed_points, _estimate_edges(indexed_points, radius, config.seed)
        )
        neighborhoods = indexed_points.find_neighbors(NEIGHBORHOOD_SIZE)
        with time_stage("neighbours"):
            edges = self._find_edges_within(indexed_points, neighborhoods, radius)
        with time_stage("graph"):
            return self._build_reduction(edges, edges.build_symmetric_graph, is_directed=False)

    def _require_edge_memory(self, indexed_points: IndexedPoints, n_edges: float) -> None:
        description = f"A graph of radius {self.radius:g}, with about {n_edges / 2:,.0f} edges,"
        remedy = "Use a smaller radius, or KnnGraph."
        require_memory(
            get_device(indexed_points.sizes), int(_BYTES_PER_EDGE * n_edges), description, remedy
        )

    def _find_edges_within(
        self, indexed_points: IndexedPoints, neighborhoods: Neighbors, radius: float
    ) -> Edges:
        """Query more neighbors of each point until its last neighbor is beyond `radius`."""
        xp, neighbors = get_namespace(indexed_points.sizes), neighborhoods
        pending, parts = xp.arange(len(indexed_points), dtype=np.int32), []
        count = neighbors.indices.shape[1] + 1
        while True:
            is_near = neighbors.distances <= radius
            is_incomplete = is_near[:, -1] & (count < len(indexed_points))
            is_edge = is_near & ~is_incomplete[:, None] & (neighbors.indices != pending[:, None])
            kept = xp.flatnonzero(is_edge)
            sources = pending.take(kept // is_edge.shape[1])
            parts.append((sources, neighbors.indices.take(kept), neighbors.distances.take(kept)))
            pending = pending[is_incomplete]
            if not len(pending):
                break
            count = min(3 * count, len(indexed_points))
            self._require_edge_memory(indexed_points, len(pending) * count / 3)
            neighbors = indexed_points.query_positions(pending, count)
        sources, targets, lengths = (xp.concatenate(part) for part in zip(*parts, strict=True))
        order = Groups.from_labels(sources, len(indexed_points)).indices
        return Edges(
            indexed_points,
            neighborhoods,
            *(array.take(order) for array in (sources, targets, lengths)),
        )


def _to_working_length(distance: float, frame: CoordinateTransform) -> float:
    length = math.sqrt(2 * distance) if frame.metric == "cosine" else distance
    return min(length / frame.scale, float(np.finfo(np.float32).max) / 2)


def _estimate_edges(indexed_points: IndexedPoints, radius: float, seed: int) -> float:
    if indexed_points.node_distances is None:  # Sparse distances bound the number of edges.
        return 0.0
    rng = np.random.default_rng(seed)
    probes: Ints = rng.integers(len(indexed_points), size=min(_N_PROBES, len(indexed_points)))
    others: Ints = rng.integers(len(indexed_points), size=min(_MAX_PROBED, len(indexed_points)))
    is_near = to_host(indexed_points.node_distances.compute_distances(probes, others)) <= radius
    return float((is_near & (probes[:, None] != others)).mean()) * len(indexed_points) ** 2
