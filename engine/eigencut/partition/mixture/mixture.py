"""Fit a mixture to a sample of the nodes, starting from the cluster tree, and label all nodes."""

from dataclasses import dataclass

import numpy as np

from eigencut.kernels.backend import (
    Floats,
    Ints,
    fill_row_blocks,
    get_device,
    to_device_like,
    to_host,
)
from eigencut.kernels.groups import sum_by_label
from eigencut.partition.cluster_model import ClusterModel
from eigencut.partition.coarse import group_by_labels
from eigencut.partition.mixture.fitting import (
    MAX_COMPONENTS,
    improve_labels,
    merge_components,
    split_components,
)
from eigencut.partition.mixture.model import Gaussians, Sample
from eigencut.partition.mixture.validation import ComponentShapes, find_clusters
from eigencut.partition.mixture.whitening import estimate_whitening
from eigencut.partition.profile import MIN_POINTS
from eigencut.partition.tree.cluster_tree import MINOR_FRACTION, ClusterTree
from eigencut.utils.linalg import compute_squared_norms
from eigencut.utils.sampling import SAMPLE_SIZE, draw_stratified_indices


@dataclass(frozen=True, eq=False)
class Mixture(ClusterModel):
    """Its score is the mean dip from a component to its nearest, at most MAX_SCORE each."""

    name = "a Gaussian mixture"
    coordinates: Floats  # (n_nodes, n_features) on the graph's device
    columns: Ints  # those that vary in `sample`, on that device
    origin: Floats  # (n_columns,) that of `sample`, on that device
    whitening: Floats | None  # (n_columns, n_axes) maps centered rows to `sample`; on that device
    sample: Sample  # without its background rows
    labels: Ints  # of `sample`

    def label_nodes(self, n_clusters: int) -> Ints | None:
        """Return the most probable cluster of each node, or None if the graph must decide.

        A count near that of the components is reached by the splits and merges that lose least
        evidence. So a cluster that was too small to detect does not cost a large one its label.
        """
        tree, sample, labels = self.tree, self.sample, self.labels
        if n_clusters not in self.score_counts():
            return None
        if n_clusters > self.n_components:
            labels = split_components(sample, labels)
        if n_clusters <= labels.max():
            labels = merge_components(sample, labels, n_clusters)
        gaussians = Gaussians.from_labels(sample, labels)
        if not self.separates_groups(gaussians):
            return None
        labels = self._assign_rows(gaussians, self.coordinates)
        smallest = float(sum_by_label(labels, tree.profile.sizes, n_clusters).min())
        return labels if smallest > 0 and smallest >= (tree.min_cluster_size or 0) else None

    def separates_groups(self, gaussians: Gaussians) -> bool:
        """Return whether each group of the tree holds most of some component."""
        tree = self.tree
        # Without whitening, a handful of rows at the end of a long cluster can pass the gap test.
        is_strict = self.whitening is None or len(gaussians.sizes) > self.n_components
        min_size = 0 if is_strict else 2 * MIN_POINTS * tree.profile.point_size
        groups = tree.label_nodes(tree.is_group & (tree.scored.sizes > min_size))
        if groups.max() < 0:
            return False
        nodes = to_device_like(self.coordinates, tree.level.find_representatives()[groups >= 0])
        labels = to_host(self._assign_rows(gaussians, self.coordinates[nodes]))
        table = np.zeros((groups.max() + 1, len(gaussians.sizes)))
        np.add.at(table, (groups[groups >= 0], labels), tree.coarse.sizes[groups >= 0])
        return len(np.unique(table.argmax(axis=0))) == len(table)

    def _assign_rows(self, gaussians: Gaussians, points: Floats) -> Ints:
        def assign_block(block: slice) -> Ints:
            rows = points[block].take(self.columns, axis=1) - self.origin
            rows = rows if self.whitening is None else rows @ self.whitening
            return gaussians.compute_costs(rows, compute_squared_norms(rows)).argmin(axis=1)

        labels = get_device(points).xp.empty(len(points), np.int32)
        row_bytes = 8 * (points.shape[1] + 2 * len(gaussians.sizes))
        return fill_row_blocks(labels, assign_block, row_bytes)


