"""Memmaps, zarr arrays and Dask collections give what the same rows give in memory."""

import pickle
import subprocess
import sys
import tracemalloc
from functools import cache

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import zarr
from scipy import sparse
from sklearn.datasets import make_moons
from sklearn.metrics import adjusted_rand_score

import eigencut
from eigencut import SpectralClustering, SpectralEmbedding
from eigencut.pipeline import loading
from eigencut.streaming import placement, stored_source
from tests.shapes import generate_blobs

X, y = generate_blobs([3000, 2000, 1000], spread=1.4)
X, y = X[np.argsort(y)] + 3, np.sort(y)  # The first rows are all of one class.
TOLERANCES = {"anchor": 1e-9, "nystrom": 2e-5}  # A pseudo-inverse magnifies the sums' rounding.
both_methods = pytest.mark.parametrize("method", ["anchor", "nystrom"])


def make_model(method="anchor", n_clusters=3, **options):
    return SpectralClustering(n_clusters, **{"method": method, "n_landmarks": 100} | options)


@cache
def fit_in_memory(method):
    return make_model(method).fit(X)


def make_dask_array(rows=X, chunks=1700):
    return da.from_array(rows, (chunks, *rows.shape[1:]))


def make_memmap(path, rows=X):
    np.save(path / "X.npy", rows)
    return np.load(path / "X.npy", mmap_mode="r")


def make_array_with_unknown_chunks():
    padded = np.vstack([X[:1000], np.full((2500, 2), np.nan), X[1000:]])
    padded = make_dask_array(padded, 1000)
    return padded[~da.isnan(padded[:, 0])]


@both_methods
@pytest.mark.parametrize(
    "make",
    [
        lambda: make_dask_array(chunks=-1),
        lambda: make_dask_array(chunks=290),
        lambda: make_dask_array(chunks=(0, 1, 0, 5999, 0)),
        lambda: da.from_array(X, (2500, 1)),
        make_array_with_unknown_chunks,
    ],
    ids=["one", "many", "empty", "columns", "unknown"],
)
def test_chunks_do_not_change_the_result(method, make):
    rows = make()
    chunks = str(rows.chunks)
    fitted, expected = make_model(method).fit(rows), fit_in_memory(method)
    assert str(rows.chunks) == chunks
    assert isinstance(fitted.labels_, da.Array)
    assert fitted.labels_.numblocks == rows.numblocks[:1]
    np.testing.assert_array_equal(fitted.labels_.compute(), expected.labels_, strict=True)
    np.testing.assert_array_equal(fitted.predict(rows).compute(), expected.labels_)
    np.testing.assert_allclose(
        fitted.embedding_.compute(), expected.embedding_, atol=TOLERANCES[method]
    )
    assert fitted.embedding_.shape == expected.embedding_.shape


@both_methods
@pytest.mark.parametrize("form", ["<f8", ">f4", "f2", "i2", "fortran"])
def test_a_memmap_gives_the_result_in_memory(tmp_path, method, form):
    rows = np.asfortranarray(X) if form == "fortran" else (100 * X).astype(form)
    fitted, expected = (
        make_model(method).fit(make_memmap(tmp_path, rows)),
        make_model(method).fit(rows),
    )
    assert "streamed" in fitted.report_.device_reason
    np.testing.assert_array_equal(fitted.labels_, expected.labels_, strict=True)
    np.testing.assert_allclose(fitted.embedding_, expected.embedding_, atol=1e-9)


def test_a_memmap_fit_supports_probabilities_exemplars_and_recut(tmp_path):
    fitted, expected = make_model().fit(make_memmap(tmp_path)), fit_in_memory("anchor")
    np.testing.assert_array_equal(fitted.probabilities_, expected.probabilities_)
    np.testing.assert_array_equal(fitted.exemplars_, expected.exemplars_)
    np.testing.assert_array_equal(fitted.recut(9).labels_, expected.recut(9).labels_)
    np.testing.assert_array_equal(fitted.split(1).labels_, expected.split(1).labels_)


