"""Kernel decorators and primitives: one source that numba and `cupyx.jit` both compile.

A kernel's outer loop is ``for i in range(lo + get_thread_index(), hi, get_grid_stride())``,
and each iteration writes only to the outputs of row ``i``. docs/contributing/kernels.md lists the
subset of Python that it may use.
Hot loops cast their indices to unsigned types, which skips numba's test for negative ones.
"""

import gc
import hashlib
import inspect
from collections.abc import Callable
from functools import cache, cached_property, update_wrapper
from pathlib import Path
from pkgutil import resolve_name
from types import CodeType, FunctionType, ModuleType
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

# CuPy ships no type information and mirrors NumPy's interface, so these stand for its arrays too.
type Array = NDArray[Any]
type Floats = NDArray[np.floating[Any]]
type Ints = NDArray[np.integer[Any]]
type Bools = NDArray[np.bool]
type Matrix = Any  # An `Array` or a SciPy sparse array, which has no static type either.


# Kernels allocate nothing, so numba's runtime is left out. It would count a reference to each array
# passed to a function, atomically across threads, and take time to compile.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_REORDERED = {"reassoc", "contract"}


@cache
def _start_numba() -> Any:
    # Starting numba creates so many long-lived objects that garbage collection adds 50% to it.
    if collecting := gc.isenabled():
        gc.disable()
    try:
        import numba

        _make_dispatcher(numba, _do_nothing, cache=True)()
    finally:
        if collecting:
            gc.enable()
    return numba


def _make_dispatcher(numba: Any, function: Callable[..., Any], **options: Any) -> Any:
    try:
        return numba.njit(**options)(function)
    except RuntimeError:  # No cache directory is writable, so each process compiles again.
        return numba.njit(**options | {"cache": False})(function)


def _do_nothing() -> None:
    """The first call of any compiled function loads the rest of numba."""


class _Deferred:
    """A lazy proxy for `numba.njit(function)`: numba is imported on first use."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        update_wrapper(self, function)
        self._function, self._options, self._name = function, options, function.__qualname__

    @cached_property
    def _dispatcher(self) -> Any:
        # numba invalidates its cache only when the function's own file changes, although callees
        # and constants are compiled in. It names cache files by `__qualname__`.
        self._function.__qualname__ = f"{self._name}_{self._fingerprint}"
        dispatcher = _make_dispatcher(_start_numba(), self._function, **self._options)
        # Several threads can run this at once, and all must get the same dispatcher.
        return vars(self).setdefault("_dispatcher", dispatcher)

    @cached_property
    def _fingerprint(self) -> str:
        """A hash of the options, the code, and all functions and constants that it references."""
        description = _describe_code(self._function.__code__, self._function.__globals__)
        options = {k: sorted(v) if isinstance(v, set) else v for k, v in self._options.items()}
        return hashlib.sha256(repr((options, description)).encode()).hexdigest()[:12]

    def __call__(self, *args: Any) -> Any:
        return self._dispatcher(*args)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._dispatcher, name)

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # `isinstance` consults this, so numba sees one of its own.
        return type(self._dispatcher)


class _Overridden(_Deferred):
    """Is another function to numba, while `py_func` stays the source for a GPU."""

    def __init__(self, function: _Deferred, path: str) -> None:
        super().__init__(function._function, function._options)
        self.py_func, self._path = function._function, path

    @cached_property
    def _dispatcher(self) -> Any:
        _start_numba()
        return resolve_name(self._path)._dispatcher

    @cached_property
    def _fingerprint(self) -> str:
        _start_numba()
        return resolve_name(self._path)._fingerprint


def _describe_code(code: CodeType, namespace: dict[str, Any]) -> list[Any]:
    """Return the bytecode and the values that it references, as reproducible plain values."""
    description: list[Any] = [code.co_code, code.co_names]
    values = [*code.co_consts, *(namespace.get(name) for name in code.co_names)]
    modules = [value for value in values if type(value) is ModuleType]
    values += [vars(module).get(name) for module in modules for name in code.co_names]
    for value in values:
        if isinstance(value, _Deferred):
            description.append(value._fingerprint)
        elif isinstance(value, CodeType):
            description.append(_describe_code(value, namespace))
        elif type(value).__module__ == "numba.core.extending":  # An intrinsic generates code.
            description.append(_read_intrinsic_sources(value))
        elif isinstance(value, int | float | str | tuple | np.generic):
            description.append(value)
        elif isinstance(value, np.ndarray):
            description.append((value.dtype, value.shape, value.tobytes()))
    return description


def _read_intrinsic_sources(intrinsic: Any) -> list[bytes]:
    """Return the file of `intrinsic`, and those of this package's functions that it imports."""
    function = inspect.unwrap(intrinsic)
    imported = [value for value in function.__globals__.values() if type(value) is FunctionType]
    functions = [function, *(f for f in imported if f.__module__.startswith("eigencut."))]
    return [Path(path).read_bytes() for path in sorted(set(map(inspect.getfile, functions)))]


def _jit[Function: Callable[..., Any]](function: Function, **options: Any) -> Function:
    return cast(Function, _Deferred(function, _OPTIONS | options))


def compiled[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile on first use, cache on disk, and run without the interpreter lock."""
    return _jit(function, cache=True)


def vectorized[Function: Callable[..., Any]](function: Function) -> Function:
    """Like `compiled`, but sums may be reordered, so that the CPU can use vector instructions."""
    return _jit(function, cache=True, fastmath=_REORDERED)


def inlined[Function: Callable[..., Any]](function: Function) -> Function:
    """Like `vectorized`, but inlined into its callers. Only kernels may call it."""
    return _jit(function, fastmath=_REORDERED, forceinline=True, no_cpython_wrapper=True)


def overridden_on_cpu[Function: Callable[..., Any]](path: str) -> Callable[[Function], Function]:
    """Replace an `inlined` function on the CPU by the one at `path`, imported on first use."""

    def override(function: Function) -> Function:
        return cast(Function, _Overridden(cast(_Deferred, function), path))

    return override


@compiled
def get_thread_index() -> int:
    """Return the thread's index in the grid on a GPU, and 0 on the CPU."""
    return 0


@compiled
def get_grid_stride() -> int:
    """Return the number of threads that share the rows of one call."""
    return 1
