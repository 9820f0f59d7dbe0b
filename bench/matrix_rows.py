"""The rows of the speed matrix. To time another input or feature, add a row."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bench import datasets as make
from bench import eigencut_jobs
from bench.datasets import Dataset, define_dataset
from bench.job import BenchmarkedMethod
from bench.spectral_baselines import EXPERT, make_sklearn_baselines

SKLEARN = tuple(make_sklearn_baselines())
BOTH = (*SKLEARN, EXPERT)
K, M = 1_000, 1_000_000


@dataclass(frozen=True)
class Row:
    data: Dataset  # Its name is the row's.
    ari_floor: float | None  # None for data without structure
    method: BenchmarkedMethod
    baselines: Sequence[BenchmarkedMethod]


def make_row(
    name, generator, n, shape, floor, baselines=BOTH, job=eigencut_jobs.time_fit, **options
) -> Row:
    """Describe `job` with the estimator's `options` on `generator(n, **shape)`."""
    return Row(
        define_dataset(name, generator, n, **shape),
        floor,
        eigencut_jobs.make_method(job, **options),
        baselines,
    )


def make_sklearn_row(name, generator, n, shape, floor, **options) -> Row:
    """Describe a fit with options that scikit-learn has too, and is given."""
    return make_row(name, generator, n, shape, floor, make_sklearn_baselines(**options), **options)


SHEETS = {"d": 32, "k": 10}
BLOBS = {"d": 8, "k": 5}

ROWS = [
    make_row("size 30", make.generate_blobs, 30, {"d": 2, "k": 2}, 0.99),
    make_row("size 300", make.generate_moons, 300, {}, 0.95),
    make_row("size 3k", make.generate_moons, 3 * K, {}, 0.99),
    make_row("size 20k", make.generate_moons, 20 * K, {}, 0.99),
    make_row("size 100k", make.generate_rings, 100 * K, {"k": 3}, 0.99),
    make_row("size 1M", make.generate_rings, M, {"k": 3}, 0.99),
    make_row("size 10M", make.generate_moons, 10 * M, {}, 0.99),
    make_row("features 3", make.generate_blobs, 100 * K, {"d": 3, "k": 10}, 0.98),
    make_row("features 8", make.generate_blobs, 100 * K, {"d": 8, "k": 10}, 0.98),
    make_row("features 32", make.generate_curved_sheets, 100 * K, SHEETS, 0.95),
    make_row("features 384", make.generate_curved_sheets, 100 * K, {"d": 384, "k": 10}, 0.95),
    make_row("features 1536", make.generate_curved_sheets, 50 * K, {"d": 1536, "k": 10}, 0.9),
    make_row("clusters 100", make.generate_blobs, 100 * K, {"d": 16, "k": 100}, 0.97),
    make_row("clusters 1000", make.generate_blobs, 100 * K, {"d": 16, "k": 1000}, 0.95),
    make_row(
        "clusters 1000, 384 features", make.generate_curved_sheets, M, {"d": 384, "k": 1000}, 0.9
    ),
    make_row("dtype float32", make.generate_blobs, 50 * K, {"d": 64, "k": 10}, 0.98),
    make_row(
        "dtype float64", make.generate_blobs, 50 * K, {"d": 64, "k": 10, "dtype": np.float64}, 0.98
    ),
    make_row("dtype uint8", make.generate_quantized_sheets, 50 * K, {"d": 64, "k": 10}, 0.95),
    make_row("sparse text", make.generate_topic_text, 20 * K, {"k": 20}, 0.95, SKLEARN),
    make_row("duplicates", make.generate_repeated_moons, 200 * K, {}, 0.99),
    make_row("uneven moons", make.generate_moons, 100 * K, {"fraction": 0.01}, 0.95),
    make_row(
        "uneven blobs", make.generate_blobs, 100 * K, {"d": 16, "k": 8, "imbalance": 200}, 0.95
    ),
    make_row("noise 2 features", make.generate_uniform_noise, 100 * K, {"d": 2, "k": 10}, None),
    make_row("noise 32 features", make.generate_uniform_noise, 100 * K, {"d": 32, "k": 10}, None),
    make_row("graph power law", make.generate_power_law_graph, M, {"k": 10}, 0.9),
    make_row("graph components", make.generate_small_components, 100 * K, {"k": 5}, 0.9),
    make_row("k auto, small", make.generate_blobs, 300, BLOBS, 0.95, (), n_clusters="auto"),
    make_row("k auto", make.generate_blobs, 100 * K, BLOBS, 0.95, (), n_clusters="auto"),
    make_row("k range", make.generate_blobs, 100 * K, BLOBS, 0.95, (), n_clusters=range(2, 12)),
    make_row("method dense", make.generate_blobs, 2 * K, BLOBS, 0.98, (), method="dense"),
    make_row("method nystrom", make.generate_blobs, 100 * K, BLOBS, 0.95, method="nystrom"),
    make_row("method anchor", make.generate_moons, M, {}, 0.99, method="anchor"),
    make_sklearn_row(
        "affinity rbf", make.generate_blobs, 5 * K, BLOBS, 0.98, affinity="rbf", gamma=0.1
    ),
    make_sklearn_row(
        "affinity knn", make.generate_blobs, 50 * K, BLOBS, 0.98, affinity="nearest_neighbors"
    ),
    make_sklearn_row("neighbors 30", make.generate_blobs, 50 * K, BLOBS, 0.98, n_neighbors=30),
    make_row(
        "metric cosine", make.generate_curved_sheets, 50 * K, SHEETS, 0.95, (), metric="cosine"
    ),
    make_row("metric manhattan", make.generate_blobs, 20 * K, BLOBS, 0.98, (), metric="manhattan"),
    *(
        make_row(
            f"search {search}",
            make.generate_curved_sheets,
            50 * K,
            SHEETS,
            0.95,
            neighbor_search=search,
        )
        for search in ("exact", "faiss")
    ),
    *(
        make_row(
            f"laplacian {laplacian}",
            make.generate_blobs,
            50 * K,
            BLOBS,
            0.98,
            (),
            laplacian=laplacian,
        )
        for laplacian in ("random_walk", "unnormalized")
    ),
    make_row("solver lobpcg", make.generate_blobs, 50 * K, BLOBS, 0.98, eigen_solver="lobpcg"),
    make_row(
        "solver lanczos", make.generate_blobs, 20 * K, BLOBS, 0.98, (), eigen_solver="lanczos"
    ),
    make_row("labels njw", make.generate_blobs, 50 * K, BLOBS, 0.98, assign_labels="njw"),
    *(
        make_sklearn_row(
            f"labels {labels}", make.generate_blobs, 50 * K, BLOBS, 0.98, assign_labels=labels
        )
        for labels in ("kmeans", "discretize", "cluster_qr")
    ),
    make_row(
        "outliers",
        make.generate_moons,
        100 * K,
        {},
        0.98,
        (),
        label_outliers=True,
        min_cluster_size=50,
    ),
    make_row(
        "sample weights",
        make.generate_moons,
        100 * K,
        {},
        0.99,
        (),
        eigencut_jobs.time_weighted_fit,
    ),
    make_row(
        "predict 2 features", make.generate_moons, 200 * K, {}, 0.99, (), eigencut_jobs.time_predict
    ),
    make_row(
        "predict 32 features",
        make.generate_curved_sheets,
        100 * K,
        SHEETS,
        0.95,
        (),
        eigencut_jobs.time_predict,
    ),
    make_row(
        "recut", make.generate_curved_sheets, 100 * K, SHEETS, 0.95, (), eigencut_jobs.time_recut
    ),
]
