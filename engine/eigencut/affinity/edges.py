"""Directed edges with their lengths, which a graph builder selects and then weights."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from eigencut.affinity.indexed_points import IndexedPoints
from eigencut.affinity.local import compute_local_scales
from eigencut.graph.graph import Graph
from eigencut.graph.symmetrize import symmetrize_neighbors
from eigencut.input.points import CoordinateTransform
from eigencut.kernels.backend import Floats, Ints, get_namespace, map_row_blocks
from eigencut.kernels.groups import Groups
from eigencut.kernels.neighborhoods import compute_jaccard_indices, compute_path_lengths
from eigencut.neighbors import Neighbors

NEIGHBORHOOD_SIZE = (
    10  # A point's neighborhood, in a graph that is not built from a number of neighbors.
)
_GEODESIC_NEIGHBORS = 7  # Enough to connect a surface, and too few to shortcut it.
_MIN_LENGTH = 1e-30  # A graph holds no edge of weight zero.


@dataclass(frozen=True, eq=False)
class Edges:
    """The three arrays broadcast against each other, and are ordered by source."""

    indexed_points: IndexedPoints
    neighborhoods: Neighbors
    sources: Ints
    targets: Ints
    lengths: Floats  # in working units; infinite where there is no edge

    def _flatten_endpoints(self, endpoints: Ints) -> Ints:
        xp = get_namespace(endpoints)
        return xp.ascontiguousarray(xp.broadcast_to(endpoints, self.lengths.shape)).ravel()

    @cached_property
    def scales(self) -> Floats:
        """(n_points,) each point's local scale σ_i, in working units."""
        return compute_local_scales(self.neighborhoods.distances)

    def compute_local_weights(self) -> Floats:
        """Return exp(-d² / (σ_i σ_j))."""
        with np.errstate(over="ignore"):  # Such a weight is zero.
            exponents = self.lengths / -self.scales.take(self.sources)
            exponents *= self.lengths / self.scales.take(self.targets)
        return get_namespace(exponents).exp(exponents, out=exponents)

    def compute_shared_neighbors(self) -> Floats:
        """Return the Jaccard index of the neighborhoods at the two ends, each with its center."""
        xp, neighborhoods = get_namespace(self.lengths), self.neighborhoods
        centers = xp.arange(len(self.indexed_points), dtype=np.int32)[:, None]
        others = xp.where(neighborhoods.distances < np.inf, neighborhoods.indices, np.int32(-1))
        sets = xp.concatenate([centers, others], axis=1)
        jaccards = compute_jaccard_indices(
            self._flatten_endpoints(self.sources), self._flatten_endpoints(self.targets), sets
        )
        return jaccards.reshape(self.lengths.shape)

    def compute_geodesics(self) -> Floats:
        """Return the length of the shortest path between the two ends, in the kNN graph."""
        xp, steps = (
            get_namespace(self.lengths),
            self.neighborhoods.distances[:, :_GEODESIC_NEIGHBORS],
        )
        steps = xp.where(steps < np.inf, xp.maximum(steps, _MIN_LENGTH), 0)
        paths = symmetrize_neighbors(
            self.neighborhoods.indices[:, :_GEODESIC_NEIGHBORS], steps, "max"
        )
        is_edge = self.lengths < np.inf
        sources = self._flatten_endpoints(self.sources)[is_edge.ravel()]
        indptr = xp.searchsorted(sources, xp.arange(len(self.indexed_points) + 1, dtype=np.int32))
        geodesics = xp.full(self.lengths.shape, np.inf)
        targets = self._flatten_endpoints(self.targets)[is_edge.ravel()]
        geodesics[is_edge] = compute_path_lengths(paths.rows, indptr, targets)
        return geodesics

    def compute_cosines(self) -> Floats:
        """Return the cosine of the angle between the rows of X at the two ends."""
        frame, xp = self.indexed_points.index.frame, get_namespace(self.lengths)
        lengths = xp.where(self.lengths < np.inf, self.lengths, 0).astype(np.float64)
        if frame.metric == "cosine":
            return 1 - frame.to_metric(lengths)
        if frame.metric != "euclidean":
            raise ValueError(
                f'Cosine weights need metric="cosine" or "euclidean", not {frame.metric!r}.'
            )
        norms = _compute_norms(self.indexed_points)
        source_norms, target_norms = norms[self.sources], norms[self.targets]
        products = (
            2 * source_norms * target_norms
        )  # The law of cosines. A row of zeros has cosine 0.
        cosines = 1 - (lengths**2 - (source_norms - target_norms) ** 2) / xp.where(
            products > 0, products, 1.0
        )
        return xp.where(products > 0, xp.clip(cosines, -1, 1), 0.0)

    def build_symmetric_graph(self, weights: Floats) -> Graph:
        """Return the graph in which each pair has the weight of the edge from its lower index."""
        xp = get_namespace(weights)
        kept = xp.flatnonzero((weights > 0) & (self.sources < self.targets))
        lower, upper = (
            self._flatten_endpoints(self.sources)[kept],
            self._flatten_endpoints(self.targets)[kept],
        )
        rows = Groups.from_labels(xp.concatenate([lower, upper]), len(self.indexed_points))
        return Graph.from_rows(
            rows.indptr.astype(np.int64),
            xp.concatenate([upper, lower])[rows.indices],
            xp.tile(weights.ravel()[kept], 2)[rows.indices],
        )


def _compute_norms(indexed_points: IndexedPoints) -> Floats:
    """Return each point's distance from the user's origin, in working units."""
    points, xp = indexed_points.points, get_namespace(indexed_points.sizes)
    unshifted = replace(points, frame=CoordinateTransform(dtype=np.float64))

    def compute_squared_norms(rows: slice) -> Floats:
        return ((unshifted.take(rows) / points.frame.scale) ** 2).sum(axis=1)

    blocks = map_row_blocks(
        points.device, compute_squared_norms, len(points), 16 * points.n_features
    )
    return xp.sqrt(xp.concatenate(list(blocks)))[indexed_points.index.order]
