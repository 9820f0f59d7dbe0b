"""Recognize data that consists of a few repeated rows, each of which is a category."""

import numpy as np

from eigencut.graph.distances import NodeDistances
from eigencut.kernels.backend import Floats
from eigencut.partition.profile import MIN_POINTS
from eigencut.utils.sampling import SAMPLE_SIZE


def are_categories(sizes: Floats, node_distances: NodeDistances) -> bool:
    """Return whether each of the distinct rows, with `sizes` duplicates, is a cluster.

    That holds if they are equidistant, as one-hot rows are. It also holds if they are too few for a
    density estimate of several groups and have many duplicates, unless they look rounded.
    """
    n_rows, typical = len(sizes), float(np.median(sizes))
    if typical < 2 or n_rows > SAMPLE_SIZE:
        return False
    nodes = np.arange(n_rows)
    distances = node_distances.compute_distances(nodes, nodes)
    diameter = distances.max()
    nearest = np.where(nodes == nodes[:, None], np.inf, distances).min(axis=1)
    step = 1.001 * nearest.min()  # The margin covers the rounding of distances in float32.
    if diameter <= step:
        return True
    # Rounding leaves a regular grid, with rare values in the tails.
    is_rounded = n_rows > 3 and nearest.max() <= step and MIN_POINTS * sizes.min() < sizes.max()
    return n_rows <= min(2 * typical, 3 * MIN_POINTS) and not is_rounded
