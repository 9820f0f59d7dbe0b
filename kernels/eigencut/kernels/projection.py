"""Project rows so that, unlike in a GEMM, no row's result depends on the other rows."""

import numpy as np

from eigencut.kernels.backend import Floats, get_namespace, launch_kernel
from eigencut.kernels.jit import vectorized
from eigencut.kernels.warps import (
    get_lane_index,
    get_warp_count,
    get_warp_index,
    get_warp_size,
    sum_over_warp,
)

xp = np

_DIRECTIONS_PER_PASS = 8  # Directions that share one pass over a row.
_TILE_ROWS = 32  # Consecutive rows that take one pass, whose directions stay in the L1 cache.


@vectorized
def _project_points(lo: int, hi: int, points: Floats, basis: Floats, projected: Floats) -> None:
    n_passes = basis.shape[0] // _DIRECTIONS_PER_PASS
    for item in range(lo + get_warp_index(), hi, get_warp_count()):
        row = xp.uint64(item // (n_passes * _TILE_ROWS) * _TILE_ROWS + item % _TILE_ROWS)
        first = item // _TILE_ROWS % n_passes * _DIRECTIONS_PER_PASS
        if row >= xp.uint64(points.shape[0]):
            continue
        a = xp.float32(0)
        b, c, d, e, f, g, h = a, a, a, a, a, a, a
        for feature in range(get_lane_index(), points.shape[1], get_warp_size()):
            value = points[row, feature]
            a += value * basis[first, feature]
            b += value * basis[first + 1, feature]
            c += value * basis[first + 2, feature]
            d += value * basis[first + 3, feature]
            e += value * basis[first + 4, feature]
            f += value * basis[first + 5, feature]
            g += value * basis[first + 6, feature]
            h += value * basis[first + 7, feature]
        projected[row, first] = sum_over_warp(a)
        projected[row, first + 1] = sum_over_warp(b)
        projected[row, first + 2] = sum_over_warp(c)
        projected[row, first + 3] = sum_over_warp(d)
        projected[row, first + 4] = sum_over_warp(e)
        projected[row, first + 5] = sum_over_warp(f)
        projected[row, first + 6] = sum_over_warp(g)
        projected[row, first + 7] = sum_over_warp(h)


def project_points(points: Floats, basis: Floats) -> Floats:
    """Return float32 `points @ basis.T`. The number of directions is a multiple of 8."""
    projected = get_namespace(points).empty((len(points), len(basis)), np.float32)
    n_rows = len(points) + -len(points) % _TILE_ROWS
    n_items = n_rows * (len(basis) // _DIRECTIONS_PER_PASS)
    launch_kernel(_project_points, n_items, points, basis, projected, steps=points.shape[1] // 4)
    return projected
