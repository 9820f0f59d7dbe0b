"""Exact search in few dimensions, through a k-d tree."""

from dataclasses import dataclass, replace

import numpy as np

from eigencut.kernels.backend import Device, Floats, Ints, get_device, map_row_blocks
from eigencut.kernels.kdtree import (
    Splits,
    compute_bounding_boxes,
    find_leaves,
    search_tree,
    split_buckets,
)
from eigencut.kernels.nearest import TopK
from eigencut.neighbors.core.result import Neighbors, convert_to_distances
from eigencut.utils.blocks import take_rows
from eigencut.utils.sampling import draw_stratified_indices

_LEAF_SIZE = 16  # On average a leaf holds between half this many points and this many.
_LEAVES_PER_BUCKET = 64  # Leaves that one thread builds from a bucket of points.
_COST_SAMPLE = 64


@dataclass(frozen=True, eq=False)
class KdTreeSearch:
    points: Floats  # in the order of the leaves
    indptr: Ints  # (n_leaves + 1,)
    splits: Splits
    boxes: Floats

    @classmethod
    def build(cls, points: Floats, rng: np.random.Generator) -> tuple[Ints, "KdTreeSearch"]:
        """Return the order of the leaves, and the tree of `points` in that order."""
        n_leaves = 1 << ((len(points) - 1) // _LEAF_SIZE).bit_length()
        order, splits, indptr = _build_tree(points, n_leaves, rng)
        points = take_rows(points, order)
        return order, cls(points, indptr, splits, compute_bounding_boxes(points, indptr))

    def search(self, queries: Floats | None, n_neighbors: int) -> Neighbors:
        rows = self.points if queries is None else queries
        device, shape = get_device(rows), (len(rows), n_neighbors)
        indices, distances = device.xp.empty(shape, np.int32), device.xp.empty(shape, np.float32)

        def search_block(block: slice) -> None:
            top_k = self._traverse_tree(
                rows[block], n_neighbors, block.start if queries is None else -1
            )[0]
            indices[block], distances[block] = (
                top_k.indices,
                convert_to_distances(top_k.squared_distances),
            )

        list(map_row_blocks(device, search_block, len(rows), 12 * n_neighbors))
        return Neighbors(indices, distances, 1.0, "k-d tree")

    def to_device(self, device: Device) -> "KdTreeSearch":
        splits = Splits(
            *map(device.put, (self.splits.axes, self.splits.thresholds, self.splits.rows))
        )
        points, indptr, boxes = map(device.put, (self.points, self.indptr, self.boxes))
        return KdTreeSearch(points, indptr, splits, boxes)

    def estimate_cost(self, n_neighbors: int) -> float:
        """Return how many points a typical search reads."""
        sample = self.points[:: len(self.points) // _COST_SAMPLE + 1].copy()
        n_leaves_read = float(self._traverse_tree(sample, n_neighbors, -1)[1].mean())
        return n_leaves_read * len(self.points) / self.splits.n_leaves

    def _traverse_tree(
        self, queries: Floats, n_neighbors: int, self_offset: int
    ) -> tuple[TopK, Ints]:
        tree = self.points, self.indptr, self.splits, self.boxes
        return search_tree(queries, *tree, n_neighbors, self_offset)


def _build_tree(
    points: Floats, n_leaves: int, rng: np.random.Generator
) -> tuple[Ints, Splits, Ints]:
    # The upper levels come from the tree of a sample, so that all work is spread over many threads.
    device, leaves_per_bucket = get_device(points), min(n_leaves, _LEAVES_PER_BUCKET)
    xp = device.xp
    if n_leaves == leaves_per_bucket:
        top = Splits(xp.zeros(1, np.int32), xp.zeros(1, points.dtype), xp.zeros(1, np.int32))
    else:
        n_sampled = len(points) // (_LEAVES_PER_BUCKET // 2)
        rows = device.put(draw_stratified_indices(len(points), n_sampled, rng))
        top = _build_tree(points[rows], n_leaves // leaves_per_bucket, rng)[1]
        top = replace(top, rows=rows[top.rows])
    indptr, order = device.group_by(find_leaves(points, top), top.n_leaves)
    return order, *split_buckets(points, order, indptr, top, leaves_per_bucket)
