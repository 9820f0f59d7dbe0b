"""The three Laplacians. Each is L x = λ · mass · x with its own mass and final scaling."""

from typing import Any

import numpy as np
from scipy import sparse

from eigencut.eigen.operator import ensure_positive_mass
from eigencut.graph.graph import Graph
from eigencut.kernels.backend import Floats, get_namespace

LAPLACIANS = ("symmetric", "random_walk", "unnormalized")


def _check_name(laplacian: str) -> None:
    if laplacian not in LAPLACIANS:
        raise ValueError(f"laplacian must be one of {LAPLACIANS}, got {laplacian!r}.")


def with_laplacian(graph: Graph, laplacian: str, counts: Floats | None = None) -> Graph:
    """Return a graph with the mass matrix that a kind of Laplacian needs.

    Parameters
    ----------
    graph : Graph
        A graph whose mass is the volume of each node.
    laplacian : {"symmetric", "random_walk", "unnormalized"}
        The kind of Laplacian.
    counts : ndarray of shape (n_nodes,), optional
        The number of rows that each node represents, by default 1.

    Returns
    -------
    Graph
        The same edges, with `counts` as the mass if `laplacian` is "unnormalized".
    """
    _check_name(laplacian)
    if laplacian != "unnormalized":
        return graph
    ones = graph.device.xp.ones(graph.n_nodes)
    return graph.replace_mass(ones if counts is None else ones * counts)


def scale_vectors(
    vectors: Floats, mass: Floats, laplacian: str, counts: Floats | None = None
) -> Floats:
    """Convert solutions of L x = λ · mass · x to eigenvectors of a kind of Laplacian.

    Parameters
    ----------
    vectors : ndarray of shape (n_nodes, n_vectors)
        The mass-orthonormal solutions.
    mass : ndarray of shape (n_nodes,)
        The mass of the graph that was solved.
    laplacian : {"symmetric", "random_walk", "unnormalized"}
        The kind of Laplacian.
    counts : ndarray of shape (n_nodes,), optional
        The number of rows that each node represents, by default 1.

    Returns
    -------
    ndarray of shape (n_nodes, n_vectors)
        The value of each eigenvector on each row that a node represents.
    """
    _check_name(laplacian)
    if laplacian != "symmetric":
        return vectors
    row_mass = ensure_positive_mass(mass) if counts is None else ensure_positive_mass(mass) / counts
    return vectors * get_namespace(mass).sqrt(row_mass)[:, None]


def laplacian_matrix(affinity: Any, laplacian: str = "symmetric") -> sparse.csr_array:
    """Compute the Laplacian of an affinity matrix.

    Parameters
    ----------
    affinity : array-like or sparse matrix of shape (n_samples, n_samples)
        The non-negative weights W. The diagonal is ignored.
    laplacian : {"symmetric", "random_walk", "unnormalized"}, default="symmetric"
        I - D^-½ W D^-½, I - D⁻¹ W or D - W, where D holds the row sums of W. In each, a node
        without edges has a row of zeros, and so the eigenvalue 0.

    Returns
    -------
    scipy.sparse.csr_array of shape (n_samples, n_samples)
        The float64 Laplacian.

    Examples
    --------
    >>> from eigencut import laplacian_matrix
    >>> laplacian_matrix([[0, 2], [2, 0]], "unnormalized").toarray().tolist()
    [[2.0, -2.0], [-2.0, 2.0]]
    """
    _check_name(laplacian)
    weights = sparse.csr_array(affinity, dtype=np.float64)
    if weights.ndim != 2 or weights.shape[0] != weights.shape[1]:
        raise ValueError(f"affinity must be a square matrix, got shape {weights.shape}.")
    if not (np.isfinite(weights.data) & (weights.data >= 0)).all():
        raise ValueError("affinity must be finite and non-negative. Clip or drop other entries.")
    weights = weights - sparse.diags_array(weights.diagonal())
    degrees = weights.sum(axis=1)
    matrix = sparse.diags_array(degrees) - weights
    if laplacian == "symmetric":
        scales = sparse.diags_array(ensure_positive_mass(degrees) ** -0.5)
        matrix = scales @ matrix @ scales
    elif laplacian == "random_walk":
        matrix = sparse.diags_array(1 / ensure_positive_mass(degrees)) @ matrix
    return sparse.csr_array(matrix)
