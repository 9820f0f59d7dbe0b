"""`n_clusters="auto"`."""

from unittest.mock import Mock

import networkx as nx
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs, make_circles, make_moons
from sklearn.metrics import adjusted_rand_score

from bench.datasets import generate_curved_sheets
from eigencut import FullGraph, KnnGraph, RadiusGraph, SpectralClustering
from eigencut.kernels.backend import to_host
from eigencut.partition import multilevel
from tests.shapes import TRIANGLE, generate_blobs, generate_planted_partition


def select_n_clusters(X, n_clusters="auto", **options):
    return SpectralClustering(n_clusters, **options).fit(X).n_clusters_


@pytest.mark.parametrize(
    "data",
    [
        make_moons(600, noise=0.06, random_state=0),
        make_moons(50_000, noise=0.08, random_state=0),
        make_circles(1500, noise=0.06, factor=0.5, random_state=0),
        generate_blobs([600, 150, 40]),
        generate_blobs(200, 5.5 * np.mgrid[:4, :4].reshape(2, -1).T),
        generate_blobs(400, 6 * np.eye(5, 30)),
        generate_blobs(30, 40 * np.mgrid[:20, :15].reshape(2, -1).T),
    ],
    ids=["moons", "many moons", "rings", "uneven", "touching", "30 dimensions", "300 components"],
)
def test_the_generating_number_is_found(data):
    X, y = data
    assert select_n_clusters(X) == len(set(y))


@pytest.mark.parametrize(
    "shape", [(4000, 1), (30, 2), (500, 2), (3000, 3), (4000, 4), (500, 8), (20, 100), (1000, 50)]
)
@pytest.mark.parametrize("draw", ["standard_normal", "random"])
def test_no_structure_is_one_cluster(shape, draw):
    assert select_n_clusters(getattr(np.random.default_rng(0), draw)(shape)) == 1


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("n_points", "radii"), [(400, [1]), (400, [1, 3]), (250, [1, 3, 5])])
def test_sampling_gaps_in_thin_rings_do_not_split_them(n_points, radii, seed):
    angles = np.random.default_rng(seed).uniform(0, 2 * np.pi, (len(radii), n_points))
    points = (np.array(radii)[:, None] * np.exp(1j * angles)).ravel()
    assert select_n_clusters(np.column_stack([points.real, points.imag])) == len(radii)


def test_sparse_curves_side_by_side_are_counted(device):
    counts = []
    for seed in range(8):
        angles = np.random.default_rng(seed).uniform(0, 2 * np.pi, (3, 100))
        points = (np.array([[1], [3], [5]]) * np.exp(1j * angles)).ravel()
        counts.append(select_n_clusters(device.put(np.column_stack([points.real, points.imag]))))
        assert select_n_clusters(device.put(make_moons(100, noise=0.05, random_state=seed)[0])) == 2
    assert counts.count(3) >= 6  # Each of three rings has a false split rate of a few percent.


@pytest.mark.parametrize(("n_speakers", "n_segments"), [(1, 12), (2, 6), (3, 8), (4, 5)])
def test_a_few_dozen_rows_by_cosine(n_speakers, n_segments):
    X, _ = generate_blobs(n_segments, np.random.default_rng(1).normal(size=(n_speakers, 192)))
    assert select_n_clusters(X, metric="cosine") == n_speakers


@pytest.mark.parametrize("sizes", [[1500], [400] * 5, [1500, 500, 300]])
def test_communities(sizes):
    assert select_n_clusters(
        generate_planted_partition(sizes, 6, 2)[0], affinity="precomputed"
    ) == len(sizes)


@pytest.mark.parametrize(
    "options",
    [
        {"affinity": "nearest_neighbors"},
        {"affinity": "rbf"},
        {"affinity": "rbf", "method": "sparse"},
        {"affinity": KnnGraph()},
        {"affinity": FullGraph()},
        {"laplacian": "unnormalized"},
    ],
    ids=str,
)
def test_k_does_not_depend_on_the_affinity_or_laplacian(options, device):
    centers = [[0, 0], [7, 0], [3, 6]]
    for X, k in (
        (make_moons(200, noise=0.06, random_state=0)[0], 2),
        (make_blobs(200, centers=centers, random_state=1)[0], 3),
        (make_blobs(600, centers=centers, random_state=0)[0], 3),
    ):
        assert select_n_clusters(device.put(X), **options) == k


@pytest.mark.parametrize(
    "options",
    [
        {"affinity": RadiusGraph(3.0, weights="binary")},
        {"gamma": 0.05},
        {"affinity": FullGraph(weights="gaussian", sigma=3.0)},
    ],
    ids=str,
)
def test_k_follows_a_scale_that_the_user_sets(options):
    X, _ = generate_blobs(60, [[0, 0], [1, 0], [60, 0], [61, 0]], spread=0.05)
    assert (select_n_clusters(X), select_n_clusters(X, **options)) == (4, 2)


@pytest.mark.parametrize(
    ("graph", "k"),
    [
        (nx.barbell_graph(10, 0), 2),
        (nx.ring_of_cliques(20, 5), 20),
        (nx.disjoint_union(nx.ring_of_cliques(6, 8), nx.empty_graph(3)), 6),
        (nx.planted_partition_graph(4, 20, 0.9, 0.1, seed=0), 4),
        (nx.complete_graph(20), 1),
        (nx.gnp_random_graph(60, 0.7, seed=0), 1),
    ],
    ids=["barbell", "ring of cliques", "with isolated nodes", "planted", "complete", "random"],
)
def test_dense_blocks_are_counted(graph, k):
    assert select_n_clusters(graph) == k


