"""Host loops that compute distances between sparse rows and a few candidates.

All sums are float64 and in ascending order of feature, so a pair has the same distance in each
loop, and a row is at distance 0 from its copy.
"""

from typing import Any

import numpy as np
from scipy import sparse

from eigencut.kernels.backend import CPU, Floats, Ints
from eigencut.kernels.jit import compiled, inlined, vectorized
from eigencut.kernels.nearest import TopK, insert_neighbor
from eigencut.kernels.sparse_nearest import InvertedIndex

_BUCKETS_PER_ENTRY = 4
_BISECTIONS = 12
_CACHE_LINE_ENTRIES = 16
_BLOCK_QUERIES = 1024


@compiled
def _hash_entries(
    indptr: Ints, features: Ints, values: Floats, rows: Ints,
    bucket_indptr: Ints, entry_columns: Ints, entry_features: Ints, entry_values: Floats,
) -> None:  # fmt: skip
    """Sort the entries of `rows` by the low bits of their feature, by counting sort."""
    mask = len(bucket_indptr) - 3
    for row in rows:
        for entry in range(indptr[row], indptr[row + 1]):
            bucket_indptr[np.uint64((features[np.uint64(entry)] & mask) + 2)] += 1
    for bucket in range(mask + 1):
        bucket_indptr[bucket + 2] += bucket_indptr[bucket + 1]
    for column in range(len(rows)):
        for entry in range(np.uint64(indptr[rows[column]]), np.uint64(indptr[rows[column] + 1])):
            cursor = np.uint64((features[entry] & mask) + 1)
            slot = np.uint64(bucket_indptr[cursor])
            bucket_indptr[cursor] += 1
            entry_columns[slot], entry_features[slot] = column, features[entry]
            entry_values[slot] = values[entry]


@compiled
def _fill_table(
    indptr: Ints, features: Ints, values: Floats, rows: Ints,
    bucket_indptr: Ints, entry_columns: Ints, entry_features: Ints, entry_values: Floats,
    norms: Floats, table: Floats,
) -> None:  # fmt: skip
    mask = len(bucket_indptr) - 3
    for query in range(np.uint64(len(rows))):
        norm = 0.0
        for entry in range(np.uint64(indptr[rows[query]]), np.uint64(indptr[rows[query] + 1])):
            value, feature = np.float64(values[entry]), features[entry]
            norm += value * value
            bucket = np.uint64(feature & mask)
            end = np.uint64(bucket_indptr[bucket + np.uint64(1)])
            slot = np.uint64(bucket_indptr[bucket])
            while slot < end:
                product = value * entry_values[slot] * (entry_features[slot] == feature)
                table[query, np.uint64(entry_columns[slot])] += product
                slot += np.uint64(1)
        for column in range(np.uint64(len(norms))):
            distance = norm + norms[column] - 2 * table[query, column]
            table[query, column] = distance if distance > 0 else 0.0


def compute_squared_distances(
    queries: sparse.csr_array, query_rows: Ints, points: sparse.csr_array, rows: Ints, norms: Floats
) -> Floats:
    """Return the table from `queries[query_rows]` to `points[rows]`, given all squared `norms`.

    The cost does not depend on the number of features.
    """
    n_entries = int((points.indptr[rows + 1] - points.indptr[rows]).sum())
    n_buckets = 1 << min(_BUCKETS_PER_ENTRY * n_entries, points.shape[1]).bit_length()
    hashed: tuple[Any, Any, Any, Any] = (
        np.zeros(n_buckets + 2, np.int32),
        np.empty(n_entries, np.int32),
        np.empty(n_entries, points.indices.dtype),
        np.empty(n_entries, np.float32),
    )
    _hash_entries(*_get_arrays(points), rows, *hashed)
    table = np.zeros((len(query_rows), len(rows)))
    _fill_table(*_get_arrays(queries), query_rows, *hashed, norms[rows], table)
    return table


@inlined
def _accumulate_rare_features(
    first: int, end: int, features: Ints, values: Floats,
    feature_indptr: Ints, feature_rows: Ints, feature_values: Floats,
    sums: Floats, candidates: Ints,
) -> int:  # fmt: skip
    """Add to `sums` the products over a query's rarest features, and list their rows."""
    n_candidates, budget, min_length, max_length = 0, len(candidates) - 1, 0, 1
    while min_length < budget:  # Posting lists are taken in octaves of length.
        for entry in range(np.uint64(first), np.uint64(end)):
            feature = np.uint64(features[entry])
            start, stop = feature_indptr[feature], feature_indptr[feature + np.uint64(1)]
            if min_length < stop - start <= min(max_length, budget):
                budget -= stop - start
                for posting in range(np.uint64(start), np.uint64(stop)):
                    row = np.uint64(feature_rows[posting])
                    candidates[np.uint64(n_candidates)] = row
                    n_candidates += 1
                    sums[row] += values[entry] * feature_values[posting]
        min_length, max_length = max_length, 2 * max_length
    return n_candidates


