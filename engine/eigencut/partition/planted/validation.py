"""Test whether edges are independent, given the communities.

Where nearby nodes are linked, every patch shortens the description, and the likelihood sets no
scale. Both tests count wedges: pairs of edges with a common end.
"""

from dataclasses import replace

import numpy as np

from eigencut.graph.graph import Graph
from eigencut.graph.statistics import sample_wedges
from eigencut.kernels.backend import Ints, to_host
from eigencut.kernels.csr import are_adjacent
from eigencut.partition.planted.fitting import Labeling
from eigencut.partition.profile import GraphKind
from eigencut.utils.sampling import SAMPLE_SIZE


def has_excess_triangles(labeling: Labeling) -> bool:
    """Return whether the ends of a wedge, where they share a community, are adjacent too often.

    Block models have up to 1.2 times the expected odds, and patches of neighbor graphs over 1.6.
    Social networks have as much among real communities. The added 2% allow for small communities
    that are not resolved.
    """
    graph, labels, xp = labeling.graph, labeling.groups.labels, labeling.graph.device.xp
    first, second = _sample_wedges(labeling)[1:]
    unweighted = Graph.from_rows(graph.indptr, graph.indices, xp.ones_like(graph.weights))
    rates = replace(labeling, graph=unweighted).communities.rates / len(graph.indices)
    expected = graph.device.put(rates)[labels[first]]
    expected *= (unweighted.mass[first] - 1) * (unweighted.mass[second] - 1)
    odds = 2.0 if labeling.profile.kind is GraphKind.NETWORK else 1.4
    limits = odds * expected / (1 + (odds - 1) * expected) + 0.02
    is_adjacent = are_adjacent(graph.indptr, graph.indices, first, second)
    excesses = is_adjacent - limits.clip(0, 1)
    return bool((excesses * (labels[first] == labels[second])).sum() > 0)


def has_shared_boundaries(labeling: Labeling) -> bool:
    """Return whether both edges of a wedge lead into the same other community too often.

    This also finds geometry without triangles. Block models have under 1.5 times the expected
    count, and lattices, bipartite neighbor graphs and citation networks at least 4 times.
    """
    centers, first, second = to_host(labeling.groups.labels[_sample_wedges(labeling)])
    is_external = first != centers
    totals = np.bincount(centers, minlength=len(labeling))
    external = np.bincount(centers, is_external, len(labeling))
    shares = external / max(external.sum(), 1)
    coincidences = (shares @ shares - shares**2) / (1 - shares).clip(1e-9) ** 2
    expected = external**2 / totals.clip(1) @ coincidences
    return bool((is_external & (first == second)).sum() > 3 * (expected + 1))


def _sample_wedges(labeling: Labeling) -> Ints:
    wedges = labeling.graph.device.xp.stack(sample_wedges(labeling.graph, 10 * SAMPLE_SIZE))
    return wedges[:, wedges[1] != wedges[2]]
