"""Assign each point to an inverted list, through a two-level tree of k-means centers."""

from dataclasses import dataclass
from functools import cached_property
from math import isqrt

import numpy as np

from eigencut.kernels.arithmetic import ceil_div
from eigencut.kernels.backend import Floats, Ints, get_device, to_host
from eigencut.kernels.groups import Groups
from eigencut.kernels.nearest import TopK
from eigencut.neighbors.core.brute_force import search_brute_force
from eigencut.neighbors.ivf.adjacency import AdjacentLists
from eigencut.neighbors.ivf.inverted_lists import InvertedLists, QueryGroups
from eigencut.utils.blocks import take_rows
from eigencut.utils.kmeans import run_kmeans
from eigencut.utils.sampling import draw_stratified_indices

_LISTS_PER_REGION = 256  # Comparing a point with this many centers costs one probe.
_N_ADJACENT = 48
_SAMPLED_PER_LIST = 32
_SEEDS_PER_GROUP = 16
_ITERATIONS = 3  # Further rounds of Lloyd's method cost more than their more compact lists save.


@dataclass(frozen=True, eq=False)
class CoarseQuantizer:
    """Assigns a point to the nearest list of the nearest region, independently of other points.

    It then moves to the nearest of the `n_adjacent` lists around that one, in whichever region.
    """

    regions: InvertedLists  # Its points are the centers of the lists.
    n_adjacent: int = 0

    @classmethod
    def train(cls, points: Floats, n_lists: int, rng: np.random.Generator) -> "CoarseQuantizer":
        device = get_device(points)
        sampled = draw_stratified_indices(len(points), _SAMPLED_PER_LIST * n_lists, rng)
        sample = take_rows(points, device.put(sampled))
        # Seeds drawn uniformly follow the density, which keeps the lists of similar size.
        seeds = sample[device.put(draw_stratified_indices(len(sample), n_lists, rng))]
        # Nearby lists get nearby indices, for cache locality.
        seeds = seeds[
            device.group_by(
                _find_nearest_centers(seeds, seeds[::_SEEDS_PER_GROUP].copy()), n_lists
            )[1]
        ]
        n_regions = min(ceil_div(n_lists, _LISTS_PER_REGION), isqrt(n_lists))
        # The seeds are too few to repay the launches and synchronizations of k-means on a GPU.
        origins = run_kmeans(
            to_host(seeds), n_regions, rng=rng, max_iterations=2 * _ITERATIONS
        ).centers
        origins = device.put(origins)
        indptr, order = device.group_by(_find_nearest_centers(seeds, origins), n_regions)
        indptr = to_host(indptr)
        origins = origins[device.put(np.flatnonzero(np.diff(indptr)))]
        quantizer = cls(InvertedLists(seeds[order], np.unique(indptr), origins))
        regions = _find_nearest_centers(sample, origins)
        rounds = list(quantizer.regions.group_queries(regions[None]))
        for _ in range(_ITERATIONS):
            lists = quantizer._assign_within_regions(sample, regions, rounds)
            groups = Groups.from_labels(lists, n_lists)
            # Each center counts among its own points, so that none is left without any.
            means = (groups.sum(sample) + quantizer.centers) / (groups.counts + 1)[:, None]
            quantizer = cls(
                InvertedLists(means.astype(points.dtype), quantizer.regions.indptr, origins)
            )
        return cls(quantizer.regions, _N_ADJACENT if len(origins) > 1 else 0)

    @property
    def centers(self) -> Floats:
        return self.regions.points

    @cached_property
    def _adjacent_lists(self) -> AdjacentLists:
        return AdjacentLists.from_centers(self.centers, self.n_adjacent)

    def assign_lists(self, points: Floats) -> Ints:
        regions = _find_nearest_centers(points, self.regions.centers)
        lists = self._assign_within_regions(points, regions)

        def move_points(rows: Ints | slice, top_k: TopK) -> None:
            lists[rows] = top_k.indices[:, 0]

        if self.n_adjacent:
            self._adjacent_lists.rank_lists(points, lists, 1, move_points)
        return lists

    def _assign_within_regions(
        self, points: Floats, regions: Ints, rounds: list[QueryGroups] | None = None
    ) -> Ints:
        top_k = TopK.from_queries(points, 1)
        self.regions.scan_lists(points, regions[None], top_k, exclude_self=False, rounds=rounds)
        return top_k.indices[:, 0]


def _find_nearest_centers(points: Floats, centers: Floats) -> Ints:
    if len(centers) == 1:
        return get_device(points).xp.zeros(len(points), np.int32)
    return search_brute_force(points, centers, 1).indices[:, 0]
