"""`Gpu` satisfies the `Device` interface, and the fake GPU rejects and counts what a GPU would."""

import inspect
import pickle
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import sparse

pytest.importorskip("cupy", reason="The fake GPU checks calls against CuPy: install it.")

import cupy
from cupyx.scipy.sparse import csr_matrix

from eigencut.kernels import backend, cuda
from eigencut.kernels.backend import is_on_gpu, to_host
from eigencut.kernels.csr import sum_rows
from tests.gpu import rules
from tests.gpu.arrays import CudaTensor, DeviceArray
from tests.gpu.fake_gpu import use_fake_gpu
from tests.gpu.namespace import FakePool

HOST = np.arange(4.0)


def test_inspecting_host_input_does_not_import_cupy():
    script = (
        "import sys, numpy; from eigencut.kernels import backend, cuda; X = numpy.ones(3);"
        "assert not backend.is_on_gpu(X) and not backend.is_on_gpu([1]);"
        "assert backend.convert_gpu_sparse(X) is X and 'cupy' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_gpu_sparse_input_is_copied_to_the_host():
    matrix = sparse.eye_array(3)

    class OnGpu(csr_matrix):
        def __init__(self):  # The real one needs a device.
            pass

        def get(self):
            return matrix

    assert backend.convert_gpu_sparse(OnGpu()) is matrix
    assert backend.convert_gpu_sparse(matrix) is matrix


def test_a_cuda_tensor_is_imported_without_a_copy(fake_gpu):
    array = fake_gpu.put(HOST)
    fake_gpu.counts.reset()
    assert is_on_gpu(CudaTensor(array))
    assert fake_gpu.put(CudaTensor(array)).data.ptr == array.data.ptr
    assert fake_gpu.counts.largest_transfer == 0


def test_cupy_allocates_through_a_method_of_its_pool():
    assert cupy.cuda.get_allocator().__self__ is cupy.get_default_memory_pool()
    methods = [name for name, value in vars(FakePool).items() if inspect.isfunction(value)]
    assert all(hasattr(cupy.cuda.MemoryPool, name) for name in methods)


def test_blocks_shrink_only_when_device_memory_is_low():
    with use_fake_gpu(2**26) as device:
        usual, reserved = device.block_bytes, [device.xp.zeros(2**25, np.uint8)]
        assert device.block_bytes == usual < 2**22
        reserved.append(device.xp.zeros(7 * 2**22, np.uint8))
        assert 16 * device.block_bytes < device.get_free_bytes() < 2**23
        with pytest.raises(MemoryError):
            device.xp.zeros(2**23, np.uint8)


@pytest.mark.parametrize("layout", [np.array, np.asfortranarray, lambda a: a[::2], np.ravel])
def test_a_large_array_is_uploaded_in_chunks(fake_gpu, monkeypatch, layout):
    monkeypatch.setattr(cuda, "_UPLOAD_BYTES", 100)
    host = layout(np.arange(303.0).reshape(101, 3))
    array = fake_gpu.put(host)
    assert fake_gpu.counts.largest_to_device <= 100
    assert np.array_equal(to_host(array), host)


@pytest.mark.parametrize(("limit", "free_bytes"), [(0, 300), (150, 100), (10**6, 300)])
def test_free_bytes_counts_the_pool_within_its_limit(fake_gpu, monkeypatch, limit, free_bytes):
    vars(fake_gpu.xp.pool).update(cached_bytes=200, held_bytes=50, limit=limit)
    monkeypatch.setattr(fake_gpu.xp.cuda.runtime, "memGetInfo", lambda: (100, 1000))
    assert fake_gpu.get_free_bytes() == free_bytes


def test_matmul_tf32_uses_tensor_cores_only_where_supported(fake_gpu, monkeypatch):
    value = fake_gpu.put(np.full((1, 1), 1 + 2.0**-15, np.float32))
    assert float(fake_gpu.matmul_tf32(value, value)[0, 0]) == 1
    turing = SimpleNamespace(compute_capability="75", cublas_handle=1)
    assert all(hasattr(cupy.cuda.Device, name) for name in vars(turing))
    monkeypatch.setattr(fake_gpu.xp.cuda, "Device", lambda: turing)
    assert float(fake_gpu.matmul_tf32(value, value)[0, 0]) > 1


def run_statement(code, device):
    """Run a line with device arrays `x` (floats) and `i` (integers, one repeated)."""
    names = {"np": np, "sparse": sparse, "row_sums": sum_rows, "host": HOST.copy(), "xp": device.xp}
    names |= {"x": device.xp.arange(4.0), "i": device.xp.arange(4) // 2, "indptr": np.array([0, 4])}
    exec(code, names)


@pytest.mark.parametrize(
    "code",
    [
        "np.asarray(x)",
        "np.from_dlpack(x)",
        "x + host",
        "host * x",
        "host += x",
        "x @ host",
        "x + [1, 2, 3, 4]",
        "host[i]",
        "host[:] = x",
        "x[:] = host",
        "sparse.eye_array(4) @ x",
        "xp.concatenate([x, host])",
        "xp.where(host > 1, x, 0)",
        "xp.sum(host)",
        "xp.sort([2, 1])",
        "xp.repeat(x, np.ones(4, int))",
        "xp.zeros(i.max())",
        "range(i.max())",
        "round(x.sum())",
        "{x.sum()}",
        "row_sums(xp.asarray(indptr), host)",
        "xp.errstate",
        "xp.random.default_rng(0)",
        "x.max(initial=0)",
        "xp.sum(x, where=x > 0)",
        "xp.sqrt(x, where=x > 0, out=x)",
        "xp.maximum.accumulate(x)",
        "xp.argsort(x, kind='quicksort')",
        "xp.lexsort((x, x))",
        "xp.unique(x[:, None], axis=0)",
        "x[::2].sort()",
        "xp.add.at(x, i, 1.0)",
        "xp.add.at(i.astype(np.int8), i, 1)",
        "xp.add.reduceat(x, i)",
        "xp.bincount(i, x)",
        "x.cumsum()",
        "x.cumsum(axis=0)",
        "x[1:] = x[:-1]",
        "xp.argpartition(x, np.int64(1))",
        "x[i] = x + 1",
        "x[xp.arange(4)[::-1]] = x",
    ],
)
def test_invalid_device_operations_pass_on_the_cpu_and_raise_on_the_fake_gpu(fake_gpu, code):
    run_statement(code, backend.CPU)
    error_types = TypeError, ValueError, AttributeError, NotImplementedError, BufferError
    with pytest.raises(error_types):
        run_statement(code, fake_gpu)


@pytest.mark.parametrize(
    ("code", "n_synchronizations"),
    [
        ("np.sqrt(x) * np.float32(2) + x.sum() + x[0]", 0),
        ("xp.where(x > 1, x, 0); xp.repeat(x, 2); x[None].cumsum(axis=1); i.cumsum()", 0),
        ("x[i] = i * 2.0; x[i] = 0; xp.add.at(i, i.copy(), 1); xp.maximum.at(x, i, 1.0)", 0),
        ("float(x.sum()); int(i[0]); bool(x.any())", 3),
        ("x[x > 1]", 1),
        ("x[x > 1] = 0", 1),
        ("x[: i.max()]", 1),
        ("xp.flatnonzero(x); x.nonzero(); xp.where(x)", 3),
        ("xp.unique(i)", 1),
        ("xp.bincount(i)", 2),
        ("xp.repeat(x, i)", 1),
        ("xp.linalg.eigh(xp.eye(2))", 1),
    ],
)
def test_synchronizations_are_counted(fake_gpu, code, n_synchronizations):
    run_statement(code, fake_gpu)
    assert fake_gpu.counts.synchronizations == n_synchronizations


def test_transfers_and_launches_are_counted(fake_gpu):
    sums = sum_rows(fake_gpu.put(np.array([0, 1, 4])), fake_gpu.put(HOST))
    assert to_host(sums[np.array([1], np.int32)]) == 6
    counts = fake_gpu.counts
    assert (counts.bytes_to_device, counts.bytes_to_host) == (24 + 32 + 4, sums.itemsize)
    assert (counts.largest_transfer, counts.launches) == (32, 1)


def test_elements_and_reductions_stay_on_the_device(fake_gpu):
    array = fake_gpu.put(HOST)
    first = array[0]
    for result in first, array.sum(), array @ array, fake_gpu.xp.count_nonzero(array):
        assert isinstance(result, DeviceArray)
        assert result.shape == ()
    array += 5
    assert float(first) == 5  # An element is a view, where NumPy gives a copy.


def test_a_result_must_have_the_type_of_cupys_own_loop():
    operands = np.ones(2, np.float32), 0.5
    rules.check_promotion("add", operands, operands[0])
    with pytest.raises(TypeError, match="float32 in CuPy"):
        rules.check_promotion("add", operands, np.ones(2))


def test_single_precision_has_no_subnormal_numbers(fake_gpu):
    assert float(fake_gpu.put(np.float32([1e-30]))[0] * 1e-10) == 0


def test_a_failed_factorization_raises_nothing_as_in_cupy(fake_gpu):
    factor = fake_gpu.xp.linalg.cholesky(fake_gpu.put(-np.eye(2)))
    assert np.isnan(to_host(factor)).all()


def test_pickling_goes_through_the_host(fake_gpu):
    copy = pickle.loads(pickle.dumps(fake_gpu.xp.arange(4.0)))
    assert fake_gpu.counts.bytes_to_host == fake_gpu.counts.bytes_to_device == HOST.nbytes
    assert is_on_gpu(copy)
    assert np.array_equal(to_host(copy), HOST)
