"""Converged eigenpairs: split off the components, choose a solver, and check its result."""

import warnings
from dataclasses import dataclass

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from eigencut.eigen.approximate import can_resolve_vectors, interpolate_vectors, rough_eigenvectors
from eigencut.eigen.convergence import Estimate, Problem
from eigencut.eigen.dense import compute_dense_eigenpairs, require_dense_memory
from eigencut.eigen.lanczos import run_lanczos
from eigencut.eigen.lobpcg import run_lobpcg
from eigencut.eigen.operator import Operator, ensure_positive_mass
from eigencut.graph.coarsening import Hierarchy, build_hierarchy
from eigencut.graph.graph import Graph
from eigencut.kernels.backend import Floats, get_namespace, to_device_like
from eigencut.kernels.groups import Groups
from eigencut.kernels.laplacian import multiply_sparse_dense
from eigencut.kernels.threads import use_threads
from eigencut.utils.linalg import round_up_to_tile
from eigencut.utils.memory import require_memory

SOLVERS = ("lobpcg", "lanczos", "dense")
DEFAULT_TOLERANCE = 1e-3

_MAX_DENSE_NODES = 300  # Up to this many nodes, a dense solve is the quickest.
_NODES_PER_COLUMN = 5  # With fewer, an iteration's basis would be most of the space.
_MAX_FALLBACK_NODES = 5000  # A dense solve of more would take minutes.
_DENSE_ROW_LENGTH = 200  # With more edges a node, sparse products cost more than all else.
_EXPANDER_EIGENVALUE = 0.1  # Above this fraction of the spectral bound, multigrid gains little.
_START_LEVEL = 2  # Starting on a finer level costs more than the iteration that it saves.
_LOW_MASS = 1e-10  # Relative to the mean mass.
_N_BLOCKS = 10  # Blocks of vectors that an iteration holds at its peak.


@dataclass(frozen=True, eq=False)
class Eigenpairs:
    """Solutions of L x = λ · mass · x. A node without mass counts as having unit mass.

    Parameters
    ----------
    values : ndarray of shape (n_pairs,)
        The eigenvalues in ascending order, on the host: exactly 0 once for each component.
    vectors : ndarray of shape (n_nodes, n_pairs)
        The float64 eigenvectors, mass-orthonormal, each with its largest entry positive.
    residuals : ndarray of shape (n_pairs,)
        The norms ‖mass^-½ (L x - λ mass x)‖, on the host.
    converged : bool
        Whether every pair met the tolerance.
    solver : {"lobpcg", "lanczos", "dense", "components"}
        The solver that ran last, or "components" if the null space holds every pair.
    n_iterations : int
        The number of iterations of all solvers together.
    """

    values: Floats
    vectors: Floats
    residuals: Floats
    converged: bool
    solver: str
    n_iterations: int


def smallest_eigenpairs(
    graph: Graph,
    n_pairs: int,
    *,
    solver: str | None = None,
    tolerance: float | None = None,
    rng: np.random.Generator,
    hierarchy: Hierarchy | None = None,
) -> Eigenpairs:
    """Compute the smallest eigenpairs of L x = λ · mass · x, on the graph's device.

    Parameters
    ----------
    graph : Graph
        The weights, which define L, and the mass.
    n_pairs : int
        From 1 to the number of nodes. The first are the indicators of the connected components,
        in descending order of volume.
    solver : {"lobpcg", "lanczos", "dense"}, optional
        The solver to try first; by default it depends on the graph. If it does not converge the
        others take over. If `n_pairs` is over about a sixth of the nodes, the solve is dense.
    tolerance : float, default=1e-3
        The residual to reach, relative to the gap to the remaining eigenvalues. It is about the
        angle of each vector's error, and its square the relative error of each value.
    rng : numpy.random.Generator
        The source of the random initial vectors.
    hierarchy : Hierarchy, optional
        The coarsening of a graph with the same edges, which saves building one.

    Returns
    -------
    Eigenpairs
        The values, vectors and residuals, and whether they converged.

    Warns
    -----
    ConvergenceWarning
        If no solver reaches `tolerance`.

    References
    ----------
    .. [1] A. Knyazev, "Toward the optimal preconditioned eigensolver: locally optimal block
       preconditioned conjugate gradient method", SIAM J. Sci. Comput. 23, 2001.

    Examples
    --------
    >>> import numpy as np
    >>> from eigencut.eigen import smallest_eigenpairs
    >>> from eigencut.graph.graph import Graph
    >>> triangle = Graph.from_matrix(np.ones((3, 3)))
    >>> smallest_eigenpairs(triangle, 2, rng=np.random.default_rng(0)).values.round(6).tolist()
    [0.0, 1.5]
    """
    tolerance = DEFAULT_TOLERANCE if tolerance is None else tolerance
    _check_arguments(graph, n_pairs, solver, tolerance)
    with use_threads():
        hierarchy = (
            build_hierarchy(graph) if hierarchy is None else _replace_finest_graph(hierarchy, graph)
        )
        null = _build_indicators(graph, hierarchy.find_components(), n_pairs)
        if null.shape[1] == n_pairs:
            return Eigenpairs(np.zeros(n_pairs), null, np.zeros(n_pairs), True, "components", 0)
        problem = Problem(Operator.from_graph(graph), null, n_pairs - null.shape[1], tolerance)
        pairs = _solve_problem(problem, hierarchy, solver, rng)
    if not pairs.converged:
        warnings.warn(
            f"No eigensolver converged in {pairs.n_iterations} iterations: the largest residual "
            f"is {pairs.residuals.max():.1e}, for eigenvalues up to {pairs.values[-1]:.1e}. Raise "
            "the tolerance, or ask for another number of eigenvectors.",
            ConvergenceWarning,
            stacklevel=2,
        )
    return pairs


