"""The state of a neighbor index: its points, and what an approximate search learned from them."""

import numpy as np

from eigencut.input.points import CoordinateTransform
from eigencut.kernels.backend import CPU, Device, Floats, to_host
from eigencut.kernels.kdtree import Splits, compute_bounding_boxes
from eigencut.neighbors import Index
from eigencut.neighbors.core.brute_force import BruteForceSearch
from eigencut.neighbors.core.result import Searcher
from eigencut.neighbors.faiss_search import FaissSearch, import_faiss
from eigencut.neighbors.ivf.inverted_lists import InvertedLists
from eigencut.neighbors.ivf.probing import SCAN_LIMITS, RecallCalibration, count_free_probes
from eigencut.neighbors.ivf.quantizer import CoarseQuantizer
from eigencut.neighbors.ivf.search import IvfSearch
from eigencut.neighbors.kdtree import KdTreeSearch
from eigencut.neighbors.pairwise import MetricSearch, SparseSearch
from eigencut.neighbors.pivot_search import ApproximateMetricSearch, ApproximateSparseSearch
from eigencut.neighbors.pivots import PivotLists
from eigencut.neighbors.precomputed import PrecomputedSearch
from eigencut.persistence.arrays import State, decode_array, encode_array


def encode_index(index: Index) -> State:
    return {
        "points": encode_array(index._searcher.points),
        "order": to_host(index.order),
        "transform": encode_transform(index.frame),
        "search_option": index._search,
        "seed": index._seed,
        "search": _encode_search(index._searcher),
    }


def decode_index(state: State, device: Device) -> Index:
    return Index(
        device.put(state["order"]),
        decode_transform(state["transform"], device),
        _decode_search(state, device),
        state["search_option"],
        state["seed"],
    )


def encode_transform(transform: CoordinateTransform) -> State:
    return {
        "metric": transform.metric,
        "offset": encode_array(transform.offset),
        "scale": transform.scale,
        "dtype": np.dtype(transform.dtype).name,
    }


def decode_transform(state: State, device: Device) -> CoordinateTransform:
    offset, dtype = decode_array(state["offset"], device), np.dtype(state["dtype"]).type
    return CoordinateTransform(state["metric"], offset, state["scale"], dtype)


def _encode_search(search: Searcher) -> State:
    match search:
        case BruteForceSearch():
            return {"type": "brute_force"}
        case ApproximateSparseSearch():
            return {"type": "sparse_pivots", "levels": _encode_levels(search.levels)}
        case ApproximateMetricSearch():
            return {"type": "metric_pivots", "levels": _encode_levels(search.levels)}
        case SparseSearch():
            return {"type": "sparse"}
        case MetricSearch():
            return {"type": "metric"}
        case PrecomputedSearch():
            return {"type": "precomputed", "rows": search.kept}
        case KdTreeSearch():  # A new tree would reorder the points, and so break ties differently.
            return {
                "type": "kd_tree",
                "leaf_indptr": to_host(search.indptr),
                "split_axes": to_host(search.splits.axes),
                "split_values": to_host(search.splits.thresholds),
                "split_rows": to_host(search.splits.rows),
            }
        case IvfSearch():
            return _encode_ivf(search)
        case FaissSearch():
            serialized = import_faiss().serialize_index(search.index)
            return {"type": "faiss", "index_type": search.kind, "serialized": serialized}
    raise TypeError(f"{type(search).__name__} has no saved state.")


def _decode_search(index_state: State, device: Device) -> Searcher:
    state, points = index_state["search"], index_state["points"]
    match state["type"]:
        case "brute_force":
            return BruteForceSearch(device.put(points))
        case "sparse":
            return SparseSearch(decode_array(points, CPU))
        case "metric":
            return MetricSearch(decode_array(points, CPU), index_state["transform"]["metric"])
        case "sparse_pivots":
            return ApproximateSparseSearch(decode_array(points, CPU), levels=_decode_levels(state))
        case "metric_pivots":
            rows, metric = decode_array(points, CPU), index_state["transform"]["metric"]
            return ApproximateMetricSearch(rows, metric, levels=_decode_levels(state))
        case "precomputed":
            return PrecomputedSearch(decode_array(points, CPU), state["rows"])
        case "kd_tree":
            points, indptr = device.put(points), device.put(state["leaf_indptr"])
            keys = "split_axes", "split_values", "split_rows"
            splits = Splits(*(device.put(state[key]) for key in keys))
            return KdTreeSearch(points, indptr, splits, compute_bounding_boxes(points, indptr))
        case "ivf":
            return _decode_ivf(state, device.put(points), device)
        case "faiss":
            index = import_faiss().deserialize_index(np.array(state["serialized"]))
            return FaissSearch(CPU.put(points), state["index_type"], index)
    raise ValueError(f"The saved search {state['type']!r} is unknown. Upgrade eigencut.")


def _encode_levels(levels: tuple[PivotLists, ...]) -> list[State]:
    return [{"keys": x.keys, "indptr": x.indptr, "indices": x.indices} for x in levels]


def _decode_levels(state: State) -> tuple[PivotLists, ...]:
    return tuple(PivotLists(x["keys"], x["indptr"], x["indices"]) for x in state["levels"])


def _encode_ivf(search: IvfSearch) -> State:
    return {
        "type": "ivf",
        "projection": encode_array(search.basis),
        "list_indptr": search.indptr,
        "list_centers": to_host(search.quantizer.centers),
        "region_indptr": search.quantizer.regions.indptr,
        "region_centers": to_host(search.quantizer.regions.centers),
        "n_adjacent_lists": search.quantizer.n_adjacent,
        "sample_list_ranks": search.calibration.list_ranks,
        "sample_projected_ranks": search.calibration.projected_ranks,
        "sample_squared_distances": search.calibration.squared_distances,
        "free_probes": search.calibration.free_probes,
        "first_scan_limits": search.calibration.first_scan_limits,
        "max_list_loss": search.calibration.max_list_loss,
        "sufficient_recall": search.calibration.sufficient_recall,
    }


def _decode_ivf(state: State, points: Floats, device: Device) -> IvfSearch:
    basis, centers = decode_array(state["projection"], device), device.put(state["list_centers"])
    indptr, n_lists = state["list_indptr"], len(centers)
    regions = InvertedLists(centers, state["region_indptr"], device.put(state["region_centers"]))
    calibration = RecallCalibration(
        state["sample_list_ranks"],
        state["sample_projected_ranks"],
        state["sample_squared_distances"],
        len(points),
        n_lists,
        state.get("free_probes", count_free_probes(len(points))),
        state.get("first_scan_limits", SCAN_LIMITS),
        state.get("max_list_loss", 1.0),
        state.get("sufficient_recall", 1.0),
    )
    quantizer = CoarseQuantizer(regions, state.get("n_adjacent_lists", 0))
    return IvfSearch(points, basis, indptr, quantizer, calibration)
