"""The clustering estimator. It validates arguments, calls the pipeline and exposes the result."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property, partial
from numbers import Integral
from typing import Any, Self

from sklearn.base import ClusterMixin
from sklearn.utils.validation import check_is_fitted

from eigencut.estimators.base import SpectralEstimator
from eigencut.input.adapters import is_dask
from eigencut.kernels.backend import Floats, Ints
from eigencut.pipeline import membership, relabel
from eigencut.pipeline.assigners import KMeansLabels
from eigencut.pipeline.constraints.fit import make_constrained_solver
from eigencut.pipeline.fit import partition_spectrum
from eigencut.pipeline.hierarchy import ClusterHierarchy, build_cluster_hierarchy
from eigencut.pipeline.options import ClusterCount, Options
from eigencut.pipeline.result import FitResult
from eigencut.utils.progress import StageTimer


class SpectralClustering(ClusterMixin, SpectralEstimator):
    """Cluster the rows of a matrix, or the nodes of a graph, by minimizing a graph cut.

    The parameters of scikit-learn's class of this name keep their meaning; the defaults differ.
    With the defaults, time and memory are about linear in the number of rows. A Dask collection, or
    a large array on disk, is clustered from a sample and never loaded whole.

    Parameters
    ----------
    n_clusters : int, sequence of int or "auto", default="auto"
        The number of clusters, or the numbers to select from.
    method : {"auto", "sparse", "dense", "coreset", "nystrom", "anchor"}, default="auto"
        The representation of the graph. "dense" solves the full n x n eigenproblem; "nystrom" and
        "anchor" approximate the graph from landmarks; "coreset" is the default graph of a sample.
    n_landmarks : int, optional
        The number of landmarks of "nystrom", "anchor" and "coreset".
    affinity : str, callable or graph builder, default="auto"
        The graph. "auto" is a locally scaled neighbor graph [3]_, or "rbf" if `gamma` is given.
        Also "nearest_neighbors", "precomputed", "precomputed_nearest_neighbors", any kernel of
        `sklearn.metrics.pairwise_kernels`, a function of two rows, or a builder such as `KnnGraph`.
    n_neighbors : int, optional
        The number of neighbors. It includes the point itself only under scikit-learn's affinities.
    gamma : float, optional
        The kernel coefficient. For "rbf" the default is estimated from the data.
    degree : float, default=3
        The degree of the polynomial kernel.
    coef0 : float, default=1
        The constant term of the polynomial and sigmoid kernels.
    kernel_params : dict, optional
        Keyword arguments of a callable kernel.
    metric : str or callable, default="euclidean"
        Also "cosine", "precomputed" (dense or sparse distances), or any of scikit-learn's metrics.
        A kernel is computed from the columns of X; only "rbf" follows "cosine".
    neighbor_search : str, default="auto"
        The nearest-neighbor algorithm: "exact", "tree", "cells", "faiss", "faiss-flat",
        "faiss-ivf" or "faiss-hnsw".
    laplacian : {"symmetric", "random_walk", "unnormalized"}, default="symmetric"
        The normalization of the graph Laplacian.
    eigen_solver : {None, "lobpcg", "lanczos", "dense"}, default=None
        The eigensolver; None selects one. "amg" means "lobpcg", and "arpack" means None.
    eigen_tol : float or "auto", default="auto"
        The largest residual of an eigenpair, relative to the eigengap after the last pair.
    n_components : int, optional
        The number of eigenvectors; by default, the number of clusters.
    assign_labels : str or KMeansLabels, default="cut"
        How labels are assigned. "cut" takes initial partitions from eigenvectors and refines them
        by a normalized cut objective [1]_. "njw" is k-means on unit rows [2]_. "kmeans",
        "discretize" and "cluster_qr" are as in scikit-learn.
    n_init : int, default=10
        The number of k-means restarts under "njw" and "kmeans".
    min_cluster_size : int, optional
        The size below which a group counts as outliers. By default the least that can be told from
        chance, which is 3 to 5 rows.
    label_outliers : bool, default=False
        Whether outliers get the label -1 rather than that of the nearest cluster, in `labels_` and
        in `predict`. They are the rows with an outlier score of 1 or more.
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
    labels_ : int32 array of shape (n_samples,)
        Cluster 0 is the largest. A CuPy array if X was on a GPU, and a lazy Dask array or Series
        if X was a Dask array or DataFrame.
    n_clusters_ : int
        The number of clusters.
    n_neighbors_ : int or None
        The value of `n_neighbors` that was used, or None if the graph has no such number.
    gamma_ : float or None
        The value of `gamma` that was used, or None if the graph has no such coefficient.
    report_ : Report
        The resolved options, the convergence and the time of each stage.
    affinity_matrix_ : sparse or dense array of shape (n_samples, n_samples)
        The edge weights. This and the following attributes are computed on first access.
    embedding_ : float array of shape (n_samples, n_components)
        The converged eigenvectors, starting with the trivial one.
    eigenvalues_ : array of shape (n_components + 1,)
        The smallest eigenvalues of the Laplacian.
    probabilities_ : array of shape (n_samples,)
        The strength of membership: 1 at the core of a cluster, 0 for an outlier.
    outlier_scores_ : float64 array of shape (n_samples,)
        Higher is more anomalous: about 0 for a typical row, and 1 or more for an outlier.
    hierarchy_ : ClusterHierarchy
        Nested clusterings at any number of clusters, and the levels that the data supports.
    exemplars_ : list of arrays
        For each cluster, the row indices of up to five typical members. If X was a Dask DataFrame,
        those rows as a pandas DataFrame.

    References
    ----------
    .. [1] J. Shi and J. Malik, "Normalized cuts and image segmentation", IEEE TPAMI 22(8), 2000.
    .. [2] A. Ng, M. Jordan and Y. Weiss, "On spectral clustering: analysis and an algorithm",
       NeurIPS 2001.
    .. [3] L. Zelnik-Manor and P. Perona, "Self-tuning spectral clustering", NeurIPS 2004.

    Examples
    --------
    >>> from eigencut import SpectralClustering
    >>> from sklearn.datasets import make_moons
    >>> X, _ = make_moons((300, 200), noise=0.05, shuffle=False, random_state=0)
    >>> SpectralClustering(n_clusters=2).fit_predict(X)[[0, 299, 300, 499]].tolist()
    [0, 0, 1, 1]
    """

    def __init__(
        self,
        n_clusters: ClusterCount = "auto",
        *,
        method: str = "auto",
        n_landmarks: int | None = None,
        affinity: Any = "auto",
        n_neighbors: int | None = None,
        gamma: float | None = None,
        degree: float = 3,
        coef0: float = 1,
        kernel_params: Mapping[str, Any] | None = None,
        metric: Any = "euclidean",
        neighbor_search: str = "auto",
        laplacian: str = "symmetric",
        eigen_solver: str | None = None,
        eigen_tol: float | str = "auto",
        n_components: int | None = None,
        assign_labels: str | KMeansLabels = "cut",
        n_init: int = 10,
        min_cluster_size: int | None = None,
        label_outliers: bool = False,
        device: str = "auto",
        random_state: Any = 0,
        n_jobs: int | None = None,
        verbose: bool | int = False,
    ) -> None:
        self.n_clusters = n_clusters
        self.method = method
        self.n_landmarks = n_landmarks
        self.affinity = affinity
        self.n_neighbors = n_neighbors
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.kernel_params = kernel_params
        self.metric = metric
        self.neighbor_search = neighbor_search
        self.laplacian = laplacian
        self.eigen_solver = eigen_solver
        self.eigen_tol = eigen_tol
        self.n_components = n_components
        self.assign_labels = assign_labels
        self.n_init = n_init
        self.min_cluster_size = min_cluster_size
        self.label_outliers = label_outliers
        self.device = device
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        known_labels: Any = None,
        must_link: Any = None,
        cannot_link: Any = None,
    ) -> Self:
        """Cluster the rows of `X`.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows, in any supported container. With a precomputed `affinity` or `metric`, an
            (n_samples, n_samples) matrix or a graph object. It is never modified.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,) or float, optional
            Non-negative weights. A weight of 2 counts a row twice.
        known_labels : array-like of int of shape (n_samples,), optional
            The class of each row, or -1 if it is unknown. Each class becomes one cluster, and other
            clusters can still be found. Clusters are numbered by size, not by class.
        must_link : array-like of int of shape (n_pairs, 2), optional
            The indices of rows that must share a cluster.
        cannot_link : array-like of int of shape (n_pairs, 2), optional
            The indices of rows that must be in different clusters.

        Returns
        -------
        self : SpectralClustering
            The fitted estimator.

        Raises
        ------
        ValueError
            If the constraints contradict each other or separate identical rows, or if no
            assignment to `n_clusters` clusters is found that satisfies them.
        """
        options = Options(**self.get_params(deep=False))
        constraints = known_labels, must_link, cannot_link
        if is_dask(X) and hasattr(X, "columns") and any(each is not None for each in constraints):
            raise ValueError(
                "Constraints name rows by position, but a Dask DataFrame has no fixed row order. "
                "Save it, and pass a Dask array such as X.to_dask_array(lengths=True)."
            )
        with self._enter_run_context(X) as timer:
            fit, input_format = self._run_pipeline(
                X,
                sample_weight,
                options,
                partial(make_constrained_solver, *constraints),
            )
        self._store_input_format(X, input_format)
        self._store_fit(fit, timer)
        return self

    def fit_transform(
        self, X: Any, y: Any = None, sample_weight: Any = None, **constraints: Any
    ) -> Floats:
        """Cluster the rows of `X`, and return `embedding_`.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows, in any supported container. With a precomputed `affinity` or `metric`, an
            (n_samples, n_samples) matrix or a graph object. It is never modified.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,) or float, optional
            Non-negative weights. A weight of 2 counts a row twice.
        **constraints : dict
            The `known_labels`, `must_link` and `cannot_link` of `fit`.

        Returns
        -------
        embedding : float array of shape (n_samples, n_components)
            The eigenvectors, starting with the trivial one.
        """
        return self.fit(X, sample_weight=sample_weight, **constraints).embedding_

    def predict(self, X: Any) -> Ints:
        """Label new rows by a weighted vote of their nearest fitted rows or landmarks.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_new, n_features)
            The new rows. With a precomputed `affinity` or `metric` the shape is
            (n_new, n_samples), as in scikit-learn.

        Returns
        -------
        labels : int32 array of shape (n_new,)
            The cluster of each row, or -1 for an outlier if `label_outliers` is set. Lazy if `X` is
            a Dask collection.
        """
        check_is_fitted(self)
        return self._apply_to_new_rows(self._fit.predict, X)

    def predict_proba(self, X: Any) -> Floats:
        """Compute the fraction of each new row's vote that each cluster gets.

        The fractions rank rows by how close they are to a boundary. They are not calibrated, and
        an outlier has them too: see `score_samples`.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_new, n_features)
            The new rows, as in `predict`.

        Returns
        -------
        fractions : float64 array of shape (n_new, n_clusters_)
            Each row sums to 1, and is largest at the nearest cluster. Lazy if `X` is a Dask
            collection.
        """
        check_is_fitted(self)
        return self._apply_to_new_rows(self._fit.predict_proba, X)

    def score_samples(self, X: Any) -> Floats:
        """Compute the negated outlier score of new rows, so that higher is more normal.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_new, n_features)
            The new rows, as in `predict`.

        Returns
        -------
        scores : float64 array of shape (n_new,)
            About 0 for a typical row, and -1 or less for an outlier. Lazy if `X` is a Dask
            collection.
        """
        check_is_fitted(self)
        return self._apply_to_new_rows(lambda rows: -self._fit.score_new_rows(rows), X)

    def transform(self, X: Any) -> Floats:
        """Extend `embedding_` to new rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_new, n_features)
            The new rows. With a precomputed `affinity` or `metric` the shape is
            (n_new, n_samples), as in scikit-learn.

        Returns
        -------
        embedding : float array of shape (n_new, n_components)
            The interpolated eigenvectors. Lazy if `X` is a Dask collection.
        """
        check_is_fitted(self)
        spectrum, n_vectors = self._fit.spectrum, self._fit.n_vectors
        return self._apply_to_new_rows(lambda rows: spectrum.embed_rows(rows, n_vectors), X)

    def recut(self, n_clusters: ClusterCount) -> Self:
        """Partition the fitted graph into another number of clusters.

        The result need not nest with `labels_`, and ignores the constraints of the fit. The cuts of
        `hierarchy_` are nested.

        Parameters
        ----------
        n_clusters : int, sequence of int or "auto"
            The number of clusters, or the numbers to select from.

        Returns
        -------
        model : SpectralClustering
            A new fitted estimator that shares the graph with this one.
        """
        other = self._derive_estimator(
            lambda fit: partition_spectrum(fit.spectrum, n_clusters), n_clusters
        )
        other.n_clusters = n_clusters
        return other

    def split(self, cluster: int, n_clusters: ClusterCount = 2) -> Self:
        """Divide one cluster.

        The other clusters keep their rows and labels, and the largest subcluster keeps `cluster`.

        Parameters
        ----------
        cluster : int
            The label of the cluster to divide.
        n_clusters : int, sequence of int or "auto", default=2
            The number of subclusters.

        Returns
        -------
        model : SpectralClustering
            A new fitted estimator that shares the graph with this one.
        """
        check_is_fitted(self)
        if not (isinstance(cluster, Integral) and 0 <= cluster < self.n_clusters_):
            raise ValueError(f"cluster must be from 0 to {self.n_clusters_ - 1}, got {cluster!r}.")
        return self._derive_estimator(
            lambda fit: relabel.split_cluster(fit, int(cluster), n_clusters),
            n_clusters,
        )

    def split_components(self, n_clusters: ClusterCount = "auto") -> Self:
        """Cluster each connected component separately.

        Parameters
        ----------
        n_clusters : int, sequence of int or "auto", default="auto"
            The number of clusters in each component. A component with fewer nodes is one cluster.

        Returns
        -------
        model : SpectralClustering
            A new fitted estimator that shares the graph with this one.
        """
        return self._derive_estimator(
            lambda fit: relabel.split_components(fit, n_clusters),
            n_clusters,
        )

    @cached_property
    def labels_(self) -> Ints:
        """The (n_samples,) clusters. A fit sets them; a pickle omits lazy ones."""
        check_is_fitted(self)
        return self._convert_output(self._fit.label_fitted_rows())

    @cached_property
    def embedding_(self) -> Floats:
        """The (n_samples, n_components) converged eigenvectors, from the trivial one."""
        check_is_fitted(self)
        with self._enter_run_context():
            return self._convert_output(
                self._fit.spectrum.compute_row_embedding(self._fit.n_vectors)
            )

    @cached_property
    def eigenvalues_(self) -> Floats:
        """The Laplacian's eigenvalues for `embedding_`, ascending, and one more for the gap."""
        check_is_fitted(self)
        with self._enter_run_context():
            return self._fit.spectrum.get_eigenvalues(self._fit.n_vectors)

    @cached_property
    def probabilities_(self) -> Floats:
        """The (n_samples,) strength of membership: 1 at a cluster's core, 0 for an outlier."""
        check_is_fitted(self)
        with self._enter_run_context():
            return self._convert_output(membership.compute_probabilities(self._fit))

    @cached_property
    def outlier_scores_(self) -> Floats:
        """The (n_samples,) outlier scores: 0 for a typical row, and 1 or more for an outlier."""
        check_is_fitted(self)
        with self._enter_run_context():
            return self._convert_output(self._fit.score_fitted_rows())

    @cached_property
    def hierarchy_(self) -> ClusterHierarchy:
        """Nested clusterings from coarse to fine, one of which is `labels_`."""
        check_is_fitted(self)
        with self._enter_run_context():
            hierarchy = build_cluster_hierarchy(self._fit)
            return replace(hierarchy, leaf_labels=self._convert_output(hierarchy.leaf_labels))

    @cached_property
    def exemplars_(self) -> list[Ints]:
        """For each cluster, the row indices of up to five typical members, the best first."""
        check_is_fitted(self)
        with self._enter_run_context():
            exemplars, source = membership.find_exemplars(self._fit), self._input_format.lazy_source
            is_loaded = self._fit.has_labels_in_memory  # Indices then refer to the loaded rows.
            return source.select_rows(exemplars) if source and is_loaded else exemplars

    @property
    def _n_features_out(self) -> int:
        return min(self._fit.n_vectors, self._fit.spectrum.graph.n_nodes)

    def _derive_estimator(
        self, change: Callable[[FitResult], FitResult], n_clusters: ClusterCount
    ) -> Self:
        check_is_fitted(self)
        Options(n_clusters=n_clusters)
        with self._enter_run_context() as timer:
            fit = change(self._fit)
        other = copy.copy(self)
        other._store_fit(fit, timer)
        other.n_clusters = other.n_clusters_
        return other

    def _store_fit(self, fit: FitResult, timer: StageTimer) -> None:
        self._store_spectrum(fit.spectrum, fit.report, timer)
        self._fit = fit
        self.labels_ = self._convert_output(fit.labels)
        self.n_clusters_ = fit.report.n_clusters


