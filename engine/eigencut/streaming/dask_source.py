"""Let Dask schedule the chunks, on whatever scheduler or cluster the user has."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Any, ClassVar, Self
from uuid import uuid4

import numpy as np
from dask import array as da
from dask.base import compute
from dask.delayed import delayed

from eigencut.input.adapters import is_dask
from eigencut.input.validation import (
    NonFinite,
    broadcast_weights,
    check_weights_shape,
    validate_matrix,
    validate_weights,
)
from eigencut.kernels.backend import Array, Floats, Ints
from eigencut.kernels.threads import get_thread_count, use_threads
from eigencut.streaming.chunk import Chunk, RowBatch, concatenate_batches, merge_matches, sum_parts
from eigencut.streaming.malloc import retain_freed_memory
from eigencut.streaming.placement import Placement
from eigencut.streaming.source import RowSource

_FAN_IN = 8  # The sums that one task adds. A fixed tree rounds alike on any number of workers.
_MAX_JOINED_BYTES = 2**27  # Dask's own default for a chunk
_CHUNKS_PER_THREAD = 2  # Fewer cannot keep the cores busy, so each then uses several threads.


def to_dask_array(X: Any) -> Any:
    """Return a Dask collection as an array of known shape. Unknown chunk sizes take a pass."""
    X = X if isinstance(X, da.Array) else X.to_dask_array()
    return X.copy().compute_chunk_sizes() if np.isnan(X.shape).any() else X


def _rechunk_by_rows(X: Any) -> Any:
    """Join the chunks of each row. The rows keep their chunks, unless those would be too large."""
    if X.numblocks[1] == 1:
        return X
    max_rows = max(_MAX_JOINED_BYTES // (X.shape[1] * X.dtype.itemsize), 1)
    return X.rechunk((X.chunks[0] if max(X.chunks[0]) <= max_rows else max_rows, -1))


def align_weights(X: Any, weights: Any) -> Any:
    """Return `weights` as one column, in the chunks of `X`."""
    if is_dask(weights):
        weights = to_dask_array(weights)
        check_weights_shape(weights, X.shape[0])
        return weights.rechunk(X.chunks[:1])[:, None]
    if np.ndim(weights) == 0:
        return da.full((X.shape[0], 1), weights, np.float64, chunks=(X.chunks[0], 1))
    return wrap_array(broadcast_weights(weights, X.shape[0])[:, None], X.chunks[0])


def wrap_array(array: Array, chunk_sizes: tuple[int, ...]) -> Any:
    return da.from_array(array, (chunk_sizes, *array.shape[1:]), name=False)


@dataclass(frozen=True, eq=False)
class Job:
    """What the tasks of a pass share. It is one graph node, sent once to each worker."""

    work: Callable[[Chunk], Any]
    first_rows: tuple[int, ...]
    placement: Placement
    allowed_non_finite: NonFinite
    n_threads: int

    def run(self, values: Any, weights: Array | None, chunk_index: int) -> Any:
        with use_threads(self.n_threads), retain_freed_memory():
            first_row = self.first_rows[chunk_index]
            return self.work(
                Chunk(values, weights, first_row, self.placement, self.allowed_non_finite)
            )


def _run_job(
    job: Job, values: Array, weights: Array | None = None, block_id: tuple[int, ...] = ()
) -> Any:
    return job.run(values, weights, block_id[0])


def _catch_invalid_rows(work: Callable[[Chunk], Any], chunk: Chunk) -> Any:
    try:
        return work(chunk)
    except ValueError as error:  # Raised here, it would name whichever bad row was reached first.
        return error


def _map_chunk(function: Callable[[Array], Array], n_columns: int | None, chunk: Chunk) -> Array:
    result = chunk.map(function, n_columns)
    return result[:, None] if n_columns is None else result


class DaskSource(RowSource):
    """`X` has a known shape and one chunk a row. `weights` is None, or a column chunked alike."""

    is_lazy: ClassVar[bool] = True

    @classmethod
    def from_array(cls, X: Any, sample_weight: Any) -> Self:
        X = _rechunk_by_rows(X)
        return cls(X, None if sample_weight is None else align_weights(X, sample_weight))

    @property
    def chunk_sizes(self) -> tuple[int, ...]:
        return tuple(self.X.chunks[0])

    def load(self) -> tuple[Array, Floats | None]:
        X, weights = compute(self.X, None if self.weights is None else self.weights[:, 0])
        matrix = validate_matrix(X, allowed=self.allowed_non_finite)
        return matrix, validate_weights(weights, self.shape[0])

    def take(self, rows: Ints) -> RowBatch:
        return self._take_rows(partial(Chunk.take, rows=rows))

    def wrap_result(self, array: Array) -> Any:
        return wrap_array(array, self.chunk_sizes)

    def find_rows(self, hashes: Ints) -> tuple[Ints, Any]:
        parts = compute(*self._delay_results(partial(Chunk.find_rows, hashes=hashes), "find"))
        return merge_matches(list(parts))

    def _take_rows(self, work: Callable[[Chunk], RowBatch | None]) -> RowBatch:
        parts = compute(*self._delay_results(partial(_catch_invalid_rows, work), "sample"))
        for part in parts:
            if isinstance(part, ValueError):
                raise part
        batch = concatenate_batches(parts)
        assert batch is not None
        return batch

    def sum(self, function: Callable[[Array, Floats], Any], metric: object) -> Any:
        parts = self._delay_results(partial(Chunk.sum, function=function, metric=metric), "sum")
        while len(parts) > 1:
            parts = [
                delayed(sum_parts)(parts[i : i + _FAN_IN]) for i in range(0, len(parts), _FAN_IN)
            ]
        return parts[0].compute()

    def map(self, function: Callable[[Array], Array], n_columns: int | None = None) -> Array:
        work = partial(_map_chunk, function, n_columns)
        if n_columns is None:
            return self._map_blocks(work, "labels", [self.X], 1, np.int32)[:, 0]
        return self._map_blocks(work, "vectors", [self.X], n_columns, np.float64)

    def _delay_results(self, work: Callable[[Chunk], Any], name: str) -> list[Any]:
        arrays = [self.X] if self.weights is None else [self.X, self.weights]
        return list(self._map_blocks(work, name, arrays, 1, object).to_delayed().ravel())

    def _delay_job(self, work: Callable[[Chunk], Any]) -> Any:
        has_few_chunks = len(self.chunk_sizes) < _CHUNKS_PER_THREAD * get_thread_count()
        first_rows = tuple(accumulate(self.chunk_sizes, initial=0))
        n_threads = get_thread_count() if has_few_chunks else 1
        job = Job(work, first_rows, self.placement, self.allowed_non_finite, n_threads)
        return delayed(job, pure=False, traverse=False)

    def _map_blocks(
        self,
        work: Callable[[Chunk], Any],
        name: str,
        arrays: list[Any],
        n_columns: int,
        dtype: type,
    ) -> Any:
        return da.map_blocks(
            _run_job,
            self._delay_job(work),
            *arrays,
            name=f"eigencut-{name}-{uuid4().hex}",  # Older Dask warns of `token`.
            chunks=(self.chunk_sizes, (n_columns,)),
            meta=np.empty((0, 0), dtype),
        )
