"""Build the cluster tree: find separated cores, agglomerate around them, score and select."""

import math
from dataclasses import replace

import numpy as np

from eigencut.graph.coarsening import build_hierarchy
from eigencut.graph.graph import Graph
from eigencut.kernels.backend import Bools, Floats, Ints
from eigencut.kernels.groups import Groups
from eigencut.partition.coarse import CoarseGraph, intersect_labels
from eigencut.partition.communities import coarsen_by_communities, find_communities
from eigencut.partition.level import (
    COARSE_NODES,
    NODES_PER_CLUSTER,
    CoarseLevel,
    select_coarse_level,
)
from eigencut.partition.objective import NCUT
from eigencut.partition.profile import GraphKind, GraphProfile
from eigencut.partition.refine import refine_multilevel
from eigencut.partition.tree.categories import are_categories
from eigencut.partition.tree.cluster_tree import MINOR_FRACTION, ClusterTree
from eigencut.partition.tree.curves import find_curves
from eigencut.partition.tree.gaps import find_separated_cores
from eigencut.partition.tree.links import Links, build_link_graph, find_links
from eigencut.partition.tree.radii import measure_radii
from eigencut.partition.tree.resolutions import is_unimodal
from eigencut.partition.tree.selection import select_clusters
from eigencut.partition.tree.separation import MAX_SCORE, ScoredTree, build_scored_tree

_WEAK_EDGE = 1e-3  # An edge this much weaker than is typical at both its ends connects nothing.
# Proximity is length to this negative power. A gap three times as wide then has 1/81 of it, which
# outweighs the factor of 8 by which the cut objective can favor balance.
_GAP_POWER = 4
# The halves of a uniform strip have log 2, and those of a box with dense ends up to about 1.6. This
# limit joins 8 of 273 splits between touching shapes.
_MIN_BOTTLENECK = 1.75


def build_cluster_tree(profile: GraphProfile, min_cluster_size: int | None) -> ClusterTree:
    """Return the tree on the coarsest level that resolves its clusters."""
    max_nodes = COARSE_NODES
    if _needs_communities(profile):
        level = select_coarse_level(profile, coarsen_by_communities(profile.graph), max_nodes)
        return _build_on_level(profile, level, max_nodes, min_cluster_size)
    while True:
        level = select_coarse_level(profile, profile.hierarchy, max_nodes)
        tree = _build_on_level(profile, level, max_nodes, min_cluster_size)
        n_needed = NODES_PER_CLUSTER * int((tree.is_cluster & ~tree.is_group).sum())
        if not level.index or n_needed <= max_nodes:
            return _merge_weak_splits(tree)
        max_nodes = 2 * n_needed


def _needs_communities(profile: GraphProfile) -> bool:
    graph = profile.graph
    return (
        profile.kind is not GraphKind.GEOMETRIC
        and graph.n_nodes > COARSE_NODES
        and graph.n_edges > 0
    )


