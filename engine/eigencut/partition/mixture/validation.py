"""Test whether fitted components are spherical Gaussians, and modes of the density.

The likelihood also prefers several components for one cluster of any other shape.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse.csgraph import connected_components

from eigencut.kernels.backend import Bools, Floats, Ints
from eigencut.partition.coarse import group_by_labels
from eigencut.partition.mixture.model import Components, Prior, Sample
from eigencut.partition.profile import MIN_POINTS
from eigencut.partition.tree.separation import MAX_SCORE
from eigencut.utils.linalg import compute_squared_norms, normalize_rows
from eigencut.utils.sampling import SAMPLE_SIZE

# Pieces of a uniform box have about 0.45, and Student's t with 10 degrees of freedom has over 1.5.
_RADIAL_VARIANCES = (0.72, 1.25)
# For one component; their mean may have 0.4 of it. In a plane, this is an aspect ratio of 2.
_MAX_ANISOTROPY = 0.1
# In standard deviations. Adjacent slices of a uniform density are √12 = 3.46 apart.
_MIN_GAP = 4.0


@dataclass(frozen=True, eq=False)
class ComponentShapes:
    """The arrays have an entry for each component. Both statistics are unbiased."""

    n_features: int
    counts: Floats  # the effective number of measured rows, or 0 if they are too few
    # The squared coefficient of variation of the eigenvalues of the directions' covariance.
    anisotropies: Floats
    radial_variances: Floats  # the variance of the squared radius, over that of a Gaussian

    @classmethod
    def from_labels(cls, sample: Sample, labels: Ints) -> Self:
        groups, n_features = group_by_labels(labels), sample.rows.shape[1]
        statistics = np.zeros((3, len(groups)))
        for label, members in enumerate(np.split(groups.indices, groups.indptr[1:-1])):
            members = members[:: 1 + len(members) * min(n_features, 32) // (8 * SAMPLE_SIZE)]
            fractions = sample.weights[members] / sample.weights[members].sum()
            if (count := 1 / (fractions @ fractions)) < MIN_POINTS - 1:
                continue
            rows = sample.rows[members] - fractions @ sample.rows[members]
            squares = compute_squared_norms(rows) + 1e-300
            variance = fractions @ (squares / (fractions @ squares) - 1) ** 2 * n_features / 2
            units = normalize_rows(rows) * np.sqrt(fractions)[:, None]
            gram = units @ units.T if len(units) < n_features else units.T @ units
            anisotropy = n_features * np.square(gram).sum() - 1 - (n_features - 1) / (count - 1)
            statistics[:, label] = count, anisotropy, variance * (count + 1) / (count - 1)
        return cls(n_features, *statistics)

    @property
    def standard_errors(self) -> tuple[Floats, Floats]:
        """Those of both statistics on Gaussian rows."""
        counts = self.counts.clip(2)
        return 2 / counts * np.sqrt(1 - 2.5 / (self.n_features + 2)), np.sqrt(
            (2 + 4 / self.n_features) / counts
        )

    @property
    def is_plausible(self) -> Bools:
        is_round = self.anisotropies < _MAX_ANISOTROPY + 2 * self.standard_errors[0]
        return is_round & (self.radial_variances > _RADIAL_VARIANCES[0])

    @property
    def is_rejected(self) -> Bools:
        """The components that are significantly elongated or flat-topped."""
        anisotropy_errors, radial_errors = self.standard_errors
        is_elongated = self.anisotropies > _MAX_ANISOTROPY + 4 * anisotropy_errors
        return is_elongated | (self.radial_variances < _RADIAL_VARIANCES[0] - 2.5 * radial_errors)

    def are_gaussian(self, sizes: Floats) -> bool:
        """Test the means of both statistics, weighted by `sizes`."""
        fractions, (low, high) = sizes / sizes.sum(), _RADIAL_VARIANCES
        errors = [np.linalg.norm(fractions * each) for each in self.standard_errors]
        is_round = fractions @ self.anisotropies < 0.4 * _MAX_ANISOTROPY + errors[0]
        return bool(is_round and low < fractions @ self.radial_variances < high + 2 * errors[1])


def find_clusters(
    sample: Sample, labels: Ints, shapes: ComponentShapes, min_size: float
) -> tuple[Ints, float] | None:
    """Return each row's cluster or -1 for background, and the mean dip; None if a test fails.

    A cluster is a mode, or several components that overlap each other and no mode.
    """
    sizes = np.bincount(labels, sample.weights)
    dips, is_separated, densities = _compare_pairs(sample, labels)
    # Inside a sparse tail, chance gives a density maximum of up to about 25 rows.
    is_large, is_undersized = sizes > 5 * MIN_POINTS, (shapes.counts == 0) | (sizes < min_size)
    is_in_noise = (4 * densities < densities[:, None]) & is_large[:, None]
    is_mode = (is_separated | is_in_noise).all(axis=1) & ~is_undersized
    # Chance separates a few pieces of a noisy curve, with dips of about 1. Among many features it
    # does not separate ten, and clusters that are too small to resolve form other components.
    is_beyond_chance = min(int(is_mode.sum()), shapes.n_features) >= 2 * MIN_POINTS
    if sizes @ is_mode < (0.5 if is_beyond_chance else 0.8) * sizes.sum():
        return None
    score = float(dips[np.ix_(is_mode, is_mode)].min(axis=1).clip(max=MAX_SCORE).mean())
    is_doubtful = score < 0.75 * MAX_SCORE or shapes.is_rejected[is_mode].any()
    if (is_doubtful and not is_beyond_chance) or not shapes.are_gaussian(sizes * is_mode):
        return None
    is_kept = is_mode | (is_separated[is_mode].all(axis=0) & is_large & ~is_undersized)
    clusters = np.full(len(sizes), -1, np.int32)
    clusters[is_kept] = connected_components(~is_separated[np.ix_(is_kept, is_kept)])[1]
    return clusters[labels], score


def _compare_pairs(sample: Sample, labels: Ints) -> tuple[Floats, Bools, Floats]:
    """Return the dips, whether each pair is separated, and each size over its variance."""
    components = Components.from_labels(sample, labels)
    sizes, prior = components.sizes, Prior.from_components(components)
    variances = prior.estimate_variances(sizes, components.squared_sums, components.squares)
    means = components.sums / sizes[:, None]
    norms = compute_squared_norms(means)
    squared_gaps = (norms[:, None] + norms - 2 * means @ means.T).clip(1e-30)
    # The slices of a long cluster are wide along one axis, which hardly shows among many.
    products = (sample.rows - means[labels]) @ means.T
    products -= products[np.arange(len(labels)), labels, None]
    scatters = group_by_labels(labels).sum(sample.weights[:, None] * products**2) / squared_gaps
    axial_variances = (scatters + 2 * variances[:, None]) / (sizes[:, None] + 1)
    errors = prior.n_features * variances / sizes  # by which sampling noise inflates the gaps
    squared_gaps = (squared_gaps - errors[:, None] - errors).clip(0)
    dips = compute_dips(squared_gaps, axial_variances, sizes)
    widths = np.sqrt(axial_variances)
    is_separated = dips * np.sqrt(np.minimum(sizes[:, None], sizes)) > 3  # standard errors
    is_separated &= np.sqrt(squared_gaps) > _MIN_GAP * (widths + widths.T) / 2
    np.fill_diagonal(is_separated, True)
    return dips, is_separated, sizes / variances


def compute_dips(squared_gaps: Floats, variances: Floats, sizes: Floats) -> Floats:
    """Return for each pair of components the log ratio of the lower peak to the saddle.

    The density is that of the pair on the line through its means, along which component i has
    `variances[i, j]`.
    """
    steps = np.linspace(0, 1, 21)[:, None, None]
    own = np.log(sizes[:, None] / np.sqrt(variances)) - steps**2 * squared_gaps / (2 * variances)
    densities = np.logaddexp(own, own[::-1].transpose(0, 2, 1))
    dips = np.minimum(densities[0], densities[-1]) - densities.min(axis=0)
    np.fill_diagonal(dips, np.inf)
    return dips
