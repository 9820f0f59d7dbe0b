"""The classic methods that assign labels from eigenvectors.

With many rows, each fits its centers or its rotation on a sample, and then labels all rows.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from eigencut.kernels.backend import (
    Floats,
    Ints,
    get_device,
    get_namespace,
    map_row_blocks,
    to_device_like,
    to_host,
)
from eigencut.kernels.groups import Groups, sum_by_label
from eigencut.kernels.threads import use_threads
from eigencut.partition.sample import Sample, draw_sample
from eigencut.utils.kmeans import (
    MAX_ITERATIONS,
    N_REFINEMENT_ITERATIONS,
    TOLERANCE,
    run_kmeans,
    run_lloyd,
)
from eigencut.utils.linalg import compute_squared_norms, normalize_rows
from eigencut.utils.sampling import SAMPLE_SIZE


@dataclass(frozen=True, eq=False)
class _AssignmentProblem:
    n_clusters: int
    n_init: int
    rng: np.random.Generator
    weights: Floats  # (n_rows,)
    sample: Sample
    trial: Sample  # a smaller sample, on which restarts are compared


def assign_labels(
    name: str,
    embedding: Floats,
    n_clusters: int,
    *,
    rng: np.random.Generator,
    weights: Floats | None = None,
    n_init: int = 10,
) -> Ints:
    """Assign the rows of a spectral embedding to clusters, none of which is empty.

    Parameters
    ----------
    name : {"njw", "kmeans", "discretize", "cluster_qr"}
        The method: k-means on normalized rows [1]_; k-means on the rows as given; the rotation
        nearest to indicator vectors [2]_; or the rotation from a pivoted QR factorization [3]_.
        The last two use the first `n_clusters` columns.
    embedding : ndarray of shape (n_rows, n_vectors)
        The eigenvectors, on either device.
    n_clusters : int
        The number of clusters. With no more rows than this, each row is its own cluster.
    rng : numpy.random.Generator
        The source of the samples and the initial centers.
    weights : ndarray of shape (n_rows,), optional
        The sample weight of each row.
    n_init : int, default=10
        The number of restarts of k-means.

    Returns
    -------
    ndarray of shape (n_rows,)
        The int32 labels, on the device of `embedding`.

    References
    ----------
    .. [1] A. Ng, M. Jordan and Y. Weiss, "On spectral clustering: analysis and an algorithm", 2001.
    .. [2] S. Yu and J. Shi, "Multiclass spectral clustering", 2003.
    .. [3] A. Damle, V. Minden and L. Ying, "Simple, direct and efficient multi-way spectral
       clustering", 2019.
    """
    if name not in _ASSIGNERS:
        raise ValueError(f"assign_labels must be one of {CLASSIC_ASSIGNERS}, got {name!r}.")
    if n_clusters < 1:
        raise ValueError(f"n_clusters must be at least 1, got {n_clusters}.")
    xp, n_rows = get_namespace(embedding), len(embedding)
    if n_clusters == 1 or n_rows <= n_clusters:
        return xp.arange(n_rows, dtype=xp.int32) % n_clusters
    max_magnitude = float(xp.maximum(embedding.max(), -embedding.min()))
    if not np.isfinite(max_magnitude):
        raise ValueError("The embedding holds NaN or infinity. Drop those rows, or fill them in.")
    with use_threads():
        rows = xp.ascontiguousarray(embedding / (max_magnitude or 1.0), dtype=xp.float64)
        weights = xp.ones(n_rows) if weights is None else weights.astype(xp.float64)
        sample = draw_sample(rows, weights, n_clusters, rng)
        trial = draw_sample(rows, weights, n_clusters, rng, 2 * SAMPLE_SIZE)
        problem = _AssignmentProblem(n_clusters, n_init, rng, weights, sample, trial)
        return fill_empty_clusters(_ASSIGNERS[name](rows, problem), rows, n_clusters)


def _assign_kmeans(rows: Floats, problem: _AssignmentProblem) -> Ints:
    """Compare the restarts on few rows, converge the best on more, and refine it on all."""
    centered = rows - problem.weights @ rows / problem.weights.sum()
    trial, sample = problem.trial, problem.sample
    best = run_kmeans(
        centered[trial.rows],
        problem.n_clusters,
        rng=problem.rng,
        weights=trial.weights,
        n_init=problem.n_init,
    )
    if len(best.labels) < len(rows):
        best = run_lloyd(centered[sample.rows], best.centers, sample.weights)
    if len(best.labels) < len(rows):
        best = run_lloyd(
            centered, best.centers, problem.weights, max_iterations=N_REFINEMENT_ITERATIONS
        )
    return best.labels


def _assign_njw(rows: Floats, problem: _AssignmentProblem) -> Ints:
    return _assign_kmeans(normalize_rows(rows), problem)


def _assign_discretize(rows: Floats, problem: _AssignmentProblem) -> Ints:
    xp = get_namespace(rows)
    rows = rows[:, : problem.n_clusters]
    norms = xp.sqrt(xp.einsum("i,ij,ij->j", problem.weights, rows, rows))
    rows = normalize_rows(rows / xp.where(norms > 0, norms, 1.0))
    sample = rows[problem.sample.rows]
    weighted = sample * problem.sample.weights[:, None]
    axes, objective = _select_orthogonal_rows(sample, problem.n_clusters, problem.rng).T, 0.0
    for _ in range(MAX_ITERATIONS):
        sums = to_host(
            sum_by_label(_find_nearest_axes(sample, axes), weighted, problem.n_clusters)
        ).T
        rotation, previous = _compute_polar_factor(sums), objective
        axes, objective = to_device_like(rows, rotation), float((rotation * sums).sum())
        if objective - previous <= TOLERANCE * objective:
            break
    return _find_nearest_axes(rows, axes)


def _select_orthogonal_rows(rows: Floats, count: int, rng: np.random.Generator) -> Floats:
    """Return `count` of the unit rows, each the most nearly orthogonal to the previous ones."""
    xp = get_namespace(rows)
    overlaps = xp.where(compute_squared_norms(rows) > 0, 0.0, np.inf)
    chosen = [rows[int(rng.integers(len(rows)))]]
    for _ in range(count - 1):
        overlaps += xp.abs(rows @ chosen[-1])
        chosen.append(rows[overlaps.argmin().reshape(1)][0])
    return xp.stack(chosen)


def _assign_cluster_qr(rows: Floats, problem: _AssignmentProblem) -> Ints:
    rows = rows[:, : problem.n_clusters]
    pivots = to_host(_select_pivot_rows(rows[problem.sample.rows]))
    return _find_nearest_axes(
        rows, to_device_like(rows, _compute_polar_factor(pivots.T)), signed=False
    )


def _select_pivot_rows(rows: Floats) -> Floats:
    """Return one row for each column, each the farthest from the span of the earlier ones."""
    xp, n_columns = get_namespace(rows), rows.shape[1]
    pivots, basis, remaining = (
        xp.empty((n_columns, n_columns)),
        xp.zeros((n_columns, n_columns)),
        compute_squared_norms(rows),
    )
    for step in range(n_columns):
        pivot = rows[remaining.argmax().reshape(1)]
        pivots[step] = pivot[0]
        basis[step] = normalize_rows(pivot - pivot @ basis.T @ basis)[0]
        remaining -= (rows @ basis[step]) ** 2
    return pivots


def _compute_polar_factor(matrix: Floats) -> Floats:
    """Return the orthogonal matrix nearest to a small host matrix."""
    left, _, right = np.linalg.svd(matrix, full_matrices=False)
    return left @ right


def _find_nearest_axes(rows: Floats, axes: Floats, signed: bool = True) -> Ints:
    device = get_device(rows)

    def assign_block(block: slice) -> Ints:
        scores = rows[block] @ axes
        return (scores if signed else device.xp.abs(scores)).argmax(axis=1).astype(np.int32)

    return device.xp.concatenate(
        list(map_row_blocks(device, assign_block, len(rows), 8 * sum(axes.shape)))
    )


def fill_empty_clusters(labels: Ints, rows: Floats, n_clusters: int) -> Ints:
    """Give each empty cluster one of the rows that lie farthest from their cluster's mean."""
    xp, clusters = get_namespace(labels), Groups.from_labels(labels, n_clusters)
    empty = xp.flatnonzero(clusters.counts == 0)
    if len(empty):
        means = clusters.sum(rows) / xp.maximum(clusters.counts, 1)[:, None]
        errors = compute_squared_norms(rows - means[labels])
        order = xp.argsort(errors, kind="stable")
        ranked = Groups.from_labels(labels[order], n_clusters)
        errors[order[ranked.indices[ranked.indptr[:-1][ranked.counts > 0]]]] = -1  # Keep one row.
        labels[xp.argsort(-errors, kind="stable")[: len(empty)]] = empty.astype(xp.int32)
    return labels


_ASSIGNERS: dict[str, Callable[[Floats, _AssignmentProblem], Ints]] = {
    "njw": _assign_njw,
    "kmeans": _assign_kmeans,
    "discretize": _assign_discretize,
    "cluster_qr": _assign_cluster_qr,
}
CLASSIC_ASSIGNERS = tuple(_ASSIGNERS)
