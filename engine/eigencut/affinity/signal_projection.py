"""The fitted map from rows to the coordinates in which the default graph searches neighbors."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import sparse

from eigencut.input.points import CoordinateTransform
from eigencut.kernels.backend import (
    Device,
    Floats,
    Matrix,
    get_device,
    map_row_blocks,
)
from eigencut.kernels.coordinates import standardize_rows
from eigencut.kernels.projection import project_points
from eigencut.utils.linalg import compute_squared_norms

_KERNEL_TILE = 8  # `project_points` takes a multiple of this many directions.


@dataclass(frozen=True, eq=False)
class SignalProjection:
    """Map rows to their signal coordinates and the norm of their residual. Arrays are float32.

    The norm separates clusters that differ in variance, and keeps outliers far away.
    """

    frame: CoordinateTransform
    mean: Floats  # (n_features,) in the coordinates of `frame`
    column_scales: Floats  # (n_features,)
    basis: Floats  # (n_axes, n_features) orthonormal rows
    dither_axes: Floats  # (n_axes + 1, n_features) the products with these are added as noise
    axis_scales: Floats  # (n_axes + 1,) the last one is for the residual norm
    min_norm: float  # Smaller residual norms are raised to this.

    def project_rows(self, X: Matrix) -> Floats:
        """Return (n_rows, n_axes + 1) coordinates. No row's result depends on the other rows."""
        device, (n_axes, n_features) = get_device(self.mean), self.basis.shape
        xp, n_products = device.xp, 2 * n_axes + 1
        padding = xp.zeros((-n_products % _KERNEL_TILE, n_features), np.float32)
        axes = xp.concatenate([self.basis, self.dither_axes, padding])
        projected = xp.empty((X.shape[0], n_axes + 1), np.float32)

        def project_block(rows: slice) -> None:
            block = to_dense(self.frame.apply(X[rows])).astype(np.float32, copy=False)
            squared_norms = standardize_rows(block, self.mean, self.column_scales)
            products = project_points(block, axes)
            squared_norms -= compute_squared_norms(products[:, :n_axes].astype(np.float64))
            result = projected[rows]
            result[:, :-1] = products[:, :n_axes]
            result[:, -1] = xp.sqrt(xp.maximum(squared_norms, self.min_norm**2))
            result += products[:, n_axes:n_products]
            result *= self.axis_scales

        list(map_row_blocks(device, project_block, X.shape[0], 8 * n_features))
        return projected

    def standardize_rows(self, X: Matrix) -> Floats:
        """Return the dense float32 rows in which the noise is isotropic."""
        rows = to_dense(self.frame.apply(X)).astype(np.float32, copy=False)
        standardize_rows(rows, self.mean, self.column_scales)
        return rows

    def to_device(self, device: Device) -> Self:
        names = "mean", "column_scales", "basis", "dither_axes", "axis_scales"
        arrays: dict[str, Any] = {name: device.put(getattr(self, name)) for name in names}
        return replace(self, frame=self.frame.to_device(device), **arrays)


def to_dense(block: Matrix) -> Floats:
    return block.toarray() if sparse.issparse(block) else block
