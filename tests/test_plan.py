import numpy as np
import pytest
from sklearn.datasets import make_moons
from sklearn.metrics import adjusted_rand_score

from eigencut import AnchorGraph, KnnGraph, SpectralClustering
from eigencut.kernels.backend import CPU


def generate_moons(n_rows):
    return make_moons(n_rows, noise=0.05, random_state=0)


@pytest.mark.parametrize(
    ("n_rows", "options", "method"),
    [
        (500, {"affinity": "rbf"}, "dense"),
        (30_000, {}, "sparse"),
        (30_000, {"gamma": 100.0}, "nystrom"),
        (100_000, {"gamma": 5000.0}, "anchor"),
        (30_000, {"gamma": 30_000.0}, "sparse"),
    ],
)
def test_auto_takes_the_method_that_suits_the_kernel(n_rows, options, method):
    X, y = generate_moons(n_rows)
    model = SpectralClustering(2, **options).fit(X)
    assert model.report_.method == method
    assert adjusted_rand_score(y, model.labels_) > 0.99


def test_nystrom_reports_a_large_approximation_error():
    model = SpectralClustering(2, method="nystrom", n_landmarks=50, gamma=3000.0)
    assert "n_landmarks" in model.fit(generate_moons(3000)[0]).report_.notes[0]


def test_auto_selects_anchors_when_memory_is_low(monkeypatch):
    monkeypatch.setattr(CPU, "get_free_bytes", lambda: 10**8)
    X, y = generate_moons(300_000)
    model = SpectralClustering(2).fit(X)
    assert model.report_.method == "coreset"
    assert adjusted_rand_score(y, model.labels_) > 0.99


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({"method": "dense"}, '"nystrom" or "anchor"'),
        ({"method": "dense", "affinity": "rbf"}, '"nystrom" or "anchor"'),
        ({"method": "sparse"}, 'method="anchor"'),
        ({"affinity": KnnGraph(50)}, 'method="anchor"'),
        ({"method": "nystrom", "n_landmarks": 20_000}, "Use fewer"),
    ],
)
def test_work_that_cannot_fit_raises(monkeypatch, options, remedy):
    monkeypatch.setattr(CPU, "get_free_bytes", lambda: 10**8)
    with pytest.raises(MemoryError, match=f"needs [0-9,.]+ GB.*{remedy}"):
        SpectralClustering(2, **options).fit(np.zeros((300_000, 2)))


@pytest.mark.parametrize("method", ["anchor", "nystrom"])
def test_an_affinity_matrix_that_cannot_fit_raises(monkeypatch, method):
    model = SpectralClustering(2, method=method, n_landmarks=50).fit(generate_moons(20_000)[0])
    monkeypatch.setattr(CPU, "get_free_bytes", lambda: 10**8)
    with pytest.raises(MemoryError, match="affinity_matrix_"):
        _ = model.affinity_matrix_


def test_a_builder_and_a_method_that_disagree_raise():
    with pytest.raises(ValueError, match='needs method="anchor"'):
        SpectralClustering(2, affinity=AnchorGraph(), method="dense").fit(generate_moons(50)[0])
