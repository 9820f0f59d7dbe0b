"""The user's rows in working coordinates, where floating-point arithmetic is safe."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.preprocessing import normalize

from eigencut.kernels.arithmetic import ceil_div
from eigencut.kernels.backend import (
    CPU,
    Array,
    Device,
    Floats,
    Ints,
    Matrix,
    get_device,
    get_namespace,
    map_row_blocks,
    to_device_like,
)
from eigencut.kernels.coordinates import transform_rows
from eigencut.utils.linalg import floor_to_power_of_two

_MAX_FLOAT64_FEATURES = 16  # Neighbors in few dimensions can be closer than float32 resolves.
_TRANSFORM_SAMPLE = 256
# Working coordinates are clipped here, so that sums of their squares fit float32. A value that
# large is an outlier either way: float64 hardly resolves the spread of the data beside it.
_MAX_COORDINATE = 2.0**48
EUCLIDEAN_METRICS = ("euclidean", "cosine")  # Euclidean in working coordinates


@dataclass(frozen=True, eq=False)
class CoordinateTransform:
    """The map from users' rows to working coordinates: (row - offset) / scale.

    Under the cosine metric rows get unit length first, so a working distance d represents the
    cosine distance (d * scale)² / 2. Sparse rows are not shifted. Under any metric outside
    `EUCLIDEAN_METRICS` rows keep their values.
    """

    metric: Any = "euclidean"
    offset: Floats | None = None  # (n_features,) float64
    scale: float = 1.0  # A power of two, so that dividing by it is exact.
    dtype: Any = np.float32

    def apply(self, block: Matrix, out: Floats | None = None) -> Floats:
        """Return `block` in working coordinates: as CSR if sparse and unshifted, else C-ordered.

        The result is a new array, or `out` if that is given for dense rows.
        """
        if sparse.issparse(block) and self.offset is not None:
            block = to_device_like(self.offset, block.toarray())
        if sparse.issparse(block):
            block = sparse.csr_array(block, dtype=np.float64)
            block = normalize(block) if self.metric == "cosine" else block
            extent = _MAX_COORDINATE * self.scale if self.metric in EUCLIDEAN_METRICS else math.inf
            values = (block.data.clip(-extent, extent) / self.scale).astype(self.dtype)
            return sparse.csr_array((values, block.indices, block.indptr), block.shape, copy=True)
        xp = get_namespace(block)
        out = xp.empty(block.shape, self.dtype) if out is None else out
        if self.metric == "cosine":
            block = _normalize_without_overflow(block)
        if self.offset is None and self.scale == 1:
            out[...] = block
            return out
        # The offset is made of the data's own values, so the data's precision is enough for it.
        is_single = np.result_type(block.dtype, self.dtype) == np.float32
        rows = xp.ascontiguousarray(block, dtype=np.float32 if is_single else np.float64)
        offset = xp.zeros(rows.shape[1]) if self.offset is None else self.offset
        with np.errstate(over="ignore"):
            transform_rows(rows, offset.astype(rows.dtype), self.scale, _MAX_COORDINATE, out)
        return out

    def to_device(self, device: Device) -> "CoordinateTransform":
        return self if self.offset is None else replace(self, offset=device.put(self.offset))

    def apply_inverse(self, points: Floats) -> Floats:
        """Return rows that have these working coordinates."""
        rows = points.astype(np.float64) * self.scale
        return rows if self.offset is None else rows + self.offset

    def to_metric(self, distances: Floats) -> Floats:
        """Convert distances from working coordinates to the metric and unit of the input.

        Parameters
        ----------
        distances : ndarray
            Distances in working coordinates, as a neighbor search returns them.

        Returns
        -------
        ndarray
            The float64 distances, of the same shape.
        """
        lengths = distances.astype(np.float64) * self.scale
        return lengths**2 / 2 if self.metric == "cosine" else lengths


def _normalize_without_overflow(block: Array) -> Floats:
    xp = get_namespace(block)
    block = block.astype(np.float64, order="C")
    max_magnitudes = xp.abs(block).max(axis=1, keepdims=True)
    block /= xp.where(
        max_magnitudes > 0, max_magnitudes, 1.0
    )  # Squares of the raw values could overflow.
    block /= xp.maximum(xp.sqrt((block * block).sum(axis=1, keepdims=True)), 1.0)
    return block


def fit_coordinate_transform(X: Matrix, metric: Any = "euclidean") -> CoordinateTransform:
    """Return a transform that centers the bulk of `X` and scales it to about unit size."""
    if metric not in EUCLIDEAN_METRICS:
        return CoordinateTransform(metric, dtype=np.float64)
    if sparse.issparse(X):
        return CoordinateTransform(
            metric, scale=1.0 if metric == "cosine" else _choose_sparse_scale(X.data)
        )
    xp = get_namespace(X)
    sample = X[:: ceil_div(len(X), _TRANSFORM_SAMPLE)].astype(np.float64)
    sample = _normalize_without_overflow(sample) if metric == "cosine" else sample
    offset = xp.sort(sample, axis=0)[len(sample) // 2]  # A median: outliers do not move it.
    extent = xp.sort(xp.abs(sample - offset).max(axis=1))
    spread = float(extent[len(extent) * 3 // 4]) or float(extent[-1]) or float(xp.abs(offset).max())
    dtype = np.float64 if X.shape[1] <= _MAX_FLOAT64_FEATURES else np.float32
    return CoordinateTransform(metric, offset, floor_to_power_of_two(spread), dtype)


def _choose_sparse_scale(values: Floats) -> float:
    """Return the largest magnitude, unless typical values would then underflow."""
    magnitudes = np.abs(values[values != 0], dtype=float)
    if not len(magnitudes):
        return 1.0
    typical = float(
        np.quantile(
            magnitudes[:: ceil_div(len(magnitudes), _TRANSFORM_SAMPLE)], 0.75, method="lower"
        )
    )
    return floor_to_power_of_two(min(float(magnitudes.max()), typical * math.sqrt(_MAX_COORDINATE)))


@dataclass(frozen=True, eq=False)
class Points:
    """Rows of a matrix, converted to working coordinates only when they are read.

    Parameters
    ----------
    source : ndarray or scipy.sparse.csr_array of shape (n_samples, n_features)
        The matrix: dense on either device and of any real dtype, or sparse on the host.
    frame : CoordinateTransform
        The map to working coordinates.
    rows : ndarray of int, optional
        The indices of the included rows of `source`, by default all.
    """

    source: Array
    frame: CoordinateTransform
    rows: Ints | None = None

    @classmethod
    def of(cls, X: Array, metric: Any = "euclidean") -> "Points":
        """Wrap a matrix without copying it, and fit its working coordinates.

        Parameters
        ----------
        X : ndarray or scipy.sparse.csr_array of shape (n_samples, n_features)
            Finite rows.
        metric : str or callable, default="euclidean"
            The metric in which distances are measured.

        Returns
        -------
        Points
            All rows of `X`.
        """
        return cls(X, fit_coordinate_transform(X, metric))

    def __len__(self) -> int:
        return int(self.source.shape[0] if self.rows is None else len(self.rows))

    @property
    def n_features(self) -> int:
        return int(self.source.shape[1])

    @property
    def is_sparse(self) -> bool:
        return bool(sparse.issparse(self.source))

    @property
    def device(self) -> Device:
        return get_device(self.source)

    def take(self, indices: Ints | slice = slice(None)) -> Floats:
        """Return a new array of these points. Take many in blocks: there are temporaries."""
        return self.frame.apply(self._get_source_rows(indices))

    def _get_source_rows(self, indices: Ints | slice) -> Matrix:
        return self.source[indices if self.rows is None else self.rows[indices]]

    def take_all(self, out: Floats | None = None) -> Floats:
        """Return all these points, in a new array or in `out`, converting them in blocks."""
        if self.is_sparse:
            if self.frame.offset is not None or not len(self):
                return self.take()
            return sparse.vstack(list(self.map_sparse_blocks(sparse.csr_array)), format="csr")
        shape = len(self), self.n_features
        result = self.device.xp.empty(shape, self.frame.dtype) if out is None else out

        def fill_block(rows: slice) -> None:
            self.frame.apply(self._get_source_rows(rows), result[rows])

        list(map_row_blocks(self.device, fill_block, len(self), 8 * self.n_features))
        return result

    def map_sparse_blocks[Result](self, function: Callable[[Matrix], Result]) -> Iterator[Result]:
        """Yield `function` of each block of these sparse points, in order."""
        row_bytes = 16 * self.source.size // self.source.shape[0]
        return map_row_blocks(CPU, lambda rows: function(self.take(rows)), len(self), row_bytes)

    def select_subset(self, indices: Ints) -> "Points":
        return replace(self, rows=indices if self.rows is None else self.rows[indices])
