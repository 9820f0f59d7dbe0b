"""The CPU's version of `nearest.insert_neighbor`, without a branch per entry.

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
_IR_MASK = ir.VectorType(ir.IntType(32), _WIDTH)


def _generate_insertion(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    row, entry = arguments[2], [splat(builder, value, _WIDTH) for value in arguments[3:]]
    arrays = [
        (array_type, context.make_array(array_type)(context, builder, value))
        for array_type, value in zip(signature.args[:2], arguments[:2], strict=True)
    ]

    def get_pointers(slot: Any) -> list[Any]:
        return [
            builder.bitcast(
                cgutils.get_item_pointer(context, builder, *array, [row, slot]),
                vector.type.as_pointer(),
            )
            for array, vector in zip(arrays, entry, strict=True)
        ]

    def load_entries(slot: Any) -> list[Any]:
        return [builder.load(pointer, align=4) for pointer in get_pointers(slot)]

    def store_entries(slot: Any, entries: list[Any]) -> None:
        for vector, pointer in zip(entries, get_pointers(slot), strict=True):
            builder.store(vector, pointer, align=4)

    def select_if_before(others: list[Any], chosen: list[Any], otherwise: list[Any]) -> list[Any]:
        is_before = builder.or_(
            builder.fcmp_ordered("<", entry[1], others[1]),
            builder.and_(
                builder.fcmp_ordered("==", entry[1], others[1]),
                builder.icmp_signed("<", entry[0], others[0]),
            ),
        )
        return [builder.select(is_before, *pair) for pair in zip(chosen, otherwise, strict=True)]

    def merge_entries(previous: list[Any], current: list[Any]) -> list[Any]:
        return select_if_before(previous, previous, select_if_before(current, entry, current))

    # The first vector may overlap the second, so it is read first and written last.
    zero, one, width = (row.type(value) for value in (0, 1, _WIDTH))
    front = load_entries(zero)
    shift = _IR_MASK([_WIDTH, *range(_WIDTH - 1)])
    previous = [builder.shuffle_vector(*pair, shift) for pair in zip(front, entry, strict=True)]
    front = merge_entries(previous, front)
    start = builder.sub(builder.extract_value(arrays[0][1].shape, 1), width)
    with cgutils.for_range_slice(builder, start, zero, row.type(-_WIDTH), inc=False) as (slot, _):
        store_entries(slot, merge_entries(load_entries(builder.sub(slot, one)), load_entries(slot)))
    store_entries(zero, front)


@intrinsic
def _insert_by_vectors(_: Any, indices: Any, values: Any, row: Any, index: Any, value: Any) -> Any:
    if indices.layout != "C" or values.layout != "C":
        return None
    signature = types.void(indices, values, types.intp, indices.dtype, values.dtype)
    return signature, _generate_insertion


@inlined
def insert_neighbor(
    indices: Ints, distances: Floats, query: Any, point: Any, distance: float, n_lanes: int
) -> None:
    row, slot = np.uint64(query), np.uint64(indices.shape[1] - 1)
    worst = distances[row, slot]
    if not (distance < worst or (distance == worst and point < indices[row, slot])):
        return
    if indices.shape[1] >= _WIDTH:
        _insert_by_vectors(indices, distances, query, point, distance)
        return
    while slot > 0:
        previous = slot - np.uint64(1)
        other = distances[row, previous]
        if other < distance or (other == distance and indices[row, previous] <= point):
            break
        indices[row, slot], distances[row, slot] = indices[row, previous], other
        slot = previous
    indices[row, slot], distances[row, slot] = point, distance
