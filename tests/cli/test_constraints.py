import json

import numpy as np
import pytest

from condflow import load
from tests.estimators.constrained import table

FIT = "--effort fast -o m.condflow"
LOSSES = f"fit losses.csv -t loss --truncated-below deductible --right-censored capped {FIT}"


@pytest.fixture
def losses(run):
    X, signal, rng = table(4000)
    y, low = rng.lognormal(7 + signal, 1), rng.choice([np.nan, 500, 1500], len(X))
    rows = X.assign(loss=y.clip(max=6000), deductible=low, capped=np.where(y > 6000, "yes", "no"))
    (rows := rows[~(y <= low)]).to_csv("losses.csv", index=False)
    return rows


@pytest.fixture
def claims(run):
    X, signal, rng = table(1500)
    X["years"] = rng.uniform(0.05, 1, len(X))
    (rows := X.assign(n=rng.poisson(np.exp(signal) * X["years"]))).to_csv("claims.csv", index=False)
    return rows


def test_truncation_and_censoring(losses, run, results, refused):
    printed = run(LOSSES).stdout
    assert "truncated-below" in printed
    model, (new, signal, _) = load("m.condflow"), table(300, seed=1)
    assert list(model.feature_names_in_) == ["age", "power", "zone"]
    new.to_csv("new.csv", index=False)
    medians = results("predict m.condflow new.csv -q 0.5")["q0.5"]
    assert medians.mean() == pytest.approx(np.exp(7 + signal).mean(), rel=0.07)

    (some := losses[:500]).to_csv("some.csv", index=False)
    score = model.score(
        some,
        some["loss"],
        y_upper=some["loss"].mask(some["capped"] == "yes", np.inf),
        truncation=(some["deductible"].fillna(-np.inf), None),
    )
    scores = json.loads(run("evaluate m.condflow some.csv --json").stdout)
    assert scores["nll"]["mean"] == pytest.approx(-score)
    assert "A copy is fitted" in run("evaluate m.condflow losses.csv").stderr
    assert "NLL" in run("info m.condflow").stdout
    for command in ("report -o r.html", "evaluate --by zone", "evaluate --fail-on bad"):
        assert "needs exact, untruncated targets" in refused(f"{command} m.condflow some.csv")


def test_one_limit_for_all_rows_with_intervals_and_a_detection_limit(run):
    X, signal, rng = table(3000)
    y = rng.normal(signal)
    rounded, faint = rng.random(len(y)) < 0.5, y < -1
    rows = X.assign(
        y=np.where(faint, -1, np.where(rounded, np.floor(y), y)), faint=faint.astype(int)
    )
    rows["to"] = np.where(rounded & ~faint, np.floor(y) + 1, np.nan)
    rows[y < 2].to_csv("rows.csv", index=False)
    run(f"fit rows.csv -t y --truncated-above 2 --left-censored faint --interval-end to {FIT}")
    dist = load("m.condflow").predict_dist(X[:300])
    assert np.abs(dist.median() - signal[:300]).mean() < 0.12
    rows[y < 2][:99].to_csv("some.csv", index=False)
    assert json.loads(run("evaluate m.condflow some.csv --json").stdout)["n_rows"] == 99


def test_exposure_and_monotone_columns(claims, run, results, refused):
    printed = run(f"fit claims.csv -t n --features zone --exposure Years --increasing age {FIT}")
    assert "proportional to 'years'" in printed.stdout
    assert "rises with 'age'" in run("info m.condflow").stdout
    claims.iloc[[0, 0, 0]].assign(years=[0.01, 2, 2], age=[0, 0, 5]).to_csv("new.csv", index=False)
    short, long, older = results("predict m.condflow new.csv --mean")["mean"]
    assert long == pytest.approx(200 * short, rel=1e-4)
    assert older > long
    claims[:200].to_csv("some.csv", index=False)
    run("report m.condflow some.csv -o r.html")
    claims[:3].assign(years=[1, 1, None]).to_csv("new.csv", index=False)
    assert "in row 4 it is missing" in refused("predict m.condflow new.csv")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--exposure years --estimator ckde", "need a network"),
        ("--exposure years --drop years", "cannot be dropped"),
        ("--exposure age", "must be positive, but in row 3"),
        ("--exposure zone", "'zone' is a category"),
        ("--exposure n", "cannot have another role"),
        ("--increasing age --decreasing age", "both --increasing and --decreasing"),
        ("--increasing zone", "categories have no order"),
        ("--truncated-below 0", "strictly between its limits, but in row"),
        ("--truncated-below 1,000", "1,000"),
        ("--right-censored age", "must hold true or false, or 1 or 0, but row 2"),
        ("-t power --truncated-below -9", "needs a single target"),
    ],
)
def test_refusals(claims, refused, options, message):
    assert message in refused(f"fit claims.csv -t n {options} {FIT}")


def test_compare_refuses_incomplete_targets(claims, refused):
    assert "compare needs exact" in refused("compare claims.csv -t n --truncated-below -1")
