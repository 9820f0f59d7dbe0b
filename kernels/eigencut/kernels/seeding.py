"""Greedy k-means++ within a small pool of rows, as one launch for many centers."""

import numpy as np

from eigencut.kernels.backend import Floats, Ints, get_namespace, launch_kernel
from eigencut.kernels.jit import vectorized
from eigencut.kernels.warps import (
    get_lane_index,
    get_warp_count,
    get_warp_index,
    get_warp_size,
    sum_over_warp,
    sync_warp,
)

xp = np


@vectorized
def _select_seeds(
    lo: int,
    hi: int,
    squared_distances: Floats,
    rows: Ints,
    weights: Floats,
    min_distances: Floats,
    draws: Floats,
    cumulative: Floats,
    seeds: Ints,
) -> None:
    size = len(rows)
    for _ in range(lo + get_warp_index(), hi, get_warp_count()):
        for step in range(len(seeds)):
            total = 0.0
            for slot in range(size if get_lane_index() == 0 else 0):  # A prefix sum is serial.
                total += weights[slot] * max(min_distances[slot], xp.float32(0))
                cumulative[slot] = total
            sync_warp()
            total = sum_over_warp(total)
            best = xp.int64(0)
            best_cost = xp.float32(xp.inf)
            for trial in range(draws.shape[1]):
                first = xp.int64(0)
                target = draws[step, trial] * total
                for slot in range(get_lane_index(), size - 1, get_warp_size()):
                    first += xp.int64(cumulative[slot] <= target)
                first = sum_over_warp(first)
                cost = xp.float32(0)
                for slot in range(get_lane_index(), size, get_warp_size()):
                    cost += weights[slot] * min(min_distances[slot], squared_distances[first, slot])
                cost = sum_over_warp(cost)
                if cost < best_cost and min_distances[first] >= 0:
                    best = first
                    best_cost = cost
            while (
                min_distances[best] < 0 and best < size - 1
            ):  # Only repeated rows were left to draw.
                best += 1
            row = rows[best]
            seeds[step] = row
            sync_warp()
            for slot in range(get_lane_index(), size, get_warp_size()):
                distance = min(min_distances[slot], squared_distances[best, slot])
                min_distances[slot] = xp.float32(-1e-30) if rows[slot] == row else distance
            sync_warp()


def select_seeds(
    pool: Floats, rows: Ints, weights: Floats, min_distances: Floats, draws: Floats
) -> Ints:
    """Return one of `rows`, whose coordinates are `pool`, for each row of `draws`.

    Each uniform number in `draws` proposes a row in proportion to its weight times its squared
    distance to the nearest center, initially `min_distances` (squared). The best proposal is kept.
    """
    xp = get_namespace(pool)
    squared_distances = pool @ (-2 * pool).T
    norms = squared_distances.diagonal() / -2
    squared_distances += norms
    squared_distances += norms[:, None]
    squared_distances = xp.abs(squared_distances, out=squared_distances).astype(
        xp.float32, copy=False
    )
    seeds = xp.empty(len(draws), xp.int32)
    state = weights.astype(xp.float32), min_distances.astype(xp.float32), draws, xp.empty(len(rows))
    launch_kernel(_select_seeds, 1, squared_distances, rows.astype(xp.int32), *state, seeds)
    return seeds
