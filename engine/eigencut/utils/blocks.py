"""Split the rows of X into blocks of bounded memory, and copy arrays between devices."""

import math
import operator
from functools import reduce

from eigencut.kernels.backend import (
    Array,
    Device,
    Ints,
    Matrix,
    fill_row_blocks,
    get_device,
    map_row_blocks,
    split_row_blocks,
    to_host,
)

_SEARCH_BLOCK_FACTOR = 16  # A search splits a block again into tiles that fit the cache.
_BYTES_PER_ROW = 400  # its neighbors, their weights and their temporaries
_BYTES_PER_ENTRY = 12  # a copy in working coordinates, and a temporary


def split_search_blocks(device: Device, X: Array) -> list[slice]:
    """Return blocks of rows that are large enough to amortize the setup of a neighbor search."""
    row_bytes = _BYTES_PER_ROW + _BYTES_PER_ENTRY * X.size // X.shape[0]  # Sparse: stored entries.
    return split_row_blocks(device, X.shape[0], row_bytes // _SEARCH_BLOCK_FACTOR)


def to_device(device: Device, array: Matrix | None) -> Matrix:
    return array if array is None or get_device(array) is device else device.put(to_host(array))


def count_labels(labels: Ints, n_labels: int) -> Ints:
    """Return how often each of 0..n_labels-1 occurs in `labels`, counted in parallel blocks."""
    device = get_device(labels)
    row_bytes = min(32, device.block_bytes // n_labels)  # A block is longer than its counts.

    def count_block(rows: slice) -> Ints:
        return device.xp.bincount(labels[rows], minlength=n_labels)

    return reduce(operator.add, map_row_blocks(device, count_block, len(labels), row_bytes))


def take_rows(array: Array, indices: Ints) -> Array:
    """Return `array[indices]` of a dense vector or matrix, gathered in parallel blocks."""
    device, row_bytes = get_device(array), 32 * math.prod(array.shape[1:])
    if len(indices) * row_bytes <= device.block_bytes:
        return array.take(indices, axis=0)
    array = device.xp.ascontiguousarray(array)  # Otherwise `take` copies it for each block.
    result = device.xp.empty((len(indices), *array.shape[1:]), array.dtype)
    return fill_row_blocks(result, lambda rows: array.take(indices[rows], axis=0), row_bytes)
