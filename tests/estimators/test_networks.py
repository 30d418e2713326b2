"""The three networks: their densities, and their manners as scikit-learn estimators."""

import numpy as np
import pytest
from scipy import stats
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import condflow
from condflow import (
    KernelMixtureNetwork,
    MixtureDensityNetwork,
    NormalizingFlowNetwork,
    simulators,
)
from condflow.nn.batched_mlp import BatchedMLP
from tests.contract import check_distribution

NETWORKS = [NormalizingFlowNetwork, MixtureDensityNetwork, KernelMixtureNetwork]
FAST = {"effort": "fast", "random_state": 0}
TINY = {"epochs": 2, "hidden_sizes": (4,), "features": "plain", "target": "continuous"}


def excess_nll(model, simulator):
    X, y = simulator.sample(2000, random_state=99)
    return simulator.predict_dist(X).logpdf(y).mean() - model.score(X, y)


@parametrize_with_checks(
    [
        NormalizingFlowNetwork(["affine"], **TINY),
        MixtureDensityNetwork(2, **TINY),
        KernelMixtureNetwork(3, **TINY),
    ],
    expected_failed_checks=lambda model: {
        f"check_sample_weight_equivalence_on_{form}_data": (
            "a weighted row and a repeated row fill the random batches differently"
        )
        for form in ("dense", "sparse")
    },
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", NETWORKS)
@pytest.mark.parametrize("n_targets", [1, 2])
def test_contract_and_accuracy(kind, n_targets, tmp_path):
    simulator = simulators.GaussianMixture(2, n_targets)
    X, y = simulator.sample(1000, random_state=0)
    model = kind(**FAST).fit(X, y)
    check_distribution(model.predict_dist(X[:2]))
    assert -0.02 < excess_nll(model, simulator) < 0.15 * n_targets
    model.save(tmp_path / "model")
    assert condflow.load(tmp_path / "model").score(X, y) == model.score(X, y)


@pytest.mark.parametrize(
    ("flows", "n_targets"),
    [
        (["affine", "radial", "planar", "radial"], 1),
        (["spline", "tail", "affine"], 1),
        (["affine", "triangular", "planar", "radial"], 2),
    ],
)
def test_contract_of_stated_flows(flows, n_targets):
    X, y = simulators.GaussianMixture(2, n_targets).sample(300, random_state=0)
    model = NormalizingFlowNetwork(flows, n_members=1, epochs=30, **FAST).fit(X, y)
    assert [type(flow).__name__.lower() for flow in model.settings_["flows"]] == flows
    check_distribution(model.predict_dist(X[:2]))


@pytest.mark.parametrize(
    ("kind", "bayesian"),
    [(NETWORKS[0], True), (NETWORKS[0], "learned_prior"), (NETWORKS[1], True), (NETWORKS[2], True)],
)
def test_bayesian_networks(kind, bayesian):
    simulator = simulators.HeteroscedasticSine()
    X, y = simulator.sample(1000, random_state=0)
    model = kind(bayesian=bayesian, n_members=1, **FAST).fit(X, y)
    check_distribution(model.predict_dist(X[:1]))
    assert excess_nll(model, simulator) < 0.3
    assert (model.predict_dist(X[:5]).uncertainty()[1] > 0).all()


def test_a_converged_posterior_has_the_doubt_of_linear_regression():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 1))
    y = 0.3 * X[:, 0] + rng.normal(size=400)
    linear = {"hidden_sizes": (), "features": "plain", "x_noise": 0, "weight_decay": 0}
    model = NormalizingFlowNetwork(["affine"], bayesian=True, epochs=3000, **linear, **FAST)
    noise, doubt = model.fit(X, y).predict_dist([[2.0]]).uncertainty()
    assert doubt == pytest.approx(noise * 2.0**2 / 400, rel=0.35)  # the slope's variance times x^2


@pytest.mark.parametrize("truth", [stats.cauchy(), stats.pareto(1.5)], ids=["cauchy", "pareto"])
def test_heavy_tails(truth):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(20_000, 1)), truth.rvs(20_000, random_state=rng)
    dist = NormalizingFlowNetwork(random_state=0).fit(X, y).predict_dist([[-1.0], [0.0], [1.0]])
    assert np.abs(np.log(dist.ppf(0.999) / truth.ppf(0.999))).max() < np.log(1.5)
    assert np.isfinite(dist.mean()).all()


def test_many_correlated_targets():
    rng = np.random.default_rng(0)
    X, cov = rng.normal(size=(2500, 2)), 0.9 ** np.abs(np.subtract.outer(*[np.arange(16)] * 2))
    noise = rng.multivariate_normal(np.zeros(16), cov, size=len(X))
    y = X @ rng.normal(size=(2, 16)) + noise
    model = NormalizingFlowNetwork(**FAST).fit(X[:2000], y[:2000])
    best = stats.multivariate_normal(cov=cov).logpdf(noise[2000:]).mean()
    assert best - model.score(X[2000:], y[2000:]) < 16 * 0.03  # ignoring the correlation loses 12


@pytest.mark.parametrize("kind", NETWORKS)
def test_censored_rows_are_not_taken_at_their_bound(kind):
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, size=(1500, 1))
    y, limit = X[:, 0] + rng.normal(size=len(X)), rng.normal(0.4, 1.2, size=len(X))
    upper = np.where(y > limit, np.inf, y)
    model = kind(**FAST).fit(X, np.minimum(y, limit), y_upper=upper)
    bias = np.mean(model.predict_dist(X).median() - X[:, 0]) - np.median(y - X[:, 0])
    assert abs(bias) < 0.1 < 0.35 < -np.median(np.minimum(y, limit) - X[:, 0])


def test_entropy_penalty_favours_few_components():
    X, y = simulators.Econ().sample(300, random_state=0)

    def entropy(penalty):
        model = MixtureDensityNetwork(3, entropy_penalty=penalty, epochs=60, n_members=1, **FAST)
        ensemble = model.fit(X, y).ensemble_
        x = ensemble.inputs.transform(X, ensemble.base_learners)
        networks = BatchedMLP(ensemble.network, ensemble.stack)
        parts = ensemble.network.head.components(networks.raw(x), networks.shared)
        return stats.entropy(np.exp(parts.log_weights)).mean()

    assert entropy(2.0) < 0.1 < 0.5 < entropy(0.0)


@pytest.mark.parametrize("method", ["random", "all"])
def test_kernel_centres_stay_on_training_targets(method):
    X, y = simulators.Econ().sample(12, random_state=0)
    model = KernelMixtureNetwork(12, center_method=method, n_members=1, **TINY).fit(X, y)
    centres = model.ensemble_.network.parts(model.ensemble_.stack[0]).shared[:12]
    latent, _ = model.target_space_.encode(y[:, None], y[:, None])
    np.testing.assert_allclose(np.sort(centres), np.sort(latent[:, 0]), atol=1e-6)


def test_pipelines_and_searches():
    X, y = simulators.Econ().sample(200, random_state=0)
    pipeline = make_pipeline(StandardScaler(), NormalizingFlowNetwork(["affine"], **TINY))
    search = GridSearchCV(pipeline, {"normalizingflownetwork__epochs": [1, 100]}, cv=2).fit(X, y)
    assert search.best_params_ == {"normalizingflownetwork__epochs": 100}
    np.testing.assert_array_equal(condflow.predict_dist(search, X).mean(), search.predict(X))
    with pytest.raises(TypeError, match="StandardScaler is not a condflow estimator"):
        condflow.predict_dist(StandardScaler(), X)
