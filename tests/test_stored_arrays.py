"""HDF5 datasets, zarr arrays in any chunks, and xarray are streamed."""

import tracemalloc
from functools import cache

import dask.array as da
import h5py
import numpy as np
import pytest
import xarray as xr
import zarr

from eigencut import SpectralClustering
from eigencut.streaming import stored_source
from eigencut.streaming.factory import open_source
from tests.shapes import generate_blobs

X = generate_blobs([3000, 2000, 1000])[0]


@pytest.fixture(autouse=True)
def read_few_bytes(monkeypatch):
    monkeypatch.setattr(stored_source, "_READ_BYTES", 20_000)


def fit_model(rows):
    return SpectralClustering(3, method="anchor", n_landmarks=100).fit(rows)


@cache
def fit_in_memory():
    return fit_model(X)


def check_streamed_fit(rows):
    fitted = fit_model(rows)
    assert "streamed" in fitted.report_.device_reason
    np.testing.assert_array_equal(fitted.labels_, fit_in_memory().labels_)
    np.testing.assert_array_equal(fitted.predict(rows), fit_in_memory().labels_)
    return fitted


@pytest.mark.parametrize("chunks", [None, (700, 2), (6000, 1)], ids=str)
def test_an_hdf5_dataset(tmp_path, chunks):
    with h5py.File(tmp_path / "X.h5", "w") as file:
        check_streamed_fit(file.create_dataset("X", data=X, dtype=">f8", chunks=chunks))


@pytest.mark.parametrize("chunks", [(6000, 1), (2500, 1), [[10, 3990, 500, 1500], [1, 1]]], ids=str)
def test_zarr_in_column_chunks_and_rectilinear_chunks(tmp_path, chunks):
    with zarr.config.set({"array.rectilinear_chunks": True}):
        array = zarr.create_array(tmp_path / "X.zarr", shape=X.shape, dtype=float, chunks=chunks)
        array[:] = X
        check_streamed_fit(array)


def test_column_chunks_are_not_loaded_together(tmp_path):
    rows = np.random.default_rng(0).random((20_000, 100))
    array = zarr.create_array(tmp_path / "X.zarr", data=rows, chunks=(len(rows), 1))
    tracemalloc.start()
    sampled, _ = open_source(array).take(np.arange(0, len(rows), 100))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_array_equal(sampled, rows[::100])
    assert peak_bytes < rows.nbytes / 4


def test_an_xarray_backed_by_dask():
    rows = xr.DataArray(X, dims=["sample", "feature"]).chunk(sample=1700)
    assert isinstance(check_streamed_fit(rows).labels_, da.Array)


def test_a_group_raises_and_lists_its_arrays(tmp_path):
    with h5py.File(tmp_path / "X.h5", "w") as file:
        for group in file, zarr.group():
            group["vectors"] = X
            with pytest.raises(ValueError, match=r"group, with the members \['vectors'\]"):
                SpectralClustering(3).fit(group)
