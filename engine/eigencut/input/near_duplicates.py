"""Find rows that differ only by noise far below the scale of the data.

Unmerged, such copies fill each other's neighbor lists, and the graph falls apart into them.
"""

import math

import numpy as np
from scipy.spatial import KDTree

from eigencut.input.duplicates import Duplicates, group_equal_rows
from eigencut.input.points import EUCLIDEAN_METRICS, Points
from eigencut.kernels.backend import Bools, Floats, Ints, map_row_blocks, to_host

_MAX_RADIUS = 1e-4  # of the median distance between two rows
_RADIUS_RATIO, _N_RADII = 4, 8
# Distinct rows fill at least one dimension, so at most 1 / _RADIUS_RATIO of the pairs within a
# radius lie within the next smaller one. That _MIN_PAIRS pairs all do has probability 2e-5.
_MIN_INNER_FRACTION, _MIN_PAIRS = 2 / 3, 8
_MIN_SAMPLE_ROWS = 512
_SAMPLE_ROWS_PER_ROOT = 6  # If every row has one copy, 6 √n rows hold 18 pairs of copies.
_N_AXES = 3
_CELL_RADII = 8  # the width of a grid cell, and the largest distance that is merged


def find_near_duplicates(points: Points, rng: np.random.Generator) -> Duplicates | None:
    """Group the distinct `points` that nearly coincide; return None if a sample shows none."""
    if points.frame.metric not in EUCLIDEAN_METRICS or len(points) < _MIN_PAIRS:
        return None
    device, n_features = points.device, points.n_features
    axes = np.linalg.qr(rng.normal(size=(n_features, min(n_features, _N_AXES))))[0]
    axes = device.put(axes * math.sqrt(n_features / axes.shape[1]))  # Preserves mean lengths.
    n_sampled = max(_MIN_SAMPLE_ROWS, _SAMPLE_ROWS_PER_ROOT * math.isqrt(len(points)))
    # Stratified draws would miss copies in adjacent rows.
    sampled = np.sort(rng.choice(len(points), min(n_sampled, len(points)), replace=False))
    radius = _estimate_radius(to_host(points.take(device.put(sampled)) @ axes), rng)
    if radius is None:
        return None
    blocks = map_row_blocks(
        device, lambda rows: points.take(rows) @ axes, len(points), 16 * n_features
    )
    width = _CELL_RADII * radius
    return _merge_within_cells(points, device.xp.concatenate(list(blocks)) / width, width)


def _estimate_radius(sample: Floats, rng: np.random.Generator) -> float | None:
    """Return a small radius at which the number of pairs in `sample` stops growing, if any."""
    median_distance = np.median(np.linalg.norm(sample - rng.permutation(sample), axis=1))
    radii = _MAX_RADIUS * median_distance * float(_RADIUS_RATIO) ** np.arange(2 - _N_RADII, 2)
    tree = KDTree(sample, balanced_tree=False)
    # Most rows are in no pair, and one query finds those in a tenth of the time of the counts.
    distances = tree.query(sample, [2], distance_upper_bound=2 * radii[-1])[0][:, 0]
    tree = KDTree(sample[distances < np.inf])
    n_pairs = (tree.count_neighbors(tree, radii) - tree.n) // 2
    is_plateau = n_pairs[:-1] >= np.maximum(_MIN_INNER_FRACTION * n_pairs[1:], _MIN_PAIRS)
    if not (is_plateau.any() and median_distance > 0):
        return None
    return float(radii[np.argmax(n_pairs >= 0.9 * n_pairs[:-1][is_plateau][-1])])


def _merge_within_cells(points: Points, coordinates: Floats, max_distance: float) -> Duplicates:
    """Merge each point into the first of its unit grid cell, if that is within `max_distance`.

    Of m + 1 diagonally shifted grids in m dimensions, one leaves a small group undivided.
    """
    xp, n_grids = points.device.xp, coordinates.shape[1] + 1
    merged = Duplicates(*[xp.arange(len(points), dtype=np.int32)] * 2)
    for shift in range(n_grids):
        remaining = merged.unique_indices
        cells = group_equal_rows(xp.floor(coordinates[remaining] + (shift + 0.5) / n_grids))
        if cells is not None:
            representatives = cells.unique_indices[cells.inverse]
            is_near = _are_near(points, remaining, remaining[representatives], max_distance)
            targets = xp.where(
                is_near, representatives, xp.arange(len(representatives), dtype=np.int32)
            )
            merged = merged.compose(Duplicates.from_representatives(targets))
    return merged


def _are_near(points: Points, left: Ints, right: Ints, max_distance: float) -> Bools:
    def compare_block(rows: slice) -> Bools:
        differences = points.take(left[rows]) - points.take(right[rows])
        return (differences * differences).sum(axis=1) <= max_distance**2

    blocks = map_row_blocks(points.device, compare_block, len(left), 32 * points.n_features)
    return points.device.xp.concatenate(list(blocks))
