"""Manhattan search on the host, with one query in each vector lane as in `fused_scan`.

Since |q - p| = 2 max(q, p) - q - p, a feature of a pair takes two instructions. These float32 sums
only prune, and float64 differences give the distances. Importing this module imports numba.
"""

from typing import Any

import numpy as np

from eigencut.kernels.backend import Floats, Ints
from eigencut.kernels.fused_scan import (
    ERROR,
    ERROR_PER_FEATURE,
    HALF_NORM,
    LIMIT,
    WORD_ROWS,
    allocate_workspace,
    mask_candidates,
    tighten_limits,
)
from eigencut.kernels.jit import inlined, vectorized
from eigencut.kernels.nearest import TopK, find_lowest_bit, insert_neighbor
from eigencut.kernels.simd import N_LANES, add_maximum, broadcast, load, store

_CHUNK_ENTRIES = 2**18  # The longer the first chunk, the fewer neighbors are replaced later.
_MIN_NORM = 1e-30  # Added to each norm, so that the error bound also covers underflow.


@inlined
def _shift_row(
    rows: Floats, row: Any, points: Floats, origin: Any, error: float, out: Floats, out_row: Any
) -> tuple[float, float]:
    """Store `rows[row] - points[origin]`. Return a lower bound of -sum / 2, and the norm."""
    total, norm = 0.0, _MIN_NORM
    for feature in range(np.uint64(points.shape[1])):
        value = rows[row, feature] - points[origin, feature]
        out[out_row, feature] = value
        total += value
        norm += abs(value)
    return (-(total + error * norm) / 2, norm) if norm < 1e37 else (-np.inf, np.inf)


@inlined
def _compute_scores(
    panel: Floats, chunk: Floats, terms: Floats, count: int, scores: Floats
) -> None:
    """Set each score to its row's term plus the sum of the maxima of the row and the lane."""
    for first in range(0, count, WORD_ROWS):
        r0, r1 = np.uint64(first), np.uint64(first + 1)
        r2, r3 = np.uint64(first + 2), np.uint64(first + 3)
        a, b, c, d = broadcast(0), broadcast(0), broadcast(0), broadcast(0)
        for feature in range(np.uint64(chunk.shape[1])):
            values = load(panel, feature)
            a = add_maximum(broadcast(chunk[r0, feature]), values, a)
            b = add_maximum(broadcast(chunk[r1, feature]), values, b)
            c = add_maximum(broadcast(chunk[r2, feature]), values, c)
            d = add_maximum(broadcast(chunk[r3, feature]), values, d)
        lowest = broadcast(-np.inf)
        store(scores, r0, add_maximum(broadcast(terms[r0]), lowest, a))
        store(scores, r1, add_maximum(broadcast(terms[r1]), lowest, b))
        store(scores, r2, add_maximum(broadcast(terms[r2]), lowest, c))
        store(scores, r3, add_maximum(broadcast(terms[r3]), lowest, d))


@vectorized
def _scan_lists(
    queries: Floats, query_indptr: Ints, query_indices: Ints, excluded: Ints,
    points: Floats, indptr: Ints, point_indices: Ints, indices: Ints, distances: Floats,
    chunk: Floats, terms: Floats, panel: Floats, scores: Floats, lane_table: Floats,
    lane_rows: Floats,
) -> None:  # fmt: skip
    error = ERROR_PER_FEATURE * (points.shape[1] + 8)
    last = np.uint64(indices.shape[1] - 1)
    for group in range(len(indptr) - 1):
        query_end = query_indptr[group + 1]
        if query_indptr[group] == query_end:
            continue
        for first in range(indptr[group], indptr[group + 1], len(chunk)):
            count = min(len(chunk), indptr[group + 1] - first)
            origin, max_norm = np.uint64(point_indices[first]), 0.0
            for row in range(np.uint64(count)):
                point = np.uint64(point_indices[np.uint64(first) + row])
                terms[row], norm = _shift_row(points, point, points, origin, error, chunk, row)
                max_norm = max(max_norm, norm)
            for offset in range(query_indptr[group], query_end, N_LANES):
                n_active, is_incomplete = min(N_LANES, query_end - offset), False
                for lane in range(np.uint64(n_active)):
                    query = np.uint64(query_indices[np.uint64(offset) + lane])
                    term, norm = _shift_row(queries, query, points, origin, error, lane_rows, lane)
                    is_incomplete |= distances[query, last] == np.inf
                    lane_table[HALF_NORM, lane] = term
                    lane_table[LIMIT, lane] = distances[query, last] / 2 - term
                    lane_table[ERROR, lane] = error * (norm + max_norm)
                for feature in range(np.uint64(points.shape[1])):
                    for lane in range(np.uint64(N_LANES)):
                        panel[feature, lane] = lane_rows[lane, feature]
                _compute_scores(panel, chunk, terms, count, scores)
                if is_incomplete:
                    tighten_limits(scores, count, indices.shape[1] + 1, lane_table)
                for start in range(0, count, WORD_ROWS):
                    mask = mask_candidates(scores, start, lane_table, n_active)
                    while mask != 0:
                        bit = find_lowest_bit(mask)
                        mask &= mask - np.uint64(1)
                        slot, position = bit & (N_LANES - 1), first + start + (bit >> 4)
                        if position >= first + count:
                            break
                        query = np.uint64(query_indices[np.uint64(offset + slot)])
                        index, distance = point_indices[np.uint64(position)], 0.0
                        for feature in range(np.uint64(points.shape[1])):
                            distance += abs(
                                queries[query, feature] - points[np.uint64(index), feature]
                            )
                        if index != excluded[query] and distance < np.inf:
                            insert_neighbor(indices, distances, query, index, distance, 1)
                        limit = distances[query, last] / 2 - lane_table[HALF_NORM, slot]
                        if limit < lane_table[LIMIT, slot]:
                            lane_table[LIMIT, slot] = limit


def scan_manhattan_lists(
    queries: Floats,
    query_groups: tuple[Ints, Ints],
    points: Floats,
    point_groups: tuple[Ints, Ints],
    top_k: TopK,
    excluded: Ints,
) -> None:
    """Update `top_k` of the queries in each group with the points in the group of that index.

    Groups are `(indptr, indices)` pairs, and query q skips the point `excluded[q]`. `top_k` holds
    distances that are not squared. It runs on the calling thread.
    """
    query_groups, point_groups = (
        (np.asarray(indptr, np.int32), np.asarray(indices, np.int32))
        for indptr, indices in (query_groups, point_groups)
    )
    n_features, outputs = points.shape[1], (top_k.indices, top_k.squared_distances)
    n_rows = min(int(np.diff(point_groups[0]).max()), _CHUNK_ENTRIES // (n_features + N_LANES) + 1)
    lane_rows = np.zeros((N_LANES, n_features), np.float32)
    workspace = *allocate_workspace(n_features, n_rows + -n_rows % WORD_ROWS), lane_rows
    _scan_lists(queries, *query_groups, excluded, points, *point_groups, *outputs, *workspace)