def get_in_memory_fit(model: SpectralClustering, purpose: str) -> FitResult:
    """Return the result of a fitted `model`, for a `purpose` that needs all labels in memory."""
    check_is_fitted(model)
    model._fit.check_labels_in_memory(purpose)
    return model._fit


def spectral_clustering(
    affinity: Any, *, n_clusters: ClusterCount = "auto", **options: Any
) -> Ints:
    """Label the nodes of a graph, as scikit-learn's function of this name does.

    Parameters
    ----------
    affinity : array, sparse matrix, NetworkX or igraph graph of shape (n, n)
        The edge weights. Self-loops are ignored, and the two directions of an edge are averaged.
    n_clusters : int, sequence of int or "auto", default="auto"
        The number of clusters, or the numbers to select from.
    **options : dict
        Other parameters of `SpectralClustering`.

    Returns
    -------
    labels : int32 array of shape (n,)
        The cluster of each node.

    Examples
    --------
    >>> from eigencut import spectral_clustering
    >>> W = [[0, 5, 0, 0], [5, 0, 1, 0], [0, 1, 0, 5], [0, 0, 5, 0]]
    >>> labels = spectral_clustering(W, n_clusters=2).tolist()
    >>> labels[0] == labels[1] != labels[2] == labels[3]
    True
    """
    return SpectralClustering(n_clusters, affinity="precomputed", **options).fit(affinity).labels_
