"""Rows of a Dask DataFrame.

After a merge or a shuffle, Dask orders the rows of a partition differently in each computation.
So nothing here matches rows by position across passes, and results are derived from the frame.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

import dask
import numpy as np
import pandas as pd
from dask import dataframe as dd
from dask.base import compute
from dask.delayed import delayed

from eigencut.input.validation import validate_weights
from eigencut.kernels.backend import Array, Floats, Ints
from eigencut.streaming.chunk import Chunk, RowBatch, concatenate_batches
from eigencut.streaming.dask_source import DaskSource, Job, align_weights
from eigencut.streaming.hashing import compute_row_hashes, find_hashes

_WEIGHT_COLUMN = "__eigencut_sample_weight__"


@dataclass(frozen=True, eq=False, kw_only=True)
class FrameSource(DaskSource):
    """`X` gives only the shape, the dtype and the partition sizes; passes read `frame`."""

    frame: Any
    weighted_frame: Any  # `frame`, with a column of weights if they are a Series of its partitions
    # If weights are given by position, a checksum of each partition's row order.
    order_checksums: tuple[int, ...] | None = None
    _loaded_hashes: list[Ints] = field(default_factory=list)  # of the rows that `load` returned

    @classmethod
    def from_frame(cls, frame: Any, sample_weight: Any) -> Self:
        is_series = isinstance(sample_weight, dd.Series)
        is_column = is_series and sample_weight.divisions == frame.divisions
        is_constant = sample_weight is None or np.isscalar(sample_weight)
        is_positional = not (is_column or is_constant)
        partitions = _delay_partitions(frame)
        summaries = compute(
            *(delayed(_summarize_partition)(part, is_positional) for part in partitions)
        )
        lengths, checksums = zip(*summaries, strict=True)
        X = frame.to_dask_array(lengths=lengths)
        if is_column:
            meta = frame._meta.assign(**{_WEIGHT_COLUMN: sample_weight._meta})
            weighted = frame.map_partitions(_append_weights, sample_weight, meta=meta)
            return cls(X, frame=frame, weighted_frame=weighted)
        return cls(
            X,
            None if sample_weight is None else align_weights(X, sample_weight),
            frame=frame,
            weighted_frame=frame,
            order_checksums=checksums if is_positional else None,
        )

    def load(self) -> tuple[Array, Floats | None]:
        batch = concatenate_batches(compute(*self._delay_results(Chunk.load, "load")))
        assert batch is not None
        X, weights = batch
        self._loaded_hashes[:] = [compute_row_hashes(X)]
        is_weighted = self.weights is not None or self.weighted_frame is not self.frame
        return X, validate_weights(weights if is_weighted else None, len(X))

    def take(self, rows: Ints) -> RowBatch:
        """Return `rows` in an order of each partition that depends only on its values."""
        return self._take_rows(partial(_take_sorted_rows, rows))

    def map(self, function: Callable[[Array], Array], n_columns: int | None = None) -> Any:
        work = partial(Chunk.map, function=function, n_columns=n_columns)
        empty = np.empty(0, np.int32) if n_columns is None else np.empty((0, n_columns))
        return self._map_partitions(work, empty)

    def wrap_result(self, array: Array) -> Any:
        return self._map_partitions(
            partial(_look_up_rows, self._loaded_hashes[0], array), array[:0]
        )

    def select_rows(self, groups: list[Ints]) -> list[Any]:
        return self.find_groups([self._loaded_hashes[0][rows] for rows in groups])

    def find_rows(self, hashes: Ints) -> tuple[Ints, Any]:
        """Return the rows themselves, with their index labels, as positions are not stable."""
        job = self._delay_job(partial(Chunk.find_rows, hashes=hashes))
        parts = compute(
            *(
                delayed(_select_rows)(partition, job, number)
                for number, partition in enumerate(_delay_partitions(self.frame))
            )
        )
        part_matches, tables = zip(*parts, strict=True)
        matches, first_indices = np.unique(np.concatenate(part_matches), return_index=True)
        return matches, pd.concat(tables).iloc[first_indices]

    def _map_partitions(self, work: Callable[[Chunk], Array], empty: Array) -> Any:
        meta = _wrap_values(self.frame._meta, empty)
        return self.frame.map_partitions(_map_partition, self._delay_job(work), meta=meta)

    def _delay_results(self, work: Callable[[Chunk], Any], name: str) -> list[Any]:
        job, partitions = self._delay_job(work), _delay_partitions(self.weighted_frame)
        absent = [None] * len(partitions)
        weights = absent if self.weights is None else self.weights.to_delayed().ravel()
        arguments = zip(partitions, weights, self.order_checksums or absent, strict=True)
        return [
            delayed(_run_partition)(job, number, *each) for number, each in enumerate(arguments)
        ]


def _delay_partitions(frame: Any) -> list[Any]:
    """Return all `frame.npartitions` partitions, so that every pass has the same row offsets."""
    # Tuning fuses Parquet files, by a factor that depends on the selected columns.
    with dask.config.set({"optimization.tune.active": False}):
        return frame.to_delayed()


def multiply_columns(frame: Any, matrix: Floats) -> Any:
    """Return `frame @ matrix` for a lazy frame of vectors, with the same index."""
    return frame.map_partitions(
        _multiply_partition, matrix, meta=_multiply_partition(frame._meta, matrix)
    )


def _multiply_partition(partition: Any, matrix: Floats) -> Any:
    return _wrap_values(partition, partition.to_numpy() @ matrix)


def _summarize_partition(partition: Any, has_checksum: bool) -> tuple[int, int]:
    return len(partition), _compute_order_checksum(partition) if has_checksum else 0


def _compute_order_checksum(partition: Any) -> int:
    hashes = pd.util.hash_pandas_object(partition, index=False).to_numpy()
    return int((hashes * (2 * np.arange(len(hashes), dtype=np.uint64) + 1)).sum())


def _append_weights(partition: Any, weights: Any) -> Any:
    if not partition.index.equals(weights.index):
        raise ValueError(
            "sample_weight is a Dask Series whose index differs from that of X. Take both from "
            'one frame, as in fit(frame[columns], sample_weight=frame["weight"]).'
        )
    return partition.assign(**{_WEIGHT_COLUMN: weights.values})


def _run_partition(
    job: Job, number: int, partition: Any, weights: Any = None, checksum: int | None = None
) -> Any:
    if checksum is not None and checksum != _compute_order_checksum(partition):
        raise ValueError(
            "sample_weight is matched to rows by position, but the row order of X changes between "
            "computations, as it does after a merge or a shuffle. Pass a column of the same frame."
        )
    if _WEIGHT_COLUMN in partition.columns:
        weights = partition[_WEIGHT_COLUMN].to_numpy(np.float64, na_value=np.nan)
        partition = partition.drop(columns=_WEIGHT_COLUMN)
    return job.run(partition, weights, number)


def _map_partition(partition: Any, job: Job, partition_info: Any = None) -> Any:
    return _wrap_values(partition, _run_partition(job, partition_info["number"], partition))


def _select_rows(partition: Any, job: Job, number: int) -> tuple[Ints, Any]:
    matches, rows = _run_partition(job, number, partition)
    return matches, partition.iloc[rows - job.first_rows[number]]


def _wrap_values(partition: Any, values: Array) -> Any:
    """Return `values` as a Series or a DataFrame with the index of `partition`."""
    if values.ndim == 1:
        name = "label" if values.dtype.kind == "i" else "value"
        return type(partition)({name: values}, index=partition.index)[name]
    columns = [f"component_{column}" for column in range(values.shape[1])]
    return type(partition)(values, index=partition.index, columns=columns)


def _take_sorted_rows(rows: Ints, chunk: Chunk) -> RowBatch | None:
    if (batch := chunk.load()) is None:
        return None
    values, weights = batch
    order = np.lexsort((weights, compute_row_hashes(values)))
    lo, hi = np.searchsorted(rows, [chunk.first_row, chunk.first_row + len(order)])
    selected = order[rows[lo:hi] - chunk.first_row]
    return values[selected], weights[selected]


def _look_up_rows(hashes: Ints, array: Array, chunk: Chunk) -> Array:
    batch = chunk.load()
    indices = find_hashes(hashes, compute_row_hashes(batch[0]) if batch else hashes[:0])
    if (indices < 0).any():
        raise ValueError(
            "X has rows that it did not have during the fit. Call X.persist() before fitting, or "
            "use predict(X)."
        )
    return array[indices]
