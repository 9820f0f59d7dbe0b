"""Both devices implement `Device`; groups and threads change no result."""

import multiprocessing
import threading
import time

import numpy as np
import pytest
from threadpoolctl import threadpool_info

from eigencut.kernels import backend
from eigencut.kernels.backend import CPU, launch_kernel, to_host
from eigencut.kernels.exponential import compute_clipped_exp
from eigencut.kernels.groups import Groups, build_indptr, compute_cumulative_sums, sum_by_label
from eigencut.kernels.jit import compiled, get_grid_stride, get_thread_index
from eigencut.kernels.threads import count_usable_cores, get_thread_count, map_threads, use_threads


@compiled
def _add_row_number(lo, hi, out, offset):
    for row in range(lo + get_thread_index(), hi, get_grid_stride()):
        out[row] += row + offset


@pytest.mark.parametrize("n_rows", [0, 1, 1001])
@pytest.mark.parametrize("steps", [1, 10**6])
def test_launch_visits_each_row_once(device, n_rows, steps):
    out = device.xp.zeros(n_rows + 1, np.int64)
    with use_threads(3):
        launch_kernel(_add_row_number, n_rows, out, 5, steps=steps)
    assert to_host(out).tolist() == [*range(5, n_rows + 5), 0]


def test_get_device_returns_the_device_of_an_array(device):
    array = device.put(np.arange(3))
    assert device.put(array) is array
    assert backend.get_device(array.sum()) is device
    assert backend.is_on_gpu(array) == (device is not CPU)
    assert backend.get_device(backend.to_device_like(array, np.ones(2))) is device
    assert device.get_free_bytes() > 0


def test_row_blocks_cover_the_rows_in_order(device):
    blocks = backend.map_row_blocks(device, np.arange(1000).__getitem__, 1000, device.block_bytes)
    blocks = list(blocks)
    assert len(blocks) > 1
    assert np.array_equal(np.concatenate(blocks), np.arange(1000))


@pytest.mark.parametrize("n_keys", [0, 500])
def test_group_by_lists_members_in_order_with_the_extra_key_last(device, n_keys):
    keys = np.random.default_rng(0).choice([0, 2, 3, 6, 7], n_keys)
    indptr, members = map(to_host, device.group_by(device.put(keys), 7))
    assert indptr.dtype == members.dtype == np.int32
    assert np.array_equal(members[indptr[-1] :], np.flatnonzero(keys == 7))
    for group in range(7):
        actual = members[indptr[group] : indptr[group + 1]]
        assert np.array_equal(actual, np.flatnonzero(keys == group))


@pytest.mark.parametrize("n_groups", [1, 300, 4094, 4095, 2**15 - 2, 2**15 - 1, 10**6])
@pytest.mark.parametrize("n_threads", [1, 3])
def test_group_by_of_many_labels_equals_a_stable_sort(n_groups, n_threads):
    labels = np.random.default_rng(0).integers(n_groups + 1, size=200_001)
    labels[:2] = n_groups, 0
    with use_threads(n_threads):
        indptr, members = CPU.group_by(labels, n_groups)
    assert indptr.dtype == members.dtype == np.int32
    assert np.array_equal(members, np.argsort(labels, kind="stable"))
    assert np.array_equal(indptr, np.searchsorted(labels[members], np.arange(n_groups + 1)))


@pytest.mark.parametrize("sizes", [[0, 3, 0], [256, 256, 1], [255, 2, 0, 1500, 7], [0]])
@pytest.mark.parametrize("columns", [(), (3,)])
def test_group_sums_equal_masked_sums(device, sizes, columns):
    rng = np.random.default_rng(0)
    keys = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    values = rng.integers(-99, 99, (len(keys), *columns)).astype(np.float32)  # These add exactly.
    groups = Groups.from_labels(device.put(keys), len(sizes))
    assert to_host(groups.counts).tolist() == sizes
    expected = [values[keys == group].sum(axis=0) for group in range(len(sizes))]
    assert np.array_equal(to_host(groups.sum(device.put(values))), expected)


def test_group_sums_have_the_same_bits_on_any_device_and_number_of_threads(device):
    rng = np.random.default_rng(0)
    keys, values = rng.integers(5, size=200_000), rng.standard_normal((200_000, 4))
    with use_threads(1):
        expected = sum_by_label(keys, values, 5)
    with use_threads(3):
        assert np.array_equal(
            to_host(sum_by_label(device.put(keys), device.put(values), 5)), expected
        )


