"""Fits with known labels, must-link pairs and cannot-link pairs."""

import pickle
from itertools import combinations, product

import dask.array as da
import dask.dataframe as dd
import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import pdist, squareform
from sklearn.datasets import load_digits, make_moons
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import make_pipeline

from eigencut import SpectralClustering
from eigencut.kernels.backend import to_host
from eigencut.pipeline.constraints import reweighting
from eigencut.pipeline.constraints.coloring import ColoringProblem, color_groups

CORNERS = np.array([[0, 0], [0, 14], [20, 0], [20, 14]])
BLOBS = np.repeat(np.arange(4), 150)
X = CORNERS[BLOBS] + np.random.default_rng(0).normal(size=(600, 2))
A, B, C, D = range(0, 600, 150)  # a row of each blob
DIGITS, DIGIT_CLASSES = load_digits(return_X_y=True)
OPTIONS = [
    {},
    {"assign_labels": "njw", "laplacian": "unnormalized"},
    {"label_outliers": True},
    {"method": "dense"},
    {"method": "anchor", "n_landmarks": 100},
    {"method": "nystrom", "n_landmarks": 100},
]


def make_known_labels(n_rows, classes):
    labels = np.full(n_rows, -1)
    labels[list(classes)] = list(classes.values())
    return labels


def draw_constraints(classes, n_known, n_pairs, seed):
    rng = np.random.default_rng(seed)
    rows, pairs = rng.choice(len(classes), n_known), rng.integers(len(classes), size=(n_pairs, 2))
    is_same = classes[pairs[:, 0]] == classes[pairs[:, 1]]
    return {
        "known_labels": make_known_labels(
            len(classes), dict(zip(rows, classes[rows], strict=True))
        ),
        "must_link": pairs[is_same],
        "cannot_link": pairs[~is_same],
    }


def assert_constraints_hold(labels, known_labels, must_link, cannot_link):
    is_known = known_labels >= 0
    assert adjusted_rand_score(known_labels[is_known], labels[is_known]) == 1
    assert (labels[must_link[:, 0]] == labels[must_link[:, 1]]).all()
    assert (labels[cannot_link[:, 0]] != labels[cannot_link[:, 1]]).all()
    assert (
        labels[np.r_[np.flatnonzero(is_known), must_link.ravel(), cannot_link.ravel()]].min() >= 0
    )


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize(
    ("n_clusters", "n_known"), [(3, 0), (5, 20), ("auto", 20), (range(1, 9), 0)]
)
def test_constraints_from_arbitrary_classes_all_hold(options, n_clusters, n_known):
    constraints = draw_constraints(np.random.default_rng(1).integers(3, size=600), n_known, 400, 0)
    model = SpectralClustering(n_clusters, **options).fit(X, **constraints)
    assert model.n_clusters_ == n_clusters or not isinstance(n_clusters, int)
    for fitted in model, pickle.loads(pickle.dumps(model)):
        assert_constraints_hold(fitted.labels_, **constraints)
        is_labeled = fitted.labels_ >= 0
        assert set(fitted.labels_[is_labeled]) == set(range(model.n_clusters_))
        cut = fitted.hierarchy_.get_labels(model.n_clusters_)
        np.testing.assert_array_equal(cut[is_labeled], fitted.labels_[is_labeled])
        assert len(fitted.exemplars_) == model.n_clusters_


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize(
    ("n_clusters", "constraints", "expected"),
    [
        (2, {"must_link": [(A, C), (B, D)]}, [0, 1, 0, 1]),
        (2, {"cannot_link": [(A, B), (C, D), (A, C)]}, [0, 1, 1, 0]),
        (3, {"must_link": [(A, D)]}, [0, 1, 2, 0]),
        ("auto", {"must_link": [(A, D)]}, [0, 1, 2, 0]),
        ("auto", {"known_labels": make_known_labels(600, {A: 7, D: 7, B: 2})}, [0, 1, 2, 0]),
        (3, {"known_labels": make_known_labels(600, {A: 7, D: 7, B: 2})}, [0, 1, 2, 0]),
    ],
)
def test_a_few_constraints_decide_whole_blobs(options, n_clusters, constraints, expected):
    labels = SpectralClustering(n_clusters, **options).fit_predict(X, **constraints)
    assert adjusted_rand_score(np.take(expected, BLOBS)[labels >= 0], labels[labels >= 0]) > 0.97


