"""The labels of `assign_labels="cut"`, for a given number of clusters."""

from dataclasses import dataclass, replace

import numpy as np

from eigencut.kernels.backend import Bools, Ints
from eigencut.kernels.groups import Groups
from eigencut.partition.agglomerate import attach_unlabeled, merge_to_count
from eigencut.partition.coarse import CoarseGraph, group_by_labels, intersect_labels, take_first
from eigencut.partition.connectivity import measure_clusters
from eigencut.partition.initial import MAX_SPECTRAL_CLUSTERS, InitialPartitioner
from eigencut.partition.level import (
    COARSE_NODES,
    NODES_PER_CLUSTER,
    CoarseLevel,
    select_coarse_level,
)
from eigencut.partition.objective import (
    NCUT,
    CutObjective,
    make_alternatives,
    make_objective,
    weigh_nodes,
)
from eigencut.partition.profile import GraphKind, GraphProfile
from eigencut.partition.quality import QUALITY_NOISE, Quality
from eigencut.partition.refine import refine_multilevel, uncoarsen_labels
from eigencut.partition.search import search_partitions
from eigencut.partition.tree.cluster_tree import ClusterTree
from eigencut.partition.tree.separation import MAX_SCORE
from eigencut.utils.sampling import SAMPLE_SIZE


@dataclass(frozen=True, eq=False)
class Partition:
    labels: Ints  # (n_nodes,) int32, on the graph's device
    is_undersized: Bools | None  # (n_nodes,) in a group too small for a label; None for no node


def partition_multilevel(
    tree: ClusterTree, n_clusters: int, partitioner: InitialPartitioner
) -> Partition:
    """Return exactly `n_clusters` clusters of the graph of `tree`."""
    is_group, level = tree.select_groups(n_clusters), tree.level
    tree = tree.drop_minor_clusters(is_group, n_clusters) if tree.is_conclusive else tree
    objective = make_objective(tree.profile, n_clusters, tree.min_cluster_size)
    labels = _read_tree(tree, is_group, n_clusters, objective)
    if labels is None or (
        _needs_search(tree, is_group, n_clusters) and not _are_distinct(tree, is_group, labels)
    ):
        level, labels = _search_labels(tree, is_group, labels, n_clusters, objective, partitioner)
    put = level.hierarchy.graphs[0].device.put
    labels = uncoarsen_labels(level.hierarchy, level.index, put(labels), n_clusters)
    return Partition(labels, find_undersized_nodes(tree, is_group, n_clusters))


def has_distinct_clusters(tree: ClusterTree) -> bool:
    """Return whether the tree's clusters, once refined, leave nothing for a search to improve."""
    if not _can_measure_connectivity(tree.profile):
        return False
    n_clusters = int(tree.is_cluster.sum())
    is_group = tree.select_groups(n_clusters)
    objective = make_objective(tree.profile, n_clusters, tree.min_cluster_size)
    labels = _read_tree(tree, is_group, n_clusters, objective)
    return labels is not None and _are_distinct(tree, is_group, labels)


def _can_measure_connectivity(profile: GraphProfile) -> bool:
    """Among few points, chance connects the parts of a cluster well, and separates others."""
    return profile.is_high_dimensional_geometry and len(profile.sizes) > SAMPLE_SIZE


def _are_distinct(tree: ClusterTree, is_group: Bools, labels: Ints) -> bool:
    if not _can_measure_connectivity(tree.profile):
        return False
    nodes = np.flatnonzero(tree.label_nodes(is_group) >= 0)
    coarse, weights = tree.coarse.select_nodes(nodes), tree.level.internal_weights[nodes]
    return measure_clusters(coarse, weights, labels[nodes]).are_distinct


