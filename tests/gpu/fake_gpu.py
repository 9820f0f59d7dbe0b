"""The real `Gpu` class over strict host arrays. It needs CuPy to import, but no device."""

from contextlib import contextmanager
from unittest import mock

import numpy as np

from eigencut.kernels import cuda, cuda_context
from tests.gpu.arrays import DeviceArray, unwrap
from tests.gpu.counters import counts, memory
from tests.gpu.namespace import Namespace
from tests.gpu.transpiler import get_kernel_signature, transpile


class FakeGpu(cuda.Gpu):
    counts = counts

    def __init__(self):
        super().__init__(Namespace())

    def _compile_kernel(self, kernel):
        def run(grid, block, args):
            for arg in args:
                if not (np.isscalar(arg) or (isinstance(arg, DeviceArray) and arg.ndim)):
                    raise TypeError(
                        f"{kernel.__name__} got a {type(arg).__name__} of shape {np.shape(arg)}: "
                        "a kernel takes host scalars, and device arrays of one axis or more."
                    )
            transpile(
                kernel, get_kernel_signature(unwrap(args))
            )  # Other types can break its rules.
            counts.launches += 1
            self.run_kernel(kernel, unwrap(args))

        return run

    def run_kernel(self, kernel, args):
        kernel(*args)


@contextmanager
def use_fake_gpu(total_bytes=2**34):
    """Make `backend.get_gpu()` return a fake GPU with this much memory and zeroed `counts`."""
    with mock.patch.object(memory, "total_bytes", memory.used_bytes + total_bytes):
        device = FakeGpu()
        counts.reset()
        with mock.patch.object(cuda_context, "_probe_result", device):
            yield device