@vectorized
def _find_threshold(scores: Floats, count: int, n_selected: int) -> float:
    """Return a value that at least `n_selected` of `scores[:count]` reach, or 0."""
    low, high = np.float32(0), np.float32(0)
    for slot in range(np.uint64(count)):
        high += scores[slot] * scores[slot]
    high = np.sqrt(high / np.float32(n_selected))  # At most `n_selected` scores exceed this.
    for _ in range(_BISECTIONS if count > n_selected else 0):
        middle, n_above = np.float32((low + high) / 2), np.float32(0)
        for slot in range(np.uint64(count)):
            n_above += np.float32(scores[slot] >= middle)
        low, high = (middle, high) if n_above >= n_selected else (low, middle)
        if n_selected <= n_above <= n_selected + n_selected // 8:
            break
    return low  # type: ignore[return-value]


@compiled
def _search_rare_features(
    query_indptr: Ints, query_features: Ints, query_values: Floats, query_rows: Ints,
    indptr: Ints, features: Ints, values: Floats, norms: Floats,
    feature_indptr: Ints, feature_rows: Ints, feature_values: Floats,
    indices: Ints, squared_distances: Floats, exclude_self: bool, n_reranked: int,
    sums: Floats, candidates: Ints, scores: Floats, dense_query: Floats,
) -> None:  # fmt: skip
    for query in range(len(query_rows)):
        row = query_rows[query]
        first, end = query_indptr[row], query_indptr[row + 1]
        count = _accumulate_rare_features(
            first, end, query_features, query_values,
            feature_indptr, feature_rows, feature_values, sums, candidates,
        )  # fmt: skip
        for slot in range(np.uint64(count)):  # A row that is listed twice scores 0 the second time.
            point = np.uint64(candidates[slot])
            scores[slot], sums[point] = sums[point], 0
        threshold, n_selected = _find_threshold(scores, count, n_reranked), 0
        for slot in range(np.uint64(count)):
            candidates[np.uint64(n_selected)] = candidates[slot]
            n_selected += (scores[slot] >= threshold) & (scores[slot] > 0)
        norm = 0.0
        for entry in range(np.uint64(first), np.uint64(end)):
            norm += np.float64(query_values[entry]) * query_values[entry]
            dense_query[np.uint64(query_features[entry])] = query_values[entry]
        n_selected = min(n_selected, 2 * n_reranked)  # Ties can select many.
        for slot in range(np.uint64(n_selected)):  # This loop prefetches many rows concurrently.
            point, total = np.uint64(candidates[slot]), 0.0
            for entry in range(indptr[point], indptr[point + np.uint64(1)], _CACHE_LINE_ENTRIES):
                total += features[np.uint64(entry)] + values[np.uint64(entry)]
            scores[slot] = total
        for slot in range(np.uint64(n_selected)):
            point, product = np.uint64(candidates[slot]), 0.0
            for entry in range(np.uint64(indptr[point]), np.uint64(indptr[point + np.uint64(1)])):
                product += np.float64(dense_query[np.uint64(features[entry])]) * values[entry]
            if not (exclude_self and candidates[slot] == row):
                distance = max(norm + norms[point] - 2 * product, 0.0)
                insert_neighbor(indices, squared_distances, query, candidates[slot], distance, 1)
        for entry in range(np.uint64(first), np.uint64(end)):
            dense_query[np.uint64(query_features[entry])] = 0


def search_rare_features(
    queries: sparse.csr_array,
    query_rows: Ints,
    points: sparse.csr_array,
    inverted: InvertedIndex,
    top_k: TopK,
    exclude_self: bool,
    *,
    n_postings: int,
    n_reranked: int,
) -> None:
    """Fill the empty `top_k` with rows that have the rarest features of `queries[query_rows]`.

    Each query reads whole posting lists, `n_postings` entries at most. The `n_reranked` rows with
    the largest partial products get their exact distance.
    """
    index = *_get_arrays(points), inverted.norms, *_get_arrays(inverted.by_feature)

    def search_block(offset: int) -> None:
        block = slice(offset, offset + _BLOCK_QUERIES)
        outputs = top_k.indices[block], top_k.squared_distances[block]
        scratch: tuple[Any, Any, Any, Any] = (
            np.zeros(points.shape[0], np.float32),
            np.empty(n_postings + 1, np.int32),
            np.empty(n_postings + 1, np.float32),
            np.zeros(points.shape[1], np.float32),
        )
        query_arrays = *_get_arrays(queries), query_rows[block]
        _search_rare_features(*query_arrays, *index, *outputs, exclude_self, n_reranked, *scratch)

    list(CPU.map(search_block, range(0, len(query_rows), _BLOCK_QUERIES)))


def _get_arrays(matrix: sparse.csr_array) -> tuple[Any, Any, Any]:
    return matrix.indptr, matrix.indices, matrix.data
