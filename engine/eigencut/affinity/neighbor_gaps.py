"""Find where a neighbor list leaves a cluster that is smaller than the list.

Among points of uniform density in any dimension, the spacings j log(d[j + 1] / d[j]) between the
distances to successive neighbors are independent and exponential, with a common mean.
"""

import math

import numpy as np

from eigencut.affinity.local import sample_to_host
from eigencut.kernels.backend import Floats, Ints, get_namespace

# Smaller groups are common inside real classes, as paraphrases are among sentence vectors.
_MIN_INNER_NEIGHBORS = 5
_FALSE_POSITIVE_RATE = 1e-6  # for one spacing
# A smaller jump leaves the Gaussian weights across it comparable to those inside either way.
_MIN_DISTANCE_RATIO = 1.5
_MIN_SAMPLED_GAPS = 2


def count_inner_neighbors(distances: Floats) -> Ints | None:
    """Return the number of neighbors before each row's gap, or all for a row without one.

    Return None if a sample of the ascending `distances` shows no gaps.
    """
    n_neighbors = distances.shape[1]
    if n_neighbors <= _MIN_INNER_NEIGHBORS:
        return None
    if (_locate_gaps(sample_to_host(distances)) < n_neighbors).sum() < _MIN_SAMPLED_GAPS:
        return None
    return _locate_gaps(distances)


def _locate_gaps(distances: Floats) -> Ints:
    xp, n_neighbors = get_namespace(distances), distances.shape[1]
    logs = xp.log(xp.clip(distances, 1e-30, 1e30))
    log_ratios = logs[:, 1:] - logs[:, :-1]
    spacings = log_ratios * xp.arange(1, n_neighbors, dtype=np.float32)
    others = spacings.sum(axis=1, keepdims=True) - spacings
    # One spacing exceeds t times the sum of m others with probability (1 + t)^-m.
    threshold = _FALSE_POSITIVE_RATE ** (-1 / (n_neighbors - 2)) - 1
    is_gap = (spacings > threshold * others) & (log_ratios > math.log(_MIN_DISTANCE_RATIO))
    # Tied distances, as on a grid, and missing ones do not follow the null model.
    is_gap &= (distances[:, :-1] > distances[:, :1]) & (distances[:, 1:] < np.inf)
    is_gap[:, : _MIN_INNER_NEIGHBORS - 1] = False
    return xp.where(is_gap.any(axis=1), is_gap.argmax(axis=1) + 1, n_neighbors)