def fit_mixture(tree: ClusterTree) -> Mixture | None:
    """Return a mixture that fits the nodes and splits a group of `tree`, if there is one."""
    profile, coordinates = tree.profile, tree.profile.coordinates
    n_selected = int(tree.is_cluster.sum())
    if coordinates is None or n_selected > MAX_COMPONENTS:
        return None
    put, rng = get_device(coordinates).put, np.random.default_rng(0)
    nodes = draw_stratified_indices(len(coordinates), 10 * SAMPLE_SIZE, rng)
    initial = _cut_below_clusters(tree)[tree.level.find_containing_nodes(nodes)]
    is_kept = initial >= 0
    if profile.core_distances is not None:  # A far row would shift the origin and the prior.
        gaps = to_host(profile.core_distances[put(nodes)])[:, -1]
        is_kept &= gaps <= 100 * np.median(gaps)
    nodes, initial = nodes[is_kept], initial[is_kept]
    if len(nodes) < 4 * MIN_POINTS:
        return None
    rows, weights = (to_host(values[put(nodes)]) for values in (coordinates, profile.sizes))
    columns = np.flatnonzero(np.ptp(rows, axis=0) > 0)
    rows = rows.take(columns, axis=1)
    origin = np.average(rows, axis=0, weights=weights).astype(rows.dtype)
    sample = Sample(rows - origin, weights / profile.point_size)
    initial, n_groups, whitening = group_by_labels(initial).labels, tree.is_group.sum(), None
    clusters = _fit_clusters(tree, sample, initial)
    # Among many features, the tree's weakly separated clusters can be shells of equal variance.
    is_tree_reliable = tree.is_conclusive or len(columns) < 2 * MIN_POINTS
    min_count = max(n_groups + 1, n_selected * is_tree_reliable)
    if not clusters and _may_share_long_axis(tree, *rows.shape):
        whitening, min_count = estimate_whitening(sample, initial), max(n_groups, 2)
        if whitening is None:
            return None
        sample = Sample(sample.rows @ whitening, sample.weights)
        clusters, whitening = _fit_clusters(tree, sample, initial), put(whitening)
    if not clusters or clusters[0].max() + 1 < min_count:
        return None
    labels, score = clusters
    kept, frame = np.flatnonzero(labels >= 0), (put(columns), put(origin), whitening)
    sample, labels = Sample(sample.rows[kept], sample.weights[kept]), labels[kept]
    mixture = Mixture(tree, int(labels.max()) + 1, score, coordinates, *frame, sample, labels)
    return mixture if mixture.separates_groups(Gaussians.from_labels(sample, labels)) else None


def _may_share_long_axis(tree: ClusterTree, n_rows: int, n_features: int) -> bool:
    """In few dimensions the graph follows long clusters. In many, its edges join their sides."""
    profile = tree.profile
    # For speed: well separated clusters of far fewer dimensions than features are not Gaussian.
    is_thin = tree.is_conclusive and (profile.measured_dimension or 0) < n_features / 2
    is_thin &= int(tree.is_cluster.sum()) > 1
    return not is_thin and profile.high_dimension_weight > 0 and n_features <= min(n_rows / 10, 32)


def _fit_clusters(tree: ClusterTree, sample: Sample, initial: Ints) -> tuple[Ints, float] | None:
    """Return each row's cluster and their score, or None unless they are spherical Gaussians."""
    for labels in improve_labels(sample, initial):
        shapes = ComponentShapes.from_labels(sample, labels)
        # Ending early saves most of the time on other shapes.
        fraction = np.average(shapes.is_plausible[labels], weights=sample.weights)
        if fraction < MINOR_FRACTION or labels.max() >= MAX_COMPONENTS:
            return None
    min_size = max(tree.min_cluster_size or 0, MIN_POINTS * tree.profile.point_size)
    min_size *= float(sample.weights.sum() / tree.scored.sizes[tree.is_group].sum())
    return find_clusters(sample, labels, shapes, min_size)


def _cut_below_clusters(tree: ClusterTree) -> Ints:
    """Label the coarse nodes in groups by twice as many subtrees as clusters, and others -1."""
    forest = tree.scored.forest
    n_undone = 2 * int(tree.is_cluster.sum()) - int(tree.is_group.sum()) + 8
    labels = tree.label_nodes(np.arange(len(forest)) < max(len(forest) - n_undone, forest.n_leaves))
    return np.where(tree.label_nodes(tree.is_group) < 0, -1, labels)
