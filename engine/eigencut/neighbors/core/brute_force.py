"""Exact search among dense rows: every pair, in blocks of matrix products."""

from collections.abc import Callable
from dataclasses import dataclass
from math import isqrt

import numpy as np

from eigencut.kernels.arithmetic import ceil_div
from eigencut.kernels.backend import CPU, Device, Floats, Ints, get_device
from eigencut.kernels.nearest import ALIGNMENT, INVALID_INDEX, Tiles, TopK, update_top_k
from eigencut.kernels.threads import get_thread_count
from eigencut.neighbors.core.result import Neighbors, drop_self_matches

PAIR_WORK = 64  # Screening a pair costs as much as this many multiplications.
_BLOCK_QUERIES = 256  # On the CPU, the queries that share one pass over the points.
_TASK_WORK = 2**25  # Multiplications that repay dispatching a task to a thread.
_MIN_TASKS = 8  # Blocks of queries for the threads, if each block keeps enough rows.
_N_PARTS = 4  # Each part of the points fills lists of its own, so more parts mean more sorting.
_MIN_PART_TILES = 16  # tiles, for a part that has a thread to itself
_POINTS_PER_SLOT = 16  # of its list, for a part that has GPU threads to itself
_RESIDENT_BLOCKS = 16  # Points are shifted for this many blocks of memory at a time.


@dataclass(frozen=True, eq=False)
class BruteForceSearch:
    points: Floats

    def search(self, queries: Floats | None, n_neighbors: int) -> Neighbors:
        return Neighbors.from_top_k(
            search_brute_force(queries, self.points, n_neighbors), 1.0, "exact"
        )

    def to_device(self, device: Device) -> "BruteForceSearch":
        return BruteForceSearch(device.put(self.points))


