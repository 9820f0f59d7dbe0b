"""Statistics of a fitted graph, with the problems that they show and their remedies."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from eigencut.diagnostics.validation import ensure_fitted_model, get_fit_result
from eigencut.input.gpu_selection import use_gpu_of_arguments
from eigencut.kernels.backend import Floats, Ints, get_gpu, is_on_gpu, to_host
from eigencut.kernels.boundary import compute_cut_weights
from eigencut.kernels.groups import Groups
from eigencut.kernels.threads import use_threads
from eigencut.pipeline.result import FitResult
from eigencut.utils.table import Tabular

_MAX_OUTLIER_FRACTION = 0.015  # The tails of Gaussian clusters hold several times fewer rows.
_MIN_OUTLIER_SCORE = 1.4  # about 5 standard deviations, beyond the heavy tails of real clusters
_MAX_RELATIVE_CUT = 0.5  # of the expected cut weight of a random partition with the same volumes
_HUB_EDGE_RATIO = 30  # times the median edge count. kNN graphs without hubs stay under 10.
_LOW_RECALL = 0.8  # The automatic search targets a recall of 0.9.
_DENSER_GRAPH = "more neighbors or a wider kernel"


@dataclass(frozen=True)
class Finding:
    """A problem that `diagnose` found, and its remedy."""

    topic: str
    problem: str
    remedy: str


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Diagnosis(Tabular):
    """Statistics of the graph of a fit, whose nodes are distinct rows or landmarks.

    Parameters
    ----------
    n_nodes : int
        The number of nodes.
    n_edges : int
        The number of undirected edges.
    edges_per_node : tuple of float
        The minimum, median and maximum number of edges of a node.
    degrees : tuple of float
        The minimum, median and maximum weighted degree.
    n_isolated : int
        The number of nodes without edges.
    component_sizes : ndarray of shape (n_components,)
        The number of rows in each connected component, in descending order.
    lambda_2 : float
        The second smallest eigenvalue of the Laplacian: 0 if the graph is disconnected.
    outliers : ndarray of int
        The indices of the rows that are outliers or lie in undersized components.
    findings : tuple of Finding
        The problems found. Each has the strings `topic`, `problem` and `remedy`.
    """

    n_nodes: int
    n_edges: int
    edges_per_node: tuple[float, float, float]
    degrees: tuple[float, float, float]
    n_isolated: int
    component_sizes: Floats
    lambda_2: float
    outliers: Ints
    findings: tuple[Finding, ...] = ()

    @property
    def density(self) -> float:
        """The fraction of all pairs of nodes that an edge joins."""
        return 2 * self.n_edges / max(self.n_nodes * (self.n_nodes - 1), 1)

    def _format_cells(self) -> list[list[str]]:
        range_format, sizes = "{:.4g} min, {:.4g} median, {:.4g} max", self.component_sizes
        return [
            ["graph", f"{self.n_nodes:,} nodes, {self.n_edges:,} edges"],
            ["density", f"{self.density:.2g} of all pairs"],
            ["edges per node", range_format.format(*self.edges_per_node)],
            ["degrees", range_format.format(*self.degrees)],
            ["components", f"{len(sizes):,}; the largest has {sizes[0] / sizes.sum():.1%} of rows"],
            ["isolated nodes", f"{self.n_isolated:,}"],
            ["λ₂", f"{self.lambda_2:.3g}"],
            ["outliers", f"{len(self.outliers):,} rows"],
        ]

    def _format_remarks(self) -> list[str]:
        lines = [f"! {finding.problem} {finding.remedy}" for finding in self.findings]
        return lines or ["No problems found."]


@use_gpu_of_arguments
def diagnose(model: Any) -> Diagnosis:
    """Compute statistics of the graph of a fit, and list the problems that they show.

    A connected graph costs a solve for one eigenvector; the rest is linear in the number of edges.

    Parameters
    ----------
    model : SpectralClustering or array-like
        A fitted model, or X to fit one with the default parameters.

    Returns
    -------
    Diagnosis
        The sparsity, degrees, components, λ₂, outliers and findings. It prints as a table.

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> from eigencut import diagnose
    >>> X, _ = make_blobs(300, centers=[[0, 0], [20, 0]], random_state=0)
    >>> diagnose(X).component_sizes.tolist()
    [150.0, 150.0]
    """
    model = ensure_fitted_model(model)
    fit = get_fit_result(model)
    reduction, xp = fit.reduction, fit.graph.device.xp
    graph, n_clusters = reduction.graph, model.n_clusters_
    min_size = model.min_cluster_size or fit.spectrum.profile.compute_min_size(
        graph.n_nodes / n_clusters
    )
    with use_threads(model.n_jobs):
        components = fit.hierarchy.find_components()
        sizes, counts = components.sum(reduction.sizes), xp.diff(graph.indptr)
        is_undersized = (sizes < min_size)[components.labels].astype(np.int32)
        is_outlier = (fit.score_fitted_rows() >= _MIN_OUTLIER_SCORE) | (
            reduction.prolong_labels(is_undersized) > 0
        )
        outliers = xp.flatnonzero(is_outlier | (fit.labels < 0))
        is_connected = len(components) == 1 < graph.n_nodes
        diagnosis = Diagnosis(
            n_nodes=graph.n_nodes,
            n_edges=graph.n_edges,
            edges_per_node=_compute_min_median_max(counts),
            degrees=_compute_min_median_max(graph.degrees * reduction.unit),
            n_isolated=int((counts == 0).sum()),
            component_sizes=np.sort(to_host(sizes))[::-1],
            lambda_2=float(fit.get_eigenvalues(1)[1]) if is_connected else 0.0,
            outliers=get_gpu().put(outliers) if is_on_gpu(model.labels_) else to_host(outliers),
        )
        findings = [
            *_diagnose_graph(fit, diagnosis, min_size),
            *_diagnose_clusters(fit, min_size),
            *_diagnose_run(fit),
        ]
    # On a graph of a few landmarks, the significance test has too little power.
    is_testable = n_clusters > 1 and fit.reduction.has_row_nodes
    if is_testable and not findings and model.recut("auto").n_clusters_ == 1:
        problem = "No cut is significant under the null model: the data looks like one cluster."
        findings.append(Finding("structure", problem, "Confirm them with measure_stability."))
    elif is_testable and not findings and (fit.report.separation or 0) < 0:
        problem = "The separation is weak: cuts inside the clusters cost about as much as theirs."
        findings.append(Finding("structure", problem, "Compare other k with compare_n_clusters."))
    return replace(diagnosis, findings=tuple(findings))


def _compute_min_median_max(values: Floats) -> tuple[float, float, float]:
    ascending = values.astype(np.float64)
    ascending.sort()
    return float(ascending[0]), float(ascending[len(values) // 2]), float(ascending[-1])


def _diagnose_graph(fit: FitResult, diagnosis: Diagnosis, min_size: float) -> Iterator[Finding]:
    sizes, n_clusters = diagnosis.component_sizes, fit.report.n_clusters
    has_features = fit.reduction.node_distances is not None
    if (n_large := int((sizes >= min_size).sum())) > n_clusters:
        yield Finding(
            "components",
            f"The graph has {n_large:,} large components for {n_clusters} cluster(s), so no "
            "edge determines which components to merge.",
            f"Ask for {n_large:,} clusters"
            + (f", or use {_DENSER_GRAPH}." if has_features else "."),
        )
    if (undersized_fraction := sizes[sizes < min_size].sum() / sizes.sum()) > _MAX_OUTLIER_FRACTION:
        yield Finding(
            "fragments",
            f"{undersized_fraction:.0%} of the rows are isolated or in undersized components.",
            f"Use {_DENSER_GRAPH}." if has_features else "Drop them, or set label_outliers=True.",
        )
    elif (outlier_fraction := len(diagnosis.outliers) / len(fit.labels)) > _MAX_OUTLIER_FRACTION:
        yield Finding(
            "outliers",
            f"{outlier_fraction:.0%} of the rows are weakly connected to their cluster.",
            "Look at the rows in .outliers: drop them, or set label_outliers=True.",
        )
    _, median, maximum = diagnosis.edges_per_node
    if has_features and maximum > _HUB_EDGE_RATIO * median > 0:
        yield Finding(
            "hubs",
            f"One node has {maximum:,.0f} edges; the median is {median:.0f}. Hubs blur clusters.",
            'Use metric="cosine", or reduce the dimension first.',
        )


def _diagnose_clusters(fit: FitResult, min_size: float) -> Iterator[Finding]:
    reduction, n_clusters = fit.reduction, fit.report.n_clusters
    graph, clusters = reduction.graph, Groups.from_labels(fit.node_labels + 1, n_clusters + 1)
    sizes, volumes, cut_weights = (
        to_host(clusters.sum(values))[1:]
        for values in (
            reduction.sizes,
            graph.mass,
            compute_cut_weights(*graph.rows, clusters.labels),
        )
    )
    if n_undersized := int((sizes < min_size).sum()):
        yield Finding(
            "tiny clusters",
            f"{n_undersized} cluster(s) have under {min_size:.0f} rows, and may be outliers.",
            'Ask for fewer clusters, or use assign_labels="cut", which skips small groups.',
        )
    expected_cut_weights = volumes * (1 - volumes / (volumes.sum() or 1.0))
    if n_clusters > 1 and cut_weights.sum() > _MAX_RELATIVE_CUT * expected_cut_weights.sum():
        yield Finding(
            "weak cuts",
            f"{cut_weights.sum() / volumes.sum():.0%} of the edge weight lies between clusters.",
            "Ask for fewer clusters, or use fewer neighbors or a narrower kernel.",
        )


def _diagnose_run(fit: FitResult) -> Iterator[Finding]:
    report = fit.report
    if report.recall is not None and report.recall < _LOW_RECALL:
        problem = f"The search found only {report.recall:.0%} of the true neighbors."
        yield Finding("recall", problem, 'Use neighbor_search="auto" or "exact".')
    if report.converged is False:
        problem = "The eigenvectors did not converge."
        yield Finding("convergence", problem, 'Use assign_labels="cut", or a larger eigen_tol.')