def _check_arguments(graph: Graph, n_pairs: int, solver: str | None, tolerance: float) -> None:
    if solver is not None and solver not in SOLVERS:
        raise ValueError(f"solver must be None or one of {SOLVERS}, got {solver!r}.")
    if not 1 <= n_pairs <= graph.n_nodes:
        raise ValueError(f"n_pairs must be from 1 to the {graph.n_nodes} nodes, got {n_pairs}.")
    if not tolerance >= 0:
        raise ValueError(f"tolerance must not be negative, got {tolerance}.")
    if solver == "dense":
        require_dense_memory(graph)
    _require_column_memory(graph, n_pairs, n_pairs)


def _require_column_memory(graph: Graph, n_columns: int, n_pairs: int) -> None:
    description = f"Finding {n_pairs:,} eigenvectors of {graph.n_nodes:,} nodes"
    remedy = 'Ask for fewer, or use method="anchor" or "nystrom".'
    require_memory(graph.device, 8 * graph.n_nodes * n_columns, description, remedy)


def _replace_finest_graph(hierarchy: Hierarchy, graph: Graph) -> Hierarchy:
    """Return `hierarchy` with the masses of `graph`, which differ between the Laplacians."""
    if hierarchy.graphs[0] is graph:
        return hierarchy
    graphs = [graph]
    for aggregates, coarse in zip(hierarchy.aggregates, hierarchy.graphs[1:], strict=True):
        graphs.append(coarse.replace_mass(aggregates.sum(graphs[-1].mass)))
    return Hierarchy(tuple(graphs), hierarchy.aggregates)


def _build_indicators(graph: Graph, components: Groups, limit: int) -> Floats:
    """Return the unit indicator vectors of at most `limit` components, largest volume first."""
    xp = graph.device.xp
    volumes = components.sum(graph.mass)
    largest = xp.argsort(-volumes, kind="stable")[:limit]
    return (components.labels[:, None] == largest) / xp.sqrt(ensure_positive_mass(volumes[largest]))


