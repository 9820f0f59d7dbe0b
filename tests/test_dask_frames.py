"""Results for a Dask DataFrame stay with their rows, in whatever order Dask computes them."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

from eigencut import SpectralClustering, SpectralEmbedding
from tests.shapes import generate_blobs

X, y = generate_blobs([2500, 1500, 1000])
TABLE = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": y, "weight": 1.0 * (y > 0)})
FEATURES = ["a", "b"]


@pytest.fixture(autouse=True)
def use_one_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


def make_unordered_frame(table=TABLE):
    """Return a frame whose partitions have another row order and index in every computation."""
    frame = dd.from_pandas(table, 4)
    return frame.map_partitions(
        lambda part: part.sample(frac=1).reset_index(drop=True), meta=table[:0]
    ).clear_divisions()


@pytest.mark.parametrize(
    ("step", "options"),
    [
        (1, {}),
        (1, {"method": "anchor", "n_landmarks": 100}),
        (1, {"method": "nystrom", "n_landmarks": 100}),
        (10, {}),
        (10, {"method": "dense"}),
    ],
    ids=str,
)
def test_labels_and_probabilities_stay_with_their_rows(step, options):
    frame, model = make_unordered_frame(TABLE[::step]), SpectralClustering(3, **options)
    features = frame[FEATURES]
    frame["label"] = model.fit_predict(features)
    frame["predicted"], frame["recut"] = model.predict(features), model.recut(3).labels_
    frame["probability"] = model.probabilities_
    frame["score"], frame["new_score"] = model.outlier_scores_, model.score_samples(features)
    frame["fraction"] = model.predict_proba(features)["component_0"]
    first, second = (frame.compute().sort_values("a", ignore_index=True) for _ in range(2))
    pd.testing.assert_frame_equal(first, second)
    assert first["label"].dtype == np.int32
    assert first["probability"].between(0, 1).all()
    for column in "label", "predicted", "recut":
        assert adjusted_rand_score(first["y"], first[column]) > 0.99


def test_labels_stay_with_their_rows_after_a_merge():
    left, right = (
        dd.from_pandas(TABLE[columns].assign(key=TABLE.index), 8) for columns in (FEATURES, ["y"])
    )
    frame = left.merge(right, on="key")
    with dask.config.set(scheduler="threads"):
        frame["label"] = SpectralClustering(3).fit_predict(frame[FEATURES])
        result = frame.compute()
    assert adjusted_rand_score(result["y"], result["label"]) > 0.99


def test_the_fit_does_not_depend_on_the_row_order():
    model = SpectralClustering(7, method="anchor", n_landmarks=50)
    first, second = (
        model.fit(make_unordered_frame()[FEATURES]).predict(TABLE[FEATURES]) for _ in range(2)
    )
    np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize("step", [1, 10])
def test_the_embedding_is_a_frame_with_the_same_rows(step):
    frame, model = make_unordered_frame(TABLE[::step]), SpectralEmbedding(2)
    frame["fitted"] = model.fit_transform(frame[FEATURES])["component_1"]
    frame["transformed"] = model.transform(frame[FEATURES])["component_1"]
    result = frame.compute()
    for column in "fitted", "transformed":
        np.testing.assert_allclose(result[column], model.transform(result[FEATURES])[:, 1])


@pytest.mark.parametrize("step", [1, 10])
def test_a_weight_column_stays_with_its_rows(step):
    frame = make_unordered_frame(TABLE[::step])
    model = SpectralClustering(2).fit(frame[FEATURES], sample_weight=frame["weight"])
    assert model.report_.n_nodes == (y[::step] > 0).sum()
    assert adjusted_rand_score(y[y > 0], model.predict(TABLE[FEATURES])[y > 0]) > 0.99


def test_positional_weights_need_a_stable_row_order():
    weights, model = TABLE["weight"].to_numpy(), SpectralClustering(2)
    model.fit(dd.from_pandas(TABLE[FEATURES], 4), sample_weight=weights)
    assert adjusted_rand_score(y[y > 0], model.labels_.compute()[y > 0]) > 0.99
    with pytest.raises(ValueError, match="column of the same frame"):
        model.fit(make_unordered_frame()[FEATURES], sample_weight=weights)


def test_weights_of_another_frame_are_refused():
    weights = dd.from_pandas(TABLE["weight"], 4).clear_divisions()
    with pytest.raises(ValueError, match="index differs"):
        SpectralClustering(2).fit(make_unordered_frame()[FEATURES], sample_weight=weights)


@pytest.mark.parametrize(("step", "method"), [(1, "auto"), (1, "anchor"), (10, "auto")], ids=str)
def test_exemplars_are_rows_with_their_index_labels(step, method):
    table = TABLE[FEATURES][::step].rename("row {:05}".format)
    model = SpectralClustering(3, method=method, n_landmarks=100).fit(dd.from_pandas(table, 4))
    for cluster, exemplars in enumerate(model.exemplars_):
        assert len(exemplars) == 5
        np.testing.assert_array_equal(exemplars, table.loc[exemplars.index])
        assert (model.predict(exemplars) == cluster).all()


def test_empty_partitions_and_nullable_columns():
    frame = dd.from_pandas(TABLE.sort_values("y", ignore_index=True).convert_dtypes(), 10)
    frame = frame[frame["y"] > 0]
    frame["label"] = SpectralClustering(2).fit_predict(frame[FEATURES])
    result = frame.compute()
    assert adjusted_rand_score(result["y"], result["label"]) > 0.99


def test_a_missing_value_is_named_by_its_row():
    table = TABLE[FEATURES].copy()
    table.loc[4321, "b"] = np.nan
    with pytest.raises(ValueError, match="first in row 4321"):
        SpectralClustering(2).fit(dd.from_pandas(table, 4))


@pytest.mark.parametrize(("step", "is_weighted"), [(1, False), (1, True), (10, True)])
@pytest.mark.parametrize("operation", ["read", "filter", "shuffle", "merge"])
def test_parquet_partitions_that_dask_fuses_after_a_column_selection(
    tmp_path, operation, step, is_weighted
):
    table = TABLE[::step].assign(key=TABLE.index[::step] % 50, unused=0.0, text="unused")
    dd.from_pandas(table, 8).to_parquet(tmp_path, write_index=False)
    frame = dd.read_parquet(tmp_path)
    keys = dd.from_pandas(pd.DataFrame({"key": range(50)}), 3)
    frame = {
        "read": frame,
        "filter": frame[frame["key"] > 0],
        "shuffle": frame.shuffle("key"),
        "merge": frame.merge(keys, on="key", broadcast=False),
    }[operation]
    weights = frame["weight"] + 1 if is_weighted else None
    model = SpectralClustering(3).fit(frame[FEATURES], sample_weight=weights)
    frame["label"] = model.labels_
    for result in frame.compute(), frame[["y", "label"]].compute():
        assert adjusted_rand_score(result["y"], result["label"]) > 0.99
    total_weight = (frame["weight"] + 1).sum().compute() if is_weighted else len(result)
    assert model._fit.node_weights.sum() == pytest.approx(total_weight)
    assert len(model.labels_.compute()) == len(result)
    assert [len(rows) for rows in model.exemplars_] == [5] * 3
