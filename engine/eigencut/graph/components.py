"""Count the connected components of a graph in which a few steps reach most nodes."""

import numpy as np

from eigencut.graph.coarsening import build_hierarchy
from eigencut.graph.graph import Graph
from eigencut.graph.operations import extract_subgraph
from eigencut.kernels.boundary import compute_cut_weights

_MAX_STEPS = 8  # Coarsening a network takes as long as about 40 of them.


def count_components(graph: Graph) -> int:
    """Search breadth-first from the node of the highest degree, and coarsen only the remainder."""
    xp = graph.device.xp
    is_reached = xp.arange(graph.n_nodes) == graph.degrees.argmax()
    for _ in range(_MAX_STEPS):
        is_boundary = compute_cut_weights(*graph.rows, is_reached.astype(np.int32)) > 0
        is_remaining = ~is_reached
        is_reached = is_reached | is_boundary
        if is_remaining.mean() < 1 / _MAX_STEPS:
            break
    nodes = xp.flatnonzero(is_remaining)
    if not len(nodes):
        return 1
    components = build_hierarchy(extract_subgraph(graph, nodes)).find_components()
    return 1 + int((components.sum(is_boundary[nodes] * 1.0) == 0).sum())
