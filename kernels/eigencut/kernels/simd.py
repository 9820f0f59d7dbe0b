"""Vectors of 16 float32 values for CPU kernels, which LLVM maps to the machine's registers.

LLVM vectorizes only innermost loops, so it cannot keep a tile of a matrix product in registers.
Importing this module imports numba.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic as _intrinsic
from numba.extending import models, register_model

intrinsic: Callable[[Any], Any] = _intrinsic  # Its annotations ignore the typing context.

N_LANES = 16
_IR_VECTOR = ir.VectorType(ir.FloatType(), N_LANES)
_IR_INDEX = ir.IntType(32)


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__(f"float32x{N_LANES}")


class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: Any) -> None:
        super().__init__(manager, vector_type, _IR_VECTOR)  # type: ignore[no-untyped-call]


register_model(_VectorType)(_VectorModel)
_VECTOR = _VectorType()


def splat(builder: Any, value: Any, width: int) -> Any:
    """Generate a vector of `width` copies of the IR value `value`."""
    vector = builder.insert_element(ir.VectorType(value.type, width)(None), value, _IR_INDEX(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(_IR_INDEX, width)(None))


def _get_row_pointer(context: Any, builder: Any, array_type: Any, array: Any, row: Any) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    return builder.gep(builder.bitcast(data, _IR_VECTOR.as_pointer()), [row])


@intrinsic
def load(_: Any, array: Any, row: Any) -> Any:
    """Return row `row` of a C-ordered float32 array with `N_LANES` columns."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.load(_get_row_pointer(context, builder, array, *arguments), align=4)

    return _VECTOR(array, types.int64), generate


@intrinsic
def store(_: Any, array: Any, row: Any, vector: Any) -> Any:
    """Write `vector` to row `row` of a C-ordered float32 array with `N_LANES` columns."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        pointer = _get_row_pointer(context, builder, array, *arguments[:2])
        builder.store(arguments[2], pointer, align=4)

    return types.void(array, types.int64, vector), generate


@intrinsic
def broadcast(_: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return splat(builder, arguments[0], N_LANES)

    return _VECTOR(types.float32), generate


@intrinsic
def multiply_add(_: Any, left: Any, right: Any, addend: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        signature = ir.FunctionType(_IR_VECTOR, [_IR_VECTOR] * 3)
        name = f"llvm.fmuladd.v{N_LANES}f32"
        return builder.call(
            cgutils.get_or_insert_function(builder.module, signature, name), arguments
        )

    return _VECTOR(left, right, addend), generate


@intrinsic
def add_maximum(_: Any, left: Any, right: Any, addend: Any) -> Any:
    """Return `np.maximum(left, right) + addend`, for operands that are not NaN."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        maximum = builder.select(builder.fcmp_ordered(">", *arguments[:2]), *arguments[:2])
        return builder.fadd(maximum, arguments[2])

    return _VECTOR(left, right, addend), generate


@intrinsic
def select_less(_: Any, left: Any, right: Any, if_less: Any, otherwise: Any) -> Any:
    """Return `np.where(left < right, if_less, otherwise)`."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", *arguments[:2]), *arguments[2:])

    return _VECTOR(left, right, if_less, otherwise), generate


@intrinsic
def mask_not_greater(_: Any, left: Any, right: Any) -> Any:
    """Return a uint64 with a bit for each lane in which `not left > right`, so also for NaN."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_unordered("<=", *arguments), ir.IntType(N_LANES))
        return builder.zext(bits, ir.IntType(64))

    return types.uint64(left, right), generate
