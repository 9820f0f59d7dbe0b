"""The problem given to an iterative eigensolver, and its convergence test."""

from dataclasses import dataclass

import numpy as np

from eigencut.eigen.operator import Operator
from eigencut.kernels.backend import Floats, Ints, to_device_like, to_host
from eigencut.kernels.laplacian import weigh_residuals
from eigencut.utils.linalg import apply_rayleigh_ritz, orthogonalize_block, round_up_to_tile

_ROUNDING = 1e-13  # Residuals under this fraction of the operator's norm are rounding error.
_ZERO_VALUE = 1e-14  # Values under this fraction of it are numerically zero.
_HIGH_FREQUENCY_ERROR = 1e-9  # Below this fraction of it, such error changes no Ritz value.
_MAX_GAP = 1e-3  # Gaps are capped at this fraction of it: convergence is then cheap.
_RELAXATION = 100  # By this factor a stationary pair's residual may exceed the tolerance.
_DECREMENT_RATIO = 5  # A multigrid step removes about this many times the error that it leaves.
_GUARD_ERROR = 0.05  # A guard pair is locked once its error is this fraction of its gap.
_MULTIPLICITY_TOLERANCE = (
    0.01  # Values within this fraction of each other count as one repeated value.
)


@dataclass(frozen=True, eq=False)
class Estimate:
    """A solver's state: Ritz pairs orthogonal to the null space, the requested ones first."""

    values: Floats  # (n_columns,) ascending, on the host
    block: Floats  # (n_nodes, n_columns) mass-orthonormal
    n_iterations: int = 0
    decrements: Floats | None = None  # of each value in the last multigrid step


@dataclass(frozen=True, eq=False)
class Problem:
    """Find the `n_requested` smallest eigenpairs of `operator` orthogonal to `null`."""

    operator: Operator
    null: Floats  # (n_nodes, n_components) mass-orthonormal indicators
    n_requested: int
    tolerance: float

    def compute_estimate(self, block: Floats, n_iterations: int = 0) -> Estimate:
        """Return the best pairs within the span of `block`, which is overwritten."""
        mass = self.operator.mass
        orthogonalize_block([self.null], mass, block)
        return Estimate(*apply_rayleigh_ritz(block, self.operator(block), mass)[:2], n_iterations)

    def compute_residuals(
        self, values: Floats, block: Floats, out: Floats | None = None
    ) -> tuple[Floats, Floats]:
        """Return L x - λ mass x for each column x, and on the host the norm of A x - λ x."""
        image = self.operator(block, out)
        squared_norms = weigh_residuals(
            image, block, to_device_like(block, values), self.operator.mass
        )
        return image, np.sqrt(to_host(squared_norms))

    def find_unconverged(
        self, values: Floats, norms: Floats, decrements: Floats | None = None
    ) -> Ints:
        """Return the requested columns whose residual is too large for their gap.

        Residual over gap bounds the sine of the angle to the eigenspace (Davis and Kahan).
        The gap runs to the block's last value. That is only an upper bound, so no gap counts
        for more than twice its value.

        After multigrid the residual is mostly high-frequency error, which rotates a vector far
        less than that bound. A looser bound suffices once the Ritz value stops decreasing.
        """
        requested = values[: self.n_requested]
        if (
            requested[-1] <= _ZERO_VALUE * self.operator.bound
        ):  # No vectors could have smaller values.
            return np.empty(0, int)
        gaps = np.maximum(
            np.minimum(values[-1] - requested, 2 * requested),
            _MULTIPLICITY_TOLERANCE * requested[-1],
        )
        limits = self.tolerance * gaps
        if decrements is not None:
            min_decrement = np.finfo(float).eps * self.operator.bound  # Less is rounding error.
            is_stationary = decrements[: self.n_requested] <= np.maximum(
                _DECREMENT_RATIO * self.tolerance * limits, min_decrement
            )
            relaxed = _RELAXATION * self.tolerance * np.maximum(gaps, values[-1] - requested)
            limits = np.where(
                is_stationary,
                np.maximum(relaxed, _HIGH_FREQUENCY_ERROR * self.operator.bound),
                limits,
            )
        limits = np.minimum(limits, self.tolerance * _MAX_GAP * self.operator.bound)
        limits = np.maximum(limits, _ROUNDING * self.operator.bound)
        return np.flatnonzero(~(norms[: self.n_requested] <= limits))

    def find_active(self, values: Floats, norms: Floats, decrements: Floats | None = None) -> Ints:
        """Return the columns to improve: none, or the unconverged and unlocked guard ones."""
        unconverged = self.find_unconverged(values, norms, decrements)
        if not len(unconverged):
            return unconverged
        needed = np.arange(len(values)) >= self.n_requested
        if decrements is not None:
            needed &= decrements >= _DECREMENT_RATIO * _GUARD_ERROR * (
                values - values[self.n_requested - 1]
            )
        needed[unconverged] = True
        return np.sort(np.lexsort((-norms, ~needed))[: round_up_to_tile(int(needed.sum()))])
