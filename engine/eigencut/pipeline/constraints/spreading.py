"""Spread known classes over the graph.

Label spreading (Zhou et al., 2004) starts it. Rounds of sharpening and diffusion then move each
boundary toward a small cut, as in graph threshold dynamics (Merkurjev et al., 2013).
"""

import math

import numpy as np

from eigencut.graph.coarsening import Hierarchy
from eigencut.graph.graph import Graph
from eigencut.kernels.backend import CPU, Bools, Floats, Ints, to_host
from eigencut.kernels.laplacian import multiply_sparse_dense
from eigencut.partition.coarse import take_first
from eigencut.partition.refine import uncoarsen_labels
from eigencut.utils.memory import require_memory

_MAX_WORK = 4e7  # edges times classes: a sweep then takes about 30 ms on one core
_MIN_COLUMNS = 32  # With fewer classes, reading the edges is most of the time.
_MAX_NODES_PER_SEED = 40  # On a finer level, a few sweeps would not reach from seed to seed.
_MIN_NODES, _MIN_NODES_PER_CLASS = 2000, 8
_MAX_DECAY = 0.05  # The fraction of a value that a step of the diffusion loses.
_N_SWEEPS, _MAX_BATCHES = 15, 100
_N_ROUNDS, _SWEEPS_PER_ROUND = 10, 2
_SEED_VALUE = 2.0  # A known node counts as this many confident ones.
# A class is weighted by a power of its expected over its current size. The expected sizes follow
# the counts of known rows plus a prior. These few rows may be biased, so the weight is bounded.
_BALANCE_POWER, _PRIOR_COUNT, _MAX_BALANCE = 0.7, 20, 1.5
# The weight of a cluster's known class if each class has one known node. More nodes reduce it.
_CLUSTER_PRIOR = 1.0
_TINY = 1e-300


def spread_classes(
    hierarchy: Hierarchy,
    sizes: Floats,
    clusters: Ints,
    nodes: Ints,
    classes: Ints,
    is_excluded: Bools,
) -> Ints:
    """Return the class of each node, or the number of classes where none spreads to it.

    `clusters` is a clustering without the classes, whose boundaries the classes tend to follow.
    The known `nodes` and their `classes` are on the host. Nothing spreads into `is_excluded`.
    """
    n_classes, device = int(classes.max()) + 1, hierarchy.graphs[0].device
    level = _select_level(hierarchy, len(nodes), n_classes)
    coarse_nodes, sums = device.put(nodes), device.xp.stack([sizes, sizes * ~is_excluded], axis=1)
    votes = np.zeros((int(clusters.max()) + 1, n_classes))
    np.add.at(votes, (to_host(clusters[coarse_nodes]), classes), 1)
    for aggregates in hierarchy.aggregates[:level]:
        clusters = take_first(aggregates, clusters)
        coarse_nodes, sums = aggregates.labels[coarse_nodes], aggregates.sum(sums)
    graph = hierarchy.graphs[level]
    if graph.n_nodes <= _MIN_NODES:  # Many small sweeps would cost a GPU a launch each.
        graph, sums, clusters = graph.to_device(CPU), to_host(sums), to_host(clusters)
    description = f"Spreading {n_classes:,} known classes"
    require_memory(graph.device, 48 * graph.n_nodes * n_classes, description, "Use must_link.")
    seeds, seed_indices = np.unique(to_host(coarse_nodes), return_inverse=True)
    counts = np.zeros((len(seeds), n_classes))
    np.add.at(counts, (seed_indices, classes), 1)
    is_open = 2 * sums[:, 1] >= sums[:, 0]
    values = _diffuse_seeds(graph, seeds, counts, is_open)
    values /= values.sum(axis=1, keepdims=True).clip(_TINY)
    priors = votes / votes.sum(axis=1, keepdims=True).clip(1) ** 3 * n_classes / len(nodes)
    values += graph.device.put(_CLUSTER_PRIOR * priors)[clusters]
    values = _sharpen_values(graph, values, seeds, counts, sums[:, 1] * is_open, is_open)
    labels = graph.device.xp.where(values.max(axis=1) > 0, values.argmax(axis=1), n_classes)
    return uncoarsen_labels(hierarchy, level, device.put(labels.astype(np.int32)), n_classes + 1)


