"""The default graph of a sample that represents all rows, for data beyond memory."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from eigencut.affinity.default import DefaultGraph
from eigencut.affinity.indexed_points import NeighborInterpolator
from eigencut.affinity.landmarks.builder import LandmarkBuilder
from eigencut.affinity.landmarks.cells import CoresetLabeler, LabeledBalls, LandmarkCells
from eigencut.affinity.landmarks.coverage import (
    N_SAMPLE_NEIGHBORS,
    IsolatedRowCollector,
    select_separated_rows,
)
from eigencut.affinity.landmarks.interpolation import Averager
from eigencut.affinity.landmarks.rows import FittedRows, InterpolatingFunction, LandmarkReduction
from eigencut.affinity.landmarks.selection import count_landmarks, draw_landmark_sample
from eigencut.affinity.reduction import BuildConfig, InterpolationWeights, Reduction, RowFunction
from eigencut.affinity.rows import RowReduction
from eigencut.input.points import EUCLIDEAN_METRICS
from eigencut.input.sample import Sample
from eigencut.kernels.arithmetic import ceil_div
from eigencut.kernels.backend import Array, Floats, Ints
from eigencut.streaming.chunk import concatenate_batches
from eigencut.streaming.hashing import compute_row_hashes
from eigencut.streaming.source import RowSource
from eigencut.utils.progress import time_stage

_N_LANDMARKS = 500  # They only speed up the search, so each row is compared with few.
# Every worker holds the sample: at most 128 MB of float32, unless rows are very wide.
_MIN_ROWS, _MAX_ROWS, _MAX_ENTRIES = 20_000, 100_000, 2**25
_N_PROBE_ROWS = 200


@dataclass(frozen=True, eq=False, kw_only=True)
class CoresetReduction(RowReduction):
    """`node_of_row` refers to the sample. The rows of X are interpolated in a pass."""

    rows: FittedRows
    n_landmarks: int
    sample_hashes: Ints | None = None  # of the sampled rows. No pickle holds it, nor `probe_rows`.
    probe_rows: Any = None  # a few of those rows

    @property
    def n_rows(self) -> int:
        return self.rows.source.shape[0]

    @property
    def interpolator(self) -> NeighborInterpolator:
        assert isinstance(self.locate, NeighborInterpolator)
        return self.locate

    @property
    def sample_assignments(self) -> InterpolationWeights:
        nodes = self.node_of_row[:, None]
        return InterpolationWeights.from_strengths(nodes, np.ones(nodes.shape))

    @cached_property
    def _cells(self) -> LandmarkCells:
        return LandmarkCells.from_index(self.interpolator.index, self.n_landmarks)

    def find_balls(self, node_labels: Ints) -> LabeledBalls:
        nodes = self.interpolator.node_indices
        return self._cells.find_balls(node_labels if nodes is None else node_labels[nodes])

    def make_labeler(self, node_labels: Ints) -> CoresetLabeler:
        return CoresetLabeler(self.interpolator, node_labels, self.find_balls(node_labels))

    def make_block_function(self, function: RowFunction) -> InterpolatingFunction:
        return InterpolatingFunction(self.interpolator, function)

    def map_fitted_rows(self, function: RowFunction, n_columns: int | None = None) -> Array:
        return self.rows.source.map(self.make_block_function(function), n_columns)

    def prolong_values(self, values: Floats) -> Floats:
        return self.rows.compute_means(Averager(self.interpolator, values))

    def prolong_labels(self, labels: Ints) -> Ints:
        return self.rows.compute_labels(self.make_labeler(labels))

    def compute_cluster_sizes(self, node_labels: Ints, n_clusters: int) -> Floats:
        sizes = self.rows.compute_sizes(self.make_labeler(node_labels), n_clusters)
        return super().compute_cluster_sizes(node_labels, n_clusters) if sizes is None else sizes

    def build_affinity_matrix(self) -> Any:
        return self.rows.require_interpolation()


@dataclass(frozen=True, kw_only=True)
class CoresetGraph(LandmarkBuilder):
    """The default graph of a uniform sample, with rows of the separated groups that it misses."""

    n_landmarks: int | None = None
    n_neighbors: int | None = None
    min_cluster_size: int | None = None

    def build_from_source(self, source: RowSource, config: BuildConfig) -> Reduction:
        source = source.stream()
        with time_stage("landmarks"):
            # The default sample does not depend on n_clusters, so that recut equals a new fit.
            n_landmarks = count_landmarks(
                self.n_landmarks, _N_LANDMARKS, source, replace(config, n_clusters=None)
            )
            n_rows = _choose_sample_size(source, config)
            sample = draw_landmark_sample(source, n_landmarks, config, n_rows)
        rows, weights = sample.points.source, sample.weights
        reduction = self._build_reduction(source, rows, weights, sample, n_landmarks, config)
        if sample.fraction == 1 or len(reduction.interpolator.index) <= N_SAMPLE_NEIGHBORS:
            return reduction
        with time_stage("landmarks"):
            added_rows = self._find_missing_rows(reduction, config)
        if not added_rows.shape[0]:
            return reduction
        # Their true weight is under that of one sampled row, which would count as an outlier.
        added_weights = np.full(added_rows.shape[0], np.median(weights))
        batch = concatenate_batches([(rows, weights), (added_rows, added_weights)])
        assert batch is not None
        return self._build_reduction(source, *batch, sample, n_landmarks, config)

    def _build_reduction(
        self,
        source: RowSource,
        rows: Array,
        weights: Floats,
        sample: Sample,
        n_landmarks: int,
        config: BuildConfig,
    ) -> CoresetReduction:
        builder = DefaultGraph(n_neighbors=self.n_neighbors)
        reduction = builder.build_graph(rows, None if (weights == 1).all() else weights, config)
        summary = replace(
            reduction.summary,
            method="coreset",
            approximation=f"coreset of {rows.shape[0]:,} rows; fraction of X that is not sampled",
            approximation_error=1 - sample.fraction,
        )
        reduction = replace(reduction, sizes=reduction.sizes / sample.fraction, summary=summary)
        return CoresetReduction(
            **{field.name: getattr(reduction, field.name) for field in fields(reduction)},
            rows=FittedRows(source),
            n_landmarks=n_landmarks,
            sample_hashes=compute_row_hashes(rows),
            probe_rows=rows[:: ceil_div(rows.shape[0], _N_PROBE_ROWS)].copy(),
        )

    def _find_missing_rows(self, reduction: CoresetReduction, config: BuildConfig) -> Array:
        # A ball that spanned two components would hide the groups between them.
        _, components = connected_components(reduction.graph.to_matrix(), directed=False)
        collector = IsolatedRowCollector(reduction.interpolator, reduction.find_balls(components))
        isolated = reduction.rows.source.sum(collector, config.metric)
        return select_separated_rows(isolated, reduction.interpolator, self.min_cluster_size or 0)


def _choose_sample_size(source: RowSource, config: BuildConfig) -> int:
    is_sparse = sparse.issparse(getattr(source.X, "_meta", source.X))
    if is_sparse or config.metric not in EUCLIDEAN_METRICS:  # Their search is much slower.
        return _MIN_ROWS
    return max(min(_MAX_ENTRIES // source.shape[1], _MAX_ROWS), _MIN_ROWS)


# The reductions whose rows are represented by a sample, and may be streamed.
SampledReduction = CoresetReduction | LandmarkReduction
