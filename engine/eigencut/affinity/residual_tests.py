"""Test whether the part of the rows outside a signal subspace is more than noise."""

import math

import numpy as np
from scipy.stats import median_abs_deviation

from eigencut.affinity.noise_model import MIN_NOISE_DIMENSIONS, NoiseModel
from eigencut.kernels.backend import (
    Bools,
    Floats,
    Ints,
    get_device,
    get_namespace,
    map_row_blocks,
    to_device_like,
    to_host,
)
from eigencut.utils.linalg import normalize_rows

_MIN_POINT_MASS = 0.1  # The extreme values of a rounded measurement are rarer.
_SIGNIFICANCE = 4.0  # standard errors
# Noise puts about 2% of the queries above this quantile of the null distribution, and Gaussian
# mixtures with clusters too small to show in the covariance up to 5%.
_NULL_QUANTILE, _MAX_CORRELATED_FRACTION = 0.99, 0.1
_MAX_NORM_VARIANCE_RATIO = 1.2  # Up to this, the norms add more noise than information.


def find_discrete_columns(rows: Floats) -> Bools:
    """Return which columns of the host `rows` have a point mass at an end, as counts do."""
    n_lowest, n_highest = (
        (rows == end).sum(axis=0) for end in (rows.min(axis=0), rows.max(axis=0))
    )
    return np.maximum(n_lowest, n_highest) > _MIN_POINT_MASS * len(rows)


def find_multimodal_columns(rows: Floats, is_discrete: Bools) -> Bools:
    """Return, on the host, which columns are more bimodal than a Gaussian, and unlike the others.

    An independent, standardized column leaves no trace in the covariance. Its kurtosis minus its
    squared skewness is 3 if it is Gaussian, and falls to 1 as it separates into two values.
    Discrete columns are excluded, since they approach 1 whether or not they are noise.
    """
    device = get_device(rows)
    is_candidate = ~is_discrete & to_host((rows != rows[0]).any(axis=0))
    if not is_candidate.any():
        return is_candidate
    mean = rows.mean(axis=0, dtype=np.float64)

    def sum_powers(block: slice) -> Floats:
        centered = rows[block] - mean
        squares = centered * centered
        return device.xp.stack(
            [(squares * factor).sum(axis=0) for factor in (1, centered, squares)]
        )

    blocks = map_row_blocks(device, sum_powers, len(rows), 24 * rows.shape[1])
    moments = device.xp.stack(list(blocks)).sum(axis=0) / len(rows)
    second, third, fourth = to_host(moments)[:, is_candidate]
    logs = np.log(np.maximum(fourth / second**2 - third**2 / second**3, 1))
    gaussian_error = math.sqrt(24 / len(rows)) / 3
    limit = _SIGNIFICANCE * median_abs_deviation(logs, scale="normal")
    is_outlying = (np.abs(logs - np.median(logs)) > limit) | (len(logs) < MIN_NOISE_DIMENSIONS)
    is_multimodal = np.zeros_like(is_candidate)
    is_multimodal[is_candidate] = is_outlying & (
        logs < math.log(3) - _SIGNIFICANCE * gaussian_error
    )
    return is_multimodal


def has_correlated_rows(
    rows: Floats, queries: Ints, model: NoiseModel, rng: np.random.Generator
) -> bool:
    """Return whether the unit residuals of `rows[queries]` have nearer neighbors than noise.

    Many small clusters, or a whitened manifold, also have a flat spectrum. The null distribution
    comes from permuting each column of the queries independently. `queries` is a host array.
    """
    xp, basis = get_namespace(rows), model.basis
    directions = normalize_rows(model.decompose_rows(rows[to_device_like(rows, queries)])[1])
    permuted = to_device_like(rows, rng.permuted(to_host(directions), axis=0))
    probes = xp.concatenate([directions, normalize_rows(permuted - (permuted @ basis.T) @ basis)])

    def find_max_cosines(residuals: Floats, block: slice) -> Floats:
        cosines = normalize_rows(residuals) @ probes.T
        inside = np.flatnonzero((queries >= block.start) & (queries < block.stop))
        self_matches = to_device_like(rows, np.stack([queries[inside] - block.start, inside]))
        cosines[self_matches[0], self_matches[1]] = -1
        return cosines.max(axis=0)

    max_cosines = xp.stack(model.map_residuals(find_max_cosines, rows)).max(axis=0)
    observed, null = np.split(to_host(max_cosines), 2)
    return bool(np.mean(observed > np.quantile(null, _NULL_QUANTILE)) > _MAX_CORRELATED_FRACTION)


def has_overdispersed_norms(residuals: Floats) -> bool:
    """Return whether the norms of `residuals` vary more than independent columns explain."""
    device, n_rows = get_device(residuals), len(residuals)

    def sum_squares(block: slice) -> tuple[Floats, Floats, Floats]:
        squares = residuals[block].astype(np.float64) ** 2
        return squares.sum(axis=1), squares.sum(axis=0), (squares * squares).sum(axis=0)

    blocks = map_row_blocks(device, sum_squares, n_rows, 16 * residuals.shape[1])
    squared_norms, *sums = zip(*blocks, strict=True)
    second, fourth = (device.xp.stack(each).sum(axis=0) / n_rows for each in sums)
    limit = _MAX_NORM_VARIANCE_RATIO + _SIGNIFICANCE * math.sqrt(2 / n_rows)
    return bool(device.xp.concatenate(squared_norms).var() > limit * (fourth - second**2).sum())
