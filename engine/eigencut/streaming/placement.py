"""Choose the device for a chunk in the process that holds it."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Protocol, Self, runtime_checkable

from scipy import sparse

from eigencut.kernels.backend import CPU, Array, Device, NoGpuError, get_gpu

_MIN_GPU_ROWS = 50_000  # Below this the CPU is done in about the time that a GPU takes to start.


def is_large_enough_for_gpu(n_rows: int) -> bool:
    return n_rows >= _MIN_GPU_ROWS


@runtime_checkable
class Transferable(Protocol):
    def to_device(self, device: Device) -> Self:
        """Return a copy whose arrays are on `device`."""


@dataclass(frozen=True)
class Placement:
    device: str = "cpu"  # or "gpu", or "auto" for the GPU of each process that has one
    transfers_arrays: bool = False  # True if the model is on the host, and is copied to a GPU

    def adapt_to_size(self, n_rows: int) -> "Placement":
        is_small = self.device == "auto" and not is_large_enough_for_gpu(n_rows)
        return Placement() if is_small else self

    def prepare_function(self, function: Any, chunk: Array) -> tuple[Device, Any]:
        """Return the device for `chunk`, and `function` with its arrays on that device."""
        if not self.transfers_arrays:
            return self._get_device(), function
        if sparse.issparse(chunk) or not isinstance(function, Transferable):
            return CPU, function
        device = self._get_device()
        return device, function if device is CPU else function.to_device(device)

    def _get_device(self) -> Device:
        if self.device == "gpu":
            return get_gpu()
        if self.device == "auto":
            with suppress(NoGpuError):
                return get_gpu()
        return CPU
