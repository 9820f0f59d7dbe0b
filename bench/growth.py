"""Time each row of the speed matrix at two sizes, ten times apart: steepest growth first."""

from dataclasses import replace

from bench.matrix_rows import ROWS
from bench.report import make_timing_parser, parse_limits, save_results
from bench.runner import Result, compare_methods
from bench.tables import format_cell, format_markdown_table

REDUNDANT_ROWS = ("size 30", "size 300", "size 3k", "size 20k", "size 100k", "k auto, small")
QUADRATIC_ROWS = ("method dense", "search exact", "metric manhattan", "sparse text")


def compute_growth(small: Result, large: Result, field: str) -> float | None:
    return (
        getattr(large, field) / getattr(small, field)
        if large.status == small.status == "ok"
        else None
    )


def format_table(results: dict[str, list[Result]]) -> str:
    steepest_first = sorted(
        results, key=lambda name: -(compute_growth(*results[name], "seconds") or 1e9)
    )
    lines = (
        [
            name,
            *(result.note or format_cell(result.seconds, ".3g") for result in results[name]),
            *(
                format_cell(compute_growth(*results[name], field), ".1f")
                for field in ("seconds", "peak_bytes")
            ),
            format_cell(results[name][1].ari, ".3f"),
        ]
        for name in steepest_first
    )
    return format_markdown_table(
        ["row", "seconds", "at 10x", "x time", "x memory", "ARI at 10x"], lines
    )


def main() -> None:
    parser = make_timing_parser("growth", __doc__)
    parser.add_argument("--points", type=int, default=100_000, help="the smaller size")
    args = parser.parse_args()
    results, text = {}, "--only matches no row."
    for row in ROWS:
        name = row.data.name
        if name not in REDUNDANT_ROWS + QUADRATIC_ROWS and any(part in name for part in args.only):
            sizes = (replace(row.data, n_points=n) for n in (args.points, 10 * args.points))
            results[name] = [
                compare_methods(data, [row.method], parse_limits(args))[0] for data in sizes
            ]
            text = save_results(args.out, results, format_table(results))
    print(text)


if __name__ == "__main__":
    main()
