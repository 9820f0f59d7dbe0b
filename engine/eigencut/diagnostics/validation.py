"""Validate the fitted model that a diagnostic or a plot takes."""

from typing import Any

from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from eigencut.estimators.clustering import SpectralClustering, get_in_memory_fit
from eigencut.input.validation import validate_matrix
from eigencut.kernels.backend import Array
from eigencut.pipeline.options import find_allowed_non_finite
from eigencut.pipeline.result import FitResult


def check_fitted_model(model: Any) -> None:
    if not isinstance(model, SpectralClustering):
        remedy = "From a Pipeline, pass its last step." if hasattr(model, "steps") else ""
        raise TypeError(
            f"Expected a fitted eigencut.SpectralClustering, got {type(model).__name__}. "
            + (remedy or "Pass SpectralClustering().fit(X).")
        )
    check_is_fitted(model)


def get_fit_result(model: Any) -> FitResult:
    check_fitted_model(model)
    return get_in_memory_fit(model, "A diagnostic or a plot")


def ensure_fitted_model(data: Any) -> SpectralClustering:
    """Return a fitted model as it is, and fit one with the defaults to anything else."""
    model = data if isinstance(data, BaseEstimator) else SpectralClustering().fit(data)
    get_fit_result(model)
    return model


def validate_fitted_rows(fit: FitResult, X: Any) -> Array:
    """Return `X` as a validated matrix, which has a row for each row that was fitted."""
    matrix = validate_matrix(X, allowed=find_allowed_non_finite(fit.spectrum.plan.options))
    if matrix.shape[0] != len(fit.labels):
        raise ValueError(
            f"X has {matrix.shape[0]:,} rows, but the model was fitted on {len(fit.labels):,}. "
            "Pass the rows that it was fitted on."
        )
    return matrix
