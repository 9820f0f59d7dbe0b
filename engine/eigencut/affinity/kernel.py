"""Kernels, and the graphs that join points by one: all pairs, or only neighbors."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.metrics.pairwise import pairwise_kernels

from eigencut.affinity.default import make_selection_builder
from eigencut.affinity.indexed_points import IndexedPoints, index_points
from eigencut.affinity.precomputed import convert_affinity_to_graph
from eigencut.affinity.reduction import BuildConfig, GraphBuilder, GraphSummary, Reduction
from eigencut.graph.symmetrize import symmetrize_neighbors
from eigencut.input.points import EUCLIDEAN_METRICS, CoordinateTransform
from eigencut.kernels.arithmetic import ceil_div
from eigencut.kernels.backend import (
    Array,
    Device,
    Floats,
    Matrix,
    get_device,
    get_namespace,
    map_row_blocks,
    to_device_like,
    to_host,
)
from eigencut.kernels.exponential import compute_clipped_exp
from eigencut.neighbors import build_index
from eigencut.streaming.array_source import ArraySource
from eigencut.streaming.sampling import draw_sample
from eigencut.utils.memory import require_memory
from eigencut.utils.progress import time_stage

BYTES_PER_PAIR = 36  # At the peak, while the dense matrix becomes a graph.
N_KEPT = 15  # neighbors, where the kernel is truncated
_CLIPPED_NOTE = "The kernel is negative for some pairs, which count as unrelated."
_BANDWIDTH_SAMPLE = 1000  # As many as the usual landmarks, which can then resolve the kernel.
_SAMPLE_PER_CLUSTER = 20
_BANDWIDTH_RANK = 7  # Lower for fewer rows, where the 7th is often in another cluster.
_MIN_VARIANCE_RATIO = (
    0.3  # of that neighbor's squared distance: landmarks resolve nothing narrower.
)
_WIDENING = 1.2
_MIN_DEGREE_RATIO = 0.3  # Degrees are uniform if 90% reach this fraction of the mean.
_MAX_GAMMA = 1e100  # in working coordinates
_N_PROBES = 32  # Rows whose whole kernel is summed, to see what truncation drops.


@dataclass(frozen=True, eq=False)
class Gaussian:
    """exp(-gamma · |x - y|²) from working coordinates x to fixed points y."""

    gamma: float
    factors: Floats  # (n_features, n_points) 2 · gamma · y
    offsets: Floats  # (n_points,) -gamma · |y|²

    @classmethod
    def from_points(cls, points: Floats, gamma: float) -> "Gaussian":
        points = points.astype(np.float64)
        return cls(gamma, (2 * gamma * points).T, -gamma * _sum_row_squares(points))

    def to_device(self, device: Device) -> "Gaussian":
        return Gaussian(self.gamma, device.put(self.factors), device.put(self.offsets))

    def __call__(self, points: Floats) -> Floats:
        points = points.astype(np.float64)
        exponents: Matrix = points @ self.factors
        exponents = exponents.toarray(order="C") if sparse.issparse(exponents) else exponents
        exponents += self.offsets
        exponents -= self.gamma * _sum_row_squares(points)[:, None]
        return compute_clipped_exp(exponents)


def _sum_row_squares(points: Floats) -> Floats:
    return (points * points).sum(axis=1)  # Unlike `compute_squared_norms`, this takes sparse rows.


def compute_working_gamma(
    gamma: float | None,
    frame: CoordinateTransform,
    X: Array,
    weights: Floats | None,
    config: BuildConfig,
) -> float:
    """Return the user's `gamma`, or else one chosen from `X`, in the coordinates of `frame`."""
    if gamma is not None:
        return min(float(gamma) * frame.scale * frame.scale, _MAX_GAMMA)
    return min(frame.scale / choose_bandwidth(X, weights, config), math.sqrt(_MAX_GAMMA)) ** 2


