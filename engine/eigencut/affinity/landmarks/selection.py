"""Choose landmarks from a sample of the rows."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from eigencut.affinity.reduction import BuildConfig
from eigencut.input.points import EUCLIDEAN_METRICS, CoordinateTransform, Points
from eigencut.input.sample import Sample
from eigencut.kernels.backend import Floats, Ints, Matrix, get_namespace
from eigencut.kernels.groups import Groups
from eigencut.neighbors import Index, build_index
from eigencut.streaming.sampling import SAMPLE_BYTES_PER_ENTRY, draw_sample
from eigencut.streaming.source import RowSource
from eigencut.utils.kmeans import seed_centers
from eigencut.utils.memory import require_memory

SELECTIONS = ("kmeans", "kmeans++", "uniform")
_LANDMARKS_PER_CLUSTER = 20
_ROWS_PER_LANDMARK = 20  # in the sample
_ROWS_PER_CLUSTER = 10  # A sample needs this many distinct rows for each cluster.
_MIN_SAMPLE = 1000  # Bandwidths and errors are estimated on it too.
_N_ITERATIONS = 4  # Landmarks need to be even, not optimal.
_MAX_SEEDED = 4000  # Seeding more by k-means++ costs more than the rest of a fit.


@dataclass(frozen=True, eq=False)
class Landmarks:
    """Distinct points, each of which is the nearest to some row of the sample."""

    index: Index  # Landmarks are numbered by their position in it.
    rows: Matrix  # The landmarks as rows of X; None if they are means of rows.


def count_landmarks(
    requested: int | None, default: int, source: RowSource, config: BuildConfig
) -> int:
    """Return the number of landmarks to select, or raise if they do not fit in memory."""
    if config.metric == "precomputed":
        raise ValueError('Landmarks need features, not metric="precomputed". Use method="sparse".')
    n_clusters = config.n_clusters or 1
    if requested is not None and requested < n_clusters:
        raise ValueError(f"n_landmarks={requested} is less than n_clusters={n_clusters}. Raise it.")
    count = min(requested or max(default, _LANDMARKS_PER_CLUSTER * n_clusters), source.shape[0])
    n_sampled = min(_ROWS_PER_LANDMARK * count, source.shape[0])
    n_bytes = SAMPLE_BYTES_PER_ENTRY * n_sampled * (source.size // source.shape[0])
    require_memory(source.device, n_bytes, f"Choosing {count:,} landmarks", "Lower n_landmarks.")
    return int(count)


def draw_landmark_sample(
    source: RowSource, n_landmarks: int, config: BuildConfig, min_rows: int = _MIN_SAMPLE
) -> Sample:
    n_needed = min(_ROWS_PER_CLUSTER * (config.n_clusters or _ROWS_PER_CLUSTER), n_landmarks)
    n_rows = max(_ROWS_PER_LANDMARK * n_landmarks, min_rows)
    return draw_sample(source, config.metric, n_rows, n_needed, config.seed)


def choose_landmarks(
    sample: Sample,
    n_landmarks: int,
    selection: str,
    config: BuildConfig,
    *,
    covers_dense: bool = False,
) -> Landmarks:
    """Return at most `n_landmarks` landmarks, by one of `SELECTIONS`.

    Under a metric that has no means, "kmeans" gives its seeds. With `covers_dense`, a quarter of
    them are drawn by weight: k-means++ gives a dense cluster one seed, however many rows it has.
    """
    frame, points = sample.points.frame, sample.points.take_all()
    seeds = _choose_seeds(
        sample, points, n_landmarks, selection, covers_dense, np.random.default_rng(config.seed)
    )
    centers = points[seeds]
    uses_means = (
        selection == "kmeans" and frame.metric in EUCLIDEAN_METRICS and len(seeds) < len(sample)
    )
    for _ in range(_N_ITERATIONS if uses_means else 0):
        groups = _group_by_nearest(_index_centers(centers, frame, config), points)
        centers = _compute_means(points, sample.weights, groups, frame)
    index = _index_centers(centers, frame, config)
    is_used = _group_by_nearest(index, points).counts > 0
    if not is_used.all():
        used = index.order[is_used]
        seeds, centers = seeds[used], centers[used]
        index = _index_centers(centers, frame, config)
    return Landmarks(index, None if uses_means else sample.points.source[seeds[index.order]])


def _choose_seeds(
    sample: Sample,
    points: Floats,
    count: int,
    selection: str,
    covers_dense: bool,
    rng: np.random.Generator,
) -> Ints:
    device = sample.points.device
    if count >= len(sample):
        return device.xp.arange(len(sample))
    can_seed = not sample.points.is_sparse and sample.points.frame.metric in EUCLIDEAN_METRICS
    is_seeded = can_seed and selection == "kmeans" and count <= _MAX_SEEDED
    if (can_seed and selection == "kmeans++") or (is_seeded and not covers_dense):
        return seed_centers(points, count, rng, sample.weights)
    # The smallest exponential keys are a weighted draw without replacement.
    keys = device.put(rng.exponential(size=len(sample))) / (sample.weights / sample.weights.max())
    if is_seeded:
        keys[seed_centers(points, count - count // 4, rng, sample.weights)] = -1.0
    return device.xp.argsort(keys)[:count]


def _index_centers(centers: Floats, frame: CoordinateTransform, config: BuildConfig) -> Index:
    metric = "euclidean" if frame.metric in EUCLIDEAN_METRICS else frame.metric
    untransformed = Points(centers, CoordinateTransform(metric, dtype=centers.dtype))
    return replace(build_index(untransformed, config.search, config.seed), frame=frame)


def _group_by_nearest(index: Index, points: Floats) -> Groups:
    return Groups.from_labels(index.search_from(points, 1).indices[:, 0], len(index))


def _compute_means(
    points: Floats, weights: Floats, groups: Groups, frame: CoordinateTransform
) -> Floats:
    """Return the mean of each group that has points. Means of sparse points are sparse."""
    fractions = (weights / groups.sum(weights)[groups.labels]).astype(points.dtype)
    if sparse.issparse(points):
        shape = len(groups), len(fractions)
        means = (
            sparse.csr_array((fractions[groups.indices], groups.indices, groups.indptr), shape)
            @ points
        )
    else:
        means = groups.sum(points * fractions[:, None]).astype(points.dtype)
    means = means[get_namespace(fractions).flatnonzero(groups.counts)]
    if frame.metric != "cosine":
        return means
    # A mean lies inside the sphere, and the shortest would be the nearest to every row.
    return frame.apply(means if frame.offset is None else frame.apply_inverse(means))
