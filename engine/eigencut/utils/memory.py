"""Raise before starting work that cannot fit in memory."""

from eigencut.kernels.backend import Device

_MAX_UNCHECKED_BYTES = 2**26  # Querying the free memory takes longer than jobs this small.


def fits_in_memory(device: Device, n_bytes: int) -> bool:
    return n_bytes <= _MAX_UNCHECKED_BYTES or device.can_allocate(n_bytes)


def require_memory(device: Device, n_bytes: int, description: str, remedy: str) -> None:
    """Raise a MemoryError, with `description` and `remedy`, unless `n_bytes` are free."""
    if not fits_in_memory(device, n_bytes):
        free = device.get_free_bytes()
        raise MemoryError(
            f"{description} needs {n_bytes / 1e9:,.2f} GB of memory, but {free / 1e9:,.2f} GB "
            f"are free on the {device.name.upper()}. {remedy}"
        )
