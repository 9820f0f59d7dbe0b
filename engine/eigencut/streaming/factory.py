"""Wrap the caller's X in the `RowSource` for its type."""

from dataclasses import replace
from typing import Any

from eigencut.input.adapters import is_dask, is_dask_frame, is_on_disk, unwrap_lazy_xarray
from eigencut.input.validation import (
    NonFinite,
    broadcast_weights,
    validate_matrix,
    validate_weights,
)
from eigencut.streaming.array_source import ArraySource
from eigencut.streaming.source import RowSource
from eigencut.streaming.stored_source import StoredSource


def open_source(X: Any, sample_weight: Any = None, allowed: NonFinite = None) -> RowSource:
    """Validate rows that are in memory at once, and the others as they are read."""
    X, sample_weight = unwrap_lazy_xarray(X), unwrap_lazy_xarray(sample_weight)
    if hasattr(X, "require_group"):
        raise ValueError(
            f"X is an HDF5 or zarr group, with the members {list(X)[:10]}. Pass one array, "
            "as in X[name]."
        )
    if is_dask_frame(X):
        from eigencut.streaming.frame_source import FrameSource

        frame_source = FrameSource.from_frame(X, sample_weight)
        _check_shape(frame_source.X)
        return replace(frame_source, allowed_non_finite=allowed)
    if is_dask(X):
        from eigencut.streaming import dask_source

        X = dask_source.to_dask_array(X)
        _check_shape(X)
        source = dask_source.DaskSource.from_array(X, sample_weight)
        return replace(source, allowed_non_finite=allowed)
    if is_on_disk(X):
        _check_shape(X)
        weights = None if sample_weight is None else broadcast_weights(sample_weight, X.shape[0])
        return StoredSource(X, weights, allowed_non_finite=allowed)
    matrix = validate_matrix(X, allowed=allowed)
    weights = validate_weights(sample_weight, matrix.shape[0])
    return replace(ArraySource.from_array(matrix, weights), allowed_non_finite=allowed)


def _check_shape(X: Any) -> None:
    if X.ndim != 2 or 0 in X.shape:
        raise ValueError(
            f"X must be a 2D array that is not empty, got shape {X.shape}. Reshape it to "
            "(n_samples, n_features)."
        )
