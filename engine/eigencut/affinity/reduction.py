"""A reduction represents the rows of X by the nodes of a graph, and maps results back."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Protocol, Self

from eigencut.graph.distances import NodeDistances
from eigencut.graph.graph import Graph
from eigencut.kernels.backend import Array, Device, Floats, Ints, get_namespace
from eigencut.kernels.groups import sum_by_label
from eigencut.kernels.interpolation import average_values, vote_labels
from eigencut.streaming.source import RowSource
from eigencut.utils.pickling import PickledByTag


@dataclass(frozen=True, eq=False)
class InterpolationWeights:
    """Rows as convex combinations of a few nodes."""

    nodes: Ints  # (n_rows, n_weights) int32, in descending order of weight
    weights: Floats  # (n_rows, n_weights) float32; each row sums to 1
    radii: Floats | None = None  # (n_rows,) the extent of each row's neighborhood, in any unit

    @classmethod
    def from_strengths(
        cls, nodes: Ints, strengths: Floats, radii: Floats | None = None
    ) -> "InterpolationWeights":
        """Normalise `strengths`. A row of zeros gets its first node."""
        xp = get_namespace(strengths)
        weights = strengths.astype(xp.float64)
        weights[:, 0] += weights[:, 0] == 0
        weights /= weights.sum(axis=1, keepdims=True)
        return cls(
            xp.ascontiguousarray(nodes, dtype=xp.int32),
            weights.astype(xp.float32, order="C"),
            radii,
        )

    def vote_labels(self, labels: Ints) -> Ints:
        """Return the node label with the most weight in each row."""
        return vote_labels(self.nodes, self.weights, labels)[0]

    def average_values(self, values: Floats) -> Floats:
        """Return each row's mean of the (n_nodes, n_columns) `values`."""
        return average_values(self.nodes, self.weights, values)


type RowFunction = Callable[[InterpolationWeights], Array]


@dataclass(frozen=True, eq=False)
class LabelVote:
    """The function from interpolated rows to their labels."""

    node_labels: Ints
    uses_all_nodes: bool = True  # If not, a row takes the label of its nearest node.

    def __call__(self, rows: InterpolationWeights) -> Ints:
        if self.uses_all_nodes:
            return rows.vote_labels(self.node_labels)
        return self.node_labels[rows.nodes[:, 0]]

    def to_device(self, device: Device) -> Self:
        return type(self)(device.put(self.node_labels), self.uses_all_nodes)


@dataclass(frozen=True, kw_only=True)
class GraphSummary:
    """The fields of the report that describe a reduction."""

    graph: str
    search: str | None = None
    recall: float | None = None
    approximation: str | None = None
    approximation_error: float | None = None
    notes: tuple[str, ...] = ()
    method: str | None = None  # Set by a graph builder that decides this itself.
    n_neighbors: int | None = None  # of each point, which does not count itself
    gamma: float | None = None  # of the kernel, in the unit of X


class Eigenbasis(Protocol):
    """The first eigenvectors of the graph between the rows of X."""

    @property
    def values(self) -> Floats:
        """The eigenvalues on the host, in the user's unit, and the next one to show the gap."""

    def evaluate_fitted_rows(self) -> Floats:
        """Return the (n_rows, n_vectors) eigenvectors."""

    def evaluate_rows(self, X: Array) -> Floats:
        """Return their extension to a block of new rows."""


@dataclass(frozen=True, eq=False)
class NodeBasis:
    """An `Eigenbasis` in which a row has the mean value of its nodes."""

    reduction: "Reduction"
    values: Floats
    vectors: Floats  # (n_nodes, n_vectors)

    def evaluate_fitted_rows(self) -> Floats:
        return self.reduction.prolong_values(self.vectors)

    def evaluate_rows(self, X: Array) -> Floats:
        return self.reduction.compute_interpolation(X).average_values(self.vectors)


