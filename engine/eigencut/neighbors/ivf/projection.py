"""Find a few principal directions that preserve the nearest neighbors."""

import numpy as np

from eigencut.kernels.backend import Floats, Ints, get_device, to_host
from eigencut.kernels.projection import project_points
from eigencut.neighbors.core.brute_force import search_brute_force
from eigencut.neighbors.core.ground_truth import GroundTruth
from eigencut.utils.linalg import normalize_rows
from eigencut.utils.sampling import draw_stratified_indices

_MIN_RETAINED_FRACTION = 0.985  # True neighbors that the longest candidate list must contain.
OVERSAMPLING = 4  # The maximum ratio of candidates to neighbors.
_DIMENSIONS = (32, 64, 128, 256)
_MIN_REDUCTION = 3  # A smaller saving does not pay for longer lists and ranking them again.
_SAMPLE_SIZE = 1536
_MAX_LOST_FRACTION = 0.45  # Of squared neighbor distances. A greater loss reorders neighbors.


def choose_projection(
    points: Floats, ground_truth: GroundTruth, rng: np.random.Generator
) -> tuple[Floats, Floats, Ints] | None:
    """Return the smallest basis that preserves the neighbors, the projection, and their ranks."""
    dimensions = [
        n_directions
        for n_directions in _DIMENSIONS
        if _MIN_REDUCTION * n_directions <= min(points.shape)
    ]
    if not dimensions:
        return None
    directions = _compute_principal_directions(points, dimensions[-1], rng)
    retained = _compute_retained_fractions(points, ground_truth, directions)
    for n_directions in dimensions:
        if retained[n_directions - 1] >= 1 - _MAX_LOST_FRACTION:
            basis = directions[:n_directions].copy()
            projected = project_points(points, basis)
            projected_ranks = compute_projected_ranks(projected, ground_truth)
            if (
                projected_ranks[:, 1:] < OVERSAMPLING * projected_ranks.shape[1]
            ).mean() >= _MIN_RETAINED_FRACTION:
                return basis, projected, projected_ranks
    return None


def compute_projected_ranks(projected: Floats, ground_truth: GroundTruth) -> Ints:
    """Return, on the host, the rank of each true neighbor by projected distance, up to a limit."""
    n_candidates = min(OVERSAMPLING * ground_truth.indices.shape[1], len(projected))
    return to_host(
        ground_truth.find_ranks_in(
            search_brute_force(projected[ground_truth.rows], projected, n_candidates).indices
        )
    )


def _compute_principal_directions(
    points: Floats, n_directions: int, rng: np.random.Generator
) -> Floats:
    # Two steps of subspace iteration from differences of rows, which need no centering.
    device = get_device(points)
    rows = rng.permutation(draw_stratified_indices(len(points), _SAMPLE_SIZE + 1, rng))
    sample = points[device.put(rows)]
    # At unit length an outlier is one row of many.
    differences = normalize_rows(sample[1:] - sample[:-1])
    directions = _orthonormalize_rows((differences[:n_directions] @ differences.T) @ differences)
    return _orthonormalize_rows((directions @ differences.T) @ differences)


def _orthonormalize_rows(rows: Floats) -> Floats:
    """Return orthonormal rows of the same span, strongest first; zeros beyond its rank."""
    xp, rows = get_device(rows).xp, rows.astype(np.float64)
    values, vectors = xp.linalg.eigh(rows @ rows.T)
    scales = (values > 1e-12 * values[-1]) / xp.sqrt(xp.maximum(values, 1e-300))
    return ((vectors * scales).T @ rows)[::-1].astype(np.float32)


def _compute_retained_fractions(
    points: Floats, ground_truth: GroundTruth, directions: Floats
) -> Floats:
    """Return the fraction of squared neighbor distances that the leading directions retain."""
    differences = normalize_rows(points[ground_truth.indices[:, -1]] - points[ground_truth.rows])
    retained = to_host(((differences @ directions.T) ** 2).sum(axis=0))
    return np.cumsum(retained) / max(float((differences * differences).sum()), 1)
