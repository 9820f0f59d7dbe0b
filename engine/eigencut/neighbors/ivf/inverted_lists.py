"""Multiply each query with one inverted list, in a few batched products."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from eigencut.kernels.arithmetic import ceil_div
from eigencut.kernels.backend import CPU, Floats, Ints, get_device, to_host
from eigencut.kernels.batches import find_batch_starts
from eigencut.kernels.nearest import ALIGNMENT, COUNT, Tiles, TopK
from eigencut.kernels.threads import get_thread_count
from eigencut.neighbors.core.brute_force import multiply_and_update
from eigencut.utils.progress import track_progress

type QueryGroups = tuple[Ints, Ints]  # `indptr` on the host, and `indices` on the device

_QUERIES, _POINTS = 0, 1  # The first axis of the spans.
_MIN_BLOCK, _MAX_BLOCK = 512, 8192  # Queries in one task of the CPU.
_PHASES = [1]  # The first list is scanned before the others, as it tightens the bounds most.
_ROUNDS_PER_TRANSFER = 16  # On a GPU, rounds of probes that share one synchronization.
_MIN_TILE_ROWS = 32
_MIN_BATCH = 64  # Where padding may fill this many tiles, large ones are split to the mean size.


@dataclass(frozen=True, eq=False)
class InvertedLists:
    """Points sorted into lists: list c is `points[indptr[c]:indptr[c + 1]]`."""

    points: Floats
    indptr: Ints  # (n_lists + 1,) on the host
    centers: Floats  # The origins of the products, so that distant lists lose no precision.

    def __len__(self) -> int:
        return len(self.centers)

    def scan_lists(
        self,
        queries: Floats,
        probes: Ints,
        top_k: TopK,
        exclude_self: bool,
        rounds: list[QueryGroups] | None = None,
    ) -> None:
        """Update `top_k` from the (n_probes, n_queries) lists `probes`; `len(self)` means none.

        Calls with equal `probes` can share `rounds` from `group_queries`, which synchronizes.
        """
        if get_device(queries) is CPU:
            self._scan_on_cpu(queries, probes, top_k, exclude_self)
        else:
            for groups in rounds or self.group_queries(probes):
                self._scan_batched(queries, groups, top_k, exclude_self)

    def group_queries(self, probes: Ints) -> Iterator[QueryGroups]:
        """Yield the queries of each list, for each row of `probes`."""
        device = get_device(probes)
        for offset in range(0, len(probes), _ROUNDS_PER_TRANSFER):
            rows = probes[offset : offset + _ROUNDS_PER_TRANSFER]
            indptrs, indices = zip(*(device.group_by(row, len(self)) for row in rows), strict=True)
            yield from zip(to_host(device.xp.stack(indptrs)), indices, strict=True)

    def _scan_on_cpu(self, queries: Floats, probes: Ints, top_k: TopK, exclude_self: bool) -> None:
        from eigencut.kernels.fused_scan import scan_lists  # It imports numba.

        # Queries with the same first list probe similar lists, so they fill the vector lanes.
        order = CPU.group_by(probes[0], len(self))[1]
        block_size = max(min(len(order) // (4 * get_thread_count()), _MAX_BLOCK), _MIN_BLOCK)

        def scan_block(offset: int) -> None:
            rows = order[offset : offset + block_size]
            for phase in np.split(probes.take(rows, axis=1), _PHASES):
                if phase.size:
                    query_indptr, entries = CPU.group_by(phase.T.ravel(), len(self))
                    groups = query_indptr, rows[entries[: query_indptr[-1]] // len(phase)]
                    scan_lists(
                        queries, groups, self.points, self.indptr, self.centers, top_k, exclude_self
                    )

        offsets = range(0, len(order), block_size)
        results = CPU.map(scan_block, offsets)
        list(track_progress(results, "neighbours", len(offsets)) if len(probes) > 1 else results)

    def _scan_batched(
        self, queries: Floats, groups: QueryGroups, top_k: TopK, exclude_self: bool
    ) -> None:
        device, (query_indptr, query_indices) = get_device(queries), groups
        n_features, budget = queries.shape[1], device.block_bytes // 4
        max_padding = device.launch_bytes // 4
        spans = _split_tiles(query_indptr, self.indptr, n_features, budget, max_padding)
        batches = _iterate_batches(
            spans[_QUERIES, :, COUNT],
            _pad_sizes(spans[_POINTS, :, COUNT]),
            n_features,
            budget,
            max_padding,
        )
        spans = device.put(spans)

        def multiply_batch(batch: tuple[slice, int, int]) -> None:
            tiles, n_rows, n_columns = batch
            rows = Tiles.gather(
                queries, query_indices, spans[_QUERIES, tiles], self.centers, n_rows
            )
            columns = Tiles.gather(
                self.points, query_indices[:0], spans[_POINTS, tiles], self.centers, n_columns
            )
            multiply_and_update(rows, columns, top_k, exclude_self)

        list(device.map(multiply_batch, batches))


def _pad_sizes(list_sizes: Ints) -> Ints:
    return list_sizes + -list_sizes % ALIGNMENT


def _split_tiles(
    query_indptr: Ints, indptr: Ints, n_features: int, budget: int, max_padding: int
) -> Ints:
    """Return (2, n_tiles, 3) spans of queries and of points, sorted by shape."""
    query_counts, list_sizes = np.diff(query_indptr), np.diff(indptr)
    max_rows = budget // (list_sizes + n_features)
    mean_count = query_counts.sum() // max(np.count_nonzero(query_counts), 1)
    if _MIN_BATCH * mean_count * (list_sizes.mean() + n_features) < max_padding:
        max_rows = np.minimum(max_rows, mean_count)
    max_rows = np.maximum(max_rows, _MIN_TILE_ROWS)
    n_parts = np.where(list_sizes > 0, ceil_div(query_counts, max_rows), 0)
    list_indices = np.repeat(np.arange(len(list_sizes)), n_parts)
    parts = np.arange(len(list_indices)) - np.repeat(np.cumsum(n_parts) - n_parts, n_parts)
    first, end = (
        query_counts[list_indices] * part // n_parts[list_indices] for part in (parts, parts + 1)
    )
    spans = (
        [query_indptr[list_indices] + first, end - first, list_indices],
        [indptr[list_indices], list_sizes[list_indices], list_indices],
    )
    order = np.lexsort((first - end, -_pad_sizes(list_sizes[list_indices])))
    return np.ascontiguousarray(np.array(spans, np.int32).transpose(0, 2, 1)[:, order])


def _iterate_batches(
    query_counts: Ints, list_sizes: Ints, n_features: int, budget: int, max_padding: int
) -> Iterator[tuple[slice, int, int]]:
    """Yield ranges of tiles that fit `budget` and need little padding, with their shapes."""
    offsets = find_batch_starts(query_counts, list_sizes, n_features, budget, max_padding)
    tiles = map(slice, offsets.tolist(), [*offsets[1:].tolist(), len(query_counts)])
    shapes = (
        np.maximum.reduceat(counts, offsets).tolist() for counts in (query_counts, list_sizes)
    )
    return zip(tiles, *shapes, strict=True)
