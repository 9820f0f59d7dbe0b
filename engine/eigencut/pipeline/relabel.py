"""New labels for a fitted graph, from clustering a subgraph separately."""

from dataclasses import dataclass, replace

import numpy as np

from eigencut.affinity.precomputed import build_identity_reduction
from eigencut.graph.distances import NodeDistances
from eigencut.graph.operations import extract_subgraph
from eigencut.input.adapters import is_dask
from eigencut.kernels.backend import Floats, Ints, get_namespace, to_device_like, to_host
from eigencut.partition.multilevel import Partition
from eigencut.pipeline.fit import build_fit_result, partition_spectrum
from eigencut.pipeline.options import ClusterCount, normalize_n_clusters
from eigencut.pipeline.result import FitResult
from eigencut.pipeline.spectrum import Spectrum


def split_cluster(fit: FitResult, cluster: int, n_clusters: ClusterCount) -> FitResult:
    """Divide one cluster. Its largest subcluster keeps its label, and the others get new ones."""
    xp, labels = get_namespace(fit.node_labels), fit.nearest_labels.copy()
    nodes = xp.flatnonzero(fit.node_labels == cluster)
    subgraph_fit = _fit_subgraph(fit.spectrum, nodes, n_clusters)
    n_labels = _write_subclusters(subgraph_fit, nodes, labels, fit.report.n_clusters)
    is_undersized = (
        xp.zeros(len(labels), bool) if fit.is_undersized is None else fit.is_undersized.copy()
    )
    is_undersized[nodes] = (
        False if subgraph_fit.is_undersized is None else subgraph_fit.is_undersized
    )
    overrides = fit.overrides and fit.overrides.drop_cluster(cluster)
    split = replace(fit, is_undersized=is_undersized, overrides=overrides).replace_labels(
        labels, n_labels
    )
    # Lazy labels are not counted, as that takes a pass. Every landmark is the nearest of some row.
    counted = labels if is_dask(split.labels) else split.labels
    if not xp.bincount(counted + 1, minlength=n_labels + 1)[1:].all():
        raise ValueError(f"Cluster {cluster} has too few distinct rows. Ask for fewer subclusters.")
    return _set_description(split, f"{fit.report.labelling}, then cluster {cluster} split")


def split_components(fit: FitResult, n_clusters: ClusterCount) -> FitResult:
    """Divide each connected component separately. One with too few nodes stays one cluster."""
    components = fit.hierarchy.find_components()
    labels, n_labels, indptr = components.labels.copy(), len(components), to_host(components.indptr)
    n_clusters = normalize_n_clusters(n_clusters)
    min_nodes = 2 if isinstance(n_clusters, str) else int(np.min(n_clusters))
    for component in np.flatnonzero(np.diff(indptr) >= min_nodes):
        nodes = components.indices[int(indptr[component]) : int(indptr[component + 1])]
        subgraph_fit = _fit_subgraph(fit.spectrum, nodes, n_clusters)
        n_labels = _write_subclusters(subgraph_fit, nodes, labels, n_labels)
    report = replace(fit.report, n_clusters=n_labels)
    split = build_fit_result(fit.spectrum, Partition(labels, None), report)
    return _set_description(split, f"{fit.report.labelling}, in each component by itself")


def _set_description(fit: FitResult, labelling: str) -> FitResult:
    return replace(
        fit, report=replace(fit.report, labelling=labelling, candidates={}, separation=None)
    )


def _fit_subgraph(spectrum: Spectrum, nodes: Ints, n_clusters: ClusterCount) -> FitResult:
    parent = spectrum.reduction
    graph = extract_subgraph(parent.graph, nodes)
    loops = get_namespace(nodes).maximum(graph.mass - parent.graph.degrees[nodes], 0)
    node_distances = parent.node_distances and _SubsetDistances(parent.node_distances, nodes)
    subgraph_fit = build_identity_reduction(
        graph.replace_mass(graph.degrees + loops), parent.sizes[nodes], node_distances
    )
    core_distances = None if parent.core_distances is None else parent.core_distances[nodes]
    reduction = replace(subgraph_fit, dimension=parent.dimension, core_distances=core_distances)
    return partition_spectrum(Spectrum(spectrum.plan, reduction), n_clusters)


def _write_subclusters(subgraph_fit: FitResult, nodes: Ints, labels: Ints, n_labels: int) -> int:
    """Give every subcluster but the first a new label, and return the new number of labels."""
    xp, subclusters = get_namespace(labels), subgraph_fit.nearest_labels
    renamed = xp.where(subclusters > 0, subclusters + np.int32(n_labels - 1), subclusters)
    labels[nodes] = xp.where(subclusters == 0, labels[nodes], renamed)
    return n_labels + subgraph_fit.report.n_clusters - 1


@dataclass(frozen=True, eq=False)
class _SubsetDistances:
    parent: NodeDistances
    nodes: Ints  # on the graph's device

    def compute_distances(self, nodes: Ints, others: Ints) -> Floats:
        return self.parent.compute_distances(
            self._to_parent_nodes(nodes), self._to_parent_nodes(others)
        )

    def compute_paired_distances(self, nodes: Ints, others: Ints) -> Floats:
        return self.parent.compute_paired_distances(
            self._to_parent_nodes(nodes), self._to_parent_nodes(others)
        )

    def _to_parent_nodes(self, nodes: Ints) -> Ints:
        return to_host(self.nodes[to_device_like(self.nodes, nodes)])
