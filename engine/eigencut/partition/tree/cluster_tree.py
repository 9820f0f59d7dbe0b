"""The tree of nested clusters from which every number of clusters is read."""

from dataclasses import dataclass, replace

import numpy as np

from eigencut.kernels.backend import Bools, Ints
from eigencut.partition.agglomerate import attach_unlabeled
from eigencut.partition.coarse import CoarseGraph, group_by_labels
from eigencut.partition.level import CoarseLevel
from eigencut.partition.profile import MIN_POINTS, GraphKind, GraphProfile
from eigencut.partition.tree.separation import CONCLUSIVE_SCORE, ScoredTree

# A group under this fraction of the mean cluster yields its label to significant splits of others.
# It is a convention: five outliers take no label from four touching clusters of 100 rows.
MINOR_FRACTION = 0.2


@dataclass(frozen=True, eq=False)
class ClusterTree:
    """A scored forest over a coarse level, with one root for each separated group.

    Arguments and fields named `is_group` or `is_cluster` have an entry for each tree node.
    """

    profile: GraphProfile
    level: CoarseLevel
    coarse: CoarseGraph  # that of `level`, with weak edges between nearby components
    proximity: CoarseGraph  # on the same nodes; its edges decide which roots are merged first
    scored: ScoredTree
    is_group: Bools  # the roots that are large enough to be told from chance
    is_cluster: Bools  # the selected nodes; nodes of background noise are left out
    min_cluster_size: int | None

    @property
    def mean_score(self) -> float:
        """The mean separation score of the selected clusters, weighted by size."""
        scored, is_cluster = self.scored, self.is_cluster
        return float(np.average(scored.scores[is_cluster], weights=scored.sizes[is_cluster]))

    @property
    def is_conclusive(self) -> bool:
        """Whether the selected clusters are so well separated that no search can improve them."""
        return self.mean_score > CONCLUSIVE_SCORE

    def label_nodes(self, is_marked: Bools) -> Ints:
        """Number the highest marked tree nodes; return that of each coarse node, or -1."""
        return self.scored.forest.label_leaves(is_marked)[self.scored.leaves.labels]

    def find_nodes(self, tree_node: int) -> Ints:
        """Return the coarse nodes under one tree node."""
        return np.flatnonzero(self.label_nodes(np.arange(len(self.is_group)) == tree_node) >= 0)

    def select_groups(self, n_clusters: int) -> Bools:
        """Return the groups that get a label: the major ones, then the largest of the others.

        A minor group is selected if otherwise a cluster without a significant split would be cut.
        """
        scored, forest = self.scored, self.scored.forest
        capacities = forest.sum_subtrees(self.is_cluster)
        if self.profile.high_dimension_weight > 0 and not self.is_conclusive:
            is_in_split_group = forest.find_ancestors(self.is_group & ~self.is_cluster) >= 0
            is_significant = (scored.scores > 0) & is_in_split_group
            is_finest = is_significant & (forest.sum_subtrees(is_significant) == 1)
            capacities = np.maximum(forest.sum_subtrees(is_finest), capacities)
        groups = np.flatnonzero(self.is_group)
        groups = groups[np.argsort(-scored.sizes[groups], kind="stable")]
        sizes = scored.sizes[groups]
        has_no_tiny_group = sizes[-1] > 2 * MIN_POINTS * self.profile.point_size
        # The neighbor graph of one cloud has splits that only distances could refute.
        has_weak_splits = self.profile.kind is GraphKind.EXPANDER
        has_weak_splits |= not self.profile.high_dimension_weight
        if len(groups) == n_clusters and has_no_tiny_group and has_weak_splits:
            return self.is_group  # Gaps outrank dips in density.
        # Where most rows are in small groups, clusters are unions of those, and none is minor.
        median_size = sizes[np.searchsorted(np.cumsum(sizes), sizes.sum() / 2)]
        n_major = int((sizes >= MINOR_FRACTION * min(sizes.sum() / n_clusters, median_size)).sum())
        n_needed = int(np.searchsorted(np.cumsum(capacities[groups]), n_clusters)) + 1
        return np.isin(np.arange(len(forest)), groups[: max(n_major, n_needed)])

    def select_clusters(self, is_group: Bools) -> Bools:
        """Return the selected clusters that lie in these groups."""
        return self.is_cluster & (self.scored.forest.find_ancestors(is_group) >= 0)

    def select_whole_groups(self, is_group: Bools) -> "ClusterTree":
        """Return the tree in which each of these groups is one cluster."""
        return replace(
            self, is_cluster=is_group | (self.is_cluster & ~self.select_clusters(is_group))
        )

    def drop_minor_clusters(self, is_group: Bools, n_clusters: int) -> "ClusterTree":
        """Return the tree without its minor clusters, if these groups then have `n_clusters`."""
        sizes = self.scored.sizes
        is_minor = sizes < MINOR_FRACTION * sizes[is_group].sum() / n_clusters
        is_major = self.select_clusters(is_group) & ~is_minor
        if (
            is_major.sum() != n_clusters
            or not self.scored.forest.sum_subtrees(is_major)[is_group].all()
        ):
            return self
        return replace(self, is_cluster=is_major)

    def label_clusters(self, is_group: Bools) -> Ints:
        """Return the cluster of each coarse node in these groups, background included, or -1."""
        coarse, groups = self.coarse, self.label_nodes(is_group)
        nodes = np.flatnonzero(groups >= 0)
        labels = self.label_nodes(self.select_clusters(is_group))
        if labels[nodes].min() < 0:
            inner = coarse.remove_cut_edges(groups).select_nodes(nodes)
            leaves = self.scored.leaves.labels[nodes]
            labels[nodes] = group_by_labels(attach_unlabeled(inner, labels[nodes], leaves)).labels
        return labels

    def attach_roots(self, labels: Ints) -> Ints:
        """Give each root whose coarse nodes have the label -1 that of the nearest cluster."""
        roots = self.label_nodes(self.scored.forest.is_root)
        return attach_unlabeled(self.proximity, labels, roots)
