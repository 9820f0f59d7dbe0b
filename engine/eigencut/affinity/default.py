"""The graph behind `affinity="auto"`."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from eigencut.affinity.dithering import dither_rounded_columns
from eigencut.affinity.indexed_points import IndexedPoints, index_points
from eigencut.affinity.local import (
    compute_local_scales,
    compute_local_weights,
    compute_size_factors,
    estimate_intrinsic_dimension,
    select_core_distances,
)
from eigencut.affinity.neighbor_gaps import count_inner_neighbors
from eigencut.affinity.reduction import BuildConfig, GraphBuilder, GraphSummary, Reduction
from eigencut.graph.symmetrize import symmetrize_neighbors
from eigencut.input.points import EUCLIDEAN_METRICS
from eigencut.kernels.backend import Array, Floats, get_namespace
from eigencut.neighbors import Index, Neighbors
from eigencut.utils.progress import time_stage

_DIMENSIONS, _NEIGHBORS = (1.0, 2.0, 2.5, 3.3, 6.0), (15, 15, 25, 40)
# Along a sparse curve, many neighbors reach across to the next curve. Along a long one, few
# neighbors fail to bridge the gaps that chance leaves.
_NEIGHBORS_ON_CURVE, _CURVE_POINTS_PER_NEIGHBOR = 6, 150
_NEIGHBORS_ON_LINE = 30  # With one feature there is no next curve, and no way round a gap.
# More neighbors steady the weight of a cut. With many points it is steady anyway.
_ENOUGH_EDGES, _NEIGHBORS_AT_SCALE = 500_000, 10
_MIN_NEIGHBORS = 5
_MAX_CURVE_DIMENSION = 1.5


@dataclass(frozen=True, kw_only=True)
class DefaultGraph(GraphBuilder):
    """Locally scaled nearest neighbors of the distinct rows."""

    n_neighbors: int | None = None

    def build_graph(self, X: Array, sample_weight: Floats | None, config: BuildConfig) -> Reduction:
        indexed_points = index_points(X, sample_weight, config, merge_copies=True, denoise=True)
        n_points, n_features = len(indexed_points), indexed_points.points.n_features
        projection = indexed_points.projection
        is_line = (len(projection.basis) if projection else n_features) <= 1

        def count_neighbors(dimension: float) -> int:
            return self.n_neighbors or _choose_n_neighbors(n_points, dimension, is_line=is_line)

        indexed_points, neighbors = _search_dithered(
            indexed_points, count_neighbors(n_features), config
        )
        with time_stage("graph"):
            inner_counts = count_inner_neighbors(neighbors.distances)
            dimension = min(
                estimate_intrinsic_dimension(neighbors.distances, inner_counts), n_features
            )
        if count_neighbors(dimension) > count_neighbors(n_features):  # a long curve
            neighbors, inner_counts = (
                indexed_points.find_neighbors(count_neighbors(dimension)),
                None,
            )
        with time_stage("graph"):
            indices, distances = (
                get_namespace(table).ascontiguousarray(table[:, : count_neighbors(dimension)])
                for table in (neighbors.indices, neighbors.distances)
            )
            spacings = compute_local_scales(distances, inner_counts)
            weights = compute_local_weights(indices, distances, spacings, dimension)
            if (sizes := indexed_points.relative_sizes) is not None:
                weights *= compute_size_factors(indices, sizes)
            graph = symmetrize_neighbors(indices, weights)
        description = f"{weights.shape[1]} neighbours in about {dimension:.1f} dimensions"
        description = ", ".join([description, *indexed_points.applied_steps])
        summary = GraphSummary(
            graph=description,
            search=neighbors.search,
            recall=neighbors.recall,
            n_neighbors=weights.shape[1],
        )
        return indexed_points.build_reduction(
            graph,
            summary,
            dimension=dimension,
            # Spherical clusters are far from having as few dimensions as this.
            coordinates=None if dimension**2 < n_features else indexed_points.coordinates,
            core_distances=select_core_distances(neighbors.distances),
        )


def _search_dithered(
    indexed_points: IndexedPoints, n_neighbors: int, config: BuildConfig
) -> tuple[IndexedPoints, Neighbors]:
    """Return the points and their neighbors, after dithering any column that confines those."""
    neighbors = indexed_points.find_neighbors(n_neighbors)
    if config.metric != "euclidean" or indexed_points.points.is_sparse:
        return indexed_points, neighbors
    with time_stage("graph"):
        rng = np.random.default_rng(config.seed)
        dithered = dither_rounded_columns(
            indexed_points.index, neighbors, indexed_points.sizes, rng
        )
    if dithered is None:
        return indexed_points, neighbors
    indexed_points = indexed_points.displace_points(dithered, config)
    return indexed_points, indexed_points.find_neighbors(n_neighbors)


def make_selection_builder(
    indexed_points: IndexedPoints,
) -> Callable[[BuildConfig], Reduction] | None:
    """Return what builds the default graph of the same points, if they have coordinates.

    Clusters are separated by a dip in density, which other weights blur or ignore.
    """
    if indexed_points.index.frame.metric == "precomputed":
        return None
    return partial(build_graph_from_index, indexed_points.index, indexed_points.sizes)


def build_graph_from_index(index: Index, sizes: Floats, config: BuildConfig) -> Reduction:
    metric = "euclidean" if config.metric in EUCLIDEAN_METRICS else config.metric
    config = replace(config, metric=metric, n_clusters=None)
    return DefaultGraph().build_graph(index.take(slice(None)), sizes, config)


def _choose_n_neighbors(n_points: int, dimension: float, *, is_line: bool) -> int:
    """Return the length of the neighbor lists, which does not depend on the number of clusters."""
    on_curve = min(max(n_points / _CURVE_POINTS_PER_NEIGHBOR, _NEIGHBORS_ON_CURVE), _NEIGHBORS[0])
    count = round(float(np.interp(dimension, _DIMENSIONS, (on_curve, *_NEIGHBORS))))
    count = min(count, max(_ENOUGH_EDGES // n_points, _NEIGHBORS_AT_SCALE))
    # Among random points on a curve, a gap outspans the next m with probability 2^-m.
    if dimension < _MAX_CURVE_DIMENSION:
        count = max(count, int(math.log2(n_points)))
    if is_line:
        count = _NEIGHBORS_ON_LINE
    least = max(min(_MIN_NEIGHBORS, n_points // 3), 1)
    return max(min(count, math.isqrt(n_points)), least)
