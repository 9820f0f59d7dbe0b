"""Input on another GPU, or in another library's GPU container, gives the result of a CuPy array."""

import importlib.util
import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import eigencut
from eigencut import SpectralClustering
from eigencut.kernels.backend import is_on_gpu, to_host
from tests.gpu.counters import memory
from tests.gpu.features import FEATURES, NEW, X


def put_on_second_gpu(fake_gpu, array):
    with fake_gpu.xp.cuda.Device(1):
        return fake_gpu.put(array)


@pytest.mark.parametrize(
    "name",
    [
        "fitted_methods, weighted",
        "splits",
        "functions of a graph",
        "cluster_embedding",
        "neighbors, by cosine",
        "embedding, method=anchor, n_landmarks=60",
    ],
)
def test_work_runs_on_the_gpu_of_its_input(fake_gpu, name):
    # A fake array raises if it is used while another device is current.
    results = FEATURES[name](lambda array: put_on_second_gpu(fake_gpu, array))
    assert {value.device_index for value in results.values() if is_on_gpu(value)} == {1}
    assert memory.current_device == 0


def test_a_model_keeps_its_gpu_and_predicts_on_the_gpu_of_the_input(fake_gpu):
    model = SpectralClustering(3).fit(put_on_second_gpu(fake_gpu, X))
    labels = model.predict(fake_gpu.put(NEW))
    assert labels.device_index == 0
    assert np.array_equal(to_host(labels), model.predict(NEW))
    assert repr(eigencut.diagnose(model)) and repr(eigencut.compare_n_clusters(model, range(2, 4)))
    assert model.fit(fake_gpu.put(X)).labels_.device_index == 0


def test_a_fit_releases_cached_blocks(fake_gpu):
    fake_gpu.xp.pool.cached_bytes = 2**30
    SpectralClustering(3).fit(fake_gpu.put(X))
    assert fake_gpu.xp.pool.free_bytes() == 0


@pytest.fixture
def cudf_frame(fake_gpu, monkeypatch):
    """The part of `cudf.DataFrame` that is used, over pandas: cuDF needs a GPU."""
    pandas = pytest.importorskip("pandas")

    class Frame(pandas.DataFrame):
        _constructor = property(lambda self: Frame)

        def to_cupy(self, na_value):
            return fake_gpu.put(self.to_numpy(na_value=na_value))

        def __array__(self, *_, **__):
            raise TypeError("Implicit conversion to a host NumPy array is not allowed.")

    monkeypatch.setitem(sys.modules, "cudf", SimpleNamespace(DataFrame=Frame, Series=()))
    return Frame(X, columns=["a", "b"])


def test_a_cudf_frame_is_clustered_on_the_gpu(fake_gpu, cudf_frame):
    model = SpectralClustering(3).fit(cudf_frame)
    expected = to_host(SpectralClustering(3).fit_predict(fake_gpu.put(X)))
    assert model.report_.device == "gpu"
    assert np.array_equal(model.labels_.get(), expected)
    assert np.array_equal(model.predict(cudf_frame).get(), expected)


def test_errors_name_the_text_column_or_missing_row_of_a_cudf_frame(cudf_frame):
    with pytest.raises(TypeError, match=r"\['name'\] are not numeric"):
        SpectralClustering(3).fit(cudf_frame.assign(name="text"))
    cudf_frame.loc[7, "a"] = None
    with pytest.raises(ValueError, match="NaN or infinity, first in row 7"):
        SpectralClustering(3).fit(cudf_frame)


JAX_PROGRAM = """
import jax, numpy as np
from eigencut import SpectralClustering
from tests.gpu.features import X

jax.config.update("jax_num_cpu_devices", 2)
half = jax.numpy.asarray(X, "bfloat16")
mesh = jax.make_mesh((2,), ("rows",), devices=jax.devices("cpu"))
sharded = jax.device_put(half, jax.NamedSharding(mesh, jax.P("rows")))
expected = SpectralClustering(3).fit_predict(half.astype("float32")).tolist()
on_host = np.asarray(half)
assert SpectralClustering(3).fit_predict(half).tolist() == expected
expected = SpectralClustering(3).fit_predict(on_host.astype("float32")).tolist()
for rows in sharded, on_host:
    model = SpectralClustering(3).fit(rows)
    assert model.labels_.tolist() == model.predict(rows).tolist() == expected
"""


def test_bfloat16_and_sharded_jax_arrays_equal_float32():
    if not importlib.util.find_spec("jax"):
        pytest.skip("JAX is not installed.")
    # In this process JAX would start threads, claim GPU memory and fix its number of devices.
    environment = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    subprocess.run([sys.executable, "-c", JAX_PROGRAM], check=True, env=environment)
