"""The CPU's version of `symmetrize.find_weight`, without a scalar remainder loop.

Importing this module imports numba.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from eigencut.kernels.jit import Floats, Ints, inlined
from eigencut.kernels.simd import intrinsic, splat

_WIDTH = 8
_IR_WORDS = ir.VectorType(ir.IntType(32), _WIDTH)


def _generate_lookup(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    row, target = arguments[2], splat(builder, arguments[3], _WIDTH)
    arrays = [
        (array_type, context.make_array(array_type)(context, builder, value))
        for array_type, value in zip(signature.args[:2], arguments[:2], strict=True)
    ]

    def select_matches(slot: Any) -> Any:
        pointers = (cgutils.get_item_pointer(context, builder, *a, [row, slot]) for a in arrays)
        indices, bits = (
            builder.load(builder.bitcast(pointer, _IR_WORDS.as_pointer()), align=4)
            for pointer in pointers
        )
        return builder.select(builder.icmp_signed("==", indices, target), bits, _IR_WORDS(None))

    # The last vector ends with the row. An OR is not changed by the slots that it reads again.
    last = builder.sub(builder.extract_value(arrays[0][1].shape, 1), row.type(_WIDTH))
    matches = cgutils.alloca_once_value(builder, select_matches(last))
    with cgutils.for_range_slice(builder, row.type(0), last, row.type(_WIDTH)) as (slot, _):
        builder.store(builder.or_(builder.load(matches), select_matches(slot)), matches)
    reduction = ir.FunctionType(_IR_WORDS.element, [_IR_WORDS])
    name = f"llvm.vector.reduce.or.v{_WIDTH}i32"
    function = cgutils.get_or_insert_function(builder.module, reduction, name)
    return builder.bitcast(builder.call(function, [builder.load(matches)]), ir.FloatType())


@intrinsic
def _find_by_vectors(_: Any, neighbors: Any, weights: Any, row: Any, node: Any) -> Any:
    if neighbors.layout != "C" or weights.layout != "C":
        return None
    return types.float32(neighbors, weights, types.intp, types.int32), _generate_lookup


@inlined
def find_weight(neighbors: Ints, weights: Floats, row: Any, node: Any) -> Any:
    if neighbors.shape[1] >= _WIDTH:
        return _find_by_vectors(neighbors, weights, row, node)
    total = np.float32(0)
    for slot in range(np.uint64(neighbors.shape[1])):
        total += weights[row, slot] * (np.uint32(neighbors[row, slot]) == node)
    return total
