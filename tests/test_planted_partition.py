"""The planted partition against Poisson likelihoods, and the fits that it decides or must not."""

import pickle

import numpy as np
import pytest
from scipy import sparse
from scipy.stats import entropy, poisson
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import NearestNeighbors, kneighbors_graph

from eigencut import SpectralClustering
from eigencut.graph.graph import Graph
from eigencut.graph.operations import select_internal_edges
from eigencut.kernels.backend import to_host
from eigencut.partition.coarse import group_by_labels
from eigencut.partition.planted.fitting import Labeling, bisect_communities, reassign_nodes
from eigencut.partition.profile import GraphProfile
from tests.shapes import generate_planted_partition


def make_labeling(matrix, labels):
    graph, sizes = Graph.from_matrix(matrix), np.ones(len(labels))
    profile = GraphProfile(graph, sizes, None)
    return Labeling(profile, graph, sizes, group_by_labels(labels))


def fit_model(matrix, n_clusters="auto", **options):
    model = SpectralClustering(n_clusters, affinity="precomputed", random_state=0, **options)
    return model.fit(matrix)


def test_savings_are_a_poisson_likelihood_ratio_less_the_costs():
    matrix, labels = generate_planted_partition([90, 40, 20], 3, 2)
    dense, n_edges = matrix.toarray() * (1 - np.eye(150)), Graph.from_matrix(matrix).n_edges
    random_means = np.outer(dense.sum(axis=0), dense.sum(axis=0)) / dense.sum()
    blocks = np.where(labels[:, None] == labels, labels, 3)
    rates = np.bincount(blocks.ravel(), dense.ravel()) / np.bincount(
        blocks.ravel(), random_means.ravel()
    )
    ratios = poisson.logpmf(dense, random_means * rates[blocks]) - poisson.logpmf(
        dense, random_means
    )
    dispersion = dense.var() / dense.mean()
    costs = 0.9 * len(labels) * entropy(np.bincount(labels)) + np.log(n_edges / dispersion)
    assert make_labeling(matrix, labels).savings == pytest.approx(
        ratios.sum() / 2 / dispersion - costs
    )


@pytest.mark.parametrize("n_labels", [1, 4, 150])
def test_internal_edges_equal_a_dense_mask(device, n_labels):
    matrix, labels = (
        generate_planted_partition([150], 0, 5)[0],
        np.arange(150, dtype=np.int32) % n_labels,
    )
    graph = select_internal_edges(Graph.from_matrix(matrix).to_device(device), device.put(labels))
    expected = matrix.toarray() * (labels[:, None] == labels) * (1 - np.eye(150))
    np.testing.assert_array_equal(graph.to_matrix().toarray(), expected)
    np.testing.assert_array_equal(to_host(graph.mass), expected.sum(axis=1))


