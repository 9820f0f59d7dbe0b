"""Project rows onto their signal subspace, if the other directions hold only noise.

Noise in d dimensions changes squared distances by about √d times its variance, which hides
clusters from a neighbor search long before it hides them from the covariance matrix.
"""

import math

import numpy as np

from eigencut.affinity.noise_model import (
    MIN_NOISE_DIMENSIONS,
    ColumnScaling,
    NoiseModel,
    compute_principal_axes,
    find_bulk,
    fit_noise_model,
    screen_spectrum,
)
from eigencut.affinity.residual_tests import (
    find_discrete_columns,
    find_multimodal_columns,
    has_correlated_rows,
    has_overdispersed_norms,
)
from eigencut.affinity.signal_projection import SignalProjection, to_dense
from eigencut.input.points import EUCLIDEAN_METRICS, CoordinateTransform, Points
from eigencut.kernels.arithmetic import ceil_div
from eigencut.kernels.backend import Floats, get_namespace, to_device_like, to_host
from eigencut.neighbors.core.brute_force import search_brute_force
from eigencut.neighbors.core.result import drop_self_matches
from eigencut.utils.linalg import compute_squared_norms, normalize_rows
from eigencut.utils.sampling import draw_stratified_indices

_MIN_ROWS = 32  # With fewer, the tests have no power.
_MAX_SPARSE_FEATURES = 4096  # Sparse rows are converted to dense blocks.
_SCREEN_ROWS = 192  # The screen takes a few milliseconds.
# An axis is detected if it adds √(n_features / n_rows) of the noise variance: here 3%.
_MAX_ROWS_PER_FEATURE = 1000
# Within these bounds on its entries, the sample is a fraction of X, and so of the cost of the fit.
_SAMPLE_FRACTION, _MIN_SAMPLE_ENTRIES, _MAX_SAMPLE_ENTRIES = 1 / 8, 2**22, 2**24
_MAX_GRAM_SIZE = 2048  # Its eigenvectors take about a second.
_STATISTICS_ROWS = 4096  # for the moments of columns and of norms
_N_QUERIES = 192
_NORM_DEVIATION = math.sqrt(0.5)  # of the norm of Gaussian noise of unit variance


def fit_signal_projection(points: Points, rng: np.random.Generator) -> SignalProjection | None:
    """Return the projection of the distinct `points`, or None if it could discard structure."""
    max_features = _MAX_SPARSE_FEATURES if points.is_sparse else math.inf
    is_supported = MIN_NOISE_DIMENSIONS < points.n_features <= max_features
    if not is_supported or points.frame.metric not in EUCLIDEAN_METRICS or len(points) < _MIN_ROWS:
        return None
    screened = to_host(_sample_rows(points, _SCREEN_ROWS, rng))
    is_discrete = find_discrete_columns(screened)
    # The variance of a discrete column follows from its frequency, and says nothing about signal.
    is_mostly_discrete = 2 * (~is_discrete).sum() < (np.ptp(screened, axis=0) > 0).sum()
    equalized = ColumnScaling(is_discrete)
    for scaling in [equalized] if is_mostly_discrete else [None, equalized]:
        if not screen_spectrum(screened, scaling):
            continue
        rows = _sample_rows(points, _choose_sample_size(len(points), points.n_features), rng)
        if model := fit_noise_model(rows, scaling):
            model = model.include_columns(
                find_multimodal_columns(_subsample_rows(rows), is_discrete)
            )
            if not is_mostly_discrete:  # Otherwise the largest residuals are those of rare values.
                model = _add_rare_axes(rows, model)
            if _are_residuals_noise(rows, model, rng):
                return _build_projection(points.frame, _subsample_rows(rows), model, rng)
    return None


def _choose_sample_size(n_rows: int, n_features: int) -> int:
    n_entries = _SAMPLE_FRACTION * n_rows * n_features
    count = int(min(max(n_entries, _MIN_SAMPLE_ENTRIES), _MAX_SAMPLE_ENTRIES)) // n_features
    if n_features > _MAX_GRAM_SIZE:
        return min(max(count, _SCREEN_ROWS), _MAX_GRAM_SIZE)
    return min(count, _MAX_ROWS_PER_FEATURE * n_features)


def _add_rare_axes(rows: Floats, model: NoiseModel) -> NoiseModel:
    """Add the axes of rare, distant clusters, which dominate the largest residuals."""
    largest = normalize_rows(model.decompose_rows(_select_farthest_rows(rows, model))[1])
    eigenvalues, axes = compute_principal_axes(largest)
    bulk = find_bulk(eigenvalues, (len(largest), rows.shape[1] - len(model.basis)))
    return model.extend_basis(to_host(axes[: bulk.start if bulk else 0]))


