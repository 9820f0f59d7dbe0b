"""Time every feature on many kinds of input, beside the baselines that have it: worst rows first.

The exit status is 1 if eigencut fails a row or falls under its ARI floor. Missed speed targets
are only printed, since they depend on what else the machine is doing.
"""

import sys
from dataclasses import replace
from math import inf

from bench.matrix_rows import ROWS, Row
from bench.report import compute_speedup, make_timing_parser, parse_limits, save_results
from bench.runner import GB, Result, compare_methods, find_fastest
from bench.tables import format_cell, format_markdown_table

QUICK_POINTS = 3_000
MIN_POINTS_PER_CLUSTER = 15  # With fewer, a neighbor graph cannot keep clusters apart.
TARGETS = {"sklearn": (20_000, 3.0), "expert": (100_000, 2.0)}  # From this size, this speed-up
TOLERANCE_SECONDS = 0.02  # By which a small fit may trail scikit-learn
ARI_TOLERANCE = 0.005  # A handful of boundary points

Measured = tuple[Row, list[Result]]


def list_failures(row: Row, eigencut_result: Result) -> list[str]:
    if eigencut_result.status != "ok":
        return [eigencut_result.note]
    if row.ari_floor is not None and eigencut_result.ari < row.ari_floor:
        return [f"ARI under {row.ari_floor}"]
    return []


def list_missed_targets(row: Row, results: list[Result]) -> list[str]:
    eigencut_result, missed = results[0], []
    for family, (min_points, target) in TARGETS.items():
        if (
            row.data.n_points >= min_points
            and (compute_speedup(eigencut_result, results, family) or inf) < target
        ):
            missed.append(f"under {target:g}x {family}")
    if eigencut_result.status == "ok" and (baseline := find_fastest(results, "sklearn")):
        if eigencut_result.seconds > baseline.seconds + TOLERANCE_SECONDS:
            missed.append("slower than sklearn")
        if baseline.ari is not None and eigencut_result.ari < baseline.ari - ARI_TOLERANCE:
            missed.append("ARI under sklearn's")
    return missed


def get_sort_key(measured: Measured) -> tuple[bool, bool, float]:
    row, results = measured
    worst_ratio = min(compute_speedup(results[0], results, family) or inf for family in TARGETS)
    return not list_failures(row, results[0]), not list_missed_targets(row, results), worst_ratio


def _format_baseline_cells(results: list[Result], family: str) -> list[str]:
    baseline = find_fastest(results, family)
    if baseline is None:
        return ["failed" if any(result.family == family for result in results) else "", ""]
    at_least = "over " if baseline.status == "timeout" else ""
    return [
        at_least + format_cell(compute_speedup(results[0], results, family), ".3g"),
        format_cell(baseline.ari, ".3f"),
    ]


def format_table(measured: list[Measured]) -> str:
    header = ["row", "points", "seconds", "peak GB", "ARI"]
    header += [title for family in TARGETS for title in (f"x {family}", "its ARI")]
    lines = []
    for row, results in sorted(measured, key=get_sort_key):
        eigencut_result = results[0]
        lines.append(
            [
                row.data.name,
                f"{row.data.n_points:,}",
                format_cell(eigencut_result.seconds, ".3g"),
                format_cell(eigencut_result.peak_bytes and eigencut_result.peak_bytes / GB, ".2f"),
                format_cell(eigencut_result.ari, ".3f"),
                *(text for family in TARGETS for text in _format_baseline_cells(results, family)),
                "; ".join(list_failures(row, eigencut_result) + list_missed_targets(row, results)),
            ]
        )
    return format_markdown_table([*header, "missed"], lines)


def limit_row_size(row: Row, max_points: int) -> Row:
    n = min(row.data.n_points, max(max_points, MIN_POINTS_PER_CLUSTER * row.data.n_clusters))
    return replace(row, data=replace(row.data, n_points=n))


def select_baselines(row: Row) -> list:
    """Leave out the expert where it has no target: tuning it takes longer than the row."""
    expert_counts = row.data.n_points >= TARGETS["expert"][0]
    return [baseline for baseline in row.baselines if baseline.family != "expert" or expert_counts]


def main() -> None:
    parser = make_timing_parser("matrix", __doc__)
    add = parser.add_argument
    add("--no-baselines", action="store_true")
    add("--max-points", type=int, default=sys.maxsize, help="shrink larger rows to this size")
    add("--quick", action="store_true", help=f"--no-baselines --max-points {QUICK_POINTS}")
    args = parser.parse_args()
    max_points = QUICK_POINTS if args.quick else args.max_points
    rows = [
        limit_row_size(row, max_points)
        for row in ROWS
        if any(p in row.data.name for p in args.only)
    ]
    if not rows:
        parser.error(f"--only matches none of: {'; '.join(row.data.name for row in ROWS)}")

    measured: list[Measured] = []
    for row in rows:
        baselines = [] if args.no_baselines or args.quick else select_baselines(row)
        measured.append(
            (row, compare_methods(row.data, [row.method, *baselines], parse_limits(args)))
        )
        by_name = {done.data.name: results for done, results in measured}
        text = save_results(args.out, by_name, format_table(measured))
    print(text)
    sys.exit(any(list_failures(row, results[0]) for row, results in measured))


if __name__ == "__main__":
    main()
