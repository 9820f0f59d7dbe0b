"""The separation score of each node of a merge tree.

The score is the logarithm of a ratio, less what chance gives: the normalized cut through a node
over that between the node and its sibling, times, in few dimensions, the node's density over that
of the boundary between them. A positive score indicates a cluster.
"""

from dataclasses import dataclass, replace

import numpy as np

from eigencut.graph.operations import contract_graph
from eigencut.kernels.backend import Floats, Ints
from eigencut.kernels.groups import Groups
from eigencut.partition.agglomerate import MergeTree, build_merge_tree
from eigencut.partition.coarse import CoarseGraph, take_first
from eigencut.partition.objective import NCUT
from eigencut.partition.profile import GraphKind, GraphProfile

# The figures are ablations: suite ARI under "auto" on the sets in few dimensions, or the fraction
# of single shapes that stay whole.
# Added to each boundary, so that a chance gap has a finite score. With 1, a further 1% of the
# shapes are split.
_PRIOR_EDGES = 2.0
# In a homogeneous cloud of many dimensions, the log ratio of a large node stays under this. At 0.3,
# 15% of single Gaussians are split.
_BIAS = 0.45
# The allowance for sampling noise, times the root of a cut's width in points, in few dimensions and
# in many. With 0.5 in few, a third of the single shapes are split.
_NOISE = (2.0, 0.5)
# The peak density is the highest mean of a subtree, less this over the root of its size. The mean
# density in its place lowers the ARI from .83 to .79, at the same rate of false splits.
_PEAK_ERROR = 6.0
MAX_SCORE = 2.0  # A ratio of e² beyond chance. Without a limit, one node could outweigh many.
CONCLUSIVE_SCORE = 0.95 * MAX_SCORE  # a mean for which about 95% of the rows need the maximum


@dataclass(frozen=True, eq=False)
class ScoredTree:
    """A merge tree over groups of coarse nodes. The arrays have an entry for each tree node."""

    leaves: Groups
    forest: MergeTree
    sizes: Floats
    volumes: Floats
    cut_weights: Floats
    depths: Floats  # the log of the density over that of the boundary; 0 in many dimensions
    # The log of the inner cut over the outer one, each normalized by sizes and not by volumes.
    bottlenecks: Floats
    scores: Floats

    @property
    def fractions(self) -> Floats:
        return self.sizes / self.sizes[self.forest.is_root].sum()


def build_scored_tree(
    profile: GraphProfile,
    coarse: CoarseGraph,
    leaves: Groups,
    internal_weights: Floats,
    cores: Ints,
    communities: Ints,
) -> ScoredTree:
    """Agglomerate `leaves` by the normalized cut, and score each node. Roots get MAX_SCORE.

    The last three arguments have an entry for each coarse node. `cores` and `communities`
    constrain the merges as in `build_merge_tree`, and must be constant on each leaf.
    """
    subclusters = coarse.contract_groups(leaves)
    graph, n_leaves = subclusters.graph, len(leaves)
    log_degrees = np.log(coarse.compute_point_degrees(profile.point_size).clip(1e-30))
    lowest = log_degrees.min() - 1  # Auxiliary weights must be positive.
    products = _sum_edge_densities(coarse, leaves, log_degrees - lowest)
    forest = build_merge_tree(
        subclusters,
        NCUT,
        cores=take_first(leaves, cores),
        communities=take_first(leaves, communities),
        auxiliary_weights=products,
    )
    links = forest.link_weights.clip(1e-30)
    # The mean by edge weight is that of the saddle. One by points would be that of the background.
    saddles = lowest + forest.auxiliary_weights / links
    sizes = forest.sum_subtrees(subclusters.sizes)
    volumes = forest.sum_subtrees(graph.mass).clip(1e-30)
    cut_weights = forest.sum_subtrees(np.r_[graph.degrees, -2 * links]).clip(0)
    counts = sizes / profile.point_size

    internal_weights = np.where(
        leaves.counts > 1,
        leaves.sum(coarse.graph.degrees) - graph.degrees,
        take_first(leaves, internal_weights),
    )
    prior_links = links + _PRIOR_EDGES / profile.edges_per_point * np.exp(saddles)

    def normalize_cuts(totals: Floats) -> tuple[Floats, Floats]:
        """Return the cut through each node and that to its sibling, relative to `totals`."""
        factors = (1 / totals[forest.children]).sum(axis=1)
        # A leaf has no merge of its own. A bisection cuts about half of the weight inside it.
        inner = np.r_[internal_weights / totals[:n_leaves] / 2, links * factors].clip(1e-30)
        return inner, forest.assign_to_children(prior_links * factors, 1.0)

    inner_ncuts, outer_ncuts = normalize_cuts(volumes)
    densities = np.log(volumes / counts)
    peaks = forest.maximize_subtrees(densities - _PEAK_ERROR / np.sqrt(counts))
    boundary_densities = forest.assign_to_children(saddles, 0.0)
    # The tail of a cluster has a sparse boundary with its sibling, but a dense one with the center.
    leaf_products = np.bincount(subclusters.sources, products, n_leaves)
    cut_products = forest.sum_subtrees(np.r_[leaf_products, -2 * forest.auxiliary_weights])
    is_measurable = cut_weights > 1e-4 * forest.sum_subtrees(graph.degrees)  # despite rounding
    outer_densities = lowest + cut_products / cut_weights.clip(1e-30)
    max_boundary_densities = np.fmax(
        boundary_densities, np.where(is_measurable, outer_densities, np.nan)
    )
    # Without distances, the weights show no density and have no known sampling noise.
    density_weight = (1 - profile.high_dimension_weight) * (profile.node_distances is not None)
    depths = np.where(forest.is_root, 0.0, density_weight * (densities - max_boundary_densities))
    widths = inner_ncuts * counts / 4  # the points on a bisection of the node
    noise = np.interp(density_weight, (0, 1), _NOISE[::-1]) / np.sqrt(widths + 0.5)
    scores = np.log(inner_ncuts / outer_ncuts) + density_weight * (peaks - boundary_densities)
    scores -= _BIAS + noise
    if profile.node_distances is None and profile.kind is GraphKind.GEOMETRIC:
        # Chance gives a chain of points bottlenecks, but not parts that are nearly cliques.
        exact_ratios = (
            inner_ncuts / outer_ncuts * forest.assign_to_children(prior_links / links, 1.0)
        )
        scores = np.where(inner_ncuts > 0.5, np.log(exact_ratios) - _BIAS, scores)
    scores = np.where(forest.is_root, MAX_SCORE, scores.clip(-MAX_SCORE, MAX_SCORE))
    bottlenecks = np.log(np.divide(*normalize_cuts(sizes)))
    return ScoredTree(leaves, forest, sizes, volumes, cut_weights, depths, bottlenecks, scores)


def _sum_edge_densities(coarse: CoarseGraph, leaves: Groups, densities: Floats) -> Floats:
    """Return the edge weights between `leaves`, each times the mean of `densities` at its ends."""
    graph = coarse.graph
    products = graph.weights * (densities[coarse.sources] + densities[graph.indices]) / 2
    return contract_graph(replace(graph, weights=products.astype(np.float32)), leaves).weights
