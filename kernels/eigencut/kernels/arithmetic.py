"""Integer arithmetic on the host, for sizes and strides."""

from eigencut.kernels.jit import Ints


def ceil_div[Value: (int, Ints)](dividend: Value, divisor: Value) -> Value:
    """Return `dividend / divisor` rounded up, without rounding through floating point."""
    return -(-dividend // divisor)
