"""Outlier scores, from the radius of each row's neighborhood.

A row's score is 0 at the typical log radius of its cluster and 1 at the cluster's limit. Rows with
a score of 1 or more are outliers. A graph without distances has the inverse degrees as its radii.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from eigencut.affinity.reduction import InterpolationWeights, LabelVote, Reduction
from eigencut.graph.statistics import compute_high_dimension_weight, estimate_graph_dimension
from eigencut.kernels.arithmetic import ceil_div
from eigencut.kernels.backend import Array, Bools, Device, Floats, Ints, get_namespace, to_host
from eigencut.kernels.groups import Groups
from eigencut.pipeline.spectrum import Spectrum

# The limit of each trimming pass, in standard deviations: for few dimensions, and for many. In few,
# background noise can outnumber a cluster, so two passes first select its densest quarter. Beyond
# the last limit lie about 0.5% of a Gaussian.
_DEVIATIONS = np.array([(0, 0, 4, 4, 4, 4, 4), (2, 2, 3.3, 3.3, 3.3, 3.3, 3.3)])
# The least ratio of limit to typical radius, as on a grid the standard deviation is near zero.
_MIN_RADIUS_RATIOS, _MIN_DEGREE_RATIO = (1.5, 1.2), 10.0
# Log radii are about normal up to the first dimension, and the radii themselves from the second.
_POWER_DIMENSIONS = (4, 8)
_PRIOR_COUNT = 20  # A cluster's variance is shrunk to the pooled one by this many rows.
# In many dimensions, outliers are each other's neighbors and can form a small cluster. A cluster's
# own limit replaces the limit of all rows as its fraction of the rows rises through this range.
_OWN_LIMIT_FRACTIONS = (0.02, 0.05)
_TAIL_FRACTION = 0.01  # The tails of clusters explain this many outliers; more are background.
# About 0.75 · exp(-2 · 1.25) = 6% of a Gaussian in a plane exceed the log radius of its densest
# quarter by this offset. A heavy tail has twice that.
_TAIL_OFFSET, _HEAVY_TAIL_FRACTION = 1.25, 0.12
_NOISY_DEVIATIONS = np.array([0, 0, 3, 3, 3, 3])  # replace those above where there is background
# In log radius below that of the background: a factor 11 in density for all clusters, and 30 for
# the trimmed limit. On shapes in uniform noise, 0.1 more flags 0.6% more noise, 0.4% more inliers.
_BACKGROUND_RANGE, _TRIMMED_RANGE = 1.2, 1.7
_NOISE_TOLERANCE = 0.5
_BACKGROUND_GROWTH = 20  # The background adds at most this many outliers for each one found.
_RADIUS_NOISE = 0.2  # The standard deviation of the log radius at constant density, in a plane.
_N_SAMPLED = 4000
_MIN_RADIUS, _MAX_RADIUS = 1e-30, 1e30


@dataclass(frozen=True, eq=False)
class OutlierDetector:
    """The function from interpolated rows to their (n_rows, 1) outlier scores."""

    vote: LabelVote  # selects the cluster with which a row is compared
    centers: Floats  # (n_clusters,) the typical log radius
    limits: Floats  # (n_clusters,) the log radius that scores 1
    node_values: Floats  # (n_nodes, 2) the correction of the log radius, and 1 if undersized
    is_outlier_node: Bools  # (n_nodes,)

    def __call__(self, rows: InterpolationWeights) -> Floats:
        xp, labels = get_namespace(self.centers), self.vote(rows)
        log_radii, is_undersized = _compute_log_radii(rows, self.node_values)
        scores = (log_radii - self.centers[labels]) / (self.limits - self.centers)[labels]
        return xp.where(is_undersized, xp.maximum(scores, 1.0), scores)[:, None]

    def to_device(self, device: Device) -> Self:
        arrays = self.centers, self.limits, self.node_values, self.is_outlier_node
        return type(self)(self.vote.to_device(device), *map(device.put, arrays))


@dataclass(frozen=True, eq=False)
class OutlierLabeler:
    """The function from interpolated rows to their labels, which are -1 for outliers."""

    vote: LabelVote
    detector: OutlierDetector

    def __call__(self, rows: InterpolationWeights) -> Ints:
        is_outlier = self.detector(rows)[:, 0] >= 1
        return get_namespace(is_outlier).where(is_outlier, np.int32(-1), self.vote(rows))

    def to_device(self, device: Device) -> Self:
        return type(self)(self.vote.to_device(device), self.detector.to_device(device))


def fit_outlier_detector(
    spectrum: Spectrum, node_labels: Ints, n_clusters: int, is_undersized: Bools | None
) -> OutlierDetector:
    """Estimate each cluster's typical log radius and its limit. `node_labels` has no -1."""
    reduction, xp = spectrum.reduction, get_namespace(node_labels)
    rows, vote = reduction.get_reference_rows(), reduction.make_vote(node_labels)
    has_distances = reduction.has_distances
    dimension = reduction.estimate_dimension() or estimate_graph_dimension(spectrum.hierarchy)
    weight = compute_high_dimension_weight(dimension)
    node_values = xp.zeros((len(node_labels), 2))
    if has_distances:
        node_values[:, 0] = _compute_size_corrections(reduction, weight)
    if is_undersized is not None:
        node_values[:, 1] = is_undersized
    log_radii = _compute_log_radii(rows, node_values)[0]
    clusters = Groups.from_labels(vote(rows), n_clusters)
    if has_distances:
        centers, limits = _fit_radius_limits(log_radii, clusters, dimension)
    else:
        centers, limits = _trim_groups(log_radii, clusters, _DEVIATIONS[1], 0, _MIN_DEGREE_RATIO)
    minima = xp.full(n_clusters, -math.inf)
    minima[clusters.counts > 0] = math.inf
    xp.minimum.at(minima, clusters.labels, log_radii)
    limits = xp.maximum(limits, minima + 1e-6)  # Every cluster keeps a row.
    detector = OutlierDetector(vote, centers, limits, node_values, node_values[:, 1] > 0)
    if not reduction.has_row_nodes:
        return detector
    return replace(detector, is_outlier_node=detector(rows)[:, 0] >= 1)


