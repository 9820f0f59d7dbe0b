import gc
import pickle
import weakref

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.metrics import pairwise_distances
from sklearn.neighbors import kneighbors_graph

from eigencut.input.points import Points
from eigencut.kernels.backend import CPU, to_host
from eigencut.kernels.fused_scan import rank_shared_candidates
from eigencut.kernels.manhattan import compute_manhattan_distances
from eigencut.kernels.nearest import TopK, rank_candidates
from eigencut.kernels.threads import use_threads
from eigencut.neighbors import SEARCHES, build_index
from eigencut.neighbors.ivf.inverted_lists import InvertedLists
from eigencut.neighbors.ivf.probing import RecallCalibration
from eigencut.neighbors.ivf.quantizer import CoarseQuantizer
from eigencut.neighbors.list_scanners import search_manhattan
from eigencut.persistence.index import decode_index, encode_index

K = 7


def generate_manifold(n_points, n_features, n_latent=6, noise=0.01):
    rng = np.random.default_rng(0)
    X = np.sin(rng.normal(size=(n_points, n_latent)) @ rng.normal(0, 0.4, (n_latent, n_features)))
    return X + rng.normal(0, noise, X.shape)


def generate_edge_case(kind, n_features, n_points=1200):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_points, n_features))
    if kind == "tight groups":
        X += 1e4 * rng.normal(size=(3, n_features))[np.arange(n_points) % 3]
    elif kind == "outlier":
        X[5] = 1e12
    elif kind == "duplicates":
        X[::2] = X[np.arange(n_points // 2) % 3]
    elif kind == "lattice":
        X = rng.integers(4, size=X.shape).astype(float)
    elif kind == "uneven":
        X *= 10 ** rng.uniform(-5, 2, (n_points, 1))
    elif kind == "identical":
        X[:] = 3
    return X


def compute_distance_matrix(index):
    coordinates = to_host(index.take(slice(None)))
    table = cdist(coordinates, coordinates)
    np.fill_diagonal(table, np.inf)
    return table


def compute_recall(result, table):
    """Check that the lists are well formed, and return the fraction that are true neighbors."""
    indices, distances = to_host(result.indices), to_host(result.distances)
    assert (indices.dtype, distances.dtype) == (np.int32, np.float32)
    assert indices.min() >= 0
    assert (np.diff(np.sort(indices), axis=1) > 0).all()
    assert (np.diff(distances, axis=1) >= 0).all()
    true = np.take_along_axis(table, indices, axis=1)
    np.testing.assert_allclose(distances, true, rtol=1e-5, atol=1e-30)
    radii = np.partition(table, indices.shape[1] - 1)[:, indices.shape[1] - 1, None]
    return (true <= radii * (1 + 1e-6)).mean()


KINDS = ["normal", "tight groups", "outlier", "duplicates", "lattice", "uneven", "identical"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("search", "n_features"), [("tree", 1), ("tree", 2), ("tree", 5), ("exact", 2), ("exact", 40)]
)
def test_exact_searches_are_exact(device, kind, search, n_features):
    X = generate_edge_case(kind, n_features)
    index = build_index(Points.of(device.put(X)), search)
    result, table = index.neighbors(K), compute_distance_matrix(index)
    assert result.recall == compute_recall(result, table) == 1
    np.testing.assert_array_equal(np.sort(to_host(index.order)), np.arange(len(X)))
    if kind in ("lattice", "identical"):  # No rounding here, so ties are true ties.
        expected = table.argsort(axis=1, kind="stable")[:, :K]
        np.testing.assert_array_equal(to_host(result.indices), expected)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("n_features", [8, 100])
def test_ivf_reaches_the_target_recall_on_edge_cases(device, kind, n_features):
    index = build_index(Points.of(device.put(generate_edge_case(kind, n_features, 2000))), "cells")
    assert compute_recall(index.neighbors(K), compute_distance_matrix(index)) >= 0.9


@pytest.mark.parametrize(("n_features", "projected"), [(24, False), (200, True)])
def test_ivf_reports_its_recall_and_projection(device, n_features, projected):
    index = build_index(Points.of(device.put(generate_manifold(4000, n_features))), "cells")
    table = compute_distance_matrix(index)
    for n_neighbors in (10, 40):
        result = index.neighbors(n_neighbors)
        assert "cells" in result.search
        assert ("principal" in result.search) == projected
        assert compute_recall(result, table) == pytest.approx(result.recall, abs=0.025)
        assert result.recall >= 0.93


@pytest.mark.parametrize("search", [name for name in SEARCHES if "faiss" in name])
def test_faiss_reaches_the_recall_far_from_the_origin(search):
    pytest.importorskip("faiss")
    index = build_index(Points.of(generate_manifold(2000, 20) + 1e5), search)
    result = pickle.loads(pickle.dumps(index)).neighbors(K)
    assert (
        0.9
        <= compute_recall(result, compute_distance_matrix(index))
        == pytest.approx(result.recall, 0.03)
    )


@pytest.mark.parametrize("search", ["exact", "tree", "cells"])
@pytest.mark.parametrize("n_points", [2, 3, 17, 300])
def test_n_neighbors_may_be_n_minus_one(device, search, n_points):
    index = build_index(Points.of(device.put(generate_manifold(n_points, 100))), search)
    assert compute_recall(index.neighbors(n_points - 1), compute_distance_matrix(index)) == 1


@pytest.mark.parametrize("n_neighbors", [1, 7, 8, 9, 16, 21])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_candidates_are_sorted_by_distance_and_then_by_index(device, n_neighbors, dtype):
    rng = np.random.default_rng(0)
    X = rng.integers(3, size=(60, 3)).astype(dtype)  # Distances are exact, with many ties.
    candidates = np.argsort(rng.random((60, 60)), axis=1)
    top_k = rank_candidates(*map(device.put, (X, X, candidates)), n_neighbors)
    table = cdist(X, X, "sqeuclidean")
    expected = np.argsort(table, axis=1, kind="stable")[:, :n_neighbors]
    assert np.array_equal(to_host(top_k.indices), expected)
    assert np.array_equal(to_host(top_k.squared_distances), np.sort(table)[:, :n_neighbors])


@pytest.mark.parametrize("kind", ["tight groups", "outlier", "duplicates", "lattice", "uneven"])
def test_fused_and_batched_scans_find_the_same_neighbors(fake_gpu, kind):
    X, rng = generate_edge_case(kind, 21).astype(np.float32), np.random.default_rng(0)
    indptr = np.array([0, 1, 1, 6, 500, 517, 1200])
    probes = np.argsort(rng.random((7, len(X))), axis=0)[:3].astype(np.int32)
    results = []
    for device in CPU, fake_gpu:
        points = device.put(X)
        top_k = TopK.from_queries(points, 9)
        lists = InvertedLists(points, indptr, device.put(X[indptr[:-1]]))
        lists.scan_lists(points, device.put(probes), top_k, exclude_self=True)
        results.append(to_host(top_k.indices))
    assert np.array_equal(*results)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_distances_are_right_for_every_remainder_of_the_vector_width(dtype):
    rng = np.random.default_rng(0)
    for n_features in [*range(1, 26), 127, 128, 129]:
        points = rng.normal(size=(9, n_features)).astype(dtype)
        top_k = rank_candidates(points, points, np.tile(np.arange(9), (9, 1)), 9)
        expected = np.sort(cdist(points, points, "sqeuclidean"), axis=1)
        np.testing.assert_allclose(top_k.squared_distances, expected, rtol=20 * np.finfo(dtype).eps)


@pytest.mark.parametrize("kind", ["tight groups", "duplicates", "lattice"])
def test_shared_candidates_are_ranked_as_separate_ones(kind):
    points = generate_edge_case(kind, 20).astype(np.float32)
    rng, centers = np.random.default_rng(0), points[:60].copy()
    candidates = np.sort([rng.permutation(60)[:25] for _ in centers], axis=1).astype(np.int32)
    labels = 2 * rng.integers(30, size=len(points))
    shared = rank_shared_candidates(points, labels, centers, candidates, K)
    separate = rank_candidates(points, centers, candidates[labels], K)
    np.testing.assert_array_equal(shared.indices, separate.indices)
    np.testing.assert_array_equal(shared.squared_distances, separate.squared_distances)


def test_points_near_a_region_boundary_join_the_nearest_list(device):
    points = generate_manifold(6000, 20, n_latent=3).astype(np.float32)
    quantizer = CoarseQuantizer.train(device.put(points), 600, np.random.default_rng(0))
    nearest = cdist(points, to_host(quantizer.centers)).argmin(axis=1)
    within_regions = CoarseQuantizer(quantizer.regions).assign_lists(device.put(points))
    assert np.mean(to_host(within_regions) == nearest) < 0.98
    assert np.mean(to_host(quantizer.assign_lists(device.put(points))) == nearest) > 0.999


@pytest.mark.parametrize("n_features", [1, 4, 7])
def test_manhattan_tables_equal_scipys(n_features):
    rows, others = np.split(np.random.default_rng(0).normal(size=(600, n_features)), [20])
    expected = cdist(rows, others, "cityblock")
    np.testing.assert_allclose(compute_manhattan_distances(rows, others), expected, rtol=1e-14)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("scale", "n_features"), [(1, 3), (1, 300), (2.0**-140, 5), (2.0**80, 5)])
def test_manhattan_search_is_exact_at_any_scale(kind, scale, n_features):
    X = generate_edge_case(kind, n_features, 902) * scale
    table = cdist(X, X, "cityblock")
    np.fill_diagonal(table, np.inf)
    top_k = search_manhattan(None, X, K)
    np.testing.assert_allclose(top_k.squared_distances, np.sort(table)[:, :K], rtol=1e-12)
    if kind in ("lattice", "identical"):
        np.testing.assert_array_equal(top_k.indices, table.argsort(kind="stable")[:, :K])


def test_a_lower_target_recall_keeps_the_candidate_lists():
    rng = np.random.default_rng(0)
    list_ranks = rng.geometric(0.1, (256, 11)) - 1
    distances = np.tile(np.linspace(1, 2, 200), (256, 1))
    sample = list_ranks, np.tile(np.arange(11), (256, 1)), distances
    small, large = (
        RecallCalibration(*sample, n_points, n_points // 256, free_probes=4).choose_parameters(10)
        for n_points in (50_000, 1_000_000)
    )
    assert large.recall < 0.9 < small.recall
    assert large.n_probes < small.n_probes
    assert large.n_candidate_lists == small.n_candidate_lists


def test_a_rough_search_of_noise_probes_few_lists_and_finds_near_points(device):
    X = np.random.default_rng(0).standard_normal((30_000, 64), np.float32)
    index = build_index(Points.of(device.put(X)), is_rough=True)
    result, points = index.neighbors(K), to_host(index.take(slice(None)))
    assert "cells" in result.search
    indices, distances = to_host(result.indices), to_host(result.distances)
    table = cdist(points[::100], points)
    np.testing.assert_allclose(distances[::100], np.take_along_axis(table, indices[::100], 1), 1e-5)
    true_distances = np.sort(table)[:, 1 : K + 1]
    assert 1.005 < np.mean(distances[::100] / true_distances) < 1.03
    recall = np.mean(distances[::100] <= 1.00001 * true_distances[:, -1:])
    assert result.recall == pytest.approx(recall, abs=0.05)
    assert not (indices == np.arange(len(X))[:, None]).any()
    assert (np.diff(np.sort(indices), axis=1) > 0).all()
    queried = index.query(Points(device.put(X[:300]), index.frame), K)
    assert np.array_equal(to_host(index.order[queried.indices[:, 0]]), np.arange(300))
    restored = decode_index(encode_index(index), device)
    again = restored.query(Points(device.put(X[:300]), index.frame), K)
    assert np.array_equal(to_host(again.indices), to_host(queried.indices))


def test_a_rough_search_of_a_manifold_is_the_usual_one():
    points = Points.of(generate_manifold(10_000, 30))
    usual, rough = (build_index(points, is_rough=each).neighbors(K) for each in (False, True))
    assert "cells" in usual.search
    assert np.array_equal(usual.indices, rough.indices)


def test_few_queries_among_many_points_are_exact(device):
    X = generate_manifold(40_000, 3)
    index = build_index(Points.of(device.put(X)), "exact")
    coordinates = to_host(index.take(slice(None)))
    result = index.search_from(device.put(coordinates[:20] + 0.1), 50)
    assert compute_recall(result, cdist(coordinates[:20] + 0.1, coordinates)) == 1


def test_ties_among_many_points_go_to_the_first(device):
    X = np.random.default_rng(0).integers(3, size=(40_000, 4)).astype(float)
    index = build_index(Points.of(device.put(X)), "exact")
    result = index.query(Points(device.put(X[:9]), index.frame), 600)
    expected = cdist(X[:9], X).argsort(axis=1, kind="stable")[:, :600]
    assert np.array_equal(to_host(result.indices), expected)


CASES = [("tree", 3), ("exact", 30), ("cells", 30), ("cells", 200)]


@pytest.mark.parametrize(("search", "n_features"), CASES)
def test_queries_find_training_rows_and_ignore_their_batch(device, search, n_features):
    X = generate_manifold(4500, n_features)
    index = build_index(Points.of(device.put(X[:4000])), search)

    def query_rows(rows):
        return index.query(Points(device.put(rows), index.frame), K)

    whole = query_rows(X)
    indices, distances = to_host(whole.indices), to_host(whole.distances)
    np.testing.assert_array_equal(to_host(index.order)[indices[:4000, 0]], np.arange(4000))
    assert not distances[:4000, 0].any()
    for rows in (slice(4001, 4002), slice(3998, 4001), slice(4100, 4400)):
        part = query_rows(X[rows])
        np.testing.assert_array_equal(to_host(part.indices), indices[rows])
        np.testing.assert_array_equal(to_host(part.distances), distances[rows])
    new = to_host(Points(device.put(X[4000:]), index.frame).take())
    assert compute_recall(query_rows(X[4000:]), cdist(new, to_host(index.take(slice(None))))) >= 0.9
    assert query_rows(X[:0]).indices.shape == (0, K)


@pytest.mark.parametrize(("search", "n_features"), [*CASES, ("faiss-hnsw", 30), ("faiss-ivf", 30)])
def test_neither_threads_nor_pickling_change_the_result(search, n_features):
    if "faiss" in search:
        pytest.importorskip("faiss")
    X = generate_manifold(6000, n_features)
    with use_threads(1):
        first = build_index(Points.of(X), search).neighbors(K)
    with use_threads(2):
        second = pickle.loads(pickle.dumps(build_index(Points.of(X), search))).neighbors(K)
    np.testing.assert_array_equal(first.indices, second.indices)
    np.testing.assert_array_equal(first.distances, second.distances)


@pytest.mark.parametrize(("search", "n_features"), CASES)
def test_an_index_neither_modifies_nor_references_the_input(search, n_features):
    X = generate_manifold(500, n_features).astype(np.float32)
    index, reference = build_index(Points.of(X), search), weakref.ref(X)
    np.testing.assert_array_equal(X, generate_manifold(500, n_features).astype(np.float32))
    np.testing.assert_array_equal(index.take(np.arange(500)), Points.of(X).take(index.order))
    del X
    gc.collect()
    assert reference() is None


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan"])
def test_a_subset_returns_indices_into_its_parent(device, metric):
    X = generate_manifold(900, 3) + 1
    index = build_index(Points.of(device.put(X), metric))
    kept, query_indices = np.arange(100, 900), np.arange(100)
    subset = index.select_subset(device.put(kept))
    nearest = subset.search_from(index.take(device.put(query_indices)), 1).indices[:, 0]
    rows = X[to_host(index.order)]
    expected = kept[pairwise_distances(rows[query_indices], rows[kept], metric).argmin(axis=1)]
    np.testing.assert_array_equal(to_host(subset.order[nearest]), expected)


@pytest.mark.parametrize(
    ("n_points", "n_features", "n_latent", "expected"),
    [(500, 2, 2, "tree"), (8000, 12, 2, "tree"), (500, 50, 6, "exact"), (8000, 50, 6, "cells")],
)
def test_auto_follows_size_and_dimension(n_points, n_features, n_latent, expected):
    index = build_index(Points.of(generate_manifold(n_points, n_features, n_latent, noise=0)))
    assert expected in index.neighbors(K).search


def test_noise_in_many_dimensions_is_searched_exactly():
    result = build_index(Points.of(np.random.default_rng(0).random((6000, 100)))).neighbors(K)
    assert (result.search, result.recall) == ("exact", 1)


@pytest.mark.parametrize(("search", "n_features"), [("tree", 2), ("cells", 20)])
def test_synchronizations_at_most_double_at_ten_times_the_points(fake_gpu, search, n_features):
    counts = []
    for n_points in (2000, 20_000):
        points, before = (
            Points.of(fake_gpu.put(generate_manifold(n_points, n_features))),
            fake_gpu.counts.synchronizations,
        )
        build_index(points, search).neighbors(K)
        counts.append(fake_gpu.counts.synchronizations - before)
    assert counts[1] <= 2 * counts[0]


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan"])
def test_sparse_rows_agree_with_scikit_learn(metric):
    X = sparse.random_array((400, 300), density=0.05, random_state=0, format="csr")
    X = sparse.csr_array(X.toarray())  # SciPy 1.14 draws wide indices, which scikit-learn rejects.
    index, table = build_index(Points.of(X, metric)), pairwise_distances(X, metric=metric)
    itself = index.query(Points(X, index.frame), 1)
    np.testing.assert_array_equal(itself.indices[:, 0], np.arange(400))
    assert not itself.distances.any()
    np.fill_diagonal(table, np.inf)
    distances = index.frame.to_metric(index.neighbors(K).distances)
    np.testing.assert_allclose(distances, np.sort(table)[:, :K], rtol=1e-5)


def compute_chebyshev_distance(a, b):
    return np.abs(a - b).max()


@pytest.mark.parametrize(
    "metric", ["correlation", "seuclidean", "mahalanobis", compute_chebyshev_distance]
)
def test_other_metrics_agree_with_scikit_learn(metric):
    X = generate_manifold(60, 5)
    index, table = build_index(Points.of(X, metric)), pairwise_distances(X, metric=metric)
    assert compute_recall(index.query(Points(X[:2], index.frame), 60), table[:2] + 0) == 1
    np.fill_diagonal(table, np.inf)
    assert compute_recall(index.neighbors(K), table) == 1


@pytest.mark.parametrize("form", ["dense", "with itself", "without itself"])
def test_precomputed_distances_give_the_neighbors_of_the_selected_rows(form):
    X = generate_manifold(200, 3)
    X[2] = X[0]  # A stored zero is a distance.
    matrix, rows = cdist(X, X), np.arange(0, 200, 2)
    if form != "dense":
        matrix = kneighbors_graph(X, 80, mode="distance", include_self=form == "with itself")
    index = build_index(Points.of(matrix, "precomputed").select_subset(rows))
    table = cdist(X, X[rows])
    assert compute_recall(index.query(Points(matrix[1::2], index.frame), K), table[1::2]) == 1
    table = table[rows]
    np.fill_diagonal(table, np.inf)
    assert compute_recall(index.neighbors(K), table) == 1


def test_short_precomputed_rows_are_padded_with_themselves():
    matrix = sparse.csr_array(([2.0, 1.0, 3.0], [1, 2, 0], [0, 2, 3, 3]), (3, 3))
    result = build_index(Points.of(matrix, "precomputed")).neighbors(2)
    np.testing.assert_array_equal(result.indices, [[2, 1], [0, 1], [2, 2]])
    np.testing.assert_array_equal(result.distances, [[1, 2], [3, np.inf], [np.inf, np.inf]])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda X: build_index(Points.of(X), "ball"), "must be one of"),
        (lambda X: build_index(Points.of(sparse.csr_array(X)), "tree"), "X is sparse"),
        (lambda X: build_index(Points.of(X, "manhattan"), "cells"), "not 'manhattan'"),
        (lambda X: build_index(Points.of(X, "precomputed")), "square"),
        (lambda X: build_index(Points.of(X[:3], "precomputed")).take(slice(1)), "no coordinates"),
        (lambda X: build_index(Points.of(X)).neighbors(20), "between 1 and 19"),
        (lambda X: build_index(Points.of(X)).search_from(X[:, :2], 1), "2 columns"),
        (lambda X: build_index(Points.of(0 * X, "correlation")).neighbors(1), "NaN"),
    ],
)
def test_bad_requests_name_their_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call(generate_manifold(20, 3))
