"""Statistics that classify a graph from its edges alone."""

import math

import numpy as np

from eigencut.graph.coarsening import Hierarchy
from eigencut.graph.graph import Graph
from eigencut.kernels.backend import Ints
from eigencut.kernels.csr import are_adjacent
from eigencut.utils.sampling import SAMPLE_SIZE

_LOW_DEGREE_FRACTION = 0.02  # In a network, more nodes than this have under half the mean degree.
_EXPONENT_TO_DIMENSION = 1.15  # Edges have length, so neighbor graphs measure too low.
# Two neighbors of a point in the plane are neighbors with this probability, and each further
# dimension lowers it by about a fifth.
_CLOSURE_IN_PLANE, _CLOSURE_PER_DIMENSION = 0.586, 0.8
_FEW_DIMENSIONS, _MANY_DIMENSIONS = 2.5, 3.3


def compute_high_dimension_weight(dimension: float) -> float:
    """Return a weight that rises from 0 at dimension 2.5 to 1 at dimension 3.3."""
    return min(max((dimension - _FEW_DIMENSIONS) / (_MANY_DIMENSIONS - _FEW_DIMENSIONS), 0.0), 1.0)


def is_complex_network(graph: Graph) -> bool:
    """Return whether `graph` has many low-degree nodes, and hubs beside them or few triangles.

    In a neighbor graph no node has under half the mean degree. In a radius graph some do, but
    adjacent nodes have similar degrees.
    """
    counts = graph.indptr[1:] - graph.indptr[:-1]
    is_low_degree = (counts > 0) & (counts * (counts > 0).sum() < graph.n_edges)
    if not is_low_degree.mean() > _LOW_DEGREE_FRACTION:
        return False
    nodes = graph.device.xp.flatnonzero(is_low_degree)
    is_beside_hub = counts[graph.indices[graph.indptr[nodes]]] * len(counts) > 2 * graph.n_edges
    if is_beside_hub.mean() > 0.5:  # Most have a first neighbor of more than the mean degree.
        return True
    return compute_high_dimension_weight(_estimate_triangle_dimension(graph)) == 1


def estimate_graph_dimension(hierarchy: Hierarchy) -> float:
    """Estimate in how many dimensions the nodes would lie if the edges joined neighbors.

    Coarsening overestimates it where edges are long, and triangles do in a grid, which has none.
    """
    graph = hierarchy.graphs[0]
    if not 0 < 4 * graph.n_edges < graph.n_nodes**2:  # A nearly full graph is all triangles.
        return _EXPONENT_TO_DIMENSION * _estimate_coarsening_exponent(hierarchy)
    if not hierarchy.aggregates:  # Too small to coarsen.
        return _estimate_triangle_dimension(graph)
    return min(
        _EXPONENT_TO_DIMENSION * _estimate_coarsening_exponent(hierarchy),
        _estimate_triangle_dimension(graph),
    )


def _estimate_coarsening_exponent(hierarchy: Hierarchy) -> float:
    """Return d log(nodes) / d log(cut weight) at the level that halves the cut weight.

    In a space of d dimensions, tiles that are 2^d times larger cut half as much.
    """
    total = float(hierarchy.graphs[0].degrees.sum())
    n_nodes, cut, exponent = hierarchy.graphs[0].n_nodes, total, 0.0
    for graph in hierarchy.graphs[1:]:
        coarser_cut = float(graph.degrees.sum())
        if coarser_cut == 0:
            break
        exponent = math.log(n_nodes / graph.n_nodes) / max(math.log(cut / coarser_cut), 1e-9)
        n_nodes, cut = graph.n_nodes, coarser_cut
        if cut < total / 2:
            break
    return exponent


def _estimate_triangle_dimension(graph: Graph) -> float:
    """Estimate the dimension from the sampled clustering coefficient."""
    first, second = sample_wedges(graph, SAMPLE_SIZE)[1:]
    is_closed = are_adjacent(graph.indptr, graph.indices, first, second)
    closure = float(is_closed.sum().clip(1) / (first != second).sum().clip(1))
    return 2 + math.log(closure / _CLOSURE_IN_PLANE, _CLOSURE_PER_DIMENSION)


def sample_wedges(graph: Graph, count: int) -> tuple[Ints, Ints, Ints]:
    """Return `count` nodes drawn by degree, and two neighbors of each, which may be the same."""
    device, rng = graph.device, np.random.default_rng(0)
    edges = device.put(rng.integers(2 * graph.n_edges, size=count))
    ends = device.xp.searchsorted(graph.indptr, edges, side="right")
    starts = graph.indptr[ends - 1]
    others = starts + device.put(rng.integers(2**31, size=count)) % (graph.indptr[ends] - starts)
    return ends - 1, graph.indices[edges], graph.indices[others]
