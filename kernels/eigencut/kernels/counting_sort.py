"""A stable counting sort on the host, whose result does not depend on the number of tasks.

Label l has the key l + 1, so that the end of each key's range is the `indptr` of the labels.
"""

from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np

from eigencut.kernels.jit import Ints, compiled

type MapFunction = Callable[[Callable[[int], None], range], Iterator[None]]

_MIN_TASK_SIZE = 2**15
# Each task counts this many keys. More keys are first partitioned into fewer buckets, as the
# cache must hold a line of output for each.
_MAX_COUNTED_KEYS, _MAX_BUCKETS = 2**12, 2**8


@compiled
def _sort_range(
    labels: Ints, positions: Ints, first_key: int, offset: int, ends: Ints, indices: Ints
) -> None:
    """Sort `positions`, or 0, 1, ... if that is empty, by `labels` into `indices[offset:]`."""
    for label in labels:
        ends[np.uint32(label + 1 - first_key)] += 1
    for key in range(len(ends)):
        ends[key], offset = offset, offset + ends[key]
    for index in range(len(labels)):
        slot = np.uint32(labels[index] + 1 - first_key)
        indices[np.uint32(ends[slot])] = positions[index] if len(positions) else index
        ends[slot] += 1


@compiled
def _count_buckets(labels: Ints, shift: int, counts: Ints) -> None:
    for label in labels:
        counts[np.uint32((label + 1) >> shift)] += 1


@compiled
def _scatter_buckets(
    labels: Ints, first: int, shift: int, cursors: Ints, positions: Ints, moved_labels: Ints
) -> None:
    for index in range(len(labels)):
        bucket = np.uint32((labels[index] + 1) >> shift)
        cursor = np.uint32(cursors[bucket])
        positions[cursor], cursors[bucket] = first + index, cursor + 1
        if shift:
            moved_labels[cursor] = labels[index]


def sort_by_label(
    labels: Ints, n_groups: int, n_threads: int, map_tasks: MapFunction
) -> tuple[Ints, Ints]:
    """Return `(indptr, indices)` of `Device.group_by`, for contiguous int32 `labels`."""
    ends, indices = np.zeros(n_groups + 2, np.int32), np.empty(len(labels), np.int32)
    n_tasks = min(len(labels) // _MIN_TASK_SIZE, 2 * n_threads)
    if min(n_tasks // 2, n_threads) <= 1:
        _sort_range(labels, indices[:0], 0, 0, ends, indices)
        return ends[:-1], indices
    shift = 0 if len(ends) <= _MAX_COUNTED_KEYS else (len(ends) // _MAX_BUCKETS).bit_length()
    positions = np.empty_like(indices) if shift else indices
    moved_labels = np.empty(len(labels) if shift else 0, np.int32)
    blocks = list(pairwise(len(labels) * task // n_tasks for task in range(n_tasks + 1)))
    counts = np.zeros((n_tasks, ((len(ends) - 1) >> shift) + 1), np.int32)

    def count_block(task: int) -> None:
        _count_buckets(labels[slice(*blocks[task])], shift, counts[task])

    def scatter_block(task: int) -> None:
        block = slice(*blocks[task])
        _scatter_buckets(labels[block], block.start, shift, cursors[task], positions, moved_labels)

    def sort_buckets(task: int) -> None:
        for bucket in range(task, len(bucket_ends), n_tasks):
            first, end = int(bucket_starts[bucket]), bucket_ends[bucket]
            key_ends = ends[bucket << shift : (bucket + 1) << shift]
            entries = moved_labels[first:end], positions[first:end]
            _sort_range(*entries, bucket << shift, first, key_ends, indices)

    list(map_tasks(count_block, range(n_tasks)))
    cursors = counts.cumsum(axis=0, dtype=np.int32)
    bucket_ends = cursors[-1].cumsum(dtype=np.int32)
    bucket_starts = bucket_ends - cursors[-1]
    cursors += bucket_starts - counts
    list(map_tasks(scatter_block, range(n_tasks)))
    if not shift:
        return bucket_ends[:-1], indices
    list(map_tasks(sort_buckets, range(n_tasks)))
    return ends[:-1], indices
