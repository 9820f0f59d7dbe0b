"""Find separated groups that are too small to appear in a uniform sample.

One pass collects isolated rows: those far from the sample, relative to its local spacing. Most are
in the tails of sampled clusters. A separated group differs from a tail in two ways: it contains
the nearest neighbors of all its rows, and none of its rows is near the threshold of isolation.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from eigencut.affinity.indexed_points import NeighborInterpolator
from eigencut.affinity.landmarks.cells import LabeledBalls
from eigencut.input.points import Points
from eigencut.kernels.backend import Array, Device, Floats, Ints, get_namespace, to_host
from eigencut.neighbors import build_index
from eigencut.streaming.chunk import concatenate_batches
from eigencut.streaming.hashing import compute_row_hashes

N_SAMPLE_NEIGHBORS = 10  # A group with this many sampled rows is not isolated, and needs no more.
_MIN_SPACINGS = 1.5  # An isolated row's last neighbor is this many of its own spacings away.
_MIN_GROUP_ISOLATION = 1.3
# On a line, a chance gap exceeds the distance to 15 neighbors with probability 2^-15.
_N_GROUP_NEIGHBORS = 15
_ROWS_PER_STRATUM = 3 * _N_GROUP_NEIGHBORS
_N_LEVELS = 16  # half-octaves of isolation. Strata keep a tail from displacing a group beyond it.
_ROWS_PER_GROUP = 2 * N_SAMPLE_NEIGHBORS


@dataclass(frozen=True, eq=False)
class IsolatedRows:
    """The isolated rows with the lowest hashes in each stratum, whatever the order of summation."""

    rows: Array
    isolations: Floats  # at least 1
    strata: Ints  # the nearest landmark and the level of isolation
    hashes: Ints
    stratum_weights: Floats  # (n_strata,) of all isolated rows, retained or not

    def __add__(self, other: Self) -> Self:
        weights = self.stratum_weights + other.stratum_weights
        if not (len(self.strata) and len(other.strata)):
            return replace(self if len(self.strata) else other, stratum_weights=weights)
        batch = concatenate_batches((part.rows, part.isolations) for part in (self, other))
        assert batch is not None
        strata = np.concatenate([self.strata, other.strata])
        hashes = np.concatenate([self.hashes, other.hashes])
        return type(self)(*batch, strata, hashes, weights).truncate_strata()

    def truncate_strata(self) -> Self:
        kept = _select_lowest(self.strata, self.hashes, _ROWS_PER_STRATUM)
        return replace(
            self,
            rows=self.rows[kept],
            isolations=self.isolations[kept],
            strata=self.strata[kept],
            hashes=self.hashes[kept],
        )

    def to_device(self, device: Device) -> Self:
        return self  # The arrays are on the host already.


def _select_lowest(groups: Ints, keys: Ints, count: int) -> Ints:
    """Return the indices of the `count` lowest keys in each group."""
    order = np.lexsort((keys, groups))
    ranks = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    return order[ranks < count]


@dataclass(frozen=True, eq=False)
class IsolatedRowCollector:
    """The function from a block of rows to its `IsolatedRows`."""

    interpolator: NeighborInterpolator
    balls: LabeledBalls

    def __call__(self, block: Array, weights: Floats) -> IsolatedRows:
        xp, points = get_namespace(weights), self.interpolator.to_points(block)
        cells, isolations = self.balls.locate_points(points)
        rows = xp.flatnonzero((isolations >= 1) & (weights > 0))
        if len(rows):
            spacings = self._measure_spacings(points.select_subset(rows))
            isolations[rows] = xp.minimum(isolations[rows], spacings / _MIN_SPACINGS)
            rows = rows[isolations[rows] >= 1]
        values, isolations = to_host(block[rows]), to_host(isolations[rows])
        levels = np.minimum(2 * np.log2(isolations), _N_LEVELS - 1).astype(np.int64)
        strata = _N_LEVELS * to_host(cells[rows]) + levels
        totals = np.bincount(strata, to_host(weights[rows]), _N_LEVELS * len(self.balls.radii))
        hashes = compute_row_hashes(values)
        return IsolatedRows(values, isolations, strata, hashes, totals).truncate_strata()

    def _measure_spacings(self, points: Points) -> Floats:
        """Return the distance to the last few sampled neighbors, in units of their own spacing."""
        assert self.interpolator.scales is not None
        neighbors = self.interpolator.index.query(points, N_SAMPLE_NEIGHBORS)
        scales = self.interpolator.scales[neighbors.indices[:, -3:]]
        return (neighbors.distances[:, -3:].astype(np.float64) / scales).max(axis=1)

    def to_device(self, device: Device) -> Self:
        return type(self)(self.interpolator.to_device(device), self.balls.to_device(device))


def select_separated_rows(
    isolated: IsolatedRows, interpolator: NeighborInterpolator, min_weight: float
) -> Array:
    """Return a few rows of each separated group whose weight is at least `min_weight`."""
    n_rows = len(isolated.strata)
    if n_rows <= _N_GROUP_NEIGHBORS or isolated.isolations.max() < _MIN_GROUP_ISOLATION:
        return isolated.rows[:0]
    index = build_index(interpolator.to_points(isolated.rows))
    sources = np.repeat(index.order, _N_GROUP_NEIGHBORS)
    targets = index.order[index.neighbors(_N_GROUP_NEIGHBORS).indices].ravel()
    edges = sparse.csr_array((np.ones(len(sources), bool), (sources, targets)), (n_rows, n_rows))
    _, groups = connected_components(edges, connection="strong")
    # A retained row represents an equal part of its stratum.
    weights = isolated.stratum_weights[isolated.strata]
    weights /= np.bincount(isolated.strata)[isolated.strata]
    is_separated = np.bincount(groups, weights) >= min_weight
    is_separated[groups[sources[groups[sources] != groups[targets]]]] = False
    is_separated[groups[isolated.isolations < _MIN_GROUP_ISOLATION]] = False
    selected = _select_lowest(groups, isolated.hashes, _ROWS_PER_GROUP)
    return isolated.rows[selected[is_separated[groups[selected]]]]
