import networkx as nx
import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.csgraph import connected_components, laplacian
from sklearn.datasets import load_digits, make_blobs, make_circles, make_moons
from sklearn.exceptions import NotFittedError
from sklearn.metrics import adjusted_rand_score, pairwise_distances, silhouette_score
from sklearn.preprocessing import normalize

from eigencut import (
    KnnGraph,
    SpectralClustering,
    compare_n_clusters,
    diagnose,
    measure_stability,
    sweep_graphs,
)
from eigencut.diagnostics.contingency import ContingencyTable
from eigencut.diagnostics.stability import _add_noise
from eigencut.kernels.backend import to_host
from eigencut.neighbors import Index

CORNERS = [[0, 0], [7, 0], [3.5, 6]]
BLOBS, CLASSES = make_blobs(300, centers=CORNERS, random_state=0)
NETWORK = nx.planted_partition_graph(3, 50, 0.3, 0.01, seed=0)
INPUTS = {
    "dense": (BLOBS, {"method": "dense"}),
    "rbf": (BLOBS, {"gamma": 0.5}),
    "nystrom": (BLOBS, {"method": "nystrom", "n_landmarks": 100, "gamma": 0.3}),
    "anchor": (BLOBS, {"method": "anchor", "n_landmarks": 40}),
    "copies": (np.repeat(BLOBS, 2, axis=0), {}),
    "sparse": (sparse.csr_array(BLOBS), {}),
    "distances": (pairwise_distances(BLOBS), {"metric": "precomputed"}),
    "network": (NETWORK, {}),
}


def get_finding_topics(model):
    return {finding.topic for finding in diagnose(model).findings}


def compute_dense_spectrum(model):
    return np.linalg.eigh(laplacian(model.affinity_matrix_.toarray(), normed=True))


@pytest.mark.parametrize(("X", "options"), INPUTS.values(), ids=INPUTS)
def test_three_clear_clusters_pass_every_check_by_every_method(X, options):
    model = SpectralClustering(3, **options).fit(X)
    scores = compare_n_clusters(model, range(2, 7))
    assert [scores.best[name] for name in ("relative_gap", "elbow", "evidence")] == [3] * 3
    assert scores.silhouette[1] > max(0.9, *scores.silhouette[2:])
    assert measure_stability(model, X, n_repeats=1).unstable == []
    assert diagnose(model).findings == ()


def test_every_check_runs_on_each_device(device):
    X = device.put(BLOBS)
    model = SpectralClustering(3).fit(X)
    assert compare_n_clusters(model, range(2, 6)).best["silhouette"] == 3
    stability = measure_stability(model, X, n_repeats=1)
    assert min(stability.resampling.ari, stability.noise.ari) > 0.95
    assert len(to_host(diagnose(model).outliers)) < 6
    assert sweep_graphs(X, 3, n_neighbors=[8], y=device.put(CLASSES)).ari.min() > 0.95


def test_eigengaps_and_silhouettes_equal_those_of_lapacks_eigenpairs():
    model = SpectralClustering(3, affinity=KnnGraph(110)).fit(BLOBS)
    values, vectors = compute_dense_spectrum(model)
    scores = compare_n_clusters(model, range(1, 6))
    assert scores.eigengap == pytest.approx(np.diff(values)[:5], abs=1e-3)
    expected = silhouette_score(normalize(vectors[:, :3]), model.labels_)
    assert scores.silhouette[2] == pytest.approx(expected, abs=5e-3)
    assert np.isnan(scores.silhouette[0])
    assert scores.inertia[0] == 1
    assert (np.diff(scores.inertia) < 0).all()
    assert scores.best["eigengap"] == 3


def test_counts_beyond_the_distinct_rows_are_left_out():
    assert compare_n_clusters(BLOBS[:6]).n_clusters.tolist() == [2, 3, 4, 5]
    with pytest.raises(ValueError, match="must be a range"):
        compare_n_clusters(BLOBS, 5)


def test_a_sweep_searches_once_and_equals_separate_fits(monkeypatch):
    X, y = make_moons(300, noise=0.13, random_state=0)
    searches, search = [], Index.neighbors
    monkeypatch.setattr(Index, "neighbors", lambda i, k: searches.append(k) or search(i, k))
    result = sweep_graphs(X, 2, n_neighbors=[8, 60], sigmas=[0.1, 1.0], y=y, assign_labels="njw")
    assert searches == [60]
    builders = [KnnGraph(k, weights="gaussian", sigma=s) for k in (8, 60) for s in (0.1, 1.0)]
    fits = [SpectralClustering(2, affinity=r, assign_labels="njw").fit_predict(X) for r in builders]
    aris = [adjusted_rand_score(y, labels) for labels in fits]
    assert np.ptp(aris) > 0.1
    assert result.ari.ravel() == pytest.approx(aris)
    mutual = np.array([[adjusted_rand_score(a, b) for a in fits] for b in fits])
    assert result.agreement.ravel() == pytest.approx((mutual.sum(axis=1) - 1) / 3)
    assert result.best == builders[np.argmax(aris)]


def test_contingency_table_gives_the_rand_and_jaccard_indices():
    first, second = np.random.default_rng(0).integers(-1, 3, (2, 200), dtype=np.int32)
    table = ContingencyTable.from_labels(first, second)
    assert table.ari == pytest.approx(adjusted_rand_score(first, second))
    first_masks, second_masks = (labels == np.arange(3)[:, None] for labels in (first, second))
    jaccards = [max((a & b).sum() / (a | b).sum() for b in second_masks) for a in first_masks]
    assert table.compute_best_jaccards(3) == pytest.approx(jaccards)


