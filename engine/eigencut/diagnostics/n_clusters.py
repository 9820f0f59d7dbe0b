"""Classic criteria for the number of clusters, compared with that of `n_clusters="auto"`."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.metrics import silhouette_score
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.preprocessing import normalize

from eigencut.diagnostics.validation import ensure_fitted_model, get_fit_result
from eigencut.input.gpu_selection import use_gpu_of_arguments
from eigencut.kernels.backend import Floats, Ints, to_device_like, to_host
from eigencut.kernels.groups import compute_cumulative_sums
from eigencut.kernels.threads import use_threads
from eigencut.pipeline.result import FitResult
from eigencut.utils.kmeans import KMeans, run_kmeans
from eigencut.utils.table import Tabular

_SAMPLE_SIZE = 2000  # Silhouettes cost its square; their mean is accurate to about 0.01.
_ROWS_PER_CLUSTER = 10  # The sample grows where clusters are many.
_N_INIT = 3
_EIGENVALUE_FLOOR = 0.01  # of the last eigenvalue. Smaller ones are treated as zero.
_TIE_TOLERANCE = 0.01  # Unions of clusters score as well as the clusters: prefer the larger k.


@dataclass(frozen=True, eq=False, repr=False)
class CountScores(Tabular):
    """Scores of candidate numbers of clusters, as returned by `compare_n_clusters`.

    Each array has one entry for each of `n_clusters`, which is NaN where the score is undefined.

    Parameters
    ----------
    n_clusters : ndarray of int
        The candidates k, in ascending order.
    eigengap : ndarray of float
        The difference λ_(k+1) - λ_k.
    relative_gap : ndarray of float
        The eigengap divided by λ_(k+1).
    silhouette : ndarray of float
        The mean silhouette of k-means on the normalized rows of k eigenvectors.
    inertia : ndarray of float
        The k-means inertia in one embedding for all k, relative to that of a single cluster.
    elbow : ndarray of float
        The decrement of the inertia from k - 1 to k, divided by that from k to k + 1.
    evidence : ndarray of float
        The separation score that `n_clusters="auto"` maximizes, for its top candidates.
    best : dict of str to int
        The k that each criterion selects.
    """

    n_clusters: Ints
    eigengap: Floats
    relative_gap: Floats
    silhouette: Floats
    inertia: Floats
    elbow: Floats
    evidence: Floats
    best: dict[str, int]

    def _format_cells(self) -> list[list[str]]:
        names = ("eigengap", "relative_gap", "silhouette", "inertia", "elbow", "evidence")

        def format_cell(name: str, row: int) -> str:
            value, is_best = getattr(self, name)[row], self.best.get(name) == self.n_clusters[row]
            return ("-" if np.isnan(value) else f"{value:.3g}") + " *" * int(is_best)

        rows = (
            [str(k), *(format_cell(name, i) for name in names)]
            for i, k in enumerate(self.n_clusters)
        )
        return [["k", *names], *rows]

    def _format_remarks(self) -> list[str]:
        return ["* " + ", ".join(f"{name}: {k}" for name, k in self.best.items())]


@use_gpu_of_arguments
def compare_n_clusters(model: Any, n_clusters: Sequence[int] = range(2, 11)) -> CountScores:
    """Score each number of clusters by eigengap, silhouette, elbow and separation score.

    All criteria share one graph and one solve for `max(n_clusters) + 1` eigenvectors, which is most
    of the cost. Silhouettes and inertias use 2,000 rows, or 10 for each cluster if that is more.

    Parameters
    ----------
    model : SpectralClustering or array-like
        A fitted model, or X to fit one with the default parameters.
    n_clusters : sequence of int, default=range(2, 11)
        The candidates. Those not below the number of distinct rows are skipped.

    Returns
    -------
    CountScores
        The scores of each candidate, and the choice of each criterion. It prints as a table.

    References
    ----------
    .. [1] U. von Luxburg, "A tutorial on spectral clustering", Statistics and Computing 17, 2007.

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> from eigencut import compare_n_clusters
    >>> X, _ = make_blobs(300, centers=[[0, 0], [20, 0], [0, 20]], random_state=0)
    >>> compare_n_clusters(X).best["relative_gap"]
    3
    """
    model = ensure_fitted_model(model)
    fit = get_fit_result(model)
    counts = _filter_counts(n_clusters, fit)
    candidates = model.recut(counts.tolist())
    evidence = candidates.report_.candidates
    with use_threads(model.n_jobs):
        n_vectors, rng = int(counts[-1]), np.random.default_rng(fit.seed)
        values, vectors = (
            fit.get_eigenvalues(n_vectors),
            _sample_eigenvectors(fit, n_vectors + 1),
        )
        floored = np.maximum(values, 0) + (
            _EIGENVALUE_FLOOR * values[-1] if values[-1] > 0 else 1.0
        )
        # With fewer vectors than components, the basis of the null space would be arbitrary.
        min_vectors = min(fit.report.n_components, n_vectors + 1)
        silhouettes = np.array(
            [
                _compute_silhouette(normalize(vectors[:, : max(k, min_vectors)]), k, rng)
                for k in counts
            ]
        )
        inertias, elbows = _compute_elbows(vectors / np.sqrt(floored), counts, rng)
    gaps = np.diff(values)[counts - 1]
    scores = {
        "eigengap": gaps,
        "relative_gap": gaps / floored[counts],
        "silhouette": silhouettes,
        "elbow": elbows,
    }
    best = {
        name: _select_best_count(counts, s) for name, s in scores.items() if not np.isnan(s).all()
    }
    return CountScores(
        n_clusters=counts,
        inertia=inertias,
        evidence=np.array([evidence.get(k, np.nan) for k in counts]),
        best=best | {"evidence": candidates.n_clusters_},
        **scores,
    )


def _filter_counts(n_clusters: Sequence[int], fit: FitResult) -> Ints:
    limit = fit.reduction.n_distinct
    values = list(n_clusters) if np.iterable(n_clusters) else []
    is_integral = all(isinstance(k, Integral) for k in values)
    if not (is_integral and any(1 <= k < limit for k in values)):
        raise ValueError(
            f"n_clusters must be a range or another sequence of integers, with one from 1 to "
            f"{limit - 1}, one less than the distinct rows or landmarks; got {n_clusters!r}."
        )
    return np.unique([k for k in values if 1 <= k < limit])


def _sample_eigenvectors(fit: FitResult, n_vectors: int) -> Floats:
    """Return the eigenvectors at a systematic sample of the nodes, weighted by node size."""
    xp = fit.graph.device.xp
    n_rows = min(len(fit.labels), max(_SAMPLE_SIZE, _ROWS_PER_CLUSTER * n_vectors))
    cumulative_sizes = compute_cumulative_sums(fit.node_weights)
    nodes = xp.searchsorted(
        cumulative_sizes,
        to_device_like(cumulative_sizes, (np.arange(n_rows) + 0.5) / n_rows) * cumulative_sizes[-1],
    )
    return to_host(fit.get_node_eigenvectors(n_vectors)[nodes]).astype(np.float64)


def _run_kmeans(points: Floats, n_clusters: int, rng: np.random.Generator) -> KMeans:
    centered = points - points.mean(axis=0)
    return run_kmeans(centered, min(int(n_clusters), len(points)), rng=rng, n_init=_N_INIT)


def _compute_silhouette(points: Floats, n_clusters: int, rng: np.random.Generator) -> float:
    labels = _run_kmeans(points, n_clusters, rng).labels
    if not 1 < len(np.unique(labels)) < len(labels):
        return np.nan
    return float(silhouette_score(euclidean_distances(points), labels, metric="precomputed"))


def _compute_elbows(
    points: Floats, counts: Ints, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Return the inertia at each count, and the ratio of its decrements before and after it."""
    inertias = np.full(counts[-1] + 2, np.nan)
    for k in np.unique(np.concatenate([[1], np.maximum(counts - 1, 1), counts, counts + 1])):
        inertias[k] = _run_kmeans(points, k, rng).inertia
    inertias /= inertias[1] or 1.0
    decrements = np.maximum(-np.diff(inertias), 0)
    return inertias[counts], decrements[counts - 1] / (
        decrements[counts] + _EIGENVALUE_FLOOR / counts
    )


def _select_best_count(counts: Ints, scores: Floats) -> int:
    best_score = np.nanmax(scores)
    return int(counts[scores >= best_score - _TIE_TOLERANCE * abs(best_score)][-1])
