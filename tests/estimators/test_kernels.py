"""The kernel estimators, and what the baselines share with them."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import trapezoid
from scipy.stats import norm, poisson
from sklearn.base import clone
from sklearn.utils.estimator_checks import parametrize_with_checks
from statsmodels.nonparametric.kernel_density import KDEMultivariateConditional

from condflow import ConditionalKDE, LeastSquaresCDE, NeighborKDE, Target, load, simulators
from condflow.estimators import kernels
from condflow.estimators.baselines import LinearBaseline, NoFeaturesBaseline
from tests.contract import check_distribution

KERNELS = [ConditionalKDE(), ConditionalKDE("cv_ls"), NeighborKDE(), LeastSquaresCDE(n_centers=60)]
ALL = [*KERNELS, LinearBaseline(), NoFeaturesBaseline()]
every_kernel = pytest.mark.parametrize("model", KERNELS, ids=repr)
every_model = pytest.mark.parametrize("model", ALL, ids=repr)
TEXTBOOK = {"compress": False, "target": Target(None, None, None, None, warp=False)}
SINE = simulators.HeteroscedasticSine()


def excess_nll(model, simulator):
    X, y = simulator.sample(1000, random_state=99)
    return simulator.predict_dist(X).logpdf(y).mean() - model.score(X, y)


def expected_failures(model):
    if isinstance(model, LeastSquaresCDE | NoFeaturesBaseline):
        return {}
    return {
        f"check_sample_weight_equivalence_on_{form}_data": (
            "weights are relative, not counts: smoothing and the target's kind go by the rows"
        )
        for form in ("dense", "sparse")
    }


@parametrize_with_checks(
    [ConditionalKDE(), NeighborKDE(), LeastSquaresCDE(0.5, regularization=0.1), *ALL[-2:]],
    expected_failed_checks=expected_failures,
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@every_model
@pytest.mark.parametrize("n_targets", [1, 2])
def test_contract_and_round_trips(model, n_targets, tmp_path):
    X, y = simulators.GaussianMixture(2, n_targets).sample(80, random_state=0)
    model = clone(model).fit(X, y)
    check_distribution(model.predict_dist(X[:2]))
    model.save(tmp_path / "model")
    for copy in (
        load(tmp_path / "model"),
        pickle.loads(pickle.dumps(model)),
        clone(model).fit(X, y),
    ):
        assert copy.score(X, y) == model.score(X, y)
    np.testing.assert_allclose(model.predict(X[5:6]), model.predict(X)[5:6])


@pytest.mark.parametrize("n_targets", [1, 2])
@pytest.mark.parametrize("rule", [True, False])
def test_conditional_kde_agrees_with_statsmodels(n_targets, rule):
    X, y = simulators.GaussianMixture(2, n_targets).sample(120, random_state=0)
    spreads = np.column_stack([y, X]).std(axis=0)
    ours = "normal_reference" if rule else ([0.3, 0.7], 0.2)
    theirs = ours if rule else spreads * np.r_[[0.2] * n_targets, 0.3, 0.7]
    peer = KDEMultivariateConditional(y, X, "c" * n_targets, "cc", theirs, rng=0)
    dist = ConditionalKDE(ours, **TEXTBOOK).fit(X, y).predict_dist(X[:20] + 0.1)
    np.testing.assert_allclose(dist.pdf(y[:20]), peer.pdf(y[:20], X[:20] + 0.1), rtol=1e-9)
    if n_targets == 1:
        np.testing.assert_allclose(dist.cdf(y[:20]), peer.cdf(y[:20], X[:20] + 0.1), rtol=1e-9)


@pytest.mark.parametrize("decimals", [0, 9], ids=["tied targets", "a grid of kernels"])
def test_a_large_conditional_kde_uses_few_components_and_stays_exact(decimals):
    X, y = SINE.sample(1000, random_state=0)
    y, grid = y.round(decimals), np.linspace(-20, 20, 41)[:, None]
    model = ConditionalKDE(0.2, **TEXTBOOK).fit(X, y)
    assert len(model.kernels_.bases[0].means) < 150
    shares = norm.pdf(X, X[:5, 0], 0.2 * X.std())
    expected = norm.pdf(grid, y, 0.2 * y.std()) @ shares / shares.sum(axis=0)
    np.testing.assert_allclose(model.predict_dist(X[:5]).pdf(grid), expected, 1e-8, atol=1e-110)
    joint = ConditionalKDE(0.2, **TEXTBOOK).fit(X, np.c_[X, y]).predict_dist(X[:5])
    np.testing.assert_allclose(joint.marginal(1).pdf(grid), expected, 1e-8, atol=1e-110)
    check_distribution(joint[:1])


@pytest.mark.parametrize("weighted", [True, False])
@pytest.mark.parametrize("epsilon", [0.0, 0.4])
def test_neighbor_kde_is_its_definition(epsilon, weighted):
    X, y = SINE.sample(60, random_state=0)
    model = NeighborKDE(epsilon, bandwidth=0.3, min_neighbors=4, weighted=weighted, **TEXTBOOK)
    queries = np.array([[-1.0], [2.0], [30.0]])
    distances = np.abs(queries - X.T) / X.std()
    reach = np.maximum(np.sort(distances)[:, [3]], epsilon)
    shares = (distances <= reach) * np.exp(-2 * weighted * (distances / reach) ** 2)
    expected = shares @ norm.pdf(1.0, y, 0.3 * y.std()) / shares.sum(axis=1)
    np.testing.assert_allclose(model.fit(X, y).predict_dist(queries).pdf(1.0), expected, rtol=1e-6)


def test_least_squares_cde_solves_its_ridge_system():
    X, y = SINE.sample(25, random_state=0)
    x, y, grid = (X[:, 0] - X.mean()) / X.std(), (y - y.mean()) / y.std(), np.linspace(-7, 7, 701)
    in_x = np.exp(-0.5 * ((x[:, None] - x) / 0.5) ** 2)
    in_y, on_grid = (np.exp(-0.5 * ((at[:, None] - y) / 0.4) ** 2) for at in (y, grid))
    gram = in_x.T @ in_x / 25 * trapezoid(on_grid[:, None] * on_grid[..., None], grid, axis=0)
    alpha = np.linalg.solve(gram + 0.01 * np.eye(25), (in_x * in_y).mean(axis=0)).clip(min=0)
    assert not alpha.all()
    ratio = on_grid @ (in_x * alpha).T
    model = LeastSquaresCDE((0.5, 0.4), regularization=0.01, center_method="all", **TEXTBOOK)
    found = model.fit(x[:, None], y).predict_dist(x[:, None]).pdf(grid[:, None])
    np.testing.assert_allclose(found, ratio / trapezoid(ratio, grid, axis=0), atol=1e-5)


@every_kernel
def test_automatic_smoothing_beats_the_rule_of_thumb(model):
    X, y = SINE.sample(500, random_state=0)
    rule = excess_nll(ConditionalKDE("normal_reference").fit(X, y), SINE)
    assert excess_nll(clone(model).fit(X, y), SINE) < 0.6 * rule


def test_conditional_kde_smooths_a_useless_feature_away():
    X, y = SINE.sample(400, random_state=0)
    noise = np.random.default_rng(1).standard_normal(400)
    useful, useless = ConditionalKDE().fit(np.column_stack([X, noise]), y).bandwidth_[0]
    assert useless > 8 * useful


@every_model
def test_row_weights_decide(model):
    X, y = SINE.sample(200, random_state=0)
    ignored = np.arange(200) % 2 == 0
    model = clone(model).fit(X, y + 30 * ignored, sample_weight=np.where(ignored, 1e-6, 1))
    assert abs(np.median(model.predict_dist(X).median())) < 3


@every_kernel
def test_groups_and_a_validation_set_keep_near_copies_from_shrinking_the_bandwidth(model):
    X, y = SINE.sample(60, random_state=0)
    jitter = np.random.default_rng(1).normal(0, 1e-2, (2, 240))
    X, y = X.repeat(4, axis=0) + jitter[0, :, None], y.repeat(4) + jitter[1]
    X_val, y_val = SINE.sample(100, random_state=2)
    assert excess_nll(clone(model).fit(X, y), SINE) > 1
    assert excess_nll(clone(model).fit(X, y, groups=np.arange(240) // 4), SINE) < 1
    assert excess_nll(clone(model).fit(X, y, X_val=X_val, y_val=y_val), SINE) < 1


@every_kernel
def test_exact_copies_need_no_groups(model):
    X, y = SINE.sample(60, random_state=0)
    assert excess_nll(clone(model).fit(X.repeat(3, axis=0), y.repeat(3)), SINE) < 1


@every_model
def test_counts_and_zeros_get_their_masses(model):
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 1, (400, 1))
    counts = rng.poisson(2, 400)
    pmf = clone(model).fit(X, counts).predict_dist(X[:50]).pmf(np.arange(3)[:, None]).mean(axis=1)
    np.testing.assert_allclose(pmf, np.bincount(counts)[:3] / 400, atol=0.06)
    claims = rng.lognormal(size=400) * (rng.uniform(size=400) < 0.3)
    zero = clone(model).fit(X, claims).predict_dist(X).pmf(0).mean()
    assert zero == pytest.approx((claims == 0).mean(), abs=0.04)


@every_model
def test_a_grid_beside_a_continuous_target_is_scored_by_its_cells(model):
    rng = np.random.default_rng(0)
    X, y = rng.uniform(size=(600, 1)), np.c_[rng.standard_normal(600), rng.poisson(0.3, 600)]
    best = -norm.entropy() - poisson.entropy(0.3)
    assert best - 0.4 < clone(model).fit(X[:300], y[:300]).score(X[300:], y[300:]) < best + 0.15


@every_model
def test_more_targets_than_rows_stay_near_the_truth(model):
    X, y = np.split(np.random.default_rng(0).standard_normal((140, 51)), [1], axis=1)
    assert clone(model).fit(X[:40], y[:40]).score(X[40:], y[40:]) > -1.25 * 50 * norm.entropy()


@every_model
def test_awkward_tables_give_finite_answers_in_any_units(model):
    titles, y = simulators.Salaries().sample(100, random_state=0)
    X = pd.DataFrame({"job": titles[:, 0], "flat": 1.0, "gaps": np.where(y > 9e4, np.nan, y % 7)})
    new = pd.DataFrame({"gaps": [1e200, np.nan], "job": ["pilot", None], "flat": [5.0, np.nan]})
    fitted = clone(model).fit(X, y)
    assert np.isfinite(fitted.predict_dist(new).logpdf([1e9, 5e4])).all()
    assert clone(model).fit(X, y * 1e6).score(X, y * 1e6) + np.log(1e6) == pytest.approx(
        fitted.score(X, y), abs=1e-3
    )


@every_model
@pytest.mark.parametrize("n", [1, 20])
def test_a_constant_target_is_predicted(model, n):
    with pytest.warns(UserWarning, match="constant"):
        model = clone(model).fit(np.arange(n)[:, None], np.full(n, 7.0))
    np.testing.assert_allclose(model.predict_interval([[3]]), 7.0, rtol=1e-4)


@pytest.mark.parametrize("model", [ConditionalKDE(), NeighborKDE(0.1, min_neighbors=5)], ids=repr)
def test_no_matrix_of_all_pairs_is_held(model):
    X, y = SINE.sample(4000, random_state=0)
    tracemalloc.start()
    clone(model).fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.15 * 8 * 4000**2


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (ConditionalKDE("scott"), "one of"),
        (ConditionalKDE(0), "positive"),
        (ConditionalKDE(([1, 2], 1)), "features' bandwidth"),
        (ConditionalKDE((1, 2, 3)), "pair"),
        (NeighborKDE(-1), "epsilon"),
        (NeighborKDE(min_neighbors=0), "min_neighbors"),
        (LeastSquaresCDE(regularization=np.nan), "regularization"),
        (LeastSquaresCDE(center_method="best"), "center_method"),
    ],
)
def test_bad_settings_are_named(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(*SINE.sample(20, random_state=0))


def test_limits_and_censoring_are_refused():
    X, y = SINE.sample(kernels.MAX_ROWS + 1, random_state=0)
    with pytest.raises(ValueError, match="at most 200,000 rows"):
        NeighborKDE(**TEXTBOOK).fit(X, y)
    with pytest.raises(ValueError, match="at most 5,000 centres"):
        LeastSquaresCDE(center_method="all", **TEXTBOOK).fit(X[:5001], y[:5001])
    with pytest.raises(ValueError, match="censored"):
        ConditionalKDE().fit(X[:9], y[:9], y_upper=y[:9] + 1)
