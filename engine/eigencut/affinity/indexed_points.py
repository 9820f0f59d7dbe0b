"""The rows of X as weighted points with a neighbor index, the input of graph builders."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse

from eigencut.affinity.denoising import fit_signal_projection
from eigencut.affinity.local import compute_local_scales
from eigencut.affinity.reduction import BuildConfig, GraphSummary, InterpolationWeights
from eigencut.affinity.rows import RowReduction
from eigencut.affinity.signal_projection import SignalProjection
from eigencut.graph.distances import compute_diagonal_distances
from eigencut.graph.graph import Graph
from eigencut.input.duplicates import Duplicates, find_duplicates
from eigencut.input.near_duplicates import find_near_duplicates
from eigencut.input.points import (
    EUCLIDEAN_METRICS,
    CoordinateTransform,
    Points,
    fit_coordinate_transform,
)
from eigencut.input.validation import check_not_negative, check_not_similarities, check_square
from eigencut.kernels.arithmetic import ceil_div
from eigencut.kernels.backend import (
    Array,
    Bools,
    Device,
    Floats,
    Ints,
    Matrix,
    get_device,
    get_namespace,
    map_row_blocks,
    to_device_like,
    to_host,
)
from eigencut.kernels.groups import sum_by_label
from eigencut.neighbors import Index, Neighbors, build_index
from eigencut.neighbors.metric_distances import MANHATTAN_METRICS
from eigencut.utils.progress import time_stage

_N_INTERPOLATION_NODES = 10  # A new row is tied to this many points.
_WEIGHT_SHARPNESS = 4.0  # A vote is more often right if ties fall off faster than edges do.
_MAX_EXPONENT = 25.0  # The nearest point always keeps a tie.
_RESIDUAL_DEVIATIONS = 4.0  # The norm of noise in d dimensions varies by at least 1 / √(2d).
_TRANSFORM_ROWS = 256  # enough to find the centre and the size of the data
# Fewer groups of near-duplicates are separate clusters either way, and may have inner structure.
_MIN_MERGED_POINTS = 8
# With few rows for each feature, a projection misses the axes of small clusters, which a mixture
# model finds in the unprojected rows. These take up to 32 MB.
_MAX_UNPROJECTED_ENTRIES = 2**23


@dataclass(frozen=True, eq=False)
class IndexDistances:
    """The `NodeDistances` of nodes that are the positions of an index."""

    index: Index

    def compute_distances(self, nodes: Ints, others: Ints) -> Floats:
        return self.index.compute_distances(nodes, others)

    def compute_paired_distances(self, nodes: Ints, others: Ints) -> Floats:
        is_manhattan = self.index.frame.metric in MANHATTAN_METRICS
        if not is_manhattan and self.index.frame.metric not in EUCLIDEAN_METRICS:
            return compute_diagonal_distances(self, nodes, others)
        pairs = to_device_like(self.index.order, np.stack([nodes, others]))

        def measure_block(rows: slice) -> Floats:
            offsets: Matrix = self.index.take(pairs[0, rows]) - self.index.take(pairs[1, rows])
            if is_manhattan:
                return abs(offsets).sum(axis=1).ravel()
            squares = offsets.multiply(offsets) if sparse.issparse(offsets) else offsets * offsets
            return np.sqrt(to_host(squares.sum(axis=1)).ravel())

        row: Matrix = self.index.take(slice(1))
        row_bytes = 16 * (row.nnz if sparse.issparse(row) else row.shape[1])
        blocks = map_row_blocks(get_device(pairs), measure_block, len(nodes), row_bytes)
        return np.concatenate([np.empty(0), *blocks])


@dataclass(frozen=True, eq=False)
class MatrixDistances(IndexDistances):
    """The `NodeDistances` of points that are known only by all their distances."""

    matrix: Floats  # (n_points, n_points) float32, on the host

    def compute_distances(self, nodes: Ints, others: Ints) -> Floats:
        return self.matrix[np.ix_(nodes, others)].astype(np.float64).clip(0, self._max_distance)

    @cached_property
    def _max_distance(self) -> float:
        """A finite replacement for the infinite distance of a pair without an edge."""
        return 2 * float(self.matrix.max(initial=0, where=self.matrix < np.inf)) or 1.0


@dataclass(frozen=True, eq=False)
class NeighborInterpolator:
    """Tie new rows to their nearest points; a row that equals a point, to that one alone."""

    index: Index
    scales: Floats | None  # (n_points,) each point's spacing, if neighbors were searched
    n_scale_neighbors: int = _N_INTERPOLATION_NODES  # the neighbors from which `scales` came
    projection: SignalProjection | None = None  # from rows to the points that `index` was given
    node_indices: Ints | None = None  # (n_points,) the node at each position, unless they are equal

    has_distances: ClassVar[bool] = True

    def to_points(self, X: Array) -> Points:
        """Return new rows as points that `index` can query."""
        return Points(self.projection.project_rows(X) if self.projection else X, self.index.frame)

    def to_device(self, device: Device) -> Self:
        return replace(
            self,
            index=self.index.to_device(device),
            scales=None if self.scales is None else device.put(self.scales),
            projection=self.projection and self.projection.to_device(device),
            node_indices=None if self.node_indices is None else device.put(self.node_indices),
        )

    def __call__(self, X: Array) -> InterpolationWeights:
        result = self.index.query(self.to_points(X), min(_N_INTERPOLATION_NODES, len(self.index)))
        xp = get_namespace(result.distances)
        lengths = xp.minimum(result.distances, np.finfo(np.float32).max).astype(np.float64)
        strengths = lengths[:, :1] / xp.maximum(lengths, 1e-300)
        if self.scales is not None:  # Without this, dense clusters draw in their neighbors' rows.
            ratios = lengths / compute_local_scales(result.distances)[:, None]
            ratios *= lengths / self.scales[result.indices]
            ratios -= ratios.min(axis=1, keepdims=True)
            strengths *= xp.exp(-xp.minimum(_WEIGHT_SHARPNESS * ratios, _MAX_EXPONENT))
        nodes = result.indices if self.node_indices is None else self.node_indices[result.indices]
        radii = self._compute_radii(result)
        if self.projection:
            radii = self._add_residuals(radii, X[:, -1])
        return InterpolationWeights.from_strengths(nodes, strengths, radii)

    @cached_property
    def _max_typical_residual(self) -> float:
        sample = self.index.take(slice(None, None, ceil_div(len(self.index), _TRANSFORM_ROWS)))
        residuals = to_host(self.index.frame.apply_inverse(sample)[:, -1])
        assert self.projection
        n_axes, n_features = self.projection.basis.shape
        median, upper = np.quantile(residuals, [0.5, 0.84])  # one standard deviation apart
        deviation = max(median / (2 * (n_features - n_axes)) ** 0.5, upper - median)
        return float(median + _RESIDUAL_DEVIATIONS * deviation)

    def _add_residuals(self, radii: Floats, residuals: Floats) -> Floats:
        """Add the distance that the projection removes between two rows of large `residuals`.

        Without it, unrelated rows form a dense group, as they have no signal and similar norms.
        """
        assert self.projection
        xp, projection = get_namespace(radii), self.projection
        unit = float(projection.axis_scales[-1] * xp.median(projection.column_scales))
        excess = (residuals.astype(np.float64) ** 2 - self._max_typical_residual**2).clip(0)
        added = 2 * excess / (unit * self.index.frame.scale) ** 2
        return xp.sqrt(radii.astype(np.float64) ** 2 + added)

    def _compute_radii(self, result: Neighbors) -> Floats:
        """Return each row's local scale. A row that equals a point is not its own neighbor."""
        xp, distances = get_namespace(result.distances), result.distances
        n_columns = min(self.n_scale_neighbors, max(len(self.index) - 1, 1))
        if self.scales is not None:
            own_radii = self.scales[result.indices[:, 0]]
        else:
            own_radii = compute_local_scales(
                xp.concatenate([distances[:, 1:], distances[:, -1:]], axis=1)[:, :n_columns]
            )
        return xp.where(
            distances[:, 0] == 0, own_radii, compute_local_scales(distances[:, :n_columns])
        )

    def compute_node_radii(self, graph: Graph, sizes: Floats, unit: float) -> Floats:
        if self.scales is not None:
            radii, frame = self.scales, self.index.frame
            if self.projection:
                assert frame.offset is not None
                working_residuals = self.index.take(slice(None))[:, -1].astype(np.float64)
                radii = self._add_residuals(
                    radii, working_residuals * frame.scale + frame.offset[-1]
                )
            return (
                radii
                if self.node_indices is None
                else radii[_invert_permutation(self.node_indices)]
            )
        if len(self.index) == 1:
            return get_namespace(sizes).ones(1, np.float32)
        n_neighbors = min(self.n_scale_neighbors, len(self.index) - 1)
        return compute_local_scales(self.index.neighbors(n_neighbors).distances)


