"""The description length of a graph as a degree-corrected planted partition.

Each community has an edge rate of its own, and all pairs of communities share one (Zhang and
Peixoto, 2020).
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import xlogy

from eigencut.kernels.backend import Bools, Floats, Ints
from eigencut.partition.agglomerate import MergeTree
from eigencut.partition.coarse import CoarseGraph
from eigencut.partition.profile import GraphProfile

# A label costs less than its entropy, since many labelings near the best one describe the graph
# almost as well. At 1, real networks lose .01 of ARI; at 0.8 a random cubic graph is split.
_LABEL_COST = 0.9


@dataclass(frozen=True, eq=False)
class Communities:
    """Sets of nodes, which may be nested. The host arrays have an entry for each set."""

    profile: GraphProfile
    fractions: Floats  # of the rows
    volume_fractions: Floats
    conductances: Floats

    @classmethod
    def from_nodes(cls, profile: GraphProfile, coarse: CoarseGraph) -> Self:
        volumes = coarse.graph.mass.clip(1e-30)
        conductances = coarse.graph.degrees / volumes
        return cls(profile, coarse.fractions, volumes / volumes.sum(), conductances)

    @classmethod
    def from_subtrees(cls, profile: GraphProfile, leaves: CoarseGraph, forest: MergeTree) -> Self:
        volumes = forest.sum_subtrees(leaves.graph.mass).clip(1e-30)
        cut_weights = forest.sum_subtrees(np.r_[leaves.graph.degrees, -2 * forest.link_weights])
        return cls(
            profile,
            forest.sum_subtrees(leaves.fractions),
            volumes / volumes[forest.is_root].sum(),
            cut_weights.clip(0) / volumes,
        )

    @property
    def internal_fractions(self) -> Floats:
        """The fraction of all edge weight that lies inside each set."""
        return self.volume_fractions * (1 - self.conductances).clip(0)

    @property
    def rates(self) -> Floats:
        """The weight inside each set, over that in a random graph with the same degrees."""
        return self.internal_fractions / self.volume_fractions**2

    @property
    def modularities(self) -> Floats:
        return self.internal_fractions - self.volume_fractions**2

    @property
    def label_costs(self) -> Floats:
        return -_LABEL_COST * len(self.profile.sizes) * xlogy(self.fractions, self.fractions)

    def estimate_external_rate(self, partition: Bools | slice = np.s_[:]) -> float:
        """Return the weight between the sets of `partition`, over that in a random graph."""
        observed = 1 - float(self.internal_fractions[partition].sum())
        observed = max(observed, 1 / self.profile.n_effective_edges)
        return observed / max(1 - float((self.volume_fractions[partition] ** 2).sum()), observed)

    def compute_savings(self, partition: Bools | slice = np.s_[:]) -> Floats:
        """Return the nats that each set saves as a community, relative to a random graph.

        The rate between communities is estimated from the sets of `partition`.
        """
        rate, n_edges = self.estimate_external_rate(partition), self.profile.n_effective_edges
        observed, expected = self.internal_fractions, rate * self.volume_fractions**2
        deviances = xlogy(observed, observed / expected.clip(1e-300)) - observed + expected
        deviances *= observed > expected
        deviances += self.volume_fractions * (np.log(rate) + 1 - rate)
        return n_edges * deviances - self.label_costs - (1 - self.fractions) * np.log(n_edges) / 2

    def compute_split_savings(self, halves: Self, parents: Ints) -> Floats:
        """Return what each set's two `halves` save on its own edges, or -inf if it has only one.

        The rate between the halves is their own, so this finds communities nested in others.
        """
        total, inside = self.internal_fractions, halves.internal_fractions
        between = (total - np.bincount(parents, inside)).clip(0) / 2
        volumes = inside + between[parents]
        deviances = np.bincount(parents, xlogy(inside, inside) - 2 * xlogy(volumes, volumes))
        deviances += 2 * xlogy(between, between) + xlogy(total, total)
        n_edges = self.profile.n_effective_edges
        costs = np.bincount(parents, halves.label_costs) - self.label_costs + np.log(n_edges) / 2
        return np.where(np.bincount(parents) > 1, n_edges * deviances - costs, -np.inf)
