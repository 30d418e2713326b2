import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.integrate import quad
from scipy.special import expit
from sklearn.datasets import make_moons

from condflow import simulators as sim
from tests.contract import check_distribution

ALL = [getattr(sim, name)() for name in sim.__all__ if name != "Simulator"]
ALL += [sim.GaussianMixture(3, 2, seed=1), sim.LinearGaussian(4)]
every_simulator = pytest.mark.parametrize("simulator", ALL, ids=repr)


@every_simulator
def test_the_truth_keeps_the_density_contract(simulator):
    check_distribution(simulator.predict_dist(simulator.sample(3, random_state=0)[0]))


@every_simulator
def test_samples_are_seeded_named_and_follow_the_truth(simulator):
    X, y = simulator.sample(1500, random_state=1)
    assert X.shape == (1500, len(simulator.feature_names))
    assert y.shape == (1500,) if simulator.n_targets == 1 else (1500, len(simulator.target_names))
    np.testing.assert_array_equal(y, simulator.sample(1500, random_state=1)[1])
    assert not np.array_equal(y, simulator.sample(1500, random_state=2)[1])
    dist = simulator.predict_dist(pd.DataFrame(X, columns=simulator.feature_names))
    assert dist.names == simulator.target_names
    for levels in dist.cdf(y).reshape(1500, -1).T:
        assert stats.kstest(levels, "uniform").pvalue > 1e-3


def student(x):
    m = x.mean(axis=1)
    return stats.t(2 + 8 * expit(-2 * m), 0.005 * m, 0.01 + 0.002 * np.abs(x).mean(axis=1))


@pytest.mark.parametrize(
    ("simulator", "truth"),
    [
        (sim.Econ(), lambda x: stats.norm(x[:, 0] ** 2, 1 + x[:, 0])),
        (sim.LinearGaussian(3), lambda x: stats.norm(0.005 * x.mean(1), 0.01 + 0.002 * x.mean(1))),
        (sim.LinearStudentT(), student),
        (sim.Econ(2, heteroscedastic=False), lambda x: stats.norm(x.T**2, 2)),
        (sim.LinearGaussian(1, 1, 2, 4, 3), lambda x: stats.norm(1 + 2 * x.T, 4 + 3 * x.T)),
        (sim.LinearStudentT(1, 1, 2, 3, 0, (5, 5)), lambda x: stats.t(5, 1 + 2 * x.T, 3)),
        (sim.ArmaJump(2, 0.5, 3, jump_probability=0), lambda x: stats.norm(1 + x.T / 2, 3)),
        (
            sim.SkewNormal(),
            lambda x: stats.skewnorm(-4 + 4 * expit(x.T), 0.1 * x.T, 0.05 + 0.1 * x.T**2),
        ),
    ],
)
def test_families_match_scipy(simulator, truth):
    X = simulator.sample(4, random_state=0)[0]
    dist, expected = simulator.predict_dist(X), truth(X)
    levels = np.array([[1e-5], [0.01], [0.4], [0.9], [1 - 1e-5]])
    y = expected.ppf(levels)
    np.testing.assert_allclose(dist.ppf(levels), y, rtol=1e-6)
    for method in ("logpdf", "logcdf", "logsf"):
        np.testing.assert_allclose(
            getattr(dist, method)(y), getattr(expected, method)(y), rtol=1e-5
        )


@pytest.mark.parametrize("y", [0.1, 0.3, 5.0])
def test_the_skew_normals_thin_tail_is_the_integral_of_its_density(y):
    dist = sim.SkewNormal().predict_dist([0.0])
    height = dist.logpdf(y)[0]
    area = quad(lambda t: np.exp(dist.logpdf(y + t)[0] - height), 0, 0.01 / y)[0]
    assert dist.logsf(y)[0] == pytest.approx(height + np.log(area), abs=1e-6)


def test_student_moments_exist_only_below_the_degrees_of_freedom():
    X = np.repeat([[-1.0], [2.0]], 10, axis=1)
    dist = sim.LinearStudentT().predict_dist(X)
    assert dist.kurtosis()[0] == pytest.approx(student(X).stats("k")[0], rel=1e-4)
    assert not np.isfinite(dist.kurtosis()[1])


def test_arma_jump_is_one_path_of_the_stated_mixture():
    X, y = sim.ArmaJump().sample(50, random_state=0)
    np.testing.assert_array_equal(X[1:, 0], y[:-1])
    c = 0.01 + 0.9 * X[:, 0]
    expected = 0.95 * stats.norm.pdf(y, c, 0.05) + 0.05 * stats.norm.pdf(y, c - 0.3, 0.1)
    np.testing.assert_allclose(sim.ArmaJump().predict_dist(X).pdf(y), expected)


def test_jump_diffusion_has_lasting_volatility_and_compound_poisson_moments():
    X = sim.JumpDiffusion().sample(3000, random_state=0)[0][:, 0]
    assert np.corrcoef(X[1:], X[:-1])[0, 1] > 0.9
    dist = sim.JumpDiffusion().predict_dist([0.02])
    assert dist.mean() == pytest.approx(0.0005 - 0.06 * 0.02)
    assert dist.var() == pytest.approx(0.02**2 + 0.06 * (0.02**2 + 0.03**2))


def test_gaussian_mixture_is_its_joint_over_its_marginal():
    simulator = sim.GaussianMixture(2, 2)
    X, y = simulator.sample(4000, random_state=0)
    weights, means, factors = simulator.components

    def pdf(points):
        k = points.shape[1]
        parts = zip(means, factors @ factors.mT, strict=True)
        return weights @ [stats.multivariate_normal.pdf(points, m[:k], c[:k, :k]) for m, c in parts]

    np.testing.assert_allclose(simulator.predict_dist(X).pdf(y), pdf(np.hstack([X, y])) / pdf(X))
    np.testing.assert_allclose(np.hstack([X, y]).mean(axis=0), weights @ means, atol=0.1)


def test_moons_are_scikit_learns_turned_by_x():
    a, b = make_moons(4000, noise=0.05, random_state=0)[0].T
    dist = sim.RotatingMoons().predict_dist([np.pi / 2])
    assert dist.logpdf(np.column_stack([-b, a])[:, None]).mean() == pytest.approx(
        -dist.entropy()[0], abs=0.05
    )


def test_lawyers_have_two_modes_and_cashiers_one():
    pdf = sim.Salaries().predict_dist(["lawyer", "cashier"]).pdf(np.arange(1e4, 3e5, 500)[:, None])
    assert ((pdf[1:-1] > pdf[2:]) & (pdf[1:-1] > pdf[:-2])).sum(axis=0).tolist() == [2, 1]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sim.Salaries().predict_dist(["pilot"]), "Unknown job 'pilot'"),
        (lambda: sim.LinearStudentT().predict_dist(np.ones((3, 2))), r"shape \(n, 10\)"),
        (lambda: sim.Econ().predict_dist([1, np.nan]), "Row 1"),
        (lambda: sim.JumpDiffusion().predict_dist([-0.1]).mean(), "domain"),
        (lambda: sim.ArmaJump(persistence=1), "persistence"),
        (lambda: sim.Econ().sample(0), "at least 1"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