def find_undersized_nodes(tree: ClusterTree, is_group: Bools, n_clusters: int) -> Bools | None:
    """Return the finest nodes outside these groups, or None if there is no such node."""
    profile, hierarchy = tree.profile, tree.level.hierarchy
    is_undersized = tree.label_nodes(is_group) < 0
    if not is_undersized.any():
        return None
    put = hierarchy.graphs[0].device.put
    is_undersized = hierarchy.prolong_values(put(is_undersized), tree.level.index)
    # A row with enough duplicates for a cluster is no outlier, even if it gets no label of its own.
    min_size = make_objective(profile, n_clusters, tree.min_cluster_size).min_size
    return is_undersized & (profile.sizes < max(min_size, 2 * profile.point_size))


def _read_tree(
    tree: ClusterTree, is_group: Bools, n_clusters: int, objective: CutObjective
) -> Ints | None:
    """Return merged groups, or else the selected clusters if there are `n_clusters` of them."""
    if is_group.sum() >= n_clusters:
        groups = group_by_labels(tree.attach_roots(tree.label_nodes(is_group)))
        contracted = tree.proximity.contract_groups(groups)
        by_proximity = CutObjective(floor=NCUT.floor**2, balance=objective.balance)
        # Early among many merges, each saves so little of the cut that balance would decide.
        merge_objectives = by_proximity, replace(NCUT, floor=by_proximity.floor)
        merged = (merge_to_count(contracted, each, n_clusters) for each in merge_objectives)
        refined = (by_proximity.refine_local(contracted, each, n_clusters) for each in merged)
        return min(refined, key=lambda partition: partition.score).labels[groups.labels]
    if tree.select_clusters(is_group).sum() != n_clusters:
        return None
    if tree.profile.high_dimension_weight > 0:  # Where all cuts are large, balance would move them.
        objective = replace(NCUT, min_size=objective.min_size)
    labels = tree.label_clusters(is_group)
    nodes = np.flatnonzero(labels >= 0)
    coarse = tree.coarse.remove_cut_edges(tree.label_nodes(is_group)).select_nodes(nodes)
    labels[nodes] = refine_multilevel(coarse, labels[nodes], n_clusters, objective).labels
    return tree.attach_roots(labels)


def _needs_search(tree: ClusterTree, is_group: Bools, n_clusters: int) -> bool:
    """Return whether a search may improve on the labels that the tree gives."""
    n_groups, n_selected = is_group.sum(), tree.select_clusters(is_group).sum()
    if n_clusters == 1 or n_groups == n_selected:
        return False
    if tree.profile.high_dimension_weight == 0:
        return bool(n_groups < n_clusters and tree.mean_score < MAX_SCORE / 2)
    return bool(n_selected != n_clusters or not tree.is_conclusive)


