"""Exact search on the host where rows are sparse, or the metric is not Euclidean."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from eigencut.kernels.backend import CPU, Array, Floats, Ints, map_row_blocks
from eigencut.kernels.sparse_nearest import InvertedIndex, find_smallest_entries
from eigencut.neighbors.core.result import Neighbors, drop_self_matches
from eigencut.neighbors.list_scanners import search_manhattan
from eigencut.neighbors.metric_distances import MANHATTAN_METRICS, Metric


@dataclass(frozen=True, eq=False)
class SparseSearch:
    """Euclidean search through an inverted index: only rows that share a feature are multiplied."""

    points: sparse.csr_array

    @cached_property
    def _inverted(self) -> InvertedIndex:
        return InvertedIndex.from_rows(self.points)

    def search(self, queries: Array | None, n_neighbors: int) -> Neighbors:
        rows = self.points if queries is None else to_canonical_csr(queries)
        nearest = self._inverted.find_nearest(rows, n_neighbors, exclude_self=queries is None)
        return Neighbors.from_top_k(nearest, 1.0, "exact, sparse")


def to_canonical_csr(rows: Array, copy: bool = True) -> sparse.csr_array:
    """Return float32 rows with each feature stored once, in ascending order."""
    matrix = sparse.csr_array(rows, dtype=np.float32, copy=copy)
    matrix.sum_duplicates()
    return matrix


@dataclass(frozen=True, eq=False)
class MetricSearch:
    """Search under any metric of `sklearn.metrics.pairwise_distances`."""

    points: Array
    metric: Any

    @cached_property
    def fitted_metric(self) -> Metric:
        return Metric.from_points(self.metric, self.points)

    def search(self, queries: Array | None, n_neighbors: int) -> Neighbors:
        rows = self.points if queries is None else queries

        def compute_block(block: slice) -> Floats:
            return self.fitted_metric.compute_distances(rows[block], self.points)

        shape = rows.shape[0], self.points.shape[0]
        if self._is_dense_manhattan(rows):
            top_k = search_manhattan(queries, self.points, n_neighbors)
            nearest = top_k.indices, top_k.squared_distances.astype(np.float32)
        else:
            nearest = find_nearest_in_table(compute_block, shape, n_neighbors, queries is None)
        self._check_finite(nearest[1])
        return Neighbors(*nearest, 1.0, f"exact, {self._metric_name}")

    def _is_dense_manhattan(self, queries: Array) -> bool:
        is_sparse = sparse.issparse(queries) or sparse.issparse(self.points)
        return self.metric in MANHATTAN_METRICS and not is_sparse

    @property
    def _metric_name(self) -> str:
        return str(getattr(self.metric, "__name__", self.metric))

    def _check_finite(self, distances: Floats) -> None:
        if np.isinf(distances).any():
            raise ValueError(
                f"metric={self.metric!r} gives NaN or infinity for some rows (row "
                f"{np.isinf(distances).any(axis=1).argmax()} is one). Drop them or change metric."
            )


def find_nearest_in_table(
    compute_distances: Callable[[slice], Floats],
    shape: tuple[int, int],
    n_neighbors: int,
    exclude_self: bool,
) -> tuple[Ints, Floats]:
    """Return the smallest entries in each row of a table that is computed in blocks."""

    def select_block(block: slice) -> tuple[Ints, Floats]:
        table = np.ascontiguousarray(compute_distances(block), np.float64)
        indptr = np.arange(len(table) + 1) * shape[1]
        columns = np.tile(np.arange(shape[1], dtype=np.int32), len(table))
        nearest = find_smallest_entries(indptr, columns, table.ravel(), n_neighbors + exclude_self)
        if exclude_self:
            return drop_self_matches(*nearest, np.arange(block.start, block.stop))
        return nearest

    indices, distances = zip(
        *map_row_blocks(CPU, select_block, shape[0], 8 * shape[1]), strict=True
    )
    return np.concatenate(indices), np.concatenate(distances).astype(np.float32)
