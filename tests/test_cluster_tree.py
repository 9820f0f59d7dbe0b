"""The invariants of the cluster tree, on seeded random inputs, and its parts against references."""

import networkx as nx
import numpy as np
import pytest
from scipy import sparse
from scipy.cluster.hierarchy import linkage
from scipy.linalg import eigh
from scipy.spatial.distance import pdist
from sklearn.metrics import adjusted_rand_score

from bench.generated import FAMILIES, SOLVED_ARI, score_task
from eigencut import SpectralClustering
from eigencut.graph.graph import Graph
from eigencut.kernels.backend import to_host
from eigencut.partition.coarse import CoarseGraph
from eigencut.partition.communities import find_communities
from eigencut.partition.connectivity import measure_clusters
from eigencut.partition.tree.links import build_single_linkage
from tests.shapes import compute_fit_ari, generate_blobs, generate_planted_partition


def fit_labels(X, n_clusters="auto", sample_weight=None, **options):
    model = SpectralClustering(n_clusters, **{"random_state": 0} | options)
    return model.fit(X, sample_weight=sample_weight).labels_


def generate_separated_blobs(seed):
    """Return 3 to 7 far-apart Gaussians of 12 to 2,000 rows, in 2 to 32 dimensions."""
    rng = np.random.default_rng(seed)
    sizes = [2000, *rng.integers(12, 200, rng.integers(2, 7))]
    centers = np.zeros((len(sizes), 2 ** (1 + seed % 5)))
    centers[:, 0] = 60 * np.arange(len(sizes))
    return generate_blobs(sizes, centers, seed=seed)


@pytest.mark.parametrize("seed", range(5))
def test_no_homogeneous_group_is_cut_while_separated_groups_share_a_label(seed):
    X, y = generate_separated_blobs(seed)
    model = SpectralClustering(random_state=0).fit(X)
    for k in range(2, y.max() + 4):
        n_pairs = np.unique([y, model.recut(k).labels_], axis=1).shape[1]
        assert n_pairs == max(k, y.max() + 1)  # One of the two partitions refines the other.


@pytest.mark.parametrize("n_rows", [100, 1000, 10_000])
def test_the_false_split_rate_is_low_at_any_size(n_rows):
    n_splits = 0
    for seed in range(5):
        rng = np.random.default_rng(seed)
        angles = rng.uniform(0, 2 * np.pi, n_rows)
        ring = np.column_stack([np.cos(angles), np.sin(angles)])
        thick_ring = ring + rng.normal(0, 0.02, ring.shape)
        for X in ring, thick_ring, rng.random((n_rows, 2)), rng.normal(size=(n_rows, 4)):
            n_splits += fit_labels(X).max() > 0
    assert n_splits <= 2


@pytest.mark.parametrize("n_rows", [300, 30_000])
def test_the_minimum_cluster_size_does_not_grow_with_the_data(n_rows):
    X, y = generate_blobs([n_rows, 8], [[0, 0], [80, 0]])
    for n_clusters in 2, "auto":
        assert adjusted_rand_score(y, fit_labels(X, n_clusters)) == 1


@pytest.mark.parametrize("seed", range(4))
def test_small_changes_of_the_input_change_the_labels_little(seed):
    rng = np.random.default_rng(seed)
    X, _ = generate_blobs(rng.integers(100, 500, 4), 5 * np.eye(4, 4 + 2 * seed), seed=seed)
    expected, order = fit_labels(X), rng.permutation(len(X))
    for labels in (
        fit_labels(X, random_state=1),
        fit_labels(X[order])[np.argsort(order)],
        fit_labels(np.vstack([X, X.mean(axis=0)]))[:-1],
        fit_labels(X, sample_weight=np.full(len(X), 7.0)),
        fit_labels(X + rng.normal(0, 1e-5, X.shape)),
    ):
        assert labels.max() == expected.max()
        assert adjusted_rand_score(expected, labels) > 0.97


@pytest.mark.parametrize("n_clusters", [50, 51])
def test_labels_do_not_change_where_the_search_stops_using_eigenvectors(n_clusters):
    centers = 2 * np.random.default_rng(0).normal(size=(n_clusters, 64))
    assert compute_fit_ari(*generate_blobs([800] + [12] * (n_clusters - 1), centers)) > 0.99


@pytest.mark.parametrize("seed", range(4))
def test_the_selected_k_gives_the_labels_of_a_fit_with_that_k(seed):
    rng = np.random.default_rng(seed)
    X, _ = generate_blobs(rng.integers(50, 300, 6), 3 * rng.normal(size=(6, 2 + seed)), seed=seed)
    labels = fit_labels(X)
    assert np.array_equal(labels, fit_labels(X, int(labels.max()) + 1))


