"""The interface for distances between the nodes of a graph."""

from typing import Protocol

import numpy as np

from eigencut.kernels.backend import Floats, Ints

_DIAGONAL_BLOCK = 64  # Balances the overhead of a call against the unused off-diagonal entries.


class NodeDistances(Protocol):
    """Distances between any nodes, adjacent or not. Arguments and results are on the host."""

    def compute_distances(self, nodes: Ints, others: Ints) -> Floats:
        """Return the (len(nodes), len(others)) distances."""

    def compute_paired_distances(self, nodes: Ints, others: Ints) -> Floats:
        """Return the distance from each of `nodes` to the entry of `others` at the same index."""


def compute_diagonal_distances(distances: NodeDistances, nodes: Ints, others: Ints) -> Floats:
    """Return paired distances as the diagonals of small distance matrices, for any metric."""
    blocks = (slice(lo, lo + _DIAGONAL_BLOCK) for lo in range(0, len(nodes), _DIAGONAL_BLOCK))
    matrices = (distances.compute_distances(nodes[rows], others[rows]) for rows in blocks)
    return np.concatenate([np.empty(0), *(matrix.diagonal() for matrix in matrices)])