def choose_bandwidth(X: Array, weights: Floats | None, config: BuildConfig) -> float:
    """Return gamma^-½, at which the kernel decays by e from a point's 1st to its 7th neighbor.

    Neighbors are counted in a sample of fixed size, so the kernel keeps its width as rows are
    added. The 1st is subtracted because in many dimensions most of any distance is noise. Where
    that gives a few points most of the volume, the kernel widens, at most to the 7th neighbor.
    """
    n_rows = max(_BANDWIDTH_SAMPLE, _SAMPLE_PER_CLUSTER * (config.n_clusters or 0))
    source = ArraySource.from_array(X, weights)
    sample = draw_sample(source, config.metric, n_rows, n_rows // 10, config.seed)
    if len(sample) == 1:
        return sample.points.frame.scale
    rank = max(round(_BANDWIDTH_RANK * math.sqrt(min(len(sample) / _BANDWIDTH_SAMPLE, 1))), 3)
    neighbors = build_index(sample.points, "exact").neighbors(min(4 * rank, len(sample) - 1))
    squared_distances = to_host(neighbors.distances).astype(np.float64) ** 2
    at_rank = squared_distances[:, :rank][:, -1]
    max_variance = float(np.median(at_rank)) or 1.0
    variance = max(
        float(np.median(at_rank - squared_distances[:, 0])), _MIN_VARIANCE_RATIO * max_variance
    )
    while variance < max_variance and not _has_uniform_degrees(
        np.exp(-squared_distances / variance).sum(axis=1)
    ):
        variance = min(_WIDENING * variance, max_variance)
    return sample.points.frame.scale * math.sqrt(variance)


def _has_uniform_degrees(degrees: Floats) -> bool:
    return bool(np.quantile(degrees, 0.1) >= _MIN_DEGREE_RATIO * degrees.mean())


def describe_gaussian(gamma: float, frame: CoordinateTransform) -> GraphSummary:
    """Return the summary of a Gaussian kernel whose `gamma` is in working coordinates."""
    gamma = gamma / frame.scale / frame.scale
    return GraphSummary(graph=f"rbf, gamma={gamma:.6g}", gamma=gamma)


@dataclass(frozen=True, kw_only=True)
class KernelGraph(GraphBuilder):
    """Join all pairs by one of scikit-learn's kernels, or by a function of two rows."""

    kernel: Any = "rbf"
    gamma: float | None = None
    parameters: Mapping[str, Any] = field(default_factory=dict)

    def is_gaussian(self, metric: object) -> bool:
        return self.kernel == "rbf" and metric in EUCLIDEAN_METRICS

    @property
    def description(self) -> str:
        return f"{getattr(self.kernel, '__name__', self.kernel)} kernel"

    def compute_kernel(self, rows: Array, others: Array | None = None) -> Floats:
        """Return scikit-learn's values for the user's own rows. It computes them on the host."""
        pair = [to_host(side).astype(np.float64) for side in (rows, others) if side is not None]
        entries = [side.data if sparse.issparse(side) else side for side in pair]
        if not (callable(self.kernel) or all(np.isfinite(each).all() for each in entries)):
            raise ValueError(
                f"The {self.description} is computed from the columns of X, which hold NaN or "
                "infinity. For a Gaussian of the metric's distances, use affinity=FullGraph()."
            )
        gamma = {} if self.gamma is None or callable(self.kernel) else {"gamma": self.gamma}
        values = pairwise_kernels(
            *pair, metric=self.kernel, filter_params=True, **gamma, **self.parameters
        )
        if not np.isfinite(values).all():
            raise ValueError(f"The {self.description} gives NaN or infinity. Rescale X.")
        return to_device_like(rows, values)

    def build_graph(self, X: Array, sample_weight: Floats | None, config: BuildConfig) -> Reduction:
        n_rows = X.shape[0]
        remedy = 'Use method="nystrom", method="anchor" or the default affinity.'
        description = f"A dense graph of {n_rows:,} rows"
        require_memory(get_device(X), BYTES_PER_PAIR * n_rows**2, description, remedy)
        indexed_points = index_points(X, sample_weight, config, merge_copies=False)
        frame = indexed_points.index.frame
        with time_stage("graph"):
            if self.is_gaussian(frame.metric):
                gamma = compute_working_gamma(self.gamma, frame, X, sample_weight, config)
                points = indexed_points.index.take(slice(None))
                affinity = Gaussian.from_points(points, gamma)(points)
                summary = describe_gaussian(gamma, frame)
            else:
                affinity, summary = self._compute_clipped_kernel(X, indexed_points)
            graph, unit = convert_affinity_to_graph(affinity, indexed_points.relative_sizes)
        selection_builder = (
            make_selection_builder(indexed_points)
            if self.is_gaussian(frame.metric) and not self.gamma
            else None
        )
        return indexed_points.build_reduction(
            graph, summary, unit=unit, is_dense=True, selection_builder=selection_builder
        )

    def _compute_clipped_kernel(
        self, X: Array, indexed_points: IndexedPoints
    ) -> tuple[Floats, GraphSummary]:
        xp = get_namespace(indexed_points.sizes)
        rows = (
            xp.arange(X.shape[0])
            if indexed_points.included is None
            else xp.flatnonzero(indexed_points.included)
        )
        affinity = self.compute_kernel(X[rows[indexed_points.index.order]])
        notes = self.check_negative_values(affinity)
        return xp.maximum(affinity, 0, out=affinity), GraphSummary(
            graph=self.description, notes=notes, gamma=self.gamma
        )

    def check_negative_values(self, values: Floats) -> tuple[str, ...]:
        """Return a note if clipping changes these kernel values; raise if none is positive."""
        if not values.min() < 0:
            return ()
        if not values.max() > 0:
            raise ValueError(
                f"Negative values in data: the {self.description} is never positive, so it is no "
                'affinity. Use one that is, such as "rbf" or "chi2".'
            )
        return (_CLIPPED_NOTE,)


@dataclass(frozen=True, kw_only=True)
class TruncatedGraph(GraphBuilder):
    """The Gaussian kernel, kept only between nearest neighbors."""

    gamma: float | None = None
    n_neighbors: int = N_KEPT

    def build_graph(self, X: Array, sample_weight: Floats | None, config: BuildConfig) -> Reduction:
        indexed_points = index_points(X, sample_weight, config, merge_copies=True)
        neighbors, frame = (
            indexed_points.find_neighbors(self.n_neighbors),
            indexed_points.index.frame,
        )
        with time_stage("graph"):
            xp = get_namespace(neighbors.distances)
            gamma = compute_working_gamma(self.gamma, frame, X, sample_weight, config)
            squared_distances = xp.minimum(neighbors.distances, 1e18) ** 2
            min_squared_distance = float(squared_distances.min())
            squared_distances -= (
                min_squared_distance  # The strongest edge gets weight 1, or all could underflow.
            )
            weights = xp.exp(-xp.minimum(squared_distances, 80 / gamma) * min(gamma, 1e37))
            if (sizes := indexed_points.relative_sizes) is not None:
                weights *= sizes[:, None] * sizes[neighbors.indices]
            graph = symmetrize_neighbors(neighbors.indices, weights, "max")
            summary = replace(
                describe_gaussian(gamma, frame),
                n_neighbors=weights.shape[1],
                search=neighbors.search,
                recall=neighbors.recall,
                approximation=f"only {weights.shape[1]} neighbors; fraction of the kernel dropped",
                approximation_error=_estimate_dropped_fraction(
                    indexed_points, gamma, weights.shape[1]
                ),
                method="sparse",
            )
        selection_builder = None if self.gamma else make_selection_builder(indexed_points)
        return indexed_points.build_reduction(
            graph,
            summary,
            unit=math.exp(-gamma * min_squared_distance),
            selection_builder=selection_builder,
        )


def _estimate_dropped_fraction(indexed_points: IndexedPoints, gamma: float, n_kept: int) -> float:
    index, device = indexed_points.index, get_device(indexed_points.sizes)
    probes = device.xp.arange(0, len(index), ceil_div(len(index), _N_PROBES))
    kernel = Gaussian.from_points(index.take(probes), gamma)

    def sum_block(rows: slice) -> Floats:
        others = device.xp.arange(rows.start, rows.stop)[:, None] != probes
        return (kernel(index.take(rows)) * others).sum()

    row_bytes = 8 * (_N_PROBES + index.take(probes).size // len(probes))
    total = float(sum(map_row_blocks(device, sum_block, len(index), row_bytes)))
    nearest = index.search_from(index.take(probes), min(n_kept + 1, len(index))).distances
    kept = np.exp(-gamma * to_host(nearest)[:, 1:].astype(np.float64) ** 2).sum()
    return max(1 - float(kept) / total, 0.0) if total else 0.0
