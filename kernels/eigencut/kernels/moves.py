"""Move single nodes of a coarse graph between clusters. This is sequential, and runs on the host.

Moves lower the score of `eigencut.partition.objective.CutObjective`, whose `terms` are
(floor, uniform_weighting, balance).
"""

import numpy as np

from eigencut.kernels.jit import Floats, Ints, compiled

# Rows of `statistics`, which has a column for each cluster.
_VOLUME, FRACTION, _CUT_WEIGHT, _COEFFICIENT, _NEGATIVE_ENTROPY, _LINK = 0, 1, 2, 3, 4, 5
N_STATISTICS = 6

_MAX_SWEEPS = 12
_MIN_GAIN = 1e-9  # Smaller gains are rounding, and could make a node oscillate.
# Of a node's degree. With less, it is tested only after a neighbor moves. That saves a third of the
# time, and changed 4 scores in 319 calls on vectors, by under 0.001.
_MIN_EXTERNAL_FRACTION = 0.2


@compiled
def compute_cost_terms(
    volume: float, fraction: float, uniform_weighting: float, balance: float
) -> tuple[float, float]:
    """Return the cost of a unit of a cluster's cut weight, and any negative entropy that counts."""
    coefficient = (fraction + uniform_weighting * (1 - fraction)) / (
        volume if volume > 1e-30 else 1e-30
    )
    return coefficient, fraction * np.log(fraction) if fraction > 0 and balance != 0 else 0.0


@compiled
def move_nodes(
    indptr: Ints,
    indices: Ints,
    weights: Floats,
    mass: Floats,
    fractions: Floats,
    labels: Ints,
    statistics: Floats,
    scratch: Ints,
    terms: tuple[float, float, float],
    min_fraction: float,
) -> float:
    """Move single nodes between linked clusters, in `labels`, while the score decreases; return it.

    No cluster shrinks under `min_fraction`. `statistics` is (N_STATISTICS, n_clusters) zeros,
    and `scratch` has a slot for each node and each cluster.
    """
    floor, uniform_weighting, balance = terms
    volumes, cluster_fractions, cut_weights = (
        statistics[_VOLUME],
        statistics[FRACTION],
        statistics[_CUT_WEIGHT],
    )
    coefficients, entropies, links = (
        statistics[_COEFFICIENT],
        statistics[_NEGATIVE_ENTROPY],
        statistics[_LINK],
    )
    is_active, adjacent = scratch, scratch[len(labels) :]
    for node in range(len(labels)):
        source, external_weight, degree = labels[node], 0.0, 0.0
        for edge in range(np.uint64(indptr[node]), np.uint64(indptr[node + 1])):
            external_weight += weights[edge] * (labels[np.uint32(indices[edge])] != source)
            degree += weights[edge]
        volumes[source] += mass[node]
        cluster_fractions[source] += fractions[node]
        cut_weights[source] += external_weight
        is_active[node] = external_weight > _MIN_EXTERNAL_FRACTION * degree
    cut = floor
    for c in range(len(links)):
        coefficients[c], entropies[c] = compute_cost_terms(
            volumes[c], cluster_fractions[c], uniform_weighting, balance
        )
        cut += cut_weights[c] * coefficients[c]
    for _ in range(_MAX_SWEEPS):
        n_moved = 0
        for node in range(len(labels)):
            source = labels[node]
            if not is_active[node] or cluster_fractions[source] - fractions[node] < min_fraction:
                continue
            n_adjacent, degree, max_link = 0, 0.0, 0.0
            for edge in range(np.uint64(indptr[node]), np.uint64(indptr[node + 1])):
                label = np.uint32(labels[np.uint32(indices[edge])])
                adjacent[np.uint64(n_adjacent)] = label
                n_adjacent += links[label] == 0
                links[label] += weights[edge]
                degree += weights[edge]
            internal_weight, links[source] = links[source], 0.0
            for index in range(n_adjacent):
                max_link = max(max_link, links[adjacent[index]])
            source_volume, source_fraction = (
                volumes[source] - mass[node],
                cluster_fractions[source] - fractions[node],
            )
            source_cut_weight = max(cut_weights[source] - degree + 2 * internal_weight, 0.0)
            source_coefficient, source_entropy = compute_cost_terms(
                source_volume, source_fraction, uniform_weighting, balance
            )
            remaining_cut = (
                cut
                - cut_weights[source] * coefficients[source]
                + source_cut_weight * source_coefficient
            )
            best, target, target_cut_weight, target_cut = -_MIN_GAIN, -1, 0.0, cut
            for index in range(n_adjacent):
                c = adjacent[index]
                link, links[c] = links[c], 0.0
                if link <= 0.25 * max_link:  # Such a move rarely lowers the score.
                    continue
                new_cut_weight = max(cut_weights[c] + degree - 2 * link, 0.0)
                coefficient, entropy = compute_cost_terms(
                    volumes[c] + mass[node],
                    cluster_fractions[c] + fractions[node],
                    uniform_weighting,
                    balance,
                )
                new_cut = max(
                    remaining_cut - cut_weights[c] * coefficients[c] + new_cut_weight * coefficient,
                    floor,
                )
                imbalance = source_entropy - entropies[source] + entropy - entropies[c]
                change = np.log(new_cut / cut) + balance * imbalance
                if change < best:
                    best, target, target_cut_weight, target_cut = change, c, new_cut_weight, new_cut
            if target < 0:
                is_active[node] = max_link > 0.5 * internal_weight
                continue
            labels[node], cut = target, target_cut
            volumes[source], cluster_fractions[source], cut_weights[source] = (
                source_volume,
                source_fraction,
                source_cut_weight,
            )
            coefficients[source], entropies[source] = source_coefficient, source_entropy
            volumes[target] += mass[node]
            cluster_fractions[target] += fractions[node]
            cut_weights[target] = target_cut_weight
            coefficients[target], entropies[target] = compute_cost_terms(
                volumes[target], cluster_fractions[target], uniform_weighting, balance
            )
            n_moved += 1
            for edge in range(np.uint64(indptr[node]), np.uint64(indptr[node + 1])):
                is_active[np.uint32(indices[edge])] = 1
        if n_moved == 0:
            break
    score = np.log(cut)
    for c in range(len(links)):
        score += balance * entropies[c]
    return float(score)
