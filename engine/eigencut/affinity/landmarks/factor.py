"""The Nyström approximation C W⁺ Cᵀ of a kernel (Williams and Seeger, 2001), block by block.

C holds the kernel between rows and landmarks, and W that among the landmarks. C is computed a
few hundred rows at a time, and never held.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from eigencut.affinity.kernel import Gaussian, KernelGraph
from eigencut.affinity.reduction import InterpolationWeights
from eigencut.input.points import CoordinateTransform
from eigencut.kernels.backend import (
    Array,
    Device,
    Floats,
    get_device,
    get_namespace,
    split_row_blocks,
)
from eigencut.kernels.groups import Groups
from eigencut.kernels.landmarks import add_rows
from eigencut.utils.blocks import to_device

_CUTOFF = 1e-10  # Eigenvalues of W under this fraction of the largest are rounding error.
# Where W is indefinite, eigenvalues pass through zero by chance while C has weight along them.
_INDEFINITE_CUTOFF = 0.3  # of the most negative eigenvalue


@dataclass(frozen=True, eq=False)
class GaussianColumns:
    frame: CoordinateTransform
    kernel: Gaussian

    def __call__(self, block: Array) -> Floats:
        return self.kernel(self.frame.apply(block))

    def to_device(self, device: Device) -> Self:
        return type(self)(self.frame.to_device(device), self.kernel.to_device(device))


@dataclass(frozen=True, eq=False)
class KernelColumns:
    kernel: KernelGraph
    rows: Array

    def __call__(self, block: Array) -> Floats:
        return get_namespace(block).maximum(self.kernel.compute_kernel(block, self.rows), 0)

    def to_device(self, device: Device) -> Self:
        return replace(self, rows=to_device(device, self.rows))


Columns = GaussianColumns | KernelColumns


def iterate_tiles(columns: Columns, n_columns: int, block: Array) -> Iterator[tuple[slice, Floats]]:
    """Yield the rows of C for `block`, in tiles that fit the cache."""
    for rows in split_row_blocks(get_device(block), block.shape[0], 8 * n_columns):
        yield rows, columns(block[rows])


@dataclass(frozen=True, eq=False)
class Pseudoinverse:
    """W⁺ = root · diag(signs) · rootᵀ, so that F = C · root factors the approximation."""

    root: Floats  # (n_landmarks, rank)
    signs: Floats  # (rank,)

    @classmethod
    def from_matrix(cls, matrix: Floats) -> "Pseudoinverse":
        xp = get_namespace(matrix)
        values, vectors = xp.linalg.eigh((matrix + matrix.T) / 2)
        cutoff = xp.maximum(_CUTOFF * values[-1], -_INDEFINITE_CUTOFF * values[0])
        kept = xp.flatnonzero(xp.abs(values) > cutoff)
        return cls(vectors[:, kept] / xp.sqrt(xp.abs(values[kept])), xp.sign(values[kept]))

    def to_device(self, device: Device) -> Self:
        return type(self)(to_device(device, self.root), to_device(device, self.signs))

    def reconstruct_kernel(self, columns: Floats) -> Floats:
        """Return columns · W⁺ · columnsᵀ."""
        factor = columns @ self.root
        return (factor * self.signs) @ factor.T

    def estimate_error(self, columns: Floats, exact: Floats) -> float:
        """Return the relative Frobenius error between different rows, whose kernel is `exact`."""
        xp = get_namespace(exact)
        is_pair = 1 - xp.eye(len(exact))
        error, size = (
            float(xp.linalg.norm(is_pair * m))
            for m in (self.reconstruct_kernel(columns) - exact, exact)
        )
        return error / size if size else float(error > 0)


@dataclass(frozen=True, eq=False)
class SubclusterSums:
    """Sums over subclusters. A subcluster is the set of rows that share a nearest landmark."""

    columns: Floats  # (n_landmarks, n_landmarks) the sum of each subcluster's rows of C
    sizes: Floats  # (n_landmarks,) its rows, by weight
    counts: Floats  # (n_landmarks,) its rows of any weight above zero

    def __add__(self, other: "SubclusterSums") -> "SubclusterSums":
        return SubclusterSums(
            self.columns + other.columns, self.sizes + other.sizes, self.counts + other.counts
        )

    def to_device(self, device: Device) -> Self:
        return type(self)(*(to_device(device, a) for a in (self.columns, self.sizes, self.counts)))


@dataclass(frozen=True, eq=False)
class SubclusterSummarizer:
    columns: Columns
    n_landmarks: int

    def __call__(
        self, block: Array, interpolation: InterpolationWeights, weights: Floats
    ) -> SubclusterSums:
        subclusters = interpolation.nodes[:, 0].copy()
        sums = get_namespace(weights).zeros((self.n_landmarks,) * 2)
        for rows, values in iterate_tiles(self.columns, self.n_landmarks, block):
            add_rows(values, subclusters[rows], weights[rows], sums)
        groups = Groups.from_labels(subclusters, self.n_landmarks)
        counts = groups.sum((weights > 0).astype(np.float64))
        return SubclusterSums(sums, groups.sum(weights), counts)

    def to_device(self, device: Device) -> Self:
        return replace(self, columns=self.columns.to_device(device))
