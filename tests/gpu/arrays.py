"""An array that computes with NumPy but accepts only what CuPy accepts and repeats exactly."""

import inspect
from functools import cache, partial
from types import SimpleNamespace

import cupy
import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from tests.gpu import rules
from tests.gpu.counters import counts, memory

_DLPACK_CUDA = 2
_PLAIN_ATTRIBUTES = {"shape", "ndim", "size", "dtype", "itemsize", "nbytes", "strides", "flags"}


class DeviceArray(NDArrayOperatorsMixin):
    __slots__ = ("__weakref__", "_values", "device_index")

    def __init__(self, values):
        if values.dtype.kind not in "biufc":
            raise ValueError(f"Unsupported dtype {values.dtype}")
        memory.track_buffer(values)
        self._values, self.device_index = values, memory.current_device

    def __getattr__(self, name):
        if name in _PLAIN_ATTRIBUTES:
            return getattr(self._values, name)
        if name.startswith("_") or not hasattr(cupy.ndarray, name):
            raise AttributeError(f"cupy.ndarray has no attribute {name!r}")
        if name in ("T", "mT", "real", "imag"):
            return wrap(getattr(self._values, name))
        return partial(
            call_checked, name, getattr(cupy.ndarray, name), getattr(np.ndarray, name), self
        )

    @property
    def data(self):
        return SimpleNamespace(ptr=self._values.ctypes.data)

    def get(self, order="C"):
        counts.add_download(self._values)
        return self._values.copy(order)

    def item(self):
        return self.get().item()

    def tolist(self):
        return self.get().tolist()

    def tobytes(self):
        return self.get().tobytes()

    def __bool__(self):
        return bool(self.get())

    def __int__(self):
        return int(self.get())

    def __float__(self):
        return float(self.get())

    def __format__(self, spec):
        return format(self.get(), spec)

    def __repr__(self):
        return f"DeviceArray({self._values})"

    def __len__(self):
        return len(self._values)

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    def __reduce__(self):
        return upload, (self.get(),)

    def __deepcopy__(self, memo):
        return self.copy()

    def __copy__(self):
        return self.copy()

    def __dlpack_device__(self):
        return _DLPACK_CUDA, self.device_index

    def __dlpack__(self, **_):
        return SimpleNamespace(on_device=self)  # NumPy cannot open this.

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Use to_host.")

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        return getattr(Ufunc(ufunc.__name__), method)(*inputs, **options)

    def __array_function__(self, function, types, args, options):
        module = cupy.linalg if function.__module__ == "numpy.linalg" else cupy
        name = function.__name__
        if not hasattr(module, name):
            return NotImplemented
        return call_checked(name, getattr(module, name), function, *args, **options)

    def __getitem__(self, key):
        key = _convert_index(key)
        result = self._values[key]
        if _is_fancy(key):
            counts.add_indexed_operation(result)
        return wrap(result)

    def __setitem__(self, key, value):
        key = _convert_index(key)
        if _is_fancy(key):
            counts.add_indexed_operation(self._values[key])
        else:
            counts.add_operation(self._values[key], n_passes=2)
        if not isinstance(value, DeviceArray) and np.ndim(value) > 0:
            if not _is_fancy(key):
                raise ValueError("A host array cannot fill a slice of a device array.")
            value = upload(value)
        value = unwrap(value)
        with np.errstate(all="ignore"):
            if not _is_fancy(key):
                rules.fill_view(self._values[key], value)
            elif np.ndim(value) > 0:
                rules.scatter_values(self._values, key, value)
            else:
                self._values[key] = value


class CudaTensor:
    """Another library's tensor on the device, which offers little more than DLPack."""

    def __init__(self, array):
        self._array = array
        self.shape, self.ndim = array.shape, array.ndim

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __array__(self, dtype=None, copy=None):
        raise TypeError("A CUDA tensor cannot be converted to a NumPy array.")


class Ufunc:
    def __init__(self, name):
        self._name = name
        self._cupy, self._numpy = getattr(cupy, name), getattr(np, name)

    def __call__(self, *inputs, **options):
        if unknown := options.keys() - {"out", "dtype", "casting"}:
            raise TypeError(f"cupy.{self._name} does not take {sorted(unknown)}.")
        out = options.get("out")
        outputs = out if isinstance(out, tuple) else (out,)
        for operand in (*inputs, *outputs):
            if not (operand is None or isinstance(operand, DeviceArray) or np.isscalar(operand)):
                raise TypeError(f"Unsupported type {type(operand)} in cupy.{self._name}.")
        result = _compute(self._numpy, inputs, options)
        if isinstance(self._cupy, cupy.ufunc):  # not matmul
            first = unwrap(flatten_arguments(result)[0])
            rules.flush_subnormals(first)
            if not options:
                rules.check_promotion(self._name, unwrap(inputs), first)
        return result

    def at(self, target, key, values):
        if not isinstance(target, DeviceArray) or self._cupy._scatter_op is None:
            raise TypeError(f"cupy.{self._name}.at does not exist for {type(target)}.")
        rules.check_atomic(self._name, target.dtype)
        counts.add_indexed_operation(np.asarray(unwrap(values)))
        self._numpy.at(unwrap(target), _convert_index(key), unwrap(values))

    def __getattr__(self, method):
        if self._name not in rules.UFUNCS_WITH_METHOD.get(method, ()):
            raise AttributeError(f"CuPy does not implement {self._name}.{method}.")
        return partial(
            call_checked, method, getattr(self._cupy, method), getattr(self._numpy, method)
        )


