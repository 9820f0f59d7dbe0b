"""The membership strength of each row, and the exemplars of each cluster."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from eigencut.affinity.landmarks.coreset import CoresetReduction, SampledReduction
from eigencut.graph.graph import Graph
from eigencut.kernels.backend import (
    Array,
    Device,
    Floats,
    Ints,
    get_namespace,
    to_device_like,
    to_host,
)
from eigencut.kernels.boundary import compute_cut_weights
from eigencut.kernels.groups import Groups
from eigencut.kernels.laplacian import multiply_sparse_dense
from eigencut.pipeline.result import FitResult
from eigencut.streaming.source import select_column

_N_STEPS = 10  # of a random walk. From 5 to 20 rank the rows about equally well.
_LOW_DEGREE = 0.5  # Degrees vary down to this fraction of their mean in a cluster's core.
_SMALL_COMPONENT = 0.1  # Strength falls in proportion below this fraction of the cluster.
_OUTLIER_FACTOR = 0.1  # for outliers that joined the nearest cluster; it keeps their order
_N_EXEMPLARS = 5
_N_CANDIDATES = 300  # nodes of each cluster, among which the most central are sought


def compute_probabilities(fit: FitResult) -> Floats:
    """Return each row's strength of membership: 1 at the core of a cluster, 0 for an outlier."""
    reduction = fit.reduction
    membership = _Membership(fit.node_labels, _compute_node_strengths(fit), fit.report.n_clusters)
    if not _is_interpolated_in_passes(fit):
        strengths = membership.compute_strengths(reduction.prolong_values, fit.labels)
        return _scale_strengths(
            strengths, fit.labels, membership.find_maxima(strengths, fit.labels)
        )
    # The maxima are those of the sample, so that each block of rows is independent of the others.
    assert isinstance(reduction, SampledReduction)
    sample = reduction.sample_assignments
    labels = sample.vote_labels(fit.node_labels)
    strengths = membership.compute_strengths(sample.average_values, labels)
    labeler = reduction.make_labeler(fit.node_labels)
    function = _BlockProbabilities(membership, labeler, membership.find_maxima(strengths, labels))
    return select_column(reduction.rows.source.map(function, 1))


def _is_interpolated_in_passes(fit: FitResult) -> bool:
    return isinstance(fit.reduction, CoresetReduction) or not fit.has_labels_in_memory


@dataclass(frozen=True, eq=False)
class _Membership:
    node_labels: Ints
    node_strengths: Floats
    n_clusters: int

    def compute_strengths(self, interpolate: Callable[[Floats], Floats], labels: Ints) -> Floats:
        """Return the rows' strengths, times the fraction of their weights in their own cluster.

        Comparing labels bit by bit needs no column for each cluster, and is exact between two.
        """
        xp = get_namespace(labels)
        other_fractions = xp.zeros(len(labels))
        for bit in range((self.n_clusters - 1).bit_length()):
            is_set = interpolate(((self.node_labels >> bit) & 1)[:, None].astype(np.float64))[:, 0]
            other_fractions = xp.maximum(other_fractions, xp.abs(is_set - ((labels >> bit) & 1)))
        strengths = interpolate(self.node_strengths[:, None])[:, 0]
        return strengths.clip(0) * (1 - other_fractions).clip(0)

    def find_maxima(self, strengths: Floats, labels: Ints) -> Floats:
        """Return the largest strength of the outliers, and then of each cluster."""
        xp = get_namespace(labels)
        maxima = xp.full(self.n_clusters + 1, 1e-300)
        xp.maximum.at(maxima, labels + 1, strengths)
        return maxima


def _scale_strengths(strengths: Floats, labels: Ints, maxima: Floats) -> Floats:
    xp = get_namespace(labels)
    return xp.where(labels < 0, 0.0, xp.minimum(strengths / maxima[labels + 1], 1.0))


@dataclass(frozen=True, eq=False)
class _BlockProbabilities:
    membership: _Membership
    labeler: Any
    maxima: Floats

    def __call__(self, block: Array) -> Floats:
        interpolation = self.labeler.interpolator(block)
        labels = self.labeler(block, interpolation)
        strengths = self.membership.compute_strengths(interpolation.average_values, labels)
        return _scale_strengths(strengths, labels, self.maxima)[:, None]

    def to_device(self, device: Device) -> Self:
        labeler, strengths = self.labeler.to_device(device), self.membership.node_strengths
        membership = replace(
            self.membership, node_labels=labeler.node_labels, node_strengths=device.put(strengths)
        )
        return type(self)(membership, labeler, device.put(self.maxima))


def _compute_node_strengths(fit: FitResult) -> Floats:
    return (
        compute_stay_probabilities(fit.graph, fit.node_labels)
        * _compute_relative_degrees(fit)
        * _compute_component_fractions(fit)
        * _compute_outlier_factors(fit)
    )


