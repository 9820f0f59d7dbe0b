"""Read a file that names the classes of format 1."""

import os
from contextlib import nullcontext
from pathlib import Path
from pkgutil import resolve_name
from typing import IO, Any
from weakref import ref

import numpy as np
from joblib import numpy_pickle

from eigencut.kernels.backend import CPU, NoGpuError, get_gpu
from eigencut.persistence import format_1
from eigencut.persistence.index import decode_index, decode_transform
from eigencut.utils import pickling

# The classes that users hold whose attributes are unchanged, by their path in format 1.
_UNCHANGED_CLASSES = {
    "eigencut.estimators.SpectralClustering": "eigencut:SpectralClustering",
    "eigencut.embedding.SpectralEmbedding": "eigencut:SpectralEmbedding",
    "eigencut.graph.graph.Graph": "eigencut.graph.graph:Graph",
    "eigencut.eigen.solve.Eigenpairs": "eigencut.eigen:Eigenpairs",
    "eigencut.neighbors.result.Neighbors": "eigencut.neighbors:Neighbors",
    "eigencut.input.points.Points": "eigencut.input.points:Points",
}
_VALUE_CLASSES = {
    *("KnnGraph", "RadiusGraph", "FullGraph", "PrecomputedGraph", "AnchorGraph", "NystromGraph"),
    *("KMeansLabels", "Report", "CutScores", "CountScores", "Diagnosis", "Stability", "Sweep"),
}


def load_pickle(path: str | os.PathLike[str] | IO[bytes]) -> Any:
    """Load a file that `pickle.dump` or `joblib.dump` wrote with any release of eigencut.

    The objects of eigencut may be anywhere in the file, such as in a `Pipeline` or a dictionary.
    Like `pickle.load`, this can run arbitrary code, so load only files that you trust.

    Parameters
    ----------
    path : str, path-like or binary file
        The file, which may be compressed. Wrap the result of `pickle.dumps` in `io.BytesIO`.

    Returns
    -------
    object
        The content of the file. Pickling it again writes the current format.
    """
    with (
        Path(path).open("rb") if isinstance(path, str | os.PathLike) else nullcontext(path) as raw,
        # `joblib.load` accepts no unpickler, so its decompression is called directly.
        numpy_pickle._validate_fileobject_and_memmap(raw, "", None) as (file, _),
    ):
        return _Unpickler(file).load()


class _Unpickler(numpy_pickle.NumpyUnpickler):
    def __init__(self, file: IO[bytes]) -> None:
        super().__init__("", file, ensure_native_byte_order=True)

    def load(self) -> Any:
        content = super().load()
        # An estimator converts its own index from records. A user may also hold one by itself.
        references = [ref(each) for each in self.memo.values() if isinstance(each, format_1.Record)]
        self.memo.clear()
        for record in filter(None, (reference() for reference in references)):
            if type(record).__name__ == "Index":
                _replace_record(record, decode_index(format_1.convert_index(record), CPU))
            elif type(record).__name__ == "Frame":
                _replace_record(record, decode_transform(format_1.convert_transform(record), CPU))
        return content

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("cupy._core.core", "array"):
            return _load_gpu_array
        if module.partition(".")[0] != "eigencut" or module == pickling.__name__:
            return super().find_class(module, name)
        if path := _UNCHANGED_CLASSES.get(f"{module}.{name}"):
            return resolve_name(path)
        return type(name, (_ValueRecord if name in _VALUE_CLASSES else format_1.Record,), {})


def _load_gpu_array(array: Any) -> Any:
    try:
        return get_gpu().put(array)
    except NoGpuError:
        return np.asarray(array)


class _ValueRecord(format_1.Record):
    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes)
        _replace_record(self, pickling.decode_value(format_1.convert_value(self)))


def _replace_record(record: Any, current: Any) -> None:
    """Turn `record` into `current` in place, because the loaded objects already refer to it."""
    record.__dict__ = vars(current)
    record.__class__ = type(current)
