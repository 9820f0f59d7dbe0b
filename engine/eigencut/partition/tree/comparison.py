"""Choose the number of clusters among refined partitions, where the tree shows it only roughly."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np
from scipy.special import softmax
from scipy.stats import entropy

from eigencut.kernels.backend import Floats, Ints
from eigencut.partition.coarse import group_by_labels
from eigencut.partition.initial import MAX_SPECTRAL_CLUSTERS
from eigencut.partition.objective import weigh_nodes
from eigencut.partition.planted.likelihood import Communities
from eigencut.partition.profile import GraphKind
from eigencut.partition.quality import QUALITY_NOISE, Quality
from eigencut.partition.tree.cluster_tree import MINOR_FRACTION, ClusterTree
from eigencut.partition.tree.resolutions import list_counts, sweep_counts
from eigencut.partition.tree.separation import MAX_SCORE


def compare_counts(tree: ClusterTree) -> list[int]:
    """Return the counts of the tree's clusters and of refined partitions, the best first."""
    profile, n_selected = tree.profile, int(tree.is_cluster.sum())
    n_effective = np.exp(entropy(tree.scored.sizes[tree.is_cluster]))
    # A tree that has missed the clusters says nothing about their number.
    max_count = int(2.5 * n_effective + 3) if n_effective > 2 else MAX_SPECTRAL_CLUSTERS // 2
    nodes = np.flatnonzero(tree.label_nodes(tree.select_groups(min(n_selected, max_count))) >= 0)
    coarse = weigh_nodes(profile, tree.coarse).select_nodes(nodes)
    quality = Quality(profile, tree.level, nodes, coarse, is_count_given=False)
    sweep = sweep_counts(tree, coarse, max_count)
    partitions = dict(
        _sweep_by_quality(quality, sweep) if profile.prefers_silhouette_merges else sweep
    )
    if not partitions:
        return [n_selected]
    if n_selected == 1 and profile.kind is not GraphKind.GEOMETRIC:
        savings = {k: _sum_code_savings(tree, nodes, labels) for k, labels in partitions.items()}
        return _sort_counts({1: 0.0} | savings)
    qualities = dict(zip(partitions, quality.score_partitions(partitions.values()), strict=True))
    n_major = int(tree.select_groups(2).sum())
    if n_major in qualities and not is_dominated(tree.scored.sizes[tree.is_group]):
        qualities[n_major] += 0.03  # A gap outranks a near tie, as with the arms of a heavy tail.
    ranked = _sort_counts(qualities)
    if tree.mean_score > MAX_SCORE / 4 and not is_dominated(tree.scored.sizes[tree.is_cluster]):
        score = quality.score_labels(tree.label_clusters(tree.is_group)[nodes])
        # Quality undervalues small clusters, so their separation counts too.
        score += 10 * QUALITY_NOISE * (tree.mean_score - 0.6 * MAX_SCORE)
        if n_selected == ranked[0] or score >= qualities[ranked[0]]:
            return [n_selected, *ranked]
    return [_find_central_count(qualities), *ranked]


def _sweep_by_quality(
    quality: Quality, sweep: Iterator[tuple[int, Ints]]
) -> Iterator[tuple[int, Ints]]:
    """Yield the first labels of `sweep`, and those after each merge by the quality."""
    quality = replace(quality, is_count_given=True)
    for max_count, labels in islice(sweep, 1):
        for count in list_counts(max_count):
            labels = quality.merge_clusters(labels, count)
            yield count, labels


def is_dominated(sizes: Floats) -> bool:
    """Return whether all clusters but one are minor, so that their scores say little about it."""
    return bool(sizes.sum() - sizes.max() < MINOR_FRACTION * sizes.sum() / 2)


def _sort_counts(qualities: dict[int, float]) -> list[int]:
    return sorted(qualities, key=lambda count: -qualities[count])


def _find_central_count(qualities: dict[int, float]) -> int:
    """Return the mean of the counts that are about as good as the best.

    The best of a flat range would be arbitrary. More clusters have more local optima, and from
    nine on their quality varies three times as much as up to five.
    """
    noise = QUALITY_NOISE * np.interp(_sort_counts(qualities)[0], (5, 9), (1, 3))
    weights = softmax(np.array(list(qualities.values())) / noise)
    return round(float(weights @ list(qualities)))


def _sum_code_savings(tree: ClusterTree, nodes: Ints, labels: Ints) -> float:
    clusters = tree.coarse.select_nodes(nodes).contract_groups(group_by_labels(labels))
    return float(Communities.from_nodes(tree.profile, clusters).compute_savings().sum())
