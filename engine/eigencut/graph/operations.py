"""Graph contraction and induced subgraphs."""

from eigencut.graph.graph import Graph
from eigencut.kernels.backend import Ints
from eigencut.kernels.boundary import remove_cut_entries
from eigencut.kernels.contract import contract_csr
from eigencut.kernels.groups import Groups


def contract_graph(graph: Graph, groups: Groups) -> Graph:
    """Return the graph with one node for each group, in which weights and masses add up."""
    return Graph(*contract_csr(*graph.rows, groups), groups.sum(graph.mass))


def select_internal_edges(graph: Graph, labels: Ints) -> Graph:
    """Return the graph of the edges whose ends have the same label. Its mass is its degrees."""
    return Graph.from_rows(*remove_cut_entries(*graph.rows, labels))


def extract_subgraph(graph: Graph, nodes: Ints) -> Graph:
    """Return the subgraph induced by the distinct `nodes`, in their order. They keep their mass."""
    xp = graph.device.xp
    positions = xp.arange(len(nodes) + 1, dtype=xp.int32)
    labels = xp.full(graph.n_nodes, -1, xp.int32)
    labels[nodes] = positions[:-1]
    return contract_graph(graph, Groups(labels, positions, nodes.astype(xp.int32)))
