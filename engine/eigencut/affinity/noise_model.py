"""Split the covariance spectrum of a sample into signal and a Marchenko-Pastur bulk of noise."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from eigencut.eigen.selected import decompose_symmetric
from eigencut.kernels.arithmetic import ceil_div
from eigencut.kernels.backend import (
    Bools,
    Floats,
    get_device,
    get_namespace,
    map_row_blocks,
    to_device_like,
    to_host,
)
from eigencut.utils.linalg import compute_squared_norms, normalize_rows

MIN_NOISE_DIMENSIONS = 8  # Fewer hardly change the neighbors, and leave the tests no power.
_EDGE_MARGIN = 2.0  # The 99th percentile of the Tracy-Widom law of the largest noise eigenvalue.
# Limits on `_compute_excess_variance`: the noise variance may differ by about 17% between axes.
# The screen has fewer rows and cruder weights: mixtures reach 0.12 there, and real sets have no
# bulk at all or start at 0.13.
_MAX_EXCESS_VARIANCE, _MAX_SCREENED_EXCESS_VARIANCE = 0.03, 0.15
_MIN_NOISE_RATIO = 1e-6  # to the largest eigenvalue; float32 projections cannot resolve less
_MIN_SQUARED_SINE = 0.25  # An axis within 30° of the signal columns is a noisy estimate of them.
_INITIAL_ROWS_PER_FEATURE, _INITIAL_WIDE_ROWS = 32, 512
_GRAM_ROW_BYTES = 1024  # Blocks of 2,048 rows on the CPU, so that adding their products is cheap.
_MAX_LEVERAGE = 0.9  # The noise of a column that lies in the signal subspace is not observable.
_NORM_FLOOR_QUANTILE = 0.05  # A row at the mean must not get an unbounded weight.
_MAX_LOG_DEVIATIONS = 4.5  # median absolute deviations, which is 3 standard deviations
_MIN_VARIANCE_RATIO = 0.01  # to the median column; bounds the amplification of rare values


@dataclass(frozen=True, eq=False)
class ColumnScaling:
    """Equalize the noise variance of the columns. A continuous one of outlying variance is signal.

    A discrete one is not: as an axis of its own, it would divide every cluster by its values.
    """

    is_discrete: Bools  # (n_features,) on the host

    def choose_scales(self, variances: Floats) -> Floats:
        is_varying = variances > _MIN_NOISE_RATIO * variances.mean()
        logs = np.log(np.maximum(variances, 1e-37))
        logs -= np.median(logs[is_varying])
        limit = _MAX_LOG_DEVIATIONS * np.median(np.abs(logs[is_varying]))
        logs = np.clip(
            logs, math.log(_MIN_VARIANCE_RATIO), np.where(self.is_discrete, np.inf, limit)
        )
        return np.where(is_varying, np.exp(-logs / 2), 1).astype(np.float32)


@dataclass(frozen=True, eq=False)
class NoiseModel:
    """Outside the span of `basis`, `(rows - mean) * column_scales` is isotropic noise."""

    mean: Floats  # (n_features,)
    column_scales: Floats  # (n_features,)
    basis: Floats  # (n_signal, n_features) orthonormal rows

    def decompose_rows(self, rows: Floats) -> tuple[Floats, Floats]:
        """Return the coordinates of `rows` in `basis`, and their residuals."""
        residuals = rows - self.mean
        residuals *= self.column_scales
        coordinates = residuals @ self.basis.T
        residuals -= coordinates @ self.basis
        return coordinates, residuals

    def map_residuals(
        self, function: Callable[[Floats, slice], Floats], rows: Floats
    ) -> list[Floats]:
        """Return `function(residuals, block)` for each block of `rows`."""

        def apply_function(block: slice) -> Floats:
            return function(self.decompose_rows(rows[block])[1], block)

        return list(map_row_blocks(get_device(rows), apply_function, len(rows), 8 * rows.shape[1]))

    def compute_residual_norms(self, rows: Floats) -> Floats:
        """Return the squared norm of each row's residual."""
        blocks = self.map_residuals(lambda residuals, _: compute_squared_norms(residuals), rows)
        return get_namespace(rows).concatenate(blocks)

    def include_columns(self, is_signal: Bools) -> "NoiseModel":
        """Return the model whose basis holds these columns exactly, in place of their estimates."""
        if not is_signal.any():
            return self
        unit_vectors = np.flatnonzero(is_signal)[:, None] == np.arange(len(is_signal))
        squared_sines, axes = compute_principal_axes(to_host(self.basis) * ~is_signal)
        basis = np.vstack([unit_vectors, axes[squared_sines > _MIN_SQUARED_SINE]], dtype=np.float32)
        return replace(self, basis=to_device_like(self.mean, basis))

    def extend_basis(self, axes: Floats) -> "NoiseModel":
        """Return the model whose basis also spans the host `axes`."""
        if not len(axes):
            return self
        spanning = np.vstack([to_host(self.basis), axes], dtype=np.float64)
        eigenvalues, basis = compute_principal_axes(spanning)
        basis = basis[eigenvalues > _MIN_NOISE_RATIO * eigenvalues[0]].astype(np.float32)
        return replace(self, basis=to_device_like(self.mean, basis))


