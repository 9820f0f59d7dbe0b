"""The CPU's version of `nearest.compute_squared_distance`, without a scalar remainder loop.

Importing this module imports numba.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from eigencut.kernels.jit import Floats, inlined
from eigencut.kernels.simd import intrinsic, splat

_WIDTH = 8
_MAX_FEATURES = 128  # In longer rows, the several sums of LLVM's own loop hide more latency.


def _generate_sum(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    scalar_type = context.get_value_type(signature.return_type)
    vector_type, index_type = ir.VectorType(scalar_type, _WIDTH), arguments[1].type
    operands = [
        (array_type, context.make_array(array_type)(context, builder, array), row)
        for array_type, array, row in zip(
            signature.args[::2], arguments[::2], arguments[1::2], strict=True
        )
    ]

    def load_vector(array_type: Any, array: Any, row: Any, column: Any) -> Any:
        pointer = cgutils.get_item_pointer(context, builder, array_type, array, [row, column])
        stored_type = ir.VectorType(context.get_value_type(array_type.dtype), _WIDTH)
        values = builder.load(builder.bitcast(pointer, stored_type.as_pointer()), align=4)
        return values if stored_type == vector_type else builder.fpext(values, vector_type)

    def compute_squares(column: Any) -> Any:
        difference = builder.fsub(*(load_vector(*operand, column) for operand in operands))
        return builder.fmul(difference, difference)

    # The last vector ends with the row. Its lanes that the loop also covers are set to zero.
    last = builder.sub(builder.extract_value(operands[0][1].shape, 1), index_type(_WIDTH))
    overlap = builder.trunc(builder.and_(builder.neg(last), index_type(_WIDTH - 1)), ir.IntType(32))
    lanes = ir.VectorType(overlap.type, _WIDTH)(list(range(_WIDTH)))
    is_repeated = builder.icmp_signed("<", lanes, splat(builder, overlap, _WIDTH))
    initial = builder.select(is_repeated, vector_type(None), compute_squares(last))
    sums = cgutils.alloca_once_value(builder, initial)
    with cgutils.for_range_slice(builder, index_type(0), last, index_type(_WIDTH)) as (column, _):
        builder.store(builder.fadd(builder.load(sums), compute_squares(column)), sums)
    total = builder.load(sums)
    for step in (4, 2, 1):
        partners = lanes.type([lane ^ step for lane in range(_WIDTH)])
        total = builder.fadd(total, builder.shuffle_vector(total, total, partners))
    return builder.extract_element(total, overlap.type(0))


@intrinsic
def _sum_by_vectors(typing: Any, left: Any, left_row: Any, right: Any, right_row: Any) -> Any:
    if left.layout != "C" or right.layout != "C":
        return None
    precision = typing.unify_types(left.dtype, right.dtype)
    return precision(left, types.intp, right, types.intp), _generate_sum


@inlined
def compute_squared_distance(queries: Floats, query: Any, points: Floats, point: Any) -> Any:
    if _WIDTH <= queries.shape[1] <= _MAX_FEATURES:
        return _sum_by_vectors(queries, query, points, point)
    total = queries[query, 0] - queries[query, 0]  # Zero, in the precision of the coordinates.
    for feature in range(np.uint64(queries.shape[1])):
        difference = queries[query, feature] - points[point, feature]
        total += difference * difference
    return total
