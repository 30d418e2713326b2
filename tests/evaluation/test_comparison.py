import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from condflow import ConditionalKDE, Target, simulators
from condflow import evaluation as ev
from condflow.evaluation.estimates import Estimate, estimate

X, Y = simulators.HeteroscedasticSine().sample(120, random_state=0)
FOLDS = list(KFold(3).split(X))


class Spy(ev.LinearBaseline):
    calls = []  # noqa: RUF012

    def fit(self, X, y, sample_weight=None, groups=None):
        self.calls.append((self.target, sample_weight, groups))
        return super().fit(X, y, sample_weight, groups=groups)


def test_estimates_count_groups_not_rows():
    assert estimate(Y, np.ones(120)) == pytest.approx((Y.mean(), stats.sem(Y)))
    copies = estimate(Y.repeat(5), np.ones(600), np.arange(600) // 5)
    assert copies == pytest.approx((Y.mean(), stats.sem(Y)))
    assert str(Estimate(1234.5678, 0.234)) == "1,234.57 ± 0.23"


def test_compare_pools_the_held_out_rows_and_ranks_the_models():
    result = ev.compare(ConditionalKDE(0.15), X, Y, cv=FOLDS, target="continuous")
    assert result.best == "ConditionalKDE"
    assert set(result.scores) == {"ConditionalKDE", "linear Gaussian", "no features"}

    def rows(model):
        model.set_params(target=Target.settle(Y, "continuous"))
        return -np.hstack([model.fit(X[a], Y[a]).predict_dist(X[b]).logpdf(Y[b]) for a, b in FOLDS])

    ours, gaps = rows(ConditionalKDE(0.15)), rows(ev.LinearBaseline()) - rows(ConditionalKDE(0.15))
    assert result.scores["ConditionalKDE"]["nll"] == pytest.approx((ours.mean(), stats.sem(ours)))
    assert result.gaps["linear Gaussian"]["nll"] == pytest.approx((gaps.mean(), stats.sem(gaps)))
    assert "90% coverage" in str(result).splitlines()[0]
    plain = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert plain["models"]["ConditionalKDE"]["nll"]["mean"] == pytest.approx(ours.mean())


def test_repeated_folds_do_not_shrink_the_errors_and_untested_rows_do_not_count():
    once, twice = (ev.compare([], X, Y, cv=cv).scores["no features"] for cv in (FOLDS, 2 * FOLDS))
    assert once == twice
    assert ev.compare([], X, Y, cv=TimeSeriesSplit(3)).n_rows == 90


@pytest.mark.parametrize(
    "model",
    [
        Spy(),
        make_pipeline(StandardScaler(), Spy()),
        GridSearchCV(Spy(), {}, cv=GroupKFold(2)),
    ],
    ids=["plain", "pipeline", "search"],
)
def test_every_fit_gets_one_kind_and_the_weights_of_whole_groups(model):
    Spy.calls.clear()
    y = np.r_[np.rint(Y[:-1]), 0.5]  # a fold without the last row would guess another grid
    groups = np.arange(120) // 4
    ev.compare(model, X, y, cv=3, groups=groups, sample_weight=groups + 1, baselines=False)
    assert {kind for kind, *_ in Spy.calls} == {(Target.settle(y),)}
    for _, weights, seen in Spy.calls:
        assert set(np.unique_counts(weights).counts) == {4}
        assert isinstance(model, GridSearchCV) or (weights == seen + 1).all()


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_frames_text_and_several_targets(frame):
    titles, pay = simulators.Salaries().sample(120, random_state=0)
    X, y = frame({"job": titles[:, 0]}), frame({"pay": pay, "other": Y})
    result = ev.compare([ConditionalKDE(0.3), ConditionalKDE(9)], X, y, cv=2)
    assert list(result.scores)[-2:] == ["no features", "ConditionalKDE 2"]


def test_compare_fitted_and_summarize_agree_with_the_scores():
    model, weights = ConditionalKDE(0.2).fit(X[:60], Y[:60]), np.arange(60)
    dist = model.predict_dist(X[60:])
    summary = ev.summarize(dist, Y[60:], sample_weight=weights, level=0.5)
    result = ev.compare_fitted({"kde": model}, X[60:], Y[60:], sample_weight=weights, level=0.5)
    assert result.scores["kde"] == summary
    assert summary["crps"].mean == pytest.approx(ev.crps(dist, Y[60:], sample_weight=weights))
    assert summary["coverage"].mean == pytest.approx(
        ev.coverage(dist, Y[60:], 0.5, sample_weight=weights)
    )


def test_an_impossible_row_ranks_last_and_is_null_in_json():
    bounded = ev.LinearBaseline(target=Target(lower=-20)).fit(X, Y)
    result = ev.compare_fitted({"a": bounded, "b": ev.LinearBaseline().fit(X, Y)}, X[:2], [0, -30])
    assert result.best == "b"
    assert result.to_dict()["models"]["a"]["nll"] == {"mean": None, "se": None}
    assert "inf" in str(result)


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="different kinds of target"):
        ev.compare(ConditionalKDE(target="continuous"), X, Y, target=Target(lower=-20))
    with pytest.raises(TypeError, match="Ridge is not a condflow estimator"):
        ev.compare(Ridge(), X, Y)
    with pytest.raises(ValueError, match="119 rows"):
        ev.compare([], X, Y[1:])
