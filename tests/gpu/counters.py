"""Operation counters and memory accounting of the fake GPU."""

import weakref
from dataclasses import dataclass

import numpy as np

_SMALLEST_TRACKED_BYTES = 4096
_SECTOR_BYTES = 32


@dataclass
class DeviceCounters:
    bytes_to_device: int = 0
    bytes_to_host: int = 0
    largest_to_device: int = 0
    largest_to_host: int = 0
    max_transfer_elements: int = 0  # of one transfer, either way
    launches: int = 0  # of our own kernels
    operations: int = 0  # calls to CuPy's functions, operators and methods
    tensor_core_products: int = 0  # of those calls
    tensor_core_flops: int = 0
    decompositions: int = 0  # of those calls, by cuSOLVER
    bytes_accessed: int = 0  # in device memory, by those calls
    synchronizations: int = 0  # waits for the device, those inside CuPy included
    peak_bytes: int = 0

    @property
    def largest_transfer(self):
        return max(self.largest_to_device, self.largest_to_host)

    def reset(self):
        self.__init__()

    def add_operation(self, *arrays, n_passes=1):
        """Count a call that reads or writes each of these NumPy arrays `n_passes` times."""
        self.operations += 1
        self.bytes_accessed += n_passes * sum(a.nbytes for a in arrays if isinstance(a, np.ndarray))

    def add_indexed_operation(self, values):
        """Count a gather or a scatter, for which each element may cost a whole sector."""
        self.add_operation(values, n_passes=1 + _SECTOR_BYTES // values.itemsize)

    def add_upload(self, array):
        self.bytes_to_device += array.nbytes
        self.largest_to_device = max(self.largest_to_device, array.nbytes)
        self.max_transfer_elements = max(self.max_transfer_elements, array.size)

    def add_download(self, array):
        self.bytes_to_host += array.nbytes
        self.largest_to_host = max(self.largest_to_host, array.nbytes)
        self.max_transfer_elements = max(self.max_transfer_elements, array.size)
        self.synchronizations += 1


class Memory:
    """The device's memory: it holds each buffer for as long as the buffer lives."""

    def __init__(self):
        self.total_bytes = self.current_device = 0
        self._sizes = {}

    @property
    def used_bytes(self):
        return sum(self._sizes.copy().values())

    def track_buffer(self, array):
        buffer = array if array.base is None else array.base
        n_bytes = getattr(buffer, "nbytes", 0)
        if n_bytes < _SMALLEST_TRACKED_BYTES or id(buffer) in self._sizes:
            return
        needed = self.used_bytes + n_bytes
        if needed > self.total_bytes:
            from cupy.cuda.memory import OutOfMemoryError

            raise OutOfMemoryError(n_bytes, self.used_bytes)
        self._sizes[id(buffer)] = n_bytes
        weakref.finalize(buffer, self._sizes.pop, id(buffer))
        counts.peak_bytes = max(counts.peak_bytes, needed)


counts = DeviceCounters()
memory = Memory()
