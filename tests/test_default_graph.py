"""The default graph under noise features, rounding, near-duplicates and thin curves."""

import pickle

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
from scipy.spatial.distance import pdist
from sklearn.datasets import load_digits, make_blobs, make_moons
from sklearn.metrics import adjusted_rand_score

from eigencut import SpectralClustering
from eigencut.affinity.default import DefaultGraph
from eigencut.affinity.denoising import fit_signal_projection
from eigencut.affinity.neighbor_gaps import count_inner_neighbors
from eigencut.affinity.noise_model import find_bulk
from eigencut.affinity.reduction import BuildConfig
from eigencut.input.near_duplicates import find_near_duplicates
from eigencut.input.points import Points
from eigencut.kernels.backend import to_host
from eigencut.kernels.threads import use_threads


def generate_mixture(n_features, deviations=(1, 1, 1), separation=7, size=300, seed=0):
    """Return Gaussians at the vertices of a simplex, which is the same for every `seed`."""
    y = np.repeat(np.arange(len(deviations)), size)
    basis = np.linalg.qr(np.random.default_rng(0).normal(size=(n_features, len(deviations))))[0]
    noise = np.random.default_rng([1, seed]).normal(size=(len(y), n_features))
    return separation / np.sqrt(2) * basis.T[y] + np.array(deviations)[y, None] * noise, y


def generate_wide_mixture(seed=0):
    return generate_mixture(200, (0.8, 1, 1.2), seed=seed)


def generate_variance_classes(seed=0):
    return generate_mixture(100, (1, 2, 4), separation=0, seed=seed)


def generate_unequal_columns(seed=0):
    X, y = generate_mixture(300, seed=seed)
    return X * np.linspace(0.3, 1.5, 300), y


def generate_standardized_moons(seed=0):
    X, y = make_moons(1500, noise=0.05, random_state=seed)
    return np.c_[X / X.std(axis=0), np.random.default_rng(seed).normal(size=(len(y), 60))], y


def generate_binary_rows(seed=0):
    y = np.repeat([0, 1], 400)
    return np.random.default_rng(seed).random((len(y), 500)) < np.array([0.1, 0.24])[y, None], y


def generate_rounded_column(seed=0):
    X, y = generate_mixture(3, size=1500, seed=seed)
    return np.c_[X[:, 0].round(), X[:, 1].round(), X[:, 2]], y


def generate_log_counts(seed=0):
    y, rng = np.repeat([0, 1], 1000), np.random.default_rng(seed)
    return np.c_[5 * np.log1p(rng.poisson(3, len(y))), rng.normal(12 * y)], y


def generate_grid(seed=0):
    X, y = make_moons(8000, noise=0.07, random_state=seed)
    return (X / 0.09).round(), y


def generate_near_duplicates(seed=0):
    X, y = generate_mixture(5, size=80, seed=seed)
    X, y = np.repeat(X, 50, axis=0), np.repeat(y, 50)
    return X + 1e-5 * np.random.default_rng(seed).normal(size=X.shape), y


def generate_small_clusters(seed=0):
    centers = np.random.default_rng(0).uniform(-10, 10, (40, 16))
    return make_blobs(800, centers=centers, cluster_std=0.3, random_state=seed)


GENERATORS = [
    generate_wide_mixture,
    generate_variance_classes,
    generate_unequal_columns,
    generate_standardized_moons,
    generate_binary_rows,
    generate_rounded_column,
    generate_log_counts,
    generate_grid,
    generate_near_duplicates,
    generate_small_clusters,
]


def build_reduction(X, n_clusters=None):
    return DefaultGraph().build_graph(X, None, BuildConfig(n_clusters=n_clusters))


def count_components(X):
    return connected_components(build_reduction(X).graph.to_matrix())[0]


def fit_projection(X):
    return fit_signal_projection(Points.of(X), np.random.default_rng(0))


@pytest.mark.parametrize("generate", GENERATORS)
def test_clusters_are_found_and_new_rows_follow_them(generate, device):
    (X, y), (new_X, new_y) = generate(), generate(seed=1)
    model = SpectralClustering().fit(device.put(X))
    labels = to_host(model.labels_)
    assert model.n_clusters_ == y.max() + 1
    assert adjusted_rand_score(y, labels) > 0.95
    assert np.array_equal(to_host(model.predict(device.put(X[::7]))), labels[::7])
    predicted = to_host(model.predict(device.put(new_X[::7])))
    assert adjusted_rand_score(np.r_[y[::7], new_y[::7]], np.r_[labels[::7], predicted]) > 0.93


@pytest.mark.parametrize("generate", GENERATORS)
def test_row_order_and_unit_change_few_labels(generate):
    X, y = generate()
    order = np.random.default_rng(0).permutation(len(y))
    model = SpectralClustering(y.max() + 1)
    labels = model.fit_predict(X)
    assert adjusted_rand_score(labels[order], model.fit_predict(1e3 * X[order] + 7)) > 0.97


@pytest.mark.parametrize("generate", [generate_wide_mixture, generate_rounded_column])
def test_saved_model_keeps_the_transform(generate):
    X, new_X = generate()[0], generate(seed=1)[0]
    model = SpectralClustering(3).fit(np.vstack([X, X[:50]]))
    assert np.array_equal(model.labels_[:50], model.labels_[-50:])
    loaded = pickle.loads(pickle.dumps(model))
    assert np.array_equal(loaded.predict(new_X), model.predict(new_X))
    assert np.array_equal(loaded.transform(new_X), model.transform(new_X))
    assert np.array_equal(loaded.recut(2).labels_, model.recut(2).labels_)
    assert np.array_equal(loaded.exemplars_, model.exemplars_)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_sparse_rows_are_projected_like_dense_rows(metric):
    X, y = generate_binary_rows()
    model = SpectralClustering(2, metric=metric).fit(sparse.csr_array(X))
    assert adjusted_rand_score(y, model.labels_) > 0.95
    assert np.array_equal(model.predict(X), model.labels_)


