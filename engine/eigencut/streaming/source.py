"""The interface through which the pipeline reads the rows of X."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, ClassVar, NoReturn, Self

import numpy as np

from eigencut.input.validation import NonFinite
from eigencut.kernels.backend import CPU, Array, Device, Floats, Ints
from eigencut.streaming.chunk import Chunk, RowBatch
from eigencut.streaming.placement import Placement


@dataclass(frozen=True, eq=False)
class RowSource(ABC):
    """A matrix with its sample weights. `take`, `sum` and `map` each make one pass over it."""

    X: Any = None
    weights: Any = None
    device: Device = CPU  # of samples, landmarks and the graph
    placement: Placement = field(default_factory=Placement)  # of streamed chunks
    allowed_non_finite: NonFinite = None  # where rows are validated as they are read

    is_streamed: ClassVar[bool] = True  # False if X is in memory
    is_lazy: ClassVar[bool] = False  # True if `map` returns a Dask collection

    @property
    def shape(self) -> tuple[int, int]:
        return self.X.shape[0], self.X.shape[1]

    @property
    def size(self) -> int:
        """The number of stored entries."""
        return self.shape[0] * self.shape[1]

    @property
    def chunk_sizes(self) -> tuple[int, ...] | None:
        """The number of rows in each chunk of a lazy result; None if results are not lazy."""
        return None

    @property
    def is_readable(self) -> bool:
        """Whether a pass can run in this process, without scheduling work on a cluster."""
        return not self.is_lazy

    def assign_devices(self, device: Device, placement: Placement) -> Self:
        return replace(self, device=device, placement=placement.adapt_to_size(self.shape[0]))

    def stream(self) -> "RowSource":
        """Return a source of the same rows that is read in chunks, with results on the host."""
        return self

    def retain(self) -> Self:
        """Return the source in the form that a fitted model keeps for later passes."""
        return self

    def wrap_result(self, array: Array) -> Any:
        """Return a host array with an entry for each row of `load` as `map` would return it."""
        return array

    def find_rows(self, hashes: Ints) -> tuple[Ints, Any]:
        """Return the ascending indices into `hashes` that occur, and the first row with each."""
        return Chunk(self.X, None, 0, self.placement, self.allowed_non_finite).find_rows(hashes)

    def select_rows(self, groups: list[Ints]) -> list[Any]:
        """Return groups of indices into the rows of `load` as `find_groups` would return them."""
        return groups

    def find_groups(self, groups: list[Ints]) -> list[Any]:
        """Return `find_rows` of each array of hashes, in its order, from one pass."""
        matches, rows = self.find_rows(np.concatenate([np.empty(0, np.uint64), *groups]))
        edges = np.searchsorted(matches, np.cumsum([0, *map(len, groups)]))
        return [getattr(rows, "iloc", rows)[start:stop] for start, stop in pairwise(edges)]

    @abstractmethod
    def load(self) -> tuple[Array, Floats | None]:
        """Return the validated matrix and sample weights in memory."""

    @abstractmethod
    def take(self, rows: Ints) -> RowBatch:
        """Validate every row, and return the ascending `rows` with their weights."""

    @abstractmethod
    def sum(self, function: Callable[[Array, Floats], Any], metric: object) -> Any:
        """Return the sum of `function(block, weights)` over blocks of rows."""

    @abstractmethod
    def map(self, function: Callable[[Array], Array], n_columns: int | None = None) -> Array:
        """Return `function` of all rows: `n_columns` float64 columns, or with None int32 labels."""


def select_column(result: Any) -> Any:
    """Return a one-column result of `RowSource.map` as a vector or a Series."""
    return result.iloc[:, 0].rename("value") if hasattr(result, "iloc") else result[:, 0]


@dataclass(frozen=True, eq=False)
class DetachedSource(RowSource):
    """A source whose rows are not available, as in an unpickled model."""

    original_shape: tuple[int, int] = (0, 0)

    @property
    def shape(self) -> tuple[int, int]:
        return self.original_shape

    @property
    def is_readable(self) -> bool:
        return False

    def _raise_detached(self, *args: Any, **options: Any) -> NoReturn:
        raise ValueError(
            "This needs X, which a copied or pickled landmark model does not hold. Do it before "
            "pickling, or use predict(X) for labels_ and transform(X) for embedding_."
        )

    load = take = sum = map = find_rows = _raise_detached
