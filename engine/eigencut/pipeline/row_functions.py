"""Results for each row that differ from the label of its nodes."""

from dataclasses import dataclass
from typing import Self

from eigencut.affinity.reduction import InterpolationWeights, LabelVote
from eigencut.input.adapters import is_dask
from eigencut.kernels.backend import Device, Floats, Ints, get_namespace, to_device_like

_TIE_MARGIN = 1e-6  # Exceeds the rounding error of float32 weights that sum to 1.


@dataclass(frozen=True, eq=False)
class LabelFractions:
    """The function from interpolated rows to the fraction of their weight in each cluster."""

    vote: LabelVote
    n_clusters: int

    def __call__(self, rows: InterpolationWeights) -> Floats:
        xp, (n_rows, n_nodes) = get_namespace(rows.nodes), rows.nodes.shape
        fractions, indices = xp.zeros((n_rows, self.n_clusters)), xp.arange(n_rows)
        fractions[indices, self.vote(rows)] = _TIE_MARGIN  # `argmax` breaks ties as the vote does.
        for column in range(n_nodes if self.vote.uses_all_nodes else 1):
            labels = self.vote.node_labels[rows.nodes[:, column]]
            fractions[indices, labels] += rows.weights[:, column]
        fractions /= fractions.sum(axis=1, keepdims=True)
        return fractions

    def to_device(self, device: Device) -> Self:
        return type(self)(self.vote.to_device(device), self.n_clusters)


@dataclass(frozen=True, eq=False)
class LabelOverrides:
    """Labels for some rows that replace those of their nodes. The arrays are on the host."""

    rows: Ints  # ascending
    labels: Ints

    def apply(self, labels: Ints) -> Ints:
        """Write the overrides into the `labels` of all rows, and return them."""
        if is_dask(labels):
            labels[self.rows] = self.labels
        else:
            labels[to_device_like(labels, self.rows)] = to_device_like(labels, self.labels)
        return labels

    def drop_cluster(self, cluster: int) -> Self:
        is_kept = self.labels != cluster
        return type(self)(self.rows[is_kept], self.labels[is_kept])
