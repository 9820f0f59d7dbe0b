"""The base class of the graph builders that can stream their rows."""

from abc import abstractmethod

from eigencut.affinity.reduction import BuildConfig, GraphBuilder, Reduction
from eigencut.kernels.backend import Array, Floats
from eigencut.streaming.array_source import ArraySource
from eigencut.streaming.source import RowSource


class LandmarkBuilder(GraphBuilder):
    def build_graph(self, X: Array, sample_weight: Floats | None, config: BuildConfig) -> Reduction:
        return self.build_from_source(ArraySource.from_array(X, sample_weight), config)

    @abstractmethod
    def build_from_source(self, source: RowSource, config: BuildConfig) -> Reduction: ...