@dataclass(frozen=True, eq=False)
class IndexedPoints:
    """Points that are the nodes of a graph to come, numbered by their position in `index`."""

    index: Index
    points: Points  # as they were given to `index`; a view of X, which no reduction keeps
    sizes: Floats  # (n_points,) float64 sample weight
    node_of_row: Ints
    included: Bools | None
    representatives: Ints | None
    n_distinct: int
    is_weighted: bool
    applied_steps: tuple[str, ...] = ()  # how the points differ from the rows, for the report
    projection: SignalProjection | None = None  # from the rows of X to `points`
    unprojected_rows: Floats | None = None  # by position, with isotropic noise; None if too large
    interpolator: NeighborInterpolator | None = None  # set if the points were displaced
    # The local scales of the first search and its number of columns, once there is one.
    _scales: list[tuple[Floats, int]] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.index)

    def find_neighbors(self, n_neighbors: int) -> Neighbors:
        """Return that many neighbors of each point, or all the other points if they are fewer."""
        if len(self) == 1 or n_neighbors == 0:
            xp, shape = get_namespace(self.sizes), (len(self), 1)
            return Neighbors(
                xp.zeros(shape, np.int32), xp.full(shape, np.inf, np.float32), 1.0, "none"
            )
        with time_stage("neighbours"):
            result = self.index.neighbors(min(n_neighbors, len(self) - 1))
            if not self._scales:
                nearest = result.distances[:, :_N_INTERPOLATION_NODES]
                self._scales.append((compute_local_scales(nearest), nearest.shape[1]))
        return result

    def query_positions(self, positions: Ints, count: int) -> Neighbors:
        """Return the nearest points of some of the points, themselves included."""
        return self.index.query(self.points.select_subset(self.index.order[positions]), count)

    def displace_points(self, coordinates: Floats, config: BuildConfig) -> "IndexedPoints":
        """Return the merged points at other working `coordinates`, which are ordered by position.

        New rows are still interpolated from the original coordinates.
        """
        points = Points(coordinates, CoordinateTransform(dtype=coordinates.dtype))
        with time_stage("neighbours"):
            index = build_index(points, config.search, config.seed)
        nodes = _invert_permutation(index.order)
        return replace(
            self,
            index=index,
            points=points,
            sizes=self.sizes[index.order],
            node_of_row=nodes[self.node_of_row],
            unprojected_rows=None,
            interpolator=replace(self._make_interpolator(), node_indices=nodes),
            applied_steps=(*self.applied_steps, "rounded columns dithered"),
            _scales=[],
        )

    def _make_interpolator(self) -> NeighborInterpolator:
        scales, n_columns = next(iter(self._scales), (None, _N_INTERPOLATION_NODES))
        return NeighborInterpolator(self.index, scales, n_columns, self.projection)

    @cached_property
    def node_distances(self) -> IndexDistances | None:
        """None under sparse distances, which do not say how far apart most points are."""
        if self.index.frame.metric != "precomputed":
            return IndexDistances(self.index)
        if self.points.is_sparse:
            return None
        matrix, rows = to_host(self.points.source), self.points.rows
        matrix = matrix if rows is None else matrix[np.ix_(rows, rows)]
        return MatrixDistances(self.index, matrix.astype(np.float32))

    @property
    def coordinates(self) -> Floats | None:
        if self.unprojected_rows is not None:
            return self.unprojected_rows
        return get_index_coordinates(self.index, self.projection)

    @property
    def relative_sizes(self) -> Floats | None:
        """(n_points,) float32 sizes of mean 1, or None if all are equal."""
        return (self.sizes / self.sizes.mean()).astype(np.float32) if self.is_weighted else None

    def build_reduction(self, graph: Graph, summary: GraphSummary, **details: Any) -> RowReduction:
        return RowReduction(
            graph=graph,
            sizes=self.sizes,
            node_distances=self.node_distances,
            summary=summary,
            n_distinct=self.n_distinct,
            node_of_row=self.node_of_row,
            included=self.included,
            representatives=self.representatives,
            locate=self.interpolator or self._make_interpolator(),
            **details,
        )


