"""Shift and scale rows in one pass over them."""

from typing import Any

import numpy as np

from eigencut.kernels.backend import Floats, get_namespace, launch_kernel
from eigencut.kernels.jit import compiled, vectorized
from eigencut.kernels.warps import (
    get_lane_index,
    get_warp_count,
    get_warp_index,
    get_warp_size,
    sum_over_warp,
)

xp: Any = np


@compiled
def _transform_rows(
    lo: int, hi: int, rows: Floats, offset: Floats, scale: float, limit: float, out: Floats
) -> None:
    for row in range(lo + get_warp_index(), hi, get_warp_count()):
        for column in range(get_lane_index(), rows.shape[1], get_warp_size()):
            value = xp.float64(rows[xp.uint64(row), column] - offset[column]) / scale
            value = limit if value > limit else value
            out[xp.uint64(row), column] = -limit if value < -limit else value


def transform_rows(rows: Floats, offset: Floats, scale: float, limit: float, out: Floats) -> None:
    """Set `out` to `clip((rows - offset) / scale, -limit, limit)`."""
    if len(offset) != rows.shape[1]:  # Kernels do not check bounds.
        raise ValueError(f"The rows have {rows.shape[1]} columns, but {len(offset)} are needed.")
    launch_kernel(_transform_rows, len(rows), rows, offset, scale, limit, out, steps=1)


@vectorized
def _standardize_rows(
    lo: int, hi: int, rows: Floats, mean: Floats, scales: Floats, squared_norms: Floats
) -> None:
    for row in range(lo + get_warp_index(), hi, get_warp_count()):
        total = 0.0
        for column in range(get_lane_index(), rows.shape[1], get_warp_size()):
            value = (rows[xp.uint64(row), column] - mean[column]) * scales[column]
            rows[xp.uint64(row), column] = value
            total += xp.float64(value) * xp.float64(value)
        squared_norms[row] = sum_over_warp(total)


def standardize_rows(rows: Floats, mean: Floats, scales: Floats) -> Floats:
    """Set `rows` to `(rows - mean) * scales`, and return their float64 squared norms."""
    squared_norms = get_namespace(rows).empty(len(rows))
    launch_kernel(_standardize_rows, len(rows), rows, mean, scales, squared_norms, steps=1)
    return squared_norms
