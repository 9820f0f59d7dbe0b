"""Every public feature runs on a device, and gives nearly what it gives on the CPU."""

import inspect
import sys

import numpy as np
import pytest

import eigencut
from eigencut import SpectralClustering, SpectralEmbedding
from eigencut.input.validation import validate_matrix
from eigencut.kernels.backend import CPU, is_on_gpu, to_host
from tests.gpu import features
from tests.gpu.features import FEATURES, NEW, X, check_feature


@pytest.mark.parametrize("name", FEATURES)
def test_feature_agrees_with_the_cpu_and_repeats(name, gpu_device):
    check_feature(name, gpu_device)


def list_public_members(estimator_class):
    """Return "Class.member" for the public methods and lazy attributes that eigencut defines."""
    return {
        f"{estimator_class.__name__}.{name}"
        for base in estimator_class.__mro__
        if base.__module__.startswith("eigencut.")
        for name in vars(base)
        if not name.startswith(("_", "set_"))
    }


@pytest.fixture
def used_names(monkeypatch):
    """The public functions called, classes used and members that `features` reads, at run time."""
    names = set()

    def get_attribute(instance, attribute):
        names.add(type(instance).__name__)
        if sys._getframe(1).f_globals is vars(features):
            names.add(f"{type(instance).__name__}.{attribute}")
        return object.__getattribute__(instance, attribute)

    def wrap_function(name, function):
        def record_call(*args, **options):
            names.add(name)
            return function(*args, **options)

        return record_call

    for name in eigencut.__all__:
        value = getattr(eigencut, name)
        if inspect.isclass(value):
            monkeypatch.setattr(value, "__getattribute__", get_attribute, raising=False)
        elif inspect.isfunction(value):
            monkeypatch.setitem(vars(eigencut), name, wrap_function(name, value))
    return names


def test_the_features_execute_every_public_name(used_names):
    expected = {name for name in eigencut.__all__ if callable(getattr(eigencut, name))}
    expected |= list_public_members(SpectralClustering) | list_public_members(SpectralEmbedding)
    for run_feature in FEATURES.values():
        run_feature(CPU.put)
    missing = sorted(expected - used_names)
    assert not missing, f"No feature in tests/gpu/features.py uses {missing}."


def test_results_are_on_the_device_of_the_input(gpu_device):
    from_host = SpectralClustering(3, device="gpu").fit(X)
    on_host = SpectralClustering(3, device="cpu").fit(gpu_device.put(X))
    assert (from_host.report_.device, on_host.report_.device) == ("gpu", "cpu")
    assert isinstance(from_host.labels_, np.ndarray) and isinstance(
        from_host.embedding_, np.ndarray
    )
    assert is_on_gpu(on_host.labels_) and is_on_gpu(on_host.embedding_)
    for model in from_host, on_host:
        assert isinstance(model.predict(NEW), np.ndarray)
        assert is_on_gpu(model.predict(gpu_device.put(NEW)))


def test_a_cuda_tensor_is_neither_copied_nor_modified(fake_gpu):
    from tests.gpu.arrays import CudaTensor

    rows = fake_gpu.put(X)
    assert validate_matrix(CudaTensor(rows)).data.ptr == rows.data.ptr
    model = SpectralClustering(3).fit(CudaTensor(rows))
    assert is_on_gpu(model.labels_) and is_on_gpu(model.predict(CudaTensor(rows)))
    assert np.array_equal(to_host(rows), X)


def test_bad_rows_on_the_device_are_named(gpu_device):
    with pytest.raises(ValueError, match=f"NaN or infinity, first in row {len(X)}"):
        SpectralClustering(3).fit(gpu_device.put(np.vstack([X, [[0, np.nan]]])))
