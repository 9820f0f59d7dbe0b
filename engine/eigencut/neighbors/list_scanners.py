"""The implementations of `ListScanner`. In each, query q is the row `rows[q]`."""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from eigencut.kernels.arithmetic import ceil_div
from eigencut.kernels.backend import CPU, Floats, Ints
from eigencut.kernels.nearest import TopK
from eigencut.kernels.sparse_nearest import allocate_top_k
from eigencut.kernels.table_merge import merge_table
from eigencut.kernels.threads import get_thread_count
from eigencut.neighbors.pivots import PivotLists

_TABLE_ENTRIES = 2**18
_MAX_LOCKS = 8
_MIN_BLOCK, _MAX_BLOCK = 128, 4096  # Queries in one task of the Manhattan scan.


def scan_distance_tables(
    compute_table: Callable[[Ints, Ints], Floats], rows: Ints,
    lists: PivotLists, probes: Ints, top_k: TopK, excluded: Ints,
) -> None:  # fmt: skip
    """Scan under any metric. `compute_table` maps rows and points to their float64 distances."""
    query_indptr, entries = CPU.group_by(probes.ravel(), len(lists))
    steps = _TABLE_ENTRIES // np.diff(lists.indptr)
    tasks: list[Any] = [
        (index, offset, min(offset + steps[index], query_indptr[index + 1]))
        for index in np.flatnonzero(np.diff(query_indptr))
        for offset in range(query_indptr[index], query_indptr[index + 1], steps[index])
    ]
    # The result does not depend on the order of merges. A lock guards a range of queries.
    stripe_size = ceil_div(len(probes), min(get_thread_count(), _MAX_LOCKS))
    locks = [threading.Lock() for _ in range(0, len(probes), stripe_size)]

    def scan_list(task: tuple[int, int, int]) -> None:
        index, offset, end = task
        queries = entries[offset:end] // probes.shape[1]
        points = lists.indices[lists.indptr[index] : lists.indptr[index + 1]]
        table = compute_table(rows[queries], points)
        bounds = np.searchsorted(queries, np.arange(len(locks) + 1) * stripe_size).tolist()
        for lock, lo, hi in zip(locks, bounds, bounds[1:], strict=False):
            if lo < hi:
                with lock:
                    merge_table(table[lo:hi], queries[lo:hi], points, excluded, top_k)

    list(CPU.map(scan_list, tasks))


def scan_manhattan(
    queries: Floats, points: Floats, rows: Ints,
    lists: PivotLists, probes: Ints, top_k: TopK, excluded: Ints,
) -> None:  # fmt: skip
    """Scan dense float64 rows under the Manhattan metric, without tables of distances."""
    from eigencut.kernels.fused_manhattan import scan_manhattan_lists  # It imports numba.

    # Queries with the same first list probe similar lists, so they fill the vector lanes.
    order = CPU.group_by(probes[:, 0], len(lists))[1]
    block_size = max(min(ceil_div(len(order), 4 * get_thread_count()), _MAX_BLOCK), _MIN_BLOCK)
    point_groups = lists.indptr, lists.indices

    def scan_block(offset: int) -> None:
        block = order[offset : offset + block_size]
        block_queries = np.ascontiguousarray(queries[rows[block]], np.float64)
        nearest = TopK(top_k.indices[block], top_k.squared_distances[block])
        for phase in np.hsplit(probes[block], [1]):  # The first list tightens the bounds most.
            indptr, entries = CPU.group_by(phase.ravel(), len(lists))
            groups = indptr, entries // max(phase.shape[1], 1)
            scan_manhattan_lists(
                block_queries, groups, points, point_groups, nearest, excluded[block]
            )
        top_k.indices[block] = nearest.indices
        top_k.squared_distances[block] = nearest.squared_distances

    list(CPU.map(scan_block, range(0, len(order), block_size)))


def search_manhattan(queries: Floats | None, points: Floats, n_neighbors: int) -> TopK:
    """Return the nearest `points` of each query, or with None the nearest others of each point."""
    rows = np.arange(len(points if queries is None else queries), dtype=np.int32)
    excluded = rows if queries is None else np.full_like(rows, -1)
    lists = PivotLists(np.zeros(1, np.int64), np.array([0, len(points)]), np.arange(len(points)))
    top_k, probes = allocate_top_k(len(rows), n_neighbors), lists.probe_all(len(rows))
    scan_manhattan(
        points if queries is None else queries, points, rows, lists, probes, top_k, excluded
    )
    return top_k
