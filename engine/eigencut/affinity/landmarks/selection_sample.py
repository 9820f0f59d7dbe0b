"""Select the number of clusters on the sample from which the landmarks came.

Clusters are separated by dips in density. A graph of landmarks equalizes density, and each of its
few edges represents many rows, so two moons look like one cluster there.
"""

from dataclasses import dataclass, replace

from eigencut.affinity.default import DefaultGraph
from eigencut.affinity.reduction import BuildConfig, Reduction
from eigencut.input.sample import Sample
from eigencut.kernels.arithmetic import ceil_div

_MAX_ROWS = 20_000  # The default graph of more rows has fewer neighbors, and noisier cuts.


@dataclass(frozen=True, eq=False)
class SelectionSample:
    sample: Sample | None  # No pickle holds it, since these are the user's rows.

    def build_graph(self, total_weight: float, config: BuildConfig) -> Reduction:
        """Return the neighbor graph of the sample, whose sizes represent all rows."""
        if self.sample is None:
            raise ValueError(
                "Choosing the number of clusters needs a sample of X, which a copied or pickled "
                "landmark model does not hold. Pass an integer, or recut before pickling."
            )
        kept = slice(None, None, ceil_div(len(self.sample), _MAX_ROWS))
        rows, weights = self.sample.points.source[kept], self.sample.weights[kept]
        weights = weights / weights.sum() * total_weight
        return DefaultGraph().build_graph(rows, weights, replace(config, n_clusters=None))
