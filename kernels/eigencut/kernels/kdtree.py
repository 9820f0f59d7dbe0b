"""A k-d tree that is built and searched without a stack.

The tree is complete and numbered as a heap: the root is 1, and node v has children 2v and 2v + 1.
Points are compared by (coordinate, row), so that even identical points split evenly.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from eigencut.kernels.backend import Floats, Ints, get_namespace, launch_kernel
from eigencut.kernels.jit import compiled, get_grid_stride, get_thread_index, inlined
from eigencut.kernels.nearest import (
    INVALID_INDEX,
    WORD_BITS,
    TopK,
    find_lowest_bit,
    insert_by_scalars,
)

xp: Any = np

_AXIS_SAMPLE = 24  # Points of a node that decide along which axis it is widest.
_IMBALANCE = 10  # A split may miss the median by one part in this many of the node's points.
# Consecutive points have similar neighbor distances. A search within this multiple of the recent
# squared ones saves a third of the insertions, and is repeated without a bound if it finds too few.
_BOUND_FACTOR = 1.7


@dataclass(frozen=True, eq=False)
class Splits:
    """For each inner node, the point at which its right child begins."""

    axes: Ints  # (n_leaves,) int32
    thresholds: Floats  # (n_leaves,) that point's coordinate along the axis
    rows: Ints  # (n_leaves,) int32: that point's row

    @property
    def n_leaves(self) -> int:
        return len(self.axes)


@compiled
def _descend_tree(
    lo: int, hi: int, points: Floats, axes: Ints, thresholds: Floats, rows: Ints, leaves: Ints
) -> None:
    # Level by level, the steps of different rows overlap; row by row, each would wait for the last.
    n_nodes = 1
    while n_nodes < len(axes):
        for item in range(lo + get_thread_index(), hi, get_grid_stride()):
            row = xp.uint32(item)
            node = xp.uint32(n_nodes + leaves[row])
            value = points[row, xp.uint32(axes[node])]
            right = (value > thresholds[node]) | (
                (value == thresholds[node]) & (item >= rows[node])
            )
            leaves[row] = 2 * leaves[row] + xp.int32(right)
        n_nodes *= 2


def find_leaves(points: Floats, splits: Splits) -> Ints:
    """Return the leaf, counted from 0, in whose region each point lies."""
    leaves = get_namespace(points).zeros(len(points), np.int32)
    launch_kernel(
        _descend_tree,
        len(points),
        points,
        splits.axes,
        splits.thresholds,
        splits.rows,
        leaves,
        steps=32,
    )
    return leaves


@inlined
def _find_widest_axis(points: Floats, order: Ints, first: int, end: int) -> int:
    widest = 0
    max_extent = -1.0
    stride = (end - first) // _AXIS_SAMPLE + 1
    for axis in range(points.shape[1]):
        low = points[order[first], axis]
        high = low
        for position in range(first, end, stride):
            value = points[xp.uint32(order[position]), axis]
            low = min(low, value)
            high = max(high, value)
        if high - low > max_extent:
            widest = axis
            max_extent = high - low
    return widest


@inlined
def _partition_points(points: Floats, order: Ints, axis: int, first: int, end: int) -> int:
    """Move a pivot to its sorted position, after all smaller points, and return that position."""
    chosen = first + (xp.int64(order[first]) * 2654435761 + end) // 4096 % (end - first)
    pivot = order[chosen]
    order[chosen] = order[end - 1]
    threshold = points[pivot, axis]
    split = first
    for position in range(first, end - 1):  # Swapping every time is cheaper than a misprediction.
        row = order[xp.uint32(position)]
        value = points[xp.uint32(row), axis]
        order[xp.uint32(position)] = order[xp.uint32(split)]
        order[xp.uint32(split)] = row
        split += xp.int64((value < threshold) | ((value == threshold) & (row < pivot)))
    order[end - 1] = order[split]
    order[split] = pivot
    return split


@compiled
def _split_buckets(
    lo: int,
    hi: int,
    points: Floats,
    order: Ints,
    indptr: Ints,
    axes: Ints,
    thresholds: Floats,
    rows: Ints,
    leaves_per_bucket: int,
) -> None:
    for bucket in range(lo + get_thread_index(), hi, get_grid_stride()):
        size = leaves_per_bucket  # The leaves under each node of this level.
        while size > 1:
            for leaf in range(bucket * leaves_per_bucket, (bucket + 1) * leaves_per_bucket, size):
                node = (len(axes) + leaf) // size
                first = xp.int64(indptr[leaf])
                end = xp.int64(indptr[leaf + size])
                middle = (first + end) // 2
                tolerance = (end - first) // _IMBALANCE
                split = first
                if first < end:
                    axis = _find_widest_axis(points, order, first, end)
                    while first < end:
                        split = _partition_points(points, order, axis, first, end)
                        first = split + 1 if split <= middle + tolerance else first
                        end = split if split >= middle - tolerance else end
                    axes[node] = axis
                    thresholds[node] = points[order[split], axis]
                    rows[node] = order[split]
                indptr[leaf + size // 2] = split
            size //= 2


def split_buckets(
    points: Floats, order: Ints, indptr: Ints, top: Splits, leaves_per_bucket: int
) -> tuple[Splits, Ints]:
    """Split each leaf of `top` into `leaves_per_bucket` leaves; return splits and indptr.

    Leaf b of `top` holds the rows `order[indptr[b]:indptr[b + 1]]`. `order` is sorted in place.
    """
    xp, n_leaves = get_namespace(points), top.n_leaves * leaves_per_bucket
    arrays = [xp.zeros(n_leaves, part.dtype) for part in (top.axes, top.thresholds, top.rows)]
    for array, part in zip(arrays, (top.axes, top.thresholds, top.rows), strict=True):
        array[: top.n_leaves] = part
    leaf_indptr = xp.empty(n_leaves + 1, xp.int32)
    leaf_indptr[::leaves_per_bucket] = indptr
    steps = 32 * len(points) // top.n_leaves
    launch_kernel(
        _split_buckets,
        top.n_leaves,
        points,
        order,
        leaf_indptr,
        *arrays,
        leaves_per_bucket,
        steps=steps,
    )
    return Splits(*arrays), leaf_indptr


@compiled
def _bound_leaves(lo: int, hi: int, points: Floats, indptr: Ints, boxes: Floats) -> None:
    for leaf in range(lo + get_thread_index(), hi, get_grid_stride()):
        for axis in range(points.shape[1]):
            low = xp.float64(xp.inf)
            high = -low
            for point in range(indptr[leaf], indptr[leaf + 1]):
                low = min(low, xp.float64(points[point, axis]))
                high = max(high, xp.float64(points[point, axis]))
            boxes[leaf, axis, 0] = low
            boxes[leaf, axis, 1] = -high


def compute_bounding_boxes(points: Floats, indptr: Ints) -> Floats:
    """Return (n_nodes, n_features, 2): the minimum of each coordinate, and of its negative."""
    xp, n_nodes = get_namespace(points), len(indptr) - 1
    boxes = xp.zeros((2 * n_nodes, points.shape[1], 2), points.dtype)
    launch_kernel(
        _bound_leaves, n_nodes, points, indptr, boxes[n_nodes:], steps=16 * points.shape[1]
    )
    while n_nodes > 1:
        level = boxes[n_nodes : 2 * n_nodes]
        xp.minimum(level[::2], level[1::2], out=boxes[n_nodes // 2 : n_nodes])
        n_nodes //= 2
    return boxes


@inlined
def _compute_short_squared_distance(queries: Floats, query: int, points: Floats, point: int) -> Any:
    step = queries[query, 0] - points[point, 0]
    total = step * step
    if points.shape[1] == 2:  # Setting up the loop would double the time of the most common case.
        step = queries[query, 1] - points[point, 1]
        return total + step * step
    axis = xp.uint64(1)
    while axis < xp.uint64(points.shape[1]):
        step = queries[query, axis] - points[point, axis]
        total += step * step
        axis += xp.uint64(1)
    return total


@compiled
def _search_tree(
    lo: int,
    hi: int,
    queries: Floats,
    leaves: Ints,
    points: Floats,
    indptr: Ints,
    axes: Ints,
    thresholds: Floats,
    boxes: Floats,
    indices: Ints,
    squared_distances: Floats,
    self_offset: int,
) -> None:
    n_leaves = len(axes)
    last = xp.uint32(indices.shape[1] - 1)
    recent = xp.float64(xp.inf)
    for item in range(lo + get_thread_index(), hi, get_grid_stride()):
        query = xp.uint64(item)
        zero = queries[query, 0] - queries[query, 0]
        worst = squared_distances[query, last]
        if self_offset >= 0 and get_grid_stride() == 1:
            worst = zero + xp.float32(_BOUND_FACTOR * recent)
        # The subtree of the query that is being finished.
        finished = xp.int64(n_leaves + leaves[query])
        node = finished
        root = finished
        # A bit for each level below `root`: 1 if the sibling was visited.
        sibling_bits = xp.int64(0)
        n_visited = 0
        skipped = xp.int64(self_offset + item) if self_offset >= 0 else xp.int64(-1)
        while True:
            box_distance = zero
            for axis in range(points.shape[1]):
                value = queries[query, axis]
                below = boxes[xp.uint32(node), axis, 0] - value
                above = boxes[xp.uint32(node), axis, 1] + value
                step = below if below > above else above
                step = step if step > zero else zero
                box_distance += step * step
            if box_distance == worst:  # Only a lower index can win the tie.
                leftmost = node
                while leftmost < n_leaves:
                    leftmost *= 2
                if indptr[leftmost - n_leaves] > indices[query, last]:
                    box_distance = zero + xp.float32(xp.inf)
            if box_distance <= worst and node < n_leaves:
                inner = xp.uint32(node)
                node = 2 * node + xp.int64(
                    queries[query, xp.uint32(axes[inner])] > thresholds[inner]
                )
                sibling_bits *= 2
                continue
            if box_distance <= worst:
                n_visited += 1
                end = xp.int64(indptr[node - n_leaves + 1])
                for first in range(xp.int64(indptr[node - n_leaves]), end, WORD_BITS):
                    mask = xp.uint64(0)  # Marking first and inserting after avoids mispredictions.
                    for bit in range(min(WORD_BITS, end - first)):
                        sq_distance = _compute_short_squared_distance(
                            queries, query, points, xp.uint64(first + bit)
                        )
                        is_candidate = (sq_distance <= worst) & (first + bit != skipped)
                        mask |= xp.uint64(is_candidate) << xp.uint64(bit)
                    while mask != 0:
                        point = first + find_lowest_bit(mask)
                        mask &= mask - xp.uint64(1)
                        sq_distance = _compute_short_squared_distance(
                            queries, query, points, xp.uint64(point)
                        )
                        insert_by_scalars(indices, squared_distances, query, point, sq_distance, 1)
                    worst = min(worst, squared_distances[query, last])
            while sibling_bits & 1 != 0:
                sibling_bits >>= 1
                node >>= 1
            if node != root:
                node ^= 1
                sibling_bits |= 1
                continue
            while finished > 1:  # Climb to the next split that the ball around the query crosses.
                inner = xp.uint32(finished >> 1)
                step = queries[query, xp.uint32(axes[inner])] - thresholds[inner]
                if step * step <= worst:
                    break
                finished >>= 1
            if finished > 1:
                root = finished ^ 1
                finished >>= 1
            elif squared_distances[query, last] <= worst:
                break
            else:
                for slot in range(indices.shape[1]):
                    indices[query, slot] = INVALID_INDEX
                    squared_distances[query, slot] = xp.inf
                worst = squared_distances[query, last]
                finished = xp.int64(n_leaves + leaves[query])
                root = finished
            node = root
        recent = 0.7 * recent + 0.3 * worst if recent < xp.inf else xp.float64(worst)
        leaves[query] = n_visited if self_offset < 0 else 0


@compiled
def _find_containing_leaves(lo: int, hi: int, indptr: Ints, offset: int, leaves: Ints) -> None:
    leaf = xp.int64(0)
    for item in range(lo + get_thread_index(), hi, get_grid_stride()):
        if indptr[leaf + 1] <= offset + item:  # Consecutive positions mostly share a leaf.
            leaf = xp.int64(0)
            step = xp.int64(len(indptr) // 2)
            while step > 0:
                leaf += step * xp.int64(indptr[leaf + step] <= offset + item)
                step >>= 1
        leaves[item] = leaf


def search_tree(
    queries: Floats,
    points: Floats,
    indptr: Ints,
    splits: Splits,
    boxes: Floats,
    n_neighbors: int,
    self_offset: int,
) -> tuple[TopK, Ints]:
    """Return each query's nearest points, and how many leaves were read to find them.

    Unless `self_offset` is -1, the queries are the points from there on, without self matches,
    and no leaves are counted.
    """
    xp, top_k = get_namespace(queries), TopK.from_queries(queries, n_neighbors)
    if self_offset < 0:
        leaves = find_leaves(queries, splits)
    else:
        leaves = xp.empty(len(queries), np.int32)
        launch_kernel(_find_containing_leaves, len(queries), indptr, self_offset, leaves, steps=2)
    tree = points, indptr, splits.axes, splits.thresholds, boxes
    lists = top_k.indices, top_k.squared_distances, self_offset
    launch_kernel(
        _search_tree,
        len(queries),
        queries,
        leaves,
        *tree,
        *lists,
        steps=20 * n_neighbors * points.shape[1],
    )
    return top_k, leaves
