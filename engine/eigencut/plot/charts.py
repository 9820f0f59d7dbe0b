"""Charts of eigenvalues, affinities and the scores of a sweep."""

from itertools import pairwise
from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import LogNorm
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from eigencut.diagnostics.sweep import Sweep
from eigencut.diagnostics.validation import get_fit_result
from eigencut.graph.operations import contract_graph
from eigencut.input.gpu_selection import use_gpu_of_arguments
from eigencut.kernels.backend import Floats, to_host
from eigencut.kernels.groups import Groups
from eigencut.kernels.threads import use_threads
from eigencut.pipeline.result import FitResult
from eigencut.plot.style import (
    ACCENT,
    FOREGROUND,
    LITERAL_TEXT,
    ensure_axes,
    get_colors,
    set_axis_labels,
)
from eigencut.utils.validation import check_choice, check_count

type SweepScore = Literal["ari", "agreement", "n_clusters", "n_components"]

_N_VALUES_AFTER_GAP = 4  # eigenvalues, to show whether the gap stands out
_MAX_BINS = 200  # A bin stays larger than a pixel in a small panel.
_MAX_WEIGHT_RATIO = 1e4  # the range of the logarithmic color scale
_SWEEP_SCORES = {
    "agreement": "Mean ARI with the other graphs",
    "ari": "ARI with the known classes",
    "n_clusters": "Clusters",
    "n_components": "Connected components",
}


@use_gpu_of_arguments
def spectrum(
    model: Any, n_values: int | None = None, *, title: str = "Spectrum", ax: Axes | None = None
) -> Axes:
    """Plot the smallest eigenvalues of the Laplacian, and the eigengap at `n_clusters_`.

    Parameters
    ----------
    model : SpectralClustering
        A model fitted on data in memory.
    n_values : int, optional
        The number of eigenvalues, by default `n_clusters_ + 4`. They are computed on first use.
    title : str, default="Spectrum"
        The title of the axes.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    fit = get_fit_result(model)
    n_clusters = fit.report.n_clusters
    n_values = n_clusters + _N_VALUES_AFTER_GAP if n_values is None else n_values
    check_count("n_values", n_values)
    with use_threads(model.n_jobs):
        values = fit.get_eigenvalues(max(n_values - 1, 1))[:n_values]
    ax, ranks = ensure_axes(ax), np.arange(1, len(values) + 1)
    ax.plot(
        ranks, values, "o-", color=FOREGROUND, linewidth=0.7, markersize=5 if len(ranks) < 50 else 2
    )
    if n_clusters < len(values):
        low, high = values[n_clusters - 1 : n_clusters + 1]
        ax.axhspan(low, high, color=ACCENT, alpha=0.12, linewidth=0)
        label = f"gap after {n_clusters}: {high - low:.2g}"
        ax.plot([n_clusters, n_clusters + 1], [low, high], color=ACCENT, linewidth=2, label=label)
        ax.legend(loc="upper left", frameon=False)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    return set_axis_labels(ax, title, "rank", "eigenvalue")


@use_gpu_of_arguments
def affinity(model: Any, *, title: str = "Affinities by cluster", ax: Axes | None = None) -> Axes:
    """Plot the affinity matrix, with the nodes sorted by cluster and each cluster outlined.

    Over 200 nodes are binned, and a cell then shows the sum of its weights. Outliers come last.

    Parameters
    ----------
    model : SpectralClustering
        A model fitted on data in memory.
    title : str, default="Affinities by cluster"
        The title of the axes.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    fit, ax = get_fit_result(model), ensure_axes(ax)
    n_nodes, n_clusters = fit.report.n_nodes, fit.report.n_clusters
    with use_threads(model.n_jobs):
        by_cluster = Groups.from_labels(fit.node_labels % (n_clusters + 1), n_clusters + 1)
        cells = _bin_weights(fit, by_cluster)
    max_weight = float(cells.max()) or 1.0
    min_weight = max(
        float(cells[cells > 0].min(initial=max_weight)) / 3, max_weight / _MAX_WEIGHT_RATIO
    )
    image = ax.imshow(
        np.ma.masked_equal(cells, 0),
        cmap="Greys",
        norm=LogNorm(min_weight / 3, max_weight),
        extent=(0, n_nodes, n_nodes, 0),
    )
    ax.figure.colorbar(image, ax=ax, shrink=0.8, label="weight")
    indptr = to_host(by_cluster.indptr)[: n_clusters + 1]
    outlines = [[(a, a), (a, b), (b, b), (b, a)] for a, b in pairwise(indptr)]
    colors = get_colors(np.arange(n_clusters))
    ax.add_collection(
        PolyCollection(outlines, facecolors=colors * (1, 1, 1, 0.1), edgecolors=colors)
    )
    ax.locator_params(nbins=4, integer=True)
    return set_axis_labels(ax, title, "node", "node")


def _bin_weights(fit: FitResult, by_cluster: Groups) -> Floats:
    reduction, xp = fit.reduction, fit.graph.device.xp
    graph = reduction.graph
    n_bins, bins = min(graph.n_nodes, _MAX_BINS), xp.empty(graph.n_nodes, np.int64)
    bins[by_cluster.indices] = xp.arange(graph.n_nodes) * n_bins // graph.n_nodes
    binned = contract_graph(graph, Groups.from_labels(bins, n_bins))
    internal_weights = to_host(binned.mass - binned.degrees)
    internal_weights *= internal_weights > 1e-5 * to_host(
        binned.mass
    )  # Below this is float32 rounding error.
    return (binned.to_matrix().toarray() + np.diag(internal_weights)) * reduction.unit


def sweep(
    result: Sweep,
    score: SweepScore | None = None,
    *,
    title: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot one score of `sweep_graphs` as a heat map, with the best graph outlined.

    Parameters
    ----------
    result : Sweep
        The result of `sweep_graphs`.
    score : {"ari", "agreement", "n_clusters", "n_components"}, optional
        The field to show. By default "ari" if classes were given, and otherwise "agreement".
    title : str, optional
        The title of the axes. By default, a description of the content.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    if not isinstance(result, Sweep):
        raise TypeError(f"Expected the result of sweep_graphs, got {type(result).__name__}.")
    score = score or ("agreement" if result.ari is None else "ari")
    check_choice(
        "score", score, [name for name in _SWEEP_SCORES if getattr(result, name) is not None]
    )
    values, ax = getattr(result, score), ensure_axes(ax)
    is_count, max_value = score.startswith("n_"), max(values.max(), 1)
    ax.imshow(values, cmap="Blues", vmin=0, vmax=max_value, aspect="auto", origin="lower")
    for (row, column), value in np.ndenumerate(values):
        text, color = (
            f"{value:,}" if is_count else f"{value:.2f}",
            "w" if value > 0.6 * max_value else FOREGROUND,
        )
        ax.text(column, row, text, color=color, ha="center", va="center")
    row, column = result.best_cell
    corner = column - 0.5, row - 0.5
    ax.add_patch(Rectangle(corner, 1, 1, fill=False, color=ACCENT, linewidth=3, clip_on=False))
    sigmas = [sigma if isinstance(sigma, str) else f"{sigma:.3g}" for sigma in result.sigmas]
    ax.set_xticks(range(len(sigmas)), sigmas, **LITERAL_TEXT)
    ax.set_yticks(range(len(result.n_neighbors)), [str(n) for n in result.n_neighbors])
    return set_axis_labels(ax, _SWEEP_SCORES[score] if title is None else title, "σ", "n_neighbors")
