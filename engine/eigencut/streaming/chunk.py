"""The work on one chunk of a stream, a validated block at a time. Results are on the host."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from eigencut.input.sample import compute_effective_weights
from eigencut.input.validation import NonFinite, check_weights, validate_matrix
from eigencut.kernels.backend import CPU, Array, Device, Floats, Ints, to_host
from eigencut.streaming.hashing import compute_row_hashes, find_hashes
from eigencut.streaming.placement import Placement
from eigencut.utils.blocks import split_search_blocks, to_device
from eigencut.utils.progress import track_progress

RowBatch = tuple[Array, Any]  # some rows, and their sample weights or None


@dataclass(frozen=True, eq=False)
class Chunk:
    values: Array  # (n_rows, n_features), not yet validated
    weights: Array | None
    first_row: int
    placement: Placement
    allowed_non_finite: NonFinite = None
    shows_progress: bool = False

    def take(self, rows: Ints) -> RowBatch | None:
        """Validate every row, and return those among the ascending `rows` of the whole stream."""

        def take_block(block: slice) -> RowBatch:
            lo, hi = np.searchsorted(rows, np.add([block.start, block.stop], self.first_row))
            local_rows = rows[lo:hi] - self.first_row - block.start
            values, weights = self._load_block(CPU, block), self._load_weights(CPU, block)
            return values[local_rows], weights[local_rows]

        return concatenate_batches(self._map_blocks(CPU, take_block, "sample"))

    def load(self) -> RowBatch | None:
        """Return all rows, validated, with their weights; None if there are none."""
        return self.take(np.arange(self.values.shape[0]) + self.first_row)

    def find_rows(self, hashes: Ints) -> tuple[Ints, Ints]:
        """Return the indices into `hashes` that occur, and the first row with each."""

        def match_block(block: slice) -> tuple[Ints, Ints]:
            matches = find_hashes(hashes, compute_row_hashes(self._load_block(CPU, block)))
            rows = np.flatnonzero(matches >= 0)
            return matches[rows], rows + self.first_row + block.start

        return merge_matches(list(self._map_blocks(CPU, match_block, "rows")))

    def sum(self, function: Callable[[Array, Floats], Any], metric: object) -> Any:
        """Return the sum of `function(block, weights)`, or None if there are no rows."""
        device, function = self.placement.prepare_function(function, self.values)

        def summarize_block(rows: slice) -> Any:
            block = self._load_block(device, rows)
            return function(
                block, compute_effective_weights(block, self._load_weights(device, rows), metric)
            )

        total = sum_parts(self._map_blocks(device, summarize_block, "sums"))
        # Arrays may have a `to_device` of the array API, which takes other arguments.
        is_array = total is None or hasattr(total, "shape")
        return to_device(CPU, total) if is_array else total.to_device(CPU)

    def map(self, function: Callable[[Array], Array], n_columns: int | None) -> Array:
        """Return `function` of all rows, as `RowSource.map` does."""
        n_rows = self.values.shape[0]
        out = np.empty(n_rows, np.int32) if n_columns is None else np.empty((n_rows, n_columns))
        return self.fill(function, out)

    def fill(self, function: Callable[[Array], Array], out: Array) -> Array:
        """Write `function(block)` to the rows of `out`, and return it."""
        device, function = self.placement.prepare_function(function, self.values)

        def write_block(rows: slice) -> None:
            out[rows] = to_host(function(self._load_block(device, rows)))

        list(self._map_blocks(device, write_block, "rows"))
        return out

    def _map_blocks(
        self, device: Device, function: Callable[[slice], Any], name: str
    ) -> Iterable[Any]:
        blocks = split_search_blocks(device, self.values) if self.values.shape[0] else []
        results: Iterator[Any] = device.map(function, blocks)
        return track_progress(results, name, len(blocks)) if self.shows_progress else results

    def _load_block(self, device: Device, rows: slice) -> Array:
        first_row = self.first_row + rows.start
        values = getattr(self.values, "iloc", self.values)[rows]  # The chunk may be a frame.
        block = validate_matrix(values, first_row, self.allowed_non_finite)
        return to_device(device, block)

    def _load_weights(self, device: Device, rows: slice) -> Floats:
        if self.weights is None:
            return device.xp.ones(rows.stop - rows.start)
        weights = np.array(to_host(self.weights[rows]), np.float64).ravel()
        check_weights(weights)
        return device.put(weights)


def sum_parts(parts: Iterable[Any]) -> Any:
    """Add up `parts` in order. Parts that are None are skipped."""
    present = (part for part in parts if part is not None)
    first: Any = next(present, None)
    return sum(present, first)


def merge_matches(parts: list[tuple[Ints, Ints]]) -> tuple[Ints, Ints]:
    """Keep the first row of each hash, among results of `Chunk.find_rows` in row order."""
    empty = np.empty(0, np.int64)
    matches, rows = map(np.concatenate, zip((empty, empty), *parts, strict=True))
    matches, first_indices = np.unique(matches, return_index=True)
    return matches, rows[first_indices]


def concatenate_batches(parts: Iterable[RowBatch | None]) -> RowBatch | None:
    present = [part for part in parts if part is not None]
    if not present:
        return None
    rows, weights = zip(*present, strict=True)
    stack = sparse.vstack if sparse.issparse(rows[0]) else np.concatenate
    return stack(rows), np.concatenate(weights)
