"""The silhouette of a sample (Rousseeuw, 1987), on squared distances.

A neighbor graph shows only which clusters touch. The distances between all pairs also show whether
two of them are parts of one compact cluster.
"""

from dataclasses import dataclass, replace
from itertools import combinations_with_replacement
from typing import Self

import numpy as np
from scipy import sparse

from eigencut.graph.distances import NodeDistances
from eigencut.kernels.backend import CPU, Floats, Ints, split_row_blocks


@dataclass(frozen=True, eq=False)
class DistanceSample:
    nodes: Ints  # (n_sampled,) the node that contains each sampled point
    weights: Floats  # (n_sampled,)
    squared_distances: Floats  # (n_sampled, n_sampled) float32, in an arbitrary unit

    @classmethod
    def from_nodes(cls, nodes: Ints, weights: Floats, node_distances: NodeDistances) -> Self:
        # The float64 table and coordinates of the whole sample would be the peak of a fit's memory.
        blocks = split_row_blocks(CPU, len(nodes), 8 * len(nodes))
        tiles = list(combinations_with_replacement(blocks, 2))
        squares = np.empty((len(nodes),) * 2, np.float32)

        def fill_tile(tile: tuple[slice, slice]) -> float:
            distances = node_distances.compute_distances(nodes[tile[0]], nodes[tile[1]])
            unit = max(float(distances.max()), 1e-300)
            squares[tile] = np.square(distances / unit, dtype=np.float32)
            return unit

        units = list(CPU.map(fill_tile, tiles))
        for (rows, columns), unit in zip(tiles, units, strict=True):
            squares[rows, columns] *= (unit / max(units)) ** 2
            squares[columns, rows] = squares[rows, columns].T
        np.fill_diagonal(squares, 0)
        return cls(nodes, weights / weights.max(), squares)

    def replace_nodes(self, nodes: Ints) -> Self:
        """Return the sample with these containing nodes, without the points that have -1."""
        if nodes.min() >= 0:
            return replace(self, nodes=nodes)
        kept = np.flatnonzero(nodes >= 0)
        squares = self.squared_distances[np.ix_(kept, kept)]
        return type(self)(nodes[kept], self.weights[kept], squares)

    def compute_silhouette(self, labels: Ints) -> float:
        """Return the mean under these node labels, over the points that share their cluster."""
        labels = np.unique(labels[self.nodes], return_inverse=True)[1]
        if not labels.any():
            return 0.0
        points, (sums, totals) = np.arange(len(labels)), self._sum_distances(labels, 0)
        means = sums / totals[:, None]
        own_sums, means[labels, points] = sums[labels, points], np.inf
        return float(self._average_ratios(own_sums, totals[labels], means.min(axis=0)))

    def compute_merged_silhouettes(self, labels: Ints, pairs: Ints) -> Floats:
        """Return the silhouette after the merge of each of the (n_pairs, 2) `pairs` of labels."""
        count, labels = int(labels.max()) + 1, labels[self.nodes]
        points, (sums, totals) = np.arange(len(labels)), self._sum_distances(labels, count + 2)
        means = np.where(totals[:, None] > 0, sums / totals.clip(1e-30)[:, None], np.inf)
        means[labels, points] = np.inf
        first, second = pairs.T[:, :, None]
        outer = np.full((len(pairs), len(labels)), np.inf, np.float32)
        for nearest in np.argpartition(means, [0, 1, 2], axis=0)[2::-1]:
            outer = np.where(
                (nearest == first) | (nearest == second), outer, means[nearest, points]
            )
        merged_sums, merged_totals = sums[pairs].sum(axis=1), totals[first] + totals[second]
        is_merged = (labels == first) | (labels == second)
        is_other = ~is_merged & (merged_totals > 0)
        np.minimum(outer, merged_sums / merged_totals.clip(1e-30), out=outer, where=is_other)
        own_sums = np.where(is_merged, merged_sums, sums[labels, points])
        own_totals = np.where(is_merged, merged_totals, totals[labels])
        return self._average_ratios(own_sums, own_totals, outer)

    def _sum_distances(self, labels: Ints, min_count: int) -> tuple[Floats, Floats]:
        """Return the weighted sums from each cluster to each point, and the clusters' weights."""
        totals = np.bincount(labels, self.weights, min_count).astype(np.float32)
        entries = self.weights.astype(np.float32), (labels, np.arange(len(labels)))
        indicators = sparse.csr_array(entries, (len(totals), len(labels)))
        return indicators @ self.squared_distances, totals

    def _average_ratios(self, own_sums: Floats, own_totals: Floats, outer: Floats) -> Floats:
        others = own_totals - self.weights.astype(np.float32)
        weights = self.weights * ((others > 1e-6 * own_totals) & (outer < np.inf))
        inner, outer = own_sums / others.clip(1e-30), outer.clip(max=1e30)
        ratios = (outer - inner) / np.maximum(outer, inner).clip(1e-30)
        return (weights * ratios).sum(axis=-1) / weights.sum(axis=-1).clip(1e-300)
