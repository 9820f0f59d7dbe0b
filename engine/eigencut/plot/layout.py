"""Two-dimensional coordinates for the fitted rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.decomposition import PCA
from sklearn.utils import get_tags

from eigencut.diagnostics.validation import get_fit_result, validate_fitted_rows
from eigencut.input.adapters import get_column_names, is_graph_object
from eigencut.kernels.arithmetic import ceil_div
from eigencut.kernels.backend import (
    Array,
    Floats,
    get_device,
    split_row_blocks,
    to_device_like,
    to_host,
)
from eigencut.kernels.threads import use_threads

_PCA_ROWS = 5000  # sample size for two principal components


@dataclass(frozen=True, eq=False)
class Layout:
    coordinates: Floats  # (n_rows, 2) on the host
    axis_names: tuple[object, object]
    include_far_points: bool = False  # In an embedding they are small clusters.


def compute_spectral_layout(model: Any, vectors: tuple[int, int] | None = None) -> Layout:
    fit = get_fit_result(model)
    max_index = fit.graph.n_nodes - 1
    vectors = (min(1, max_index), min(2, max_index)) if vectors is None else vectors
    if len(vectors) != 2 or min(vectors) < 0 or max(vectors) > max_index:
        raise ValueError(f"vectors must be two indices from 0 to {max_index}, got {vectors}.")
    with use_threads(model.n_jobs):
        rows = fit.compute_row_embedding(max(*vectors, fit.n_vectors - 1) + 1)
    coordinates = np.column_stack([to_host(rows[:, column]) for column in vectors])
    return Layout(coordinates, (f"eigenvector {vectors[0]}", f"eigenvector {vectors[1]}"), True)


def compute_feature_layout(model: Any, X: Any) -> Layout:
    """Return up to two features as they are, and more by their principal components."""
    if X is None or is_graph_object(X):
        return compute_spectral_layout(model)
    matrix: Any = validate_fitted_rows(get_fit_result(model), X)
    if get_tags(model).input_tags.pairwise and matrix.shape[0] == matrix.shape[1]:
        return compute_spectral_layout(model)
    if matrix.shape[1] > 2:
        return Layout(_project_principal_plane(matrix), ("principal axis 1", "principal axis 2"))
    coordinates = (matrix.toarray() if sparse.issparse(matrix) else to_host(matrix)).astype(
        np.float64
    )
    names = get_column_names(X) or ["feature 0", "feature 1"]
    if matrix.shape[1] == 1:
        return Layout(
            np.column_stack([coordinates, np.arange(len(coordinates))]), (names[0], "row")
        )
    return Layout(coordinates, (names[0], names[1]))


def _project_principal_plane(X: Array) -> Floats:
    sample = to_host(X[:: ceil_div(X.shape[0], _PCA_ROWS)]).astype(np.float64)
    solver = "arpack" if sparse.issparse(X) else "randomized"
    with np.errstate(invalid="ignore"):  # Identical rows have no variance to explain.
        pca = PCA(2, svd_solver=solver, random_state=0).fit(sample)
    axes = to_device_like(X, np.ascontiguousarray(pca.components_.T))
    blocks = split_row_blocks(get_device(X), X.shape[0], 8 * X.size // X.shape[0])
    coordinates = np.concatenate([to_host(X[rows] @ axes) for rows in blocks])
    return coordinates - pca.mean_ @ pca.components_.T
