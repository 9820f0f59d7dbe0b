"""Multilevel refinement of labels, from whole subclusters down to single points."""

from dataclasses import replace

from eigencut.graph.coarsening import Hierarchy, aggregate_nodes
from eigencut.kernels.backend import Ints
from eigencut.kernels.boundary import N_HALF_SWEEPS, compute_cut_weights, move_boundary_nodes
from eigencut.partition.coarse import CoarseGraph, take_first
from eigencut.partition.objective import CutObjective, ScoredPartition
from eigencut.utils.blocks import count_labels, take_rows


def refine_multilevel(
    coarse: CoarseGraph, labels: Ints, n_clusters: int, objective: CutObjective
) -> ScoredPartition:
    """Coarsen within the clusters, then move nodes on each level from the coarsest down."""
    if len(coarse) > 3 * n_clusters:  # With fewer, a move would relabel most of a cluster.
        graph, is_internal = coarse.graph, coarse.find_internal_edges(labels)
        groups = aggregate_nodes(replace(graph, weights=graph.weights * is_internal))
        if 5 * len(groups) < 4 * len(coarse):  # Geometric decay bounds the total work.
            contracted, group_labels = coarse.contract_groups(groups), take_first(groups, labels)
            refined = refine_multilevel(contracted, group_labels, n_clusters, objective)
            labels = refined.labels[groups.labels]
    return objective.refine_local(coarse, labels, n_clusters)


def uncoarsen_labels(hierarchy: Hierarchy, level: int, labels: Ints, n_clusters: int) -> Ints:
    """Prolong the labels of `level` to the finest graph, moving boundary nodes on each level."""
    for finer in reversed(range(level)):
        graph, parents = hierarchy.graphs[finer], hierarchy.aggregates[finer].labels
        is_boundary = compute_cut_weights(*hierarchy.graphs[finer + 1].rows, labels) > 0
        movable = take_rows(is_boundary, parents)
        prolonged = labels = take_rows(labels, parents)
        for sweep in range(N_HALF_SWEEPS):
            labels = move_boundary_nodes(*graph.rows, movable, sweep, labels)
        before, after = (count_labels(state, n_clusters) for state in (prolonged, labels))
        if (is_halved := 2 * after < before).any():  # Majority votes would erase small clusters.
            labels = graph.device.xp.where(is_halved[prolonged], prolonged, labels)
    return labels
