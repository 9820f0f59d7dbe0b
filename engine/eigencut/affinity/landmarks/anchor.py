"""The anchor graph W = Z Λ⁻¹ Zᵀ (Liu, He and Chang, 2010), solved on the anchors' own graph.

Z holds the interpolation weights from rows to anchors, and Λ its column sums. If
Zᵀ Z v = (1 - λ) Λ v, then Z v / √(1 - λ) is a unit eigenvector of I - W. Every degree in W is 1,
so the Laplacians agree.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from scipy import sparse

from eigencut.affinity.indexed_points import IndexDistances
from eigencut.affinity.kernel import compute_working_gamma
from eigencut.affinity.landmarks.builder import LandmarkBuilder
from eigencut.affinity.landmarks.interpolation import Averager, LandmarkInterpolator
from eigencut.affinity.landmarks.rows import FittedRows, LandmarkReduction, interpolate_and_sum
from eigencut.affinity.landmarks.selection import (
    SELECTIONS,
    choose_landmarks,
    count_landmarks,
    draw_landmark_sample,
)
from eigencut.affinity.landmarks.selection_sample import SelectionSample
from eigencut.affinity.reduction import (
    BuildConfig,
    Eigenbasis,
    GraphSummary,
    InterpolationWeights,
    NodeBasis,
    Reduction,
)
from eigencut.graph.graph import Graph
from eigencut.kernels.arithmetic import ceil_div
from eigencut.kernels.backend import (
    CPU,
    Array,
    Device,
    Floats,
    Ints,
    get_device,
    get_namespace,
    to_host,
)
from eigencut.kernels.groups import Groups, sum_by_label
from eigencut.kernels.landmarks import accumulate_landmark_pairs
from eigencut.neighbors import Index
from eigencut.streaming.hashing import compute_row_hashes
from eigencut.streaming.source import RowSource
from eigencut.utils.blocks import to_device
from eigencut.utils.memory import require_memory
from eigencut.utils.progress import time_stage
from eigencut.utils.validation import check_choice, check_count, check_positive

N_NEAREST_ANCHORS = 5
_N_ANCHORS = 2000
_N_PROBES, _N_COMPARED = 256, 32  # The rows and the anchors on which the error is estimated.
_NULL = 1e-6  # Where 1 - λ is less, Z v is rounding error.
_BYTES_PER_ENTRY = 16


@dataclass(frozen=True, eq=False)
class AnchorSums:
    """The contribution of some rows to the anchors' graph."""

    pairs: Ints  # (n_pairs,) int64: anchor · n_anchors + a higher anchor, each once
    pair_weights: Floats  # (n_pairs,) those entries of Zᵀ Z
    volumes: Floats  # (n_anchors,) the diagonal of Λ

    def __add__(self, other: "AnchorSums") -> "AnchorSums":
        xp = get_namespace(self.pair_weights)
        pairs, inverse = xp.unique(xp.concatenate([self.pairs, other.pairs]), return_inverse=True)
        pair_weights = sum_by_label(
            inverse, xp.concatenate([self.pair_weights, other.pair_weights]), len(pairs)
        )
        return AnchorSums(pairs, pair_weights, self.volumes + other.volumes)

    def to_device(self, device: Device) -> Self:
        return type(self)(
            *(to_device(device, a) for a in (self.pairs, self.pair_weights, self.volumes))
        )

    def build_graph(self) -> tuple[Graph, float]:
        """Return the graph of Zᵀ Z, and the affinity of an edge of weight 1."""
        xp, n_anchors = get_namespace(self.pair_weights), len(self.volumes)
        unit = float(self.volumes.mean())
        order = xp.argsort(self.pairs)
        weights = (self.pair_weights[order] / unit).astype(np.float32)
        kept = xp.flatnonzero(weights > 0)
        lower, upper = xp.divmod(self.pairs[order[kept]], n_anchors)
        rows = Groups.from_labels(xp.concatenate([upper, lower]), n_anchors)
        indices = xp.concatenate([lower, upper]).astype(np.int32)[rows.indices]
        weights = xp.tile(weights[kept], 2)[rows.indices]
        return Graph(rows.indptr.astype(np.int64), indices, weights, self.volumes / unit), unit


@dataclass(frozen=True)
class AnchorSummarizer:
    n_anchors: int

    def __call__(
        self, block: Array, interpolation: InterpolationWeights, weights: Floats
    ) -> AnchorSums:
        nodes, fractions = interpolation.nodes, interpolation.weights
        return AnchorSums(*accumulate_landmark_pairs(nodes, fractions, weights, self.n_anchors))

    def to_device(self, device: Device) -> Self:
        return self


@dataclass(frozen=True, eq=False)
class AnchorBasis:
    rows: FittedRows
    values: Floats
    evaluate_rows: Averager

    def evaluate_fitted_rows(self) -> Floats:
        return self.rows.compute_means(self.evaluate_rows)


