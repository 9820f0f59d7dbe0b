"""Compute the weights between rows and landmarks, and accumulate them per landmark."""

import numpy as np

from eigencut.kernels.backend import Floats, Ints, get_namespace, launch_kernel
from eigencut.kernels.groups import Groups, build_indptr
from eigencut.kernels.jit import compiled, get_grid_stride, get_thread_index

xp = np


@compiled
def _compute_gaussian_weights(
    lo: int, hi: int, distances: Floats, gamma: float, max_exponent: float, fractions: Floats
) -> None:
    for row in range(lo + get_thread_index(), hi, get_grid_stride()):
        nearest = xp.float64(distances[row, 0])
        fractions[row, 0] = 1.0
        total = 1.0
        for slot in range(1, distances.shape[1]):
            distance = xp.float64(distances[row, slot])
            exponent = min(gamma * (distance - nearest) * (distance + nearest), max_exponent)
            fractions[row, slot] = xp.exp(xp.float32(-exponent))
            total += fractions[row, slot]
        for slot in range(distances.shape[1]):
            fractions[row, slot] = fractions[row, slot] / total


def compute_gaussian_weights(distances: Floats, gamma: float, max_exponent: float) -> Floats:
    """Return exp(-gamma · d²) of finite, ascending distances, as float32 fractions of each row.

    No fraction is less than exp(-max_exponent) times the first.
    """
    fractions = get_namespace(distances).empty(distances.shape, np.float32)
    launch_kernel(
        _compute_gaussian_weights,
        len(fractions),
        distances,
        gamma,
        max_exponent,
        fractions,
        steps=8 * fractions.shape[1],
    )
    return fractions


@compiled
def _add_pairs(
    lo: int,
    hi: int,
    nodes: Ints,
    fractions: Floats,
    weights: Floats,
    group_indptr: Ints,
    group_indices: Ints,
    table_indptr: Ints,
    columns: Ints,
    sums: Floats,
    volumes: Floats,
) -> None:
    # Each node owns a hash table of the columns above its own index, so zero marks a free slot.
    n_neighbors = nodes.shape[1]
    for node in range(lo + get_thread_index(), hi, get_grid_stride()):
        first, end = table_indptr[node], table_indptr[node + 1]
        volume = 0.0
        for position in range(group_indptr[node], group_indptr[node + 1]):
            row = xp.uint32(group_indices[position]) // xp.uint32(n_neighbors)
            weight = weights[row] * fractions[row, group_indices[position] - row * n_neighbors]
            volume += weight
            for other in range(n_neighbors):
                column = nodes[row, other]
                if column > node:
                    slot = first + ((xp.int64(column) * 40503 & 0xFFFF) * (end - first) >> 16)
                    while columns[slot] != column and columns[slot] != 0:
                        slot = slot + 1 if slot + 1 < end else first
                    columns[slot] = column
                    sums[slot] += weight * fractions[row, other]
        volumes[node] = volume


def accumulate_landmark_pairs(
    nodes: Ints, fractions: Floats, weights: Floats, n_nodes: int
) -> tuple[Ints, Floats, Floats]:
    """Return the strict upper triangle of Zᵀ · diag(weights) · Z, and Zᵀ · weights, in float64.

    Row i of Z holds `fractions[i]` in the columns `nodes[i]`. The triangle comes as the int64 keys
    row · n_nodes + column, in no particular order, and their values.
    """
    xp, n_neighbors = get_namespace(nodes), nodes.shape[1]
    by_node = Groups.from_labels(nodes.ravel(), n_nodes)
    capacities = xp.minimum(
        by_node.counts.astype(np.int64) * (n_neighbors - 1), n_nodes - xp.arange(n_nodes)
    )
    table_indptr = build_indptr(capacities + capacities // 4)
    n_slots = int(table_indptr[-1])
    columns, sums, volumes = xp.zeros(n_slots, np.int32), xp.zeros(n_slots), xp.empty(n_nodes)
    rows = nodes, fractions, weights, by_node.indptr, by_node.indices
    steps = 4 * n_neighbors * nodes.size // n_nodes + 1
    launch_kernel(_add_pairs, n_nodes, *rows, table_indptr, columns, sums, volumes, steps=steps)
    slots = xp.flatnonzero(columns > 0)
    slot_nodes = xp.searchsorted(table_indptr, slots, side="right") - 1
    return slot_nodes * n_nodes + columns[slots], sums[slots], volumes


@compiled
def _add_rows(
    lo: int, hi: int, values: Floats, labels: Ints, weights: Floats, sums: Floats
) -> None:
    # Each thread sums whole columns, so rows are added in order.
    for row in range(len(labels)):
        label, weight = labels[row], weights[row]
        for column in range(lo + get_thread_index(), hi, get_grid_stride()):
            sums[label, xp.uint64(column)] += weight * values[row, xp.uint64(column)]


def add_rows(values: Floats, labels: Ints, weights: Floats, sums: Floats) -> None:
    """Add each row of `values`, times its weight, to the row of `sums` that its label indexes."""
    launch_kernel(_add_rows, values.shape[1], values, labels, weights, sums, steps=len(labels) // 4)
