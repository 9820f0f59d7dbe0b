"""Measure the landmark methods at their largest, and their quality beside the dense method."""

from pathlib import Path

import numpy as np

from bench import eigencut_jobs
from bench.baselines import N_LANDMARKS, choose_gamma
from bench.datasets import define_dataset, generate_blobs, generate_moons, generate_rings
from bench.job import BenchmarkedMethod, Problem, StageTimer
from bench.labeled import load_labeled
from bench.methods import REAL_SETS
from bench.report import format_results, make_timing_parser, parse_limits, save_results
from bench.runner import Result, compare_methods, score_labels
from eigencut import SpectralClustering

ANCHOR, NYSTROM = (
    eigencut_jobs.make_method(name=method, method=method) for method in ("anchor", "nystrom")
)
N_COMPARED, N_SEEDS = 10_000, 10


def run_sklearn_nystroem(problem: Problem, timer: StageTimer) -> None:
    from sklearn.kernel_approximation import Nystroem

    features = Nystroem(gamma=choose_gamma(problem), n_components=N_LANDMARKS, random_state=0)
    with timer:
        features.fit_transform(problem.X)


TIMED = {
    "blobs, 500,000": (
        define_dataset("blobs", generate_blobs, 500_000, d=50, k=10),
        [NYSTROM, BenchmarkedMethod("Nystroem.fit_transform", run_sklearn_nystroem)],
    ),
    "moons, 10 million": (define_dataset("moons", generate_moons, 10**7), [ANCHOR]),
    "rings, 10 million": (define_dataset("rings", generate_rings, 10**7, k=3), [ANCHOR]),
} | {
    f"growth, {name}, {n:,}": (define_dataset(name, generator, n, **shape), [NYSTROM, ANCHOR])
    for name, generator, shape in [
        ("moons", generate_moons, {}),
        ("blobs", generate_blobs, {"d": 50, "k": 10}),
    ]
    for n in (10**5, 10**6)
}


def score_fit(name: str, X: np.ndarray, y: np.ndarray, n_seeds: int = 1, **options) -> Result:
    models = (SpectralClustering(len(set(y)), random_state=s, **options) for s in range(n_seeds))
    scores = [score_labels(y, model.fit_predict(X)) for model in models]
    means = {key: float(np.mean([each[key] for each in scores])) for key in ("ari", "nmi")}
    return Result(name, "", "ok", **means)


def compare_with_dense(X: np.ndarray, y: np.ndarray) -> list[Result]:
    """Score Nyström and the whole kernel, whose eigenvectors LOBPCG finds sooner than LAPACK."""
    methods = {"nystrom": {}, "dense": {"eigen_solver": "lobpcg"}}
    return [
        score_fit(
            f"{method}, {labels}", X, y, affinity="rbf", method=method, assign_labels=labels, **rest
        )
        for labels in ("cut", "njw")
        for method, rest in methods.items()
    ]


def main(argv: list[str] | None = None) -> None:
    parser = make_timing_parser("methods_targets", __doc__)
    parser.add_argument("--data", type=Path, help="directory with the real sets under vectors/")
    args, results, sections = parser.parse_args(argv), {}, []
    limits, real_sets = parse_limits(args), REAL_SETS if args.data else ()

    def load_real_set(name: str, n_rows: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        data = load_labeled(args.data, f"vectors/{name}")
        return data.X[:n_rows], data.references[0][:n_rows]

    rows = {
        title: lambda timed=timed: compare_methods(*timed, limits) for title, timed in TIMED.items()
    }
    rows["dense, blobs"] = lambda: compare_with_dense(*generate_blobs(N_COMPARED, 50, 10))
    rows["dense, moons"] = lambda: compare_with_dense(*generate_moons(N_COMPARED))
    for name in real_sets:
        rows[f"dense, {name}"] = lambda name=name: compare_with_dense(
            *load_real_set(name, N_COMPARED)
        )
        rows[f"seeds, {name}"] = lambda name=name: [
            score_fit("anchor", *load_real_set(name), N_SEEDS, method="anchor", n_landmarks=1000)
        ]
    for title, measure in rows.items():
        if any(part in title for part in args.only):
            results[title] = measure()
            sections.append(f"## {title}\n\n{format_results(results[title])}")
            print(sections[-1], flush=True)
            save_results(args.out, results, "\n\n".join(sections))


if __name__ == "__main__":
    main()
