"""Inverted lists under any metric: each point is in the list of its nearest pivot.

Pivots are sampled points, so only distances are needed. They are indexed in the same way, level
by level, which keeps the number of distances per query nearly constant.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import isqrt
from typing import Any

import numpy as np

from eigencut.kernels.arithmetic import ceil_div
from eigencut.kernels.backend import Ints
from eigencut.kernels.nearest import TopK
from eigencut.kernels.sparse_nearest import allocate_top_k
from eigencut.utils.sampling import draw_stratified_indices

# Takes (lists, probes, top_k, excluded), and updates `top_k` from the (n_queries, n_probes) lists
# `probes`. Query q skips the point `excluded[q]`.
type ListScanner = Callable[[PivotLists, Ints, TopK, Ints], None]

_MEAN_LIST_SIZE = 128
# In high dimensions one pivot can be the nearest to most points. Its list is split by distance.
_MAX_LIST_SIZE = 1024
_MAX_ROOT_SIZE = 768  # Up to this many pivots are all compared with each query.
_UPPER_PROBES = 8  # Lists that a query probes in each level of pivots.
_DISTANCE_BITS = 2**32 - 1  # of a key


@dataclass(frozen=True, eq=False)
class PivotLists:
    """List c holds the points `indices[indptr[c]:indptr[c + 1]]`."""

    keys: Ints  # (n_lists,) ascending int64: each list's pivot, and its least distance from it
    indptr: Ints
    indices: Ints  # int32

    @classmethod
    def from_ranges(cls, indices: Ints) -> "PivotLists":
        """Return lists without pivots, for a scan of all `indices`."""
        indptr = np.append(np.arange(0, len(indices), _MAX_LIST_SIZE), len(indices))
        return cls(np.zeros(len(indptr) - 1, np.int64), indptr, indices)

    @classmethod
    def from_nearest_pivots(cls, indices: Ints, nearest: TopK) -> "PivotLists":
        keys = _pack_keys(nearest)[:, 0]
        order = np.argsort(keys, kind="stable")
        keys = keys[order]
        _, offsets, counts = np.unique(keys >> 32, return_index=True, return_counts=True)
        ranks = np.arange(len(keys)) - offsets.repeat(counts)
        list_sizes: Any = ceil_div(counts, ceil_div(counts, _MAX_LIST_SIZE))
        first_indices = np.flatnonzero(ranks % list_sizes.repeat(counts) == 0)
        # A later part must not have the key of the innermost part, even among duplicates.
        keys = np.where(ranks == 0, keys & ~_DISTANCE_BITS, keys + (keys & _DISTANCE_BITS == 0))
        return cls(keys[first_indices], np.append(first_indices, len(keys)), indices[order])

    def __len__(self) -> int:
        return len(self.keys)

    def find_lists(self, nearest: TopK) -> Ints:
        """Return a list for each of the `nearest` pivots, or `len(self)` if it has none.

        A split list is represented by its innermost part, whose points are near most queries.
        The part that would hold the query itself comes first, and displaces the last pivot.
        """
        keys = _pack_keys(nearest)
        lists = self._find_keys(keys & ~_DISTANCE_BITS)
        assigned = self._find_keys(keys[:, :1])
        return np.where(assigned == lists[:, :1], lists, np.hstack([assigned, lists[:, :-1]]))

    def _find_keys(self, keys: Ints) -> Ints:
        lists = np.searchsorted(self.keys, keys, side="right").astype(np.int32) - 1
        return np.where(self.keys[lists] >> 32 == keys >> 32, lists, len(self))

    def probe_all(self, n_queries: int) -> Ints:
        """Return the probes that visit every list."""
        return np.tile(np.arange(len(self), dtype=np.int32), (n_queries, 1))


def _pack_keys(nearest: TopK) -> Ints:
    # The bits of non-negative floats sort as the floats do.
    distances = np.abs(nearest.squared_distances.clip(0, np.finfo(np.float32).max)).astype(
        np.float32
    )
    return nearest.indices.astype(np.int64) << 32 | distances.view(np.int32)


def select_probes(
    levels: tuple[PivotLists, ...], scan_lists: ListScanner, n_queries: int, n_probes: int
) -> Ints:
    """Return each query's `n_probes` nearest lists in the last of `levels`."""
    return levels[-1].find_lists(_find_nearest_pivots(levels[:-1], scan_lists, n_queries, n_probes))


def _find_nearest_pivots(
    levels: tuple[PivotLists, ...], scan_lists: ListScanner, n_queries: int, count: int
) -> TopK:
    probes = (
        levels[0].probe_all(n_queries)
        if len(levels) == 1
        else select_probes(levels, scan_lists, n_queries, _UPPER_PROBES)
    )
    nearest = allocate_top_k(n_queries, count)
    scan_lists(levels[-1], probes, nearest, np.full(n_queries, -1, np.int32))
    return nearest


def build_levels(
    bind_queries: Callable[[Ints], ListScanner], indices: Ints, rng: np.random.Generator
) -> tuple[PivotLists, ...]:
    """Return the lists of the points `indices`, preceded by the levels that index their pivots.

    `bind_queries` returns the scanner whose queries are the given points.
    """
    if len(indices) <= _MAX_ROOT_SIZE:
        return (PivotLists.from_ranges(indices),)
    n_pivots = len(indices) // min(isqrt(len(indices)), _MEAN_LIST_SIZE)
    pivots = indices[draw_stratified_indices(len(indices), n_pivots, rng)]
    upper = build_levels(bind_queries, pivots, rng)
    nearest = _find_nearest_pivots(upper, bind_queries(indices), len(indices), 1)
    return (*upper, PivotLists.from_nearest_pivots(indices, nearest))
