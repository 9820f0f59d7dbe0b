"""What a fitted model can do, by every method and on both devices."""

import pickle

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import make_blobs
from sklearn.exceptions import NotFittedError
from sklearn.metrics import adjusted_rand_score, pairwise_distances, roc_auc_score
from sklearn.metrics.cluster import contingency_matrix
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.neighbors import KNeighborsClassifier

from eigencut import SpectralClustering, SpectralEmbedding
from eigencut.kernels.backend import get_device, to_host

CENTERS = np.array([[0, 0], [5, 0], [30, 0], [0, 40]])  # The first two are a pair.
X, TRUTH = make_blobs([180, 150, 120, 90], centers=CENTERS, cluster_std=0.6, random_state=0)
NEW, NEW_TRUTH = make_blobs(100, centers=CENTERS, cluster_std=0.6, random_state=1)
LAZY_ATTRIBUTES = ["affinity_matrix_", "embedding_", "eigenvalues_", "probabilities_", "exemplars_"]
METHODS = {
    "sparse": {},
    "dense": {"method": "dense", "gamma": 0.5},
    "nystrom": {"method": "nystrom", "gamma": 0.5, "n_landmarks": 120},
    "anchor": {"method": "anchor", "n_landmarks": 60},
}


@pytest.fixture(params=METHODS)
def options(request):
    return METHODS[request.param]


@pytest.fixture
def model(options, device):
    return SpectralClustering(4, **options).fit(device.put(X))


def test_predict_assigns_new_rows_to_their_cluster(model, device):
    assert np.array_equal(to_host(model.labels_), TRUTH)
    assert get_device(model.predict(device.put(NEW))) is device
    assert np.array_equal(model.predict(NEW), NEW_TRUTH)


def test_new_rows_may_be_sparse_where_the_fitted_ones_were_dense():
    model = SpectralClustering(4).fit(X + 50)
    assert np.array_equal(model.predict(sparse.csr_array(NEW + 50)), NEW_TRUTH)


def test_transform_extends_the_embedding(model):
    embedding = to_host(model.embedding_)
    np.testing.assert_allclose(model.transform(X), embedding, atol=1e-5)
    nearest = KNeighborsClassifier(1).fit(embedding, TRUTH)
    assert np.array_equal(nearest.predict(model.transform(NEW)), NEW_TRUTH)


def test_the_embedding_estimator_transforms_new_rows(options, device):
    model = SpectralEmbedding(3, **options).fit(device.put(X))
    embedding = to_host(model.embedding_)
    np.testing.assert_allclose(model.transform(X), embedding, atol=1e-5)
    nearest = KNeighborsClassifier(1).fit(embedding, TRUTH)
    assert np.array_equal(nearest.predict(model.transform(NEW)), NEW_TRUTH)


def test_recut_merges_nearest_clusters_without_modifying_the_model(model):
    assert model.embedding_.shape == (len(X), 4)
    three = model.recut(3)
    assert np.array_equal(to_host(three.labels_), np.maximum(TRUTH - 1, 0))
    assert np.array_equal(three.predict(NEW), np.maximum(NEW_TRUTH - 1, 0))
    assert (three.n_clusters, three.embedding_.shape[1]) == (3, 3)
    assert (model.n_clusters, model.n_clusters_, int(model.labels_.max())) == (4, 4, 3)


def test_split_divides_one_cluster_and_keeps_the_rest(model):
    split, renumbered = model.recut(3).split(0), np.array([0, 3, 1, 2])
    assert np.array_equal(to_host(split.labels_), renumbered[TRUTH])
    assert np.array_equal(split.predict(NEW), renumbered[NEW_TRUTH])
    assert split.n_clusters_ == len(split.exemplars_) == 4


def test_split_raises_for_invalid_requests():
    copies = np.repeat([[0.0], [1.0]], 20, axis=0)
    for options in ({}, {"affinity": "rbf"}):
        model = SpectralClustering(2, **options).fit(copies)
        with pytest.raises(ValueError, match="distinct rows"):
            model.split(0)
    with pytest.raises(ValueError, match="from 0 to 1"):
        model.split(2)


def test_probabilities_decrease_near_a_boundary(options, device):
    rows = make_blobs(600, centers=[[-2, 0], [2, 0]], cluster_std=0.8, random_state=0)[0]
    model = SpectralClustering(2, **options).fit(device.put(rows))
    strengths, labels = to_host(model.probabilities_), to_host(model.labels_)
    assert strengths.shape == (600,)
    assert strengths.min() >= 0
    assert [strengths[labels == label].max() for label in (0, 1)] == [1, 1]
    in_core = np.hypot(np.abs(rows[:, 0]) - 2, rows[:, 1]) < 0.7
    assert strengths[np.abs(rows[:, 0]) < 0.4].mean() < 0.8 * strengths[in_core].mean()


def test_probabilities_rank_misclustered_rows_low():
    rows, truth = make_blobs(1500, centers=3.2 * np.eye(5), random_state=0)
    model = SpectralClustering(5).fit(rows)
    is_correct = contingency_matrix(model.labels_, truth).argmax(axis=1)[model.labels_] == truth
    assert roc_auc_score(is_correct, model.probabilities_) > 0.85


