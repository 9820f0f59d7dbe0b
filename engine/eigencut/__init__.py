"""Spectral clustering at scale, on NumPy or CuPy."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from eigencut.affinity.full import FullGraph as FullGraph
    from eigencut.affinity.knn import KnnGraph as KnnGraph
    from eigencut.affinity.landmarks.anchor import AnchorGraph as AnchorGraph
    from eigencut.affinity.landmarks.nystrom import NystromGraph as NystromGraph
    from eigencut.affinity.precomputed import PrecomputedGraph as PrecomputedGraph
    from eigencut.affinity.radius import RadiusGraph as RadiusGraph
    from eigencut.diagnostics import CountScores as CountScores
    from eigencut.diagnostics import Diagnosis as Diagnosis
    from eigencut.diagnostics import Stability as Stability
    from eigencut.diagnostics import Sweep as Sweep
    from eigencut.diagnostics import compare_n_clusters as compare_n_clusters
    from eigencut.diagnostics import diagnose as diagnose
    from eigencut.diagnostics import measure_stability as measure_stability
    from eigencut.diagnostics import sweep_graphs as sweep_graphs
    from eigencut.estimators.clustering import SpectralClustering as SpectralClustering
    from eigencut.estimators.clustering import spectral_clustering as spectral_clustering
    from eigencut.estimators.embedding import SpectralEmbedding as SpectralEmbedding
    from eigencut.estimators.embedding import spectral_embedding as spectral_embedding
    from eigencut.estimators.functions import affinity_matrix as affinity_matrix
    from eigencut.estimators.functions import cluster_embedding as cluster_embedding
    from eigencut.estimators.functions import eigenpairs as eigenpairs
    from eigencut.estimators.functions import laplacian_matrix as laplacian_matrix
    from eigencut.estimators.functions import nearest_neighbors as nearest_neighbors
    from eigencut.estimators.metrics import CutScores as CutScores
    from eigencut.estimators.metrics import cut_scores as cut_scores
    from eigencut.persistence.unpickler import load_pickle as load_pickle
    from eigencut.pipeline.assigners import KMeansLabels as KMeansLabels
    from eigencut.pipeline.hierarchy import ClusterHierarchy as ClusterHierarchy
    from eigencut.pipeline.report import Report as Report

# A module is imported when one of its names is first used, since numba takes a while to load.
_NAMES = {
    "diagnostics": [
        "CountScores",
        "Diagnosis",
        "Stability",
        "Sweep",
        "compare_n_clusters",
        "diagnose",
        "measure_stability",
        "sweep_graphs",
    ],
    "estimators.embedding": ["SpectralEmbedding", "spectral_embedding"],
    "estimators.clustering": ["SpectralClustering", "spectral_clustering"],
    "affinity.full": ["FullGraph"],
    "affinity.knn": ["KnnGraph"],
    "affinity.precomputed": ["PrecomputedGraph"],
    "affinity.radius": ["RadiusGraph"],
    "affinity.landmarks.anchor": ["AnchorGraph"],
    "affinity.landmarks.nystrom": ["NystromGraph"],
    "persistence.unpickler": ["load_pickle"],
    "pipeline.hierarchy": ["ClusterHierarchy"],
    "pipeline.report": ["Report"],
    "estimators.metrics": ["CutScores", "cut_scores"],
    "estimators.functions": [
        "affinity_matrix",
        "cluster_embedding",
        "eigenpairs",
        "laplacian_matrix",
        "nearest_neighbors",
    ],
    "pipeline.assigners": ["KMeansLabels"],
}
_MODULE_OF = {name: module for module, names in _NAMES.items() for name in names}

__all__ = sorted(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name == "plot":
        return import_module("eigencut.plot")
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'eigencut' has no attribute {name!r}")
    return getattr(import_module(f"eigencut.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return __all__
