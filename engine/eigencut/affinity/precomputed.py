"""A graph given as a matrix of affinities."""

from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
from scipy import sparse

from eigencut.affinity.reduction import (
    BuildConfig,
    GraphBuilder,
    GraphSummary,
    InterpolationWeights,
    Reduction,
)
from eigencut.affinity.rows import RowReduction
from eigencut.affinity.similarity import make_similarity_selection_builder
from eigencut.affinity.sparse_affinity import find_max_off_diagonal, scale_affinity
from eigencut.affinity.weights import NEGLIGIBLE
from eigencut.graph.distances import NodeDistances
from eigencut.graph.graph import Graph
from eigencut.graph.symmetrize import SYMMETRIZE_RULES, SymmetrizeRule, symmetrize_neighbors
from eigencut.input.validation import check_not_negative, check_square
from eigencut.kernels.arithmetic import ceil_div
from eigencut.kernels.backend import (
    Array,
    Floats,
    Ints,
    Matrix,
    get_device,
    get_namespace,
    map_row_blocks,
    to_device_like,
    to_host,
)
from eigencut.kernels.groups import build_indptr
from eigencut.kernels.sparse_nearest import find_smallest_entries
from eigencut.utils.linalg import floor_to_power_of_two
from eigencut.utils.progress import time_stage
from eigencut.utils.validation import check_choice, check_count, check_positive

_ADDING_RULES = ("sum", "mean")
_N_INTERPOLATION_NODES = 32  # A new row is interpolated from this many of its largest affinities.
_MIN_DEGREE = 1e-300  # replaces the degree of an isolated node
_N_PROBES = 40  # Rows sampled to distinguish distances from affinities.


@dataclass(frozen=True)
class PrecomputedGraph(GraphBuilder):
    """Take X as the (n_samples, n_samples) affinities, dense or sparse, ignoring its diagonal.

    Parameters
    ----------
    n_neighbors : int, optional
        Keep only this many of each row's largest entries.
    symmetrize : {"mean", "sum", "max", "min"}, default="mean"
        How the two directions of an edge combine, as in `KnnGraph`.
    min_weight : float, optional
        Drop smaller entries. With this or `n_neighbors`, negative entries are dropped too;
        otherwise they are an error.

    Examples
    --------
    >>> import numpy as np
    >>> from eigencut import PrecomputedGraph, SpectralClustering
    >>> classes = np.array([0, 0, 0, 0, 1, 1, 1])
    >>> similarities = np.where(classes == classes[:, None], 1.0, -0.5)
    >>> model = SpectralClustering(2, affinity=PrecomputedGraph(min_weight=0.1))
    >>> model.fit_predict(similarities).tolist()
    [0, 0, 0, 0, 1, 1, 1]
    """

    n_neighbors: int | None = None
    symmetrize: SymmetrizeRule = field(default="mean", kw_only=True)
    min_weight: float | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if self.n_neighbors is not None:
            check_count("n_neighbors", self.n_neighbors)
        if self.min_weight is not None:
            check_positive("min_weight", self.min_weight)
        check_choice("symmetrize", self.symmetrize, SYMMETRIZE_RULES)

    @property
    def _prunes(self) -> bool:
        return self.n_neighbors is not None or self.min_weight is not None

    def build_graph(self, X: Array, sample_weight: Floats | None, config: BuildConfig) -> Reduction:
        with time_stage("graph"):
            check_square(X, "affinity")
            _check_not_distances(X)
            xp = get_namespace(X)
            sizes = xp.ones(X.shape[0]) if sample_weight is None else sample_weight
            included = None if sample_weight is None or sizes.all() else sizes > 0
            nodes = (
                xp.arange(X.shape[0], dtype=np.int32)
                if included is None
                else xp.flatnonzero(included)
            )
            locate = AffinityInterpolator(None if included is None else nodes, self._prunes)
            relative_sizes = None if sample_weight is None else sizes[nodes] / sizes[nodes].mean()
            graph, unit = self._convert_affinity(
                X if included is None else X[nodes][:, nodes], relative_sizes
            )
            selection_builder = (
                None
                if self._prunes
                else make_similarity_selection_builder(X, graph, sizes[nodes], unit)
            )
            node_of_row = nodes
            if included is not None:
                node_of_row = xp.cumsum(included, dtype=np.int32) - 1
                node_of_row[~included] = locate(X[xp.flatnonzero(~included)]).nodes[:, 0]
        return RowReduction(
            graph=graph,
            sizes=sizes[nodes],
            node_distances=None,
            summary=GraphSummary(graph="precomputed" if self == PrecomputedGraph() else repr(self)),
            n_distinct=graph.n_nodes,
            unit=unit,
            node_of_row=node_of_row,
            included=included,
            locate=locate,
            is_dense=not (sparse.issparse(X) or self._prunes),
            selection_builder=selection_builder,
        )

    def _convert_affinity(self, affinity: Array, sizes: Floats | None) -> tuple[Graph, float]:
        floor = self.min_weight or 0.0
        if self.n_neighbors is None:
            kept = affinity * (affinity >= floor) if self._prunes else affinity
            return convert_affinity_to_graph(kept, sizes, self.symmetrize)
        columns, weights = _select_largest_entries(
            affinity, min(self.n_neighbors, affinity.shape[0])
        )
        weights = get_namespace(weights).where(weights >= floor, weights, 0.0)
        unit = floor_to_power_of_two(float(weights.max()))
        weights = weights / unit * (1.0 if sizes is None else sizes[:, None] * sizes[columns])
        return symmetrize_neighbors(columns, weights, self.symmetrize), unit


