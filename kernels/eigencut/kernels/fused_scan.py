"""The CPU's counterpart of `Tiles` and `update_top_k`: products and pruning in one loop.

Each vector lane holds one query, and products stay in the L1 cache. As on a GPU they only prune,
so both give the same neighbors. Importing this module imports numba.
"""

from typing import Any

import numpy as np

from eigencut.kernels.arithmetic import ceil_div
from eigencut.kernels.backend import CPU, Floats, Ints
from eigencut.kernels.jit import inlined, vectorized
from eigencut.kernels.nearest import (
    TopK,
    compute_squared_distance,
    find_lowest_bit,
    insert_neighbor,
)
from eigencut.kernels.simd import (
    N_LANES,
    broadcast,
    load,
    mask_not_greater,
    multiply_add,
    select_less,
    store,
)

_TILE_ROWS = 6  # With AVX2 their sums fill 12 of the 16 registers.
WORD_ROWS = 4  # Rows whose masks fill a 64-bit word.
_CHUNK_ROWS = 384  # A multiple of both. Their scores take 24 KiB.
_MAX_CHUNK_ENTRIES = 2**18  # Longer lists get several chunks at once, within the L2 cache.
_BISECTIONS = 6
_GROUPS_PER_NEIGHBOR = 6  # With so many groups, about one neighbor in 12 shares its group.
# A bound on the rounding error of a score and of the exact distance, per feature, as a fraction of
# the two squared norms.
ERROR_PER_FEATURE = 2.0**-21
LIMIT, HALF_NORM, ERROR = 0, 1, 2  # Rows of `lane_table`.


@inlined
def _shift_points(
    points: Floats, first: int, count: int, origins: Floats, origin: int, error: Any,
    chunk: Floats, half_norms: Floats,
) -> Any:  # fmt: skip
    """Fill `chunk` and lower bounds of its `half_norms`. Return the largest squared norm."""
    max_norm = np.float32(0)
    for row in range(np.uint64(count)):
        point, norm = np.uint64(first) + row, np.float32(0)
        for feature in range(np.uint64(points.shape[1])):
            value = np.float32(points[point, feature] - origins[np.uint64(origin), feature])
            chunk[row, feature] = value
            norm += value * value
        half_norms[row] = norm * (1 - error) / 2 if norm < 1e37 else -np.inf
        max_norm = norm if norm > max_norm else max_norm
    return max_norm if max_norm < 1e37 else np.inf


@inlined
def _compute_scores(
    panel: Floats, chunk: Floats, half_norms: Floats, count: int, scores: Floats
) -> None:
    """Set `scores` to `half_norms[:, None] + chunk @ panel`, in whole tiles of rows."""
    for first in range(0, count, _TILE_ROWS):
        r0, r1, r2 = np.uint64(first), np.uint64(first + 1), np.uint64(first + 2)
        r3, r4, r5 = np.uint64(first + 3), np.uint64(first + 4), np.uint64(first + 5)
        a, b, c = broadcast(half_norms[r0]), broadcast(half_norms[r1]), broadcast(half_norms[r2])
        d, e, f = broadcast(half_norms[r3]), broadcast(half_norms[r4]), broadcast(half_norms[r5])
        for feature in range(np.uint64(chunk.shape[1])):
            values = load(panel, feature)
            a = multiply_add(broadcast(chunk[r0, feature]), values, a)
            b = multiply_add(broadcast(chunk[r1, feature]), values, b)
            c = multiply_add(broadcast(chunk[r2, feature]), values, c)
            d = multiply_add(broadcast(chunk[r3, feature]), values, d)
            e = multiply_add(broadcast(chunk[r4, feature]), values, e)
            f = multiply_add(broadcast(chunk[r5, feature]), values, f)
        store(scores, r0, a)
        store(scores, r1, b)
        store(scores, r2, c)
        store(scores, r3, d)
        store(scores, r4, e)
        store(scores, r5, f)


