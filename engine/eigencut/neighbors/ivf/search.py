"""Approximate search in many dimensions: multiply each query with the nearest inverted lists."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from math import inf, isqrt

import numpy as np

from eigencut.input.points import Points
from eigencut.kernels.backend import Device, Floats, Ints, fill_row_blocks, get_device, to_host
from eigencut.kernels.nearest import TopK, rank_candidates
from eigencut.kernels.projection import project_points
from eigencut.neighbors.core.brute_force import (
    BruteForceSearch,
    complete_top_k,
    make_exact_search,
    search_brute_force,
)
from eigencut.neighbors.core.ground_truth import GroundTruth
from eigencut.neighbors.core.result import Neighbors
from eigencut.neighbors.ivf.adjacency import AdjacentLists
from eigencut.neighbors.ivf.inverted_lists import InvertedLists
from eigencut.neighbors.ivf.probing import (
    ProbeParameters,
    RecallCalibration,
    compute_sufficient_recall,
)
from eigencut.neighbors.ivf.projection import choose_projection, compute_projected_ranks
from eigencut.neighbors.ivf.quantizer import CoarseQuantizer
from eigencut.utils.blocks import to_device

_MIN_LIST_SIZE, _MAX_LIST_SIZE = 128, 256  # Points per list: BLAS is inefficient with fewer.
_N_CALIBRATED = 30  # Neighbors calibrated at build time; a request for more calibrates again.
_MAX_PROBES = 48  # Data that needs more gets larger lists, since each probe is a pass over it.
_EXACT_FRACTION = 0.4  # Probing this fraction of the lists takes as long as multiplying all pairs.


@dataclass(frozen=True, eq=False)
class IvfSearch:
    points: Floats  # in the order of the lists
    basis: Floats | None  # Principal directions, if candidates are found in a projection.
    indptr: Ints  # (n_lists + 1,) on the host
    quantizer: CoarseQuantizer
    calibration: RecallCalibration
    _parameters: dict[int, tuple[ProbeParameters, AdjacentLists]] = field(
        default_factory=dict
    )  # a cache

    @classmethod
    def build(
        cls, source: Points, points: Floats, rng: np.random.Generator, *, is_rough: bool = False
    ) -> tuple[Ints, "IvfSearch"]:
        """Return the order of the lists, and the search. `points`, all of `source`, is reused."""
        ground_truth = GroundTruth.from_points(points, _N_CALIBRATED, rng)
        projection = choose_projection(points, ground_truth, rng)
        basis, projected, projected_ranks = projection or (
            None,
            points,
            _get_true_ranks(ground_truth),
        )
        recall = compute_sufficient_recall(ground_truth.estimate_dimension()) if is_rough else 1.0
        quantizer, calibration = _train_quantizer(
            projected, ground_truth, projected_ranks, recall, rng
        )
        assigned_lists = quantizer.assign_lists(projected)
        indptr, order = source.device.group_by(assigned_lists, len(quantizer.centers))
        if basis is not None:  # `points` is read anew, so it can hold the copy that sorting needs.
            unsorted = points.ravel()[: projected.size].reshape(projected.shape)
            unsorted[...] = projected
            fill_row_blocks(projected, lambda rows: unsorted[order[rows]], 16 * len(basis))
        source.select_subset(order).take_all(out=points)
        search = cls(points, basis, to_host(indptr), quantizer, calibration)
        vars(search)["lists"] = InvertedLists(projected, search.indptr, quantizer.centers)
        return order, search

    @cached_property
    def lists(self) -> InvertedLists:
        """The lists of the projected points, or of the points if `basis` is None."""
        projected = self.points if self.basis is None else project_points(self.points, self.basis)
        return InvertedLists(projected, self.indptr, self.quantizer.centers)

    def to_device(self, device: Device) -> BruteForceSearch:
        """Return a brute-force search on `device`, as the lists are partly host arrays.

        Only indices of landmarks are transferred, and those are small for a GPU.
        """
        return BruteForceSearch(to_device(device, self.points))

    def search(self, queries: Floats | None, n_neighbors: int) -> Neighbors:
        parameters, candidate_lists = self._get_parameters(n_neighbors)
        exclude_self, n_lists = queries is None, len(self.lists)
        rows = self.points if queries is None else queries
        projected = (
            self.lists.points
            if exclude_self
            else rows
            if self.basis is None
            else project_points(rows, self.basis)
        )
        n_candidates = min(parameters.n_candidates, len(self.points) - exclude_self)
        if parameters.mean_probes > _EXACT_FRACTION * n_lists:
            top_k = search_brute_force(
                None if exclude_self else projected, self.lists.points, n_candidates
            )
            recall, search = parameters.full_recall, "exact" if self.basis is None else "all pairs"
        else:
            top_k = self._probe_lists(
                projected, exclude_self, n_candidates, parameters, candidate_lists
            )
            if self.calibration.sufficient_recall < 1:
                self._probe_incomplete(projected, exclude_self, top_k, parameters, candidate_lists)
            recall, search = parameters.recall, f"{parameters.mean_probes:.1f} of {n_lists} cells"
        if self.basis is not None:
            candidates = top_k.indices
            del top_k  # Its distances would raise the peak of memory.
            top_k = rank_candidates(rows, self.points, candidates, n_neighbors)
            search += f", in {len(self.basis)} principal directions"
        if exclude_self:  # The rest of a fit needs no projection, and many models get no query.
            vars(self).pop("lists", None)
        complete_top_k(rows, make_exact_search(self.points), top_k, exclude_self)
        return Neighbors.from_top_k(top_k, float(recall), search)

    def _get_parameters(self, n_neighbors: int) -> tuple[ProbeParameters, AdjacentLists]:
        if n_neighbors not in self._parameters:
            calibration, projected, centers = (
                self.calibration,
                self.lists.points,
                self.lists.centers,
            )
            if n_neighbors > calibration.n_neighbors:
                ground_truth = GroundTruth.from_points(
                    self.points, n_neighbors, np.random.default_rng(0)
                )
                projected_ranks = (
                    _get_true_ranks(ground_truth)
                    if self.basis is None
                    else compute_projected_ranks(projected, ground_truth)
                )
                calibration = RecallCalibration.from_ground_truth(
                    projected,
                    ground_truth,
                    projected_ranks,
                    self.quantizer,
                    calibration.sufficient_recall,
                )
            parameters = calibration.choose_parameters(n_neighbors)
            candidates = AdjacentLists.from_centers(centers, parameters.n_candidate_lists)
            self._parameters[n_neighbors] = parameters, candidates
        return self._parameters[n_neighbors]

    def _probe_lists(
        self,
        projected: Floats,
        exclude_self: bool,
        n_candidates: int,
        parameters: ProbeParameters,
        candidate_lists: AdjacentLists,
    ) -> TopK:
        n_lists = len(self.lists)
        if exclude_self:
            assigned_lists = self._compute_assigned_lists()
        else:
            assigned_lists = self.quantizer.assign_lists(projected)
        probes = parameters.select_probes(projected, assigned_lists, candidate_lists)
        if not exclude_self and len(projected) * parameters.n_probes < n_lists:
            return self._probe_lists_batched(projected, probes, n_candidates)
        top_k = TopK.from_queries(projected, n_candidates)
        self.lists.scan_lists(projected, probes, top_k, exclude_self)
        return top_k

    def _compute_assigned_lists(self) -> Ints:
        device = get_device(self.points)
        ends = device.put(self.indptr[1:])

        def find_lists(rows: slice) -> Ints:
            positions = device.xp.arange(rows.start, rows.stop, dtype=ends.dtype)
            return device.xp.searchsorted(ends, positions, side="right")

        return fill_row_blocks(device.xp.empty(len(self.points), np.int32), find_lists, 32)

    def _probe_incomplete(
        self,
        projected: Floats,
        exclude_self: bool,
        top_k: TopK,
        parameters: ProbeParameters,
        candidate_lists: AdjacentLists,
    ) -> None:
        """Search more lists for the queries that have too few candidates.

        In noise, many lists hold only their seed, for which every other center is too far. An
        exact search for each would take quadratic time.
        """
        n_probes = min(2 * parameters.n_probes, parameters.n_candidate_lists)
        wider = replace(parameters, n_probes=n_probes, max_ratio=inf)

        def probe_lists(rows: Floats, count: int) -> TopK:
            return self._probe_lists(rows, False, count, wider, candidate_lists)

        complete_top_k(projected, probe_lists, top_k, exclude_self)

    def _probe_lists_batched(self, projected: Floats, probes: Ints, n_candidates: int) -> TopK:
        # A round for each probe would be all overhead, so each probe gets a copy of its query.
        copies = get_device(projected).xp.repeat(projected, len(probes), axis=0)
        top_k = TopK.from_queries(copies, n_candidates)
        self.lists.scan_lists(copies, probes.T.reshape(1, -1), top_k, exclude_self=False)
        return rank_candidates(
            projected, self.lists.points, top_k.indices.reshape(len(projected), -1), n_candidates
        )


def _get_true_ranks(ground_truth: GroundTruth) -> Ints:
    return np.tile(np.arange(ground_truth.indices.shape[1]), (len(ground_truth.rows), 1))


def _train_quantizer(
    projected: Floats,
    ground_truth: GroundTruth,
    projected_ranks: Ints,
    sufficient_recall: float,
    rng: np.random.Generator,
) -> tuple[CoarseQuantizer, RecallCalibration]:
    """Return the quantizer with the smallest lists that need at most `_MAX_PROBES` probes."""
    n_lists = max(
        len(projected) // min(max(isqrt(len(projected)), _MIN_LIST_SIZE), _MAX_LIST_SIZE), 1
    )
    while True:
        quantizer = CoarseQuantizer.train(projected, n_lists, rng)
        calibration = RecallCalibration.from_ground_truth(
            projected, ground_truth, projected_ranks, quantizer, sufficient_recall
        )
        if n_lists * _EXACT_FRACTION <= _MAX_PROBES:
            return quantizer, calibration
        n_probes = calibration.choose_parameters(calibration.n_neighbors // 2).n_probes
        if n_probes <= _MAX_PROBES:
            return quantizer, calibration
        n_lists = int(n_lists * min(_MAX_PROBES / n_probes, 0.5))