@pytest.mark.parametrize("family", FAMILIES)
def test_generated_tasks_are_solved(family):
    assert min(score_task(family, seed=1)) >= SOLVED_ARI


def test_a_ring_of_many_cliques_has_no_resolution_limit():
    labels = fit_labels(nx.ring_of_cliques(300, 8))
    assert adjusted_rand_score(np.arange(2400) // 8, labels) == 1


def test_many_communities_are_found_on_any_device(device):
    matrix, y = generate_planted_partition([1500] + [40] * 100, 8, 1)
    communities = find_communities(Graph.from_matrix(matrix).to_device(device))
    is_small = y > 0
    assert adjusted_rand_score(y[is_small], to_host(communities.labels)[is_small]) > 0.95
    assert adjusted_rand_score(y, fit_labels(matrix, affinity="precomputed")) > 0.99


def test_the_report_tells_weak_from_strong_separation():
    strong = SpectralClustering(3).fit(generate_blobs(200, 30 * np.eye(3))[0]).report_
    weak = SpectralClustering(3).fit(np.random.default_rng(0).normal(size=(600, 3))).report_
    assert weak.separation < 0 < 1 < strong.separation
    assert "weak" in repr(weak)
    assert "weak" not in repr(strong)


@pytest.mark.parametrize("distribution", ["normal", "random"])
@pytest.mark.parametrize("n_features", [6, 8])
def test_a_large_homogeneous_cloud_in_many_dimensions_is_one_cluster(distribution, n_features):
    X = getattr(np.random.default_rng(0), distribution)(size=(5000, n_features))
    assert SpectralClustering().fit(X).n_clusters_ == 1


def test_single_linkage_equals_that_of_scipy():
    lengths = pdist(np.random.default_rng(0).random((40, 2)))
    ends = np.column_stack(np.triu_indices(40, 1)).astype(np.int32)
    forest, edges = build_single_linkage(ends, lengths, 40)
    expected = linkage(lengths, "single")
    assert np.array_equal(np.sort(forest.children, axis=1), expected[:, :2])
    assert np.array_equal(lengths[edges], expected[:, 2])
    assert np.array_equal(forest.sum_subtrees(np.ones(40))[40:], expected[:, 3])


def test_connectivities_equal_the_dense_second_eigenvalues():
    upper = np.triu(np.random.default_rng(0).random((30, 30)), 1).astype(np.float32)
    weights, labels = (upper + upper.T).astype(float), np.repeat([0, 1, 2], [3, 12, 15])
    coarse = CoarseGraph(Graph.from_matrix(sparse.csr_array(weights)), np.ones(30))
    statistics = measure_clusters(coarse, np.zeros(30), labels)
    for label, connectivity in enumerate(statistics.connectivities):
        rows = weights[labels == label]
        block = rows[:, labels == label]
        values = eigh(np.diag(block.sum(axis=1)) - block, np.diag(rows.sum(axis=1)))[0]
        assert connectivity == pytest.approx(values[1], rel=1e-6)


def test_exactly_k_separate_objects_keep_their_labels_despite_dips_inside_one():
    centers = [[0, 0], [4, 0], [8, 0], [0, 40], [40, 40]]
    X, y = generate_blobs([3000, 3000, 3000, 60, 60], centers)
    assert compute_fit_ari(X, np.maximum(y - 2, 0)) == 1


def test_small_objects_of_a_pixel_graph_are_separated_from_the_background():
    rows, columns = np.indices((40, 40))
    y = np.where(
        (rows % 10 < 4) & (columns % 10 < 4), 1 + rows // 10 * 4 + columns // 10, 0
    ).ravel()
    grid = nx.to_scipy_sparse_array(nx.grid_2d_graph(40, 40), dtype=float).tocoo()
    grid.data[y[grid.row] != y[grid.col]] = 0.003
    assert compute_fit_ari(grid.tocsr(), y, affinity="precomputed") == 1


def test_groups_of_three_rows_are_found_in_many_dimensions():
    X, y = generate_blobs([200, 3, 3, 4, 5], 2 * np.random.default_rng(1).normal(size=(5, 100)))
    assert adjusted_rand_score(y, fit_labels(X)) == 1


def test_a_network_with_many_triangles_is_divided_into_communities():
    graph = nx.les_miserables_graph()
    labels, nodes = fit_labels(graph), np.array(list(graph))
    communities = [set(nodes[labels == label]) for label in np.unique(labels)]
    assert nx.community.modularity(graph, communities) > 0.5
