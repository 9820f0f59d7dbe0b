"""Small models of every method, graph and search. Only the public API of dc39621 is used.

To write the fixtures, run with that release installed:

    python -m tests.saved_models.cases tests/saved_models/format_1
"""

import lzma
import pickle
import sys
import tempfile
from pathlib import Path

import dask.array
import joblib
import numpy as np
import pandas as pd
from scipy import sparse
from scipy.spatial.distance import cdist, cityblock
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import eigencut
from eigencut import SpectralClustering, SpectralEmbedding
from eigencut.eigen import smallest_eigenpairs
from eigencut.graph.graph import Graph
from eigencut.input.points import Points
from eigencut.neighbors import build_index

OPERATIONS = {
    "labels_": lambda model, rows: model.labels_,
    "predict": lambda model, rows: model.predict(rows),
    "transform": lambda model, rows: model.transform(rows),
    "embedding_": lambda model, rows: model.embedding_,
    "eigenvalues_": lambda model, rows: model.eigenvalues_,
    "affinity_matrix_": lambda model, rows: model.affinity_matrix_[:20],
    "probabilities_": lambda model, rows: model.probabilities_,
    "exemplars_": lambda model, rows: [len(indices) for indices in model.exemplars_],
    "recut": lambda model, rows: model.recut(3).labels_,
    "recut to auto": lambda model, rows: model.recut("auto").labels_,
    "split": lambda model, rows: model.split(0).labels_,
    "split_components": lambda model, rows: model.split_components(2).labels_,
    "diagnose": lambda model, rows: eigencut.diagnose(model).n_nodes,
}


