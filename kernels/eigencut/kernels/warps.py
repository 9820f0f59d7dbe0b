"""Kernel primitives with which the threads of a warp share one row, for coalesced access.

Such a kernel's outer loop is ``range(lo + get_warp_index(), hi, get_warp_count())``, and its loops
over a row are ``range(get_lane_index(), n_columns, get_warp_size())``. These are the CPU's
versions, with one lane; `transpile` binds the GPU's. All lanes must reach each collective call.
"""

from typing import Any

from eigencut.kernels.jit import inlined


@inlined
def get_warp_index() -> int:
    return 0


@inlined
def get_warp_count() -> int:
    return 1


@inlined
def get_lane_index() -> int:
    return 0


@inlined
def get_warp_size() -> int:
    return 1


@inlined
def sum_over_warp(value: Any) -> Any:
    """Return the sum of the lanes' values. Each lane gets the same bits."""
    return value


@inlined
def sync_warp() -> None:
    """Wait for all lanes, and make their writes visible to each other."""
