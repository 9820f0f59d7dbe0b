import pickle

import numpy as np
import pytest
from scipy import linalg
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs, make_circles, make_moons
from sklearn.metrics import adjusted_rand_score
from sklearn.metrics.pairwise import pairwise_kernels, rbf_kernel

from eigencut import SpectralClustering
from eigencut.affinity.landmarks.factor import Pseudoinverse, SubclusterSummarizer
from eigencut.kernels.backend import to_host

LAPLACIANS = ["symmetric", "random_walk", "unnormalized"]


def fit_model(X, sample_weight=None, **options):
    options = {"n_clusters": 3, "method": "nystrom", "n_landmarks": 80} | options
    return SpectralClustering(**options).fit(X, sample_weight=sample_weight)


def generate_strip(n_rows):
    return np.random.default_rng(0).random((n_rows, 2)) * [3, 1]


def compute_dense_eigenpairs(affinity, laplacian):
    degrees = affinity.sum(axis=1)
    mass = None if laplacian == "unnormalized" else np.diag(degrees)
    values, vectors = linalg.eigh(np.diag(degrees) - affinity, mass)
    return values, vectors * np.sqrt(degrees)[:, None] if laplacian == "symmetric" else vectors


@pytest.mark.parametrize("laplacian", LAPLACIANS)
def test_with_every_row_a_landmark_it_equals_the_dense_method(device, laplacian):
    X, options = device.put(generate_strip(150)), {"gamma": 8.0, "laplacian": laplacian}
    actual, dense = (
        fit_model(X, n_landmarks=150, **options),
        fit_model(X, method="dense", **options),
    )
    np.testing.assert_allclose(actual.eigenvalues_, dense.eigenvalues_, atol=1e-7)
    np.testing.assert_array_equal(to_host(actual.labels_), to_host(dense.labels_))
    assert (actual.report_.method, actual.report_.approximation_error) == ("nystrom", 0)


@pytest.mark.parametrize("laplacian", LAPLACIANS)
def test_with_every_point_a_landmark_the_factor_gives_the_dense_eigenpairs(device, laplacian):
    X = np.tile(
        generate_strip(100), (2, 1)
    )  # With more rows than landmarks, the factor is really used.
    model = fit_model(device.put(X), n_landmarks=100, gamma=20.0, laplacian=laplacian)
    kernel = rbf_kernel(X, gamma=20.0)
    values, vectors = compute_dense_eigenpairs(kernel, laplacian)
    np.testing.assert_allclose(model.affinity_matrix_, kernel, atol=1e-8)
    np.testing.assert_allclose(model.eigenvalues_, values[:4], atol=1e-8)
    np.testing.assert_allclose(abs(to_host(model.embedding_)), abs(vectors[:, :3]), atol=1e-6)


@pytest.mark.parametrize("laplacian", LAPLACIANS[:2])
def test_eigenpairs_are_those_of_the_approximate_matrix(device, laplacian):
    model = fit_model(
        device.put(generate_strip(600)), n_landmarks=30, gamma=6.0, laplacian=laplacian
    )
    values, vectors = compute_dense_eigenpairs(model.affinity_matrix_, laplacian)
    np.testing.assert_allclose(model.eigenvalues_, values[:4], atol=1e-9)
    np.testing.assert_allclose(abs(to_host(model.embedding_)), abs(vectors[:, :3]), atol=1e-7)


def test_unnormalized_vectors_are_orthonormal_and_close():
    model = fit_model(generate_strip(600), gamma=6.0, laplacian="unnormalized")
    values = compute_dense_eigenpairs(model.affinity_matrix_, "unnormalized")[0]
    np.testing.assert_allclose(model.embedding_.T @ model.embedding_, np.eye(3), atol=1e-6)
    np.testing.assert_allclose(model.eigenvalues_, values[:4], rtol=1e-3, atol=1e-6)


def test_weights_count_rows_repeatedly():
    X, weights = generate_strip(300), np.random.default_rng(1).integers(4, size=300)
    model = fit_model(X, weights, gamma=3.0)
    values = compute_dense_eigenpairs(
        rbf_kernel(np.repeat(X, weights, axis=0), gamma=3.0), "symmetric"
    )[0]
    np.testing.assert_allclose(model.eigenvalues_, values[:4], atol=1e-5)


def test_the_reported_error_is_near_the_true_one():
    X = generate_strip(1500)
    model, kernel = fit_model(X, n_landmarks=30, gamma=15.0), rbf_kernel(X, gamma=15.0)
    error = np.linalg.norm(model.affinity_matrix_ - kernel) / np.linalg.norm(kernel)
    assert model.report_.approximation_error == pytest.approx(error, rel=0.2)


