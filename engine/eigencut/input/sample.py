"""A weighted sample of the distinct rows of X."""

from dataclasses import dataclass

from scipy import sparse

from eigencut.input.duplicates import find_duplicates
from eigencut.input.points import Points
from eigencut.kernels.backend import Array, Floats, get_namespace
from eigencut.kernels.groups import sum_by_label


@dataclass(frozen=True, eq=False)
class Sample:
    points: Points  # distinct, and of positive weight
    weights: Floats  # (n_points,) float64: the sample weight of each, summed over its duplicates
    fraction: float = 1.0  # of the rows of X that were drawn

    def __len__(self) -> int:
        return len(self.points)

    @classmethod
    def from_rows(cls, rows: Array, weights: Floats | None, metric: object) -> "Sample | None":
        """Return the distinct rows of positive weight, or None if there are none."""
        xp = get_namespace(rows)
        weights = compute_effective_weights(rows, weights, metric)
        included = xp.flatnonzero(weights > 0)
        if not len(included):
            return None
        points, weights = Points.of(rows[included], metric), weights[included]
        if duplicates := find_duplicates(points):
            points = Points(points.source[duplicates.unique_indices], points.frame)
            weights = sum_by_label(duplicates.inverse, weights, len(points))
        return cls(points, weights)


def compute_effective_weights(rows: Array, weights: Floats | None, metric: object) -> Floats:
    """Return a float64 weight for each row. Under cosine, a row of zeros has none."""
    weights = get_namespace(rows).ones(rows.shape[0]) if weights is None else weights
    if metric != "cosine":
        return weights
    return weights * ((rows != 0).sum(axis=1) > 0 if sparse.issparse(rows) else rows.any(axis=1))
