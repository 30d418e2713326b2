"""What is particular to the baselines: test_kernels.py has the rest."""

import subprocess
import sys

import numpy as np
import pytest
from scipy.stats import norm

from condflow import ExtrapolationWarning, Target, simulators
from condflow.estimators.baselines import LinearBaseline, NoFeaturesBaseline

PLAIN = Target(None, None, None, None, warp=False)


def test_linear_baseline_finds_the_slopes_and_the_covariance():
    rng = np.random.default_rng(0)
    X, slopes, covariance = rng.uniform(-1, 1, (5000, 2)), [[1, 0], [2, -1]], [[1, 1.2], [1.2, 4]]
    y = X @ slopes + rng.multivariate_normal([5, 0], covariance, 5000)
    dist = LinearBaseline(target=PLAIN).fit(X, y).predict_dist(X[:5])
    np.testing.assert_allclose(dist.mean(), X[:5] @ slopes + [5, 0], atol=0.12)
    np.testing.assert_allclose(dist.cov()[0], covariance, rtol=0.07)


def test_linear_baseline_is_a_tobit_model_under_censoring():
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (3000, 1))
    y = 2 * X[:, 0] + rng.standard_normal(3000)
    model = LinearBaseline(target=PLAIN).fit(
        X, y.clip(max=0.5), y_upper=np.where(y > 0.5, np.inf, y)
    )
    dist = model.predict_dist([[1.0]])
    with pytest.warns(ExtrapolationWarning, match="above 0.5"):
        assert (dist.mean()[0], dist.std()[0]) == pytest.approx((2, 1), abs=0.1)


@pytest.mark.parametrize("noise", [0.01, 1.0])
def test_linear_baseline_is_a_probit_model_for_two_values(noise):
    x, errors = np.random.default_rng(0).standard_normal((2, 1100))
    X, y = x[:, None], (x + noise * errors > 0).astype(float)
    best = norm.logcdf((2 * y - 1) * x / noise)[100:].mean()
    assert LinearBaseline().fit(X[:100], y[:100]).score(X[100:], y[100:]) > best - 0.1


def test_linear_baseline_is_not_fooled_by_more_features_than_rows():
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((1040, 100)), rng.standard_normal(1040)
    assert LinearBaseline().fit(X[:40], y[:40]).score(X[40:], y[40:]) > -1.42 - 0.15


@pytest.mark.parametrize("how", ["groups", "validation"])
def test_linear_baseline_does_not_memorise_groups(how):
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((530, 40)), rng.standard_normal(530)
    groups = np.arange(150) // 5
    extra = {"groups": groups} if how == "groups" else {"X_val": X[30:80], "y_val": y[30:80]}
    model = LinearBaseline().fit(X[groups], y[groups] + rng.normal(0, 0.01, 150), **extra)
    assert model.score(X[80:], y[80:]) > -1.42 - 0.3


def test_no_features_baseline_is_the_marginal_distribution():
    X, y = simulators.Salaries().sample(3000, random_state=0)
    quantiles = NoFeaturesBaseline().fit(X, y).predict_quantiles(X[:9], [0.1, 0.5, 0.9])
    np.testing.assert_allclose(
        quantiles, np.tile(np.quantile(y, [0.1, 0.5, 0.9]), (9, 1)), rtol=0.03
    )


def test_a_baseline_loads_in_a_new_process(tmp_path):
    NoFeaturesBaseline().fit(*simulators.Econ().sample(20, 0)).save(tmp_path / "model")
    code = "import condflow, sys; condflow.load(sys.argv[1]).predict([[1.0]])"
    subprocess.run([sys.executable, "-c", code, tmp_path / "model"], check=True)
