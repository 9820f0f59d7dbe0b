"""The fitted rows of a landmark graph, and their interpolation weights."""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol, Self

import numpy as np

from eigencut.affinity.indexed_points import NeighborInterpolator
from eigencut.affinity.landmarks.cells import CoresetLabeler
from eigencut.affinity.landmarks.interpolation import Averager, Labeler, LandmarkInterpolator
from eigencut.affinity.landmarks.selection_sample import SelectionSample
from eigencut.affinity.local import estimate_intrinsic_dimension
from eigencut.affinity.reduction import (
    BuildConfig,
    InterpolationWeights,
    LabelVote,
    Reduction,
    RowFunction,
)
from eigencut.kernels.backend import CPU, Array, Device, Floats, Ints, get_device, split_row_blocks
from eigencut.kernels.groups import sum_by_label
from eigencut.streaming.array_source import ArraySource
from eigencut.streaming.chunk import sum_parts
from eigencut.streaming.source import DetachedSource, RowSource
from eigencut.utils.memory import require_memory

_LABEL_BYTES_PER_ROW = 24
_N_DIMENSION_NEIGHBORS = 10


@dataclass(frozen=True, eq=False)
class FittedRows:
    """Rows in memory store their interpolation weights; streamed rows recompute them each pass."""

    source: RowSource  # detached if `interpolation` is stored
    interpolation: InterpolationWeights | None = None
    sample_weight: Floats | None = None  # of the rows of `interpolation`
    # Labels are counted, renumbered by size and then returned: one pass serves all three.
    _label_cache: list[tuple[Ints, Ints]] = field(default_factory=list)

    def compute_labels(self, labeler: Labeler | CoresetLabeler) -> Ints:
        if self.interpolation is not None and isinstance(labeler, Labeler):
            return labeler.assign_labels(self.interpolation)
        if self._label_cache:
            node_labels, labels = self._label_cache.pop()
            if (mapping := _find_label_mapping(node_labels, labeler.node_labels)) is not None:
                for rows in split_row_blocks(CPU, len(labels), _LABEL_BYTES_PER_ROW):
                    labels[rows] = mapping[labels[rows]]
                return labels
        return self.source.map(labeler)

    def compute_means(self, averager: Averager) -> Floats:
        n_columns = averager.values.shape[1]
        if self.interpolation is None:
            return self.source.map(averager, n_columns)
        nodes = self.interpolation.nodes
        remedy = "Request fewer vectors, or transform fewer rows at a time."
        require_memory(get_device(nodes), 8 * len(nodes) * n_columns, "The embedding", remedy)
        return self.interpolation.average_values(averager.values)

    def compute_sizes(self, labeler: Labeler | CoresetLabeler, n_clusters: int) -> Floats | None:
        """Return None if labels are lazy, since counting them would take an extra pass."""
        if self.interpolation is not None:
            return _sum_cluster_sizes(self.compute_labels(labeler), self.sample_weight, n_clusters)
        if not self.source.is_readable:
            return None
        labels, weights = self.source.map(labeler), self.source.weights
        self._label_cache[:] = [(labeler.node_labels.copy(), labels)]
        return sum_parts(
            _sum_cluster_sizes(labels[rows], None if weights is None else weights[rows], n_clusters)
            for rows in split_row_blocks(CPU, len(labels), _LABEL_BYTES_PER_ROW)
        )

    def require_interpolation(self) -> InterpolationWeights:
        if self.interpolation is None:
            raise ValueError(
                "affinity_matrix_ is not formed for streamed data. Use embedding_, or fit rows "
                "that are in memory."
            )
        return self.interpolation


def _sum_cluster_sizes(labels: Ints, weights: Floats | None, n_clusters: int) -> Floats:
    keys = labels + np.int32(1)
    if weights is not None:
        return sum_by_label(keys, weights.astype(np.float64, copy=False), n_clusters + 1)[1:]
    indptr = get_device(keys).group_by(keys, n_clusters + 1)[0]
    return (indptr[2:] - indptr[1:-1]).astype(np.float64)


def _find_label_mapping(old: Ints, new: Ints) -> Ints | None:
    """Return the lookup table from `old` labels to `new` ones, if they are the same partition."""
    mapping = np.zeros(old.max() + 2, np.int32)  # The label -1 indexes the last entry.
    mapping[old] = new
    is_same = (mapping[old] == new).all() and len(np.unique(old)) == len(np.unique(new))
    return mapping if is_same else None


class BlockSummarizer(Protocol):
    """The function from a block of rows to its term of a sum over all rows."""

    def __call__(
        self, block: Array, interpolation: InterpolationWeights, weights: Floats
    ) -> Any: ...

    def to_device(self, device: Device) -> Self: ...


