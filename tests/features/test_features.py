import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.linear_model import RidgeCV

from condflow.features.expansion import MinorComponents, PiecewiseLinear
from condflow.features.forest import Forest
from condflow.features.inputs import padded
from condflow.numerics.ridge import Ridge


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

    assert_allclose(
        forest.predictions(new), [[walk(root, row) for row in new] for root in forest.roots]
    )


def test_a_fully_grown_forest_returns_its_training_targets():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(700, 4)), rng.normal(size=(700, 2))
    votes = Forest.fit(x, y, np.ones(700), 60, rng).predictions(x)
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


def test_expansions():
    rng = np.random.default_rng(0)
    common, difference = rng.normal(size=(2, 500))
    numbers = np.column_stack([common, common + 1e-3 * difference, rng.integers(2, size=500)])
    contrast = MinorComponents.fit(numbers).transform(numbers)
    assert np.abs(np.corrcoef(contrast.T, difference)[-1, :-1]).max() > 0.99
    ramps = PiecewiseLinear.fit(numbers, room=9)
    assert ramps.source.tolist() == [0] * 4 + [1] * 4
    assert_allclose(
        (ramps.transform(numbers) == 1).mean(axis=0), [0.75, 0.5, 0.25, 0] * 2, atol=0.01
    )


@given(st.integers(1, 20_000))
def test_padding_wastes_at_most_a_half(width):
    assert width <= padded(width) <= max(16, 1.5 * width)