def screen_spectrum(rows: Floats, scaling: ColumnScaling | None) -> bool:
    """Return whether a few host `rows` are compatible with a noise bulk, from one eigensolve."""
    shape = len(rows) - 1, int((rows != rows[0]).any(axis=0).sum())
    if min(shape) <= MIN_NOISE_DIMENSIONS:
        return False
    rows = normalize_rows(rows - _compute_row_weights(compute_squared_norms(rows)) @ rows)
    if scaling:
        variances = rows.var(axis=0)
        # If a few columns dominate the distances, the neighbor graph resolves those columns.
        if variances.sum() ** 2 < 2 * MIN_NOISE_DIMENSIONS * (variances**2).sum():
            return False
        rows = normalize_rows(rows * scaling.choose_scales(variances))
    eigenvalues = np.linalg.eigvalsh(_compute_smaller_gram(rows))[::-1]
    return _find_flat_bulk(eigenvalues, shape, _MAX_SCREENED_EXCESS_VARIANCE) is not None


def fit_noise_model(rows: Floats, scaling: ColumnScaling | None) -> NoiseModel | None:
    """Return the model of the float32 `rows`, or None if their spectrum has no flat bulk.

    Each row is divided by the norm of its residual. The Marchenko-Pastur law then also holds for
    clusters of unequal variance, heavy tails and outliers. With `scaling`, the noise
    variance may differ between columns, as in factor analysis.
    """
    n_features, model = rows.shape[1], None
    # An eigensolve is cubic in the shorter side, so wide rows first try a sample of few rows.
    if min(rows.shape) > 1.5 * _INITIAL_WIDE_ROWS:
        model = _fit_initial_model(rows, _INITIAL_WIDE_ROWS, scaling)
    model = model or _fit_initial_model(rows, _INITIAL_ROWS_PER_FEATURE * n_features, scaling)
    return model and _refit_model(model, rows, _MAX_EXCESS_VARIANCE, scaling)


def _fit_initial_model(
    rows: Floats, max_rows: int, scaling: ColumnScaling | None
) -> NoiseModel | None:
    """Return a model of a subsample, which only provides the weights and scales of the last fit."""
    zeros = get_namespace(rows).zeros((1, rows.shape[1]), np.float32)
    model: NoiseModel | None = NoiseModel(zeros[0], zeros[0] + 1, zeros[:0])
    for _ in range(2):
        model = model and _refit_model(
            model, rows[:: ceil_div(len(rows), max_rows)], np.inf, scaling
        )
    return model


def _refit_model(
    model: NoiseModel, rows: Floats, max_excess_variance: float, scaling: ColumnScaling | None
) -> NoiseModel | None:
    xp, (n_rows, n_features) = get_namespace(rows), rows.shape
    weights, scales = _compute_row_weights(model.compute_residual_norms(rows)), model.column_scales
    if scaling:
        # Removing the signal also removes this fraction of the noise of each column.
        leverages = xp.minimum((model.basis**2).sum(axis=0), _MAX_LEVERAGE)
        squares = model.map_residuals(lambda residuals, block: weights[block] @ residuals**2, rows)
        variances = sum(squares) / (1 - leverages) / scales**2
        scales = to_device_like(rows, scaling.choose_scales(to_host(variances)))
    mean = weights @ rows

    def weight_block(block: slice) -> Floats:
        weighted = rows[block] - mean
        weighted *= scales
        weighted *= xp.sqrt(weights[block])[:, None]
        return weighted

    weighted = weight_block(slice(None)) if n_rows < n_features else None
    eigenvalues, get_vectors = decompose_symmetric(
        _accumulate_gram(weight_block, rows)
        if weighted is None
        else _compute_smaller_gram(weighted)
    )
    n_varying = _count_varying_columns(rows)
    bulk = _find_flat_bulk(eigenvalues, (n_rows - 1, n_varying), max_excess_variance)
    if bulk is None:
        return None
    # An axis with less variance than the noise is signal too, unless it is constant.
    rank = int((eigenvalues > _MIN_NOISE_RATIO * eigenvalues[0]).sum())
    below = get_vectors(bulk.stop, rank if n_rows > n_features else 0)
    axes = xp.concatenate([get_vectors(0, bulk.start), below]).astype(np.float32, order="C")
    return NoiseModel(mean, scales, axes if weighted is None else normalize_rows(axes @ weighted))


