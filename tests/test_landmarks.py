"""Behavior that the Nyström and anchor methods share."""

import pickle
import tracemalloc

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import make_blobs, make_moons
from sklearn.metrics import adjusted_rand_score

from eigencut import AnchorGraph, NystromGraph, SpectralClustering
from eigencut.kernels.backend import to_host
from tests.shapes import generate_blobs

X, y = make_blobs([500, 300, 200], 5, random_state=0)

pytestmark = pytest.mark.parametrize("method", ["anchor", "nystrom"])


def make_model(method, n_clusters=3, **options):
    return SpectralClustering(n_clusters, **{"method": method, "n_landmarks": 100} | options)


@pytest.mark.parametrize("assign", ["cut", "njw", "kmeans", "discretize", "cluster_qr"])
def test_every_assigner_finds_the_blobs_largest_first(device, method, assign):
    fitted = make_model(method, assign_labels=assign).fit(device.put(X))
    np.testing.assert_array_equal(to_host(fitted.labels_), y)
    assert fitted.report_.method == method
    assert fitted.report_.approximation_error > 0


@pytest.mark.parametrize("selection", ["kmeans", "kmeans++", "uniform"])
def test_every_selection(device, method, selection):
    builder = {"anchor": AnchorGraph, "nystrom": NystromGraph}[method](100, selection=selection)
    fitted = SpectralClustering(3, affinity=builder).fit(device.put(X))
    np.testing.assert_array_equal(to_host(fitted.labels_), y)


@pytest.mark.parametrize("n_clusters", [1, 7, 25, 30])
def test_exactly_k_clusters_by_decreasing_size_which_predict_repeats(device, method, n_clusters):
    noise = device.put(np.random.default_rng(0).normal(size=(400, 20)))
    fitted = make_model(method, n_clusters, n_landmarks=30).fit(noise)
    counts = np.bincount(to_host(fitted.labels_))
    assert len(counts) == n_clusters
    assert counts[-1] > 0
    assert (np.diff(counts) <= 0).all()
    np.testing.assert_array_equal(to_host(fitted.predict(noise)), to_host(fitted.labels_))


def test_transform_repeats_the_embedding(device, method):
    fitted = make_model(method).fit(device.put(X))
    expected = to_host(fitted.embedding_)[::7]
    np.testing.assert_allclose(to_host(fitted.transform(device.put(X[::7]))), expected, atol=1e-9)


def test_it_finds_k_and_recuts(device, method):
    fitted = make_model(method, "auto").fit(device.put(X))
    np.testing.assert_array_equal(to_host(fitted.labels_), y)
    assert len(np.unique(to_host(fitted.recut(5).labels_))) == 5


@pytest.mark.parametrize("n_landmarks", [40, 400])
@pytest.mark.parametrize(
    "make",
    [
        lambda: make_moons(6000, noise=0.07, random_state=0),
        lambda: generate_blobs(2000),
        lambda: make_blobs(6000, 50, centers=10, cluster_std=4, random_state=0),
    ],
    ids=["moons", "touching blobs", "blobs in 50 dimensions"],
)
def test_it_counts_clusters_that_touch(method, make, n_landmarks):
    rows, truth = make()
    assert make_model(method, "auto", n_landmarks=n_landmarks).fit(rows).n_clusters_ == len(
        set(truth)
    )


def test_a_range_stops_at_the_number_of_landmarks(method):
    rows = make_blobs(3000, 50, centers=10, random_state=0)[0]
    assert make_model(method, range(20, 1, -1), n_landmarks=6).fit(rows).n_clusters_ <= 6


def test_a_pickle_holds_no_sample_to_choose_k_from(method):
    with pytest.raises(ValueError, match="Pass an integer"):
        pickle.loads(pickle.dumps(make_model(method).fit(X))).recut("auto")


