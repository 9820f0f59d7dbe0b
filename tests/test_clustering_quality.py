"""Default settings find the groups that generated the data, on inputs where the textbook fails."""

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits, make_moons
from sklearn.neighbors import kneighbors_graph, radius_neighbors_graph

from eigencut import SpectralClustering
from tests.shapes import compute_fit_ari, generate_blobs, generate_planted_partition


def test_moons_are_separated_despite_a_low_frequency_mode_along_one():
    assert compute_fit_ari(*make_moons(60_000, noise=0.1, random_state=0)) > 0.99


@pytest.mark.parametrize("n", [10_000, 100_000])
def test_a_moon_with_one_point_in_a_hundred_is_found(n):
    assert compute_fit_ari(*make_moons((n - n // 100, n // 100), noise=0.06, random_state=2)) > 0.95


def test_a_small_moon_is_found_where_no_leading_eigenvector_shows_it():
    assert compute_fit_ari(*make_moons((990_000, 10_000), noise=0.07, random_state=0)) > 0.99


def test_a_low_density_cut_is_preferred_to_a_shorter_dense_cut():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=4000)
    assert compute_fit_ari(np.c_[rng.uniform(0, 12, 4000), y + rng.normal(0, 0.14, 4000)], y) > 0.98


def test_sparse_spirals_stay_apart():
    y, turn = np.arange(330) % 3, np.sqrt(np.linspace(1, 45, 330))
    angle = turn + 2 * np.pi * y / 3
    assert compute_fit_ari(turn[:, None] * np.c_[np.cos(angle), np.sin(angle)], y) == 1


def test_many_clusters():
    centers = 7 * np.mgrid[:9, :9].reshape(2, -1).T
    assert compute_fit_ari(*generate_blobs(100, centers)) > 0.99


def test_handwritten_digits():
    assert compute_fit_ari(*load_digits(return_X_y=True)) > 0.82


@pytest.mark.parametrize("n_outliers", [3, 15, 60])
def test_scattered_outliers_do_not_outrank_touching_blobs(n_outliers):
    X, y = generate_blobs(300, [[0, 0], [5, 0], [3, 9]])
    outliers = np.random.default_rng(1).uniform(-50, 50, (n_outliers, 2))
    assert compute_fit_ari(np.r_[X, outliers], y) > 0.93


def test_components_are_grouped_by_distance_not_size():
    centers = [[0, 0], [20, 0], [40, 0], [300, 0], [320, 0], [0, 400]]
    X, y = generate_blobs([200, 200, 200, 60, 60, 100], centers)
    groups = np.array([0, 0, 0, 1, 1, 2])[y]
    assert (
        compute_fit_ari(X, groups)
        == compute_fit_ari(cdist(X, X), groups, metric="precomputed")
        == 1
    )


@pytest.mark.parametrize("seed", range(4))
def test_small_components_are_merged_so_that_touching_clusters_are_split(seed):
    centers = [[0, 0], [6.5, 0], [13, 0], [19.5, 0], [0, 30], [20, -30]]
    X, y = generate_blobs([400, 400, 400, 400, 20, 20], centers, seed=seed)
    assert compute_fit_ari(X, np.array([0, 1, 2, 3, 0, 3])[y], n_clusters=4) > 0.95


def test_groups_of_near_duplicates_count_as_single_points():
    X, y = make_moons(200, noise=0.04, random_state=0)
    jitter = np.random.default_rng(0).normal(0, 1e-6, (6000, 2))
    assert compute_fit_ari(np.repeat(X, 30, axis=0) + jitter, np.repeat(y, 30)) == 1


def test_one_row_repeated_beyond_all_others_hides_no_cluster():
    X, y = generate_blobs(100)
    assert compute_fit_ari(np.r_[X, np.zeros((50_000, 2))], y) == 1


@pytest.mark.parametrize("factor", [1e-200, 3.7, 1e200])
def test_unit_and_offset_do_not_matter(factor):
    X, y = make_moons(500, noise=0.06, random_state=0)
    assert compute_fit_ari(factor * (X + 1e6), y) == 1


@pytest.mark.parametrize("sizes", [[3000] * 3, [2000, 500, 200], [300] * 20])
def test_communities_of_a_well_mixed_graph(sizes):
    assert compute_fit_ari(*generate_planted_partition(sizes, 5, 2), affinity="precomputed") > 0.95


def test_low_degree_nodes_and_small_components_do_not_become_communities():
    graph, y = generate_planted_partition([300, 300], 6, 1)
    paths = sparse.block_diag([sparse.eye_array(7, k=1)] * 30)
    whole = sparse.block_diag([graph, paths], format="lil")
    whole[np.arange(15) * 40, 600 + np.arange(15) * 7] = 1
    assert compute_fit_ari(whole, y, affinity="precomputed") > 0.95


def test_every_form_of_a_neighbor_graph():
    X, y = make_moons(1500, noise=0.07, random_state=0)
    directed = kneighbors_graph(X, 15)
    for affinity in (directed, directed.minimum(directed.T), radius_neighbors_graph(X, 0.12)):
        assert compute_fit_ari(affinity, y, affinity="precomputed") > 0.98
    for include_self in (False, True):
        distances = kneighbors_graph(X, 15, mode="distance", include_self=include_self)
        assert compute_fit_ari(distances, y, metric="precomputed") > 0.98


def test_sparse_text_with_empty_documents():
    y = np.arange(400) % 4
    counts = np.random.default_rng(0).poisson(
        np.where(np.arange(800) // 200 == y[:, None], 0.1, 0.01)
    )
    assert (
        compute_fit_ari(sparse.csr_array(np.r_[counts, np.zeros((30, 800))]), y, metric="cosine")
        > 0.98
    )


@pytest.mark.parametrize("n_features", [2, 20])
@pytest.mark.parametrize("n_outliers", [4, 40])
def test_outliers_get_minus_one_when_asked(n_features, n_outliers):
    X, _ = generate_blobs(300, 12 * np.eye(3, n_features))
    directions = np.random.default_rng(1).normal(size=(n_outliers, n_features))
    outliers = 100 * directions / np.linalg.norm(directions, axis=1, keepdims=True)
    labels = SpectralClustering(3, label_outliers=True).fit_predict(np.r_[X, outliers])
    assert (labels[900:] == -1).all()
    assert (labels[:900] == -1).mean() < 0.02


def test_min_cluster_size_defines_undersized_components():
    X, y = generate_blobs([300, 300, 25], [[0, 0], [9, 0], [0, 40]])
    assert SpectralClustering().fit(X).n_clusters_ == 3
    model = SpectralClustering(min_cluster_size=30, label_outliers=True).fit(X)
    assert model.n_clusters_ == 2
    assert (model.labels_[y == 2] == -1).all()
