"""Loops over the boundary between clusters, on graphs of any size."""

from functools import partial
from typing import Any

import numpy as np

from eigencut.kernels.backend import Bools, Floats, Ints, get_namespace, launch_kernel
from eigencut.kernels.csr import compute_mean_row_length
from eigencut.kernels.groups import build_indptr
from eigencut.kernels.hashing import hash_int
from eigencut.kernels.jit import compiled, get_grid_stride, get_thread_index

xp: Any = np

N_HALF_SWEEPS = 6  # of parallel moves on a level, in which each node can move three times


@compiled
def _sum_cut_weights(
    lo: int, hi: int, indptr: Ints, indices: Ints, weights: Floats, labels: Ints, sums: Floats
) -> None:
    for node in range(lo + get_thread_index(), hi, get_grid_stride()):
        label, total = labels[node], 0.0
        for entry in range(indptr[node], indptr[node + 1]):
            edge = xp.uint64(entry)
            total += weights[edge] * (labels[xp.uint32(indices[edge])] != label)
        sums[node] = total


def compute_cut_weights(indptr: Ints, indices: Ints, weights: Floats, labels: Ints) -> Floats:
    """Return, for each node, the float64 weight of its edges into other clusters."""
    sums = get_namespace(labels).empty(len(labels))
    steps = compute_mean_row_length(indptr, weights)
    launch_kernel(
        _sum_cut_weights, len(labels), indptr, indices, weights, labels, sums, steps=steps
    )
    return sums


@compiled
def _copy_internal_entries(
    lo: int, hi: int, indptr: Ints, indices: Ints, weights: Floats, labels: Ints,
    new_indptr: Ints, new_indices: Ints, new_weights: Floats,
) -> None:  # fmt: skip
    """With empty `new_indices`, only count the entries of each row into `new_indptr`."""
    is_counting = len(new_indices) == 0
    for node in range(lo + get_thread_index(), hi, get_grid_stride()):
        position = new_indptr[node]
        for entry in range(indptr[node], indptr[node + 1]):
            is_internal = labels[xp.uint32(indices[entry])] == labels[node]
            if is_internal and not is_counting:
                new_indices[position] = indices[entry]
                new_weights[position] = weights[entry]
            position += is_internal
        if is_counting:
            new_indptr[node] = position


def remove_cut_entries(
    indptr: Ints, indices: Ints, weights: Floats, labels: Ints
) -> tuple[Ints, Ints, Floats]:
    """Return the CSR arrays of the entries whose row and column have the same label."""
    xp, inputs = get_namespace(labels), (indptr, indices, weights, labels)
    launch = partial(
        launch_kernel,
        _copy_internal_entries,
        len(labels),
        *inputs,
        steps=compute_mean_row_length(indptr, weights),
    )
    counts = xp.zeros(len(labels), np.int64)
    launch(counts, indices[:0], weights[:0])
    new_indptr = build_indptr(counts)
    n_entries = int(new_indptr[-1])
    rows = new_indptr, xp.empty(n_entries, indices.dtype), xp.empty(n_entries, weights.dtype)
    if n_entries:
        launch(*rows)
    return rows


@compiled
def _move_boundary_nodes(
    lo: int,
    hi: int,
    indptr: Ints,
    indices: Ints,
    weights: Floats,
    movable: Bools,
    iteration: int,
    labels: Ints,
    new_labels: Ints,
) -> None:
    for node in range(lo + get_thread_index(), hi, get_grid_stride()):
        label = labels[node]
        new_labels[node] = label
        # Half the nodes move per iteration, or two neighbors could swap clusters indefinitely.
        if not movable[node] or ((hash_int(node) >> (iteration // 2)) + iteration) % 2 == 0:
            continue
        # Most nodes stay. Without branches, this loop also fetches many labels concurrently.
        internal_weight, degree = 0.0, 0.0
        for entry in range(indptr[node], indptr[node + 1]):
            edge = xp.uint64(entry)
            internal_weight += weights[edge] * (labels[xp.uint32(indices[edge])] == label)
            degree += weights[edge]
        if 2 * internal_weight > degree:
            continue
        # A weighted majority vote (Boyer-Moore) finds the candidate without a table per node.
        candidate, margin = label, 0.0
        for entry in range(indptr[node], indptr[node + 1]):
            edge = xp.uint64(entry)
            neighbor_label = labels[xp.uint32(indices[edge])]
            if neighbor_label != label:
                margin += weights[edge] if neighbor_label == candidate else -weights[edge]
                if margin < 0:
                    candidate, margin = neighbor_label, -margin
        candidate_weight = 0.0
        for entry in range(indptr[node], indptr[node + 1]):
            edge = xp.uint64(entry)
            candidate_weight += weights[edge] * (labels[xp.uint32(indices[edge])] == candidate)
        if candidate_weight > internal_weight:
            new_labels[node] = candidate


def move_boundary_nodes(
    indptr: Ints, indices: Ints, weights: Floats, movable: Bools, iteration: int, labels: Ints
) -> Ints:
    """Return `labels` after half the `movable` nodes have joined their most connected cluster."""
    new_labels = get_namespace(labels).empty_like(labels)
    launch_kernel(
        _move_boundary_nodes,
        len(labels),
        indptr,
        indices,
        weights,
        movable,
        iteration,
        labels,
        new_labels,
        steps=8,
    )
    return new_labels
