"""Turn a table of directed neighbors into the CSR rows of an undirected graph."""

from typing import Any

import numpy as np

from eigencut.kernels.backend import (
    Bools,
    Floats,
    Ints,
    concatenate_blocks,
    fill_row_blocks,
    get_device,
    get_namespace,
    launch_kernel,
    map_row_blocks,
)
from eigencut.kernels.groups import build_indptr
from eigencut.kernels.jit import (
    compiled,
    get_grid_stride,
    get_thread_index,
    inlined,
    overridden_on_cpu,
    vectorized,
)

xp = np


@overridden_on_cpu("eigencut.kernels.simd_lookup:find_weight")
@inlined
def find_weight(neighbors: Ints, weights: Floats, row: Any, node: Any) -> Any:
    """Return the float32 weight of `node`, which `row` lists at most once, or else 0."""
    total = xp.float32(0)
    for slot in range(neighbors.shape[1]):
        weight = weights[row, slot]
        total += weight if xp.uint32(neighbors[row, slot]) == node else xp.float32(0)
    return total


@vectorized
def _combine_directions(
    lo: int,
    hi: int,
    neighbors: Ints,
    weights: Floats,
    max_coefficient: float,
    min_coefficient: float,
    combined: Floats,
    is_one_way: Bools,
    counts: Ints,
) -> None:
    for row in range(lo + get_thread_index(), hi, get_grid_stride()):
        node = xp.uint32(row)
        count = 0
        for slot in range(neighbors.shape[1]):
            other = xp.uint32(neighbors[node, slot])
            reverse = find_weight(neighbors, weights, other, node)
            forward = weights[node, slot]
            larger = forward if forward > reverse else reverse  # `min` and `max` also test for NaN.
            smaller = forward if forward < reverse else reverse
            weight = max_coefficient * larger + min_coefficient * smaller
            kept = (forward > 0) & (other != node) & (weight > 1e-37)
            combined[node, slot] = weight * kept
            is_one_way[node, slot] = kept & (reverse == 0)
            count += kept
        counts[node] = count


@compiled
def _fill_rows(
    lo: int,
    hi: int,
    neighbors: Ints,
    combined: Floats,
    incoming_indptr: Ints,
    incoming: Ints,
    indptr: Ints,
    indices: Ints,
    weights: Floats,
) -> None:
    n_neighbors = neighbors.shape[1]
    for row in range(lo + get_thread_index(), hi, get_grid_stride()):
        node = xp.uint32(row)
        edge = indptr[node]
        for slot in range(n_neighbors):
            if combined[node, slot] > 0:
                indices[xp.uint64(edge)] = neighbors[node, slot]
                weights[xp.uint64(edge)] = combined[node, slot]
                edge += 1
        for position in range(incoming_indptr[node], incoming_indptr[node + xp.uint32(1)]):
            entry = incoming[xp.uint32(position)]
            source = xp.uint64(entry) // xp.uint64(n_neighbors)
            indices[xp.uint64(edge)] = source
            weights[xp.uint64(edge)] = combined[source, xp.uint64(entry) % xp.uint64(n_neighbors)]
            edge += 1


def _group_one_way_entries(neighbors: Ints, is_one_way: Bools) -> tuple[Ints, Ints]:
    """Return `(indptr, indices)`: the flat indices at which `is_one_way` is set, by neighbor."""
    device, (n_nodes, n_neighbors) = get_device(neighbors), neighbors.shape
    dtype = np.int32 if neighbors.size < 2**31 else np.int64

    def list_block(rows: slice) -> Ints:
        return (device.xp.flatnonzero(is_one_way[rows]) + rows.start * n_neighbors).astype(dtype)

    def take_values(values: Ints, indices: Ints) -> Ints:
        result = device.xp.empty(len(indices), values.dtype)
        return fill_row_blocks(result, lambda rows: values.take(indices[rows]), 16)

    entries = concatenate_blocks(list(map_row_blocks(device, list_block, n_nodes, 8 * n_neighbors)))
    indptr, order = device.group_by(take_values(neighbors.ravel(), entries), n_nodes)
    return indptr, take_values(entries, order)


def build_symmetric_csr(
    neighbors: Ints, weights: Floats | Bools, max_coefficient: float, min_coefficient: float
) -> tuple[Ints, Ints, Floats]:
    """Return CSR arrays whose weights combine the maximum and minimum of both directions."""
    xp = get_namespace(neighbors)
    neighbors = xp.ascontiguousarray(neighbors, dtype=xp.int32)
    weights = xp.ascontiguousarray(weights, dtype=xp.float32)
    n_nodes, n_neighbors = neighbors.shape
    combined, is_one_way = xp.empty_like(weights), xp.empty(neighbors.shape, bool)
    counts = xp.empty(n_nodes, xp.int32)
    outputs = combined, is_one_way, counts
    launch_kernel(
        _combine_directions,
        n_nodes,
        neighbors,
        weights,
        max_coefficient,
        min_coefficient,
        *outputs,
        steps=64,
    )
    incoming_indptr, incoming = _group_one_way_entries(neighbors, is_one_way)
    del outputs, is_one_way  # Filling the rows is the peak of memory.
    indptr = build_indptr(counts + incoming_indptr[1:] - incoming_indptr[:-1])
    n_entries = int(indptr[-1])
    rows = indptr, xp.empty(n_entries, xp.int32), xp.empty(n_entries, xp.float32)
    inputs = neighbors, combined, incoming_indptr, incoming
    launch_kernel(_fill_rows, n_nodes, *inputs, *rows, steps=2 * n_neighbors)
    return rows
