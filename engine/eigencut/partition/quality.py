"""Compare partitions of a graph in many dimensions, with any numbers of clusters."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from eigencut.kernels.backend import Floats, Ints
from eigencut.partition.coarse import CoarseGraph, group_by_labels
from eigencut.partition.connectivity import measure_clusters
from eigencut.partition.level import CoarseLevel
from eigencut.partition.profile import GraphKind, GraphProfile
from eigencut.partition.silhouette import DistanceSample

QUALITY_NOISE = 0.005  # Qualities vary by about this with the row order.
# The resolution of modularity, and the weights of the silhouette, the log ratio and the entropy:
# where the number of clusters is chosen, and where it is given.
_WEIGHTS = {
    # Rounded from fits for the mean ARI on 460 subsets of real vectors and Gaussian mixtures. The
    # fits score .68 and .71, about .01 less on held-out data sets, and .65 without the silhouette.
    "points": ((0.24, 0.25, 0.055, 0.02), (0.0, 0.7, 0.0, 0.055)),
    # Adapted from fits on those vectors, and not fitted themselves. With the first weights above,
    # a football league of 12 conferences has 4 clusters.
    "graph": ((0.45, 0.0, 0.14, 0.04), (0.1, 0.0, 0.05, 0.06)),
    # A few nodes of low degree determine the connectivity. Real networks score .41 under "auto",
    # against .40 with the standard resolution.
    "network": ((0.6, 0.0, 0.0, 0.0), (1.5, 0.0, 0.0, 0.0)),
}


@dataclass(frozen=True, eq=False)
class Quality:
    """Scores labels of `coarse`, which has these `nodes` of `level`. Higher is better."""

    profile: GraphProfile
    level: CoarseLevel
    nodes: Ints
    coarse: CoarseGraph
    is_count_given: bool

    def score_labels(self, labels: Ints) -> float:
        clusters = self.coarse.contract_groups(group_by_labels(labels))
        graph, sample = clusters.graph, self._sample
        terms = _compute_terms(clusters.fractions, graph.degrees, graph.mass).sum(axis=1)
        score = float(
            self._combine_terms(terms, sample.compute_silhouette(labels) if sample else 0.0)
        )
        if weight := self._weights[2]:
            internal_weights = self.level.internal_weights[self.nodes]
            score += (
                weight * measure_clusters(self.coarse, internal_weights, labels, clusters).log_ratio
            )
        return score

    def score_partitions(self, partitions: Iterable[Ints]) -> list[float]:
        """Return `score_labels` of each partition, computed concurrently."""
        _ = self._sample, self._weights[2] and self.level.internal_weights  # Tasks share these.
        return list(self.coarse.map_tasks(self.score_labels, partitions))

    def merge_clusters(self, labels: Ints, count: int) -> Ints:
        """Merge greedily down to `count` clusters, by the score without its log ratio.

        Only the pairs with the largest normalized cuts are compared, at most 50.
        """
        while len(groups := group_by_labels(labels)) > count:
            clusters, labels = self.coarse.contract_groups(groups), groups.labels
            links = clusters.graph.to_matrix().toarray()
            values = np.array([clusters.fractions, clusters.graph.degrees, clusters.graph.mass])
            pairs = np.column_stack(np.triu_indices(len(groups), 1))
            ncuts = links[*pairs.T] * (1 / values[2].clip(1e-30))[pairs].sum(axis=1)
            pairs = pairs[np.argsort(-ncuts, kind="stable")[:50]]
            fractions, cut_weights, volumes = values[:, pairs].sum(axis=2)
            terms = _compute_terms(*values)
            merged = _compute_terms(fractions, cut_weights - 2 * links[*pairs.T], volumes)
            merged += terms.sum(axis=1, keepdims=True) - terms[:, pairs].sum(axis=2)
            sample = self._sample
            silhouettes = sample.compute_merged_silhouettes(labels, pairs) if sample else 0.0
            kept, removed = pairs[self._combine_terms(merged, silhouettes).argmax()]
            labels = np.where(labels == removed, kept, labels)
        return groups.labels

    @cached_property
    def _weights(self) -> tuple[float, ...]:
        kind = "graph" if self.profile.node_distances is None else "points"
        is_network = self.profile.kind is GraphKind.NETWORK
        return _WEIGHTS["network" if is_network else kind][self.is_count_given]

    @cached_property
    def _sample(self) -> DistanceSample | None:
        if not (sample := self.profile.distance_sample):
            return None
        indices = np.full(len(self.level.coarse), -1)
        indices[self.nodes] = np.arange(len(self.nodes))
        return sample.replace_nodes(indices[self.level.find_containing_nodes(sample.nodes)])

    def _combine_terms(self, terms: Floats, silhouette: Floats | float) -> Floats:
        cut, concentration, entropy = terms
        resolution, silhouette_weight, _, entropy_weight = self._weights
        if self.is_count_given and self.profile.kind is not GraphKind.NETWORK:
            # Where all cuts are large, a linear term would favor one cluster of most rows. This
            # has the same slope at a typical cut of 4%.
            cut = 0.14 * np.log(0.1 + cut.clip(0) / (1 - concentration).clip(1e-12))
        # With more points the graph resolves the classes, and needs no assumption of their shape.
        silhouette_weight *= (1000 / len(self.profile.sizes)) ** 0.3
        modularity = 1 - cut - resolution * concentration
        return modularity + silhouette_weight * silhouette + entropy_weight * entropy


def _compute_terms(fractions: Floats, cut_weights: Floats, volumes: Floats) -> Floats:
    """Return each cluster's term of the mean conductance, of Σ fraction² and of the entropy."""
    # The entropy is bounded, or it would outweigh modularity among many small clusters.
    surprisals = -np.log(fractions.clip(1 / 100))
    return fractions * np.array([cut_weights / volumes.clip(1e-30), fractions, surprisals])
