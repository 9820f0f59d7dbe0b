"""Compare the dense, sparse, Nyström and anchor methods with baselines, from 1,000 points up."""

import json
import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from time import perf_counter

from bench import baselines, eigencut_jobs
from bench.datasets import (
    Dataset,
    LabeledData,
    define_dataset,
    generate_blobs,
    generate_moons,
    generate_rings,
)
from bench.job import BenchmarkedMethod
from bench.labeled import load_labeled
from bench.methods_plots import Results, format_title, write_plots
from bench.report import format_results, make_timing_parser, parse_limits, save_results
from bench.runner import Limits, Result, run_method, store_problem
from bench.spectral_baselines import run_sklearn_spectral

SIZES = (1_000, 10_000, 100_000, 1_000_000, 10_000_000)
QUICK_SIZES, QUICK_CAP = (1_000, 20_000), 3.0
REAL_SETS = ("pendigits", "usps", "letters", "mnist")
METHODS = [
    eigencut_jobs.make_method(name="dense", method="dense", affinity="rbf"),
    eigencut_jobs.make_method(name="sparse", method="sparse"),
    eigencut_jobs.make_method(name="nystrom", method="nystrom"),
    eigencut_jobs.make_method(name="anchor", method="anchor"),
    BenchmarkedMethod("scikit-learn", partial(run_sklearn_spectral, eigen_solver="amg")),
    BenchmarkedMethod("dask-ml", baselines.run_dask_nystrom),
    BenchmarkedMethod("k-means", baselines.run_kmeans),
    BenchmarkedMethod("kernel k-means", baselines.run_kernel_kmeans),
]


def _get_loaded_data(data: LabeledData, n: int) -> LabeledData:
    return data


def list_datasets(sizes: list[int], directory: Path | None, only: list[str]) -> Iterator[Dataset]:
    """Yield each generated shape at every size, ascending, then the real sets."""

    def is_selected(name: str) -> bool:
        return any(part in name for part in only)

    shapes = [
        ("moons", generate_moons, {}),
        ("rings", generate_rings, {}),
        ("blobs", generate_blobs, {"d": 50, "k": 10}),
    ]
    for name, generator, shape in shapes:
        if is_selected(name):
            yield from (define_dataset(name, generator, n, **shape) for n in sorted(sizes))
    for name in filter(is_selected, REAL_SETS if directory else ()):
        real = load_labeled(directory, f"vectors/{name}")
        whole = partial(_get_loaded_data, (real.X, real.references[0]))
        yield Dataset(name, len(real.X), real.n_clusters, whole)


def measure_methods(
    dataset: Dataset, methods: list[BenchmarkedMethod], results: Results, limits: Limits
) -> Iterator[Result]:
    """Yield a result for each method. One that failed on fewer points is not run again."""
    X, y = dataset.generate(dataset.n_points)
    with store_problem(X, dataset.n_clusters) as problem:
        del X
        for method in methods:
            if _has_failed_on_smaller_input(method.name, dataset, results):
                yield Result(method.name, "", "skipped", note="failed on fewer points")
            else:
                yield run_method(method, problem, y, limits)


def _has_failed_on_smaller_input(method: str, dataset: Dataset, results: Results) -> bool:
    return any(
        result.method == method and result.status != "ok"
        for (name, n_points), row in results.items()
        if name == dataset.name and n_points < dataset.n_points
        for result in row
    )


def load_results(path: Path) -> Results:
    results = {}
    for title, row in json.loads(path.read_text())["results"].items():
        name, count = title.removesuffix(" points").split(", ")
        results[name, int(count.replace(",", ""))] = [Result(**fields) for fields in row]
    return results


def write_results(path: Path, results: Results) -> str:
    titled = {format_title(*key): row for key, row in results.items()}
    sections = (f"## {title}\n\n{format_results(row)}" for title, row in titled.items())
    return save_results(path, titled, "\n\n".join(sections))


def main(argv: list[str] | None = None) -> None:
    parser = make_timing_parser("methods", __doc__)
    add, names = parser.add_argument, [method.name for method in METHODS]
    add("--data", type=Path, help="directory with vectors/mnist.npz and the other real sets")
    add("--sizes", type=int, nargs="+", default=SIZES, help="points in each generated set")
    add("--methods", nargs="+", default=names, choices=names)
    add("--quick", action="store_true", help="small moons only: about a minute")
    add("--resume", action="store_true", help="keep the results in --out, and run the rest")
    add("--stop-after", type=float, default=float("inf"), help="start no run after these seconds")
    args = parser.parse_args(argv)
    if args.out.suffix != ".json":  # a directory
        args.out /= "methods.json"
    limits, deadline = parse_limits(args), perf_counter() + args.stop_after
    if args.quick:
        args.sizes, args.only, limits = QUICK_SIZES, ["moons"], replace(limits, seconds=QUICK_CAP)

    results = load_results(args.out) if args.resume and args.out.exists() else {}
    for dataset in list_datasets(args.sizes, args.data, args.only):
        key = dataset.name, dataset.n_points
        missing = set(args.methods) - {result.method for result in results.get(key, [])}
        if not missing or perf_counter() > deadline:
            continue
        methods = [method for method in METHODS if method.name in missing]
        for result in measure_methods(dataset, methods, results, limits):
            progress = result.note or f"{result.seconds:.3g} s"
            print(f"{format_title(*key)}: {result.method}: {progress}", file=sys.stderr)
            results.setdefault(key, []).append(result)
            write_results(args.out, results)
            if perf_counter() > deadline:
                break
    if not results:
        parser.error("nothing was run: check --only, and give --data for the real sets")
    if any(result.status == "ok" for row in results.values() for result in row):
        write_plots(results, names, args.out)
    print(write_results(args.out, results))


if __name__ == "__main__":
    main()
