"""Balls around a few points of a coreset, inside which a row needs no search of the whole."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from eigencut.affinity.indexed_points import NeighborInterpolator
from eigencut.affinity.reduction import InterpolationWeights
from eigencut.input.points import Points
from eigencut.kernels.backend import Array, Device, Floats, Ints, get_namespace
from eigencut.neighbors import Index, Neighbors
from eigencut.utils.sampling import draw_stratified_indices

_N_NEAREST = 3  # A point with another label limits the radius of this many landmarks.
_MIN_MEMBERS = 20  # Fewer points do not estimate a cell's radius, and may all be outliers.
_RADIUS_QUANTILE = 0.9  # of the members' distances, so that outliers do not widen a ball
_MARGIN = 1.25  # the factor by which a ball exceeds that quantile, and falls short of a conflict


@dataclass(frozen=True, eq=False)
class LandmarkCells:
    """The Voronoi cells of random points of an index. All arrays are on the host."""

    landmarks: Index  # `order` holds their positions in the index
    nearest: Neighbors  # the nearest landmarks of each point of the index

    @classmethod
    def from_index(cls, index: Index, n_landmarks: int) -> Self:
        rng = np.random.default_rng(0)
        landmarks = index.select_subset(draw_stratified_indices(len(index), n_landmarks, rng))
        points = index.take(slice(None))
        # In many dimensions a few landmarks are the nearest of most points. The others get no
        # ball, so a row that is nearest to one of them would take the slow path for no reason.
        counts = np.bincount(
            landmarks.search_from(points, 1).indices[:, 0], minlength=len(landmarks)
        )
        landmarks = index.select_subset(
            landmarks.order[counts >= min(_MIN_MEMBERS, int(counts.max()))]
        )
        return cls(landmarks, landmarks.search_from(points, min(_N_NEAREST, len(landmarks))))

    def find_balls(self, point_labels: Ints) -> "LabeledBalls":
        """Return, around each landmark, a ball in which all points of the index have one label."""
        cells, distances = self.nearest.indices, self.nearest.distances
        labels = point_labels[self.landmarks.order]
        counts = np.bincount(cells[:, 0], minlength=len(labels))
        ranks = counts.cumsum() - counts + (_RADIUS_QUANTILE * counts).astype(int)
        ascending = distances[np.lexsort((distances[:, 0], cells[:, 0])), 0]
        radii = _MARGIN * ascending.take(ranks, mode="clip") * (counts >= _MIN_MEMBERS)
        is_conflict = labels[cells] != point_labels[:, None]
        np.minimum.at(radii, cells[is_conflict], distances[is_conflict] / _MARGIN)
        return LabeledBalls(self.landmarks, radii, labels)


@dataclass(frozen=True, eq=False)
class LabeledBalls:
    landmarks: Index
    radii: Floats
    labels: Ints

    def locate_points(self, points: Points) -> tuple[Ints, Floats]:
        """Return each point's nearest landmark, and its distance in radii: under 1 is inside."""
        nearest = self.landmarks.query(points, 1)
        cells, distances = nearest.indices[:, 0], nearest.distances[:, 0].astype(np.float64)
        return cells, (distances + 1e-100) / (self.radii[cells].astype(np.float64) + 1e-200)

    def to_device(self, device: Device) -> Self:
        radii, labels = device.put(self.radii), device.put(self.labels)
        return type(self)(self.landmarks.to_device(device), radii, labels)


@dataclass(frozen=True, eq=False)
class CoresetLabeler:
    """Give a row the label of its ball, or outside all balls the vote of its nearest points."""

    interpolator: NeighborInterpolator
    node_labels: Ints
    balls: LabeledBalls

    def __call__(self, block: Array, interpolation: InterpolationWeights | None = None) -> Ints:
        """Passing the `interpolation` of `block` skips the search of the coreset."""
        cells, relative_distances = self.balls.locate_points(self.interpolator.to_points(block))
        labels = self.balls.labels[cells]
        outside = get_namespace(cells).flatnonzero(relative_distances >= 1)
        if interpolation is not None:
            labels[outside] = interpolation.vote_labels(self.node_labels)[outside]
        elif len(outside):
            labels[outside] = self.interpolator(block[outside]).vote_labels(self.node_labels)
        return labels

    def to_device(self, device: Device) -> Self:
        return replace(
            self,
            interpolator=self.interpolator.to_device(device),
            node_labels=device.put(self.node_labels),
            balls=self.balls.to_device(device),
        )
