"""The textbook variants, the scores of a cut, and each stage as a plain function."""

import networkx as nx
import numpy as np
import pytest
from scipy import linalg, sparse
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs, make_moons
from sklearn.metrics import adjusted_rand_score
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize

import eigencut
from eigencut import KMeansLabels, KnnGraph, SpectralClustering
from eigencut.kernels.backend import get_device, to_host
from tests.shapes import generate_blobs

# Overlapping groups of uneven density, on which the variants disagree.
X = make_blobs([90, 50, 20], centers=[[0, 0], [3, 0], [1, 4]], random_state=0)[0]
W = 7 * (rbf_kernel(X, gamma=0.3) - np.eye(len(X)))
DEGREES = W.sum(axis=1)
L = np.diag(DEGREES) - W
PROBLEMS = {
    "symmetric": (L / np.sqrt(np.outer(DEGREES, DEGREES)), None),
    "random_walk": (L, np.diag(DEGREES)),
    "unnormalized": (L, None),
}


@pytest.mark.parametrize("laplacian", ["symmetric", "random_walk"])
@pytest.mark.parametrize("first", ["keep", "drop", "project"])
@pytest.mark.parametrize("unit_rows", [True, False])
@pytest.mark.parametrize("degree_weighted", [True, False])
def test_variant_equals_lapack_then_kmeans(laplacian, first, unit_rows, degree_weighted):
    columns = {"keep": slice(3), "drop": slice(1, 4), "project": slice(1, 3)}[first]
    rows = linalg.eigh(*PROBLEMS[laplacian])[1][:, columns]
    rows = normalize(rows) if unit_rows else rows
    weights = DEGREES if degree_weighted else np.ones(len(X))
    best = KMeans(3, n_init=10, random_state=0).fit(rows, sample_weight=weights)
    builder = KMeansLabels(unit_rows=unit_rows, first=first, degree_weighted=degree_weighted)
    options = {"laplacian": laplacian, "assign_labels": builder, "n_init": 50}
    labels = eigencut.spectral_clustering(W, n_clusters=3, **options)
    centers = np.array([np.average(rows, 0, weights * (labels == label)) for label in range(3)])
    # Two runs of k-means may differ in a row or two, but hardly in their objective.
    assert weights @ ((rows - centers[labels]) ** 2).sum(axis=1) < 1.001 * best.inertia_
    assert (np.diff(np.bincount(labels)) <= 0).all()


@pytest.mark.parametrize("n_clusters", [2, 3])
def test_projecting_out_the_constant_loses_no_component(n_clusters, device):
    blobs, truth = make_blobs([60, 40, 20][:n_clusters], cluster_std=0.05, random_state=0)
    model = SpectralClustering(1, assign_labels=KMeansLabels(first="project"))
    model = model.fit(device.put(blobs)).recut(n_clusters)
    assert adjusted_rand_score(truth, to_host(model.labels_)) == 1
    assert "project" in model.report_.labelling


def test_each_component_is_clustered_by_itself(device):
    chain, subcluster = make_blobs(200, centers=[[0, 0], [3, 0]], cluster_std=0.55, random_state=0)
    wide = np.vstack([chain, chain * 0.1 + 100])
    model = SpectralClustering(2, n_neighbors=30).fit(device.put(wide))
    assert model.report_.n_components == 2
    labels = to_host(model.split_components(2).labels_)
    assert adjusted_rand_score(np.r_[subcluster, subcluster + 2], labels) > 0.95


def test_a_component_too_small_to_split_stays_whole():
    graph = nx.disjoint_union_all([nx.barbell_graph(8, 0), nx.empty_graph(1)])
    labels = SpectralClustering(1).fit(graph).split_components(2).labels_
    assert adjusted_rand_score([0] * 8 + [1] * 8 + [2], labels) == 1


