"""Every metric works in every method of an estimator, on dense and sparse rows."""

import dask.array
import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score, pairwise
from sklearn.utils import get_tags

import eigencut
from eigencut import SpectralClustering, SpectralEmbedding
from eigencut.neighbors.metric_distances import Metric

rng = np.random.default_rng(1)
TRUTH = np.repeat(np.arange(3), 50)
BINARY = 1.0 * (rng.random((150, 60)) < np.where(np.arange(60) // 20 == TRUTH[:, None], 0.8, 0.03))
REAL = np.array([[9.0, 1, 1], [1, 9, 2], [3, 1, 9]])[TRUTH] + 0.2 * rng.normal(size=(150, 3))
BOOLEAN_METRICS = ["hamming", *pairwise.PAIRWISE_BOOLEAN_FUNCTIONS]
REAL_METRICS = [
    *("l1", "l2", "minkowski", "sqeuclidean", "chebyshev", "braycurtis", "canberra"),
    *("correlation", "seuclidean", "mahalanobis", "nan_euclidean", "haversine"),
]


def get_rows(metric):
    if metric in BOOLEAN_METRICS:
        return BINARY
    return REAL[:, :2] / (10 if metric == "haversine" else 1)


def check_every_method(model, rows):
    assert adjusted_rand_score(TRUTH, model.labels_) == 1
    np.testing.assert_array_equal(model.predict(rows[::7]), model.labels_[::7])
    assert np.isfinite(model.transform(rows[:5])).all()
    assert np.isfinite(model.probabilities_).all()
    assert len(np.unique(model.recut(2).labels_)) == 2
    assert model.recut("auto").n_clusters_ == 3
    assert [set(model.labels_[indices]) for indices in model.exemplars_] == [{0}, {1}, {2}]


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("metric", [*REAL_METRICS, *BOOLEAN_METRICS])
@pytest.mark.filterwarnings("error::sklearn.exceptions.DataConversionWarning")
def test_every_metric_works_in_every_method(metric, container):
    rows = container(REAL if metric == "correlation" else get_rows(metric))
    check_every_method(SpectralClustering(3, metric=metric).fit(rows), rows)


@pytest.mark.parametrize("metric", ["seuclidean", "mahalanobis", "jaccard", "nan_euclidean"])
@pytest.mark.parametrize(
    "options",
    [{"method": "anchor", "n_landmarks": 60}, {"affinity": eigencut.FullGraph()}],
    ids=["anchor", "full"],
)
def test_other_graphs_take_these_metrics(metric, options):
    rows = get_rows(metric)
    check_every_method(SpectralClustering(3, metric=metric, **options).fit(rows), rows)


@pytest.mark.parametrize("metric", ["hamming", "jaccard", "chebyshev", "seuclidean", "mahalanobis"])
def test_distances_equal_scipys(metric):
    rng = np.random.default_rng(0)
    rows = rng.integers(1, 4, size=(90, 12)) * (rng.random((90, 12)) < 0.3) * 1.0
    rows[:2] = 0
    parameters = {
        "seuclidean": {"V": rows.var(axis=0, ddof=1)},
        "mahalanobis": {"VI": np.linalg.inv(np.cov(rows.T))},
    }
    reference = rows != 0 if metric == "jaccard" else rows
    expected = cdist(reference[:9], reference, metric, **parameters.get(metric, {}))
    for points in rows, sparse.csr_array(rows):
        distances = Metric.from_points(metric, points).compute_distances(rows[:9], points)
        np.testing.assert_allclose(distances, expected, atol=1e-12)


@pytest.mark.parametrize("metric", ["seuclidean", "mahalanobis"])
def test_standardizing_metrics_ignore_units_and_constant_features(metric):
    expected = eigencut.nearest_neighbors(REAL, 5, metric=metric)
    rows = np.column_stack([REAL * [1e9, 1, 1e-9], np.full(len(REAL), 0.1)])
    np.testing.assert_allclose(eigencut.nearest_neighbors(rows, 5, metric=metric), expected, 1e-5)


def make_incomplete_blobs(n_rows):
    rows, truth = make_blobs(n_rows, 8, centers=3, random_state=0)
    rows[np.random.default_rng(0).random(rows.shape) < 0.1] = np.nan
    rows[0, 4:] = rows[1, :4] = np.nan  # These two have no feature in common.
    return rows, truth


def test_nan_euclidean_takes_missing_values():
    rows, truth = make_incomplete_blobs(200)
    model = SpectralClustering(3, metric="nan_euclidean").fit(rows.tolist())
    assert adjusted_rand_score(truth, model.labels_) == 1
    np.testing.assert_array_equal(model.predict(rows), model.labels_)
    assert len(np.unique(model.recut(2).labels_)) == 2
    assert [set(model.labels_[indices]) for indices in model.exemplars_] == [{0}, {1}, {2}]
    assert eigencut.measure_stability(model, rows, n_repeats=1).noise.aris.min() > 0.9
    assert np.isfinite(SpectralEmbedding(metric="nan_euclidean").fit_transform(rows)).all()
    assert get_tags(model).input_tags.allow_nan
    for value, message in (np.inf, "first in row 7"), (np.nan, "row 7 is one"):
        rows[7] = value
        with pytest.raises(ValueError, match=message):
            model.fit(rows)


def test_streamed_rows_take_missing_values(tmp_path):
    rows, truth = make_incomplete_blobs(4200)
    np.save(tmp_path / "rows.npy", rows)
    model = SpectralClustering(3, metric="nan_euclidean", method="anchor", n_landmarks=40)
    for source in np.load(tmp_path / "rows.npy", "r"), dask.array.from_array(rows, (2100, -1)):
        assert adjusted_rand_score(truth, np.asarray(model.fit_predict(source))) > 0.99


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("affinity", ["auto", eigencut.KnnGraph(60), eigencut.RadiusGraph(99.0)])
def test_an_infinite_distance_is_no_edge(container, affinity):
    distances = cdist(REAL, REAL)
    distances[distances > 5] = np.inf
    model = SpectralClustering(3, metric="precomputed", affinity=affinity).fit(container(distances))
    check_every_method(model, container(distances))
    assert not model.affinity_matrix_.toarray()[np.isinf(distances)].any()


def test_only_positive_infinity_is_a_distance():
    distances = np.where(TRUTH[:, None] == TRUTH, cdist(REAL, REAL), np.inf)
    full = eigencut.FullGraph(weights="binary")
    weights = eigencut.affinity_matrix(distances, full, metric="precomputed").toarray()
    np.testing.assert_array_equal(weights + np.eye(len(REAL)), np.isfinite(distances))
    model = SpectralClustering(3, metric="precomputed").fit(distances)
    assert eigencut.measure_stability(model, distances, n_repeats=1).noise.aris.min() == 1
    with pytest.raises(ValueError, match="NaN or infinity"):
        SpectralClustering(3, affinity="precomputed").fit(distances)
    for value, message in (np.nan, "NaN"), (-np.inf, "infinity"), (-1.0, "negative"):
        distances[3, 4] = value
        with pytest.raises(ValueError, match=message):
            SpectralClustering(3, metric="precomputed").fit(distances)


@pytest.mark.parametrize("options", [{"gamma": 0.5}, {"method": "nystrom", "n_landmarks": 20}])
def test_a_kernel_reports_that_it_does_not_use_the_metric(options):
    rows = np.random.default_rng(0).normal(size=(100, 4))
    assert "metric" not in str(SpectralClustering(2, **options).fit(rows).report_.notes)
    model = SpectralClustering(2, metric="nan_euclidean", **options)
    assert "without metric='nan_euclidean'" in model.fit(rows).report_.notes[-1]
    rows[::5, 0] = np.nan
    with pytest.raises(ValueError, match=r"hold NaN.*FullGraph"):
        model.fit(rows)
