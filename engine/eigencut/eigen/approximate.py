"""Approximate eigenvectors: solve a coarse graph, then prolong and smooth."""

import math

import numpy as np

from eigencut.eigen.dense import compute_dense_eigenpairs
from eigencut.eigen.operator import Operator
from eigencut.graph.coarsening import Hierarchy
from eigencut.graph.graph import Graph
from eigencut.kernels.backend import Floats, Ints
from eigencut.kernels.laplacian import add_prolonged
from eigencut.utils.linalg import apply_rayleigh_ritz, compute_inner_products, round_up_to_tile

_MAX_DENSE_NODES = 128  # Up to here a dense solve takes no longer than smoothing.
_NODES_PER_VECTOR = 2  # A level with fewer cannot resolve the requested vectors.
_DENSE_NODES_PER_VECTOR = 5  # With fewer, products of whole blocks cost as much as a dense solve.
_MIN_DEGREE, _MAX_DEGREE = 8, 16
_GROWTH = 2.0  # Each round should amplify eigenvalue 0 over the cutoff by about exp(this).
_MAX_GROWTH = 12.0  # Beyond exp(this), a float64 Gram matrix loses the block's last vectors.
_MAX_SMOOTH_VALUE = 0.05  # Vectors with values under this fraction of the bound interpolate well.
_INITIAL_CUTOFF = 0.06  # The first filter's cutoff for a random block, relative to the bound.
_MAX_NOISE = 0.1
_VALUE_TOLERANCE = 0.1  # Converged: a value moves by this fraction of its distance to the last.
_MAX_ROUNDS = 8
_MAX_ANGLE = 0.3  # A vector within this sine of the eigenvector identifies its cluster.


def rough_eigenvectors(
    hierarchy: Hierarchy,
    n_vectors: int,
    *,
    rng: np.random.Generator,
    regularization: Floats | float = 0.0,
    n_needed: int | None = None,
) -> tuple[Floats, Floats]:
    """Approximate the smallest eigenpairs of the finest graph, including the trivial ones.

    The problem is (L + τ) x = λ (mass + τ) x. It is solved on a coarse level, and the vectors are
    prolonged and smoothed by Chebyshev filters on each finer one. Convergence is not guaranteed.

    Parameters
    ----------
    hierarchy : Hierarchy
        The coarsening of the graph, from `eigencut.graph.coarsening.build_hierarchy`.
    n_vectors : int
        The number of eigenpairs.
    rng : numpy.random.Generator
        The source of the random initial vectors.
    regularization : float or ndarray of shape (n_nodes,), default=0.0
        The shift τ, for all nodes or for each.
    n_needed : int, optional
        If a gap follows the first `n_needed` values, stop once those vectors are accurate.

    Returns
    -------
    values : ndarray of shape (min(n_vectors, n_nodes),)
        The eigenvalues in ascending order, on the host.
    vectors : ndarray of shape (n_nodes, min(n_vectors, n_nodes))
        The float32 eigenvectors, orthonormal in mass + τ, on the graph's device.
    """
    n_columns = round_up_to_tile(n_vectors + 2)  # The last vectors of a block converge slowly.
    operators = _build_operators(hierarchy, n_columns, regularization)
    values, block = _solve_coarsest(operators[-1], n_columns, rng)
    for level in reversed(range(len(operators) - 1)):
        operator = operators[level]
        block = interpolate_vectors(
            operator, hierarchy.aggregates[level].labels, block, values[-1], rng
        )
        is_smooth = level > 0 or values[-1] < _MAX_SMOOTH_VALUE * operator.bound
        values, block = _iterate_subspace(
            operator, values, block, 1 if is_smooth else _MAX_ROUNDS, n_needed
        )
    return values[:n_vectors], block[:, :n_vectors].astype(np.float32, order="C")


