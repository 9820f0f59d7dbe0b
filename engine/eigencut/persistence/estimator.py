"""Convert between the attributes of an estimator and its format 2 state."""

from contextlib import suppress
from typing import Any

from eigencut.input.adapters import is_dask
from eigencut.input.gpu_selection import find_gpu_index
from eigencut.kernels.backend import CPU, Device, NoGpuError, get_gpu, to_host, use_gpu
from eigencut.persistence.arrays import State, decode_array, encode_array
from eigencut.persistence.format_1 import convert_estimator
from eigencut.persistence.outliers import decode_outlier_labeler, encode_outlier_labeler
from eigencut.persistence.spectrum import decode_spectrum, encode_spectrum
from eigencut.pipeline.hierarchy import ClusterHierarchy
from eigencut.pipeline.input_format import InputFormat
from eigencut.pipeline.result import FitResult
from eigencut.pipeline.row_functions import LabelOverrides
from eigencut.pipeline.spectrum import Spectrum
from eigencut.streaming.placement import Placement
from eigencut.utils.pickling import (
    FORMAT_VERSION,
    check_format_version,
    decode_value,
    encode_value,
)

# These are on the device of X.
_ROW_ATTRIBUTES = {"labels_", "embedding_", "probabilities_", "outlier_scores_"}


def encode_estimator(attributes: dict[str, Any]) -> State:
    """Return the state of an estimator whose `__dict__` is `attributes`."""
    # A lazy Dask result would bring X with it.
    public = {name: value for name, value in attributes.items() if not _is_lazy(value)}
    state: State = {"eigencut_format": FORMAT_VERSION}
    if spectrum := public.pop("_spectrum", None):
        fit = public.pop("_fit", None)
        input_format, axes = public.pop("_input_format"), public.pop("_axes", None)
        public.pop("_n_features_out", None)
        with use_gpu(input_format.gpu_index):
            state |= _encode_fit(spectrum, fit, input_format, axes)
            for name in _list_recomputable_attributes(state):
                public.pop(name, None)
            public |= {name: to_host(public[name]) for name in _ROW_ATTRIBUTES & public.keys()}
    return state | {"attributes": {name: encode_value(value) for name, value in public.items()}}


def _is_lazy(value: Any) -> bool:
    return is_dask(value.leaf_labels if isinstance(value, ClusterHierarchy) else value)


def decode_estimator(state: State) -> dict[str, Any]:
    """Return the `__dict__` of an estimator. Arrays of a GPU go to the current one, if it works."""
    if "eigencut_format" not in state:
        state = convert_estimator(state)
    check_format_version(state["eigencut_format"])
    attributes = {name: decode_value(value) for name, value in state["attributes"].items()}
    if "spectrum" not in state:
        return attributes
    source = state["input"]
    if source["is_on_gpu"] or source["block_device"] == "gpu":
        with suppress(NoGpuError, MemoryError), use_gpu(None):
            return _decode_fit(state, attributes, get_gpu())
    return _decode_fit(state, attributes, CPU)


def _list_recomputable_attributes(state: State) -> list[str]:
    """Return the attributes that a loaded model, which has no X, computes on first access."""
    reduction = state["spectrum"]["reduction"]
    if "stream_shape" in reduction:
        return []
    names = ["probabilities_", "exemplars_", "outlier_scores_", "hierarchy_"]
    if reduction["type"] == "nystrom":
        return names
    is_clustering = state["embedding_axes"] is None
    return [*names, "affinity_matrix_", *["embedding_"] * is_clustering]


def _encode_fit(
    spectrum: Spectrum, fit: FitResult | None, input_format: InputFormat, axes: Any
) -> State:
    """Encode a clustering, which has `fit`, or an embedding, which has `axes`."""
    state = {
        "input": {
            "is_on_gpu": input_format.is_on_gpu,
            "is_float32": input_format.is_float32,
            "chunk_sizes": input_format.chunk_sizes,
            "block_device": spectrum.plan.placement.device,
            "is_streamed": spectrum.plan.placement.transfers_arrays,
        },
        "spectrum": encode_spectrum(spectrum, fit.n_vectors if fit else len(axes)),
        "embedding_axes": encode_array(axes),
    }
    if fit is None:
        return state
    return state | {
        "report": encode_value(fit.report),
        "node_labels": to_host(fit.node_labels),
        "labels": None if is_dask(fit.labels) else encode_array(fit.labels),
        "is_undersized": encode_array(fit.is_undersized),
        "outlier_labeler": fit.outlier_labeler and encode_outlier_labeler(fit.outlier_labeler),
        "overrides": fit.overrides and {"rows": fit.overrides.rows, "labels": fit.overrides.labels},
    }


def _decode_fit(state: State, public: dict[str, Any], accelerator: Device) -> dict[str, Any]:
    """Add the fit to `public`, with what was on a GPU now on `accelerator`."""
    source = state["input"]
    device = accelerator if state["spectrum"]["device"] == "gpu" else CPU
    output_device = accelerator if source["is_on_gpu"] else CPU
    block_device = source["block_device"]
    if block_device == "gpu" and accelerator is CPU:  # Dask workers may still have GPUs.
        block_device = "auto" if source["is_streamed"] else "cpu"
    placement = Placement(block_device, source["is_streamed"])
    spectrum = decode_spectrum(state["spectrum"], device, placement)
    outputs = {name: output_device.put(public[name]) for name in _ROW_ATTRIBUTES & public.keys()}
    input_format = InputFormat(
        output_device is not CPU,
        source["chunk_sizes"],
        find_gpu_index(spectrum.reduction.sizes, *outputs.values()),
        source.get("is_float32", False),
    )
    attributes = public | outputs | {"_spectrum": spectrum, "_input_format": input_format}
    if (axes := state["embedding_axes"]) is not None:
        return attributes | {"_axes": device.put(axes), "_n_features_out": axes.shape[1]}
    labeler, overrides = state.get("outlier_labeler"), state.get("overrides")
    fit = FitResult(
        spectrum=spectrum,
        node_labels=device.put(state["node_labels"]),
        labels=decode_array(state["labels"], device),
        report=decode_value(state["report"]),
        is_undersized=decode_array(state["is_undersized"], device),
        outlier_labeler=labeler and decode_outlier_labeler(labeler, device),
        overrides=overrides and LabelOverrides(overrides["rows"], overrides["labels"]),
    )
    return attributes | {"_fit": fit}
