import pickle

import numpy as np
import pytest
from scipy import linalg
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs, make_moons
from sklearn.metrics import adjusted_rand_score

from eigencut import AnchorGraph, SpectralClustering
from eigencut.affinity.landmarks.anchor import AnchorSummarizer
from eigencut.kernels.backend import to_host


def fit_model(X, sample_weight=None, **options):
    options = {"n_clusters": 3, "method": "anchor", "n_landmarks": 60} | options
    return SpectralClustering(**options).fit(X, sample_weight=sample_weight)


def compute_anchor_weights(model, X, n_neighbors, gamma):
    """Z by its definition, from the fitted anchors alone."""
    index = model._fit.spectrum.reduction.interpolator.index
    anchors = to_host(index.take(slice(None))) * index.frame.scale + to_host(index.frame.offset)
    squared_distances = cdist(X, anchors, "sqeuclidean")
    Z = np.exp(-gamma * squared_distances) * (
        squared_distances <= np.sort(squared_distances)[:, [n_neighbors - 1]]
    )
    return Z / Z.sum(axis=1, keepdims=True)


@pytest.mark.parametrize("laplacian", ["symmetric", "random_walk", "unnormalized"])
@pytest.mark.parametrize("solver", ["dense", "lobpcg", "lanczos"])
def test_eigenpairs_equal_those_of_the_explicit_graph(device, laplacian, solver):
    X = np.random.default_rng(0).random((500, 2)) * [3, 1]
    options = {"laplacian": laplacian, "eigen_solver": solver, "eigen_tol": 1e-6}
    model = fit_model(device.put(X), n_neighbors=4, gamma=10.0, **options)
    Z = compute_anchor_weights(model, X, 4, 10.0)
    affinity = Z / Z.sum(axis=0) @ Z.T
    values, vectors = linalg.eigh(np.eye(len(X)) - affinity)
    np.testing.assert_allclose(model.affinity_matrix_.toarray(), affinity, atol=1e-6)
    np.testing.assert_allclose(model.eigenvalues_, values[:4], atol=1e-6)
    np.testing.assert_allclose(abs(to_host(model.embedding_)), abs(vectors[:, :3]), atol=1e-5)


def test_weights_count_rows_repeatedly():
    rng = np.random.default_rng(0)
    X, weights = rng.random((300, 2)) * [3, 1], rng.integers(4, size=300)
    model = fit_model(X, weights, n_neighbors=4, gamma=10.0)
    Z = compute_anchor_weights(model, np.repeat(X, weights, axis=0), 4, 10.0)
    values, vectors = linalg.eigh(np.eye(len(Z)) - Z / Z.sum(axis=0) @ Z.T)
    np.testing.assert_allclose(model.eigenvalues_, values[:4], atol=1e-6)
    repeated = np.repeat(model.embedding_, weights, axis=0)
    np.testing.assert_allclose(abs(repeated), abs(vectors[:, :3]), atol=1e-5)


def test_sums_do_not_depend_on_the_blocks(device):
    X, weights = make_blobs(3000, 20, random_state=0)[0], np.linspace(0, 2, 3000)
    interpolator = fit_model(device.put(X))._fit.spectrum.reduction.interpolator
    summarize = pickle.loads(pickle.dumps(AnchorSummarizer(len(interpolator.index))))

    def compute_sums(rows):
        block = device.put(X[rows])
        return summarize(block, interpolator(block), device.put(weights[rows]))

    whole = compute_sums(slice(None)) + compute_sums(slice(0, 1))  # The first row has no weight.
    chunked = (
        compute_sums(slice(0, 7)) + compute_sums(slice(7, 1900)) + compute_sums(slice(1900, None))
    )
    for name in ("pairs", "pair_weights", "volumes"):
        np.testing.assert_allclose(
            *(to_host(getattr(s, name)) for s in (whole, chunked)), rtol=1e-12
        )


def test_tens_of_thousands_of_anchors():
    X, y = make_moons(100_000, noise=0.06, random_state=0)
    model = fit_model(X, n_clusters=2, n_landmarks=20_000, n_neighbors=3)
    assert model.report_.n_nodes > 19_000
    assert adjusted_rand_score(y, model.labels_) > 0.99


def test_more_anchors_lower_the_reported_error():
    X = make_moons(3000, noise=0.06, random_state=0)[0]
    few, many = (fit_model(X, n_landmarks=count).report_.approximation_error for count in (40, 400))
    assert 0 < many < few / 2 < 0.5


def test_the_embedding_does_not_read_x_again():
    X = make_moons(1000, noise=0.1, random_state=0)[0]
    expected, model = fit_model(X).embedding_, fit_model(X)
    X[:] = 0
    np.testing.assert_array_equal(model.embedding_, expected)


def test_other_metrics_work():
    X, y = make_blobs(600, 5, random_state=0)
    assert adjusted_rand_score(y, fit_model(X, metric="manhattan").labels_) == 1


def test_a_single_anchor_neighbor_raises():
    with pytest.raises(ValueError, match="n_neighbors=2 or more"):
        AnchorGraph(n_neighbors=1)
