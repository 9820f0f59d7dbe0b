"""The result of a clustering fit."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from eigencut.affinity.reduction import Reduction
from eigencut.graph.coarsening import Hierarchy
from eigencut.graph.graph import Graph
from eigencut.input.adapters import is_dask
from eigencut.kernels.backend import Bools, Floats, Ints, get_namespace
from eigencut.partition.profile import GraphProfile
from eigencut.pipeline.options import Options
from eigencut.pipeline.outliers import OutlierDetector, OutlierLabeler, fit_outlier_detector
from eigencut.pipeline.report import Report
from eigencut.pipeline.row_functions import LabelFractions, LabelOverrides
from eigencut.pipeline.spectrum import Spectrum
from eigencut.streaming.source import RowSource, select_column


@dataclass(frozen=True, eq=False)
class FitResult:
    """A labeled graph: the interface for prediction, relabeling, diagnostics and plots."""

    spectrum: Spectrum
    node_labels: Ints  # 0 is the largest cluster; -1 is an outlier
    labels: Ints  # of the rows; lazy if X is a Dask collection
    report: Report
    is_undersized: Bools | None  # (n_nodes,) in an undersized component
    outlier_labeler: OutlierLabeler | None = None  # set under `label_outliers=True`
    overrides: LabelOverrides | None = None  # the labels of constrained rows

    @property
    def reduction(self) -> Reduction:
        return self.spectrum.reduction

    @property
    def graph(self) -> Graph:
        """The affinity graph, whose nodes are distinct rows or landmarks."""
        return self.reduction.graph

    @property
    def node_weights(self) -> Floats:
        """(n_nodes,) the total sample weight of the rows that each node represents."""
        return self.reduction.sizes

    @property
    def hierarchy(self) -> Hierarchy:
        return self.spectrum.hierarchy

    @property
    def profile(self) -> GraphProfile:
        return self.spectrum.profile

    @property
    def options(self) -> Options:
        return self.spectrum.plan.options

    @property
    def seed(self) -> int:
        return self.spectrum.plan.config.seed

    @property
    def n_vectors(self) -> int:
        return self.options.n_components or self.report.n_clusters

    @cached_property
    def nearest_labels(self) -> Ints:
        """(n_nodes,) `node_labels`, with the nearest cluster in place of -1."""
        if self.outlier_labeler:
            return self.outlier_labeler.vote.node_labels
        return self.node_labels.clip(0)  # Format 1 does not store the cluster of an outlier.

    @cached_property
    def outlier_detector(self) -> OutlierDetector:
        if self.outlier_labeler:
            return self.outlier_labeler.detector
        return fit_outlier_detector(
            self.spectrum, self.nearest_labels, self.report.n_clusters, self.is_undersized
        )

    def get_eigenvalues(self, n_vectors: int) -> Floats:
        """Return the `n_vectors + 1` smallest eigenvalues of the Laplacian."""
        return self.spectrum.get_eigenvalues(n_vectors)

    def get_node_eigenvectors(self, n_vectors: int) -> Floats:
        return self.spectrum.get_eigenpairs(n_vectors).vectors

    def compute_row_embedding(self, n_vectors: int) -> Floats:
        return self.spectrum.compute_row_embedding(n_vectors)

    def predict(self, source: RowSource) -> Ints:
        if self.outlier_labeler:
            return source.map(self.reduction.make_block_function(self.outlier_labeler))
        return source.map(self.reduction.make_labeler(self.node_labels))

    def predict_proba(self, source: RowSource) -> Floats:
        n_clusters = self.report.n_clusters
        function = LabelFractions(self.reduction.make_vote(self.nearest_labels), n_clusters)
        return source.map(self.reduction.make_block_function(function), n_clusters)

    def score_new_rows(self, source: RowSource) -> Floats:
        scores = source.map(self.reduction.make_block_function(self.outlier_detector), 1)
        return select_column(scores)

    def score_fitted_rows(self) -> Floats:
        return select_column(self.reduction.map_fitted_rows(self.outlier_detector, 1))

    def label_fitted_rows(self) -> Ints:
        if self.outlier_labeler:
            labels = self.reduction.map_fitted_rows(self.outlier_labeler)
        else:
            labels = self.reduction.prolong_labels(self.node_labels)
        return self.overrides.apply(labels) if self.overrides else labels

    def replace_labels(self, nearest_labels: Ints, n_clusters: int) -> "FitResult":
        """Return this fit with other node labels, which have no -1. Outliers stay outliers."""
        xp, labeler = get_namespace(nearest_labels), self.outlier_labeler
        fit = replace(
            self,
            node_labels=xp.where(self.node_labels < 0, np.int32(-1), nearest_labels),
            report=replace(self.report, n_clusters=n_clusters),
            outlier_labeler=labeler
            and replace(labeler, vote=self.reduction.make_vote(nearest_labels)),
        )
        return replace(fit, labels=fit.label_fitted_rows())

    @property
    def has_labels_in_memory(self) -> bool:
        return not (self.labels is None or is_dask(self.labels))

    def check_labels_in_memory(self, purpose: str) -> None:
        if not self.has_labels_in_memory:
            raise ValueError(
                f"{purpose} needs all labels in memory, but those of a Dask collection are lazy. "
                "Fit a memmap, or a sample such as X[::100].compute()."
            )
