"""The distances of points to their neighbors, from which the gap test estimates densities."""

import math
from dataclasses import dataclass

import numpy as np

from eigencut.kernels.backend import (
    Floats,
    Ints,
    fill_row_blocks,
    get_namespace,
    to_device_like,
    to_host,
)
from eigencut.partition.level import CoarseLevel
from eigencut.partition.profile import MIN_POINTS, GraphProfile, sample_rows

# Real data in many dimensions is far from a Poisson process, so higher estimates are reduced. On
# sentence vectors, a limit of 4 finds 2 groups and one of 6 finds 35.
_MAX_DIMENSION = 5.0


@dataclass(frozen=True, eq=False)
class Radii:
    """The neighbor distances of the points, and their sums over the nodes of a coarse level.

    The columns are a node's count of points, then that count times the logarithm of its core
    distance and of its distances to the 2nd, the 5th and any 10th neighbor.
    """

    table: Floats  # a row for each of the finest nodes, on their device
    sums: Floats  # a row for each coarse node, on the host
    dimension: float  # of all the data

    @property
    def mean_log_cores(self) -> Floats:
        """(n_coarse_nodes,) the mean log core distance of each node's points."""
        return self.sums[:, 1] / self.sums[:, 0]

    def get_log_cores(self, finest_nodes: Ints) -> Floats:
        """Return the log core distances of these nodes, on the host."""
        rows = to_host(self.table[to_device_like(self.table, finest_nodes)])
        return rows[..., 1] / rows[..., 0]


def measure_radii(profile: GraphProfile, level: CoarseLevel) -> Radii | None:
    """Return None if the graph was not built from neighbor distances."""
    distances, xp = profile.core_distances, get_namespace(profile.sizes)
    if distances is None:
        return None
    sample = np.log(sample_rows(distances).clip(1e-30, 1e30))
    # Facco et al. (2017): log(r2 / r1) is exponential, and its rate is the dimension.
    growth = float(np.median(sample[:, 1] - sample[:, 0]))
    estimate = float(discount_dimension(math.log(2) / max(growth, 1e-3)))
    # Groups too small for an estimate of their own are rarely collinear, unless all the data is.
    # From 400 points, the estimate on a line is under 1.2 with probability 99%.
    dimension = 1.0 if estimate < 1.2 and len(distances) > 400 else max(estimate, 2.0)
    medians, point_size = to_device_like(distances, np.median(sample, axis=0)), profile.point_size

    def compute_rows(rows: slice) -> Floats:
        # Operations on the transpose run along the points, and not along the few columns.
        logs = xp.log(xp.clip(xp.ascontiguousarray(distances[rows].T), 1e-30, 1e30))
        # A row with many duplicates is a group of that many points, of at least the median density.
        counts = profile.sizes[rows] / point_size
        is_repeated = counts >= MIN_POINTS
        logs = xp.where(is_repeated, xp.minimum(logs, medians[:, None]), logs)
        # In a group of up to five points, the 5th neighbor is outside. Under the null model, its
        # ball exceeds 20 times the volume of that of the 2nd neighbor with probability 1.4%.
        logs[0] = xp.minimum(logs[2], logs[1] + math.log(20) / dimension)
        counts = xp.where(is_repeated, counts, 1.0)
        return xp.concatenate([counts[None], counts * logs], dtype=np.float32).T

    table = xp.empty((len(distances), distances.shape[1] + 1), np.float32)
    fill_row_blocks(table, compute_rows, 32 * table.shape[1])
    return Radii(table, level.sum_finest_values(table), dimension)


def discount_dimension(estimates: Floats | float) -> Floats:
    """Return the estimates up to _MAX_DIMENSION, or a quarter of them if that is more."""
    return np.clip(
        np.divide(estimates, 4), np.minimum(estimates, _MAX_DIMENSION), 2 * _MAX_DIMENSION
    )
