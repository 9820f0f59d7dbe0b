"""Find out whether the GPU works, and enclose a call that may use it."""

import ctypes
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np

from eigencut.kernels.cuda import Gpu
from eigencut.kernels.device import NoGpuError
from eigencut.kernels.jit import Array

_NO_DEVICE = "no NVIDIA GPU can be used"
_GET_CUPY = (
    'In a clone of eigencut, run `pip install ".[cuda12]"` or `pip install ".[cuda13]"`, '
    "to match the CUDA version that `nvidia-smi` shows."
)
_GET_DRIVER = f"Install NVIDIA's driver, so that `nvidia-smi` lists a GPU, and CuPy. {_GET_CUPY}"
_FREE_MEMORY = 'Free device memory (`nvidia-smi` lists its users), or use device="cpu".'
# CuPy raises these as RuntimeError. A library that cannot allocate its handle gives the last two.
_ALLOCATION_STATUS = re.compile(
    "cudaErrorMemoryAllocation|CUDA_ERROR_OUT_OF_MEMORY|_STATUS_ALLOC_FAILED"
    "|CU(BLAS|SOLVER)_STATUS_NOT_INITIALIZED|CUSOLVER_STATUS_INTERNAL_ERROR"
)

_probe_result: Gpu | NoGpuError | None = None


def _reset_probe() -> None:
    global _probe_result
    _probe_result = None


if hasattr(os, "register_at_fork"):  # Every CUDA call fails in the child of a process that used it.
    os.register_at_fork(after_in_child=_reset_probe)


def require_gpu() -> Gpu:
    """Return the GPU, or raise a `NoGpuError`. Only a lack of memory is probed again."""
    global _probe_result
    if _probe_result is None:
        try:
            with _convert_allocation_errors():
                _probe_result = _probe_libraries(_import_cupy())
        except MemoryError as error:
            details = f"{_summarize_error(error)}. {_FREE_MEMORY}"
            raise NoGpuError("the GPU is out of memory", details) from None
        except NoGpuError as error:
            _probe_result = NoGpuError(*error.args)  # A traceback would keep its callers' arrays.
    if isinstance(_probe_result, NoGpuError):
        raise NoGpuError(*_probe_result.args)
    return _probe_result


@contextmanager
def use_gpu(index: int | None) -> Iterator[None]:
    """Make GPU `index` current, or keep the current one for None.

    Allocation failures inside become `MemoryError`, and cached blocks are released at the end.
    """
    with nullcontext() if index is None else _import_cupy().cuda.Device(index):
        try:
            with _convert_allocation_errors():
                yield
        finally:
            if isinstance(_probe_result, Gpu):
                _probe_result.release_cached_blocks()


@contextmanager
def _convert_allocation_errors() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if not _is_allocation_error(error) or isinstance(error, NoGpuError):
            raise
        raise MemoryError(f"Out of memory on the GPU: {_summarize_error(error)}.") from error


def _is_allocation_error(error: Exception) -> bool:
    return isinstance(error, MemoryError) or bool(_ALLOCATION_STATUS.search(str(error)))


def _import_cupy() -> Any:
    if isinstance(_probe_result, Gpu):
        return _probe_result.xp
    try:  # This takes microseconds, and importing CuPy tenths of a second.
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        raise NoGpuError("no NVIDIA driver is installed", _GET_DRIVER) from None
    try:
        import cupy
    except ImportError as error:
        details = f"{_summarize_error(error)}. {_GET_CUPY}"
        raise NoGpuError("CuPy cannot be imported", details) from None
    return cupy


def _probe_libraries(xp: Any) -> Gpu:
    """Try each CUDA library that the stages need, and name the first that fails."""
    gpu = Gpu(xp)

    def make_identity() -> Array:
        return xp.asarray(np.eye(2, dtype=np.float32))

    probes: dict[str, Callable[[], Array]] = {
        _NO_DEVICE: make_identity,
        "CUDA's NVRTC does not work": lambda: make_identity() + 1,
        "CUDA's cuBLAS does not work": lambda: gpu.matmul_tf32(make_identity(), make_identity()),
        "CUDA's cuSOLVER does not work": lambda: xp.linalg.eigh(make_identity())[0],
    }
    for reason, probe in probes.items():
        try:
            xp.asnumpy(probe())
        except Exception as error:  # Each library and loader raises a type of its own.
            if _is_allocation_error(error):
                raise
            remedy = _GET_DRIVER if reason == _NO_DEVICE else _GET_CUPY
            raise NoGpuError(reason, f"CuPy says: {_summarize_error(error)}. {remedy}") from None
    return gpu


def _summarize_error(error: Exception) -> str:
    lines = [line for line in str(error).splitlines() if any(map(str.isalpha, line))]
    return lines[0].strip(" .") if lines else type(error).__name__
