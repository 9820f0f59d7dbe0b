"""Laplacian eigenmaps, with scikit-learn's interface."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from eigencut.affinity.indexed_points import index_points
from eigencut.affinity.landmarks.rows import LandmarkReduction
from eigencut.affinity.precomputed import convert_affinity_to_graph
from eigencut.affinity.reduction import BuildConfig, GraphBuilder, GraphSummary, Reduction
from eigencut.estimators import functions
from eigencut.estimators.base import SpectralEstimator
from eigencut.input.adapters import is_dask, is_dask_frame
from eigencut.input.gpu_selection import use_gpu_of_arguments
from eigencut.input.validation import validate_matrix
from eigencut.kernels.backend import Array, Floats, get_device, to_device_like, to_host
from eigencut.kernels.threads import use_threads
from eigencut.pipeline.assigners import compute_nontrivial_basis
from eigencut.pipeline.component_layout import separate_components
from eigencut.pipeline.fit import describe_graph
from eigencut.pipeline.options import Options
from eigencut.pipeline.report import Report
from eigencut.pipeline.spectrum import Spectrum
from eigencut.streaming.array_source import ArraySource
from eigencut.streaming.source import RowSource
from eigencut.utils.blocks import to_device
from eigencut.utils.validation import check_count

# scikit-learn takes a tenth of the rows as neighbors, which is quadratic without a limit.
_MAX_SKLEARN_NEIGHBORS = 100


class SpectralEmbedding(SpectralEstimator):
    """Embed rows, or the nodes of a graph, by Laplacian eigenmaps.

    The coordinates are the first nonconstant solutions of L x = λ D x, scaled so that
    xᵀ D x = 1 [1]_. Unlike scikit-learn's class, this has `transform`.

    Those solutions collapse each connected component to a point. So if the default graph is
    disconnected, each component gets its own eigenmap, in a separate region.

    Parameters
    ----------
    n_components : int, default=2
        The number of coordinates.
    affinity : str, callable or graph builder, default="auto"
        As in `SpectralClustering`, but a function takes all of X and returns the whole matrix.
    n_neighbors : int, optional
        Under "nearest_neighbors" the default is a tenth of the rows, from 2 to 100.
    gamma : float, optional
        The kernel coefficient. For "rbf" the default is estimated from the data.
    method : {"auto", "sparse", "dense", "coreset", "nystrom", "anchor"}, default="auto"
        The representation of the graph. "dense" solves the full n x n eigenproblem; "nystrom" and
        "anchor" approximate the graph from landmarks; "coreset" is the default graph of a sample.
    n_landmarks : int, optional
        The number of landmarks of "nystrom", "anchor" and "coreset".
    metric : str or callable, default="euclidean"
        Also "cosine", "precomputed" (dense or sparse distances), or any of scikit-learn's metrics.
    neighbor_search : str, default="auto"
        The nearest-neighbor algorithm: "exact", "tree", "cells", "faiss", "faiss-flat",
        "faiss-ivf" or "faiss-hnsw".
    eigen_solver : {None, "lobpcg", "lanczos", "dense"}, default=None
        The eigensolver; None selects one. "amg" means "lobpcg", and "arpack" means None.
    eigen_tol : float or "auto", default="auto"
        The largest residual of an eigenpair, relative to the eigengap after the last pair.
    device : {"auto", "cpu", "gpu"}, default="auto"
        Where the fit runs. "auto" uses a GPU if X is on one, or if one works and X is large.
    random_state : int, generator or None, default=0
        An integer gives the same result on every run, for any number of threads.
    n_jobs : int, optional
        The number of threads; by default, the cores that this process may use, within
        `threadpool_limits` and `OMP_NUM_THREADS`.
    verbose : bool, default=False
        Whether to print stage timings and progress bars.

    Attributes
    ----------
    embedding_ : float array of shape (n_samples, n_components)
        The coordinates of the fitted rows.
    eigenvalues_ : array of shape (n_components,)
        The eigenvalue of each coordinate, ascending.
    n_neighbors_ : int or None
        The value of `n_neighbors` that was used, or None if the graph has no such number.
    gamma_ : float or None
        The value of `gamma` that was used, or None if the graph has no such coefficient.
    report_ : Report
        The resolved options and the time of each stage.
    affinity_matrix_ : sparse or dense array of shape (n_samples, n_samples)
        The edge weights, computed on first access.

    References
    ----------
    .. [1] M. Belkin and P. Niyogi, "Laplacian eigenmaps for dimensionality reduction and data
       representation", Neural Computation 15(6), 2003.

    Examples
    --------
    >>> from eigencut import SpectralEmbedding
    >>> from sklearn.datasets import make_s_curve
    >>> SpectralEmbedding(2).fit_transform(make_s_curve(500, random_state=0)[0]).shape
    (500, 2)
    """

    def __init__(
        self,
        n_components: int = 2,
        *,
        affinity: Any = "auto",
        n_neighbors: int | None = None,
        gamma: float | None = None,
        method: str = "auto",
        n_landmarks: int | None = None,
        metric: Any = "euclidean",
        neighbor_search: str = "auto",
        eigen_solver: str | None = None,
        eigen_tol: float | str = "auto",
        device: str = "auto",
        random_state: Any = 0,
        n_jobs: int | None = None,
        verbose: bool | int = False,
    ) -> None:
        self.n_components = n_components
        self.affinity = affinity
        self.n_neighbors = n_neighbors
        self.gamma = gamma
        self.method = method
        self.n_landmarks = n_landmarks
        self.metric = metric
        self.neighbor_search = neighbor_search
        self.eigen_solver = eigen_solver
        self.eigen_tol = eigen_tol
        self.device = device
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None) -> Self:
        """Embed the rows of `X`.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows, in any supported container. With a precomputed `affinity` or `metric`, an
            (n_samples, n_samples) matrix or a graph object. It is never modified.
        y : None
            Ignored.

        Returns
        -------
        self : SpectralEmbedding
            The fitted estimator.
        """
        check_count("n_components", self.n_components)
        options = Options(n_clusters=1, laplacian="random_walk", **self.get_params(deep=False))
        with self._enter_run_context(X) as timer:
            result, input_format = self._run_pipeline(
                X,
                None,
                options,
                lambda *_: partial(_embed_spectrum, n_components=self.n_components),
            )
        self._store_input_format(X, input_format)
        self._store_spectrum(result.spectrum, result.report, timer)
        self._axes, self._n_features_out = result.axes, self.n_components
        self.embedding_ = self._convert_output(result.embedding)
        self.eigenvalues_ = result.eigenvalues
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Floats:
        """Embed the rows of `X`, and return `embedding_`.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows, in any supported container. With a precomputed `affinity` or `metric`, an
            (n_samples, n_samples) matrix or a graph object. It is never modified.
        y : None
            Ignored.

        Returns
        -------
        embedding : float array of shape (n_samples, n_components)
            The coordinates of the rows.
        """
        return self.fit(X).embedding_

    def transform(self, X: Any) -> Floats:
        """Interpolate the coordinates of new rows from their nearest fitted rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_new, n_features)
            The new rows. With a precomputed `affinity` or `metric` the shape is
            (n_new, n_samples), as in scikit-learn.

        Returns
        -------
        embedding : float array of shape (n_new, n_components)
            The coordinates. Lazy if `X` is a Dask collection.
        """
        check_is_fitted(self)
        spectrum, axes = self._spectrum, self._axes

        def embed_rows(source: RowSource) -> Floats:
            vectors = spectrum.embed_rows(source, len(axes))
            return _project_vectors(vectors, to_host(axes) if source.is_streamed else axes)

        return self._apply_to_new_rows(embed_rows, X)

    @cached_property
    def embedding_(self) -> Floats:
        """The (n_samples, n_components) coordinates. A fit sets them; a pickle omits lazy ones."""
        check_is_fitted(self)
        with self._enter_run_context():
            return self._convert_output(
                _project_vectors(self._spectrum.compute_row_embedding(len(self._axes)), self._axes)
            )

    def _adapt_options(self, options: Options, n_rows: int) -> Options:
        if callable(options.affinity):
            return replace(options, affinity=_MatrixFunction(options.affinity))
        if options.affinity == "nearest_neighbors" and options.n_neighbors is None:
            return replace(options, n_neighbors=min(max(n_rows // 10, 2), _MAX_SKLEARN_NEIGHBORS))
        return options


@use_gpu_of_arguments
def spectral_embedding(
    adjacency: Any,
    *,
    n_components: int = 8,
    norm_laplacian: bool = True,
    drop_first: bool = True,
    **options: Any,
) -> Floats:
    """Embed a graph by Laplacian eigenmaps [1]_, as scikit-learn's function of this name does.

    Parameters
    ----------
    adjacency : array, sparse matrix, NetworkX or igraph graph of shape (n, n)
        The edge weights. Self-loops are ignored, and the two directions of an edge are averaged.
    n_components : int, default=8
        The number of coordinates.
    norm_laplacian : bool, default=True
        Whether to solve L x = λ D x, or else L x = λ x.
    drop_first : bool, default=True
        Whether to omit the constant vector.
    **options : dict
        The parameters `eigen_solver`, `eigen_tol`, `random_state`, `device` and `n_jobs` of
        `SpectralClustering`.

    Returns
    -------
    embedding : float array of shape (n, n_components)
        The coordinates of the nodes.

    References
    ----------
    .. [1] M. Belkin and P. Niyogi, "Laplacian eigenmaps for dimensionality reduction and data
       representation", Neural Computation 15(6), 2003.

    Examples
    --------
    >>> from eigencut import spectral_embedding
    >>> W = [[0, 5, 0, 0], [5, 0, 1, 0], [0, 1, 0, 5], [0, 0, 5, 0]]
    >>> spectral_embedding(W, n_components=2).shape
    (4, 2)
    """
    check_count("n_components", n_components)
    laplacian = "random_walk" if norm_laplacian else "unnormalized"
    validated = Options(affinity="precomputed", laplacian=laplacian, **options)
    n_vectors = n_components + bool(drop_first)
    with use_threads(validated.n_jobs):
        matrix = validate_matrix(adjacency)
        spectrum = functions.build_matrix_spectrum(matrix, validated)
        _, vectors, axes = _solve_eigenmap(spectrum, n_vectors)
        embedding = vectors @ axes if drop_first else vectors
        return to_device(get_device(matrix), embedding.astype(spectrum.choose_dtype(matrix.dtype)))


@dataclass(frozen=True, eq=False)
class _EmbeddingResult:
    spectrum: Spectrum
    report: Report
    eigenvalues: Floats
    axes: Floats  # (n_components + 1, n_components) from eigenvectors to coordinates
    embedding: Floats


def _embed_spectrum(spectrum: Spectrum, n_components: int) -> _EmbeddingResult:
    values, vectors, axes = _solve_eigenmap(spectrum, n_components + 1)
    report = describe_graph(spectrum, len(spectrum.hierarchy.find_components()))
    return _EmbeddingResult(spectrum, report, values[1:], axes, _project_vectors(vectors, axes))


def _solve_eigenmap(spectrum: Spectrum, n_vectors: int) -> tuple[Floats, Floats, Floats]:
    """Return eigenvalues, the vectors on the rows, and the matrix that drops the constant.

    That matrix also makes the largest entry of each column positive.
    """
    functions.check_enough_nodes(n_vectors, spectrum)
    if separated := separate_components(spectrum, n_vectors):
        spectrum.set_eigenpairs(separated)
    values = spectrum.get_eigenvalues(n_vectors - 1)
    vectors = spectrum.compute_row_embedding(n_vectors)
    sample = _embed_landmarks(spectrum, n_vectors) if is_dask(vectors) else vectors
    basis = np.eye(n_vectors)[:, 1:] if separated else compute_nontrivial_basis(values, sample)
    axes = to_device_like(sample, basis)
    columns = sample @ axes
    return values, vectors, axes * (2.0 * (columns.max(axis=0) >= -columns.min(axis=0)) - 1)


def _project_vectors(vectors: Any, axes: Floats) -> Any:
    if not is_dask_frame(vectors):
        return vectors @ axes
    from eigencut.streaming.frame_source import multiply_columns

    return multiply_columns(vectors, axes)


def _embed_landmarks(spectrum: Spectrum, n_vectors: int) -> Floats:
    """Return the vectors at the landmarks, as a sample of rows that are not in memory."""
    if not isinstance(spectrum.reduction, LandmarkReduction):
        return spectrum.get_node_embedding(n_vectors)
    landmarks = ArraySource.from_array(spectrum.reduction.interpolator.get_landmarks())
    return spectrum.embed_rows(landmarks, n_vectors)


@dataclass(frozen=True)
class _MatrixFunction(GraphBuilder):
    """The graph whose affinity matrix a user's function computes from all of X."""

    function: Callable[[Array], Array]

    def build_graph(self, X: Array, sample_weight: Floats | None, config: BuildConfig) -> Reduction:
        indexed_points = index_points(X, sample_weight, config, merge_copies=False)
        affinity = validate_matrix(self.function(to_host(X)))
        if affinity.shape != (X.shape[0],) * 2:
            raise ValueError(
                f"The affinity function must return a square matrix for the {X.shape[0]} rows, "
                f"got shape {affinity.shape}."
            )
        rows = (
            indexed_points.index.order
            if indexed_points.points.rows is None
            else indexed_points.points.rows[indexed_points.index.order]
        )
        rows = to_device_like(affinity, to_host(rows))
        graph, unit = convert_affinity_to_graph(affinity[rows][:, rows])
        summary = GraphSummary(graph=f"from {getattr(self.function, '__name__', 'a function')}")
        is_dense = isinstance(affinity, np.ndarray)
        return indexed_points.build_reduction(
            graph.to_device(indexed_points.points.device), summary, unit=unit, is_dense=is_dense
        )
