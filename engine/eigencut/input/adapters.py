"""Turn the objects of other libraries into arrays, without importing any of those libraries."""

import sys
from typing import Any

import numpy as np
from scipy import sparse

from eigencut.kernels.backend import convert_gpu_sparse


def _is_instance(data: Any, library: str, class_name: str) -> bool:
    module = sys.modules.get(library)  # An instance implies that its library is imported.
    return module is not None and isinstance(data, getattr(module, class_name))


def is_graph_object(data: Any) -> bool:
    return _is_instance(data, "networkx", "Graph") or _is_instance(data, "igraph", "Graph")


def is_dask(data: Any) -> bool:
    class_names = (
        ("dask.array", "Array"),
        ("dask.dataframe", "DataFrame"),
        ("dask.dataframe", "Series"),
    )
    return any(_is_instance(data, *class_name) for class_name in class_names)


def is_on_disk(data: Any) -> bool:
    """Return whether `data` is stored on disk, and is read only where it is sliced."""
    class_names = ("numpy", "memmap"), ("zarr", "Array"), ("h5py", "Dataset")
    return any(_is_instance(data, *class_name) for class_name in class_names)


def is_dask_frame(data: Any) -> bool:
    return _is_instance(data, "dask.dataframe", "DataFrame")


def unwrap_lazy_xarray(data: Any) -> Any:
    """Return the Dask array inside an xarray DataArray, and anything else as it is."""
    is_lazy = _is_instance(data, "xarray", "DataArray") and data.chunks is not None
    return data.data if is_lazy else data


def unwrap_container(data: Any) -> Any:
    """Return another library's graph, tensor or GPU frame as an array; the rest as it is."""
    if is_graph_object(data):
        return _convert_graph(data)
    if hasattr(type(data), "obsm"):
        raise TypeError(
            f"X is an {type(data).__name__} object, which holds several matrices. Pass features "
            'such as adata.obsm["X_pca"], or adata.obsp["connectivities"] with '
            'affinity="precomputed".'
        )
    if _is_instance(data, "polars", "LazyFrame"):
        raise TypeError("X is a Polars LazyFrame, which holds no rows. Pass X.collect().")
    _check_no_temporal_columns(data)
    if _is_instance(data, "torch", "Tensor"):
        return _convert_tensor(data.detach(), sys.modules["torch"])
    if _is_instance(data, "cudf", "DataFrame") or _is_instance(data, "cudf", "Series"):
        return _convert_cudf(data)
    if _is_instance(data, "jax", "Array") and len(data.devices()) > 1:
        data = sys.modules["jax"].device_put(np.asarray(data), data.addressable_shards[0].device)
    if str(getattr(data, "dtype", "")).startswith(("bfloat16", "float8")):  # from ml_dtypes
        return data.astype(np.float32)
    return convert_gpu_sparse(data)


def get_first_shard(data: Any) -> Any:
    """Return the part of a JAX array on its first device, and anything else as it is."""
    return data.addressable_shards[0].data if _is_instance(data, "jax", "Array") else data


def _convert_graph(graph: Any) -> Any:
    is_igraph = _is_instance(graph, "igraph", "Graph")
    if not (n_nodes := graph.vcount() if is_igraph else len(graph)):
        raise ValueError("The graph has no nodes.")
    if not is_igraph:
        return sys.modules["networkx"].to_scipy_sparse_array(graph, dtype=float)
    weights = np.ones(graph.ecount())
    if "weight" in graph.es.attributes():
        weights[:] = [1 if weight is None else weight for weight in graph.es["weight"]]
    endpoints = np.array(graph.get_edgelist(), np.int64).reshape(-1, 2).T
    if not graph.is_directed():
        is_pair = endpoints[0] != endpoints[1]
        weights = np.concatenate([weights, weights[is_pair]])
        endpoints = np.hstack([endpoints, endpoints[::-1, is_pair]])
    return sparse.csr_array((weights, tuple(endpoints)), (n_nodes, n_nodes))


def get_column_names(data: Any) -> list[Any] | None:
    """Return the column names of a frame, or None. The `columns` of an Arrow table are its data."""
    names = getattr(
        data, "column_names" if hasattr(type(data), "column_names") else "columns", None
    )
    return None if names is None else list(names)


def _check_no_temporal_columns(data: Any) -> None:
    """Reject columns that a frame may silently convert to counts of days or microseconds."""
    if _is_instance(data, "polars", "DataFrame"):
        names = [name for name, dtype in data.schema.items() if dtype.is_temporal()]
        selection = "X.select(polars.selectors.numeric())"
    elif _is_instance(data, "pandas", "DataFrame"):
        names = [name for name, dtype in data.dtypes.items() if dtype.kind in "mM"]
        selection = 'X.select_dtypes("number", exclude="timedelta")'
    else:
        return
    if names:
        raise TypeError(
            f"X must be numeric, but the columns {names} hold dates or times. Drop them with "
            f"{selection}, or convert them to numbers."
        )


def _convert_cudf(frame: Any) -> Any:
    dtypes = dict(frame.dtypes) if frame.ndim == 2 else {frame.name: frame.dtype}
    if non_numeric := [name for name, dtype in dtypes.items() if dtype.kind not in "biuf"]:
        raise TypeError(
            f"The cuDF columns {non_numeric} are not numeric. Drop them with "
            'X.select_dtypes("number"), or convert them to numbers.'
        )
    is_single = all(dtype.kind == "f" and dtype.itemsize <= 4 for dtype in dtypes.values())
    return frame.astype(np.float32 if is_single else np.float64).to_cupy(na_value=np.nan)


def _convert_tensor(tensor: Any, torch: Any) -> Any:
    if tensor.is_floating_point() and tensor.element_size() < 4:  # NumPy has no bfloat16.
        tensor = tensor.float()
    if tensor.layout != torch.strided:
        entries = tensor.cpu().to_sparse_coo().coalesce()
        coordinates = tuple(entries.indices().numpy())
        return sparse.coo_array((entries.values().numpy(), coordinates), tuple(tensor.shape))
    return tensor if tensor.is_cuda else tensor.cpu().numpy()