def test_the_pseudoinverse_handles_duplicate_landmarks_and_negative_eigenvalues():
    among = np.array([[0.0, 1, 1], [1, 0, 0], [1, 0, 0]])
    np.testing.assert_allclose(
        Pseudoinverse.from_matrix(among).reconstruct_kernel(among), among, atol=1e-12
    )


def compute_epanechnikov_kernel(x, y):
    return max(1 - ((x - y) ** 2).sum() / 16, 0)


@pytest.mark.parametrize(
    "options",
    [
        {"affinity": "laplacian", "gamma": 1.0},
        {"affinity": "chi2", "gamma": 3.0},
        {"affinity": compute_epanechnikov_kernel},
    ],
)
def test_any_kernel(device, options):
    X, y = make_blobs(300, centers=[[5, 5], [12, 5], [5, 12]], random_state=0)
    model = fit_model(device.put(X), n_landmarks=40, **options)
    assert adjusted_rand_score(y, to_host(model.labels_)) > 0.95
    vectors = to_host(model.embedding_)
    np.testing.assert_allclose(vectors.T @ vectors, np.eye(3), atol=1e-6)


@pytest.mark.parametrize("method", ["nystrom", "dense"])
def test_negative_kernel_values_are_clipped_and_reported(method):
    X, y = make_blobs(300, centers=[[5, 0], [-3, 4], [-3, -4]], random_state=0)
    assert pairwise_kernels(X, metric="sigmoid", coef0=0).min() < 0
    model = fit_model(X, affinity="sigmoid", coef0=0, method=method)
    assert adjusted_rand_score(y, model.labels_) > 0.95
    assert "negative" in model.report_.notes[0]


def test_sums_do_not_depend_on_the_blocks(device):
    X, weights = make_blobs(3000, 30, random_state=0)[0], np.linspace(0, 2, 3000)
    reduction = fit_model(device.put(X))._fit.spectrum.reduction

    def compute_sums(rows):
        block = device.put(X[rows])
        interpolation, block_weights = reduction.interpolator(block), device.put(weights[rows])
        summarize = SubclusterSummarizer(reduction.factor.columns, len(reduction.sizes))
        return summarize(block, interpolation, block_weights)

    whole, chunked = (
        compute_sums(slice(None)),
        compute_sums(slice(0, 7)) + compute_sums(slice(7, None)),
    )
    np.testing.assert_allclose(to_host(whole.columns), to_host(chunked.columns), rtol=1e-10)


@pytest.mark.parametrize("n_rows", [400, 20_000])
@pytest.mark.parametrize(
    "make",
    [
        lambda n: make_moons(n, noise=0.07, random_state=0),
        lambda n: make_circles(n, noise=0.05, factor=0.5, random_state=0),
        lambda n: make_blobs(n, 50, centers=2, cluster_std=6, random_state=0),
    ],
)
def test_the_chosen_bandwidth_separates_ordinary_shapes(make, n_rows):
    X, y = make(n_rows)
    assert adjusted_rand_score(y, SpectralClustering(2, affinity="rbf").fit_predict(X)) > 0.98


def test_dense_and_nystrom_choose_the_same_bandwidth():
    X = generate_strip(1100)
    assert fit_model(X).report_.graph == fit_model(X, affinity="rbf", method="dense").report_.graph


def test_modifying_x_after_fit_raises():
    X = generate_strip(300)
    model = fit_model(X)
    X[[3, 4]] = X[[4, 3]]
    with pytest.raises(ValueError, match="X has changed"):
        _ = model.embedding_


def test_a_pickle_transforms_without_x():
    X = generate_strip(300)
    model = fit_model(X)
    loaded = pickle.loads(pickle.dumps(model))
    np.testing.assert_allclose(loaded.transform(X), model.embedding_, atol=1e-12)
    with pytest.raises(ValueError, match=r"transform\(X\)"):
        _ = loaded.embedding_


def test_a_truncated_kernel_keeps_the_true_values():
    X = generate_strip(300)
    model = SpectralClustering(3, gamma=100.0, method="sparse", n_neighbors=6).fit(X)
    kernel, squared_distances = rbf_kernel(X, gamma=100.0) - np.eye(300), cdist(X, X, "sqeuclidean")
    is_near = squared_distances <= np.sort(squared_distances)[:, [6]]
    expected = kernel * (is_near | is_near.T)
    np.testing.assert_allclose(model.affinity_matrix_.toarray(), expected, atol=1e-6)
    dropped = 1 - (kernel * is_near).sum() / kernel.sum()
    assert model.report_.approximation_error == pytest.approx(dropped, abs=0.03)
