"""The public cluster hierarchy of a fit."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from eigencut.affinity.reduction import InterpolationWeights, LabelVote
from eigencut.input.adapters import is_dask
from eigencut.input.gpu_selection import find_gpu_index
from eigencut.kernels.backend import (
    Device,
    Floats,
    Ints,
    get_namespace,
    to_device_like,
    to_host,
    use_gpu,
)
from eigencut.partition.agglomerate import Forest
from eigencut.pipeline.dendrogram import Dendrogram, build_dendrogram
from eigencut.pipeline.levels import select_levels
from eigencut.pipeline.result import FitResult
from eigencut.pipeline.row_functions import LabelOverrides
from eigencut.utils.pickling import PickledByTag
from eigencut.utils.validation import is_count


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ClusterHierarchy(PickledByTag):
    """Nested clusterings of the fitted rows, as given by `SpectralClustering.hierarchy_`.

    The leaves are small groups of rows. The cut at `n_clusters_` is the model's clustering: coarser
    cuts merge its clusters, and finer ones split them. Outliers count in their nearest cluster.

    Parameters
    ----------
    levels : list of int
        The numbers of clusters that the data supports, from coarse to fine.
    leaf_labels : int32 array of shape (n_samples,)
        The leaf of each row, in the container of `labels_`.
    linkage : ndarray of shape (n_leaves - 1, 4)
        A SciPy linkage matrix over the leaves. The height of a merge is its separation,
        log(1 + e / w), where w is the edge weight between the two groups and e what a random
        graph of the same degrees would have. Groups that no edge joins merge above all others.
    leaf_sizes : ndarray of shape (n_leaves,)
        The number of rows in each leaf, by sample weight. It is approximate for landmarks.
    leaf_clusters : int32 ndarray of shape (n_leaves,)
        The model's cluster that contains each leaf.

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> from eigencut import SpectralClustering
    >>> X, _ = make_blobs(800, centers=[[0, 0], [15, 0], [200, 0], [215, 0]], random_state=0)
    >>> hierarchy = SpectralClustering().fit(X).hierarchy_
    >>> hierarchy.levels
    [2, 4]
    >>> int((hierarchy.get_labels(2) == 0).sum())
    400
    """

    levels: list[int]
    leaf_labels: Ints
    linkage: Floats
    leaf_sizes: Floats
    leaf_clusters: Ints

    @property
    def n_leaves(self) -> int:
        """The number of leaves, which is the largest number of clusters of a cut."""
        return len(self.leaf_sizes)

    def get_labels(self, n_clusters: int) -> Ints:
        """Cut the hierarchy. Each cluster lies inside one cluster of any coarser cut.

        Parameters
        ----------
        n_clusters : int
            From 1 to `n_leaves`. It need not be one of `levels`.

        Returns
        -------
        labels : int32 array of shape (n_samples,)
            At `n_clusters_`, the model's `labels_` with the nearest cluster in place of -1.
            Otherwise the clusters are numbered from the largest down.
        """
        table = cut_hierarchy(self, n_clusters)
        leaf_labels: Any = self.leaf_labels
        if hasattr(leaf_labels, "map_partitions"):
            return leaf_labels.map_partitions(_look_up_series, table, meta=leaf_labels._meta)
        if is_dask(leaf_labels):
            return leaf_labels.map_blocks(table.take, dtype=np.int32)
        with use_gpu(find_gpu_index(self.leaf_labels)):
            return to_device_like(self.leaf_labels, table).take(self.leaf_labels)

    def __repr__(self) -> str:
        return f"ClusterHierarchy(levels={self.levels}, n_leaves={self.n_leaves})"


def _look_up_series(leaves: Any, table: Ints) -> Any:
    return type(leaves)(table[leaves.to_numpy()], index=leaves.index, name=leaves.name)


def cut_hierarchy(hierarchy: ClusterHierarchy, n_clusters: int) -> Ints:
    """Return the label that `hierarchy.get_labels(n_clusters)` gives the rows of each leaf."""
    n_leaves = hierarchy.n_leaves
    if not (is_count(n_clusters) and n_clusters <= n_leaves):
        raise ValueError(
            f"n_clusters must be an integer from 1 to the {n_leaves:,} leaves of the hierarchy, "
            f"got {n_clusters!r}. For more clusters, use recut."
        )
    if n_clusters == hierarchy.leaf_clusters.max() + 1:
        return hierarchy.leaf_clusters
    labels = Forest(n_leaves, hierarchy.linkage[:, :2].astype(np.int32)).cut_at_count(n_clusters)
    descending = np.argsort(-np.bincount(labels, hierarchy.leaf_sizes), kind="stable")
    return np.argsort(descending).astype(np.int32)[labels]


def build_cluster_hierarchy(fit: FitResult) -> ClusterHierarchy:
    dendrogram = build_dendrogram(fit.spectrum, fit.nearest_labels)
    forest, reduction = dendrogram.forest, fit.reduction
    leaf_labeler = _LeafLabeler(reduction.make_vote(fit.nearest_labels), dendrogram.node_leaves)
    leaf_labels = reduction.map_fitted_rows(leaf_labeler)
    if fit.overrides:
        leaf_labels = _override_leaves(leaf_labels, fit.overrides, dendrogram)
    leaf_counts = forest.sum_subtrees(np.ones(forest.n_leaves))[forest.n_leaves :]
    counts = fit.report.candidates or fit.spectrum.rank_counts(range(1, forest.n_leaves + 1))
    n_selected, rng = min(next(iter(counts)), forest.n_leaves), np.random.default_rng(fit.seed)
    return ClusterHierarchy(
        levels=select_levels(dendrogram, reduction.node_distances, n_selected, rng),
        leaf_labels=leaf_labels,
        linkage=np.column_stack([forest.children, dendrogram.heights, leaf_counts]),
        leaf_sizes=dendrogram.leaf_sizes,
        leaf_clusters=dendrogram.leaf_clusters,
    )


@dataclass(frozen=True, eq=False)
class _LeafLabeler:
    """The function from interpolated rows to the leaf of their nearest node in their cluster."""

    vote: LabelVote
    node_leaves: Ints

    def __call__(self, rows: InterpolationWeights) -> Ints:
        is_in_cluster = self.vote.node_labels[rows.nodes] == self.vote(rows)[:, None]
        indices = get_namespace(rows.nodes).arange(len(rows.nodes))
        return self.node_leaves[rows.nodes[indices, is_in_cluster.argmax(axis=1)]]

    def to_device(self, device: Device) -> Self:
        return type(self)(self.vote.to_device(device), device.put(self.node_leaves))


def _override_leaves(leaf_labels: Ints, overrides: LabelOverrides, dendrogram: Dendrogram) -> Ints:
    """Move each constrained row whose leaf is in another cluster to a leaf of its own cluster."""
    if is_dask(leaf_labels):
        leaves = np.asarray(leaf_labels[overrides.rows])
    else:
        leaves = to_host(leaf_labels[to_device_like(leaf_labels, overrides.rows)])
    first_leaves = np.unique(dendrogram.leaf_clusters, return_index=True)[1].astype(np.int32)
    is_consistent = dendrogram.leaf_clusters[leaves] == overrides.labels
    leaves = np.where(is_consistent, leaves, first_leaves[overrides.labels])
    return replace(overrides, labels=leaves).apply(leaf_labels)