def search_brute_force(queries: Floats | None, points: Floats, n_neighbors: int) -> TopK:
    """Return the nearest `points` of each query, or with None the nearest others of each point."""
    exclude_self = queries is None
    queries = points if queries is None else queries
    device, (n_points, n_features) = get_device(points), points.shape
    if device is CPU:
        return _search_on_cpu(queries, points, n_neighbors, exclude_self)
    tile_size = isqrt(device.block_bytes // 8)
    n_columns = min(tile_size, n_points)
    offsets = range(0, n_points, n_columns)
    n_concurrent = min(
        device.min_parallel_threads // max(len(queries), 1),
        n_points // (_POINTS_PER_SLOT * n_neighbors),
    )
    if n_concurrent >= _N_PARTS and not exclude_self:
        return _search_by_parts(queries, points, n_neighbors, 1, n_concurrent)
    if 0 < len(queries) <= tile_size and len(offsets) >= _N_PARTS * _MIN_PART_TILES:
        return _search_by_parts(queries, points, n_neighbors, _N_PARTS, 1)
    max_rows = tile_size * tile_size // min(max(n_columns, n_features), tile_size)
    n_rows = min(
        max_rows, max(len(queries) // _MIN_TASKS, tile_size // 4, device.min_parallel_threads)
    )
    top_k = TopK.from_queries(queries, n_neighbors)
    n_resident = max(_RESIDENT_BLOCKS * device.block_bytes // (4 * n_columns * n_features), 1)
    for start in range(0, len(offsets), n_resident):
        resident = offsets[start : start + n_resident]
        columns = list(
            device.map(lambda offset: _gather_tile(points, offset, n_columns, ALIGNMENT), resident)
        )

        def scan_tiles(offset: int, columns: list[Tiles] = columns) -> None:
            rows = _gather_tile(queries, offset, n_rows, 1)
            for tiles in columns:
                multiply_and_update(rows, tiles, top_k, exclude_self)

        list(device.map(scan_tiles, range(0, len(queries), n_rows)))
    return top_k


def _search_on_cpu(queries: Floats, points: Floats, n_neighbors: int, exclude_self: bool) -> TopK:
    from eigencut.kernels.fused_scan import scan_lists  # It imports numba.

    n_blocks = ceil_div(len(queries), max(_BLOCK_QUERIES, _TASK_WORK // max(points.size, 1)))
    # Few queries leave threads idle, unless the points are partitioned too.
    n_tasks = min(get_thread_count(), len(queries) * points.size // _TASK_WORK)
    n_parts = max(min(n_tasks // max(n_blocks, 1), len(points) // _BLOCK_QUERIES), 1)
    bounds = np.arange(n_parts + 1) * len(points) // n_parts
    parts = [TopK.from_queries(queries, n_neighbors) for _ in range(n_parts)]
    origin = np.zeros((1, points.shape[1]), points.dtype)

    def scan_block(task: int) -> None:
        block, part = divmod(task, n_parts)
        rows = np.arange(block * len(queries) // n_blocks, (block + 1) * len(queries) // n_blocks)
        group, indptr = (np.array([0, len(rows)]), rows), bounds[part : part + 2]
        scan_lists(queries, group, points, indptr, origin, parts[part], exclude_self)

    list(CPU.map(scan_block, range(n_blocks * n_parts)))
    return parts[0] if n_parts == 1 else TopK.from_parts(parts, len(queries))


def _search_by_parts(
    queries: Floats, points: Floats, n_neighbors: int, n_tasks: int, n_concurrent: int
) -> TopK:
    """Partition the points if queries are few: each task scans `n_concurrent` parts."""
    device, (n_queries, n_features) = get_device(points), queries.shape
    xp, n_parts = device.xp, n_tasks * n_concurrent
    copies = xp.tile(queries, (n_concurrent, 1))
    rows = _gather_tiles(
        copies, np.arange(n_concurrent) * n_queries, np.full(n_concurrent, n_queries), 1
    )
    n_steps = ceil_div(4 * len(points) * max(n_queries, n_features), n_tasks * device.block_bytes)
    n_steps = min(n_steps, len(points) // n_parts)
    bounds = np.arange(n_parts * n_steps + 1) * len(points) // (n_parts * n_steps)
    offsets, counts = (
        a.reshape(n_tasks, n_concurrent, n_steps) for a in (bounds[:-1], np.diff(bounds))
    )

    def scan_tiles(task: int) -> TopK:
        top_k = TopK.from_queries(copies, n_neighbors)
        for step in range(n_steps):
            columns = _gather_tiles(
                points, offsets[task, :, step], counts[task, :, step], ALIGNMENT
            )
            multiply_and_update(rows, columns, top_k, exclude_self=False)
        return top_k

    return TopK.from_parts(list(device.map(scan_tiles, range(n_tasks))), n_queries)


def _gather_tile(source: Floats, offset: int, count: int, multiple: int) -> Tiles:
    return _gather_tiles(
        source, np.array([offset]), np.array([min(count, len(source) - offset)]), multiple
    )


def _gather_tiles(source: Floats, offsets: Ints, counts: Ints, multiple: int) -> Tiles:
    device, n_rows = get_device(source), int(counts.max())
    spans = device.put(np.array([offsets, counts, 0 * counts], np.int32).T.copy())
    origin = device.xp.zeros((1, source.shape[1]), source.dtype)
    row_indices = device.xp.empty(0, np.int32)
    return Tiles.gather(source, row_indices, spans, origin, n_rows + -n_rows % multiple)


def make_exact_search(points: Floats) -> Callable[[Floats, int], TopK]:
    """Return the function of `(queries, n_neighbors)` that searches all `points`."""
    return lambda queries, n_neighbors: search_brute_force(queries, points, n_neighbors)


def complete_top_k(
    queries: Floats, search: Callable[[Floats, int], TopK], top_k: TopK, exclude_self: bool
) -> None:
    """Replace the incomplete lists of `top_k` by `search(their queries, n_neighbors)`."""
    incomplete = get_device(queries).xp.flatnonzero(top_k.indices[:, -1] == INVALID_INDEX)
    if len(incomplete):
        result = search(queries[incomplete], top_k.indices.shape[1] + exclude_self)
        lists = result.indices, result.squared_distances
        if exclude_self:
            lists = drop_self_matches(*lists, incomplete)
        top_k.indices[incomplete], top_k.squared_distances[incomplete] = lists


def multiply_and_update(queries: Tiles, points: Tiles, top_k: TopK, exclude_self: bool) -> None:
    with np.errstate(over="ignore", invalid="ignore"):  # Such products prune nothing.
        transposed = points.values.transpose(0, 2, 1)
        products = get_device(transposed).matmul_tf32(queries.values, transposed)
    update_top_k(products, queries, points, top_k, exclude_self)
