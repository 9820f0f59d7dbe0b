"""The local moving step of the Louvain method (Blondel et al., 2008), for all nodes in parallel.

A node gains slope · (its edge weight into a community) - penalty · (its mass) + offset there. For
modularity, all communities have the slope 1 and the offset 0.
"""

from typing import Any

import numpy as np

from eigencut.kernels.backend import Floats, Ints, get_namespace, launch_kernel
from eigencut.kernels.csr import compute_mean_row_length
from eigencut.kernels.hashing import hash_int
from eigencut.kernels.jit import compiled, get_grid_stride, get_thread_index

xp: Any = np


@compiled
def _move_to_best_community(
    lo: int, hi: int, indptr: Ints, indices: Ints, weights: Floats, fractions: Floats,
    mass: Floats, penalties: Floats, slopes: Floats, offsets: Floats, sweep: int, labels: Ints,
    keys: Ints, sums: Floats, new_labels: Ints,
) -> None:  # fmt: skip
    stride = xp.uint64(len(slopes) > 1)
    for node in range(lo + get_thread_index(), hi, get_grid_stride()):
        source = labels[node]
        new_labels[node] = source
        # Half of the nodes move in a sweep, or two neighbors could exchange labels indefinitely.
        if mass[node] == 0 or ((hash_int(node) >> (sweep // 2)) + sweep) % 2 == 0:
            continue
        # Without branches, this loop fetches many labels concurrently.
        first, end = indptr[node], indptr[node + 1]
        internal_weight, degree = 0.0, 0.0
        for edge in range(first, end):
            weight = weights[xp.uint64(edge)]
            internal_weight += weight * (labels[xp.uint32(indices[xp.uint64(edge)])] == source)
            degree += weight
        max_gain = slopes[xp.uint64(source) * stride] * internal_weight
        max_gain += offsets[xp.uint64(source) * stride]
        max_gain -= mass[node] * (penalties[source] - fractions[node])
        if max_gain > degree - internal_weight:
            continue
        # An open-addressed hash table, whose keys are labels plus one. One thread uses the same
        # slots for all its nodes, so that they stay in the cache.
        size = 3 * end // 2 - 3 * first // 2
        start = 3 * indptr[lo if get_grid_stride() == 1 else node] // 2
        for edge in range(first, end):
            key = xp.int64(labels[xp.uint32(indices[xp.uint64(edge)])]) + 1
            offset = (key * 0x4F1BBCDD & 0x7FFFFFFF) * size >> 31
            while keys[xp.uint64(start + offset)] * (keys[xp.uint64(start + offset)] - key) != 0:
                offset = offset + 1 if offset + 1 < size else xp.int64(0)
            keys[xp.uint64(start + offset)] = key
            sums[xp.uint64(start + offset)] += weights[xp.uint64(edge)]
        for entry in range(start, start + size):
            slot = xp.uint64(entry)
            label = xp.int64(keys[slot]) - 1
            target = xp.uint64(max(label, xp.int64(0)))
            gain = slopes[target * stride] * sums[slot] + offsets[target * stride]
            gain -= mass[node] * penalties[target]
            if (gain > max_gain) & (label >= 0) & (label != source):
                max_gain = gain
                new_labels[node] = label
            keys[slot] = 0
            sums[slot] = 0


def allocate_table(weights: Floats) -> tuple[Ints, Floats]:
    """Return the workspace of `move_to_best_community`. Every call leaves it zero."""
    xp, n_slots = get_namespace(weights), 3 * len(weights) // 2  # A full table probes slowly.
    return xp.zeros(n_slots, xp.int32), xp.zeros(n_slots, weights.dtype)


def move_to_best_community(
    rows: tuple[Ints, Ints, Floats],
    fractions: Floats,
    mass: Floats,
    terms: tuple[Floats, Floats, Floats],
    sweep: int,
    labels: Ints,
    table: tuple[Ints, Floats],
) -> Ints:
    """Return `labels` after half of the nodes have moved to the community where they gain most.

    `terms` has each community's non-negative penalty, its slope of at most 1 and its offset of at
    most 0. One slope and one offset stand for all. `fractions` is each node's part of the penalty
    of its own community. A node whose `mass` is 0 stays. `table` is from `allocate_table`.
    """
    new_labels = get_namespace(labels).empty_like(labels)
    state = fractions, mass, *terms, sweep, labels, *table, new_labels
    steps = 2 * compute_mean_row_length(rows[0], rows[2])
    launch_kernel(_move_to_best_community, len(labels), *rows, *state, steps=steps)
    return new_labels
