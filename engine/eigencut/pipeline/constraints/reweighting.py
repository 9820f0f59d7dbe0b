"""Reweight the edges of a graph by a metric that is learned from the known classes.

Kernel ridge regression gives each node a score for each class. An edge along which the scores
change faster than along the adjacent edges is likely to cross a class boundary, and is weakened.
The scores never label a node themselves, so classes still follow curved shapes.
"""

import numpy as np

from eigencut.affinity.indexed_points import IndexDistances, get_index_coordinates
from eigencut.affinity.reduction import Reduction
from eigencut.graph.graph import Graph
from eigencut.kernels.backend import Floats, Ints, fill_row_blocks, get_device, to_host
from eigencut.kernels.csr import sum_rows

_MAX_PRODUCTS = 5e10  # nodes times centers times columns: about a second on one core
_MAX_CENTERS, _MIN_CENTERS_PER_CLASS = 1500, 3
_GAMMA = 2.0  # The kernel is exp(-this) at the median distance between known nodes.
_RIDGE = 0.02
# A weight w becomes w^_WEIGHT_POWER · exp(-_SHARPNESS · change), where the change of the scores is
# 1 on average. The power leaves the effective number of neighbors about equal.
_WEIGHT_POWER, _SHARPNESS = 0.75, 0.7
_MAX_CHANGE = 15.0  # No weight underflows, so that the components stay connected.
_TINY = 1e-30


def reweight_edges(reduction: Reduction, nodes: Ints, classes: Ints, seed: int) -> Graph:
    """Return the reweighted graph, or `reduction.graph` if no metric can be learned.

    The known `nodes` and their `classes` are on the host.
    """
    graph, points = reduction.graph, _get_dense_points(reduction)
    if points is None:
        return graph
    n_classes = int(classes.max()) + 1
    n_affordable = int(_MAX_PRODUCTS / (len(points) * (points.shape[1] + n_classes)))
    kept = np.random.default_rng(seed).permutation(len(nodes))[: min(n_affordable, _MAX_CENTERS)]
    if n_classes == 1 or len(kept) < _MIN_CENTERS_PER_CLASS * n_classes:
        return graph
    scores = compute_class_scores(points, nodes[kept], np.eye(n_classes)[classes[kept]])
    changes = _compute_relative_changes(graph, scores).clip(0, _MAX_CHANGE)
    weights = graph.weights**_WEIGHT_POWER * graph.device.xp.exp(-_SHARPNESS * changes)
    reweighted = Graph.from_rows(graph.indptr, graph.indices, weights.astype(np.float32))
    loop_ratios = (graph.mass - graph.degrees).clip(0) / graph.degrees.clip(_TINY)
    return reweighted.replace_mass(reweighted.mass * (1 + loop_ratios))


def _get_dense_points(reduction: Reduction) -> Floats | None:
    """Return the Euclidean coordinates of the nodes, if those are dense rows of X."""
    distances = reduction.node_distances
    if not (reduction.has_row_nodes and isinstance(distances, IndexDistances)):
        return None
    return get_index_coordinates(distances.index, projection=None)


def compute_class_scores(points: Floats, nodes: Ints, targets: Floats) -> Floats:
    """Fit the host `targets` of `nodes` with a Gaussian kernel, and predict them for all points."""
    device = get_device(points)
    centers = to_host(points[device.put(nodes)]).astype(np.float64)
    origin = np.median(centers, axis=0)  # Distances from products lose precision far from zero.
    centers -= origin
    squares = _compute_squared_distances(centers, centers)
    gamma = _GAMMA / max(float(np.median(squares)), _TINY)
    system = np.exp(-gamma * squares) + _RIDGE * np.eye(len(nodes))
    coefficients = np.linalg.solve(system, targets - targets.mean(axis=0))
    origin, centers, coefficients = (
        device.put(array.astype(points.dtype)) for array in (origin, centers, coefficients)
    )

    def score_block(rows: slice) -> Floats:
        squares = _compute_squared_distances(points[rows] - origin, centers)
        return device.xp.exp(-gamma * squares) @ coefficients

    scores = device.xp.empty((len(points), targets.shape[1]), np.float32)
    return fill_row_blocks(scores, score_block, 16 * (len(nodes) + points.shape[1]))


def _compute_squared_distances(rows: Floats, centers: Floats) -> Floats:
    squares = rows @ (-2 * centers).T
    squares += (rows * rows).sum(axis=1, keepdims=True)
    squares += (centers * centers).sum(axis=1)
    return squares.clip(0)


def _compute_relative_changes(graph: Graph, scores: Floats) -> Floats:
    """Return the squared change of `scores` along each edge, over the mean change at its ends."""
    xp = graph.device.xp
    sources = xp.repeat(xp.arange(graph.n_nodes, dtype=np.int32), xp.diff(graph.indptr))

    def measure_block(edges: slice) -> Floats:
        offsets = scores.take(sources[edges], axis=0) - scores.take(graph.indices[edges], axis=0)
        return (offsets * offsets).sum(axis=1)

    changes = xp.empty(len(sources), np.float32)
    fill_row_blocks(changes, measure_block, 16 * scores.shape[1])
    scales = xp.sqrt(sum_rows(graph.indptr, changes * graph.weights) / graph.degrees.clip(_TINY))
    return changes / (scales[sources] * scales[graph.indices] + _TINY)
