import numpy as np
import pytest
from sklearn.cluster import k_means
from sklearn.cluster._spectral import cluster_qr, discretize
from sklearn.datasets import make_blobs
from sklearn.manifold import spectral_embedding
from sklearn.metrics import adjusted_rand_score
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import normalize

from eigencut.kernels.backend import CPU, to_host
from eigencut.partition.classic import CLASSIC_ASSIGNERS, assign_labels

REFERENCES = {
    "njw": lambda rows: k_means(normalize(rows), rows.shape[1], n_init=10, random_state=0)[1],
    "kmeans": lambda rows: k_means(rows, rows.shape[1], n_init=10, random_state=0)[1],
    "discretize": lambda rows: discretize(rows, random_state=0),
    "cluster_qr": cluster_qr,
}
every_assigner = pytest.mark.parametrize("name", CLASSIC_ASSIGNERS)


def run_assigner(device, name, rows, n_clusters, **options):
    rng = np.random.default_rng(0)
    return to_host(assign_labels(name, device.put(rows), n_clusters, rng=rng, **options))


@every_assigner
def test_clear_data_gets_the_partition_of_scikit_learn(device, name):
    centers = [[0, 0], [6, 0], [0, 6], [6, 6], [12, 3]]
    X, _ = make_blobs([40, 60, 80, 100, 120], centers=centers, random_state=0)
    rows = spectral_embedding(rbf_kernel(X, gamma=0.5), n_components=5, drop_first=False)
    original = rows.copy()
    labels = run_assigner(device, name, rows, 5)
    assert labels.dtype == np.int32
    assert adjusted_rand_score(labels, REFERENCES[name](rows)) == 1
    np.testing.assert_array_equal(rows, original)


@pytest.mark.parametrize("n_rows", [12_000, 30_000])
def test_restarts_on_a_sample_reach_the_inertia_of_restarts_on_all_rows(n_rows):
    rows = make_blobs(n_rows, centers=30, random_state=0)[0]
    labels = run_assigner(CPU, "kmeans", rows, 12)
    inertia = sum(
        rows[labels == label].var(axis=0) @ [count, count]
        for label, count in enumerate(np.bincount(labels))
    )
    assert inertia < 1.03 * k_means(rows, 12, n_init=10, random_state=0)[2]


@every_assigner
def test_sampling_finds_a_cluster_of_three_rows_in_a_hundred_thousand(device, name):
    rng, sizes = np.random.default_rng(0), np.array([60_000, 3, 39_000, 997])
    truth = rng.permutation(np.repeat(np.arange(4), sizes))
    rows = (np.eye(4)[truth] + rng.normal(0, 1e-4, (len(truth), 4))) / np.sqrt(sizes[truth, None])
    rotation = np.linalg.qr(rng.normal(size=(4, 4)))[0]
    assert adjusted_rand_score(run_assigner(device, name, rows @ rotation, 4), truth) == 1


@every_assigner
@pytest.mark.parametrize(
    "rows",
    [np.zeros((9, 4)), np.ones((9, 4)), np.eye(9, 2), np.eye(4), np.eye(2, 6).repeat(5, axis=0)],
    ids=["zero", "identical", "narrow", "one_each", "two_distinct"],
)
def test_no_cluster_is_empty(device, name, rows):
    assert set(run_assigner(device, name, rows, 4)) == {0, 1, 2, 3}


@every_assigner
@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_the_scale_of_the_embedding_does_not_matter(name, scale):
    truth = np.arange(30) % 3
    assert adjusted_rand_score(run_assigner(CPU, name, scale * np.eye(3)[truth], 3), truth) == 1


def test_a_weight_counts_as_that_many_rows(device):
    rows, counts = np.array([[0.0], [1.0], [2.5]]), np.array([50, 50, 1])
    plain = run_assigner(device, "kmeans", rows, 2)
    weighted = run_assigner(device, "kmeans", rows, 2, weights=device.put(counts))
    assert plain[0] == plain[1] != plain[2]
    assert weighted[0] != weighted[1] == weighted[2]


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="cluster_qr"):
        run_assigner(CPU, "qr", np.eye(3), 2)
    with pytest.raises(ValueError, match="NaN"):
        run_assigner(CPU, "njw", np.full((3, 2), np.nan), 2)
