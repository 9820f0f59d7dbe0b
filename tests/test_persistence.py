"""Models survive pickling in format 2, and the pickles of format 1 load through `load_pickle`."""

import copy
import io
import pickle
import pickletools
from dataclasses import fields, is_dataclass
from pathlib import Path

import joblib
import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

import eigencut
from eigencut import SpectralClustering, SpectralEmbedding, load_pickle
from eigencut.affinity.reduction import GraphBuilder
from eigencut.kernels import cuda_context
from eigencut.kernels.backend import NoGpuError, is_on_gpu, to_host
from eigencut.utils.pickling import VALUE_TYPES, get_value_class
from tests.saved_models.cases import (
    MODELS,
    NEW,
    X,
    make_blobs,
    make_frame,
    make_public_objects,
    run_operation,
)

FORMAT_1 = Path(__file__).parent / "saved_models" / "format_1"
STORED_RESULTS = ("labels_", "predict", "affinity_matrix_")
EIGENVECTOR_RESULTS = ("transform", "embedding_", "eigenvalues_")


def reload(value):
    return pickle.loads(pickle.dumps(value))


def iterate_leaves(state):
    if type(state) not in (dict, list, tuple):
        yield state
        return
    for child in state.values() if type(state) is dict else state:
        yield from iterate_leaves(child)


def list_module_strings(pickled):
    strings = (argument for _, argument, _ in pickletools.genops(pickled))
    return {text for text in strings if isinstance(text, str) and text.startswith("eigencut.")}


@pytest.mark.parametrize("name", MODELS)
def test_a_format_1_model_gives_the_results_of_its_release(name):
    fixture = load_pickle(FORMAT_1 / f"{name}.pkl.xz")
    model = fixture["model"]
    convert_rows = {"data_frame": make_frame, "sparse_distances": sparse.csr_array}
    rows = convert_rows.get(name, np.asarray)(fixture["rows"])
    for key, expected in fixture["repr"].items():
        assert " at 0x" in expected or repr(model.get_params()[key]) == expected
    for operation, expected in fixture["results"].items():
        result = run_operation(operation, model, rows)
        if operation in STORED_RESULTS:
            np.testing.assert_allclose(result, expected, atol=1e-9, err_msg=operation)
        elif operation in EIGENVECTOR_RESULTS:
            np.testing.assert_allclose(result[: len(expected)], expected, atol=1e-4)
        elif operation == "recut":  # Later releases may cut differently at the boundaries.
            assert adjusted_rand_score(result, expected) > 0.8
        else:
            assert result.shape == expected.shape, operation


@pytest.mark.parametrize("name", MODELS)
def test_format_2_holds_plain_values_and_preserves_results(name):
    model, rows = MODELS[name]()
    operations = ["transform", *["predict"] * hasattr(model, "predict")]
    expected = {operation: run_operation(operation, model, rows) for operation in operations}
    plain_types = np.ndarray | np.generic | str | int | float | range | np.random.Generator | None
    for leaf in iterate_leaves(model.__getstate__()):
        assert isinstance(leaf, plain_types) or type(leaf).__name__ == "function"
    pickled = pickle.dumps(model)
    assert list_module_strings(pickled) == {"eigencut.utils.pickling"}
    loaded = pickle.loads(pickled)
    assert loaded.report_ == model.report_
    for operation in operations:
        np.testing.assert_array_equal(run_operation(operation, loaded, rows), expected[operation])


@pytest.mark.parametrize("name", ["weighted", "distances", "affinities", "knn", "dense"])
def test_a_loaded_model_recomputes_what_its_state_omits(name):
    model, rows = MODELS[name]()
    loaded = reload(model)
    for operation in ("recut to auto", "split", "probabilities_", "embedding_", "transform"):
        expected = run_operation(operation, model, rows)
        np.testing.assert_array_equal(run_operation(operation, loaded, rows), expected)
    assert loaded.recut("auto").report_.candidates == model.recut("auto").report_.candidates
    np.testing.assert_equal(loaded.exemplars_, model.exemplars_)


def test_the_state_holds_no_caches():
    rows = np.random.default_rng(0).random((3000, 2))
    model = SpectralClustering(3).fit(rows)
    size = len(pickle.dumps(model))
    assert size < 16 * model.report_.n_edges + 86 * len(rows)
    _ = model.affinity_matrix_, model.probabilities_, model.recut(7).embedding_
    assert len(pickle.dumps(model)) == size


def test_attributes_that_need_x_are_stored_once_read():
    model = SpectralClustering(3, method="nystrom", n_landmarks=20).fit(X)
    expected = model.embedding_
    np.testing.assert_array_equal(reload(reload(model)).embedding_, expected)


@pytest.mark.parametrize("name", ["pipeline.joblib", "pipeline_compressed.joblib"])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_a_format_1_pipeline_from_joblib_predicts_as_before(name):
    pipeline, rows, expected = load_pickle(str(FORMAT_1 / name))
    np.testing.assert_array_equal(pipeline.predict(rows), expected)
    np.testing.assert_array_equal(reload(pipeline).predict(rows), expected)