@pytest.mark.parametrize("form", ["dense", "sparse", "network"])
def test_scores_equal_networkx(form, device):
    graph, labels = nx.from_numpy_array(W), np.random.default_rng(0).choice([-1, 4, 4, 9], len(W))
    given = {"dense": device.put(W + np.eye(len(W))), "sparse": sparse.csr_array(W)}
    scores = eigencut.cut_scores(given.get(form, graph), device.put(labels))
    sets = [np.flatnonzero(labels == label).tolist() for label in (-1, 4, 9)]
    cuts = np.array([nx.cut_size(graph, nodes, weight="weight") for nodes in sets])
    volumes = [nx.volume(graph, nodes, weight="weight") for nodes in sets]
    conductances = [nx.conductance(graph, nodes, weight="weight") for nodes in sets]
    assert scores.cut == pytest.approx(cuts.sum() / 2)
    assert scores.ratio_cut == pytest.approx((cuts / [len(nodes) for nodes in sets]).sum())
    assert scores.normalized_cut == pytest.approx((cuts / volumes).sum())
    assert scores.conductances == pytest.approx(conductances)
    assert scores.conductance == pytest.approx(max(conductances))


def test_cutting_nothing_scores_zero():
    for labels in (["a", "a", "b"], [0, 0, 0]):
        scores = eigencut.cut_scores([[0, 1, 0], [1, 0, 0], [0, 0, 0]], labels)
        assert scores.cut == scores.ratio_cut == scores.normalized_cut == scores.conductance == 0


def test_scores_need_a_label_for_each_node():
    with pytest.raises(ValueError, match="each of the 160 nodes"):
        eigencut.cut_scores(W, [0, 1])


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan"])
def test_neighbors_come_in_the_users_order_and_unit(metric, device):
    points = np.random.default_rng(0).normal(50, 300, (1500, 3))
    distances, indices = NearestNeighbors(n_neighbors=4, metric=metric).fit(points).kneighbors()
    actual = eigencut.nearest_neighbors(device.put(points), 4, metric=metric)
    assert get_device(actual[0]) is get_device(actual[1]) is device
    assert np.array_equal(to_host(actual[0]), indices)
    np.testing.assert_allclose(to_host(actual[1]), distances, rtol=1e-5)


@pytest.mark.parametrize("laplacian", PROBLEMS)
def test_eigenpairs_equal_lapack(laplacian, device):
    values, vectors = linalg.eigh(*PROBLEMS[laplacian], subset_by_index=(0, 3))
    pairs = eigencut.eigenpairs(device.put(W), 4, laplacian=laplacian)
    model = SpectralClustering(4, affinity="precomputed", laplacian=laplacian).fit(W)
    for actual in (pairs, (model.eigenvalues_[:4], model.embedding_)):
        np.testing.assert_allclose(actual[0], values, rtol=1e-5, atol=1e-9)
        np.testing.assert_allclose(np.abs(to_host(actual[1])), np.abs(vectors), atol=1e-5)
    matrix = eigencut.laplacian_matrix(device.put(W), laplacian)
    np.testing.assert_allclose(matrix @ vectors, vectors * values, atol=1e-9)


def test_composed_stage_functions_equal_the_estimator(device):
    moons, builder = make_moons(300, noise=0.1, random_state=0)[0], KnnGraph(8, weights="gaussian")
    affinity = eigencut.affinity_matrix(device.put(moons), builder)
    labels = eigencut.cluster_embedding(device.put(eigencut.eigenpairs(affinity, 2)[1]), 2)
    model = SpectralClustering(2, affinity=builder, assign_labels="njw").fit(moons)
    assert abs(affinity - model.affinity_matrix_).max() < 1e-6
    assert adjusted_rand_score(model.labels_, to_host(labels)) == 1


def test_more_eigenpairs_than_nodes_raise():
    with pytest.raises(ValueError, match="Ask for fewer"):
        eigencut.eigenpairs(np.ones((3, 3)), 4)


def test_a_variant_labels_outliers_too(device):
    rows = np.vstack([generate_blobs(100)[0], [[99.0, 99.0]]])
    model = SpectralClustering(3, assign_labels=KMeansLabels(), label_outliers=True)
    labels = to_host(model.fit_predict(device.put(rows)))
    assert labels[-1] == -1
    assert model.report_.n_strays == (labels == -1).sum() < 10
