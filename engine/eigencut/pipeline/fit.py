"""Run the stages in order: input, plan, graph, hierarchy, eigenvectors, labels."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from eigencut.affinity.landmarks.coreset import SampledReduction
from eigencut.affinity.reduction import Reduction
from eigencut.input.notes import describe_adjacency_matrix, describe_dominant_features
from eigencut.input.validation import convert_connectivity
from eigencut.kernels.backend import (
    get_namespace,
    to_host,
    use_gpu,
)
from eigencut.kernels.groups import sum_by_label
from eigencut.partition.initial import InitialPartitioner
from eigencut.partition.multilevel import Partition
from eigencut.pipeline.assigners import Assignment, LabelingProblem, run_assigner
from eigencut.pipeline.duplicates import unify_duplicate_labels
from eigencut.pipeline.loading import describe_streaming
from eigencut.pipeline.options import ClusterCount, Options, is_pairwise, normalize_n_clusters
from eigencut.pipeline.outliers import OutlierLabeler, fit_outlier_detector
from eigencut.pipeline.plan import Plan, describe_unused_metric, make_plan
from eigencut.pipeline.report import Report
from eigencut.pipeline.result import FitResult
from eigencut.pipeline.row_functions import LabelOverrides
from eigencut.pipeline.spectrum import Spectrum
from eigencut.streaming.array_source import ArraySource
from eigencut.streaming.placement import Placement
from eigencut.streaming.source import RowSource
from eigencut.utils.blocks import take_rows
from eigencut.utils.progress import time_stage


def run_pipeline[Result](
    source: RowSource,
    options: Options,
    solve: Callable[[Spectrum], Result],
    feature_names: Sequence[Any] | None = None,
) -> Result:
    """Return `solve` of the spectrum of `source`. Under device="auto", a full GPU means the CPU."""
    _check_enough_rows(options.n_clusters, source.shape[0], "rows")

    def run_plan(plan: Plan) -> Result:
        reduction = build_spectrum(source, plan).reduction
        notes = reduction.summary.notes + describe_streaming(source, options)
        notes += describe_unused_metric(plan)
        if options.metric == "euclidean" and not is_pairwise(options):
            notes += _describe_scales(source, reduction, feature_names)
        if not is_pairwise(options):
            notes += describe_adjacency_matrix(source.X)
        summary = replace(reduction.summary, notes=notes)
        return solve(Spectrum(plan, replace(reduction, summary=summary)))

    plan = make_plan(source, options)
    try:
        with use_gpu(None):
            return run_plan(plan)
    except MemoryError:
        if plan.device == "cpu" or options.device == "gpu":
            raise
    reason = "the GPU ran out of memory"
    return run_plan(replace(plan, device="cpu", device_reason=reason, placement=Placement()))


def _describe_scales(
    source: RowSource, reduction: Reduction, feature_names: Sequence[Any] | None
) -> tuple[str, ...]:
    if not source.is_streamed:
        return describe_dominant_features(source.X, feature_names)
    if isinstance(reduction, SampledReduction):
        return describe_dominant_features(reduction.probe_rows, feature_names)
    return ()


def build_spectrum(source: RowSource, plan: Plan) -> Spectrum:
    with time_stage("input"):
        source = source.assign_devices(plan.get_device(), plan.placement)
        if plan.placement.transfers_arrays:
            source = source.stream()
        if not source.is_streamed:  # Copy X to the device once, not in every pass.
            X, weights = source.load()
            if plan.options.affinity == "precomputed_nearest_neighbors":
                X = convert_connectivity(X)
            source = ArraySource.from_array(X, weights)
    return Spectrum(plan, plan.builder.build_from_source(source, plan.config))


def partition_spectrum(spectrum: Spectrum, n_clusters: ClusterCount) -> FitResult:
    """Label the graph of `spectrum` and the rows of X."""
    partition, report = label_nodes(spectrum, n_clusters)
    with time_stage("labels"):
        return build_fit_result(spectrum, partition, report)


def label_nodes(spectrum: Spectrum, n_clusters: ClusterCount) -> tuple[Partition, Report]:
    """Label the graph of `spectrum`, choosing the number of clusters unless it is an integer."""
    plan, reduction = spectrum.plan, spectrum.reduction
    options, n_clusters = plan.options, normalize_n_clusters(n_clusters)
    _check_enough_rows(n_clusters, reduction.n_distinct, "distinct rows")
    profile = spectrum.profile
    partitioner = InitialPartitioner(
        solver=plan.solver,
        max_vectors=options.n_components,
        seed=plan.config.seed,
    )
    candidates: dict[int, float] = {}
    if not isinstance(n_clusters, int):
        allowed = _get_allowed_counts(n_clusters, reduction.n_distinct)
        candidates = _rank_counts(spectrum, allowed)
        n_clusters = next(iter(candidates))
    problem = LabelingProblem(
        reduction=reduction,
        graph=spectrum.graph,
        get_cluster_tree=lambda: spectrum.cluster_tree,
        get_cluster_model=lambda: spectrum.cluster_model,
        partitioner=partitioner,
        get_eigenpairs=spectrum.get_eigenpairs,
        laplacian=options.laplacian,
        n_clusters=n_clusters,
        n_vectors=options.n_components or n_clusters,
        n_init=options.n_init,
        seed=plan.config.seed,
    )
    assignment = run_assigner(options.assign_labels, problem)
    with time_stage("labels"):
        partition = unify_duplicate_labels(assignment.partition, reduction, n_clusters)
    report = replace(
        describe_graph(spectrum, profile.n_components),
        n_clusters=n_clusters,
        candidates=candidates,
    )
    return partition, _describe_labels(report, spectrum, assignment)


def build_fit_result(
    spectrum: Spectrum,
    partition: Partition,
    report: Report,
    overrides: LabelOverrides | None = None,
) -> FitResult:
    """Mark the outliers if the options ask for it, number the clusters by size, and label rows."""
    reduction, n_clusters, labels = spectrum.reduction, report.n_clusters, partition.labels
    xp, is_stray, labeler = get_namespace(labels), partition.is_undersized, None
    if spectrum.plan.options.label_outliers:
        detector = fit_outlier_detector(spectrum, labels, n_clusters, partition.is_undersized)
        is_stray = detector.is_outlier_node
        sizes = sum_by_label(labels, reduction.sizes * ~is_stray, n_clusters)
    else:
        sizes = reduction.compute_cluster_sizes(labels, n_clusters)
    ranks = xp.argsort(xp.argsort(-sizes, kind="stable")).astype(np.int32)
    labels = take_rows(ranks, labels)
    if spectrum.plan.options.label_outliers:
        labeler = OutlierLabeler(reduction.make_vote(labels), detector)
        labels = xp.where(is_stray, np.int32(-1), labels)
    overrides = overrides and replace(overrides, labels=to_host(ranks)[overrides.labels])
    fit = FitResult(spectrum, labels, labels, report, partition.is_undersized, labeler, overrides)
    row_labels = fit.label_fitted_rows()
    n_strays = 0.0 if is_stray is None else float((reduction.sizes * is_stray).sum())
    report = replace(report, n_strays=n_strays)
    return replace(fit, labels=row_labels, report=report)


def _rank_counts(spectrum: Spectrum, allowed: Sequence[int]) -> dict[int, float]:
    selection_spectrum = _build_selection_spectrum(spectrum)
    _ = selection_spectrum.profile  # Its time belongs to its own stage.
    with time_stage("choosing k"):
        return selection_spectrum.rank_counts(allowed)


def _build_selection_spectrum(spectrum: Spectrum) -> Spectrum:
    """Return the graph on which to choose k, which may be that of `spectrum`."""
    plan, reduction = spectrum.plan, spectrum.reduction
    other = reduction.build_selection_graph(plan.config)
    if other is None and plan.options.laplacian != "unnormalized":
        return spectrum
    # Separation scores need volumes, which the unnormalized Laplacian replaces by counts.
    plan = replace(plan, options=replace(plan.options, laplacian="symmetric"))
    return Spectrum(plan, other or reduction)


def _get_allowed_counts(n_clusters: str | Sequence[int], n_distinct: int) -> Sequence[int]:
    if isinstance(n_clusters, str):
        return range(1, n_distinct + 1)
    return n_clusters[: bisect_right(n_clusters, n_distinct)]


def _check_enough_rows(n_clusters: ClusterCount, available: int, noun: str) -> None:
    if isinstance(n_clusters, str):
        return
    min_count = n_clusters if isinstance(n_clusters, int) else n_clusters[0]
    if min_count > available:
        raise ValueError(
            f"n_clusters={n_clusters} is more than the {noun} that count in X "
            f"(n_samples={available}). Ask for at most {available}."
        )


def describe_graph(spectrum: Spectrum, n_components: int) -> Report:
    """Return the report of a fit that has no labels."""
    plan, reduction = spectrum.plan, spectrum.reduction
    return Report(
        n_samples=reduction.n_rows,
        n_clusters=0,
        method=reduction.summary.method or plan.method,
        device=plan.device,
        device_reason=plan.device_reason,
        graph=reduction.summary.graph,
        n_nodes=reduction.graph.n_nodes,
        n_edges=reduction.graph.n_edges,
        n_components=n_components,
        search=reduction.summary.search,
        recall=reduction.summary.recall,
        approximation=reduction.summary.approximation,
        approximation_error=reduction.summary.approximation_error,
        labelling="",
        eigensolver="",
        residual=None,
        converged=None,
        n_strays=0.0,
        notes=reduction.summary.notes,
    )


def _describe_labels(report: Report, spectrum: Spectrum, assignment: Assignment) -> Report:
    solver, pairs = spectrum.plan.solver, assignment.eigenpairs
    initial_solver = "approximate multilevel" if solver in (None, "lobpcg") else solver
    return replace(
        report,
        labelling=assignment.description,
        separation=assignment.separation,
        eigensolver=pairs.solver if pairs else f"{initial_solver}, only to propose cuts",
        residual=float(pairs.residuals.max()) if pairs else None,
        converged=pairs.converged if pairs else None,
    )