def _are_residuals_noise(rows: Floats, model: NoiseModel, rng: np.random.Generator) -> bool:
    n_axes, n_features = model.basis.shape
    if n_axes > min(rows.shape) // 2 or n_features - n_axes < MIN_NOISE_DIMENSIONS:
        return False
    return not any(
        has_correlated_rows(part, draw_stratified_indices(len(part), _N_QUERIES, rng), model, rng)
        for part in (_select_farthest_rows(rows, model), rows)
    )


def _build_projection(
    frame: CoordinateTransform, rows: Floats, model: NoiseModel, rng: np.random.Generator
) -> SignalProjection | None:
    """Return the projection, or None if neither an axis nor the residual norm is signal."""
    n_axes, n_features = model.basis.shape
    coordinates, residuals = model.decompose_rows(rows)
    is_norm_signal = has_overdispersed_norms(residuals)
    if not (n_axes or is_norm_signal):
        return None
    norms = np.sqrt(to_host(compute_squared_norms(residuals)))
    median_norm = float(np.median(norms))
    deviation = median_norm / math.sqrt(n_features - n_axes)  # of the noise along one axis
    # The norm is scaled to vary as much within a cluster as a signal coordinate does. Otherwise it
    # would stretch heavy-tailed clusters, and cuts would follow it.
    norm_spread = _estimate_norm_spread(to_host(coordinates), norms) if n_axes else 0.0
    norm_scale = deviation / max(norm_spread, _NORM_DEVIATION * deviation)
    scales, basis = to_host(model.column_scales), to_host(model.basis).astype(np.float64)
    # In this rotation, scaling each axis restores the distances of the unscaled columns.
    squared_scales, rotation = np.linalg.eigh((basis / scales) @ (basis / scales).T)
    # Sums of discrete columns lie on a grid. Gaussian noise of half its step fills the gaps.
    step = _estimate_column_step(rows, model)
    dithers = np.append(np.full(n_axes, step / math.sqrt(n_features)), step**2 / median_norm / 4)
    dither_axes = normalize_rows(rng.normal(size=(n_axes + 1, n_features)))

    def put_array(array: Floats) -> Floats:
        return to_device_like(rows, array.astype(np.float32, order="C"))

    return SignalProjection(
        frame=frame,
        mean=model.mean,
        column_scales=model.column_scales,
        basis=put_array(rotation.T @ basis),
        dither_axes=put_array(dither_axes * np.minimum(dithers / deviation, 1)[:, None]),
        axis_scales=put_array(np.append(np.sqrt(squared_scales), norm_scale / np.median(scales))),
        min_norm=0.0 if is_norm_signal else median_norm + 3 * _NORM_DEVIATION * deviation,
    )


def _select_farthest_rows(rows: Floats, model: NoiseModel) -> Floats:
    """Return the `rows` whose residuals have the largest norms."""
    xp, norms = get_namespace(rows), model.compute_residual_norms(rows)
    candidates = xp.flatnonzero(norms >= xp.sort(norms)[-min(_N_QUERIES, len(rows))])
    return rows[candidates[xp.argsort(-norms[candidates], kind="stable")[:_N_QUERIES]]]


def _estimate_column_step(rows: Floats, model: NoiseModel) -> float:
    """Return the median difference between the two smallest values of a scaled column."""
    excess = rows - rows.min(axis=0)
    steps = get_namespace(rows).where(excess > 0, excess, np.inf).min(axis=0)
    steps = to_host(steps * model.column_scales)
    return float(np.median(steps[steps < np.inf]))


def _estimate_norm_spread(coordinates: Floats, norms: Floats) -> float:
    """Return the standard deviation of `norms` among rows with similar host `coordinates`."""
    queries = np.arange(0, len(norms), ceil_div(len(norms), _N_QUERIES))
    top_k = search_brute_force(coordinates[queries], coordinates, 2)
    nearest = drop_self_matches(top_k.indices, top_k.squared_distances, queries)[0][:, 0]
    differences = norms[queries] - norms[nearest]
    # The median absolute difference of two standard normal values is 0.954.
    return float(np.median(np.abs(differences))) / 0.954


def _sample_rows(points: Points, n_rows: int, rng: np.random.Generator) -> Floats:
    indices = points.device.put(draw_stratified_indices(len(points), n_rows, rng))
    return to_dense(points.select_subset(indices).take_all()).astype(np.float32, copy=False)


def _subsample_rows(rows: Floats) -> Floats:
    return rows[:: ceil_div(len(rows), _STATISTICS_ROWS)]