def test_auto_streams_only_a_large_memmap(tmp_path, monkeypatch):
    rows, default = make_memmap(tmp_path), SpectralClustering(3)
    np.testing.assert_array_equal(default.fit_predict(rows), default.fit_predict(X))
    monkeypatch.setattr(loading, "_SMALL_BYTES", X.nbytes - 1)
    assert default.fit(rows).report_.method == "coreset"
    assert 'method="sparse"' in default.report_.notes[0]
    assert default.set_params(method="sparse").fit(rows).report_.method == "sparse"


def test_zarr_in_and_out(tmp_path, monkeypatch):
    monkeypatch.setattr(stored_source, "_READ_BYTES", 20_000)
    make_dask_array().to_zarr(tmp_path / "X.zarr")
    expected = fit_in_memory("anchor").labels_
    np.testing.assert_array_equal(
        make_model().fit_predict(zarr.open(tmp_path / "X.zarr")), expected
    )
    make_model().fit_predict(da.from_zarr(tmp_path / "X.zarr")).to_zarr(tmp_path / "labels.zarr")
    np.testing.assert_array_equal(zarr.open(tmp_path / "labels.zarr")[:], expected)


def test_a_dataframe_from_parquet(tmp_path):
    table = pd.DataFrame(X, columns=["a", "b"]).assign(weight=1.0)
    dd.from_pandas(table, npartitions=4).to_parquet(tmp_path)
    table = dd.read_parquet(tmp_path)
    fitted = make_model().fit(table[["a", "b"]], sample_weight=table["weight"])
    assert fitted.feature_names_in_.tolist() == ["a", "b"]
    labels = fitted.labels_.compute()
    assert adjusted_rand_score(labels, fit_in_memory("anchor").labels_) > 0.98
    np.testing.assert_array_equal(fitted.predict(table[["a", "b"]]).compute(), labels)
    with pytest.raises(ValueError, match="feature names"):
        fitted.predict(table[["b", "a"]])


@pytest.mark.parametrize(
    "options",
    [
        {"n_clusters": "auto"},
        {"metric": "cosine"},
        {"metric": "manhattan"},
        {"method": "auto", "affinity": "rbf"},
        {"method": "nystrom", "affinity": "laplacian", "laplacian": "unnormalized"},
        {"assign_labels": "njw", "label_outliers": True},
        {"assign_labels": eigencut.KMeansLabels()},
    ],
    ids=str,
)
def test_options_keep_their_meaning(options):
    fitted, expected = make_model(**options).fit(make_dask_array()), make_model(**options).fit(X)
    assert adjusted_rand_score(fitted.labels_.compute(), expected.labels_) == 1
    np.testing.assert_allclose(fitted.eigenvalues_, expected.eigenvalues_, atol=1e-6)


def test_a_kernel_too_narrow_for_nystrom_falls_back_to_anchors():
    assert make_model("auto", gamma=1e4).fit(make_dask_array()).report_.method == "anchor"


def test_sparse_chunks():
    fitted = make_model().fit(make_dask_array().map_blocks(sparse.csr_array))
    np.testing.assert_array_equal(fitted.labels_, make_model().fit_predict(sparse.csr_array(X)))


@both_methods
def test_weights_in_any_form(tmp_path, method):
    weights = np.where(y == 0, 0, 1 + 9 * (y == 2))
    expected = make_model(method, 2).fit_predict(X, sample_weight=weights)
    np.testing.assert_array_equal(np.bincount(expected[y == 2]).argmax(), 0)
    for rows, sample_weight in (
        (make_dask_array(), make_dask_array(weights, 999)),
        (make_dask_array(), weights),
        (make_memmap(tmp_path), weights),
    ):
        labels = make_model(method, 2).fit_predict(rows, sample_weight=sample_weight)
        np.testing.assert_array_equal(labels, expected)
    labels = make_model(method).fit_predict(make_dask_array(), sample_weight=2)
    np.testing.assert_array_equal(labels, fit_in_memory(method).labels_)


