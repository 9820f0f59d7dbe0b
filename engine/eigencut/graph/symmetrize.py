"""Make directed affinities undirected."""

from typing import Literal

from eigencut.graph.graph import Graph
from eigencut.kernels.backend import Bools, Floats, Ints
from eigencut.kernels.symmetrize import build_symmetric_csr

type SymmetrizeRule = Literal["sum", "mean", "max", "min"]

# The coefficients of the larger and of the smaller of an edge's two directed weights.
SYMMETRIZE_RULES = {"sum": (1.0, 1.0), "mean": (0.5, 0.5), "max": (1.0, 0.0), "min": (0.0, 1.0)}


def symmetrize_neighbors(
    indices: Ints, weights: Floats | Bools, rule: SymmetrizeRule = "sum"
) -> Graph:
    """Return the graph with an edge from each node i to each `indices[i, slot]`.

    Self-loops and entries of weight zero are dropped.
    """
    return Graph.from_rows(*build_symmetric_csr(indices, weights, *SYMMETRIZE_RULES[rule]))
