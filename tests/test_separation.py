"""Inputs near the limits of the separation tests, and the silhouette against scikit-learn's."""

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.datasets import make_moons
from sklearn.metrics import adjusted_rand_score, silhouette_score

from bench.datasets import generate_curved_sheets
from eigencut import SpectralClustering
from eigencut.partition.silhouette import DistanceSample
from tests.shapes import generate_blobs


def fit_model(X, n_clusters="auto", **options):
    return SpectralClustering(n_clusters, random_state=0, **options).fit(X)


def test_the_silhouette_equals_scikit_learns_on_squared_distances():
    rng = np.random.default_rng(0)
    X, nodes, labels = rng.normal(size=(60, 3)), np.arange(60) % 20, np.arange(20) % 4
    squares = cdist(X, X, "sqeuclidean")
    sample = DistanceSample(nodes, np.ones(60), squares.astype(np.float32))
    expected = silhouette_score(squares, labels[nodes], metric="precomputed")
    assert sample.compute_silhouette(labels) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_a_sparse_disk_in_noise_is_not_joined_to_a_dense_curve(seed):
    rng = np.random.default_rng(seed)
    disk = np.sqrt(rng.random(600)) * np.exp(2j * np.pi * rng.random(600))
    curve = 2.5 + 0.01 * rng.normal(size=2500) + 1j * rng.uniform(-2, 2, 2500)
    points = np.r_[disk, curve, rng.uniform(-2, 3, 500) + 1j * rng.uniform(-2, 2, 500)]
    labels = fit_model(np.column_stack([points.real, points.imag])).labels_
    assert adjusted_rand_score(np.repeat([0, 1], [600, 2500]), labels[:3100]) > 0.99


def test_merged_silhouettes_equal_those_of_the_merged_labels():
    rng = np.random.default_rng(0)
    X, labels = rng.normal(size=(60, 3)), np.r_[np.arange(19) % 4, 4, 5]  # 5 has no sampled point.
    squares = cdist(X, X, "sqeuclidean").astype(np.float32)
    sample = DistanceSample(np.r_[np.arange(59) % 19, 19], rng.uniform(0.2, 1, 60), squares)
    pairs = np.column_stack(np.triu_indices(6, 1))
    expected = [sample.compute_silhouette(np.where(labels == b, a, labels)) for a, b in pairs]
    np.testing.assert_allclose(
        sample.compute_merged_silhouettes(labels, pairs), expected, atol=1e-6
    )


@pytest.mark.parametrize("seed", range(3))
def test_separate_rods_with_dense_ends_stay_whole(seed):
    rng = np.random.default_rng(seed)
    y = np.repeat(np.arange(6), [6000, 1500, 800, 800, 800, 800])
    along, is_at_end = rng.uniform(0, 12, len(y)), (rng.random(len(y)) < 0.3) & (y < 2)
    along[is_at_end] = np.where(along < 6, along / 12, 11 + along / 12)[is_at_end]
    X = np.column_stack([along, 6 * y + rng.uniform(0, 3, len(y))])
    assert adjusted_rand_score(y, fit_model(X).labels_) == 1


@pytest.mark.parametrize(("n_rows", "n_features"), [(150, 5), (600, 4), (1500, 7)])
def test_a_long_cloud_in_a_few_dimensions_is_one_cluster(n_rows, n_features):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, n_features))
    X[:, 0] += 40 * rng.random(n_rows)
    assert fit_model(X).n_clusters_ == 1


def generate_network(sizes, mixing, seed):
    """Return communities with Pareto degrees, in which a fraction `mixing` of edges is random."""
    rng, y = np.random.default_rng(seed), np.repeat(np.arange(len(sizes)), sizes)
    degrees = np.minimum(5 * (1 + rng.pareto(2, len(y))), sizes[y] / 2).astype(int)
    sources = np.repeat(np.arange(len(y)), degrees)
    bounds = np.searchsorted(y[sources], np.arange(len(sizes) + 1))
    ends = rng.integers(bounds[y[sources]], bounds[y[sources] + 1])
    targets = sources[np.where(rng.random(len(ends)) < mixing, rng.permutation(len(ends)), ends)]
    directed = sparse.csr_array((1.0 * (sources != targets), (sources, targets)), (len(y),) * 2)
    return (directed + directed.T).sign(), y