def _compute_outlier_factors(fit: FitResult) -> Floats:
    """Penalize the outlier nodes, as a random walk also stays inside a distant small group."""
    is_outlier = fit.outlier_detector.is_outlier_node
    return get_namespace(is_outlier).where(is_outlier, _OUTLIER_FACTOR, 1.0)


def compute_stay_probabilities(graph: Graph, labels: Ints) -> Floats:
    """Return how likely a short random walk is to cross no boundary between clusters."""
    xp = get_namespace(labels)
    mass = xp.maximum(graph.mass, 1e-300)
    stay_fractions = (1 - compute_cut_weights(*graph.rows, labels) / mass).clip(0)
    loop_fractions = (1 - graph.degrees / mass).clip(0)
    probabilities = stay_fractions[:, None]
    for _ in range(_N_STEPS - 1):
        probabilities = multiply_sparse_dense(
            graph.rows, stay_fractions * loop_fractions, stay_fractions / mass, probabilities
        )
    return probabilities[:, 0]


def _compute_relative_degrees(fit: FitResult) -> Floats:
    """Return each node's degree relative to the typical degree of its cluster, at most 1."""
    reduction, xp = fit.reduction, get_namespace(fit.node_labels)
    clusters = Groups.from_labels(fit.node_labels + 1, fit.report.n_clusters + 1)
    degrees = (reduction.graph.mass + 1e-300) / (reduction.sizes + 1e-300)
    weights = reduction.sizes * (reduction.graph.mass > 0)
    # A geometric mean, since the degrees of a dense region can be thousands of times the others.
    logs = clusters.sum(weights * xp.log(degrees)) / xp.maximum(clusters.sum(weights), 1e-300)
    return xp.minimum(degrees / (_LOW_DEGREE * xp.exp(logs)[clusters.labels]), 1.0)


def _compute_component_fractions(fit: FitResult) -> Floats:
    sizes, xp = fit.node_weights, get_namespace(fit.node_labels)
    components = fit.hierarchy.find_components()
    clusters = Groups.from_labels(fit.node_labels + 1, fit.report.n_clusters + 1)
    min_sizes = xp.maximum(_SMALL_COMPONENT * clusters.sum(sizes), 1e-300)
    return xp.minimum(components.sum(sizes)[components.labels] / min_sizes[clusters.labels], 1.0)


def find_exemplars(fit: FitResult) -> list[Any]:
    """Return a few rows of each cluster, the most typical first: indices, or rows of a frame."""
    reduction, n_clusters = fit.reduction, fit.report.n_clusters
    scores = (_compute_node_strengths(fit) * _compute_centralities(fit))[:, None]
    if not _is_interpolated_in_passes(fit):
        return _select_best_rows(reduction.prolong_values(scores)[:, 0], fit.labels, n_clusters)
    assert isinstance(reduction, SampledReduction)
    sample, hashes = reduction.sample_assignments, reduction.sample_hashes
    labels = sample.vote_labels(fit.node_labels)
    best = _select_best_rows(sample.average_values(scores)[:, 0], labels, n_clusters)
    # An unpickled model has no hashes, and its source raises the error.
    return reduction.rows.source.find_groups([] if hashes is None else [hashes[b] for b in best])


def _select_best_rows(scores: Floats, labels: Ints, n_clusters: int) -> list[Ints]:
    xp = get_namespace(labels)
    order = xp.argsort(-scores, kind="stable")
    clusters = Groups.from_labels(labels[order] + 1, n_clusters + 1)
    ranks = clusters.indptr[1:-1, None] + xp.arange(_N_EXEMPLARS)
    best = to_host(order[clusters.indices[xp.minimum(ranks, len(order) - 1)]])
    return [rows[:count] for rows, count in zip(best, to_host(clusters.counts[1:]), strict=True)]


def _compute_centralities(fit: FitResult) -> Floats:
    """Return the closeness centrality of sampled nodes; without distances, the degrees."""
    reduction = fit.reduction
    if reduction.node_distances is None:
        return reduction.graph.mass / reduction.sizes.clip(1e-300)
    clusters = Groups.from_labels(fit.node_labels + 1, fit.report.n_clusters + 1)
    indptr, rng = to_host(clusters.indptr), np.random.default_rng(fit.seed)
    centralities = get_namespace(reduction.sizes).zeros(len(reduction.sizes))
    for first, count in zip(indptr[1:-1], np.diff(indptr[1:]), strict=True):
        sampled = first + rng.choice(count, min(count, _N_CANDIDATES), replace=False)
        nodes = clusters.indices[to_device_like(centralities, sampled)]
        distances = reduction.node_distances.compute_distances(to_host(nodes), to_host(nodes))
        totals = distances @ to_host(reduction.sizes[nodes]) + 1e-300
        centralities[nodes] = to_device_like(centralities, totals.min() / totals)
    return centralities
