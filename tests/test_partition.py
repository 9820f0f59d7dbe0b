"""`CutObjective` and its minimizers, against their definitions."""

from itertools import combinations

import numpy as np
import pytest

from eigencut.graph.graph import Graph
from eigencut.partition.agglomerate import keep_largest_groups, merge_to_count
from eigencut.partition.coarse import CoarseGraph
from eigencut.partition.connectivity import measure_clusters
from eigencut.partition.objective import NCUT, CutObjective
from eigencut.partition.refine import refine_multilevel

OBJECTIVES = [NCUT, CutObjective(floor=0.01, balance=3.0)]


def make_random_coarse_graph(n, seed):
    rng = np.random.default_rng(seed)
    upper = np.triu(rng.random((n, n)) * (rng.random((n, n)) < 0.3), 1) + np.eye(n, k=1) / 8
    weights = (upper + upper.T).astype(np.float32).astype(float)
    return weights, CoarseGraph(Graph.from_matrix(weights), rng.uniform(1, 3, n))


def compute_reference_score(objective, weights, sizes, labels):
    members = labels[:, None] == np.unique(labels)
    fractions = sizes @ members / sizes.sum()
    conductances = (members * (weights @ ~members)).sum(axis=0) / (weights.sum(axis=1) @ members)
    cut_cost = conductances.sum() if objective.uniform_weighting else fractions @ conductances
    return np.log(objective.floor + cut_cost) + objective.balance * fractions @ np.log(fractions)


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize("seed", range(4))
def test_searches_lower_the_score_that_they_report(objective, seed):
    weights, coarse = make_random_coarse_graph(60, seed)
    start = np.arange(60, dtype=np.int32) % 4
    for result in (
        objective.refine_local(coarse, start, 4),
        refine_multilevel(coarse, start, 4, objective),
    ):
        assert result.score == pytest.approx(
            compute_reference_score(objective, weights, coarse.sizes, result.labels)
        )
        assert result.score < compute_reference_score(objective, weights, coarse.sizes, start)
        assert set(result.labels) == {0, 1, 2, 3}


@pytest.mark.parametrize("seed", range(4))
def test_each_merge_is_the_one_that_lowers_ncut_most(seed):
    weights, coarse = make_random_coarse_graph(14, seed)
    for k in range(14, 2, -1):
        labels = merge_to_count(coarse, NCUT, k)
        best = min(
            compute_reference_score(NCUT, weights, coarse.sizes, np.where(labels == b, a, labels))
            for a, b in combinations(range(k), 2)
            if weights[labels == a][:, labels == b].any()
        )
        assert compute_reference_score(
            NCUT, weights, coarse.sizes, merge_to_count(coarse, NCUT, k - 1)
        ) == pytest.approx(best)


def test_no_move_shrinks_a_cluster_under_the_least_size():
    _, coarse = make_random_coarse_graph(60, 0)
    result = CutObjective(floor=0.01, balance=0.0, min_size=20).refine_local(
        coarse, np.arange(60) % 3, 3
    )
    assert np.bincount(result.labels, coarse.sizes).min() == pytest.approx(21, abs=2)


@pytest.mark.parametrize(
    ("block_labels", "expected"),
    [
        ([0, 1, 2, 2, 3, 3], False),  # A clique is cut.
        ([0, 0, 1, 1, 1, 1], False),  # Two cliques are joined.
        ([0, 0, 1, 1, 2, 2], True),
    ],
)
def test_only_whole_cliques_are_distinct_clusters(block_labels, expected):
    cliques = np.arange(60) // 20
    weights = np.where(cliques[:, None] == cliques, 1.0, 0.01) * (1 - np.eye(60))
    coarse = CoarseGraph(Graph.from_matrix(weights), np.ones(60))
    labels = np.repeat(block_labels, 10).astype(np.int32)
    assert measure_clusters(coarse, np.zeros(60), labels).are_distinct == expected


def test_unlinked_groups_fill_the_smallest_clusters():
    sizes = np.array([50.0, 30, 20, *[1] * 20])
    assert np.bincount(keep_largest_groups(np.arange(23), sizes, 3), sizes).tolist() == [50, 35, 35]