@pytest.mark.parametrize("shape", [(400, 20), (400, 200), (60, 600)])
def test_noise_edge_has_its_nominal_false_positive_rate(shape):
    rng = np.random.default_rng(0)
    spectra = (np.linalg.svdvals(rng.normal(size=shape)) ** 2 for _ in range(60))
    with use_threads():  # On busy cores, BLAS threads make small decompositions very slow.
        assert sum(find_bulk(values, shape).start > 0 for values in spectra) <= 3


def test_projection_spans_the_centers_and_keeps_their_distances():
    X, y = generate_mixture(100, separation=20)
    X *= np.linspace(0.5, 1.5, 100)
    projection = fit_projection(X)
    centers = np.array([X[y == label].mean(axis=0) for label in range(3)])
    distances = pdist(projection.project_rows(centers)) * projection.frame.scale
    assert distances == pytest.approx(pdist(centers), rel=0.02)
    assert np.array_equal(projection.project_rows(X[5:6]), projection.project_rows(X)[5:6])


def test_projection_keeps_rare_clusters_apart():
    X = generate_mixture(60, (1, 1), size=3000)[0]
    centers = 12 * np.eye(60)[:2]
    X[:16] = np.repeat(centers, 8, axis=0) + np.random.default_rng(1).normal(size=(16, 60))
    projection = fit_projection(X)
    distance = pdist(projection.project_rows(centers))[0] * projection.frame.scale
    assert distance > 0.7 * pdist(centers)[0]


@pytest.mark.parametrize("seed", range(3))
def test_frequent_and_rare_words_are_no_signal_axes(seed):
    rng = np.random.default_rng(seed)
    rates = np.arange(3.0, 403) ** -0.7 * rng.lognormal(0, 0.8, (3, 400))
    rates *= 40 / rates.sum(axis=1, keepdims=True)
    X = rng.poisson(np.repeat(rates, 400, axis=0)) > 0
    assert len(fit_projection(X).basis) == 2


def test_rows_are_not_projected_unless_the_rest_is_noise():
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(4000, 40))
    # The centers of many small clusters have a flat spectrum too.
    clusters = np.repeat(noise[:1000], 4, axis=0) + 0.1 * noise
    clusters[:, 0] *= 3
    for X in noise, clusters, load_digits().data:
        assert fit_projection(X) is None


@pytest.mark.parametrize("n_features", [1, 2, 300])
@pytest.mark.parametrize("jitter", [1e-5, 1e-6])
def test_near_duplicates_merge_like_exact_ones(n_features, jitter):
    rng = np.random.default_rng(0)
    groups = rng.integers(100, size=2000)
    distinct = rng.normal(size=(100, n_features)) + np.arange(100)[:, None] * (n_features == 1) * 9
    X = distinct[groups] + jitter * rng.normal(size=(len(groups), n_features))
    assert adjusted_rand_score(groups, find_near_duplicates(Points.of(X), rng).inverse) == 1


def test_dense_curves_and_tight_clusters_are_no_near_duplicates():
    rng = np.random.default_rng(0)
    tight = np.repeat(rng.normal(size=(50, 4)), 20, axis=0) + 1e-3 * rng.normal(size=(1000, 4))
    for X in rng.random((200_000, 1)), tight:
        assert find_near_duplicates(Points.of(X), rng) is None


def test_dithering_joins_rounding_levels_but_not_categories_or_gaps():
    rng = np.random.default_rng(0)
    continuous = rng.random(3000)
    rounded = rng.binomial(4, 0.5, 3000) + 0.0
    assert count_components(np.c_[continuous, rounded]) == 1
    assert count_components(np.c_[continuous, rounded + 7 * rng.integers(2, size=3000)]) == 2
    assert count_components(np.c_[continuous, rng.integers(5, size=3000)]) == 5


def test_random_gaps_do_not_disconnect_a_long_curve():
    angles = np.random.default_rng(0).uniform(0, 2 * np.pi, 60_000)
    assert count_components(np.c_[np.cos(angles), np.sin(angles)]) == 1


def test_clusters_smaller_than_the_neighbor_list_have_almost_no_cut():
    X, y = make_blobs(800, 16, centers=60, random_state=0)
    reduction = build_reduction(X)
    labels = np.empty_like(y)
    labels[reduction.node_of_row] = y
    edges = reduction.graph.to_matrix().tocoo()
    assert edges.data[labels[edges.row] != labels[edges.col]].sum() < 1e-3 * edges.data.sum()


def test_dimension_is_measured_inside_small_clusters():
    assert build_reduction(make_blobs(800, 16, centers=100, random_state=0)[0]).dimension > 3


@pytest.mark.parametrize("n_features", [1, 2, 20])
def test_uniform_points_have_no_neighbor_gaps(n_features):
    X = np.random.default_rng(0).random((1500, n_features))
    assert count_inner_neighbors(KDTree(X).query(X, 21)[0][:, 1:]) is None


def test_report_names_the_applied_steps():
    assert "near-duplicates" in build_reduction(generate_near_duplicates()[0]).summary.graph
    assert "2 signal axes" in build_reduction(generate_wide_mixture()[0]).summary.graph
    assert "dithered" in build_reduction(generate_log_counts()[0]).summary.graph
    assert "," not in build_reduction(generate_mixture(5)[0]).summary.graph


def test_graph_does_not_depend_on_n_clusters():
    X = generate_mixture(5, size=60)[0]
    first, second = (build_reduction(X, count).graph.to_matrix() for count in (None, 30))
    assert (first != second).nnz == 0
