"""The stability of the clusters under subsampling and under added noise."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.utils import get_tags

from eigencut.diagnostics.contingency import ContingencyTable
from eigencut.diagnostics.validation import get_fit_result, validate_fitted_rows
from eigencut.input.gpu_selection import use_gpu_of_arguments
from eigencut.input.validation import validate_weights
from eigencut.kernels.backend import Array, Floats, Matrix, get_device, split_row_blocks
from eigencut.kernels.noise import generate_noise
from eigencut.kernels.threads import use_threads
from eigencut.utils.blocks import to_device
from eigencut.utils.table import Tabular
from eigencut.utils.validation import check_count, check_positive

_MIN_STABLE_JACCARD = 0.75  # The conventional threshold for stability (Hennig, 2007).
_UNIT_HALF_WIDTH = 3**0.5  # Uniform noise of this half-width has unit variance.
_MAX_NOISE = 0.5  # A larger value could make a distance or an affinity negative.
_STD_SAMPLE_SIZE = 2000  # rows from which each feature's standard deviation is estimated
_MAX_SHOWN = 20


@dataclass(frozen=True, eq=False)
class Agreement:
    """How well several refits agree with a model."""

    aris: Floats  # (n_repeats,) the adjusted Rand index of each
    by_cluster: Floats  # (n_clusters,) the mean Jaccard index of each cluster with its best match

    @classmethod
    def from_tables(cls, tables: list[ContingencyTable], n_clusters: int) -> "Agreement":
        jaccards = np.ma.masked_invalid(
            [table.compute_best_jaccards(n_clusters) for table in tables]
        )
        return cls(np.array([table.ari for table in tables]), jaccards.mean(0).filled(0.0))

    @property
    def ari(self) -> float:
        return float(self.aris.mean())


@dataclass(frozen=True, eq=False, repr=False)
class Stability(Tabular):
    """The result of `measure_stability`. A score of 1 means identical clusters.

    Parameters
    ----------
    resampling : Agreement
        The agreement of the fits on subsamples with the model: `aris` has the adjusted Rand index
        of each fit, `ari` their mean, and `by_cluster` each cluster's mean Jaccard index with its
        best match.
    noise : Agreement
        The same for the fits on noisy copies.
    """

    resampling: Agreement
    noise: Agreement

    @property
    def unstable(self) -> list[int]:
        """The clusters with a Jaccard index under .75 in either test."""
        return [
            int(cluster) for cluster in np.flatnonzero(self._min_jaccards < _MIN_STABLE_JACCARD)
        ]

    @property
    def _min_jaccards(self) -> Floats:
        return np.minimum(self.resampling.by_cluster, self.noise.by_cluster)

    def _format_cells(self) -> list[list[str]]:
        tests = self.resampling, self.noise
        shown = np.sort(np.argsort(self._min_jaccards, kind="stable")[:_MAX_SHOWN])
        return [
            ["", "resampling", "noise"],
            ["overall (ARI)", *(f"{test.ari:.3f} ± {test.aris.std():.3f}" for test in tests)],
            *([f"cluster {c}", *(f"{test.by_cluster[c]:.3f}" for test in tests)] for c in shown),
        ]

    def _format_remarks(self) -> list[str]:
        n_clusters, n_unstable = len(self._min_jaccards), len(self.unstable)
        conclusion = f"{n_unstable} of {n_clusters} clusters are unstable. Try fewer clusters."
        shown = [f"These are the {_MAX_SHOWN} least stable."] if n_clusters > _MAX_SHOWN else []
        return [*shown, conclusion if n_unstable else "Every cluster is stable."]


@use_gpu_of_arguments
def measure_stability(
    model: Any,
    X: Any,
    *,
    n_repeats: int = 5,
    share: float = 0.8,
    noise: float = 0.05,
    sample_weight: Any = None,
    random_state: int | None = 0,
) -> Stability:
    """Refit on subsamples of `X` and on noisy copies, and compare the labels with the model's.

    It costs `2 * n_repeats` fits, each with a new seed, and one copy of `X`.

    Parameters
    ----------
    model : SpectralClustering
        A model fitted on data in memory.
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The data that `model` was fitted on.
    n_repeats : int, default=5
        The number of fits of each kind.
    share : float, default=0.8
        The probability that a row is in a subsample. Labels are compared on the sampled rows.
    noise : float, default=0.05
        The standard deviation of the uniform noise, relative to that of each feature. In sparse
        and precomputed input it is relative to each entry, so that zeros stay zeros. In boolean
        input it is the probability that a true entry is cleared.
    sample_weight : array-like of shape (n_samples,), optional
        The weights that `model` was fitted with.
    random_state : int or None, default=0
        The seed of the subsamples, the noise and the fits.

    Returns
    -------
    Stability
        The agreement overall and for each cluster. It prints as a table.

    References
    ----------
    .. [1] C. Hennig, "Cluster-wise assessment of cluster stability", Computational Statistics and
       Data Analysis 52, 2007.

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> from eigencut import SpectralClustering, measure_stability
    >>> X, _ = make_blobs(300, centers=[[0, 0], [20, 0]], random_state=0)
    >>> measure_stability(SpectralClustering(2).fit(X), X, n_repeats=1).unstable
    []
    """
    fit = get_fit_result(model)
    _check_arguments(n_repeats, share, noise)
    device, rng = fit.graph.device, np.random.default_rng(random_state)
    matrix = to_device(device, validate_fitted_rows(fit, X))
    weights = to_device(device, validate_weights(sample_weight, len(fit.labels)))
    template = clone(model).set_params(verbose=False)
    if model.affinity == "auto":  # A NetworkX graph has become a matrix of affinities.
        template.set_params(affinity=fit.options.affinity)

    def refit_labels(rows: Array, row_weights: Array | None) -> Array:
        template.set_params(random_state=int(rng.integers(2**31)))
        return to_device(device, template.fit(rows, sample_weight=row_weights).labels_)

    def run_resampling_trial() -> ContingencyTable:
        is_kept = generate_noise(device.xp.ones(len(fit.labels)), 1, rng)[:, 0] < 2 * share - 1
        labels = refit_labels(matrix, is_kept * (1.0 if weights is None else weights))
        return ContingencyTable.from_labels(fit.labels[is_kept], labels[is_kept])

    def run_noise_trial() -> ContingencyTable:
        is_pairwise = get_tags(template).input_tags.pairwise
        return ContingencyTable.from_labels(
            fit.labels, refit_labels(_add_noise(matrix, noise, is_pairwise, rng), weights)
        )

    with use_threads(model.n_jobs):
        trials = (
            [trial() for _ in range(n_repeats)] for trial in (run_resampling_trial, run_noise_trial)
        )
        return Stability(*(Agreement.from_tables(tables, model.n_clusters_) for tables in trials))


def _check_arguments(n_repeats: int, share: float, noise: float) -> None:
    check_count("n_repeats", n_repeats)
    for name, value, limit in (("share", share, 1), ("noise", noise, _MAX_NOISE)):
        check_positive(name, value)
        if value > limit:
            raise ValueError(f"{name} must be at most {limit}, got {value}.")


def _add_noise(X: Matrix, noise_level: float, is_pairwise: bool, rng: np.random.Generator) -> Array:
    """Return a copy of `X` with noise."""
    device, is_sparse, is_boolean = get_device(X), sparse.issparse(X), X.dtype == bool
    noisy = X.astype(bool if is_boolean else np.result_type(X.dtype, np.float32))
    table = noisy.data[:, None] if is_sparse else noisy
    sample = table[:: max(len(table) // _STD_SAMPLE_SIZE, 1)]
    deviations = (
        None
        if is_sparse or is_pairwise or is_boolean
        else device.xp.nanstd(sample, axis=0, dtype=np.float64)
    )
    for rows in split_row_blocks(device, len(table), 16 * table.shape[1]):
        block = table[rows]
        draws = generate_noise(device.xp.ones(len(block)), table.shape[1], rng)
        if is_boolean:
            block &= draws > 2 * noise_level - 1
        elif deviations is None:  # A product keeps an infinite distance infinite.
            block *= (1 + noise_level * _UNIT_HALF_WIDTH * draws).astype(block.dtype)
        else:
            block += (noise_level * _UNIT_HALF_WIDTH * deviations * draws).astype(block.dtype)
    return noisy
