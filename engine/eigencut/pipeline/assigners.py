"""The label assigners behind `assign_labels`: from a graph and its spectrum to node labels."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from eigencut.affinity.reduction import Reduction
from eigencut.eigen import Eigenpairs, scale_vectors
from eigencut.graph.graph import Graph
from eigencut.kernels.backend import Floats, to_device_like, to_host
from eigencut.partition.classic import assign_labels
from eigencut.partition.cluster_model import ClusterModel
from eigencut.partition.initial import InitialPartitioner
from eigencut.partition.multilevel import Partition, find_undersized_nodes, partition_multilevel
from eigencut.partition.tree.cluster_tree import ClusterTree
from eigencut.partition.tree.counts import score_cluster_count
from eigencut.utils.pickling import PickledByTag
from eigencut.utils.progress import time_stage
from eigencut.utils.validation import check_choice


@dataclass(frozen=True, eq=False, kw_only=True)
class LabelingProblem:
    """The input of a label assigner."""

    reduction: Reduction
    graph: Graph  # that of `reduction`, with the node masses of `laplacian`
    get_cluster_tree: Callable[[], ClusterTree]
    get_cluster_model: Callable[[], ClusterModel | None]
    partitioner: InitialPartitioner
    get_eigenpairs: Callable[[int], Eigenpairs]
    laplacian: str
    n_clusters: int
    n_vectors: int
    n_init: int
    seed: int

    def cluster_vectors(self, method: str, vectors: Floats, weights: Floats) -> Partition:
        """Label the rows of `vectors` by one of the classic methods."""
        rng = np.random.default_rng(self.seed)
        labels = assign_labels(
            method, vectors, self.n_clusters, rng=rng, weights=weights, n_init=self.n_init
        )
        return Partition(labels, None)


@dataclass(frozen=True, eq=False)
class Assignment:
    partition: Partition
    description: str  # for `Report.labelling`
    eigenpairs: Eigenpairs | None = None  # None unless the labels use converged eigenvectors
    separation: float | None = None  # for `Report.separation`


class LabelAssigner(PickledByTag, ABC):
    """A frozen choice of how to label a graph. It holds options and no data."""

    @abstractmethod
    def _assign_labels(self, problem: LabelingProblem) -> Assignment: ...


def run_assigner(assigner: str | LabelAssigner, problem: LabelingProblem) -> Assignment:
    """Solve `problem` with the assigner that a value of `assign_labels` denotes."""
    if isinstance(assigner, str):
        assigner = _CutLabels() if assigner == "cut" else _ClassicLabels(assigner)
    return assigner._assign_labels(problem)


class _CutLabels(LabelAssigner):
    def _assign_labels(self, problem: LabelingProblem) -> Assignment:
        with time_stage("labels"):
            tree, n_clusters = problem.get_cluster_tree(), problem.n_clusters
            n_groups = tree.is_group.sum()
            is_settled = n_clusters < n_groups or n_clusters == n_groups == tree.is_cluster.sum()
            model = None if is_settled or n_clusters == 1 else problem.get_cluster_model()
            if model and (labels := model.label_nodes(n_clusters)) is not None:
                is_undersized = find_undersized_nodes(tree, tree.is_group, n_clusters)
                score = model.score_counts().get(n_clusters, score_cluster_count(tree, n_clusters))
                description = f"cut, refined by {model.name}"
                return Assignment(Partition(labels, is_undersized), description, separation=score)
            partition = partition_multilevel(tree, n_clusters, problem.partitioner)
            separation = score_cluster_count(tree, n_clusters) if n_clusters > 1 else None
        return Assignment(partition, "cut", separation=separation)


@dataclass(frozen=True)
class _ClassicLabels(LabelAssigner):
    method: str

    def _assign_labels(self, problem: LabelingProblem) -> Assignment:
        pairs = problem.get_eigenpairs(problem.n_vectors)
        with time_stage("labels"):
            vectors = pairs.vectors[:, : problem.n_vectors]
            partition = problem.cluster_vectors(self.method, vectors, problem.reduction.sizes)
        return Assignment(partition, self.method, pairs)


@dataclass(frozen=True, kw_only=True)
class KMeansLabels(LabelAssigner):
    """Run k-means on the converged eigenvectors of the estimator's `laplacian`.

    Pass an instance as `assign_labels` of `SpectralClustering`.

    Parameters
    ----------
    unit_rows : bool, default=True
        Whether each row of the embedding is normalized to unit length first.
    first : {"keep", "drop", "project"}, default="keep"
        The treatment of the trivial eigenvector. For k clusters, "keep" takes vectors 1 to k,
        "drop" takes 2 to k + 1, and "project" takes the k - 1 vectors 2 to k, which are orthogonal
        to it. The estimator's `n_components` replaces k.
    degree_weighted : bool, default=False
        Whether k-means weights each row by its degree. With `laplacian="random_walk"` and
        `unit_rows=False` its objective is then a relaxation of the normalized cut [1]_.

    References
    ----------
    .. [1] F. Bach and M. Jordan, "Learning spectral clustering", NeurIPS 2003.

    Examples
    --------
    >>> from eigencut import KMeansLabels, SpectralClustering
    >>> X = [[0.0], [0.1], [0.2], [0.3], [9.0], [9.1], [9.2]]
    >>> SpectralClustering(2, assign_labels=KMeansLabels()).fit_predict(X).tolist()
    [0, 0, 0, 0, 1, 1, 1]
    """

    unit_rows: bool = True
    first: str = "keep"
    degree_weighted: bool = False

    def __post_init__(self) -> None:
        check_choice("unit_rows", self.unit_rows, (True, False))
        check_choice("first", self.first, ("keep", "drop", "project"))
        check_choice("degree_weighted", self.degree_weighted, (True, False))

    def _assign_labels(self, problem: LabelingProblem) -> Assignment:
        reduction, n_vectors = problem.reduction, problem.n_vectors + (self.first == "drop")
        pairs = problem.get_eigenpairs(n_vectors)
        with time_stage("labels"):
            vectors = pairs.vectors[:, :n_vectors]
            if self.first != "keep" and vectors.shape[1] > 1:
                basis = compute_nontrivial_basis(pairs.values, vectors)
                vectors = vectors @ to_device_like(vectors, basis)
            partition = problem.cluster_vectors(
                "njw" if self.unit_rows else "kmeans",
                scale_vectors(vectors, problem.graph.mass, problem.laplacian, reduction.counts),
                reduction.graph.mass + 1e-30 if self.degree_weighted else reduction.sizes,
            )
        return Assignment(partition, repr(self), pairs)


def compute_nontrivial_basis(values: Floats, vectors: Floats) -> Floats:
    """Return the host matrix that maps m solutions of L x = λ · mass · x to m - 1 solutions.

    The results are mass-orthogonal to the constant vector. In a disconnected graph the first
    vectors are component indicators, and dropping the first of those would lose a component.
    """
    n_vectors = vectors.shape[1]
    n_null = int((values[:n_vectors] == 0).sum())
    reflection = np.eye(n_vectors)
    if n_null > 1:
        constant = 1 / to_host(vectors[:, :n_null].max(axis=0))  # in the basis of the indicators
        normal = constant / np.linalg.norm(constant) + reflection[0, :n_null]
        reflection[:n_null, :n_null] -= 2 * np.outer(normal, normal) / (normal @ normal)
    return reflection[:, 1:]
