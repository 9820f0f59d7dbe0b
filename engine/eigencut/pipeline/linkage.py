"""Agglomerate leaves in several passes, each of which merges the roots that the last one left."""

import math
from dataclasses import dataclass, field

import numpy as np
from scipy import sparse
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import squareform

from eigencut.graph.distances import NodeDistances
from eigencut.kernels.backend import Floats, Ints
from eigencut.kernels.groups import Groups
from eigencut.partition.agglomerate import Forest
from eigencut.partition.coarse import group_by_labels, take_first

_BY_EDGES, _BY_DISTANCE, _UNLINKED = range(3)
_COMPONENT_GAP = 1.0  # the height between the last merge of one kind and the first of the next
_MAX_SAMPLE, _MAX_SAMPLE_PER_ROOT = 1500, 16  # nodes whose distances are all computed
_N_PIVOTS = 300  # More roots than a sample holds are first divided among this many.


def contract_matrix(matrix: sparse.csr_array, labels: Ints, n_groups: int) -> sparse.csr_array:
    """Return the sums of the entries between different groups."""
    entries = matrix.tocoo()
    kept = np.flatnonzero(labels[entries.row] != labels[entries.col])
    ends = labels[entries.row[kept]], labels[entries.col[kept]]
    return sparse.csr_array((entries.data[kept].astype(np.float64), ends), (n_groups, n_groups))


def remove_cut_entries(matrix: sparse.csr_array, labels: Ints) -> sparse.csr_array:
    entries = matrix.tocoo()
    kept = np.flatnonzero(labels[entries.row] == labels[entries.col])
    ends = entries.row[kept], entries.col[kept]
    return sparse.csr_array((entries.data[kept], ends), matrix.shape)


