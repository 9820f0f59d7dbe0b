"""Convert the objects of a format 1 pickle, which release 0.1.0 wrote, to format 2 states.

The class and attribute names that are read here are that release's. This module uses no class of
the current one, so it does not change when they do.
"""

from typing import Any

import numpy as np

from eigencut.persistence.arrays import State, encode_array
from eigencut.utils.pickling import TAG_KEY, encode_value

_TAGS = {"_MatrixFunction": "FunctionGraph", "Setting": "BuildConfig", "Summary": "GraphSummary"}


class Record:
    """An inert replacement for a private class or function, with a subclass for each name."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __call__(self) -> None:
        """Exist only because `functools.partial` unpickles nothing but callables."""


def _get_class_name(record: Any) -> str:
    return type(record).__name__


def convert_value(value: Any) -> Any:
    """Return the tagged dictionary of a record whose attribute names format 2 keeps."""
    if type(value) is tuple:
        return tuple(map(convert_value, value))
    if not isinstance(value, Record):
        return encode_value(value)
    name = _get_class_name(value)
    fields = {key: convert_value(field) for key, field in vars(value).items()}
    return {TAG_KEY: _TAGS.get(name, name)} | fields


def convert_estimator(state: State) -> State:
    attributes = dict(state)
    fit, origin, axes = (attributes.pop(key, None) for key in ("_fit", "_origin", "_axes"))
    attributes.pop("_n_features_out", None)
    for name in attributes.keys() & {"labels_", "embedding_", "probabilities_"}:
        attributes[name] = encode_array(attributes[name])
    attributes = {name: convert_value(value) for name, value in attributes.items()}
    converted = {"eigencut_format": 2, "attributes": attributes}
    if fit is None:
        return converted
    n_vectors = fit.spectrum.plan.options.n_components or fit.report.n_clusters
    spectrum = _convert_spectrum(fit.spectrum, n_vectors if axes is None else len(axes))
    if isinstance(attributes.get("assign_labels"), dict):  # Format 1 kept it out of the options.
        spectrum["options"]["assign_labels"] = attributes["assign_labels"]
    return converted | {
        "input": {
            "is_on_gpu": origin.is_on_gpu,
            "chunk_sizes": origin.heights,
            "block_device": origin.placement.device,
            "is_streamed": origin.placement.carries,
        },
        "spectrum": spectrum,
        "report": convert_value(fit.report),
        "node_labels": encode_array(fit.node_labels),
        "labels": encode_array(fit.labels),
        "is_undersized": encode_array(fit.is_stray),
        "embedding_axes": encode_array(axes),
    }


def _convert_spectrum(spectrum: Any, n_vectors: int) -> State:
    plan, n_nodes = spectrum.plan, len(spectrum.reduction.sizes)
    return {
        "options": convert_value(plan.options),
        "method": plan.method,
        "builder": convert_value(plan.recipe),
        "config": convert_value(plan.setting),
        "solver": plan.solver,
        "device": plan.device,
        "device_reason": plan.device_reason,
        "reduction": _convert_reduction(spectrum.reduction),
        "eigenpairs": [
            {
                "values": pairs.values,
                "vectors": encode_array(pairs.vectors),
                "residuals": pairs.residuals,
                "converged": pairs.converged,
                "solver": pairs.solver,
                "n_iterations": pairs.n_iterations,
            }
            for n_pairs, pairs in spectrum._solved.items()
            if min(n_vectors, n_nodes) <= n_pairs <= n_vectors + 1
        ],
    }


def _convert_reduction(reduction: Any) -> State:
    graph, is_rows = reduction.graph, _get_class_name(reduction) == "RowReduction"
    return (_convert_rows if is_rows else _convert_landmarks)(reduction) | {
        "graph": {
            "indptr": encode_array(graph.indptr),
            "indices": encode_array(graph.indices),
            "weights": encode_array(graph.weights),
            "mass": encode_array(graph.mass),
        },
        "sizes": encode_array(reduction.sizes),
        "summary": convert_value(reduction.summary),
        "n_distinct": reduction.n_distinct,
        "unit": reduction.unit,
        "dimension": reduction.dimension,
    }


def _convert_rows(reduction: Any) -> State:
    locate, recount = reduction.locate, reduction.recount
    state = {
        "node_of_row": encode_array(reduction.node_of_row),
        "included": encode_array(reduction.included),
        "representatives": encode_array(reduction.twins),
        "is_dense": reduction.is_dense,
    }
    if _get_class_name(locate) == "NearestTies":
        return state | {
            "type": "points",
            "index": convert_index(locate.index),
            "local_scales": encode_array(locate.scales),
            "has_selection_graph": recount is not None,
        }
    return state | {
        "type": "affinities",
        "columns": encode_array(locate.columns),
        "drops_negatives": locate.drops_negatives,
        "self_similarity": recount and recount.args[2],
    }


def _convert_landmarks(reduction: Any) -> State:
    rows = reduction.rows
    state = {
        "type": "anchor",
        "index": convert_index(reduction.tying.index),
        "n_nearest": reduction.tying.n_ties,
        "interpolation_gamma": reduction.tying.gamma,
        "sample_interpolation": _convert_interpolation(reduction.witnesses),
        "has_selection_graph": reduction.census is not None,
    }
    if _get_class_name(rows) == "StreamedRows":
        state["stream_shape"] = rows.stream.arguments[0]
    else:
        state["row_interpolation"] = _convert_interpolation(rows.ties)
        state["sample_weight"] = encode_array(rows.sample_weight)
    if _get_class_name(reduction) == "AnchorReduction":
        return state
    factor, columns = reduction.factor, reduction.factor.columns
    if _get_class_name(columns) == "GaussianColumns":
        state["kernel_gamma"] = columns.kernel.gamma
    else:
        state |= {"kernel": convert_value(columns.kernel), "landmarks": encode_array(columns.rows)}
    return state | {
        "type": "nystrom",
        "inverse_root": encode_array(factor.inverse.root),
        "inverse_signs": encode_array(factor.inverse.signs),
        "degree_coefficients": encode_array(factor.to_degrees),
        "extensions": [
            {
                "is_normalized": is_normalized,
                "values": extension.values,
                "coefficients": encode_array(extension.coefficients),
            }
            for is_normalized, extension in reduction._extensions.items()
        ],
    }


def _convert_interpolation(ties: Any) -> State:
    return {"nodes": encode_array(ties.nodes), "weights": encode_array(ties.weights)}


def convert_index(index: Any) -> State:
    return {
        "points": encode_array(index._searcher.points),
        "order": encode_array(index.order),
        "transform": convert_transform(index.frame),
        "search_option": index._search,
        "seed": index._seed,
        "search": _convert_search(index._searcher),
    }


def convert_transform(frame: Any) -> State:
    return {
        "metric": frame.metric,
        "offset": encode_array(frame.offset),
        "scale": frame.scale,
        "dtype": np.dtype(frame.dtype).name,
    }


def _convert_search(search: Any) -> State:
    match _get_class_name(search):
        case "PrecomputedSearch":
            return {"type": "precomputed", "rows": search.kept}
        case "TreeSearch":
            return {
                "type": "kd_tree",
                "leaf_indptr": encode_array(search.starts),
                "split_axes": encode_array(search.splits.axes),
                "split_values": encode_array(search.splits.cuts),
                "split_rows": encode_array(search.splits.rows),
            }
        case "CellSearch":
            return {
                "type": "ivf",
                "projection": encode_array(search.basis),
                "list_indptr": search.cells.starts,
                "list_centers": encode_array(search.cells.centers),
                "region_indptr": search.router.regions.starts,
                "region_centers": encode_array(search.router.regions.centers),
                "sample_list_ranks": search.survey.listed_at,
                "sample_projected_ranks": search.survey.places,
                "sample_squared_distances": search.survey.squares,
            }
        case "FaissSearch":
            import faiss  # Unpickling `search.index` has loaded it.

            serialized = faiss.serialize_index(search.index)
            return {"type": "faiss", "index_type": search.kind, "serialized": serialized}
    types = {"ExactSearch": "brute_force", "SparseSearch": "sparse", "MetricSearch": "metric"}
    return {"type": types[_get_class_name(search)]}
