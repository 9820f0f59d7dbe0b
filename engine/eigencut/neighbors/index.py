"""One interface over every neighbor search, and the rule that selects one."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from eigencut.input.points import EUCLIDEAN_METRICS, CoordinateTransform, Points
from eigencut.kernels.backend import CPU, Array, Device, Floats, Ints, Matrix, get_device, to_host
from eigencut.neighbors.core.brute_force import PAIR_WORK, BruteForceSearch
from eigencut.neighbors.core.result import Neighbors, Searcher
from eigencut.neighbors.faiss_search import FaissSearch
from eigencut.neighbors.ivf.search import IvfSearch
from eigencut.neighbors.kdtree import KdTreeSearch
from eigencut.neighbors.metric_distances import Metric
from eigencut.neighbors.pairwise import MetricSearch, SparseSearch, to_canonical_csr
from eigencut.neighbors.pivot_search import ApproximateMetricSearch, ApproximateSparseSearch
from eigencut.neighbors.precomputed import PrecomputedSearch
from eigencut.utils.blocks import to_device

SEARCHES = ("auto", "exact", "tree", "cells", "faiss", "faiss-flat", "faiss-ivf", "faiss-hnsw")

_ALWAYS_TREE = 4  # In this many dimensions a tree is the fastest, whatever the data.
_MAYBE_TREE = 16  # In up to this many it is, if the intrinsic dimension is low:
_MAX_TREE_COST = 4000  # coordinates that a query can read in the time of an IVF query.
_MIN_TREE = 1000  # For fewer points, brute force is faster than trying a tree.
_MAX_EXACT_WORK = 4e9  # Multiplications that take about as long as an IVF build and search.
_TYPICAL_NEIGHBORS = 10
# On the host, exact search takes about as long as approximate search for this many rows, or
# for sparse rows that read this many entries per query.
_MAX_EXACT_ROWS, _MAX_EXACT_SPARSE_COST = 5000, 50_000


@dataclass(frozen=True, eq=False)
class Index:
    """Points in working coordinates and spatial order, ready to be searched.

    A point's rank in that order is its position. Results hold positions, and are on the device
    of `order`. An index keeps no reference to its input. Create one with `build_index`.

    Attributes
    ----------
    order : int32 array of shape (n_points,)
        The input row at each position.
    frame : CoordinateTransform
        The map from input rows to working coordinates.
    """

    order: Ints
    frame: CoordinateTransform
    _searcher: Searcher
    _search: str
    _seed: int

    def __len__(self) -> int:
        return len(self.order)

    def take(self, positions: Ints | slice) -> Floats:
        """Return the working coordinates of these points. A slice gives a view: only read it."""
        if self.frame.metric == "precomputed":
            raise ValueError('Points have no coordinates under metric="precomputed".')
        points = self._searcher.points
        if isinstance(positions, slice):
            return points[positions]
        return points[to_device(get_device(points), positions)]

    def neighbors(self, n_neighbors: int) -> Neighbors:
        """Return the nearest other points of every indexed point.

        Parameters
        ----------
        n_neighbors : int
            The number of neighbors, from 1 to ``len(self) - 1``. A point is not its own neighbor.

        Returns
        -------
        Neighbors
            One row for each indexed point, in order of position.
        """
        return self._find_neighbors(None, n_neighbors, len(self) - 1)

    def query(self, points: Points, n_neighbors: int) -> Neighbors:
        """Return the nearest points of new rows. No row's result depends on the other rows.

        Parameters
        ----------
        points : Points
            The queries, with the columns of the indexed rows. Under ``metric="precomputed"`` a
            row holds its distances to all the original rows.
        n_neighbors : int
            The number of neighbors, from 1 to ``len(self)``.

        Returns
        -------
        Neighbors
            One row for each query, in the given order.
        """
        if self.frame.metric == "precomputed":
            rows = points.source if points.rows is None else points.source[points.rows]
            return self.search_from(rows, n_neighbors)
        self._check_column_count(points.n_features)
        return self.search_from(replace(points, frame=self.frame).take_all(), n_neighbors)

    def search_from(self, coordinates: Matrix, n_neighbors: int) -> Neighbors:
        """Like `query`, for rows that are in working coordinates already."""
        self._check_column_count(coordinates.shape[1])
        points = self._searcher.points
        if isinstance(self._searcher, PrecomputedSearch | MetricSearch | SparseSearch):
            return self._find_neighbors(to_host(coordinates), n_neighbors, len(self))
        dense = coordinates.toarray() if sparse.issparse(coordinates) else coordinates
        queries = get_device(points).xp.ascontiguousarray(
            to_device(get_device(points), dense), dtype=points.dtype
        )
        return self._find_neighbors(queries, n_neighbors, len(self))

    def compute_distances(self, positions: Ints, others: Ints) -> Floats:
        """Return, on the host, the finite working distances between two sets of host positions."""
        left = to_host(self.take(positions)).astype(np.float64, copy=False)
        # The product of a matrix with its own transpose takes half the time.
        right = left if others is positions else to_host(self.take(others)).astype(left.dtype)
        if not isinstance(self._searcher, MetricSearch):
            return Metric("euclidean").compute_distances(left, right)
        distances = self._searcher.fitted_metric.compute_distances(left, right)
        is_defined = np.isfinite(distances)  # "nan_euclidean" needs a feature that both rows have.
        return np.where(is_defined, distances, distances.max(initial=0, where=is_defined))

    def select_subset(self, positions: Ints) -> "Index":
        """Return an index of some of these points, whose `order` holds positions in this one."""
        if isinstance(self._searcher, PrecomputedSearch):
            searcher = replace(self._searcher, kept=self._searcher.kept[to_host(positions)])
            return replace(self, order=positions.astype(np.int32), _searcher=searcher)
        points = self._searcher.points
        metric = "euclidean" if self.frame.metric in EUCLIDEAN_METRICS else self.frame.metric
        kept = Points(
            points,
            CoordinateTransform(metric, dtype=points.dtype),
            to_device(get_device(points), positions),
        )
        index = build_index(kept, self._search, self._seed)
        order = positions[to_device(get_device(positions), index.order)].astype(np.int32)
        return replace(index, order=order, frame=self.frame)

    def to_device(self, device: Device) -> "Index":
        """Copy an index from the host to `device`. Sparse and generic searches stay on the host."""
        searcher = self._searcher
        if isinstance(searcher, BruteForceSearch | IvfSearch | KdTreeSearch):
            searcher = searcher.to_device(device)
        frame = self.frame.to_device(device)
        return replace(self, order=device.put(self.order), frame=frame, _searcher=searcher)

    def _check_column_count(self, n_columns: int) -> None:
        if n_columns != (expected := self._searcher.points.shape[1]):
            raise ValueError(f"The new rows have {n_columns} columns, but {expected} are needed.")

    def _find_neighbors(
        self, queries: Array | None, n_neighbors: int, n_available: int
    ) -> Neighbors:
        if not 1 <= n_neighbors <= n_available:
            raise ValueError(
                f"n_neighbors must lie between 1 and {n_available} for {len(self)} points, "
                f"got {n_neighbors}."
            )
        if queries is not None and queries.shape[0] == 0:
            xp, shape = get_device(self.order).xp, (0, n_neighbors)
            return Neighbors(xp.empty(shape, np.int32), xp.empty(shape, np.float32), 1.0, "exact")
        result = self._searcher.search(queries, int(n_neighbors))
        device = get_device(self.order)
        indices, distances = to_device(device, result.indices), to_device(device, result.distances)
        return replace(result, indices=indices, distances=distances)


def build_index(
    points: Points, search: str = "auto", seed: int = 0, *, is_rough: bool = False
) -> Index:
    """Build a nearest-neighbor index.

    The index holds one copy of the points, on their device.

    Parameters
    ----------
    points : Points
        The rows and their metric, from ``Points.of(X, metric)``.
    search : str, default="auto"
        The algorithm: "exact" (brute force), "tree" (k-d tree), "cells" (inverted file index),
        "faiss", "faiss-flat", "faiss-ivf" or "faiss-hnsw". "auto" selects from the shape and the
        data, never from timings, so the result is reproducible. Sparse rows and metrics other
        than "euclidean" and "cosine" accept only "auto" and "exact".
    seed : int, default=0
        The seed for sampling and for training an approximate index.
    is_rough : bool, default=False
        Whether `search="auto"` may lower its recall in high-dimensional noise, as long as the
        neighbors found are about 2% farther than the true ones.

    Returns
    -------
    Index
        The points in working coordinates and spatial order.

    Examples
    --------
    >>> import numpy as np
    >>> from eigencut.input.points import Points
    >>> from eigencut.neighbors import build_index
    >>> index = build_index(Points.of(np.array([[0.0], [1.0], [3.0]])), "exact")
    >>> result = index.neighbors(1)
    >>> index.order[result.indices].ravel().tolist()
    [1, 0, 1]
    >>> index.frame.to_metric(result.distances).ravel().tolist()
    [1.0, 1.0, 2.0]
    """
    _check_search(points, search)
    order, searcher = _build_searcher(points, search, np.random.default_rng(seed), is_rough)
    if order is None:
        order = points.device.xp.arange(len(points), dtype=np.int32)
    return Index(order, points.frame, searcher, search, seed)


def _check_search(points: Points, search: str) -> None:
    if search not in SEARCHES:
        raise ValueError(f"neighbor_search must be one of {SEARCHES}, got {search!r}.")
    if search in ("auto", "exact"):
        return
    if points.frame.metric not in EUCLIDEAN_METRICS:
        requirement = f"the Euclidean or cosine metric, not {points.frame.metric!r}"
    elif points.is_sparse:
        requirement = "dense rows, but X is sparse"
    elif search.startswith("faiss") and points.device is not CPU:
        requirement = 'the data on the host (device="cpu")'
    else:
        return
    raise ValueError(f'neighbor_search={search!r} needs {requirement}. Use "auto" or "exact".')


def _build_searcher(
    points: Points, search: str, rng: np.random.Generator, is_rough: bool
) -> tuple[Ints | None, Searcher]:
    metric = points.frame.metric
    if metric == "precomputed":
        return None, PrecomputedSearch.from_points(points)
    if metric not in EUCLIDEAN_METRICS:
        rows = to_host(points.take())
        if search == "exact" or len(points) <= _MAX_EXACT_ROWS:
            return None, MetricSearch(rows, metric)
        return None, ApproximateMetricSearch.build(rows, metric, rng=rng)
    if points.is_sparse:
        rows = to_canonical_csr(points.take_all(), copy=False)
        if (
            search == "exact"
            or len(points) <= _MAX_EXACT_ROWS
            or _estimate_sparse_cost(rows) <= _MAX_EXACT_SPARSE_COST
        ):
            return None, SparseSearch(rows)
        return None, ApproximateSparseSearch.build(rows, rng=rng)
    return _build_dense(points, search, rng, is_rough)


def _estimate_sparse_cost(rows: sparse.csr_array) -> float:
    """Return the entries and points that an exact query reads; a lower bound for many rows."""
    if rows.shape[0] > _MAX_EXACT_SPARSE_COST:
        return float(rows.shape[0])
    frequencies = np.unique_counts(rows.indices).counts.astype(np.float64)
    return float(rows.shape[0] + frequencies @ frequencies / rows.shape[0])


def _build_dense(
    points: Points, search: str, rng: np.random.Generator, is_rough: bool
) -> tuple[Ints | None, Searcher]:
    coordinates = points.take_all()
    n_points, n_features = coordinates.shape
    is_small = n_points**2 * (n_features + PAIR_WORK) <= _MAX_EXACT_WORK
    if search.startswith("faiss"):
        by_size = "flat" if is_small else "hnsw"
        return None, FaissSearch.build(coordinates, search.partition("-")[2] or by_size, rng)
    if search == "tree" or (search == "auto" and n_features <= _ALWAYS_TREE):
        return KdTreeSearch.build(coordinates, rng)
    if search == "auto" and n_features <= _MAYBE_TREE and n_points > _MIN_TREE:
        order, tree = KdTreeSearch.build(coordinates, rng)
        if tree.estimate_cost(_TYPICAL_NEIGHBORS) * n_features <= min(
            _MAX_TREE_COST, n_points // 2
        ):
            return order, tree
        del order, tree
    if search == "exact" or (search == "auto" and is_small):
        return None, BruteForceSearch(coordinates)
    return IvfSearch.build(points, coordinates, rng, is_rough=is_rough and search == "auto")
