"""Row-wise loops over a graph in CSR form."""

import numpy as np

from eigencut.kernels.backend import Array, Bools, Floats, Ints, get_namespace, launch_kernel
from eigencut.kernels.jit import compiled, get_grid_stride, get_thread_index

xp = np


def compute_mean_row_length(indptr: Ints, entries: Array) -> int:
    return len(entries) // max(len(indptr) - 1, 1) + 1


@compiled
def _sum_rows(lo: int, hi: int, indptr: Ints, weights: Floats, sums: Floats) -> None:
    for node in range(lo + get_thread_index(), hi, get_grid_stride()):
        total = 0.0
        for edge in range(indptr[node], indptr[node + 1]):
            total += weights[xp.uint64(edge)]
        sums[node] = total


def sum_rows(indptr: Ints, weights: Floats) -> Floats:
    """Return the float64 sum of each row."""
    sums = get_namespace(weights).empty(len(indptr) - 1)
    launch_kernel(
        _sum_rows, len(sums), indptr, weights, sums, steps=compute_mean_row_length(indptr, weights)
    )
    return sums


@compiled
def _find_edges(
    lo: int, hi: int, indptr: Ints, indices: Ints, sources: Ints, targets: Ints, is_adjacent: Bools
) -> None:
    for pair in range(lo + get_thread_index(), hi, get_grid_stride()):
        for edge in range(indptr[sources[pair]], indptr[sources[pair] + 1]):
            if indices[edge] == targets[pair]:
                is_adjacent[pair] = True


def are_adjacent(indptr: Ints, indices: Ints, sources: Ints, targets: Ints) -> Bools:
    """Return whether an edge joins each of `sources` to its target."""
    is_adjacent = get_namespace(sources).zeros(len(sources), bool)
    launch_kernel(_find_edges, len(sources), indptr, indices, sources, targets, is_adjacent)
    return is_adjacent