def _compute_log_radii(rows: InterpolationWeights, node_values: Floats) -> tuple[Floats, Bools]:
    """Return each row's corrected log radius, and whether most of its nodes are undersized."""
    assert rows.radii is not None
    xp, means = get_namespace(node_values), rows.average_values(node_values)
    radii = xp.clip(rows.radii.astype(np.float64), _MIN_RADIUS, _MAX_RADIUS)
    return xp.log(radii) + means[:, 0], means[:, 1] > 0.5


def _compute_size_corrections(reduction: Reduction, high_dimension_weight: float) -> Floats:
    """Return the change of log radius that accounts for the rows that each node represents.

    The radius of a fixed number of rows is proportional to size^(-1 / dimension).
    """
    sizes = reduction.sizes
    unit = min(float(np.median(_sample_to_host(sizes))), 1.0) or 1.0
    # In many dimensions, k-means gives landmarks very unequal sizes at equal density.
    exponents = 1 / 2, 1 / 10 if reduction.has_row_nodes else 0.0
    exponent = float(np.interp(high_dimension_weight, (0, 1), exponents))
    return -exponent * get_namespace(sizes).log((sizes / unit).clip(1))


def _fit_radius_limits(
    log_radii: Floats, clusters: Groups, dimension: float
) -> tuple[Floats, Floats]:
    """Return each cluster's center and limit, for rows of this intrinsic `dimension`."""
    xp, weight = get_namespace(log_radii), compute_high_dimension_weight(dimension)
    deviations = (1 - weight) * _DEVIATIONS[0] + weight * _DEVIATIONS[1]
    power = float(np.interp(dimension, _POWER_DIMENSIONS, (0, 1)))
    rule = deviations, power, float(np.interp(weight, (0, 1), _MIN_RADIUS_RATIOS))
    sample = _sample_to_host(log_radii)
    pooled = _trim_groups(sample, Groups.from_labels(np.zeros(len(sample), np.int32), 1), *rule)
    pooled_center, pooled_limit = (float(value[0]) for value in pooled)
    # Many outliers can join one cluster. Unless they are its majority, its first pass omits them.
    is_typical = 2 * clusters.sum((log_radii <= pooled_limit) * 1.0) > clusters.counts
    initial_limits = xp.where(is_typical & (weight > 0), pooled_limit, math.inf)
    centers, limits = _trim_groups(log_radii, clusters, *rule, initial_limits)
    low, high = _OWN_LIMIT_FRACTIONS
    pooling = weight * ((high - clusters.counts / len(log_radii)) / (high - low)).clip(0, 1)
    centers += pooling * (pooled_center - centers)
    limits += pooling * (pooled_limit - limits)
    if weight == 1:
        return centers, limits
    return _adapt_to_background(log_radii, clusters, centers, limits, 1 - weight)


