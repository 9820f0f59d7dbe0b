"""Cluster by a Nyström approximation of any kernel.

Labels need one pass over the rows: it gives the approximate affinities between subclusters, whose
graph is cut like any other. The eigenvectors of the whole approximation are computed on demand.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from eigencut.affinity.indexed_points import IndexDistances
from eigencut.affinity.kernel import (
    Gaussian,
    KernelGraph,
    TruncatedGraph,
    compute_working_gamma,
    describe_gaussian,
)
from eigencut.affinity.landmarks.anchor import AnchorGraph
from eigencut.affinity.landmarks.builder import LandmarkBuilder
from eigencut.affinity.landmarks.extension import Embedder, Extension, Factor, GramSummarizer
from eigencut.affinity.landmarks.factor import (
    Columns,
    GaussianColumns,
    KernelColumns,
    Pseudoinverse,
    SubclusterSummarizer,
    SubclusterSums,
)
from eigencut.affinity.landmarks.interpolation import LandmarkInterpolator
from eigencut.affinity.landmarks.rows import LandmarkReduction, interpolate_and_sum
from eigencut.affinity.landmarks.selection import (
    SELECTIONS,
    Landmarks,
    choose_landmarks,
    count_landmarks,
    draw_landmark_sample,
)
from eigencut.affinity.landmarks.selection_sample import SelectionSample
from eigencut.affinity.precomputed import convert_affinity_to_graph
from eigencut.affinity.reduction import (
    BuildConfig,
    Eigenbasis,
    GraphBuilder,
    GraphSummary,
    NodeBasis,
    Reduction,
)
from eigencut.graph.graph import Graph
from eigencut.input.sample import Sample
from eigencut.kernels.backend import CPU, Floats, get_namespace, to_host
from eigencut.kernels.threads import get_thread_count, use_threads
from eigencut.streaming.array_source import ArraySource
from eigencut.streaming.hashing import compute_row_hashes
from eigencut.streaming.sampling import draw_sample
from eigencut.streaming.source import RowSource
from eigencut.utils.memory import require_memory
from eigencut.utils.progress import time_stage
from eigencut.utils.validation import check_choice, check_count

_N_LANDMARKS = 1000
# A row is labeled by a vote of one landmark for each feature, within these limits: in many
# dimensions the nearest few are noisy. Few landmarks get fewer votes.
_MIN_NEAREST, _MAX_NEAREST, _LANDMARKS_PER_NEAREST = 8, 32, 30
_N_PROBES = 500  # The error is estimated among this many rows.
_MAX_ERROR = 0.4  # Beyond this, the kernel is too narrow for the landmarks.
_N_MATRICES = 10  # of landmarks x landmarks, besides those that each thread holds
_WEAK_EDGE = 1e-7  # An edge with less of the volume at either end is rounding error.
_POOR_APPROXIMATION_NOTE = (
    "The landmarks approximate this kernel poorly: widen it, or raise n_landmarks."
)


@dataclass(frozen=True, eq=False)
class Approximation:
    columns: Columns
    inverse: Pseudoinverse
    mean_value: float  # of the kernel between different rows
    summary: GraphSummary
    error: float


@dataclass(frozen=True, eq=False)
class NystromBasis:
    source: RowSource
    values: Floats
    evaluate_rows: Embedder

    def evaluate_fitted_rows(self) -> Floats:
        return self.source.map(self.evaluate_rows, self.evaluate_rows.n_vectors)


@dataclass(frozen=True, eq=False, kw_only=True)
class NystromReduction(LandmarkReduction):
    factor: Factor
    source: RowSource
    _extensions: dict[bool, Extension] = field(default_factory=dict)

    def compute_eigenbasis(
        self, n_vectors: int, laplacian: str, on_nodes: Callable[[], NodeBasis]
    ) -> Eigenbasis:
        extension = self._get_extension(laplacian != "unnormalized")
        n_vectors = min(n_vectors, len(self.sizes))
        power = 0.5 if laplacian == "symmetric" else 1.0
        embedder = Embedder(self.factor, extension.coefficients, n_vectors, power)
        return NystromBasis(self.source, extension.values[: n_vectors + 1], embedder)

    def materialize_eigenbasis(self, laplacian: str) -> None:
        if self.source.is_readable:
            with use_threads():
                self._get_extension(laplacian != "unnormalized")

    def _get_extension(self, is_normalized: bool) -> Extension:
        if is_normalized not in self._extensions:
            with time_stage("eigenvectors"):
                gram = self._compute_gram(1)
                mass = gram if is_normalized else self._compute_gram(2)
                self._extensions[is_normalized] = Extension.solve(self.factor, gram, mass)
        return self._extensions[is_normalized]

    def _compute_gram(self, power: int) -> Floats:
        metric = self.interpolator.index.frame.metric
        return self.source.sum(GramSummarizer(self.factor, power), metric)

    def build_affinity_matrix(self) -> Any:
        n_rows = len(self.rows.require_interpolation().nodes)
        remedy = "Nyström never needs it: use embedding_."
        require_memory(CPU, 8 * n_rows * (n_rows + 3 * len(self.sizes)), "affinity_matrix_", remedy)
        columns = to_host(self.source.map(self.factor.columns, len(self.sizes)))
        return self.factor.inverse.to_device(CPU).reconstruct_kernel(columns)


@dataclass(frozen=True)
class NystromGraph(LandmarkBuilder):
    """Approximate a kernel between all rows from its values at landmarks [1]_.

    Parameters
    ----------
    n_landmarks : int, optional
        By default 1,000, or 20 for each cluster if that is more. With as many as there are rows,
        the kernel is exact.
    kernel : KernelGraph, default=KernelGraph()
        The kernel; by default "rbf" with an estimated gamma.
    selection : {"kmeans", "kmeans++", "uniform"}, default="kmeans"
        The landmarks: k-means centers of a sample, k-means++ seeds, or random rows.
        Kernels other than "rbf" may be undefined at a mean of rows, so they use the seeds.
    may_yield : bool, default=False
        Whether an "rbf" too narrow for the landmarks falls back to an anchor or a neighbor graph.

    References
    ----------
    .. [1] C. Fowlkes, S. Belongie, F. Chung and J. Malik, "Spectral grouping using the Nyström
       method", IEEE TPAMI 26(2), 2004.

    Examples
    --------
    >>> from eigencut import NystromGraph, SpectralClustering
    >>> from sklearn.datasets import make_moons
    >>> X, _ = make_moons(2000, noise=0.05, random_state=0)
    >>> SpectralClustering(2, affinity=NystromGraph(100)).fit(X).report_.method
    'nystrom'
    """

    n_landmarks: int | None = None
    kernel: KernelGraph = field(default_factory=KernelGraph, kw_only=True)
    selection: str = field(default="kmeans", kw_only=True)
    may_yield: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        if self.n_landmarks is not None:
            check_count("n_landmarks", self.n_landmarks)
        check_choice("selection", self.selection, SELECTIONS)

    def build_from_source(self, source: RowSource, config: BuildConfig) -> Reduction:
        count = count_landmarks(self.n_landmarks, _N_LANDMARKS, source, config)
        if count == source.shape[0]:
            return self._build_exact_graph(source, config)
        n_bytes = 8 * count**2 * (_N_MATRICES + 4 * get_thread_count())
        require_memory(source.device, n_bytes, f"Nyström on {count:,} landmarks", "Use fewer.")
        is_gaussian = self.kernel.is_gaussian(config.metric)
        selection = "kmeans++" if self.selection == "kmeans" and not is_gaussian else self.selection
        with time_stage("landmarks"):
            sample = draw_landmark_sample(source, count, config)
            landmarks = choose_landmarks(sample, count, selection, config)
            approximation = self._approximate_kernel(sample, landmarks, config)
        if self.may_yield and is_gaussian and approximation.error > _MAX_ERROR:
            local = self._choose_local_builder(source, approximation.mean_value * source.shape[0])
            return local.build_from_source(source, config)
        with time_stage("graph"):
            reduction = _build_reduction(source, sample, landmarks, approximation)
        is_users_kernel = not is_gaussian or self.kernel.gamma is not None
        return replace(reduction, selection_sample=None) if is_users_kernel else reduction

    def _build_exact_graph(self, source: RowSource, config: BuildConfig) -> Reduction:
        exact = self.kernel.build_from_source(source, config)
        name = "Nyström with every row a landmark; relative error of the kernel"
        summary = replace(exact.summary, approximation=name, approximation_error=0.0)
        return replace(exact, summary=replace(summary, method="nystrom"))

    def _choose_local_builder(self, source: RowSource, mean_degree: float) -> GraphBuilder:
        truncated = TruncatedGraph(gamma=self.kernel.gamma)
        if mean_degree <= truncated.n_neighbors and not source.is_streamed:
            return truncated
        return AnchorGraph(gamma=self.kernel.gamma)

    def _approximate_kernel(
        self, sample: Sample, landmarks: Landmarks, config: BuildConfig
    ) -> Approximation:
        X, weights = sample.points.source, sample.weights
        kernel, index, frame = self.kernel, landmarks.index, landmarks.index.frame
        xp = get_namespace(index.order)
        source = ArraySource.from_array(X, weights)
        probes = draw_sample(source, config.metric, _N_PROBES, 1, config.seed + 1).points.source
        columns: Columns
        if kernel.is_gaussian(frame.metric):
            gamma = compute_working_gamma(kernel.gamma, frame, X, weights, config)
            centers, points = index.take(slice(None)), frame.apply(probes)
            columns = GaussianColumns(frame, Gaussian.from_points(centers, gamma))
            landmark_kernel, exact = (
                columns.kernel(centers),
                Gaussian.from_points(points, gamma)(points),
            )
            summary = describe_gaussian(gamma, frame)
        else:
            columns = KernelColumns(kernel, landmarks.rows)
            landmark_kernel, exact = (
                kernel.compute_kernel(landmarks.rows),
                kernel.compute_kernel(probes),
            )
            summary = GraphSummary(
                graph=kernel.description,
                gamma=kernel.gamma,
                notes=kernel.check_negative_values(landmark_kernel),
            )
            landmark_kernel, exact = xp.maximum(landmark_kernel, 0), xp.maximum(exact, 0)
        inverse = Pseudoinverse.from_matrix(landmark_kernel)
        error = inverse.estimate_error(columns(probes), exact)
        summary = replace(
            summary,
            approximation=f"Nyström, {len(index):,} landmarks; relative error of the kernel",
            approximation_error=error,
            notes=summary.notes + ((_POOR_APPROXIMATION_NOTE,) if error > _MAX_ERROR else ()),
            method="nystrom",
        )
        mean_value = float(exact.sum() - exact.trace()) / len(exact) ** 2
        return Approximation(columns, inverse, mean_value, summary, error)


def _build_reduction(
    source: RowSource, sample: Sample, landmarks: Landmarks, approximation: Approximation
) -> NystromReduction:
    index = landmarks.index
    n_nearest = max(
        min(source.shape[1], _MAX_NEAREST, len(index) // _LANDMARKS_PER_NEAREST), _MIN_NEAREST
    )
    interpolator, nearest = LandmarkInterpolator.fit(index, n_nearest, sample)
    rows, sums = interpolate_and_sum(
        source, interpolator, SubclusterSummarizer(approximation.columns, len(index))
    )
    graph, unit = build_subcluster_graph(sums, approximation.inverse)
    return NystromReduction(
        graph=graph,
        sizes=sums.sizes,
        node_distances=IndexDistances(index),
        summary=approximation.summary,
        n_distinct=len(index),
        unit=unit,
        interpolator=interpolator,
        rows=rows,
        sample_assignments=interpolator.compute_weights(nearest),
        selection_sample=SelectionSample(sample),
        sample_hashes=compute_row_hashes(sample.points.source) if source.is_lazy else None,
        factor=Factor.from_sums(approximation.columns, approximation.inverse, sums),
        source=source.retain(),
    )


def build_subcluster_graph(sums: SubclusterSums, inverse: Pseudoinverse) -> tuple[Graph, float]:
    """Return the approximate affinities between subclusters, and the affinity of a unit edge."""
    xp, scale = get_namespace(sums.sizes), float(sums.sizes.mean())
    affinity = xp.maximum(inverse.reconstruct_kernel(sums.columns / scale), 0)
    volumes = affinity.sum(axis=1)
    affinity *= affinity > _WEAK_EDGE * xp.minimum(volumes, volumes[:, None])
    graph, unit = convert_affinity_to_graph(affinity)
    # As in the dense graph, a row's affinity to itself gives it no volume.
    self_loops = affinity.diagonal() * (1 - 1 / xp.maximum(sums.counts, 1))
    # float32, like the weights, drops the rounding differences of the sums.
    self_loops = (self_loops / unit).astype(np.float32)
    return graph.replace_mass(graph.mass + self_loops), unit * scale * scale