@dataclass(frozen=True, eq=False)
class _InterpolatingSummarizer:
    interpolator: LandmarkInterpolator
    summarize: BlockSummarizer

    def __call__(self, block: Array, weights: Floats) -> Any:
        return self.summarize(block, self.interpolator(block), weights)

    def to_device(self, device: Device) -> Self:
        return type(self)(self.interpolator.to_device(device), self.summarize.to_device(device))


@dataclass(frozen=True, eq=False)
class InterpolatingFunction:
    interpolator: LandmarkInterpolator | NeighborInterpolator
    function: Any  # a `RowFunction` that is `Transferable`

    def __call__(self, block: Array) -> Array:
        return self.function(self.interpolator(block))

    def to_device(self, device: Device) -> Self:
        return type(self)(self.interpolator.to_device(device), self.function.to_device(device))


def interpolate_and_sum(
    source: RowSource, interpolator: LandmarkInterpolator, summarize: BlockSummarizer
) -> tuple[FittedRows, Any]:
    """Interpolate all rows, and return them with the sum of `summarize` over their blocks."""
    metric = interpolator.index.frame.metric
    if source.is_streamed:
        total = source.sum(_InterpolatingSummarizer(interpolator, summarize), metric)
        return FittedRows(source), total
    device, shape = source.device, (source.shape[0], interpolator.n_nearest)
    n_bytes = shape[0] * (8 * shape[1] + _LABEL_BYTES_PER_ROW)
    what = f"Interpolating {shape[0]:,} rows from {shape[1]} landmarks each"
    require_memory(device, n_bytes, what, "Pass X as a memmap or a Dask array.")
    radii = device.xp.empty(shape[0], np.float32)
    stored = InterpolationWeights(
        device.xp.empty(shape, np.int32), device.xp.empty(shape, np.float32), radii
    )

    def process_block(rows: slice, block: Array, weights: Floats) -> Any:
        interpolation = interpolator(block)
        stored.nodes[rows], stored.weights[rows] = interpolation.nodes, interpolation.weights
        radii[rows] = interpolation.radii
        return summarize(block, interpolation, weights)

    total = ArraySource.from_array(*source.load()).sum_indexed(process_block, metric)
    return FittedRows(DetachedSource(), stored, source.weights), total


@dataclass(frozen=True, eq=False, kw_only=True)
class LandmarkReduction(Reduction):
    """One node for each landmark. Labels need only the interpolation weights of the rows."""

    interpolator: LandmarkInterpolator
    rows: FittedRows
    sample_assignments: InterpolationWeights  # Each landmark is the nearest of a sampled row.
    selection_sample: SelectionSample | None  # None if the user's kernel defines the clusters
    sample_hashes: Ints | None = None  # of those sampled rows, if X is lazy. No pickle holds it.

    @property
    def n_rows(self) -> int:
        stored = self.rows.interpolation
        return self.rows.source.shape[0] if stored is None else len(stored.nodes)

    @property
    def probe_rows(self) -> Floats:
        """A few points that are distributed like the rows of X."""
        return self.interpolator.get_landmarks()

    has_row_nodes: ClassVar[bool] = False

    @property
    def counts(self) -> Floats:
        return self.sizes

    def build_selection_graph(self, config: BuildConfig) -> Reduction | None:
        if self.selection_sample is None:
            return None
        return self.selection_sample.build_graph(float(self.sizes.sum()), config)

    def prolong_values(self, values: Floats) -> Floats:
        return self.rows.compute_means(Averager(self.interpolator, values))

    def prolong_labels(self, labels: Ints) -> Ints:
        return self.rows.compute_labels(self.make_labeler(labels))

    def compute_interpolation(self, X: Array) -> InterpolationWeights:
        return self.interpolator(X)

    def make_labeler(self, node_labels: Ints) -> Labeler:
        return Labeler.from_assignments(self.interpolator, node_labels, self.sample_assignments)

    def estimate_dimension(self) -> float | None:
        index = self.interpolator.index
        if len(index) <= _N_DIMENSION_NEIGHBORS:
            return None
        return estimate_intrinsic_dimension(index.neighbors(_N_DIMENSION_NEIGHBORS).distances)

    def make_vote(self, node_labels: Ints) -> LabelVote:
        return LabelVote(node_labels, self.make_labeler(node_labels).votes)

    def make_block_function(self, function: RowFunction) -> InterpolatingFunction:
        return InterpolatingFunction(self.interpolator, function)

    def get_reference_rows(self) -> InterpolationWeights:
        return self.sample_assignments

    def map_fitted_rows(self, function: RowFunction, n_columns: int | None = None) -> Array:
        if self.rows.interpolation is not None:
            return function(self.rows.interpolation)
        return self.rows.source.map(self.make_block_function(function), n_columns)

    def compute_cluster_sizes(self, node_labels: Ints, n_clusters: int) -> Floats:
        sizes = self.rows.compute_sizes(self.make_labeler(node_labels), n_clusters)
        return super().compute_cluster_sizes(node_labels, n_clusters) if sizes is None else sizes
