import importlib.util
import shutil

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from benchmarks import datasets
from benchmarks.accuracy import report, run, scenarios, scores
from benchmarks.accuracy.goals import goals
from benchmarks.accuracy.methods import METHODS, PEERS, Condflow
from benchmarks.accuracy.results import Results, ratio_se
from benchmarks.accuracy.store import Job, Store

needs_tables = pytest.mark.skipif(not datasets.DATA.is_dir(), reason="the real tables are absent")


def test_crps_matches_the_gaussian_closed_form():
    y = np.array([-2.0, 0.0, 0.7])
    quantiles = np.outer(stats.norm.ppf(scores.CRPS_LEVELS), np.ones(3))
    exact = y * (2 * stats.norm.cdf(y) - 1) + 2 * stats.norm.pdf(y) - np.pi**-0.5
    np.testing.assert_allclose(scores.crps(quantiles, y), exact, rtol=2e-3)


def test_paired_standard_error_matches_repeated_sampling():
    rng = np.random.default_rng(0)
    theirs = rng.exponential(size=(2000, 400))
    ours = theirs * rng.uniform(0.5, 1.3, theirs.shape)
    estimates = [ratio_se(a, b, np.arange(400)) for a, b in zip(ours, theirs, strict=True)]
    assert np.mean(estimates) == pytest.approx(np.std(ours.sum(1) / theirs.sum(1)), rel=0.05)


def test_testing_a_row_again_does_not_shrink_the_standard_error():
    once = (*np.random.default_rng(0).exponential(size=(2, 50)), np.arange(50))
    assert ratio_se(*(np.tile(part, 4) for part in once)) == pytest.approx(ratio_se(*once))


def test_a_job_is_claimed_once_until_it_is_dropped(tmp_path):
    store, job = Store(tmp_path), Job("suite", "power", 0, "linear")
    store.put(job._replace(table="ames"), {"crps": 2.0})
    with store.claim(job) as first, store.claim(job) as second:
        assert (first, second) == (True, False)
        store.put(job, {"crps": 1.0})
    with store.claim(job) as finished:
        assert not finished
    store.drop("linear", "suite", ["power"])
    with store.claim(job) as again:
        assert again
    assert [job.table for job in store.records()] == ["ames"]


@pytest.mark.filterwarnings("ignore")  # the peers' own
@pytest.mark.parametrize("name", [*PEERS, "linear"])
def test_a_peer_answers_in_the_tables_units(name):
    method = METHODS[name]()
    if name in PEERS and not importlib.util.find_spec(method.packages[0].replace("-", "_")):
        pytest.skip("needs the peers' environment")
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=900), "c": pd.Categorical(rng.choice([*"ab"], 900))})
    mean = 1000 + 100 * X["x"] + 80 * (X["c"] == "a")
    y = mean + rng.normal(0, 50, 900)
    method.fit(X[:700], y[:700])
    X, y, mean = X[700:], y[700:], mean[700:]
    truth = stats.norm(mean, 50)
    quantiles = method.quantiles(X, np.array([0.25, 0.5, 0.75]))
    assert np.abs(quantiles - truth.ppf([[0.25], [0.5], [0.75]])).mean() < 25
    if method.logpdf(X, y) is not None:
        grid = np.linspace(quantiles[0], quantiles[2], 201)
        density = np.exp([method.logpdf(X, pd.Series(row)) for row in grid])
        np.testing.assert_allclose(np.trapezoid(density, grid, axis=0), 0.5, atol=0.02)


@needs_tables
def test_suite_splits_follow_the_documented_rule():
    [split] = datasets.splits("suite", "cps1988")
    order = np.random.default_rng(0).permutation(28155)
    wages = datasets.read("cps1988")["wage"].to_numpy()
    np.testing.assert_array_equal(split.y_train, wages[order[-11000:-3000]])
    np.testing.assert_array_equal(split.y_test, wages[order[-3000:]])
    assert len(list(datasets.splits("suite", "real_estate"))) == 10
    assert not set(datasets.HELD_OUT) & {*datasets.SUITE, *datasets.UCI}


@needs_tables
def test_test_groups_are_unseen():
    for split in scenarios.splits("unseen_groups", "munich_rent"):
        assert set(split.X_train["district"]).isdisjoint(split.X_test["district"])
        assert (split.X_train["district"].groupby(split.groups).nunique() == 1).all()


@needs_tables
def test_run_resumes_and_standard_errors_outlive_the_row_cache(tmp_path, capsys):
    store, page = Store(tmp_path), tmp_path / "page.md"
    for name in ("linear", "ignore-x", "linear"):
        run.score_table(store, "few_rows", scenarios.LINEAR, name, None)
    assert len(capsys.readouterr().out.splitlines()) == 10
    pair = ("few_rows", scenarios.LINEAR, "linear", "ignore-x")
    results = Results(store)
    ratio = results.crps_ratio(*pair)
    assert ratio.value < 0.8
    results.keep_standard_errors()
    shutil.rmtree(tmp_path / ".row_cache")
    assert Results(store).crps_ratio(*pair) == ratio
    store.put(Job("few_rows", scenarios.LINEAR, 0, "linear"), {"crps": 9.0})
    assert np.isnan(Results(store).crps_ratio(*pair).se)

    shutil.copy(report.PAGE, page)
    report.report(store, page)
    assert f"| {scenarios.LINEAR} |" in page.read_text(encoding="utf-8")


@needs_tables
def test_goals_report_losses_and_partial_runs(tmp_path):
    store = Store(tmp_path)
    for method, crps in {"balanced": 2.2, "ngboost": 4.0, "catboost": 2.0}.items():
        store.put(Job("suite", "power", 0, method), {"crps": crps})
    for split in range(5):
        store.put(Job("uci", "power", split, "continuous"), {"crps": 1.0, "nll": 2.4})
    found = {goal.name: (goal.measured, goal.verdict) for goal in goals(Results(store))}
    assert found["Suite: CRPS over the best peer's, geometric mean"] == (
        "1.100",
        "**missed** so far",
    )
    assert found["UCI power: NLL"] == ("2.400", "met")
    assert found["UCI yacht: NLL"] == ("", "not run")


@needs_tables
@pytest.mark.parametrize(("target", "has_nll"), [("continuous", True), ("auto", False)])
def test_only_a_continuous_density_gets_an_nll(target, has_nll):
    split = next(datasets.splits("joint", "jura"))
    y = split.y_train.assign(Co=(split.y_train["Co"] / 3).round())
    method = Condflow(effort="fast", epochs=1, n_members=1, target=target).fit(split.X_train, y)
    assert method.quantiles(split.X_test[:4], scores.THREE_LEVELS[:2]).shape == (2, 4, 3)
    assert ("nll" in scores.nll(method, split)) == has_nll
