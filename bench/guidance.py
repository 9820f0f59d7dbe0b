"""Score the hierarchy and the constraints on real vectors, or time them on a million points."""

import argparse
import time
from pathlib import Path

import numpy as np
from sklearn.metrics import adjusted_rand_score

from bench.datasets import generate_curved_sheets, generate_moons
from bench.labeled import load_labeled
from bench.tables import format_markdown_table
from eigencut import SpectralClustering

VECTORS = ("banking77", "coil20", "isolet", "letters", "pbmc", "pendigits", "usps")
KNOWN_FRACTION, N_PAIRS, N_WARM_UP = 0.05, 500, 6000


def draw_known_labels(y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return np.where(rng.random(len(y)) < KNOWN_FRACTION, y, -1)


def draw_pairs(y: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
    pairs = rng.integers(len(y), size=(N_PAIRS, 2))
    is_same = y[pairs[:, 0]] == y[pairs[:, 1]]
    return {"must_link": pairs[is_same], "cannot_link": pairs[~is_same]}


def score_vectors(directory: Path, name: str, n_seeds: int) -> list[str]:
    data = load_labeled(directory, f"vectors/{name}")
    X, y, metric = data.X, data.references[0], "cosine" if name == "banking77" else "euclidean"
    hierarchy = SpectralClustering(metric=metric).fit(X).hierarchy_
    best_level = max(adjusted_rand_score(y, hierarchy.get_labels(k)) for k in hierarchy.levels)
    model, scores = SpectralClustering(len(np.unique(y)), metric=metric), []
    plain = adjusted_rand_score(y, model.fit_predict(X))
    for rng in map(np.random.default_rng, range(n_seeds)):
        is_unknown = (known_labels := draw_known_labels(y, rng)) < 0
        labels = model.fit_predict(X, known_labels=known_labels)
        with_pairs = adjusted_rand_score(y, model.fit_predict(X, **draw_pairs(y, rng)))
        scores.append((adjusted_rand_score(y[is_unknown], labels[is_unknown]), with_pairs))
    return [name, *(f"{score:.3f}" for score in (best_level, plain, *np.mean(scores, axis=0)))]


def measure_seconds(X: np.ndarray, y: np.ndarray) -> list[float]:
    """Return the CPU time of a plain fit, two lazy attributes and two constrained fits."""
    model, rng = SpectralClustering(len(np.unique(y)), n_jobs=1), np.random.default_rng(0)
    known_labels, pairs, times = (
        draw_known_labels(y, rng),
        draw_pairs(y, rng),
        [time.process_time()],
    )
    for step in (
        lambda: model.fit(X),
        lambda: model.hierarchy_,
        lambda: model.outlier_scores_,
        lambda: model.fit(X, known_labels=known_labels),
        lambda: model.fit(X, **pairs),
    ):
        step()
        times.append(time.process_time())
    return np.diff(times).tolist()


def time_generated(n_points: int) -> str:
    rows = []
    for name, (X, y) in {
        "moons": generate_moons(n_points),
        "20 curved sheets, 32 features": generate_curved_sheets(n_points, 32, 20),
    }.items():
        measure_seconds(X[:N_WARM_UP], y[:N_WARM_UP].astype(int))
        rows.append([name, *(f"{seconds:.2f}" for seconds in measure_seconds(X, y.astype(int)))])
    header = [
        "CPU seconds",
        "fit",
        "`hierarchy_`",
        "`outlier_scores_`",
        "fit, 5% known",
        "fit, 500 pairs",
    ]
    return format_markdown_table(header, rows)


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.guidance", description=__doc__)
    parser.add_argument("--data", type=Path, help="directory with vectors/; else the timings")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--points", type=int, default=1_000_000)
    args = parser.parse_args()
    if args.data:
        header = ["ARI", "best level", "k given", "5% known", "500 pairs"]
        print(
            format_markdown_table(
                header, [score_vectors(args.data, name, args.seeds) for name in VECTORS]
            )
        )
    else:
        print(time_generated(args.points))


if __name__ == "__main__":
    main()
