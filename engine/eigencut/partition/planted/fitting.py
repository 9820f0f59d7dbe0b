"""Search for the communities of shortest description, by bisections, node moves and merges."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from eigencut.graph.graph import Graph
from eigencut.graph.operations import contract_graph, select_internal_edges
from eigencut.kernels.backend import CPU, Floats, Ints, to_host
from eigencut.kernels.boundary import N_HALF_SWEEPS
from eigencut.kernels.communities import allocate_table, move_to_best_community
from eigencut.kernels.groups import Groups
from eigencut.kernels.laplacian import multiply_sparse_dense
from eigencut.partition.agglomerate import build_merge_tree
from eigencut.partition.coarse import CoarseGraph, group_by_labels, take_first
from eigencut.partition.connectivity import N_KRYLOV_STEPS
from eigencut.partition.objective import NCUT
from eigencut.partition.planted.likelihood import Communities
from eigencut.partition.profile import GraphProfile


@dataclass(frozen=True, eq=False)
class Labeling:
    """Communities of a graph, on its device. Only their contracted graph comes to the host."""

    profile: GraphProfile
    graph: Graph  # Its mass is its degrees.
    sizes: Floats  # (n_nodes,)
    groups: Groups

    def __len__(self) -> int:
        return len(self.groups)

    @cached_property
    def contracted(self) -> CoarseGraph:
        graph = contract_graph(self.graph, self.groups).to_device(CPU)
        return CoarseGraph(graph, to_host(self.groups.sum(self.sizes)))

    @cached_property
    def communities(self) -> Communities:
        return Communities.from_nodes(self.profile, self.contracted)

    @property
    def savings(self) -> float:
        return float(self.communities.compute_savings().sum())

    def replace_labels(self, labels: Ints) -> "Labeling":
        return Labeling(self.profile, self.graph, self.sizes, group_by_labels(labels))

    def merge_communities(self, labels: Ints) -> "Labeling":
        """Return the labeling in which each community has its entry of the host `labels`."""
        merged = self.replace_labels(self.graph.device.put(labels)[self.groups.labels])
        vars(merged)["contracted"] = self.contracted.contract_groups(group_by_labels(labels))
        return merged


def improve_labeling(best: Labeling, n_groups: int, min_size: float) -> Iterator[Labeling]:
    """Yield `best`, and a labeling with higher savings after each round that finds one."""
    yield best
    labeling, max_count = best, len(best)
    while True:
        sides = bisect_communities(labeling)
        halves = reassign_nodes(labeling.replace_labels(2 * labeling.groups.labels + sides))
        merged = merge_to_best(halves, min_size)
        gain = merged.savings - best.savings
        if gain > 0:
            yield (best := merged)
        if len(best) > max_count or gain > 1 + abs(best.savings) / 100:
            labeling, max_count = best, max(max_count, len(best))
        elif len(best) <= n_groups and len(labeling) < len(halves) < 16:
            labeling = halves  # Halves of many weak communities are significant only deeper down.
        else:
            break
    refined = reassign_nodes(best)
    if refined.contracted.sizes.min() >= min_size:
        yield refined


def split_communities(labeling: Labeling, max_count: int, is_forced: bool) -> Labeling:
    """Bisect the at most `max_count` communities that save most as graphs of their own.

    If none saves anything, those that lose least are bisected only if `is_forced`.
    """
    labels, sides = labeling.groups.labels, bisect_communities(labeling)
    halves = labeling.replace_labels(2 * labels + sides)
    parents = to_host(take_first(halves.groups, labels))
    gains = labeling.communities.compute_split_savings(halves.communities, parents)
    is_split = np.argsort(np.argsort(-gains, kind="stable")) < max_count
    if gains.max() > 0 or not is_forced:
        is_split &= gains > 0
    split = labeling.replace_labels(
        2 * labels + sides * labeling.graph.device.put(is_split)[labels]
    )
    refined = reassign_nodes(split)
    return refined if len(refined) == len(split) else split


def bisect_communities(labeling: Labeling) -> Ints:
    """Return the side, 0 or 1, of each node in the leading eigenvector of its own community.

    The recurrence counts walks that do not backtrack (Krzakala et al., 2013). In a sparse graph it
    converges much faster than the power method, and degrees regularized by their mean keep it from
    localizing.
    """
    groups, device = labeling.groups, labeling.graph.device
    graph, labels = select_internal_edges(labeling.graph, groups.labels), groups.labels
    scales = 1 / (graph.mass + (groups.sum(graph.mass) / groups.counts)[labels] + 1e-30)
    trivial = graph.mass * scales
    trivial /= groups.sum(graph.mass * trivial).clip(1e-300)[labels]
    zeros, squared_rows = device.xp.zeros(len(labels)), (*graph.rows[:2], graph.weights**2)
    returns = multiply_sparse_dense(squared_rows, zeros, scales, scales[:, None])
    shifts = device.xp.sqrt(returns[:, 0])  # Otherwise negative eigenvalues could dominate.
    vector = device.put(np.random.default_rng(0).standard_normal((len(labels), 1)))
    previous = 0 * vector
    for _ in range(N_KRYLOV_STEPS + 1):
        vector[:, 0] -= trivial * groups.sum(graph.mass * vector[:, 0]).take(labels)
        previous *= returns
        product = multiply_sparse_dense(
            graph.rows, shifts, scales, vector, -1.0, previous, previous
        )
        previous, vector = vector, product
    return (previous[:, 0] > 0).astype(np.int32)


def reassign_nodes(labeling: Labeling) -> Labeling:
    """Move each node to its most probable community, and estimate the rates again, repeatedly."""
    graph, profile = labeling.graph, labeling.profile
    table, zeros = allocate_table(graph.weights), graph.device.xp.zeros(graph.n_nodes)
    edge_weight = float(graph.mass.sum()) / 2 / profile.n_effective_edges
    for first_sweep in range(0, N_HALF_SWEEPS, 2):
        communities, labels = labeling.communities, labeling.groups.labels
        volumes, external = communities.volume_fractions, communities.estimate_external_rate()
        rates = np.maximum(communities.rates, 1.001 * external)
        slopes = np.log(rates / external)
        offsets = edge_weight * np.log(communities.fractions / communities.fractions.max())
        terms = np.array([volumes * (rates - external), slopes, offsets]) / slopes.max()
        terms = graph.device.put(terms.astype(np.float32))
        for sweep in (first_sweep, first_sweep + 1):
            labels = move_to_best_community(
                graph.rows, zeros, graph.mass, tuple(terms), sweep, labels, table
            )
        n_moved = int((labels != labeling.groups.labels).sum())
        labeling = labeling.replace_labels(labels)
        if 1000 * n_moved < graph.n_nodes:
            break
    return labeling


def merge_to_best(labeling: Labeling, min_size: float) -> Labeling:
    """Merge greedily by the normalized cut; return the cut of those merges that saves most."""
    leaves = labeling.contracted
    forest = build_merge_tree(leaves, NCUT)
    subtrees = Communities.from_subtrees(labeling.profile, leaves, forest)
    savings = subtrees.compute_savings(forest.find_best_cut(subtrees.modularities))
    savings[forest.sum_subtrees(leaves.sizes) < min_size] = -np.inf
    return labeling.merge_communities(forest.label_leaves(forest.find_best_cut(savings)))
