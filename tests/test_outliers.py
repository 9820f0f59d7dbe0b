"""Outlier scores, outlier labels and vote fractions."""

import pickle

import dask.array as da
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.metrics import roc_auc_score

from eigencut import KnnGraph, SpectralClustering
from tests.shapes import generate_blobs

CENTERS = np.array([[0, 0], [12, 0], [0, 12]])
FAR_ROWS = np.array([[30.0, 30.0], [-25.0, 3.0], [6.0, -28.0]])
X = np.vstack([generate_blobs(300, CENTERS)[0], FAR_ROWS])
NEW = np.vstack([CENTERS, [[-40.0, -40.0]]])
OPTIONS = [
    {},
    {"affinity": KnnGraph(5)},
    {"method": "dense"},
    {"method": "anchor", "n_landmarks": 100},
    {"method": "nystrom", "n_landmarks": 100},
]


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_labels_are_minus_one_exactly_where_the_score_reaches_one(options):
    model = SpectralClustering(3, label_outliers=True, **options).fit(X)
    for fitted in model, pickle.loads(pickle.dumps(model)):
        np.testing.assert_array_equal(fitted.labels_ == -1, fitted.outlier_scores_ >= 1)
        assert (fitted.labels_[-3:] == -1).all()
        assert (fitted.labels_[:-3] == -1).mean() < 0.03
        np.testing.assert_array_equal(fitted.predict(X), fitted.labels_)
        np.testing.assert_allclose(fitted.score_samples(X), -fitted.outlier_scores_, atol=1e-4)
        assert sorted(fitted.predict(NEW)) == [-1, 0, 1, 2]


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_scores_do_not_depend_on_label_outliers(options):
    plain = SpectralClustering(3, **options).fit(X)
    labeled = SpectralClustering(3, label_outliers=True, **options).fit(X)
    assert plain.predict(NEW).min() == 0
    loaded = pickle.loads(pickle.dumps(plain))
    np.testing.assert_allclose(loaded.outlier_scores_, labeled.outlier_scores_, atol=1e-9)


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_vote_fractions_sum_to_one_and_peak_at_the_nearest_cluster(options):
    rows = np.random.default_rng(0).uniform(-5, 17, (500, 2))
    model = SpectralClustering(3, label_outliers=True, **options).fit(X)
    fractions, labels = model.predict_proba(rows), model.predict(rows)
    np.testing.assert_allclose(fractions.sum(axis=1), 1)
    np.testing.assert_array_equal(fractions.argmax(axis=1)[labels >= 0], labels[labels >= 0])
    nearest_labels = model.predict(CENTERS)[cdist(rows, CENTERS).argmin(axis=1)]
    assert (fractions.argmax(axis=1) == nearest_labels)[labels < 0].mean() > 0.85


def test_vote_fractions_are_split_at_a_boundary():
    model = SpectralClustering(2).fit(generate_blobs(500, [[0, 0], [4, 0]])[0])
    x = np.linspace(-1, 5, 2000)
    confidences = model.predict_proba(np.c_[x, np.zeros(len(x))]).max(axis=1)
    assert confidences[abs(x - 2) < 1].min() < 0.6
    assert confidences[abs(x - 2) > 1.5].min() > 0.99


@pytest.mark.parametrize(("method", "noise"), [("auto", 0.8), ("auto", 1.0), ("anchor", 0.8)])
def test_unrelated_directions_are_outliers_in_many_dimensions(method, noise):
    rng = np.random.default_rng(3)
    topics = np.repeat(rng.normal(size=(8, 200)), 250, axis=0)
    rows = np.vstack([topics + noise * rng.normal(size=topics.shape), rng.normal(size=(30, 200))])
    options = {"method": method, "n_landmarks": 200} if method == "anchor" else {}
    model = SpectralClustering(8, metric="cosine", label_outliers=True, **options).fit(rows)
    assert roc_auc_score(np.arange(len(rows)) >= 2000, model.outlier_scores_) > 0.99
    assert (model.labels_[2000:] == -1).mean() > 0.9
    assert (model.labels_[:2000] == -1).mean() < 0.02
    assert (model.predict(rng.normal(size=(100, 200))) == -1).mean() > 0.9


@pytest.mark.parametrize("n_features", [2, 30])
def test_a_sparse_cluster_is_not_made_of_outliers(n_features):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(2300, n_features))
    rows[2000:] = 20 * rows[2000:] + 300
    labels = SpectralClustering(2, label_outliers=True).fit_predict(rows)
    assert max((labels[:2000] == -1).mean(), (labels[2000:] == -1).mean()) < 0.04


def test_uniform_background_is_labeled_around_clusters_of_unequal_density():
    rng = np.random.default_rng(0)
    squares = [rng.uniform(0, 1, (1000, 2)), rng.uniform(4, 6, (1000, 2))]
    labels = SpectralClustering(2, label_outliers=True).fit_predict(
        np.vstack([*squares, rng.uniform(-3, 9, (300, 2))])
    )
    assert (labels[2000:] == -1).mean() > 0.85
    assert (labels[:2000] == -1).mean() < 0.03


@pytest.mark.parametrize("seed", range(3))
def test_background_that_joins_one_sparse_cluster_is_labeled(seed):
    rng = np.random.default_rng(seed)
    sparse_square, dense_square = rng.uniform(-1.5, 1.5, (300, 2)), rng.uniform(4.5, 5, (4000, 2))
    labels = SpectralClustering(2, label_outliers=True).fit_predict(
        np.vstack([sparse_square, dense_square, rng.uniform(-5, 5, (300, 2))])
    )
    assert (labels[4300:] == -1).mean() > 0.8
    assert (labels[:4300] == -1).mean() < 0.03


def test_a_row_with_many_duplicates_scores_lower_than_a_single_row():
    rows = np.vstack([X[:-3], np.repeat([[-6.0, 0.0]], 40, axis=0), [[0.0, -6.0]]])
    scores = SpectralClustering(3).fit(rows).outlier_scores_
    assert scores[-2] < 1 <= scores[-1]


def test_weak_affinities_are_outliers_in_a_precomputed_graph():
    affinity = np.exp(-cdist(X[:-3], X[:-3], "sqeuclidean") / 8)
    model = SpectralClustering(3, affinity="precomputed", label_outliers=True).fit(affinity)
    labels = model.predict(np.exp(-cdist([*CENTERS, [-9, -9]], X[:-3], "sqeuclidean") / 8))
    assert sorted(labels[:3]) == [0, 1, 2]
    assert labels[3] == -1


def test_a_dask_fit_gives_lazy_scores_that_match_its_labels():
    rows = np.vstack([generate_blobs(2000, CENTERS)[0], FAR_ROWS])
    model = SpectralClustering(3, label_outliers=True, n_landmarks=100)
    model.fit(da.from_array(rows, chunks=(2500, 2)))
    labels, scores = da.compute(model.labels_, model.outlier_scores_)
    np.testing.assert_array_equal(labels == -1, scores >= 1)
    assert (labels[-3:] == -1).all()
    fractions = model.predict_proba(da.from_array(CENTERS * 1.0)).compute()
    assert sorted(fractions.argmax(axis=1)) == [0, 1, 2]


def test_splitting_a_cluster_keeps_the_outliers():
    model = SpectralClustering(3, label_outliers=True).fit(X)
    split = model.split(0, 2)
    np.testing.assert_array_equal(split.labels_ == -1, model.labels_ == -1)
    np.testing.assert_array_equal(split.predict(X), split.labels_)