def make_blobs(n_rows, n_features=2, seed=0):
    """Return three unequal blobs in a plane, rounded so that the fixtures compress."""
    rng = np.random.default_rng(seed)
    labels = np.searchsorted([0.45, 0.78], rng.random(n_rows))
    plane = np.array([[9, 1], [6, 6], [1, 8.5]])[labels] + 0.8 * rng.normal(size=(n_rows, 2))
    return np.tile(np.round(plane * 64) / 64, n_features // 2)


def compute_rbf(rows, others=None):
    return np.exp(-cdist(rows, rows if others is None else others, "sqeuclidean") / 4)


X, NEW = make_blobs(60), make_blobs(20, seed=1)
LONG = make_blobs(4200)
WEIGHTS = np.arange(len(X)) % 3
DUPLICATED = np.vstack([X, X[:10]])


def fit_model(X=X, new=NEW, sample_weight=None, reads=(), **parameters):
    model = SpectralClustering(**{"n_clusters": 2} | parameters)
    model.fit(X, sample_weight=sample_weight)
    for attribute in reads:
        getattr(model, attribute)
    return model, new


def fit_embedding(X=X, **parameters):
    return SpectralEmbedding(**parameters).fit(X), NEW


def fit_memmap(**parameters):
    with tempfile.TemporaryFile() as file:
        rows = np.memmap(file, LONG.dtype, "w+", shape=LONG.shape)
        rows[:] = LONG
        return fit_model(rows, n_landmarks=30, **parameters)


def make_dask_array(rows=LONG):
    return dask.array.from_array(rows, (len(rows) // 2, -1))


def make_frame(rows):
    return pd.DataFrame(rows, columns=["x", "y"])


def drop_long_distances(distances):
    return sparse.csr_array(distances * (distances < 4))


ALL_ATTRIBUTES = ("embedding_", "eigenvalues_", "affinity_matrix_", "probabilities_", "exemplars_")
MODELS = {
    "default": lambda: fit_model(make_blobs(400), n_clusters="auto"),
    "attributes_read": lambda: fit_model(reads=ALL_ATTRIBUTES),
    "weighted": lambda: fit_model(sample_weight=WEIGHTS, label_outliers=True),
    "data_frame": lambda: fit_model(make_frame(X), make_frame(NEW), n_clusters=range(2, 5)),
    "split": lambda: (fit_model()[0].split(0), NEW),
    "exact": lambda: fit_model(neighbor_search="exact", random_state=np.random.default_rng(0)),
    "cells": lambda: fit_model(make_blobs(900), neighbor_search="cells", n_neighbors=5),
    "cells_projected": lambda: fit_model(
        make_blobs(130, 96), make_blobs(20, 96, seed=1), neighbor_search="cells"
    ),
    "faiss_flat": lambda: fit_model(neighbor_search="faiss-flat"),
    "faiss_ivf": lambda: fit_model(make_blobs(120), neighbor_search="faiss-ivf"),
    "faiss_hnsw": lambda: fit_model(neighbor_search="faiss-hnsw"),
    "cosine": lambda: fit_model(metric="cosine"),
    "manhattan": lambda: fit_model(metric="manhattan"),
    "metric_function": lambda: fit_model(metric=cityblock),
    "sparse_rows": lambda: fit_model(sparse.csr_array(X), sparse.csr_array(NEW)),
    "distances": lambda: fit_model(cdist(X, X), cdist(NEW, X), WEIGHTS, metric="precomputed"),
    "sparse_distances": lambda: fit_model(
        drop_long_distances(cdist(X, X)), drop_long_distances(cdist(NEW, X)), metric="precomputed"
    ),
    "affinities": lambda: fit_model(
        compute_rbf(X), compute_rbf(NEW, X), WEIGHTS, affinity="precomputed"
    ),
    "pruned_affinities": lambda: fit_model(
        compute_rbf(X), compute_rbf(NEW, X), affinity=eigencut.PrecomputedGraph(8)
    ),
    "nearest_neighbors": lambda: fit_model(
        DUPLICATED, affinity="nearest_neighbors", assign_labels="discretize"
    ),
    "knn": lambda: fit_model(
        affinity=eigencut.KnnGraph(8, weights="gaussian"),
        assign_labels=eigencut.KMeansLabels(first="drop"),
        laplacian="random_walk",
    ),
    "radius": lambda: fit_model(affinity=eigencut.RadiusGraph(3.0), laplacian="unnormalized"),
    "full": lambda: fit_model(affinity=eigencut.FullGraph()),
    "dense": lambda: fit_model(affinity="rbf", method="dense"),
    "kernel": lambda: fit_model(affinity="laplacian", gamma=1.0),
    "truncated": lambda: fit_model(gamma=0.5, method="sparse"),
    "anchor": lambda: fit_model(sample_weight=WEIGHTS, method="anchor", n_landmarks=20),
    "anchor_recipe": lambda: fit_model(affinity=eigencut.AnchorGraph(20), reads=ALL_ATTRIBUTES),
    "nystrom": lambda: fit_model(method="nystrom", n_landmarks=20),
    "nystrom_recipe": lambda: fit_model(
        affinity=eigencut.NystromGraph(20), laplacian="unnormalized", reads=ALL_ATTRIBUTES
    ),
    "nystrom_kernel": lambda: fit_model(
        method="nystrom", n_landmarks=20, affinity="laplacian", gamma=0.5
    ),
    "memmap_anchor": lambda: fit_memmap(method="anchor", reads=("exemplars_",)),
    "memmap_nystrom": lambda: fit_memmap(method="nystrom"),
    "dask_anchor": lambda: fit_model(make_dask_array(), method="anchor", n_landmarks=30),
    "dask_nystrom": lambda: fit_model(
        make_dask_array(), method="nystrom", n_landmarks=30, reads=("eigenvalues_",)
    ),
    "dask_loaded": lambda: fit_model(make_dask_array(X)),
    "embedding": lambda: fit_embedding(),
    "embedding_function": lambda: fit_embedding(affinity=compute_rbf),
    "embedding_nystrom": lambda: fit_embedding(method="nystrom", n_landmarks=20),
    "embedding_dask": lambda: fit_embedding(make_dask_array(), method="anchor", n_landmarks=30),
}


def make_public_objects():
    """Return, by name, everything besides a fitted estimator that the manual hands to users."""
    model = fit_model()[0]
    graph, points = Graph.from_matrix(compute_rbf(X[:20])), Points.of(X)
    return {
        "clustering": SpectralClustering(4, affinity=eigencut.KnnGraph("log", symmetrize="max")),
        "embedding": SpectralEmbedding(3, gamma=2.0),
        "knn": eigencut.KnnGraph(7, weights="binary"),
        "radius": eigencut.RadiusGraph(2.0, sigma="90%"),
        "full": eigencut.FullGraph(min_weight=0.1),
        "precomputed": eigencut.PrecomputedGraph(5),
        "anchor": eigencut.AnchorGraph(20, selection="uniform"),
        "nystrom": eigencut.NystromGraph(20, may_yield=True),
        "kmeans_labels": eigencut.KMeansLabels(unit_rows=False),
        "report": model.report_,
        "cut_scores": eigencut.cut_scores(compute_rbf(X), model.labels_),
        "count_scores": eigencut.compare_n_clusters(model, range(2, 5)),
        "diagnosis": eigencut.diagnose(fit_model(gamma=50.0)[0]),
        "stability": eigencut.measure_stability(model, X, n_repeats=2),
        "sweep": eigencut.sweep_graphs(X, 3, n_neighbors=(5, 8), sigmas=("median",)),
        "graph": graph,
        "eigenpairs": smallest_eigenpairs(graph, 3, rng=np.random.default_rng(0)),
        "points": points,
        "index": build_index(points),
        "neighbors": build_index(points).neighbors(3),
    }


def run_operation(name, model, rows):
    result = OPERATIONS[name](model, rows)
    return result.toarray() if sparse.issparse(result) else np.asarray(result)


def run_supported_operations(model, rows):
    """Return the result of each operation that works on a copy of `model` loaded from a pickle."""
    results = {}
    for name in OPERATIONS:
        try:
            results[name] = run_operation(name, pickle.loads(pickle.dumps(model)), rows)
        except (AttributeError, TypeError, ValueError):
            continue
    return results


def write_fixtures(output_directory):
    def write_pickle(name, content):
        (output_directory / f"{name}.pkl.xz").write_bytes(lzma.compress(pickle.dumps(content)))

    for name, fit in MODELS.items():
        model, rows = fit()
        results = run_supported_operations(model, rows)
        if len(results.get("embedding_", ())) > 1000:
            results["embedding_"] = results["embedding_"][:100]
        # Pickles of pandas and SciPy objects need not outlive those libraries' versions.
        rows = rows.toarray() if sparse.issparse(rows) else np.asarray(rows)
        parameters = {key: repr(value) for key, value in model.get_params().items()}
        write_pickle(name, {"model": model, "rows": rows, "results": results, "repr": parameters})
        print(name, "lacks", *(OPERATIONS.keys() - results.keys()))
    objects = make_public_objects()
    write_pickle("objects", {name: (value, repr(value)) for name, value in objects.items()})
    pipeline = make_pipeline(StandardScaler(), SpectralClustering(3)).fit(X)
    content = pipeline, NEW, pipeline.predict(NEW)
    joblib.dump(content, output_directory / "pipeline.joblib")
    joblib.dump(content, output_directory / "pipeline_compressed.joblib", compress=3)


if __name__ == "__main__":
    from tests.saved_models import cases  # Pickles must not name functions of `__main__`.

    cases.write_fixtures(Path(sys.argv[1]))
