"""The embedding of a disconnected graph keeps its components apart."""

import pickle

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist, pdist
from scipy.stats import spearmanr
from sklearn.datasets import make_blobs

from eigencut import SpectralEmbedding, spectral_embedding
from eigencut.kernels.backend import to_host


def compute_centroids(embedding, labels):
    return np.array([embedding[labels == label].mean(axis=0) for label in np.unique(labels)])


@pytest.mark.parametrize("n_components", [1, 2, 8])
@pytest.mark.parametrize("options", [{}, {"method": "anchor", "n_landmarks": 300}], ids=str)
def test_each_row_is_nearest_to_the_centroid_of_its_component(n_components, options):
    X, labels = make_blobs(1200, 10, centers=20, cluster_std=0.3, random_state=0)
    model = SpectralEmbedding(n_components, **options).fit(X)
    assert model.report_.n_components == 20
    assert not model.eigenvalues_.any()
    centroids = compute_centroids(model.embedding_, labels)
    for embedding in model.embedding_, pickle.loads(pickle.dumps(model)).transform(X + 0.01):
        np.testing.assert_array_equal(cdist(embedding, centroids).argmin(axis=1), labels)


@pytest.mark.parametrize("sizes", [(300, 200), (400, 40, 100, 100, 60)])
def test_each_component_keeps_the_order_along_its_curve(device, sizes):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    positions = np.concatenate([np.arange(size) for size in sizes])
    X = np.column_stack([positions, positions + 1000.0 * labels])
    model = SpectralEmbedding(2).fit(device.put(X))
    assert model.report_.n_components == len(sizes)
    embedding = to_host(model.embedding_)
    for label in range(len(sizes)):
        rows = labels == label
        correlations = [spearmanr(positions[rows], column)[0] for column in embedding[rows].T]
        assert np.abs(correlations).max() > 0.99


def test_components_that_are_near_in_the_data_are_near_in_the_embedding():
    offsets = 100.0 * np.random.default_rng(0).permutation(8)
    X, labels = make_blobs(480, centers=np.column_stack([offsets, offsets]), random_state=0)
    centroids = compute_centroids(SpectralEmbedding(1).fit_transform(X), labels)
    assert abs(spearmanr(offsets, centroids[:, 0])[0]) == pytest.approx(1)


@pytest.mark.parametrize("n_components", [1, 2, 3, 10, 11, 13])
def test_a_given_graph_gets_orthonormal_eigenvectors_that_separate_components(n_components):
    sizes = range(3, 15)
    graph = sparse.block_diag([sparse.csr_array(1 - np.eye(size)) for size in sizes], format="csr")
    degrees, labels = np.repeat(sizes, sizes) - 1.0, np.repeat(sizes, sizes)
    model = SpectralEmbedding(n_components, affinity="precomputed").fit(graph)
    for embedding in model.embedding_, spectral_embedding(graph, n_components=n_components):
        weighted = degrees[:, None] * embedding
        np.testing.assert_allclose(embedding.T @ weighted, np.eye(n_components), atol=1e-6)
        np.testing.assert_allclose(weighted.sum(axis=0), 0, atol=1e-6)
        residuals = weighted * (1 - model.eigenvalues_) - graph @ embedding
        np.testing.assert_allclose(residuals, 0, atol=1e-6)
        distances = pdist(compute_centroids(embedding, labels))
        assert distances.min() > 0.05 * distances.max()


@pytest.mark.parametrize("n_components", [1, 3, 8, 11])
def test_tiny_components_still_give_orthonormal_columns(n_components):
    X = (100.0 * np.arange(4)[:, None] + [0, 0.1, 0.3]).reshape(-1, 1)
    model = SpectralEmbedding(n_components, n_neighbors=1).fit(X)
    degrees = model.affinity_matrix_.sum(axis=1)
    gram = model.embedding_.T * degrees @ model.embedding_
    np.testing.assert_allclose(gram, np.eye(n_components), atol=1e-6)
    assert "eigenvectors" in model.report_.seconds


@pytest.mark.parametrize("n_blobs", [20, 100])
def test_blobs_that_only_negligible_edges_join_keep_their_inner_structure(device, n_blobs):
    # Each blob has fewer rows than a neighbor list, so edges lead to other blobs.
    X, labels = make_blobs(10 * n_blobs, 10, centers=n_blobs, center_box=(-99, 99), random_state=3)
    model = SpectralEmbedding(2).fit(device.put(X))
    assert model.report_.n_components < n_blobs
    embedding = to_host(model.embedding_)
    distances = cdist(embedding, compute_centroids(embedding, labels))
    np.testing.assert_array_equal(distances.argmin(axis=1), labels)
    assert np.median(distances.min(axis=1)) > 1e-3 * distances.max()
