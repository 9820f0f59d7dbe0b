"""Cluster on a grid of neighbor counts and bandwidths, from one neighbor search."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from eigencut.affinity.indexed_points import index_points
from eigencut.affinity.knn import KnnGraph
from eigencut.diagnostics.contingency import ContingencyTable
from eigencut.input.adapters import is_graph_object, unwrap_container
from eigencut.input.gpu_selection import use_gpu_of_arguments
from eigencut.input.validation import validate_matrix, validate_weights
from eigencut.kernels.backend import Device, Floats, Ints, get_gpu, get_namespace, is_on_gpu
from eigencut.kernels.threads import use_threads
from eigencut.pipeline.fit import partition_spectrum
from eigencut.pipeline.options import ClusterCount, Options, find_allowed_non_finite
from eigencut.pipeline.plan import make_plan
from eigencut.pipeline.spectrum import Spectrum
from eigencut.streaming.array_source import ArraySource
from eigencut.utils.blocks import to_device
from eigencut.utils.table import Tabular
from eigencut.utils.validation import check_count


@dataclass(frozen=True, eq=False, repr=False)
class Sweep(Tabular):
    """The result of `sweep_graphs`.

    Each array has a row for each of `n_neighbors` and a column for each of `sigmas`.

    Parameters
    ----------
    n_neighbors : tuple of int
        The neighbor counts of the grid.
    sigmas : tuple of float or str
        The bandwidths of the grid.
    n_clusters : ndarray of int
        The number of clusters of each fit.
    n_components : ndarray of int
        The number of connected components of each graph.
    agreement : ndarray of float
        The mean adjusted Rand index with the labels of the other graphs.
    ari : ndarray of float or None
        The adjusted Rand index with `y`, if it was given.
    """

    n_neighbors: tuple[int, ...]
    sigmas: tuple[float | str, ...]
    n_clusters: Ints
    n_components: Ints
    agreement: Floats
    ari: Floats | None

    @property
    def best_cell(self) -> tuple[int, int]:
        """The row and the column of `best`. Ties go to the cell nearest the grid's center."""
        scores = self.agreement if self.ari is None else self.ari
        cells = np.argwhere(np.isclose(scores, scores.max()))
        row, column = cells[np.abs(2 * cells + 1 - scores.shape).sum(axis=1).argmin()]
        return int(row), int(column)

    @property
    def best(self) -> KnnGraph:
        """The builder with the highest `ari`, or else `agreement`. Pass it as `affinity`."""
        row, column = self.best_cell
        return _make_builder(self.n_neighbors[row], self.sigmas[column])

    def _format_cells(self) -> list[list[str]]:
        header = ["n_neighbors", "sigma", "components", "clusters", "agreement", "ARI"]
        rows = [
            [
                *map(str, (self.n_neighbors[cell[0]], self.sigmas[cell[1]])),
                *map(str, (self.n_components[cell], self.n_clusters[cell])),
                *(f"{s[cell]:.3f}" for s in (self.agreement, self.ari) if s is not None),
            ]
            for cell in np.ndindex(self.agreement.shape)
        ]
        return [header[: len(rows[0])], *rows]

    def _format_remarks(self) -> list[str]:
        return [f"best: {self.best!r}"]


