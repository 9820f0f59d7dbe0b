"""The state of an anchor or Nyström reduction. It holds no rows of X besides the landmarks."""

from dataclasses import replace
from typing import Any

from eigencut.affinity.indexed_points import IndexDistances
from eigencut.affinity.kernel import Gaussian
from eigencut.affinity.landmarks.anchor import AnchorReduction
from eigencut.affinity.landmarks.extension import Extension, Factor
from eigencut.affinity.landmarks.factor import (
    Columns,
    GaussianColumns,
    KernelColumns,
    Pseudoinverse,
)
from eigencut.affinity.landmarks.interpolation import LandmarkInterpolator
from eigencut.affinity.landmarks.nystrom import NystromReduction
from eigencut.affinity.landmarks.rows import FittedRows, LandmarkReduction
from eigencut.affinity.landmarks.selection_sample import SelectionSample
from eigencut.affinity.reduction import InterpolationWeights
from eigencut.kernels.backend import Device, to_host
from eigencut.neighbors import Index
from eigencut.persistence.arrays import State, decode_array, encode_array
from eigencut.persistence.index import decode_index, encode_index
from eigencut.streaming.source import DetachedSource
from eigencut.utils.pickling import decode_value, encode_value


def encode_landmarks(reduction: LandmarkReduction) -> State:
    state = {
        "type": "anchor",
        "index": encode_index(reduction.interpolator.index),
        "n_nearest": reduction.interpolator.n_nearest,
        "interpolation_gamma": reduction.interpolator.gamma,
        "distance_factors": encode_array(reduction.interpolator.distance_factors),
        "sample_interpolation": _encode_interpolation(reduction.sample_assignments),
        "has_selection_graph": reduction.selection_sample is not None,
    }
    if reduction.rows.interpolation is None:
        state["stream_shape"] = reduction.rows.source.shape
    else:
        state["row_interpolation"] = _encode_interpolation(reduction.rows.interpolation)
        state["sample_weight"] = encode_array(reduction.rows.sample_weight)
    return state | (_encode_nystrom(reduction) if isinstance(reduction, NystromReduction) else {})


def decode_landmarks(state: State, common: dict[str, Any], device: Device) -> LandmarkReduction:
    index = decode_index(state["index"], device)
    rows = _decode_rows(state, index, device)
    common = common | {
        "node_distances": IndexDistances(index),
        "interpolator": LandmarkInterpolator(
            index,
            state["n_nearest"],
            state["interpolation_gamma"],
            decode_array(state.get("distance_factors"), device),
        ),
        "rows": rows,
        "sample_assignments": _decode_interpolation(state["sample_interpolation"], index, device),
        "selection_sample": SelectionSample(None) if state["has_selection_graph"] else None,
    }
    if state["type"] == "anchor":
        return AnchorReduction(**common)
    factor = _decode_factor(state, index, device)
    extensions = {
        each["is_normalized"]: Extension(factor, each["values"], device.put(each["coefficients"]))
        for each in state["extensions"]
    }
    return NystromReduction(**common, factor=factor, source=rows.source, _extensions=extensions)


def _encode_interpolation(interpolation: InterpolationWeights) -> State:
    return {
        "nodes": to_host(interpolation.nodes),
        "weights": to_host(interpolation.weights),
        "radii": encode_array(interpolation.radii),
    }


def _decode_interpolation(state: State, index: Index, device: Device) -> InterpolationWeights:
    rows = InterpolationWeights(device.put(state["nodes"]), device.put(state["weights"]))
    if (radii := state.get("radii")) is not None:
        return replace(rows, radii=device.put(radii))
    # Format 1 has no radii. Those of a row's landmarks approximate them.
    distances = index.search_from(index.take(slice(None)), rows.nodes.shape[1]).distances
    return replace(rows, radii=rows.average_values(distances[:, -1:])[:, 0].astype("float32"))


def _decode_rows(state: State, index: Index, device: Device) -> FittedRows:
    if "stream_shape" in state:
        return FittedRows(DetachedSource(original_shape=state["stream_shape"]))
    return FittedRows(
        DetachedSource(),
        _decode_interpolation(state["row_interpolation"], index, device),
        decode_array(state["sample_weight"], device),
    )


def _encode_nystrom(reduction: NystromReduction) -> State:
    factor, columns = reduction.factor, reduction.factor.columns
    kernel = (
        {"kernel_gamma": columns.kernel.gamma}
        if isinstance(columns, GaussianColumns)
        else {"kernel": encode_value(columns.kernel), "landmarks": encode_array(columns.rows)}
    )
    return kernel | {
        "type": "nystrom",
        "inverse_root": to_host(factor.inverse.root),
        "inverse_signs": to_host(factor.inverse.signs),
        "degree_coefficients": to_host(factor.to_degrees),
        "extensions": [
            {
                "is_normalized": is_normalized,
                "values": extension.values,
                "coefficients": to_host(extension.coefficients),
            }
            for is_normalized, extension in reduction._extensions.items()
        ],
    }


def _decode_factor(state: State, index: Index, device: Device) -> Factor:
    columns: Columns
    if "kernel_gamma" in state:
        kernel = Gaussian.from_points(index.take(slice(None)), state["kernel_gamma"])
        columns = GaussianColumns(index.frame, kernel)
    else:
        landmarks = decode_array(state["landmarks"], device)
        columns = KernelColumns(decode_value(state["kernel"]), landmarks)
    inverse = Pseudoinverse(device.put(state["inverse_root"]), device.put(state["inverse_signs"]))
    return Factor(columns, inverse, device.put(state["degree_coefficients"]))
