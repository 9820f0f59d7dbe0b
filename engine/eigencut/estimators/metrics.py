"""Cut scores of any partition of a graph."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from eigencut.affinity.precomputed import convert_affinity_to_graph
from eigencut.input.adapters import unwrap_container
from eigencut.input.gpu_selection import use_gpu_of_arguments
from eigencut.input.validation import check_square, validate_matrix
from eigencut.kernels.backend import Floats, get_gpu, get_namespace, is_on_gpu, to_host
from eigencut.kernels.boundary import compute_cut_weights
from eigencut.kernels.groups import Groups
from eigencut.kernels.threads import use_threads
from eigencut.utils.blocks import to_device
from eigencut.utils.pickling import PickledByTag


@dataclass(frozen=True, eq=False)
class CutScores(PickledByTag):
    """The cut statistics of a partition. Lower scores are better.

    Each array holds one entry for each distinct label, in ascending order of labels.

    Parameters
    ----------
    leaving : array of shape (n_clusters,)
        The cut weight cut(A): the weight of the edges that leave each cluster.
    sizes : array of shape (n_clusters,)
        The number of nodes.
    volumes : array of shape (n_clusters,)
        The sum of the degrees, vol(A).
    """

    leaving: Floats
    sizes: Floats
    volumes: Floats

    @property
    def cut(self) -> float:
        """The weight of the edges between clusters, each counted once."""
        return float(self.leaving.sum() / 2)

    @property
    def ratio_cut(self) -> float:
        """The sum of cut(A) / |A|."""
        return float((self.leaving / self.sizes).sum())

    @property
    def normalized_cut(self) -> float:
        """The sum of cut(A) / vol(A)."""
        return float(self._divide_cut_weights(self.volumes).sum())

    @property
    def conductances(self) -> Floats:
        """For each cluster, cut(A) over the lesser of its volume and that of the rest."""
        return self._divide_cut_weights(np.minimum(self.volumes, self.volumes.sum() - self.volumes))

    @property
    def conductance(self) -> float:
        """The largest of `conductances`."""
        return float(self.conductances.max())

    def _divide_cut_weights(self, volumes: Floats) -> Floats:
        return self.leaving / np.where(volumes > 0, volumes, 1.0)  # A volume of 0 has no cut.

    def __repr__(self) -> str:
        names = ("cut", "ratio_cut", "normalized_cut", "conductance")
        return f"CutScores({', '.join(f'{name}={getattr(self, name):.4g}' for name in names)})"


@use_gpu_of_arguments
def cut_scores(affinity: Any, labels: Any) -> CutScores:
    """Compute the cut, ratio cut, normalized cut and conductance [1]_ of a partition.

    The time is linear in the number of edges.

    Parameters
    ----------
    affinity : array, sparse matrix, NetworkX or igraph graph of shape (n, n)
        The edge weights. Self-loops are ignored, and the two directions of an edge are averaged.
    labels : array of shape (n,)
        Numbers or strings. Each distinct value is a cluster, -1 included.

    Returns
    -------
    scores : CutScores
        The statistics of each cluster, and their totals.

    References
    ----------
    .. [1] U. von Luxburg, "A tutorial on spectral clustering", Stat. Comput. 17(4), 2007.

    Examples
    --------
    >>> from eigencut import cut_scores
    >>> cut_scores([[0, 5, 1], [5, 0, 3], [1, 3, 0]], ["a", "a", "b"])
    CutScores(cut=4, ratio_cut=6, normalized_cut=1.286, conductance=1)
    """
    with use_threads():
        matrix = validate_matrix(affinity)
        check_square(matrix, "affinity")
        graph, unit = convert_affinity_to_graph(matrix)
        labels = (
            get_gpu().put(unwrap_container(labels)) if is_on_gpu(labels) else np.asarray(labels)
        )
        if labels.shape != (graph.n_nodes,):
            raise ValueError(
                f"labels must hold one label for each of the {graph.n_nodes} nodes, got shape "
                f"{labels.shape}."
            )
        names, keys = get_namespace(labels).unique(labels, return_inverse=True)
        clusters = Groups.from_labels(to_device(graph.device, keys), len(names))
        cut_weights = clusters.sum(compute_cut_weights(*graph.rows, clusters.labels))
        volumes = clusters.sum(graph.degrees)
    return CutScores(to_host(cut_weights) * unit, to_host(clusters.counts), to_host(volumes) * unit)
