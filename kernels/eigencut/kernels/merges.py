"""Greedy agglomeration of the subclusters of a coarse graph. It is sequential, on the host.

Link e has the half-links 2e and 2e + 1, one at each end, and each subcluster keeps a linked list
of its half-links. A tournament tree holds a lower bound on the cost of each subcluster's cheapest
link, which is made exact when it reaches the root.
"""

import numpy as np

from eigencut.kernels.jit import Floats, Ints, compiled
from eigencut.kernels.moves import compute_cost_terms

# Columns of `links`. The first two are inputs, and are summed when links become parallel.
WEIGHT, AUXILIARY_WEIGHT, _CUT_REDUCTION, _PENALTY = 0, 1, 2, 3
N_LINK_COLUMNS = 4
# Columns of `subclusters`. The first five are inputs. Different non-negative CORE values never
# merge. Equal COMMUNITY values merge before any others do.
VOLUME, FRACTION, CUT_WEIGHT, CORE, COMMUNITY, _CUT_COST, _NEGATIVE_ENTROPY = 0, 1, 2, 3, 4, 5, 6
N_SUBCLUSTER_COLUMNS = 7

_PRIORITY_STEP = 1e3  # Exceeds the cost of any ordinary merge.
_FORBIDDEN = 1e9  # Infinity marks a deleted link.
# Costs are relative to the total cut, which decreases. All are recomputed when it falls to
# _STALE_CUT of its value, or after one merge for every _LINKS_PER_MERGE links.
_STALE_CUT, _LINKS_PER_MERGE = 0.8, 100


@compiled
def _update_cost_terms(
    subcluster: int, subclusters: Floats, terms: tuple[float, float, float]
) -> None:
    coefficient, subclusters[subcluster, _NEGATIVE_ENTROPY] = compute_cost_terms(
        subclusters[subcluster, VOLUME], subclusters[subcluster, FRACTION], terms[1], terms[2]
    )
    subclusters[subcluster, _CUT_COST] = coefficient * subclusters[subcluster, CUT_WEIGHT]


@compiled
def _update_link_cost(
    link: int,
    ends: Ints,
    links: Floats,
    subclusters: Floats,
    terms: tuple[float, float, float],
    min_fraction: float,
) -> None:
    """Store the reduction of the cut, and the other costs, of a merge along `link`."""
    _, uniform_weighting, balance = terms
    a, b = subclusters[ends[2 * link]], subclusters[ends[2 * link + 1]]
    weight = links[link, WEIGHT]
    coefficient, negative_entropy = compute_cost_terms(
        a[VOLUME] + b[VOLUME], a[FRACTION] + b[FRACTION], uniform_weighting, balance
    )
    cut_weight = max(a[CUT_WEIGHT] + b[CUT_WEIGHT] - 2 * weight, 0.0)
    links[link, _CUT_REDUCTION] = a[_CUT_COST] + b[_CUT_COST] - cut_weight * coefficient
    penalty = balance * (negative_entropy - a[_NEGATIVE_ENTROPY] - b[_NEGATIVE_ENTROPY])
    smaller = a if a[FRACTION] < b[FRACTION] else b
    if smaller[FRACTION] < min_fraction:
        penalty = -_PRIORITY_STEP * (1 + weight / smaller[CUT_WEIGHT])
    if a[COMMUNITY] != b[COMMUNITY] or a[COMMUNITY] < 0:
        penalty += 3 * _PRIORITY_STEP
    if a[CORE] != b[CORE] and min(a[CORE], b[CORE]) >= 0:
        penalty = 2 * _FORBIDDEN
    links[link, _PENALTY] = penalty


@compiled
def _update_tournament(
    subcluster: int, lists: Ints, links: Floats, cut: float, floor: float, tournament: Floats
) -> int:
    """Store the cost of the cheapest link of `subcluster`, and return its half-link."""
    best_half, min_cost, previous = -1, np.inf, 2 * len(links) + subcluster
    while lists[previous] >= 0:
        half = lists[previous]
        reduction, cost = links[half >> 1, _CUT_REDUCTION] / cut, links[half >> 1, _PENALTY]
        if cost == np.inf:
            lists[previous] = lists[half]
            continue
        # log(1 - reduction) is -reduction to within 1% for the small values that most links have.
        cost += -reduction if reduction < 0.02 else np.log(max(1 - reduction, floor / cut))
        if cost < min_cost:
            best_half, min_cost = half, cost
        previous = half
    index = len(tournament) // 2 + subcluster
    tournament[index] = min_cost
    while index > 1:
        min_cost = tournament[index ^ 1] if tournament[index ^ 1] < min_cost else min_cost
        index >>= 1
        tournament[index] = min_cost
    return best_half


