"""The clustering methods whose quality is compared, each at its usual settings.

Time is not measured here, so the baselines that start from neighbors share one exact search.
"""

from collections.abc import Callable
from dataclasses import dataclass
from random import Random

import numpy as np
from scipy import sparse
from sklearn import cluster
from sklearn.decomposition import PCA
from sklearn.neighbors import NearestNeighbors

from bench.spectral_baselines import build_connectivity

N_NEIGHBORS = 15  # The default of UMAP and of scanpy, counting the point itself
SKLEARN_NEIGHBORS = 10
MAX_TREE_FEATURES = 20  # Beyond this, a tree visits nearly every point.
MAX_ARPACK_ROWS = 12_000  # Its sparse factorization fills in on larger graphs.
MAX_QUADRATIC_ROWS = 20_000  # All pairs of distances take 3 GB here.
N_PRINCIPAL = 50
LOG_RESOLUTIONS = (-6.0, 2.0)
N_BISECTIONS = 14  # They narrow the resolution to about a thousandth of itself.

NOTES = f"""\
sklearn: 10 neighbors, or the graph itself; `amg` above {MAX_ARPACK_ROWS:,} rows, else `arpack`.
Above {MAX_QUADRATIC_ROWS:,} rows, ward merges only along the 10-neighbor graph, and hdbscan and
genie see at most {N_PRINCIPAL} principal components. hdbscan's noise counts as one cluster.
leiden: modularity on scanpy's graph; leiden-k tunes its resolution to k sizeable communities.
Neither hdbscan nor leiden is told k."""


@dataclass(frozen=True, eq=False)
class Task:
    """What a method may see: the data, k, a seed, and each row's nearest rows on request."""

    X: np.ndarray | sparse.csr_array
    is_graph: bool
    n_clusters: int
    seed: int
    neighbors: Callable[[], tuple[np.ndarray, np.ndarray]]  # Indices, then distances


def find_exact_neighbors(X) -> tuple[np.ndarray, np.ndarray]:
    if sparse.issparse(X) or X.shape[1] <= MAX_TREE_FEATURES:
        distances, indices = NearestNeighbors(n_neighbors=N_NEIGHBORS).fit(X).kneighbors(X)
        return indices, distances
    import faiss

    centered = np.ascontiguousarray(X - X.mean(axis=0), np.float32)
    squared_distances, indices = faiss.knn(centered, centered, N_NEIGHBORS)
    return indices, np.sqrt(squared_distances.clip(0))


def _build_sklearn_graph(task: Task) -> sparse.csr_array:
    if task.is_graph:
        return task.X.astype(np.float64)
    return build_connectivity(task.neighbors()[0][:, :SKLEARN_NEIGHBORS])


def _to_dense(X) -> np.ndarray:
    return X.toarray() if sparse.issparse(X) else X


def _reduce_large_input(task: Task) -> np.ndarray:
    if task.X.shape[0] > MAX_QUADRATIC_ROWS and task.X.shape[1] > N_PRINCIPAL:
        return PCA(N_PRINCIPAL, random_state=task.seed).fit_transform(task.X)
    return _to_dense(task.X)


def _run_eigencut(task: Task, n_clusters: int | str) -> np.ndarray:
    import eigencut

    affinity = "precomputed" if task.is_graph else "auto"
    model = eigencut.SpectralClustering(n_clusters, affinity=affinity, random_state=task.seed)
    return model.fit_predict(task.X)


def run_sklearn_spectral(task: Task) -> np.ndarray:
    solver = "amg" if task.X.shape[0] > MAX_ARPACK_ROWS else "arpack"
    return cluster.SpectralClustering(
        task.n_clusters, affinity="precomputed", eigen_solver=solver, random_state=task.seed
    ).fit_predict(_build_sklearn_graph(task))


def _run_kmeans(X, task: Task) -> np.ndarray:
    return cluster.KMeans(task.n_clusters, n_init=10, random_state=task.seed).fit_predict(X)


