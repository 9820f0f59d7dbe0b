"""Each stage as a plain function, in the caller's order of rows and unit of distance.

Arrays are returned on the device of the input, and sparse matrices on the host.
"""

from typing import Any

import numpy as np
from scipy import sparse

from eigencut import eigen
from eigencut.input.gpu_selection import use_gpu_of_arguments
from eigencut.input.points import Points
from eigencut.input.validation import validate_matrix, validate_weights
from eigencut.kernels.backend import Array, Floats, Ints, get_device, to_host
from eigencut.kernels.threads import use_threads
from eigencut.neighbors import build_index
from eigencut.partition.classic import assign_labels
from eigencut.pipeline.fit import build_spectrum
from eigencut.pipeline.options import Options, find_allowed_non_finite
from eigencut.pipeline.plan import make_plan
from eigencut.pipeline.spectrum import Spectrum
from eigencut.streaming.array_source import ArraySource
from eigencut.utils.blocks import to_device
from eigencut.utils.validation import check_count


@use_gpu_of_arguments
def nearest_neighbors(X: Any, n_neighbors: int = 10, **options: Any) -> tuple[Ints, Floats]:
    """Find the nearest other rows of each row.

    Where sparse precomputed distances hold too few entries, a row is padded with its own index at
    distance infinity.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n, n_features)
        The rows, or their (n, n) distances under `metric="precomputed"`.
    n_neighbors : int, default=10
        The number of neighbors, not counting the row itself.
    **options : dict
        The parameters `metric`, `neighbor_search`, `device`, `random_state` and `n_jobs` of
        `SpectralClustering`. The search "auto" may be approximate; "exact" never is.

    Returns
    -------
    indices : int32 array of shape (n, n_neighbors)
        The row indices of the neighbors, the nearest first.
    distances : float64 array of shape (n, n_neighbors)
        Their distances.

    Examples
    --------
    >>> from eigencut import nearest_neighbors
    >>> nearest_neighbors([[0.0], [1.0], [3.0]], 1)[0].tolist()
    [[1], [0], [1]]
    """
    check_count("n_neighbors", n_neighbors)
    validated = Options(**options)
    with use_threads(validated.n_jobs):
        matrix = validate_matrix(X, allowed=find_allowed_non_finite(validated))
        plan = make_plan(ArraySource.from_array(matrix), validated)
        device = plan.get_device()
        points = Points.of(to_device(device, matrix), plan.config.metric)
        index = build_index(points, plan.config.search, plan.config.seed)
        neighbors, positions = index.neighbors(n_neighbors), device.xp.argsort(index.order)
        indices, distances = (
            index.order[neighbors.indices[positions]],
            neighbors.distances[positions],
        )
    return _to_device_of(matrix, indices), _to_device_of(matrix, index.frame.to_metric(distances))


@use_gpu_of_arguments
def affinity_matrix(X: Any, affinity: Any = "auto", **options: Any) -> Any:
    """Build the graph that `SpectralClustering` would partition, without clustering.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n, n_features)
        The rows, as in `SpectralClustering.fit`.
    affinity : str, callable or graph builder, default="auto"
        The graph, as in `SpectralClustering`.
    **options : dict
        Other parameters of `SpectralClustering`.

    Returns
    -------
    weights : sparse or dense array of shape (n, n)
        The symmetric edge weights, on the host.

    Examples
    --------
    >>> from eigencut import KnnGraph, affinity_matrix
    >>> affinity_matrix([[0.0], [1.0], [3.0]], KnnGraph(1)).nnz
    4
    """
    validated = Options(affinity=affinity, **options)
    with use_threads(validated.n_jobs):
        matrix = validate_matrix(X, allowed=find_allowed_non_finite(validated))
        return build_matrix_spectrum(matrix, validated).reduction.build_affinity_matrix()


@use_gpu_of_arguments
def laplacian_matrix(affinity: Any, laplacian: str = "symmetric") -> Any:
    """Compute the Laplacian of a graph.

    Parameters
    ----------
    affinity : array, sparse matrix, NetworkX or igraph graph of shape (n, n)
        The edge weights. Self-loops are ignored, and the two directions of an edge are averaged.
    laplacian : {"symmetric", "random_walk", "unnormalized"}, default="symmetric"
        Whether to return I - D^-½ W D^-½, I - D⁻¹ W or D - W.

    Returns
    -------
    matrix : float64 SciPy sparse array of shape (n, n)
        The Laplacian. A node without edges has a row of zeros.

    Examples
    --------
    >>> from eigencut import laplacian_matrix
    >>> laplacian_matrix([[0, 2], [2, 0]], "unnormalized").toarray().tolist()
    [[2.0, -2.0], [-2.0, 2.0]]
    """
    return eigen.laplacian_matrix(to_host(validate_matrix(affinity)), laplacian)