@compiled
def _merge_links(
    kept: int, absorbed: int, ends: Ints, lists: Ints, links: Floats, link_to: Ints
) -> float:
    """Give `kept` one link to each neighbor of either subcluster; return their total weight."""
    heads, cut_weight, head = 2 * len(links), 0.0, -1
    for subcluster in (kept, absorbed):
        next_half, lists[heads + subcluster] = lists[heads + subcluster], -1
        while next_half >= 0:
            half, next_half = next_half, lists[next_half]
            link, neighbor = half >> 1, ends[half ^ 1]
            if links[link, _PENALTY] == np.inf:
                continue
            links[link, _PENALTY] = np.inf  # The link stays deleted unless its cost is updated.
            if (neighbor == kept) | (neighbor == absorbed):
                continue
            cut_weight += links[link, WEIGHT]
            if link_to[neighbor] >= 0:
                links[link_to[neighbor], WEIGHT] += links[link, WEIGHT]
                links[link_to[neighbor], AUXILIARY_WEIGHT] += links[link, AUXILIARY_WEIGHT]
            else:
                ends[half], lists[half], head, link_to[neighbor] = kept, head, half, link
    lists[heads + kept] = head
    return cut_weight


@compiled
def merge_subclusters(
    ends: Ints,
    lists: Ints,
    links: Floats,
    subclusters: Floats,
    link_to: Ints,
    tree_nodes: Ints,
    tournament: Floats,
    terms: tuple[float, float, float],
    min_fraction: float,
    children: Ints,
    merged_links: Floats,
) -> int:
    """Merge linked subclusters, write the `children` of each merge, and return the merge count.

    `ends` holds the subcluster at each half-link. `lists` has a -1 for each half-link and each
    subcluster. For each subcluster, `link_to` has a -1, `tree_nodes` its index and `tournament`
    two infinities. `merged_links` receives the first two columns of each merge's link.
    Subclusters under `min_fraction` merge first. All arrays are overwritten.
    """
    floor, _, balance = terms
    heads, n_subclusters, cut = len(ends), len(subclusters), floor
    for subcluster in range(n_subclusters):
        _update_cost_terms(subcluster, subclusters, terms)
        cut += subclusters[subcluster, _CUT_COST]
    for half in range(heads):
        lists[half], lists[heads + ends[half]] = lists[heads + ends[half]], half
    for link in range(len(links)):
        _update_link_cost(link, ends, links, subclusters, terms, min_fraction)
    reference_cut, reference_step = np.inf, 0
    for step in range(len(children)):
        is_due = (step - reference_step) * _LINKS_PER_MERGE >= len(links) + n_subclusters
        # With balance = 0, the order of the costs does not depend on the total cut.
        if step == 0 or (balance > 0 and (is_due or cut < _STALE_CUT * reference_cut)):
            reference_cut, reference_step = cut, step
            for subcluster in range(n_subclusters):
                _update_tournament(subcluster, lists, links, reference_cut, floor, tournament)
        while True:
            bound, index = tournament[1], 1
            if bound > _FORBIDDEN:
                return step
            while index < n_subclusters:
                index = 2 * index + (tournament[2 * index + 1] < tournament[2 * index])
            kept = index - n_subclusters
            half = _update_tournament(kept, lists, links, reference_cut, floor, tournament)
            if tournament[index] <= bound:
                break
        link, absorbed = half >> 1, ends[half ^ 1] + 0  # The sum has the type of `kept`.
        children[step, 0], children[step, 1] = tree_nodes[kept], tree_nodes[absorbed]
        tree_nodes[kept] = n_subclusters + step
        for column in (WEIGHT, AUXILIARY_WEIGHT):
            merged_links[step, column] = links[link, column]
        cut = max(cut - links[link, _CUT_REDUCTION], floor)
        union, other = subclusters[kept], subclusters[absorbed]
        union[VOLUME] += other[VOLUME]
        union[FRACTION] += other[FRACTION]
        union[CORE] = max(union[CORE], other[CORE])
        union[COMMUNITY] = other[COMMUNITY] if union[COMMUNITY] == other[COMMUNITY] else -1
        union[CUT_WEIGHT] = _merge_links(kept, absorbed, ends, lists, links, link_to)
        _update_cost_terms(kept, subclusters, terms)
        half = lists[heads + kept]
        while half >= 0:
            _update_link_cost(half >> 1, ends, links, subclusters, terms, min_fraction)
            link_to[ends[half ^ 1]], half = -1, lists[half]
        for subcluster in (kept, absorbed):
            _update_tournament(subcluster, lists, links, reference_cut, floor, tournament)
    return len(children)
