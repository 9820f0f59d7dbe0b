"""Rows that are in memory, on the host or on a GPU."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse

from eigencut.input.sample import compute_effective_weights
from eigencut.kernels.backend import (
    CPU,
    Array,
    Floats,
    Ints,
    get_device,
    map_row_blocks,
    to_device_like,
    to_host,
)
from eigencut.kernels.hashing import hash_rows
from eigencut.streaming.chunk import Chunk, RowBatch, sum_parts
from eigencut.streaming.source import RowSource
from eigencut.streaming.stored_source import StoredSource
from eigencut.utils.blocks import split_search_blocks, to_device
from eigencut.utils.memory import require_memory
from eigencut.utils.progress import track_progress

_CHANGED_MESSAGE = "This needs X, but X has changed since the fit. Fit again."
_HASH_KEY_OFFSET = np.uint64(0x9E3779B97F4A7C15)  # odd, so that every key is odd


@dataclass(frozen=True, eq=False, repr=False)
class ArraySource(RowSource):
    """A validated matrix. `map` copies one block at a time to `device`; `load` copies it whole."""

    checksum: int | None = None  # of X, once a model keeps a reference to the caller's array

    is_streamed: ClassVar[bool] = False

    @classmethod
    def from_array(cls, X: Array, weights: Floats | None = None) -> Self:
        return cls(X, weights, get_device(X))

    @property
    def size(self) -> int:
        return int(self.X.size)

    @property
    def is_readable(self) -> bool:
        return self.checksum is None or _compute_checksum(self.X) == self.checksum

    def retain(self) -> Self:
        return replace(self, checksum=_compute_checksum(self.X))

    def stream(self) -> RowSource:
        weights = None if self.weights is None else to_host(self.weights)
        checksum = _compute_checksum(self.X)
        return _StreamedArraySource(
            self.X, weights, CPU, self.placement, self.allowed_non_finite, checksum=checksum
        )

    def load(self) -> tuple[Array, Floats | None]:
        return to_device(self.device, self.X), to_device(self.device, self.weights)

    def take(self, rows: Ints) -> RowBatch:
        rows = to_device_like(self.X, rows)
        return self.X[rows], None if self.weights is None else self.weights[rows]

    def sum(self, function: Callable[[Array, Floats], Any], metric: object) -> Any:
        return self.sum_indexed(lambda rows, block, weights: function(block, weights), metric)

    def sum_indexed(self, function: Callable[[slice, Array, Floats], Any], metric: object) -> Any:
        """Like `sum`, for a `function` that also takes the slice of its block."""

        def summarize_block(rows: slice) -> Any:
            block, weights = self.X[rows], None if self.weights is None else self.weights[rows]
            return function(rows, block, compute_effective_weights(block, weights, metric))

        blocks = self._split_blocks()
        parts = self.device.map(summarize_block, blocks)
        return sum_parts(track_progress(parts, "sums", len(blocks)))

    def map(self, function: Callable[[Array], Array], n_columns: int | None = None) -> Array:
        n_rows = self.shape[0]
        result: Any = None
        if n_columns is not None:
            what = f"An embedding of {n_rows:,} rows"
            remedy = "Request fewer vectors, or transform fewer rows at a time."
            require_memory(self.device, 8 * n_rows * n_columns, what, remedy)
        for rows in track_progress(self._split_blocks(), "rows"):  # `function` uses the threads.
            part = function(to_device(self.device, self.X[rows]))
            if result is None:
                result = self.device.xp.empty((n_rows, *part.shape[1:]), part.dtype)
            result[rows] = part
        return result

    def _split_blocks(self) -> list[slice]:
        if not self.is_readable:
            raise ValueError(_CHANGED_MESSAGE)
        return split_search_blocks(self.device, self.X)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class _StreamedArraySource(StoredSource):
    checksum: int

    @property
    def size(self) -> int:
        return int(self.X.size)

    def _iterate_chunks(self) -> Iterator[Chunk]:
        if _compute_checksum(self.X) != self.checksum:
            raise ValueError(_CHANGED_MESSAGE)
        return super()._iterate_chunks()


def _compute_checksum(X: Any) -> int:
    if sparse.issparse(X):
        return hash(
            tuple(_compute_checksum(part[:, None]) for part in (X.indptr, X.indices, X.data))
        )
    device = get_device(X)
    xp = device.xp
    keys = device.put(2 * np.arange(X.shape[1] * 2, dtype=np.uint64) + _HASH_KEY_OFFSET)

    def hash_block(rows: slice) -> Ints:
        hashes = hash_rows(xp.ascontiguousarray(X[rows], dtype=np.float64), keys)
        return (hashes * (2 * xp.arange(rows.start, rows.stop, dtype=np.uint64) + 1)).sum()

    return int(xp.stack(list(map_row_blocks(device, hash_block, len(X), 8 * X.shape[1]))).sum())
