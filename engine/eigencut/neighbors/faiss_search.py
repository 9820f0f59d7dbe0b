"""Search through FAISS on the host. Its candidates are ranked again by exact differences."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from math import isqrt
from typing import Any

import numpy as np

from eigencut.kernels.backend import CPU, Floats, Ints, map_row_blocks
from eigencut.kernels.nearest import TopK, rank_candidates
from eigencut.neighbors.core.brute_force import complete_top_k, make_exact_search
from eigencut.neighbors.core.ground_truth import TARGET_RECALL, GroundTruth
from eigencut.neighbors.core.result import Neighbors, drop_self_matches

_HNSW_DEGREE = 16  # FAISS's parameter M.
_MIN_PER_LIST = 39  # The fewest training points for each list that FAISS advises.
_N_EXTRA_CANDIDATES = 4  # Further candidates make up for the rounding in FAISS's distances.


@dataclass(frozen=True, eq=False)
class FaissSearch:
    points: Floats
    kind: str  # "flat", "ivf" or "hnsw"
    index: Any
    _search_depths: dict[int, tuple[int, float]] = field(default_factory=dict)  # by n_results

    @classmethod
    def build(cls, points: Floats, kind: str, rng: np.random.Generator) -> "FaissSearch":
        faiss = import_faiss()
        n_lists = max(min(2 * isqrt(len(points)), len(points) // _MIN_PER_LIST), 1)
        descriptions = {"flat": "Flat", "ivf": f"IVF{n_lists},Flat", "hnsw": f"HNSW{_HNSW_DEGREE}"}
        index, rows = faiss.index_factory(points.shape[1], descriptions[kind]), _to_float32(points)
        if kind == "ivf":
            index.cp.seed, index.cp.min_points_per_centroid = int(rng.integers(2**31)), 1
        with _use_one_thread():
            index.train(rows)
            index.add(rows)
        return cls(points, kind, index)

    def search(self, queries: Floats | None, n_neighbors: int) -> Neighbors:
        exclude_self = queries is None
        search_depth, recall = self._tune_search_depth(n_neighbors + exclude_self)
        rows = self.points if queries is None else queries
        top_k = self._find_neighbors(rows, n_neighbors + exclude_self, search_depth)
        if exclude_self:
            top_k = TopK(
                *drop_self_matches(top_k.indices, top_k.squared_distances, np.arange(len(rows)))
            )
        return Neighbors.from_top_k(top_k, recall, f"FAISS {self.kind}")

    def _tune_search_depth(self, n_results: int) -> tuple[int, float]:
        """Return the least `nprobe` or `efSearch` that reaches the target, and its recall."""
        if n_results not in self._search_depths:
            ground_truth = GroundTruth.from_points(
                self.points, n_results - 1, np.random.default_rng(0)
            )
            search_depth = n_results + _N_EXTRA_CANDIDATES if self.kind == "hnsw" else 1
            while True:
                top_k = self._find_neighbors(
                    self.points[ground_truth.rows], n_results, search_depth
                )
                is_true = top_k.squared_distances <= ground_truth.squared_distances[:, -1:]
                recall = float(is_true[:, n_results > 1 :].mean())
                if (
                    recall >= TARGET_RECALL
                    or self.kind == "flat"
                    or search_depth >= len(self.points)
                ):
                    break
                search_depth += search_depth // 2 + 1
            self._search_depths[n_results] = search_depth, recall
        return self._search_depths[n_results]

    def _find_neighbors(self, queries: Floats, n_results: int, search_depth: int) -> TopK:
        faiss = import_faiss()
        options = {
            "flat": None,
            "ivf": faiss.SearchParametersIVF(nprobe=search_depth),
            "hnsw": faiss.SearchParametersHNSW(efSearch=search_depth),
        }[self.kind]

        def search_block(rows: slice) -> Ints:
            with _use_one_thread():
                block = _to_float32(queries[rows])
                return self.index.search(block, n_results + _N_EXTRA_CANDIDATES, params=options)[1]

        blocks = map_row_blocks(CPU, search_block, len(queries), 2048)
        top_k = rank_candidates(queries, self.points, np.concatenate(list(blocks)), n_results)
        complete_top_k(queries, make_exact_search(self.points), top_k, exclude_self=False)
        return top_k


def import_faiss() -> Any:
    import faiss  # Only on demand: it is slow to load, and brings an OpenMP runtime.

    return faiss


@contextmanager
def _use_one_thread() -> Iterator[None]:
    # With OpenMP's threads HNSW's graph differs from run to run, and a forked child hangs.
    faiss = import_faiss()
    previous = faiss.omp_get_max_threads()
    faiss.omp_set_num_threads(1)
    try:
        yield
    finally:
        faiss.omp_set_num_threads(previous)


def _to_float32(points: Floats) -> Floats:
    return np.ascontiguousarray(points, np.float32)
