"""Take a kernel to CUDA C. CuPy's public interface needs a device for that."""

from functools import cache
from unittest import mock

import numpy as np
from cupyx.jit import _compile, _cuda_types

from eigencut.kernels.transpile import WARP_SIZE, compile_for_cuda


def get_kernel_signature(args):
    """Return what CUDA code is specialized on: each argument's dtype, axes and contiguity."""
    return tuple((a.dtype, a.ndim, a.flags.c_contiguous) for a in map(np.asarray, args))


@cache
def transpile(kernel, signature, *, is_small=True):
    """Return the kernel's CUDA C. CuPy indexes small arrays, under 2 GiB, with 32 bits."""
    types = [
        _cuda_types.CArray(dtype, ndim, contiguous, is_small) if ndim else _cuda_types.Scalar(dtype)
        for dtype, ndim, contiguous in signature
    ]
    rebound = compile_for_cuda(kernel)
    attributes = ['extern "C"', "__global__"]
    # CuPy would ask the driver for the size of a warp.
    warp = {"_get_warpsize": lambda: WARP_SIZE, "_full_mask": lambda: 2**WARP_SIZE - 1}
    with mock.patch.multiple("cupy._core", create=True, **warp):
        return _compile.transpile(rebound._func, attributes, rebound._mode, types, _cuda_types.void)
