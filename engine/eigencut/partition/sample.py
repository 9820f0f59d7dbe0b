"""A weighted sample of the rows of an embedding."""

from dataclasses import dataclass

import numpy as np

from eigencut.kernels.backend import Floats, Ints
from eigencut.utils.linalg import compute_squared_norms
from eigencut.utils.sampling import SAMPLE_SIZE, draw_weighted_indices


@dataclass(frozen=True, eq=False)
class Sample:
    rows: Ints | slice
    weights: Floats  # Sums over the sample with these weights estimate those over all rows.


def draw_sample(
    embedding: Floats,
    weights: Floats,
    n_clusters: int,
    rng: np.random.Generator,
    min_rows: int = 10 * SAMPLE_SIZE,
) -> Sample:
    """Draw rows by weight and by length: the rows of a small cluster are few but long."""
    size = max(min_rows, 100 * n_clusters)  # 100 rows locate a center to a tenth of the radius.
    if len(embedding) <= 2 * size:
        return Sample(slice(None), weights)
    leverage = weights * compute_squared_norms(embedding)
    probabilities = weights / weights.sum() + leverage / (leverage.sum() + np.finfo(float).tiny)
    drawn = draw_weighted_indices(probabilities, size, rng)
    return Sample(drawn, weights[drawn] / probabilities[drawn])
