"""Greedy agglomeration of subclusters into a binary forest."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from eigencut.kernels import merges
from eigencut.kernels.backend import Bools, Floats, Ints
from eigencut.kernels.dendrograms import (
    accumulate_maxima,
    accumulate_sums,
    find_supported_splits,
    propagate_labels,
)
from eigencut.partition.coarse import CoarseGraph, group_by_labels, take_first
from eigencut.partition.objective import NCUT, CutObjective


@dataclass(frozen=True, eq=False)
class Forest:
    """Binary trees whose leaves are numbered first. Merge i creates node n_leaves + i."""

    n_leaves: int
    children: Ints  # (n_merges, 2) int32

    def __len__(self) -> int:
        return self.n_leaves + len(self.children)

    @cached_property
    def is_root(self) -> Bools:
        return np.bincount(self.children.ravel(), minlength=len(self)) == 0

    def sum_subtrees(self, values: Floats | Bools) -> Floats:
        """Return the sum over each subtree of `values`, given for the leaves or for all nodes."""
        sums = np.zeros(len(self))
        sums[: len(values)] = values
        accumulate_sums(self.children, sums)
        return sums

    def maximize_subtrees(self, values: Floats) -> Floats:
        """Return the maximum over each subtree of `values`, given for all nodes."""
        maxima = values.astype(np.float64)
        accumulate_maxima(self.children, maxima)
        return maxima

    def find_ancestors(self, is_marked: Bools) -> Ints:
        """Return the highest marked node on the path from each node to its root, or -1."""
        ancestors = np.where(is_marked, np.arange(len(self)), -1).astype(np.int32)
        propagate_labels(self.children, ancestors)
        return ancestors

    def label_leaves(self, is_marked: Bools) -> Ints:
        """Number the highest marked nodes from 0; return that of each leaf, or -1 for none."""
        ancestors = self.find_ancestors(is_marked)
        numbers = np.cumsum(ancestors == np.arange(len(self)), dtype=np.int32) - 1
        return np.where(ancestors < 0, ancestors, numbers[ancestors])[: self.n_leaves]

    def cut_at_count(self, count: int) -> Ints:
        """Return the label of each leaf when `count` nodes were left."""
        return self.label_leaves(np.arange(len(self)) < 2 * self.n_leaves - count)

    def find_best_cut(self, values: Floats) -> Bools:
        """Return the nodes that partition the leaves and have the highest sum of `values`."""
        return self.find_frontier(self.find_splits(values))

    def find_splits(
        self,
        quality: Floats,
        support: Floats | float = 0.0,
        required: Floats | float = -np.inf,
        sufficient: Floats | float = np.inf,
    ) -> Bools:
        """Run `find_supported_splits`. By default it only maximizes the sum of `quality`."""
        is_split = np.zeros(len(quality), bool)
        arrays = np.array(np.broadcast_arrays(support, required, quality, sufficient))
        find_supported_splits(self.children, arrays[0], arrays[1], arrays[2], arrays[3], is_split)
        return is_split

    def find_frontier(self, is_split: Bools) -> Bools:
        """Return the highest nodes that are not split."""
        return self.find_ancestors(~is_split) == np.arange(len(self))

    def assign_to_children(self, merge_values: Floats, root_value: float) -> Floats:
        """Return for each node the entry of `merge_values` that belongs to its parent."""
        values = np.full(len(self), root_value)
        values[self.children] = merge_values[:, None]
        return values


@dataclass(frozen=True, eq=False)
class MergeTree(Forest):
    link_weights: Floats  # (n_merges,) the edge weight between the two children
    auxiliary_weights: Floats  # (n_merges,) the sum of the auxiliary weights of those edges


def build_merge_tree(
    subclusters: CoarseGraph,
    objective: CutObjective,
    n_clusters: int = 1,
    *,
    cores: Ints | int = -1,
    communities: Ints | int = 0,
    auxiliary_weights: Floats | None = None,
) -> MergeTree:
    """Repeatedly merge the linked pair that `objective` prefers, until `n_clusters` remain.

    Different non-negative `cores` are never merged, and each of the `communities` is completed
    before it merges with another. `auxiliary_weights` has an entry for each stored edge.
    """
    graph, n_leaves = subclusters.graph, len(subclusters)
    edges = np.flatnonzero(subclusters.sources < graph.indices)
    ends = np.column_stack([subclusters.sources[edges], graph.indices[edges]]).ravel()
    links = np.zeros((len(edges), merges.N_LINK_COLUMNS))
    links[:, merges.WEIGHT] = graph.weights[edges]
    if auxiliary_weights is not None:
        links[:, merges.AUXILIARY_WEIGHT] = auxiliary_weights[edges]
    table = np.zeros((n_leaves, merges.N_SUBCLUSTER_COLUMNS))
    table[:, merges.VOLUME], table[:, merges.CUT_WEIGHT] = graph.mass, graph.degrees
    table[:, merges.FRACTION] = subclusters.fractions
    table[:, merges.CORE], table[:, merges.COMMUNITY] = cores, communities
    children = np.empty((max(n_leaves - n_clusters, 0), 2), np.int32)
    merged_links = np.empty(children.shape)
    n_merges = merges.merge_subclusters(
        ends,
        np.full(len(ends) + n_leaves, -1, np.int32),
        links,
        table,
        np.full(n_leaves, -1, np.int32),
        np.arange(n_leaves, dtype=np.int32),
        np.full(2 * n_leaves, np.inf),
        objective.terms,
        objective.min_size / subclusters.total_size,
        children,
        merged_links,
    )
    return MergeTree(n_leaves, children[:n_merges], *merged_links[:n_merges].T)


def merge_to_count(
    subclusters: CoarseGraph, objective: CutObjective, n_clusters: int, cores: Ints | int = -1
) -> Ints:
    """Return one of `n_clusters` labels for each subcluster, also if too few are linked."""
    tree = build_merge_tree(subclusters, objective, n_clusters, cores=cores)
    labels = tree.label_leaves(tree.is_root)
    has_core = np.bincount(labels, np.broadcast_to(cores, len(labels)) >= 0) > 0
    return keep_largest_groups(labels, subclusters.sizes, n_clusters, has_core)


def attach_unlabeled(coarse: CoarseGraph, labels: Ints, parts: Ints) -> Ints:
    """Merge the nodes of label -1, by whole `parts`, into the clusters of their strongest links."""
    if labels.min() >= 0:
        return labels
    n_clusters = int(labels.max()) + 1
    groups = group_by_labels(np.where(labels < 0, n_clusters + parts, labels))
    by_strength, cores = replace(NCUT, min_size=np.inf), take_first(groups, labels)
    merged = merge_to_count(coarse.contract_groups(groups), by_strength, n_clusters, cores)
    return merged[groups.labels]


def keep_largest_groups(
    labels: Ints, sizes: Floats, n_clusters: int, is_required: Bools | bool = False
) -> Ints:
    """Keep `n_clusters` unlinked groups, the required and then the largest; distribute the rest."""
    totals = np.bincount(labels, sizes)
    if len(totals) <= n_clusters:
        return labels
    order = np.lexsort((-totals, ~np.broadcast_to(is_required, len(totals))))
    kept, rest = np.split(order, [n_clusters])
    clusters = np.empty(len(totals), np.int32)
    clusters[kept] = np.arange(n_clusters)
    clusters[rest] = _distribute_groups(totals[rest], totals[kept])
    return clusters[labels]


def _distribute_groups(sizes: Floats, totals: Floats) -> Ints:
    """Return a cluster for each group of these `sizes`, filling the smallest `totals` first."""
    ascending = np.argsort(totals, kind="stable")
    levels = (np.cumsum(totals[ascending]) + sizes.sum()) / np.arange(1, len(totals) + 1)
    capacities = np.cumsum(np.maximum(levels.min() - totals[ascending], 0))
    descending = np.argsort(-sizes, kind="stable")
    midpoints = np.cumsum(sizes[descending]) - sizes[descending] / 2
    clusters = np.empty(len(sizes), np.int32)
    clusters[descending] = ascending[
        np.minimum(np.searchsorted(capacities, midpoints), len(totals) - 1)
    ]
    return clusters
