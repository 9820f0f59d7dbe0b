"""Find identical rows, so that each is one weighted point."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from eigencut.input.points import Points
from eigencut.kernels.backend import (
    Floats,
    Ints,
    Matrix,
    fill_row_blocks,
    get_device,
    get_namespace,
    to_device_like,
    to_host,
)
from eigencut.kernels.hashing import hash_rows

_SCREENED_COLUMNS = 64  # A wide row is hashed whole only if these columns equal another row's.
_SORT_BYTES = 32  # for each hash of a bucket


@dataclass(frozen=True, eq=False)
class Duplicates:
    unique_indices: Ints  # (n_distinct,) the first occurrence of each distinct row, ascending
    inverse: Ints  # (n_rows,) each row's index in `unique_indices`

    @classmethod
    def from_representatives(cls, representatives: Ints) -> "Duplicates":
        """Group rows by the index of their representative, which must represent itself."""
        xp = get_namespace(representatives)
        is_first = representatives == xp.arange(len(representatives))
        inverse = xp.cumsum(is_first, dtype=xp.int32)[representatives] - 1
        return cls(xp.flatnonzero(is_first).astype(xp.int32), inverse)

    def compose(self, coarser: "Duplicates") -> "Duplicates":
        """Return the groups of all rows, given the `coarser` groups of the unique rows."""
        return Duplicates(
            self.unique_indices[coarser.unique_indices], coarser.inverse[self.inverse]
        )


def find_duplicates(points: Points) -> Duplicates | None:
    """Group rows that are equal in working coordinates; return None if all differ.

    Rows are compared by a 64-bit hash: among ten million, a collision occurs once in 370,000 fits.
    """
    is_wide = not points.is_sparse and points.n_features >= 4 * _SCREENED_COLUMNS
    if not is_wide or points.frame.metric == "cosine":  # Normalization needs the whole row.
        return _group_hashes(hash_points(points))
    hashes = hash_points(_select_middle_columns(points))
    if (groups := _group_hashes(hashes)) is None:
        return None
    xp = get_namespace(hashes)
    candidates = xp.flatnonzero(xp.bincount(groups.inverse)[groups.inverse] > 1)
    hashes[candidates] = hash_points(points.select_subset(candidates))
    return _group_hashes(hashes)


def _select_middle_columns(points: Points) -> Points:
    first = (points.n_features - _SCREENED_COLUMNS) // 2
    columns, frame = slice(first, first + _SCREENED_COLUMNS), points.frame
    frame = frame if frame.offset is None else replace(frame, offset=frame.offset[columns])
    return replace(points, source=points.source[:, columns], frame=frame)


def group_equal_rows(rows: Floats) -> Duplicates | None:
    """Group the bitwise equal rows of a C-ordered array; return None if all differ."""
    return _group_hashes(hash_rows(rows, to_device_like(rows, _make_hash_keys(2 * rows.shape[1]))))


def _group_hashes(hashes: Ints) -> Duplicates | None:
    xp, buckets = get_namespace(hashes), _partition_hashes(hashes)

    def find_first_rows(rows: Ints) -> Ints | None:
        indices = _find_first_occurrences(hashes.take(rows))
        return None if indices is None else rows.take(indices)

    results = list(get_device(hashes).map(find_first_rows, buckets))
    if all(first_rows is None for first_rows in results):
        return None
    representatives = xp.empty(len(hashes), np.int32)
    for rows, first_rows in zip(buckets, results, strict=True):
        representatives[rows] = rows if first_rows is None else first_rows
    return Duplicates.from_representatives(representatives)


def _partition_hashes(hashes: Ints) -> list[Ints]:
    """Return the ascending rows of each bucket, by leading bits. One task sorts a bucket."""
    device = get_device(hashes)
    n_bits = (len(hashes) * _SORT_BYTES // device.block_bytes).bit_length()
    if not n_bits:
        return [device.xp.arange(len(hashes), dtype=np.int32)]
    labels = device.xp.empty(len(hashes), np.int32)
    fill_row_blocks(labels, lambda rows: hashes[rows] >> np.uint64(64 - n_bits), 32)
    indptr, order = device.group_by(labels, 2**n_bits)
    return [order[lo:hi] for lo, hi in pairwise(to_host(indptr).tolist()) if lo < hi]


def _find_first_occurrences(hashes: Ints) -> Ints | None:
    """Return the first index at which each hash occurs, or None if all differ."""
    xp = get_namespace(hashes)
    ascending = xp.sort(hashes)
    is_new = xp.ones(len(hashes), bool)
    is_new[1:] = ascending[1:] != ascending[:-1]
    if is_new.all():
        return None
    order = xp.argsort(hashes, kind="stable")
    first_indices = xp.empty_like(order)
    first_indices[order] = order[xp.flatnonzero(is_new)][xp.cumsum(is_new) - 1]
    return first_indices


def hash_points(points: Points) -> Ints:
    """Return a uint64 hash of the working coordinates of each point."""
    if points.is_sparse:
        return np.concatenate(list(points.map_sparse_blocks(_hash_sparse_rows)))
    return _hash_dense_rows(points)


def _make_hash_keys(count: int) -> Ints:
    return np.random.default_rng(0).integers(2**64, size=count, dtype=np.uint64) | np.uint64(1)


def _hash_dense_rows(points: Points) -> Ints:
    device = points.device
    keys = device.put(_make_hash_keys(2 * points.n_features))

    def hash_block(rows: slice) -> Ints:
        block = points.take(rows)
        block += 0  # -0.0 becomes 0.0.
        return hash_rows(block, keys)

    hashes = device.xp.empty(len(points), np.uint64)
    return fill_row_blocks(hashes, hash_block, 8 * points.n_features)


def _hash_sparse_rows(rows: Matrix) -> Ints:
    entries = np.column_stack([rows.indices, rows.data]).astype(np.float64)
    # A hash adds up over columns. Unless mixed again, rows that swap two values would collide.
    mixed = hash_rows(hash_rows(entries, _make_hash_keys(4))[:, None], _make_hash_keys(2))
    totals = np.zeros(len(entries) + 1, np.uint64)
    np.cumsum(mixed * (rows.data != 0), out=totals[1:])
    return totals[rows.indptr[1:]] - totals[rows.indptr[:-1]]