@pytest.mark.parametrize("method", ["sparse", "dense", "anchor", "nystrom"])
def test_any_model_extends_lazily(method):
    fitted = make_model(method).fit(X[::10])
    labels, vectors = fitted.predict(make_dask_array()), fitted.transform(make_dask_array())
    fitted_labels, fitted_vectors = fitted.predict(X), fitted.transform(X)
    fitted.fit(X[:500])  # What was returned stays valid.
    np.testing.assert_array_equal(labels.compute(), fitted_labels)
    np.testing.assert_allclose(vectors.compute(), fitted_vectors, atol=1e-9)


def test_other_cuts_are_lazy():
    fitted, expected = make_model().fit(make_dask_array()), fit_in_memory("anchor")
    for change in lambda m: m.recut(5), lambda m: m.split(0), lambda m: m.split_components(2):
        assert adjusted_rand_score(change(fitted).labels_.compute(), change(expected).labels_) == 1
    np.testing.assert_array_equal(fitted.labels_.compute(), expected.labels_)


@both_methods
def test_the_embedding_estimator(method):
    embedder = SpectralEmbedding(method=method, n_landmarks=100)
    expected = embedder.fit_transform(X)
    vectors = embedder.fit_transform(make_dask_array(chunks=(0, 10, 5990))).compute()
    np.testing.assert_allclose(abs(vectors), abs(expected), atol=1e-6)
    np.testing.assert_allclose(embedder.transform(make_dask_array()).compute(), vectors, atol=1e-9)


def test_a_tiny_dask_array_gets_the_default_method_and_lazy_results():
    fitted, expected = (
        SpectralClustering(3).fit(rows) for rows in (make_dask_array(X[::20], 99), X[::20])
    )
    for loaded in fitted, pickle.loads(pickle.dumps(fitted)):
        np.testing.assert_array_equal(loaded.labels_.compute(), expected.labels_)
    np.testing.assert_array_equal(fitted.probabilities_.compute(), expected.probabilities_)


@both_methods
def test_a_pickle_holds_no_rows(tmp_path, method):
    rows = np.tile(X, (30, 1))
    for source in make_dask_array(rows, 50_000), make_memmap(tmp_path, rows):
        fitted = make_model(method).fit(source)
        embedding = np.asarray(fitted.embedding_[:50])
        del fitted.embedding_
        pickled = pickle.dumps(fitted)
        assert len(pickled) < rows.nbytes / 2
        loaded = pickle.loads(pickled)
        np.testing.assert_array_equal(loaded.predict(X), fitted.labels_[: len(X)])
        np.testing.assert_allclose(loaded.transform(X[:50]), embedding, atol=1e-9)
        with pytest.raises(ValueError, match=r"predict\(X\)"):
            loaded.recut(2)


def test_a_nan_is_named_by_its_row(tmp_path):
    rows = np.tile(X, (50, 1))
    rows[[234_567, 290_000], 1] = np.nan, np.inf
    for source in make_dask_array(rows, 40_000), make_memmap(tmp_path, rows), np.array(rows):
        with pytest.raises(ValueError, match="first in row 234567"):
            make_model().fit(source)
    with pytest.raises(ValueError, match="first in row 234567"):
        fit_in_memory("anchor").predict(make_dask_array(rows[:250_000], 40_000)).compute()


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: make_model("sparse").fit(make_dask_array()), r"X.compute\(\)"),
        (
            lambda: make_model("auto", affinity="precomputed").fit(make_dask_array()),
            r"X.compute\(\)",
        ),
        (lambda: make_model().fit(make_dask_array(y)), "2D"),
        (lambda: make_model().fit(make_dask_array()[:0]), "not empty"),
        (lambda: make_model().fit(make_dask_array(np.full(X.shape, "text"))), "numeric"),
        (
            lambda: make_model().fit(make_dask_array(), sample_weight=make_dask_array(y[1:])),
            "each of the 6000 rows",
        ),
        (lambda: make_model().fit(make_dask_array(), sample_weight=y - 1), "negative"),
        (lambda: make_model().fit(make_dask_array(), sample_weight=0), "sample_weight of zero"),
        (lambda: make_model().fit(make_dask_array(0 * X)), "distinct rows"),
        (
            lambda: fit_in_memory("anchor").predict(make_dask_array(X[:, :1])),
            "expecting 2 features",
        ),
        (lambda: make_model().fit(make_dask_array()).affinity_matrix_, "Use embedding_"),
        (
            lambda: eigencut.diagnose(make_model().fit(make_dask_array())),
            "Fit a memmap, or a sample",
        ),
        (
            lambda: pickle.loads(pickle.dumps(make_model().fit(make_dask_array()))).labels_,
            r"predict\(X\)",
        ),
    ],
)
def test_unsupported_operations_raise_with_a_remedy(attempt, message):
    with pytest.raises(ValueError, match=message):
        attempt()


