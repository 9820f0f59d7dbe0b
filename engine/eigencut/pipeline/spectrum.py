"""A reduction's graph under one Laplacian, with its converged eigenpairs on demand."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np

from eigencut.affinity.knn import KnnGraph
from eigencut.affinity.reduction import Eigenbasis, NodeBasis, Reduction
from eigencut.eigen import Eigenpairs, scale_vectors, smallest_eigenpairs, with_laplacian
from eigencut.graph.coarsening import Hierarchy
from eigencut.graph.graph import Graph
from eigencut.kernels.backend import Floats
from eigencut.partition.cluster_model import ClusterModel
from eigencut.partition.mixture.mixture import fit_mixture
from eigencut.partition.planted.planted import fit_planted_partition
from eigencut.partition.profile import GraphProfile
from eigencut.partition.tree.cluster_tree import ClusterTree
from eigencut.partition.tree.construction import build_cluster_tree
from eigencut.partition.tree.counts import rank_cluster_counts
from eigencut.pipeline.plan import SKLEARN_NEIGHBORS, Plan
from eigencut.streaming.source import RowSource
from eigencut.utils.progress import time_stage

_MAX_FLOAT32_UNIT = 1e30


@dataclass(frozen=True, eq=False)
class Spectrum:
    """The part of a fit that does not depend on the number of clusters."""

    plan: Plan
    reduction: Reduction
    _solved: dict[int, Eigenpairs] = field(default_factory=dict)
    _bases: dict[int, Eigenbasis] = field(default_factory=dict)

    @cached_property
    def graph(self) -> Graph:
        return with_laplacian(
            self.reduction.graph, self.plan.options.laplacian, self.reduction.counts
        )

    @cached_property
    def hierarchy(self) -> Hierarchy:
        with time_stage("hierarchy"):
            return self._lazy_profile.hierarchy

    @cached_property
    def profile(self) -> GraphProfile:
        with time_stage("hierarchy"):
            _ = self._lazy_profile.n_components  # This coarsens any graph but a network.
        return self._lazy_profile

    @cached_property
    def _lazy_profile(self) -> GraphProfile:
        reduction = self.reduction
        return GraphProfile(
            self.graph,
            reduction.sizes,
            reduction.node_distances,
            reduction.dimension,
            reduction.core_distances,
            reduction.coordinates,
        )

    @property
    def n_neighbors(self) -> int | None:
        """The number of neighbors, counted as the estimator's parameter counts them."""
        options = self.plan.options
        if isinstance(options.affinity, str) and isinstance(self.plan.builder, KnnGraph):
            return options.n_neighbors or SKLEARN_NEIGHBORS
        return self.reduction.summary.n_neighbors

    def choose_dtype(self, input_dtype: Any) -> type:
        """Return float32 for float32 input, unless the affinities are outside its range."""
        is_representable = 1 / _MAX_FLOAT32_UNIT < self.reduction.unit < _MAX_FLOAT32_UNIT
        return np.float32 if input_dtype == np.float32 and is_representable else np.float64

    def set_eigenpairs(self, pairs: Eigenpairs) -> None:
        """Use `pairs` for the embedding of that many vectors, before any is computed."""
        self._solved[len(pairs.values)] = pairs

    @cached_property
    def cluster_tree(self) -> ClusterTree:
        return build_cluster_tree(self.profile, self.plan.options.min_cluster_size)

    @cached_property
    def cluster_model(self) -> ClusterModel | None:
        return fit_mixture(self.cluster_tree) or fit_planted_partition(self.cluster_tree)

    def rank_counts(self, allowed: Sequence[int]) -> dict[int, float]:
        """Return the best of the `allowed` numbers of clusters and four more, with their scores."""
        scores = self.cluster_model.score_counts() if self.cluster_model else {}
        return rank_cluster_counts(self.cluster_tree, allowed, scores)

    def get_eigenpairs(self, n_pairs: int) -> Eigenpairs:
        """Return the smallest pairs, or all of them if the graph has fewer nodes."""
        n_pairs = min(n_pairs, self.graph.n_nodes)
        if n_pairs not in self._solved:
            plan, hierarchy = self.plan, self.hierarchy
            with time_stage("eigenvectors"):
                self._solved[n_pairs] = smallest_eigenpairs(
                    self.graph,
                    n_pairs,
                    solver=plan.solver,
                    tolerance=plan.tolerance,
                    rng=np.random.default_rng(plan.config.seed),
                    hierarchy=hierarchy,
                )
        return self._solved[n_pairs]

    def _get_leading_eigenpairs(self, n_vectors: int) -> Eigenpairs:
        """Return at least this many pairs. A cached solve of one more pair also serves."""
        known = self._solved.get(n_vectors) or self._solved.get(n_vectors + 1)
        return known or self.get_eigenpairs(n_vectors)

    def get_node_embedding(self, n_vectors: int) -> Floats:
        """Return the first eigenvectors of the Laplacian, on the nodes."""
        vectors = self._get_leading_eigenpairs(n_vectors).vectors[:, :n_vectors]
        return scale_vectors(
            vectors, self.graph.mass, self.plan.options.laplacian, self.reduction.counts
        )

    def get_eigenvalues(self, n_vectors: int) -> Floats:
        """Return the eigenvalues of `compute_row_embedding`, and the next one."""
        return self._get_basis(n_vectors + 1).values[: n_vectors + 1]

    def compute_row_embedding(self, n_vectors: int) -> Floats:
        """Return the first eigenvectors of the Laplacian, on the rows of X."""
        return self._get_basis(n_vectors).evaluate_fitted_rows()

    def embed_rows(self, source: RowSource, n_vectors: int) -> Floats:
        """Return the extension of `compute_row_embedding` to the rows of `source`."""
        n_columns = min(n_vectors, self.graph.n_nodes)
        return source.map(self._get_basis(n_vectors).evaluate_rows, n_columns)

    def _get_basis(self, n_vectors: int) -> Eigenbasis:
        if n_vectors not in self._bases:
            self._bases[n_vectors] = self.reduction.compute_eigenbasis(
                n_vectors, self.plan.options.laplacian, partial(self._build_node_basis, n_vectors)
            )
        return self._bases[n_vectors]

    def _build_node_basis(self, n_vectors: int) -> NodeBasis:
        unit = self.reduction.unit if self.plan.options.laplacian == "unnormalized" else 1.0
        values = self._get_leading_eigenpairs(n_vectors).values * unit
        return NodeBasis(self.reduction, values, self.get_node_embedding(n_vectors))
