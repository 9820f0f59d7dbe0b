"""Host loops that merge a table of distances into the neighbors found so far."""

import numpy as np

from eigencut.kernels.backend import Floats, Ints
from eigencut.kernels.jit import compiled
from eigencut.kernels.nearest import TopK, insert_neighbor


@compiled
def _merge_table(
    table: Floats, queries: Ints, points: Ints, excluded: Ints, indices: Ints, distances: Floats
) -> None:
    last = np.uint64(indices.shape[1] - 1)
    for row in range(np.uint64(len(queries))):
        query = np.uint64(queries[row])
        worst, n_closer = distances[query, last], 0
        for column in range(np.uint64(len(points))):
            n_closer += table[row, column] <= worst
        for column in range(np.uint64(len(points) if n_closer else 0)):
            distance, point = table[row, column], points[column]
            if distance <= distances[query, last] and distance < np.inf:
                is_known = point == excluded[query]
                for slot in range(np.uint64(indices.shape[1])):
                    is_known |= indices[query, slot] == point
                if not is_known:
                    insert_neighbor(indices, distances, query, point, distance, 1)


def merge_table(table: Floats, queries: Ints, points: Ints, excluded: Ints, top_k: TopK) -> None:
    """Update the rows `queries` of `top_k` with the finite distances to `points` in `table`.

    Query q skips the point `excluded[q]`, and points that it already has.
    """
    _merge_table(table, queries, points, excluded, top_k.indices, top_k.squared_distances)
