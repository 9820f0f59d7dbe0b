import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import linalg, sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import eigsh
from sklearn.datasets import make_moons
from sklearn.exceptions import ConvergenceWarning
from sklearn.neighbors import kneighbors_graph

import eigencut
from eigencut.eigen import (
    LAPLACIANS,
    SOLVERS,
    laplacian_matrix,
    rough_eigenvectors,
    scale_vectors,
    smallest_eigenpairs,
    with_laplacian,
)
from eigencut.eigen.multigrid import build_multigrid
from eigencut.eigen.operator import Operator
from eigencut.eigen.selected import decompose_symmetric
from eigencut.eigen.solve import DEFAULT_TOLERANCE
from eigencut.graph.coarsening import build_hierarchy
from eigencut.graph.graph import Graph
from eigencut.kernels.backend import CPU, to_host
from eigencut.kernels.threads import use_threads

every_solver = pytest.mark.parametrize("solver", SOLVERS)
every_iterative_solver = pytest.mark.parametrize("solver", ["lobpcg", "lanczos"])


@pytest.fixture(autouse=True, scope="module")
def serial_blas():
    with use_threads():
        yield


def solve_eigenproblem(affinity, n_pairs, laplacian="symmetric", device=CPU, **options):
    graph = with_laplacian(Graph.from_matrix(affinity).to_device(device), laplacian)
    return graph, smallest_eigenpairs(graph, n_pairs, rng=np.random.default_rng(0), **options)


def make_path_graph(n):
    return sparse.diags_array([np.ones(n - 1)] * 2, offsets=[-1, 1])


def compute_path_eigenvalues(n):
    return 4 * np.sin(np.pi * np.arange(n) / (2 * n)) ** 2


def make_moons_graph(n):
    neighbors = kneighbors_graph(make_moons(n, noise=0.1, random_state=0)[0], 10)
    return neighbors + neighbors.T


