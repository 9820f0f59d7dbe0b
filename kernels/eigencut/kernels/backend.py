"""Array placement selects the device: stages reach NumPy or CuPy only through this module."""

import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from eigencut.kernels.cuda_context import require_gpu, use_gpu
from eigencut.kernels.device import CPU, Device, NoGpuError, is_on_gpu
from eigencut.kernels.jit import Array, Bools, Floats, Ints, Matrix

__all__ = [
    "CPU",
    "Array",
    "Bools",
    "Device",
    "Floats",
    "Ints",
    "Matrix",
    "NoGpuError",
    "concatenate_blocks",
    "convert_gpu_sparse",
    "fill_row_blocks",
    "get_device",
    "get_gpu",
    "get_namespace",
    "is_on_gpu",
    "launch_kernel",
    "map_row_blocks",
    "split_row_blocks",
    "to_device_like",
    "to_host",
    "use_gpu",
]


def get_gpu() -> Device:
    """Return the GPU, or raise a `NoGpuError` that says what is missing and what to install."""
    return require_gpu()


def convert_gpu_sparse(data: Any) -> Any:
    """Return a cupyx sparse matrix as a SciPy one, and anything else as it is."""
    gpu_sparse = sys.modules.get("cupyx.scipy.sparse")  # Loaded if such a matrix exists.
    return data.get() if gpu_sparse and gpu_sparse.issparse(data) else data


def get_device(array: Array) -> Device:
    on_host = isinstance(array, np.ndarray | np.generic) or sparse.issparse(array)
    return CPU if on_host else get_gpu()


def get_namespace(array: Array) -> Any:
    """Return the module, numpy or cupy, whose functions take `array`."""
    return get_device(array).xp


def to_host(array: Array) -> Array:
    """Return `array` as a NumPy array. On a GPU this waits for the device and copies."""
    return get_device(array).to_host(array)


def to_device_like(other: Array, array: Array) -> Array:
    """Return the host array `array` on the device that holds `other`."""
    return get_device(other).put(array)


def launch_kernel(kernel: Any, n_rows: int, *args: Any, steps: int = 16) -> None:
    """Run `kernel(lo, hi, *args)` over `n_rows` rows, on the device of the array `args[0]`.

    `steps` estimates the inner loop's iterations for one row.
    """
    get_device(args[0]).launch(kernel, n_rows, args, steps)


def split_row_blocks(device: Device, n_rows: int, row_bytes: int) -> list[slice]:
    """Split rows into blocks that suit `device`, whatever the number of threads."""
    block_size = max(device.block_bytes // max(row_bytes, 1), 64)
    return [slice(lo, min(lo + block_size, n_rows)) for lo in range(0, n_rows, block_size)]


def concatenate_blocks(blocks: Sequence[Array]) -> Array:
    """Return the concatenation of vectors of one dtype, copied in parallel; a lone one as it is."""
    if len(blocks) == 1:
        return blocks[0]
    device, offsets = get_device(blocks[0]), np.cumsum([0, *map(len, blocks)]).tolist()
    result = device.xp.empty(offsets[-1], blocks[0].dtype)

    def copy_block(index: int) -> None:
        result[offsets[index] : offsets[index + 1]] = blocks[index]

    list(device.map(copy_block, range(len(blocks))))
    return result


def fill_row_blocks(out: Array, function: Callable[[slice], Array], row_bytes: int) -> Array:
    """Set `out[rows] = function(rows)` for each of `split_row_blocks`, and return `out`."""

    def fill_block(rows: slice) -> None:
        out[rows] = function(rows)

    list(map_row_blocks(get_device(out), fill_block, len(out), row_bytes))
    return out


def map_row_blocks[Result](
    device: Device, function: Callable[[slice], Result], n_rows: int, row_bytes: int
) -> Iterator[Result]:
    """Yield `function(rows)` for each of `split_row_blocks`, in order."""
    return device.map(function, split_row_blocks(device, n_rows, row_bytes))
