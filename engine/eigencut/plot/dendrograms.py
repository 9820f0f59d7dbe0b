"""The dendrogram of a cluster hierarchy."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgba
from scipy.cluster.hierarchy import leaves_list

from eigencut.diagnostics.validation import check_fitted_model
from eigencut.kernels.backend import Floats, Ints
from eigencut.partition.agglomerate import Forest
from eigencut.pipeline.hierarchy import ClusterHierarchy, cut_hierarchy
from eigencut.plot.style import (
    ACCENT,
    FOREGROUND,
    LITERAL_TEXT,
    ensure_axes,
    get_colors,
    set_axis_labels,
)

_DEFAULT_BRANCHES = (20, 200)  # twice the finest level, within these limits
_LINE_WIDTHS = (0.6, 7.0)  # of an empty branch, and of the root
_MAX_TICKS = 40


def dendrogram(
    model: Any,
    n_branches: int | None = None,
    *,
    title: str = "Cluster hierarchy",
    ax: Axes | None = None,
) -> Axes:
    """Plot the top of `hierarchy_`, with the size and the separation of each branch.

    The height of a merge is its separation, and the width of a branch grows with its size. Branches
    inside a cluster of the model have its color. Dashed lines cut the tree at its `levels`.

    Parameters
    ----------
    model : SpectralClustering
        A fitted model.
    n_branches : int, optional
        The number of clusters at the bottom, at most `hierarchy_.n_leaves`. By default twice the
        finest level, and from 20 to 200. Up to 40 are labeled with their sizes.
    title : str, default="Cluster hierarchy"
        The title of the axes.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    check_fitted_model(model)
    hierarchy: ClusterHierarchy = model.hierarchy_
    if n_branches is None:
        n_branches = min(
            int(np.clip(2 * hierarchy.levels[-1], *_DEFAULT_BRANCHES)), hierarchy.n_leaves
        )
    branches, ax = cut_hierarchy(hierarchy, n_branches), ensure_axes(ax)
    n_leaves = hierarchy.n_leaves
    forest = Forest(n_leaves, hierarchy.linkage[:, :2].astype(np.int32))
    heights = np.r_[np.zeros(n_leaves), hierarchy.linkage[:, 2]]
    first_merge = len(forest) - n_branches + 1
    leaf_order = leaves_list(hierarchy.linkage) if n_leaves > 1 else np.zeros(1, int)
    order = np.array(list(dict.fromkeys(branches[leaf_order].tolist())))
    x = _compute_positions(forest, np.argsort(order)[branches], first_merge)
    y = np.where(np.arange(len(forest)) < first_merge, 0, heights)
    _draw_branches(ax, hierarchy, forest, np.column_stack([x, y]), first_merge)
    for level in filter(lambda level: 1 < level <= n_branches, hierarchy.levels):
        height = heights[len(forest) - level :][:2].mean()
        ax.axhline(height, color=ACCENT, linestyle="--", linewidth=0.8)
        ax.text(1.01, height, f"k = {level}", transform=ax.get_yaxis_transform(), va="center")
    sizes = np.bincount(branches, hierarchy.leaf_sizes)[order] if n_branches <= _MAX_TICKS else []
    ax.set_xticks(
        range(len(sizes)), [f"{size:,.0f}" for size in sizes], rotation=90, **LITERAL_TEXT
    )
    ax.set(xlim=(-1, n_branches), ylim=(0, 1.05 * (y.max() or 1.0)))
    return set_axis_labels(ax, title, "rows in each branch" if len(sizes) else "", "separation")


def _compute_positions(forest: Forest, leaf_positions: Ints, first_merge: int) -> Floats:
    """Return the x coordinate of each tree node. Those before `first_merge` lie in one branch."""
    x = forest.maximize_subtrees(np.r_[leaf_positions, np.zeros(len(forest.children))])
    for node in range(first_merge, len(forest)):
        x[node] = x[forest.children[node - forest.n_leaves]].mean()
    return x


def _draw_branches(
    ax: Axes, hierarchy: ClusterHierarchy, forest: Forest, points: Floats, first_merge: int
) -> None:
    parents = np.repeat(np.arange(first_merge, len(forest)), 2)
    children = forest.children[first_merge - forest.n_leaves :].ravel()
    corners = np.column_stack([points[children, 0], points[parents, 1]])
    padding = np.zeros(len(forest.children))
    clusters = forest.maximize_subtrees(np.r_[hierarchy.leaf_clusters, padding]).astype(int)
    colors = get_colors(clusters[children])
    colors[children >= len(forest) - hierarchy.leaf_clusters.max()] = to_rgba(FOREGROUND)
    sizes = forest.sum_subtrees(hierarchy.leaf_sizes)
    widths = np.interp(np.sqrt(sizes[children] / sizes[-1]), (0, 1), _LINE_WIDTHS)
    lines = np.stack([points[children], corners, points[parents]], axis=1)
    ax.add_collection(
        LineCollection(list(lines), colors=colors, linewidths=widths, joinstyle="miter")
    )
