from functools import cache

import numpy as np
import pytest
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from condflow import Target, load, predict_dist
from tests.estimators.constrained import NETWORKS, quick, table

X, SIGNAL, RNG = table(4000)
X["years"] = RNG.uniform(0.05, 1, len(X))
CLAIMS = RNG.poisson(np.exp(SIGNAL) * X["years"])
TARGETS = {  # and their means for a signal of 0 and one year
    "counts": (CLAIMS, 1.0),
    "losses": (RNG.gamma(2.0 * CLAIMS, 500), 1000.0),
}
NEW, NEW_SIGNAL, _ = table(300, seed=1)


@cache
def fitted(case, kind=NETWORKS[0]):
    return quick(kind, exposure="years").fit(X, TARGETS[case][0])


@pytest.mark.parametrize(
    ("case", "kind"), [("counts", NETWORKS[1]), *(("losses", kind) for kind in NETWORKS)]
)
def test_the_mean_is_proportional_and_the_chance_of_zero_follows(case, kind):
    model, rates = fitted(case, kind), np.exp(NEW_SIGNAL)
    per_year = model.predict(NEW.assign(years=1.0))
    assert per_year.mean() == pytest.approx(TARGETS[case][1] * rates.mean(), rel=0.1)
    assert np.corrcoef(per_year, rates)[0, 1] > 0.9
    for years in (1e-6, 0.003, 3.0, 100.0):
        np.testing.assert_allclose(model.predict(NEW.assign(years=years)), years * per_year, 1e-6)
    for years in (0.003, 3.0):
        some = model.predict_dist(NEW.assign(years=years)).sf(0)
        assert some.mean() == pytest.approx(-np.expm1(-years * rates).mean(), rel=0.1)


def test_large_overdispersed_counts_get_their_spread():
    rng = np.random.default_rng(2)
    model = quick(exposure="years").fit(
        X, rng.poisson(400 * np.exp(SIGNAL) * X["years"] * rng.gamma(25, 1 / 25, len(X)))
    )
    for years in (0.003, 3.0):
        means = 400 * np.exp(NEW_SIGNAL) * years
        ratios = model.predict_dist(NEW.assign(years=years)).std() / np.sqrt(means + means**2 / 25)
        assert np.median(ratios) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("seed", range(3))
def test_very_rare_claims_give_about_their_average_rate(seed):
    y = np.random.default_rng(seed).poisson(0.015 * X["years"])
    rates = quick(exposure="years").fit(X, y).predict(NEW.assign(years=1.0))
    assert rates.mean() == pytest.approx(y.sum() / X["years"].sum(), rel=0.15)


@pytest.mark.parametrize("case", TARGETS)
def test_model_files_totals_and_no_exposure(case, tmp_path):
    model, rows = fitted(case), NEW[:20].assign(years=np.linspace(0, 2, 20))
    model.save(tmp_path / "model")
    dist, again = model.predict_dist(rows), load(tmp_path / "model").predict_dist(rows)
    np.testing.assert_array_equal(dist.ppf(0.99), again.ppf(0.99))
    assert dist.pmf(0)[0] == pytest.approx(1)
    assert dist.total().mean() == pytest.approx(dist.mean().sum(), rel=1e-3)
    assert model.target_.lower == 0
    assert (model.target_.step == 1) == (case == "counts")
    assert np.median(model.novelty(NEW.assign(years=0.5))) < 0.8


def test_a_pipeline_finds_it_by_position_and_must_not_scale_it():
    def pipeline(step):
        columns = make_column_transformer((step, ["years"]), (StandardScaler(), ["age"]))
        return make_pipeline(columns, quick(exposure=0)).fit(X[:500], CLAIMS[:500])

    model = pipeline("passthrough")
    short, long = (predict_dist(model, NEW.assign(years=years)).mean() for years in (0.01, 2))
    np.testing.assert_allclose(long, 200 * short)
    with pytest.raises(ValueError, match="must not scale it"):
        pipeline(StandardScaler())


def test_weights_a_validation_set_and_a_policy_limit():
    y = TARGETS["losses"][0]
    ends, weights = (np.minimum(y, 3000), np.where(y > 3000, np.inf, y)), np.arange(3000) % 3
    model = quick(exposure="years").fit(
        X[:3000],
        ends[0][:3000],
        weights,
        y_upper=ends[1][:3000],
        X_val=X[3000:],
        y_val=ends[0][3000:],
        y_upper_val=ends[1][3000:],
    )
    assert model.predict_dist(X).sf(3000).mean() == pytest.approx(np.mean(y > 3000), rel=0.2)


@pytest.mark.parametrize(
    ("settings", "arguments", "message"),
    [
        ({"exposure": "yaers"}, {}, "exposure: .*years"),
        ({"exposure": "zone"}, {}, "'zone' is a category"),
        ({"exposure": 9}, {}, "position from 0 to 3"),
        ({"monotonic_cst": {"years": 1}}, {}, "is the exposure"),
        ({"target": Target(upper=50)}, {}, "cannot have upper=50"),
        ({"y_noise": 0.1}, {}, "exposure does not work together with y_noise"),
        ({}, {"truncation": (-1, None)}, "exposure does not work together with truncation"),
        ({}, {"y": CLAIMS - 1}, "negative in row"),
        ({}, {"y": CLAIMS + 0.5}, "neither whole nor ever 0"),
        ({}, {"y": 99.5 * (X.index < 3)}, "it takes 5 losses"),
        ({}, {"y": 0 * CLAIMS}, "always 0"),
        ({}, {"y": np.c_[CLAIMS, CLAIMS]}, "exposure needs a single target"),
        ({}, {"y_upper": CLAIMS + 1}, "may be censored"),
        ({}, {"X": X.assign(years=X["years"].mask(X.index == 7, 0))}, "in row 7 it is 0"),
        ({}, {"X": X.to_numpy()[:, [0, 3]].astype(float)}, "X has no column names"),
    ],
)
def test_refusals(settings, arguments, message):
    with pytest.raises(ValueError, match=message):
        quick(**{"exposure": "years"} | settings).fit(**{"X": X, "y": CLAIMS} | arguments)


def test_prediction_needs_an_exposure_and_streams_are_refused():
    with pytest.raises(ValueError, match="in row 1 it is missing"):
        fitted("counts").predict_dist(NEW[:2].assign(years=[1, np.nan]))
    with pytest.raises(ValueError, match="X_error cannot apply to the exposure"):
        fitted("counts").predict_dist(X[:2], X_error=0.1)
    with pytest.raises(ValueError, match="fit_parquet does not support exposure"):
        quick(exposure="years").fit_parquet("rows.parquet", "claims")
