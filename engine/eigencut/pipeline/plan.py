"""Resolve every "auto" that the options and the shape of X decide."""

from dataclasses import dataclass
from typing import Any

from scipy import sparse

from eigencut.affinity.default import DefaultGraph
from eigencut.affinity.kernel import BYTES_PER_PAIR, N_KEPT, KernelGraph, TruncatedGraph
from eigencut.affinity.knn import KnnGraph
from eigencut.affinity.landmarks.anchor import N_NEAREST_ANCHORS, AnchorGraph
from eigencut.affinity.landmarks.builder import LandmarkBuilder
from eigencut.affinity.landmarks.coreset import CoresetGraph
from eigencut.affinity.landmarks.nystrom import NystromGraph
from eigencut.affinity.precomputed import PrecomputedGraph
from eigencut.affinity.reduction import BuildConfig, GraphBuilder
from eigencut.input.points import EUCLIDEAN_METRICS
from eigencut.kernels.backend import CPU, Device, NoGpuError, get_gpu
from eigencut.pipeline.options import Options
from eigencut.streaming.placement import Placement, is_large_enough_for_gpu
from eigencut.streaming.source import RowSource
from eigencut.utils.memory import fits_in_memory, require_memory

SKLEARN_NEIGHBORS = 10  # scikit-learn's default, which counts the point itself
# scikit-learn's estimator passes gamma=1 to these, though their own default is 1 / n_features.
_UNIT_GAMMA_KERNELS = ("chi2", "laplacian", "poly", "polynomial", "sigmoid")
_SOLVER_ALIASES = {"amg": "lobpcg", "arpack": None}
_METRIC_ALIASES = {"l2": "euclidean", "minkowski": "euclidean"}
_DENSE_BYTES_PER_PAIR = 48  # the graph, the matrix and LAPACK's workspace
_MAX_DENSE_ROWS = 4000  # All pairs of more rows take seconds, where landmarks take a fraction.
_BYTES_PER_NEIGHBOR = 60  # the neighbor table, the graph and its hierarchy
_BYTES_PER_ENTRY = 6  # of X: its copy in working coordinates, and a projection
_LANDMARK_BYTES_PER_ROW = 100  # the interpolation weights and the labels
_STREAMED_DEVICE_REASONS = {
    "cpu": "streamed, with every block on the CPU",
    "gpu": "streamed, with every block on a GPU",
    "auto": "streamed, with blocks on a GPU where one works",
}


@dataclass(frozen=True, kw_only=True)
class Plan:
    options: Options
    method: str
    builder: GraphBuilder
    config: BuildConfig
    solver: str | None
    device: str
    device_reason: str
    placement: Placement  # of the chunks of streamed rows, fitted or new

    def get_device(self) -> Device:
        return CPU if self.device == "cpu" else get_gpu()

    @property
    def tolerance(self) -> float | None:
        tolerance = self.options.eigen_tol
        return None if isinstance(tolerance, str) else float(tolerance)


def make_plan(source: RowSource, options: Options) -> Plan:
    config = BuildConfig(
        metric=_choose_metric(options),
        search=options.neighbor_search,
        seed=options.draw_seed(),
        n_clusters=options.n_clusters if isinstance(options.n_clusters, int) else None,
    )
    builder = _choose_method(source, _choose_builder(source, options), options, config)
    if source.is_streamed or isinstance(builder, CoresetGraph):  # The graph is on this CPU.
        is_unsupported = _explain_gpu_unsupported(source, builder, options, config) is not None
        placement = Placement("cpu" if is_unsupported else options.device, transfers_arrays=True)
        device, reason = CPU, _STREAMED_DEVICE_REASONS[placement.device]
    else:
        device, reason = _choose_device(source, builder, options, config)
        placement = Placement(device.name)
    solver = _SOLVER_ALIASES.get(options.eigen_solver or "", options.eigen_solver)
    if options.method == "dense":
        solver = solver or "dense"
    if options.method == "dense" or (
        solver == "dense" and not isinstance(builder, LandmarkBuilder)
    ):
        what = f"The dense method on {source.shape[0]:,} rows"
        remedy = 'Use method="sparse", "nystrom" or "anchor", and leave eigen_solver at None.'
        require_memory(device, _DENSE_BYTES_PER_PAIR * source.shape[0] ** 2, what, remedy)
    is_dense = options.method == "dense" or isinstance(builder, KernelGraph)
    return Plan(
        options=options,
        method="dense" if is_dense else "sparse",
        builder=builder,
        config=config,
        solver=solver,
        device=device.name,
        device_reason=reason,
        placement=placement,
    )


