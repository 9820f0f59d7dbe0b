"""Streamed data gets the default graph of a sample, and the clusters that it has in memory."""

import pickle

import dask
import dask.array as da
import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import make_blobs, make_moons
from sklearn.metrics import adjusted_rand_score

from eigencut import SpectralClustering, SpectralEmbedding
from eigencut.affinity.landmarks import coreset
from eigencut.streaming import placement

X, y = make_moons(30_000, noise=0.06, random_state=0)


@pytest.fixture(autouse=True)
def use_small_samples(monkeypatch):
    monkeypatch.setattr(coreset, "_N_LANDMARKS", 30)
    monkeypatch.setattr(coreset, "_MIN_ROWS", 3000)
    monkeypatch.setattr(coreset, "_MAX_ROWS", 3000)
    with dask.config.set(scheduler="synchronous"):
        yield


def make_dask_array(rows=X, chunk_size=7000):
    return da.from_array(rows, (chunk_size, -1))


def generate_rare_group(n_features, n_rare=25, spread=0.5, seed=0):
    """Return a Gaussian with a distant group, of which a sample holds about one row."""
    rows = np.random.default_rng(seed).normal(size=(60_000, n_features))
    labels = np.arange(len(rows)) % (len(rows) // n_rare) == 7
    rows[labels] = spread * rows[labels] + 30 * np.eye(n_features)[0]
    return rows, labels


@pytest.mark.parametrize("n_clusters", [4, "auto"])
def test_a_complete_sample_gives_the_fit_in_memory(n_clusters, monkeypatch):
    monkeypatch.setattr(coreset, "_MAX_ROWS", 5000)
    rows = make_blobs(5000, 3, centers=4, cluster_std=2.0, random_state=0)[0]
    fitted, expected = (
        SpectralClustering(n_clusters).fit(x) for x in (make_dask_array(rows), rows)
    )
    assert fitted.report_.method == "coreset"
    np.testing.assert_array_equal(fitted.labels_.compute(), expected.labels_)
    np.testing.assert_allclose(fitted.probabilities_.compute(), expected.probabilities_, atol=1e-6)
    np.testing.assert_allclose(fitted.embedding_.compute(), expected.embedding_, atol=1e-9)
    np.testing.assert_allclose(fitted.outlier_scores_.compute(), expected.outlier_scores_)
    np.testing.assert_array_equal(fitted.exemplars_, expected.exemplars_)


@pytest.mark.parametrize("method", ["auto", "anchor"])
def test_dense_clusters_beside_a_diffuse_one(method):
    centers = np.outer([0, 12, 400], np.eye(10)[0])
    rows, labels = make_blobs([3000] * 3, centers=centers, cluster_std=[1, 1, 20], random_state=0)
    model = SpectralClustering(3, method=method, n_landmarks=None if method == "auto" else 300)
    assert adjusted_rand_score(labels, model.fit_predict(make_dask_array(rows)).compute()) > 0.99


@pytest.mark.parametrize(("n_features", "spread"), [(1, 0.5), (2, 0.5), (20, 0.5)])
def test_a_group_that_the_sample_misses_is_found(n_features, spread):
    rows, labels = generate_rare_group(n_features, spread=spread)
    fitted = SpectralClustering(2).fit(make_dask_array(rows))
    np.testing.assert_array_equal(fitted.labels_.compute(), labels)


def test_min_cluster_size_counts_the_rows_of_an_added_group():
    rows = make_dask_array(generate_rare_group(2)[0])
    counts = [SpectralClustering(1, min_cluster_size=n).fit(rows).report_.n_nodes for n in (20, 30)]
    assert counts[0] > counts[1] == 3000


@pytest.mark.parametrize("n_features", [1, 2, 10])
@pytest.mark.parametrize("distribution", ["standard_normal", "random", "standard_exponential"])
def test_tails_add_no_rows_to_the_sample(n_features, distribution):
    rows = getattr(np.random.default_rng(0), distribution)(size=(60_000, n_features))
    report = SpectralClustering(1).fit(make_dask_array(rows)).report_
    assert report.approximation.startswith("coreset of 3,000 rows")


def test_chunks_and_containers_change_nothing(tmp_path):
    rows = generate_rare_group(2)[0]
    np.save(tmp_path / "X.npy", rows)
    model = SpectralClustering(4, method="coreset")
    expected = model.fit_predict(rows)
    np.testing.assert_array_equal(model.predict(rows), expected)
    memmap = np.load(tmp_path / "X.npy", mmap_mode="r")
    for source in memmap, make_dask_array(rows, 4321), make_dask_array(rows, (0, 1, 59_999)):
        assert adjusted_rand_score(np.asarray(model.fit_predict(source)), expected) == 1


def test_balls_agree_with_the_vote_of_the_whole_sample():
    fit = SpectralClustering(6, method="coreset").fit(X)._fit
    votes = fit.reduction.compute_interpolation(X).vote_labels(fit.node_labels)
    assert (fit.labels != votes).mean() < 1e-3


@pytest.mark.parametrize(
    ("convert", "options"),
    [
        (sparse.csr_array, {}),
        (np.asarray, {"metric": "manhattan"}),
        (np.asarray, {"metric": "cosine"}),
        (np.asarray, {"assign_labels": "njw", "n_neighbors": 20}),
    ],
    ids=["sparse", "manhattan", "cosine", "njw"],
)
def test_other_inputs_and_options(convert, options):
    rows, labels = make_blobs(8000, centers=20 * np.eye(3), random_state=0)
    model = SpectralClustering(3, method="coreset", **options)
    assert adjusted_rand_score(labels, model.fit_predict(convert(rows))) == 1


def test_sizes_are_in_rows_of_x():
    fitted = SpectralClustering(2).fit(make_dask_array(), sample_weight=1.0 + y)
    assert fitted._fit.node_weights.sum() == pytest.approx(1.5 * len(X), rel=0.03)
    assert adjusted_rand_score(y, labels := fitted.labels_.compute()) > 0.99
    assert np.median(labels[y == 1]) == 0


def test_per_row_results_are_lazy():
    reads = []

    def count_reads(block):
        reads.append(len(block))
        return block

    fitted = SpectralClustering(2).fit(make_dask_array().map_blocks(count_reads, meta=X[:0]))
    results = fitted.labels_, fitted.probabilities_, fitted.embedding_, fitted.split(0).labels_
    results += (fitted.outlier_scores_,)
    assert sum(reads) == 2 * len(X)
    dask.compute(*results)
    assert sum(reads) == 3 * len(X)


@pytest.mark.parametrize("method", ["auto", "anchor", "nystrom"])
def test_probabilities_and_exemplars_of_a_dask_array(method):
    rows, _ = make_blobs(9000, centers=[[0, 0], [5, 0]], random_state=0)
    fitted = SpectralClustering(2, method=method, n_landmarks=100).fit(make_dask_array(rows))
    labels, probabilities = dask.compute(fitted.labels_, fitted.probabilities_)
    margins = abs(rows[:, 0] - 2.5)
    assert probabilities.max() == 1
    assert probabilities[margins < 0.3].mean() < 0.7 * probabilities[abs(margins - 2.5) < 1].mean()
    for cluster, exemplars in enumerate(fitted.exemplars_):
        np.testing.assert_array_equal(labels[exemplars], [cluster] * 5)
        assert (margins[exemplars] > 1.5).all()


def test_a_loaded_model_predicts_and_transforms():
    for model in SpectralClustering(5), SpectralEmbedding(2):
        embedding = model.fit_transform(make_dask_array()).compute()
        loaded = pickle.loads(pickle.dumps(model))
        np.testing.assert_allclose(loaded.transform(X), embedding, atol=1e-9)
        if isinstance(model, SpectralClustering):
            np.testing.assert_array_equal(loaded.predict(X), model.labels_.compute())
            with pytest.raises(ValueError, match="needs X"):
                _ = loaded.exemplars_


def test_a_changed_array_is_refused():
    rows = X.copy()
    fitted = SpectralClustering(2, method="coreset").fit(rows)
    rows[5] = 0
    with pytest.raises(ValueError, match="X has changed"):
        fitted.recut(3)


def test_a_kernel_is_refused():
    with pytest.raises(ValueError, match='method="coreset" builds the default graph'):
        SpectralClustering(2, method="coreset", gamma=1.0).fit(X)


def test_passes_run_on_a_gpu_where_there_is_one(fake_gpu, monkeypatch):
    monkeypatch.setattr(placement, "_MIN_GPU_ROWS", 0)
    rows = generate_rare_group(2)[0]
    expected = SpectralClustering(2, method="coreset", device="cpu").fit(rows)
    assert fake_gpu.counts.launches == 0
    for source in make_dask_array(rows, 30_000), fake_gpu.put(rows):
        fitted = SpectralClustering(2, method="coreset").fit(source)
        results = fitted.labels_, fitted.probabilities_
        labels, probabilities = (
            result.compute() if dask.is_dask_collection(result) else fake_gpu.to_host(result)
            for result in results
        )
        assert fake_gpu.counts.launches > 0
        np.testing.assert_array_equal(labels, expected.labels_)
        np.testing.assert_allclose(probabilities, expected.probabilities_, atol=1e-5)
        fake_gpu.counts.reset()