def _solve_problem(
    problem: Problem, hierarchy: Hierarchy, solver: str | None, rng: np.random.Generator
) -> Eigenpairs:
    graph, n_null = problem.operator.graph, problem.null.shape[1]
    block_size = round_up_to_tile(problem.n_requested + max(2, problem.n_requested // 5))
    is_block_too_wide = graph.n_nodes < n_null + _NODES_PER_COLUMN * block_size
    if (
        is_block_too_wide
        or solver == "dense"
        or (solver is None and graph.n_nodes <= _MAX_DENSE_NODES)
    ):
        return _solve_densely(problem, 0)
    _require_column_memory(graph, _N_BLOCKS * block_size + 3 * n_null, n_null + problem.n_requested)
    estimate = _build_initial_estimate(problem, hierarchy, block_size, rng)
    first = solver or _choose_solver(problem, estimate)
    for name in (first, "lanczos" if first == "lobpcg" else "lobpcg"):
        if name == "lobpcg":
            estimate = run_lobpcg(problem, hierarchy, estimate)
        else:
            estimate = run_lanczos(problem, estimate)
        pairs = _finalize_eigenpairs(problem, estimate, name)
        if pairs.converged:
            return pairs
        estimate = problem.compute_estimate(estimate.block, estimate.n_iterations)
    if graph.n_nodes <= _MAX_FALLBACK_NODES:
        return _solve_densely(problem, estimate.n_iterations)
    return pairs


def _solve_densely(problem: Problem, n_iterations: int) -> Eigenpairs:
    require_dense_memory(problem.operator.graph)
    values, block = compute_dense_eigenpairs(problem.operator, problem.n_requested, problem.null)
    return _finalize_eigenpairs(problem, Estimate(values, block, n_iterations), "dense")


def _build_initial_estimate(
    problem: Problem, hierarchy: Hierarchy, block_size: int, rng: np.random.Generator
) -> Estimate:
    """Return `n_columns` pairs from a coarse level, or from noise if there is none."""
    n_null = problem.null.shape[1]
    level = sum(
        can_resolve_vectors(graph, n_null + block_size)
        for graph in hierarchy.graphs[1:][:_START_LEVEL]
    )
    if not level:
        return problem.compute_estimate(problem.operator.generate_noise(block_size, rng))
    values, coarse = rough_eigenvectors(
        hierarchy.drop_finer_levels(level), n_null + block_size, rng=rng
    )
    aggregate_labels = hierarchy.prolong_values(
        get_namespace(coarse).arange(len(coarse), dtype=np.int32), level
    )
    coarse = coarse[:, n_null:].astype(np.float64, order="C")
    return problem.compute_estimate(
        interpolate_vectors(problem.operator, aggregate_labels, coarse, values[-1], rng)
    )


def _choose_solver(problem: Problem, start: Estimate) -> str:
    graph = problem.operator.graph
    if 2 * graph.n_edges > _DENSE_ROW_LENGTH * graph.n_nodes:
        return "lobpcg"  # It needs the fewest products.
    is_expander = (
        start.values[problem.n_requested - 1] > _EXPANDER_EIGENVALUE * problem.operator.bound
    )
    return "lanczos" if is_expander else "lobpcg"


def _solve_low_mass_nodes(operator: Operator, values: Floats, block: Floats) -> None:
    """Solve in place for the entries of nodes whose mass is too low to affect the residual."""
    xp = operator.graph.device.xp
    low_mass_nodes = xp.flatnonzero(operator.mass < _LOW_MASS * operator.mass.mean())
    if len(low_mass_nodes):
        diagonal, factors = operator.diagonal[low_mass_nodes, None], to_device_like(block, values)
        neighbor_sums = multiply_sparse_dense(
            operator.graph.rows, xp.zeros(len(block)), -operator.row_factors, block
        )[low_mass_nodes]
        is_stable = factors < diagonal / 2
        block[low_mass_nodes] = xp.where(
            is_stable,
            neighbor_sums / xp.where(is_stable, diagonal - factors, 1),
            block[low_mass_nodes],
        )


def _finalize_eigenpairs(problem: Problem, estimate: Estimate, solver: str) -> Eigenpairs:
    """Measure the residuals, fix the signs, and prepend the null space."""
    xp = problem.operator.graph.device.xp
    zeros, requested = np.zeros(problem.null.shape[1]), slice(problem.n_requested)
    values, block = (
        np.maximum(estimate.values, 0),
        xp.ascontiguousarray(estimate.block[:, requested]),
    )
    _solve_low_mass_nodes(problem.operator, values[requested], block)
    norms = problem.compute_residuals(values[requested], block)[1]
    block = xp.asfortranarray(block)
    signs = xp.where(block.max(axis=0) >= -block.min(axis=0), 1.0, -1.0)
    return Eigenpairs(
        values=np.concatenate([zeros, values[requested]]),
        vectors=xp.concatenate([problem.null, block * signs], axis=1),
        residuals=np.concatenate([zeros, norms]),
        converged=not len(problem.find_unconverged(values, norms, estimate.decrements)),
        solver=solver,
        n_iterations=estimate.n_iterations,
    )
