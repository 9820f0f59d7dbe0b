"""Select the inverted lists to probe, calibrated on a sample with known neighbors."""

import math
from dataclasses import dataclass

import numpy as np

from eigencut.kernels.backend import Array, Floats, Ints, get_device, map_row_blocks, to_host
from eigencut.kernels.nearest import TopK
from eigencut.neighbors.core.brute_force import PAIR_WORK
from eigencut.neighbors.core.ground_truth import TARGET_RECALL, GroundTruth
from eigencut.neighbors.core.result import drop_self_matches
from eigencut.neighbors.ivf.adjacency import AdjacentLists
from eigencut.neighbors.ivf.projection import OVERSAMPLING
from eigencut.neighbors.ivf.quantizer import CoarseQuantizer

# The first of these target recalls is used whose cost is negligible: the probes per point cost
# less than building the lists, or all probes together take a few tenths of a second.
_HIGHER_TARGETS = (0.99, 0.97, 0.95)
_FREE_PROBES, _FREE_TOTAL_PROBES, _FREE_WORK = 4, 700_000, 1.2e10
# Where distances concentrate, true neighbors are in any list, and near misses give as good a
# graph. The target falls while the points scanned per query, and in total, exceed their limits.
# Its first step has lower limits, as it halves the probes and costs under .01 of ARI.
_LOWER_TARGETS = (0.85, 0.75, 0.6)
SCAN_LIMITS, _FIRST_SCAN_LIMITS = (6000, 4e9), (4000, 1.5e9)
# Fractions of the permitted recall loss for the projection, and for the candidate lists (those
# near a query's assigned list). The remainder is for the probes.
_PROJECTION_LOSS = 1 / 3
_LIST_LOSSES = (1 / 5, 2 / 5)
# The loss from too few candidate lists falls on a few queries, whose neighbors are then all in the
# wrong cluster. So it does not grow with a lower target.
_MAX_LIST_LOSS = (1 - TARGET_RECALL) * _LIST_LOSSES[0]
# At recall r in d dimensions, the neighbors found are about r^(-1/d) times as far as the true ones.
# A rough search accepts this excess. It applies to noise: real vectors measure 7 to 14 dimensions,
# and MNIST loses .01 of ARI at half the excess.
_MAX_EXCESS_DISTANCE, _MIN_NOISE_DIMENSION = 0.02, 20
_ROUND_COST = 0.25  # In probes: each round reads all lists, however few queries take part.
_CENTER_COST = 1 / 100  # In probes: the distance to one candidate list's center.


@dataclass(frozen=True, eq=False)
class ProbeParameters:
    """A query probes its assigned list and the nearest candidate lists, `n_probes` in all.

    It skips lists whose center's squared distance exceeds `max_ratio` times the smallest.
    """

    n_candidates: int  # Neighbors in the projection that contain the true neighbors.
    n_candidate_lists: int
    n_probes: int
    max_ratio: float
    mean_probes: float
    recall: float  # Of the sample, with these parameters.
    full_recall: float  # Of the sample, if every list is probed.

    @property
    def cost(self) -> float:
        return (
            self.mean_probes + _ROUND_COST * self.n_probes + _CENTER_COST * self.n_candidate_lists
        )

    def select_probes(
        self, projected: Floats, assigned_lists: Ints, candidates: AdjacentLists
    ) -> Ints:
        """Return (n_probes, n_queries) lists, the assigned one first; n_lists stands for none."""
        xp, n_lists = get_device(projected).xp, len(candidates.centers)
        probes = xp.empty((self.n_probes, len(projected)), np.int32)
        probes[0] = assigned_lists

        def store_probes(rows: Ints | slice, top_k: TopK) -> None:
            distances, has_limit = top_k.squared_distances, self.max_ratio < math.inf
            is_too_far = distances > (self.max_ratio * distances[:, :1] if has_limit else math.inf)
            lists, is_too_far = drop_self_matches(top_k.indices, is_too_far, assigned_lists[rows])
            probes[1:, rows] = xp.where(is_too_far, n_lists, lists).T

        if self.n_probes > 1:
            candidates.rank_lists(projected, assigned_lists, self.n_probes, store_probes)
        return probes


