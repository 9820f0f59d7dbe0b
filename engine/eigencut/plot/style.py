"""The colors, axis labels and legend that all plots share."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from matplotlib.colors import hsv_to_rgb, to_rgba_array
from matplotlib.lines import Line2D

from eigencut.kernels.backend import Floats, Ints

LITERAL_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}  # "$" is literal.
FOREGROUND, ACCENT, OUTLIER = "#222222", "#d1342f", "#808080"
_FIRST_COLORS = to_rgba_array(
    [
        *("#2a78c2", "#f28e2b", "#2fa36b", "#d6455d", "#8e6bc8"),
        *("#9c6b4e", "#ee8fc7", "#b5b52a", "#2cc0cf", "#1f3a6e"),
    ]
)
_HUE_STEP = (5**0.5 - 1) / 2  # The golden ratio spreads successive hues evenly.
_MAX_LEGEND = 20


def ensure_axes(ax: Axes | None) -> Axes:
    return plt.subplots(layout="constrained")[1] if ax is None else ax


def get_colors(labels: Ints) -> Floats:
    """Return an RGBA row for each label. A cluster has the same color in every plot."""
    hsv = [labels * _HUE_STEP % 1, 0.9 - 0.2 * (labels % 3), 0.9 - 0.25 * (labels % 2)]
    colors = to_rgba_array(hsv_to_rgb(np.stack(hsv, axis=1)))
    is_first = labels < len(_FIRST_COLORS)
    colors[is_first] = _FIRST_COLORS[labels[is_first]]
    colors[labels < 0] = to_rgba_array(OUTLIER)
    return colors


def set_axis_labels(ax: Axes, title: str, x: object, y: object) -> Axes:
    ax.set_title(title, **LITERAL_TEXT)
    ax.set_xlabel(str(x), **LITERAL_TEXT)
    ax.set_ylabel(str(y), **LITERAL_TEXT)
    return ax


def add_legend(ax: Axes, n_clusters: int, names: Sequence[Any] | None, n_outliers: int) -> None:
    """Add a legend beside the axes for the first 20 clusters, which are the largest."""
    if names is not None and len(names) != n_clusters:
        raise ValueError(f"names must hold one name for each of the {n_clusters} clusters.")
    shown = np.arange(min(n_clusters, _MAX_LEGEND))
    entries = [
        (Line2D([], [], color=color, marker="o", linestyle=""), str(name))
        for color, name in zip(get_colors(shown), shown if names is None else names, strict=False)
    ]
    if n_clusters > len(shown):
        entries.append((Line2D([], [], linestyle=""), f"{n_clusters - len(shown):,} more"))
    if n_outliers:
        cross = Line2D([], [], color=OUTLIER, marker="x", linestyle="")
        entries.append((cross, f"outliers ({n_outliers:,})"))
    legend = ax.legend(
        [handle for handle, _ in entries],
        ["-"] * len(entries),  # Given here, a name that starts with "_" could be dropped.
        loc="upper left",
        bbox_to_anchor=(1, 1),
        frameon=False,
        fontsize="small",
        ncols=1 + len(entries) // 13,
        handletextpad=0,
        columnspacing=0.5,
    )
    for text, (_, name) in zip(legend.get_texts(), entries, strict=True):
        text.set(text=name, **LITERAL_TEXT)
