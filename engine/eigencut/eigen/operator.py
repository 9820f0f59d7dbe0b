"""The eigenproblem of a graph as a symmetric operator on blocks of vectors."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from eigencut.graph.graph import Graph
from eigencut.kernels.backend import Floats, get_namespace
from eigencut.kernels.laplacian import multiply_sparse_dense
from eigencut.kernels.noise import generate_noise


def ensure_positive_mass(mass: Floats) -> Floats:
    """Give unit mass to nodes that have none: they have no edges, so any mass would do."""
    return get_namespace(mass).where(mass > 0, mass, 1.0)


@dataclass(frozen=True, eq=False)
class Operator:
    """A = M⁻¹ (L + τ) with M = mass + τ, which is symmetric in the inner product xᵀ M y."""

    graph: Graph
    mass: Floats  # (n_nodes,) the diagonal of M, positive
    diagonal: Floats  # (n_nodes,) the diagonal of A
    row_factors: Floats  # (n_nodes,) -1 / mass: the factor on the weights of each row

    @classmethod
    def from_graph(cls, graph: Graph, regularization: Floats | float = 0.0) -> "Operator":
        mass = ensure_positive_mass(graph.mass + regularization)
        return cls(graph, mass, (graph.degrees + regularization) / mass, -1 / mass)

    @cached_property
    def bound(self) -> float:
        """No eigenvalue is larger (Gershgorin). Positive, even if there are no edges."""
        return float((self.diagonal + self.graph.degrees / self.mass).max()) or 1.0

    def __call__(self, block: Floats, out: Floats | None = None) -> Floats:
        return multiply_sparse_dense(
            self.graph.rows, self.diagonal, self.row_factors, block, out=out
        )

    def generate_noise(self, n_columns: int, rng: np.random.Generator, norm: float = 1.0) -> Floats:
        """Return vectors of about this `norm`, with equal expected energy in all eigenvectors."""
        return generate_noise(norm / (len(self.mass) / 3 * self.mass) ** 0.5, n_columns, rng)

    def compute_growth_rate(self, cutoff: float, value: float = 0.0) -> float:
        """Return the log of the gain at `value` for each degree of `apply_chebyshev_filter`."""
        return math.acosh(1 + 2 * max(cutoff - value, 0) / (self.bound - cutoff))

    def apply_chebyshev_filter(self, cutoff: float, degree: int, block: Floats) -> Floats:
        """Return p(A) @ block, for the Chebyshev polynomial within ±1 from `cutoff` to `bound`.

        Below `cutoff`, p exceeds 1 and grows toward eigenvalue 0. `block` is overwritten.
        """
        center, radius = (self.bound + cutoff) / 2, (self.bound - cutoff) / 2
        diagonal, row_factors = (center - self.diagonal) / radius, self.row_factors / -radius
        previous, current = (
            block,
            multiply_sparse_dense(self.graph.rows, diagonal, row_factors, block),
        )
        diagonal *= 2
        row_factors *= 2
        for _ in range(degree - 1):
            multiply_sparse_dense(
                self.graph.rows, diagonal, row_factors, current, -1.0, previous, out=previous
            )
            previous, current = current, previous
        return current
