import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import scoringrules
from scipy import stats
from scipy.integrate import quad
from sklearn import clone, config_context
from sklearn.metrics import mean_pinball_loss
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from condflow import ConditionalKDE, Distribution, simulators
from condflow import evaluation as ev
from condflow.densities.gaussian_mixture import gaussian_mixture

X, Y = simulators.Econ().sample(50, random_state=0)
MEAN, STD = X[:, 0] ** 2, 1 + X[:, 0]
DIST, WEIGHTS = simulators.Econ().predict_dist(X), np.arange(50.0)


@pytest.mark.parametrize(
    ("score", "expected"),
    [
        (ev.nll, scoringrules.logs_normal(Y, MEAN, STD)),
        (ev.crps, scoringrules.crps_normal(Y, MEAN, STD)),
        (ev.energy_score, scoringrules.crps_normal(Y, MEAN, STD)),
        (ev.cde_loss, 1 / (2 * np.sqrt(np.pi) * STD) - 2 * stats.norm.pdf(Y, MEAN, STD)),
        (ev.pinball_loss, np.abs(Y - MEAN) / 2),
        (ev.coverage, np.abs(Y - MEAN) < stats.norm.ppf(0.95) * STD),
    ],
)
def test_scores_of_gaussians_match_closed_forms(score, expected):
    np.testing.assert_allclose(score(DIST, Y, per_row=True), expected, rtol=1e-5, atol=1e-7)
    weighted = score(DIST, pd.DataFrame({"y": Y}), sample_weight=WEIGHTS)
    assert weighted == pytest.approx(np.average(expected, weights=WEIGHTS), rel=1e-5)


def test_levels_and_targets_get_axes_of_their_own():
    levels = [0.1, 0.8]
    expected = [mean_pinball_loss(Y, stats.norm.ppf(q, MEAN, STD), alpha=q) for q in levels]
    np.testing.assert_allclose(ev.pinball_loss(DIST, Y, levels), expected)
    widths = 2 * stats.norm.ppf([0.55, 0.9]) * np.average(STD, weights=WEIGHTS)
    np.testing.assert_allclose(ev.interval_width(DIST, levels, sample_weight=WEIGHTS), widths)
    X, y = simulators.GaussianMixture(1, 3).sample(500, random_state=0)
    dist = simulators.GaussianMixture(1, 3).predict_dist(X)
    np.testing.assert_allclose(ev.coverage(dist, y, levels), [[0.1] * 3, [0.8] * 3], atol=0.06)
    assert ev.crps(dist, y).shape == (3,)
    assert ev.pinball_loss(dist, y, levels, per_row=True).shape == (500, 2, 3)


def test_censored_rows_score_their_probability():
    expected = -stats.norm.logsf(Y, MEAN, STD).mean()
    assert ev.nll(DIST, Y, y_upper=np.full(50, np.inf)) == pytest.approx(expected)


def test_energy_score_agrees_with_scoringrules():
    X, y = simulators.RotatingMoons().sample(20, random_state=0)
    dist = simulators.RotatingMoons().predict_dist(X)
    expected = scoringrules.es_ensemble(y, dist.sample(500, 1).swapaxes(0, 1), estimator="fair")
    assert ev.energy_score(dist, y) == pytest.approx(expected.mean(), rel=0.02)


def test_joint_cde_loss_matches_the_closed_form():
    dist = Distribution.of(
        gaussian_mixture(np.zeros((1, 1)), np.zeros((1, 1, 2)), np.ones((1, 1, 2)))
    )
    assert ev.cde_loss(dist, [[0, 0]]) == pytest.approx(1 / (4 * np.pi) - 1 / np.pi, rel=2e-3)


def test_counts_score_by_their_masses():
    counts = np.random.default_rng(0).poisson(1.5, 2000)
    dist = ev.NoFeaturesBaseline().fit(counts[:, None], counts).predict_dist(counts[:, None])
    masses = dist[0].pmf(np.arange(-50, 80))
    assert ev.cde_loss(dist[:9], counts[:9]) == pytest.approx(
        masses @ masses - 2 * masses[50 + counts[:9]].mean()
    )
    assert stats.kstest(ev.pit(dist, counts), "uniform").pvalue > 0.05
    assert ev.coverage(dist, counts) >= 0.9


