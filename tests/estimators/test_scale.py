"""Tables beyond memory, very wide ones, and training on a cluster."""

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from condflow import NormalizingFlowNetwork, simulators
from condflow.neural import race
from condflow.tables import parquet
from tests.estimators.crashes import killer


def network(**settings):
    return NormalizingFlowNetwork(effort="fast", random_state=0).set_params(**settings)


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(parquet, "CHUNK_ROWS", 500)


def wiggly(n, seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 1, (n, 3))
    y = np.sin(4 * x[:, 0]) * np.cos(3 * x[:, 1]) + x[:, 2] ** 2 + 0.1 * rng.normal(size=n)
    return pl.DataFrame(x, ["a", "b", "c"]).with_columns(y=y)


def test_streamed_rows_improve_on_the_sample_whatever_their_order(small_chunks, tmp_path):
    rows, test = wiggly(10_000, 0).sort("y"), wiggly(2000, 1)
    rows[:4000].write_parquet(tmp_path / "first.parquet")
    rows[4000:].write_parquet(tmp_path / "second.parquet")
    streamed = network(epochs=8, early_stopping=True).fit_parquet(tmp_path, "y")
    sample = rows.sample(500, seed=0)
    sampled = network().fit(sample.drop("y"), sample["y"])
    assert streamed.score(test, test["y"]) > sampled.score(test, test["y"]) + 0.2
    assert streamed.score(test, test["y"]) > 0.88 - 0.2  # the truth's score


def test_a_file_that_fits_gives_the_usual_model(tmp_path):
    rows = wiggly(300, 0).with_columns(w=np.arange(300) % 3)
    rows.write_parquet(tmp_path / "rows.parquet")
    streamed = network().fit_parquet(
        tmp_path / "rows.parquet", "y", features=["a", "b"], weight="w"
    )
    usual = network().fit(rows["a", "b"], rows["y"], rows["w"])
    assert_array_equal(streamed.predict(rows), usual.predict(rows))


def test_one_odd_row_outside_the_sample_undoes_a_hard_guess(small_chunks, tmp_path):
    rows = wiggly(5000, 0).with_columns(pl.col("y").clip(lower_bound=0))
    rows[4321, "y"] = -1.0
    rows.write_parquet(tmp_path / "rows.parquet")
    model = network(epochs=1).fit_parquet(tmp_path / "rows.parquet", "y")
    assert np.isfinite(model.score(rows, rows["y"]))


def test_parquet_errors_name_their_cause(small_chunks, tmp_path):
    rows, path = wiggly(1200, 0), tmp_path / "rows.parquet"
    rows[1003, "y"] = None
    rows.write_parquet(path)
    with pytest.raises(ValueError, match=r"from row 1,000.*'y'.* row 3"):
        network().fit_parquet(path, "y")
    with pytest.raises(ValueError, match="'z'"):
        network().fit_parquet(path, "z")
    path.write_text("a,y\n1,2\n")
    with pytest.raises(ValueError, match="as Parquet"):
        network().fit_parquet(path, "y")


def test_parquet_as_other_tools_write_it(small_chunks, tmp_path):
    rows = wiggly(1500, 0).to_pandas().assign(w=np.arange(1500) >= 600).sort_values("w")
    rows[:1000].sample(frac=1, random_state=0).sort_values("w").to_parquet(tmp_path / "a.parquet")
    rows[1000:].sample(frac=1, random_state=0).astype({"c": int}).to_parquet(tmp_path / "b.parquet")
    (tmp_path / ".a.parquet.crc").write_text("checksum")
    (tmp_path / "_SUCCESS").touch()
    model = network(epochs=1).fit_parquet(tmp_path, "y", weight="w")
    assert model.feature_names_in_.tolist() == ["a", "b", "c"]

    rows.drop(columns="a").to_parquet(tmp_path / "c.parquet")
    with pytest.raises(ValueError, match="one set of columns"):
        network().fit_parquet(tmp_path, "y", features="a")


def test_a_category_with_very_many_levels():
    rng = np.random.default_rng(0)
    levels, effects = rng.integers(2000, size=12_000), rng.normal(size=2000)
    X, y = (
        pd.DataFrame({"id": [f"u{k}" for k in levels]}),
        effects[levels] + 0.3 * rng.normal(size=12_000),
    )
    model = network().fit(X[:10_000], y[:10_000])
    assert np.std(model.predict(X[10_000:]) - y[10_000:]) < 0.45  # ignoring it: 1.04


def test_the_effects_of_many_levels_are_told_from_those_of_other_features():
    rng = np.random.default_rng(0)
    x, levels = rng.normal(size=5000), np.arange(5000) % 800
    y = 3 * np.sin(2 * x) + rng.normal(size=800)[levels] + 0.3 * rng.normal(size=5000)
    X = pd.DataFrame({"x": x, "shop": [f"s{k}" for k in levels], "id": np.arange(5000).astype("U")})
    X["id"] = "row " + X["id"]
    models = [network(n_jobs=n_jobs).fit(X[:4000], y[:4000]) for n_jobs in (1, 2)]
    means = models[0].predict(X[4000:])
    assert np.std(means - y[4000:]) < 0.42  # five rows a level allow 0.33; plain means give 0.7
    assert_array_equal(models[1].predict(X[4000:]), means)


def test_members_train_on_a_dask_cluster_though_a_worker_dies(tmp_path, monkeypatch):
    distributed = pytest.importorskip("distributed")
    X, y = simulators.Econ().sample(300, random_state=0)
    expected = network().fit(X, y).predict(X)
    die_once = killer(tmp_path / "killed")

    def play_or_die(cohort, source, judges, step, n_pairs, real=race._play):
        return real(cohort, source, judges, die_once(step) if step > 40 else step, n_pairs)

    monkeypatch.setattr(race, "_play", play_or_die)
    cluster = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with (
        distributed.LocalCluster(
            n_workers=2, scheduler_kwargs={"dashboard_address": "127.0.0.1:0"}, **cluster
        ) as local,
        distributed.Client(local),
        joblib.parallel_config(backend="dask"),
    ):
        model = network().fit(X, y)
    assert (tmp_path / "killed").exists()
    assert_array_equal(model.predict(X), expected)
