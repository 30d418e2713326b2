import json

import numpy as np
import pandas as pd
import polars as pl
import pytest

from condflow import Distribution, simulators
from condflow.densities.gaussian_mixture import gaussian_mixture
from condflow.evaluation import LinearBaseline, permutation_importance


class Truth:
    """The first feature sets the mean, the second the spread, and the third nothing."""

    def predict_dist(self, X):
        mean, log_std, _ = np.asarray(X).T[:, None]
        return Distribution.of(gaussian_mixture(0 * mean, mean, np.exp(log_std)))


X = np.random.default_rng(0).uniform(-1, 1, (3000, 3))
Y = Truth().predict_dist(X).sample(1, random_state=1)[0]


def test_center_and_spread_are_told_apart():
    found = permutation_importance(Truth(), X, Y)
    assert found.names == ("x0", "x1", "x2")
    assert found.center[0] > 0.1
    assert found.spread[1] > 0.03
    np.testing.assert_allclose(
        [*found.center[1:], *found.spread[::2], found.density[2]], 0, atol=1e-12
    )
    # E[(x - x')^2] / 2 times E[1 / variance]
    assert found.density[0] == pytest.approx(np.sinh(2) / 6, abs=4 * found.density_se[0])
    assert list(json.loads(json.dumps(found.to_dict())))[-1] == "x2"
    assert str(found).splitlines()[-1].startswith("x2")


@pytest.mark.parametrize(
    "table",
    [pd.DataFrame(X, index=np.arange(3000)[::-1]), pl.DataFrame(X), X.tolist()],
    ids=["pandas", "polars", "lists"],
)
def test_every_kind_of_table_gives_the_same_and_stays_as_it_was(table):
    model = LinearBaseline().fit(X, Y)
    found, expected = (permutation_importance(model, t, Y, max_rows=200) for t in (table, X))
    np.testing.assert_allclose(found.density, expected.density)
    np.testing.assert_array_equal(np.asarray(table), X)


def test_weights_choose_the_rows_that_count():
    narrow = X[:, 1] < 0
    by_weight = [
        permutation_importance(Truth(), X, Y, sample_weight=w + 1e-9) for w in (narrow, ~narrow)
    ]
    assert by_weight[0].density[0] > 4 * by_weight[1].density[0]


def test_text_columns_and_several_targets():
    titles, pay = simulators.Salaries().sample(300, random_state=0)
    table, y = pd.DataFrame({"noise": X[:300, 0], "job": titles[:, 0]}), np.c_[pay, Y[300:600]]
    found = permutation_importance(LinearBaseline().fit(table, y), table, y, n_repeats=1)
    assert next(iter(found.to_dict())) == "job"
    assert found.center[1] > 0.3 > 0.03 > found.center[0]


def test_a_mass_at_zero_does_not_inflate_a_useless_feature():
    claims = np.exp(X[:, 0] + Y / 3) * (np.random.default_rng(2).uniform(size=3000) < 0.1)
    model = LinearBaseline().fit(X[:500], claims[:500])
    found = permutation_importance(model, X[500:], claims[500:])
    assert abs(found.center[2]) < 0.02
    assert abs(found.spread[2]) < 0.02
