"""Select the nodes of a scored tree that are clusters."""

import numpy as np

from eigencut.kernels.backend import Bools, Floats
from eigencut.partition.planted.likelihood import Communities
from eigencut.partition.profile import GraphKind, GraphProfile
from eigencut.partition.tree.separation import CONCLUSIVE_SCORE, MAX_SCORE, ScoredTree

# In few dimensions, the parts of a root of n points need a mean score of this times log n, since
# the positions for a chance gap grow with n. With 0, three in ten single shapes are split.
ROOT_SCORE = 0.1
# The fraction of a node's score that its parts need, in few dimensions and in many. With 0, noisy
# shapes fall from an ARI of .99 to .80, and real vectors of Zipf class sizes from .73 to .62.
_PARENT_FRACTION = (0.5, 0.15)


def select_clusters(profile: GraphProfile, tree: ScoredTree, min_size: float) -> Bools:
    """Return the finest nodes that pass the test against chance and increase modularity.

    Real data has some structure at every scale, and modularity sets one. Parts with
    nearly the maximum score are exempt, which removes modularity's resolution limit.
    """
    forest, fractions = tree.forest, tree.fractions
    support = fractions * np.where(tree.sizes < min_size, -MAX_SCORE / 2, tree.scores)
    conductances = tree.cut_weights / tree.volumes
    if profile.kind is GraphKind.GEOMETRIC:
        modularities: Floats = fractions * (1 - conductances - fractions)
        required = np.where(
            forest.is_root,
            profile.interpolate((ROOT_SCORE, 0.0))
            * np.log(tree.sizes / profile.point_size).clip(0)
            * fractions,
            profile.interpolate(_PARENT_FRACTION) * support.clip(0),
        )
    else:  # In an expander the inner cuts are no reference: those of a random graph are as small.
        volume_fractions = tree.volumes / tree.volumes[forest.is_root].sum()
        communities = Communities(profile, fractions, volume_fractions, conductances)
        modularities = communities.modularities
        savings = communities.compute_savings(forest.find_best_cut(modularities))
        is_significant = forest.find_splits(savings)
        required = np.where(is_significant, -np.inf, np.inf)
    sufficient = CONCLUSIVE_SCORE * fractions
    return forest.find_frontier(forest.find_splits(modularities, support, required, sufficient))