def test_zero_weight_rows_do_not_affect_the_clusters(device, method):
    weights = np.where(y == 0, 0, 1e-30 * (1 + 9 * (y == 2)))
    labels = to_host(make_model(method, 2).fit(device.put(X), sample_weight=weights).labels_)
    np.testing.assert_array_equal(labels[y > 0], 2 - y[y > 0])


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_cosine_ignores_lengths_and_takes_rows_of_zeros(method, form):
    rows = X * np.random.default_rng(0).lognormal(0, 2, (len(X), 1))
    rows[0] = 0
    fitted = make_model(method, metric="cosine").fit(form(rows))
    assert (fitted.labels_ == y).mean() > 0.99
    assert np.isfinite(fitted.embedding_).all()


@pytest.mark.parametrize(
    "rows",
    [sparse.csr_array(X), X * 1e-200, X * 1e200, X + 1e9, (10 * X).astype(np.int16)],
    ids=["sparse", "tiny", "huge", "shifted", "integers"],
)
def test_the_form_of_the_rows_does_not_matter(method, rows):
    np.testing.assert_array_equal(make_model(method).fit_predict(rows), y)


@pytest.mark.parametrize("n_distinct", [1, 3, 40])
def test_duplicates_share_a_label(device, method, n_distinct):
    n_clusters = min(n_distinct, 3)
    rows = device.put(np.tile(X[:n_distinct], (200, 1)))
    labels = to_host(make_model(method, n_clusters).fit_predict(rows)).reshape(200, -1)
    assert (labels == labels[0]).all()
    assert len(set(labels[0])) == n_clusters


def test_a_few_rows_among_many_duplicates_are_found(method):
    rows = np.zeros((50_000, 5))
    rows[:60] = X[y == 0][:60] + 100
    labels = make_model(method, 2, n_landmarks=30, min_cluster_size=5).fit_predict(rows)
    np.testing.assert_array_equal(labels, np.arange(len(rows)) < 60)


def test_more_landmarks_than_rows(device, method):
    labels = make_model(method, n_landmarks=5000).fit_predict(device.put(X[:200]))
    assert adjusted_rand_score(y[:200], to_host(labels)) == 1


def test_a_pickle_is_far_smaller_than_x_and_still_predicts_and_recuts(method):
    rows = make_blobs(5000, 200, random_state=0)[0]
    fitted = make_model(method).fit(rows)
    stored = pickle.dumps(fitted)
    assert len(stored) < rows.nbytes / 4
    np.testing.assert_array_equal(pickle.loads(stored).predict(rows), fitted.labels_)
    np.testing.assert_array_equal(pickle.loads(stored).recut(4).labels_, fitted.recut(4).labels_)


def test_threads_do_not_change_the_result(method):
    rows = make_moons(200_000, noise=0.2, random_state=0)[0]
    one, two = (make_model(method, 5, n_jobs=n_jobs).fit_predict(rows) for n_jobs in (1, 2))
    np.testing.assert_array_equal(one, two)


def test_predict_takes_no_more_memory_for_more_rows_than_their_labels(method):
    rows = make_moons(600_000, noise=0.05, random_state=0)[0]
    fitted, peaks = make_model(method, 2).fit(rows[:2000]), []
    fitted.predict(rows[:10])
    for subset in rows[:200_000], rows:
        tracemalloc.start()
        fitted.predict(subset)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 6 * 400_000


def test_no_transfer_is_proportional_to_n(fake_gpu, method):
    seen = []
    for n_rows in 20_000, 200_000:
        rows = fake_gpu.put(make_moons(n_rows, noise=0.05, random_state=0)[0])
        fake_gpu.counts.reset()
        make_model(method, 2).fit(rows)
        seen.append((fake_gpu.counts.synchronizations, fake_gpu.counts.largest_transfer))
    assert seen[1][0] <= 2 * seen[0][0]
    assert seen[1][1] < 200_000


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_landmarks": 2}, "less than n_clusters"),
        ({"affinity": "precomputed"}, "precomputed"),
        ({"metric": "precomputed"}, "need features"),
    ],
)
def test_unsupported_landmark_options_raise(method, options, message):
    with pytest.raises(ValueError, match=message):
        make_model(method, **options).fit(np.ones((9, 9)))