@dataclass(eq=False)
class Agglomeration:
    """The merges so far. A pass merges only roots whose leaves have equal entries of `parts`."""

    sizes: Floats  # (n_leaves,)
    children: list[tuple[int, int]] = field(default_factory=list)
    heights: list[float] = field(default_factory=list)  # on a separate scale for each kind
    kinds: list[int] = field(default_factory=list)

    def _add_merge(self, left: int, right: int, height: float, kind: int) -> int:
        self.children.append((left, right))
        self.heights.append(height)
        self.kinds.append(kind)
        return len(self.sizes) + len(self.children) - 1

    def _get_forest(self) -> Forest:
        return Forest(len(self.sizes), np.array(self.children, np.int32).reshape(-1, 2))

    def _get_roots(self) -> tuple[Ints, Groups]:
        """Return the tree node of each root, and the leaves grouped by root."""
        forest = self._get_forest()
        return np.flatnonzero(forest.is_root), group_by_labels(forest.label_leaves(forest.is_root))

    def merge_by_edges(self, edges: sparse.csr_array, volumes: Floats, parts: Ints) -> None:
        """Merge by the ratio of observed to expected edge weight (Bonald et al., 2018).

        That linkage is reducible, so a chain of nearest neighbors finds its merges.
        """
        roots, groups = self._get_roots()
        matrix = contract_matrix(remove_cut_entries(edges, parts), groups.labels, len(roots))
        matrix = matrix.maximum(matrix.T)  # Rounding must not make a cycle of nearest neighbors.
        nodes, total, weights = roots.tolist(), float(volumes.sum()), groups.sum(volumes).tolist()
        rows = matrix.tolil()
        links = [dict(zip(*row, strict=True)) for row in zip(rows.rows, rows.data, strict=True)]
        chain: list[int] = []
        for start in range(len(nodes)):
            while chain or links[start]:
                chain = chain or [start]
                last, previous = chain[-1], chain[-2] if len(chain) > 1 else -1
                strength, _, nearest = max(
                    (weight / (weights[last] * weights[other]), other == previous, other)
                    for other, weight in links[last].items()
                )
                if nearest != previous:
                    chain.append(nearest)
                    continue
                del chain[-2:]
                height = math.log1p(1 / (strength * total))
                nodes[previous] = self._add_merge(nodes[previous], nodes[last], height, _BY_EDGES)
                weights[previous] += weights[last]
                _merge_links(links, previous, last)

    def merge_by_distance(self, distances: NodeDistances, leaf_nodes: Ints, parts: Ints) -> None:
        """Merge by the mean distance between samples of `leaf_nodes`, one node of each leaf."""
        roots, groups = self._get_roots()
        members = np.split(leaf_nodes[groups.indices], groups.indptr[1:-1])
        by_part = group_by_labels(take_first(groups, parts))
        for indices in np.split(by_part.indices, by_part.indptr[1:-1]):
            self._link_roots(distances, roots[indices], [members[index] for index in indices])

    def _link_roots(self, distances: NodeDistances, roots: Ints, members: list[Ints]) -> int:
        """Merge `roots` into one by average linkage, and return it."""
        if len(roots) == 1:
            return int(roots[0])
        if len(roots) > _MAX_SAMPLE:
            return self._link_roots(distances, *self._link_buckets(distances, roots, members))
        count = min(_MAX_SAMPLE // len(roots), _MAX_SAMPLE_PER_ROOT)
        sample = np.concatenate(
            [nodes[np.arange(count) * len(nodes) // count] for nodes in members]
        )
        table = distances.compute_distances(sample, sample).clip(1e-30, 1e30)
        means = table.reshape(len(roots), count, len(roots), count).mean(axis=(1, 3))
        nodes = roots.tolist()
        for left, right, mean, _ in linkage(squareform(means, checks=False), "average").tolist():
            ends = nodes[int(left)], nodes[int(right)]
            nodes.append(self._add_merge(*ends, math.log(mean), _BY_DISTANCE))
        return int(nodes[-1])

    def _link_buckets(
        self, distances: NodeDistances, roots: Ints, members: list[Ints]
    ) -> tuple[Ints, list[Ints]]:
        """Merge the roots that have the same nearest pivot, and return the new roots."""
        first_nodes = np.array([nodes[0] for nodes in members])
        pivots = np.arange(_N_PIVOTS) * len(roots) // _N_PIVOTS
        labels = distances.compute_distances(first_nodes, first_nodes[pivots]).argmin(axis=1)
        labels[pivots] = np.arange(_N_PIVOTS)
        groups = group_by_labels(labels)
        buckets = np.split(groups.indices, groups.indptr[1:-1])
        merged = [self._link_roots(distances, roots[b], [members[i] for i in b]) for b in buckets]
        return np.array(merged), [first_nodes[bucket] for bucket in buckets]

    def merge_unlinked(self, parts: Ints) -> None:
        """Merge the remaining roots, the smallest first."""
        roots, groups = self._get_roots()
        order = np.argsort(groups.sum(self.sizes), kind="stable")
        merged: dict[int, int] = {}
        for root, part in np.c_[roots, take_first(groups, parts)][order].tolist():
            merged[part] = (
                self._add_merge(merged[part], root, 0, _UNLINKED) if part in merged else root
            )

    def sort_merges(self, n_first: int) -> tuple[Forest, Floats]:
        """Return the tree and its ascending heights. The first `n_first` merges stay first."""
        forest, heights, kinds = (
            self._get_forest(),
            np.array(self.heights, float),
            np.array(self.kinds),
        )
        n_leaves = forest.n_leaves
        for kind in (_BY_DISTANCE, _UNLINKED):
            lowest = heights[kinds < kind].max(initial=0) + _COMPONENT_GAP
            heights[kinds == kind] += lowest - heights[kinds == kind].min(initial=np.inf)
        is_last = np.arange(len(heights)) >= n_first
        keys = np.zeros(len(heights))
        for is_part in (~is_last, is_last):  # The first merges must not reorder the last ones.
            maxima = forest.maximize_subtrees(np.r_[np.zeros(n_leaves), heights * is_part])
            keys[is_part] = maxima[n_leaves:][is_part]
        order = np.lexsort((keys, is_last))
        nodes = np.r_[np.arange(n_leaves), n_leaves + np.argsort(order)].astype(np.int32)
        return Forest(n_leaves, nodes[forest.children[order]]), np.maximum.accumulate(keys[order])


def _merge_links(links: list[dict[int, float]], kept: int, absorbed: int) -> None:
    del links[kept][absorbed], links[absorbed][kept]
    for other, weight in links[absorbed].items():
        del links[other][absorbed]
        links[kept][other] = links[other][kept] = links[kept].get(other, 0.0) + weight
    links[absorbed] = {}
