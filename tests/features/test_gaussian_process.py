"""The process against scikit-learn's, finite differences, and fits that really lack the rows."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from joblib import Parallel
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.gaussian_process.kernels import Matern

from condflow import NormalizingFlowNetwork
from condflow.data.folds import Fold, block_folds
from condflow.features import covariance, gaussian_process
from condflow.features.covariance import Covariance
from condflow.features.gaussian_process import GaussianProcess


def wave(n, seed, noise=0.1):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1.7, 1.7, (n, 4))
    return x, (np.sin(2 * x[:, :1]) * x[:, 1:2] + noise * rng.normal(size=(n, 1)))


def learned(x, y):
    return Covariance.fit(x, y, np.ones(len(x)), np.arange(x.shape[1]), np.random.default_rng(0))


def fitted(kernel, x, y, folds, weights=None):
    weights = np.ones(len(x)) if weights is None else weights
    process, (outputs,) = GaussianProcess.cross_fit(kernel, x, y, weights, [folds], Parallel(1))
    return process, outputs


@pytest.fixture(scope="module")
def kernel():
    return learned(*wave(300, 0))


def test_the_terms_are_matern_kernels(kernel):
    points = kernel.coordinates(wave(20, 1)[0])
    terms = kernel.terms(points[:, :8], points[:, 8:], np.float64)
    for term, variance, own, matern in zip(
        terms, kernel.variances, points, (Matern(5**0.5, nu=2.5), Matern(nu=0.5)), strict=False
    ):
        assert_allclose(term, variance * matern(own[:8], own[8:]), rtol=1e-3)


@given(st.integers(0, 3), st.integers(0, 1))
def test_the_gradient_is_that_of_the_marginal_likelihood(kernel, column, term):
    (x, y), weights = wave(40, 2), np.linspace(0.5, 2, 40)

    def likelihood(step):
        gains = kernel.gains.copy()
        gains[term, column] *= np.exp(step)
        moved = replace(kernel, gains=gains)
        terms = moved.terms(moved.coordinates(x), moved.coordinates(x), np.float64)
        noise = np.diag(kernel.noise / weights + covariance.MIN_NOISE)
        matrix = terms.smooth + terms.local + covariance.CONSTANT + noise
        return stats.multivariate_normal(cov=matrix).logpdf(y[:, 0])

    gradient = kernel._gradient(kernel.coordinates(x) / kernel.gains[:, None], y, weights)[0]
    slope = (likelihood(1e-4) - likelihood(-1e-4)) / 2e-4
    assert gradient[term, column] == pytest.approx(slope, rel=1e-3, abs=1e-4)


def test_the_noise_and_the_columns_that_matter_are_found(kernel):
    assert kernel.noise == pytest.approx(0.01, rel=0.5)
    assert kernel.relevance[:2].min() > 3 * kernel.relevance[2:].max()


def test_outputs_out_of_fold_are_those_of_a_process_without_the_fold(kernel):
    (x, y), weights, folds = wave(150, 3), np.linspace(0.5, 2, 150), block_folds(150, 3)
    outputs = fitted(kernel, x, y, folds, weights)[1]
    for train, held in folds:
        alone = fitted(kernel, x[train], y[train], block_folds(100, 2), weights[train])[0]
        expected, others = alone.predict(x[held]), [0, *range(-gaussian_process.N_DISTANCES, 0)]
        assert_allclose(outputs[held][:, others], expected[:, others], atol=5e-3)


@pytest.mark.parametrize("n", [200, 1500])
def test_no_output_knows_a_held_out_target(kernel, n):
    (x, y), half = wave(n, 4), np.arange(n) % 2 == 0
    folds = [Fold(np.flatnonzero(mask), np.flatnonzero(~mask)) for mask in (half, ~half)]
    changed = y + 3 * half[:, None]
    before, after = (fitted(kernel, x, each, folds)[1] for each in (y, changed))
    assert_allclose(before[half], after[half], atol=2e-3)
    assert (after[~half, 0] - before[~half, 0]).mean() > 2


def test_patches_lose_little_beside_one_exact_process(kernel, monkeypatch):
    (x, y), (new, truth) = wave(1500, 5), wave(500, 6, noise=0)

    def error():
        process = fitted(kernel, x, y, block_folds(1500, 2))[0]
        return len(process.centres), np.abs(process.predict(new)[:, :1] - truth).mean()

    cells, in_patches = error()
    monkeypatch.setattr(gaussian_process, "ONE_PATCH", 1500)
    assert cells > 1 and in_patches < 1.25 * error()[1] < 0.04


def test_a_tied_value_keeps_its_rank_in_either_precision():
    x = np.random.default_rng(0).choice([0.1, 0.7, 1.3], (200, 2))
    kernel = learned(x.astype(np.float32), x[:, :1])
    assert_allclose(kernel.coordinates(x), kernel.coordinates(x.astype(np.float32)), atol=1e-4)


def test_values_that_are_labels_are_told_apart():
    rng = np.random.default_rng(0)
    centres, labels = 1.3 * rng.normal(size=(9, 12)), rng.integers(9, size=900)
    X = centres[labels] + rng.normal(size=(900, 12))
    y = (labels[:, None] - 4) / 2.6
    outputs = fitted(learned(X, gaussian_process.with_classes(y)[1]), X, y, block_folds(900, 5))[1]
    mean, likeliest = np.rint(2.6 * outputs[:, [0, 1 + gaussian_process.N_SUMMARIES]].T + 4)
    assert np.mean(likeliest == labels) > max(0.8, np.mean(mean == labels) + 0.15)


@pytest.mark.parametrize("effort", ["fast", "best"])
def test_training_rows_are_predicted_no_better_than_new_ones(effort):
    x, y = wave(1400, 7, noise=1.0)
    model = NormalizingFlowNetwork(effort=effort, n_members=2, random_state=0).fit(
        x[:400], y[:400, 0]
    )
    inputs, learners = model.ensemble_.inputs, model.ensemble_.base_learners
    outputs = inputs.transform(x, learners)[:, inputs.layout["base_learners"]]
    errors = np.abs(outputs[:, learners.predictions(outputs.shape[1], 1)[0]] - y)
    assert_allclose(errors[:400].mean(axis=0), errors[400:].mean(axis=0), rtol=0.15)
