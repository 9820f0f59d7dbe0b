"""The state of a reduction: its graph, and the mapping between rows and nodes."""

from functools import partial
from typing import Any

import numpy as np

from eigencut.affinity.default import build_graph_from_index
from eigencut.affinity.indexed_points import (
    IndexDistances,
    MatrixDistances,
    NeighborInterpolator,
    get_index_coordinates,
)
from eigencut.affinity.landmarks.coreset import CoresetReduction
from eigencut.affinity.landmarks.rows import FittedRows, LandmarkReduction
from eigencut.affinity.precomputed import AffinityInterpolator
from eigencut.affinity.reduction import Reduction
from eigencut.affinity.rows import RowReduction
from eigencut.affinity.signal_projection import SignalProjection
from eigencut.affinity.similarity import build_graph_from_similarities
from eigencut.graph.graph import Graph
from eigencut.kernels.backend import Device, to_host
from eigencut.neighbors import Index
from eigencut.persistence.arrays import State, decode_array, encode_array
from eigencut.persistence.index import (
    decode_index,
    decode_transform,
    encode_index,
    encode_transform,
)
from eigencut.persistence.landmarks import decode_landmarks, encode_landmarks
from eigencut.streaming.source import DetachedSource
from eigencut.utils.pickling import decode_value, encode_value

_PROJECTION_ARRAYS = "mean", "column_scales", "basis", "dither_axes", "axis_scales"


def encode_reduction(reduction: Reduction) -> State:
    if isinstance(reduction, LandmarkReduction):
        state = encode_landmarks(reduction)
    else:
        assert isinstance(reduction, RowReduction)
        state = _encode_rows(reduction)
    if isinstance(reduction, CoresetReduction):
        state |= {"stream_shape": reduction.rows.source.shape, "n_landmarks": reduction.n_landmarks}
    graph = reduction.graph
    return state | {
        "graph": {
            "indptr": to_host(graph.indptr),
            "indices": to_host(graph.indices),
            "weights": to_host(graph.weights),
            "mass": to_host(graph.mass),
        },
        "sizes": to_host(reduction.sizes),
        "summary": encode_value(reduction.summary),
        "n_distinct": reduction.n_distinct,
        "unit": reduction.unit,
        "core_distances": encode_array(reduction.core_distances),
        "dimension": reduction.dimension,
    }


def decode_reduction(state: State, device: Device) -> Reduction:
    graph_keys = "indptr", "indices", "weights", "mass"
    common = {
        "graph": Graph(*(device.put(state["graph"][key]) for key in graph_keys)),
        "sizes": device.put(state["sizes"]),
        "summary": decode_value(state["summary"]),
        "n_distinct": state["n_distinct"],
        "unit": state["unit"],
        "core_distances": decode_array(state.get("core_distances"), device),
        "dimension": state["dimension"],
    }
    decode = decode_landmarks if state["type"] in ("anchor", "nystrom") else _decode_rows
    return decode(state, common, device)


def _encode_rows(reduction: RowReduction) -> State:
    interpolator, selection_builder = reduction.locate, reduction.selection_builder
    state = {
        "node_of_row": to_host(reduction.node_of_row),
        "included": encode_array(reduction.included),
        "representatives": encode_array(reduction.representatives),
        "is_dense": reduction.is_dense,
    }
    if isinstance(interpolator, NeighborInterpolator):
        if interpolator.node_indices is not None:
            assert isinstance(reduction.node_distances, IndexDistances)
            state["node_indices"] = to_host(interpolator.node_indices)
            state["dithered_index"] = encode_index(reduction.node_distances.index)
        if (coordinates := reduction.coordinates) is not None:
            projection = interpolator.projection
            is_unprojected = projection and coordinates.shape[1] == len(projection.mean)
            state["coordinates"] = to_host(coordinates) if is_unprojected else "index"
        return state | {
            "type": "points",
            "signal_projection": _encode_projection(interpolator.projection),
            "index": encode_index(interpolator.index),
            "local_scales": encode_array(interpolator.scales),
            "n_scale_neighbors": interpolator.n_scale_neighbors,
            "has_selection_graph": selection_builder is not None,
        }
    assert isinstance(interpolator, AffinityInterpolator)
    assert isinstance(selection_builder, partial | None)
    return state | {
        "type": "affinities",
        "columns": encode_array(interpolator.columns),
        "drops_negatives": interpolator.drops_negatives,
        "self_similarity": selection_builder and selection_builder.args[2],
    }


def _decode_rows(state: State, common: dict[str, Any], device: Device) -> RowReduction:
    interpolator: NeighborInterpolator | AffinityInterpolator
    node_distances = None
    selection_builder: Any = None
    if state["type"] == "points":
        index = decode_index(state["index"], device)
        interpolator = NeighborInterpolator(
            index,
            decode_array(state["local_scales"], device),
            state.get("n_scale_neighbors", NeighborInterpolator.n_scale_neighbors),
            _decode_projection(state.get("signal_projection"), device),
            decode_array(state.get("node_indices"), device),
        )
        if "dithered_index" in state:
            index = decode_index(state["dithered_index"], device)
        node_distances = _build_node_distances(index, state["index"])
        if isinstance(stored := state.get("coordinates"), str):
            common = common | {"coordinates": get_index_coordinates(index, interpolator.projection)}
        else:
            common = common | {"coordinates": decode_array(stored, device)}
        if state["has_selection_graph"]:
            selection_builder = partial(build_graph_from_index, index, common["sizes"])
    else:
        columns = decode_array(state["columns"], device)
        interpolator = AffinityInterpolator(columns, state["drops_negatives"])
        if (peak := state["self_similarity"]) is not None:
            selection_builder = partial(
                build_graph_from_similarities, common["graph"], common["sizes"], peak
            )
    reduction_class: type[RowReduction] = RowReduction
    if "stream_shape" in state:
        rows = FittedRows(DetachedSource(original_shape=state["stream_shape"]))
        reduction_class = CoresetReduction
        common = common | {"rows": rows, "n_landmarks": state["n_landmarks"]}
    return reduction_class(
        **common,
        node_distances=node_distances,
        node_of_row=device.put(state["node_of_row"]),
        included=decode_array(state["included"], device),
        representatives=decode_array(state["representatives"], device),
        locate=interpolator,
        is_dense=state["is_dense"],
        selection_builder=selection_builder,
    )


def _encode_projection(projection: SignalProjection | None) -> State | None:
    if projection is None:
        return None
    arrays = {key: to_host(getattr(projection, key)) for key in _PROJECTION_ARRAYS}
    return arrays | {
        "transform": encode_transform(projection.frame),
        "min_norm": projection.min_norm,
    }


def _decode_projection(state: State | None, device: Device) -> SignalProjection | None:
    if state is None:
        return None
    return SignalProjection(
        frame=decode_transform(state["transform"], device),
        min_norm=state["min_norm"],
        **{key: device.put(state[key]) for key in _PROJECTION_ARRAYS},
    )


def _build_node_distances(index: Index, index_state: State) -> IndexDistances | None:
    if index.frame.metric != "precomputed":
        return IndexDistances(index)
    matrix, rows = index_state["points"], index_state["search"]["rows"]
    if not isinstance(matrix, np.ndarray):  # Sparse distances omit most pairs.
        return None
    return MatrixDistances(index, matrix[np.ix_(rows, rows)].astype(np.float32))
