"""Rank the numbers of clusters that a tree supports."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import islice

import numpy as np

from eigencut.partition.multilevel import has_distinct_clusters
from eigencut.partition.profile import GraphKind
from eigencut.partition.tree.bisection import has_significant_bisection
from eigencut.partition.tree.cluster_tree import ClusterTree
from eigencut.partition.tree.comparison import compare_counts, is_dominated
from eigencut.partition.tree.resolutions import is_unimodal
from eigencut.partition.tree.separation import MAX_SCORE


def rank_cluster_counts(
    tree: ClusterTree, allowed: Sequence[int], model_scores: dict[int, float]
) -> dict[int, float]:
    """Return the chosen number of clusters, then four alternatives, each with its mean score.

    `model_scores` has the counts that a fitted model supports, the best first.
    """
    scores = _compute_mean_scores(tree) | model_scores
    preferred = [k for k in model_scores if k in allowed] or _find_preferred_counts(tree, allowed)
    others = sorted(scores, key=lambda k: -scores[k])
    ranked = [k for k in dict.fromkeys(preferred + others) if k in allowed]
    if not ranked or (ranked == [1] and preferred[0] > 1):  # All allowed counts merge groups.
        index = bisect_left(allowed, preferred[0])
        return {
            min(allowed[max(index - 1, 0) : index + 1], key=lambda k: abs(k - preferred[0])): 0.0
        }
    return {k: scores.get(k, MAX_SCORE) for k in islice(ranked, 5)}


def score_cluster_count(tree: ClusterTree, n_clusters: int) -> float:
    """Return the mean separation score of the tree cut into `n_clusters` nodes."""
    is_of_whole_groups = n_clusters < tree.is_group.sum()
    return _compute_mean_scores(tree).get(
        n_clusters, MAX_SCORE if is_of_whole_groups else -MAX_SCORE
    )


def _find_preferred_counts(tree: ClusterTree, allowed: Sequence[int]) -> list[int]:
    """Return the count of the tree's clusters, unless refined partitions have a higher quality."""
    profile, sizes, n_selected = tree.profile, tree.scored.sizes, int(tree.is_cluster.sum())
    largest = int((sizes * tree.is_cluster).argmax())
    if profile.kind is not GraphKind.GEOMETRIC:
        is_uncertain = n_selected == 1 or tree.mean_score < MAX_SCORE / 4
    elif not profile.is_high_dimensional_geometry:
        is_testable = n_selected == 1 and profile.node_distances is not None
        return [2 if is_testable and has_significant_bisection(tree, largest) else n_selected]
    elif tree.is_group[largest] and is_dominated(sizes[tree.is_cluster]):
        is_uncertain = not is_unimodal(tree, largest)
    else:
        is_uncertain = not (
            tree.is_conclusive or (n_selected in allowed and has_distinct_clusters(tree))
        )
    return compare_counts(tree) if is_uncertain else [n_selected]


def _compute_mean_scores(tree: ClusterTree) -> dict[int, float]:
    """Return the mean score of the tree's nodes before each merge. One cluster has 0."""
    scored, forest = tree.scored, tree.scored.forest
    terms = scored.fractions * scored.scores
    changes = terms[forest.children].sum(axis=1) - terms[forest.n_leaves :]
    changes = changes[forest.find_ancestors(tree.is_group)[forest.n_leaves :] >= 0]
    totals = terms[tree.is_group].sum() + np.cumsum(np.r_[0.0, changes[::-1]])
    scores = dict(enumerate(totals.clip(-MAX_SCORE, MAX_SCORE).tolist(), int(tree.is_group.sum())))
    return scores | {int(tree.is_cluster.sum()): min(tree.mean_score, MAX_SCORE)} | {1: 0.0}
