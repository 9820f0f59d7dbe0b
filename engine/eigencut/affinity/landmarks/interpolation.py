"""Interpolate rows from their nearest landmarks, and label them by a vote."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from eigencut.affinity.indexed_points import NeighborInterpolator
from eigencut.affinity.reduction import InterpolationWeights
from eigencut.input.points import Points
from eigencut.input.sample import Sample
from eigencut.kernels.backend import Array, Device, Floats, Ints, get_namespace
from eigencut.kernels.groups import Groups
from eigencut.kernels.landmarks import compute_gaussian_weights
from eigencut.neighbors import Index, Neighbors

_DECAY_EXPONENT = 1.5  # The last weight of a typical row is exp(-this) of its first.
_MAX_RELATIVE_RADIUS = 1.5  # The cells of one Gaussian cluster mostly stay under this.
_MAX_EXPONENT = 25.0  # No weight underflows, so that rounding disconnects no landmark.


@dataclass(frozen=True, eq=False)
class LandmarkInterpolator:
    """The weight of a landmark at distance d from a row is proportional to exp(-gamma · d²)."""

    index: Index
    n_nearest: int
    gamma: float  # in working coordinates
    # (n_landmarks,) float32 factors of at most 1, for the distances of each landmark's rows
    distance_factors: Floats | None = None

    @classmethod
    def fit(
        cls, index: Index, n_nearest: int, sample: Sample
    ) -> tuple["LandmarkInterpolator", Neighbors]:
        """Choose gamma by how much farther a row's last landmark is than its first."""
        neighbors = index.query(sample.points, min(n_nearest, len(index)))
        xp = get_namespace(neighbors.distances)
        squared_distances = neighbors.distances.astype(np.float64) ** 2
        spread = max(float(xp.median(squared_distances[:, -1] - squared_distances[:, 0])), 1e-30)
        return cls(index, squared_distances.shape[1], _DECAY_EXPONENT / spread), neighbors

    def __call__(self, block: Array) -> InterpolationWeights:
        return self.compute_weights(
            self.index.query(Points(block, self.index.frame), self.n_nearest)
        )

    def to_device(self, device: Device) -> Self:
        factors = None if self.distance_factors is None else device.put(self.distance_factors)
        return replace(self, index=self.index.to_device(device), distance_factors=factors)

    def adapt_to_cells(self, neighbors: Neighbors) -> Self:
        """Widen the kernel in cells that are much wider than usual, which it would disconnect."""
        xp, distances = get_namespace(neighbors.distances), neighbors.distances[:, 0]
        cells = Groups.from_labels(neighbors.indices[:, 0], len(self.index))
        radii = cells.sum(distances.astype(np.float64)) / xp.maximum(cells.counts, 1)
        limit = _MAX_RELATIVE_RADIUS * float(xp.median(distances))
        if limit == 0:  # Most sampled rows are landmarks.
            return self
        return replace(self, distance_factors=(limit / radii.clip(limit)).astype(np.float32))

    def get_landmarks(self) -> Floats:
        """Return the landmarks as rows like those of X."""
        return self.index.frame.apply_inverse(self.index.take(slice(None)))

    def compute_weights(self, neighbors: Neighbors) -> InterpolationWeights:
        distances = neighbors.distances
        if self.distance_factors is not None:
            distances = distances * self.distance_factors[neighbors.indices[:, :1]]
        return InterpolationWeights(
            neighbors.indices,
            compute_gaussian_weights(distances, self.gamma, _MAX_EXPONENT),
            neighbors.distances[:, -1].copy(),
        )


@dataclass(frozen=True, eq=False)
class Labeler:
    """The function from a block of rows to their labels."""

    interpolator: LandmarkInterpolator
    node_labels: Ints
    votes: bool  # If not, a row takes the label of its nearest landmark.

    @classmethod
    def from_assignments(
        cls,
        interpolator: LandmarkInterpolator,
        node_labels: Ints,
        sample_assignments: InterpolationWeights,
    ) -> "Labeler":
        """Label by vote, unless that leaves a cluster without any row of `sample_assignments`."""
        xp = get_namespace(node_labels)
        n_nonempty = len(xp.unique(sample_assignments.vote_labels(node_labels)))
        return cls(interpolator, node_labels, n_nonempty == len(xp.unique(node_labels)))

    def __call__(self, block: Array, interpolation: InterpolationWeights | None = None) -> Ints:
        """Passing the `interpolation` of `block` skips the neighbor search."""
        return self.assign_labels(interpolation or self.interpolator(block))

    def to_device(self, device: Device) -> Self:
        return type(self)(
            self.interpolator.to_device(device), device.put(self.node_labels), self.votes
        )

    def assign_labels(self, interpolation: InterpolationWeights) -> Ints:
        return (
            interpolation.vote_labels(self.node_labels)
            if self.votes
            else self.node_labels[interpolation.nodes[:, 0]]
        )


@dataclass(frozen=True, eq=False)
class Averager:
    """The function from a block of rows to their means of the landmarks' values."""

    interpolator: LandmarkInterpolator | NeighborInterpolator
    values: Floats  # (n_landmarks, n_columns)

    def __call__(self, block: Array) -> Floats:
        return self.interpolator(block).average_values(self.values)

    def to_device(self, device: Device) -> Self:
        return type(self)(self.interpolator.to_device(device), device.put(self.values))
