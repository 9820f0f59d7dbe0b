"""Published and closed-form eigenvalues, through the estimator."""

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.csgraph import laplacian
from sklearn.metrics import adjusted_rand_score

from eigencut import KnnGraph, SpectralClustering
from eigencut.eigen import solve
from tests.shapes import generate_blobs

SOLVERS = ["lobpcg", "lanczos", "dense"]
TRIANGLE = np.array([[0, 5, 1], [5, 0, 3], [1, 3, 0]])
TRIANGLE_EIGENVALUES = {"unnormalized": [0, 5.5359, 12.4641], "symmetric": [0, 1.19381, 1.80619]}
TABLE = [
    (6, 1.0000, [0, 0, 0.00176]),
    (8, 0.9734, [0, 0.00118, 0.00358]),
    (10, 0.9867, [0, 0.00145, 0.00448]),
    (15, 0.9734, [0, 0.00238, 0.00723]),
    (20, 0.8336, [0, 0.00424, 0.01124]),
]


@pytest.fixture
def used_solvers(monkeypatch):
    """The solvers that produced eigenpairs, which can differ from the requested `eigen_solver`."""
    solvers, solve_problem = set(), solve._solve_problem

    def record_solver(*args):
        pairs = solve_problem(*args)
        solvers.add(pairs.solver)
        return pairs

    monkeypatch.setattr(solve, "_solve_problem", record_solver)
    return solvers


def compute_eigenvalues(affinity, name, solver):
    model = SpectralClustering(2, affinity="precomputed", laplacian=name, eigen_solver=solver)
    return model.fit(affinity).eigenvalues_


def generate_reference_moons():
    rng = np.random.default_rng(4)
    t1, t2 = rng.uniform(0, np.pi, 150), rng.uniform(0, np.pi, 150)
    X = np.r_[np.c_[np.cos(t1), np.sin(t1)], np.c_[1 - np.cos(t2), 0.5 - np.sin(t2)]]
    return X + rng.normal(0, 0.08, (300, 2)), np.repeat([0, 1], 150)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(("n_neighbors", "ari", "eigenvalues"), TABLE)
def test_two_moons(n_neighbors, ari, eigenvalues, solver, used_solvers):
    X, y = generate_reference_moons()
    graph = KnnGraph(n_neighbors, weights="gaussian", sigma=1.0, symmetrize="max")
    model = SpectralClustering(2, affinity=graph, assign_labels="njw", eigen_solver=solver).fit(X)
    assert adjusted_rand_score(y, model.labels_) == pytest.approx(ari, abs=5e-5)
    assert model.eigenvalues_ == pytest.approx(eigenvalues, abs=5e-6)
    assert model.report_.converged
    assert used_solvers == {solver}


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(("name", "expected"), TRIANGLE_EIGENVALUES.items())
def test_triangle_is_solved_densely_for_any_requested_solver(name, expected, solver, used_solvers):
    assert compute_eigenvalues(TRIANGLE, name, solver) == pytest.approx(expected, abs=5e-5)
    assert used_solvers == {"dense"}


@pytest.mark.parametrize("solver", SOLVERS)
def test_product_with_a_complete_graph_keeps_the_triangle_eigenvalues(solver, used_solvers):
    # Laplacian eigenvalues add under the Cartesian product; those of K_120 are 0 and 120.
    affinity = sparse.kronsum(sparse.csr_array(TRIANGLE), 1 - np.eye(120))
    actual = compute_eigenvalues(affinity, "unnormalized", solver)
    assert actual == pytest.approx(TRIANGLE_EIGENVALUES["unnormalized"], abs=5e-5)
    assert used_solvers == {solver}


@pytest.mark.parametrize("solver", SOLVERS)
def test_path_has_its_closed_form_normalized_eigenvalues(solver, used_solvers):
    n_nodes = 400
    affinity = sparse.diags_array([np.ones(n_nodes - 1)] * 2, offsets=[-1, 1])
    expected = 1 - np.cos(np.pi * np.arange(3) / (n_nodes - 1))
    assert compute_eigenvalues(affinity, "symmetric", solver) == pytest.approx(expected, rel=1e-5)
    assert used_solvers == {solver}


@pytest.mark.parametrize("name", ["symmetric", "unnormalized"])
@pytest.mark.parametrize("n_copies", [0, 60])
def test_embedding_holds_eigenvectors_of_the_affinity_matrix(name, n_copies):
    X, _ = generate_blobs(200, spread=2.0)
    model = SpectralClustering(3, laplacian=name).fit(np.r_[X, X[:n_copies]])
    matrix = laplacian(model.affinity_matrix_.toarray(), normed=name == "symmetric")
    values, vectors = np.linalg.eigh(matrix)
    assert model.eigenvalues_[:3] == pytest.approx(values[:3], rel=1e-4, abs=1e-9)
    assert np.abs(vectors[:, :3].T @ model.embedding_) == pytest.approx(np.eye(3), abs=5e-3)
