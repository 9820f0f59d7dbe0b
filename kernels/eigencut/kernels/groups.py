"""Sums over groups of rows, in an order that no device or thread count changes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from eigencut.kernels.arithmetic import ceil_div
from eigencut.kernels.backend import Floats, Ints, get_device, get_namespace, launch_kernel
from eigencut.kernels.jit import compiled
from eigencut.kernels.warps import get_lane_index, get_warp_count, get_warp_index, get_warp_size

xp = np

_CHUNK_SIZE = 256  # A large group is summed in chunks of this size, so that many warps share it.


@compiled
def _add_rows(values: Floats, indices: Ints, first: Any, end: Any, sums: Floats, out: Any) -> None:
    """Add the rows `indices[first:end]` of `values` to `sums[out]`, in order."""
    if values.shape[1] == 1 and get_warp_size() == 1:  # The sum can stay in a register.
        total = sums[out, 0]
        for position in range(first, end):
            total += values[xp.uint32(indices[xp.uint32(position)]), 0]
        sums[out, 0] = total
        return
    for position in range(first, end):
        row = xp.uint32(indices[xp.uint32(position)])
        for column in range(get_lane_index(), values.shape[1], get_warp_size()):
            sums[out, column] += values[row, column]


@compiled
def _sum_chunks(
    lo: int,
    hi: int,
    values: Floats,
    indptr: Ints,
    indices: Ints,
    labels: Ints,
    partial_sums: Floats,
) -> None:
    # Chunk c sums the rows from position c * _CHUNK_SIZE to the end of the chunk or group.
    for item in range(lo + get_warp_index(), hi, get_warp_count()):
        chunk, first = xp.uint32(item), item * _CHUNK_SIZE
        end = min(first + _CHUNK_SIZE, indptr[labels[indices[first]] + 1])
        _add_rows(values, indices, first, end, partial_sums, chunk)


@compiled
def _sum_groups(
    lo: int,
    hi: int,
    values: Floats,
    indptr: Ints,
    indices: Ints,
    partial_sums: Floats,
    sums: Floats,
) -> None:
    for item in range(lo + get_warp_index(), hi, get_warp_count()):
        group, first, end = xp.uint32(item), xp.int64(indptr[item]), xp.int64(indptr[item + 1])
        first_chunk = (first + _CHUNK_SIZE - 1) // _CHUNK_SIZE
        _add_rows(values, indices, first, min(first_chunk * _CHUNK_SIZE, end), sums, group)
        for chunk in range(first_chunk, (end + _CHUNK_SIZE - 1) // _CHUNK_SIZE):
            for column in range(get_lane_index(), values.shape[1], get_warp_size()):
                sums[group, column] += partial_sums[chunk, column]


@dataclass(frozen=True, eq=False)
class Groups:
    """Rows sorted into groups: group g is `indices[indptr[g]:indptr[g + 1]]`."""

    labels: Ints  # (n_rows,) the group of each row
    indptr: Ints  # (n_groups + 1,)
    indices: Ints  # (n_rows,)

    @classmethod
    def from_labels(cls, labels: Ints, n_groups: int) -> "Groups":
        """Group rows by `labels`, which must lie in 0..n_groups-1."""
        device = get_device(labels)
        labels = device.xp.ascontiguousarray(labels, dtype=device.xp.int32)
        return cls(labels, *device.group_by(labels, n_groups))

    def __len__(self) -> int:
        return len(self.indptr) - 1

    @property
    def counts(self) -> Ints:
        return self.indptr[1:] - self.indptr[:-1]

    def sum(self, values: Floats) -> Floats:
        """Return each group's float64 sum of `values`, (n_rows,) or (n_rows, n_columns)."""
        xp = get_namespace(values)
        n_columns = 1 if values.ndim == 1 else values.shape[1]
        table = xp.ascontiguousarray(values).reshape(len(values), n_columns)
        partial_sums = xp.zeros((ceil_div(len(self.indices), _CHUNK_SIZE), n_columns))
        sums = xp.zeros((len(self), n_columns))
        grouped = table, self.indptr, self.indices
        launch_kernel(
            _sum_chunks,
            len(partial_sums),
            *grouped,
            self.labels,
            partial_sums,
            steps=2 * _CHUNK_SIZE * n_columns,
        )
        steps = 4 * (min(len(values) // max(len(self), 1), _CHUNK_SIZE) + 2) * n_columns
        launch_kernel(_sum_groups, len(sums), *grouped, partial_sums, sums, steps=steps)
        return sums.reshape(len(self), *values.shape[1:])


def sum_by_label(labels: Ints, values: Floats, n_groups: int) -> Floats:
    """Return the float64 sums of `values` for each label: a deterministic weighted `bincount`."""
    return Groups.from_labels(labels, n_groups).sum(values)


def build_indptr(counts: Ints) -> Ints:
    """Return the int64 offsets of consecutive segments of sizes `counts`, and the total."""
    xp = get_namespace(counts)
    indptr = xp.zeros(len(counts) + 1, xp.int64)
    indptr[1:] = counts
    return xp.cumsum(indptr, out=indptr)


def compute_cumulative_sums(values: Floats) -> Floats:
    """Return the cumulative sums of a vector of floats, with the same bits on every run."""
    # CuPy gives a vector to CUB, whose order of addition varies, but scans a matrix by itself.
    return get_namespace(values).cumsum(values[None], axis=1)[0]
