"""Both estimators keep scikit-learn's contract, and the meaning of its arguments."""

import inspect

import numpy as np
import pytest
from scipy import sparse
from sklearn import cluster, manifold
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score, silhouette_score
from sklearn.metrics.pairwise import kernel_metrics, rbf_kernel
from sklearn.neighbors import kneighbors_graph
from sklearn.utils import estimator_checks

import eigencut

X, TRUTH = make_blobs(90, centers=8 * np.eye(3) + 2, cluster_std=0.4, random_state=0)
GAUSSIAN_POINTS = np.random.default_rng(0).normal(size=(150, 2)) * [3, 1.3]
AFFINITIES = {
    **{name: X for name in kernel_metrics() if name != "additive_chi2"},  # That one is negative.
    "nearest_neighbors": X,
    "precomputed": rbf_kernel(X, gamma=0.1),
    "precomputed_nearest_neighbors": kneighbors_graph(X, 15, mode="distance", include_self=True),
    lambda a, b: np.exp(-np.abs(a - b).sum()): X,
}
ESTIMATORS = [eigencut.SpectralClustering(), eigencut.SpectralEmbedding()]

pytestmark = pytest.mark.filterwarnings("ignore:Graph is not fully connected")


def remove_self_loops(matrix):
    dense = matrix.toarray() if sparse.issparse(matrix) else matrix
    return dense - np.diag(np.diag(dense))


def assert_same_affinities(actual, reference):
    assert sparse.issparse(actual.affinity_matrix_) == sparse.issparse(reference.affinity_matrix_)
    expected = remove_self_loops(reference.affinity_matrix_)
    np.testing.assert_allclose(remove_self_loops(actual.affinity_matrix_), expected, 1e-5, 1e-30)


def list_inapplicable_checks(estimator):
    reason = "It takes anything with predict_proba for a classifier of 2 or 4 classes."
    names = ["check_estimator_sparse_array", "check_estimator_sparse_matrix"]
    return dict.fromkeys(names, reason) if hasattr(estimator, "predict_proba") else {}


@pytest.mark.parametrize("container", [sparse.csr_matrix, sparse.csr_array])
@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "bsr", "lil", "dok", "dia"])
@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
def test_every_sparse_format_is_fitted_and_predicted(container, layout):
    rows = container(X).asformat(layout)
    model = eigencut.SpectralClustering(3).fit(rows)
    assert adjusted_rand_score(TRUTH, model.predict(rows)) == 1
    np.testing.assert_array_equal(model.predict_proba(rows).argmax(axis=1), model.labels_)


@estimator_checks.parametrize_with_checks(
    [*ESTIMATORS, eigencut.SpectralClustering(2)], expected_failed_checks=list_inapplicable_checks
)
def test_estimator_passes_scikit_learns_check(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_dataframe_column_names_consistency,
        estimator_checks.check_get_feature_names_out_error,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
        estimator_checks.check_set_output_transform_pandas,
        estimator_checks.check_set_output_transform_polars,
    ],
)
def test_estimator_passes_scikit_learns_check_of_data_frames(estimator, check):
    check(type(estimator).__name__, estimator)


@pytest.mark.parametrize(
    ("module", "name"), [(cluster, "SpectralClustering"), (manifold, "SpectralEmbedding")]
)
def test_every_argument_of_scikit_learns_class_exists(module, name):
    actual, reference = (inspect.signature(getattr(m, name)).parameters for m in (eigencut, module))
    assert set(reference) <= set(actual)


@pytest.mark.parametrize("affinity", AFFINITIES)
@pytest.mark.parametrize("assign_labels", ["cut", "kmeans"])
def test_affinities_and_partition_equal_scikit_learns(affinity, assign_labels):
    options = {"affinity": affinity, "gamma": 0.02, "degree": 2, "coef0": 0.5, "random_state": 0}
    data = AFFINITIES[affinity]
    actual = eigencut.SpectralClustering(3, assign_labels=assign_labels, **options).fit(data)
    reference = cluster.SpectralClustering(3, **options).fit(data)
    assert_same_affinities(actual, reference)
    assert adjusted_rand_score(reference.labels_, actual.labels_) == 1


@pytest.mark.parametrize(
    ("options", "data"),
    [
        ({"affinity": "nearest_neighbors"}, GAUSSIAN_POINTS),
        ({"affinity": "nearest_neighbors", "n_neighbors": 7}, GAUSSIAN_POINTS),
        ({"affinity": "rbf", "gamma": 0.2}, GAUSSIAN_POINTS),
        ({"affinity": lambda rows: 40 * rbf_kernel(rows, gamma=0.2)}, GAUSSIAN_POINTS),
        ({"affinity": "precomputed"}, 1e-3 * rbf_kernel(GAUSSIAN_POINTS, gamma=0.2)),
        (
            {"affinity": "precomputed_nearest_neighbors", "n_neighbors": 8},
            kneighbors_graph(GAUSSIAN_POINTS, 12, mode="distance", include_self=True),
        ),
    ],
)
def test_embedding_equals_scikit_learns(options, data):
    actual = eigencut.SpectralEmbedding(3, **options).fit(data)
    reference = manifold.SpectralEmbedding(3, random_state=0, **options).fit(data)
    assert_same_affinities(actual, reference)
    scale = np.abs(reference.embedding_).max()
    np.testing.assert_allclose(actual.embedding_, reference.embedding_, atol=1e-4 * scale)


@pytest.mark.parametrize("norm_laplacian", [True, False])
@pytest.mark.parametrize("drop_first", [True, False])
def test_embedding_function_equals_scikit_learns(norm_laplacian, drop_first):
    affinity = 5 * rbf_kernel(GAUSSIAN_POINTS, gamma=0.2)
    options = {"norm_laplacian": norm_laplacian, "drop_first": drop_first, "random_state": 0}
    actual, reference = (m.spectral_embedding(affinity, **options) for m in (eigencut, manifold))
    np.testing.assert_allclose(actual, reference, atol=1e-4 * np.abs(reference).max())


@pytest.mark.parametrize("assign_labels", ["cut", "kmeans", "discretize", "cluster_qr"])
def test_clustering_function_finds_separate_groups(assign_labels):
    affinity = sparse.coo_matrix(rbf_kernel(X, gamma=0.1))
    labels = eigencut.spectral_clustering(affinity, n_clusters=3, assign_labels=assign_labels)
    assert adjusted_rand_score(TRUTH, labels) == 1


def test_embedding_of_components_tells_all_of_them_apart(device):
    model = eigencut.SpectralEmbedding(2, device=device.name).fit(X[10:])
    degrees = model.affinity_matrix_.sum(axis=1)
    np.testing.assert_allclose(degrees @ model.embedding_, 0, atol=1e-6)
    np.testing.assert_allclose(model.embedding_.T * degrees @ model.embedding_, np.eye(2), 0, 1e-6)
    assert silhouette_score(model.embedding_, TRUTH[10:]) > 0.7
