"""Approximate search on the host where rows are sparse, or the metric is not Euclidean."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np

from eigencut.kernels.backend import Floats, Ints, Matrix
from eigencut.kernels.nearest import INVALID_INDEX, TopK
from eigencut.kernels.sparse_candidates import compute_squared_distances, search_rare_features
from eigencut.kernels.sparse_nearest import allocate_top_k
from eigencut.neighbors.core.ground_truth import SAMPLE_SIZE, TARGET_RECALL
from eigencut.neighbors.core.result import Neighbors
from eigencut.neighbors.list_scanners import scan_distance_tables, scan_manhattan
from eigencut.neighbors.pairwise import MetricSearch, SparseSearch, to_canonical_csr
from eigencut.neighbors.pivots import ListScanner, PivotLists, build_levels, select_probes
from eigencut.utils.progress import track_progress
from eigencut.utils.sampling import draw_stratified_indices

# With fewer probes, the boundaries of the lists become sparse cuts of the graph.
_MIN_PROBES, _MAX_PROBES = 4, 48
_MIN_POINTS_PER_NEIGHBOR = 20  # The limit on scanned points rises to this, for many neighbors.
_MIN_BLOCK_QUERIES, _MAX_BLOCKS = 2**17, 4  # Each block of queries is a pass over the lists.
# For each search depth, the posting entries that a query reads and the rows that it reranks.
_POSTING_BUDGETS = ((3000, 48), (6000, 64), (12_000, 96))
_RERANKED_PER_NEIGHBOR = 3
_MIN_RECALL_GAIN = 0.02  # A greater depth must find this much more.


@dataclass(frozen=True, eq=False)
class _Calibration:
    depth: int  # of the initial search
    n_probes: int
    recall: float  # on the sample


@dataclass(frozen=True, eq=False, kw_only=True)
class _PivotSearch(ABC):
    """Scans as many lists of nearby pivots as the target recall needs, up to a limit."""

    max_scanned: ClassVar[int]  # The mean number of points per query.
    n_depths: ClassVar[int] = 1
    points: Matrix = field(kw_only=False)
    levels: tuple[PivotLists, ...] = ()
    _calibrations: dict[int, _Calibration] = field(default_factory=dict)  # a cache, by n_neighbors

    @classmethod
    def build(cls, points: Matrix, *arguments: Any, rng: np.random.Generator) -> Self:
        search = cls(points, *arguments)
        indices = np.arange(points.shape[0], dtype=np.int32)
        levels = build_levels(partial(search._bind_queries, points), indices, rng)
        object.__setattr__(search, "levels", levels)  # A copy would lose the cached properties.
        return search

    @abstractmethod
    def _compute_table(self, queries: Matrix, query_rows: Ints, rows: Ints) -> Floats:
        """Return the float64 distances, or an increasing function of them, to `points[rows]`."""

    def _initialize_top_k(
        self, queries: Matrix, rows: Ints, n_neighbors: int, exclude_self: bool, depth: int
    ) -> TopK:
        """Return the neighbors that are found without pivots."""
        return allocate_top_k(len(rows), n_neighbors)

    def _bind_queries(self, queries: Matrix, rows: Ints) -> ListScanner:
        return partial(scan_distance_tables, partial(self._compute_table, queries), rows)

    def _search_lists(self, queries: Matrix | None, n_neighbors: int) -> tuple[TopK, float, str]:
        """Return the neighbors, their recall and a description of the search."""
        if n_neighbors not in self._calibrations:
            self._calibrations[n_neighbors] = self._calibrate(n_neighbors)
        calibration, exclude_self = self._calibrations[n_neighbors], queries is None
        queries = self.points if queries is None else queries
        n_queries = queries.shape[0]
        n_blocks = min(max(n_queries // _MIN_BLOCK_QUERIES, 1), _MAX_BLOCKS)
        blocks = np.array_split(np.arange(n_queries, dtype=np.int32), n_blocks)
        top_k = allocate_top_k(n_queries, n_neighbors)
        for rows in track_progress(blocks, "neighbours", n_blocks):
            part = self._initialize_top_k(
                queries, rows, n_neighbors, exclude_self, calibration.depth
            )
            self._probe_lists(queries, rows, part, calibration.n_probes, exclude_self)
            top_k.indices[rows], top_k.squared_distances[rows] = (
                part.indices,
                part.squared_distances,
            )
        incomplete = np.flatnonzero(top_k.indices[:, -1] == INVALID_INDEX).astype(np.int32)
        if len(incomplete):
            exact = self._search_exactly(queries, incomplete, n_neighbors, exclude_self)
            top_k.indices[incomplete] = exact.indices
            top_k.squared_distances[incomplete] = exact.squared_distances
        return top_k, calibration.recall, f"{calibration.n_probes} of {len(self.levels[-1])} cells"

    def _probe_lists(
        self, queries: Matrix, rows: Ints, top_k: TopK, n_probes: int, exclude_self: bool
    ) -> None:
        scan_lists = self._bind_queries(queries, rows)
        probes = select_probes(self.levels, scan_lists, len(rows), n_probes)
        excluded = rows if exclude_self else np.full_like(rows, -1)
        scan_lists(self.levels[-1], probes, top_k, excluded)

    def _search_exactly(
        self, queries: Matrix, rows: Ints, n_neighbors: int, exclude_self: bool
    ) -> TopK:
        lists = PivotLists.from_ranges(np.arange(self.points.shape[0], dtype=np.int32))
        top_k = allocate_top_k(len(rows), n_neighbors)
        excluded = rows if exclude_self else np.full_like(rows, -1)
        self._bind_queries(queries, rows)(lists, lists.probe_all(len(rows)), top_k, excluded)
        return top_k

    def _calibrate(self, n_neighbors: int) -> _Calibration:
        points, lists = self.points, self.levels[-1]
        n_neighbors = min(n_neighbors, points.shape[0] - 1)
        rows = draw_stratified_indices(points.shape[0], SAMPLE_SIZE, np.random.default_rng(0))
        exact = self._search_exactly(points, rows, n_neighbors, exclude_self=True)
        probes = select_probes(
            self.levels, self._bind_queries(points, rows), len(rows), _MAX_PROBES
        )
        # The probe that finds each true neighbor; past the last if none does.
        list_indices = np.empty(points.shape[0], np.int32)
        list_indices[lists.indices] = np.arange(len(lists)).repeat(np.diff(lists.indptr))
        matches = list_indices.take(exact.indices, mode="clip")[:, :, None] == probes[:, None, :]
        ranks = np.where(matches.any(axis=2), matches.argmax(axis=2), _MAX_PROBES)
        depth, top_k, ranks = self._choose_depth(rows, exact, ranks)
        n_required = int(np.quantile(ranks, TARGET_RECALL, method="higher")) + 1
        n_scanned = np.append(np.diff(lists.indptr), 0)[probes].mean(axis=0).cumsum()
        limit = max(self.max_scanned, _MIN_POINTS_PER_NEIGHBOR * n_neighbors)
        n_probes = max(min(n_required, int((n_scanned <= limit).sum())), _MIN_PROBES)
        self._bind_queries(points, rows)(lists, probes[:, :n_probes], top_k, rows)
        is_true = top_k.squared_distances <= exact.squared_distances[:, -1:] * (1 + 1e-9)
        return _Calibration(depth, n_probes, float(is_true.mean()))

    def _choose_depth(self, rows: Ints, exact: TopK, ranks: Ints) -> tuple[int, TopK, Ints]:
        """Return a depth, its initial neighbors, and `ranks` with 0 for those neighbors."""
        recall, n_neighbors = -np.inf, ranks.shape[1]
        for depth in range(self.n_depths):
            top_k = self._initialize_top_k(self.points, rows, n_neighbors, True, depth)
            # Offsets make the indices of different rows distinct.
            offsets = np.arange(len(rows), dtype=np.int64)[:, None] << 32
            remaining = np.where(
                np.isin(exact.indices + offsets, top_k.indices + offsets), 0, ranks
            )
            previous, recall = recall, float((remaining < _MIN_PROBES).mean())
            if recall < previous + _MIN_RECALL_GAIN:
                break
            result = depth, top_k, remaining
            if recall >= TARGET_RECALL:
                break
        return result


@dataclass(frozen=True, eq=False)
class ApproximateMetricSearch(_PivotSearch, MetricSearch):
    """Search under any metric that `MetricSearch` accepts."""

    max_scanned = 4000

    def _compute_table(self, queries: Matrix, query_rows: Ints, rows: Ints) -> Floats:
        table = self.fitted_metric.compute_distances(queries[query_rows], self.points[rows])
        return np.ascontiguousarray(table, np.float64)

    def _bind_queries(self, queries: Matrix, rows: Ints) -> ListScanner:
        if self._is_dense_manhattan(queries):
            return partial(scan_manhattan, queries, self.points, rows)
        return super()._bind_queries(queries, rows)

    def search(self, queries: Matrix | None, n_neighbors: int) -> Neighbors:
        top_k, recall, description = self._search_lists(queries, n_neighbors)
        distances = top_k.squared_distances.astype(np.float32)
        self._check_finite(distances)
        return Neighbors(top_k.indices, distances, recall, f"{description}, {self._metric_name}")


@dataclass(frozen=True, eq=False)
class ApproximateSparseSearch(_PivotSearch, SparseSearch):
    """Euclidean search among sparse rows.

    Posting lists find the rows with the same rare features, and pivots those with similar
    frequent features.
    """

    max_scanned = 1500
    n_depths = len(_POSTING_BUDGETS)

    def _compute_table(self, queries: Matrix, query_rows: Ints, rows: Ints) -> Floats:
        return compute_squared_distances(
            queries, query_rows, self.points, rows, self._inverted.norms
        )

    def _initialize_top_k(
        self, queries: Matrix, rows: Ints, n_neighbors: int, exclude_self: bool, depth: int
    ) -> TopK:
        top_k = allocate_top_k(len(rows), n_neighbors)
        n_postings, n_reranked = _POSTING_BUDGETS[depth]
        n_reranked = max(n_reranked, _RERANKED_PER_NEIGHBOR * n_neighbors)
        search_rare_features(
            queries, rows, self.points, self._inverted, top_k, exclude_self,
            n_postings=n_postings, n_reranked=n_reranked,
        )  # fmt: skip
        return top_k

    def search(self, queries: Matrix | None, n_neighbors: int) -> Neighbors:
        rows = None if queries is None else to_canonical_csr(queries)
        top_k, recall, description = self._search_lists(rows, n_neighbors)
        return Neighbors.from_top_k(top_k, recall, f"{description} and rare features, sparse")