def describe_unused_metric(plan: Plan) -> tuple[str, ...]:
    """Return a note if the graph is a kernel of the columns of X, which ignores the metric."""
    is_kernel = isinstance(plan.builder, KernelGraph | NystromGraph)
    if not is_kernel or plan.config.metric in EUCLIDEAN_METRICS:
        return ()
    return (
        f"The kernel is computed from the columns of X, without metric={plan.options.metric!r}. "
        "For a Gaussian of the metric's distances, use affinity=FullGraph() or KnnGraph().",
    )


def _choose_metric(options: Options) -> object:
    if options.affinity == "precomputed_nearest_neighbors":
        return "precomputed"
    return _METRIC_ALIASES.get(options.metric, options.metric)


def _choose_builder(source: RowSource, options: Options) -> GraphBuilder:
    affinity = options.affinity
    if isinstance(affinity, GraphBuilder):
        return affinity
    if affinity == "auto" and options.gamma is None:
        return DefaultGraph(n_neighbors=options.n_neighbors)
    if affinity == "precomputed":
        return PrecomputedGraph()
    if affinity in ("nearest_neighbors", "precomputed_nearest_neighbors"):
        includes_self = affinity == "nearest_neighbors" or _stores_diagonal(source.X)
        n_others = (options.n_neighbors or SKLEARN_NEIGHBORS) - includes_self
        if n_others == 0:
            raise ValueError(
                f"n_neighbors counts the point itself under affinity={affinity!r}: use 2 or more."
            )
        return KnnGraph(n_others, weights="binary", symmetrize="mean", merge_copies=False)
    parameters = dict(options.kernel_params or {})
    gamma = options.gamma
    if not callable(affinity):
        parameters |= {"degree": options.degree, "coef0": options.coef0}
    if gamma is None and affinity in _UNIT_GAMMA_KERNELS:
        gamma = parameters.pop("gamma", 1.0)
    kernel = "rbf" if affinity == "auto" else affinity
    return KernelGraph(kernel=kernel, gamma=gamma, parameters=parameters)


def _stores_diagonal(distances: Any) -> bool:
    """Return whether most rows store their own node, which then counts as a neighbor."""
    if not sparse.issparse(distances):
        return True
    n_stored = (distances.indices == distances.tocoo(copy=False).row).sum()
    return bool(2 * n_stored > distances.shape[0])


def _choose_method(
    source: RowSource, builder: GraphBuilder, options: Options, config: BuildConfig
) -> GraphBuilder:
    """Return `builder`, or its approximation if that is requested or needed to fit in memory."""
    method, count = options.method, options.n_landmarks
    if isinstance(builder, LandmarkBuilder):
        required = "anchor" if isinstance(builder, AnchorGraph) else "nystrom"
        if method not in ("auto", required):
            raise ValueError(f'{type(builder).__name__} needs method="{required}", not {method!r}.')
        return builder
    if method == "nystrom":
        return NystromGraph(count, kernel=_to_kernel_builder(builder, options))
    if method == "anchor":
        return _to_anchor_builder(builder, options)
    if method == "coreset":
        return _to_coreset_builder(builder, options)
    if method == "dense":
        return builder
    if isinstance(builder, KernelGraph):
        if method == "sparse" and builder.is_gaussian(config.metric):
            return TruncatedGraph(gamma=builder.gamma, n_neighbors=options.n_neighbors or N_KEPT)
        is_small = source.shape[0] <= _MAX_DENSE_ROWS and fits_in_memory(
            CPU, BYTES_PER_PAIR * source.shape[0] ** 2
        )
        if method == "auto" and not is_small and config.metric != "precomputed":
            return NystromGraph(count, kernel=builder, may_yield=True)
    elif isinstance(builder, DefaultGraph | KnnGraph) and config.metric != "precomputed":
        device, n_bytes = source.device, _estimate_graph_bytes(source, builder)
        is_default = method == "auto" and options.affinity == "auto"
        if is_default and (source.is_streamed or not fits_in_memory(device, n_bytes)):
            return _to_coreset_builder(builder, options)
        remedy = 'Use method="coreset" or method="anchor".'
        require_memory(device, n_bytes, f"A neighbor graph of {source.shape[0]:,} rows", remedy)
    return builder


