"""Time what follows a fit on MNIST, or each graph graph builder on a million points."""

import argparse
import time
from pathlib import Path

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.metrics import adjusted_rand_score, roc_auc_score
from sklearn.metrics.cluster import contingency_matrix

from bench.datasets import generate_moons
from bench.tables import format_markdown_table
from eigencut import KnnGraph, RadiusGraph, SpectralClustering

N_FITTED = 60_000
N_WARM_UP = 6_000
BUILDERS = [
    KnnGraph(),
    KnnGraph("log", weights="gaussian"),
    KnnGraph(weights="shared"),
    KnnGraph(15, weights="geodesic"),
    RadiusGraph(0.003),
]


def time_call(function, *args):
    start = time.perf_counter()
    return function(*args), time.perf_counter() - start


def measure_fitted_methods(X: np.ndarray, y: np.ndarray, seed: int) -> list[str]:
    model, fit_s = time_call(SpectralClustering(10, random_state=seed).fit, X[:N_FITTED])
    predicted, predict_s = time_call(model.predict, X[N_FITTED:])
    _, recut_s = time_call(model.recut, 12)
    digits = linear_sum_assignment(-contingency_matrix(model.labels_, y[:N_FITTED]))[1]
    scores = (
        adjusted_rand_score(y[:N_FITTED], model.labels_),
        adjusted_rand_score(y[N_FITTED:], predicted),
        roc_auc_score(digits[model.labels_] == y[:N_FITTED], model.probabilities_),
    )
    return [str(seed), *(f"{figure:.3f}" for figure in (*scores, fit_s, predict_s, recut_s))]


def benchmark_mnist(directory: Path) -> str:
    with np.load(directory / "vectors" / "mnist.npz") as data:
        X, y = data["X"], data["y"]
    SpectralClustering(10).fit(X[:N_WARM_UP]).predict(X[:100])
    header = ["seed", "fit ARI", "predict ARI", "AUROC", "fit s", "predict s", "recut s"]
    return format_markdown_table(header, [measure_fitted_methods(X, y, seed) for seed in range(3)])


def benchmark_builders(n_points: int) -> str:
    X, y = generate_moons(n_points)
    rows = []
    for builder in BUILDERS:
        SpectralClustering(2, affinity=builder).fit(X[:N_WARM_UP])
        model, seconds = time_call(SpectralClustering(2, affinity=builder).fit, X)
        ari = adjusted_rand_score(y, model.labels_)
        rows.append([f"`{builder}`", f"{model.report_.n_edges:,}", f"{seconds:.1f}", f"{ari:.3f}"])
    return format_markdown_table(["graph builder", "edges", "fit s", "ARI"], rows)


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.toolbox", description=__doc__)
    parser.add_argument(
        "--data", type=Path, help="directory with vectors/mnist.npz; else the graph builders"
    )
    parser.add_argument("--points", type=int, default=1_000_000)
    args = parser.parse_args()
    print(benchmark_mnist(args.data) if args.data else benchmark_builders(args.points))


if __name__ == "__main__":
    main()
