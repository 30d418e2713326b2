"""Rare events, tails, bounds and totals: quick forms of `benchmarks/known_truth`."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from condflow import ExtrapolationWarning, NormalizingFlowNetwork, Target


def table(n, seed):
    rng = np.random.default_rng(seed)
    return rng, rng.normal(size=(n, 2))


def fit(X, y, target="auto", effort="fast", **data):
    return NormalizingFlowNetwork(effort=effort, target=target, random_state=7).fit(X, y, **data)


def test_a_rare_event_gets_its_rate():
    rng, X = table(1500, 21)
    y = rng.permutation(1500) < 12
    assert fit(X, y).predict_dist(X).pmf(1).mean() == pytest.approx(y.mean(), rel=0.1)


def test_rare_claims_get_their_rate_and_cost():
    rng, X = table(1500, 22)
    y = (rng.permutation(1500) < 30) * rng.gamma(2, 700, 1500)
    dist = fit(X, y).predict_dist(X)
    assert dist.sf(0).mean() == pytest.approx(0.02, rel=0.1)
    assert dist.mean().mean() == pytest.approx(y.mean(), rel=0.15)


@pytest.mark.parametrize("total", [400, 1], ids=["counts", "shares"])
def test_a_frequency_table_gives_its_frequencies(total):
    cells = np.array([(a, b) for a in range(8) for b in range(3)])
    truth = special.expit(0.8 - 0.25 * cells[:, 0])
    weights = np.round(400 * np.c_[1 - truth, truth].ravel()) * total / 400
    model = fit(cells.repeat(2, axis=0), np.tile([0, 1], 24), sample_weight=weights)
    assert np.abs(model.predict(cells) - truth).max() < 0.04


def test_a_power_law_goes_on_beyond_the_largest_value():
    (rng, X), truth = table(4000, 23), stats.lomax(1.4, scale=30)
    y = truth.rvs(4000, random_state=rng)
    dist = fit(X, y).predict_dist(X[:100])
    assert 1 / 3 < dist.sf(10 * y.max()).mean() / truth.sf(10 * y.max()) < 3
    assert np.isfinite(dist.mean()).all()
    assert np.isinf(dist.std()).all()


def test_catastrophes_count_in_the_mean_and_spare_the_quantiles():
    rng, X = table(1000, 24)
    y = np.r_[3e4, 5e4, 9e4, rng.gamma(5, 4, 997)]
    with pytest.warns(UserWarning, match="in row 2"):
        dist = fit(X, y).predict_dist(X[:200])
    assert dist.mean().mean() == pytest.approx(y.mean(), rel=0.05)
    assert np.median(dist.ppf(0.9)) == pytest.approx(stats.gamma.ppf(0.9, 5, scale=4), rel=0.05)


def test_premiums_add_up_to_the_claims():
    rng, X = table(3000, 25)
    y = (rng.random(3000) < 0.1 * np.exp(0.3 * X[:, 0])) * rng.lognormal(7, 1, 3000)
    model = NormalizingFlowNetwork(effort="fast", features="plain", random_state=7).fit(X, y)
    assert model.predict(X).sum() == pytest.approx(y.sum(), rel=0.02)


def test_a_linear_axis_is_shifted_to_the_mean_of_the_rows():
    rng, X = table(400, 26)
    y = X[:, 0] + rng.normal(size=400) + 5 * (rng.random(400) < 0.05)
    model = NormalizingFlowNetwork(
        ["affine", "tail"],
        features="plain",
        target=Target(warp=False),
        effort="fast",
        random_state=7,
    ).fit(X, y)
    assert model.target_space_.axes[0].is_linear
    assert abs(model.predict(X).mean() - y.mean()) < 0.016 * y.std()


@pytest.mark.parametrize("target", ["auto", Target(lower=0, upper=1)])
def test_a_bound_shapes_the_density(target):
    (rng, X), truth = table(1500, 27), stats.beta(0.8, 3)
    dist = fit(X, truth.rvs(1500, random_state=rng), target).predict_dist(X[:200])
    assert dist.cdf(0).mean() < 0.002
    assert 0.5 < np.median(dist.ppf(0.02)) / truth.ppf(0.02) < 2


def test_std_is_finite_without_evidence_of_a_heavy_tail():
    rng, X = table(1000, 28)
    y = 3 * X[:, 0] + rng.normal(size=1000) - 8 * (np.arange(1000) < 3)
    assert fit(X, y).predict_dist(X).std().max() < 3


def test_a_total_column_leaves_its_parts_covered():
    rng, X = table(1600, 29)
    parts = X + rng.normal(size=X.shape)
    Y = np.c_[parts, parts.sum(axis=1)]
    low, high = fit(X[:1000], Y[:1000]).predict_dist(X[1000:]).interval(0.9)
    assert np.mean((low < Y[1000:]) & (Y[1000:] < high), axis=0) == pytest.approx(0.9, abs=0.04)


def test_a_small_distant_segment_is_as_sharp_as_the_rest():
    rng, X = table(1500, 30)
    frame = pd.DataFrame({"x": X[:, 0], "plan": np.where(np.arange(1500) < 30, "gold", "basic")})
    y = X[:, 0] + rng.normal(size=1500) - 25 * (frame["plan"] == "gold")
    assert 0.8 < np.median(np.ptp(fit(frame, y).predict_interval(frame[:30]), axis=1)) / 3.29 < 1.5


def test_a_few_prices_do_not_rule_out_another():
    rng, X = table(300, 31)
    dist = fit(X, rng.choice([5.5, 10.5, 30.5], 300)).predict_dist(X[:5])
    assert (dist.logpdf(17.25) > -30).all()


def test_survival_goes_on_after_the_end_of_a_study():
    (rng, X), truth = table(1500, 32), stats.weibull_min(1.2, scale=10)
    life = truth.rvs(1500, random_state=rng)
    model = fit(X, np.minimum(life, 7), y_upper=np.where(life > 7, np.inf, life))
    with pytest.warns(ExtrapolationWarning):
        assert 0.6 < model.predict_dist(X).sf(12).mean() / truth.sf(12) < 1.6


def test_calibration_does_not_throw_narrow_rows_off_their_targets():
    rng, X = table(3000, 33)
    narrow = X[:, 0] > 1
    y = np.where(
        narrow, 0.5 + 0.01 * X[:, 1] + 0.005 * rng.normal(size=3000), 0.5 + rng.gamma(2, 3, 3000)
    )
    y[:20] = 0
    inside = X[:, 0] > 1.3
    low, high = fit(X, y).predict_dist(X[inside]).interval(0.9)
    assert np.mean((low < y[inside]) & (y[inside] < high)) > 0.8