def test_clusters_without_known_rows_join_the_nearest_class_if_no_label_is_left():
    labels = SpectralClustering(2).fit_predict(X, known_labels=make_known_labels(600, {A: 0, C: 1}))
    assert adjusted_rand_score(BLOBS // 2, labels) == 1


def test_constraints_on_a_dask_data_frame_raise():
    frame = dd.from_pandas(pd.DataFrame(X), npartitions=2)
    with pytest.raises(ValueError, match="no fixed row order"):
        SpectralClustering(2).fit(frame, must_link=[(0, 1)])


@pytest.mark.parametrize("kind", ["known_labels", "cannot_link"])
def test_separating_the_ends_of_one_cluster_divides_it(kind):
    rows = np.random.default_rng(0).random((1000, 2)) * [6, 1]
    left, right = rows[:, 0].argsort()[[50, -50]]
    constraint = {
        "cannot_link": [(left, right)],
        "known_labels": make_known_labels(1000, {left: 0, right: 1}),
    }
    labels = SpectralClustering().fit_predict(rows, **{kind: constraint[kind]})
    assert labels.max() == 1
    assert (labels[rows[:, 0] < 1] == labels[left]).all()
    assert (labels[rows[:, 0] > 5] == labels[right]).all()


def test_one_known_row_labels_each_noisy_moon():
    rows, moons = make_moons(20_000, noise=0.1, shuffle=False, random_state=0)
    known_labels = make_known_labels(len(rows), {2000: 0, 12_000: 1})
    labels = SpectralClustering(2).fit_predict(rows, known_labels=known_labels)
    assert adjusted_rand_score(moons, labels) > 0.98


@pytest.mark.parametrize(("n_known", "n_pairs"), [(100, 0), (0, 500)])
def test_true_constraints_improve_the_digits(n_known, n_pairs):
    model, constraints = (
        SpectralClustering(10),
        draw_constraints(DIGIT_CLASSES, n_known, n_pairs, 0),
    )
    plain = adjusted_rand_score(DIGIT_CLASSES, model.fit_predict(DIGITS))
    labels = model.fit_predict(DIGITS, **constraints)
    assert_constraints_hold(labels, **constraints)
    assert adjusted_rand_score(DIGIT_CLASSES, labels) > plain


def test_class_scores_equal_kernel_ridge_regression(device):
    points, nodes = DIGITS[:300].astype(np.float32) + 1000, np.arange(0, 300, 5)
    targets = np.eye(10)[DIGIT_CLASSES[nodes]]
    gamma = reweighting._GAMMA / np.median(squareform(pdist(DIGITS[nodes], "sqeuclidean")))
    reference = KernelRidge(reweighting._RIDGE, kernel="rbf", gamma=gamma)
    expected = reference.fit(DIGITS[nodes], targets - targets.mean(axis=0)).predict(DIGITS[:300])
    actual = reweighting.compute_class_scores(device.put(points), nodes, targets)
    np.testing.assert_allclose(to_host(actual), expected, atol=1e-4)


def test_reweighting_weakens_the_edges_between_classes(device):
    reduction = SpectralClustering(10).fit(device.put(DIGITS))._fit.reduction
    nodes, node_classes = to_host(reduction.node_of_row), np.empty(len(DIGITS), int)
    node_classes[nodes] = DIGIT_CLASSES
    reweighted = reweighting.reweight_edges(reduction, nodes[:200], DIGIT_CLASSES[:200], seed=0)
    before, after = reduction.graph.to_matrix().tocoo(), reweighted.to_matrix().tocoo()
    assert (after != after.T).nnz == 0
    assert after.data.min() > 0
    is_cut = node_classes[before.row] != node_classes[before.col]
    assert np.average(is_cut, weights=after.data) < 0.9 * np.average(is_cut, weights=before.data)


def test_reweighting_improves_the_digits(monkeypatch):
    def compute_mean_ari():
        draws = (draw_constraints(DIGIT_CLASSES, 100, 0, seed) for seed in range(3))
        labelings = (SpectralClustering(10).fit_predict(DIGITS, **draw) for draw in draws)
        return np.mean([adjusted_rand_score(DIGIT_CLASSES, labels) for labels in labelings])

    reweighted_ari = compute_mean_ari()
    monkeypatch.setattr(reweighting, "_MAX_CENTERS", 0)
    assert reweighted_ari > compute_mean_ari()


@pytest.mark.parametrize("n_clusters", [10, "auto"])
def test_a_digit_without_known_rows_is_still_found(n_clusters):
    known_labels = draw_constraints(DIGIT_CLASSES, 150, 0, 0)["known_labels"]
    known_labels[known_labels == 6] = -1
    labels = SpectralClustering(n_clusters).fit_predict(DIGITS, known_labels=known_labels)
    is_found = labels == np.bincount(labels[DIGIT_CLASSES == 6]).argmax()
    assert adjusted_rand_score(DIGIT_CLASSES == 6, is_found) > 0.9


@pytest.mark.parametrize("method", ["auto", "anchor"])
def test_constraints_hold_in_a_dask_fit(method):
    rows = CORNERS[np.repeat(np.arange(4), 1500)] + np.random.default_rng(0).normal(size=(6000, 2))
    constraints = draw_constraints(np.random.default_rng(1).integers(3, size=6000), 20, 50, 0)
    model = SpectralClustering(4, method=method).fit(da.from_array(rows, (2500, 2)), **constraints)
    assert_constraints_hold(model.labels_.compute(), **constraints)
    np.testing.assert_array_equal(model.hierarchy_.get_labels(4).compute(), model.labels_.compute())


def test_two_known_members_split_the_karate_club():
    graph = nx.karate_club_graph()
    labels = SpectralClustering(2).fit_predict(
        graph, known_labels=make_known_labels(34, {0: 0, 33: 1})
    )
    assert adjusted_rand_score([graph.nodes[node]["club"] for node in graph], labels) > 0.85


def test_duplicates_follow_a_constrained_row():
    rows = np.vstack([X, X[:1]])
    known_labels = make_known_labels(601, {**dict.fromkeys(range(1, 100), 0), A: 1, B: 1})
    for affinity in "auto", "nearest_neighbors":
        labels = SpectralClustering(affinity=affinity).fit_predict(rows, known_labels=known_labels)
        assert labels[600] == labels[A] != labels[1]


def test_empty_constraints_change_nothing_and_containers_are_equivalent():
    plain = SpectralClustering(3).fit_predict(X)
    empty = {"known_labels": np.full(600, -1), "must_link": [], "cannot_link": np.empty((0, 2))}
    np.testing.assert_array_equal(SpectralClustering(3).fit_predict(X, **empty), plain)
    known_labels = make_known_labels(600, {A: 0, D: 0})
    expected = SpectralClustering(3).fit_predict(X, known_labels=known_labels)
    pipeline = make_pipeline(SpectralClustering(3))
    pipeline.fit(
        sparse.csr_array(X), spectralclustering__known_labels=pd.Series(known_labels * 1.0)
    )
    assert adjusted_rand_score(expected, pipeline[-1].labels_) == 1


@pytest.mark.parametrize(
    ("constraints", "message"),
    [
        ({"must_link": [(1, 2), (2, 3)], "cannot_link": [(1, 3)]}, "rows 1 and 3.* rows 1, 2, 3"),
        (
            {"must_link": [(1, 5)], "known_labels": make_known_labels(601, {1: 0, 5: 1})},
            "rows 1 and 5",
        ),
        (
            {"cannot_link": [(1, 5)], "known_labels": make_known_labels(601, {1: 0, 5: 0})},
            "rows 1 and 5",
        ),
        ({"cannot_link": [(4, 4)]}, "row 4 from itself"),
        ({"cannot_link": [(0, 600)]}, "rows 0 and 600, but they are identical"),
        ({"known_labels": make_known_labels(601, {0: 0, 600: 1})}, "they are identical"),
        ({"cannot_link": list(combinations([5, 6, 7], 2))}, r"No assignment.*rows [56], [67]"),
        ({"known_labels": make_known_labels(601, {5: 0, 6: 1, 7: 2})}, r"3 classes \(rows 5, 6, 7"),
        ({"must_link": [(row, row + 1) for row in range(600)]}, "too few distinct rows"),
        ({"must_link": [(0, 601)]}, "from 0 to 600, got 601"),
        ({"must_link": [(0, -1)]}, "from 0 to 600, got -1"),
        ({"must_link": [0, 1]}, r"shape \(n_pairs, 2\)"),
        ({"known_labels": [0, 1]}, "one label for each of the 601 rows"),
        ({"known_labels": np.full(601, -2)}, "row 0 has -2"),
        ({"known_labels": np.full(601, np.nan)}, "pandas.factorize"),
        ({"known_labels": ["a"] * 601}, "pandas.factorize"),
    ],
)
@pytest.mark.parametrize("method", ["auto", "anchor"])
def test_invalid_constraints_raise_and_name_the_rows(constraints, message, method):
    with pytest.raises(ValueError, match=message):
        SpectralClustering(2, method=method).fit(np.vstack([X, X[:1]]), **constraints)


@pytest.mark.parametrize("n_colors", [2, 3])
def test_coloring_succeeds_exactly_when_brute_force_does(n_colors):
    rng, colorings = np.random.default_rng(0), np.array(list(product(range(n_colors), repeat=8)))
    outcomes = set()
    for _ in range(25):
        upper = np.triu(rng.random((8, 8)) < 0.25 * (n_colors - 1), k=1)
        first, second = np.nonzero(upper)
        is_colorable = (colorings[:, first] != colorings[:, second]).all(axis=1).any()
        preferences = sparse.csr_array(rng.random((8, n_colors)))
        problem = ColoringProblem(sparse.csr_array(upper | upper.T), preferences, 0)
        colors = color_groups(problem, rng, may_add=False)
        assert (colors[first] != colors[second]).all() == is_colorable
        outcomes.add(is_colorable)
    assert outcomes == {True, False}
