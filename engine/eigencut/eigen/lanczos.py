"""Thick-restart block Lanczos on a Chebyshev polynomial of the operator.

The block is wider than the number of pairs requested, so repeated eigenvalues are resolved.
The polynomial moves the work from orthogonalisation to sparse products, which cost far less.
"""

import math

import numpy as np

from eigencut.eigen.convergence import Estimate, Problem
from eigencut.eigen.operator import Operator
from eigencut.kernels.backend import Floats, get_namespace
from eigencut.utils.linalg import (
    combine_blocks,
    compute_inner_products,
    compute_whitening,
    orthogonalize_block,
    select_columns,
)

_N_STEPS = 2  # Blocks added between restarts.
_MAX_RESTARTS = 60
_MAX_DEGREE = 100
_GROWTH = 3.0  # A step should amplify the first unconverged pair by about exp(this).
_MAX_GROWTH = 22.0  # Rounding errors along converged vectors may grow by exp(this).
_DEPENDENT = 1e-12  # A direction with a smaller squared sine to the others is rounding noise.


def run_lanczos(problem: Problem, start: Estimate) -> Estimate:
    """Improve `start` until it converges, or for a bounded number of restarts."""
    values, block = start.values, start.block
    workspace = get_namespace(block).empty_like(block)
    for restart in range(_MAX_RESTARTS + 1):
        norms = problem.compute_residuals(values, block, workspace)[1]
        active = problem.find_active(values, norms)
        if not len(active) or restart == _MAX_RESTARTS:
            break
        cutoff, degree = _choose_filter(
            problem.operator, values, problem.find_unconverged(values, norms)[-1]
        )
        blocks, newest = [block], select_columns(block, active, workspace)
        for _ in range(_N_STEPS):
            newest = problem.operator.apply_chebyshev_filter(cutoff, degree, newest.copy())
            newest = _orthonormalize_block([problem.null, *blocks], problem.operator.mass, newest)
            if not newest.shape[1]:  # The space is invariant.
                break
            blocks.append(newest)
        values, block = _restart_basis(problem.operator, blocks)
    return Estimate(values, block, start.n_iterations + restart)


def _choose_filter(operator: Operator, values: Floats, slowest: int) -> tuple[float, int]:
    """Return the cutoff and degree of a filter that amplifies `values[slowest]`."""
    bound = operator.bound
    cutoff = min(max(values[-1], values[slowest] + bound / _MAX_DEGREE**2), 0.99 * bound)
    gap = max(cutoff - values[slowest], bound / _MAX_DEGREE**2)
    degree = _GROWTH / (2 * math.sqrt(gap / (bound - cutoff)))
    return cutoff, math.ceil(
        min(degree, _MAX_DEGREE, _MAX_GROWTH / operator.compute_growth_rate(cutoff))
    )


def _orthonormalize_block(bases: list[Floats], mass: Floats, block: Floats) -> Floats:
    for _ in range(2):  # The second pass removes the rounding that the first magnifies.
        if block.shape[1]:
            orthogonalize_block(bases, mass, block)
            block = combine_blocks(
                [block], compute_whitening(compute_inner_products([block], mass, block), _DEPENDENT)
            )
    return block


def _restart_basis(operator: Operator, blocks: list[Floats]) -> tuple[Floats, Floats]:
    """Return as many of the best pairs in the span of `blocks` as the first block holds."""
    offsets = np.cumsum([block.shape[1] for block in blocks])
    stiffness = np.zeros((offsets[-1], offsets[-1]))
    for count, (block, end) in enumerate(zip(blocks, offsets, strict=True), 1):
        border = compute_inner_products(blocks[:count], operator.mass, operator(block))
        stiffness[:end, end - block.shape[1] : end] = border
        stiffness[end - block.shape[1] : end, :end] = border.T
    values, vectors = np.linalg.eigh(stiffness)
    return values[: offsets[0]], combine_blocks(blocks, vectors[:, : offsets[0]])
