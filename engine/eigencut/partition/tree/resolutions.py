"""Refined partitions at several resolutions, and the test of whether they show any clusters.

Where clusters overlap in many dimensions, greedy merges depend on the row order. Refined partitions
vary much less.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from eigencut.graph.coarsening import build_hierarchy
from eigencut.kernels.backend import Ints
from eigencut.partition.coarse import CoarseGraph, group_by_labels
from eigencut.partition.connectivity import measure_clusters
from eigencut.partition.initial import get_aggregate_labels
from eigencut.partition.objective import NCUT, make_objective
from eigencut.partition.refine import refine_multilevel
from eigencut.partition.search import merge_and_refine
from eigencut.partition.tree.cluster_tree import ClusterTree

# The log ratio of a unimodal cloud is under this linear function of the cut, of 1 / √n, of whether
# the tree splits it, and of 1. It is a logistic regression on 212 such clouds, of 25 to 400,000
# rows in 4 to 400 dimensions, and 456 sets with classes, each cut into at most 5 clusters.
# With the cuts of `is_unimodal`, it split none of 150 other clouds.
_NULL_MODEL = (7.3, 2.3, -0.27, -0.7)


def list_counts(max_count: int) -> list[int]:
    """Return counts that decrease by an eighth, from `max_count` to 2."""
    counts = [max_count]
    while counts[-1] > 1:
        counts.append(counts[-1] - max(round(counts[-1] / 8), 1))
    return counts[:-1]


def sweep_counts(
    tree: ClusterTree, coarse: CoarseGraph, max_count: int
) -> Iterator[tuple[int, Ints]]:
    """Yield refined labels for decreasing counts, each merged from the last.

    Labels with a cluster under an explicit `min_cluster_size` are skipped.
    """
    max_count = min(max_count, len(coarse) // 2)
    labels = get_aggregate_labels(build_hierarchy(coarse.graph, 2 * max_count), 3 * max_count)
    labels = NCUT.refine_local(coarse, labels, labels.max() + 1).labels
    for count in list_counts(max_count):
        objective = make_objective(tree.profile, count, tree.min_cluster_size)
        groups = group_by_labels(labels)
        split = groups, coarse.contract_groups(groups)
        refined = merge_and_refine(coarse, count, objective, (objective, NCUT), split)
        labels = min(refined, key=lambda partition: partition.score).labels
        result = refine_multilevel(coarse, labels, count, objective)
        labels = result.labels
        if not (tree.min_cluster_size and result.n_too_small):
            yield count, labels


def is_unimodal(tree: ClusterTree, group: int) -> bool:
    """Return whether the cuts of this root into 2 to 10 clusters are like those of a single cloud.

    There the boundaries are wide, and no narrower than a further cut through either side.
    """
    nodes = tree.find_nodes(group)
    coarse, weights = tree.coarse.select_nodes(nodes), tree.level.internal_weights[nodes]
    is_split = not tree.is_cluster[group]
    partitions = [labels for _, labels in sweep_counts(tree, coarse, 10)]
    statistics = list(coarse.map_tasks(partial(measure_clusters, coarse, weights), partitions))
    if not statistics:
        return not is_split
    best = max(statistics, key=lambda each: each.log_ratio)
    n_points = coarse.total_size / tree.profile.point_size
    # Among thousands of points, the tree often splits a cloud by chance.
    terms = best.relative_cut, n_points**-0.5, is_split * min(2000 / n_points, 1), 1.0
    limit, points = np.dot(_NULL_MODEL, terms), tree.profile.coordinates
    # A long cloud has small cuts too. The parts of real classes have log ratios as low as its own,
    # but far fewer dimensions than features.
    if points is not None and (tree.profile.measured_dimension or 0) > points.shape[1] / 2:
        limit = max(limit, 10 / np.sqrt(n_points) - 0.25)
    return bool(best.log_ratio < limit)
