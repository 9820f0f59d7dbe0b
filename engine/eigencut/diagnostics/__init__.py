"""Choose the options of a clustering, and check its result."""

from eigencut.diagnostics.diagnosis import Diagnosis, diagnose
from eigencut.diagnostics.n_clusters import CountScores, compare_n_clusters
from eigencut.diagnostics.stability import Stability, measure_stability
from eigencut.diagnostics.sweep import Sweep, sweep_graphs

__all__ = [
    "CountScores",
    "Diagnosis",
    "Stability",
    "Sweep",
    "compare_n_clusters",
    "diagnose",
    "measure_stability",
    "sweep_graphs",
]