def compute_max_edges(n_classes: int) -> float:
    """Return the number of edges beyond which a graph is coarsened, to bound the time."""
    return _MAX_WORK / max(n_classes, _MIN_COLUMNS)


def _select_level(hierarchy: Hierarchy, n_seeds: int, n_classes: int) -> int:
    max_nodes = max(_MAX_NODES_PER_SEED * n_seeds, _MIN_NODES)
    graphs, max_edges = hierarchy.graphs, compute_max_edges(n_classes)
    n_too_fine = sum(graph.n_nodes > max_nodes or graph.n_edges > max_edges for graph in graphs)
    n_fine_enough = sum(graph.n_nodes >= _MIN_NODES_PER_CLASS * n_classes for graph in graphs)
    return max(min(n_too_fine, n_fine_enough - 1), 0)


def _diffuse_seeds(graph: Graph, seeds: Ints, counts: Floats, is_open: Bools) -> Floats:
    """Run Jacobi sweeps on (L + decay · mass) F = sources, until they reach no further nodes."""
    xp, put = graph.device.xp, graph.device.put
    decay = min(len(seeds) / graph.n_nodes, _MAX_DECAY)
    sources = xp.zeros((graph.n_nodes, counts.shape[1]))
    sources[put(seeds)] = put(counts / counts.sum(axis=0))
    mass = graph.mass + (graph.mass == 0)
    diagonal = graph.degrees + decay * mass
    sources *= (1 / diagonal)[:, None]
    zeros, factors = xp.zeros(graph.n_nodes), is_open / diagonal
    values, min_sweeps = sources, math.ceil(0.75 / decay)
    for batch in range(1, _MAX_BATCHES + 1):
        for _ in range(_N_SWEEPS):
            values = multiply_sparse_dense(graph.rows, zeros, factors, values, 1.0, sources)
        is_reached = values.max(axis=1) > 0
        is_pending = multiply_sparse_dense(graph.rows, zeros, factors, is_reached[:, None] * 1.0)
        if batch * _N_SWEEPS >= min_sweeps and not ((is_pending[:, 0] > 0) & ~is_reached).any():
            break
    return values


def _sharpen_values(
    graph: Graph, values: Floats, seeds: Ints, counts: Floats, sizes: Floats, is_open: Bools
) -> Floats:
    """Alternate between raising each node's values to a power that rises to 2, and diffusion."""
    xp, put = graph.device.xp, graph.device.put
    seeds, seed_values = put(seeds), put(_SEED_VALUE * counts / counts.sum(axis=1, keepdims=True))
    expected = put(
        (counts.sum(axis=0) + _PRIOR_COUNT) / (counts.sum() + _PRIOR_COUNT * counts.shape[1])
    )
    mass = graph.mass + (graph.mass == 0)
    loops, factors = is_open * (1 - graph.degrees / mass).clip(0), is_open / mass
    for round_index in range(1, _N_ROUNDS + 1):
        values /= values.max(axis=1, keepdims=True).clip(_TINY)
        values **= 1 + round_index / _N_ROUNDS
        values /= values.sum(axis=1, keepdims=True).clip(_TINY)
        current = (sizes @ values).clip(_TINY)
        balance = (expected * current.sum() / current) ** _BALANCE_POWER
        values *= xp.clip(balance, 1 / _MAX_BALANCE, _MAX_BALANCE)
        for _ in range(_SWEEPS_PER_ROUND):
            values[seeds] = seed_values
            values = multiply_sparse_dense(graph.rows, loops, factors, values)
    values[seeds] = seed_values
    return values
