"""Where CuPy differs from NumPy, as read in its source. Arrays here are NumPy arrays."""

from functools import cache, partial

import cupy
import numpy as np

CREATORS = {"arange", "empty", "eye", "full", "identity", "linspace", "ones", "tri", "zeros"}
CREATORS |= {"empty_like", "full_like", "ones_like", "zeros_like", "tril_indices", "triu_indices"}
HOST_PARAMETERS = {"shape", "newshape", "axis", "kth", "start", "stop", "step", "num", "reps", "N"}
UFUNCS_WITH_METHOD = {
    "reduce": {"add", "multiply"},
    "accumulate": {"add", "multiply"},
    "reduceat": {"add"},
    "outer": {"add", "subtract", "multiply", "maximum", "minimum", "equal", "not_equal"},
}

# These read a size or a check back from the device, or call cuSOLVER routines that block.
_SYNCHRONIZATIONS = dict.fromkeys(
    ["nonzero", "flatnonzero", "argwhere", "compress", "extract", "delete", "unique", "nanmin"], 1
)
_SYNCHRONIZATIONS |= dict.fromkeys(["nanmax", "eigh", "eigvalsh", "svd", "pinv", "lstsq"], 1)
_SYNCHRONIZATIONS |= dict.fromkeys(["bincount", "histogram", "union1d", "setdiff1d"], 2)
_ATOMIC_INTEGERS = {"int32", "int64", "uint32", "uint64"}


class NotRepeatableError(TypeError):
    """On a GPU the result would depend on the order in which threads run."""


def count_implicit_synchronizations(name, arguments):
    if name == "where":
        return int(arguments.get("x") is None)
    if name == "repeat":
        return int(isinstance(arguments["repeats"], np.ndarray))
    if name == "average":
        return int(arguments.get("weights") is not None)
    if name == "unique":
        return 1 + bool(arguments.get("return_index")) + bool(arguments.get("return_counts"))
    return _SYNCHRONIZATIONS.get(name, 0)


def count_passes(name, arrays):
    """Return about how often a call passes over its operands."""
    if name in ("sort", "argsort", "unique"):
        return 2 * arrays[0].itemsize  # A radix sort reads and writes once for each byte of a key.
    return {"reshape": 0, "view": 0, "transpose": 0, "swapaxes": 0, "take": 4}.get(name, 1)


def check_repeatable(name, arguments):
    if name in ("bincount", "histogram") and arguments.get("weights") is not None:
        raise NotRepeatableError(f"A weighted {name} adds with atomics: use groups.sum_by_label.")
    if name in ("cumsum", "cumprod", "reduceat"):
        values = next(iter(arguments.values()))
        is_float = np.dtype(arguments.get("dtype") or values.dtype).kind == "f"
        if is_float and name == "reduceat":
            raise TypeError("CuPy's add.reduceat subtracts running sums: use groups.sum_by_label.")
        if is_float and (arguments.get("axis") is None or values.ndim == 1):
            raise NotRepeatableError(
                f"A flat float {name} in CUB is not deterministic: use compute_cumulative_sums."
            )


def check_supported(name, arguments):
    if name == "lexsort" and not isinstance(arguments["keys"], np.ndarray):
        raise TypeError("CuPy's lexsort takes one array: stack the keys.")
    if name in ("partition", "argpartition") and isinstance(arguments["kth"], np.integer):
        raise TypeError("CuPy's kth must be a Python int.")
    if name == "einsum" and arguments.get("kwargs", {}).keys() - {"dtype", "optimize"}:
        raise TypeError("CuPy's einsum takes no option but dtype and optimize.")
    if name == "unique" and arguments.get("axis") is not None:
        raise TypeError("CuPy's unique along an axis compares rows one by one from the host.")
    if (
        name in ("sort", "partition")
        and "self" in arguments
        and not arguments["self"].flags.c_contiguous
    ):
        raise NotImplementedError("CuPy sorts in place only contiguous arrays.")
    if name in ("sort", "argsort") and arguments.get("kind") not in (None, "stable"):
        raise ValueError("CuPy's kind can only be None or 'stable'.")


