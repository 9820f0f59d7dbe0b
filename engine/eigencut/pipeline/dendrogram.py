"""A binary tree over groups of nodes that has a given labeling as one of its cuts.

Its leaves are those of the cluster tree, divided by the labels. They are merged inside each cluster
first, and then across clusters: by edge weight while edges join them, and then by distance.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from eigencut.graph.graph import Graph
from eigencut.graph.operations import contract_graph
from eigencut.kernels.backend import Floats, Ints, to_device_like, to_host
from eigencut.kernels.groups import Groups
from eigencut.partition.agglomerate import Forest
from eigencut.partition.coarse import group_by_labels, intersect_labels, take_first
from eigencut.partition.tree.cluster_tree import ClusterTree
from eigencut.pipeline.linkage import Agglomeration, contract_matrix, remove_cut_entries
from eigencut.pipeline.spectrum import Spectrum

# Less of the volume at either end says nothing about distance, as graph builders clip weights.
_NEGLIGIBLE = 1e-6


@dataclass(frozen=True, eq=False)
class Dendrogram:
    node_leaves: Ints  # (n_nodes,) on the graph's device; the other arrays are on the host
    leaf_nodes: Ints  # one node of each leaf
    leaf_clusters: Ints
    leaf_sizes: Floats
    forest: Forest  # one tree, whose merges are in order of height
    heights: Floats  # (n_merges,) log(1 + expected / observed edge weight); more without edges

    def cut_leaves(self, n_clusters: int) -> Ints:
        """Return the cluster of each leaf before the last `n_clusters - 1` merges."""
        return self.forest.cut_at_count(n_clusters)


def build_dendrogram(spectrum: Spectrum, node_labels: Ints) -> Dendrogram:
    """Return the dendrogram for `node_labels`, which has no -1 and no empty cluster."""
    tree, reduction = spectrum.cluster_tree, spectrum.reduction
    tree_leaves = _label_tree_leaves(tree)
    subclusters = intersect_labels(tree_leaves, node_labels)
    graph = contract_graph(reduction.graph, subclusters)
    edges, sizes = _remove_negligible_edges(graph), to_host(subclusters.sum(reduction.sizes))
    clusters = to_host(take_first(subclusters, node_labels))
    min_size = tree.profile.compute_min_size(len(node_labels) / (int(clusters.max()) + 1))
    origins = to_host(take_first(subclusters, tree_leaves))
    leaves = _absorb_fragments(edges, sizes, clusters, origins, min_size)
    node_leaves = to_device_like(node_labels, leaves.labels).take(subclusters.labels)
    leaf_nodes = take_first(
        leaves, to_host(subclusters.indices[subclusters.indptr[:-1] + subclusters.counts // 2])
    )
    edges, clusters = (
        contract_matrix(edges, leaves.labels, len(leaves)),
        take_first(leaves, clusters),
    )
    agglomeration, volumes = Agglomeration(leaves.sum(sizes)), leaves.sum(to_host(graph.mass))
    for parts in (clusters, np.zeros_like(clusters)):
        agglomeration.merge_by_edges(edges, volumes, parts)
        if reduction.node_distances is not None:
            agglomeration.merge_by_distance(reduction.node_distances, leaf_nodes, parts)
        agglomeration.merge_unlinked(parts)
    forest, heights = agglomeration.sort_merges(len(leaves) - int(clusters.max()) - 1)
    return Dendrogram(node_leaves, leaf_nodes, clusters, agglomeration.sizes, forest, heights)


def _label_tree_leaves(tree: ClusterTree) -> Ints:
    """Return the leaf of each finest node. Roots that are no groups join the nearest leaf."""
    leaves = np.where(tree.label_nodes(tree.is_group) >= 0, tree.scored.leaves.labels, -1)
    leaves[leaves >= 0] = group_by_labels(leaves[leaves >= 0]).labels
    hierarchy = tree.level.hierarchy
    attached = hierarchy.graphs[0].device.put(tree.attach_roots(leaves))
    return hierarchy.prolong_values(attached, tree.level.index)


def _remove_negligible_edges(graph: Graph) -> sparse.csr_array:
    entries, volumes = graph.to_matrix().tocoo(), to_host(graph.mass)
    entries.data *= entries.data >= _NEGLIGIBLE * np.minimum(
        volumes[entries.row], volumes[entries.col]
    )
    entries.eliminate_zeros()
    return entries.tocsr()


def _absorb_fragments(
    edges: sparse.csr_array, sizes: Floats, clusters: Ints, tree_leaves: Ints, min_size: float
) -> Groups:
    """Group disconnected fragments with the largest subcluster of their cluster.

    A fragment is under `min_size`, or consists of minor subclusters of the tree's leaves.
    """
    components = connected_components(remove_cut_entries(edges, clusters), directed=False)[1]
    descending = np.argsort(-sizes, kind="stable")
    largest_in_leaf, largest_in_cluster = (
        descending[np.unique(labels[descending], return_index=True)[1]]
        for labels in (tree_leaves, clusters)
    )
    is_kept = np.isin(components, components[largest_in_leaf])
    is_kept &= np.bincount(components, sizes)[components] >= min_size
    is_kept |= components == components[largest_in_cluster[clusters]]
    return group_by_labels(np.where(is_kept, np.arange(len(sizes)), largest_in_cluster[clusters]))
