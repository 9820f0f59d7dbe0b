"""The estimators' arguments, validated and frozen."""

from collections.abc import Mapping, Sequence, Sized
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.metrics.pairwise import kernel_metrics
from sklearn.utils import check_random_state

from eigencut.affinity.precomputed import PrecomputedGraph
from eigencut.affinity.reduction import GraphBuilder
from eigencut.eigen import LAPLACIANS, SOLVERS
from eigencut.input.validation import NonFinite
from eigencut.neighbors import SEARCHES
from eigencut.pipeline.assigners import LabelAssigner
from eigencut.utils.validation import check_choice, check_count, check_positive, is_count

type ClusterCount = int | str | Sequence[int]

_CHOICES = {
    "method": ("auto", "sparse", "dense", "nystrom", "anchor", "coreset"),
    "neighbor_search": SEARCHES,
    "laplacian": LAPLACIANS,
    "eigen_solver": (None, *SOLVERS, "amg", "arpack"),
    "device": ("auto", "cpu", "gpu"),
}
_AFFINITIES = (
    "auto",
    "nearest_neighbors",
    "precomputed",
    "precomputed_nearest_neighbors",
    *kernel_metrics(),
)
_ASSIGNERS = ("cut", "njw", "kmeans", "discretize", "cluster_qr")
_OPTIONAL_COUNTS = ("n_neighbors", "n_components", "n_landmarks", "min_cluster_size")


@dataclass(frozen=True, kw_only=True)
class Options:
    """See `SpectralClustering` for the meaning of each."""

    n_clusters: ClusterCount = "auto"
    method: str = "auto"
    n_landmarks: int | None = None
    affinity: Any = "auto"
    n_neighbors: int | None = None
    gamma: float | None = None
    degree: float = 3
    coef0: float = 1
    kernel_params: Mapping[str, Any] | None = None
    metric: Any = "euclidean"
    neighbor_search: str = "auto"
    laplacian: str = "symmetric"
    eigen_solver: str | None = None
    eigen_tol: float | str = "auto"
    n_components: int | None = None
    assign_labels: str | LabelAssigner = "cut"
    n_init: int = 10
    min_cluster_size: int | None = None
    label_outliers: bool = False
    device: str = "auto"
    random_state: Any = 0
    n_jobs: int | None = None
    verbose: bool | int = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "n_clusters", normalize_n_clusters(self.n_clusters))
        for name, choices in _CHOICES.items():
            check_choice(name, getattr(self, name), choices)
        for name in _OPTIONAL_COUNTS:
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name))
        if not isinstance(self.assign_labels, LabelAssigner):
            check_choice("assign_labels", self.assign_labels, _ASSIGNERS, "a KMeansLabels")
        check_count("n_init", self.n_init)
        if isinstance(self.affinity, type) and issubclass(self.affinity, GraphBuilder):
            raise ValueError(
                f"affinity takes a graph builder, not its class: {self.affinity.__name__}()."
            )
        if not (callable(self.affinity) or isinstance(self.affinity, GraphBuilder)):
            check_choice("affinity", self.affinity, _AFFINITIES, "a function or a graph builder")
        if self.gamma is not None:
            check_positive("gamma", self.gamma)
        if self.eigen_tol not in ("auto", 0):
            check_positive("eigen_tol", self.eigen_tol)
        for name, kind, description in (
            ("metric", str, "the name of a metric, or a function"),
            ("degree", Real, "a number"),
            ("coef0", Real, "a number"),
            ("kernel_params", Mapping | None, "a dictionary or None"),
            ("label_outliers", bool | np.bool_, "True or False"),
            ("verbose", Integral | np.bool_, "True or False"),
            ("n_jobs", Integral | None, "an integer or None"),
        ):
            value = getattr(self, name)
            if not (isinstance(value, kind) or (name == "metric" and callable(value))):
                raise ValueError(f"{name} must be {description}, got {value!r}.")
        if self.n_jobs == 0:
            raise ValueError("n_jobs cannot be 0. Use None for all cores.")

    def draw_seed(self) -> int:
        """Return the seed of one fit. A generator given as `random_state` advances."""
        state = self.random_state
        if isinstance(state, np.random.Generator):
            return int(state.integers(2**31))
        if isinstance(state, Integral) and int(state) >= 0:
            return int(state)
        if state is None or isinstance(state, np.random.RandomState):
            return int(check_random_state(state).randint(2**31))
        raise ValueError(
            f"random_state must be None, an integer from 0 up or a NumPy generator, got {state!r}."
        )


def is_pairwise(options: Any) -> bool:
    """Return whether X is (n, n) under the `metric` and `affinity` of options or an estimator."""
    return bool(
        options.metric == "precomputed"
        or options.affinity in ("precomputed", "precomputed_nearest_neighbors")
        or isinstance(options.affinity, PrecomputedGraph)
    )


def find_allowed_non_finite(options: Any) -> NonFinite:
    """Return what X may hold under the `metric` and `affinity` of options or an estimator."""
    if options.affinity == "precomputed" or isinstance(options.affinity, PrecomputedGraph):
        return None
    if is_pairwise(options):
        return "inf"
    return "nan" if options.metric == "nan_euclidean" else None


def normalize_n_clusters(n_clusters: Any) -> ClusterCount:
    """Return an int, "auto", or the distinct counts to choose from in ascending order."""
    if hasattr(n_clusters, "tolist"):  # The elements of a JAX or Arrow array are not `Integral`.
        n_clusters = n_clusters.tolist()
    if is_count(n_clusters):
        return int(n_clusters)
    if isinstance(n_clusters, str):
        if n_clusters == "auto":
            return n_clusters
    elif isinstance(n_clusters, range):  # It may be too long to list.
        if (counts := n_clusters if n_clusters.step > 0 else n_clusters[::-1]) and counts[0] >= 1:
            return counts
    elif np.iterable(n_clusters) and isinstance(n_clusters, Sized):
        values = list(n_clusters)
        if values and all(map(is_count, values)):
            return tuple(sorted(set(map(int, values))))
    raise ValueError(
        f'n_clusters must be a positive integer, a sequence of them or "auto", got {n_clusters!r}.'
    )
