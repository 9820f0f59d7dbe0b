"""Read neighbors from a dense or sparse matrix of distances."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from eigencut.input.points import Points
from eigencut.kernels.backend import Array, Floats, Ints, to_host
from eigencut.kernels.nearest import INVALID_INDEX
from eigencut.kernels.sparse_nearest import find_smallest_entries
from eigencut.neighbors.core.result import Neighbors, drop_self_matches
from eigencut.neighbors.pairwise import find_nearest_in_table


@dataclass(frozen=True, eq=False)
class PrecomputedSearch:
    """A row with too few stored distances is padded with its own index, at distance infinity.

    A query has no position, so its row is padded with its nearest point, or with 0 if it has none.
    """

    points: Array  # (n, n) distances on the host
    kept: Ints  # The row and column of each position.

    @classmethod
    def from_points(cls, points: Points) -> "PrecomputedSearch":
        if points.source.shape[0] != points.n_features:
            raise ValueError(
                f'metric="precomputed" needs a square matrix, got shape {points.source.shape}.'
            )
        kept = np.arange(len(points)) if points.rows is None else to_host(points.rows)
        matrix = sparse.csr_array(points.source) if points.is_sparse else to_host(points.source)
        return cls(matrix.copy(), kept)

    def search(self, queries: Array | None, n_neighbors: int) -> Neighbors:
        exclude_self = queries is None
        matrix = self.points if queries is None else queries
        rows = self.kept if exclude_self else np.arange(matrix.shape[0])
        if sparse.issparse(matrix):
            indices, distances = self._search_sparse(
                sparse.csr_array(matrix)[rows], n_neighbors, exclude_self
            )
        else:
            shape = len(rows), len(self.kept)
            indices, distances = find_nearest_in_table(
                lambda block: matrix[rows[block]][:, self.kept], shape, n_neighbors, exclude_self
            )
        missing = np.isinf(distances)
        padding = np.arange(len(rows)) if exclude_self else indices[:, 0] % INVALID_INDEX
        indices = np.where(missing, padding[:, None], indices).astype(np.int32)
        return Neighbors(indices, distances, 1.0, "precomputed")

    def _search_sparse(
        self, matrix: sparse.csr_array, n_neighbors: int, exclude_self: bool
    ) -> tuple[Ints, Floats]:
        positions = np.full(matrix.shape[1], -1, np.int32)
        positions[self.kept] = np.arange(len(self.kept))
        entries = matrix.indptr, positions[matrix.indices], matrix.data.astype(np.float64)
        nearest = find_smallest_entries(*entries, n_neighbors + exclude_self)
        indices, distances = (
            drop_self_matches(*nearest, np.arange(len(self.kept))) if exclude_self else nearest
        )
        return indices, distances.astype(np.float32)