@dataclass(frozen=True, eq=False)
class RecallCalibration:
    """The lists and projected ranks of a sample's true neighbors, as host arrays."""

    # Lists are ranked by the distance of their center from that of the query's assigned list.
    list_ranks: Ints  # (n_sampled, 1 + n_neighbors): the rank of each true neighbor's list
    projected_ranks: Ints  # (n_sampled, 1 + n_neighbors): its rank by projected distance
    squared_distances: Floats  # (n_sampled, n_ranked): from the query to the ranked centers
    n_points: int
    n_lists: int
    free_probes: float  # per query, whose cost is negligible
    # These are saved with a model, so that its queries keep their probes.
    first_scan_limits: tuple[float, float] = _FIRST_SCAN_LIMITS
    max_list_loss: float = _MAX_LIST_LOSS
    sufficient_recall: float = 1.0  # Beyond it, a query gets no more than `free_probes`.

    @classmethod
    def from_ground_truth(
        cls,
        projected: Floats,
        ground_truth: GroundTruth,
        projected_ranks: Ints,
        quantizer: CoarseQuantizer,
        sufficient_recall: float,
    ) -> "RecallCalibration":
        xp, centers = get_device(projected).xp, quantizer.centers
        list_indices = quantizer.assign_lists(projected[ground_truth.indices.ravel()]).reshape(
            ground_truth.indices.shape
        )
        queries, centers = projected[ground_truth.rows], centers.astype(np.float64)
        norms = (centers * centers).sum(axis=1)

        def rank_block(block: slice) -> tuple[Ints, Floats]:
            indices = list_indices[block]
            rows, assigned_lists = xp.arange(len(indices))[:, None], indices[:, 0]
            center_distances = _compute_squared_distances(centers[assigned_lists], centers, norms)
            center_distances[rows[:, 0], assigned_lists] = -xp.inf
            ranked = xp.argsort(center_distances, axis=1)
            ranks = xp.empty_like(ranked)
            ranks[rows, ranked] = xp.arange(len(centers))
            distances = _compute_squared_distances(queries[block], centers, norms)
            return ranks[rows, indices], distances[rows, ranked]

        blocks = map_row_blocks(get_device(projected), rank_block, len(queries), 32 * len(centers))
        rank_blocks, distance_blocks = zip(*blocks, strict=True)
        list_ranks = to_host(xp.concatenate(rank_blocks))
        n_ranked = _compute_quantile(list_ranks, 1 - (1 - _HIGHER_TARGETS[0]) * _LIST_LOSSES[0]) + 1
        squared_distances = xp.concatenate([each[:, : int(n_ranked)] for each in distance_blocks])
        return cls(
            list_ranks,
            projected_ranks,
            np.maximum(to_host(squared_distances), 1e-30),
            len(projected),
            len(centers),
            count_free_probes(
                len(projected), (projected.shape[1] + PAIR_WORK) * len(projected) / len(centers)
            ),
            sufficient_recall=sufficient_recall,
        )

    @property
    def n_neighbors(self) -> int:
        return int(self.projected_ranks.shape[1]) - 1

    def choose_parameters(self, n_neighbors: int) -> ProbeParameters:
        """Return the cheapest parameters for the highest target recall within the cost limits."""
        parameters = self._find_cheapest(n_neighbors, TARGET_RECALL)
        max_points, max_pairs = self.first_scan_limits
        for target in _LOWER_TARGETS:
            n_scanned = parameters.mean_probes * self.n_points / self.n_lists
            if n_scanned <= max(max_points, max_pairs / self.n_points):
                break
            parameters = self._find_cheapest(n_neighbors, target)
            max_points, max_pairs = SCAN_LIMITS
        if self.sufficient_recall < 1:
            rough = self._find_cheapest(n_neighbors, TARGET_RECALL, self.sufficient_recall)
            # A smaller saving would come from the few queries that need many lists: small clusters.
            if 2 * rough.mean_probes < parameters.mean_probes:
                return rough
        for target in _HIGHER_TARGETS if parameters.mean_probes < self.free_probes else ():
            higher = self._find_cheapest(n_neighbors, target)
            if higher.mean_probes <= self.free_probes and higher.recall >= parameters.recall:
                return higher
        return parameters

    def _find_cheapest(
        self, n_neighbors: int, target: float, sufficient: float = 1.0
    ) -> ProbeParameters:
        losses = {min((1 - target) * fraction, self.max_list_loss) for fraction in _LIST_LOSSES}
        options = [
            parameters
            for loss in sorted(losses)
            for parameters in self._enumerate_parameters(n_neighbors, target, sufficient, loss)
        ]
        needed = min(target, sufficient)
        return min(options, key=lambda each: (-min(each.recall, needed), each.cost))

    def _enumerate_parameters(
        self, n_neighbors: int, target: float, sufficient: float, list_loss: float
    ) -> list[ProbeParameters]:
        columns = slice(min(self.n_neighbors, 1), n_neighbors + 1)
        projected_ranks, list_ranks = self.projected_ranks[:, columns], self.list_ranks[:, columns]
        n_candidates = int(
            max(
                _compute_quantile(projected_ranks, 1 - (1 - target) * _PROJECTION_LOSS), n_neighbors
            )
        )
        kept = (projected_ranks <= n_candidates) & (
            projected_ranks < OVERSAMPLING * self.projected_ranks.shape[1]
        )
        n_candidate_lists = int(_compute_quantile(list_ranks, 1 - list_loss)) + 1
        squared_distances = self.squared_distances[:, :n_candidate_lists]
        n_candidate_lists = squared_distances.shape[1]
        ratios = squared_distances / squared_distances.min(axis=1, keepdims=True)
        ratios[:, 0] = 0  # The assigned list is always probed.
        ratio_needed = np.take_along_axis(
            ratios, np.minimum(list_ranks, n_candidate_lists - 1), axis=1
        )
        ratio_needed[~kept | (list_ranks >= n_candidate_lists)] = np.inf
        ratios.sort(axis=1)
        probes_needed = np.array(list(map(np.ndarray.searchsorted, ratios, ratio_needed))) + 1

        def limit_probes(fraction: float) -> ProbeParameters:
            n_probes = int(min(_compute_quantile(probes_needed, fraction), n_candidate_lists))
            needed = np.where(probes_needed <= n_probes, ratio_needed, np.inf)
            max_ratio = float(np.clip(1.0001 * _compute_quantile(needed, target), 1, 1e6))
            if sufficient < target:
                # The ratio stays. A lower one would leave many queries only their own list, and the
                # graph would fall apart into lists.
                ranks = np.where(needed <= max_ratio, probes_needed, n_probes)
                limit = max(_compute_quantile(ranks, sufficient), self.free_probes)
                n_probes = min(n_probes, int(limit))
                needed[probes_needed > n_probes] = np.inf
            mean_probes = float((ratios[:, :n_probes] <= max_ratio).sum(axis=1).mean())
            recalls = float((needed <= max_ratio).mean()), float(kept.mean())
            return ProbeParameters(
                n_candidates, n_candidate_lists, n_probes, max_ratio, mean_probes, *recalls
            )

        return [limit_probes(target + (1 - target) * margin) for margin in (0, 0.2)]


def compute_sufficient_recall(dimension: float) -> float:
    """Return the recall that a rough search needs at this intrinsic `dimension`."""
    return math.exp(-_MAX_EXCESS_DISTANCE * dimension) if dimension > _MIN_NOISE_DIMENSION else 1.0


def count_free_probes(n_points: int, probe_work: float = 1.0) -> float:
    """Return the probes per query of negligible cost, given the multiplications of one probe."""
    return max(_FREE_PROBES, min(_FREE_TOTAL_PROBES, _FREE_WORK / probe_work) / n_points)


def _compute_quantile(values: Array, fraction: float) -> float:
    rank = min(int(fraction * values.size), values.size - 1)
    return float(np.partition(values.ravel(), rank)[rank])


def _compute_squared_distances(points: Floats, centers: Floats, center_norms: Floats) -> Floats:
    points = points.astype(np.float64)
    return (points * points).sum(axis=1)[:, None] + center_norms - 2 * points @ centers.T