def make_random_graph(rng, n, degree, decades=0):
    ends = rng.integers(n, size=(2, n * degree // 2))
    weights = 10 ** -rng.uniform(0, decades, ends.shape[1])
    directed = sparse.coo_array((weights, tuple(ends)), (n, n)).tocsr()
    return directed + directed.T


def build_matrix_pencil(graph, regularization=0.0):
    weights = graph.to_matrix().toarray().astype(float)
    mass = to_host(graph.mass) + regularization
    return np.diag(weights.sum(axis=1) + regularization) - weights, np.where(mass > 0, mass, 1)


def assert_matches_lapack(graph, pairs):
    matrix, mass = build_matrix_pencil(graph)
    vectors, n_pairs = to_host(pairs.vectors), len(pairs.values)
    expected = linalg.eigvalsh(matrix, np.diag(mass))[:n_pairs]
    errors = (matrix @ vectors) / np.sqrt(mass)[:, None]
    errors -= np.sqrt(mass)[:, None] * vectors * pairs.values
    assert pairs.converged
    assert (np.diff(pairs.values) >= 0).all()
    np.testing.assert_allclose(pairs.values, expected, rtol=1e-4, atol=1e-12)
    np.testing.assert_allclose(vectors.T * mass @ vectors, np.eye(n_pairs), atol=1e-8)
    np.testing.assert_allclose(pairs.residuals, np.linalg.norm(errors, axis=0), atol=1e-12)


@pytest.mark.parametrize(
    ("laplacian", "expected"),
    [("unnormalized", [0, 5.5359, 12.4641]), ("symmetric", [0, 1.19381, 1.80619])],
)
def test_triangle_is_solved_densely(device, laplacian, expected):
    triangle = np.array([[0, 5, 1], [5, 0, 3], [1, 3, 0]])
    pairs = solve_eigenproblem(triangle, 3, laplacian, device)[1]
    assert pairs.solver == "dense"
    np.testing.assert_allclose(pairs.values, expected, rtol=1e-5)


@every_solver
@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(
    seed=st.integers(0, 2**16),
    sizes=st.lists(st.sampled_from([1, 2, 7, 60, 150]), min_size=1, max_size=4),
    degree=st.sampled_from([2, 5, 12]),
    decades=st.sampled_from([0, 8]),
    laplacian=st.sampled_from(["symmetric", "unnormalized"]),
    n_more=st.sampled_from([0, 1, 4, 9, 1000]),
)
def test_random_graphs_match_lapack(solver, seed, sizes, degree, decades, laplacian, n_more):
    rng = np.random.default_rng(seed)
    affinity = sparse.block_diag([make_random_graph(rng, n, degree, decades) for n in sizes])
    n_components = csgraph.connected_components(affinity)[0]
    graph, pairs = solve_eigenproblem(
        affinity, min(n_components + n_more, sum(sizes)), laplacian, solver=solver
    )
    assert_matches_lapack(graph, pairs)
    assert not pairs.values[:n_components].any()


@every_iterative_solver
def test_both_devices_match_lapack_on_several_levels(device, solver):
    graph, pairs = solve_eigenproblem(
        sparse.block_diag([make_moons_graph(900), make_path_graph(5)]),
        7,
        device=device,
        solver=solver,
    )
    assert pairs.solver == solver
    assert pairs.n_iterations > 0
    assert_matches_lapack(graph, pairs)


def make_closed_form_case(name):
    if name == "path":
        return make_path_graph(700), compute_path_eigenvalues(700)
    if name == "cycle":
        ends = sparse.coo_array(([1, 1], ([0, 699], [699, 0])))
        return make_path_graph(700) + ends, 4 * np.sin(np.pi * np.arange(700) / 700) ** 2
    if name == "star":
        hub = sparse.coo_array((np.ones(699), (np.zeros(699, int), np.arange(1, 700))), (700, 700))
        return hub + hub.T, np.r_[0, np.ones(698), 700]
    if name == "complete":
        return np.ones((400, 400)), np.r_[0, np.full(399, 400)]
    side, n_dimensions = {"grid": (12, 3), "hypercube": (2, 10)}[name]
    affinity, values = make_path_graph(side), compute_path_eigenvalues(side)
    for _ in range(n_dimensions - 1):
        affinity = sparse.kronsum(affinity, make_path_graph(side))
        values = np.add.outer(values, compute_path_eigenvalues(side)).ravel()
    return affinity, values


@every_iterative_solver
@pytest.mark.parametrize("name", ["path", "cycle", "star", "complete", "grid", "hypercube"])
def test_closed_forms_with_every_repeated_value(solver, name):
    affinity, values = make_closed_form_case(name)
    pairs = solve_eigenproblem(affinity, 13, "unnormalized", solver=solver)[1]
    assert pairs.solver == solver
    np.testing.assert_allclose(pairs.values, np.sort(values)[:13], rtol=1e-5)


def test_multigrid_resolves_eigenvalues_of_a_billionth():
    pairs = solve_eigenproblem(make_path_graph(100_000), 3, "unnormalized")[1]
    assert pairs.solver == "lobpcg"
    np.testing.assert_allclose(pairs.values, compute_path_eigenvalues(100_000)[:3], rtol=1e-4)


@pytest.mark.parametrize("n_pairs", [2, 6])
def test_each_vector_is_within_the_tolerance_of_that_of_shift_and_invert(n_pairs):
    graph, pairs = solve_eigenproblem(make_moons_graph(20_000), n_pairs)
    matrix = csgraph.laplacian(graph.to_matrix().astype(float), normed=True).tocsc()
    values, vectors = eigsh(matrix, n_pairs, sigma=-1e-6, v0=np.ones(20_000))
    cosines = (scale_vectors(pairs.vectors, graph.mass, "symmetric") * vectors).sum(axis=0)
    assert np.abs(cosines).min() > np.cos(DEFAULT_TOLERANCE)
    np.testing.assert_allclose(pairs.values, values, rtol=1e-5, atol=1e-14)


@pytest.mark.parametrize("n_isolated_pairs", [0, 650], ids=["direct", "sweeps_only"])
def test_the_preconditioner_is_symmetric_and_positive_definite(n_isolated_pairs):
    affinity = sparse.block_diag([make_path_graph(2)] * n_isolated_pairs or [make_path_graph(2200)])
    inverse = build_multigrid(build_hierarchy(Graph.from_matrix(affinity)), 1e-3)
    probes = np.random.default_rng(0).normal(size=(affinity.shape[0], 40))
    products = probes.T @ inverse.solve(probes.copy())
    np.testing.assert_allclose(products, products.T, atol=1e-10 * products.max())
    assert linalg.eigvalsh(products)[0] > 0


def test_no_pair_is_solved_for_beyond_those_that_are_used(monkeypatch):
    monkeypatch.setattr(
        "eigencut.eigen.solve._solve_problem", lambda *_: pytest.fail("It iterated.")
    )
    affinity = sparse.block_diag([make_path_graph(400)] * 3, format="csr")
    model = eigencut.SpectralClustering(3, affinity="precomputed", assign_labels="njw")
    assert model.fit(affinity).report_.eigensolver == "components"
    assert not eigencut.SpectralEmbedding(affinity="precomputed").fit(affinity).eigenvalues_.any()
    assert eigencut.eigenpairs(affinity, 3)[0].tolist() == [0, 0, 0]


@every_iterative_solver
def test_weakly_linked_parts_keep_their_tiny_values(solver):
    rng = np.random.default_rng(0)
    parts = sparse.block_diag([make_random_graph(rng, 250, 14) for _ in range(4)])
    assert_matches_lapack(
        *solve_eigenproblem(parts + 1e-8 * make_path_graph(1000), 6, solver=solver)
    )


@every_iterative_solver
def test_more_numerically_disconnected_parts_than_pairs_converge_quickly(solver):
    affinity = sparse.kron(sparse.eye(40), np.ones((20, 20))) + 1e-30 * make_path_graph(800)
    graph, pairs = solve_eigenproblem(affinity, 4, solver=solver)
    assert pairs.solver == solver
    assert pairs.n_iterations < 10
    assert_matches_lapack(graph, pairs)


@pytest.mark.parametrize("width", [1, 2, 3, 4, 7, 32, 37])
def test_every_shape_of_the_sparse_product_equals_the_dense_one(device, width):
    graph = Graph.from_matrix(make_random_graph(np.random.default_rng(0), 50, 4, decades=3))
    matrix, mass = build_matrix_pencil(graph, 0.5)
    block = np.random.default_rng(1).normal(size=(50, width))
    product = to_host(Operator.from_graph(graph.to_device(device), 0.5)(device.put(block)))
    np.testing.assert_allclose(product, matrix @ block / mass[:, None], atol=1e-13)


@every_solver
def test_a_node_of_negligible_mass_takes_the_value_of_its_neighbor(solver):
    affinity = sparse.block_diag([make_moons_graph(400), [[0]]]).tolil()
    affinity[400, 7] = affinity[7, 400] = 1e-36
    pairs = solve_eigenproblem(affinity, 4, solver=solver)[1]
    np.testing.assert_allclose(pairs.vectors[400] * (1 - pairs.values), pairs.vectors[7], atol=1e-6)


def test_many_components_give_indicators_of_the_largest(device):
    affinity = sparse.block_diag(
        [
            sparse.kron(sparse.eye(10_000), make_path_graph(2)),
            make_path_graph(9),
            make_path_graph(30),
        ]
    )
    pairs = solve_eigenproblem(affinity, 3, device=device)[1]
    support = to_host(pairs.vectors) > 0
    assert not pairs.values.any()
    assert support.sum(axis=0).tolist() == [30, 9, 2]
    assert support[-30:, 0].all()


def test_every_solver_gives_the_same_vectors_with_the_same_signs():
    vectors = [
        solve_eigenproblem(make_moons_graph(500), 4, solver=name, tolerance=1e-7)[1].vectors
        for name in SOLVERS
    ]
    np.testing.assert_allclose(vectors[:2], [vectors[2]] * 2, atol=1e-6)


@every_iterative_solver
def test_the_number_of_threads_changes_no_bit(solver):
    affinity, results = make_random_graph(np.random.default_rng(0), 30_000, 8, decades=1), []
    for n_threads in (1, 2):
        with use_threads(n_threads):
            results.append(solve_eigenproblem(affinity, 3, solver=solver, tolerance=0.5)[1].vectors)
    np.testing.assert_array_equal(*results)


def test_a_hierarchy_serves_every_laplacian():
    hierarchy = build_hierarchy(Graph.from_matrix(make_moons_graph(900)))
    assert_matches_lapack(
        *solve_eigenproblem(make_moons_graph(900), 4, "unnormalized", hierarchy=hierarchy)
    )


def test_other_solvers_take_over_and_only_the_last_failure_warns(monkeypatch):
    monkeypatch.setattr("eigencut.eigen.lobpcg._MAX_ITERATIONS", 1)
    assert solve_eigenproblem(make_moons_graph(600), 3, solver="lobpcg")[1].solver == "lanczos"
    monkeypatch.setattr("eigencut.eigen.lanczos._MAX_RESTARTS", 0)
    assert solve_eigenproblem(make_moons_graph(600), 3, solver="lobpcg")[1].solver == "dense"
    with pytest.warns(ConvergenceWarning, match="residual"):
        assert not solve_eigenproblem(make_moons_graph(6000), 3)[1].converged


def test_a_dense_solve_that_cannot_fit_raises():
    with pytest.raises(MemoryError, match=r"40,000\.00 GB.*nystrom"):
        solve_eigenproblem(make_path_graph(1_000_000), 2, solver="dense")


@pytest.mark.parametrize("options", [{"n_pairs": 0}, {"n_pairs": 6}, {"solver": "qr"}])
def test_bad_arguments_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        solve_eigenproblem(make_path_graph(5), **{"n_pairs": 2, **options})


@pytest.mark.parametrize("laplacian", LAPLACIANS)
def test_scaled_vectors_are_eigenvectors_of_the_laplacian_matrix(device, laplacian):
    affinity = sparse.block_diag([make_random_graph(np.random.default_rng(0), 30, 6), [[2]]])
    graph, pairs = solve_eigenproblem(affinity, 6, laplacian, device)
    vectors = to_host(scale_vectors(pairs.vectors, graph.mass, laplacian))
    product = laplacian_matrix(affinity, laplacian) @ vectors
    np.testing.assert_allclose(product, vectors * pairs.values, atol=1e-12)


@pytest.mark.parametrize(("laplacian", "normed"), [("symmetric", True), ("unnormalized", False)])
def test_laplacian_matrix_equals_that_of_scipy(laplacian, normed):
    affinity = sparse.block_diag(
        [make_random_graph(np.random.default_rng(0), 30, 3), [[2]]]
    ).toarray()
    expected = csgraph.laplacian(affinity, normed=normed)
    np.testing.assert_allclose(
        laplacian_matrix(affinity, laplacian).toarray(), expected, atol=1e-14
    )


def make_planted_partition():
    rng = np.random.default_rng(0)
    inside = sparse.block_diag([make_random_graph(rng, 300, 8) for _ in range(4)])
    return sparse.block_diag(
        [inside + make_random_graph(rng, 1200, 8), *[make_path_graph(2)] * 350]
    )


@pytest.mark.parametrize(
    ("make", "regularization"),
    [
        (lambda: make_moons_graph(300), 0),
        (lambda: make_moons_graph(1500), 0),
        (make_planted_partition, 12.0),
    ],
    ids=["one_level", "several_levels", "network"],
)
def test_approximate_vectors_span_the_leading_eigenvectors(device, make, regularization):
    graph, rng = Graph.from_matrix(make()).to_device(device), np.random.default_rng(0)
    values, vectors = rough_eigenvectors(
        build_hierarchy(graph), 18, rng=rng, regularization=regularization
    )
    matrix, mass = build_matrix_pencil(graph, regularization)
    scales = mass**-0.5
    expected, leading = linalg.eigh(matrix * scales * scales[:, None], subset_by_index=[0, 3])
    cosines = linalg.svdvals(leading.T / scales @ to_host(vectors)[:, :6])
    assert vectors.dtype == np.float32
    assert cosines.min() > 0.99
    np.testing.assert_allclose(values[:4], expected, atol=0.02 * values[-1])


def test_an_eigengap_after_n_needed_reduces_the_number_of_products(device, monkeypatch):
    graph, degrees = Graph.from_matrix(make_planted_partition()).to_device(device), []
    hierarchy, apply_filter = build_hierarchy(graph), Operator.apply_chebyshev_filter

    def apply_counted_filter(operator, cut, degree, block):
        degrees.append(degree)
        return apply_filter(operator, cut, degree, block)

    def compute_vectors(n_needed):
        degrees.clear()
        rng = np.random.default_rng(0)
        result = rough_eigenvectors(hierarchy, 10, rng=rng, regularization=12.0, n_needed=n_needed)
        return to_host(result[1]), sum(degrees)

    monkeypatch.setattr(Operator, "apply_chebyshev_filter", apply_counted_filter)
    (vectors, n_products), (_, n_usual) = compute_vectors(4), compute_vectors(None)
    matrix, mass = build_matrix_pencil(graph, 12.0)
    scales = mass**-0.5
    leading = linalg.eigh(matrix * scales * scales[:, None], subset_by_index=[0, 3])[1]
    assert linalg.svdvals(leading.T / scales @ vectors[:, :4]).min() > 0.95
    assert n_products < n_usual


@pytest.mark.parametrize("size", [20, 300])
def test_selected_eigenvectors_are_orthonormal_and_match_their_values(size):
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(size, size)))[0]
    expected = np.concatenate([[1e5, 50, 50, 50], np.linspace(2, 1, size - 7), [0, 0, 0]])
    matrix = rotation * expected @ rotation.T
    values, get_vectors = decompose_symmetric(matrix)
    np.testing.assert_allclose(values, expected, atol=1e-8)
    for start, stop in (0, 6), (size - 5, size), (3, 3), (5, 0):
        vectors = get_vectors(start, stop)
        np.testing.assert_allclose(vectors @ vectors.T, np.eye(len(vectors)), atol=1e-10)
        np.testing.assert_allclose(vectors @ matrix, values[start:stop, None] * vectors, atol=1e-8)
