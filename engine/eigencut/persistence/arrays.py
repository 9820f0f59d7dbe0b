"""Arrays of either device, dense or sparse, as NumPy arrays."""

from typing import Any

from scipy import sparse

from eigencut.kernels.backend import Array, Device, to_host

type State = dict[str, Any]


def encode_array(array: Array | None) -> Any:
    if array is None:
        return None
    if not sparse.issparse(array):
        return to_host(array)
    rows = sparse.csr_array(array)
    return {"data": rows.data, "indices": rows.indices, "indptr": rows.indptr, "shape": rows.shape}


def decode_array(state: Any, device: Device) -> Any:
    """Invert `encode_array`. A sparse array stays on the host."""
    if isinstance(state, dict):
        return sparse.csr_array((state["data"], state["indices"], state["indptr"]), state["shape"])
    return None if state is None else device.put(state)
