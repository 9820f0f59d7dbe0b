"""The neighbor search of the expert pipeline: the fastest library index at recall 0.9.

Each index is built on all the points, then tuned and timed on a sample of queries. Only the
selected index's construction and its search of all the points are timed.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from math import inf, isqrt
from time import perf_counter

import faiss
import numpy as np
from pykdtree.kdtree import KDTree

from bench.job import StageTimer

N_RESULTS = 11  # Ten neighbors and the point itself
TARGET_RECALL = 0.9
N_QUERIES = 1_000
ONLY_TREE_FEATURES = 4  # Up to here a tree visits a few leaves a query, so it is always fastest.
MAX_TREE_FEATURES = 32  # Beyond this it visits nearly all of them.
SEARCH_WIDTHS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512)
POINTS_PER_LIST = 40  # The fewest on which FAISS trains a centroid without a warning
ADD_BLOCK = 20_000

Search = Callable[[np.ndarray], np.ndarray]
Settings = dict[str, Search]  # One index's searches by name, in order of increasing recall


@dataclass(frozen=True)
class Choice:
    name: str
    search: Search
    recall: float
    build_seconds: float
    expected_seconds: float


def _bind_search(index, params=None) -> Search:
    return lambda queries: index.search(queries, N_RESULTS, params=params)[1]


def _build_kdtree(X: np.ndarray, budget: float) -> Settings:
    tree = KDTree(X)
    return {"k-d tree": lambda queries: tree.query(queries, N_RESULTS)[1]}


def _build_flat(X: np.ndarray, budget: float) -> Settings:
    return {"flat": lambda queries: faiss.knn(queries, X, N_RESULTS)[1]}


def _build_ivf(X: np.ndarray, budget: float, cells_per_root: int) -> Settings:
    n_lists = max(1, min(cells_per_root * isqrt(len(X)), len(X) // POINTS_PER_LIST))
    index = faiss.index_factory(X.shape[1], f"IVF{n_lists},Flat")
    index.cp.max_points_per_centroid, index.cp.min_points_per_centroid = POINTS_PER_LIST, 1
    index.train(X)
    index.add(X)
    return {
        f"IVF{n_lists}, {search_width} probes": _bind_search(
            index, faiss.SearchParametersIVF(nprobe=search_width)
        )
        for search_width in SEARCH_WIDTHS
    }


def _build_hnsw(X: np.ndarray, budget: float) -> Settings:
    index, start = faiss.IndexHNSWFlat(X.shape[1], 16), perf_counter()
    for first in range(0, len(X), ADD_BLOCK):
        index.add(X[first : first + ADD_BLOCK])
        # Later points cost no less to add, so this underestimates the whole construction.
        if (perf_counter() - start) * len(X) / index.ntotal > budget:
            return {}
    return {
        f"HNSW16, ef {search_width}": _bind_search(
            index, faiss.SearchParametersHNSW(efSearch=search_width)
        )
        for search_width in SEARCH_WIDTHS
    }


def _list_builders(n_features: int) -> Iterator[Callable[[np.ndarray, float], Settings]]:
    if n_features <= MAX_TREE_FEATURES:
        yield _build_kdtree
    if n_features > ONLY_TREE_FEATURES:
        yield from (
            _build_flat,
            partial(_build_ivf, cells_per_root=1),
            partial(_build_ivf, cells_per_root=4),
            _build_hnsw,
        )


def _compute_sorted_distances(
    X: np.ndarray, queries: np.ndarray, indices: np.ndarray
) -> np.ndarray:
    distances = np.linalg.norm(X[indices] - queries[:, None], axis=2)
    return np.sort(np.where(indices < 0, inf, distances), axis=1)


def choose_search(X: np.ndarray) -> Choice:
    queries = X[np.random.default_rng(0).permutation(len(X))[:N_QUERIES]]
    best = radii = None
    for build in _list_builders(X.shape[1]):
        budget, start = best.expected_seconds if best else inf, perf_counter()
        settings = build(X, budget)
        build_seconds = perf_counter() - start
        for name, search in settings.items():
            start = perf_counter()
            indices = search(queries)
            expected = build_seconds + (perf_counter() - start) * len(X) / len(queries)
            if expected > budget:
                break
            # Going by distance, any of several tied neighbors counts. The first search is exact.
            distances = _compute_sorted_distances(X, queries, indices)[:, 1:]
            radii = distances[:, -1:] if radii is None else radii
            if (recall := float(np.mean(distances <= radii))) >= TARGET_RECALL:
                best = Choice(name, search, recall, build_seconds, expected)
                break
    return best


def find_expert_neighbors(X: np.ndarray, timer: StageTimer) -> np.ndarray:
    """Return each row's nearest rows; where an index found too few, the row itself."""
    with timer:
        X = np.ascontiguousarray(X, np.float32)
    choice = choose_search(X)
    timer.seconds += choice.build_seconds
    with timer:
        indices = choice.search(X)
        indices = np.where(indices < 0, np.arange(len(X))[:, None], indices)
    timer.details |= {"index": choice.name, "recall": choice.recall, "search_s": timer.seconds}
    return indices
