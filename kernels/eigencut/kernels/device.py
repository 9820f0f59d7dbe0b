"""What a device must provide, and the CPU's version of it."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Protocol

import numpy as np

from eigencut.kernels.cgroups import iterate_cgroup_free_bytes
from eigencut.kernels.counting_sort import sort_by_label
from eigencut.kernels.jit import Array, Ints
from eigencut.kernels.threads import get_thread_count, map_threads

_MIN_TASK_STEPS = 200_000  # Less work than this takes about as long as dispatching it to a thread.
_MAX_TASK_STEPS = 100_000_000  # Ctrl-C is noticed between tasks.
_DLPACK_GPU_KINDS = (2, 13)  # kDLCUDA and kDLCUDAManaged


def is_on_gpu(data: object) -> bool:
    """Return whether a caller's `data` is a CuPy array or a CUDA tensor, without loading CuPy."""
    return hasattr(data, "__dlpack_device__") and data.__dlpack_device__()[0] in _DLPACK_GPU_KINDS


class NoGpuError(RuntimeError):
    """No GPU works. Its arguments are the reason in a few words, and the details and remedy."""

    @property
    def reason(self) -> str:
        return str(self.args[0])

    def __str__(self) -> str:
        return f"The GPU is not available: {self.reason}. {self.args[1]}"


class Device(Protocol):
    """The few operations that differ between the CPU and a GPU."""

    name: str  # "cpu" or "gpu"
    xp: Any  # numpy or cupy
    min_parallel_threads: int  # A launch of fewer rows leaves much of the device idle.
    launch_bytes: int  # Memory traffic that takes as long as starting a batch of launches.

    @property
    def block_bytes(self) -> int:
        """The size of temporary array at which this device works best. It can change."""

    def put(self, array: Array) -> Array:
        """Return `array` on this device, copying only if it is elsewhere."""

    def to_host(self, array: Array) -> Array:
        """Return an array of this device as a NumPy array."""

    def launch(self, kernel: Any, n_rows: int, args: tuple[Any, ...], steps: int) -> None:
        """Run `kernel` on rows 0..n_rows, each of which takes about `steps` simple steps."""

    def map[Item, Result](
        self, function: Callable[[Item], Result], items: Iterable[Item]
    ) -> Iterator[Result]:
        """Yield `function(item)` in order, concurrently where that is faster."""

    def group_by(self, labels: Ints, n_groups: int) -> tuple[Ints, Ints]:
        """Return int32 `(indptr, indices)`: group g is `indices[indptr[g]:indptr[g + 1]]`.

        Indices ascend within a group. Rows whose label is `n_groups` come last.
        """

    def matmul_tf32(self, left: Array, right: Array) -> Array:
        """Return the float32 product `left @ right`, accurate to about three digits per term."""

    def get_free_bytes(self) -> int:
        """Return the memory that is known to be free."""

    def can_allocate(self, n_bytes: int) -> bool:
        """Return whether `n_bytes` are available, in the allocator's own pool too."""


class Cpu:
    """NumPy arrays, with kernels compiled by numba and run on a thread pool."""

    name = "cpu"
    xp: Any = np
    min_parallel_threads = 1
    launch_bytes = 2**17
    block_bytes = 2**21

    def put(self, array: Array) -> Array:
        return np.asarray(array)

    def to_host(self, array: Array) -> Array:
        return array

    def launch(self, kernel: Any, n_rows: int, args: tuple[Any, ...], steps: int) -> None:
        work = n_rows * steps
        n_tasks = max(min(work // _MIN_TASK_STEPS, 4 * get_thread_count()), work // _MAX_TASK_STEPS)
        if n_tasks <= 1:
            kernel(0, n_rows, *args)
            return
        bounds = [n_rows * task // n_tasks for task in range(n_tasks + 1)]
        list(self.map(lambda task: kernel(bounds[task], bounds[task + 1], *args), range(n_tasks)))

    def map[Item, Result](
        self, function: Callable[[Item], Result], items: Iterable[Item]
    ) -> Iterator[Result]:
        return map_threads(function, items)

    def group_by(self, labels: Ints, n_groups: int) -> tuple[Ints, Ints]:
        labels = np.ascontiguousarray(labels, np.int32)
        return sort_by_label(labels, int(n_groups), get_thread_count(), self.map)

    def matmul_tf32(self, left: Array, right: Array) -> Array:
        return left @ right

    def get_free_bytes(self) -> int:
        import psutil  # Only large jobs ask.

        # psutil reports the host's memory, whatever the limit of the job or container.
        return min([int(psutil.virtual_memory().available), *iterate_cgroup_free_bytes()])

    def can_allocate(self, n_bytes: int) -> bool:
        return n_bytes <= self.get_free_bytes()


CPU: Device = Cpu()
