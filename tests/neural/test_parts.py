"""The pieces of the networks, each against an independent computation."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import ShuffleSplit, TimeSeriesSplit

from condflow import Distribution
from condflow.data import folds
from condflow.data.examples import Examples
from condflow.ensemble import stacking as blending
from condflow.features.base_learners import Ridge
from condflow.features.expansion import Contrasts, Ramps
from condflow.features.forest import Forest
from condflow.features.inputs import padded
from condflow.flows import chain_of
from condflow.nn import variational
from condflow.nn.heads import FlowHead
from condflow.nn.mixture_heads import KernelHead, MixtureHead


def heads(d):
    flows = ["affine", "tail", "spline"] if d == 1 else ["autoregressive"]
    return [
        FlowHead(chain_of(flows, d)),
        MixtureHead(d, 0.0, 3),
        KernelHead(d, 0.0, 4, 2, "random", True),
    ]


def random_parameters(head, n, rng):
    return 0.3 * rng.normal(size=(head.n_raw, 1, n)), 0.3 * rng.normal(size=(head.n_shared, 1, 1))


def examples(x, y, groups=None):
    return Examples(x, y, y, np.ones(len(x)), groups, np.ones(len(x), bool))


@pytest.mark.parametrize("head", heads(1) + heads(3), ids=lambda head: type(head).__name__)
@pytest.mark.parametrize("widening", [0.0, -0.2])
def test_the_loss_is_the_predicted_density(head, widening):
    rng = np.random.default_rng(0)
    raw, shared = random_parameters(head, 6, rng)
    y, widening = rng.normal(size=(6, head.n_targets)), np.full((1, 1), widening)
    density = head.density(raw, shared, widening, np.ones(1))
    expected = density.logpdf(y[None, :, 0] if head.n_targets == 1 else y[None])
    assert_allclose(head.log_likelihood(raw, shared, y.T, None, widening), expected)


@pytest.mark.parametrize("head", heads(1), ids=lambda head: type(head).__name__)
def test_interval_loss_is_a_difference_of_the_cdf_even_in_float32(head):
    ends = [
        (-np.inf, -1),
        (1, np.inf),
        (-0.5, 0.25),
        (0.5, 0.5 + 2**-20),
        (40, 41),
        (-np.inf, np.inf),
        (60, np.inf),
        (0.25, 0.25),
    ]
    y, upper = np.array(ends).T[:, None]
    raw, shared = random_parameters(head, len(ends), np.random.default_rng(0))
    density = head.density(raw, shared, np.zeros((1, 1)), np.ones(1))
    with np.errstate(all="ignore"):
        low, high = density.logsf(y), density.logsf(upper)
        expected = np.where(y == upper, density.logpdf(y), low + np.log(-np.expm1(high - low)))

    def total(raw):
        each = head.log_likelihood(raw, *map(jax.numpy.asarray, (shared, y, upper)))
        return each.sum(), each

    gradient, each = jax.jit(jax.grad(total, has_aux=True))(raw)
    assert_allclose(each, expected, rtol=1e-4, atol=1e-4)
    assert np.isfinite(gradient).all()


def test_a_widened_flow_keeps_its_mean():
    head = FlowHead(chain_of(["tail"], 1))
    density = head.density(
        np.full((2, 1, 1), 9.0), np.zeros((0, 1, 1)), np.full((1, 1), 0.7), np.ones(1)
    )
    index = -np.diff(Distribution.of(density).logsf([1e100, 1e200])) / np.log(1e100)
    assert index == pytest.approx(1.05, abs=0.01)


def test_divergence_from_the_prior():
    rng = np.random.default_rng(0)
    mean, log_deviation = rng.normal(size=(2, 5))
    prior = variational.Prior(np.array([[1.0, 1, 0, 0, 0], [0, 0, 1, 1, 0]]), 0.0, 0.1)
    posterior, draws = np.r_[mean, log_deviation], rng.normal(size=(400_000, 5))
    weights = variational.draw(posterior, prior, draws)
    gaps = stats.norm(mean, np.exp(log_deviation)).logpdf(weights) - stats.norm(0, 0.3).logpdf(
        weights
    )
    fixed = variational.divergence(posterior, prior)
    assert fixed == pytest.approx(0.1 * gaps[:, :4].sum(axis=1).mean(), rel=0.01)
    assert variational.divergence(posterior, prior._replace(learned=1.0)) < fixed


def test_rows_reach_the_leaves_that_a_plain_walk_does():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 3))
    forest = Forest.fit(x, rng.normal(size=(300, 1)), np.ones(300), 5, rng)
    forest.threshold[forest.roots[0]], forest.threshold[forest.roots[1]] = 0.0, -0.0
    new = rng.choice([*forest.threshold[:40], 0.0, -0.0, -3e38, 3e38, 1e-40], size=(200, 3))
    new = new.astype(np.float32)

    def walk(node, row):
        while node != forest.children[node, 0]:
            node = forest.children[node, int(row[forest.feature[node]] > forest.threshold[node])]
        return forest.value[node]

    assert_allclose(forest.votes(new), [[walk(root, row) for row in new] for root in forest.roots])


def test_a_fully_grown_forest_returns_its_training_targets():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(700, 4)), rng.normal(size=(700, 2))
    votes = Forest.fit(x, y, np.ones(700), 60, rng).votes(x)
    assert_allclose(votes, np.broadcast_to(y, votes.shape), atol=1e-6)


@pytest.mark.parametrize("width", [5, 90])
def test_ridge_agrees_with_scikit_learn(width):
    rng = np.random.default_rng(1)
    x, weights = rng.normal(size=(60, width)), rng.uniform(0.5, 1.5, 60)
    y = x[:, :5] @ rng.normal(size=(5, 1)) + 2 * rng.normal(size=(60, 1))
    slopes = Ridge.fit(x, y, weights).slopes[:, 0]
    candidates = [RidgeCV([a]).fit(x, y[:, 0], weights) for a in 60 * np.logspace(4, -3, 15)]
    errors = [np.abs(slopes - each.coef_).max() for each in candidates]
    assert min(errors) < 1e-8
    assert candidates[np.argmin(errors)].best_score_ == max(each.best_score_ for each in candidates)


def test_views():
    rng = np.random.default_rng(0)
    common, difference = rng.normal(size=(2, 500))
    numbers = np.column_stack([common, common + 1e-3 * difference, rng.integers(2, size=500)])
    contrast = Contrasts.fit(numbers).transform(numbers)
    assert np.abs(np.corrcoef(contrast.T, difference)[-1, :-1]).max() > 0.99
    ramps = Ramps.fit(numbers, room=9)
    assert ramps.source.tolist() == [0] * 4 + [1] * 4
    assert_allclose(
        (ramps.transform(numbers) == 1).mean(axis=0), [0.75, 0.5, 0.25, 0] * 2, atol=0.01
    )


@given(st.integers(1, 20_000))
def test_padding_wastes_at_most_a_half(width):
    assert width <= padded(width) <= max(16, 1.5 * width)


@given(st.lists(st.integers(0, 12), min_size=2, max_size=60).filter(lambda g: len(set(g)) > 1))
def test_folds_partition_the_rows_and_keep_groups_whole(groups):
    groups, x = np.array(groups), np.zeros((len(groups), 1))
    parts = folds.random_folds(examples(x, x, groups), 5, np.random.default_rng(0))
    ordinary = np.flatnonzero(np.bincount(groups)[groups] <= len(x) / 2)
    assert_array_equal(np.sort(np.concatenate([part.held for part in parts])), ordinary)
    assert not any(set(groups[train]) & set(groups[held]) for train, held in parts)


def test_rows_that_are_equal_by_chance_are_spread_over_the_folds():
    rng = np.random.default_rng(0)
    x, y = rng.integers(6, size=(2, 3000, 1)).astype(float)
    for train, _ in folds.random_folds(examples(x, y), 5, rng):
        assert len(np.unique(np.c_[x, y][train], axis=0)) == 36


@pytest.mark.parametrize("cv", [TimeSeriesSplit(3), ShuffleSplit(4, random_state=0)], ids=str)
def test_scouts_hold_each_row_out_once(cv):
    x = np.arange(40.0)[:, None]
    parts = folds.holding_each_row_once(
        folds.stated_folds(cv, examples(x, x), None), examples(x, x)
    )
    assert_array_equal(np.sort(np.concatenate([part.held for part in parts])), np.arange(40))
    assert not any(set(train) & set(held) for train, held in parts)


def test_blend_finds_the_true_mixture_and_drops_the_rest():
    rng = np.random.default_rng(0)
    y = np.where(rng.random(5000) < 0.7, -2, 2) + rng.normal(size=5000)
    scores = stats.norm.logpdf(y - np.array([[-2], [2], [9]]))
    assert_allclose(blending._mixture_weights(scores, np.ones(5000)), [0.7, 0.3, 0], atol=0.02)