def _build_on_level(
    profile: GraphProfile, level: CoarseLevel, max_nodes: int, min_cluster_size: int | None
) -> ClusterTree:
    coarse = proximity = level.coarse
    strong = _remove_weak_edges(coarse, profile)
    components = strong.find_components()
    sizes = components.sum(coarse.sizes)
    min_size = min_cluster_size or profile.compute_min_size(float(sizes.max()) / profile.point_size)
    is_in_large = (sizes >= min_size)[components.labels]
    cores = np.where(is_in_large, components.labels, -1)
    if profile.node_distances is not None and len(coarse) > 1:
        radii = measure_radii(profile, level)
        log_cores = radii.mean_log_cores if radii else None
        links = find_links(replace(level, coarse=strong), profile.node_distances, log_cores)
        coarse = _connect_components(strong, links, profile)
        proximity = _build_proximity(coarse, links)
        if not level.index and are_categories(coarse.sizes, profile.node_distances):
            cores = np.where(coarse.sizes >= (min_cluster_size or 0), np.arange(len(coarse)), -1)
        elif radii:
            gap_cores = find_separated_cores(radii, level, links, min_cluster_size or 0)
            cores = _add_components(gap_cores, components, is_in_large)
            curves = find_curves(profile, min_size)
            if curves and _count_cores(curves[0]) > max(_count_cores(cores), 1):
                # The graph's neighbor lists are shorter, and need not connect a curve.
                cores, coarse = curves[0], _add_weak_edges(coarse, curves[1], 1.0, profile)
    is_undersized, has_core = ~is_in_large & (cores < 0), cores >= 0
    # An undersized component stays a root, to be attached by proximity.
    cores = np.where(is_undersized, cores.max() + 1 + components.labels, cores)
    subclusters, communities = _find_subclusters(profile, level, max_nodes // 2 + len(components))
    leaves = intersect_labels(intersect_labels(subclusters, cores).labels, communities)
    if profile.kind is GraphKind.GEOMETRIC:
        # Complete each core first. Otherwise a sparse cluster would join a part of a dense curve.
        communities = np.where(has_core, cores, -1)
    scored = build_scored_tree(profile, coarse, leaves, level.internal_weights, cores, communities)
    is_group = _find_groups(profile, level, scored, has_core)
    is_cluster = select_clusters(profile, scored, min_size)
    # Background noise is no denser than its boundary.
    is_cluster &= (scored.sizes >= min_size) & (scored.depths >= 0)
    if is_cluster.any():  # A small remainder beside significant nodes is no cluster.
        mean_size = scored.sizes[is_cluster].mean()
        is_cluster &= (scored.scores > 0) | (scored.sizes >= MINOR_FRACTION * mean_size)
    is_cluster &= scored.forest.find_ancestors(is_group) >= 0
    is_cluster |= is_group & (scored.forest.sum_subtrees(is_cluster) == 0)
    return ClusterTree(
        profile=profile,
        level=level,
        coarse=coarse,
        proximity=proximity,
        scored=scored,
        is_group=is_group,
        is_cluster=is_cluster,
        min_cluster_size=min_cluster_size,
    )


def _merge_weak_splits(tree: ClusterTree) -> ClusterTree:
    if tree.profile.is_high_dimensional_geometry:
        return _merge_unimodal_groups(tree)
    has_mostly_gaps = tree.is_cluster.sum() < 2 * tree.is_group.sum() - 1
    is_testable = has_mostly_gaps and tree.profile.node_distances is not None
    return _merge_groups_without_bottleneck(tree) if is_testable else tree


def _merge_groups_without_bottleneck(tree: ClusterTree) -> ClusterTree:
    """Select a whole group if its clusters are density maxima with no bottleneck between them.

    Dense ends of one object hold most of its volume, so that any cut between them seems small.
    Overlapping clouds have no bottleneck either, so this is for data whose boundaries are gaps.
    """
    scored, sizes = tree.scored, tree.is_cluster * tree.scored.sizes
    excesses = scored.bottlenecks.clip(max=MAX_SCORE) - _MIN_BOTTLENECK
    totals = scored.forest.sum_subtrees(sizes * excesses)
    return tree.select_whole_groups(tree.is_group & (totals < 0))


def _merge_unimodal_groups(tree: ClusterTree) -> ClusterTree:
    """Select a whole group if its clusters have low scores, and refined cuts confirm none.

    Chance gives a positive score to some of the many nodes in a large group.
    """
    scored, forest = tree.scored, tree.scored.forest
    totals = forest.sum_subtrees(tree.is_cluster * scored.sizes * scored.scores)
    is_merged = tree.is_group & ~tree.is_cluster & (totals < MAX_SCORE / 4 * scored.sizes)
    is_merged &= scored.fractions > MINOR_FRACTION**2
    # Cuts into ten parts cannot show hundreds of tiny clusters, but their own scores do.
    is_distinct = (scored.scores > MAX_SCORE / 2) & (scored.fractions < MINOR_FRACTION**2)
    is_highest = forest.find_ancestors(is_distinct) == np.arange(len(forest))
    is_merged &= forest.sum_subtrees(is_highest * scored.sizes) < scored.sizes / 2
    for group in np.flatnonzero(is_merged).tolist():
        is_merged[group] = is_unimodal(tree, group)
    return tree.select_whole_groups(is_merged)


def _remove_weak_edges(coarse: CoarseGraph, profile: GraphProfile) -> CoarseGraph:
    graph, n_entries = coarse.graph, 2 * profile.graph.n_edges
    typical = graph.mass / np.maximum(coarse.fractions * n_entries, 1)
    # Without distances there is no gap test, and only the weights can show a gap.
    has_only_weights = profile.node_distances is None and profile.kind is GraphKind.GEOMETRIC
    limits = (math.sqrt(_WEAK_EDGE) if has_only_weights else _WEAK_EDGE) * np.minimum(
        typical[coarse.sources], typical[graph.indices]
    )
    return coarse.select_edges(graph.weights >= limits)


def _add_components(cores: Ints, components: Groups, is_in_large: Bools) -> Ints:
    """Make a core of each large component that lies outside all the cores, if there are any."""
    if cores.max() < 0:
        return cores
    has_no_core = (components.sum((cores >= 0) * 1.0) == 0)[components.labels]
    return np.where(has_no_core & is_in_large, cores.max() + 1 + components.labels, cores)


def _count_cores(cores: Ints) -> int:
    return len(np.unique(cores[cores >= 0]))


def _connect_components(coarse: CoarseGraph, links: Links, profile: GraphProfile) -> CoarseGraph:
    """Add a weak edge for each link between components, so that they can be merged."""
    ends, lengths = links.ends[links.n_edges :], links.lengths[links.n_edges :]
    if not len(ends):
        return coarse
    proximities = np.maximum((lengths.min() / lengths) ** _GAP_POWER, 1e-9)
    return _add_weak_edges(coarse, ends, proximities, profile)


def _add_weak_edges(
    coarse: CoarseGraph, ends: Ints, factors: Floats | float, profile: GraphProfile
) -> CoarseGraph:
    graph = coarse.graph
    degrees = coarse.compute_point_degrees(profile.point_size)[ends].min(axis=1).clip(1e-20)
    weights = _WEAK_EDGE * degrees / profile.edges_per_point * factors
    added = build_link_graph(ends, weights, len(coarse))
    connected = Graph.from_matrix(graph.to_matrix() + added.to_matrix())
    return replace(coarse, graph=connected.replace_mass(graph.mass + added.mass))


def _build_proximity(coarse: CoarseGraph, links: Links) -> CoarseGraph:
    """Return the graph of `links` whose weights decrease with a power of their lengths."""
    weights = np.clip(np.median(links.lengths) / links.lengths, 1e-7, 1e7) ** _GAP_POWER
    graph = build_link_graph(links.ends, weights, len(coarse))
    return CoarseGraph(graph.replace_mass(coarse.sizes), coarse.sizes)


def _find_subclusters(profile: GraphProfile, level: CoarseLevel, limit: int) -> tuple[Ints, Ints]:
    """Return the labels of at most `limit` subclusters, and of the communities to merge first."""
    coarse = level.coarse
    communities: Ints = np.zeros(len(coarse), np.int32)
    if _needs_communities(profile):  # The nodes are communities already.
        return np.arange(len(coarse)), communities
    if profile.kind is not GraphKind.GEOMETRIC and coarse.graph.n_edges:
        groups = find_communities(coarse.graph)
        communities = refine_multilevel(coarse, groups.labels, len(groups), NCUT).labels
    hierarchy = build_hierarchy(coarse.graph, limit)
    count = hierarchy.graphs[-1].n_nodes
    labels = hierarchy.prolong_values(np.arange(count, dtype=np.int32), len(hierarchy.aggregates))
    return NCUT.refine_local(coarse, labels, count).labels, communities


def _find_groups(
    profile: GraphProfile, level: CoarseLevel, tree: ScoredTree, has_core: Bools
) -> Bools:
    """Return the roots that contain a core, or else the largest root."""
    forest = tree.forest
    is_group = forest.is_root & (forest.sum_subtrees(tree.leaves.sum(has_core * 1.0)) > 0)
    if profile.kind is GraphKind.NETWORK:
        # The small components of a random graph have at most one cycle: no more edges than nodes.
        indptr = profile.graph.indptr
        excess_edges = level.sum_finest_values((indptr[1:] - indptr[:-1]) / 2 - 1)
        is_group &= forest.sum_subtrees(tree.leaves.sum(excess_edges)) > 0
    return is_group if is_group.any() else np.arange(len(forest)) == tree.sizes.argmax()