def build_identity_reduction(
    graph: Graph, sizes: Floats, node_distances: NodeDistances | None
) -> Reduction:
    """Return the reduction whose rows are the nodes of `graph`."""
    return RowReduction(
        graph=graph,
        sizes=sizes,
        node_distances=node_distances,
        summary=GraphSummary(graph="precomputed"),
        n_distinct=graph.n_nodes,
        node_of_row=graph.device.xp.arange(graph.n_nodes, dtype=np.int32),
        included=None,
        locate=AffinityInterpolator(None, drops_negatives=False),
    )


def _select_largest_entries(affinity: Matrix, count: int) -> tuple[Ints, Floats]:
    """Return the columns and values of each row's largest entries, apart from the diagonal."""
    if sparse.issparse(affinity):
        is_loop = affinity.indices == affinity.tocoo(copy=False).row
        columns: Ints = np.where(is_loop, -1, affinity.indices).astype(np.int32)
        negated = -affinity.data.astype(np.float64)
        columns, negated = find_smallest_entries(affinity.indptr, columns, negated, count)
        diagonal = np.arange(len(columns), dtype=np.int32)[:, None]
        return np.where(negated < np.inf, columns, diagonal), -negated
    device, n_rows = get_device(affinity), len(affinity)
    xp, nodes = device.xp, device.xp.arange(n_rows)

    def select_block(rows: slice) -> tuple[Ints, Floats]:
        block = xp.where(nodes[rows, None] == nodes, -np.inf, affinity[rows].astype(np.float64))
        columns = xp.argpartition(-block, int(count) - 1, axis=1)[:, :count]
        return columns.astype(np.int32), xp.take_along_axis(block, columns, axis=1)

    indices, values = zip(*map_row_blocks(device, select_block, n_rows, 24 * n_rows), strict=True)
    return xp.concatenate(indices), xp.concatenate(values)


def convert_affinity_to_graph(
    affinity: Matrix, sizes: Floats | None = None, rule: SymmetrizeRule = "mean"
) -> tuple[Graph, float]:
    """Return the graph of a dense or sparse matrix, and the affinity of an edge of weight 1."""
    remedy = "Clip them with np.maximum(A, 0), or map signed similarities by np.exp(A)."
    check_not_negative(affinity, "affinities", remedy)
    if sparse.issparse(affinity):
        return _convert_sparse_affinity(sparse.csr_array(affinity), sizes, rule)
    xp, values = get_namespace(affinity), affinity.astype(np.float64)
    xp.fill_diagonal(values, 0)
    unit = floor_to_power_of_two(float(values.max()) if values.size else 0.0)
    values /= 2 * unit if rule == "mean" else unit
    values[values < NEGLIGIBLE] = 0
    if sizes is not None:
        values = values * sizes * sizes[:, None]
    matrix = _symmetrize_matrix(values.astype(np.float32), rule)
    is_edge = matrix > 0
    columns = xp.broadcast_to(xp.arange(len(matrix), dtype=np.int32), matrix.shape)
    return Graph.from_rows(
        build_indptr(is_edge.sum(axis=1)), columns[is_edge], matrix[is_edge]
    ), unit


