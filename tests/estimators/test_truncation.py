import numpy as np
import pytest
from scipy import stats
from sklearn import config_context
from sklearn.model_selection import cross_validate
from sklearn.pipeline import make_pipeline

from condflow import NeighborKDE, Target, predict_dist
from tests.estimators.constrained import NETWORKS, quick, table

NEW, NEW_SIGNAL, _ = table(300, seed=1)


@pytest.mark.filterwarnings("ignore::condflow.ExtrapolationWarning")
@pytest.mark.parametrize("kind", NETWORKS)
def test_deductibles_and_a_policy_limit(kind):
    X, signal, rng = table(8000)
    y, low = rng.lognormal(7 + signal, 1), rng.choice([250, 500, 1000, 1500], len(X))
    seen = y > low
    assert 0.3 < 1 - seen.mean() < 0.4
    ends = np.minimum(y, 15_000)[seen], np.where(y < 15_000, y, np.inf)[seen]
    model = quick(kind).fit(X[seen], ends[0], y_upper=ends[1], truncation=(low[seen], None))
    dist, truth = model.predict_dist(NEW), rng.lognormal(7 + NEW_SIGNAL, 1, (2000, len(NEW)))
    assert dist.median().mean() == pytest.approx(np.exp(7 + NEW_SIGNAL).mean(), rel=0.07)
    limited = dist.expect(lambda y: np.minimum(y, 5000))
    assert limited.mean() == pytest.approx(np.minimum(truth, 5000).mean(), rel=0.07)

    law = stats.lognorm(1, scale=np.exp(7 + signal[seen]))
    best = np.where(np.isinf(ends[1]), law.logsf(ends[0]), law.logpdf(ends[0]))
    score = model.score(X[seen], ends[0], y_upper=ends[1], truncation=(low[seen], None))
    assert score == pytest.approx(np.mean(best - law.logsf(low[seen])), abs=0.02)


def test_both_limits_with_a_validation_set_through_a_pipeline():
    X, signal, rng = table(6000)
    y = rng.normal(2 * signal, 0.7)
    X, y = X[(y > -0.7) & (y < 1.5)], y[(y > -0.7) & (y < 1.5)]
    given = {"truncation": (-0.7, 1.5), "X_val": X[3000:], "y_val": y[3000:]}
    model = make_pipeline(quick()).fit(
        X[:3000], y[:3000], **{f"normalizingflownetwork__{k}": v for k, v in given.items()}
    )
    dist = predict_dist(model, NEW)
    assert np.abs(dist.median() - 2 * NEW_SIGNAL).mean() < 0.1
    hidden = 1 - np.diff(stats.norm.cdf([[-0.7], [1.5]], 2 * NEW_SIGNAL, 0.7), axis=0).mean()
    assert (dist.cdf(-0.7) + dist.sf(1.5)).mean() == pytest.approx(hidden, abs=0.04)


def test_a_cap_keeps_its_share():
    X, signal, rng = table(3000)
    y = rng.lognormal(signal, 1).clip(max=4)
    model = quick().fit(X[y > 0.4], y[y > 0.4], truncation=(0.4, None))
    dist = model.predict_dist(X[:1000])
    assert model.target_.masses == (4,)
    assert dist.pmf(4).mean() == pytest.approx(np.mean(y == 4), abs=0.02)
    assert dist.cdf(0.4).mean() == pytest.approx(np.mean(y <= 0.4), abs=0.05)


def test_counts_without_their_zeros():
    X, signal, rng = table(5000)
    y = rng.poisson(2.5 * np.exp(signal))
    X, y = X[y > 0], y[y > 0]
    model = quick(target=Target(lower=0)).fit(X, y, truncation=(0, None))
    assert (model.target_.step, model.target_.masses) == (1, None)
    dist = model.predict_dist(NEW)
    assert dist.pmf(0).mean() == pytest.approx(np.exp(-2.5 * np.exp(NEW_SIGNAL)).mean(), abs=0.03)
    own = model.predict_dist(X)
    by_hand = np.mean(np.log(own.pmf(y) / own.sf(0)))
    assert model.score(X, y, truncation=(0, None)) == pytest.approx(by_hand)


def test_late_entry_in_a_frequency_table():
    X, _, rng = table(20_000)
    X, life = X[["zone"]], rng.weibull(2, len(X)) * np.where(X["zone"] == "a", 12, 8)
    rows = X.assign(life=np.ceil(life), entry=rng.choice([0, 4, 8], len(X))).query("life > entry")
    rows = rows.value_counts().reset_index()
    model = quick().fit(
        rows[["zone"]], rows["life"], rows["count"], truncation=(rows["entry"], None)
    )
    survival = model.predict_dist({"zone": ["a", "b"]}).sf(6)
    np.testing.assert_allclose(survival, np.exp(-((6 / np.array([12, 8])) ** 2)), atol=0.03)


@pytest.mark.parametrize("by_row", [False, True])
def test_limits_are_routed_to_fit_and_score(by_row):
    X, signal, rng = table(900)
    y = rng.normal(signal)
    limits = np.tile([-0.5, np.inf], (np.sum(y > -0.5), 1)) if by_row else (-0.5, None)
    with config_context(enable_metadata_routing=True):
        model = quick().set_fit_request(truncation=True).set_score_request(truncation=True)
        scores = cross_validate(
            model, X[y > -0.5], y[y > -0.5], cv=2, params={"truncation": limits}
        )
    truth = stats.truncnorm.logpdf(y, -0.5 - signal, np.inf, signal)[y > -0.5].mean()
    assert scores["test_score"].mean() == pytest.approx(truth, abs=0.08)


def test_a_warning_when_most_is_hidden_and_no_change_without_limits():
    X, signal, rng = table(10_000)
    y = rng.normal(signal)
    with pytest.warns(UserWarning, match="truncation hides it in every row"):
        quick(epochs=1).fit(X[y > 1], y[y > 1] - 2, truncation=(-1, None))
    plain, open_ended = (
        quick().fit(X[:200], y[:200], truncation=t).predict(NEW) for t in (None, (None, np.inf))
    )
    np.testing.assert_array_equal(plain, open_ended)


Y = np.arange(1.0, len(NEW) + 1)


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        (quick(), {"truncation": 0}, "must be a pair"),
        (quick(), {"truncation": (1, None)}, "in row 0 it is 1, and they are 1 and inf"),
        (quick(), {"truncation": (None, 5)}, "in row 4 it is 5"),
        (quick(), {"truncation": ([0, 0], None)}, "low limit has 2 rows"),
        (quick(), {"truncation": (np.nan, None)}, "Use -inf for no limit"),
        (quick(), {"truncation": (0, None), "y": np.c_[Y, Y]}, "needs a single target"),
        (quick(), {"truncation": (Y - 1, None), "X_val": NEW, "y_val": Y}, "needs truncation_val"),
        (quick(y_noise=0.1), {"truncation": (0, None)}, "together with y_noise"),
        (NeighborKDE(), {"truncation": (0, None)}, "NeighborKDE cannot learn from rows with trunc"),
    ],
)
def test_refusals(model, arguments, message):
    with pytest.raises(ValueError, match=message):
        model.fit(**{"X": NEW, "y": Y} | arguments)
