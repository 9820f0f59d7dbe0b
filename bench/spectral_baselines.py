"""The pipelines that eigencut is timed against."""

from functools import partial

import numpy as np
from scipy import sparse

from bench.job import BenchmarkedMethod, Problem, StageTimer

SOLVERS = ("amg", "arpack", "lobpcg")  # Usually fastest first: its time limits the others.
AMG_SHIFT = 1e-5  # Multigrid needs a definite matrix; scikit-learn shifts by as much.
EXPERT_TOLERANCE = 1e-4
EXPERT_ITERATIONS = 40


def run_sklearn_spectral(problem: Problem, timer: StageTimer, **options) -> np.ndarray:
    from sklearn.cluster import SpectralClustering

    affinity = "precomputed" if problem.is_graph else "nearest_neighbors"
    defaults = {"affinity": affinity, "n_neighbors": 10, "n_jobs": -1, "random_state": 0}
    with timer:
        return SpectralClustering(problem.n_clusters, **defaults | options).fit_predict(problem.X)


def make_sklearn_baselines(**options) -> list[BenchmarkedMethod]:
    """Return scikit-learn's `SpectralClustering` with each solver, on a 10-neighbor graph."""
    return [
        BenchmarkedMethod(
            f"sklearn-{solver}",
            partial(run_sklearn_spectral, eigen_solver=solver, **options),
            "sklearn",
        )
        for solver in SOLVERS
    ]


def build_connectivity(indices: np.ndarray) -> sparse.csr_array:
    """Return scikit-learn's symmetric neighbor graph, with the 32-bit indices PyAMG needs."""
    n, width = indices.shape
    indptr = np.arange(0, n * width + 1, width, dtype=np.int32)
    parts = np.full(indices.size, 0.5), indices.ravel().astype(np.int32), indptr
    directed = sparse.csr_array(parts, shape=(n, n))
    return directed + directed.T


def _compute_amg_eigenvectors(affinity: sparse.csr_array, n_vectors: int) -> np.ndarray:
    from pyamg import smoothed_aggregation_solver
    from scipy.sparse.csgraph import laplacian
    from scipy.sparse.linalg import lobpcg

    matrix, root_degrees = laplacian(affinity, normed=True, return_diag=True, dtype=np.float64)
    matrix = matrix.tocsr() + AMG_SHIFT * sparse.eye_array(len(root_degrees), format="csr")
    multigrid = smoothed_aggregation_solver(matrix, B=root_degrees[:, None].astype(np.float64))
    start = np.random.default_rng(0).normal(size=(len(root_degrees), n_vectors))
    start[:, 0] = root_degrees
    stopping = {"tol": EXPERT_TOLERANCE, "maxiter": EXPERT_ITERATIONS}
    return lobpcg(matrix, start, M=multigrid.aspreconditioner(), largest=False, **stopping)[1]


def run_expert_pipeline(problem: Problem, timer: StageTimer) -> np.ndarray:
    """Search with the best index, solve by PyAMG-preconditioned LOBPCG, then run k-means."""
    from sklearn.cluster import KMeans
    from sklearn.preprocessing import normalize

    from bench.expert_search import find_expert_neighbors

    indices = None if problem.is_graph else find_expert_neighbors(problem.X, timer)
    with timer:
        affinity = problem.X if indices is None else build_connectivity(indices)
        embedding = normalize(_compute_amg_eigenvectors(affinity, problem.n_clusters))
        return KMeans(problem.n_clusters, random_state=0).fit_predict(embedding)


EXPERT = BenchmarkedMethod("expert", run_expert_pipeline, "expert")
