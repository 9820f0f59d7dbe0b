"""What the probabilistic models share. Where one fits, it selects k and gives the labels."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from eigencut.kernels.backend import Ints
from eigencut.partition.tree.cluster_tree import ClusterTree
from eigencut.partition.tree.separation import MAX_SCORE


@dataclass(frozen=True, eq=False)
class ClusterModel(ABC):
    name: ClassVar[str]  # for `Report.labelling`
    tree: ClusterTree
    n_components: int
    score: float  # the separation of the components, from 0 to MAX_SCORE

    def score_counts(self) -> dict[int, float]:
        """Return the separation score of each count near that of the components, nearest first.

        Fewer clusters are scored by the tree if it has that many. The two parts of a split
        component have the lowest score.
        """
        own = self.n_components
        lowest = min(max(math.ceil(own / 1.5), int(self.tree.is_cluster.sum()) + 1), own)
        counts = sorted(range(lowest, int(1.5 * own) + 1), key=lambda count: abs(count - own))
        return {k: self.score - (self.score + MAX_SCORE) * 2 * max(k - own, 0) / k for k in counts}

    @abstractmethod
    def label_nodes(self, n_clusters: int) -> Ints | None:
        """Return the cluster of each of the finest nodes, or None if the cut search must decide."""
