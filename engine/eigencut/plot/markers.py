"""Draw any number of labeled points with a bounded number of markers."""

import numpy as np
from matplotlib.axes import Axes

from eigencut.kernels.arithmetic import ceil_div
from eigencut.kernels.backend import Bools, Floats, Ints
from eigencut.plot.style import LITERAL_TEXT, OUTLIER, get_colors

_MAX_MARKERS = 20_000  # More points than this are binned,
_N_CELLS = 250  # on a grid of this many cells a side.
_TAIL_FRACTION = 0.005  # The view may leave out this fraction of the points at each side,
_VIEW_MARGIN = 1.5  # if they lie this many times the width of the rest beyond it.
_TOTAL_MARKER_AREA = 20_000  # in square points, shared among the markers
_MARKER_AREAS = (2.0, 28.0)
_MIN_OPACITY = 0.3


def draw_markers(
    ax: Axes,
    coordinates: Floats,
    labels: Ints,
    *,
    include_far_points: bool = False,
    scale: float = 1.0,
) -> None:
    """Draw the points, with outliers as crosses. Where they are binned, denser cells are darker."""
    if not include_far_points and (
        n_far := len(coordinates) - int((is_near := _is_in_view(coordinates)).sum())
    ):
        coordinates, labels = coordinates[is_near], labels[is_near]
        note = f"{n_far:,} far point(s) not shown"
        ax.text(0.01, 0.01, note, transform=ax.transAxes, fontsize="x-small", **LITERAL_TEXT)
    opacity = np.full(len(coordinates), 0.9)
    if len(coordinates) > _MAX_MARKERS:
        coordinates, labels, counts = _bin_points(coordinates, labels)
        density = np.log1p(counts) / np.log1p(np.percentile(counts, 90))
        opacity = np.minimum(_MIN_OPACITY + (1 - _MIN_OPACITY) * density, 1)
    colors, is_member = get_colors(labels), labels >= 0
    colors[:, 3] = opacity
    area = scale * float(np.clip(_TOTAL_MARKER_AREA / len(coordinates), *_MARKER_AREAS))
    x, y = coordinates[is_member].T
    ax.scatter(x, y, area, colors[is_member], linewidths=0, rasterized=True, zorder=2)
    if not is_member.all():
        x, y = coordinates[~is_member].T
        ax.scatter(x, y, max(area, 8), OUTLIER, marker="x", linewidths=0.7, rasterized=True)


def _is_in_view(coordinates: Floats) -> Bools:
    low, high = np.quantile(
        coordinates[:: ceil_div(len(coordinates), _MAX_MARKERS)],
        [_TAIL_FRACTION, 1 - _TAIL_FRACTION],
        axis=0,
    )
    margin = _VIEW_MARGIN * np.where(high > low, high - low, np.inf)
    return ((coordinates >= low - margin) & (coordinates <= high + margin)).all(axis=1)


def _bin_points(coordinates: Floats, labels: Ints) -> tuple[Floats, Ints, Ints]:
    """Return one point of each cluster in each cell, its label and their count, densest last."""
    keys = labels.astype(np.int64) + 1
    for column in coordinates.T:
        cells = (column - column.min()) / (np.ptp(column) or 1.0) * (_N_CELLS - 1)
        keys = keys * _N_CELLS + cells.astype(np.int64)
    _, first_indices, counts = np.unique(keys, return_index=True, return_counts=True)
    order = np.argsort(counts, kind="stable")
    order = order[-2 * _N_CELLS**2 :]  # Where many clusters overlap, the rest would be covered.
    return coordinates[first_indices[order]], labels[first_indices[order]], counts[order]