def test_other_public_objects_load_from_format_1():
    stored, current = load_pickle(FORMAT_1 / "objects.pkl.xz"), make_public_objects()
    index, points, neighbors = (stored[name][0] for name in ("index", "points", "neighbors"))
    np.testing.assert_array_equal(index.neighbors(3).indices, neighbors.indices)
    np.testing.assert_array_equal(index.take(slice(None)), points.take(index.order))
    for name, (value, _) in stored.items():
        assert type(value) is type(current[name])
        if is_dataclass(value):
            assert all(hasattr(value, field.name) for field in fields(value))
    for name in ("knn", "radius", "full", "precomputed", "anchor", "nystrom", "kmeans_labels"):
        assert stored[name][0] == current[name]
    for name in ("clustering", "embedding"):
        assert stored[name][0].get_params() == current[name].get_params()
    assert stored["report"][0].n_samples == len(X)
    assert stored["diagnosis"][0].findings[0].problem in stored["diagnosis"][1]
    assert stored["stability"][0].noise.aris.shape == (2,)


def test_public_objects_are_pickled_by_tag():
    values = [v for v in make_public_objects().values() if type(v).__name__ in eigencut.__all__]
    values.append(SpectralClustering(3).fit(X).hierarchy_)  # Format 1 has no such object.
    classes = {getattr(eigencut, name) for name in eigencut.__all__ if name[0].isupper()}
    for value in values:
        assert list_module_strings(pickle.dumps(value)) == {"eigencut.utils.pickling"}
        assert repr(reload(value)) == repr(value)
    assert set(map(type, values)) == classes


def test_value_types_list_every_field_and_graph_builder():
    for tag, (_, names) in VALUE_TYPES.items():
        assert set(names.split()) == {field.name for field in fields(get_value_class(tag))}, tag
    builders = [GraphBuilder]
    for builder in builders:
        builders += builder.__subclasses__()
    concrete = {b for b in builders if not b.__abstractmethods__ and "eigencut" in b.__module__}
    assert concrete <= set(map(get_value_class, VALUE_TYPES))


def test_load_pickle_reads_format_2_and_joblib_maps_it(tmp_path):
    model = SpectralClustering(3).fit(X)
    joblib.dump(model, path := tmp_path / "model.joblib")
    from_bytes = load_pickle(io.BytesIO(pickle.dumps(model)))
    for loaded in from_bytes, load_pickle(path), joblib.load(path, mmap_mode="r"):
        np.testing.assert_array_equal(loaded.labels_, model.labels_)
    np.testing.assert_array_equal(from_bytes.predict(NEW), model.predict(NEW))


@pytest.mark.parametrize("value", [SpectralEmbedding(), eigencut.KnnGraph()], ids=repr)
def test_a_newer_format_raises_with_both_versions(value, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("eigencut.utils.pickling.FORMAT_VERSION", 99)
        patch.setattr("eigencut.persistence.estimator.FORMAT_VERSION", 99)
        pickled = pickle.dumps(value)
    with pytest.raises(ValueError, match=r"format 99, .* up to 2\. Upgrade"):
        pickle.loads(pickled)


class CustomClustering(SpectralClustering):
    pass


def test_a_subclass_and_added_attributes_survive():
    model = CustomClustering(3).set_output(transform="pandas").fit(X)
    model.note = {"author": None}
    for loaded in reload(model), copy.deepcopy(model), copy.copy(model):
        assert type(loaded) is CustomClustering and loaded.note == model.note
        assert loaded.transform(NEW).equals(model.transform(NEW))


@pytest.mark.parametrize(
    "model",
    [
        SpectralClustering(3),
        SpectralClustering(3, neighbor_search="cells"),
        SpectralClustering(3, method="nystrom", n_landmarks=30),
        SpectralEmbedding(method="anchor", n_landmarks=30),
    ],
    ids=repr,
)
def test_a_gpu_model_loads_on_a_gpu_or_without_one(gpu_device, model, monkeypatch):
    model = copy.copy(model).fit(gpu_device.put(make_blobs(300)))
    expected, pickled = model.transform(NEW), pickle.dumps(model)
    attribute = "labels_" if hasattr(model, "predict") else "embedding_"
    expected_attribute = to_host(getattr(model, attribute))
    on_gpu = pickle.loads(pickled)
    assert is_on_gpu(getattr(on_gpu, attribute))
    np.testing.assert_allclose(on_gpu.transform(NEW), expected, atol=1e-6)
    monkeypatch.setattr(cuda_context, "_probe_result", NoGpuError("no driver", ""))
    on_host = pickle.loads(pickled)
    assert isinstance(getattr(on_host, attribute), np.ndarray)
    np.testing.assert_array_equal(getattr(on_host, attribute), expected_attribute)
    np.testing.assert_allclose(on_host.transform(NEW), expected, atol=1e-6)
    if attribute == "labels_":
        assert on_host.recut(2).report_.device == "cpu"


def test_cupy_arrays_of_format_1_load_without_a_gpu(monkeypatch):
    monkeypatch.setattr(cuda_context, "_probe_result", NoGpuError("no driver", ""))
    # CuPy pickles an array as a call of this function on a NumPy array.
    pickled = b"ccupy._core.core\narray\n(" + pickle.dumps(X, protocol=0)[:-1] + b"tR."
    np.testing.assert_array_equal(load_pickle(io.BytesIO(pickled)), X)
