"""Short links between coarse nodes, with their lengths. They connect all components."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from eigencut.graph.distances import NodeDistances
from eigencut.graph.graph import Graph
from eigencut.kernels.arithmetic import ceil_div
from eigencut.kernels.backend import CPU, Floats, Ints, map_row_blocks, to_host
from eigencut.kernels.contract import find_strongest_edges
from eigencut.kernels.dendrograms import link_sorted_edges
from eigencut.partition.agglomerate import Forest
from eigencut.partition.coarse import CoarseGraph, group_by_labels
from eigencut.partition.level import CoarseLevel
from eigencut.partition.profile import MIN_POINTS
from eigencut.utils.sampling import SAMPLE_SIZE


@dataclass(frozen=True, eq=False)
class Links:
    ends: Ints  # (n_links, 2) coarse nodes
    points: Ints  # (n_links, 2) the finest nodes, one in each end, between which a link is measured
    lengths: Floats
    n_edges: int  # The first links are edges of the graph, and the others join its components.


def find_links(
    level: CoarseLevel, node_distances: NodeDistances, log_cores: Floats | None
) -> Links:
    """Return links that approximately contain the minimum spanning tree of the coarse nodes.

    `log_cores` are the mean log core distances of the points in each node.
    """
    ends = _select_strong_edges(level.coarse, log_cores)
    hierarchy, points = level.hierarchy, ends
    if level.index and len(ends):
        points = hierarchy.graphs[0].device.put(ends)
        for index in reversed(range(level.index)):
            rows = hierarchy.graphs[index].rows
            points = find_strongest_edges(*rows, hierarchy.aggregates[index], points)
        points = to_host(points)
    parts = [(ends, points, node_distances.compute_paired_distances(*points.T))]
    components = _label_components(ends, len(level.coarse))
    while components.max() > 0:
        parts.append(_link_components(components, level.find_representatives(), node_distances))
        components = _label_components(components[parts[-1][0]], components.max() + 1)[components]
    all_ends, points, lengths = map(np.concatenate, zip(*parts, strict=True))
    return Links(all_ends, points, np.clip(lengths, 1e-30, 1e30), len(ends))


def build_single_linkage(ends: Ints, lengths: Floats, n_nodes: int) -> tuple[Forest, Ints]:
    """Return the single-linkage forest of these edges, and the edge that causes each merge."""
    return _link_in_order(ends, np.argsort(lengths, kind="stable"), n_nodes)


def _link_in_order(ends: Ints, order: Ints, n_nodes: int) -> tuple[Forest, Ints]:
    children, edges = np.empty((n_nodes - 1, 2), np.int32), np.empty(n_nodes - 1, np.int32)
    parents = np.arange(2 * n_nodes - 1, dtype=np.int32)
    n_merges = link_sorted_edges(ends.take(order, axis=0), parents, children, edges)
    return Forest(n_nodes, children[:n_merges]), order[edges[:n_merges]]


def build_link_graph(ends: Ints, weights: Floats, n_nodes: int) -> Graph:
    one_way = sparse.csr_array((weights, tuple(ends.T)), (n_nodes,) * 2)
    return Graph.from_matrix(one_way + one_way.T)


def _select_strong_edges(coarse: CoarseGraph, log_cores: Floats | None) -> Ints:
    """Return the ends of the maximum spanning forest, and of a forest of the remaining edges.

    Weights only approximate the order of the lengths, so the second forest gives alternatives. It
    prefers edges between dense nodes, since locally scaled weights do not show the density.
    """
    edges = np.flatnonzero(coarse.sources < coarse.graph.indices)
    # The bits of positive floats sort as the floats do.
    edges = edges[_argsort_keys(-coarse.graph.weights[edges].view(np.int32))]
    ends = np.column_stack([coarse.sources[edges], coarse.graph.indices[edges]])
    first = _link_in_order(ends, np.arange(len(ends)), len(coarse))[1]
    order: Ints = np.arange(len(ends))
    if log_cores is not None:
        ranks = np.unique(log_cores, return_inverse=True)[1]
        order = _argsort_keys(np.maximum(ranks[ends[:, 0]], ranks[ends[:, 1]]))
    second = _link_in_order(ends, order[~np.isin(order, first, kind="table")], len(coarse))[1]
    return ends[np.r_[first, second]]


def _argsort_keys(keys: Ints) -> Ints:
    """Return the stable order of 32-bit `keys`. Unlike a stable `argsort`, `sort` is vectorized."""
    return np.sort(keys.astype(np.int64) << 32 | np.arange(len(keys))) & (2**32 - 1)


def _label_components(ends: Ints, n_nodes: int) -> Ints:
    matrix = sparse.csr_array((np.ones(len(ends)), tuple(ends.T)), (n_nodes,) * 2)
    return connected_components(matrix, directed=False)[1]


def _link_components(
    labels: Ints, representatives: Ints, node_distances: NodeDistances
) -> tuple[Ints, Ints, Floats]:
    """Return the ends, points and lengths of links from each component to its nearest ones."""
    components = group_by_labels(labels)
    ranks = np.arange(len(labels)) - np.repeat(components.indptr[:-1], components.counts)
    sample = components.indices[ranks % ceil_div(len(labels), SAMPLE_SIZE) == 0]
    owners, points = labels[sample], representatives[sample]
    starts = np.flatnonzero(np.diff(owners, prepend=-1))
    n_nearest = min(MIN_POINTS, len(components) - 1)

    def find_nearest(rows: slice) -> tuple[Ints, Floats]:
        distances = node_distances.compute_distances(points[rows], points).clip(max=1e30)
        gaps = np.minimum.reduceat(distances, starts, axis=1)
        gaps[np.arange(len(gaps)), owners[rows]] = np.inf
        nearest = np.argpartition(gaps, n_nearest - 1, axis=1)[:, :n_nearest]
        # The first column of each component at which the distance equals the gap.
        columns = np.where(distances == gaps[:, owners], np.arange(len(points)), len(points))
        columns = np.minimum.reduceat(columns, starts, axis=1)
        rows_and_nearest = np.arange(len(gaps))[:, None], nearest
        return columns[rows_and_nearest].ravel(), gaps[rows_and_nearest].ravel()

    blocks = map_row_blocks(CPU, find_nearest, len(sample), 8 * len(sample))
    targets, lengths = map(np.concatenate, zip(*blocks, strict=True))
    order = np.argsort(lengths, kind="stable")
    pairs = np.column_stack([np.repeat(np.arange(len(sample)), n_nearest), targets])[order]
    keys = np.sort(owners[pairs], axis=1).astype(np.int64) @ [len(components), 1]
    shortest = np.unique(keys, return_index=True)[1]
    return sample[pairs[shortest]], points[pairs[shortest]], lengths[order][shortest]
