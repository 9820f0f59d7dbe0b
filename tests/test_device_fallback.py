"""Without a GPU that can do the job, "auto" uses the CPU and says why; "gpu" says what to do."""

import ctypes
import os
import sys
import warnings
from unittest import mock

import numpy as np
import pytest
from scipy import sparse

from eigencut import SpectralClustering
from eigencut.kernels import cuda_context
from eigencut.kernels.cuda_context import require_gpu
from eigencut.streaming import placement
from eigencut.utils import memory
from tests.gpu.features import generate_blobs

X = generate_blobs(2000)


@pytest.fixture(autouse=True)
def reset_gpu_probe(monkeypatch):
    """Forget the GPU, pretend that a driver loads, and let small inputs count as large."""
    monkeypatch.setattr(cuda_context, "ctypes", type("Loader", (), {"CDLL": str}))
    monkeypatch.setattr(placement, "_MIN_GPU_ROWS", 1000)
    monkeypatch.setattr(memory, "_MAX_UNCHECKED_BYTES", 0)
    with mock.patch.object(cuda_context, "_probe_result", None):
        yield


@pytest.fixture
def probed_xp(fake_gpu, monkeypatch):
    """The fake GPU's namespace as the module `cupy`, which the real probes then try."""
    monkeypatch.setitem(sys.modules, "cupy", fake_gpu.xp)
    # `monkeypatch` outlives `fake_gpu`, and would put its patch back for good.
    with mock.patch.object(cuda_context, "_probe_result", None):
        yield fake_gpu.xp


def assert_falls_back(reason, X=X):
    with warnings.catch_warnings(action="error"):
        model = SpectralClustering(3).fit(X)
    assert model.report_.device == "cpu"
    assert reason in model.report_.device_reason
    assert len(model.report_.device_reason) < 60 and "\n" not in model.report_.device_reason
    assert np.array_equal(model.labels_, SpectralClustering(3, device="cpu").fit_predict(X))


def assert_gpu_fit_raises(message, kind=RuntimeError):
    with pytest.raises(kind, match=message):
        SpectralClustering(3, device="gpu").fit(X)


def test_without_cupy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert_falls_back("CuPy")
    assert_gpu_fit_raises(r"CuPy cannot be imported.*\.\[cuda12\].*\.\[cuda13\]")


def test_without_a_driver_cupy_is_not_imported(monkeypatch):
    monkeypatch.setattr(cuda_context.ctypes, "CDLL", lambda name: ctypes.CDLL(f"missing-{name}"))
    monkeypatch.delitem(sys.modules, "cupy", raising=False)
    assert_falls_back("driver")
    assert_gpu_fit_raises("Install NVIDIA's driver.*pip install")
    assert "cupy" not in sys.modules


@pytest.mark.parametrize(
    ("name", "owner", "attribute"),
    [
        ("NVIDIA GPU", lambda xp: xp, "asarray"),
        ("NVRTC", lambda xp: xp.ndarray, "__add__"),
        ("cuBLAS", lambda xp: xp.cuda.cublas, "gemmStridedBatchedEx"),
        ("cuSOLVER", lambda xp: xp.linalg, "eigh"),
    ],
)
def test_a_broken_library_is_named_and_probed_once(probed_xp, monkeypatch, name, owner, attribute):
    calls = []

    def raise_load_error(*args):
        calls.append(args)
        raise OSError("\n=====\nlibrary not found\nand a long listing")

    monkeypatch.setattr(owner(probed_xp), attribute, raise_load_error)
    assert_falls_back(name)
    assert_gpu_fit_raises(rf"{name}.*library not found\. .*pip install")
    assert len(calls) == 1


def test_a_device_that_passes_the_probes_is_kept(probed_xp):
    assert require_gpu().name == "gpu"
    assert require_gpu() is require_gpu()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_does_not_use_the_gpu_of_its_parent(probed_xp):
    require_gpu()
    if (child := os.fork()) == 0:
        os._exit(cuda_context._probe_result is not None)
    assert os.waitpid(child, 0)[1] == 0