def _accumulate_gram(get_block: Callable[[slice], Floats], rows: Floats) -> Floats:
    """Return the float64 Gram matrix of the columns of all blocks, shaped as those of `rows`."""

    def multiply_block(block: slice) -> Floats:
        values = get_block(block)
        return values.T @ values

    device, (n_rows, n_features) = get_device(rows), rows.shape
    products = map_row_blocks(device, multiply_block, n_rows, _GRAM_ROW_BYTES)
    return sum(products, device.xp.zeros((n_features, n_features)))


def _count_varying_columns(rows: Floats) -> int:
    for sample in rows[:: ceil_div(len(rows), _INITIAL_WIDE_ROWS)], rows:
        if (count := int((sample != rows[0]).any(axis=0).sum())) == rows.shape[1]:
            break
    return count


def _compute_row_weights(squared_norms: Floats) -> Floats:
    """Return weights that sum to 1, in inverse proportion to `squared_norms`."""
    xp = get_namespace(squared_norms)
    floor = xp.sort(squared_norms)[int(_NORM_FLOOR_QUANTILE * len(squared_norms)) + 1] + 1e-30
    weights = floor / xp.maximum(squared_norms, floor)
    return weights / weights.sum()


def compute_principal_axes(rows: Floats) -> tuple[Floats, Floats]:
    """Return the descending eigenvalues of `rows.T @ rows` on the host, and the axes as rows."""
    eigenvalues, vectors = get_namespace(rows).linalg.eigh(_compute_smaller_gram(rows))
    axes = vectors.T[::-1].astype(rows.dtype, order="C")
    is_wide = len(rows) < rows.shape[1]
    return to_host(eigenvalues)[::-1], normalize_rows(axes @ rows) if is_wide else axes


def find_bulk(eigenvalues: Floats, shape: tuple[int, int]) -> slice | None:
    """Return the first range of descending `eigenvalues` that lies between its own noise edges.

    `shape` is that of the data matrix. The range must hold at least half of the eigenvalues.
    """
    rank, size = sorted(shape)
    values, starts = eigenvalues[:rank], np.arange(rank // 2 + 1)
    short, long = np.sqrt(rank - starts), np.sqrt(size - starts)
    # The edges and the scale of their fluctuations, for unit variance (Johnstone, 2001).
    margin = _EDGE_MARGIN * (long + short) * (1 / long + 1 / short) ** (1 / 3)
    upper, lower = (long + short) ** 2 + margin, np.maximum((long - short) ** 2 - margin, 0)
    stops = np.searchsorted(-values, -values[starts] * lower / upper, "right")
    counts = np.maximum(stops - starts, 1)
    tail_sums = np.append(np.cumsum(values[::-1])[::-1], 0)
    means = (tail_sums[starts] - tail_sums[starts + counts]) / counts
    is_bulk = (values[starts] <= means * upper / long**2) & (means > _MIN_NOISE_RATIO * values[0])
    is_bulk &= counts >= max(rank // 2, MIN_NOISE_DIMENSIONS)
    start = int(is_bulk.argmax())
    return slice(start, int(stops[start])) if is_bulk.any() else None


def _find_flat_bulk(eigenvalues: Floats, shape: tuple[int, int], limit: float) -> slice | None:
    bulk = find_bulk(eigenvalues, shape)
    if bulk is None:
        return None
    excess = _compute_excess_variance(eigenvalues[bulk], max(shape) - bulk.start)
    return bulk if excess <= limit else None


def _compute_excess_variance(bulk: Floats, size: int) -> float:
    """Return a lower bound on the squared coefficient of variation of the true noise spectrum.

    Under isotropic noise, that of `bulk` is len(bulk) / size with standard error 2 / size, where
    `size` is the longer side of the data matrix (John's test; Ledoit and Wolf, 2002).
    """
    return float(bulk.var() / bulk.mean() ** 2 - (len(bulk) + 3 * 2) / size)


def _compute_smaller_gram(rows: Floats) -> Floats:
    return (rows @ rows.T if len(rows) < rows.shape[1] else rows.T @ rows).astype(np.float64)