def _search_labels(
    tree: ClusterTree,
    is_group: Bools,
    tree_labels: Ints | None,
    n_clusters: int,
    objective: CutObjective,
    partitioner: InitialPartitioner,
) -> tuple[CoarseLevel, Ints]:
    """Return the best of `tree_labels` and the partitions that eigenvectors propose."""
    profile, level = tree.profile, tree.level
    n_selected = tree.select_clusters(is_group).sum()
    if profile.kind is GraphKind.NETWORK:  # Otherwise eigenvectors localize on low-degree nodes.
        partitioner = replace(partitioner, regularization=1.0)
    if level.index and n_selected < n_clusters:
        level = _select_search_level(tree, n_clusters, partitioner)
    if level.index:
        partitioner = replace(partitioner, regularization=0.0)
    groups = tree.level.transfer_values(tree.label_nodes(is_group), level)
    if (groups >= 0).sum() < n_clusters:
        groups = np.zeros_like(groups)
    coarse = weigh_nodes(profile, tree.coarse if level is tree.level else level.coarse)
    is_high_dimensional = profile.high_dimension_weight > 0
    if is_high_dimensional and (n_selected > n_clusters or not tree.is_conclusive):
        groups = np.minimum(groups, 0)  # Groups then compete with the splits inside them.
    nodes = np.flatnonzero(groups >= 0)
    coarse = coarse.remove_cut_edges(groups).select_nodes(nodes)
    objectives = [objective, *make_alternatives(profile, objective)]
    labelings = [
        intersect_labels(labels, groups[nodes]).labels
        for labels in partitioner.generate_partitions(coarse, n_clusters)
    ]
    candidates = search_partitions(coarse, labelings, n_clusters, objectives)
    if is_high_dimensional:
        is_reliable = profile.kind is not GraphKind.GEOMETRIC or tree.mean_score > MAX_SCORE / 2
        if tree_labels is not None:
            candidates.append(tree_labels[nodes])
        elif is_group.sum() < n_selected < n_clusters and is_reliable:
            clusters = tree.level.transfer_values(tree.label_clusters(is_group), level)[nodes]
            parts = _split_smallest(coarse, clusters + 1, labelings[-1], n_clusters)
            if len(parts) >= n_clusters:
                ncut = replace(NCUT, min_size=objective.min_size)
                merged = merge_to_count(coarse.contract_groups(parts), ncut, n_clusters)
                candidates.append(
                    ncut.refine_local(coarse, merged[parts.labels], n_clusters).labels
                )
        quality = Quality(profile, level, nodes, coarse, is_count_given=True)
        if profile.prefers_silhouette_merges and n_clusters <= MAX_SPECTRAL_CLUSTERS:
            candidates += _merge_by_quality(quality, labelings[1], n_clusters, objectives[-1])
        scores = np.array(quality.score_partitions(candidates))
        # The first are the most balanced, and so the safest among near ties.
        candidates = [candidates[np.argmax(scores > scores.max() - 2 * QUALITY_NOISE)]]
    labels = np.full(len(groups), -1, np.int32)
    labels[nodes] = candidates[0]
    if level is tree.level:
        return level, tree.attach_roots(labels)
    roots = tree.level.transfer_values(tree.label_nodes(tree.scored.forest.is_root), level)
    return level, attach_unlabeled(level.coarse, labels, roots)


def _merge_by_quality(
    quality: Quality, labels: Ints, n_clusters: int, objective: CutObjective
) -> list[Ints]:
    """Return `labels` merged down to `n_clusters` and refined, unless a cluster is too small."""
    coarse = quality.coarse
    labels = NCUT.refine_local(coarse, labels, labels.max() + 1).labels
    result = objective.refine_local(coarse, quality.merge_clusters(labels, n_clusters), n_clusters)
    return [] if result.n_too_small else [result.labels]


def _split_smallest(coarse: CoarseGraph, labels: Ints, parts: Ints, n_clusters: int) -> Groups:
    """Intersect the smallest clusters with `parts`, until there are over `n_clusters` subclusters.

    The clusters that a tree misses are small, and so most often merged with other small ones.
    """
    clusters, subclusters = group_by_labels(labels), intersect_labels(labels, parts)
    ascending = np.argsort(clusters.sum(coarse.sizes), kind="stable")
    gains = np.bincount(take_first(subclusters, clusters.labels))[ascending] - 1
    n_split = np.searchsorted(np.cumsum(gains), 2 * (n_clusters - len(clusters))) + 1
    is_split = np.isin(clusters.labels, ascending[:n_split])
    return intersect_labels(labels, np.where(is_split, parts, -1))


def _select_search_level(
    tree: ClusterTree, n_clusters: int, partitioner: InitialPartitioner
) -> CoarseLevel:
    """Return a level that resolves `n_clusters`, which is more than the tree has."""
    profile, level = tree.profile, tree.level
    is_of_communities = level.hierarchy is not profile.hierarchy
    if is_of_communities and n_clusters <= len(level.coarse) and tree.mean_score > MAX_SCORE / 2:
        return level  # The communities are distinct, and the tree has only joined a few.
    if is_of_communities and n_clusters <= MAX_SPECTRAL_CLUSTERS:
        hierarchy = partitioner.coarsen_graph(profile.hierarchy, profile.sizes, n_clusters)
        return select_coarse_level(profile, hierarchy, hierarchy.graphs[1].n_nodes, n_clusters)
    max_nodes = max(COARSE_NODES, NODES_PER_CLUSTER * n_clusters)
    finer = select_coarse_level(profile, profile.hierarchy, max_nodes, 4 * n_clusters)
    return finer if is_of_communities or finer.index < level.index else level
