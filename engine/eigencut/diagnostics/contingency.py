"""Agreement between two labelings. Only their contingency table is copied to the host."""

from dataclasses import dataclass

import numpy as np

from eigencut.kernels.backend import Floats, Ints, get_namespace, to_host

_STRIDE = 2**31  # Labels are int32, so a pair of them fits one int64.


@dataclass(frozen=True, eq=False)
class ContingencyTable:
    """Counts of the label pairs that occur. Labels are offset by 1, so that outliers are 0."""

    first: Ints
    second: Ints
    counts: Floats

    @classmethod
    def from_labels(cls, first: Ints, second: Ints) -> "ContingencyTable":
        keys = (first.astype(np.int64) + 1) * _STRIDE + (second + 1)
        pairs, counts = map(to_host, get_namespace(keys).unique(keys, return_counts=True))
        return cls(pairs // _STRIDE, pairs % _STRIDE, counts.astype(np.float64))

    @property
    def ari(self) -> float:
        """The adjusted Rand index (Hubert and Arabie, 1985)."""
        both, first, second = map(_count_pairs, (self.counts, *self._compute_marginals()))
        if both == first == second:
            return 1.0
        expected = first * second / _count_pairs(self.counts.sum())
        return (both - expected) / ((first + second) / 2 - expected)

    def compute_best_jaccards(self, n_clusters: int) -> Floats:
        """Return each first cluster's Jaccard index with its best match; NaN if it has no rows."""
        first, second = self._compute_marginals()
        jaccards = self.counts / (first[self.first] + second[self.second] - self.counts)
        best = np.full(n_clusters + 1, np.nan)
        np.fmax.at(best, self.first, jaccards * (self.second > 0))  # Outliers match no cluster.
        return best[1:]

    def _compute_marginals(self) -> tuple[Floats, Floats]:
        return np.bincount(self.first, self.counts), np.bincount(self.second, self.counts)


def _count_pairs(sizes: Floats | np.floating) -> float:
    return float((sizes * (sizes - 1)).sum() / 2)
