"""Validate known labels and pairs of rows, and find their contradictions."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import breadth_first_order, connected_components

from eigencut.input.adapters import unwrap_container
from eigencut.kernels.backend import Array, Ints, get_gpu, is_on_gpu, to_host

_MAX_NAMED_ROWS = 10


@dataclass(frozen=True, eq=False)
class Constraints:
    """Rows that must share a cluster form a group. All arrays are on the host.

    The first `n_classes` groups are the known classes, which must all be in different clusters.
    """

    rows: Ints  # (n_constrained,) ascending
    groups: Ints  # (n_constrained,)
    n_classes: int
    must_link: Ints  # (n_pairs, 2) indices into `rows`
    cannot_link: Ints

    @property
    def n_groups(self) -> int:
        return int(self.groups.max()) + 1

    def describe_groups(self, groups: Ints) -> str:
        """Return the first row of each of these groups, for an error message."""
        return format_rows(np.sort(self.rows[np.unique(self.groups, return_index=True)[1][groups]]))


def format_rows(rows: Ints) -> str:
    more = f" and {len(rows) - _MAX_NAMED_ROWS:,} more" if len(rows) > _MAX_NAMED_ROWS else ""
    return ", ".join(map(str, rows[:_MAX_NAMED_ROWS].tolist())) + more


def validate_constraints(
    known_labels: Any,
    must_link: Any,
    cannot_link: Any,
    n_rows: int,
    find_first_duplicates: Callable[[Ints], Ints],
) -> Constraints | None:
    """Return the constraints, or None if there are none.

    `find_first_duplicates(rows)` gives, for each of `rows`, the index in it of the first equal row.
    """
    known_rows, classes = _validate_known_labels(known_labels, n_rows)
    must = _validate_pairs("must_link", must_link, n_rows)
    cannot = _validate_pairs("cannot_link", cannot_link, n_rows)
    rows = np.unique(np.concatenate([known_rows, must.ravel(), cannot.ravel()]))
    if not len(rows):
        return None
    known, must, cannot = (np.searchsorted(rows, array) for array in (known_rows, must, cannot))
    _, first_members, classes = np.unique(classes, return_index=True, return_inverse=True)
    leaders, duplicates = known[first_members], find_first_duplicates(rows)
    ends = np.concatenate([must, np.c_[known, leaders[classes]], np.c_[: len(rows), duplicates]])
    links = sparse.csr_array((np.ones(len(ends)), tuple(ends.T)), (len(rows),) * 2)
    n_groups, groups = connected_components(links, directed=False)
    by_group = leaders[np.argsort(groups[leaders], kind="stable")]
    separated = {"known_labels": np.c_[by_group[:-1], by_group[1:]], "cannot_link": cannot}
    for name, pairs in separated.items():
        if len(joined := pairs[groups[pairs[:, 0]] == groups[pairs[:, 1]]]):
            first, second = joined[0]
            raise ValueError(_describe_contradiction(name, first, second, rows, links, duplicates))
    order = np.r_[groups[leaders], np.setdiff1d(np.arange(n_groups), groups[leaders])]
    return Constraints(rows, np.argsort(order)[groups], len(leaders), must, cannot)


def _describe_contradiction(
    name: str, first: int, second: int, rows: Ints, links: sparse.csr_array, duplicates: Ints
) -> str:
    if first == second:
        return f"cannot_link separates row {rows[first]} from itself. Remove that pair."
    predecessors, path = breadth_first_order(links, second, directed=False)[1], [first]
    while path[-1] != second:
        path.append(predecessors[path[-1]])
    message = f"{name} separates rows {rows[first]} and {rows[second]}, but "
    if duplicates[first] == duplicates[second]:
        return message + "they are identical. Remove the constraint on one of them."
    return (
        f"{message}must_link, equal known_labels or identical rows join them, along rows "
        f"{format_rows(rows[path])}. Remove one of these constraints."
    )


def _convert_to_integers(name: str, values: Any, remedy: str) -> Array:
    values = unwrap_container(values)
    array = to_host(get_gpu().put(values)) if is_on_gpu(values) else np.asarray(values)
    if array.dtype.kind == "f" and (np.isfinite(array) & (array == np.round(array))).all():
        return array.astype(np.int64)
    if array.dtype.kind not in "iu":
        raise ValueError(f"{name} must hold only integers, got dtype {array.dtype}. {remedy}")
    return array


def _validate_known_labels(known_labels: Any, n_rows: int) -> tuple[Ints, Ints]:
    """Return the rows whose label is known, and their labels."""
    if known_labels is None:
        return np.empty(0, np.int64), np.empty(0, np.int64)
    remedy = "pandas.factorize(labels)[0] converts names to integers, and missing values to -1."
    labels = _convert_to_integers("known_labels", known_labels, remedy)
    if labels.shape != (n_rows,):
        raise ValueError(
            f"known_labels must hold one label for each of the {n_rows:,} rows, got shape "
            f"{labels.shape}. Use -1 where the label is unknown."
        )
    if labels.min() < -1:
        raise ValueError(
            f"known_labels must be -1 (unknown) or more, but row {labels.argmin()} has "
            f"{labels.min()}."
        )
    rows = np.flatnonzero(labels >= 0)
    return rows, labels[rows]


def _validate_pairs(name: str, pairs: Any, n_rows: int) -> Ints:
    pairs = [] if pairs is None else sorted(pairs) if isinstance(pairs, set) else pairs
    array = _convert_to_integers(name, pairs, "Pass pairs of row indices.")
    if not array.size:
        return np.empty((0, 2), np.int64)
    if array.ndim != 2 or array.shape[1] != 2:
        raise ValueError(
            f"{name} must have shape (n_pairs, 2), such as [(0, 5), (3, 8)]; got {array.shape}."
        )
    if len(invalid := array[(array < 0) | (array >= n_rows)]):
        raise ValueError(f"{name} must hold row indices from 0 to {n_rows - 1}, got {invalid[0]}.")
    return array.astype(np.int64)
