"""Plots for `bench.methods`: time and memory against n, and quality against time."""

import math
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from bench.runner import GB, Result

Results = dict[tuple[str, int], list[Result]]  # by data set and number of points

N_EIGENCUT_METHODS = (
    4  # The first methods are eigencut's methods, which get solid lines and markers.
)
MARKERS = "osD^vPX*"
N_COLUMNS = 3
MAX_QUALITY_POINTS = 100_000  # Beyond this, few baselines finish.


def format_title(name: str, n_points: int) -> str:
    return f"{name}, {n_points:,} points"


def write_plots(results: Results, methods: list[str], path: Path) -> None:
    """Write `path` with -time.png, -memory.png and -quality.png for its suffix."""
    styles = {name: _get_style(index) for index, name in enumerate(methods)}
    done = {key: [r for r in row if r.status == "ok"] for key, row in results.items()}
    figures = {
        "time": _plot_against_size(done, styles, "seconds", lambda result: result.seconds),
        "memory": _plot_against_size(
            done, styles, "peak GB", lambda result: result.peak_bytes / GB
        ),
        "quality": _plot_quality(done, styles),
    }
    for name, figure in figures.items():
        handles = {line.get_label(): line for axes in figure.axes for line in axes.lines}
        shown = [handles[method] for method in methods if method in handles]
        figure.legend(
            handles=shown, loc="outside lower center", ncols=N_EIGENCUT_METHODS, frameon=False
        )
        figure.savefig(path.with_name(f"{path.stem}-{name}.png"), dpi=110)


def _get_style(index: int) -> dict:
    line_style = (
        {"linestyle": "-"}
        if index < N_EIGENCUT_METHODS
        else {"linestyle": ":", "markerfacecolor": "none"}
    )
    return {"color": f"C{index}", "marker": MARKERS[index]} | line_style


def _create_panels(titles: list[str], x_label: str, y_label: str):
    from matplotlib.figure import Figure

    n_columns, n_rows = min(len(titles), N_COLUMNS), math.ceil(len(titles) / N_COLUMNS)
    figure = Figure((max(4.2 * n_columns, 6.5), 3.4 * n_rows + 0.7), layout="constrained")
    for index, title in enumerate(titles, 1):
        axes = figure.add_subplot(n_rows, n_columns, index, title=title, xscale="log")
        axes.set(xlabel=x_label, ylabel=y_label)
        axes.grid(alpha=0.3)
    return figure


def _set_decimal_ticks(axis) -> None:
    from matplotlib.ticker import LogLocator

    axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter("")


def _plot_against_size(
    results: Results, styles: dict, label: str, value: Callable[[Result], float]
):
    counts = Counter(name for name, _ in results)
    names = [name for name, count in counts.items() if count > 1] or list(counts)
    figure = _create_panels(names, "points", label)
    for axes, name in zip(figure.axes, names, strict=True):
        runs = [(key[1], r) for key in sorted(results) if key[0] == name for r in results[key]]
        for method, style in styles.items():
            if line := [(n, value(r)) for n, r in runs if r.method == method]:
                axes.plot(*zip(*line, strict=True), label=method, **style)
        axes.set_yscale("log")
        _set_decimal_ticks(axes.yaxis)
    return figure


def _plot_quality(results: Results, styles: dict):
    shown: dict[str, int] = {}
    for name, n_points in sorted(results, key=lambda key: key[1]):
        if name not in shown or n_points <= MAX_QUALITY_POINTS:
            shown[name] = n_points
    figure = _create_panels([format_title(*key) for key in shown.items()], "seconds", "ARI")
    for axes, key in zip(figure.axes, shown.items(), strict=True):
        for result in results[key]:
            style = styles[result.method] | {"linestyle": "none", "markersize": 9}
            axes.plot(result.seconds, result.ari, label=result.method, **style)
        axes.set_ylim(-0.05, 1.05)
        _set_decimal_ticks(axes.xaxis)
    return figure
