"""Working coordinates keep distances and stay finite; copies are those that NumPy finds."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist, pdist
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

from eigencut import KnnGraph, SpectralClustering
from eigencut.input.duplicates import find_duplicates
from eigencut.input.points import Points
from eigencut.kernels.backend import to_host


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("n_features", [3, 40])
@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1e-200, 0), (1e200, 0), (1, 1e9)])
def test_coordinate_transform_preserves_distances(device, metric, n_features, scale, shift):
    X = np.random.default_rng(0).normal(size=(50, n_features))
    shift = shift if metric == "euclidean" else 0
    points = Points.of(device.put(X * scale + shift), metric)
    actual = points.frame.to_metric(pdist(to_host(points.take_all())))
    unit = scale if metric == "euclidean" else 1
    np.testing.assert_allclose(actual / unit, pdist(X, metric), rtol=1e-5)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(
    ("sentinel", "dtype"), [(1e30, np.float32), (-3e38, np.float32), (1e30, float), (1e300, float)]
)
@pytest.mark.parametrize(
    ("n_features", "search", "container"),
    [
        (2, "auto", np.asarray),
        (8, "cells", np.asarray),
        (40, "exact", np.asarray),
        (100, "cells", np.asarray),
        (20, "auto", sparse.csr_array),
    ],
)
def test_sentinel_values_do_not_affect_other_rows(sentinel, dtype, n_features, search, container):
    X, y = make_blobs(1500, n_features, centers=3, cluster_std=0.3, random_state=1)
    X = X.astype(dtype) / 1000
    X[0], X[1, 0], X[2, 1] = sentinel, sentinel, -sentinel
    labels = SpectralClustering(3, neighbor_search=search).fit_predict(container(X))
    assert adjusted_rand_score(y[3:], labels[3:]) == 1


def assert_duplicates_match_unique(X, duplicates):
    _, unique_indices, inverse = np.unique(X, axis=0, return_index=True, return_inverse=True)
    inverse = inverse.ravel()  # NumPy 2.0.0 returns a column.
    np.testing.assert_array_equal(to_host(duplicates.unique_indices), np.sort(unique_indices))
    np.testing.assert_array_equal(
        to_host(duplicates.unique_indices)[to_host(duplicates.inverse)], unique_indices[inverse]
    )


@pytest.mark.parametrize("dtype", [np.int8, np.float32, np.float64])
@pytest.mark.parametrize("n_features", [2, 30])
def test_duplicates_equal_numpys_unique_rows(device, dtype, n_features):
    rng = np.random.default_rng(1)
    X = rng.integers(-3, 4, (200, n_features))[rng.integers(200, size=20_000)].astype(dtype)
    assert_duplicates_match_unique(X, find_duplicates(Points.of(device.put(X))))
    assert_duplicates_match_unique(X, find_duplicates(Points.of(sparse.csr_array(X))))


@pytest.mark.parametrize("n_distinct", [2, 50_000, 149_999])
def test_duplicates_among_many_rows_equal_numpys_unique_rows(n_distinct):
    X = np.random.default_rng(3).permutation(150_000)[:, None] % n_distinct
    assert_duplicates_match_unique(X, find_duplicates(Points.of(X)))


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_wide_rows_that_differ_in_any_one_column_are_distinct(device, metric):
    X = np.eye(300)[np.random.default_rng(2).integers(300, size=600)]
    assert_duplicates_match_unique(X, find_duplicates(Points.of(device.put(X), metric)))
    assert find_duplicates(Points.of(device.put(np.eye(300)), metric)) is None


def test_both_zeros_are_one_value_and_distinct_rows_have_no_duplicates(device):
    X = np.array([[0.0, 1.0], [1.0, 0.0], [-0.0, 1.0]])
    assert_duplicates_match_unique(X + 0.0, find_duplicates(Points.of(device.put(X))))
    assert find_duplicates(Points.of(device.put(X[:2]))) is None


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_similarities_are_not_taken_for_distances(container):
    X = make_blobs(50, random_state=0)[0]
    with pytest.raises(ValueError, match='use affinity="precomputed"'):
        SpectralClustering(3, metric="precomputed").fit(container(np.exp(-cdist(X, X))))


def test_a_column_of_dates_raises_with_a_remedy():
    frame = pd.DataFrame({"size": np.arange(9.0), "day": pd.date_range("2020", periods=9)})
    with pytest.raises(TypeError, match="select_dtypes"):
        SpectralClustering(2).fit(frame)


def test_the_class_of_a_builder_raises_with_a_remedy():
    with pytest.raises(ValueError, match=r"KnnGraph\(\)"):
        SpectralClustering(2, affinity=KnnGraph).fit(np.eye(5))


def test_sparse_rows_may_have_wide_indices():
    X, y = make_blobs(90, centers=10 * np.eye(3), random_state=0)
    rows = sparse.csr_array(X)
    rows.indices, rows.indptr = rows.indices.astype(np.int64), rows.indptr.astype(np.int64)
    for options in {"metric": "manhattan"}, {"affinity": "laplacian"}:
        model = SpectralClustering(3, **options).fit(rows)
        assert adjusted_rand_score(y, model.predict(rows)) == 1
    assert rows.indices.dtype == np.int64