def test_only_subclusters_of_an_isotropic_blob_are_unstable():
    X = np.random.default_rng(0).normal(size=(600, 6))
    X[:150] += 20
    model = SpectralClustering(4).fit(X)
    stability = measure_stability(model, X, n_repeats=3, share=0.6)
    assert set(stability.unstable) == set(model.labels_[150:])
    assert "3 of 4 clusters are unstable" in repr(stability)


def test_noise_has_the_stated_size_and_does_not_modify_the_input():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(5000, 2)) * [1, 100]
    assert (_add_noise(X, 0.1, False, rng) - X).std(axis=0) == pytest.approx([0.1, 10], rel=0.05)
    ones = sparse.eye_array(5000, format="csr")
    assert (_add_noise(ones, 0.1, False, rng) - ones).data.std() == pytest.approx(0.1, rel=0.05)
    assert _add_noise(np.ones((5000, 2), bool), 0.1, False, rng).mean() == pytest.approx(
        0.9, abs=0.01
    )


def test_a_diagnosis_describes_the_affinity_matrix():
    model = SpectralClustering(3, affinity=KnnGraph(110)).fit(BLOBS)
    diagnosis, matrix = diagnose(model), model.affinity_matrix_
    assert diagnosis.density == pytest.approx(matrix.nnz / (300 * 299))
    assert diagnosis.degrees == pytest.approx(np.sort(matrix.sum(axis=1))[[0, 150, -1]], rel=1e-5)
    assert diagnosis.edges_per_node == tuple(np.sort(np.diff(matrix.indptr))[[0, 150, -1]])
    assert diagnosis.lambda_2 == pytest.approx(compute_dense_spectrum(model)[0][1], rel=1e-2)
    assert "λ₂" in diagnosis._repr_html_()


@pytest.mark.parametrize(
    ("X", "n_clusters"),
    [
        (make_moons(3000, noise=0.07, random_state=0)[0], 2),
        (make_circles(1000, noise=0.04, factor=0.5, random_state=0)[0], 2),
        (make_blobs(2000, 50, centers=8, random_state=0)[0], 8),
        (load_digits().data, 10),
    ],
)
def test_healthy_data_raises_no_finding(X, n_clusters):
    assert diagnose(SpectralClustering(n_clusters).fit(X)).findings == ()


def test_a_fragmented_graph_is_reported_with_its_components():
    model = SpectralClustering(3, affinity=KnnGraph(4, symmetrize="min")).fit(BLOBS)
    diagnosis = diagnose(model)
    sizes = np.bincount(connected_components(model.affinity_matrix_)[1])
    assert diagnosis.component_sizes.tolist() == sorted(sizes, reverse=True)
    assert (diagnosis.n_isolated, diagnosis.lambda_2) == ((sizes == 1).sum(), 0)
    assert {"components", "fragments"} <= get_finding_topics(model)
    assert "more neighbors" in repr(diagnosis)


def test_far_rows_are_named_as_outliers():
    blobs = make_blobs(900, centers=CORNERS, random_state=0)[0]
    X = np.vstack([blobs, [[-60, 0], [70, 0], [0, 80]]])
    outliers = diagnose(SpectralClustering(3).fit(X)).outliers.tolist()
    assert outliers[-3:] == [900, 901, 902]
    assert len(outliers) < 10


def test_many_low_degree_nodes_are_a_finding():
    strengths = np.where(np.arange(150) % 50 == 0, 1e-9, 1.0)
    affinity = nx.to_numpy_array(NETWORK) * strengths * strengths[:, None]
    diagnosis = diagnose(SpectralClustering(3, affinity="precomputed").fit(affinity))
    assert diagnosis.outliers.tolist() == [0, 50, 100]
    assert [finding.topic for finding in diagnosis.findings] == ["outliers"]
    assert "label_outliers" in repr(diagnosis)


def test_each_bad_choice_raises_its_finding():
    rng = np.random.default_rng(0)
    assert "weak cuts" in get_finding_topics(SpectralClustering(3, gamma=1e-4).fit(BLOBS))
    assert "structure" in get_finding_topics(SpectralClustering(3).fit(rng.random((1000, 2))))
    with_pair = np.vstack([BLOBS, [[90, 90], [90, 91]]])
    textbook = SpectralClustering(4, gamma=0.5, assign_labels="njw")
    assert "tiny clusters" in get_finding_topics(textbook.fit(with_pair))
    shell = np.vstack([normalize(rng.normal(size=(1000, 100))), np.zeros(100)])
    assert "hubs" in get_finding_topics(SpectralClustering(2, n_neighbors=5).fit(shell))


def test_bad_arguments_name_the_remedy():
    model = SpectralClustering(3).fit(BLOBS)
    with pytest.raises(NotFittedError):
        diagnose(SpectralClustering())
    with pytest.raises(TypeError, match="fitted eigencut"):
        measure_stability(BLOBS, BLOBS)
    with pytest.raises(ValueError, match="rows that it was fitted on"):
        measure_stability(model, BLOBS[:50])
    with pytest.raises(ValueError, match="share must be at most 1"):
        measure_stability(model, BLOBS, share=80)
    with pytest.raises(ValueError, match="builds its own graphs"):
        sweep_graphs(NETWORK)
    with pytest.raises(ValueError, match="one class for each"):
        sweep_graphs(BLOBS, y=[0, 1])