def upload(host, dtype=None, **options):
    values = np.array(host, dtype, **options)
    counts.add_upload(values)
    return DeviceArray(values)


def wrap(result):
    if isinstance(result, np.ndarray | np.generic):
        return DeviceArray(np.asarray(result))
    if isinstance(result, tuple | list):  # CuPy returns plain tuples where NumPy names the fields.
        return (list if isinstance(result, list) else tuple)(map(wrap, result))
    return result


def unwrap(value):
    if isinstance(value, DeviceArray):
        if value.device_index != memory.current_device:
            raise ValueError(f"The array is on GPU {value.device_index}, which is not current.")
        return value._values
    if type(value) in (tuple, list):
        return type(value)(map(unwrap, value))
    return value


def flatten_arguments(value):
    if type(value) in (tuple, list):
        return [leaf for item in value for leaf in flatten_arguments(item)]
    return [value]


def call_checked(name, original, function, /, *args, **options):
    """Run NumPy's `function` if CuPy's `original` would take these arguments."""
    argument_values = get_signature(original).bind(*args, **options).arguments
    for parameter, value in argument_values.items():
        _check_argument(name, parameter, value)
    arrays = [
        leaf
        for leaf in flatten_arguments(list(argument_values.values()))
        if isinstance(leaf, DeviceArray)
    ]
    if name not in rules.CREATORS and not (
        arrays and _holds_arrays(next(iter(argument_values.values())))
    ):
        raise TypeError(f"cupy's {name} needs device arrays.")
    argument_values = {parameter: unwrap(value) for parameter, value in argument_values.items()}
    rules.check_supported(name, argument_values)
    rules.check_repeatable(name, argument_values)
    counts.synchronizations += rules.count_implicit_synchronizations(name, argument_values)
    counts.decompositions += name in ("eigh", "eigvalsh", "svd")
    n_passes = rules.count_passes(name, unwrap(arrays))
    result = _compute(rules.emulate_cupy(name, function), args, options, n_passes)
    if name in ("where", "clip") and len(args) == 3 and not any(arg is None for arg in args):
        operands = (True, *args[1:]) if name == "where" else args
        rules.check_promotion(name, unwrap(operands), unwrap(result))
    return result


def _holds_arrays(first):
    return all(isinstance(leaf, DeviceArray | str) for leaf in flatten_arguments(first))


def _check_argument(name, parameter, value):
    for leaf in flatten_arguments(list(value.values()) if isinstance(value, dict) else value):
        if isinstance(leaf, DeviceArray) and parameter in rules.HOST_PARAMETERS:
            raise TypeError(f"{name}'s {parameter} belongs on the host: convert it with int().")
        if isinstance(leaf, np.ndarray) and (name, parameter) == ("take", "indices"):
            counts.add_upload(leaf)
        elif isinstance(leaf, np.ndarray) and not name.endswith("_like"):
            raise TypeError(f"Unsupported type numpy.ndarray for {name}'s {parameter}.")


def _compute(function, args, options, n_passes=1):
    with np.errstate(all="ignore"):  # A GPU reports no floating-point errors.
        result = function(*unwrap(args), **{key: unwrap(v) for key, v in options.items()})
    counts.add_operation(*unwrap(flatten_arguments([args, result])), n_passes=n_passes)
    for argument in flatten_arguments([*args, options.get("out")]):
        if isinstance(argument, DeviceArray) and result is argument._values:
            return argument
    return wrap(result)


@cache
def get_signature(original):
    try:
        return inspect.signature(original)
    except ValueError:  # Cython writes the signature in the first line of the docstring.
        line = original.__doc__.strip().splitlines()[0]
    declared = line[line.index("(") + 1 : line.rindex(")")].split(", ")
    is_bound = hasattr(original, "__self__") and declared[0] == "self"
    parameters = []
    for text in filter(None, declared[is_bound:]):
        typed_name, has_default, _ = text.partition("=")
        parameters.append(typed_name.split(":")[0].split()[-1] + "=None" * bool(has_default))
    return inspect.signature(eval(f"lambda {', '.join(parameters)}: None"))


def _convert_index(key):
    """Return NumPy's version of an index. The ellipsis makes even one element a view."""
    parts = tuple(map(_convert_index_part, key if isinstance(key, tuple) else (key,)))
    return parts if any(part is Ellipsis for part in parts) else (*parts, ...)


def _convert_index_part(part):
    if isinstance(part, slice):
        bounds = part.start, part.stop, part.step
        return slice(*(int(b) if isinstance(b, DeviceArray) else b for b in bounds))
    if isinstance(part, np.ndarray | list):
        part = upload(part, None if np.size(part) else np.int32)
    if isinstance(part, DeviceArray) and part.dtype == bool:
        counts.synchronizations += 1  # The result's size must be known on the host.
    return unwrap(part)


def _is_fancy(key):
    return any(isinstance(part, np.ndarray) for part in key)
