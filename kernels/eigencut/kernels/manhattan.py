"""A host loop for tables of Manhattan distances, with one column in each vector lane."""

import numpy as np

from eigencut.kernels.backend import Floats
from eigencut.kernels.jit import compiled

_FEATURES_PER_PASS = 4
_TILE_COLUMNS = 256


@compiled
def _add_distances(rows: Floats, tile: Floats, first: int, table: Floats) -> None:
    # The order of addition is fixed, so a pair has the same distance in every table.
    for row in range(np.uint64(len(rows))):
        for feature in range(0, rows.shape[1], _FEATURES_PER_PASS):
            f0, f1 = np.uint64(feature), np.uint64(feature + 1)
            f2, f3 = np.uint64(feature + 2), np.uint64(feature + 3)
            a, b, c, d = rows[row, f0], rows[row, f1], rows[row, f2], rows[row, f3]
            for column in range(np.uint64(tile.shape[1])):
                left = abs(a - tile[f0, column]) + abs(b - tile[f1, column])
                right = abs(c - tile[f2, column]) + abs(d - tile[f3, column])
                table[row, np.uint64(first) + column] += left + right


def compute_manhattan_distances(rows: Floats, others: Floats) -> Floats:
    """Return the float64 (len(rows), len(others)) distances between dense rows."""
    n_features = rows.shape[1]
    padded = np.zeros((len(rows), n_features + -n_features % _FEATURES_PER_PASS))
    padded[:, :n_features] = rows
    table = np.zeros((len(rows), len(others)))
    for first in range(0, len(others), _TILE_COLUMNS):
        columns = others[first : first + _TILE_COLUMNS]
        tile = np.zeros((padded.shape[1], len(columns)))
        tile[:n_features] = columns.T
        _add_distances(padded, tile, first, table)
    return table
