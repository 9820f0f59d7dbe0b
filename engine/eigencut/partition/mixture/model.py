"""The Bayesian model: sufficient statistics, marginal likelihood and predictive density.

Each component has a variance of its own. Its mean has a Gaussian prior, so that a component costs
far less than its number of parameters suggests where the means differ little along each axis.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from eigencut.kernels.backend import Floats, Ints, to_device_like
from eigencut.utils.linalg import compute_squared_norms


@dataclass(frozen=True, eq=False)
class Sample:
    """Host rows whose mean is 0."""

    rows: Floats  # (n_rows, n_features)
    weights: Floats  # (n_rows,) float64; a typical row has 1

    @cached_property
    def squared_norms(self) -> Floats:
        return compute_squared_norms(self.rows)


@dataclass(frozen=True, eq=False)
class Components:
    """The weighted sums over the rows of each component, in float64."""

    sizes: Floats  # (n_components,)
    sums: Floats  # (n_components, n_features)
    squares: Floats  # (n_components,) of the squared norms

    @classmethod
    def from_labels(cls, sample: Sample, labels: Ints) -> Self:
        weights, n_rows = sample.weights, len(labels)
        entries = weights.astype(sample.rows.dtype), labels, np.arange(n_rows + 1, dtype=np.int32)
        indicators = sparse.csc_array(entries, (labels.max() + 1, n_rows))
        sums = (indicators @ sample.rows).astype(np.float64)
        squares = np.bincount(labels, weights * sample.squared_norms)
        return cls(np.bincount(labels, weights), sums, squares)

    @cached_property
    def squared_sums(self) -> Floats:
        return compute_squared_norms(self.sums)


@dataclass(frozen=True)
class Prior:
    n_features: int
    total_size: float
    variance: float  # of a typical component along one axis; it counts as two rows
    mean_weight: float  # the rows at the origin that the prior of a mean is worth

    @classmethod
    def from_components(cls, components: Components) -> Self:
        """Estimate the prior by the method of moments."""
        sizes, n_features = components.sizes, components.sums.shape[1]
        scatter = (components.squares - components.squared_sums / sizes).clip(0).sum()
        scatter = max(scatter, 1e-12 * components.squares.sum())
        variance = scatter / n_features / max((sizes - 1).clip(0).sum(), 1)
        spreads = components.squared_sums / sizes**2 / n_features - variance / sizes
        spread = max(np.average(spreads, weights=sizes.clip(max=10)), variance / n_features)
        return cls(n_features, float(sizes.sum()), float(variance), float(variance / spread))

    def estimate_variances(self, sizes: Floats, squared_sums: Floats, squares: Floats) -> Floats:
        scatters = np.maximum(squares - squared_sums / (sizes + self.mean_weight), 0)
        return (scatters / self.n_features + 2 * self.variance) / (sizes + 2)

    def compute_evidences(self, sizes: Floats, squared_sums: Floats, squares: Floats) -> Floats:
        """Return each component's term of the log likelihood of the rows and their labels.

        The labels cost their entropy, so a split must separate the rows, not only fit them better.
        """
        log_ratios = np.log(self.estimate_variances(sizes, squared_sums, squares) / self.variance)
        axis_costs = (sizes + 2) * log_ratios + np.log1p(sizes / self.mean_weight)
        # Those of the Laplace approximation for the variance and the size.
        parameter_costs = np.log1p(sizes * self.n_features) + 4
        label_costs = sizes * np.log(self.total_size / sizes)
        return -(self.n_features * axis_costs + parameter_costs) / 2 - label_costs


@dataclass(frozen=True, eq=False)
class Gaussians:
    """The predictive density of each component."""

    means: Floats  # (n_components, n_features)
    variances: Floats  # (n_components,)
    sizes: Floats  # (n_components,)

    @classmethod
    def from_components(cls, components: Components, prior: Prior) -> Self:
        sizes = components.sizes
        precisions = sizes + prior.mean_weight
        variances = prior.estimate_variances(sizes, components.squared_sums, components.squares)
        return cls(components.sums / precisions[:, None], variances * (1 + 1 / precisions), sizes)

    @classmethod
    def from_labels(cls, sample: Sample, labels: Ints) -> Self:
        components = Components.from_labels(sample, labels)
        return cls.from_components(components, Prior.from_components(components))

    def compute_costs(self, rows: Floats, squared_norms: Floats) -> Floats:
        """Return the (n_rows, n_components) negative log of size times density, less a constant."""
        precisions = 1 / self.variances
        offsets = compute_squared_norms(self.means) * precisions / 2
        offsets += self.means.shape[1] * np.log(self.variances) / 2 - np.log(self.sizes)
        coefficients = (self.means.T * -precisions, precisions / 2, offsets)
        linear, quadratic, constant = (
            to_device_like(rows, each.astype(rows.dtype)) for each in coefficients
        )
        costs = rows @ linear
        costs += squared_norms[:, None] * quadratic
        costs += constant
        return costs
