"""The Gaussian mixture against SciPy's densities, and the fits that it decides or must not."""

import pickle

import numpy as np
import pytest
from scipy.stats import multivariate_normal, norm
from sklearn.cluster import KMeans
from sklearn.datasets import make_moons
from sklearn.metrics import adjusted_rand_score

from eigencut import SpectralClustering
from eigencut.partition.mixture.model import Gaussians, Sample
from eigencut.partition.mixture.validation import ComponentShapes, compute_dips
from eigencut.partition.mixture.whitening import estimate_whitening
from tests.shapes import generate_blobs


def fit_model(X, n_clusters="auto", **options):
    return SpectralClustering(n_clusters, random_state=0, **options).fit(X)


def generate_wide_mixture(seed):
    """30 Gaussians of Zipf sizes and unequal variances, about 7 deviations apart."""
    rng = np.random.default_rng(seed)
    sizes, centers = np.maximum(500 // np.arange(1, 31), 30), 0.55 * rng.normal(size=(30, 100))
    return generate_blobs(sizes, centers, rng.uniform(0.7, 1.3, 30), seed)


def test_costs_are_negative_log_densities_up_to_a_constant():
    rng = np.random.default_rng(0)
    gaussians = Gaussians(rng.normal(size=(4, 3)), rng.uniform(0.5, 2, 4), rng.uniform(1, 9, 4))
    rows = rng.normal(size=(20, 3))
    expected = [
        -np.log(size) - multivariate_normal(mean, variance).logpdf(rows)
        for mean, variance, size in zip(*vars(gaussians).values(), strict=True)
    ]
    costs = gaussians.compute_costs(rows, (rows**2).sum(axis=1))
    np.testing.assert_allclose(costs + 1.5 * np.log(2 * np.pi), np.transpose(expected))


@pytest.mark.parametrize("distance", [1.5, 4, 6])
def test_the_dip_between_equal_components_is_at_their_midpoint(distance):
    expected = np.log((norm.pdf(0) + norm.pdf(distance)) / (2 * norm.pdf(distance / 2)))
    dips = compute_dips(distance**2 * (1 - np.eye(2)), np.ones((2, 2)), np.ones(2))
    assert dips[0, 1] == dips[1, 0] == pytest.approx(max(expected, 0))


@pytest.mark.parametrize("n_features", [2, 5, 40])
def test_shape_statistics_have_their_stated_means_and_errors(n_features):
    rows = np.random.default_rng(0).normal(size=(300 * 60, n_features))
    shapes = ComponentShapes.from_labels(Sample(rows, np.ones(len(rows))), np.arange(18_000) % 300)
    errors = shapes.standard_errors
    for values in shapes.anisotropies / errors[0], (shapes.radial_variances - 1) / errors[1]:
        assert abs(values.mean()) < 0.3
        assert 0.7 < values.std() < 1.4


@pytest.mark.parametrize("seed", range(2))
def test_dozens_of_small_overlapping_gaussians_are_found(seed):
    X, y = generate_wide_mixture(seed)
    model = fit_model(X)
    assert adjusted_rand_score(y, model.labels_) > 0.95
    assert model.report_.separation > 0
    restored = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(restored.recut(model.n_clusters_).labels_, model.labels_)
    for n_clusters in 28, 30, 33:
        labels = restored.recut(n_clusters).labels_
        assert labels.max() + 1 == n_clusters
        assert adjusted_rand_score(y, labels) > 0.93


@pytest.mark.parametrize("n_features", [2, 6])
@pytest.mark.parametrize("seed", range(3))
def test_a_small_gaussian_beside_a_large_one_is_found(n_features, seed):
    centers = np.array([[0], [5.3], [30]]) * np.eye(n_features)[0]
    X, y = generate_blobs([1500, 60, 300], centers, seed=seed)
    assert adjusted_rand_score(y, fit_model(X).labels_) > 0.98


def test_a_range_without_the_count_of_the_mixture_gives_the_nearest():
    X, _ = generate_wide_mixture(0)
    assert fit_model(X, range(2, 30)).n_clusters_ == 29


def test_two_overlapping_gaussians_among_others_keep_their_rows():
    centers = 5 * np.eye(10)[:7]
    centers[6] = centers[5] + 3.9 * np.eye(10)[9]
    X, y = generate_blobs([600] * 5 + [350, 70], centers)
    for n_clusters in "auto", 7:
        assert adjusted_rand_score(y, fit_model(X, n_clusters).labels_) > 0.96


def test_a_constant_column_changes_nothing():
    X, _ = generate_blobs([1500, 60, 300], [[0, 0], [5.3, 0], [30, 0]])
    labels = fit_model(np.column_stack([X, np.ones(len(X))])).labels_
    np.testing.assert_array_equal(labels, fit_model(X).labels_)


def test_a_component_under_min_cluster_size_is_no_cluster():
    X, _ = generate_blobs([1500, 60, 300], [[0, 0], [5.3, 0], [0, 6]])
    assert fit_model(X).n_clusters_ == 3
    for n_clusters in "auto", 3:
        assert np.bincount(fit_model(X, n_clusters, min_cluster_size=100).labels_).min() >= 100


@pytest.mark.parametrize("seed", range(3))
def test_other_shapes_are_left_to_the_graph(seed):
    rng = np.random.default_rng(seed)
    for X in (
        rng.random((900, 2)) * [3, 1],
        rng.lognormal(0, 0.7, (900, 3)),
        rng.normal(size=(900, 6)) * [5, 1, 1, 1, 1, 1],
        rng.normal(size=(900, 80)) + 30 * rng.random((900, 1)) * np.eye(80)[0],
        make_moons(400, noise=0.1, random_state=seed)[0],
    ):
        assert fit_model(X).report_.labelling == "cut"


def generate_parallel_clusters(seed, scale=1):
    """Five Gaussians in 5 dimensions, 12 deviations long and 7.5 apart, at a random rotation."""
    rng = np.random.default_rng(seed)
    labels = np.repeat(np.arange(5), scale * np.array([900, 450, 300, 220, 180]))
    X = rng.normal(size=(len(labels), 5)) * [12, 1, 1, 1, 1] + np.outer(labels, [0, 7.5, 0, 0, 0])
    return X @ np.linalg.qr(rng.normal(size=(5, 5)))[0], labels


def test_whitening_makes_the_covariance_within_clusters_spherical():
    X, labels = generate_parallel_clusters(0)
    sample, slices = Sample(X - X.mean(axis=0), np.ones(len(X))), KMeans(40, random_state=0).fit(X)
    whitened = X @ estimate_whitening(sample, slices.labels_)
    variances = np.linalg.eigvalsh(np.cov(whitened[labels == 0].T))
    assert variances.max() < 1.6 * variances.min()


@pytest.mark.parametrize("seed", range(4))
def test_long_parallel_clusters_are_not_sliced(seed):
    X, labels = generate_parallel_clusters(seed)
    for n_clusters in ("auto", 5):
        assert adjusted_rand_score(labels, fit_model(X, n_clusters).labels_) > 0.98


def test_a_gpu_labels_whitened_rows(gpu_device):
    X, labels = generate_parallel_clusters(0)
    model = fit_model(X, device="gpu")
    assert "mixture" in model.report_.labelling
    assert adjusted_rand_score(labels, model.labels_) > 0.98


def test_a_collinear_column_does_not_change_the_whitened_fit():
    X, labels = generate_parallel_clusters(0)
    assert adjusted_rand_score(labels, fit_model(np.c_[X, X[:, 0]]).labels_) > 0.98


@pytest.mark.parametrize("seed", range(2))
def test_a_far_row_does_not_change_the_whitened_fit(seed):
    X, labels = generate_parallel_clusters(seed, 3)
    model = fit_model(np.r_[X, np.full((1, 5), 999_999)])
    assert "mixture" in model.report_.labelling
    assert adjusted_rand_score(labels, model.labels_[:-1]) > 0.98
