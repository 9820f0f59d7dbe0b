"""Every public feature as a small call, to be run on a device and compared with the CPU.

A feature takes `put`, which moves an array to the device, and returns its results by name.
"""

import io
import pickle
from functools import partial

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.metrics import adjusted_rand_score

import eigencut
from eigencut import SpectralClustering, SpectralEmbedding
from eigencut.graph.coarsening import build_hierarchy
from eigencut.graph.graph import Graph
from eigencut.kernels.backend import CPU, get_device, is_on_gpu, to_host

ON_HOST = {
    "eigenvalues",
    "exemplars",
    "matrix",
    "numbers",
}  # Other results are on the input's device.
_MIN_AGREEMENT = 0.97  # A GPU rounds in its own way, which can move a point on a boundary.
_MAX_ERROR = 0.02  # relative; eigenvectors are solved to 1e-3 of a gap


def generate_blobs(n_rows=420, n_features=2, dtype=np.float64, seed=0):
    """Return three unequal blobs that touch, so that no eigenvalue is repeated."""
    rng = np.random.default_rng(seed)
    centers = np.array([[3, 3], [7.5, 3], [5, 7.5]])[rng.choice(3, n_rows, p=[0.45, 0.33, 0.22])]
    plane = centers + rng.normal(size=(n_rows, 2))
    basis = np.linalg.qr(np.random.default_rng(0).normal(size=(n_features, 2)))[0]
    return (plane if n_features == 2 else plane @ basis.T).astype(dtype)


X, NEW = generate_blobs(), generate_blobs(50, seed=1)
WIDE = generate_blobs(900, 100, np.float32)
DISTANCES = cdist(X, X)
AFFINITY = np.exp(-(DISTANCES**2))
WEIGHTS = np.random.default_rng(0).integers(3, size=len(X)).astype(float)


def _fit_model(put, X=X, n_clusters=3, sample_weight=None, **options):
    weights = None if sample_weight is None else put(sample_weight)
    model = SpectralClustering(n_clusters, **options).fit(put(X), sample_weight=weights)
    assert model.report_.device == get_device(model.labels_).name, model.report_.device_reason
    return model


def run_labels(put, **options):
    model = _fit_model(put, **options)
    return {"labels": model.labels_, "numbers": [model.n_clusters_, model.report_.n_nodes]}


def run_fitted_methods(put, new=NEW, **options):
    model = _fit_model(put, **options)
    results = {
        "labels": model.labels_,
        "embedding": model.embedding_,
        "eigenvalues": model.eigenvalues_,
        "probabilities": model.probabilities_,
        "exemplars": np.concatenate(model.exemplars_),
        "matrix": model.affinity_matrix_,
        "predicted labels": model.predict(put(new)),
        "transformed": model.transform(put(new)),
        "outlier scores": model.outlier_scores_,
        "sample scores": model.score_samples(put(new)),
        "vote fractions": model.predict_proba(put(new)),
        "coarse labels": model.hierarchy_.get_labels(2),
        "recut labels": model.recut(2).labels_,
    }
    loaded = eigencut.load_pickle(io.BytesIO(pickle.dumps(model)))
    return results | {
        "unpickled labels": loaded.predict(put(new)),
        "unpickled transformed": loaded.transform(put(new)),
    }


def run_splits(put):
    model = _fit_model(put, np.vstack([X, X + 100]), 2)
    return {
        "split labels": model.split(0, 3).labels_,
        "component labels": model.split_components(3).labels_,
    }


def run_cluster_hierarchy(put):
    model = _fit_model(put, np.vstack([generate_blobs(3000), generate_blobs(3000) + 100]), "auto")
    hierarchy = model.hierarchy_
    assert isinstance(hierarchy, eigencut.ClusterHierarchy)
    return {"labels": hierarchy.get_labels(2), "numbers": hierarchy.levels[:1]}


