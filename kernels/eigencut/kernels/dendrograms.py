"""Sequential passes over binary forests, on the host.

Leaves are numbered first. Row i of `children` holds the two children of node n_leaves + i, so
each node follows its children.
"""

from eigencut.kernels.jit import Bools, Floats, Ints, compiled


@compiled
def _find_root(parents: Ints, node: int) -> int:
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


@compiled
def link_sorted_edges(ends: Ints, parents: Ints, children: Ints, merge_edges: Ints) -> int:
    """Run Kruskal's algorithm on the rows of `ends`, in order, and return the merge count.

    `parents` is the identity on all 2 n_leaves - 1 nodes. `merge_edges` receives the row of `ends`
    that causes each merge.
    """
    n_leaves, n_merges = len(parents) - len(children), 0
    for edge in range(len(ends)):
        a, b = _find_root(parents, ends[edge, 0]), _find_root(parents, ends[edge, 1])
        if a != b:
            children[n_merges, 0], children[n_merges, 1], merge_edges[n_merges] = a, b, edge
            parents[a] = parents[b] = n_leaves + n_merges
            n_merges += 1
    return n_merges


@compiled
def accumulate_sums(children: Ints, values: Floats) -> None:
    """Add to the value of each node those of all its descendants."""
    for merge in range(len(children)):
        node = len(values) - len(children) + merge
        values[node] += values[children[merge, 0]] + values[children[merge, 1]]


@compiled
def accumulate_maxima(children: Ints, values: Floats) -> None:
    """Replace the value of each node by the maximum over its subtree."""
    for merge in range(len(children)):
        node = len(values) - len(children) + merge
        values[node] = max(values[node], values[children[merge, 0]], values[children[merge, 1]])


@compiled
def propagate_labels(children: Ints, labels: Ints) -> None:
    """Give each node the label of its highest ancestor whose label is not negative."""
    for merge in range(len(children) - 1, -1, -1):
        label = labels[len(labels) - len(children) + merge]
        if label >= 0:
            labels[children[merge, 0]] = labels[children[merge, 1]] = label


@compiled
def find_gap_splits(
    children: Ints,
    counts: Floats,
    is_separated: Bools,
    min_coverage: float,
    covered: Floats,
    is_split: Bools,
) -> None:
    """Mark the nodes whose subtree holds several separated cores that cover most of the node.

    `covered` starts as zeros, and receives the count of the points in each node's cores.
    `is_separated` is cleared on the nodes that are no core.
    """
    for merge in range(len(children)):
        node = len(counts) - len(children) + merge
        a, b = children[merge, 0], children[merge, 1]
        count_a = covered[a] if is_split[a] else counts[a] * is_separated[a]
        count_b = covered[b] if is_split[b] else counts[b] * is_separated[b]
        if count_a > 0 and count_b > 0:
            covered[node] = count_a + count_b
        else:
            covered[node] = covered[a] + covered[b]
            is_separated[a] = is_separated[b] = False
        is_split[node] = covered[node] >= min_coverage * counts[node]


@compiled
def find_supported_splits(
    children: Ints, support: Floats, required: Floats, quality: Floats, sufficient: Floats,
    is_split: Bools,
) -> None:  # fmt: skip
    """Mark each node whose best descendants have the `required` support and a higher `quality`.

    With `sufficient` support, the quality is not compared. `support` and `quality` are replaced
    by their sums over those descendants.
    """
    for merge in range(len(children)):
        node = len(support) - len(children) + merge
        a, b = children[merge, 0], children[merge, 1]
        split_support, split_quality = support[a] + support[b], quality[a] + quality[b]
        is_split[node] = split_support > required[node] and (
            split_quality > quality[node] or split_support > sufficient[node]
        )
        if is_split[node]:
            support[node], quality[node] = split_support, max(split_quality, quality[node])
        support[node] = max(support[node], split_support)