@both_methods
def test_a_fit_reads_twice_and_labels_once(method):
    reads = []

    def count_read(block):
        reads.append(len(block))
        return block

    fitted = make_model(method).fit(make_dask_array().map_blocks(count_read, meta=X[:0]))
    assert sum(reads) == 2 * len(X)
    fitted.labels_.compute()
    assert sum(reads) == 3 * len(X)


@pytest.mark.parametrize(("form", "bytes_per_row"), [("dask", 1), ("memmap", 5)])
def test_memory_grows_with_nothing_but_the_labels(tmp_path, form, bytes_per_row):
    rows, peaks = make_memmap(tmp_path, make_moons(900_000, noise=0.05, random_state=0)[0]), []
    for subset in rows[:10_000], rows[:300_000], rows:
        source = da.from_array(subset, (100_000, 2), name=False) if form == "dask" else subset
        with dask.config.set(scheduler="synchronous"):
            tracemalloc.start()
            make_model(n_clusters=2, n_jobs=1).fit(source)
            peaks.append(tracemalloc.get_traced_memory()[1])
            tracemalloc.stop()
    assert peaks[2] - peaks[1] < bytes_per_row * 600_000


def test_a_memmap_does_not_import_dask(tmp_path):
    make_memmap(tmp_path)
    code = (
        "import sys, numpy, eigencut; sys.modules['dask'] = None;"
        "X = numpy.load(sys.argv[1], mmap_mode='r');"
        "eigencut.SpectralClustering(3, method='anchor', n_landmarks=50).fit(X).predict(X)"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path / "X.npy"], check=True)


@both_methods
@pytest.mark.parametrize("search", ["tree", "exact", "cells"])
def test_blocks_run_on_a_gpu_where_there_is_one(fake_gpu, monkeypatch, tmp_path, method, search):
    monkeypatch.setattr(placement, "_MIN_GPU_ROWS", 0)
    expected = make_model(method, neighbor_search=search, device="cpu").fit(make_dask_array())
    labels, vectors = expected.labels_.compute(), expected.embedding_.compute()
    assert fake_gpu.counts.launches == 0
    with dask.config.set(scheduler="synchronous"):
        for rows in make_dask_array(), make_memmap(tmp_path):
            fake_gpu.counts.reset()
            fitted = make_model(method, neighbor_search=search).fit(rows)
            assert fake_gpu.counts.launches > 0
            np.testing.assert_array_equal(fitted.labels_, labels)
            np.testing.assert_allclose(fitted.embedding_, vectors, atol=1e-5)


def test_a_model_on_the_gpu_predicts_a_dask_array(fake_gpu):
    fitted = SpectralClustering(3).fit(fake_gpu.put(X[::10]))
    labels = fitted.predict(make_dask_array()).compute(scheduler="synchronous")
    np.testing.assert_array_equal(labels, fitted.predict(X))


@both_methods
def test_sparse_rows_are_predicted_by_a_dense_fit(method):
    fitted = fit_in_memory(method)
    np.testing.assert_array_equal(fitted.predict(sparse.csr_array(X)), fitted.labels_)
    np.testing.assert_allclose(fitted.transform(sparse.csr_array(X)), fitted.embedding_, atol=1e-9)
