"""Interpolate labels and values from nodes to rows."""

from eigencut.kernels.backend import Floats, Ints, get_namespace, launch_kernel
from eigencut.kernels.jit import compiled, get_grid_stride, get_thread_index


@compiled
def _vote_labels(
    lo: int,
    hi: int,
    nodes: Ints,
    weights: Floats,
    labels: Ints,
    majority_labels: Ints,
    fractions: Floats,
) -> None:
    for row in range(lo + get_thread_index(), hi, get_grid_stride()):
        best = -1.0
        for slot in range(nodes.shape[1]):
            label = labels[nodes[row, slot]]
            if slot > 0 and label == majority_labels[row]:
                continue
            votes = 0.0
            for other in range(slot, nodes.shape[1]):
                votes += weights[row, other] * (labels[nodes[row, other]] == label)
            if votes > best:
                best = votes
                majority_labels[row] = label
            if best > 0.5:
                break
        fractions[row] = best


def vote_labels(nodes: Ints, weights: Floats, labels: Ints) -> tuple[Ints, Floats]:
    """Return the label with the most weight in each row, and that weight. Rows sum to 1."""
    xp = get_namespace(nodes)
    majority_labels, fractions = xp.empty(len(nodes), xp.int32), xp.empty(len(nodes), xp.float32)
    launch_kernel(
        _vote_labels,
        len(nodes),
        nodes,
        weights,
        labels,
        majority_labels,
        fractions,
        steps=2 * nodes.shape[1],
    )
    return majority_labels, fractions


@compiled
def _average_values(
    lo: int, hi: int, nodes: Ints, weights: Floats, values: Floats, means: Floats
) -> None:
    for row in range(lo + get_thread_index(), hi, get_grid_stride()):
        for slot in range(nodes.shape[1]):
            for column in range(values.shape[1]):
                means[row, column] += weights[row, slot] * values[nodes[row, slot], column]


def average_values(nodes: Ints, weights: Floats, values: Floats) -> Floats:
    """Return each row's weighted sum of the (n_nodes, n_columns) `values` of its nodes."""
    xp = get_namespace(nodes)
    values = xp.ascontiguousarray(values, dtype=xp.float64)
    means = xp.zeros((len(nodes), values.shape[1]))
    launch_kernel(
        _average_values,
        len(nodes),
        nodes,
        weights,
        values,
        means,
        steps=nodes.shape[1] * values.shape[1],
    )
    return means
