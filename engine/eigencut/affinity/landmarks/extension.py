"""Orthogonal eigenvectors of a Nyström approximation F J Fᵀ, from one more pass over the rows.

With degrees D = F J Fᵀ 1, each eigenvector of the normalized Laplacians whose eigenvalue is not 1
is D⁻¹ F a for some a (Fowlkes, Belongie, Chung and Malik, 2004). For the unnormalized Laplacian
this gives the best vectors of that form, which are close while eigenvalues are below the degrees.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from eigencut.affinity.landmarks.factor import Columns, Pseudoinverse, SubclusterSums, iterate_tiles
from eigencut.kernels.backend import (
    Array,
    Device,
    Floats,
    get_device,
    get_namespace,
    map_row_blocks,
    to_host,
)

_MIN_DEGREE = 1e-3  # of a cruder estimate that is never negative
_CUTOFF = 1e-13


@dataclass(frozen=True, eq=False)
class Factor:
    """The function from rows to their rows of F and their degrees."""

    columns: Columns
    inverse: Pseudoinverse
    to_degrees: Floats  # (n_landmarks, 2) from a row of C to its degree, and to the lower bound

    @classmethod
    def from_sums(cls, columns: Columns, inverse: Pseudoinverse, sums: SubclusterSums) -> "Factor":
        exact = inverse.root @ (inverse.signs * (sums.columns.sum(axis=0) @ inverse.root))
        both = get_namespace(exact).stack([exact, _MIN_DEGREE * sums.sizes], axis=1)
        return cls(columns, inverse, both)

    def compute_degrees(self, values: Floats) -> Floats:
        degrees = (values @ self.to_degrees).max(axis=1)
        return get_namespace(values).where(degrees > 0, degrees, 1.0)

    def to_device(self, device: Device) -> Self:
        columns, inverse = self.columns.to_device(device), self.inverse.to_device(device)
        return type(self)(columns, inverse, device.put(self.to_degrees))


@dataclass(frozen=True, eq=False)
class GramSummarizer:
    """The function from a block of rows to its term of Fᵀ D^-power F."""

    factor: Factor
    power: int

    def __call__(self, block: Array, weights: Floats) -> Floats:
        xp, factor = get_namespace(weights), self.factor
        n_landmarks, rank = factor.inverse.root.shape
        total = xp.zeros((rank, rank))
        for rows, values in iterate_tiles(factor.columns, n_landmarks, block):
            scales = xp.sqrt(weights[rows]) * factor.compute_degrees(values) ** (-self.power / 2)
            values *= scales[:, None]
            scaled = values @ factor.inverse.root
            total += scaled.T @ scaled
        return total

    def to_device(self, device: Device) -> Self:
        return replace(self, factor=self.factor.to_device(device))


@dataclass(frozen=True, eq=False)
class Extension:
    """Eigenvalues, and the coefficients that express the eigenvectors in the columns of C."""

    factor: Factor
    values: Floats  # the eigenvalues, on the host
    coefficients: Floats  # (n_landmarks, n_pairs)

    @classmethod
    def solve(cls, factor: Factor, gram: Floats, mass: Floats) -> "Extension":
        """Solve (G - G J G) a = λ · mass · a, where G is the `gram` of power 1."""
        xp = get_namespace(gram)
        scales, axes = xp.linalg.eigh(mass)
        kept = xp.flatnonzero(scales > _CUTOFF * scales[-1])
        basis = axes[:, kept] / xp.sqrt(scales[kept])
        image = gram @ basis
        values, vectors = xp.linalg.eigh(basis.T @ image - (image.T * factor.inverse.signs) @ image)
        coefficients = factor.inverse.root @ (basis @ vectors)
        signs = xp.where(factor.to_degrees[:, 1] @ coefficients >= 0, 1.0, -1.0)
        return cls(factor, to_host(values), coefficients * signs)


@dataclass(frozen=True, eq=False)
class Embedder:
    """The function from a block of rows to their eigenvectors: D^-power C · coefficients."""

    factor: Factor
    coefficients: Floats  # (n_landmarks, n_pairs)
    n_vectors: int  # Columns beyond n_pairs are zero.
    power: float

    def __call__(self, block: Array) -> Floats:
        xp, coefficients = get_namespace(self.coefficients), self.coefficients[:, : self.n_vectors]
        vectors = xp.zeros((block.shape[0], self.n_vectors), np.float64)

        def fill_tile(rows: slice) -> None:
            values = self.factor.columns(block[rows])
            scales = self.factor.compute_degrees(values)[:, None] ** -self.power
            vectors[rows, : coefficients.shape[1]] = (values @ coefficients) * scales

        list(map_row_blocks(get_device(block), fill_tile, len(vectors), 8 * len(coefficients)))
        return vectors

    def to_device(self, device: Device) -> Self:
        factor, coefficients = self.factor.to_device(device), device.put(self.coefficients)
        return replace(self, factor=factor, coefficients=coefficients)