def run_constraints(put, n_rows=420, n_clusters=4, **options):
    """Constrain the halves of two distant copies of the blobs, against the clusters."""
    rows = np.vstack([generate_blobs(n_rows), generate_blobs(n_rows, seed=1) + 100])
    known_labels = np.full(len(rows), -1)
    known_labels[:60] = rows[:60, 0] > 5.5
    left, right = n_rows + rows[n_rows:, 0].argsort()[[n_rows // 8, -n_rows // 8]]
    model = SpectralClustering(n_clusters, **options).fit(
        put(rows),
        known_labels=put(known_labels),
        must_link=put(np.array([[left, right]])),
        cannot_link=[(0, left)],
    )
    return {"labels": model.labels_, "leaf labels": model.hierarchy_.get_labels(model.n_clusters_)}


def run_projected_outliers(put):
    rows = WIDE + 0.3 * np.random.default_rng(0).normal(size=WIDE.shape).astype(np.float32)
    model = _fit_model(put, rows)
    assert "projected" in model.report_.graph
    return {"scores": model.outlier_scores_, "new scores": model.score_samples(put(2 * rows[:9]))}


def run_embedding(put, **options):
    model = SpectralEmbedding(2, **options)
    return {"embedding": model.fit_transform(put(X)), "transformed": model.transform(put(NEW))}


def run_embedding_attributes(put):
    model = SpectralEmbedding(2).fit(put(X))
    return {
        "embedding": model.embedding_,
        "eigenvalues": model.eigenvalues_,
        "matrix": model.affinity_matrix_,
    }


def run_neighbors(put, X=X, **options):
    indices, distances = eigencut.nearest_neighbors(put(X), 8, **options)
    return {"indices": indices, "distances": distances}


def run_hierarchy(put):
    graph = Graph.from_matrix(eigencut.affinity_matrix(WIDE, device="cpu")).to_device(
        get_device(put(X))
    )
    levels = build_hierarchy(graph, 30)
    return {
        "labels": levels.aggregates[0].labels,
        "numbers": [each.n_nodes for each in levels.graphs],
    }


def run_eigenpairs(put, **options):
    values, vectors = eigencut.eigenpairs(put(AFFINITY), 4, **options)
    return {"eigenvalues": values, "vectors": vectors}


def run_graph_functions(put):
    actual = eigencut.spectral_clustering(put(AFFINITY), n_clusters=3)
    scores = eigencut.cut_scores(put(AFFINITY), actual)
    assert isinstance(scores, eigencut.CutScores)
    return {
        "labels": actual,
        "embedding": eigencut.spectral_embedding(put(AFFINITY), n_components=2),
        "matrix": eigencut.laplacian_matrix(put(AFFINITY)),
        "numbers": scores.volumes,
    }


def run_cluster_embedding(put):
    rows = put(generate_blobs(21_000))  # So many are sampled.
    return {"labels": eigencut.cluster_embedding(rows, 3, "kmeans", n_init=2)}


def run_diagnostics(put):
    model = _fit_model(put)
    results = {
        eigencut.Report: model.report_,
        eigencut.CountScores: (scores := eigencut.compare_n_clusters(model, range(2, 5))),
        eigencut.Stability: (stability := eigencut.measure_stability(model, put(X), n_repeats=1)),
        eigencut.Diagnosis: eigencut.diagnose(model),
        eigencut.Sweep: (sweep := eigencut.sweep_graphs(put(X), 3, n_neighbors=[8])),
    }
    assert all(isinstance(result, kind) and repr(result) for kind, result in results.items())
    return {"numbers": [*scores.silhouette, stability.resampling.ari, *sweep.agreement.ravel()]}


def _expand_option(feature, option, values, **options):
    """Return a feature for each of the `values` of an option, by name."""
    shown = "".join(f", {name}={value}" for name, value in options.items() if np.ndim(value) == 0)
    return {
        f"{feature.__name__.removeprefix('run_')}, {option}={value}{shown}": partial(
            feature, **{option: value}, **options
        )
        for value in values
    }


_BUILDERS = [
    *(eigencut.KnnGraph(weights=name) for name in ("local", "gaussian", "binary", "shared")),
    *(eigencut.KnnGraph(weights=name) for name in ("cosine", "exp_cosine", "geodesic")),
    eigencut.KnnGraph("connect", symmetrize="max"),
    eigencut.RadiusGraph(1.2),
    eigencut.FullGraph(),
    eigencut.AnchorGraph(60, selection="uniform"),
    eigencut.NystromGraph(60, selection="kmeans++"),
]
_ASSIGNERS = ["njw", "kmeans", "discretize", "cluster_qr", eigencut.KMeansLabels(first="project")]
_LAPLACIANS = ["symmetric", "random_walk", "unnormalized"]
_PRUNED = eigencut.PrecomputedGraph(np.int64(10))

FEATURES = {
    **_expand_option(run_neighbors, "neighbor_search", ["tree", "exact"]),
    "neighbors, IVF": partial(run_neighbors, X=WIDE, neighbor_search="cells"),
    "neighbors, in a wide tree": partial(run_neighbors, X=WIDE[:, :20], neighbor_search="tree"),
    "neighbors, low-dimensional IVF": partial(run_neighbors, neighbor_search="cells"),
    "neighbors, by cosine": partial(run_neighbors, X=WIDE, metric="cosine"),
    "graph": lambda put: {"matrix": eigencut.affinity_matrix(put(X))},
    "hierarchy": run_hierarchy,
    **_expand_option(run_eigenpairs, "eigen_solver", ["lobpcg", "lanczos", "dense"]),
    "cluster_embedding": run_cluster_embedding,
    "functions of a graph": run_graph_functions,
    **_expand_option(run_fitted_methods, "laplacian", _LAPLACIANS),
    **_expand_option(run_fitted_methods, "method", ["anchor", "nystrom"], n_landmarks=60),
    **_expand_option(run_fitted_methods, "method", ["dense", "sparse"], gamma=1.0),
    "fitted_methods, precomputed": partial(
        run_fitted_methods, X=AFFINITY, new=AFFINITY[:20], affinity="precomputed"
    ),
    **_expand_option(run_fitted_methods, "method", ["auto", "anchor"], label_outliers=True),
    "fitted_methods, weighted": partial(run_fitted_methods, sample_weight=WEIGHTS),
    **_expand_option(run_labels, "n_clusters", ["auto", range(2, 6), 1, 60]),
    **_expand_option(run_labels, "assign_labels", _ASSIGNERS, n_init=2),
    **_expand_option(run_labels, "eigen_solver", ["lanczos", "dense"]),
    **_expand_option(run_labels, "affinity", ["nearest_neighbors", "laplacian", *_BUILDERS]),
    "labels, of many rows": partial(run_labels, X=generate_blobs(6000)),
    "labels, in many dimensions": partial(run_labels, X=WIDE, neighbor_search="cells"),
    "labels, of integers with copies": partial(run_labels, X=(4 * X).astype(np.int16)),
    "labels, of half precision by columns": partial(run_labels, X=np.asfortranarray(X, np.float16)),
    "labels, with outliers": partial(run_labels, X=np.vstack([X, [[40, 40]]]), label_outliers=True),
    "labels, of a pruned matrix": partial(run_labels, X=AFFINITY, affinity=_PRUNED),
    "labels, from distances on the CPU": lambda put: {
        "labels": SpectralClustering(3, metric="precomputed").fit_predict(put(DISTANCES))
    },
    "splits": run_splits,
    "cluster_hierarchy": run_cluster_hierarchy,
    **_expand_option(run_constraints, "n_clusters", [2, 4, "auto"]),
    **_expand_option(run_constraints, "method", ["anchor"], n_landmarks=100),
    "constraints, of many rows": partial(run_constraints, n_rows=3000, n_clusters=3),
    "outliers, of projected rows": run_projected_outliers,
    "fit_transform": lambda put: {"embedding": SpectralClustering(3).fit_transform(put(X))},
    "embedding, attributes": run_embedding_attributes,
    **_expand_option(run_embedding, "method", ["auto", "anchor", "nystrom"], n_landmarks=60),
    "diagnostics": run_diagnostics,
}


def check_feature(name, device):
    """Assert that `device` gives nearly the CPU's results, on the expected device, repeatably."""
    expected, actual, again = (FEATURES[name](put) for put in (CPU.put, device.put, device.put))
    for key, value in actual.items():
        assert is_on_gpu(value) == (key not in ON_HOST), f"{key} is on the wrong device."
        value = _as_array(value)
        assert np.array_equal(value, _as_array(again[key])), f"{key} differs between runs."
        _assert_close(key, value, _as_array(expected[key]))


def _as_array(value):
    if sparse.issparse(value):
        return value.toarray()
    return to_host(value) if is_on_gpu(value) else np.asarray(value)


def _assert_close(key, actual, expected):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), key
    if key.endswith("labels"):
        agreement = adjusted_rand_score(expected, actual)
    elif key in ("indices", "exemplars"):
        agreement = np.mean(actual == expected)
    else:
        error = np.linalg.norm(actual - expected) / np.linalg.norm(expected)
        assert error <= _MAX_ERROR, f"{key} is {error:.2g} off the CPU's."
        return
    assert agreement >= _MIN_AGREEMENT, f"{key} agrees with the CPU's to only {agreement:.3f}."