def _convert_sparse_affinity(
    affinity: sparse.csr_array, sizes: Floats | None, rule: SymmetrizeRule
) -> tuple[Graph, float]:
    unit = floor_to_power_of_two(find_max_off_diagonal(affinity))
    matrix, is_symmetric = scale_affinity(affinity, 2 * unit if rule == "mean" else unit, sizes)
    if not is_symmetric:
        return Graph.from_matrix(_symmetrize_matrix(matrix, rule)), unit
    if rule in _ADDING_RULES:
        matrix.data *= 2
    if matrix.data.min(initial=1) == 0:
        return Graph.from_matrix(matrix), unit
    indices = matrix.indices.astype(np.int32, copy=False)
    return Graph.from_rows(matrix.indptr.astype(np.int64), indices, matrix.data), unit


def _symmetrize_matrix(matrix: Matrix, rule: SymmetrizeRule) -> Array:
    if rule in _ADDING_RULES:
        return matrix + matrix.T
    owner = type(matrix) if sparse.issparse(matrix) else get_namespace(matrix)
    return (owner.maximum if rule == "max" else owner.minimum)(matrix, matrix.T)


@dataclass(frozen=True, eq=False)
class AffinityInterpolator:
    """Interpolate new rows, given as affinities to the fitted rows, from the largest ones."""

    columns: Ints | None  # the rows that are nodes; None for all
    drops_negatives: bool

    has_distances: ClassVar[bool] = False

    def __call__(self, X: Array) -> InterpolationWeights:
        if not self.drops_negatives:
            check_not_negative(X, "affinities", "Clip them with np.maximum(A, 0).")
        rows = sparse.csr_array(to_host(X).astype(np.float64))
        rows = rows if self.columns is None else rows[:, to_host(self.columns)]
        nodes, negated = find_smallest_entries(
            rows.indptr, rows.indices, -rows.data, _N_INTERPOLATION_NODES
        )
        is_stored = np.isfinite(negated)
        strengths = np.where(is_stored, np.maximum(-negated, 0), 0)
        interpolation = InterpolationWeights.from_strengths(
            np.where(is_stored, nodes, 0), strengths
        )
        # Pruning keeps only the largest entries of a fitted row.
        degrees = strengths.sum(axis=1) if self.drops_negatives else rows.sum(axis=1)
        arrays = interpolation.nodes, interpolation.weights, 1 / degrees.clip(_MIN_DEGREE)
        return InterpolationWeights(*(to_device_like(X, array) for array in arrays))

    def compute_node_radii(self, graph: Graph, sizes: Floats, unit: float) -> Floats:
        return 1 / (graph.mass * unit * sizes.mean() / sizes).clip(_MIN_DEGREE)


def _check_not_distances(X: Matrix) -> None:
    """Among affinities a row resembles that of its largest entry; among distances, its smallest."""
    n_rows = X.shape[0]
    if n_rows < 6 or (sparse.issparse(X) and X.nnz < n_rows**2 / 2):
        return

    def fetch_rows(indices: Ints) -> Floats:
        rows: Matrix = to_host(X[to_device_like(X, indices)])
        return (rows.toarray() if sparse.issparse(rows) else rows).astype(np.float64)

    probes = np.arange(0, n_rows, ceil_div(n_rows, _N_PROBES))
    rows, diagonal = fetch_rows(probes), (np.arange(len(probes)), probes)
    maximum = rows.max()
    if (rows[diagonal] > 1e-6 * maximum).any() or (rows > 0).mean() < 0.7:
        return
    column_means = rows.mean(axis=0) / maximum

    def compute_similarity(others: Ints) -> Floats:
        products = (rows / maximum - column_means) * (fetch_rows(others) / maximum - column_means)
        products[diagonal] = products[diagonal[0], others] = 0
        return products.sum(axis=1)

    nearest = np.where(np.arange(n_rows) == probes[:, None], np.inf, rows).argmin(axis=1)
    if (compute_similarity(nearest) > compute_similarity(rows.argmax(axis=1))).mean() > 0.8:
        raise ValueError(
            'X looks like a matrix of distances, but affinity="precomputed" takes similarities, '
            'which are large for close rows. For distances, use metric="precomputed".'
        )