def test_undersized_components_have_low_probability_and_outliers_zero():
    dense_group = np.random.default_rng(0).normal(200, 0.01, (30, 2))
    rows = np.vstack([make_blobs(2000, centers=CENTERS[2:], random_state=0)[0], dense_group])
    joined = SpectralClustering(2, min_cluster_size=50).fit(rows)
    assert 0 < joined.probabilities_[-30:].max() < 0.35
    with_outliers = joined.set_params(label_outliers=True).fit(rows)
    assert (with_outliers.labels_[-30:] == -1).all()
    assert np.array_equal(with_outliers.probabilities_ == 0, with_outliers.labels_ == -1)


@pytest.mark.parametrize(("n_features", "options"), [(20, {}), *((2, o) for o in METHODS.values())])
def test_a_distant_small_group_has_low_probability(n_features, options):
    rows = make_blobs(90, centers=10 * np.eye(3, n_features), random_state=0)[0]
    dense_group = np.random.default_rng(0).normal(60, 0.1, (3, n_features))
    model = SpectralClustering(3, **options | {"n_landmarks": None}).fit(
        np.vstack([rows, dense_group])
    )
    assert model.probabilities_[-3:].max() < 0.2 < np.median(model.probabilities_)


def test_an_undersized_component_has_high_probability_after_split():
    dense_group = np.random.default_rng(0).normal(200, 1, (30, 2))
    rows = np.vstack([make_blobs(600, centers=CENTERS[2:], random_state=0)[0], dense_group])
    model = SpectralClustering(2).fit(rows)
    assert model.probabilities_[-30:].max() < 0.2
    assert np.median(model.split(model.labels_[-1]).probabilities_[-30:]) > 0.5


def test_exemplars_lie_near_the_centers(model):
    offsets = np.linalg.norm(X - CENTERS[TRUTH], axis=1)
    for label, rows in zip(range(4), model.exemplars_, strict=True):
        assert len(set(rows)) == 5
        assert (TRUTH[rows] == label).all()
        assert offsets[rows].mean() < 0.65 * offsets.mean()


def test_exemplars_of_a_graph_are_its_hubs():
    stars = np.zeros((20, 20))
    stars[3, :12] = stars[15, 12:] = stars[0, 19] = 1
    model = SpectralClustering(2, affinity="precomputed").fit(stars + stars.T)
    assert [rows[0] for rows in model.exemplars_] == [3, 15]


def test_pickle_round_trip_preserves_fitted_methods(model):
    copy = pickle.loads(pickle.dumps(model))
    assert np.array_equal(copy.predict(NEW), model.predict(NEW))
    assert np.array_equal(to_host(copy.recut(3).labels_), to_host(model.recut(3).labels_))
    assert np.array_equal(to_host(copy.probabilities_), to_host(model.probabilities_))
    np.testing.assert_allclose(copy.transform(NEW), model.transform(NEW), atol=1e-12)


def test_modifying_x_after_fit_does_not_change_predict(options):
    rows = X.copy()
    model = SpectralClustering(4, **options).fit(rows)
    rows[:] = 0
    assert np.array_equal(model.predict(NEW), NEW_TRUTH)


@pytest.mark.parametrize("method", ["anchor", "nystrom"])
def test_a_landmark_model_does_not_keep_the_rows(method):
    rows = make_blobs(5000, n_features=200, centers=3, random_state=0)[0]
    model = SpectralClustering(3, method=method, n_landmarks=50).fit(rows)
    assert len(pickle.dumps(model)) < rows.nbytes / 8


@pytest.mark.parametrize(
    ("argument", "between"), [("metric", pairwise_distances), ("affinity", rbf_kernel)]
)
def test_precomputed_models_predict_from_a_rectangle(argument, between):
    model = SpectralClustering(4, **{argument: "precomputed"}).fit(between(X))
    assert adjusted_rand_score(NEW_TRUTH, model.predict(between(NEW, X))) == 1
    assert model.transform(between(NEW, X)).shape == (len(NEW), 4)


def test_repr_and_dir_do_not_compute_lazy_attributes():
    model = SpectralClustering(4).fit(X)
    assert repr(model) in model._repr_html_()
    assert "labels_" in dir(model)
    assert not set(LAZY_ATTRIBUTES) & set(vars(model))


@pytest.mark.parametrize("name", LAZY_ATTRIBUTES)
def test_a_lazy_attribute_belongs_to_the_latest_fit(name):
    model = SpectralClustering(4)
    with pytest.raises(NotFittedError):
        getattr(model, name)
    before = getattr(model.fit(X), name)
    assert getattr(model, name) is before
    assert name in dir(model)
    after = getattr(model.set_params(n_clusters=2).fit(NEW), name)
    assert np.shape(after) != np.shape(before)


def test_a_model_of_sparse_rows_scales_dense_new_rows_alike():
    model = SpectralClustering(4).fit(sparse.csr_array(1000 * X))
    assert np.array_equal(model.predict(1000 * NEW), NEW_TRUTH)
