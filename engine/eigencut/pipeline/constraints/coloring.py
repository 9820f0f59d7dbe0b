"""Give each group of constrained rows a cluster, so that no cannot-link pair shares one.

This is graph coloring with preferences. A greedy pass colors forced groups first, as in DSATUR
(Brélaz, 1979), which is exact for two colors. Tabu search repairs the rest (Hertz and de Werra,
1987). The problem is NP-complete for more colors, so the search can miss a solution.
"""

import heapq
from collections import Counter
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from eigencut.kernels.backend import Ints

_MAX_STEPS = 20_000  # of tabu search without a new least number of conflicts: about a second
_N_CANDIDATES = 8  # conflicting groups whose moves are compared in a step
_TABU_TENURE = 10


@dataclass(frozen=True, eq=False)
class ColoringProblem:
    conflicts: sparse.csr_array  # (n_groups, n_groups) symmetric
    preferences: sparse.csr_array  # (n_groups, n_colors) non-negative
    n_fixed: int  # Group i has color i for each i below this.

    def get_neighbors(self, group: int) -> Ints:
        return self.conflicts.indices[
            self.conflicts.indptr[group] : self.conflicts.indptr[group + 1]
        ]

    def get_preferences(self, group: int) -> dict[int, float]:
        entries = slice(*self.preferences.indptr[group : group + 2])
        colors, values = self.preferences.indices[entries], self.preferences.data[entries]
        return dict(zip(colors.tolist(), values.tolist(), strict=True))

    def find_conflicting(self, colors: Ints) -> Ints:
        """Return the groups that have a neighbor of their own color."""
        entries = self.conflicts.tocoo()
        return np.unique(entries.row[colors[entries.row] == colors[entries.col]])


def color_groups(problem: ColoringProblem, rng: np.random.Generator, *, may_add: bool) -> Ints:
    """Return the color of each group. Conflicts can remain, unless the search `may_add` colors."""
    colors = problem.preferences.argmax(axis=1)
    colors[: problem.n_fixed] = np.arange(problem.n_fixed)
    if len(problem.find_conflicting(colors)):
        _color_greedily(problem, colors)
        _repair_conflicts(problem, colors, rng)
    if may_add:
        for group in problem.find_conflicting(colors)[::-1].tolist():
            taken = set(colors[problem.get_neighbors(group)].tolist())
            if colors[group] in taken:
                colors[group] = min(set(range(len(taken) + 1)) - taken)
    return colors


def _color_greedily(problem: ColoringProblem, colors: Ints) -> None:
    """Recolor the groups that have neighbors: the forced ones first, then the most confident."""
    n_colors = problem.preferences.shape[1]
    confidences = problem.preferences.max(axis=1).toarray().tolist()
    linked = np.flatnonzero(np.diff(problem.conflicts.indptr)).tolist()
    taken: dict[int, Counter[int]] = {group: Counter() for group in linked}
    queue = [
        (1 if group >= problem.n_fixed else -1, -confidences[group], group) for group in linked
    ]
    heapq.heapify(queue)
    while queue:
        if (group := heapq.heappop(queue)[2]) not in taken:
            continue
        counts = taken.pop(group)
        if group >= problem.n_fixed and counts[colors[group]]:
            preferences = problem.get_preferences(group)
            colors[group] = min(range(n_colors), key=lambda c: (counts[c], -preferences.get(c, 0)))
        color = int(colors[group])
        for neighbor in filter(taken.__contains__, problem.get_neighbors(group).tolist()):
            taken[neighbor][color] += 1
            if len(taken[neighbor]) >= n_colors - 1:
                heapq.heappush(queue, (0, -confidences[neighbor], neighbor))


def _repair_conflicts(problem: ColoringProblem, colors: Ints, rng: np.random.Generator) -> None:
    """Move conflicting groups to their least conflicting color that is not tabu."""
    n_colors, tabu = problem.preferences.shape[1], dict[int, dict[int, int]]()
    pending = {g for g in problem.find_conflicting(colors).tolist() if g >= problem.n_fixed}
    step, best_step, min_pending = 0, 0, len(pending)

    def find_best_move(group: int) -> tuple[float, int, int]:
        counts = np.bincount(colors[problem.get_neighbors(group)], minlength=n_colors)
        changes = counts - counts[colors[group]] + rng.random(n_colors)
        changes[[colors[group], *(c for c, end in tabu.get(group, {}).items() if end > step)]] = (
            np.inf
        )
        return changes.min(), group, int(changes.argmin())

    while pending and n_colors > 2 and step - best_step < min(_MAX_STEPS, 100 * len(colors)):
        step, groups = step + 1, list(pending)
        drawn = {groups[index] for index in rng.integers(len(groups), size=_N_CANDIDATES)}
        _, group, color = min(map(find_best_move, drawn))
        tabu.setdefault(group, {})[colors[group]] = step + 2 + int(rng.integers(_TABU_TENURE))
        neighbors = problem.get_neighbors(group)
        affected = neighbors[(colors[neighbors] == color) | (colors[neighbors] == colors[group])]
        colors[group] = color
        for other in (group, *affected[affected >= problem.n_fixed].tolist()):
            is_conflicting = (colors[problem.get_neighbors(other)] == colors[other]).any()
            (pending.add if is_conflicting else pending.discard)(other)
        if len(pending) < min_pending:
            best_step, min_pending = step, len(pending)
