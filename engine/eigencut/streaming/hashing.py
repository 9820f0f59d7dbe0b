"""Identify rows by their values, which unlike their positions are the same in every pass."""

import numpy as np

from eigencut.input.duplicates import hash_points
from eigencut.input.points import CoordinateTransform, Points
from eigencut.kernels.backend import Ints, Matrix, to_host

_IDENTITY = CoordinateTransform("identity", dtype=np.float64)


def compute_row_hashes(rows: Matrix) -> Ints:
    """Return a uint64 hash of each validated row, on the host. The dtype does not affect it."""
    if not rows.shape[0]:
        return np.empty(0, np.uint64)
    return to_host(hash_points(Points(rows, _IDENTITY)))


def find_hashes(table: Ints, hashes: Ints) -> Ints:
    """Return the first index in `table` of each of `hashes`, or -1 where it is absent."""
    if not len(table):
        return np.full(len(hashes), -1)
    order = np.argsort(table, kind="stable")
    indices = order[np.searchsorted(table[order], hashes).clip(max=len(table) - 1)]
    return np.where(table[indices] == hashes, indices, -1)
