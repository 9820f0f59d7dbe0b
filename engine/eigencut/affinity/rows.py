"""The reduction in which every row of X belongs to one node."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
from scipy import sparse

from eigencut.affinity.reduction import (
    BuildConfig,
    InterpolationWeights,
    NodeBasis,
    Reduction,
    RowFunction,
)
from eigencut.graph.graph import Graph
from eigencut.kernels.backend import CPU, Array, Bools, Floats, Ints, to_host
from eigencut.utils.blocks import take_rows
from eigencut.utils.memory import require_memory


class RowInterpolator(Protocol):
    @property
    def has_distances(self) -> bool: ...

    def __call__(self, X: Array) -> InterpolationWeights: ...

    def compute_node_radii(self, graph: Graph, sizes: Floats, unit: float) -> Floats:
        """Return the radii that the nodes have, in the unit of those of new rows."""


@dataclass(frozen=True, eq=False, kw_only=True)
class RowReduction(Reduction):
    """Rows that were reordered, merged with their duplicates, or excluded."""

    node_of_row: Ints  # (n_rows,) int32; an excluded row has its nearest node
    included: Bools | None  # (n_rows,) the rows that are in the graph; None for all
    # (n_nodes,) if duplicates are not merged, the node whose label each node takes
    representatives: Ints | None = None
    locate: RowInterpolator
    is_dense: bool = False  # Whether users expect the affinities as a dense array.
    # Builds the graph on which k is selected.
    selection_builder: Callable[[BuildConfig], Reduction | None] | None = None

    @property
    def n_rows(self) -> int:
        return len(self.node_of_row)

    @property
    def counts(self) -> Floats:
        return self.sizes

    @property
    def has_distances(self) -> bool:
        return self.locate.has_distances

    def get_reference_rows(self) -> InterpolationWeights:
        xp, n_nodes = self.graph.device.xp, self.graph.n_nodes
        return InterpolationWeights(
            xp.arange(n_nodes, dtype=np.int32)[:, None],
            xp.ones((n_nodes, 1), np.float32),
            self.locate.compute_node_radii(self.graph, self.sizes, self.unit),
        )

    def map_fitted_rows(self, function: RowFunction, n_columns: int | None = None) -> Array:
        return self.prolong_labels(function(self.get_reference_rows()))

    def compute_eigenbasis(
        self, n_vectors: int, laplacian: str, on_nodes: Callable[[], NodeBasis]
    ) -> NodeBasis:
        basis = on_nodes()
        if laplacian != "random_walk":  # Only those vectors are normalised by the degrees.
            return basis
        return replace(basis, vectors=basis.vectors / math.sqrt(self.unit))

    def build_selection_graph(self, config: BuildConfig) -> Reduction | None:
        return self.selection_builder(config) if self.selection_builder else None

    def prolong_values(self, values: Array) -> Array:
        return take_rows(values, self.node_of_row)

    def prolong_labels(self, labels: Ints) -> Ints:
        return self.prolong_values(
            labels if self.representatives is None else labels[self.representatives]
        )

    def compute_interpolation(self, X: Array) -> InterpolationWeights:
        interpolation = self.locate(X)
        return (
            interpolation
            if self.representatives is None
            else replace(interpolation, nodes=self.representatives[interpolation.nodes])
        )

    def build_affinity_matrix(self) -> Any:
        """Divide each edge among the duplicates at its ends, which preserves the eigenpairs."""
        node_affinities = self.graph.to_matrix().astype(np.float64) * self.unit
        nodes = to_host(self.node_of_row)
        rows = np.arange(len(nodes), dtype=np.int32)
        rows = rows if self.included is None else rows[to_host(self.included)]
        counts = np.bincount(nodes[rows])
        n_entries = int(
            np.repeat(counts, np.diff(node_affinities.indptr)) @ counts[node_affinities.indices]
        )
        remedy = "X has many identical rows: fit its distinct rows, with sample_weight."
        require_memory(CPU, 24 * n_entries, "affinity_matrix_", remedy)
        shape = len(nodes), len(counts)
        prolongation = sparse.csr_array((1 / counts[nodes[rows]], (rows, nodes[rows])), shape)
        matrix = prolongation @ node_affinities @ prolongation.T
        return matrix.toarray() if self.is_dense else matrix.sorted_indices()
