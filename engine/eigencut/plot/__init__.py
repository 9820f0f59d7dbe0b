"""Plots of a fit. Each takes matplotlib axes as `ax`, or creates them, and returns them.

Text that the caller gives is drawn literally, never as markup.
"""

from importlib.util import find_spec

if find_spec("matplotlib") is None:
    raise ImportError('eigencut.plot needs matplotlib: pip install "eigencut[plot]".')

from eigencut.plot.charts import affinity, spectrum, sweep
from eigencut.plot.dendrograms import dendrogram
from eigencut.plot.panels import summary
from eigencut.plot.scatter import clusters, embedding, graph

__all__ = [
    "affinity",
    "clusters",
    "dendrogram",
    "embedding",
    "graph",
    "spectrum",
    "summary",
    "sweep",
]
