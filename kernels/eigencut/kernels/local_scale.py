"""Edge weights that adapt to the spacing of the points at both ends."""

import math
from typing import Any

import numpy as np

from eigencut.kernels.backend import (
    Floats,
    Ints,
    get_device,
    get_namespace,
    launch_kernel,
    map_row_blocks,
)
from eigencut.kernels.jit import compiled, get_grid_stride, get_thread_index

xp: Any = np

_MAX_EXPONENT = 25.0  # Weights stay above exp(-this), so that no outlier loses its edges.
# An edge into a much denser region keeps exp(-this) of the weight under its source's scale.
# Otherwise scattered outliers would be connected only to each other, and form a cluster.
_MAX_ASYMMETRY = 2.5
_TIE_RATIO = 0.9999  # Distances within this ratio have equal rank, so grids stay isotropic.
_INVERSE_SCALE, _COST = 0, 1  # Columns of `node_table`.


@compiled
def _compute_log_weights(
    lo: int,
    hi: int,
    neighbors: Ints,
    distances: Floats,
    node_table: Floats,
    rank_costs: Floats,
    log_weights: Floats,
) -> None:
    for row in range(lo + get_thread_index(), hi, get_grid_stride()):
        node, rank = xp.uint64(row), xp.uint64(0)
        inverse_scale, cost = node_table[node, _INVERSE_SCALE], node_table[node, _COST]
        tied_distance = distances[node, 0]
        for slot in range(neighbors.shape[1]):
            neighbor, distance = xp.uint32(neighbors[node, slot]), distances[node, slot]
            if tied_distance < _TIE_RATIO * distance:
                rank, tied_distance = xp.uint64(slot), distance
            source_scaled = distance * inverse_scale
            exponent = xp.float64(source_scaled * (distance * node_table[neighbor, _INVERSE_SCALE]))
            # `min` and `max` also test for NaN.
            limit = source_scaled * source_scaled + _MAX_ASYMMETRY
            limit = limit if limit < _MAX_EXPONENT else _MAX_EXPONENT
            exponent = limit if limit < exponent else exponent
            other_cost = node_table[neighbor, _COST]
            max_cost = other_cost if other_cost > cost else cost
            log_weights[node, slot] = -exponent - max_cost - rank_costs[rank]


def compute_scaled_weights(
    neighbors: Ints,
    distances: Floats,
    scales: Floats,
    sharpness: float,
    point_costs: Floats,
    rank_costs: Floats,
) -> Floats:
    """Return exp(-sharpness d_ij² / (σ_i σ_j) - the greater cost of i and j - a rank's cost).

    The rank is that of j among the neighbors of i. `scales` σ must be positive.
    """
    xp = get_namespace(distances)
    node_table = xp.empty((len(neighbors), 2), xp.float32)

    def fill_block(rows: slice) -> None:
        node_table[rows, _INVERSE_SCALE], node_table[rows, _COST] = (
            1 / (scales[rows] / math.sqrt(sharpness)),
            point_costs[rows],
        )

    list(map_row_blocks(get_device(distances), fill_block, len(distances), 16))
    log_weights = xp.empty_like(distances)
    launch_kernel(
        _compute_log_weights,
        len(neighbors),
        neighbors,
        distances,
        node_table,
        rank_costs,
        log_weights,
        steps=2 * neighbors.shape[1],
    )

    def exponentiate_block(rows: slice) -> None:
        xp.exp(log_weights[rows], out=log_weights[rows])

    list(
        map_row_blocks(
            get_device(distances), exponentiate_block, len(distances), 4 * distances.shape[1]
        )
    )
    return log_weights
