"""The cut objective that ranks and refines partitions. Lower is better."""

from dataclasses import dataclass, replace

import numpy as np

from eigencut.kernels.backend import Ints
from eigencut.kernels.moves import FRACTION, N_STATISTICS, move_nodes
from eigencut.partition.coarse import CoarseGraph
from eigencut.partition.profile import GraphKind, GraphProfile

# At k = 2, equal clusters are worth a cut exp(3 log 2) = 8 times that of one tiny cluster. Among k
# clusters a tiny one saves only 1/k of the cut, so in few dimensions the balance decreases to the
# first value. In many it cannot: 0 instead of 3 costs the real vectors 0.13 of ARI.
_BALANCE = (1.7, 3.0)


@dataclass(frozen=True, eq=False)
class ScoredPartition:
    labels: Ints
    score: float
    n_too_small: int  # clusters under the minimum size, which no score compensates


@dataclass(frozen=True, kw_only=True)
class CutObjective:
    """log(floor + Σ fraction · conductance) - balance · entropy(fractions), over the clusters.

    A cluster's fraction is its part of the rows, and its conductance is its cut weight over its
    volume. That ratio does not depend on the cluster's density.
    """

    floor: float  # Conductances well under this are equivalent.
    balance: float
    uniform_weighting: float = 0.0  # With 1, conductances are not weighted by the fractions.
    min_size: float = 0.0

    @property
    def terms(self) -> tuple[float, float, float]:
        return float(self.floor), float(self.uniform_weighting), float(self.balance)

    def refine_local(self, coarse: CoarseGraph, labels: Ints, n_clusters: int) -> ScoredPartition:
        """Move single nodes while that lowers the score."""
        labels, statistics = labels.astype(np.int32), np.zeros((N_STATISTICS, n_clusters))
        scratch = np.empty(len(labels) + n_clusters + 1, np.int32)
        # With rounded sums, removing a cluster's last node could leave a positive fraction.
        min_fraction = (
            max(self.min_size * (1 - 1e-9), float(coarse.sizes.min()) / 2) / coarse.total_size
        )
        nodes = coarse.graph.mass, coarse.fractions, labels
        score = move_nodes(
            *coarse.graph.rows, *nodes, statistics, scratch, self.terms, min_fraction
        )
        n_too_small = int(np.count_nonzero(statistics[FRACTION] < min_fraction))
        return ScoredPartition(labels, score, n_too_small)


# The logarithm of the normalized cut.
NCUT = CutObjective(floor=1e-30, balance=0.0, uniform_weighting=1.0)
# Almost linear in the cut, like modularity, so that cutting off low-degree nodes gains little.
NETWORK = CutObjective(floor=0.3, balance=1.0)


def make_objective(
    profile: GraphProfile, n_clusters: int, min_cluster_size: int | None
) -> CutObjective:
    min_size = min_cluster_size or profile.compute_min_size(len(profile.sizes) / n_clusters)
    if profile.kind is GraphKind.NETWORK:
        return CutObjective(floor=NETWORK.floor, balance=NETWORK.balance, min_size=min_size)
    n_cuts = max(n_clusters - 1, 1)
    floor = n_cuts / max(profile.graph.n_edges, 1)  # one edge for each cut
    limit = profile.interpolate(_BALANCE)
    balance = limit + (_BALANCE[1] - limit) / n_cuts
    return CutObjective(floor=floor, balance=balance, min_size=min_size)


def make_alternatives(profile: GraphProfile, objective: CutObjective) -> list[CutObjective]:
    """Return further objectives. In many dimensions, none suits both equal and unequal classes.

    Under a logarithm of the cut, a low balance would favor one cluster of nearly all rows. With a
    floor of 1 the objective is almost linear. Real vectors of equal class sizes then score .74 and
    .66 with these two balances, and those of Zipf sizes .64 and .74.
    """
    if not profile.high_dimension_weight:
        return []
    if profile.node_distances is None:  # Then the size of a typical cut is unknown.
        return [replace(objective, balance=objective.balance / 3)]
    return [replace(objective, floor=1.0, balance=balance) for balance in (0.1, 0.05)]


def weigh_nodes(profile: GraphProfile, coarse: CoarseGraph) -> CoarseGraph:
    """Return `coarse` with the sizes to balance. In a network, those are the volumes."""
    if profile.kind is not GraphKind.NETWORK:
        return coarse
    fractions = np.maximum(coarse.graph.mass / coarse.graph.mass.sum(), 1e-12)
    return CoarseGraph(coarse.graph, fractions * coarse.sizes.sum())