def _trim_groups(
    log_radii: Floats,
    groups: Groups,
    deviations: Floats,
    power: float,
    min_ratio: float,
    initial_limits: Floats | float = math.inf,
) -> tuple[Floats, Floats]:
    """Return the log of each group's trimmed mean of radius^power, and of its limit.

    A `power` of 0 stands for the logarithm, as in the Box-Cox transform.
    """
    xp, power = get_namespace(log_radii), max(power, 1e-3)
    values = xp.exp(power * log_radii)
    moments = xp.stack([xp.ones(len(values)), values, values * values], axis=1)
    limits = xp.exp(power * (xp.zeros(len(groups)) + initial_limits))
    for n_deviations in deviations.tolist():
        sums = groups.sum(moments * (values <= limits[groups.labels])[:, None])
        counts = sums[:, 0].clip(1)
        means = xp.where(sums[:, 0] > 0, sums[:, 1] / counts, sums[:, 1].sum() / counts.sum())
        relative_squares = (sums[:, 2] / means**2 - sums[:, 0]).clip(0)
        prior = _PRIOR_COUNT * relative_squares.sum() / counts.sum()
        ratios = 1 + n_deviations * xp.sqrt((relative_squares + prior) / (counts + _PRIOR_COUNT))
        limits = means * ratios.clip(min_ratio**power if n_deviations else 1 + 1e-9)
    return xp.log(means) / power, xp.log(limits) / power


def _adapt_to_background(
    log_radii: Floats, clusters: Groups, centers: Floats, limits: Floats, strength: float
) -> tuple[Floats, Floats]:
    """Lower the limits where background noise is a likely source of the rows.

    Noise beside a sparse cluster inflates its limit. The outliers of the denser clusters show the
    density of that noise.
    """
    xp, sample = get_namespace(centers), _sample_to_host(log_radii)
    is_outlier = _sample_to_host(log_radii >= limits[clusters.labels])
    if is_outlier.any():
        is_as_sparse = sample >= np.median(sample[is_outlier]) - _NOISE_TOLERANCE
        is_outlier |= is_as_sparse & _sample_to_host(_find_heavy_tails(log_radii, clusters))
    excess = strength * (float(is_outlier.mean()) - _TAIL_FRACTION)
    n_added = int(_BACKGROUND_GROWTH * excess * len(sample))
    if n_added <= 0 or is_outlier.all():
        return centers, limits
    background = float(np.median(sample[is_outlier]))
    rule = _NOISY_DEVIATIONS, 0, _MIN_RADIUS_RATIOS[0]
    noisy_centers, noisy_limits = _trim_groups(log_radii, clusters, *rule)
    noisy_limits = limits + min(excess / _TAIL_FRACTION, 1) * (noisy_limits - limits)
    noisy_limits = xp.minimum(limits, noisy_limits.clip(background - _TRIMMED_RANGE))
    floor = max(float(np.sort(sample[~is_outlier])[-n_added:][0]), background - _BACKGROUND_RANGE)
    # A cluster of the background's density is noise. A much sparser one shows that the background
    # does not extend there.
    is_noise = xp.abs(noisy_centers - background) < _NOISE_TOLERANCE
    floors = xp.where(is_noise, floor, (noisy_centers + _RADIUS_NOISE).clip(floor))
    noisy_limits = xp.minimum(noisy_limits, floors)
    limits = xp.where(noisy_centers < background + _NOISE_TOLERANCE, noisy_limits, limits)
    return xp.minimum(centers, limits - _RADIUS_NOISE), limits


def _find_heavy_tails(log_radii: Floats, clusters: Groups) -> Bools:
    """Return the sparse rows of clusters that have more of them than a Gaussian has.

    Where one cluster receives most of the background, its limit rises above that noise.
    """
    cores, _ = _trim_groups(log_radii, clusters, np.zeros(3), 0, 1.0)
    is_tail = log_radii >= cores[clusters.labels] + _TAIL_OFFSET
    is_heavy = clusters.sum(is_tail * 1.0) > _HEAVY_TAIL_FRACTION * clusters.counts
    return is_tail & is_heavy[clusters.labels]


def _sample_to_host(values: Array) -> Array:
    return to_host(values[:: ceil_div(len(values), _N_SAMPLED)])
