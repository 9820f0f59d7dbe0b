"""The GPU: CuPy arrays, with kernels compiled by `cupyx.jit`. CuPy is imported on first use."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from eigencut.kernels.arithmetic import ceil_div
from eigencut.kernels.device import is_on_gpu
from eigencut.kernels.jit import Array, Ints
from eigencut.kernels.transpile import compile_for_cuda, count_threads_per_row

_BLOCKS_HELD = 20  # A stage holds up to this many temporaries of block size beside its data.
_BLOCKS_IN_MEMORY = 64  # So they take under a third of the device.
_MIN_BLOCK_BYTES = 2**16
_MAX_BLOCK_BYTES = 2**30  # Enough to hide the cost of a launch, and within 32-bit indices.
_UPLOAD_BYTES = 2**26
_BLOCK_THREADS = 64  # Small thread blocks spread even a few rows over many multiprocessors.
_MAX_GRID_BLOCKS = 2**17  # Further rows take further passes, which cost less than further blocks.
_FIRST_TF32_CAPABILITY = 80
_MAX_CACHED_BYTES = 2**26  # A loop of small calls should not allocate anew each time.


class Gpu:
    """The current CUDA device, reached through the module `xp`, which is CuPy."""

    name = "gpu"
    min_parallel_threads = 2**15
    launch_bytes = 2**28

    def __init__(self, xp: Any) -> None:
        self.xp = xp

    @property
    def block_bytes(self) -> int:
        # Blocks shrink only if memory is low: their boundaries decide the last bits of sums.
        size: int = min(self.xp.cuda.runtime.memGetInfo()[1] // _BLOCKS_IN_MEMORY, _MAX_BLOCK_BYTES)
        while size > _MIN_BLOCK_BYTES and not self.can_allocate(_BLOCKS_HELD * size):
            size //= 2
        return size

    def put(self, array: Array) -> Array:
        if is_on_gpu(array) and not isinstance(array, self.xp.ndarray):
            array = self.xp.from_dlpack(array)
        if not isinstance(array, np.ndarray) or array.nbytes <= _UPLOAD_BYTES:
            return self.xp.asarray(array)
        # CuPy passes an upload through pinned host memory of up to twice its size, and keeps that.
        result = self.xp.empty(array.shape, array.dtype.newbyteorder("="))
        block_size = max(_UPLOAD_BYTES // array[:1].nbytes, 1)
        for first in range(0, len(array), block_size):
            rows = slice(first, first + block_size)
            result[rows] = self.xp.asarray(array[rows])
        return result

    def to_host(self, array: Array) -> Array:
        return self.xp.asnumpy(array)

    def launch(self, kernel: Any, n_rows: int, args: tuple[Any, ...], steps: int) -> None:
        if n_rows > 0:  # CUDA rejects an empty grid.
            n_threads = int(n_rows) * count_threads_per_row(kernel)
            n_blocks = min(ceil_div(n_threads, _BLOCK_THREADS), _MAX_GRID_BLOCKS)
            self._compile_kernel(kernel)((n_blocks,), (_BLOCK_THREADS,), (0, int(n_rows), *args))

    def _compile_kernel(self, kernel: Any) -> Any:
        return compile_for_cuda(kernel)

    def map[Item, Result](
        self, function: Callable[[Item], Result], items: Iterable[Item]
    ) -> Iterator[Result]:
        return (function(item) for item in items)

    def group_by(self, labels: Ints, n_groups: int) -> tuple[Ints, Ints]:
        xp = self.xp
        order = xp.argsort(labels, kind="stable")
        indptr = xp.searchsorted(labels[order], xp.arange(n_groups + 1, dtype=xp.int32))
        return indptr.astype(xp.int32), order.astype(xp.int32)

    def matmul_tf32(self, left: Array, right: Array) -> Array:
        # CuPy's own switch to TF32 is process-wide and its batched product ignores it.
        xp, cublas = self.xp, self.xp.cuda.cublas
        if left.shape[-1] != right.shape[-2]:
            raise ValueError(f"Cannot multiply shapes {left.shape} and {right.shape}.")
        batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
        (n_rows, n_inner), n_columns = left.shape[-2:], right.shape[-1]
        if left.size == 0 or right.size == 0:
            return xp.zeros((*batch, n_rows, n_columns), xp.float32)
        product = xp.empty((*batch, n_rows, n_columns), xp.float32)
        left, right = self._make_contiguous(left), self._make_contiguous(right)
        one, zero = np.ones(1, np.float32), np.zeros(1, np.float32)
        device = xp.cuda.Device()
        has_tf32 = int(device.compute_capability) >= _FIRST_TF32_CAPABILITY
        # cuBLAS is column-major, so it sees transposes and computes right.T @ left.T.
        cublas.gemmStridedBatchedEx(
            device.cublas_handle,
            cublas.CUBLAS_OP_N if right.flags.c_contiguous else cublas.CUBLAS_OP_T,
            cublas.CUBLAS_OP_N if left.flags.c_contiguous else cublas.CUBLAS_OP_T,
            n_columns,
            n_rows,
            n_inner,
            one.ctypes.data,
            *self._describe_operand(right),
            *self._describe_operand(left),
            zero.ctypes.data,
            *self._describe_operand(product),
            product.size // (n_rows * n_columns),
            cublas.CUBLAS_COMPUTE_32F_FAST_TF32 if has_tf32 else cublas.CUBLAS_COMPUTE_32F,
            cublas.CUBLAS_GEMM_DEFAULT,
        )
        return product

    def _make_contiguous(self, matrices: Array) -> Array:
        """Return float32 matrices that are contiguous, in row-major or column-major order."""
        if matrices.swapaxes(-1, -2).flags.c_contiguous:
            return matrices.astype(self.xp.float32, copy=False)
        return self.xp.ascontiguousarray(matrices, dtype=self.xp.float32)

    def _describe_operand(self, packed: Any) -> tuple[int, int, int, int]:
        """Return the address, type, leading dimension and batch stride."""
        n_rows, n_columns = packed.shape[-2:]
        leading = n_columns if packed.flags.c_contiguous else n_rows
        batch_stride = 0 if packed.size == n_rows * n_columns else n_rows * n_columns
        return packed.data.ptr, self.xp.cuda.runtime.CUDA_R_32F, leading, batch_stride

    def get_free_bytes(self) -> int:
        unclaimed, _ = self.xp.cuda.runtime.memGetInfo()
        if (pool := self._get_active_pool()) is None:
            return int(unclaimed)
        free = int(unclaimed + pool.free_bytes())
        limit = int(pool.get_limit())  # Zero means none.
        return min(free, limit - int(pool.used_bytes())) if limit else free

    def can_allocate(self, n_bytes: int) -> bool:
        if n_bytes <= self.get_free_bytes():
            return True
        if self._get_active_pool() is not None or n_bytes > self.xp.cuda.runtime.memGetInfo()[1]:
            return False
        try:  # Another allocator, such as RMM's, holds a pool that only an allocation reveals.
            self.xp.cuda.alloc(int(n_bytes))
        except (MemoryError, RuntimeError):
            return False
        return True

    def release_cached_blocks(self) -> None:
        """Return the pool's unused blocks to the driver, for other libraries and processes."""
        pool = self._get_active_pool()
        if pool is not None and pool.free_bytes() > _MAX_CACHED_BYTES:
            pool.free_all_blocks()

    def _get_active_pool(self) -> Any:
        """Return the `MemoryPool` from which CuPy allocates, or None for any other allocator."""
        pool = getattr(self.xp.cuda.get_allocator(), "__self__", None)
        return pool if isinstance(pool, self.xp.cuda.MemoryPool) else None