def test_auto_takes_a_working_gpu_for_large_input_only(fake_gpu):
    assert SpectralClustering(3).fit(X).report_.device == "gpu"
    fake_gpu.counts.reset()
    assert_falls_back("too small", X[:500])
    assert_falls_back("sparse", sparse.csr_array(X))
    assert fake_gpu.counts.bytes_to_device == 0


def test_a_job_that_cannot_fit_is_not_started(fake_gpu, monkeypatch):
    monkeypatch.setattr(fake_gpu, "get_free_bytes", lambda: 4 * X.nbytes)
    assert_falls_back("GB free")
    assert_gpu_fit_raises('GB are free on the GPU. Use device="auto"', MemoryError)
    assert fake_gpu.counts.bytes_to_device == 0


def test_out_of_memory_during_fit_falls_back_to_the_cpu(fake_gpu, monkeypatch):
    from tests.gpu.counters import memory as held

    monkeypatch.setattr(fake_gpu, "get_free_bytes", lambda: 2**30)
    monkeypatch.setattr(held, "total_bytes", held.used_bytes + 4 * X.nbytes)
    assert_falls_back("ran out of memory")
    assert fake_gpu.counts.bytes_to_device >= X.nbytes
    assert_gpu_fit_raises("Out of memory", MemoryError)


ALLOCATION_ERRORS = [
    MemoryError("std::bad_alloc: out_of_memory"),
    RuntimeError("CUBLAS_STATUS_ALLOC_FAILED"),
    RuntimeError("CUBLAS_STATUS_NOT_INITIALIZED"),
    RuntimeError("CUSOLVER_STATUS_ALLOC_FAILED"),
    RuntimeError("cudaErrorMemoryAllocation: out of memory"),
    RuntimeError("CUDA_ERROR_OUT_OF_MEMORY: out of memory"),
]


@pytest.mark.parametrize("error", ALLOCATION_ERRORS, ids=str)
def test_a_probe_that_runs_out_of_memory_is_repeated(probed_xp, error):
    with mock.patch.object(probed_xp.linalg, "eigh", side_effect=error, create=True):
        assert_falls_back("out of memory")
        assert_gpu_fit_raises("out of memory(?!.*(driver|pip)).*Free device memory")
    assert require_gpu().name == "gpu"


@pytest.mark.parametrize("error", ALLOCATION_ERRORS, ids=str)
def test_allocation_failures_of_cuda_libraries_lead_to_the_cpu(fake_gpu, error):
    with mock.patch.object(fake_gpu, "group_by", side_effect=error):
        assert_falls_back("ran out of memory")
        assert_gpu_fit_raises(str(error), MemoryError)


def test_other_cuda_errors_are_not_hidden(fake_gpu):
    error = RuntimeError("cudaErrorIllegalAddress")
    with mock.patch.object(fake_gpu, "group_by", side_effect=error), pytest.raises(RuntimeError):
        SpectralClustering(3).fit(X)


@pytest.mark.parametrize("has_free_memory", [True, False])
def test_the_pool_of_another_allocator_counts_as_free(fake_gpu, has_free_memory):
    usual_block_bytes, runtime = fake_gpu.block_bytes, fake_gpu.xp.cuda.runtime
    allocate = mock.Mock(side_effect=None if has_free_memory else MemoryError)
    allocator = {"get_allocator": lambda: allocate, "alloc": allocate}
    with (
        mock.patch.multiple(fake_gpu.xp.cuda, create=True, **allocator),
        mock.patch.object(runtime, "memGetInfo", return_value=(0, runtime.memGetInfo()[1])),
    ):
        assert (fake_gpu.block_bytes == usual_block_bytes) == has_free_memory
        assert (SpectralClustering(3).fit(X).report_.device == "gpu") == has_free_memory
        if has_free_memory:
            assert SpectralClustering(3).fit(fake_gpu.put(X)).report_.method == "sparse"
