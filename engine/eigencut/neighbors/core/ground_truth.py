"""The exact neighbors of a sample, for tuning an approximate search and measuring its recall."""

from dataclasses import dataclass

import numpy as np

from eigencut.kernels.backend import Floats, Ints, get_namespace, to_device_like, to_host
from eigencut.neighbors.core.brute_force import search_brute_force
from eigencut.utils.sampling import draw_stratified_indices

SAMPLE_SIZE = 256
# A recall of .9 is needed. One point's recall has a standard deviation of .15, so the sample's
# has .01. Three times that is added, and a margin because the search is tuned to the sample.
TARGET_RECALL = 0.935
# For wide rows the full sample would cost as much as the search in a projection that it tunes.
# The margin above is still 2.6 standard errors of this one.
_MIN_WIDE_FEATURES, _WIDE_SAMPLE_SIZE = 512, 128


@dataclass(frozen=True, eq=False)
class GroundTruth:
    rows: Ints  # (n_sampled,)
    indices: Ints  # (n_sampled, 1 + n_neighbors): the row itself, or a copy, comes first
    squared_distances: Floats  # their squared distances

    @classmethod
    def from_points(
        cls, points: Floats, n_neighbors: int, rng: np.random.Generator
    ) -> "GroundTruth":
        n_sampled = SAMPLE_SIZE if points.shape[1] < _MIN_WIDE_FEATURES else _WIDE_SAMPLE_SIZE
        rows = to_device_like(points, draw_stratified_indices(len(points), n_sampled, rng))
        top_k = search_brute_force(points[rows], points, min(1 + n_neighbors, len(points)))
        return cls(rows, top_k.indices, top_k.squared_distances)

    def estimate_dimension(self) -> float:
        """Return the median intrinsic dimension around the rows (Levina and Bickel, 2004)."""
        logs = np.log(to_host(self.squared_distances)[:, 1:].clip(1e-30, 1e30)) / 2
        growth = float(np.median((logs[:, -1:] - logs).sum(axis=1)))
        return (logs.shape[1] - 1) / growth if growth > 0 else 0.0

    def find_ranks_in(self, lists: Ints) -> Ints:
        """Return the rank of each true neighbor in its row of `lists`; the row length if absent."""
        xp = get_namespace(lists)
        matches = self.indices[:, :, None] == lists[:, None, :]
        return xp.where(matches.any(axis=2), matches.argmax(axis=2), lists.shape[1])
