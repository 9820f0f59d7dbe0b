"""Statistics of a graph that do not depend on the number of clusters."""

from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

import numpy as np

from eigencut.graph.coarsening import Hierarchy, build_hierarchy
from eigencut.graph.components import count_components
from eigencut.graph.distances import NodeDistances
from eigencut.graph.graph import Graph
from eigencut.graph.statistics import (
    compute_high_dimension_weight,
    estimate_graph_dimension,
    is_complex_network,
)
from eigencut.kernels.arithmetic import ceil_div
from eigencut.kernels.backend import Floats, to_host
from eigencut.partition.silhouette import DistanceSample
from eigencut.utils.sampling import SAMPLE_SIZE

# The rank of the core distance. A smaller group has no density estimate of its own.
MIN_POINTS = 5


class GraphKind(Enum):
    GEOMETRIC = auto()  # Built from points, or like the neighbor graph of a curve or a surface.
    EXPANDER = auto()  # A user's graph in which a few steps reach most nodes.
    NETWORK = auto()  # An expander with many nodes of low degree, like a social network.


@dataclass(frozen=True, eq=False)
class GraphProfile:
    graph: Graph
    sizes: Floats  # (n_nodes,) the rows in each of the finest nodes, by weight
    node_distances: NodeDistances | None
    measured_dimension: float | None = None  # of the points, if the graph builder estimated it
    core_distances: Floats | None = None  # (n_nodes, 3 or 4), as in `Reduction`
    coordinates: Floats | None = None  # (n_nodes, n_features), as in `Reduction`

    @cached_property
    def hierarchy(self) -> Hierarchy:
        """The coarsening by strongest neighbors, which a network seldom needs."""
        added_mass = estimate_duplicate_weights(self.graph, self.sizes)
        return build_hierarchy(self.graph, added_mass=added_mass)

    @cached_property
    def n_components(self) -> int:
        if self._is_network:
            return count_components(self.graph)
        coarsest = self.hierarchy.drop_finer_levels(len(self.hierarchy.aggregates))
        return len(coarsest.find_components())

    @cached_property
    def point_size(self) -> float:
        """The median size of a node, which is robust to duplicates and to the unit of weight."""
        return float(np.median(sample_rows(self.sizes)))

    @cached_property
    def distance_sample(self) -> DistanceSample | None:
        if self.node_distances is None:
            return None
        nodes = np.arange(0, len(self.sizes), ceil_div(len(self.sizes), SAMPLE_SIZE))
        return DistanceSample.from_nodes(nodes, sample_rows(self.sizes), self.node_distances)

    @property
    def prefers_silhouette_merges(self) -> bool:
        """Whether the rows are few, and have far fewer dimensions than features, like embeddings.

        The silhouette then guides merges better than the graph does. Among more rows, or on
        generated shapes, it joins and splits classes by their form.
        """
        # Only the default graph measures the dimension.
        is_embedding = self.measured_dimension is not None and self.coordinates is None
        return is_embedding and len(self.sizes) <= SAMPLE_SIZE

    @cached_property
    def n_effective_edges(self) -> float:
        """The number of Poisson edges that gives the matrix entries their relative variance."""
        weights = self.graph.weights
        total, squares = (float(values.sum(dtype=np.float64)) for values in (weights, weights**2))
        scatter = squares - (total / len(self.sizes)) ** 2
        return max(total**2 / max(scatter, 1e-30) / 2, 1.0)

    @property
    def edges_per_point(self) -> float:
        return max(2 * self.graph.n_edges / len(self.sizes), 1.0)

    @cached_property
    def kind(self) -> GraphKind:
        if self._is_network:
            return GraphKind.NETWORK
        is_expander = self.node_distances is None and self.high_dimension_weight == 1
        return GraphKind.EXPANDER if is_expander else GraphKind.GEOMETRIC

    @cached_property
    def high_dimension_weight(self) -> float:
        """0 for a graph in few dimensions, up to 1 for one in many."""
        if self._is_network:
            return 1.0
        dimension = self.measured_dimension or estimate_graph_dimension(self.hierarchy)
        return compute_high_dimension_weight(dimension)

    @property
    def is_high_dimensional_geometry(self) -> bool:
        return self.kind is GraphKind.GEOMETRIC and self.high_dimension_weight > 0.5

    @cached_property
    def _is_network(self) -> bool:
        return self.node_distances is None and is_complex_network(self.graph)

    def interpolate(self, values: tuple[float, float]) -> float:
        """Interpolate between a value for few dimensions and one for many."""
        return values[0] + (values[1] - values[0]) * self.high_dimension_weight

    def compute_min_size(self, n_points: float) -> float:
        """Return the default `min_cluster_size`, where a mean cluster has `n_points` nodes."""
        return min(MIN_POINTS, n_points / 4) * self.point_size


def estimate_duplicate_weights(graph: Graph, sizes: Floats) -> Floats | None:
    """Return the weight of the edges among the duplicates of each node, or None if all are 0.

    Only nodes of MIN_POINTS times the median size count. Without this weight, such a node would be
    aggregated with its nearest neighbor, however far that is.
    """
    counts = sizes / float(np.median(sample_rows(sizes)))
    if counts.max() < MIN_POINTS:
        return None
    return counts * (counts >= MIN_POINTS) * float(np.median(sample_rows(graph.mass)))


def sample_rows(values: Floats) -> Floats:
    """Return at most SAMPLE_SIZE evenly spaced rows, on the host."""
    return to_host(values[:: ceil_div(len(values), SAMPLE_SIZE)])
