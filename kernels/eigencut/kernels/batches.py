"""Pack tiles of products into batches, on the host. A search can have millions of tiles."""

import numpy as np

from eigencut.kernels.jit import Bools, Ints, compiled


@compiled
def _mark_starts(
    row_counts: Ints,
    column_counts: Ints,
    n_features: int,
    budget: int,
    max_padding: int,
    is_start: Bools,
) -> None:
    first = max_rows = max_columns = unpadded = 0
    for tile in range(len(row_counts)):
        n_rows, n_columns = row_counts[tile], column_counts[tile]
        size = n_rows * n_columns + (n_rows + n_columns) * n_features
        max_rows = n_rows if n_rows > max_rows else max_rows
        padded = (tile + 1 - first) * (
            max_rows * max_columns + (max_rows + max_columns) * n_features
        )
        is_start[tile] = (tile == 0) | (padded > budget) | (padded - unpadded - size > max_padding)
        if is_start[tile]:
            first, max_rows, max_columns, unpadded = tile, n_rows, n_columns, 0
        unpadded += size


def find_batch_starts(
    row_counts: Ints, column_counts: Ints, n_features: int, budget: int, max_padding: int
) -> Ints:
    """Return the first tile of each batch, given tiles in descending order of `column_counts`.

    A batch pads its tiles to one shape, and holds their factors and products: `budget` values.
    """
    is_start = np.empty(len(row_counts), bool)
    counts = row_counts.astype(np.int64), column_counts.astype(np.int64)
    _mark_starts(*counts, n_features, budget, max_padding, is_start)
    return np.flatnonzero(is_start)