@pytest.mark.parametrize(("count", "mixing"), [(9, 0.2), (100, 0.29)])
@pytest.mark.parametrize("seed", range(4))
def test_a_large_community_is_not_sliced(count, mixing, seed):
    sizes = np.maximum(900 / np.arange(1, count + 1) ** 1.3, 40).astype(int)
    adjacency, y = generate_network(sizes, mixing, seed)
    assert (
        adjusted_rand_score(y, fit_model(adjacency, count, affinity="precomputed").labels_) > 0.95
    )


def test_a_thousand_tiny_clusters_are_not_one_cloud():
    centers = np.random.default_rng(0).normal(size=(900, 32))
    X, _ = generate_blobs(np.maximum(190 // np.arange(1, 901), 6), centers, 0.4)
    assert fit_model(X).n_clusters_ > 200


@pytest.mark.parametrize("seed", range(4))
def test_a_narrow_kernel_follows_the_moons(seed):
    X, y = make_moons(400, noise=0.06, random_state=seed)
    assert adjusted_rand_score(y, fit_model(X, 2, affinity="rbf", gamma=40).labels_) > 0.95


def test_a_shallow_dip_between_noisy_moons_is_found():
    samples = (make_moons(2000, noise=0.12, random_state=seed) for seed in range(6))
    assert sum(adjusted_rand_score(y, fit_model(X).labels_) > 0.9 for X, y in samples) >= 5


@pytest.mark.parametrize("n_features", [2, 10])
def test_a_far_repeated_row_survives_coarsening(n_features):
    X = np.random.default_rng(0).normal(size=(8000, n_features))
    X[:30] = 20
    for n_clusters in 2, "auto":
        assert np.array_equal(fit_model(X, n_clusters).labels_, np.arange(8000) < 30)


@pytest.mark.parametrize("seed", range(2))
def test_few_clusters_are_unions_of_many_small_groups(seed):
    rng = np.random.default_rng(seed)
    centers = 12 * rng.normal(size=(4, 1, 1, 32)) + 5 * rng.normal(size=(4, 5, 1, 32))
    X, y = generate_blobs(20, (centers + 2 * rng.normal(size=(4, 5, 5, 32))).reshape(-1, 32))
    assert adjusted_rand_score(y // 25, fit_model(X, 4).labels_) == 1


def test_touching_clusters_that_the_tree_misses_are_found():
    X, y = generate_curved_sheets(2000, 32, 10)
    assert adjusted_rand_score(y, fit_model(X).labels_) > 0.85


@pytest.mark.parametrize("seed", range(3))
def test_a_few_dozen_rows_in_unequal_classes_are_not_one_cluster(seed):
    X, y = generate_blobs([20, 9, 6, 5], 5.5 * np.eye(4, 8), seed=seed)
    assert adjusted_rand_score(y, fit_model(X).labels_) > 0.9


@pytest.mark.parametrize("distribution", ["exponential", "normal"])
@pytest.mark.parametrize("n_features", [1, 4])
def test_the_tail_of_a_large_cloud_is_no_cluster(distribution, n_features):
    X = getattr(np.random.default_rng(0), distribution)(size=(20_000, n_features))
    assert fit_model(X).n_clusters_ == 1


def test_one_more_cluster_keeps_the_communities_of_a_large_network():
    rng, y = np.random.default_rng(0), np.repeat(np.arange(60), 100)
    sources = np.repeat(np.arange(len(y)), 8)
    targets = 100 * y[sources] + rng.integers(100, size=len(sources))
    targets = np.where(rng.random(len(sources)) < 0.25, rng.permutation(targets), targets)
    matrix = sparse.csr_array((np.ones(len(sources)), (sources, targets)))
    model = fit_model(matrix + matrix.T, 61, affinity="precomputed")
    assert adjusted_rand_score(y, model.labels_) > 0.95


@pytest.mark.parametrize("min_cluster_size", [90, 160, 1100])
def test_refined_cuts_respect_the_minimum_cluster_size(min_cluster_size):
    moons = make_moons(2000, noise=0.12, random_state=0)[0]
    for X in moons, generate_blobs(75, 3.5 * np.eye(4, 20))[0]:
        sizes = np.bincount(fit_model(X, min_cluster_size=min(min_cluster_size, len(X))).labels_)
        assert sizes.min() >= min(min_cluster_size, len(X))
