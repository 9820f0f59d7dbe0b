"""The fake GPU's `xp`: NumPy's functions, under the names and signatures that CuPy has."""

import ctypes
from functools import partial
from types import ModuleType, SimpleNamespace

import cupy
import numpy as np
from numpy.lib.stride_tricks import as_strided

from tests.gpu.arrays import (
    DeviceArray,
    Ufunc,
    call_checked,
    flatten_arguments,
    unwrap,
    upload,
    wrap,
)
from tests.gpu.counters import counts, memory

CUBLAS_CONSTANTS = {  # CuPy's own module needs the library, before version 14.3.
    "CUBLAS_OP_N": 0,
    "CUBLAS_OP_T": 1,
    "CUBLAS_COMPUTE_32F": 68,
    "CUBLAS_COMPUTE_32F_FAST_TF32": 77,
    "CUBLAS_GEMM_DEFAULT": -1,
}
GEMM_PARAMETERS = (
    "handle transa transb m n k alpha A Atype lda strideA B Btype ldb strideB "
    "beta C Ctype ldc strideC batchCount computeType algo"
)
_TF32_DROPPED_BITS = 13  # TF32 keeps 10 of float32's 23 bits of mantissa.


class ModuleProxy:
    def __init__(self, cupy_module, numpy_module):
        self._cupy, self._numpy = cupy_module, numpy_module

    def __getattr__(self, name):
        cupy_function, numpy_function = getattr(self._cupy, name), getattr(self._numpy, name)
        if cupy_function is numpy_function or not callable(
            cupy_function
        ):  # dtypes, constants, finfo
            if isinstance(cupy_function, ModuleType):
                raise AttributeError(f"cupy.{name} does not give NumPy's results.")
            return cupy_function
        if name in ("result_type", "can_cast", "shape", "ndim", "size"):
            return lambda *args: numpy_function(*unwrap(args))
        if isinstance(cupy_function, cupy.ufunc) and isinstance(numpy_function, np.ufunc):
            return Ufunc(name)
        return (
            Ufunc(name)
            if name == "matmul"
            else partial(call_checked, name, cupy_function, numpy_function)
        )


class FakeDevice:
    compute_capability, cublas_handle = "90", 1

    def __init__(self, index=None):
        self._index = index

    def __enter__(self):
        self._previous, memory.current_device = memory.current_device, self._index

    def __exit__(self, *_):
        memory.current_device = self._previous


class FakePool:
    cached_bytes = held_bytes = limit = 0

    def malloc(self, n_bytes):
        raise NotImplementedError("Fake arrays are allocated by NumPy.")

    def free_bytes(self):
        return self.cached_bytes

    def used_bytes(self):
        return self.held_bytes

    def get_limit(self):
        return self.limit

    def free_all_blocks(self):
        self.cached_bytes = 0


class Namespace(ModuleProxy):
    ndarray = DeviceArray

    def __init__(self):
        super().__init__(cupy, np)
        self.pool = FakePool()
        self.linalg = ModuleProxy(cupy.linalg, np.linalg)
        self.cuda = SimpleNamespace(
            Device=FakeDevice,
            MemoryPool=FakePool,
            get_allocator=lambda: self.pool.malloc,
            cublas=SimpleNamespace(gemmStridedBatchedEx=_gemm, **CUBLAS_CONSTANTS),
            runtime=SimpleNamespace(
                CUDA_R_32F=cupy.cuda.runtime.CUDA_R_32F,
                memGetInfo=lambda: (memory.total_bytes - memory.used_bytes, memory.total_bytes),
            ),
        )

    def array(self, obj, dtype=None, copy=True, order="K", ndmin=0):
        on_device = [isinstance(leaf, DeviceArray) for leaf in flatten_arguments(obj)]
        if not any(on_device):
            return upload(obj, dtype, order=order, ndmin=ndmin)
        if not all(on_device):
            raise TypeError("A list mixes device arrays with host values.")
        if isinstance(obj, DeviceArray) and obj.device_index != memory.current_device:
            return wrap(np.array(obj._values, dtype, order=order, ndmin=ndmin))
        values = np.array(unwrap(obj), dtype, copy=copy or None, order=order, ndmin=ndmin)
        return obj if values is unwrap(obj) else wrap(values)

    def asarray(self, a, dtype=None, order=None):
        return self.array(a, dtype, copy=False, order=order or "K")

    def asnumpy(self, a):
        return a.get() if isinstance(a, DeviceArray) else np.asarray(a)

    def from_dlpack(self, array):
        return array.__dlpack__().on_device


def _gemm(*args):
    """Do what cublasGemmStridedBatchedEx documents, reading the arguments as CuPy names them."""
    parameters = SimpleNamespace(**dict(zip(GEMM_PARAMETERS.split(), args, strict=True)))
    m, n, k, n_batches = parameters.m, parameters.n, parameters.k, parameters.batchCount
    a = _view_column_major(
        parameters.A,
        parameters.Atype,
        parameters.lda,
        parameters.strideA,
        n_batches,
        (k, m) if parameters.transa else (m, k),
    )
    b = _view_column_major(
        parameters.B,
        parameters.Btype,
        parameters.ldb,
        parameters.strideB,
        n_batches,
        (n, k) if parameters.transb else (k, n),
    )
    c = _view_column_major(
        parameters.C, parameters.Ctype, parameters.ldc, parameters.strideC, n_batches, (m, n)
    )
    if parameters.computeType == CUBLAS_CONSTANTS["CUBLAS_COMPUTE_32F_FAST_TF32"]:
        counts.tensor_core_products += 1
        counts.tensor_core_flops += 2 * m * n * k * n_batches
        a, b = _to_tf32(a), _to_tf32(b)
    assert [
        ctypes.c_float.from_address(scale).value for scale in (parameters.alpha, parameters.beta)
    ] == [1, 0]
    counts.add_operation(a, b, c)
    with np.errstate(all="ignore"):
        np.matmul(b if parameters.transb else b.mT, a if parameters.transa else a.mT, out=c.mT)


def _view_column_major(address, kind, leading, step, n_batches, shape):
    assert kind == cupy.cuda.runtime.CUDA_R_32F
    assert leading >= shape[0], "cuBLAS rejects a leading dimension below the row count."
    first = np.ctypeslib.as_array((ctypes.c_float * 1).from_address(address))
    return as_strided(first, (n_batches, *shape), (4 * step, 4, 4 * leading))


def _to_tf32(values):
    """Cut the mantissa off, which errs twice as far as the rounding that a device may do."""
    bits = values.view(np.uint32)
    return (bits >> _TF32_DROPPED_BITS << _TF32_DROPPED_BITS).view(np.float32)
