"""Bind the source of a kernel to `cupyx.jit`, which compiles it for a GPU."""

import inspect
import warnings
from functools import cache
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from eigencut.kernels import jit as host
from eigencut.kernels import warps

WARP_SIZE = 32
_ALL_LANES = 2**WARP_SIZE - 1


def count_threads_per_row(kernel: Any) -> int:
    """Return the warp size if the outer loop of `kernel` is over warps, and otherwise 1."""
    return WARP_SIZE if warps.get_warp_index.__name__ in kernel.py_func.__code__.co_names else 1


@cache
def compile_for_cuda(function: Any, *, is_called: bool = False) -> Any:
    """Bind a kernel's code to CuPy, along with every compiled function that it calls by name."""
    import cupy
    from cupyx import jit
    from numba.extending import is_jitted

    source = _define_primitives().get(function, function.py_func)
    names = source.__globals__ | {"xp": cupy}
    for name in source.__code__.co_names:
        if name in names and is_jitted(names[name]):
            names[name] = compile_for_cuda(names[name], is_called=True)
    rebound = FunctionType(_skip_decorators(source.__code__), names, closure=source.__closure__)
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # "experimental"
        return jit.rawkernel(mode="numpy", device=is_called)(rebound)


@cache
def _define_primitives() -> dict[Any, Any]:
    """Return the GPU's version of each primitive, by the CPU's version."""
    from cupyx import jit

    def get_thread_index() -> Any:
        return np.int64(jit.grid(1))

    def get_grid_stride() -> Any:
        return np.int64(jit.gridsize(1))

    def get_warp_index() -> Any:
        return np.int64(jit.grid(1)) // WARP_SIZE

    def get_warp_count() -> Any:
        return np.int64(jit.gridsize(1)) // WARP_SIZE

    def get_lane_index() -> Any:
        return np.int64(jit.threadIdx.x) & (WARP_SIZE - 1)

    def get_warp_size() -> Any:
        return np.int64(WARP_SIZE)

    def sum_over_warp(value: Any) -> Any:
        for level in range(5):  # A butterfly over 2⁵ lanes.
            value += jit.shfl_xor_sync(_ALL_LANES, value, 1 << level)
        return value

    def sync_warp() -> None:
        jit.syncwarp()

    return {
        host.get_thread_index: get_thread_index,
        host.get_grid_stride: get_grid_stride,
        warps.get_warp_index: get_warp_index,
        warps.get_warp_count: get_warp_count,
        warps.get_lane_index: get_lane_index,
        warps.get_warp_size: get_warp_size,
        warps.sum_over_warp: sum_over_warp,
        warps.sync_warp: sync_warp,
    }


def _skip_decorators(code: CodeType) -> CodeType:
    """Start `code` at its `def`: CuPy reads the source from there on, and warns of decorators."""
    lines, first = inspect.getsourcelines(code)
    offset = next(n for n, line in enumerate(lines) if line.lstrip().startswith("def "))
    return code.replace(co_firstlineno=first + offset)
