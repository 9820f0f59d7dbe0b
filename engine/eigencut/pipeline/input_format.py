"""The container and the device of a fitted X."""

from dataclasses import dataclass, field

from eigencut.streaming.source import RowSource


@dataclass(frozen=True)
class InputFormat:
    """Results are returned in the container and on the device of X."""

    is_on_gpu: bool = False
    chunk_sizes: tuple[int, ...] | None = None  # of the chunks, if X was a Dask collection
    gpu_index: int | None = None  # of the GPU that holds X, or else the graph
    is_float32: bool = False  # whether real-valued results are float32 like X, or else float64
    lazy_source: RowSource | None = field(default=None, kw_only=True)  # No pickle holds it.
