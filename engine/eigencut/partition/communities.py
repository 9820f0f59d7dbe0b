"""Communities of any graph, by local moving and aggregation (Blondel et al., 2008)."""

import numpy as np

from eigencut.graph.coarsening import Hierarchy, build_hierarchy
from eigencut.graph.graph import Graph
from eigencut.graph.operations import contract_graph
from eigencut.kernels.backend import Ints
from eigencut.kernels.boundary import N_HALF_SWEEPS
from eigencut.kernels.communities import allocate_table, move_to_best_community
from eigencut.kernels.groups import Groups, sum_by_label
from eigencut.partition.coarse import group_by_labels


def find_communities(graph: Graph) -> Groups:
    """Return groups of high modularity, on the graph's device.

    An aggregate that contains more edge weight than leaves it no longer moves. Such groups are
    never merged with each other, so modularity's resolution limit does not apply.
    """
    xp, graphs, levels = graph.device.xp, [graph], []
    while graphs[-1].n_edges:
        singletons = xp.arange(graphs[-1].n_nodes, dtype=np.int32)
        groups = group_by_labels(_move_nodes(graphs[-1], singletons))
        if len(groups) == graphs[-1].n_nodes:
            break
        levels.append(groups)
        graphs.append(contract_graph(graphs[-1], groups))
    labels = xp.arange(graphs[-1].n_nodes, dtype=np.int32)
    for finer, groups in zip(graphs[-2::-1], levels[::-1], strict=True):
        labels = _move_nodes(finer, labels.take(groups.labels))
    return group_by_labels(labels)


def coarsen_by_communities(graph: Graph) -> Hierarchy:
    """Return a hierarchy whose second level has a node for each community.

    In an expander, one edge says little about its ends, so aggregates of strongest neighbors
    would mix communities.
    """
    communities = find_communities(graph)
    upper = build_hierarchy(contract_graph(graph, communities))
    return Hierarchy((graph, *upper.graphs), (communities, *upper.aggregates))


def _move_nodes(graph: Graph, labels: Ints) -> Ints:
    n_labels = int(labels.max()) + 1
    fractions = graph.mass / graph.mass.sum()
    movable_mass = graph.mass * (2 * graph.degrees >= graph.mass)
    slope = graph.device.xp.ones(1, np.float32)
    offset = 0 * slope
    table = allocate_table(graph.weights)
    for sweep in range(N_HALF_SWEEPS):
        # The kernel reads these at random, so their size sets its speed.
        totals = sum_by_label(labels, fractions, n_labels).astype(np.float32)
        labels = move_to_best_community(
            graph.rows, fractions, movable_mass, (totals, slope, offset), sweep, labels, table
        )
    return labels
