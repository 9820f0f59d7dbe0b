"""Run a public call on the GPU that holds its input, which need not be CuPy's current one."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from eigencut.input.adapters import get_first_shard
from eigencut.kernels.backend import is_on_gpu, use_gpu


def find_gpu_index(*inputs: Any) -> int | None:
    """Return the GPU of the first array or fitted estimator that is on one, or None."""
    for data in map(get_first_shard, inputs):
        if is_on_gpu(data):
            return int(data.__dlpack_device__()[1])
        if hasattr(type(data), "_gpu_index") and data._gpu_index is not None:
            return int(data._gpu_index)
    return None


def use_gpu_of_arguments[**Parameters, Result](
    function: Callable[Parameters, Result],
) -> Callable[Parameters, Result]:
    """Decorate `function` to run inside `use_gpu` for the GPU of its arguments."""

    @wraps(function)
    def call_on_gpu(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        with use_gpu(find_gpu_index(*args, *kwargs.values())):
            return function(*args, **kwargs)

    return call_on_gpu
