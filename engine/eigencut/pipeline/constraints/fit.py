"""The constrained fit: cluster, adapt whole clusters to the constraints, then move single rows."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from eigencut.affinity.landmarks.coreset import SampledReduction
from eigencut.affinity.reduction import Reduction
from eigencut.affinity.rows import RowReduction
from eigencut.graph.graph import Graph
from eigencut.input.constraints import Constraints, format_rows, validate_constraints
from eigencut.input.duplicates import find_duplicates
from eigencut.input.points import Points
from eigencut.kernels.backend import Bools, Floats, Ints, get_namespace, to_device_like, to_host
from eigencut.kernels.groups import sum_by_label
from eigencut.partition.multilevel import Partition
from eigencut.pipeline.constraints.classes import apply_known_classes
from eigencut.pipeline.constraints.coloring import ColoringProblem, color_groups
from eigencut.pipeline.constraints.pairs import apply_pairs
from eigencut.pipeline.fit import build_fit_result, label_nodes, partition_spectrum
from eigencut.pipeline.options import ClusterCount, Options, is_pairwise
from eigencut.pipeline.result import FitResult
from eigencut.pipeline.row_functions import LabelOverrides
from eigencut.pipeline.spectrum import Spectrum
from eigencut.streaming.source import RowSource
from eigencut.utils.blocks import to_device
from eigencut.utils.progress import time_stage

_TOO_FEW_ROWS = (
    "The constraints leave too few distinct rows or landmarks for {} clusters. Ask for fewer "
    "clusters, remove must_link pairs, or raise n_landmarks."
)
_OWN_LABEL_WEIGHT = 1.0  # Beside this, the edges of a node share a weight of 1 among their labels.


def make_constrained_solver(
    known_labels: Any, must_link: Any, cannot_link: Any, source: RowSource, options: Options
) -> Callable[[Spectrum], FitResult]:
    """Validate the constraints, and return the function that labels a spectrum under them."""
    batches = []

    def find_first_duplicates(rows: Ints) -> Ints:
        if is_pairwise(options):
            return np.arange(len(rows))
        batches.append(source.take(rows)[0])
        duplicates = find_duplicates(Points.of(batches[0], options.metric))
        if duplicates is None:
            return np.arange(len(rows))
        return to_host(duplicates.unique_indices[duplicates.inverse])

    n_rows = source.shape[0]
    constraints = validate_constraints(
        known_labels, must_link, cannot_link, n_rows, find_first_duplicates
    )
    if constraints is None:
        return partial(partition_spectrum, n_clusters=options.n_clusters)
    n_clusters = _remove_infeasible_counts(options.n_clusters, constraints)

    def solve(spectrum: Spectrum) -> FitResult:
        reduction = spectrum.reduction
        if isinstance(reduction, RowReduction) and not isinstance(reduction, SampledReduction):
            nodes = reduction.node_of_row[reduction.graph.device.put(constraints.rows)]
            if reduction.representatives is not None:
                nodes = reduction.representatives[nodes]
            return _fit_constrained(spectrum, n_clusters, constraints, to_host(nodes), True)
        rows = reduction.compute_interpolation(to_device(reduction.graph.device, batches[0]))
        return _fit_constrained(spectrum, n_clusters, constraints, to_host(rows.nodes[:, 0]), False)

    return solve


def _remove_infeasible_counts(n_clusters: ClusterCount, constraints: Constraints) -> ClusterCount:
    """Drop the counts that are too small. Of a single count, only the classes are checked here."""
    if isinstance(n_clusters, str):
        return n_clusters
    counts = [n_clusters] if isinstance(n_clusters, int) else n_clusters
    if counts[-1] < constraints.n_classes:
        rows = constraints.describe_groups(np.arange(constraints.n_classes))
        raise ValueError(
            f"known_labels has {constraints.n_classes} classes (rows {rows}), which is more than "
            f'n_clusters={n_clusters}. Ask for more clusters, or for "auto".'
        )
    if isinstance(n_clusters, int):
        return n_clusters
    for index in range(bisect_left(counts, constraints.n_classes), len(counts) - 1):
        problem = _make_problem(
            constraints, sparse.csr_array((constraints.n_groups, counts[index]))
        )
        colors = color_groups(problem, np.random.default_rng(0), may_add=False)
        if not len(problem.find_conflicting(colors)):
            return counts[index:]
    return counts[-1:]


def _fit_constrained(
    spectrum: Spectrum,
    n_clusters: ClusterCount,
    constraints: Constraints,
    nodes: Ints,
    owns_nodes: bool,
) -> FitResult:
    """Fit with the constrained rows at `nodes`, which are shared landmarks unless `owns_nodes`."""
    partition, report = label_nodes(spectrum, n_clusters)
    count = None if isinstance(n_clusters, str) else report.n_clusters
    labels, groups = partition.labels, constraints.groups
    with time_stage("constraints"):
        if len(constraints.must_link) or len(constraints.cannot_link):
            pairs = nodes[constraints.must_link], nodes[constraints.cannot_link]
            labels = apply_pairs(spectrum, labels, *pairs, count)
        if (is_known := groups < constraints.n_classes).any():
            labels = apply_known_classes(spectrum, labels, nodes[is_known], groups[is_known], count)
        row_labels = _label_constrained_rows(spectrum, labels, constraints, nodes, count)
        if owns_nodes:
            labels[to_device_like(labels, np.unique(nodes))] = to_device_like(
                labels, row_labels[np.unique(nodes, return_index=True)[1]]
            )
        labels, row_labels = _fill_empty_clusters(
            spectrum.reduction, labels, nodes, row_labels, count
        )
        report = replace(
            report,
            n_clusters=int(labels.max()) + 1,
            candidates={} if count is None else report.candidates,
            labelling=f"{report.labelling}, with constraints on {len(nodes):,} rows",
        )
        is_undersized = _exempt_constrained(partition, labels, nodes)
        overrides = LabelOverrides(constraints.rows, row_labels)
        fit = build_fit_result(spectrum, Partition(labels, is_undersized), report, overrides)
    if not owns_nodes and fit.has_labels_in_memory:  # All rows of a landmark may be overridden.
        counts = get_namespace(fit.labels).bincount(fit.labels + 1, minlength=report.n_clusters + 1)
        if not counts[1:].all():
            raise ValueError(_TOO_FEW_ROWS.format(report.n_clusters))
    return fit


def _exempt_constrained(partition: Partition, labels: Ints, nodes: Ints) -> Bools | None:
    """Return `partition.is_undersized` without constrained nodes and their new clusters."""
    if partition.is_undersized is None:
        return None
    has_core = sum_by_label(labels, ~partition.is_undersized * 1.0, int(labels.max()) + 1) > 0
    is_undersized = partition.is_undersized & has_core[labels]
    is_undersized[to_device_like(labels, nodes)] = False
    return is_undersized


def _make_problem(constraints: Constraints, preferences: sparse.csr_array) -> ColoringProblem:
    ends, shape = constraints.groups[constraints.cannot_link], (constraints.n_groups,) * 2
    conflicts = sparse.csr_array((np.ones(len(ends)), tuple(ends.T)), shape)
    return ColoringProblem(conflicts + conflicts.T, preferences, constraints.n_classes)


def _label_constrained_rows(
    spectrum: Spectrum, labels: Ints, constraints: Constraints, nodes: Ints, count: int | None
) -> Ints:
    """Return labels that satisfy all constraints and differ little from those of the nodes."""
    n_colors = count or max(int(labels.max()) + 1, constraints.n_classes)
    is_free = constraints.groups >= constraints.n_classes
    indices, colors, weights = _gather_label_weights(
        spectrum.reduction.graph, labels, nodes[is_free]
    )
    entries = constraints.groups[is_free][indices], colors
    problem = _make_problem(
        constraints, sparse.csr_array((weights, entries), (constraints.n_groups, n_colors))
    )
    rng = np.random.default_rng(spectrum.plan.config.seed)
    colors = color_groups(problem, rng, may_add=count is None)
    if len(problem.find_conflicting(colors)):
        pairs = constraints.cannot_link
        rows = constraints.rows[np.unique(pairs[np.equal(*colors[constraints.groups[pairs]].T)])]
        raise ValueError(
            f"No assignment to n_clusters={count} clusters was found that satisfies cannot_link: "
            f'rows {format_rows(rows)} still conflict. Ask for more clusters or for "auto", or '
            "remove pairs."
        )
    return colors[constraints.groups].astype(np.int32)


def _gather_label_weights(graph: Graph, labels: Ints, nodes: Ints) -> tuple[Ints, Ints, Floats]:
    """Return the index into `nodes`, label and weight of each node and of each of its edges."""
    put = graph.device.put
    starts, ends = (to_host(graph.indptr[put(nodes + offset)]) for offset in (0, 1))
    indices = np.repeat(np.arange(len(nodes)), ends - starts)
    edges = put(np.arange(len(indices)) + (ends - np.cumsum(ends - starts))[indices])
    weights = to_host(graph.weights[edges]).astype(np.float64)
    weights /= np.bincount(indices, weights)[indices]
    return (
        np.r_[np.arange(len(nodes)), indices],
        np.r_[to_host(labels[put(nodes)]), to_host(labels[graph.indices[edges]])],
        np.r_[np.full(len(nodes), _OWN_LABEL_WEIGHT), weights],
    )


def _fill_empty_clusters(
    reduction: Reduction, labels: Ints, nodes: Ints, row_labels: Ints, count: int | None
) -> tuple[Ints, Ints]:
    """Return the labels of nodes and rows, renumbered so that every cluster has a node."""
    xp, representatives = get_namespace(labels), getattr(reduction, "representatives", None)
    labels = labels if representatives is None else labels[representatives]
    n_labels = count or max(int(labels.max()), int(row_labels.max())) + 1
    counts = to_host(xp.bincount(labels, minlength=n_labels))
    if counts.all():
        return labels, row_labels
    host_labels = to_host(labels).copy()
    is_free = (
        np.ones(len(labels), bool)
        if representatives is None
        else to_host(representatives) == np.arange(len(labels))
    )
    is_free[nodes] = False
    for label in np.flatnonzero(counts == 0).tolist():
        own_nodes = nodes[row_labels == label]
        if count is None and not len(own_nodes):
            continue
        candidates = np.r_[own_nodes, np.flatnonzero(is_free)]
        if not len(candidates := candidates[counts[host_labels[candidates]] > 1]):
            raise ValueError(_TOO_FEW_ROWS.format(n_labels))
        counts[host_labels[candidates[0]]] -= 1
        host_labels[candidates[0]], counts[label] = label, 1
    ranks = (np.cumsum(counts > 0) - 1).astype(np.int32)
    labels = to_device_like(labels, ranks[host_labels])
    return labels if representatives is None else labels[representatives], ranks[row_labels]