def test_a_range_bounds_the_choice_and_the_report_lists_runners_up():
    X, _ = generate_blobs(150, [[0, 0], [7, 0], [60, 0], [67, 0]])
    report = SpectralClustering().fit(X).report_
    assert next(iter(report.candidates)) == 4
    assert all(0 < evidence <= 2 for evidence in list(report.candidates.values())[:2])
    assert select_n_clusters(X, range(1, 3)) == 2
    assert select_n_clusters(X, range(6, 9)) in range(6, 9)


@pytest.mark.parametrize(
    ("sizes", "centers"),
    [
        *((size, 4 * np.array(TRIANGLE)) for size in (3, 4, 5, [5, 4, 3], [30, 5, 5])),
        (3, 30 * np.eye(8, 10)),
        (4, 100 * np.mgrid[:6, :6].reshape(2, -1).T),
    ],
)
def test_far_apart_blobs_of_a_few_points_are_clusters(sizes, centers, device):
    X, y = generate_blobs(sizes, centers)
    labels = SpectralClustering().fit_predict(device.put(X))
    assert adjusted_rand_score(y, to_host(labels)) == 1


def test_one_far_point_is_no_cluster():
    assert select_n_clusters(generate_blobs([12, 1], [[0, 0], [40, 0]])[0]) == 1


@pytest.mark.parametrize("options", [{}, {"affinity": "rbf"}, {"method": "anchor"}], ids=str)
@pytest.mark.parametrize(
    "values",
    [
        np.eye(2),
        np.eye(30),
        np.arange(5.0)[:, None],
        TRIANGLE,
        generate_blobs(10, [[0, 0, 0, 0]])[0],
    ],
    ids=["two", "one-hot", "levels", "three", "ten"],
)
def test_a_few_repeated_rows_are_a_cluster_each(values, options):
    X, y = np.repeat(values, 50, axis=0), np.repeat(np.arange(len(values)), 50)
    assert adjusted_rand_score(y, SpectralClustering(**options).fit_predict(X)) == 1


@pytest.mark.parametrize("n_features", [1, 2])
def test_rounding_or_duplicating_gaussian_data_gives_one_cluster(n_features):
    X = np.random.default_rng(0).normal(size=(1000, n_features))
    assert select_n_clusters(X.round()) == select_n_clusters(np.repeat(X[:200], 20, axis=0)) == 1


SIMILARITIES = {
    "inverse": lambda X: 1 / (1 + cdist(X, X)),
    "linear": lambda X: cdist(X, X).max() - cdist(X, X),
    "cosine": lambda X: 1 - cdist(X, X, "cosine"),
    "no diagonal": lambda X: 1 / (1 + cdist(X, X)) - np.eye(len(X)),
}


@pytest.mark.parametrize("similarity", SIMILARITIES.values(), ids=SIMILARITIES)
@pytest.mark.parametrize(("size", "k"), [(10, 3), (100, 3), (400, 3), (300, 1)])
def test_a_full_matrix_of_similarities_is_counted_like_its_points(similarity, size, k):
    X, y = generate_blobs(size, 5 + 9 * np.eye(k, 10))
    labels = SpectralClustering(affinity="precomputed").fit_predict(similarity(X))
    assert adjusted_rand_score(y, labels) == 1


def test_weighted_similarities_and_networks_are_counted_on_any_device(device):
    X, _ = generate_blobs(40)
    model = SpectralClustering(affinity="precomputed")
    weights = np.random.default_rng(0).integers(1, 4, len(X)).astype(float)
    model.fit(device.put(SIMILARITIES["inverse"](X)), sample_weight=device.put(weights))
    assert model.n_clusters_ == 3
    network = nx.to_numpy_array(nx.planted_partition_graph(3, 100, 0.04, 0.002, seed=0))
    assert model.fit(device.put(network)).n_clusters_ == 3


@pytest.mark.parametrize("n_nodes", [50, 1000])
@pytest.mark.parametrize("degree", [3, 4, 6, 10])
def test_a_sparse_random_graph_is_one_cluster(n_nodes, degree):
    assert select_n_clusters(nx.gnm_random_graph(n_nodes, n_nodes * degree // 2, seed=0)) == 1
    assert select_n_clusters(nx.random_regular_graph(degree, n_nodes, seed=0)) == 1
    assert select_n_clusters(nx.barabasi_albert_graph(n_nodes, (degree + 1) // 2, seed=0)) == 1


@pytest.mark.parametrize(("k", "inside", "outside"), [(2, 5, 1), (4, 4, 1), (4, 7, 3), (10, 6, 2)])
def test_sparse_planted_communities_are_counted(k, inside, outside):
    size = 1000 // k
    graph = nx.planted_partition_graph(k, size, inside / size, outside / (1000 - size), seed=0)
    assert select_n_clusters(graph) == k


def test_the_karate_club_has_two_factions():
    assert select_n_clusters(nx.karate_club_graph()) == 2


def test_points_chained_by_zero_distances_are_one_cluster():
    assert (
        select_n_clusters(np.array([[0, 0, 1], [0, 0, 0], [1, 0, 0.0]]), metric="precomputed") == 1
    )


def test_distinct_clusters_get_the_labels_of_a_search_without_one(monkeypatch):
    X, y = generate_curved_sheets(5000, 32, 10)
    with monkeypatch.context() as patch:
        patch.setattr(multilevel, "_search_labels", None)  # A call would raise.
        model = SpectralClustering(metric="manhattan", random_state=0).fit(X)
    assert adjusted_rand_score(y, model.labels_) > 0.99
    are_distinct = Mock(return_value=False)
    monkeypatch.setattr(multilevel, "_are_distinct", are_distinct)
    searched = SpectralClustering(10, metric="manhattan", random_state=0).fit_predict(X)
    assert are_distinct.called
    assert adjusted_rand_score(model.labels_, searched) > 0.999
