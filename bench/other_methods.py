"""Clustering methods that are not spectral, as jobs for the runner. None of them is told k."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import sparse

from bench.job import BenchmarkedMethod, Problem, StageTimer

_N_NEIGHBORS = 15  # scanpy's default
# Of the mean cluster size. HDBSCAN's default of 10 rows fragments large data.
_MIN_CLUSTER_FRACTION = 0.05


def time_without_compiling(
    cluster: Callable[[Problem], np.ndarray], problem: Problem, timer: StageTimer
) -> np.ndarray:
    """Pause `timer` while numba compiles, so that compilation cannot cause a timeout either."""
    from numba.core import event

    class TimerPause(event.Listener):
        depth = 0  # Compilations nest.

        def on_start(self, _) -> None:
            self.depth += 1
            if self.depth == 1:
                timer.__exit__()

        def on_end(self, _) -> None:
            self.depth -= 1
            if self.depth == 0:
                timer.__enter__()

    with timer, event.install_listener("numba:compiler_lock", TimerPause()):
        return cluster(problem)


def _run_evoc(problem: Problem) -> np.ndarray:
    from evoc import EVoC

    return EVoC().fit_predict(problem.X)


def _run_fast_hdbscan(problem: Problem) -> np.ndarray:
    from fast_hdbscan import HDBSCAN

    min_size = max(int(_MIN_CLUSTER_FRACTION * len(problem.X) / problem.n_clusters), 10)
    return HDBSCAN(min_cluster_size=min_size, min_samples=10).fit_predict(problem.X)


def _run_leiden(problem: Problem, metric: str = "euclidean") -> np.ndarray:
    """Maximize modularity on a given graph, or on PyNNDescent's neighbor graph as scanpy does."""
    import igraph

    if problem.is_graph:
        edges = np.column_stack(sparse.triu(problem.X, k=1, format="coo").coords)
    else:
        from pynndescent import NNDescent

        X = sparse.csr_matrix(problem.X) if sparse.issparse(problem.X) else problem.X
        indices = NNDescent(X, metric, n_neighbors=_N_NEIGHBORS, n_jobs=-1).neighbor_graph[0][:, 1:]
        edges = np.column_stack([np.arange(indices.size) // indices.shape[1], indices.ravel()])
        edges = edges[edges[:, 1] >= 0]
    graph = igraph.Graph(problem.X.shape[0], edges)
    return np.array(graph.community_leiden("modularity", n_iterations=2).membership)


def _make_method(name: str, cluster: Callable[[Problem], np.ndarray]) -> BenchmarkedMethod:
    return BenchmarkedMethod(name, partial(time_without_compiling, cluster), family=name)


def make_leiden(metric: str = "euclidean") -> BenchmarkedMethod:
    # Unlike the others, PyNNDescent compiles for a minute in every process.
    return replace(_make_method("Leiden", partial(_run_leiden, metric=metric)), forks=True)


EVOC = _make_method("EVoC", _run_evoc)
FAST_HDBSCAN = _make_method("fast_hdbscan", _run_fast_hdbscan)