def _to_coreset_builder(builder: GraphBuilder, options: Options) -> CoresetGraph:
    if not isinstance(builder, DefaultGraph):
        raise ValueError(
            f'method="coreset" builds the default graph, and cannot use gamma={options.gamma!r} '
            f'with affinity={options.affinity!r}. Leave both at their defaults, or use "nystrom".'
        )
    return CoresetGraph(
        n_landmarks=options.n_landmarks,
        n_neighbors=options.n_neighbors,
        min_cluster_size=options.min_cluster_size,
    )


def _to_kernel_builder(builder: GraphBuilder, options: Options) -> KernelGraph:
    if isinstance(builder, KernelGraph):
        return builder
    if options.affinity == "auto":
        return KernelGraph()
    raise ValueError(
        f'method="nystrom" needs a kernel such as "rbf", not affinity={options.affinity!r}. '
        'For a neighbor graph or a precomputed one, use method="sparse".'
    )


def _to_anchor_builder(builder: GraphBuilder, options: Options) -> AnchorGraph:
    if options.affinity not in ("auto", "rbf", "nearest_neighbors"):
        raise ValueError(
            f'method="anchor" builds its own graph, and cannot use affinity={options.affinity!r}. '
            'Leave affinity at "auto", or leave method at "auto".'
        )
    gamma = builder.gamma if isinstance(builder, KernelGraph) else None
    return AnchorGraph(
        options.n_landmarks, n_neighbors=options.n_neighbors or N_NEAREST_ANCHORS, gamma=gamma
    )


def _estimate_graph_bytes(source: RowSource, builder: GraphBuilder) -> int:
    """Return about how much memory a fit needs besides X."""
    if isinstance(builder, LandmarkBuilder):
        return int(_LANDMARK_BYTES_PER_ROW * source.shape[0])
    n_neighbors = getattr(builder, "n_neighbors", None)
    n_neighbors = min(n_neighbors if isinstance(n_neighbors, int) else 10, source.shape[0])
    return int(_BYTES_PER_NEIGHBOR * n_neighbors * source.shape[0] + _BYTES_PER_ENTRY * source.size)


def _choose_device(
    source: RowSource, builder: GraphBuilder, options: Options, config: BuildConfig
) -> tuple[Device, str]:
    if options.device == "cpu":
        return CPU, 'device="cpu"'
    if options.device == "gpu":
        get_gpu()
    if obstacle := _explain_gpu_unsupported(source, builder, options, config):
        return CPU, obstacle
    needed = _estimate_graph_bytes(source, builder) + (
        source.X.nbytes if source.device is CPU else 0
    )
    if options.device == "gpu":
        remedy = 'Use device="auto" or "cpu", or method="anchor", which needs less.'
        require_memory(get_gpu(), needed, f"A fit of {source.shape[0]:,} rows", remedy)
        return get_gpu(), 'device="gpu"'
    if source.device is not CPU:
        return get_gpu(), "X is on the GPU"
    if not is_large_enough_for_gpu(source.shape[0]):
        return CPU, "X is too small to gain from a GPU"
    try:
        device = get_gpu()
    except NoGpuError as error:
        return CPU, error.reason
    if not device.can_allocate(needed):
        free = device.get_free_bytes()
        return CPU, f"the job needs {needed / 1e9:.2f} GB, and the GPU has {free / 1e9:.2f} GB free"
    return device, "a GPU works, and X is large enough to gain"


def _explain_gpu_unsupported(
    source: RowSource, builder: GraphBuilder, options: Options, config: BuildConfig
) -> str | None:
    if sparse.issparse(source.X):
        return "sparse input is read on the CPU"
    if source.X.dtype.itemsize > 8:
        return "CuPy has no long double"
    if config.metric not in EUCLIDEAN_METRICS:
        return f"metric={config.metric!r} runs on the CPU"
    if options.neighbor_search.startswith("faiss"):
        return "FAISS runs on the CPU"
    is_host_kernel = isinstance(builder, NystromGraph) and builder.kernel.kernel != "rbf"
    prefers_gpu = options.device == "gpu" or source.device is not CPU
    if is_host_kernel and (source.is_streamed or not prefers_gpu):
        return "scikit-learn's kernels run on the CPU"
    return None
