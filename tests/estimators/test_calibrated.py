"""Fitted models whose axes have bounds, a calibration or outliers are still distributions."""

import pickle
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import condflow
from condflow import ExtrapolationWarning, NormalizingFlowNetwork, Target
from tests.contract import check_distribution

pytestmark = pytest.mark.filterwarnings("ignore::condflow.ExtrapolationWarning")

rng = np.random.default_rng(5)
X = rng.normal(size=(600, 2))
amount = rng.exponential(size=600) * np.exp(0.3 * X[:, 0])
share, counts = rng.beta(1.5, 3, 600), rng.poisson(np.exp(1 + 0.4 * X[:, 0]))


def with_values(y, *values):
    return np.r_[values, y[len(values) :]]


# y, the target's kind, and y_upper
KINDS = {
    "open bounds": (share, Target(0, 1), None),
    "guessed bound": (amount, "auto", None),
    "masses": (np.minimum(amount * (share > 0.3), 3), "auto", None),
    "long tail": (np.expm1(0.3 * amount) * (share > 0.2), "auto", None),
    "grid": (counts, "auto", None),
    "outliers": (with_values(X[:, 0] + amount, 300, 350, -200), "auto", None),
    "outliers on a grid": (with_values(counts, 300, 400), "auto", None),
    "outliers on a bound": (with_values(amount, 300, 300), Target(0, 300), None),
    "censored": (np.minimum(amount, 2), "auto", np.where(amount > 2, np.inf, amount)),
    "joint": (np.c_[share, amount * (counts > 1)], [Target(0, 1), "auto"], None),
}
SINGLE = [name for name in KINDS if name != "joint"]


@cache
def model_of(name):
    y, target, y_upper = KINDS[name]
    model = NormalizingFlowNetwork(effort="fast", epochs=15, target=target, random_state=0)
    return model.fit(X, y, y_upper=y_upper)


@pytest.mark.parametrize("name", KINDS)
def test_the_contract_holds(name):
    check_distribution(model_of(name).predict_dist(X[:1]), rows=1)


@pytest.mark.parametrize("name", SINGLE)
def test_modes_regions_and_uncertainty_agree_with_the_density(name):
    dist = model_of(name).predict_dist(X[:3])
    draws, region = dist.sample(3000, random_state=0), dist.hdr(0.8)
    assert region.contains(dist.mode()).all()
    assert (region.contains(draws).mean(axis=0) > 0.77).all()
    if model_of(name).target_.is_continuous:
        assert_allclose(region.contains(draws).mean(axis=0), 0.8, atol=0.03)
        assert (dist.logpdf(dist.mode()) >= np.quantile(dist.logpdf(draws), 0.99, axis=0)).all()
    assert_allclose(np.add(*dist.uncertainty()[:2]), dist.var(), rtol=2e-3)


@pytest.mark.parametrize("name", KINDS)
def test_pickles_and_files_keep_the_answers(name, tmp_path):
    model, y = model_of(name), KINDS[name][0]
    model.save(tmp_path / "model")
    for copy in (pickle.loads(pickle.dumps(model)), condflow.load(tmp_path / "model")):
        assert_array_equal(
            copy.predict_dist(X[:9]).logpdf(y[:9]), model.predict_dist(X[:9]).logpdf(y[:9])
        )
    assert np.isfinite(model.score(X, y))


def test_a_stated_bound_without_rows_is_open():
    one = model_of("open bounds").predict_dist(X[:1])
    assert one.ppf([0, 1]).tolist() == [0, 1]
    assert one.cdf([-1, 0, 1, 2]).tolist() == [0, 0, 1, 1]
    assert (one.logpdf([-1, 0, 1, 2]) == -np.inf).all()
    assert not one.pmf([0, 1]).any()
    assert np.isfinite(one.logpdf([1e-9, 1 - 1e-9])).all()


def test_a_guessed_bound_rules_nothing_out():
    one = model_of("guessed bound").predict_dist(X[:1])
    assert one.ppf(0) == -np.inf
    assert np.isfinite(one.logpdf([-1, 0])).all()
    assert one.cdf(0) < 0.005


def test_outliers_on_a_bound_are_its_mass():
    assert_allclose(model_of("outliers on a bound").predict_dist(X[:3]).pmf(300), 2 / 600, rtol=0.1)


def test_only_answers_beyond_the_censoring_warn():
    dist = model_of("censored").predict_dist(X[:1])
    with pytest.warns(ExtrapolationWarning, match="above 2") as caught:
        dist.sf(1.5), dist.ppf(0.2), dist.sf(3), dist.ppf(0.999)
    assert len(caught) == 2
