"""Knyazev's locally optimal block preconditioned conjugate gradients.

The basis [null | Ritz vectors | last steps] is kept orthonormal, and its small stiffness matrix is
updated instead of its image. Residuals are computed afresh, so rounding cannot accumulate.
"""

import numpy as np

from eigencut.eigen.convergence import Estimate, Problem
from eigencut.eigen.multigrid import build_multigrid
from eigencut.eigen.operator import Operator
from eigencut.graph.coarsening import Hierarchy
from eigencut.kernels.backend import Floats, Ints, get_namespace
from eigencut.utils.linalg import (
    combine_blocks_into,
    compute_inner_products,
    compute_ritz_pairs,
    compute_whitening,
    orthogonalize_block,
    select_columns,
    view_workspace,
)

_MAX_ITERATIONS = 300
_INDEPENDENT = 1e-4  # With a larger squared sine to the basis, a direction can be used as it is.
_DEPENDENT = 1e-10  # A direction with a smaller squared sine to the others is rounding noise.
# The preconditioner's shift, relative to the last requested value. It keeps the vectors of nearly
# disconnected parts from dominating, and costs nothing until the value approaches it.
_SHIFT = 1e-4
_MIN_TARGET = 1e-8  # Relative to the operator's norm. Smaller shifts magnify rounding errors.


def run_lobpcg(problem: Problem, hierarchy: Hierarchy, start: Estimate) -> Estimate:
    """Improve `start` until it converges, or for a bounded number of iterations."""
    operator, n_null, n_columns = problem.operator, problem.null.shape[1], len(start.values)
    values, block, decrements = start.values, start.block, np.full(n_columns, np.inf)
    basis, shift = [problem.null, block], np.inf
    active: Ints = np.arange(n_columns)
    gram: Floats = np.eye(n_null + n_columns)
    stiffness = np.diag(np.pad(values, (n_null, 0)))
    work, free, occupied = (get_namespace(block).empty_like(block) for _ in range(3))

    for iteration in range(_MAX_ITERATIONS + 1):
        estimate = Estimate(values, block, start.n_iterations + iteration, decrements)
        active, residuals = _compute_active_residuals(problem, estimate, active, work, free)
        if not len(active) or iteration == _MAX_ITERATIONS:
            break
        target = max(values[problem.n_requested - 1], _MIN_TARGET * operator.bound)
        if shift > target / 10:
            shift = _SHIFT * target
            preconditioner = build_multigrid(hierarchy, shift)
        search = preconditioner.solve(residuals, view_workspace(free, len(active)))
        borders = _compute_borders(operator, basis, search, view_workspace(work, len(active)))
        gram, stiffness = _append_border(gram, borders[0]), _append_border(stiffness, borders[1])
        values, change = _compute_next_basis(
            gram, stiffness, slice(n_null, n_null + n_columns), active
        )
        decrements[active] = 0  # A locked pair keeps its largest decrement since it was active.
        decrements = np.maximum(decrements, estimate.values - values)
        gram, stiffness = change.T @ gram @ change, change.T @ stiffness @ change
        combine_blocks_into([*basis, search], change[:, n_null:], block, search)
        basis, free, occupied = [problem.null, block, search], occupied, free
    return estimate


def _compute_active_residuals(
    problem: Problem, estimate: Estimate, monitored: Ints, out: Floats, workspace: Floats
) -> tuple[Ints, Floats]:
    """Return the columns to improve, and their residuals in `out`. `workspace` is overwritten.

    Only the `monitored` columns are measured while any is active, and then all requested ones.
    """
    values, requested = estimate.values, np.arange(problem.n_requested)
    norms, vectors = np.zeros(len(values)), select_columns(estimate.block, monitored, workspace)
    residuals, norms[monitored] = problem.compute_residuals(
        values[monitored], vectors, view_workspace(out, len(monitored))
    )
    active = problem.find_active(values, norms, estimate.decrements)
    if not np.isin(active if len(active) else requested, monitored).all():
        return _compute_active_residuals(problem, estimate, np.arange(len(values)), out, workspace)
    if 0 < len(active) < len(monitored):
        chosen = select_columns(residuals, np.searchsorted(monitored, active), workspace)
        residuals = view_workspace(out, len(active))
        residuals[...] = chosen
    return active, residuals


def _compute_borders(
    operator: Operator, basis: list[Floats], search: Floats, workspace: Floats
) -> list[Floats]:
    """Return the Gram and stiffness columns of `search`, made orthogonal first if it needs it."""

    def compute_products() -> list[Floats]:
        return np.hsplit(
            compute_inner_products(
                [*basis, search], operator.mass, search, operator(search, workspace)
            ),
            2,
        )

    borders = compute_products()
    overlaps, search_gram = np.split(borders[0], [-search.shape[1]])
    scales = np.diag(search_gram) + np.finfo(float).tiny
    projected_gram = (search_gram - overlaps.T @ overlaps) / np.outer(scales**0.5, scales**0.5)
    if np.linalg.eigvalsh(projected_gram)[0] > _INDEPENDENT:
        return borders
    orthogonalize_block(basis, operator.mass, search)
    return compute_products()


def _append_border(matrix: Floats, border: Floats) -> Floats:
    """Return the symmetric matrix that starts with `matrix` and ends with the columns `border`."""
    return np.hstack([np.vstack([matrix, border[: len(matrix)].T]), border])


def _compute_next_basis(
    gram: Floats, stiffness: Floats, ritz: slice, active: Ints
) -> tuple[Floats, Floats]:
    """Return the new Ritz values, and the new basis in terms of the old one and the search."""
    n_null, n_columns = ritz.start, ritz.stop - ritz.start
    free = np.eye(len(gram))[:, n_null:]
    free[:n_null] = -gram[:n_null, n_null:]
    gram = free.T @ gram @ free
    values, vectors = compute_ritz_pairs(gram, stiffness[n_null:, n_null:], _DEPENDENT)
    vectors = vectors[:, :n_columns]
    steps = vectors[:, active]
    steps[:n_columns] = 0
    for _ in range(2):  # The second pass removes the rounding that the first magnifies.
        steps -= vectors @ (vectors.T @ gram @ steps)
        steps = steps @ compute_whitening(steps.T @ gram @ steps, _DEPENDENT)
    steps = np.pad(steps, [(0, 0), (0, len(active) - steps.shape[1])])
    return values[:n_columns], np.hstack([np.eye(len(free), n_null), free @ vectors, free @ steps])
