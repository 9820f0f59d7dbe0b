"""Relabel a graph so that each known class is one cluster."""

import numpy as np

from eigencut.graph.coarsening import build_hierarchy
from eigencut.kernels.backend import Floats, Ints, get_namespace, to_device_like, to_host
from eigencut.kernels.groups import sum_by_label
from eigencut.pipeline.constraints.reweighting import reweight_edges
from eigencut.pipeline.constraints.spreading import compute_max_edges, spread_classes
from eigencut.pipeline.dendrogram import build_dendrogram
from eigencut.pipeline.spectrum import Spectrum

# Added to the count of known nodes, so that a large cluster with one is less known than a tiny one
# with none.
_PRIOR_COUNT = 0.1


def apply_known_classes(
    spectrum: Spectrum, labels: Ints, nodes: Ints, classes: Ints, n_clusters: int | None
) -> Ints:
    """Return labels in which class i is cluster i, and the clusters after those have no class.

    `labels` is a clustering without the classes. Its clusters that contain no known node are kept.
    If `n_clusters` is given, as many are kept as it leaves beside the classes.
    """
    xp, n_classes = get_namespace(labels), int(classes.max()) + 1
    parts, kept = _select_unknown_clusters(spectrum, labels, nodes, classes, n_clusters)
    table = np.full(int(parts.max()) + 1, -1, np.int32)
    table[kept] = n_classes + np.arange(len(kept))
    unknown_labels = to_device_like(labels, table).take(parts)
    is_unknown, sizes = unknown_labels >= 0, spectrum.reduction.sizes
    graph = spectrum.reduction.graph  # Its mass is the volume, under any Laplacian.
    if 0 < graph.n_edges <= compute_max_edges(n_classes):
        graph = reweight_edges(spectrum.reduction, nodes, classes, spectrum.plan.config.seed)
    hierarchy = spectrum.hierarchy if spectrum.graph is graph else build_hierarchy(graph)
    spread = spread_classes(hierarchy, sizes, parts, nodes, classes, is_unknown)
    result = xp.where(
        is_unknown, unknown_labels, xp.where(spread < n_classes, spread, np.int32(-1))
    )
    return result if int(result.min()) >= 0 else _label_unreached_nodes(spectrum, labels, result)


def _select_unknown_clusters(
    spectrum: Spectrum, labels: Ints, nodes: Ints, classes: Ints, n_clusters: int | None
) -> tuple[Ints, Ints]:
    """Return a refinement of `labels`, and those of its clusters that get no class."""
    n_labels, n_classes = int(labels.max()) + 1, int(classes.max()) + 1
    nodes = to_device_like(labels, nodes)
    known_labels = to_host(labels[nodes])
    if n_clusters is None:
        return labels, np.setdiff1d(np.arange(n_labels), known_labels)
    if n_clusters == n_classes:
        return labels, np.empty(0, int)
    # A class that is the majority in several clusters merges them, which frees labels.
    majorities = _find_majorities(known_labels, classes, np.ones(len(classes)))
    if n_freed := len(majorities) - len(set(majorities.values())):
        dendrogram = build_dendrogram(spectrum, labels)
        n_labels = min(n_labels + n_freed, dendrogram.forest.n_leaves)
        labels = to_device_like(labels, dendrogram.cut_leaves(n_labels)).take(
            dendrogram.node_leaves
        )
    sizes = to_host(sum_by_label(labels, spectrum.reduction.sizes, n_labels))
    known_rates = (
        np.bincount(to_host(labels[nodes]), minlength=n_labels) + _PRIOR_COUNT
    ) / sizes.clip(1e-300)
    return labels, np.argsort(known_rates, kind="stable")[: n_clusters - n_classes]


def _find_majorities(keys: Ints, labels: Ints, weights: Floats) -> dict[int, int]:
    """Return the label with the most weight for each key that occurs."""
    pairs, inverse = np.unique(np.c_[keys, labels], axis=0, return_inverse=True)
    return dict(pairs[np.argsort(np.bincount(inverse, weights), kind="stable")].tolist())


def _label_unreached_nodes(spectrum: Spectrum, unconstrained_labels: Ints, labels: Ints) -> Ints:
    """Replace each -1 by the label of the nearest labeled leaf in the dendrogram."""
    xp, dendrogram = get_namespace(labels), build_dendrogram(spectrum, unconstrained_labels)
    forest = dendrogram.forest
    leaf_labels = xp.full(forest.n_leaves, -1, np.int32)
    xp.maximum.at(leaf_labels, dendrogram.node_leaves, labels)
    nearest, sizes = to_host(leaf_labels).tolist(), forest.sum_subtrees(dendrogram.leaf_sizes)
    children = forest.children.tolist()
    for pair in children:
        nearest.append(nearest[max(pair, key=lambda child: (nearest[child] >= 0, sizes[child]))])
    for parent, pair in reversed(list(enumerate(children, forest.n_leaves))):
        for child in pair:
            nearest[child] = nearest[parent] if nearest[child] < 0 else nearest[child]
    table = to_device_like(labels, np.array(nearest[: forest.n_leaves], np.int32))
    return xp.where(labels < 0, table.take(dendrogram.node_leaves), labels)
