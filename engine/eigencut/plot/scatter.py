"""Scatter plots of the rows and of the graph."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgba
from scipy import sparse

from eigencut.diagnostics.validation import get_fit_result
from eigencut.input.gpu_selection import use_gpu_of_arguments
from eigencut.kernels.backend import Floats, Ints, to_host
from eigencut.kernels.threads import use_threads
from eigencut.pipeline.result import FitResult
from eigencut.plot.layout import Layout, compute_feature_layout, compute_spectral_layout
from eigencut.plot.markers import draw_markers
from eigencut.plot.style import FOREGROUND, add_legend, ensure_axes, get_colors, set_axis_labels

_MAX_NODES, _MAX_INTERNAL_EDGES, _MAX_CUT_EDGES = 3000, 12_000, 3000  # limit overplotting
_NODE_AREA = 0.35  # relative to a row's marker, so that edges stay visible


@use_gpu_of_arguments
def clusters(
    model: Any,
    X: Any = None,
    *,
    names: Sequence[Any] | None = None,
    title: str | None = None,
    legend: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Plot the fitted rows colored by cluster, with outliers as gray crosses.

    Parameters
    ----------
    model : SpectralClustering
        A model fitted on data in memory.
    X : array-like of shape (n_samples, n_columns), optional
        Features or coordinates of the fitted rows. More than two columns are projected on their
        principal axes. If omitted, or if it is a graph or a distance matrix, eigenvectors are used.
    names : sequence of length n_clusters, optional
        The legend entry of each cluster.
    title : str, optional
        The title of the axes. By default, a description of the content.
    legend : bool, default=True
        Whether to draw a legend.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    layout = compute_feature_layout(model, X)
    heading = f"{model.n_clusters_:,} cluster(s) in {len(layout.coordinates):,} rows"
    return _draw_layout(model, layout, names, heading if title is None else title, legend, ax)


@use_gpu_of_arguments
def embedding(
    model: Any,
    vectors: tuple[int, int] | None = None,
    *,
    names: Sequence[Any] | None = None,
    title: str = "Spectral embedding",
    legend: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Plot the fitted rows in the plane of two eigenvectors.

    Parameters
    ----------
    model : SpectralClustering
        A model fitted on data in memory.
    vectors : tuple of 2 int, optional
        The indices of the eigenvectors, by default (1, 2). Index 0 is the trivial one.
    names : sequence of length n_clusters, optional
        The legend entry of each cluster.
    title : str, default="Spectral embedding"
        The title of the axes.
    legend : bool, default=True
        Whether to draw a legend.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    return _draw_layout(model, compute_spectral_layout(model, vectors), names, title, legend, ax)


def _draw_layout(
    model: Any,
    layout: Layout,
    names: Sequence[Any] | None,
    title: str,
    legend: bool,
    ax: Axes | None,
) -> Axes:
    labels, ax = to_host(get_fit_result(model).labels), ensure_axes(ax)
    if legend:
        add_legend(ax, model.n_clusters_, names, int((labels < 0).sum()))
    draw_markers(ax, layout.coordinates, labels, include_far_points=layout.include_far_points)
    return set_axis_labels(ax, title, *layout.axis_names)


@use_gpu_of_arguments
def graph(model: Any, X: Any = None, *, title: str | None = None, ax: Axes | None = None) -> Axes:
    """Plot the graph of a fit, with the edges between clusters in black.

    A graph of over 3,000 nodes is coarsened. At most the strongest 12,000 edges inside clusters
    and 3,000 between them are drawn.

    Parameters
    ----------
    model : SpectralClustering
        A model fitted on data in memory.
    X : array-like of shape (n_samples, n_columns), optional
        Features or coordinates of the fitted rows. More than two columns are projected on their
        principal axes. If omitted, or if it is a graph or a distance matrix, eigenvectors are used.
    title : str, optional
        The title of the axes. By default, a description of the content.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    layout, fit, ax = compute_feature_layout(model, X), get_fit_result(model), ensure_axes(ax)
    with use_threads(model.n_jobs):
        groups, weights = _select_coarse_graph(fit)
    coordinates, labels, is_used = _summarize_groups(
        groups, weights.shape[0], layout, to_host(fit.labels)
    )
    edges = sparse.triu(weights[is_used][:, is_used], format="coo")
    strongest = np.argsort(-edges.data, kind="stable")
    is_cut = (labels[edges.row] != labels[edges.col])[strongest]
    kept = np.concatenate(
        [strongest[~is_cut][:_MAX_INTERNAL_EDGES], strongest[is_cut][:_MAX_CUT_EDGES]]
    )
    endpoints = np.column_stack([edges.row[kept], edges.col[kept]])
    draw_markers(
        ax, coordinates, labels, include_far_points=layout.include_far_points, scale=_NODE_AREA
    )
    _draw_edges(ax, coordinates[endpoints], labels[endpoints], edges.data[kept])
    noun = "nodes" if weights.shape[0] == fit.report.n_nodes else "groups of nodes"
    shown = f"{len(kept):,}" + (f" of {edges.nnz:,}" if len(kept) < edges.nnz else "")
    heading = f"{len(coordinates):,} {noun}, {shown} edges"
    return set_axis_labels(ax, heading if title is None else title, *layout.axis_names)


def _select_coarse_graph(fit: FitResult) -> tuple[Ints, sparse.csr_array]:
    """Return each row's node on the finest level that can be drawn, and that level's weights."""
    hierarchy, xp = fit.hierarchy, fit.graph.device.xp
    level = sum(graph.n_nodes > _MAX_NODES for graph in hierarchy.graphs[:-1])
    coarse = hierarchy.graphs[level]
    groups = hierarchy.prolong_values(xp.arange(coarse.n_nodes, dtype=np.int32), level)
    return to_host(fit.reduction.prolong_labels(groups)), coarse.to_matrix()


def _summarize_groups(
    groups: Ints, n_groups: int, layout: Layout, labels: Ints
) -> tuple[Floats, Ints, Ints]:
    """Return the centroid, the most frequent label and the index of each non-empty group."""
    counts = np.bincount(groups, minlength=n_groups)
    used = np.flatnonzero(counts)
    sums = np.column_stack([np.bincount(groups, column) for column in layout.coordinates.T])
    votes = sparse.csr_array((np.ones(len(groups), np.int32), (groups, labels + 1)))
    return sums[used] / counts[used, None], votes[used].argmax(axis=1) - 1, used


def _draw_edges(ax: Axes, segments: Floats, labels: Ints, weights: Floats) -> None:
    if not len(segments):
        return
    is_cut, colors = labels[:, 0] != labels[:, 1], get_colors(labels[:, 0])
    colors[is_cut] = to_rgba(FOREGROUND)
    colors[:, 3] = 0.25 + 0.35 * np.sqrt(weights / weights.max())
    colors[is_cut, 3] = np.clip(5 / np.sqrt(is_cut.sum() + 1), 0.1, 0.9)  # Fewer are darker.
    lines = LineCollection(list(segments), colors=colors, linewidths=0.6, rasterized=True, zorder=1)
    ax.add_collection(lines, autolim=False)
