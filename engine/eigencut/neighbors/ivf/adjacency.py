"""Rank, for each point, the lists whose centers are near that of its current list."""

from collections.abc import Callable
from dataclasses import dataclass

from eigencut.kernels.backend import CPU, Floats, Ints, get_device, get_namespace, map_row_blocks
from eigencut.kernels.nearest import TopK, rank_candidates
from eigencut.neighbors.core.brute_force import search_brute_force

_MIN_POINTS_PER_LIST = 8  # They fill half of a vector.


@dataclass(frozen=True, eq=False)
class AdjacentLists:
    centers: Floats  # (n_lists, n_features)
    indices: Ints  # (n_lists, n_adjacent) ascending, each list's own index among them

    @classmethod
    def from_centers(cls, centers: Floats, n_adjacent: int) -> "AdjacentLists":
        nearest = search_brute_force(centers, centers, min(n_adjacent, len(centers))).indices
        return cls(centers, get_namespace(nearest).sort(nearest, axis=1))

    def rank_lists(
        self, points: Floats, lists: Ints, count: int, consume: Callable[[Ints | slice, TopK], None]
    ) -> None:
        """Call `consume(rows, top_k)` with the `count` nearest lists of each block of `points`."""
        device, (n_lists, n_adjacent) = get_device(points), self.indices.shape
        # On the CPU, the points of one list fill vector lanes and read its adjacent centers once.
        is_shared = device is CPU and len(points) >= _MIN_POINTS_PER_LIST * n_lists
        order = device.group_by(lists, n_lists)[1] if is_shared else None

        def rank_block(block: slice) -> None:
            if order is None:
                candidates = self.indices[lists[block]]
                consume(block, rank_candidates(points[block], self.centers, candidates, count))
                return
            from eigencut.kernels.fused_scan import rank_shared_candidates  # It imports numba.

            rows = order[block]
            arrays = points.take(rows, axis=0), lists[rows], self.centers, self.indices
            consume(rows, rank_shared_candidates(*arrays, count))

        row_bytes = 32 * count + 4 * (points.shape[1] if is_shared else n_adjacent)
        list(map_row_blocks(device, rank_block, len(points), row_bytes))
