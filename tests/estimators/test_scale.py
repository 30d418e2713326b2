"""Tables beyond memory, very wide ones, and training on a cluster."""

import multiprocessing

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from condflow import NormalizingFlowNetwork, Target, simulators
from condflow.data import schema
from condflow.ensemble import early_stopping, selection
from condflow.features.gaussian_process import GaussianProcess
from condflow.io import parquet_stream as parquet_rows
from tests.estimators.crashes import killer


def network(**settings):
    return NormalizingFlowNetwork(effort="fast", random_state=0).set_params(**settings)


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(parquet_rows, "CHUNK_ROWS", 500)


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
    truth = 0.88
    assert sampled.score(test, test["y"]) < truth - 0.1
    assert streamed.score(test, test["y"]) > truth - 0.05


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
    with pytest.raises(ValueError, match=r"c\.parquet has no column 'a'"):
        network().fit_parquet(tmp_path, "y", features="a")


def test_rows_are_named_by_their_place_in_the_files(small_chunks, tmp_path):
    rows, path = wiggly(5000, 0), tmp_path / "rows.parquet"
    rows[4321, "y"] = -6.0
    rows.write_parquet(path)
    with pytest.raises(ValueError, match=r"lower bound -5\.0 in row 4321 "):
        network(target=Target(lower=-5)).fit_parquet(path, "y")
    rows[4321, "y"] = -1e9
    rows.write_parquet(path)
    with pytest.warns(UserWarning, match="-1e.09 in row 4321,") as caught:
        network(epochs=2, cv=np.int64(2)).fit_parquet(path, "y")
    assert len(caught) == 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"target": "y", "features": []}, "at least one feature"),
        ({"target": ["y", "y"]}, "'y' is named twice"),
        ({"target": "y", "features": ["a", "y"]}, "'y' is named twice"),
    ],
)
def test_columns_need_one_role_each(arguments, cause, tmp_path):
    wiggly(50, 0).write_parquet(tmp_path / "rows.parquet")
    with pytest.raises(ValueError, match=cause):
        network().fit_parquet(tmp_path, **arguments)


def test_a_home_folder_and_names_like_patterns_are_read(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    wiggly(100, 0).to_pandas().rename(columns={"b": "^a.*$"}).to_parquet(tmp_path / "t.parquet")
    model = network(epochs=1).fit_parquet("~/t.parquet", "y")
    assert model.feature_names_in_.tolist() == ["a", "^a.*$", "c"]


def test_a_pandas_index_is_no_feature(tmp_path):
    rows = wiggly(100, 0).to_pandas().set_index(pd.Index(np.arange(100) ** 2, name="row_id"))
    rows.to_parquet(tmp_path / "rows.parquet")
    assert network(epochs=1).fit_parquet(tmp_path, "y").feature_names_in_.tolist() == [*"abc"]
    # Passed through Polars, an unnamed index keeps its column and loses its metadata.
    wiggly(100, 0).with_row_index("__index_level_0__").write_parquet(tmp_path / "rows.parquet")
    assert network(epochs=1).fit_parquet(tmp_path, "y").feature_names_in_.tolist() == [*"abc"]


def shops(n, seed):
    rng, effects = np.random.default_rng(seed), np.random.default_rng(9).normal(size=1000)
    x, shop = rng.normal(size=n), rng.integers(1000, size=n)
    y = np.sin(2 * x) + effects[shop] + 0.3 * rng.normal(size=n)
    return pl.DataFrame({"x": x, "shop": np.char.add("s", shop.astype("U")), "y": y})


def test_levels_are_learnt_from_all_rows_and_not_from_the_sample(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet_rows, "CHUNK_ROWS", 2000)
    rows, test = shops(20_000, 0), shops(3000, 1)
    rows.write_parquet(tmp_path / "rows.parquet")
    model = network(epochs=2, early_stopping=True).fit_parquet(tmp_path, "y")
    assert not model.schema_.count_unseen(rows)
    assert model.score(test, test["y"]) > -0.5  # the truth: -0.21; the sample alone: -0.93

    monkeypatch.setattr(schema, "MAX_LEVELS", 990)
    with pytest.raises(ValueError, match=r"'shop'.*the limit is 990"):
        network().fit_parquet(tmp_path, "y")


def test_a_streamed_row_does_not_see_its_own_target_in_its_level(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet_rows, "CHUNK_ROWS", 1000)
    rows = wiggly(8000, 0).with_columns(id=pl.format("row {}", pl.int_range(8000)))
    rows.write_parquet(tmp_path / "rows.parquet")
    seen = []
    monkeypatch.setattr(selection, "train_round", lambda _, source, *rest: seen.append(source))
    model = network(epochs=1).fit_parquet(tmp_path, "y")
    assert model.ensemble_.base_learners.encoding.table.any()
    place = model.ensemble_.inputs.layout["base_learners"].stop - GaussianProcess.n_outputs(1) - 1
    assert len(seen) == 7
    assert max(np.abs(source.x[:, place]).max() for source in seen) < 1e-9


def test_chunks_shrink_where_categories_widen_the_inputs(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet_rows, "CHUNK_INPUTS", 100_000)
    shops(6000, 0).write_parquet(tmp_path / "rows.parquet")
    rows = parquet_rows.ParquetRows(tmp_path, "y", None, None, tmp_path, np.random.default_rng(0))
    sample = rows.sample("auto")
    assert len(sample.columns) == pytest.approx(100_000 / 130, rel=0.15)
    assert len(sample.columns) + rows.n_sharded == 6000


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fit_in_a_forked_process_is_refused_and_does_not_hang():
    X, y = simulators.Econ().sample(60, random_state=0)
    model = network(epochs=1, features="plain").fit(X, y)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_array_equal(pool.apply_async(model.predict, [X]).get(60), model.predict(X))
        with pytest.raises(RuntimeError, match="spawn"):
            pool.apply_async(model.fit, [X, y]).get(60)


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

    def play_or_die(cohort, source, judges, step, n_pairs, real=early_stopping._train_task):
        return real(cohort, source, judges, die_once(step) if step > 40 else step, n_pairs)

    monkeypatch.setattr(early_stopping, "_train_task", play_or_die)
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
