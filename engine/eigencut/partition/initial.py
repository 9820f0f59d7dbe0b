"""Initial partitions: split a graph into at least k subclusters, in several ways."""

from dataclasses import dataclass

import numpy as np

from eigencut.eigen import rough_eigenvectors, smallest_eigenpairs
from eigencut.graph.coarsening import Hierarchy, build_hierarchy
from eigencut.graph.operations import contract_graph
from eigencut.kernels.backend import Floats, Ints, get_namespace
from eigencut.partition.coarse import CoarseGraph, intersect_labels
from eigencut.partition.level import COARSE_NODES
from eigencut.partition.sample import draw_sample
from eigencut.utils.kmeans import N_REFINEMENT_ITERATIONS, find_nearest_centers, run_kmeans

# For speed: 3k + 6 eigenvectors cost O(n k²), and beyond this the aggregates are as good.
MAX_SPECTRAL_CLUSTERS = 50


@dataclass(frozen=True, kw_only=True)
class InitialPartitioner:
    """The options of the eigenvectors that propose cuts."""

    solver: str | None = None
    max_vectors: int | None = None
    regularization: float = 0.0  # The fraction of the mean degree that is added to every degree.
    seed: int = 0

    def generate_partitions(self, coarse: CoarseGraph, n_clusters: int) -> list[Ints]:
        """Return labelings with k to 3k + 6 subclusters, and last the graph's aggregates."""
        k = n_clusters
        counts = sorted({k, k + 2, 3 * k // 2 + 2, 2 * k + 3, 3 * k + 6})
        hierarchy = build_hierarchy(coarse.graph, counts[-1])
        aggregates = get_aggregate_labels(hierarchy, 2 * counts[-1])
        if k > MAX_SPECTRAL_CLUSTERS:
            coarser = get_aggregate_labels(hierarchy, 2 * k)
            return [coarser] if aggregates.max() > COARSE_NODES else [coarser, aggregates]
        rng = np.random.default_rng(self.seed)
        vectors = self._compute_eigenvectors(hierarchy, counts[-1], rng)
        spectral = [_cluster_rows(vectors[:, :count], coarse.sizes, count, rng) for count in counts]
        return [*spectral, aggregates]

    def coarsen_graph(self, hierarchy: Hierarchy, sizes: Floats, n_clusters: int) -> Hierarchy:
        """Return two levels: the finest graph, and the cells on which two k-means runs agree."""
        graph, k, rng = hierarchy.graphs[0], n_clusters, np.random.default_rng(self.seed)
        vectors = self._compute_eigenvectors(hierarchy, 3 * k // 2 + 2, rng, n_needed=k)
        cells = hierarchy.find_components()
        for n_vectors, count in ((k, k), (vectors.shape[1], max(4 * k, MAX_SPECTRAL_CLUSTERS))):
            labels = _cluster_rows(vectors[:, :n_vectors], sizes, count, rng)
            cells = intersect_labels(cells.labels, labels)
        return Hierarchy((graph, contract_graph(graph, cells)), (cells,))

    def _compute_eigenvectors(
        self,
        hierarchy: Hierarchy,
        count: int,
        rng: np.random.Generator,
        n_needed: int | None = None,
    ) -> Floats:
        """Return approximate eigenvectors, or converged ones if the solver has no approximation."""
        graph = hierarchy.graphs[0]
        count = min(self.max_vectors or count, graph.n_nodes)
        if self.solver in (None, "lobpcg") or self.regularization:
            added = self.regularization and self.regularization * float(graph.mass.mean())
            return rough_eigenvectors(
                hierarchy, count, rng=rng, regularization=added, n_needed=n_needed
            )[1]
        pairs = smallest_eigenpairs(graph, count, solver=self.solver, rng=rng, hierarchy=hierarchy)
        return pairs.vectors.astype(np.float32)


def _cluster_rows(
    vectors: Floats, sizes: Floats, n_subclusters: int, rng: np.random.Generator
) -> Ints:
    """Return the labels of k-means on the unit rows of `vectors`."""
    xp = get_namespace(vectors)
    rows = vectors.astype(np.float64)  # Squared entries of low-mass nodes overflow float32.
    sample = draw_sample(rows, sizes, n_subclusters, rng)
    rows /= xp.sqrt(xp.maximum(xp.einsum("ij,ij->i", rows, rows), 1e-300))[:, None]
    rows = rows.astype(np.float32)
    result = run_kmeans(
        rows[sample.rows],
        min(n_subclusters, len(rows)),
        rng=rng,
        weights=sample.weights,
        max_iterations=N_REFINEMENT_ITERATIONS,
    )
    if len(result.labels) == len(rows):
        return result.labels
    return find_nearest_centers(rows, result.centers)


def get_aggregate_labels(hierarchy: Hierarchy, n_subclusters: int) -> Ints:
    """Return the labels of the coarsest level that has at least `n_subclusters` nodes."""
    level = max(sum(graph.n_nodes >= n_subclusters for graph in hierarchy.graphs) - 1, 0)
    nodes = np.arange(hierarchy.graphs[level].n_nodes, dtype=np.int32)
    return hierarchy.prolong_values(nodes, level)