def check_atomic(name, dtype):
    if name in ("add", "subtract") and dtype.kind == "f":
        raise NotRepeatableError(f"A float {name}.at adds with atomics: use groups.sum_by_label.")
    allowed = {
        "subtract": {"int32", "uint32"},
        "maximum": _ATOMIC_INTEGERS | {"float32", "float64"},
        "minimum": _ATOMIC_INTEGERS | {"float32", "float64"},
    }.get(name, _ATOMIC_INTEGERS)
    if dtype.name not in allowed:
        raise TypeError(f"cupy.{name}.at supports only {sorted(allowed)}, not {dtype}.")


def check_promotion(name, operands, result):
    """Reject an elementwise call for which CuPy has no loop, or one of another type."""
    kinds = tuple(type(x) if type(x) in (int, float) else np.result_type(x) for x in operands)
    if (dtype := _get_cupy_result_type(name, kinds)) != result.dtype:
        raise TypeError(f"{name} of {kinds} gives {result.dtype} in NumPy but {dtype} in CuPy.")


@cache
def _get_cupy_result_type(name, kinds):
    hidden = {"where": cupy._sorting.search._where_ufunc, "clip": cupy._core._routines_math.clip}
    ufunc = hidden.get(name) or getattr(cupy, name)
    # A Python number yields only to an array of its own sort or a higher one.
    sorts = {kind.kind for kind in kinds if not isinstance(kind, type)}
    yields = sorts & set("f" if any(kind is float for kind in kinds) else "iuf")
    weak = tuple(bool(yields) and isinstance(kind, type) and kind for kind in kinds)
    loop = ufunc._ops._guess_routine_from_in_types(tuple(map(np.dtype, kinds)), weak)
    return np.dtype(loop.out_types[0] if loop else object)


def flush_subnormals(result):
    """CuPy compiles with -ftz=true."""
    if result.dtype == np.float32:
        result[np.abs(result) < np.finfo(np.float32).tiny] *= 0


def fill_view(target, values):
    """Assign to a view, rejecting the overlap that CuPy would pass to a plain copy of memory."""
    is_shifted = isinstance(values, np.ndarray) and values.ctypes.data != target.ctypes.data
    if is_shifted and target.flags.c_contiguous and np.shares_memory(target, values):
        raise NotRepeatableError("The values overlap the slice that they are copied into.")
    target[...] = values


def scatter_values(target, key, values):
    """Assign through index arrays, rejecting writes that would race."""
    if np.shares_memory(target, values):
        raise NotRepeatableError("The values overlap the array that they are scattered into.")
    target[key] = values
    if not np.array_equal(*np.broadcast_arrays(target[key], values.astype(target.dtype)), True):
        raise NotRepeatableError("Different values go to one index: on a GPU any of them may win.")


def emulate_cupy(name, function):
    if name == "argsort":
        return partial(_sort_stably, function)
    if name in ("empty", "empty_like"):
        return partial(_allocate_poisoned, function)
    if name in ("cholesky", "solve", "inv"):
        return partial(_return_nan_on_failure, function)
    if name in ("count_nonzero", "allclose", "array_equal"):
        return lambda *args, **options: np.asarray(function(*args, **options))
    return function


def _sort_stably(function, *args, **options):
    return function(*args, **options | {"kind": "stable"})


def _allocate_poisoned(function, *args, **options):
    """The memory pool hands back old contents where a fresh page on the host holds zeros."""
    array = function(*args, **options)
    array[...] = np.array(np.nan if array.dtype.kind == "f" else -7).astype(array.dtype)
    return array


def _return_nan_on_failure(function, *matrices):
    try:
        return function(*matrices)
    except np.linalg.LinAlgError:
        return np.full(matrices[-1].shape, np.nan, np.result_type(*matrices, np.float32))
