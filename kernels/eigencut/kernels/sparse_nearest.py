"""Host loops for the nearest rows of a sparse matrix, and the smallest entries of its rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from eigencut.kernels.backend import CPU, Floats, Ints, launch_kernel, map_row_blocks
from eigencut.kernels.jit import compiled
from eigencut.kernels.nearest import INVALID_INDEX, TopK, insert_neighbor

_CHUNK = 64  # Rows whose distances are compared with the k-th distance at once.


@compiled
def _find_nearest_rows(
    lo: int,
    hi: int,
    indptr: Ints,
    features: Ints,
    values: Floats,
    feature_indptr: Ints,
    feature_rows: Ints,
    feature_values: Floats,
    norms: Floats,
    indices: Ints,
    squared_distances: Floats,
    products: Floats,
    exclude_self: bool,
) -> None:
    # Products of float32 values are exact in float64, so a row lies at distance 0 from its copy.
    for query in range(lo, hi):
        norm = 0.0
        for entry in range(indptr[query], indptr[query + 1]):
            value, feature = np.float64(values[entry]), features[entry]
            norm += value * value
            for posting in range(
                np.uint64(feature_indptr[feature]), np.uint64(feature_indptr[feature + 1])
            ):
                products[np.uint32(feature_rows[posting])] += value * feature_values[posting]
        for first in range(0, len(norms), _CHUNK):
            chunk = range(np.uint64(first), np.uint64(min(first + _CHUNK, len(norms))))
            worst, n_closer = squared_distances[query, -1], 0
            for point in chunk:
                n_closer += norm + norms[point] - 2 * products[point] < worst
            if n_closer:
                for point in chunk:
                    sq_distance = max(norm + norms[point] - 2 * products[point], 0.0)
                    if sq_distance < worst and not (exclude_self and point == query):
                        insert_neighbor(
                            indices, squared_distances, query, np.int64(point), sq_distance, 1
                        )
        products[:] = 0


@compiled
def _sum_squares(indptr: Ints, values: Floats, norms: Floats) -> None:
    for row in range(len(norms)):
        norm = 0.0
        for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            norm += np.float64(values[entry]) * values[entry]
        norms[row] = norm


@dataclass(frozen=True, eq=False)
class InvertedIndex:
    """For each feature, the rows in which it is nonzero."""

    by_feature: sparse.csr_array  # (n_features, n_rows)
    norms: Floats  # (n_rows,) float64 squared norms

    @classmethod
    def from_rows(cls, rows: sparse.csr_array) -> "InvertedIndex":
        """Index float32 rows that store each feature once, in ascending order."""
        norms = np.empty(rows.shape[0])
        _sum_squares(rows.indptr, rows.data, norms)
        return cls(rows.T.tocsr(), norms)

    def find_nearest(self, queries: sparse.csr_array, n_neighbors: int, exclude_self: bool) -> TopK:
        """Return the nearest rows of each query, which is stored as the rows were."""
        top_k = allocate_top_k(queries.shape[0], n_neighbors)
        arrays = [
            part for m in (queries, self.by_feature) for part in (m.indptr, m.indices, m.data)
        ]
        arrays += [self.norms, top_k.indices, top_k.squared_distances]

        def search_block(rows: slice) -> None:
            arguments: list[Any] = [*arrays, np.zeros(len(self.norms)), exclude_self]
            _find_nearest_rows(rows.start, rows.stop, *arguments)

        list(map_row_blocks(CPU, search_block, queries.shape[0], len(self.norms)))
        return top_k


@compiled
def _find_smallest_entries(
    lo: int, hi: int, indptr: Ints, columns: Ints, values: Floats, indices: Ints, smallest: Floats
) -> None:
    for row in range(lo, hi):
        for entry in range(indptr[row], indptr[row + 1]):
            if columns[entry] >= 0 and values[entry] <= smallest[row, -1]:
                insert_neighbor(indices, smallest, row, columns[entry], values[entry], 1)


def find_smallest_entries(
    indptr: Ints, columns: Ints, values: Floats, n_neighbors: int
) -> tuple[Ints, Floats]:
    """Return the columns and values of each CSR row's smallest entries.

    Short rows are padded with `INVALID_INDEX`. Entries with a negative column are skipped.
    """
    n_rows = len(indptr) - 1
    top_k = allocate_top_k(n_rows, n_neighbors)
    arrays = indptr.astype(np.int64), columns, values, top_k.indices, top_k.squared_distances
    launch_kernel(_find_smallest_entries, n_rows, *arrays, steps=len(values) // max(n_rows, 1))
    return top_k.indices, top_k.squared_distances


def allocate_top_k(n_rows: int, n_neighbors: int) -> TopK:
    """Return empty host lists with float64 distances."""
    return TopK(
        np.full((n_rows, n_neighbors), INVALID_INDEX, np.int32),
        np.full((n_rows, n_neighbors), np.inf),
    )
