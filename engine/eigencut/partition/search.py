"""Merge and refine the initial partitions, and keep the one with the lowest cut objective."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from itertools import chain

from eigencut.kernels.backend import Ints
from eigencut.kernels.boundary import compute_cut_weights
from eigencut.kernels.groups import Groups
from eigencut.partition.agglomerate import merge_to_count
from eigencut.partition.coarse import CoarseGraph, group_by_labels
from eigencut.partition.objective import NCUT, CutObjective, ScoredPartition
from eigencut.partition.refine import refine_multilevel


def search_partitions(
    coarse: CoarseGraph, labelings: list[Ints], n_clusters: int, objectives: list[CutObjective]
) -> list[Ints]:
    """Return the best labels under each objective, from `labelings` with more subclusters."""
    apply = coarse.map_tasks
    splits = list(apply(partial(_refine_subclusters, coarse), labelings))
    contracted = [coarse.contract_groups(groups) for groups in splits]
    floor = _compute_cut_floor(coarse, splits, n_clusters)
    results = []
    for objective in objectives:
        objective = replace(objective, floor=objective.floor + floor)
        guides = objective, replace(NCUT, min_size=objective.min_size)
        merge = partial(merge_and_refine, coarse, n_clusters, objective)
        merged = apply(partial(merge, guides), list(zip(splits, contracted, strict=True)))
        candidates = _rank_partitions(chain.from_iterable(merged))[:3]
        # Balanced merging absorbs a small cluster early, however small its cut is.
        (unbalanced,) = merge([replace(objective, balance=0.0)], (splits[-1], contracted[-1]))
        if _get_sort_key(unbalanced) < _get_sort_key(candidates[0]):
            candidates.append(unbalanced)
        refine = partial(refine_multilevel, coarse, n_clusters=n_clusters, objective=objective)
        refined = apply(refine, [candidate.labels for candidate in candidates])
        results.append(_rank_partitions(refined)[0].labels)
    return results


def _refine_subclusters(coarse: CoarseGraph, labels: Ints) -> Groups:
    return group_by_labels(NCUT.refine_local(coarse, labels, labels.max() + 1).labels)


def _compute_cut_floor(coarse: CoarseGraph, splits: list[Groups], n_clusters: int) -> float:
    """Return a floor that keeps a tiny cluster from winning where all balanced cuts are large."""
    finer = [groups for groups in splits if len(groups) > n_clusters][:1]
    cut = sum(compute_cut_weights(*coarse.graph.rows, groups.labels).sum() for groups in finer)
    return float((cut / max(float(coarse.graph.mass.sum()), 1e-300)) ** 2 / n_clusters)


def merge_and_refine(
    coarse: CoarseGraph,
    n_clusters: int,
    objective: CutObjective,
    guides: Iterable[CutObjective],
    split: tuple[Groups, CoarseGraph],
) -> list[ScoredPartition]:
    """Merge the subclusters by each of `guides`, and refine the distinct results."""
    groups, subclusters = split
    results = (merge_to_count(subclusters, guide, n_clusters) for guide in guides)
    distinct = {labels.tobytes(): labels[groups.labels] for labels in results}
    return [objective.refine_local(coarse, labels, n_clusters) for labels in distinct.values()]


def _rank_partitions(partitions: Iterable[ScoredPartition]) -> list[ScoredPartition]:
    """Sort by score. Equal scores indicate one partition with permuted labels; the first stays."""
    distinct: dict[tuple[int, float], ScoredPartition] = {}
    for partition in partitions:
        distinct.setdefault(_get_sort_key(partition), partition)
    return [distinct[key] for key in sorted(distinct)]


def _get_sort_key(partition: ScoredPartition) -> tuple[int, float]:
    return partition.n_too_small, round(partition.score, 6)
