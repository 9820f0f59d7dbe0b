"""The builder of the complete graph."""

from dataclasses import dataclass

import numpy as np

from eigencut.affinity.edges import NEIGHBORHOOD_SIZE, Edges
from eigencut.affinity.indexed_points import IndexedPoints, MatrixDistances, index_points
from eigencut.affinity.reduction import BuildConfig, Reduction
from eigencut.affinity.weights import Weighting
from eigencut.input.points import EUCLIDEAN_METRICS
from eigencut.kernels.backend import Array, Floats, get_device, get_namespace, to_device_like
from eigencut.utils.memory import require_memory
from eigencut.utils.progress import time_stage

_BYTES_PER_PAIR = 56  # at the peak, while the table of weights becomes a graph


@dataclass(frozen=True, repr=False)
class FullGraph(Weighting):
    """Join every pair of points. Time and memory are quadratic in the number of points.

    Parameters
    ----------
    weights : str or callable, default="local"
        The weight of an edge of length d between points i and j, as in `KnnGraph`. The
        neighborhood of a point is its 10 nearest neighbors, at any distance.
    sigma : float or str, default="median"
        The bandwidth σ in the unit of the distances, or the "mean", the "median" or a percentile
        such as "90%" of the edge lengths.
    gamma : float, default=1.0
        The factor of "exp_cosine".
    min_weight : float, optional
        Edges of lower weight are dropped.
    max_length : float, optional
        Edges longer than this multiple of the local scale σ_i are dropped.
    merge_copies : bool, default=False
        Whether duplicate rows become one weighted node. If not, they are each other's neighbors.

    Examples
    --------
    >>> from eigencut import FullGraph, SpectralClustering
    >>> X = [[0.0], [0.1], [0.2], [5.0], [5.1], [5.2], [5.3]]
    >>> SpectralClustering(2, affinity=FullGraph(weights="gaussian")).fit_predict(X).tolist()
    [1, 1, 1, 0, 0, 0, 0]
    """

    def build_graph(self, X: Array, sample_weight: Floats | None, config: BuildConfig) -> Reduction:
        description = f"A full graph of {X.shape[0]:,} rows"
        remedy = 'Use KnnGraph or RadiusGraph, or affinity="rbf", which is approximated at scale.'
        require_memory(get_device(X), _BYTES_PER_PAIR * X.shape[0] ** 2, description, remedy)
        indexed_points = index_points(X, sample_weight, config, merge_copies=self.merge_copies)
        neighborhoods = indexed_points.find_neighbors(NEIGHBORHOOD_SIZE)
        with time_stage("graph"):
            nodes = get_namespace(indexed_points.sizes).arange(len(indexed_points), dtype=np.int32)
            edges = Edges(
                indexed_points,
                neighborhoods,
                nodes[:, None],
                nodes[None, :],
                _compute_all_lengths(indexed_points),
            )
            return self._build_reduction(edges, edges.build_symmetric_graph, is_directed=False)


def _compute_all_lengths(indexed_points: IndexedPoints) -> Floats:
    xp = get_namespace(indexed_points.sizes)
    if indexed_points.node_distances is None:
        raise ValueError("FullGraph needs all distances, but X is sparse. Use KnnGraph.")
    if (
        indexed_points.index.frame.metric in EUCLIDEAN_METRICS
        and not indexed_points.points.is_sparse
    ):
        points = indexed_points.index.take(slice(None)).astype(np.float64)
        products = points @ points.T
        norms = products.diagonal()
        lengths = xp.sqrt(xp.maximum(norms[:, None] + norms - 2 * products, 0))
    elif isinstance(indexed_points.node_distances, MatrixDistances):
        lengths = indexed_points.node_distances.matrix.clip(0)  # It keeps infinite distances.
    else:
        nodes = np.arange(len(indexed_points))
        lengths = to_device_like(
            indexed_points.sizes, indexed_points.node_distances.compute_distances(nodes, nodes)
        )
    lengths = lengths.astype(np.float32)
    xp.fill_diagonal(lengths, np.inf)
    return lengths
