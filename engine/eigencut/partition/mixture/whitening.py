"""Estimate a covariance that all clusters share, without knowing the clusters."""

import numpy as np

from eigencut.kernels.backend import Floats, Ints
from eigencut.partition.mixture.model import Components, Sample
from eigencut.utils.linalg import compute_squared_norms
from eigencut.utils.sampling import SAMPLE_SIZE


def estimate_whitening(sample: Sample, labels: Ints) -> Floats | None:
    """Return the (n_features, n_axes) map that makes such clusters spherical, if n_axes > 1.

    The differences between rows are weighted by a Gaussian kernel of the current estimate, which
    hardly reaches another cluster (Caussinus and Ruiz, 1990). A cluster's covariance is a fixed
    point. It is approached from below, from the pooled covariance of `labels`, which slice them.
    """
    step = 1 + len(labels) // SAMPLE_SIZE
    components = Components.from_labels(sample, labels)
    rows = sample.rows[::step]
    residuals = rows - (components.sums / components.sizes[:, None])[labels[::step]]
    # A far row is far from the mean of its part too, and moves that mean.
    norms = compute_squared_norms(residuals)
    is_typical = norms <= 25 * np.median(norms)
    rows, residuals = rows[is_typical], residuals[is_typical]
    variances, axes = np.linalg.eigh(residuals.T @ residuals / len(rows) / 2)
    is_varying = variances > 1e-6 * variances.max()  # Columns can be collinear.
    if (n_features := int(is_varying.sum())) < 2:
        return None
    whitening = axes[:, is_varying] / np.sqrt(variances[is_varying])
    squared_width = max(n_features / 10, 1)  # A narrower kernel would hold too few pairs.
    for _ in range(20):  # Each step can multiply a variance by 1.5.
        points = (rows @ whitening / np.sqrt(squared_width)).astype(np.float32)
        halves = compute_squared_norms(points).astype(np.float32) / 2
        kernel = points @ points.T
        kernel -= halves
        kernel -= halves[:, None]
        np.exp(kernel.clip(-50, 0, out=kernel), out=kernel)
        np.fill_diagonal(kernel, 0)
        degrees = kernel.sum(axis=1)
        scatter = points.T @ (degrees[:, None] * points - kernel @ points).astype(np.float64)
        variances, axes = np.linalg.eigh(scatter / degrees.sum() * (squared_width + 2))
        # With few pairs, the estimate would collapse onto the nearest.
        whitening = whitening @ axes / np.sqrt(variances.clip(0.8))
        if variances.max() < 1.05:
            break
    return whitening.astype(rows.dtype)
