"""Rows of a memmap, a zarr array or an HDF5 dataset, read in this process."""

import math
from collections.abc import Callable, Iterator
from itertools import accumulate, pairwise
from tempfile import TemporaryFile
from typing import Any

import numpy as np

from eigencut.input.adapters import is_on_disk
from eigencut.input.validation import validate_matrix, validate_weights
from eigencut.kernels.backend import CPU, Array, Floats, Ints
from eigencut.streaming.chunk import Chunk, RowBatch, concatenate_batches, merge_matches, sum_parts
from eigencut.streaming.source import RowSource
from eigencut.utils.memory import require_memory

_READ_BYTES = 2**26  # of a chunked array at a time, rounded to whole chunks


class StoredSource(RowSource):
    def load(self) -> tuple[Array, Floats | None]:
        matrix = validate_matrix(self.X[:], allowed=self.allowed_non_finite)
        return matrix, validate_weights(self.weights, self.shape[0])

    def take(self, rows: Ints) -> RowBatch:
        batch = concatenate_batches(chunk.take(rows) for chunk in self._iterate_chunks())
        assert batch is not None
        return batch

    def sum(self, function: Callable[[Array, Floats], Any], metric: object) -> Any:
        return sum_parts(chunk.sum(function, metric) for chunk in self._iterate_chunks())

    def map(self, function: Callable[[Array], Array], n_columns: int | None = None) -> Array:
        n_rows = self.shape[0]
        n_bytes = n_rows * (4 if n_columns is None else 8 * n_columns)
        remedy = "Pass X as a Dask array, whose results are lazy."
        require_memory(CPU, n_bytes, f"The result for {n_rows:,} rows", remedy)
        out = np.empty(n_rows, np.int32) if n_columns is None else np.empty((n_rows, n_columns))
        for chunk in self._iterate_chunks():
            chunk.fill(function, out[chunk.first_row :])
        return out

    def find_rows(self, hashes: Ints) -> tuple[Ints, Any]:
        return merge_matches([chunk.find_rows(hashes) for chunk in self._iterate_chunks()])

    def _iterate_chunks(self) -> Iterator[Chunk]:
        for first_row, values in _iterate_bands(self.X):
            rows = slice(first_row, first_row + values.shape[0])
            weights = None if self.weights is None else self.weights[rows]
            yield Chunk(
                values,
                weights,
                first_row,
                self.placement,
                self.allowed_non_finite,
                values.shape == self.X.shape,
            )


def _iterate_bands(X: Any) -> Iterator[tuple[int, Array]]:
    """Yield runs of whole rows with their first index, decoding each stored chunk once."""
    if isinstance(X, np.ndarray) or not is_on_disk(X):  # Slicing these reads nothing.
        yield 0, X
        return
    row_bytes = X.shape[1] * X.dtype.itemsize
    row_edges, column_edges = _get_chunk_edges(X, max(_READ_BYTES // row_bytes, 1))
    start = 0
    for stop, next_stop in zip(row_edges[1:], [*row_edges[2:], math.inf], strict=True):
        if (next_stop - start) * row_bytes > _READ_BYTES:
            is_large = (stop - start) * row_bytes > _READ_BYTES and len(column_edges) > 2
            rows = slice(start, stop)
            yield start, _spill_band(X, rows, column_edges) if is_large else X[rows]
            start = stop


def _get_chunk_edges(X: Any, default_rows: int) -> list[list[int]]:
    """Return the boundaries of the stored chunks along each axis."""
    if hasattr(X, "read_chunk_sizes"):  # zarr, whose chunks may differ in size
        return [list(accumulate(sizes, initial=0)) for sizes in X.read_chunk_sizes]
    steps = X.chunks or (default_rows, X.shape[1])
    return [[*range(0, size, step), size] for size, step in zip(X.shape, steps, strict=True)]


def _spill_band(X: Any, rows: slice, column_edges: list[int]) -> Array:
    """Copy rows whose column chunks exceed the read size to a temporary file, chunk by chunk."""
    shape = rows.stop - rows.start, X.shape[1]
    with TemporaryFile() as file:
        for start, stop in pairwise(column_edges):
            file.write(X[rows, start:stop].tobytes(order="F"))
        return np.memmap(file, X.dtype, "r", shape=shape, order="F")