@use_gpu_of_arguments
def sweep_graphs(
    X: Any,
    n_clusters: ClusterCount = "auto",
    *,
    n_neighbors: Iterable[int] = (5, 10, 20),
    sigmas: Iterable[float | str] = ("10%", "median", "90%", "local"),
    y: Any = None,
    sample_weight: Any = None,
    **options: Any,
) -> Sweep:
    """Cluster `X` on a `KnnGraph` for each neighbor count and bandwidth, and compare the labels.

    Neighbors are searched for once. Memory holds one graph at a time, and the labels of all.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features)
        Features, or distances with `metric="precomputed"`.
    n_clusters : int, sequence of int or "auto", default="auto"
        As in `SpectralClustering`.
    n_neighbors : iterable of int, default=(5, 10, 20)
        The neighbor counts to try.
    sigmas : iterable of float or str, default=("10%", "median", "90%", "local")
        Each is the `sigma` of Gaussian weights, as in `KnnGraph`, or "local" for local scaling.
    y : array-like of shape (n_samples,), optional
        Known classes, against which each labeling is scored.
    sample_weight : array-like of shape (n_samples,), optional
        As in `SpectralClustering.fit`.
    **options : dict
        Other parameters of `SpectralClustering`, except `affinity` and `gamma`.

    Returns
    -------
    Sweep
        The scores of each graph, and the best one. It prints as a table.

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> from eigencut import sweep_graphs
    >>> X, y = make_blobs(300, centers=[[0, 0], [20, 0]], random_state=0)
    >>> sweep_graphs(X, 2, n_neighbors=[10, 20], sigmas=["local"], y=y).ari.tolist()
    [[1.0], [1.0]]
    """
    counts, bandwidths = tuple(n_neighbors), tuple(sigmas)
    _check_grid(X, counts, bandwidths, options)
    builders = [_make_builder(count, sigma) for count in counts for sigma in bandwidths]
    validated_options = Options(n_clusters=n_clusters, affinity=KnnGraph(max(counts)), **options)
    with use_threads(validated_options.n_jobs):
        matrix = validate_matrix(X, allowed=find_allowed_non_finite(validated_options))
        plan = make_plan(ArraySource.from_array(matrix), validated_options)
        device = plan.get_device()
        classes = None if y is None else _encode_classes(y, matrix.shape[0], device)
        weights = to_device(device, validate_weights(sample_weight, matrix.shape[0]))
        indexed_points = index_points(
            to_device(device, matrix), weights, plan.config, merge_copies=True
        )
        neighbors = indexed_points.find_neighbors(max(counts))
        fits = (
            partition_spectrum(
                Spectrum(plan, builder.build_from_neighbors(indexed_points, neighbors)), n_clusters
            )
            for builder in builders
        )
        labels, reports = zip(*((fit.labels, fit.report) for fit in fits), strict=True)

    def reshape_to_grid(values: Iterable[float]) -> Any:
        return np.reshape(list(values), (len(counts), len(bandwidths)))

    return Sweep(
        counts,
        bandwidths,
        n_clusters=reshape_to_grid(report.n_clusters for report in reports),
        n_components=reshape_to_grid(report.n_components for report in reports),
        agreement=reshape_to_grid(_compute_agreements(labels)),
        ari=None
        if classes is None
        else reshape_to_grid(
            ContingencyTable.from_labels(classes, cell_labels).ari for cell_labels in labels
        ),
    )


def _make_builder(n_neighbors: int, sigma: float | str) -> KnnGraph:
    if sigma == "local":
        return KnnGraph(int(n_neighbors))
    return KnnGraph(int(n_neighbors), weights="gaussian", sigma=sigma)


def _check_grid(
    X: Any, counts: tuple[int, ...], sigmas: tuple[Any, ...], options: dict[str, Any]
) -> None:
    if not counts or not sigmas:
        raise ValueError("n_neighbors and sigmas must each hold at least one value.")
    for count in counts:
        check_count("each of n_neighbors", count)
    has_distances = not is_graph_object(X) or options.get("metric") == "precomputed"
    if "affinity" in options or "gamma" in options or not has_distances:
        raise ValueError(
            "A sweep builds its own graphs, so it takes no affinity, gamma or precomputed graph. "
            'Pass features, or distances with metric="precomputed".'
        )


def _encode_classes(y: Any, n_rows: int, device: Device) -> Ints:
    y = get_gpu().put(unwrap_container(y)) if is_on_gpu(y) else np.asarray(y)
    if y.shape != (n_rows,):
        raise ValueError(f"y must hold one class for each of the {n_rows} rows, got {y.shape}.")
    return to_device(device, get_namespace(y).unique(y, return_inverse=True)[1])


def _compute_agreements(labelings: tuple[Ints, ...]) -> Floats:
    if len(labelings) == 1:
        return np.ones(1)
    totals = np.zeros(len(labelings))
    for first, second in combinations(range(len(labelings)), 2):
        totals[[first, second]] += ContingencyTable.from_labels(
            labelings[first], labelings[second]
        ).ari
    return totals / (len(labelings) - 1)
