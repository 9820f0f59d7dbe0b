"""Reject input that cannot be clustered, naming the cause and the remedy."""

from functools import partial
from typing import Any, Literal

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from eigencut.input.adapters import unwrap_container
from eigencut.kernels.backend import (
    Array,
    Floats,
    Matrix,
    get_device,
    get_gpu,
    is_on_gpu,
    split_row_blocks,
    to_host,
)

MAX_ROWS = 2**31 - 1  # Rows have 32-bit indices.


# NaN is a missing value under metric="nan_euclidean", and a distance of +inf means no edge.
type NonFinite = Literal["nan", "inf"] | None


def validate_matrix(X: Any, first_row: int = 0, allowed: NonFinite = None) -> Matrix:
    """Return `X` as a real 2-d array or canonical CSR array, copying only if needed.

    Its values are finite or `allowed`. An error numbers the rows from `first_row`.
    """
    X = convert_to_matrix(X)
    if X.shape[0] > MAX_ROWS:
        raise ValueError(
            f"X has {X.shape[0]:,} rows, over the limit of {MAX_ROWS:,}. Fit a sample."
        )
    check_finite(X, first_row, allowed)
    return X


def convert_to_matrix(X: Any) -> Matrix:
    X = unwrap_container(X)
    return _validate_gpu_matrix(X) if is_on_gpu(X) else _validate_host_matrix(X)


def _validate_gpu_matrix(X: Any) -> Array:
    X = get_gpu().put(X)
    if X.ndim != 2 or 0 in X.shape or X.dtype.kind not in "biuf":
        raise ValueError(
            f"X must be a 2D array of real numbers that is not empty, got shape {X.shape} and "
            f"dtype {X.dtype}. Reshape it to (n_samples, n_features)."
        )
    return X


def _validate_host_matrix(X: Any) -> Array:
    if np.ma.is_masked(X):
        raise ValueError("X has masked (missing) entries. Drop those rows, or fill them in.")
    if isinstance(X, np.matrix):
        X = np.asarray(X)
    try:
        X = _convert_to_numbers(X)
    except np.exceptions.DTypePromotionError:
        raise TypeError(
            "X must be numeric, but some columns have other types, such as dates. Drop them with "
            'X.select_dtypes("number"), or convert them to numbers.'
        ) from None
    except TypeError as error:
        if "float() argument" not in str(error):
            raise
        raise TypeError(
            f"X must be numeric: {error}. Drop such columns, or convert them to numbers."
        ) from None
    except ValueError as error:
        if "with a sequence" in str(error):
            raise ValueError(
                "X must hold one number in each cell, but it has lists as cells, or rows of "
                "unequal length. For a column of vectors, pass np.stack(column.to_numpy())."
            ) from error
        if "string" not in str(error):
            raise
        raise ValueError(
            f"X must be numeric: {error}. Drop the columns that hold text, or encode them with "
            "sklearn.preprocessing.OneHotEncoder."
        ) from None
    if X.dtype.kind not in "biuf":
        raise TypeError(f"X must be numeric, got dtype {X.dtype}. Convert it to numbers first.")
    if not sparse.issparse(X):
        return X
    X = sparse.csr_array(X)
    if X.indices.dtype != np.int32 and max(X.nnz, *X.shape) <= MAX_ROWS:
        int32_indices = X.indices.astype(np.int32), X.indptr.astype(np.int32)
        X = sparse.csr_array(
            (X.data, *int32_indices), X.shape
        )  # scikit-learn's "manhattan" needs them.
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X


def _convert_to_numbers(X: Any) -> Any:
    convert = partial(check_array, accept_sparse="csr", ensure_all_finite=False, input_name="X")
    try:
        X = convert(X)
    except ValueError as error:
        if "bytes/strings" not in str(error):
            raise
        return convert(X, dtype=np.float64)  # This parses strings of numbers.
    return X.astype(np.float64) if X.dtype.kind in "OT" else X


