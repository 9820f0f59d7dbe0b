"""How well each cluster is connected within itself, and to the other clusters."""

from dataclasses import dataclass

import numpy as np

from eigencut.kernels.backend import Floats, Ints
from eigencut.kernels.cluster_lanczos import tridiagonalize_clusters
from eigencut.partition.coarse import CoarseGraph, group_by_labels, take_first

N_KRYLOV_STEPS = 20  # They resolve eigenvalues down to about 1 / steps², under a typical cut.


@dataclass(frozen=True, eq=False)
class ClusterStatistics:
    """The arrays have an entry for each cluster."""

    fractions: Floats
    conductances: Floats
    connectivities: Floats  # the second eigenvalue of the cluster's Laplacian
    neighbor_ncuts: Floats  # the largest normalized cut between the cluster and another

    @property
    def relative_cut(self) -> float:
        """The mean conductance, over that of random labels with the same fractions."""
        fractions = self.fractions
        return float(fractions @ self.conductances) / max(float(1 - fractions @ fractions), 1e-12)

    @property
    def log_ratio(self) -> float:
        """The mean log of a cluster's connectivity over its normalized cut to a neighbor.

        A cluster that contains two classes has a low connectivity, and each part of a class that
        was cut has a high normalized cut to the other.
        """
        return float(self.fractions @ self._log_ratios.clip(-2, 2))

    @property
    def are_distinct(self) -> bool:
        """Whether any cut through a cluster is large, so that no other partition competes.

        The connectivity bounds the normalized cut through a cluster from below. It must exceed the
        cut to each neighbor by a margin, and what modularity would gain from a bisection.
        """
        is_indivisible = self.connectivities > self.fractions / 4
        return bool((is_indivisible & (self._log_ratios > 0.5)).all())

    @property
    def _log_ratios(self) -> Floats:
        resolution = 1 / N_KRYLOV_STEPS**2
        return np.log((self.connectivities + resolution) / (self.neighbor_ncuts + resolution))


def measure_clusters(
    coarse: CoarseGraph,
    internal_weights: Floats,
    labels: Ints,
    contracted: CoarseGraph | None = None,
) -> ClusterStatistics:
    """Return the statistics of the clusters. `internal_weights` are used for one-node clusters.

    `contracted` is the graph between the clusters, if that is known.
    """
    clusters = group_by_labels(labels)
    contracted = contracted or coarse.contract_groups(clusters)
    graph, sources = contracted.graph, contracted.sources
    volumes, ncuts = graph.mass.clip(1e-30), np.zeros(len(clusters))
    np.maximum.at(
        ncuts, sources, graph.weights * (1 / volumes[sources] + 1 / volumes[graph.indices])
    )
    connectivities = np.where(
        clusters.counts > 1,
        _estimate_connectivities(coarse, clusters.labels),
        take_first(clusters, internal_weights) / volumes,
    )
    return ClusterStatistics(contracted.fractions, graph.degrees / volumes, connectivities, ncuts)


def _estimate_connectivities(coarse: CoarseGraph, labels: Ints) -> Floats:
    """Run the Lanczos method on the subgraphs of all clusters at once; return each second value."""
    graph = coarse.remove_cut_edges(labels).graph
    mass = graph.mass.clip(1e-30)
    tridiagonals = tridiagonalize_clusters(graph.rows, graph.degrees, mass, labels, N_KRYLOV_STEPS)
    return np.linalg.eigvalsh(tridiagonals)[:, 0].clip(0)
