"""Split and merge whole clusters where must-link and cannot-link pairs ask for it.

A pair is evidence about the clusters of its two rows, in proportion to how firmly both lie inside
them. A row at a boundary is more likely to be mislabeled itself, and moves alone later.
"""

import numpy as np
from scipy import sparse

from eigencut.kernels.backend import Bools, Floats, Ints, to_device_like, to_host
from eigencut.partition.agglomerate import Forest
from eigencut.pipeline.dendrogram import Dendrogram, build_dendrogram
from eigencut.pipeline.membership import compute_stay_probabilities
from eigencut.pipeline.spectrum import Spectrum

_MIN_EVIDENCE = 0.5  # in confident pairs: the least that splits or merges clusters
_SPLIT_COST = 0.2  # One confident pair pays for a split four levels below its cluster.
_HEIGHT_PER_PAIR = 2.0  # One confident pair outweighs a ratio of e² = 7 between edge weights.
# Beyond this height groups are separated, and the remaining differences only break ties.
_MAX_HEIGHT, _EXCESS_WEIGHT = 4.0, 0.5


def apply_pairs(
    spectrum: Spectrum, labels: Ints, must_link: Ints, cannot_link: Ints, n_clusters: int | None
) -> Ints:
    """Return `labels`, with clusters split and merged to suit these pairs of nodes."""
    ends = to_device_like(labels, np.concatenate([must_link, cannot_link]))
    confidences = to_host(compute_stay_probabilities(spectrum.reduction.graph, labels)[ends])
    signs = np.repeat([1.0, -1.0], [len(must_link), len(cannot_link)])
    evidence, end_labels = signs * confidences.prod(axis=1), to_host(labels[ends])
    is_violated = (end_labels[:, 0] == end_labels[:, 1]) != (signs > 0)
    if np.abs(evidence[is_violated]).sum() < _MIN_EVIDENCE:
        return labels
    dendrogram = build_dendrogram(spectrum, labels)
    leaves, forest = to_host(dendrogram.node_leaves[ends]), dendrogram.forest
    is_split = _select_splits(dendrogram, leaves, evidence)
    if n_clusters is not None:  # A pair across clusters may need a split at each of its ends.
        totals = _sum_evidence(forest.label_leaves(~is_split), leaves, evidence)
        n_splits = min(round(totals.data.clip(0).sum()), n_clusters)
        is_split[
            np.flatnonzero(~is_split[forest.n_leaves :])[::-1][:n_splits] + forest.n_leaves
        ] = True
    subclusters = forest.label_leaves(~is_split)
    totals = _sum_evidence(subclusters, leaves, evidence).toarray()
    if n_clusters is None:
        clusters = dendrogram.leaf_clusters[np.unique(subclusters, return_index=True)[1]]
        priors = np.where(clusters[:, None] == clusters, _MIN_EVIDENCE, -_MIN_EVIDENCE)
        merged = _merge_subclusters(priors, totals, 1, min_score=0.0)
    else:
        heights = _compute_cophenetic_heights(dendrogram, subclusters)
        excess = (heights - _MAX_HEIGHT).clip(0)
        costs = heights - excess + _EXCESS_WEIGHT * np.log1p(excess)
        merged = _merge_subclusters(
            -costs / _HEIGHT_PER_PAIR, totals, n_clusters, min_score=-np.inf
        )
    return to_device_like(labels, merged[subclusters]).take(dendrogram.node_leaves)


def _select_splits(dendrogram: Dendrogram, leaves: Ints, evidence: Floats) -> Bools:
    """Return whether each tree node is split: above the clusters, or because pairs favor it."""
    forest = dendrogram.forest
    n_leaves, first_above = forest.n_leaves, len(forest) - int(dendrogram.leaf_clusters.max())
    gains = (
        -np.bincount(_find_common_ancestors(forest, leaves), evidence, len(forest)) - _SPLIT_COST
    )
    gains[:n_leaves], gains[first_above:] = 0, np.inf
    for node, (left, right) in enumerate(forest.children.tolist(), n_leaves):
        gains[node] = max(gains[node] + gains[left] + gains[right], 0)
    return forest.find_ancestors(gains == 0) < 0


def _find_common_ancestors(forest: Forest, pairs: Ints) -> Ints:
    """Return the lowest common ancestor of each pair. A parent is numbered after its children."""
    parents = np.full(len(forest), -1)
    parents[forest.children] = np.arange(forest.n_leaves, len(forest))[:, None]
    pairs = np.sort(pairs, axis=1).astype(int)
    pending = np.flatnonzero(pairs[:, 0] != pairs[:, 1])
    while len(pending):
        pairs[pending] = np.sort(np.c_[parents[pairs[pending, 0]], pairs[pending, 1]], axis=1)
        pending = pending[pairs[pending, 0] != pairs[pending, 1]]
    return pairs[:, 0]


def _sum_evidence(subclusters: Ints, leaves: Ints, evidence: Floats) -> sparse.csr_array:
    """Return the symmetric matrix of the evidence that two subclusters share a cluster."""
    ends, n_subclusters = subclusters[leaves], int(subclusters.max()) + 1
    values = evidence * (ends[:, 0] != ends[:, 1])
    matrix = sparse.csr_array((values, tuple(ends.T)), (n_subclusters, n_subclusters))
    return matrix + matrix.T


def _compute_cophenetic_heights(dendrogram: Dendrogram, subclusters: Ints) -> Floats:
    """Return the height at which each two subclusters, which are subtrees, are merged."""
    n_subclusters = int(subclusters.max()) + 1
    heights, members = (
        np.zeros((n_subclusters, n_subclusters)),
        [[subcluster] for subcluster in subclusters.tolist()],
    )
    for (left, right), height in zip(
        dendrogram.forest.children.tolist(), dendrogram.heights, strict=True
    ):
        if members[left] == members[right]:
            members.append(members[left])
        else:
            heights[np.ix_(members[left], members[right])] = height
            members.append(members[left] + members[right])
    return heights + heights.T


def _merge_subclusters(priors: Floats, evidence: Floats, n_clusters: int, min_score: float) -> Ints:
    """Merge subclusters by the highest prior plus evidence, of which priors are averaged."""
    labels, counts = np.arange(len(priors)), np.ones(len(priors))
    np.fill_diagonal(priors, -np.inf)
    best_scores = (priors + evidence).max(axis=1)
    for _ in range(len(priors) - n_clusters):
        kept = int(best_scores.argmax())
        if best_scores[kept] <= min_score:
            break
        absorbed = int((priors[kept] + evidence[kept]).argmax())
        pair = [kept, absorbed]
        is_stale = (priors[pair] + evidence[pair]).max(axis=0) >= best_scores
        priors[kept] = priors[:, kept] = np.average(priors[pair], axis=0, weights=counts[pair])
        evidence[kept] = evidence[:, kept] = evidence[pair].sum(axis=0)
        priors[absorbed] = priors[:, absorbed] = -np.inf
        counts[kept], labels[labels == absorbed] = counts[pair].sum(), kept
        best_scores = np.maximum(best_scores, priors[kept] + evidence[kept])
        is_stale[pair] = True
        best_scores[is_stale] = (priors[is_stale] + evidence[is_stale]).max(axis=1)
    return np.unique(labels, return_inverse=True)[1].astype(np.int32)
