"""Time the default call, with k given and not, beside the fastest methods of any kind.

A baseline's cell is its time over that of eigencut with k given, and its ARI. A baseline that is
stopped at `--lead` times eigencut's time has a lower bound, marked >, and no ARI.
"""

import math
from dataclasses import replace
from pathlib import Path

from bench import datasets as make
from bench import eigencut_jobs
from bench.datasets import Dataset, define_dataset
from bench.other_methods import EVOC, FAST_HDBSCAN, make_leiden
from bench.report import compute_speedup, make_timing_parser, parse_limits, save_results
from bench.runner import GB, Result, compare_methods
from bench.spectral_baselines import EXPERT
from bench.tables import format_cell, format_markdown_table

K, M = 1_000, 1_000_000
LEIDEN = make_leiden()
FOR_EMBEDDINGS = (EVOC, LEIDEN, EXPERT)
FAMILIES = [baseline.family for baseline in (EVOC, FAST_HDBSCAN, LEIDEN, EXPERT)]
DEFAULT_LEAD = 4.0
WARM_UP_ROWS = 20 * K  # Enough to load the kernels of the approximate searches

# Each row has a data set, the baselines that are made for such data, and the estimator's options.
ROWS = [
    (define_dataset("moons, 2 features", make.generate_moons, M), (FAST_HDBSCAN, EXPERT), {}),
    (
        define_dataset("sheets, 128 features", make.generate_curved_sheets, M, d=128, k=20),
        (EVOC, LEIDEN),
        {},
    ),
    (
        define_dataset("sheets, 1,536 features", make.generate_curved_sheets, 30 * K, d=1536, k=8),
        FOR_EMBEDDINGS,
        {},
    ),
    (
        define_dataset("words, 50 features", make.generate_word_vectors, 400 * K, d=50, k=20),
        (EVOC, LEIDEN),
        {},
    ),
    *(
        (define_dataset("TF-IDF", make.generate_topic_text, n, k=20), (make_leiden("cosine"),), {})
        for n in (20 * K, 200 * K)
    ),
    *(
        (
            define_dataset("manhattan, 32 features", make.generate_curved_sheets, n, d=32, k=10),
            (make_leiden("manhattan"),),
            {"metric": "manhattan"},
        )
        for n in (5 * K, 50 * K)
    ),
    *(
        (define_dataset(f"network, k = {k}", make.generate_power_law_graph, M, k=k), (LEIDEN,), {})
        for k in (20, 500)
    ),
    *(
        (define_dataset("tiny components", make.generate_small_components, n, k=5), (LEIDEN,), {})
        for n in (30 * K, 300 * K)
    ),
]


def _format_seconds(result: Result) -> str:
    return format_cell(result.seconds, ".3g") if result.status == "ok" else result.status


def format_baseline(results: list[Result], family: str) -> str:
    baseline = next((result for result in results if result.family == family), None)
    if baseline is None:
        return ""
    ratio = compute_speedup(results[0], results, family)
    if ratio is None:
        return "failed"
    if baseline.status == "timeout":
        return f"> {math.floor(round(10 * ratio, 6)) / 10:g}×"
    return f"{ratio:.1f}×, {baseline.ari:.3f}"


def format_row(data: Dataset, results: list[Result]) -> list[str]:
    given, auto = results[:2]
    return [
        data.name,
        f"{data.n_points:,}",
        *(f"{_format_seconds(run)}, {format_cell(run.ari, '.3f')}" for run in (given, auto)),
        format_cell(given.peak_bytes and given.peak_bytes / GB, ".2f"),
        *(format_baseline(results, family) for family in FAMILIES),
    ]


def main() -> None:
    parser = make_timing_parser("fastest", __doc__)
    parser.set_defaults(lead=DEFAULT_LEAD)
    add = parser.add_argument
    add("--data", type=Path, help="directory with vectors/mnist.npz; without it MNIST is left out")
    add("--scale", type=float, default=1.0, help="fraction of each set's points to use")
    add("--no-baselines", action="store_true", help="time eigencut alone")
    args = parser.parse_args()
    mnist = (
        [(replace(make.define_mnist(args.data), name="MNIST, 784 features"), FOR_EMBEDDINGS, {})]
        if args.data
        else []
    )
    rows = [row for row in mnist + ROWS if any(part in row[0].name for part in args.only)]
    if not rows:
        parser.error(f"--only matches none of: {'; '.join(row[0].name for row in mnist + ROWS)}")
    header = ["Data", "Rows", "k given: s, ARI", '`"auto"`: s, ARI', "Peak GB", *FAMILIES]
    results, lines = {}, []
    for data, baselines, options in rows:
        given = eigencut_jobs.make_method(**options)
        auto = eigencut_jobs.make_method(name='eigencut, "auto"', n_clusters="auto", **options)
        methods = [replace(method, warm_up_rows=WARM_UP_ROWS) for method in (given, auto)]
        data = replace(data, n_points=round(data.n_points * args.scale))
        runs = compare_methods(
            data, [*methods, *(() if args.no_baselines else baselines)], parse_limits(args)
        )
        results[f"{data.name}, {data.n_points:,} rows"] = runs
        lines.append(format_row(data, runs))
        text = save_results(args.out, results, format_markdown_table(header, lines))
    print(text)


if __name__ == "__main__":
    main()
