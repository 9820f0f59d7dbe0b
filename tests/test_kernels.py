"""Every kernel compiles for a GPU, and its CUDA text computes what numba computes."""

import numpy as np
import pytest

pytest.importorskip("cupy", reason="Kernels are transpiled by CuPy: install it.")

from eigencut.kernels.backend import launch_kernel
from eigencut.kernels.jit import compiled, get_grid_stride, get_thread_index
from eigencut.kernels.warps import get_lane_index, get_warp_count, get_warp_index, sync_warp
from tests.gpu import toolchain
from tests.gpu.recording import (
    assert_same_result,
    find_kernels,
    get_kernel_name,
    group_launches_by_kernel,
    record_launches,
)
from tests.gpu.transpiler import get_kernel_signature, transpile
from tests.gpu.workload import HOST_ONLY, WORKLOAD

xp = np
KERNELS = {name: kernel for name, kernel in find_kernels().items() if name not in HOST_ONLY}


@pytest.fixture(scope="module")
def simulator(tmp_path_factory):
    if missing := toolchain.find_missing_tool():
        pytest.skip(missing)
    return toolchain.Simulator(tmp_path_factory.mktemp("simulation"))


@pytest.fixture(scope="module")
def launches():
    return group_launches_by_kernel(WORKLOAD)


def check_launches(simulator, kernel, launches):
    for signature in dict.fromkeys(get_kernel_signature(launch.before) for launch in launches):
        cuda = transpile(kernel, signature)
        assert toolchain.compile_for_sm90(cuda, simulator.directory).startswith(b"\x7fELF")
        simulate = simulator.load(cuda)
        for launch in launches:
            if get_kernel_signature(launch.before) == signature:
                simulator.check(simulate, launch, exact=toolchain.is_bitwise_reproducible(kernel))


def modifies_arguments(launch):
    return any(
        np.asarray(before).tobytes() != np.asarray(after).tobytes()
        for before, after in zip(launch.before, launch.after, strict=True)
    )


@pytest.mark.parametrize("step", WORKLOAD)
def test_workload_runs_on_the_fake_gpu(step):
    launched = {get_kernel_name(launch.kernel) for launch in record_launches(step)}
    assert launched
    assert launched <= KERNELS.keys()


@pytest.mark.parametrize("name", KERNELS)
def test_workload_exercises_the_kernel(name, launches):
    assert any(map(modifies_arguments, launches[KERNELS[name]])), "Extend tests/gpu/workload.py."


@pytest.mark.parametrize("name", KERNELS)
def test_kernel_compiles_for_sm90_and_its_simulation_equals_numba(name, launches, simulator):
    assert launches[KERNELS[name]], "Extend tests/gpu/workload.py."
    check_launches(simulator, KERNELS[name], launches[KERNELS[name]])


def test_recorded_launches_repeat_on_each_device(device, launches):
    for kernel_launches in launches.values():
        for launch in kernel_launches:
            # A real GPU fuses multiplications with additions.
            assert_same_result(launch, launch.repeat_on(device), exact=False)


@compiled
def _add_to_shared_element(lo, hi, values, out):
    for i in range(lo + get_thread_index(), hi, get_grid_stride()):
        out[0] += values[i]


@compiled
def _read_previous_row(lo, hi, values, out):
    for i in range(lo + get_thread_index(), hi, get_grid_stride()):
        out[i] = out[max(i - 1, 0)] + values[i]


@compiled
def _use_negative_index(lo, hi, values, out):
    for i in range(lo + get_thread_index(), hi, get_grid_stride()):
        out[i] = values[i - 1]


@compiled
def _overflow_int32(lo, hi, values, out):
    for i in range(lo + get_thread_index(), hi, get_grid_stride()):
        out[i] = values[i] * values[i]


@compiled
def _round_local_variable(lo, hi, values, out):
    for i in range(lo + get_thread_index(), hi, get_grid_stride()):
        fraction = xp.float32(values[i])
        fraction = fraction / 3.0
        out[i] = fraction


@compiled
def _ignore_thread_index(lo, hi, values, out):
    for i in range(lo, hi):
        out[i] += values[i]


@compiled
def _skip_barrier(lo, hi, values, out):
    for i in range(lo + get_warp_index(), hi, get_warp_count()):
        if get_lane_index() == 0:
            sync_warp()
            out[i] = values[i]


@compiled
def _race_within_warp(lo, hi, values, out):
    for i in range(lo + get_warp_index(), hi, get_warp_count()):
        out[i] += values[i]


@compiled
def _take_slice(lo, hi, values, out):
    for i in range(lo + get_thread_index(), hi, get_grid_stride()):
        out[i] = values[i:][0]


@compiled
def _use_cpp_keyword(lo, hi, values, out):
    for i in range(lo + get_thread_index(), hi, get_grid_stride()):
        new = values[i]
        out[i] = new


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (_add_to_shared_element, "write to one element"),
        (_read_previous_row, "differs from numba"),
        (_use_negative_index, "below 0"),
        (_overflow_int32, "differs from numba"),
        (_round_local_variable, "differs from numba"),
        (_ignore_thread_index, "write to one element"),
        (_skip_barrier, "skip a collective"),
        (_race_within_warp, "differs from numba"),
        (_take_slice, "Not supported"),
        (_use_cpp_keyword, "expected an identifier|expected a type"),
    ],
)
def test_injected_kernel_faults_are_detected(simulator, kernel, message):
    def run_workload(device):
        values = device.put(np.arange(100_000, 100_040, dtype=np.int32))
        launch_kernel(kernel, 40, values, device.xp.zeros(40))

    with pytest.raises(Exception, match=message):
        check_launches(simulator, kernel, record_launches(run_workload))