def test_one_bisection_separates_the_halves_of_every_community():
    matrix, labels = generate_planted_partition([900, 900, 200, 200, 30, 30], 6, 2)
    sides = bisect_communities(make_labeling(matrix, labels // 2))
    assert adjusted_rand_score(labels, labels // 2 * 2 + sides) > 0.95


def test_node_moves_restore_corrupted_labels():
    matrix, labels = generate_planted_partition([900, 200, 50], 6, 2)
    corrupted = np.where(np.arange(len(labels)) % 4, labels, (labels + 1) % 3)
    result = reassign_nodes(make_labeling(matrix, corrupted))
    assert adjusted_rand_score(labels, result.groups.labels) > 0.98


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "sizes",
    [[150] * 6, [1200, 300, *[60] * 12], [3000, *[70] * 60]],
    ids=["few", "unequal", "many"],
)
def test_strongly_mixed_communities_are_recovered(sizes, seed):
    matrix, labels = generate_planted_partition(sizes, 6, 4, seed)
    model = fit_model(matrix)
    assert model.n_clusters_ == len(sizes)
    assert adjusted_rand_score(labels, model.labels_) > 0.95
    assert "planted partition" in model.report_.labelling
    np.testing.assert_array_equal(model.labels_, fit_model(matrix, len(sizes)).labels_)


def test_other_counts_keep_the_large_community_whole_and_apart():
    matrix, labels = generate_planted_partition([3000, *[70] * 60], 7, 3)
    model = pickle.loads(pickle.dumps(fit_model(matrix)))
    for count in (55, 64, 100):
        result = model.recut(count).labels_
        assert len(np.unique(result)) == count
        assert adjusted_rand_score(labels == 0, result == 0) > 0.98


def test_a_minor_component_takes_no_label_from_communities():
    matrix, labels = generate_planted_partition([300] * 4, 6, 2)
    result = fit_model(sparse.block_diag([matrix, 1 - np.eye(8)], format="csr"), 4).labels_
    assert adjusted_rand_score(labels, result[:-8]) > 0.95


def test_min_cluster_size_is_kept():
    matrix = generate_planted_partition([600, 400, *[40] * 8], 6, 2)[0]
    assert np.bincount(fit_model(matrix, min_cluster_size=100).labels_).min() >= 100


@pytest.mark.parametrize(("n_nodes", "degree"), [(200, 4), (200, 30), (3000, 6), (9000, 12)])
def test_a_random_graph_is_one_community(n_nodes, degree):
    assert fit_model(generate_planted_partition([n_nodes], degree // 2, 0)[0]).n_clusters_ == 1


def test_a_neighbor_graph_is_not_cut_into_patches():
    rng, labels = np.random.default_rng(0), np.arange(3000) % 3
    matrix = kneighbors_graph(rng.normal(size=(3000, 8)) + 3.5 * np.eye(8)[labels], 10)
    model = fit_model((matrix + matrix.T).sign())
    assert model.report_.labelling == "cut"
    assert adjusted_rand_score(labels, model.labels_) > 0.9


@pytest.mark.parametrize("shape", [(3000, 50, 30), (300, 10, 37), (1000, 5, 120)])
def test_the_weighted_neighbor_graph_of_a_cloud_rejects_the_model(shape):
    matrix = kneighbors_graph(np.random.default_rng(0).normal(size=shape[:2]), shape[2])
    assert fit_model((matrix + matrix.T) / 2).report_.labelling == "cut"


@pytest.mark.parametrize("n_features", [10, 50])
def test_two_components_of_a_neighbor_graph_are_its_two_clusters(n_features):
    labels = np.arange(2000) < 100
    X = np.random.default_rng(0).normal(size=(2000, n_features)) + 30 * labels[:, None]
    matrix = kneighbors_graph(X, 15)
    assert adjusted_rand_score(labels, fit_model((matrix + matrix.T) / 2, 2).labels_) == 1


def test_graphs_with_local_edges_reject_the_model():
    rng, nodes = np.random.default_rng(0), np.arange(1000)
    points = rng.normal(size=(2, 1000, 6))
    links = NearestNeighbors(n_neighbors=8).fit(points[0]).kneighbors_graph(points[1])
    bipartite = sparse.block_array([[None, links.T], [links, None]])
    targets = (nodes[:, None] + np.arange(1, 6)) % 1000
    targets = np.where(rng.random(targets.shape) < 0.4, rng.integers(1000, size=(1000, 5)), targets)
    small_world = sparse.csr_array((np.ones(5000), (nodes.repeat(5), targets.ravel())))
    for matrix in (bipartite.tocsr(), small_world + small_world.T):
        assert fit_model(matrix).report_.labelling == "cut"


@pytest.mark.parametrize(("sizes", "inside"), [([45, 25], 0.7), ([120, 60, 40, 30, 25], 0.8)])
def test_dense_blocks_are_recovered(sizes, inside):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    draws = np.random.default_rng(0).random((len(labels),) * 2)
    matrix = np.triu(draws < np.where(labels[:, None] == labels, inside, 0.13), 1)
    assert adjusted_rand_score(labels, fit_model(matrix + matrix.T).labels_) > 0.95


def test_a_given_count_finds_communities_nested_in_others():
    blocks = [generate_planted_partition([size] * 3, 7, 3, size) for size in (400, 60, 50, 40, 30)]
    matrix = sparse.block_diag([block[0] for block in blocks], format="csr")
    labels = np.concatenate([block[1] + 3 * index for index, block in enumerate(blocks)])
    matrix += sparse.random_array(matrix.shape, density=5e-5, rng=0).sign()
    assert adjusted_rand_score(labels, fit_model((matrix + matrix.T).sign(), 15).labels_) > 0.95


def test_a_gpu_finds_the_same_communities(gpu_device):
    matrix = generate_planted_partition([300, 100, 60, 60], 5, 3)[0]
    for count in (3, 4, 5):
        results = [fit_model(matrix, count, device=name) for name in ("cpu", "gpu")]
        assert "planted partition" in results[1].report_.labelling
        assert adjusted_rand_score(*(to_host(each.labels_) for each in results)) > 0.98
