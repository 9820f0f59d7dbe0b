"""Successively coarser graphs, for the eigensolvers and for refining labels."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse.csgraph import connected_components

from eigencut.graph.graph import Graph
from eigencut.graph.operations import contract_graph
from eigencut.kernels.aggregate import find_strongest_neighbors, label_aggregates
from eigencut.kernels.arithmetic import ceil_div
from eigencut.kernels.backend import Array, Floats, Ints, Matrix, fill_row_blocks, to_host
from eigencut.kernels.groups import Groups
from eigencut.utils.blocks import take_rows
from eigencut.utils.sampling import SAMPLE_SIZE

# A node whose strongest connection is below this fraction of the median is not aggregated.
_WEAK_CONNECTION = 0.1
_MAX_HOST_NODES = 20_000  # SciPy finds the components of such a graph in milliseconds.


@dataclass(frozen=True, eq=False)
class Hierarchy:
    graphs: tuple[Graph, ...]  # finest first
    aggregates: tuple[Groups, ...]  # aggregates[i] maps the nodes of graphs[i] to the next level

    def drop_finer_levels(self, level: int) -> "Hierarchy":
        return Hierarchy(self.graphs[level:], self.aggregates[level:])

    def prolong_values(self, values: Array, level: int) -> Array:
        """Return `values` on the nodes of `level`, repeated for the finest nodes inside them."""
        for aggregates in reversed(self.aggregates[:level]):
            values = take_rows(values, aggregates.labels)
        return values

    def find_components(self) -> Groups:
        """Group the finest nodes by connected component. Each coarse node is connected."""
        return self._prolong_components(self.graphs[-1].to_matrix(), len(self.aggregates))

    def find_components_without_weak_edges(self, min_fraction: float) -> Groups:
        """Like `find_components`, without edges under `min_fraction` of a node's mass at each end.

        Edges inside a coarse node count. They are weak only where most edges of a level are.
        """
        level = sum(graph.n_nodes > _MAX_HOST_NODES for graph in self.graphs[:-1])
        graph = self.graphs[level]
        edges = graph.to_matrix().tocoo()
        limits = to_host(graph.mass) * (min_fraction * graph.n_nodes / self.graphs[0].n_nodes)
        edges.data *= edges.data >= np.minimum(limits[edges.row], limits[edges.col])
        edges.eliminate_zeros()
        return self._prolong_components(edges, level)

    def _prolong_components(self, edges: Matrix, level: int) -> Groups:
        n_components, labels = connected_components(edges, directed=False)
        labels = self.prolong_values(self.graphs[level].device.put(labels), level)
        return Groups.from_labels(labels, n_components)


def aggregate_nodes(graph: Graph, added_mass: Floats | None = None) -> Groups:
    """Return connected groups of about four nodes, each node joined to its strongest neighbor.

    `added_mass` is added to the mass of the graph. A node joins no other if its degree over its
    `added_mass` is under _WEAK_CONNECTION times the median strength.
    """
    xp, mass = graph.device.xp, graph.mass if added_mass is None else graph.mass + added_mass
    strongest_neighbors, strengths = find_strongest_neighbors(*graph.rows, mass)
    sample = xp.sort(strengths[:: ceil_div(len(strengths), SAMPLE_SIZE)])
    median = sample[(len(sample) + (sample == 0).sum() - 1) // 2]  # of the nodes with edges

    def select_targets(rows: slice) -> Ints:
        stays_single = strengths[rows] < _WEAK_CONNECTION * median
        if added_mass is not None:
            stays_single |= degrees[rows] < _WEAK_CONNECTION * median * added_mass[rows]
        nodes = xp.arange(rows.start, rows.stop, dtype=xp.int32)
        return xp.where(stays_single, nodes, strongest_neighbors[rows])

    degrees = mass if added_mass is None else graph.degrees
    targets = fill_row_blocks(strongest_neighbors, select_targets, 32)
    return Groups.from_labels(*label_aggregates(targets))


def build_hierarchy(
    graph: Graph, max_nodes: int = 300, added_mass: Floats | None = None
) -> Hierarchy:
    """Coarsen `graph` until it has at most `max_nodes` nodes, or no edges.

    `added_mass` is that of `aggregate_nodes`, for the finest nodes.
    """
    graphs, aggregates = [graph], []
    while graphs[-1].n_nodes > max_nodes and graphs[-1].n_edges:
        aggregates.append(aggregate_nodes(graphs[-1], added_mass))
        added_mass = None if added_mass is None else aggregates[-1].sum(added_mass)
        graphs.append(contract_graph(graphs[-1], aggregates[-1]))
    return Hierarchy(tuple(graphs), tuple(aggregates))
