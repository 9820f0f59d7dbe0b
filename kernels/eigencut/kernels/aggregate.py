"""Aggregate the nodes of a graph by joining each to its strongest neighbor."""

from typing import Any

import numpy as np

from eigencut.kernels.backend import Floats, Ints, fill_row_blocks, get_namespace, launch_kernel
from eigencut.kernels.csr import compute_mean_row_length
from eigencut.kernels.hashing import hash_int
from eigencut.kernels.jit import compiled, get_grid_stride, get_thread_index

xp: Any = np

_MAX_CHAIN = 6  # Longer chains are split, or a smooth gradient would be one aggregate.
# Scores vary by up to 25%. With equal weights, all would otherwise join the nodes of least mass.
_JITTER = 0.25 / 2**31


@compiled
def _find_strongest_neighbors(
    lo: int,
    hi: int,
    indptr: Ints,
    indices: Ints,
    weights: Floats,
    inverse_mass: Floats,
    strongest: Ints,
    strengths: Floats,
) -> None:
    # Both ends give an edge the same score, and no two edges of a node the same jitter, so
    # every cycle of strongest neighbors has length 2.
    for node in range(lo + get_thread_index(), hi, get_grid_stride()):
        best_score, best_neighbor, node_inverse_mass = 0.0, node, inverse_mass[node]
        for edge in range(indptr[node], indptr[node + 1]):
            neighbor = xp.int64(indices[xp.uint64(edge)])
            score = weights[xp.uint64(edge)] * (
                node_inverse_mass + inverse_mass[xp.uint64(neighbor)]
            )
            score *= 1 + _JITTER * hash_int(node ^ neighbor)
            best_neighbor += (neighbor - best_neighbor) * xp.int64(score > best_score)
            best_score = score if score > best_score else best_score
        strongest[node] = best_neighbor
        strengths[node] = best_score


def find_strongest_neighbors(
    indptr: Ints, indices: Ints, weights: Floats, mass: Floats
) -> tuple[Ints, Floats]:
    """Return each node's strongest neighbor (itself if it has none), and the connection strength.

    The strength is w_ij (1/mass_i + 1/mass_j), the normalized cut between the two.
    """
    xp = get_namespace(mass)
    strongest, strengths = xp.empty(len(mass), xp.int32), xp.empty(len(mass))
    inverse_mass = fill_row_blocks(
        xp.empty(len(mass)), lambda rows: 1 / xp.maximum(mass[rows], 1e-300), 32
    )
    steps = 2 * compute_mean_row_length(indptr, weights)
    launch_kernel(
        _find_strongest_neighbors,
        len(mass),
        indptr,
        indices,
        weights,
        inverse_mass,
        strongest,
        strengths,
        steps=steps,
    )
    return strongest, strengths


@compiled
def _assign_parents(lo: int, hi: int, strongest: Ints, parents: Ints, is_root: Ints) -> None:
    for node in range(lo + get_thread_index(), hi, get_grid_stride()):
        parent = strongest[node]
        if strongest[parent] == node:
            parent = min(parent, node)
        elif hash_int(node) % 4 == 0:
            ancestor = parent
            for _ in range(_MAX_CHAIN):
                ancestor = strongest[ancestor]
            if strongest[strongest[ancestor]] != ancestor:
                parent = node
        parents[node] = parent
        is_root[node] = parent == node


@compiled
def _label_by_roots(lo: int, hi: int, parents: Ints, cumulative_roots: Ints, labels: Ints) -> None:
    for node in range(lo + get_thread_index(), hi, get_grid_stride()):
        root = parents[parents[node]]
        while parents[root] != root:
            root = parents[root]
        labels[node] = cumulative_roots[root] - 1


def label_aggregates(strongest: Ints) -> tuple[Ints, int]:
    """Return the aggregate of each node, given its strongest neighbor, and their number."""
    xp = get_namespace(strongest)
    parents, is_root, labels = (xp.empty_like(strongest) for _ in range(3))
    launch_kernel(_assign_parents, len(strongest), strongest, parents, is_root)
    cumulative_roots = xp.cumsum(is_root, dtype=xp.int32, out=is_root)
    launch_kernel(_label_by_roots, len(strongest), parents, cumulative_roots, labels)
    return labels, int(cumulative_roots[-1])
