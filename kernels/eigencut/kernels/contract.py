"""Contract groups of nodes, adding up the edges between each pair of groups."""

from functools import partial
from typing import Any

import numpy as np

from eigencut.kernels.backend import (
    CPU,
    Floats,
    Ints,
    concatenate_blocks,
    get_device,
    get_namespace,
    launch_kernel,
    map_row_blocks,
)
from eigencut.kernels.csr import compute_mean_row_length
from eigencut.kernels.groups import Groups, build_indptr
from eigencut.kernels.host_contract import contract_on_host
from eigencut.kernels.jit import compiled, get_grid_stride, get_thread_index

xp: Any = np

_BYTES_PER_SLOT = 16  # of a group's hash table


@compiled
def _size_tables(
    lo: int,
    hi: int,
    indptr: Ints,
    group_indptr: Ints,
    group_indices: Ints,
    n_labels: int,
    sizes: Ints,
) -> None:
    for group in range(lo + get_thread_index(), hi, get_grid_stride()):
        n_edges = xp.int64(0)
        for position in range(group_indptr[group], group_indptr[group + 1]):
            node = xp.uint32(group_indices[xp.uint32(position)])
            n_edges += indptr[node + xp.uint32(1)] - indptr[node]
        sizes[group] = min(n_edges + n_edges // 2, 2 * n_labels) + 1  # A full table probes slowly.


@compiled
def _accumulate_edges(
    lo: int, hi: int, indptr: Ints, indices: Ints, weights: Floats,
    labels: Ints, group_indptr: Ints, group_indices: Ints,
    table_indptr: Ints, targets: Ints, sums: Floats, used_slots: Ints, counts: Ints,
) -> None:  # fmt: skip
    # Each group owns an open-addressed hash table. A key is stored plus two, so that zero marks a
    # free slot. Internal edges get slots too, which saves a branch, but are not listed.
    for group in range(lo + get_thread_index(), hi, get_grid_stride()):
        first = table_indptr[group]
        size = table_indptr[group + 1] - first
        count = xp.int64(0)
        for position in range(group_indptr[group], group_indptr[group + 1]):
            node = xp.uint32(group_indices[xp.uint32(position)])
            source = xp.int64(labels[node]) + 2
            for edge in range(indptr[node], indptr[node + xp.uint32(1)]):
                target = xp.int64(labels[xp.uint32(indices[xp.uint64(edge)])]) + 2
                offset = (target * 0x4F1BBCDD & 0x7FFFFFFF) * size >> 31
                stored = xp.int64(targets[xp.uint64(first + offset)])
                while stored * (stored - target) != 0:
                    offset = offset + 1 if offset + 1 < size else xp.int64(0)
                    stored = xp.int64(targets[xp.uint64(first + offset)])
                targets[xp.uint64(first + offset)] = target
                sums[xp.uint64(first + offset)] += weights[xp.uint64(edge)]
                used_slots[xp.uint64(first + count)] = offset
                count += xp.int64((stored == 0) & (target != source) & (target != 1))
        counts[group] = count


@compiled
def _pack_tables(
    lo: int, hi: int, table_indptr: Ints, targets: Ints, sums: Floats, used_slots: Ints,
    indptr: Ints, indices: Ints, weights: Floats,
) -> None:  # fmt: skip
    for group in range(lo + get_thread_index(), hi, get_grid_stride()):
        first, row = table_indptr[group], indptr[group]
        for entry in range(indptr[group + 1] - row):
            slot = xp.uint64(first + used_slots[xp.uint64(first + entry)])
            indices[xp.uint64(row + entry)] = targets[slot] - 2
            weights[xp.uint64(row + entry)] = sums[slot]


def _contract_block(
    rows: tuple[Ints, Ints, Floats], groups: Groups, block: slice
) -> tuple[Ints, Ints, Floats]:
    """Return the lengths, indices and weights of the rows of these groups."""
    xp, n_groups = get_namespace(groups.labels), block.stop - block.start
    grouping = groups.indptr[block.start : block.stop + 1], groups.indices
    counts = xp.empty(n_groups, xp.int64)
    launch_kernel(_size_tables, n_groups, rows[0], *grouping, len(groups) + 1, counts, steps=4)
    table_indptr = build_indptr(counts)
    n_slots = int(table_indptr[-1])
    # Sums are float64 so that the two directions of an edge round to the same float32.
    # Unlike `zeros`, `full` releases the interpreter lock.
    targets, sums = xp.full(n_slots, 0, xp.int32), xp.full(n_slots, 0.0)
    tables = table_indptr, targets, sums, xp.empty(n_slots, xp.int32)
    steps = len(rows[1]) // len(groups) + 1
    launch_kernel(
        _accumulate_edges, n_groups, *rows, groups.labels, *grouping, *tables, counts, steps=steps
    )
    indptr = build_indptr(counts)
    n_entries = int(indptr[-1])
    entries = xp.empty(n_entries, xp.int32), xp.empty(n_entries, xp.float32)
    launch_kernel(_pack_tables, n_groups, *tables, indptr, *entries)
    return counts, *entries


def contract_csr(
    indptr: Ints, indices: Ints, weights: Floats, groups: Groups
) -> tuple[Ints, Ints, Floats]:
    """Return the CSR arrays of the graph between `groups`. Nodes with label -1 are omitted."""
    device, rows = get_device(weights), (indptr, indices, weights)
    if not len(groups):
        return indptr[:1], indices[:0], weights[:0]
    n_edges = compute_mean_row_length(indptr, weights) * len(groups.indices) // len(groups)
    if device is CPU:
        return contract_on_host(rows, groups, n_edges)
    row_bytes = _BYTES_PER_SLOT * min(3 * n_edges // 2, 2 * len(groups))
    blocks = map_row_blocks(device, partial(_contract_block, rows, groups), len(groups), row_bytes)
    counts, indices, weights = map(concatenate_blocks, zip(*blocks, strict=True))
    return build_indptr(counts), indices, weights


@compiled
def _find_strongest_edges(
    lo: int, hi: int, indptr: Ints, indices: Ints, weights: Floats,
    labels: Ints, group_indptr: Ints, members: Ints, pairs: Ints, edges: Ints,
) -> None:  # fmt: skip
    for pair in range(lo + get_thread_index(), hi, get_grid_stride()):
        source, target, max_weight = pairs[pair, 0], pairs[pair, 1], -1.0
        for index in range(group_indptr[source], group_indptr[source + 1]):
            node = members[index]
            for entry in range(indptr[node], indptr[node + 1]):
                edge = xp.uint64(entry)
                if labels[xp.uint32(indices[edge])] == target and weights[edge] > max_weight:
                    max_weight = weights[edge]
                    edges[pair, 0] = node
                    edges[pair, 1] = indices[edge]


def find_strongest_edges(
    indptr: Ints, indices: Ints, weights: Floats, groups: Groups, pairs: Ints
) -> Ints:
    """Return the ends of the strongest edge between each of the (n, 2) adjacent group `pairs`."""
    edges = get_namespace(pairs).zeros(pairs.shape, pairs.dtype)
    grouping = groups.labels, groups.indptr, groups.indices
    steps = 16 * (len(indices) // len(groups) + 1)  # Most reads miss the cache.
    launch_kernel(
        _find_strongest_edges, len(pairs), indptr, indices, weights, *grouping, pairs, edges,
        steps=steps,
    )  # fmt: skip
    return edges
