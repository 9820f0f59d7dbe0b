"""Read a full matrix of similarities as distances, on which to choose k.

Under 1 / (1 + d) or a cosine, most of a row's weight lies in other clusters, so no cut is cheap.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from eigencut.affinity.default import DefaultGraph
from eigencut.affinity.reduction import BuildConfig, Reduction
from eigencut.graph.graph import Graph
from eigencut.kernels.arithmetic import ceil_div
from eigencut.kernels.backend import Array, Floats, to_host

_MIN_DENSITY = 0.5  # With a smaller fraction of all pairs, the user has chosen the neighbors.
_MIN_LEVELS = 10  # Fewer distinct weights, as of a plain or a directed graph, rank no neighbors.
_N_SAMPLED_ROWS = 20
_MIN_SIMILARITY = 1e-30  # replaces a missing edge
_MAX_SELF_SIMILARITY = 8.0  # A far larger diagonal would make all distances nearly equal.


def make_similarity_selection_builder(
    affinity: Array, graph: Graph, sizes: Floats, unit: float
) -> Callable[[BuildConfig], Reduction | None] | None:
    """Return a builder of the default graph of the nodes, if most pairs have a similarity.

    `graph` holds the entries of `affinity` over `unit`, without the diagonal.
    """
    if 2 * graph.n_edges <= _MIN_DENSITY * graph.n_nodes * (graph.n_nodes - 1):
        return None
    self_similarity = float(affinity.diagonal().min()) / unit  # 0 if unknown
    return partial(build_graph_from_similarities, graph, sizes, self_similarity)


def build_graph_from_similarities(
    graph: Graph, sizes: Floats, self_similarity: float, config: BuildConfig
) -> Reduction | None:
    matrix = graph.to_matrix().toarray()
    relative_sizes = to_host(sizes / sizes.mean()).astype(np.float32).clip(_MIN_SIMILARITY)
    matrix /= relative_sizes  # Sample weights are part of the edges.
    matrix /= relative_sizes[:, None]
    matrix /= max(min(self_similarity, _MAX_SELF_SIMILARITY), matrix.max())
    has_zeros = np.count_nonzero(matrix) < len(matrix) * (len(matrix) - 1)
    if (
        has_zeros
        and len(np.unique(matrix[:: ceil_div(len(matrix), _N_SAMPLED_ROWS)].round(5))) < _MIN_LEVELS
    ):
        return None
    # This inverts a Gaussian kernel, and a cosine at small angles. Others keep their order.
    distances = np.sqrt(-np.log(matrix.clip(_MIN_SIMILARITY, out=matrix), out=matrix), out=matrix)
    np.fill_diagonal(distances, 0)
    config = replace(config, metric="precomputed", search="auto", n_clusters=None)
    return DefaultGraph().build_graph(graph.device.put(distances), sizes, config)
