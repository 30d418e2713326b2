"""Tables of answers, in one process and on a real local cluster."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from typer.testing import CliRunner

from condflow import NeighborKDE
from condflow.cli import predicting
from condflow.cli.app import app
from condflow.estimators.answers import Answers, answer, predict_partitions
from condflow.io import raw
from condflow.simulators import Econ
from tests.estimators.crashes import killer

dd = pytest.importorskip("dask.dataframe")
distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    columns = {"x": rng.normal(size=600), "kind": rng.choice(["a", "b"], 600), "id": range(600)}
    return pd.DataFrame(columns, index=np.arange(600) * 2)


@pytest.fixture(scope="module")
def model(frame):
    y = frame["x"] + np.random.default_rng(1).normal(size=600)
    return NeighborKDE().fit(frame[["x", "kind"]][:80], y[:80])


@pytest.fixture(scope="module")
def client():
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def test_answers_agree_with_scipy():
    asked = Answers(std=True, intervals=[0.8], above=[5], value_at_risk=[0.99], tail="lower")
    got = asked.of(Econ().predict_dist([[2.0]]))
    truth = stats.norm(4, 3)
    assert list(got) == ["std", "lower_0.8", "upper_0.8", "p_above_5", "value_at_risk_0.99"]
    assert_allclose(
        np.ravel([*got.values()]), [3, *truth.interval(0.8), truth.sf(5), truth.ppf(0.01)]
    )
    assert list(Answers().of(Econ().predict_dist([[2.0]]))) == [
        "mean",
        "std",
        "q0.05",
        "q0.5",
        "q0.95",
    ]


def test_partitions_give_what_one_process_does_though_a_worker_dies(model, frame, client, tmp_path):
    die_once = killer(tmp_path / "killed")
    parts = dd.from_pandas(frame, npartitions=6)
    parts = parts.map_partitions(lambda p: die_once(p) if p["id"].min() == 300 else p, meta=parts)
    scored = predict_partitions(model, parts[parts["id"] >= 100], keep=["id"], quantiles=[0.1, 0.9])
    assert list(scored.columns) == ["id", "q0.1", "q0.9"]
    expected = frame[["id"]].assign(**answer(model, frame, Answers(quantiles=[0.1, 0.9])))
    pd.testing.assert_frame_equal(scored.compute(), expected[100:])
    assert (tmp_path / "killed").exists()


def test_mistakes_are_named_before_anything_runs(model, frame):
    with pytest.raises(ValueError, match="no column 'kind'"):
        predict_partitions(model, dd.from_pandas(frame[["x"]], 2))
    with pytest.raises(ValueError, match="'mean' cannot be kept"):
        predict_partitions(model, dd.from_pandas(frame.assign(mean=1), 2), keep=["mean"])
    with pytest.raises(ValueError, match="no column 'name' to keep"):
        predict_partitions(model, dd.from_pandas(frame, 2), keep="name")
    with pytest.raises(TypeError, match="needs a Dask data frame"):
        predict_partitions(model, frame)


def test_a_later_fit_does_not_change_a_lazy_result(frame):
    X, parts = frame[["x"]], dd.from_pandas(frame, 2)
    model = NeighborKDE().fit(X[:50], frame["x"][:50])
    lazy, expected = predict_partitions(model, parts, quantiles=0.5), model.predict_dist(X).median()
    model.fit(X[:50], frame["x"][:50] + 100)
    assert_allclose(lazy.compute(scheduler="sync")["q0.5"], expected)


def test_a_kept_column_is_no_feature(frame):
    X, y, parts = frame[["x"]], frame["x"], dd.from_pandas(frame[["id", "x"]], 2)
    with pytest.raises(ValueError, match="has 2 features"):  # without names, which one is it?
        predict_partitions(NeighborKDE().fit(X[:50].to_numpy(), y[:50]), parts, keep="x")
    model = make_pipeline(StandardScaler(), NeighborKDE()).fit(X[:50], y[:50])
    lazy = predict_partitions(model, parts, keep="id", mean=True, quantiles=None)
    scored = lazy.compute(scheduler="sync")
    assert list(scored["id"]) == list(frame["id"])
    assert_allclose(scored["mean"], model.predict(X))


def test_a_pipeline_is_scored_too(frame, client):
    pipeline = make_pipeline(StandardScaler(), NeighborKDE()).fit(
        frame[["x"]][:50], frame["x"][:50]
    )
    scored = predict_partitions(pipeline, dd.from_pandas(frame[["x"]], 2), mean=True).compute()
    assert_allclose(scored["mean"], pipeline.predict(frame[["x"]]))


def test_the_command_line_outlives_a_worker(model, frame, client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model.save("m.condflow")
    frame.to_csv("t.csv", index=False)
    die_once = killer(tmp_path / "killed")

    def answer_or_die(model, X, answers, errors, real=answer, middle=frame["x"].iloc[300]):
        return real(model, die_once(X) if X["x"][0] == middle else X, answers, errors)

    monkeypatch.setattr(predicting, "answer", answer_or_die)
    monkeypatch.setattr(raw, "BATCH_CELLS", 1)
    command = f"predict m.condflow t.csv --keep id -q 0.5 --scheduler {client.scheduler.address}"
    result = CliRunner().invoke(app, command, catch_exceptions=False)
    got = pd.read_csv(io.StringIO(result.stdout))
    assert list(got["id"]) == list(frame["id"])
    assert_allclose(got["q0.5"], model.predict_dist(frame).median())
    assert Path("killed").exists()
