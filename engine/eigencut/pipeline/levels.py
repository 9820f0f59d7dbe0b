"""Select the cuts of a dendrogram that the data supports."""

import numpy as np

from eigencut.graph.distances import NodeDistances
from eigencut.kernels.backend import Floats, Ints
from eigencut.pipeline.dendrogram import Dendrogram

# The false-alarm rates of a level with fewer clusters than "auto" selects, and with more. A coarser
# cut only merges significant clusters, so a false one is harmless.
_COARSE_SIGNIFICANCE, _FINE_SIGNIFICANCE = 0.3, 1e-3
_MIN_WINDOW = 4  # counts on each side, with whose gaps that of a count is compared
_MIN_SPACING = 0.05  # k times the spacing is about 1 / dimension. Less means tied scales.
_MIN_RATIO = 1.25  # between the counts of two levels
_MAX_MERGES, _N_PAIRS = 1000, 32  # the highest merges, and the distances sampled for each


def select_levels(
    dendrogram: Dendrogram,
    distances: NodeDistances | None,
    n_selected: int,
    rng: np.random.Generator,
) -> list[int]:
    """Return `n_selected`, and the counts at which the merges' scale has a significant gap."""
    n_merges = min(len(dendrogram.heights), _MAX_MERGES)
    if n_merges < 2:
        return [n_selected]
    if distances is None:
        scales = np.log(np.expm1(dendrogram.heights[-n_merges:]).clip(1e-30))
    else:
        scales = _sample_log_distances(dendrogram, distances, n_merges, rng)
    counts, scores = _score_gaps(scales)
    significance = np.where(
        counts < _MIN_RATIO * n_selected, _COARSE_SIGNIFICANCE, _FINE_SIGNIFICANCE
    )
    scores -= np.log(counts / significance)
    levels: list[int] = []
    for count in counts[np.argsort(-scores, kind="stable")[: int((scores > 0).sum())]].tolist():
        is_resolved = count < n_selected or 2 * count <= n_merges
        if is_resolved and all(max(count / k, k / count) >= _MIN_RATIO for k in levels):
            levels.append(count)
    return sorted({n_selected, *levels})


def _score_gaps(scales: Floats) -> tuple[Ints, Floats]:
    """Return each count, and its gap relative to the mean spacing of the scales around it.

    The gap at k clusters lies between the largest scale below that cut and the smallest above it.
    Without a level, k times a spacing is about exponential (Rényi, 1953).
    """
    counts = np.arange(2, len(scales) + 1)
    gaps = np.minimum.accumulate(scales[::-1])[:-1] - np.maximum.accumulate(scales)[-2::-1]
    spacings = counts * np.diff(np.sort(scales))[::-1]
    sums = np.r_[0.0, np.cumsum(spacings)]
    first = (np.minimum(counts // 2, counts - _MIN_WINDOW) - 2).clip(0)
    last = (np.maximum(2 * counts, counts + _MIN_WINDOW) - 1).clip(max=len(counts))
    means = (sums[last] - sums[first] - spacings) / (last - first - 1).clip(1)
    return counts, counts * gaps / means.clip(_MIN_SPACING)


def _sample_log_distances(
    dendrogram: Dendrogram, distances: NodeDistances, n_merges: int, rng: np.random.Generator
) -> Floats:
    """Return the log of the mean distance between the two children of each of the last merges."""
    forest = dendrogram.forest
    samples = list(np.repeat(dendrogram.leaf_nodes[:, None], _N_PAIRS, axis=1))
    sizes = forest.sum_subtrees(dendrogram.leaf_sizes).clip(1e-300)
    fractions = sizes[forest.children[:, 0]] / sizes[forest.n_leaves :]
    is_left = rng.random((len(fractions), _N_PAIRS)) < fractions[:, None]
    for (left, right), takes_left in zip(forest.children.tolist(), is_left, strict=True):
        samples.append(np.where(takes_left, samples[left], samples[right]))
    left, right = np.array(samples)[forest.children[-n_merges:].T]
    lengths = distances.compute_paired_distances(left.ravel(), right.ravel()).clip(1e-30, 1e30)
    return np.log(lengths.reshape(left.shape).mean(axis=1, dtype=np.float64))