def get_index_coordinates(index: Index, projection: SignalProjection | None) -> Floats | None:
    """Return a view of the dense Euclidean coordinates, without the norm of a residual."""
    if index.frame.metric not in EUCLIDEAN_METRICS or (projection and not len(projection.basis)):
        return None
    points = index.take(slice(None))
    return None if sparse.issparse(points) else points[:, : -1 if projection else None]


def index_points(
    X: Array,
    sample_weight: Floats | None,
    config: BuildConfig,
    *,
    merge_copies: bool,
    denoise: bool = False,
) -> IndexedPoints:
    """Index the rows of `X` that count, and say which point stands for each row.

    With `denoise`, near-duplicates count as copies, directions of pure noise are removed, and
    the search is rough in any noise that remains.
    """
    rng, steps = np.random.default_rng(config.seed), []
    with time_stage("input"):
        if config.metric == "precomputed":
            check_square(X, "metric")
            check_not_negative(X, "distances", 'For similarities, use affinity="precomputed".')
            check_not_similarities(X)
        everything = Points.of(X, config.metric)
        xp = everything.device.xp
        included = _find_included_rows(X, sample_weight, config.metric)
        points = (
            everything if included is None else everything.select_subset(xp.flatnonzero(included))
        )
        copies = None if config.metric == "precomputed" else find_duplicates(points)
        if near := _find_all_copies(points, copies, config, rng) if denoise else None:
            copies = near
            steps.append("near-duplicates merged")
        merged = copies if merge_copies else None
        points = _refit_transform(points.select_subset(merged.unique_indices) if merged else points)
        if projection := fit_signal_projection(points, rng) if denoise else None:
            everything = Points.of(projection.project_rows(X))
            points = _refit_transform(replace(everything, rows=points.rows))
            steps.append(f"projected onto {len(projection.basis)} signal axes")
    with time_stage("neighbours"):
        index = build_index(points, config.search, config.seed, is_rough=denoise)
    with time_stage("input"):
        unprojected_rows = None
        n_entries = math.inf if sparse.issparse(X) else len(index) * X.shape[1]
        if projection and n_entries <= _MAX_UNPROJECTED_ENTRIES:
            rows = index.order if points.rows is None else points.rows[index.order]
            unprojected_rows = projection.standardize_rows(X[rows])
        nodes = _invert_permutation(index.order)
        representatives = (
            nodes[copies.unique_indices[copies.inverse[index.order]]]
            if copies and not merged
            else None
        )
        nodes = nodes[merged.inverse] if merged else nodes
        is_weighted = sample_weight is not None or merged is not None
        sizes = xp.ones(len(everything)) if sample_weight is None else sample_weight
        sizes = sizes if included is None else sizes[included]
        sizes = sum_by_label(nodes, sizes, len(index)) if is_weighted else sizes
        node_of_row = (
            nodes if included is None else _assign_excluded_rows(nodes, included, everything, index)
        )
    n_distinct = len(copies.unique_indices) if copies else len(index)
    return IndexedPoints(
        index,
        points,
        sizes,
        node_of_row,
        included,
        representatives,
        n_distinct,
        is_weighted,
        tuple(steps),
        projection,
        unprojected_rows,
    )


