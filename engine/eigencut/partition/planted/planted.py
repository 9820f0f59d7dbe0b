"""Fit a planted partition to a graph, starting from the cluster tree, and label all nodes."""

from dataclasses import dataclass, replace

import numpy as np

from eigencut.graph.operations import extract_subgraph
from eigencut.kernels.backend import Ints
from eigencut.partition.agglomerate import keep_largest_groups, merge_to_count
from eigencut.partition.cluster_model import ClusterModel
from eigencut.partition.coarse import group_by_labels
from eigencut.partition.initial import MAX_SPECTRAL_CLUSTERS
from eigencut.partition.objective import NCUT, make_objective
from eigencut.partition.planted.fitting import (
    Labeling,
    improve_labeling,
    split_communities,
)
from eigencut.partition.planted.validation import has_excess_triangles, has_shared_boundaries
from eigencut.partition.profile import GraphKind
from eigencut.partition.tree.cluster_tree import MINOR_FRACTION, ClusterTree
from eigencut.partition.tree.separation import MAX_SCORE


@dataclass(frozen=True, eq=False)
class PlantedPartition(ClusterModel):
    name = "a planted partition"
    nodes: Ints  # those in the tree's groups, on the graph's device
    labeling: Labeling  # of `nodes`

    def label_nodes(self, n_clusters: int) -> Ints | None:
        """Split or merge whole communities, with the least loss of savings."""
        labeling = self.labeling
        if len(labeling) > n_clusters:
            labeling = self._merge_to_count(n_clusters)
        # Eigenvectors propose better cuts through many homogeneous communities, if they are used.
        has_proposals = n_clusters <= MAX_SPECTRAL_CLUSTERS or not self.tree.level.index
        while (count := len(labeling)) < n_clusters:
            is_forced = not has_proposals or n_clusters <= 1.5 * count
            labeling = split_communities(labeling, n_clusters - count, is_forced)
            if len(labeling) == count:
                return None
        if labeling.contracted.sizes.min() < (self.tree.min_cluster_size or 0):
            return None
        return self._attach_other_nodes(labeling)

    def _attach_other_nodes(self, labeling: Labeling) -> Ints:
        """Return the labels of all nodes. The roots that are no groups are distributed whole."""
        tree, count, put = self.tree, len(labeling), labeling.graph.device.put
        is_other = tree.scored.forest.is_root & ~tree.is_group
        sizes = np.r_[labeling.contracted.sizes, tree.scored.sizes[is_other]]
        indices = np.arange(len(sizes), dtype=np.int32)
        clusters = keep_largest_groups(indices, sizes, count, indices < count)
        labels = put(clusters[count + tree.label_nodes(is_other)])
        labels = tree.level.hierarchy.prolong_values(labels, tree.level.index)
        labels[self.nodes] = put(clusters)[labeling.groups.labels]
        return labels

    def _merge_to_count(self, count: int) -> Labeling:
        labeling, profile = self.labeling, self.tree.profile
        sizes, labels = labeling.contracted.sizes, np.arange(len(labeling), dtype=np.int32)
        # A minor component yields its label to significant communities.
        is_minor = sizes < MINOR_FRACTION * sizes.sum() / count
        minor = np.flatnonzero(is_minor & (labeling.communities.conductances == 0))
        labels[minor[np.argsort(sizes[minor], kind="stable")][: len(sizes) - count]] = (
            sizes.argmax()
        )
        labeling = labeling.merge_communities(labels)
        objective = make_objective(profile, count, self.tree.min_cluster_size)
        guides = objective, replace(NCUT, min_size=objective.min_size)
        merged = (merge_to_count(labeling.contracted, guide, count) for guide in guides)
        return max(map(labeling.merge_communities, merged), key=lambda each: each.savings)


def fit_planted_partition(tree: ClusterTree) -> PlantedPartition | None:
    """Return a model that fits the graph and splits a group of `tree`, if there is one."""
    profile, level, n_groups = tree.profile, tree.level, int(tree.is_group.sum())
    graph = profile.graph
    # The many triangles of a dense graph are no evidence of geometry.
    is_dense = profile.node_distances is None and 8 * profile.edges_per_point > graph.n_nodes
    if profile.kind is GraphKind.GEOMETRIC and not is_dense:
        return None
    clusters = graph.device.put(tree.label_clusters(tree.is_group))
    clusters = level.hierarchy.prolong_values(clusters, level.index)
    # In the order of the clusters, most edges are local in memory.
    nodes = group_by_labels(clusters + 1).indices[int((clusters < 0).sum()) :]
    graph = extract_subgraph(graph, nodes)
    if not graph.n_edges:
        return None
    graph = graph.replace_mass(graph.degrees)
    initial = Labeling(profile, graph, profile.sizes[nodes], group_by_labels(clusters[nodes]))
    min_size = tree.min_cluster_size or profile.compute_min_size(len(nodes))
    for labeling in improve_labeling(initial, n_groups, min_size):
        if has_shared_boundaries(labeling):
            return None
    if len(labeling) <= n_groups or has_excess_triangles(labeling):
        return None
    score = np.log1p(max(labeling.savings, 0) / labeling.communities.label_costs.sum())
    return PlantedPartition(tree, len(labeling), min(float(score), MAX_SCORE), nodes, labeling)
