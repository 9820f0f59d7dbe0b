"""The gap test: groups of points that a significant gap in density separates from each other.

The null model is a Poisson process with a group's own density and intrinsic dimension. The test
runs on the single-linkage tree of mutual reachability, as in HDBSCAN.
"""

import math

import numpy as np
from scipy.special import digamma

from eigencut.kernels.backend import Bools, Floats, Ints
from eigencut.kernels.dendrograms import find_gap_splits
from eigencut.partition.agglomerate import Forest
from eigencut.partition.level import CoarseLevel
from eigencut.partition.profile import MIN_POINTS
from eigencut.partition.tree.links import Links, build_single_linkage
from eigencut.partition.tree.radii import Radii, discount_dimension

# The expected number of chance gaps in a homogeneous set of any size, and the level for a gap that
# is twice as wide as any inside the part. Without the second, two shapes are joined in about a
# tenth of the sets of separated shapes.
_SIGNIFICANCE = (0.003, 0.03)
# Cores that cover less of their parent are dense spots in one cluster. This admits 40% of
# background noise. A simple majority costs the suite .003 of ARI under "auto".
_MIN_COVERAGE = 0.6


def find_separated_cores(radii: Radii, level: CoarseLevel, links: Links, min_size: float) -> Ints:
    """Return the separated core of each coarse node, or -1 for a node that is in none."""
    log_cores = np.maximum(radii.get_log_cores(links.points), radii.mean_log_cores[links.ends])
    log_lengths = np.maximum(np.log(links.lengths), log_cores.max(axis=1))
    tree, merge_links = build_single_linkage(links.ends, log_lengths, len(level.coarse))
    counts = tree.sum_subtrees(radii.sums[:, 0])
    is_separated = _find_separated_parts(tree, counts, log_lengths[merge_links], radii)
    is_separated &= tree.sum_subtrees(level.coarse.sizes) >= min_size
    is_split = np.zeros(len(tree), bool)
    find_gap_splits(
        tree.children, counts, is_separated, _MIN_COVERAGE, np.zeros(len(tree)), is_split
    )
    return tree.label_leaves(is_separated & ~is_split & is_split[-1])


def _find_separated_parts(tree: Forest, counts: Floats, log_lengths: Floats, radii: Radii) -> Bools:
    """Return the nodes whose gap to their sibling is significant. Each merge has a log length."""
    means = np.array([tree.sum_subtrees(column) for column in radii.sums.T[1:]]) / counts
    log_gaps = tree.assign_to_children(log_lengths, -np.inf)
    probabilities, dimensions = _model_gaps(counts, means[1:], log_gaps, radii.dimension)

    # A chance gap can lie beside any point of the parent.
    parent_counts = tree.assign_to_children(counts[tree.n_leaves :], 1.0)
    levels = _SIGNIFICANCE[0] / parent_counts
    is_separated = probabilities < levels

    # The gaps inside a part show what its own changes of density produce. Outliers do not count,
    # and the core distance stands for the gaps inside a coarse node.
    inner_gaps = np.where(counts[tree.children].min(axis=1) > 2, log_lengths, -np.inf)
    max_inner_gaps = tree.maximize_subtrees(np.r_[np.full(tree.n_leaves, -np.inf), inner_gaps])
    # On a line, each of the many chance gaps in a tail has the dense center as its sibling.
    exceeds_inner_gaps = (log_gaps > np.maximum(max_inner_gaps, means[0]) + math.log(2)) & (
        radii.dimension > 1
    )
    is_separated |= exceeds_inner_gaps & (probabilities * counts < _SIGNIFICANCE[1])

    # A sibling that is separated at the square of the level fixes the position of the gap, unless
    # the part is thin and so has a position at each point. So a sparse shape in background noise
    # needs only to be denser than that noise. In many dimensions, links do not resolve that ratio.
    if 1 < radii.dimension < 3:
        siblings = np.arange(len(tree))
        siblings[tree.children] = tree.children[:, ::-1]
        n_positions = counts ** (2 - dimensions).clip(0, 1)
        is_located = probabilities[siblings] < levels**2
        is_separated |= is_located & (probabilities * n_positions < _SIGNIFICANCE[0])

    # The density of a small part is so uncertain that its probability is far too high.
    is_small_separated = probabilities * (counts - 2) * np.maximum(parent_counts, 100) < 1
    return np.where(counts > 2 * MIN_POINTS, is_separated, is_small_separated & (counts > 2))


def _model_gaps(
    counts: Floats, log_radii: Floats, log_gaps: Floats, dimension: float
) -> tuple[Floats, Floats]:
    """Return each part's probability of an empty half ball as wide as its gap, and its dimension.

    `log_radii` has a row for the 2nd, the 5th and any 10th neighbor. The ball of the j-th neighbor
    has an expected log count of digamma(j). A density estimated from n points has a gamma
    posterior, which turns exp(-μ) into (1 + μ / (n - 1))^-(n - 1).
    """
    ranks = np.array([2, MIN_POINTS, 2 * MIN_POINTS])[: len(log_radii)]
    estimates = np.diff(digamma(ranks))[:, None] / np.diff(log_radii, axis=0).clip(1e-3)
    estimates = np.vstack([np.full(len(counts), dimension), discount_dimension(estimates).clip(1)])
    # A thin curve loses dimensions as the radius grows, so use the farthest neighbor in the part.
    rows, parts = np.searchsorted(ranks[1:], counts), np.arange(len(counts))
    dimensions = estimates[rows, parts]
    log_expected = digamma(ranks)[rows] + dimensions * (log_gaps - log_radii[rows, parts])
    shapes = np.maximum(counts - 1, 1)
    return np.exp(-shapes * np.logaddexp(0, log_expected - np.log(2 * shapes))), dimensions
