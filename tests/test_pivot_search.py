"""The approximate search for sparse rows and other metrics, against scikit-learn's distances."""

import pickle

import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics import adjusted_rand_score, pairwise_distances

from bench.datasets import generate_curved_sheets, generate_topic_text
from eigencut import SpectralClustering
from eigencut.input.points import Points
from eigencut.kernels.threads import use_threads
from eigencut.neighbors import build_index, pivot_search, pivots
from eigencut.neighbors import index as index_module

N_ROWS = 3000


@pytest.fixture(autouse=True)
def approximate_small_inputs(monkeypatch):
    monkeypatch.setattr(index_module, "_MAX_EXACT_ROWS", 1000)
    monkeypatch.setattr(index_module, "_MAX_EXACT_SPARSE_COST", 0)
    monkeypatch.setattr(pivots, "_MAX_ROOT_SIZE", 40)  # Three levels, as for a million rows.


def generate_sheets():
    return generate_curved_sheets(N_ROWS, 16, 4)[0]


def generate_text(n_terms=3000):
    return generate_topic_text(N_ROWS, 4, n_terms=n_terms, length=30)[0]


def generate_unnormalized_text():
    norms = np.random.default_rng(0).lognormal(sigma=0.3, size=(N_ROWS, 1))
    return sparse.csr_array(generate_text() * norms)


def generate_hashed_text():
    X = generate_text()
    return sparse.csr_array((X.data, X.indices * 1024, X.indptr), (N_ROWS, 2**22))


CASES = {
    "manhattan": (generate_sheets, "manhattan"),
    "correlation": (generate_sheets, "correlation"),
    "text": (generate_text, "cosine"),
    "rows of unequal norm": (generate_unnormalized_text, "euclidean"),
    "features with equal low bits": (generate_hashed_text, "cosine"),
    "signed sparse rows": (lambda: sparse.csr_array(generate_sheets()), "euclidean"),
}


@pytest.mark.parametrize("case", CASES)
def test_distances_are_exact_and_the_reported_recall_is_true(case):
    generate, metric = CASES[case]
    X = generate()
    index = build_index(Points.of(X, metric))
    result = index.neighbors(10)
    table = pairwise_distances(X.astype(np.float64), metric=metric)
    np.fill_diagonal(table, np.inf)
    distances = np.take_along_axis(table, result.indices, axis=1)
    recall = (distances <= np.sort(table, axis=1)[:, 9:10] + 1e-9).mean()
    assert "cells" in result.search
    assert index.frame.to_metric(result.distances) == pytest.approx(distances, abs=1e-5)
    assert (np.diff(result.distances, axis=1) >= 0).all()
    assert (np.diff(np.sort(result.indices, axis=1), axis=1) > 0).all()
    assert recall > 0.9
    assert result.recall == pytest.approx(recall, abs=0.03)


@pytest.mark.parametrize("case", ["manhattan", "text"])
def test_results_depend_on_neither_threads_nor_other_queries(case):
    generate, metric = CASES[case]
    X = generate()
    results = []
    for n_threads in 1, 3:
        with use_threads(n_threads):
            index = build_index(Points.of(X, metric))
            results.append(index.query(Points(X, index.frame), 5))
    assert np.array_equal(results[0].indices, results[1].indices)
    assert np.array_equal(results[0].indices[:, 0], np.arange(N_ROWS))
    assert np.array_equal(
        index.query(Points(X[7:9], index.frame), 5).indices, results[0].indices[7:9]
    )


def test_distances_per_query_stay_bounded_if_one_pivot_is_nearest_to_all(monkeypatch):
    monkeypatch.setattr(pivots, "_MAX_LIST_SIZE", 100)
    monkeypatch.setattr(pivot_search.ApproximateMetricSearch, "max_scanned", 300)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(N_ROWS, 100)) * rng.lognormal(size=(N_ROWS, 1))
    compute_table, sizes = pivot_search.ApproximateMetricSearch._compute_table, []

    def count_entries(search, queries, query_rows, rows):
        sizes.append(len(query_rows) * len(rows))
        return compute_table(search, queries, query_rows, rows)

    monkeypatch.setattr(pivot_search.ApproximateMetricSearch, "_compute_table", count_entries)
    index = build_index(Points.of(X, "minkowski"))
    result = index.query(Points(X, index.frame), 3)
    assert np.array_equal(result.indices[:, 0], np.arange(N_ROWS))
    assert 0 < sum(sizes) < N_ROWS**2 / 3


@pytest.mark.parametrize("metric", ["manhattan", "euclidean"])
def test_duplicate_and_empty_rows_get_distinct_neighbors_at_distance_zero(metric):
    X = sparse.csr_array(np.eye(3)[np.arange(N_ROWS) % 3] * [0, 1, 2])
    result = build_index(Points.of(X, metric)).neighbors(6)
    assert not result.distances.any()
    assert (result.indices != np.arange(N_ROWS)[:, None]).all()
    assert (np.diff(result.indices, axis=1) > 0).all()


def test_more_neighbors_than_the_lists_hold_are_found():
    X = generate_sheets()[:1100]
    result = build_index(Points.of(X, "manhattan")).query(Points.of(X[:3], "manhattan"), 1100)
    assert (np.sort(result.indices, axis=1) == np.arange(1100)).all()


def test_undefined_distances_raise_an_error_that_names_the_row():
    X = generate_sheets()
    X[1234] = 1
    with pytest.raises(ValueError, match="row 1234"):
        build_index(Points.of(X, "correlation")).neighbors(5)


@pytest.mark.parametrize("metric", ["cosine", "manhattan"])
def test_fit_finds_the_clusters_and_predicts_alike_after_pickling(metric):
    if metric == "cosine":
        X, y = generate_topic_text(N_ROWS + 200, 4)
    else:
        X, y = generate_curved_sheets(N_ROWS + 200, 16, 4)
    model = SpectralClustering(4, metric=metric).fit(X[:N_ROWS])
    assert "cells" in model.report_.search
    assert adjusted_rand_score(y[:N_ROWS], model.labels_) > 0.95
    loaded = pickle.loads(pickle.dumps(model))
    assert np.array_equal(loaded.predict_proba(X[N_ROWS:]), model.predict_proba(X[N_ROWS:]))
    assert adjusted_rand_score(y[N_ROWS:], loaded.predict(X[N_ROWS:])) > 0.95
