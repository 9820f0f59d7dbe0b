"""A graph small enough for sequential work on the host."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from eigencut.graph.graph import Graph
from eigencut.graph.operations import contract_graph, extract_subgraph
from eigencut.kernels.backend import CPU, Array, Bools, Floats, Ints, get_namespace
from eigencut.kernels.groups import Groups

# On smaller graphs, threads would mostly wait for the interpreter lock.
_EDGES_FOR_THREADS = 30_000


@dataclass(frozen=True, eq=False)
class CoarseGraph:
    graph: Graph
    sizes: Floats  # (n_nodes,) the rows in each node, by weight

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def total_size(self) -> float:
        return float(self.sizes.sum())

    @cached_property
    def fractions(self) -> Floats:
        """(n_nodes,) each node's fraction of the rows."""
        return self.sizes / self.sizes.sum()

    @cached_property
    def sources(self) -> Ints:
        """(2 * n_edges,) the row of each stored edge."""
        return np.repeat(np.arange(len(self), dtype=np.int32), np.diff(self.graph.indptr))

    def map_tasks[Item, Result](
        self, function: Callable[[Item], Result], items: Iterable[Item]
    ) -> Iterator[Result]:
        """Yield `function(item)` in order, for a function that passes over this graph."""
        apply = CPU.map if self.graph.n_edges > _EDGES_FOR_THREADS else map
        return apply(function, items)

    def compute_point_degrees(self, point_size: float) -> Floats:
        """Return the mean degree of the points in each node."""
        return self.graph.mass / self.sizes * point_size

    def contract_groups(self, groups: Groups) -> "CoarseGraph":
        return CoarseGraph(contract_graph(self.graph, groups), groups.sum(self.sizes))

    def select_nodes(self, nodes: Ints) -> "CoarseGraph":
        return (
            self
            if len(nodes) == len(self)
            else CoarseGraph(extract_subgraph(self.graph, nodes), self.sizes[nodes])
        )

    def select_edges(self, is_selected: Bools) -> "CoarseGraph":
        """Return the graph of these stored edges. The nodes keep their mass."""
        graph = self.graph
        selected = np.flatnonzero(is_selected)
        indptr = np.searchsorted(selected, graph.indptr).astype(np.int64, copy=False)
        entries = graph.indices.take(selected), graph.weights.take(selected)
        return CoarseGraph(Graph(indptr, *entries, graph.mass), self.sizes)

    def find_internal_edges(self, labels: Ints) -> Bools:
        """Return for each stored edge whether its ends have the same label."""
        return labels.repeat(np.diff(self.graph.indptr)) == labels.take(self.graph.indices)

    def remove_cut_edges(self, labels: Ints) -> "CoarseGraph":
        """Return the graph of the edges whose ends have the same label."""
        return self.select_edges(self.find_internal_edges(labels))

    def find_components(self) -> Groups:
        matrix = sparse.csr_array(self.graph.rows[::-1], (len(self),) * 2)
        n_components, labels = connected_components(matrix, connection="strong")
        return Groups.from_labels(labels, n_components)


def intersect_labels(first: Ints, second: Ints) -> Groups:
    """Group the nodes that agree in both labelings. `second` may contain -1."""
    keys = first.astype(np.int64) * (int(second.max()) + 2) + second
    distinct, labels = get_namespace(first).unique(keys, return_inverse=True)
    return Groups.from_labels(labels, len(distinct))


def take_first(groups: Groups, values: Array) -> Array:
    """Return the value of the first member of each group."""
    return values[groups.indices[groups.indptr[:-1]]]


def group_by_labels(labels: Ints) -> Groups:
    """Group by `labels`, renumbered so that no group is empty."""
    xp = get_namespace(labels)
    numbers = xp.cumsum(xp.bincount(labels) > 0, dtype=np.int32)
    return Groups.from_labels(numbers[labels] - 1, int(numbers[-1]))