def _find_all_copies(
    points: Points, copies: Duplicates | None, config: BuildConfig, rng: np.random.Generator
) -> Duplicates | None:
    """Return the groups of exact `copies` and near-duplicates, or None without the latter."""
    near = find_near_duplicates(
        points.select_subset(copies.unique_indices) if copies else points, rng
    )
    if near is None or len(near.unique_indices) < max(config.n_clusters or 0, _MIN_MERGED_POINTS):
        return None
    return copies.compose(near) if copies else near


def _invert_permutation(order: Ints) -> Ints:
    device = get_device(order)
    inverse = device.xp.empty(len(order), np.int32)

    def invert_block(rows: slice) -> None:
        inverse[order[rows]] = device.xp.arange(rows.start, rows.stop, dtype=np.int32)

    list(map_row_blocks(device, invert_block, len(order), 16))
    return inverse


def _refit_transform(points: Points) -> Points:
    """Fit the frame to the rows that count, so that copies and weights round alike."""
    if points.rows is None or points.is_sparse:
        return points
    sample = points.source[points.rows[:: ceil_div(len(points), _TRANSFORM_ROWS)]]
    return replace(points, frame=fit_coordinate_transform(sample, points.frame.metric))


def _find_included_rows(X: Array, sample_weight: Floats | None, metric: Any) -> Bools | None:
    """Leave out weightless rows, and rows of zeros, which have no direction."""
    included = None if sample_weight is None else sample_weight > 0
    if metric == "cosine":
        has_direction = (X != 0).sum(axis=1) > 0 if sparse.issparse(X) else X.any(axis=1)
        included = has_direction if included is None else included & has_direction
        if not included.any():
            raise ValueError(
                'All rows are all-zero, and metric="cosine" needs directions. Use "euclidean".'
            )
    return None if included is None or included.all() else included


def _assign_excluded_rows(nodes: Ints, included: Bools, everything: Points, index: Index) -> Ints:
    xp = get_namespace(nodes)
    node_of_row = xp.empty(len(included), np.int32)
    node_of_row[included] = nodes
    excluded = xp.flatnonzero(~included)
    node_of_row[excluded] = index.query(everything.select_subset(excluded), 1).indices[:, 0]
    return node_of_row
