"""All the plots of one fit, as the panels of one figure."""

from collections.abc import Sequence
from textwrap import fill
from typing import Any

import numpy as np
from matplotlib import pyplot as plt
from matplotlib.axes import Axes

from eigencut.diagnostics.diagnosis import diagnose
from eigencut.diagnostics.validation import get_fit_result
from eigencut.input.gpu_selection import use_gpu_of_arguments
from eigencut.plot.charts import affinity, spectrum
from eigencut.plot.scatter import clusters, embedding, graph
from eigencut.plot.style import LITERAL_TEXT

_N_PANELS = 6
_LINE_LENGTH = 58


@use_gpu_of_arguments
def summary(
    model: Any,
    X: Any = None,
    *,
    names: Sequence[Any] | None = None,
    title: str | None = None,
    axes: Any = None,
) -> Any:
    """Plot the clusters, graph, affinities, spectrum, embedding and diagnosis of a fit.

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
        The title of the figure.
    axes : array-like of 6 matplotlib.axes.Axes, optional
        The axes to draw on. By default, a 2 x 3 grid in a new figure.

    Returns
    -------
    ndarray of matplotlib.axes.Axes
        The axes that were drawn on.
    """
    get_fit_result(model)
    if axes is None:
        axes = plt.subplots(2, 3, figsize=(15, 8.5), layout="constrained")[1]
    panels = np.ravel(axes)
    if len(panels) != _N_PANELS:
        raise ValueError(f"axes must hold {_N_PANELS} axes, as plt.subplots(2, 3) gives.")
    clusters(model, X, names=names, ax=panels[0])
    graph(model, X, ax=panels[1])
    affinity(model, ax=panels[2])
    spectrum(model, ax=panels[3])
    embedding(model, legend=False, ax=panels[4])
    _draw_text(panels[5], repr(diagnose(model)))
    if title is not None:
        panels[0].figure.suptitle(title, fontsize="x-large", **LITERAL_TEXT)
    return axes


def _draw_text(ax: Axes, text: str) -> None:
    lines = (fill(line, _LINE_LENGTH, subsequent_indent="  ") for line in text.splitlines())
    ax.set_axis_off()
    ax.set_title("Diagnosis")
    ax.text(0, 0.97, "\n".join(lines), va="top", family="monospace", fontsize=8.5, **LITERAL_TEXT)