def run_ward(task: Task) -> np.ndarray:
    edges = _build_sklearn_graph(task) if task.X.shape[0] > MAX_QUADRATIC_ROWS else None
    model = cluster.AgglomerativeClustering(task.n_clusters, connectivity=edges)
    return model.fit_predict(_to_dense(task.X))


def run_hdbscan(task: Task) -> np.ndarray:
    X = _reduce_large_input(task)
    all_pairs = X.shape[1] > MAX_TREE_FEATURES and len(X) <= MAX_QUADRATIC_ROWS
    return cluster.HDBSCAN(algorithm="brute" if all_pairs else "auto", copy=True).fit_predict(X)


def run_genie(task: Task) -> np.ndarray:
    import genieclust

    return genieclust.Genie(n_clusters=task.n_clusters).fit_predict(_reduce_large_input(task))


def _prepare_leiden(task: Task) -> Callable[[float], np.ndarray]:
    import igraph
    from umap.umap_ import fuzzy_simplicial_set

    affinity = task.X
    if not task.is_graph:
        indices, distances = task.neighbors()
        affinity, *_ = fuzzy_simplicial_set(
            task.X, N_NEIGHBORS, None, None, knn_indices=indices, knn_dists=distances
        )
    upper = sparse.triu(affinity, k=1, format="coo")
    graph = igraph.Graph(upper.shape[0], np.column_stack([upper.row, upper.col]).tolist())
    graph.es["weight"] = upper.data.tolist()
    igraph.set_random_number_generator(Random(task.seed))
    return lambda resolution: np.array(
        graph.community_leiden("modularity", "weight", resolution).membership
    )


def run_tuned_leiden(task: Task) -> np.ndarray:
    """Bisect the resolution for k communities of at least a tenth of the mean size.

    Counting every tiny component as a community would drive the resolution to zero.
    """
    communities_at = _prepare_leiden(task)
    min_size = task.X.shape[0] / (10 * task.n_clusters)
    low, high = LOG_RESOLUTIONS
    tried = []
    for _ in range(N_BISECTIONS):
        middle = (low + high) / 2
        labels = communities_at(10**middle)
        excess = np.count_nonzero(np.bincount(labels) >= min_size) - task.n_clusters
        if excess == 0:
            return labels
        tried.append((abs(excess), labels))
        low, high = (low, middle) if excess > 0 else (middle, high)
    return min(tried, key=lambda attempt: attempt[0])[1]


def run_umap_kmeans(task: Task) -> np.ndarray:
    import umap

    layout = umap.UMAP(
        N_NEIGHBORS,
        n_components=min(10, task.X.shape[1]),
        min_dist=0.0,  # As UMAP's guide to clustering advises
        precomputed_knn=task.neighbors(),
        random_state=task.seed,
    )
    return _run_kmeans(layout.fit_transform(task.X), task)


@dataclass(frozen=True)
class Method:
    cluster: Callable[[Task], np.ndarray]
    finds_k: bool = False
    takes_graphs: bool = False


METHODS = {
    "eigencut": Method(lambda task: _run_eigencut(task, task.n_clusters), takes_graphs=True),
    "eigencut-auto": Method(
        lambda task: _run_eigencut(task, "auto"), finds_k=True, takes_graphs=True
    ),
    "sklearn": Method(run_sklearn_spectral, takes_graphs=True),
    "kmeans": Method(lambda task: _run_kmeans(task.X, task)),
    "ward": Method(run_ward),
    "genie": Method(run_genie),
    "leiden-k": Method(run_tuned_leiden, takes_graphs=True),
    "umap-kmeans": Method(run_umap_kmeans),
    "hdbscan": Method(run_hdbscan, finds_k=True),
    "leiden": Method(lambda task: _prepare_leiden(task)(1.0), finds_k=True, takes_graphs=True),
}