def test_a_mass_at_zero_counts_beside_the_density():
    rng = np.random.default_rng(0)
    y = rng.lognormal(size=(200, 1)) * (rng.uniform(size=(200, 1)) < 0.5)
    dist = ev.LinearBaseline().fit(np.ones((200, 1)), y).predict_dist([[1], [1]])
    zero, rest = dist.pmf(0)[0], quad(lambda t: dist.pdf(t)[0] ** 2, 0, 60, points=[0.1, 1])[0]
    assert ev.cde_loss(dist, [0, 0]) == pytest.approx(zero**2 + rest - 2 * zero, rel=1e-4)
    assert ev.nll(dist, [0, -1]) == np.inf
    assert ev.nll(dist, [0, -1], sample_weight=[1, 0]) == pytest.approx(-np.log(zero))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ev.crps(DIST, Y[:3]), "3 rows"),
        (lambda: ev.nll(DIST, Y * np.nan), "NaN"),
        (lambda: ev.coverage(DIST, Y, 90), "between 0 and 1"),
        (lambda: ev.scorer("r2"), "one of nll"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("loss", ["nll", "crps", "energy_score", "cde_loss", "pinball_loss"])
def test_scorers_steer_a_search_through_a_pipeline(loss):
    X, y = simulators.HeteroscedasticSine().sample(90, random_state=0)
    scorer = pickle.loads(pickle.dumps(ev.scorer(loss)))
    pipeline = make_pipeline(StandardScaler(), ConditionalKDE())
    grid = {"conditionalkde__bandwidth": [3.0, 0.15]}
    search = GridSearchCV(pipeline, grid, scoring=scorer, cv=2).fit(X, y)
    assert search.best_index_ == 1
    expected = getattr(ev, loss)(ConditionalKDE(0.15).fit(X, y).predict_dist(X), y)
    assert scorer(search, X, y) == pytest.approx(-expected, rel=1e-4)


def test_a_search_hands_row_weights_to_the_scorers():
    split = [(np.arange(25), np.arange(25, 50))]
    scoring = {"crps": ev.scorer("crps")}
    search = GridSearchCV(ConditionalKDE(0.5), {}, scoring=scoring, cv=split, refit=False)
    found = search.fit(X, Y, sample_weight=WEIGHTS).cv_results_["mean_test_crps"]
    dist = ConditionalKDE(0.5).fit(X[:25], Y[:25], WEIGHTS[:25]).predict_dist(X[25:])
    assert found == pytest.approx(-ev.crps(dist, Y[25:], sample_weight=WEIGHTS[25:]))


def test_under_metadata_routing_scorers_get_weights_and_censoring():
    split, upper = [(np.arange(25), np.arange(25, 50))], np.where(np.arange(50) > 40, np.inf, Y)
    fitted = ConditionalKDE(0.5).fit(X[:25], Y[:25], WEIGHTS[:25])
    with config_context(enable_metadata_routing=True):
        model = ConditionalKDE(0.5).set_fit_request(sample_weight=True, y_upper=False)
        search = GridSearchCV(model, {}, scoring=ev.scorer("nll"), cv=split, refit=False)
        search.fit(X, Y, sample_weight=WEIGHTS, y_upper=upper)
        with pytest.raises(ValueError, match="y_upper"):
            clone(search).set_params(scoring=ev.scorer("crps")).fit(X, Y, y_upper=upper)
        both = ev.compare([model, make_pipeline(model)], X, Y, cv=split, sample_weight=WEIGHTS)
    expected = fitted.score(X[25:], Y[25:], WEIGHTS[25:], y_upper=upper[25:])
    assert search.best_score_ == pytest.approx(expected)
    assert both.scores["Pipeline"]["nll"] == both.scores["ConditionalKDE"]["nll"]


def test_evaluation_imports_neither_jax_nor_matplotlib():
    code = "import condflow.evaluation, sys; assert not {'jax', 'matplotlib'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
