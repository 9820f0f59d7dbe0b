"""Spread the values of rounded columns over their rounding intervals.

Where the rounding step exceeds the distance to a point's neighbors, all of them share its value,
and the graph falls apart into one layer for each value.
"""

import numpy as np

from eigencut.kernels.backend import Floats, Ints, get_namespace, to_device_like, to_host
from eigencut.kernels.groups import sum_by_label
from eigencut.kernels.noise import generate_noise
from eigencut.neighbors import Index, Neighbors
from eigencut.utils.sampling import draw_stratified_indices

_SAMPLE_ROWS = 256
_TIE_TOLERANCE = 0.01  # Values that differ by this fraction of a neighbor distance are equal.
_MAX_RADIUS_IN_STEPS = 1.5  # A neighborhood this small has few edges to the adjacent layers.
_MIN_CONFINED_FRACTION = 0.05
# A missing level doubles a step. Adjacent steps of log(1 + count) differ by at most 1.71.
_MAX_STEP_RATIO = 1.8
# Categories are no rounding. They have few levels, or lack the tail of a measurement.
_MIN_LEVELS, _MAX_CATEGORIES, _MAX_TAIL_RATIO = 4, 12, 0.2


def dither_rounded_columns(
    index: Index, neighbors: Neighbors, sizes: Floats, rng: np.random.Generator
) -> Floats | None:
    """Return the dithered coordinates of `index`, or None if no rounding confines `neighbors`."""
    dithered = None
    for column, step in _find_confining_columns(index, neighbors, rng).items():
        values = index.take(slice(None))[:, column].astype(np.float64)
        levels, level_indices = _find_levels(values, _TIE_TOLERANCE * step)
        level_sizes = to_host(sum_by_label(level_indices, sizes, len(levels)))
        intervals = _compute_rounding_intervals(levels, level_sizes)
        if intervals.any():
            below, above = to_device_like(values, intervals).take(level_indices, axis=1)
            offsets = (above - below) / 2 + generate_noise((above + below) / 2, 1, rng)[:, 0]
            dithered = index.take(slice(None)).copy() if dithered is None else dithered
            dithered[:, column] = values + offsets
    return dithered


def _find_confining_columns(
    index: Index, neighbors: Neighbors, rng: np.random.Generator
) -> dict[int, float]:
    """Return the approximate step of each column in which whole neighbor lists share a value."""
    xp = get_namespace(neighbors.indices)
    sampled = to_device_like(index.order, draw_stratified_indices(len(index), _SAMPLE_ROWS, rng))
    positions = xp.concatenate([sampled, neighbors.indices[sampled, -1]])
    rows, farthest = np.split(to_host(index.take(positions)), 2)
    radii = np.linalg.norm(rows - farthest, axis=1)[:, None]
    is_tied = np.abs(rows - farthest) <= _TIE_TOLERANCE * radii
    # _MIN_LEVELS levels span this many steps, which rules out most columns of wide data at once.
    max_steps = np.ptp(rows, axis=0) / (_MIN_LEVELS - 1)
    is_possible = (is_tied & (radii < _MAX_RADIUS_IN_STEPS * max_steps)).mean(axis=0)
    steps = {}
    for column in np.flatnonzero(is_possible >= _MIN_CONFINED_FRACTION).tolist():
        gaps = np.diff(np.sort(rows[:, column]))
        gaps = gaps[gaps > _TIE_TOLERANCE * np.median(radii)]
        step = float(np.quantile(gaps, 0.75)) if len(gaps) else 0.0
        is_confined = is_tied[:, column] & (radii[:, 0] < _MAX_RADIUS_IN_STEPS * step)
        if is_confined.mean() >= _MIN_CONFINED_FRACTION:
            steps[column] = step
    return steps


def _find_levels(values: Floats, tolerance: float) -> tuple[Floats, Ints]:
    """Return the ascending distinct `values` on the host, and each value's index among them."""
    xp = get_namespace(values)
    ascending = xp.sort(values)
    is_new = xp.ones(len(values), bool)
    is_new[1:] = ascending[1:] - ascending[:-1] > tolerance
    levels = ascending[is_new]
    return to_host(levels), (xp.searchsorted(levels, values, "right") - 1).astype(np.int32)


def _compute_rounding_intervals(levels: Floats, level_sizes: Floats) -> Floats:
    """Return the (2, n_levels) extents of the rounding intervals below and above `levels`.

    They tile each run of evenly spaced levels, and leave the gaps between runs open.
    """
    steps, intervals = np.diff(levels), np.zeros((2, len(levels)))
    is_uneven = np.abs(np.diff(np.log(steps))) > np.log(_MAX_STEP_RATIO)
    for run in np.split(np.arange(len(steps)), np.flatnonzero(is_uneven) + 1):
        if len(run) + 1 < _MIN_LEVELS:
            continue
        members = slice(run[0], run[-1] + 2)
        sizes = level_sizes[members]
        if len(sizes) > _MAX_CATEGORIES or min(sizes[[0, -1]]) < _MAX_TAIL_RATIO * sizes.max():
            halves = np.pad(steps[run], 1, "edge") / 2
            intervals[:, members] = halves[:-1], halves[1:]
    return intervals
