"""Time the default call and the baselines on MNIST, moons and curved sheets."""

from dataclasses import replace
from pathlib import Path

from bench import eigencut_jobs
from bench.datasets import define_dataset, define_mnist, generate_curved_sheets, generate_moons
from bench.report import (
    compute_speedup,
    format_results,
    make_timing_parser,
    parse_limits,
    save_results,
)
from bench.runner import Result, compare_methods
from bench.spectral_baselines import EXPERT, make_sklearn_baselines

QUICK_POINTS = 5_000
BASELINES = [*make_sklearn_baselines(), EXPERT]
FAMILIES = ("sklearn", "expert")
DETAILS = ("index", "recall", "search_s", "stage_s", "embedding_s")


def _format_value(value: object) -> str:
    if isinstance(value, dict):
        return "(" + ", ".join(f"{key} {_format_value(part)}" for key, part in value.items()) + ")"
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def format_section(title: str, results: list[Result]) -> str:
    lines = [f"## {title}", "", format_results(results), ""]
    for family in FAMILIES:
        if ratio := compute_speedup(results[0], results, family):
            lines.append(f"- fastest {family} time / eigencut's time: {ratio:.3g}")
    for result in results:
        facts = [
            f"{key} {_format_value(result.details[key])}"
            for key in DETAILS
            if key in result.details
        ]
        if facts:
            lines.append(f"- {result.method}: {'; '.join(facts)}")
    return "\n".join(lines)


def main() -> None:
    parser = make_timing_parser("main", __doc__)
    add = parser.add_argument
    add("--data", type=Path, help="directory with vectors/mnist.npz; without it MNIST is left out")
    names = [*FAMILIES, *(baseline.name for baseline in BASELINES if baseline.name not in FAMILIES)]
    add("--baselines", nargs="*", default=FAMILIES, choices=names, help="none: eigencut alone")
    add("--scale", type=float, default=1.0, help="fraction of each set's points to use")
    add("--quick", action="store_true", help=f"use {QUICK_POINTS:,} points of each set")
    add("--no-embedding", action="store_true", help="do not time the first access to embedding_")
    args = parser.parse_args()

    datasets = [
        *([define_mnist(args.data)] if args.data else []),
        define_dataset("moons", generate_moons, 1_000_000),
        define_dataset("curved", generate_curved_sheets, 1_000_000, d=128, k=20),
    ]
    chosen = [data for data in datasets if any(part in data.name for part in args.only)]
    if not chosen or not 0 < args.scale <= 1:
        parser.error(f"give --only among {[data.name for data in datasets]} and 0 < --scale <= 1")
    methods = [
        eigencut_jobs.make_method(
            eigencut_jobs.time_fit if args.no_embedding else eigencut_jobs.time_fit_and_embedding
        ),
        *(
            baseline
            for baseline in BASELINES
            if {baseline.name, baseline.family} & set(args.baselines)
        ),
    ]
    results = {}
    for data in chosen:
        n = QUICK_POINTS if args.quick else round(data.n_points * args.scale)
        title = f"{data.name}, {n:,} points"
        results[title] = compare_methods(replace(data, n_points=n), methods, parse_limits(args))
        text = save_results(
            args.out, results, "\n\n".join(map(format_section, results, results.values()))
        )
    print(text)


if __name__ == "__main__":
    main()
