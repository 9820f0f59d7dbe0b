"""Test the best bisection of a group in few dimensions that the tree leaves whole.

Greedy merges can cross a shallow dip, as between two noisy moons. Eigenvectors find it.
"""

import math

import numpy as np

from eigencut.kernels.backend import Bools, Ints
from eigencut.partition.coarse import CoarseGraph
from eigencut.partition.initial import InitialPartitioner
from eigencut.partition.objective import CutObjective, make_objective
from eigencut.partition.profile import MIN_POINTS
from eigencut.partition.search import search_partitions
from eigencut.partition.tree.cluster_tree import ClusterTree
from eigencut.partition.tree.selection import ROOT_SCORE


def has_significant_bisection(tree: ClusterTree, group: int) -> bool:
    """Return whether the best cut of this root is sparser and lower than chance makes one.

    The score has the terms of the separation score. Their weights are those of a logistic
    regression on 426 single shapes, of which it splits under 1%, and on touching shapes.
    """
    coarse, point_size = tree.coarse.select_nodes(tree.find_nodes(group)), tree.profile.point_size
    objective = make_objective(tree.profile, 2, tree.min_cluster_size)
    if len(coarse) < 4 * MIN_POINTS:
        return False
    labels, is_cut, outer = _bisect_graph(coarse, objective)
    sides = [coarse.select_nodes(np.flatnonzero(labels == side)) for side in (0, 1)]
    if outer == 0 or min(map(len, sides)) < 2 * MIN_POINTS:
        return False
    if min(side.total_size for side in sides) < (tree.min_cluster_size or 0):
        return False
    inner = [max(_bisect_graph(side, objective)[2], 1e-30) for side in sides]
    log_ratio = min(float(np.log(inner).mean()) - math.log(outer), 3.0)

    graph = coarse.graph
    log_degrees = np.log(coarse.compute_point_degrees(point_size).clip(1e-30))
    weights = graph.weights[is_cut].astype(np.float64)
    densities = (log_degrees[coarse.sources[is_cut]] + log_degrees[graph.indices[is_cut]]) / 2
    dip = min(math.log(side.graph.mass.sum() / side.total_size * point_size) for side in sides)
    dip -= weights @ densities / weights.sum()
    width = (weights / np.exp(densities)).sum() / 2  # the points on the cut
    score = log_ratio + dip / 2 - 2.3 / math.sqrt(width + 0.5)
    return bool(score > max(ROOT_SCORE * math.log(coarse.total_size / point_size), 0.65))


def _bisect_graph(coarse: CoarseGraph, objective: CutObjective) -> tuple[Ints, Bools, float]:
    """Return the labels, whether each stored edge is cut, and the normalized cut."""
    labelings = InitialPartitioner().generate_partitions(coarse, 2)
    (labels,) = search_partitions(coarse, labelings, 2, [objective])
    graph = coarse.graph
    is_cut = labels[coarse.sources] != labels[graph.indices]
    volumes = np.bincount(labels, graph.mass).clip(1e-30)
    return labels, is_cut, float(graph.weights[is_cut].sum() / 2 * (1 / volumes).sum())