@dataclass(frozen=True, eq=False, kw_only=True)
class AnchorReduction(LandmarkReduction):
    def compute_eigenbasis(
        self, n_vectors: int, laplacian: str, on_nodes: Callable[[], NodeBasis]
    ) -> Eigenbasis:
        basis = on_nodes()
        kept = 1 - basis.values[: basis.vectors.shape[1]]
        scales = (kept > _NULL) / np.sqrt(np.maximum(kept, _NULL))
        if laplacian == "random_walk":  # These vectors are of unit length in the graph's own unit.
            scales /= np.sqrt(self.unit)
        vectors = basis.vectors * self.graph.device.put(scales)
        return AnchorBasis(self.rows, basis.values, Averager(self.interpolator, vectors))

    def build_affinity_matrix(self) -> Any:
        interpolation = self.rows.require_interpolation()
        nodes, fractions = (
            to_host(interpolation.nodes),
            to_host(interpolation.weights).astype(np.float64),
        )
        n_entries = min(np.square(np.bincount(nodes.ravel()), dtype=float).sum(), len(nodes) ** 2)
        remedy = "The anchor method never needs it: use embedding_, or fit fewer rows."
        require_memory(CPU, int(_BYTES_PER_ENTRY * n_entries), "affinity_matrix_", remedy)
        fractions /= np.sqrt(to_host(self.sizes))[nodes]
        indptr = np.arange(0, nodes.size + 1, nodes.shape[1], dtype=np.int32)
        shape = len(nodes), len(self.sizes)
        half = sparse.csr_array((fractions.ravel(), nodes.ravel(), indptr), shape, copy=True)
        matrix = half @ half.T
        matrix.sort_indices()
        return matrix


@dataclass(frozen=True)
class AnchorGraph(LandmarkBuilder):
    """Connect rows through the anchors that they share [1]_.

    Time and memory are linear in the number of rows.

    Parameters
    ----------
    n_landmarks : int, optional
        The number of anchors: by default 2,000, or 20 for each cluster if that is more.
    n_neighbors : int, default=5
        The number of anchors from which each row is interpolated.
    gamma : float, optional
        An anchor at distance d has the weight exp(-gamma · d²). By default gamma follows the
        spacing of the anchors.
    selection : {"kmeans", "kmeans++", "uniform"}, default="kmeans"
        The landmarks: k-means centers of a sample, k-means++ seeds, or random rows.

    References
    ----------
    .. [1] W. Liu, J. He and S.-F. Chang, "Large graph construction for scalable semi-supervised
       learning", ICML 2010.

    Examples
    --------
    >>> from eigencut import AnchorGraph, SpectralClustering
    >>> from sklearn.datasets import make_moons
    >>> X, _ = make_moons(2000, noise=0.05, random_state=0)
    >>> SpectralClustering(2, affinity=AnchorGraph(100)).fit(X).report_.n_nodes
    100
    """

    n_landmarks: int | None = None
    n_neighbors: int = field(default=N_NEAREST_ANCHORS, kw_only=True)
    gamma: float | None = field(default=None, kw_only=True)
    selection: str = field(default="kmeans", kw_only=True)

    def __post_init__(self) -> None:
        if self.n_landmarks is not None:
            check_count("n_landmarks", self.n_landmarks)
        if self.gamma is not None:
            check_positive("gamma", self.gamma)
        check_count("n_neighbors", self.n_neighbors)
        if self.n_neighbors == 1:
            raise ValueError("n_neighbors=1 connects no anchors. Use n_neighbors=2 or more.")
        check_choice("selection", self.selection, SELECTIONS)

    def build_from_source(self, source: RowSource, config: BuildConfig) -> Reduction:
        with time_stage("landmarks"):
            n_anchors = count_landmarks(self.n_landmarks, _N_ANCHORS, source, config)
            sample = draw_landmark_sample(source, n_anchors, config)
            index = choose_landmarks(
                sample, n_anchors, self.selection, config, covers_dense=True
            ).index
            interpolator, neighbors = LandmarkInterpolator.fit(index, self.n_neighbors, sample)
            if self.gamma is not None:
                gamma = compute_working_gamma(self.gamma, index.frame, source.X, None, config)
                interpolator = replace(interpolator, gamma=gamma)
            else:
                interpolator = interpolator.adapt_to_cells(neighbors)
        with time_stage("graph"):
            rows, sums = interpolate_and_sum(source, interpolator, AnchorSummarizer(len(index)))
            graph, unit = sums.build_graph()
            summary = GraphSummary(
                graph=f"{interpolator.n_nearest} nearest of {len(index):,} "
                f"anchors ({self.selection})",
                search=neighbors.search,
                recall=neighbors.recall,
                approximation="anchor graph; distance from a row to its anchor, over that to any",
                approximation_error=_estimate_quantization_error(sample.points.source, index),
                method="anchor",
                n_neighbors=interpolator.n_nearest,
                gamma=self.gamma,
            )
        return AnchorReduction(
            graph=graph,
            sizes=sums.volumes,
            node_distances=IndexDistances(index),
            summary=summary,
            n_distinct=len(index),
            unit=unit,
            interpolator=interpolator,
            rows=rows,
            sample_assignments=interpolator.compute_weights(neighbors),
            selection_sample=SelectionSample(sample),
            sample_hashes=compute_row_hashes(sample.points.source) if source.is_lazy else None,
        )


def _estimate_quantization_error(X: Array, index: Index) -> float:
    probes = index.frame.apply(X[:: ceil_div(X.shape[0], _N_PROBES)])
    subset = index.select_subset(
        get_device(X).xp.arange(0, len(index), ceil_div(len(index), _N_COMPARED))
    )
    nearest = to_host(index.search_from(probes, 1).distances).mean(dtype=np.float64)
    mean_distance = to_host(subset.search_from(probes, len(subset)).distances).mean(
        dtype=np.float64
    )
    return float(nearest / mean_distance) if mean_distance else 0.0