def test_cumulative_sums_equal_numpy(device):
    values = np.random.default_rng(0).random(2000)
    assert to_host(compute_cumulative_sums(device.put(values))) == pytest.approx(
        values.cumsum(), rel=1e-12
    )


def test_indptr_does_not_overflow_int32(device):
    indptr = build_indptr(device.put(np.array([2**30, 0, 2**30, 2**30], np.int32)))
    assert to_host(indptr).tolist() == [0, 2**30, 2**30, 2**31, 3 * 2**30]


_LAYOUTS = {
    "rows": lambda xp, a: a,
    "columns": lambda xp, a: xp.ascontiguousarray(a.swapaxes(-1, -2)).swapaxes(-1, -2),
    "gaps": lambda xp, a: xp.concatenate([a, a], axis=-1)[..., : a.shape[-1]],
}


@pytest.mark.parametrize(
    "shapes",
    [
        [(7, 5), (5, 3)],
        [(4, 7, 5), (4, 5, 3)],
        [(4, 7, 5), (5, 3)],
        [(1, 7, 5), (4, 5, 3)],
        [(1, 5), (5, 1)],
        [(2, 7, 1), (2, 1, 3)],
        [(0, 5), (5, 3)],
        [(7, 0), (0, 3)],
    ],
    ids=str,
)
def test_matmul_tf32_meets_its_error_bound_in_any_layout(device, shapes):
    rng = np.random.default_rng(0)
    left, right = (rng.standard_normal(shape, np.float32) for shape in shapes)
    bound = 2.0**-9 * (np.abs(left) @ np.abs(right))  # Two factors with 10 bits of mantissa each.
    for left_layout in _LAYOUTS.values():
        for right_layout in _LAYOUTS.values():
            operands = (
                left_layout(device.xp, device.put(left)),
                right_layout(device.xp, device.put(right)),
            )
            product = to_host(device.matmul_tf32(*operands))
            assert (product.dtype, product.shape) == (np.float32, bound.shape)
            assert np.all(np.abs(product - left @ right) <= bound)


def test_results_come_in_order_though_later_items_finish_first():
    second_is_done = threading.Event()

    def process_item(item):
        if item == 0:
            assert second_is_done.wait(30)
        second_is_done.set()
        return item

    with use_threads(2):
        assert list(map_threads(process_item, range(40))) == list(range(40))


def test_nested_maps_run_on_the_calling_thread():
    def run_inner_map(_):
        return set(map_threads(lambda _: threading.get_ident(), range(4))), threading.get_ident()

    with use_threads(2):
        assert all(
            inner == {outer_thread} for inner, outer_thread in map_threads(run_inner_map, range(6))
        )


def test_no_task_is_running_after_an_exception():
    running = set()

    def process_item(item):
        if item == 0:
            raise KeyError(item)
        running.add(item)
        time.sleep(0.02)
        running.remove(item)

    with use_threads(2), pytest.raises(KeyError):
        list(map_threads(process_item, range(100)))
    assert not running


def test_thread_counts_nest_and_count_back_from_the_cores():
    default_count = get_thread_count()
    with use_threads(5):
        with use_threads(None):
            assert get_thread_count() == 5
        with use_threads(-1):
            assert get_thread_count() == count_usable_cores()
        with use_threads(-10_000):
            assert get_thread_count() == 1
    assert get_thread_count() == default_count


def test_blas_has_one_thread_inside_and_its_own_count_afterwards():
    def get_blas_thread_counts():
        return {
            p["filepath"]: p["num_threads"] for p in threadpool_info() if "numpy" in p["filepath"]
        }

    before = get_blas_thread_counts()
    with use_threads():
        with use_threads():
            pass
        assert get_blas_thread_counts() == dict.fromkeys(before, 1)
    assert get_blas_thread_counts() == before


def _sum_on_two_threads():
    with use_threads(2):
        return sum(map_threads(abs, range(10)))


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="Needs fork.")
def test_a_forked_child_gets_a_working_pool():
    assert _sum_on_two_threads() == 45
    with multiprocessing.get_context("fork").Pool(1) as children:
        assert children.apply_async(_sum_on_two_threads).get(30) == 45


def test_clipped_exp_equals_numpy(device):
    exponents = np.r_[-np.geomspace(1e-20, 300, 5000), 0, 1e-9, -301, -np.inf].reshape(-1, 2).T
    actual = backend.to_host(compute_clipped_exp(device.put(exponents.copy("K"))))
    np.testing.assert_allclose(actual, np.exp(exponents.clip(-300, 0)), rtol=1e-11)
    assert actual.max() == 1
