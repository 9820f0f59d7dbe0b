"""The level of a hierarchy that is copied to the host for sequential work."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from eigencut.graph.coarsening import Hierarchy
from eigencut.kernels.backend import CPU, Floats, Ints, to_host
from eigencut.partition.coarse import CoarseGraph, take_first
from eigencut.partition.profile import GraphProfile

# Sequential passes over this many nodes take milliseconds. Finer levels score no higher on the
# real vectors.
COARSE_NODES = 4000
NODES_PER_CLUSTER = 30  # Levels shrink about fourfold, so a mean cluster keeps at least 7 nodes.


@dataclass(frozen=True, eq=False)
class CoarseLevel:
    hierarchy: Hierarchy
    index: int
    coarse: CoarseGraph

    @cached_property
    def internal_weights(self) -> Floats:
        """(n_nodes,) the edge weight between the parts from which each node was last merged."""
        graphs = self.hierarchy.graphs
        xp = graphs[0].device.xp
        weights = xp.zeros(graphs[0].n_nodes)
        for index, aggregates in enumerate(self.hierarchy.aggregates[: self.index]):
            absorbed = aggregates.sum(graphs[index].degrees) - graphs[index + 1].degrees
            weights = xp.where(aggregates.counts > 1, absorbed, take_first(aggregates, weights))
        return to_host(weights).clip(0)

    def sum_finest_values(self, values: Floats) -> Floats:
        """Return the host sums over each coarse node of `values` on the finest nodes."""
        for aggregates in self.hierarchy.aggregates[: self.index]:
            values = aggregates.sum(values)
        return to_host(values)

    def find_representatives(self) -> Ints:
        """Return one of the finest nodes in each coarse node, on the host."""
        finest = self.hierarchy.graphs[0]
        nodes = finest.device.xp.arange(finest.n_nodes, dtype=np.int32)
        for aggregates in self.hierarchy.aggregates[: self.index]:
            nodes = take_first(aggregates, nodes)
        return to_host(nodes)

    def find_containing_nodes(self, finest_nodes: Ints) -> Ints:
        """Return the coarse node that contains each of `finest_nodes`, on the host."""
        nodes = self.hierarchy.graphs[0].device.put(finest_nodes)
        for aggregates in self.hierarchy.aggregates[: self.index]:
            nodes = aggregates.labels[nodes]
        return to_host(nodes)

    def transfer_values(self, values: Ints, target: "CoarseLevel") -> Ints:
        """Return host `values` on this level's nodes for the nodes of another level."""
        if target is self:
            return values
        put = self.hierarchy.graphs[0].device.put
        finest_values = self.hierarchy.prolong_values(put(values), self.index)
        return to_host(finest_values[put(target.find_representatives())])


def select_coarse_level(
    profile: GraphProfile, hierarchy: Hierarchy, max_nodes: int, min_nodes: int = 0
) -> CoarseLevel:
    """Return the finest level with at most `max_nodes` nodes besides one for each component.

    A level with fewer than `min_nodes` nodes is returned only if it is the finest.
    """
    counts = np.array([graph.n_nodes for graph in hierarchy.graphs])
    n_too_large = int((counts > max_nodes + profile.n_components).sum())
    index = max(min(n_too_large, int((counts >= min_nodes).sum()) - 1), 0)
    sizes = profile.sizes
    for aggregates in hierarchy.aggregates[:index]:
        sizes = aggregates.sum(sizes)
    return CoarseLevel(
        hierarchy, index, CoarseGraph(hierarchy.graphs[index].to_device(CPU), to_host(sizes))
    )