@use_gpu_of_arguments
def eigenpairs(affinity: Any, n_pairs: int, **options: Any) -> tuple[Floats, Floats]:
    """Compute the smallest eigenpairs of a graph's Laplacian.

    Parameters
    ----------
    affinity : array, sparse matrix, NetworkX or igraph graph of shape (n, n)
        The edge weights. Self-loops are ignored, and the two directions of an edge are averaged.
    n_pairs : int
        The number of eigenpairs, including the trivial one.
    **options : dict
        The parameters `laplacian`, `eigen_solver`, `eigen_tol`, `device`, `random_state` and
        `n_jobs` of `SpectralClustering`.

    Returns
    -------
    values : array of shape (n_pairs,)
        The eigenvalues, ascending, on the host.
    vectors : array of shape (n, n_pairs)
        Orthonormal eigenvectors. Those of `laplacian="random_walk"` are orthonormal in the inner
        product weighted by the degrees.

    Examples
    --------
    >>> from eigencut import eigenpairs
    >>> eigenpairs([[0, 1], [1, 0]], 2)[0].round(6).tolist()
    [0.0, 2.0]
    """
    check_count("n_pairs", n_pairs)
    validated = Options(affinity="precomputed", **options)
    with use_threads(validated.n_jobs):
        matrix = validate_matrix(affinity)
        spectrum = build_matrix_spectrum(matrix, validated)
        check_enough_nodes(n_pairs, spectrum)
        values, vectors = (
            spectrum.get_eigenvalues(n_pairs - 1),
            spectrum.compute_row_embedding(n_pairs),
        )
        return values, _to_device_of(matrix, vectors)


@use_gpu_of_arguments
def cluster_embedding(
    embedding: Any,
    n_clusters: int,
    method: str = "njw",
    *,
    sample_weight: Any = None,
    n_init: int = 10,
    random_state: Any = 0,
) -> Ints:
    """Label the rows of an embedding, with no cluster empty.

    Parameters
    ----------
    embedding : array-like of shape (n, n_vectors)
        The eigenvectors.
    n_clusters : int
        The number of clusters.
    method : {"njw", "kmeans", "discretize", "cluster_qr"}, default="njw"
        The label assigner, as in `SpectralClustering`. "njw" is k-means on unit rows.
    sample_weight : array-like of shape (n,) or float, optional
        Non-negative weights. A weight of 2 counts a row twice.
    n_init : int, default=10
        The number of k-means restarts.
    random_state : int, generator or None, default=0
        The seed.

    Returns
    -------
    labels : int32 array of shape (n,)
        The cluster of each row.

    Examples
    --------
    >>> from eigencut import cluster_embedding
    >>> labels = cluster_embedding([[1, 0], [2, 0], [0, 1]], 2).tolist()
    >>> labels[0] == labels[1] != labels[2]
    True
    """
    check_count("n_clusters", n_clusters)
    seed = Options(n_init=n_init, random_state=random_state).draw_seed()
    rows = validate_matrix(embedding)
    if sparse.issparse(rows) or n_clusters > len(rows):
        raise ValueError(f"The embedding must be dense, with at least {n_clusters} rows.")
    weights = _to_device_of(rows, validate_weights(sample_weight, len(rows)))
    rng = np.random.default_rng(seed)
    return assign_labels(method, rows, n_clusters, rng=rng, weights=weights, n_init=n_init)


def check_enough_nodes(n_vectors: int, spectrum: Spectrum) -> None:
    if n_vectors > (n_nodes := spectrum.graph.n_nodes):
        raise ValueError(
            f"{n_vectors} eigenvectors are needed, the trivial one included, but the graph has "
            f"only n_samples={n_nodes} distinct rows or landmarks. Ask for fewer."
        )


def build_matrix_spectrum(matrix: Array, options: Options) -> Spectrum:
    source = ArraySource.from_array(matrix)
    return build_spectrum(source, make_plan(source, options))


def _to_device_of(matrix: Array, array: Array | None) -> Array:
    return to_device(get_device(matrix), array)
