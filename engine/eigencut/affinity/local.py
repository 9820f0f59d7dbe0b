"""Locally scaled weights (Zelnik-Manor and Perona, 2004), which have no unit."""

import math

import numpy as np

from eigencut.graph.statistics import compute_high_dimension_weight
from eigencut.kernels.arithmetic import ceil_div
from eigencut.kernels.backend import (
    Array,
    Floats,
    Ints,
    fill_row_blocks,
    get_namespace,
    to_device_like,
    to_host,
)
from eigencut.kernels.local_scale import compute_scaled_weights

_SCALE_RANK = 0.7  # σ is the distance to the 7th of 10 neighbours.
_TINY = 1e-30
_SAMPLE = 2000
_VALLEY_POWER = 1.5  # of the density, which is 1/σ on a curve and 1/σ² on a sheet
_MAX_VALLEY = 3.0  # The density factor stays within exp(±this) of the usual one.
_RANK_POWER = 0.8
_SHARPNESS = 2.0  # in few dimensions
# In many, the ranks share that job. But distances differ by about 1 / dimension, so their
# contrast is restored in proportion, up to where near copies would outweigh everything else.
_SHARPNESS_PER_DIMENSION, _MAX_SHARPNESS = 0.25, 3.0
_N_SIZE_NEIGHBORS = 4  # the adjacent cells of a square grid
_MAX_SIZE = 1e4  # Bounds the density factor, so that products of sizes stay within float32.


def compute_local_scales(distances: Floats, inner_counts: Ints | None = None) -> Floats:
    """Return each point's positive spacing σ, from its ascending neighbour distances.

    It is at most the distance to the last of the first `inner_counts` neighbors.
    """

    def compute_block(rows: slice) -> Floats:
        return _select_scales(distances[rows], None if inner_counts is None else inner_counts[rows])

    scales = get_namespace(distances).empty(len(distances), distances.dtype)
    return fill_row_blocks(scales, compute_block, 4 * distances.shape[1])


def _select_scales(distances: Floats, inner_counts: Ints | None) -> Floats:
    xp = get_namespace(distances)
    scales = distances[:, max(round(_SCALE_RANK * distances.shape[1]), 1) - 1].copy()
    if inner_counts is not None:
        last = xp.minimum(inner_counts, distances.shape[1]) - 1
        scales = xp.minimum(scales, distances[xp.arange(len(distances)), last])
    if not ((scales > 0) & (scales < np.inf)).all():  # Copies, or rows of few stored distances.
        farthest = xp.where(distances < np.inf, distances, 0).max(axis=1)
        scales = xp.where((scales > 0) & (scales < np.inf), scales, farthest)
    return xp.maximum(scales, _TINY)


def sample_to_host(values: Array) -> Floats:
    return to_host(values[:: ceil_div(len(values), _SAMPLE)]).astype(np.float64)


def estimate_intrinsic_dimension(distances: Floats, inner_counts: Ints | None = None) -> float:
    """Estimate the dimension from how much farther twice as many neighbours lie.

    Only the first `inner_counts` neighbors of each row are used.
    """
    sample = sample_to_host(distances)
    counts = distances.shape[1] if inner_counts is None else sample_to_host(inner_counts)
    half, rows = np.minimum(counts // 2, 5).astype(int), np.arange(len(sample))
    near, far = sample[rows, np.maximum(half - 1, 0)], sample[rows, 2 * half - 1]
    usable = (near > 0) & (far < np.inf)
    growth = np.median(far[usable] / near[usable]) if usable.any() else 1.0
    return math.log(2) / max(math.log(growth), 1e-3)


def compute_local_weights(
    indices: Ints, distances: Floats, scales: Floats, dimension: float
) -> Floats:
    """Return the weight of each entry of a neighbour table.

    In few dimensions it falls with the density at the sparser end, so that a valley is cheaper to
    cut than a neck. In many, distances are all alike, and it falls with the neighbour's rank.
    """
    xp, many = get_namespace(distances), compute_high_dimension_weight(dimension)
    log_median = math.log(np.median(sample_to_host(scales)))
    power = _VALLEY_POWER * min(dimension, 2.0) * (1 - many)

    def compute_costs(rows: slice) -> Floats:
        return xp.clip(power * (xp.log(scales[rows]) - log_median), -_MAX_VALLEY, _MAX_VALLEY)

    point_costs = fill_row_blocks(xp.empty_like(scales), compute_costs, 16)
    rank_costs = to_device_like(
        scales, _RANK_POWER * many * np.log(np.arange(1.0, indices.shape[1] + 1))
    )
    in_many = min(max(_SHARPNESS_PER_DIMENSION * dimension, 1.0), _MAX_SHARPNESS)
    sharpness = _SHARPNESS + (in_many - _SHARPNESS) * many
    return compute_scaled_weights(indices, distances, scales, sharpness, point_costs, rank_costs)


def compute_size_factors(indices: Ints, sizes: Floats) -> Floats:
    """Return the factor of each entry of a neighbor table, for points of these relative `sizes`.

    On a grid of rounded rows the spacing is constant, and only the sizes show the density. An edge
    counts the copies at its lighter end, times the geometric mean size of the nearest points, so
    that a single heavy row does not form a cluster with its neighbors.
    """
    xp, neighbor_sizes = get_namespace(sizes), sizes[indices]
    nearest_sizes = xp.clip(neighbor_sizes[:, :_N_SIZE_NEIGHBORS], 1 / _MAX_SIZE, _MAX_SIZE)
    densities = xp.exp(xp.log(nearest_sizes).mean(axis=1, keepdims=True))
    return xp.minimum(neighbor_sizes, sizes[:, None]) * densities


def select_core_distances(distances: Floats) -> Floats:
    """Return the columns of the 1st, 2nd and 5th neighbor, and of the 10th if there is one.

    The last neighbor replaces a missing 2nd or 5th.
    """
    xp, n_neighbors = get_namespace(distances), distances.shape[1]
    ranks = (1, 2, 5, 10) if n_neighbors >= 10 else (1, 2, 5)
    columns = [min(rank, n_neighbors) - 1 for rank in ranks]
    return fill_row_blocks(
        xp.empty((len(distances), len(columns)), distances.dtype),
        lambda rows: xp.stack([distances[rows, column] for column in columns], axis=1),
        4 * n_neighbors,
    )
