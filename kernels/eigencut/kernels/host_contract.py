"""The CPU's counterpart of the hash tables in `contract.py`, with the same result.

A CPU has few threads, so each can have a slot for every group (Gustavson, 1978). No loop then
branches on the data.
"""

from functools import partial
from itertools import accumulate, batched

import numpy as np

from eigencut.kernels.arithmetic import ceil_div
from eigencut.kernels.backend import CPU, Floats, Ints
from eigencut.kernels.groups import Groups, build_indptr
from eigencut.kernels.jit import compiled
from eigencut.kernels.threads import get_thread_count

_MIN_BLOCK_EDGES = 2**18
_BLOCKS_PER_THREAD = 4  # that are held in memory until they are copied


@compiled
def _count_entries(indptr: Ints, nodes: Ints) -> int:
    count = 0
    for node in nodes:
        count += indptr[np.uint32(node + 1)] - indptr[np.uint32(node)]
    return count


@compiled
def _contract_groups(
    indptr: Ints, indices: Ints, weights: Floats, labels: Ints, group_indptr: Ints, members: Ints,
    sums: Floats, counts: Ints, targets: Ints, new_weights: Floats,
) -> int:  # fmt: skip
    """Fill the last three arrays, and return the number of entries. A free slot of `sums` is -1."""
    first = np.uint64(0)
    for group in range(len(counts)):
        end = first
        for position in range(group_indptr[group], group_indptr[group + 1]):
            node = np.uint32(members[np.uint32(position)])
            source = labels[node]
            for edge in range(np.uint64(indptr[node]), np.uint64(indptr[node + np.uint32(1)])):
                target = labels[np.uint32(indices[edge])]
                targets[end], new_weights[end] = target, weights[edge]
                end += np.uint64((target != source) & (target >= 0))
        distinct_end = first
        for entry in range(first, end):
            slot = np.uint32(targets[entry])
            total = sums[slot]
            targets[distinct_end] = slot
            distinct_end += np.uint64(total < 0)
            sums[slot] = (total if total > 0 else 0.0) + new_weights[entry]
        for entry in range(first, distinct_end):
            slot = np.uint32(targets[entry])
            new_weights[entry], sums[slot] = sums[slot], -1.0
        counts[group], first = distinct_end - first, distinct_end
    return int(first)


def _contract_block(
    rows: tuple[Ints, Ints, Floats], groups: Groups, block: slice
) -> tuple[Ints, Ints, Floats]:
    """Return the lengths, indices and weights of the rows of these groups."""
    group_indptr = groups.indptr[block.start : block.stop + 1]
    n_entries = _count_entries(rows[0], groups.indices[group_indptr[0] : group_indptr[-1]])
    counts = np.empty(block.stop - block.start, np.int64)
    indices, weights = np.empty(n_entries, np.int32), np.empty(n_entries, np.float32)
    grouping = groups.labels, group_indptr, groups.indices
    sums = np.full(len(groups), -1.0)
    n_entries = _contract_groups(*rows, *grouping, sums, counts, indices, weights)
    return counts, indices[:n_entries], weights[:n_entries]


def contract_on_host(
    rows: tuple[Ints, Ints, Floats], groups: Groups, edges_per_group: int
) -> tuple[Ints, Ints, Floats]:
    """Return the CSR arrays of the graph between `groups`."""
    n_groups = len(groups)
    # Each block fills a slot for every group, so it gets at least as many edges.
    size = ceil_div(max(_MIN_BLOCK_EDGES, n_groups), edges_per_group + 1)
    blocks = [slice(lo, min(lo + size, n_groups)) for lo in range(0, n_groups, size)]
    if len(blocks) == 1:
        counts, indices, weights = _contract_block(rows, groups, blocks[0])
        return build_indptr(counts), indices.copy(), weights.copy()
    # Only written pages take memory, and each block is freed once it is copied.
    capacity, end = min(len(rows[1]), n_groups**2), 0
    indices, weights = np.empty(capacity, np.int32), np.empty(capacity, np.float32)
    counts = np.empty(n_groups, np.int64)

    def copy_block(task: tuple[slice, tuple[Ints, Ints, Floats], int]) -> None:
        block, result, first = task
        entries = slice(first, first + len(result[1]))
        counts[block], indices[entries], weights[entries] = result

    for batch in batched(blocks, _BLOCKS_PER_THREAD * get_thread_count()):
        results = list(CPU.map(partial(_contract_block, rows, groups), batch))
        *offsets, end = accumulate((len(result[1]) for result in results), initial=end)
        list(CPU.map(copy_block, zip(batch, results, offsets, strict=True)))
        del results
    indices.resize(end, refcheck=False)
    weights.resize(end, refcheck=False)
    return build_indptr(counts), indices, weights
