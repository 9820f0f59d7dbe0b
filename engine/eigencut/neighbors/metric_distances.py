"""Distances under a metric of scikit-learn or SciPy, between dense or sparse rows on the host."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.metrics import pairwise

from eigencut.kernels.backend import CPU, Floats, Matrix, split_row_blocks
from eigencut.kernels.manhattan import compute_manhattan_distances

MANHATTAN_METRICS = ("cityblock", "l1", "manhattan")
_SPARSE_METRICS = (*MANHATTAN_METRICS, "cosine", "euclidean", "l2")
_SCIPY_METRICS = (
    "braycurtis", "canberra", "chebyshev", "correlation", "dice", "hamming", "jaccard", "minkowski",
    "rogerstanimoto", "russellrao", "seuclidean", "sokalsneath", "sqeuclidean", "yule",
)  # fmt: skip


@dataclass(frozen=True, eq=False)
class Metric:
    """A metric with fixed parameters, which SciPy would estimate anew from each pair of blocks."""

    name: Any  # or a function of two rows
    parameters: dict[str, Floats] = field(default_factory=dict)

    @classmethod
    def from_points(cls, name: Any, points: Any) -> "Metric":
        if name == "seuclidean":
            variances = _compute_variances(points)
            return cls(name, {"V": np.where(variances > 0, variances, 1.0)})
        if name == "mahalanobis":
            return cls(name, {"whitening": _compute_whitening(_densify(points))})
        return cls(name)

    def compute_distances(self, rows: Matrix, others: Matrix) -> Floats:
        """Return the (len(rows), len(others)) distances."""
        if not (sparse.issparse(rows) or sparse.issparse(others)):
            return self._compute_directly(rows, others)
        left, right = sparse.csr_array(rows), sparse.csr_array(others)
        if callable(self.name) or self.name in _SPARSE_METRICS:
            return self._compute_directly(left, right)
        if self.name in ("hamming", "jaccard"):
            return _compute_mismatch_fractions(left, right, self.name)
        row_blocks, other_blocks = (
            split_row_blocks(CPU, side.shape[0], 8 * side.shape[1]) for side in (left, right)
        )
        distances = np.empty((left.shape[0], right.shape[0]))
        for i in row_blocks:
            dense_rows = left[i].toarray()
            for j in other_blocks:
                distances[i, j] = self._compute_directly(dense_rows, right[j].toarray())
        return distances

    def _compute_directly(self, rows: Any, others: Any) -> Floats:
        if (whitening := self.parameters.get("whitening")) is not None:
            origin = others[0]  # Subtracting a row preserves precision far from zero.
            rows, others = (rows - origin) @ whitening, (others - origin) @ whitening
            return cdist(rows, others)
        if self.name in pairwise.PAIRWISE_BOOLEAN_FUNCTIONS:
            rows, others = rows != 0, others != 0
        # scikit-learn validates its input under the interpreter lock, for longer than a block.
        if self.name in MANHATTAN_METRICS and not sparse.issparse(rows):
            return compute_manhattan_distances(rows, others)
        if self.name in _SCIPY_METRICS:
            return cdist(rows, others, self.name, **self.parameters)
        return pairwise.pairwise_distances(rows, others, self.name, **self.parameters)


def _densify(points: Any) -> Floats:
    return points.toarray() if sparse.issparse(points) else points


def _compute_variances(points: Any) -> Floats:
    """Return each column's sample variance, which is exactly 0 for a constant column."""
    n_rows = points.shape[0]
    if sparse.issparse(points):
        variances = (points**2).mean(axis=0) - points.mean(axis=0) ** 2
    else:
        variances = points.var(axis=0)
    is_constant = _densify(points.max(axis=0)) == _densify(points.min(axis=0))
    return np.where(is_constant, 0.0, variances) * n_rows / max(n_rows - 1, 1)


def _compute_whitening(points: Floats) -> Floats:
    """Return a square root of the inverse covariance. Directions without variance are dropped."""
    deviations = np.sqrt(_compute_variances(points))
    # With correlations, the cutoff does not depend on the unit of a feature.
    scales = (deviations > 0) / np.where(deviations > 0, deviations, 1.0)
    standardized = (points - points.mean(axis=0)) * scales
    values, vectors = np.linalg.eigh(standardized.T @ standardized / max(len(points) - 1, 1))
    is_kept = values > 1e-12 * values[-1]
    return scales[:, None] * vectors * is_kept / np.sqrt(np.where(is_kept, values, 1.0))


def _compute_mismatch_fractions(rows: Any, others: Any, name: str) -> Floats:
    """Return Hamming or Jaccard distances from sparse products."""
    left, right = (sparse.csr_array(side != 0, dtype=np.float64) for side in (rows, others))
    shared = (left @ right.T).toarray()
    union = left.sum(axis=1)[:, None] + right.sum(axis=1) - shared
    if name == "jaccard":
        return (union - shared) / np.maximum(union, 1)
    values = np.concatenate([rows.data, others.data])
    is_binary = not values.size or values.min() == values.max()
    return (union - (shared if is_binary else _count_equal_entries(rows, others))) / rows.shape[1]


def _count_equal_entries(rows: Any, others: Any) -> Floats:
    """Return, for each pair of rows, the number of columns in which both hold one nonzero value."""
    both = sparse.vstack([rows, others], format="csr")
    value_indices = np.unique(both.data, return_inverse=True)[1]
    keys, columns = np.unique(value_indices * both.shape[1] + both.indices, return_inverse=True)
    indicators = (both.data != 0).astype(np.float64)
    one_hot = sparse.csr_array((indicators, columns, both.indptr), (both.shape[0], len(keys)))
    return (one_hot[: rows.shape[0]] @ one_hot[rows.shape[0] :].T).toarray()