@dataclass(frozen=True, eq=False, kw_only=True)
class Reduction(ABC):
    graph: Graph
    sizes: Floats  # (n_nodes,) float64: the rows that each node represents, by sample weight
    node_distances: NodeDistances | None
    summary: GraphSummary
    n_distinct: int  # No more clusters than this can be distinguished.
    unit: float = 1.0  # The affinity, in the user's terms, of an edge of weight 1.
    # (n_nodes, n_features) dense Euclidean coordinates, if the graph is the default one of those
    coordinates: Floats | None = None
    # (n_nodes, 3 or 4) to the 1st, 2nd, 5th and any 10th neighbor, in the unit of `node_distances`
    core_distances: Floats | None = None
    dimension: float | None = None  # The intrinsic dimension of the points, if it was measured.

    has_row_nodes: ClassVar[bool] = True  # False if the nodes are landmarks

    @property
    def has_distances(self) -> bool:
        """Whether the `radii` of interpolated rows are distances, rather than inverse degrees."""
        return True

    @property
    def counts(self) -> Floats | None:
        """(n_nodes,) how many rows share each node's value, or None for one each."""
        return None

    def compute_eigenbasis(
        self, n_vectors: int, laplacian: str, on_nodes: Callable[[], NodeBasis]
    ) -> Eigenbasis:
        """Return the rows' eigenvectors. `on_nodes` solves for those of `graph`."""
        return on_nodes()

    def build_selection_graph(self, config: "BuildConfig") -> "Reduction | None":
        """Return another graph of the rows, if that shows the number of clusters better."""
        return None

    def materialize_eigenbasis(self, laplacian: str) -> None:  # noqa: B027
        """Compute what `transform` needs from the caller's X, which a pickle does not store."""

    def make_labeler(self, node_labels: Ints) -> Callable[[Array], Ints]:
        """Return the picklable function from a block of new rows to their labels."""
        return partial(self._vote_labels, node_labels)

    def _vote_labels(self, node_labels: Ints, X: Array) -> Ints:
        return self.compute_interpolation(X).vote_labels(node_labels)

    def estimate_dimension(self) -> float | None:
        """Return the intrinsic dimension of the rows, if distances give it cheaply."""
        return self.dimension

    def make_vote(self, node_labels: Ints) -> LabelVote:
        return LabelVote(node_labels)

    def make_block_function(self, function: RowFunction) -> Callable[[Array], Array]:
        """Return the picklable function that interpolates new rows and applies `function`."""
        return partial(self._apply_to_block, function)

    def _apply_to_block(self, function: RowFunction, X: Array) -> Array:
        return function(self.compute_interpolation(X))

    def compute_cluster_sizes(self, node_labels: Ints, n_clusters: int) -> Floats:
        """Return the weight of the rows that each cluster gets. The label -1 is in none."""
        return sum_by_label(node_labels + 1, self.sizes, n_clusters + 1)[1:]

    def renumber_by_size(self, node_labels: Ints, n_clusters: int) -> Ints:
        """Number the clusters from the largest down. Outliers stay -1."""
        xp = get_namespace(node_labels)
        descending = xp.argsort(-self.compute_cluster_sizes(node_labels, n_clusters), kind="stable")
        ranks = xp.argsort(descending).astype(xp.int32).take(xp.maximum(node_labels, 0))
        return xp.where(node_labels < 0, node_labels, ranks)

    @property
    @abstractmethod
    def n_rows(self) -> int:
        """The number of rows of X. Unlike `len` of a lazy result, this computes nothing."""

    @abstractmethod
    def get_reference_rows(self) -> InterpolationWeights:
        """Return the distinct fitted rows, or a sample of them, with their radii."""

    @abstractmethod
    def map_fitted_rows(self, function: RowFunction, n_columns: int | None = None) -> Array:
        """Return `function` of the rows of X: `n_columns` float64 columns, or int32 labels."""

    @abstractmethod
    def prolong_values(self, values: Floats) -> Floats:
        """Return the (n_nodes, n_columns) `values` on the rows of X, in input order."""

    @abstractmethod
    def prolong_labels(self, labels: Ints) -> Ints:
        """Return the labels of the rows of X, in input order, from those of the nodes."""

    @abstractmethod
    def compute_interpolation(self, X: Array) -> InterpolationWeights:
        """Return the interpolation weights of new rows. Each row's are independent of the rest."""

    @abstractmethod
    def build_affinity_matrix(self) -> Any:
        """Return the affinities between the rows of X, on the host and in input order."""


@dataclass(frozen=True, kw_only=True)
class BuildConfig:
    """The parameters of a graph builder that come from the estimator."""

    metric: Any = "euclidean"
    search: str = "auto"
    seed: int = 0
    n_clusters: int | None = None  # None if it is not known yet


class GraphBuilder(PickledByTag, ABC):
    """A frozen choice of how to build a graph. It holds options and no data."""

    @abstractmethod
    def build_graph(self, X: Array, sample_weight: Floats | None, config: BuildConfig) -> Reduction:
        """Build the graph of the validated matrix `X`, on its device."""

    def build_from_source(self, source: RowSource, config: BuildConfig) -> Reduction:
        """Build the graph of `source`. A builder that can stream rows overrides this."""
        return self.build_graph(*source.load(), config)
