"""Search for the labels of highest evidence, by splits, reassignments and merges."""

from collections.abc import Iterator

import numpy as np

from eigencut.kernels.backend import Floats, Ints
from eigencut.partition.agglomerate import Forest
from eigencut.partition.coarse import group_by_labels
from eigencut.partition.mixture.model import Components, Gaussians, Prior, Sample
from eigencut.utils.kmeans import N_REFINEMENT_ITERATIONS
from eigencut.utils.linalg import compute_squared_norms

# For speed: a round costs O(n k) and its merges O(k³). More clusters are left to the graph.
MAX_COMPONENTS = 128


def improve_labels(sample: Sample, labels: Ints) -> Iterator[Ints]:
    """Yield better labels after each round, until splits add no component."""
    labels, count = _merge_to_best(sample, reassign_rows(sample, labels)), 0
    while labels.max() + 1 > count:
        yield labels
        count = labels.max() + 1
        labels = _merge_to_best(sample, reassign_rows(sample, split_components(sample, labels)))
    yield reassign_rows(sample, labels)


def reassign_rows(sample: Sample, labels: Ints) -> Ints:
    """Repeatedly move each row to the component that best predicts it from the other rows.

    In many dimensions a row would otherwise always stay, as it attracts its own mean.
    """
    rows, own_weights = np.arange(len(labels)), sample.weights.clip(max=1)
    for _ in range(N_REFINEMENT_ITERATIONS):
        components = Components.from_labels(sample, labels)
        prior = Prior.from_components(components)
        gaussians = Gaussians.from_components(components, prior)
        costs = gaussians.compute_costs(sample.rows, sample.squared_norms)
        sizes, variances = gaussians.sizes[labels], gaussians.variances[labels]
        exponents = costs[rows, labels] + np.log(sizes) - prior.n_features * np.log(variances) / 2
        # Without the row, its distance to the mean grows by this factor, and so does the variance.
        precisions = sizes + prior.mean_weight
        factors = precisions / (precisions - own_weights)
        widenings = (1 + 1 / (precisions - own_weights)) / (1 + 1 / precisions)
        costs[rows, labels] = (
            exponents * factors**2 / widenings
            + prior.n_features * np.log(variances * widenings) / 2
            - np.log((sizes - own_weights).clip(1e-30))
        )
        previous, labels = labels, group_by_labels(costs.argmin(axis=1)).labels
        if np.array_equal(labels, previous):
            break
    return labels


def split_components(sample: Sample, labels: Ints) -> Ints:
    """Split off the rows over a standard deviation along each component's principal axis.

    They are taken on the side of the longer tail, where a small cluster would be.
    """
    groups, is_in_tail = group_by_labels(labels), np.zeros(len(labels), bool)
    for members in np.split(groups.indices, groups.indptr[1:-1]):
        rows, weights = sample.rows[members], sample.weights[members].astype(sample.rows.dtype)
        rows -= weights @ rows / weights.sum()
        scores = rows @ rows[compute_squared_norms(rows).argmax()]
        for _ in range(N_REFINEMENT_ITERATIONS):
            scores = rows @ ((weights * scores / (np.abs(scores).max() or 1)) @ rows)
        scores /= np.abs(scores).max() or 1
        deviation = np.sqrt(np.average(scores**2, weights=weights))
        is_in_tail[members] = scores * np.copysign(1, weights @ scores**3) > deviation
    return group_by_labels(2 * labels + is_in_tail).labels


def merge_components(sample: Sample, labels: Ints, count: int) -> Ints:
    forest = _agglomerate_components(Components.from_labels(sample, labels))[0]
    return forest.cut_at_count(count)[labels]


def _merge_to_best(sample: Sample, labels: Ints) -> Ints:
    """Return the cut of the merge tree with the highest evidence.

    Two slices of a Gaussian may lose by a merge when all its slices together gain.
    """
    forest, evidences = _agglomerate_components(Components.from_labels(sample, labels))
    return forest.label_leaves(forest.find_best_cut(evidences))[labels]


def _agglomerate_components(components: Components) -> tuple[Forest, Floats]:
    """Merge the pair that gains most evidence until one remains; return each node's evidence."""
    prior, count = Prior.from_components(components), len(components.sizes)
    sizes, squares = components.sizes.copy(), components.squares.copy()
    products, nodes = components.sums @ components.sums.T, np.arange(count)
    evidences = np.zeros(2 * count - 1)
    evidences[:count] = prior.compute_evidences(sizes, products.diagonal(), squares)

    def compute_gains(rows: Ints | int) -> Floats:
        merged = prior.compute_evidences(
            sizes[rows] + sizes,
            products[rows, rows] + products.diagonal() + 2 * products[rows, columns],
            squares[rows] + squares,
        )
        gains = merged - evidences[nodes[rows]] - evidences[nodes]
        return np.where((nodes < 0) | (rows == columns), -np.inf, gains)

    columns, children = nodes.copy(), np.empty((count - 1, 2), np.int32)
    gains = compute_gains(columns[:, None])
    for node in range(count, 2 * count - 1):
        kept, removed = divmod(int(gains.argmax()), count)
        children[node - count] = nodes[kept], nodes[removed]
        evidences[node] = gains[kept, removed] + evidences[children[node - count]].sum()
        for values in sizes, squares, products, products.T:
            values[kept] += values[removed]
        nodes[kept], nodes[removed] = node, -1
        gains[kept] = gains[:, kept] = compute_gains(kept)
        gains[removed] = gains[:, removed] = -np.inf
    return Forest(count, children), evidences
