"""Decide whether rows that are not in memory are loaded or streamed."""

from eigencut.affinity.landmarks.anchor import AnchorGraph
from eigencut.affinity.landmarks.nystrom import NystromGraph
from eigencut.affinity.reduction import GraphBuilder
from eigencut.pipeline.options import Options
from eigencut.streaming.array_source import ArraySource
from eigencut.streaming.source import RowSource

_TINY_ROWS = 4000  # Nearly all of these would be landmarks, and the sample holds them anyway.
# joblib converts arrays to memmaps implicitly, which must not change the result. The neighbor
# graph of a memmap within these limits takes about a gigabyte.
_SMALL_ROWS, _SMALL_BYTES = 1_000_000, 500_000_000
_IN_MEMORY_AFFINITIES = ("nearest_neighbors", "precomputed", "precomputed_nearest_neighbors")
_STREAMED_NOTE = 'X was too large to load. For the neighbor graph, pass method="sparse".'


def load_unless_streamed(source: RowSource, options: Options) -> RowSource:
    if source.is_streamed and not _should_stream(source, options):
        return ArraySource.from_array(*source.load())
    return source


def describe_streaming(source: RowSource, options: Options) -> tuple[str, ...]:
    """Return a note for the report if X is streamed only because of its size."""
    is_implicit = source.is_streamed and not (source.is_lazy or _requests_landmarks(options))
    return (_STREAMED_NOTE,) if is_implicit else ()


def _should_stream(source: RowSource, options: Options) -> bool:
    n_rows = source.shape[0]
    if n_rows <= _TINY_ROWS:
        return False
    if _requests_landmarks(options):
        return True
    if not source.is_lazy:
        is_small = n_rows <= _SMALL_ROWS and source.X.nbytes <= _SMALL_BYTES
        return not is_small and _allows_landmarks(options)
    if not _allows_landmarks(options):
        raise ValueError(
            f"method={options.method!r} with affinity={options.affinity!r} and "
            f"metric={options.metric!r} needs all rows in memory, but X is a Dask collection. "
            'Pass X.compute(), or give features and leave method and affinity at "auto".'
        )
    return True


def _requests_landmarks(options: Options) -> bool:
    is_landmark_builder = isinstance(options.affinity, AnchorGraph | NystromGraph)
    return is_landmark_builder or options.method in ("anchor", "nystrom", "coreset")


def _allows_landmarks(options: Options) -> bool:
    return (
        options.method == "auto"
        and options.metric != "precomputed"
        and options.affinity not in _IN_MEMORY_AFFINITIES
        and not isinstance(options.affinity, GraphBuilder)
    )
