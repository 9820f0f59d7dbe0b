"""A rank test for sparse curves side by side, whose gaps are too narrow for the gap test.

A chance gap in a curve separates two ends, both of which have neighbors across it. Where a curve
passes another, its points have neighbors on both sides, and so twice as many within the gap.
"""

import math

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from eigencut.kernels.backend import Ints, to_host
from eigencut.partition.profile import GraphProfile
from eigencut.utils.sampling import SAMPLE_SIZE


def find_curves(profile: GraphProfile, min_size: float) -> tuple[Ints, Ints] | None:
    """Return each node's component of mutual neighbors, or -1 for a small one, and those pairs.

    Return None unless the points lie on curves and are few; on denser curves the gap test suffices.
    """
    n_points, dimension = len(profile.sizes), profile.measured_dimension
    # One of n gaps exceeds the next m together with probability n / 2^m, here about 1/16.
    n_neighbors = int(math.log2(n_points)) + 4
    is_sparse_curve = dimension and round(dimension) == 1 and n_points <= SAMPLE_SIZE // 2
    if not is_sparse_curve or n_points < 4 * n_neighbors or profile.node_distances is None:
        return None
    nodes = np.arange(n_points)
    distances = profile.node_distances.compute_distances(nodes, nodes)
    ends = list(np.unravel_index(distances.argmax(), distances.shape))
    if distances[ends].sum(axis=0).max() <= 1.01 * distances.max():  # A line has no sides.
        return None
    is_neighbor = distances <= np.partition(distances, n_neighbors, axis=1)[:, [n_neighbors]]
    is_mutual = np.triu(is_neighbor & is_neighbor.T, 1)
    labels = connected_components(sparse.csr_array(is_mutual), directed=False)[1]
    sizes = np.bincount(labels, to_host(profile.sizes))
    is_large = (np.bincount(labels) >= 2 * n_neighbors) & (sizes >= min_size)
    return np.where(is_large[labels], labels, -1), np.argwhere(is_mutual)