@inlined
def tighten_limits(scores: Floats, count: int, n_required: int, lane_table: Floats) -> None:
    """Lower each lane's limit to a score that `n_required` rows reach, plus the rounding error.

    It bisects on the minima of groups of rows, which it stores in the second half of `scores`.
    """
    zero, one, half = broadcast(0), broadcast(1), broadcast(0.5)
    n_groups, first = min(count, _GROUPS_PER_NEIGHBOR * n_required), len(scores) // 2
    for group in range(n_groups):
        store(scores, first + group, load(scores, group))
    for offset in range(n_groups, count, n_groups):
        for group in range(min(n_groups, count - offset)):
            score, low = load(scores, offset + group), load(scores, first + group)
            store(scores, first + group, select_less(score, low, score, low))
    low, high, weight = broadcast(np.inf), zero, broadcast(1 / n_groups)
    for row in range(first, first + n_groups):
        score = load(scores, row)
        low, high = select_less(score, low, score, low), multiply_add(score, weight, high)
    bound = low if n_required == 1 else broadcast(np.inf)
    required = broadcast(n_required)
    for _ in range(_BISECTIONS if n_required > 1 else 0):
        middle, n_below = multiply_add(low, half, multiply_add(high, half, zero)), zero
        for row in range(first, first + n_groups):
            n_below = multiply_add(select_less(load(scores, row), middle, one, zero), one, n_below)
        low = select_less(n_below, required, middle, low)
        high = select_less(n_below, required, high, middle)
        bound = select_less(n_below, required, bound, middle)
    bound, limits = multiply_add(load(lane_table, ERROR), one, bound), load(lane_table, LIMIT)
    store(lane_table, LIMIT, select_less(bound, limits, bound, limits))


@inlined
def mask_candidates(scores: Floats, row: int, lane_table: Floats, n_active: int) -> Any:
    """Return a bit for each score within its lane's limit, in WORD_ROWS rows from `row` on."""
    limits, mask = load(lane_table, LIMIT), np.uint64(0)
    for step in range(WORD_ROWS):
        mask |= mask_not_greater(load(scores, row + step), limits) << np.uint64(N_LANES * step)
    return mask & np.uint64((1 << n_active) - 1) * np.uint64(0x0001000100010001)


@vectorized
def _scan_lists(
    queries: Floats, query_indptr: Ints, query_indices: Ints,
    points: Floats, indptr: Ints, origins: Floats,
    indices: Ints, squared_distances: Floats, exclude_self: bool,
    chunk: Floats, half_norms: Floats, panel: Floats, scores: Floats, lane_table: Floats,
) -> None:  # fmt: skip
    error = np.float32(ERROR_PER_FEATURE * (points.shape[1] + 8))
    last = np.uint64(indices.shape[1] - 1)
    for origin in range(len(origins)):
        query_end = query_indptr[origin + 1]
        if query_indptr[origin] == query_end:
            continue
        for first in range(indptr[origin], indptr[origin + 1], len(chunk)):
            count = min(len(chunk), indptr[origin + 1] - first)
            max_norm = _shift_points(
                points, first, count, origins, origin, error, chunk, half_norms
            )
            for offset in range(query_indptr[origin], query_end, N_LANES):
                n_active, is_incomplete = min(N_LANES, query_end - offset), False
                for lane in range(np.uint64(n_active)):
                    query = np.uint64(query_indices[np.uint64(offset) + lane])
                    norm = np.float32(0)
                    for feature in range(np.uint64(points.shape[1])):
                        value = np.float32(origins[origin, feature] - queries[query, feature])
                        panel[feature, lane] = value
                        norm += value * value
                    half_norm = norm * (1 - error) / 2 if norm < 1e37 else -np.inf
                    worst = squared_distances[query, last]
                    is_incomplete |= worst == np.inf
                    lane_table[HALF_NORM, lane] = half_norm
                    lane_table[LIMIT, lane] = worst / 2 - half_norm
                    lane_table[ERROR, lane] = error * (norm + max_norm) if norm < 1e37 else np.inf
                _compute_scores(panel, chunk, half_norms, count, scores)
                if is_incomplete:  # An empty list would accept most early points.
                    tighten_limits(scores, count, indices.shape[1] + exclude_self, lane_table)
                for row in range(0, count, WORD_ROWS):
                    mask = mask_candidates(scores, row, lane_table, n_active)
                    while mask != 0:
                        bit = find_lowest_bit(mask)
                        mask &= mask - np.uint64(1)
                        lane, point = bit & (N_LANES - 1), first + row + (bit >> 4)
                        query = np.uint64(query_indices[np.uint64(offset + lane)])
                        if point >= first + count or (exclude_self and point == np.int64(query)):
                            continue
                        distance = compute_squared_distance(
                            queries, query, points, np.uint64(point)
                        )
                        insert_neighbor(indices, squared_distances, query, point, distance, 1)
                        worst = squared_distances[query, last]
                        limit = np.float32(worst / 2 - lane_table[HALF_NORM, lane])
                        if worst == 0 and point >= indices[query, last]:
                            limit = np.float32(-np.inf)  # Later points can only lose ties.
                        if limit < lane_table[LIMIT, lane]:
                            lane_table[LIMIT, lane] = limit


