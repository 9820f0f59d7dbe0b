import pytest

from eigencut.kernels.backend import CPU, get_gpu


def _list_device_names():
    try:
        get_gpu()
    except RuntimeError:
        return ["cpu", "fake_gpu"]
    return ["cpu", "fake_gpu", "gpu"]


@pytest.fixture
def fake_gpu():
    """A strict imitation of a GPU, which `backend.get_gpu()` returns. See its `counts`."""
    pytest.importorskip("cupy", reason="The fake GPU checks calls against CuPy: install it.")
    from tests.gpu.fake_gpu import use_fake_gpu

    with use_fake_gpu() as device:
        yield device


@pytest.fixture(params=_list_device_names())
def device(request):
    """The CPU, the fake GPU, and the GPU where one works."""
    if request.param == "fake_gpu":
        return request.getfixturevalue("fake_gpu")
    return CPU if request.param == "cpu" else get_gpu()


@pytest.fixture(params=_list_device_names()[1:])
def gpu_device(request):
    """The fake GPU, and the GPU where one works."""
    return request.getfixturevalue("fake_gpu") if request.param == "fake_gpu" else get_gpu()
