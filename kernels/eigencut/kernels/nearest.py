"""Keep each query's nearest points, ranked by distances that are computed from differences.

A matrix product only prunes candidates, with a margin for its rounding error. So results depend on
the set of candidates, never on the product's last bits, the batch or the order of updates.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from eigencut.kernels.backend import (
    Bools,
    Floats,
    Ints,
    get_device,
    get_namespace,
    launch_kernel,
    map_row_blocks,
)
from eigencut.kernels.jit import (
    get_grid_stride,
    get_thread_index,
    inlined,
    overridden_on_cpu,
    vectorized,
)
from eigencut.kernels.warps import (
    get_lane_index,
    get_warp_count,
    get_warp_index,
    get_warp_size,
    sum_over_warp,
    sync_warp,
)

xp: Any = np

INVALID_INDEX = 2**31 - 1  # Pads an incomplete list; it sorts last among ties.
WORD_BITS = 64  # Points are screened this many at a time, into the bits of one word.
ALIGNMENT = 16  # Tiles of points are padded to whole vectors of the CPU.
# `matmul_tf32` may round each factor to ten bits, which moves a squared distance by up to 2⁻⁹
# of the two squared norms. Shrinking the norms by a little more gives a lower bound.
_NORM_FACTOR = 1 - 2.5e-3
_BISECTIONS = 6
_MIN_SKIP_LENGTH = 32
FIRST, COUNT, ORIGIN = 0, 1, 2  # Columns of `Tiles.spans`.


@dataclass(frozen=True, eq=False)
class TopK:
    """For each query the nearest points so far, ascending, with ties by index."""

    indices: Ints  # (n_queries, n_neighbors) int32
    squared_distances: Floats  # (n_queries, n_neighbors), of the queries' dtype

    @classmethod
    def from_queries(cls, queries: Floats, n_neighbors: int) -> "TopK":
        device, shape = get_device(queries), (len(queries), n_neighbors)
        top_k = cls(device.xp.empty(shape, np.int32), device.xp.empty(shape, queries.dtype))

        def fill_block(rows: slice) -> None:
            top_k.indices[rows], top_k.squared_distances[rows] = INVALID_INDEX, np.inf

        list(map_row_blocks(device, fill_block, len(queries), 4 * n_neighbors))
        return top_k

    @classmethod
    def from_parts(cls, parts: list["TopK"], n_queries: int) -> "TopK":
        """Merge results for ascending ranges of points. A part stacks those of several ranges."""
        xp, n_neighbors = get_namespace(parts[0].indices), parts[0].indices.shape[1]
        indices, squared_distances = (
            xp.concatenate(tables)
            .reshape(-1, n_queries, n_neighbors)
            .swapaxes(0, 1)
            .reshape(n_queries, -1)
            for tables in zip(
                *((part.indices, part.squared_distances) for part in parts), strict=True
            )
        )
        nearest = (
            xp.arange(n_queries)[:, None],
            xp.argsort(squared_distances, axis=1, kind="stable")[:, :n_neighbors],
        )
        return cls(
            xp.ascontiguousarray(indices[nearest]), xp.ascontiguousarray(squared_distances[nearest])
        )


@dataclass(frozen=True, eq=False)
class Tiles:
    """Ranges of rows, shifted and padded to one size for a batched matrix product."""

    source: Floats  # (n, n_features)
    indices: Ints  # int32: a tile has the rows `indices[first:first + count]`; empty for identity
    spans: Ints  # (n_tiles, 3) int32: first, count, and the row of the origin
    values: Floats  # (n_tiles, n_rows, n_features) float32, zero beyond the count
    half_norms: Floats  # (n_tiles, n_rows) float32: slightly under half of each squared norm

    @classmethod
    def gather(
        cls, source: Floats, row_indices: Ints, spans: Ints, origins: Floats, n_rows: int
    ) -> "Tiles":
        xp, n_features = get_namespace(source), source.shape[1]
        values = xp.empty((len(spans), n_rows, n_features), xp.float32)
        half_norms = xp.empty((len(spans), n_rows), xp.float32)
        arrays = source, row_indices, spans, origins, values, half_norms
        launch_kernel(_gather_tiles, len(spans) * n_rows, *arrays, steps=n_features // 4)
        return cls(source, row_indices, spans, values, half_norms)


@inlined
def _get_row_index(row_indices: Ints, position: int) -> Any:
    return xp.int64(row_indices[position]) if len(row_indices) > 0 else xp.int64(position)


@vectorized
def _gather_tiles(
    lo: int,
    hi: int,
    source: Floats,
    row_indices: Ints,
    spans: Ints,
    origins: Floats,
    values: Floats,
    half_norms: Floats,
) -> None:
    for item in range(lo + get_warp_index(), hi, get_warp_count()):
        tile = item // values.shape[1]
        slot = item % values.shape[1]
        norm = xp.float32(0)
        if slot < spans[tile, COUNT]:
            row = _get_row_index(row_indices, spans[tile, FIRST] + slot)
            origin = spans[tile, ORIGIN]
            for feature in range(get_lane_index(), source.shape[1], get_warp_size()):
                value = xp.float32(source[row, feature] - origins[origin, feature])
                values[tile, slot, feature] = value
                norm += value * value
        else:
            for feature in range(get_lane_index(), source.shape[1], get_warp_size()):
                values[tile, slot, feature] = 0
        norm = sum_over_warp(norm)
        # A norm that overflows must not prune any candidate.
        half_norms[tile, slot] = (
            norm * xp.float32(_NORM_FACTOR / 2) if norm < 1e37 else xp.float32(-xp.inf)
        )


@overridden_on_cpu("eigencut.kernels.simd_distance:compute_squared_distance")
@inlined
def compute_squared_distance(queries: Floats, query: Any, points: Floats, point: Any) -> Any:
    total = queries[query, 0] - queries[query, 0]  # Zero, in the precision of the coordinates.
    for feature in range(get_lane_index(), queries.shape[1], get_warp_size()):
        difference = queries[query, feature] - points[point, feature]
        total += difference * difference
    return sum_over_warp(total)


@inlined
def insert_by_scalars(
    indices: Ints,
    squared_distances: Floats,
    query: Any,
    point: Any,
    sq_distance: float,
    n_lanes: int,
) -> None:
    """Insert `point` into the sorted row `query`. `n_lanes` is the warp size, or 1 for a thread."""
    row = xp.uint64(query)
    last = indices.shape[1] - 1
    worst = squared_distances[row, xp.uint64(last)]
    if not (
        sq_distance < worst or (sq_distance == worst and point < indices[row, xp.uint64(last)])
    ):
        return
    lane = get_lane_index() if n_lanes > 1 else 0
    front = 0  # Entries ahead of this one stay.
    while (
        last > _MIN_SKIP_LENGTH
        and front + 8 < last
        and squared_distances[row, front + 8] < sq_distance
    ):
        front += 8
    n_moved = 0
    # Rewriting all the rest costs less than a mispredicted branch that stops early.
    for first in range(0, last - front, n_lanes):
        is_active = first + lane < last - front
        slot = last - (first + lane if is_active else first)
        current, previous = (
            squared_distances[row, xp.uint64(slot)],
            squared_distances[row, xp.uint64(slot - 1)],
        )
        moves = xp.int64(sq_distance < previous)
        index = indices[row, xp.uint64(slot - moves)]
        if n_lanes > 1:
            sync_warp()
        if is_active:
            # `min` and `max` also test for NaN.
            smaller = sq_distance if sq_distance < current else current
            squared_distances[row, xp.uint64(slot)] = previous if previous > smaller else smaller
            indices[row, xp.uint64(slot)] = index
            n_moved += moves
    if n_lanes > 1:
        n_moved = xp.int64(sum_over_warp(xp.int32(n_moved)))
        sync_warp()
    if lane == 0:
        current = squared_distances[row, xp.uint64(front)]
        squared_distances[row, xp.uint64(front)] = sq_distance if sq_distance < current else current
        slot = last - n_moved
        while (
            slot > 0
            and squared_distances[row, slot - 1] == sq_distance
            and indices[row, slot - 1] > point
        ):
            indices[row, slot] = indices[row, slot - 1]
            slot -= 1
        indices[row, xp.uint64(slot)] = point
    if n_lanes > 1:
        sync_warp()


# A vector load stalls after overlapping stores, so consecutive insertions into one row are faster
# with `insert_by_scalars`.
insert_neighbor = overridden_on_cpu("eigencut.kernels.simd_insertion:insert_neighbor")(
    insert_by_scalars
)


@inlined
def find_lowest_bit(word: Any) -> Any:
    """Return the index of the lowest set bit, by counting the bits under it: one instruction."""
    count = ~word & (word - xp.uint64(1))
    pairs, nibbles = xp.uint64(0x5555555555555555), xp.uint64(0x3333333333333333)
    count -= (count >> xp.uint64(1)) & pairs
    count = (count & nibbles) + ((count >> xp.uint64(2)) & nibbles)
    count = (count + (count >> xp.uint64(4))) & xp.uint64(0x0F0F0F0F0F0F0F0F)
    return xp.int64((count * xp.uint64(0x0101010101010101)) >> xp.uint64(56))


@inlined
def _estimate_threshold(
    products: Floats,
    half_norms: Floats,
    tile: int,
    slot: int,
    count: int,
    low: float,
    n_neighbors: int,
) -> Any:
    """Return a score that about `n_neighbors` of the first `count` columns do not exceed."""
    # A partial word would be slow.
    count = count if count < WORD_BITS else count // WORD_BITS * WORD_BITS
    high = xp.float32(0)
    for column in range(get_lane_index(), count, get_warp_size()):
        high += half_norms[tile, column] - products[tile, slot, column]
    high = sum_over_warp(high) / xp.float32(count)
    n_left = _BISECTIONS
    while n_left > 0:
        middle = xp.float32((low + high) * xp.float32(0.5))
        n_below = xp.float32(0)
        for column in range(get_lane_index(), count, get_warp_size()):
            n_below += xp.float32(half_norms[tile, column] - products[tile, slot, column] <= middle)
        n_below = sum_over_warp(n_below)
        high = middle if n_below >= n_neighbors else high
        low = low if n_below >= n_neighbors else middle
        n_left = (
            0
            if (n_below >= n_neighbors) & (n_below <= n_neighbors + n_neighbors // 4 + 2)
            else n_left - 1
        )
    return high


@vectorized
def _screen_tiles(
    lo: int,
    hi: int,
    products: Floats,
    queries: Floats,
    query_indices: Ints,
    query_spans: Ints,
    query_half_norms: Floats,
    points: Floats,
    spans: Ints,
    half_norms: Floats,
    indices: Ints,
    squared_distances: Floats,
    prefetch_sink: Bools,
    exclude_self: bool,
) -> None:
    n_neighbors = indices.shape[1]
    n_rows = xp.uint32(products.shape[1])
    last = xp.uint64(n_neighbors - 1)
    # The lists are scattered in memory. A separate loop prefetches many of them concurrently.
    for item in range(lo + get_thread_index(), hi, get_grid_stride()):
        tile = xp.uint32(xp.uint32(item) // n_rows)
        clipped_slot = min(
            xp.int64(item) - tile * xp.int64(n_rows), xp.int64(query_spans[tile, COUNT] - 1)
        )
        query = xp.uint64(_get_row_index(query_indices, query_spans[tile, FIRST] + clipped_slot))
        ends = squared_distances[query, 0] + squared_distances[query, last]
        # Always false.
        prefetch_sink[item] = (ends < 0) | (indices[query, 0] | indices[query, last] < 0)
    for item in range(lo + get_warp_index(), hi, get_warp_count()):
        tile = xp.uint32(xp.uint32(item) // n_rows)
        slot = xp.uint32(xp.uint32(item) % n_rows)
        if slot >= query_spans[tile, COUNT]:
            continue
        query = xp.uint64(_get_row_index(query_indices, query_spans[tile, FIRST] + slot))
        first = xp.int64(spans[tile, FIRST])
        count = xp.int64(spans[tile, COUNT])
        skipped = xp.int64(query) if exclude_self else xp.int64(-1)
        query_half_norm = query_half_norms[tile, slot]
        # An empty list would accept most early points, so the closest are inserted first.
        threshold = xp.float32(xp.inf)
        if squared_distances[query, last] == xp.inf:
            threshold = _estimate_threshold(
                products,
                half_norms,
                tile,
                slot,
                count,
                -query_half_norm,
                n_neighbors + xp.int64(exclude_self),
            )
        for sweep in range(2):
            limit = xp.float32(squared_distances[query, last] / 2 - query_half_norm)
            if sweep == 1 and not (limit > threshold):
                break
            for word in range((count + WORD_BITS - 1) // WORD_BITS):
                limit = threshold if sweep == 0 and threshold < limit else limit
                mask = xp.uint64(0)
                for bit in range(
                    get_lane_index(),
                    min(WORD_BITS, products.shape[2] - word * WORD_BITS),
                    get_warp_size(),
                ):
                    column = xp.uint64(word * WORD_BITS + bit)
                    is_pruned = half_norms[tile, column] - products[tile, slot, column] > limit
                    mask |= xp.uint64(not is_pruned) << xp.uint64(bit)
                mask = sum_over_warp(mask)  # The lanes set different bits.
                if mask == 0:
                    continue
                if (
                    squared_distances[query, last] == 0
                    and first + word * WORD_BITS > indices[query, last]
                ):
                    break  # Among identical points, the rest can only lose ties.
                while mask != 0:
                    column = xp.uint64(word * WORD_BITS + find_lowest_bit(mask))
                    mask &= mask - xp.uint64(1)
                    is_deferred = (
                        half_norms[tile, column] - products[tile, slot, column] > threshold
                    )
                    point = first + xp.int64(column)
                    if point < first + count and is_deferred == (sweep == 1) and point != skipped:
                        sq_distance = compute_squared_distance(
                            queries, query, points, xp.uint64(point)
                        )
                        insert_neighbor(
                            indices, squared_distances, query, point, sq_distance, get_warp_size()
                        )
                limit = xp.float32(squared_distances[query, last] / 2 - query_half_norm)


def update_top_k(
    products: Floats, queries: Tiles, points: Tiles, top_k: TopK, exclude_self: bool
) -> None:
    """Update `top_k` of each tile of queries with its tile of points. No query may be in two tiles.

    `products` holds their inner products. The tiles of points hold consecutive rows.
    """
    n_tiles, n_rows, n_columns = products.shape
    rows = queries.source, queries.indices, queries.spans, queries.half_norms
    columns = points.source, points.spans, points.half_norms
    lists = (
        top_k.indices,
        top_k.squared_distances,
        get_namespace(products).empty(n_tiles * n_rows, bool),
    )
    launch_kernel(
        _screen_tiles,
        n_tiles * n_rows,
        products,
        *rows,
        *columns,
        *lists,
        exclude_self,
        steps=n_columns,
    )


@vectorized
def _rank_candidates(
    lo: int, hi: int, queries: Floats, points: Floats, candidates: Ints,
    table: Floats, indices: Ints, squared_distances: Floats,
) -> None:  # fmt: skip
    for item in range(lo + get_warp_index(), hi, get_warp_count()):
        query = xp.uint64(item)
        # Without the branches of the insertions in between, many rows are fetched concurrently.
        for slot in range(candidates.shape[1]):
            point = xp.int64(candidates[query, slot])
            if point >= 0 and point < points.shape[0]:
                sq_distance = compute_squared_distance(queries, query, points, xp.uint64(point))
                if get_lane_index() == 0:
                    table[query, slot] = sq_distance
        sync_warp()
        for slot in range(candidates.shape[1]):
            point = xp.int64(candidates[query, slot])
            if point >= 0 and point < points.shape[0]:
                insert_neighbor(
                    indices, squared_distances, query, point, table[query, slot], get_warp_size()
                )


def rank_candidates(queries: Floats, points: Floats, candidates: Ints, n_neighbors: int) -> TopK:
    """Return the nearest among each query's distinct candidates, ignoring invalid indices."""
    device, top_k = get_device(queries), TopK.from_queries(queries, n_neighbors)
    steps = candidates.shape[1] * (8 + queries.shape[1] // 4)

    def rank_block(rows: slice) -> None:
        block = device.xp.ascontiguousarray(candidates[rows], dtype=np.int32)
        table = device.xp.empty(block.shape, queries.dtype)
        outputs = table, top_k.indices[rows], top_k.squared_distances[rows]
        launch_kernel(
            _rank_candidates, len(block), queries[rows], points, block, *outputs, steps=steps
        )

    list(map_row_blocks(device, rank_block, len(queries), steps))
    return top_k