def _allocate_aligned(n_rows: int) -> Floats:
    """Return zeros of shape (n_rows, N_LANES), each row in one cache line."""
    buffer = np.zeros((n_rows + 1) * N_LANES, np.float32)
    offset = -(buffer.ctypes.data // 4) % N_LANES
    return buffer[offset : offset + n_rows * N_LANES].reshape(n_rows, N_LANES)


def allocate_workspace(n_features: int, n_rows: int) -> tuple[Floats, ...]:
    """Return `chunk`, `half_norms`, `panel`, `scores` and `lane_table`."""
    chunk = np.zeros((n_rows, n_features), np.float32), np.zeros(n_rows, np.float32)
    return *chunk, *map(_allocate_aligned, (n_features, 2 * n_rows, 3))


def scan_lists(
    queries: Floats,
    query_groups: tuple[Ints, Ints],
    points: Floats,
    indptr: Ints,
    origins: Floats,
    top_k: TopK,
    exclude_self: bool,
) -> None:
    """Update `top_k` of the queries in group g with `points[indptr[g]:indptr[g + 1]]`.

    `query_groups` is an `(indptr, indices)` pair. Products are taken about `origins[g]`.
    It runs on the calling thread, and concurrent calls must have disjoint queries.
    """
    # The longer the first chunk, the fewer neighbors are replaced later.
    max_rows = min(int(np.diff(indptr).max()), _MAX_CHUNK_ENTRIES // (points.shape[1] + N_LANES))
    n_rows = max(ceil_div(max_rows, _CHUNK_ROWS), 1) * _CHUNK_ROWS
    workspace = allocate_workspace(points.shape[1], n_rows)
    query_indptr, query_indices, indptr = (np.asarray(a, np.int32) for a in (*query_groups, indptr))
    lists, outputs = (points, indptr, origins), (top_k.indices, top_k.squared_distances)
    _scan_lists(queries, query_indptr, query_indices, *lists, *outputs, exclude_self, *workspace)


def rank_shared_candidates(
    queries: Floats, labels: Ints, points: Floats, candidates: Ints, n_neighbors: int
) -> TopK:
    """Return `rank_candidates(queries, points, candidates[labels], n_neighbors)`.

    It is faster if many queries share a label. Each row of `candidates` must ascend, and hold at
    least `n_neighbors` valid indices. Label g's products are taken about `points[g]`.
    """
    query_indptr, query_indices = CPU.group_by(labels, len(candidates))
    present = np.flatnonzero(np.diff(query_indptr))
    groups = np.append(query_indptr[present], len(queries)), query_indices
    shared = candidates[present].ravel()
    indptr = np.arange(len(present) + 1) * candidates.shape[1]
    top_k = TopK.from_queries(queries, n_neighbors)
    scan_lists(queries, groups, points.take(shared, axis=0), indptr, points[present], top_k, False)
    return TopK(shared.take(top_k.indices), top_k.squared_distances)
