"""Draw samples of row indices."""

import numpy as np

from eigencut.kernels.backend import Floats, Ints, get_namespace, to_device_like
from eigencut.kernels.groups import compute_cumulative_sums

SAMPLE_SIZE = 1000  # The median of this many values is within 1.6 percentiles of the true one.


def draw_stratified_indices(n_rows: int, n_sampled: int, rng: np.random.Generator) -> Ints:
    """Return ascending row indices on the host, one from each of `n_sampled` equal strata."""
    n_sampled = min(n_sampled, n_rows)
    bounds = np.arange(n_sampled + 1) * n_rows // n_sampled
    dtype = np.int32 if n_rows < 2**31 else np.int64  # Only a stream has more rows.
    return (bounds[:-1] + rng.random(n_sampled) * np.diff(bounds)).astype(dtype)


def draw_weighted_indices(weights: Floats, n_sampled: int, rng: np.random.Generator) -> Ints:
    """Return ascending indices, one from each of `n_sampled` strata of equal total weight."""
    cumulative = compute_cumulative_sums(weights)
    quantiles = (np.arange(n_sampled) + rng.uniform(0.001, 0.999, n_sampled)) / n_sampled
    targets = to_device_like(weights, quantiles) * cumulative[-1]
    return get_namespace(weights).searchsorted(cumulative, targets)
