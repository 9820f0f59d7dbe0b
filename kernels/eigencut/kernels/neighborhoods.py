"""Measures of an edge that depend on the neighborhoods of its two ends."""

from eigencut.kernels.backend import Bools, Floats, Ints, get_namespace, launch_kernel
from eigencut.kernels.csr import compute_mean_row_length
from eigencut.kernels.jit import compiled, get_grid_stride, get_thread_index


@compiled
def _compute_jaccard_indices(
    lo: int, hi: int, sources: Ints, targets: Ints, sets: Ints, similarities: Floats
) -> None:
    for edge in range(lo + get_thread_index(), hi, get_grid_stride()):
        source = sources[edge]
        target = targets[edge]
        n_common = 0
        n_total = 0
        for slot in range(sets.shape[1]):
            element = sets[source, slot]
            n_total += sets[target, slot] >= 0
            if element >= 0:
                n_total += 1
                for other in range(sets.shape[1]):
                    n_common += sets[target, other] == element
        similarities[edge] = n_common / (n_total - n_common)


def compute_jaccard_indices(sources: Ints, targets: Ints, sets: Ints) -> Floats:
    """Return |A ∩ B| / |A ∪ B| for pairs of rows of `sets`, in which -1 is padding."""
    similarities = get_namespace(sets).empty(len(sources))
    launch_kernel(
        _compute_jaccard_indices,
        len(sources),
        sources,
        targets,
        sets,
        similarities,
        steps=sets.shape[1] ** 2 // 4,
    )
    return similarities


@compiled
def _find_target_index(targets: Ints, first: int, end: int, node: int, n_nodes: int) -> int:
    """Return where `node` is among the ascending `targets[first:end]`, or -1."""
    # Targets are distinct, so in a row that lacks few nodes only a few positions are possible.
    low = max(first, end - n_nodes + node)
    high = min(end - 1, first + node)
    while low < high:
        middle = (low + high) // 2
        if targets[middle] < node:
            low = middle + 1
        else:
            high = middle
    if low == high and targets[low] == node:
        return low
    return -1


@compiled
def _relax_paths(
    lo: int,
    hi: int,
    indptr: Ints,
    indices: Ints,
    edge_lengths: Floats,
    target_indptr: Ints,
    targets: Ints,
    visit_order: Ints,
    is_updated: Bools,
    lengths: Floats,
) -> None:
    # Bellman-Ford needs no heap. Visiting near targets first, it converges in a few sweeps.
    n_nodes = len(indptr) - 1
    for source in range(lo + get_thread_index(), hi, get_grid_stride()):
        first = target_indptr[source]
        end = target_indptr[source + 1]
        n_changes = 1
        while n_changes > 0:
            n_changes = 0
            for visit in range(first - 1, end):
                node = source
                node_distance = 0.0
                if visit >= first:
                    position = visit_order[visit]
                    if not is_updated[position]:
                        continue
                    is_updated[position] = False
                    node = targets[position]
                    node_distance = lengths[position]
                for edge in range(indptr[node], indptr[node + 1]):
                    reached = _find_target_index(targets, first, end, indices[edge], n_nodes)
                    if reached >= 0 and node_distance + edge_lengths[edge] < lengths[reached]:
                        lengths[reached] = node_distance + edge_lengths[edge]
                        is_updated[reached] = True
                        n_changes += 1


def compute_path_lengths(
    rows: tuple[Ints, Ints, Floats], target_indptr: Ints, targets: Ints
) -> Floats:
    """Return the length of the shortest path from each node to each of its targets, or infinity.

    `rows` is a graph whose weights are lengths. Node i has the distinct targets
    `targets[target_indptr[i]:target_indptr[i + 1]]`, best given nearest first.
    Its paths pass only through those.
    """
    xp, n_nodes = get_namespace(targets), len(target_indptr) - 1
    sources = xp.searchsorted(target_indptr, xp.arange(len(targets)), side="right")
    order = xp.argsort(sources * n_nodes + targets)
    visit_order = xp.empty_like(order)
    visit_order[order] = xp.arange(len(order))
    is_updated, lengths = xp.zeros(len(order), bool), xp.full(len(order), xp.inf)
    steps = (
        8
        * compute_mean_row_length(target_indptr, targets)
        * compute_mean_row_length(rows[0], rows[2])
    )
    arrays = target_indptr, targets[order], visit_order, is_updated, lengths
    launch_kernel(_relax_paths, n_nodes, *rows, *arrays, steps=steps)
    return lengths[visit_order]
