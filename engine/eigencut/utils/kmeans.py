"""Weighted k-means on either device, for rows that are centered at the origin."""

import math
from dataclasses import dataclass

import numpy as np

from eigencut.kernels.backend import (
    Floats,
    Ints,
    get_device,
    get_namespace,
    map_row_blocks,
    to_device_like,
)
from eigencut.kernels.groups import Groups
from eigencut.kernels.seeding import select_seeds
from eigencut.utils.linalg import compute_squared_norms
from eigencut.utils.sampling import draw_weighted_indices

MAX_ITERATIONS = 100
# It needs no more from a sample's centers, or where single-node moves follow it.
N_REFINEMENT_ITERATIONS = 10
TOLERANCE = 1e-4  # Stop when an iteration lowers the inertia by less than this fraction.
_POOL_SIZE = 512  # Candidate rows in one round of seeding: all their distances fit in the cache.
_MIN_ROUND, _MAX_ROUND = 8, 64  # Centers seeded in a round; the pool holds 8 rows for each.


@dataclass(frozen=True, eq=False)
class KMeans:
    centers: Floats  # (n_clusters, n_features), of the points' dtype
    labels: Ints  # (n_points,) int32: the nearest center
    inertia: float  # The weighted sum of squared distances to the nearest center.


def run_kmeans(
    points: Floats,
    n_clusters: int,
    *,
    rng: np.random.Generator,
    weights: Floats | None = None,
    n_init: int = 1,
    max_iterations: int = MAX_ITERATIONS,
    tolerance: float = TOLERANCE,
) -> KMeans:
    """Return the best of `n_init` runs of `run_lloyd`, each from new `seed_centers`."""
    initial_centers = (
        points[seed_centers(points, n_clusters, rng, weights)] for _ in range(n_init)
    )
    runs = (
        run_lloyd(points, centers, weights, max_iterations=max_iterations, tolerance=tolerance)
        for centers in initial_centers
    )
    return min(runs, key=lambda run: run.inertia)


def seed_centers(
    points: Floats, n_centers: int, rng: np.random.Generator, weights: Floats | None = None
) -> Ints:
    """Return the int32 indices of `n_centers` different rows, chosen by greedy k-means++.

    Large inputs are seeded in rounds. Each round samples a pool weighted by the squared distance to
    the nearest center, and runs k-means++ on it, without device synchronization.
    """
    xp, n_points = get_namespace(points), len(points)
    if not 1 <= n_centers <= n_points:
        raise ValueError(f"n_centers must be from 1 to the {n_points} points, got {n_centers}.")
    weights = xp.ones(n_points) if weights is None else weights / weights.max()
    norms = compute_squared_norms(points)
    closest = xp.zeros(n_points, points.dtype) + 4 * norms.max()  # No distance is larger.
    draws = to_device_like(points, rng.random((n_centers, 2 + int(math.log(n_centers)))))
    if n_points <= _POOL_SIZE:
        return select_seeds(points, xp.arange(n_points), weights, closest, draws)
    seeds, is_unseeded, n_seeded = xp.empty(n_centers, xp.int32), xp.ones(n_points), 0
    while True:
        batch = slice(n_seeded, n_seeded + min(max(n_seeded, _MIN_ROUND), _MAX_ROUND))
        rows, probabilities = _draw_pool(weights * closest * is_unseeded, is_unseeded, rng)
        pool = points[rows], rows, weights[rows] / probabilities, closest[rows]
        seeds[batch] = select_seeds(*pool, draws[batch])
        n_seeded = batch.stop
        if n_seeded >= n_centers:
            return seeds
        is_unseeded[seeds[batch]] = 0
        closest = xp.minimum(
            closest, _compute_min_squared_distances(points, norms, points[seeds[batch]])
        )


def _draw_pool(costs: Floats, is_unseeded: Floats, rng: np.random.Generator) -> tuple[Ints, Floats]:
    # Half the pool ignores the costs, or one far outlier could fill it.
    probabilities = costs / (costs.sum() + np.finfo(float).tiny) + is_unseeded / is_unseeded.sum()
    rows = draw_weighted_indices(probabilities, _POOL_SIZE, rng)
    return rows, probabilities[rows]


def _compute_min_squared_distances(points: Floats, norms: Floats, centers: Floats) -> Floats:
    xp, doubled, offsets = (
        get_namespace(points),
        -2 * centers,
        compute_squared_norms(centers)[:, None],
    )

    def minimize_block(rows: slice) -> Floats:
        scores = doubled @ points[rows].T
        scores += offsets
        return scores.min(axis=0)

    blocks = map_row_blocks(get_device(points), minimize_block, len(points), 8 * len(centers))
    return xp.maximum(xp.concatenate(list(blocks)) + norms, 0)


def run_lloyd(
    points: Floats,
    centers: Floats,
    weights: Floats | None = None,
    *,
    max_iterations: int = MAX_ITERATIONS,
    tolerance: float = TOLERANCE,
) -> KMeans:
    """Move each center to the mean of its points until the inertia stops decreasing.

    A center without points moves to one of the points that add most to the inertia.
    """
    xp = get_namespace(points)
    weights = xp.ones(len(points)) if weights is None else weights.astype(xp.float64)
    norms = compute_squared_norms(points)
    # The last column gives each cluster's weight in the same pass as its sum.
    moments = xp.empty((len(points), points.shape[1] + 1), points.dtype)
    moments[:, -1] = weights / weights.max()
    xp.multiply(points, moments[:, -1:], out=moments[:, :-1])
    previous = math.inf
    for remaining in range(max_iterations, -1, -1):
        labels, scores = _assign_points(points, centers)
        squared_distances = xp.maximum(norms - scores, 0)
        inertia = float(weights @ squared_distances)
        if not remaining or previous - inertia <= tolerance * inertia:
            break
        previous = inertia
        sums = Groups.from_labels(labels, len(centers)).sum(moments)
        empty = sums[:, -1] == 0
        centers = (sums[:, :-1] / (sums[:, -1] + empty)[:, None]).astype(points.dtype)
        if empty.any():
            costliest = xp.argsort(-weights * squared_distances, kind="stable")
            centers[empty] = points[costliest[: int(empty.sum())]]
    return KMeans(centers, labels, inertia)


def find_nearest_centers(points: Floats, centers: Floats) -> Ints:
    """Return the int32 index of each point's nearest center, up to the rounding of a GEMM."""
    return _assign_points(points, centers)[0]


def _assign_points(points: Floats, centers: Floats) -> tuple[Ints, Floats]:
    """Return the nearest center c of each point x, and |x|² - |x - c|²."""
    xp, doubled, offsets = get_namespace(points), 2 * centers.T, compute_squared_norms(centers)
    labels, best = xp.empty(len(points), xp.int32), xp.empty(len(points), points.dtype)

    def assign_block(rows: slice) -> None:
        scores = points[rows] @ doubled
        scores -= offsets
        labels[rows] = columns = scores.argmax(axis=1)
        best[rows] = scores[xp.arange(len(scores)), columns]

    row_bytes = 8 * len(centers) + 4 * points.shape[1]
    list(map_row_blocks(get_device(points), assign_block, len(points), row_bytes))
    return labels, best
