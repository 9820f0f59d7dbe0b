import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans

from eigencut.kernels.backend import to_host
from eigencut.kernels.threads import use_threads
from eigencut.utils.kmeans import find_nearest_centers, run_kmeans, run_lloyd, seed_centers


def generate_blobs(n_points, n_blobs, spread=0.02, n_features=8):
    rng = np.random.default_rng(0)
    labels = np.arange(n_points) % n_blobs
    noise = rng.normal(scale=spread, size=(n_points, n_features))
    return (rng.normal(size=(n_blobs, n_features))[labels] + noise).astype(np.float32), labels


@pytest.mark.parametrize(("n_points", "n_blobs"), [(300, 12), (3000, 40)])
def test_separate_blobs_are_recovered(device, n_points, n_blobs):
    X, truth = generate_blobs(n_points, n_blobs)
    labels = to_host(run_kmeans(device.put(X), n_blobs, rng=np.random.default_rng(0)).labels)
    assert len(set(labels)) == len(set(zip(labels, truth, strict=True))) == n_blobs


def test_weighted_lloyd_reaches_the_fixed_point_of_scikit_learn(device):
    rng = np.random.default_rng(1)
    X, weights = rng.normal(size=(400, 3)), rng.uniform(0.1, 5, 400)
    reference = KMeans(6, init=X[:6], n_init=1, tol=0).fit(X, sample_weight=weights)
    result = run_lloyd(device.put(X), device.put(X[:6]), device.put(weights), tolerance=0)
    np.testing.assert_array_equal(to_host(result.labels), reference.labels_)
    np.testing.assert_allclose(to_host(result.centers), reference.cluster_centers_, atol=1e-9)
    assert result.inertia == pytest.approx(reference.inertia_)


def test_inertia_is_as_low_as_that_of_scikit_learn():
    X, _ = generate_blobs(4000, 150, spread=0.2)
    actual = run_kmeans(X, 150, rng=np.random.default_rng(0), n_init=3).inertia
    assert actual < 1.1 * KMeans(150, n_init=3, random_state=0).fit(X).inertia_


def test_empty_clusters_are_refilled(device):
    X, _ = generate_blobs(200, 4)
    centers = np.vstack([X[:1], np.full((3, 8), 50, np.float32)])
    assert len(set(to_host(run_lloyd(device.put(X), device.put(centers)).labels))) == 4


@pytest.mark.parametrize("n_points", [40, 700])
@pytest.mark.parametrize("n_distinct", [1, 7, 700])
def test_seeds_are_different_rows_even_when_all_are_needed(device, n_points, n_distinct):
    X, _ = generate_blobs(n_points, n_distinct, spread=0)
    seeds = to_host(seed_centers(device.put(X), n_points, np.random.default_rng(0)))
    assert sorted(seeds) == list(range(n_points))


def test_seeding_finds_a_small_far_group_and_ignores_zero_weight_rows(device):
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(20_000, 2)), np.ones(20_000)
    X[100:103] += 1000
    X[200:203] -= 1000
    weights[200:203] = 0
    seeds = set(to_host(seed_centers(device.put(X), 12, rng, device.put(weights))))
    assert seeds & {100, 101, 102}
    assert not seeds & {200, 201, 202}


def test_seeding_never_synchronizes(fake_gpu):
    X = fake_gpu.put(generate_blobs(2000, 10)[0])
    before = fake_gpu.counts.synchronizations
    seed_centers(X, 300, np.random.default_rng(0))
    assert fake_gpu.counts.synchronizations == before


def test_nearest_center_agrees_with_all_distances(device):
    X = np.random.default_rng(0).normal(size=(3000, 5))
    labels = find_nearest_centers(device.put(X), device.put(X[:200]))
    np.testing.assert_array_equal(to_host(labels), cdist(X, X[:200]).argmin(axis=1))


def test_the_number_of_threads_does_not_change_the_result():
    X, centers = generate_blobs(20_000, 30, spread=1)[0], []
    for n_jobs in (1, 2):
        with use_threads(n_jobs):
            centers.append(
                run_kmeans(X, 60, rng=np.random.default_rng(0), max_iterations=5).centers
            )
    np.testing.assert_array_equal(*centers)


def test_more_centers_than_points_raise():
    with pytest.raises(ValueError, match="the 4 points, got 5"):
        run_kmeans(np.eye(4), 5, rng=np.random.default_rng(0))
