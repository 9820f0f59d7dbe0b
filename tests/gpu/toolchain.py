"""Take a kernel from CUDA C to sm_90 machine code, and to a simulation on the host.

CuPy's public interface needs a device for all this, so the private one is used here.
"""

import ctypes
import re
import shutil
import subprocess
from pathlib import Path

import cupy
import numpy as np
from cupy._core import core
from cupy.cuda import compiler
from numba.extending import is_jitted

from eigencut.kernels import warps
from eigencut.kernels.transpile import WARP_SIZE, count_threads_per_row
from tests.gpu.recording import assert_same_result, copy_arguments, get_kernel_name

_HERE = Path(__file__).parent
_FLAGS = ["-std=c++17", "-fPIC", "-w", "-ffp-contract=off", "-fno-strict-aliasing", "-fwrapv"]
_FLAGS += ["-DCUPY_JIT_MODE", f"-I{Path(cupy.__file__).parent / '_core' / 'include'}"]
_NVRTC_FLAGS = "-arch=sm_90", "-default-device", "-ftz=true"  # as CuPy sets them on an H100
_FIRST_NVRTC_WITH_PCH = (12, 8)


def find_missing_tool():
    """Return what is missing for these checks, or None."""
    if not shutil.which("g++"):
        return "g++ is not installed."
    if not hasattr(core, "add_runtime_include_dirs"):
        return "Compiling without a device needs CuPy 14.3 or later."
    try:
        compiler._get_nvrtc_version()
        core.add_runtime_include_dirs(())
    except (ImportError, OSError, RuntimeError):
        return "NVRTC or CUDA's headers are missing: install nvidia-cuda-{nvrtc,runtime}."
    return None


def compile_for_sm90(cuda, header_cache):
    includes = "".join(f"#include <{header}>\n" for header in core._cupy_header_list)
    options = core.add_runtime_include_dirs((*cuda.options, *_NVRTC_FLAGS))
    if compiler._get_nvrtc_version() >= _FIRST_NVRTC_WITH_PCH:  # Headers take most of the time.
        options += ("-pch", f"--pch-dir={header_cache}", "--pch-messages=false")
    program = compiler._NVRTCProgram(includes + cuda.code, method="cubin")
    return bytes(program.compile(core.add_cupy_include_dirs(options))[0])


class Simulator:
    """Builds kernels with g++ in `directory`, linked to an `observer` of their accesses."""

    def __init__(self, directory, observer=_HERE / "access_checker.cpp"):
        self.directory, self._n_built = Path(directory), 0
        shutil.copy(_HERE / "host.h", directory)
        self._build("-xc++-header", "host.h", "-o", "host.h.gch")
        self._runtime = self.directory / "runtime.so"
        self._build("-O2", "-shared", _HERE / "scheduler.cpp", observer, "-o", self._runtime)
        self.observer = ctypes.CDLL(self._runtime)

    def _build(self, *args, source=""):
        command = ["g++", *_FLAGS, f"-I{_HERE}", *args]
        done = subprocess.run(
            command, input=source, cwd=self.directory, text=True, capture_output=True
        )
        assert done.returncode == 0, done.stderr[:3000]

    def load(self, cuda):
        self._n_built += 1
        library = self.directory / f"kernel{self._n_built}.so"
        source = cuda.code.replace('#include "cupy/float16.cuh"', "") + (
            f'\nextern "C" void run_thread(void** args) {{ call_kernel({cuda.func_name}, args); }}'
        )
        # -Bsymbolic keeps one kernel's functions from replacing another's of the same name.
        options = "-include", "host.h", "-shared", "-Wl,-Bsymbolic", "-o", library
        self._build(*options, "-xc++", "-", "-xnone", self._runtime, source=source)
        return ctypes.CDLL(library).run_thread

    def check(self, run_thread, launch, *, exact):
        """Assert race-free, in-bounds accesses and numba's result under two thread orders."""
        name, threads_per_row = get_kernel_name(launch.kernel), count_threads_per_row(launch.kernel)
        n_warps = launch.before[1] * threads_per_row // WARP_SIZE + 1
        # In a grid of one warp, each thread takes several rows.
        for grid_size, backwards in (1, False), (n_warps, True):
            args, faults = copy_arguments(launch.before), (ctypes.c_long * 3)()
            self.observer.check_launch(
                run_thread, pack_arguments(args), grid_size, threads_per_row > 1, backwards, faults
            )
            n_out_of_bounds, n_shared, n_divergent = faults
            assert not n_out_of_bounds, f"{name} indexes below 0 or past the end."
            assert not n_shared, f"Two threads of {name} write to one element."
            assert not n_divergent, f"Some lanes of {name} skip a collective operation."
            assert_same_result(launch, args, exact=exact)


def pack_arguments(args):
    """Return the `void**` with which CUDA would call a kernel."""
    values = [_as_cuda_argument(arg) for arg in args]
    pointers = (ctypes.c_void_p * len(args))(*(value.ctypes.data for value in values))
    pointers.values = values  # This keeps them alive.
    return pointers


def _as_cuda_argument(arg):
    if np.isscalar(arg):
        return np.array(arg)
    return np.array([arg.ctypes.data, arg.size, *arg.shape, *arg.strides], np.int64)


def is_bitwise_reproducible(function):
    """Return whether both compilers must give the same bits: no reordering, no exp or log."""
    code, names = function.py_func.__code__, function.py_func.__globals__
    if function.__module__ == warps.__name__:
        return function is not warps.sum_over_warp
    if function.targetoptions.get("fastmath") or any(
        map(re.compile("(exp|log)(2|1p|m1)?$").match, code.co_names)
    ):
        return False
    return all(
        is_bitwise_reproducible(names[name]) for name in code.co_names if is_jitted(names.get(name))
    )