def check_finite(X: Matrix, first_row: int = 0, allowed: NonFinite = None) -> None:
    """Raise a ValueError if `X`, whose rows are numbered from `first_row`, has NaN or infinity."""
    if X.dtype.kind != "f":
        return
    device = get_device(X)
    values = X.data if sparse.issparse(X) else X
    row_bytes = values[:1].nbytes

    def find_valid(block: Array) -> Array:
        if allowed == "nan":
            return ~device.xp.isinf(block)
        return block > -np.inf if allowed == "inf" else device.xp.isfinite(block)

    def is_finite(rows: slice) -> Any:
        return find_valid(values[rows]).all()

    blocks = split_row_blocks(device, len(values), row_bytes)
    block_is_finite = list(device.map(is_finite, blocks))
    if not block_is_finite or device.xp.stack(block_is_finite).all():
        return
    bad_block = blocks[int(to_host(device.xp.stack(block_is_finite)).argmin())]
    bad_rows = bad_block.start + to_host(device.xp.nonzero(~find_valid(values[bad_block]))[0][:1])
    if sparse.issparse(X):
        bad_rows = np.searchsorted(X.indptr, bad_rows, side="right") - 1
    raise ValueError(
        f"X holds NaN or infinity, first in row {first_row + bad_rows[0]}. Drop such rows, or "
        "fill them in with sklearn.impute.SimpleImputer."
    )


def validate_weights(sample_weight: Any, n_rows: int) -> Floats | None:
    """Return `sample_weight` as one finite, non-negative float64 for each row."""
    if sample_weight is None:
        return None
    sample_weight = unwrap_container(sample_weight)
    if is_on_gpu(sample_weight):
        weights = get_gpu().put(sample_weight).astype(np.float64)
    else:
        weights = np.array(sample_weight, dtype=np.float64)
    if weights.ndim == 0:
        weights = np.full(n_rows, float(weights))
    check_weights_shape(weights, n_rows)
    check_weights(weights)
    if not weights.any():
        raise ValueError("Every sample_weight is zero. At least one weight must be positive.")
    return weights


def broadcast_weights(sample_weight: Any, n_rows: int) -> Array:
    """Return one weight for each row, on the host, without reading a memmap."""
    weights = unwrap_container(sample_weight)
    weights = to_host(get_gpu().put(weights)) if is_on_gpu(weights) else np.asarray(weights)
    weights = np.broadcast_to(weights, n_rows) if weights.ndim == 0 else weights
    check_weights_shape(weights, n_rows)
    return weights


def check_weights_shape(weights: Array, n_rows: int) -> None:
    if weights.shape != (n_rows,):
        raise ValueError(
            f"sample_weight must hold one number for each of the {n_rows} rows, got shape "
            f"{weights.shape}."
        )


def check_weights(weights: Floats) -> None:
    if not ((weights >= 0) & (weights < np.inf)).all():
        raise ValueError(
            "sample_weight holds negative, NaN or infinite values. Use 0 to ignore a row."
        )


def check_square(X: Array, argument: str) -> None:
    if X.shape[0] != X.shape[1]:
        raise ValueError(
            f'{argument}="precomputed" needs a square matrix, got shape {X.shape}. If the rows '
            f"are features, leave {argument} at its default."
        )


def check_not_similarities(X: Array) -> None:
    """Reject, as distances, a square matrix whose maximum is a diagonal of ones."""
    diagonal = X.diagonal()
    if (
        len(diagonal) > 1
        and all(abs(float(value) - 1) < 1e-5 for value in (diagonal.min(), diagonal.max()))
        and float(X.max()) < 1 + 1e-5
    ):
        raise ValueError(
            "X looks like a matrix of similarities, with ones on its diagonal, but "
            'metric="precomputed" takes distances, which are 0 there. For similarities, use '
            'affinity="precomputed".'
        )


def convert_connectivity(X: Any) -> Matrix:
    """Return a sparse matrix of ones with its self-loops at distance 0, and any other as it is."""
    if not (sparse.issparse(X) and (X.data == 1).all()):
        return X
    distances = (X.indices != X.tocoo(copy=False).row).astype(np.float32)
    return sparse.csr_array((distances, X.indices, X.indptr), X.shape)


def check_not_negative(X: Matrix, description: str, remedy: str) -> None:
    """Reject negative entries, except rounding errors around zero."""
    values = X.data if sparse.issparse(X) else X
    if not values.size or (lowest := float(values.min())) >= 0:
        return
    if lowest < -1e-6 * abs(float(values[values < np.inf].max())):
        raise ValueError(
            f"Negative values in data: {description} cannot be negative, but one is "
            f"{lowest:.3g}. {remedy}"
        )