def interpolate_vectors(
    operator: Operator,
    aggregate_labels: Ints,
    coarse: Floats,
    max_value: float,
    rng: np.random.Generator,
) -> Floats:
    """Return `coarse[aggregate_labels]` plus noise scaled by the largest coarse eigenvalue.

    The coarse space can be orthogonal to a requested vector. The noise restores it, and has no
    more energy than the error of interpolation.
    """
    noise_norm = min(math.sqrt(abs(max_value) / operator.bound), _MAX_NOISE)
    block = operator.generate_noise(coarse.shape[1], rng, noise_norm)
    add_prolonged(block, aggregate_labels, coarse, 1.0, out=block)
    return block


def can_resolve_vectors(graph: Graph, n_columns: int) -> bool:
    """Return whether a coarse graph is large enough to approximate `n_columns` vectors."""
    return min(graph.n_nodes, graph.n_edges) >= _NODES_PER_VECTOR * n_columns


def _should_solve_densely(n_nodes: int, n_columns: int) -> bool:
    return n_nodes <= max(_MAX_DENSE_NODES, _DENSE_NODES_PER_VECTOR * n_columns)


def _build_operators(
    hierarchy: Hierarchy, n_columns: int, regularization: Floats | float
) -> list[Operator]:
    """Return the operator of each level, down to the first that is small enough to solve."""
    finest = hierarchy.graphs[0]
    shifts = finest.device.xp.zeros(finest.n_nodes) + regularization
    operators = [Operator.from_graph(finest, shifts)]
    for aggregates, coarse in zip(hierarchy.aggregates, hierarchy.graphs[1:], strict=True):
        if _should_solve_densely(len(shifts), n_columns) or not can_resolve_vectors(
            coarse, n_columns
        ):
            break
        shifts = aggregates.sum(shifts)
        operators.append(Operator.from_graph(coarse, shifts))
    return operators


def _solve_coarsest(
    operator: Operator, n_columns: int, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    if _should_solve_densely(operator.graph.n_nodes, n_columns):
        return compute_dense_eigenpairs(operator, n_columns)
    initial_values = np.full(n_columns, _INITIAL_CUTOFF * operator.bound)
    return _iterate_subspace(
        operator, initial_values, operator.generate_noise(n_columns, rng), _MAX_ROUNDS
    )


def _iterate_subspace(
    operator: Operator, values: Floats, block: Floats, max_rounds: int, n_needed: int | None = None
) -> tuple[Floats, Floats]:
    """Run Chebyshev-filtered subspace iteration until the first third of values converge."""
    for _ in range(max_rounds):
        previous = values
        block = operator.apply_chebyshev_filter(*_choose_filter(operator, values, n_needed), block)
        image = operator(block)
        values, block, coefficients = apply_rayleigh_ritz(block, image, operator.mass)
        if n_needed and _have_small_residuals(operator, image, coefficients[:, :n_needed], values):
            break
        leading = values[: len(values) // 3 + 1]
        if (
            np.abs(previous[: len(leading)] - leading) <= _VALUE_TOLERANCE * (values[-1] - leading)
        ).all():
            break
    return values, block


def _have_small_residuals(
    operator: Operator, image: Floats, coefficients: Floats, values: Floats
) -> bool:
    """Return whether the first Ritz vectors have small residuals relative to their gaps."""
    first = values[: coefficients.shape[1]]
    squared_norms = (
        coefficients * (compute_inner_products([image], operator.mass, image) @ coefficients)
    ).sum(axis=0)
    return bool((squared_norms - first**2 < (_MAX_ANGLE * (values[-1] - first)) ** 2).all())


def _choose_filter(operator: Operator, values: Floats, n_needed: int | None) -> tuple[float, int]:
    """Return the cutoff and degree of a filter that passes the eigenvalues up to `values`."""
    min_cutoff = operator.bound * (_GROWTH / (2 * _MAX_DEGREE)) ** 2
    cutoff = min(max(values[-1], min_cutoff), 0.75 * operator.bound)
    growth = operator.compute_growth_rate(cutoff)
    degree = min(max(math.ceil(_GROWTH / growth), _MIN_DEGREE), int(_MAX_GROWTH / growth))
    needed_growth = operator.compute_growth_rate(cutoff, values[:n_needed][-1])
    if degree * needed_growth > _GROWTH:  # A wide gap takes few products.
        degree = math.ceil(_GROWTH / needed_growth)
    return cutoff, degree
