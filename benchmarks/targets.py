"""Masses, counts, heavy tails, censoring and conformal coverage, each beside its goal.

Finished checks are kept in benchmarks/results/targets.json and are not run again. Once all are
there for the default effort, the table in docs/targets.md is rewritten.
"""

import argparse
import json
import math
import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import optimize, stats
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks import datasets
from condflow import Conformal, NormalizingFlowNetwork, simulators
from condflow.persistence.model_file import atomic_path
from examples.value_at_risk import LEVELS, backtest

RESULTS = Path(__file__).parent / "results" / "targets.json"
PAGE = Path(__file__).parents[1] / "docs" / "targets.md"


class Figure(NamedTuple):
    name: str
    measured: str
    goal: str = ""
    met: bool | None = None


def network(effort: str, seed: int = 0) -> NormalizingFlowNetwork:
    return NormalizingFlowNetwork(effort=effort, random_state=seed)


def folds(table: str) -> Iterator[datasets.Split]:
    frame = datasets.read(table)
    for index, rows in enumerate(KFold(5, shuffle=True, random_state=0).split(frame)):
        yield datasets.take(table, frame, rows, index)


def logistic() -> Pipeline:
    encode = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), make_column_selector(dtype_include="category")),
        remainder=StandardScaler(),
    )
    search = LogisticRegressionCV(
        Cs=5,
        cv=3,
        l1_ratios=[0],
        scoring="neg_log_loss",
        max_iter=2000,
        use_legacy_attributes=False,
    )
    return make_pipeline(encode, search)


def logistic_score(split: datasets.Split) -> float:
    peer = logistic().fit(split.X_train, split.y_train)
    return -log_loss(split.y_test, peer.predict_proba(split.X_test), labels=peer.classes_)


def negative_binomial_score(split: datasets.Split) -> float:
    """Boosted Poisson means, with a dispersion a * mean^b fitted to out-of-fold predictions."""
    trees = HistGradientBoostingRegressor(
        loss="poisson", learning_rate=0.05, max_iter=2000, early_stopping=True, random_state=0
    )
    held_out = cross_val_predict(trees, split.X_train, split.y_train, cv=KFold(5))

    def score(parameters: np.ndarray, y: pd.Series, mean: np.ndarray) -> float:
        size = np.exp(np.minimum(parameters[0] + parameters[1] * np.log(mean), 15))
        return stats.nbinom.logpmf(y, size, size / (size + mean)).mean()

    fit = optimize.minimize(
        lambda parameters: -score(parameters, split.y_train, held_out), [2, 0], method="Nelder-Mead"
    )
    return score(fit.x, split.y_test, trees.fit(split.X_train, split.y_train).predict(split.X_test))


def zeros(effort: str) -> Iterator[Figure]:
    ours, theirs, lowest, predicted, paid = [], [], [], 0.0, 0.0
    for fold in folds("data_car"):
        dist = network(effort).fit(fold.X_train, fold.y_train).predict_dist(fold.X_test)
        peer = logistic().fit(fold.X_train, fold.y_train == 0)
        ours.append(log_loss(fold.y_test == 0, dist.pmf(0)))
        theirs.append(log_loss(fold.y_test == 0, peer.predict_proba(fold.X_test)))
        lowest.append(dist.ppf(0).min())
        predicted, paid = predicted + dist.mean().sum(), paid + fold.y_test.sum()
    loss, limit, ratio = np.mean(ours), np.mean(theirs), predicted / paid
    goal = f"at most 1% above logistic regression's {limit:.4f}"
    yield Figure("log loss of P(y = 0)", f"{loss:.4f}", goal, loss <= 1.01 * limit)
    yield Figure("lowest quantile", f"{min(lowest):g}", "not negative", min(lowest) >= 0)
    yield Figure("predicted over paid total", f"{ratio:.3f}", "0.9 to 1.1", abs(ratio - 1) <= 0.1)


def cap(effort: str) -> Iterator[Figure]:
    fold = next(folds("california_housing"))
    top = fold.y_train.max()
    mass = network(effort).fit(fold.X_train, fold.y_train).predict_dist(fold.X_test).pmf(top).mean()
    share = (fold.y_test == top).mean()
    goal = f"within 0.01 of {share:.4f}"
    yield Figure("mass at the cap", f"{mass:.4f}", goal, abs(mass - share) <= 0.01)


def counts(table: str, effort: str) -> Iterator[Figure]:
    peer, peer_score = (
        ("multinomial logistic", logistic_score)
        if table == "wine"
        else ("negative-binomial boosting", negative_binomial_score)
    )
    scores, errors = [], []
    for split in datasets.splits("suite", table):
        model = network(effort).fit(split.X_train, split.y_train)
        scores.append([model.score(split.X_test, split.y_test), peer_score(split)])
        dist = model.predict_dist(split.X_test[:20])
        cells = np.arange(-split.y_train.max(), 20 * split.y_train.max())[:, None]
        beyond = dist.cdf(cells[0] - 1) + dist.sf(cells[-1])
        errors.append(np.abs(dist.pmf(cells).sum(axis=0) + beyond - 1).max())
    (ours, theirs), error = np.mean(scores, axis=0), max(errors)
    yield Figure("log probability", f"{ours:.3f}", f"above {peer}: {theirs:.3f}", ours > theirs)
    yield Figure("masses' distance from a sum of 1", f"{error:.0e}", "under 1e-6", error < 1e-6)


def heavy_tail(table: str, effort: str) -> Iterator[Figure]:
    exceeded, means = [], []
    for fold in folds(table):
        for seed in range(3 if fold.index == 0 else 1):
            dist = network(effort, seed).fit(fold.X_train, fold.y_train).predict_dist(fold.X_test)
            if fold.index == 0:
                means.append(dist.mean().mean())
            if seed == 0:
                exceeded.append(fold.y_test.to_numpy() > dist.ppf([[0.99], [0.999]]))
    change = np.ptp(means) / np.mean(means)
    measured = f"{change:.1%} around {np.mean(means):,.0f}"
    yield Figure("range of the average mean, 3 seeds", measured, "under 10%", change < 0.1)
    common, rare = np.hstack(exceeded)
    rate = common.mean()
    yield Figure("above the 99% quantile", f"{rate:.2%}", "0.6% to 1.5%", 0.006 <= rate <= 0.015)
    p = stats.binomtest(int(rare.sum()), len(rare), 0.001).pvalue
    yield Figure("above the 99.9% quantile", f"{rare.mean():.3%} (binomial p = {p:.2f})")


def value_at_risk(effort: str) -> Iterator[Figure]:
    results = backtest(datasets.DATA, effort)
    for level in LEVELS:
        ours, constant, scaled = results.loc[level, "pinball loss"]
        goal = f"below constant {constant:.4f} and volatility-scaled {scaled:.4f}"
        name = f"{level:.0%} value at risk"
        yield Figure(f"{name}, pinball loss", f"{ours:.4f}", goal, ours < min(constant, scaled))
        tests = "{:.2%} (Kupiec p = {:.2f}, Christoffersen p = {:.2f})"
        yield Figure(f"{name}, breaches", tests.format(*results.loc[level, "condflow"].iloc[1:]))


def censoring(effort: str) -> Iterator[Figure]:
    simulator, errors = simulators.Econ(), []
    X_test, _ = simulator.sample(2000, random_state=100)
    truth = simulator.predict_dist(X_test).median()
    for seed in range(3):
        X, y = simulator.sample(2000, random_state=seed)
        # A second draw, raised so that 40% fall below y: independent of y, given x.
        dist = simulator.predict_dist(X)
        limit = dist.sample(1, random_state=seed + 50)[0] + 0.358 * dist.std()
        seen, upper = np.minimum(y, limit), np.where(y > limit, np.inf, y)
        models = [network(effort).fit(X, y), network(effort).fit(X, seen, y_upper=upper)]
        errors.append([np.abs(m.predict_dist(X_test).median() - truth).mean() for m in models])
    full, censored = np.mean(errors, axis=0)
    goal = f"at most twice the uncensored fit's {full:.3f}"
    yield Figure("error of the median, 40% censored", f"{censored:.3f}", goal, censored <= 2 * full)


def conformal(effort: str) -> Iterator[Figure]:
    simulator, n, splits = simulators.Econ(), 50, 200
    X, y = simulator.sample(1000, random_state=0)
    models = {"fitted": network(effort).fit(X, y), "poor": network(effort).fit(X, 0.3 * y[::-1])}
    X, y = simulator.sample(250, random_state=1)
    expected, rng = math.ceil((n + 1) * 0.9) / (n + 1), np.random.default_rng(0)
    for name, model in models.items():
        covered = []
        for _ in range(splits):
            calibration, test = np.split(rng.permutation(len(y)), [n])
            calibrated = Conformal(model).fit(X[calibration], y[calibration])
            low, high = calibrated.predict_interval(X[test]).T
            inside = (low <= y[test]) & (y[test] <= high)
            covered.append(
                [inside.mean(), calibrated.predict_region(X[test]).contains(y[test]).mean()]
            )
        for kind, shares in zip(("interval", "region"), np.transpose(covered), strict=True):
            mean, margin = shares.mean(), 3 * stats.sem(shares)
            goal, met = f"{expected:.4f} ± {margin:.4f}", abs(mean - expected) <= margin
            yield Figure(f"{kind} coverage, {name} model", f"{mean:.4f}", goal, met)

    X = rng.uniform(-1, 1, (4000, 1))
    y = X[:, 0] + rng.choice([-2, 2], 4000) + 0.4 * rng.standard_normal(4000)
    calibrated = Conformal(network(effort).fit(X[:2000], y[:2000])).fit(X[2000:3000], y[2000:3000])
    width = np.diff(calibrated.predict_interval(X[3000:])).mean()
    ratio = calibrated.predict_region(X[3000:]).size.mean() / width
    yield Figure("region over interval, two modes", f"{ratio:.2f}", "at most 0.6", ratio <= 0.6)


CHECKS: dict[str, Callable[[str], Iterator[Figure]]] = {
    "data_car": zeros,
    "california_housing": cap,
    **{table: partial(counts, table) for table in ("wine", "abalone", "bike_sharing")},
    **{table: partial(heavy_tail, table) for table in ("fremtpl2_severity", "auto_claims")},
    "fama_french": value_at_risk,
    "censoring": censoring,
    "conformal": conformal,
}


def markdown(results: dict[str, list]) -> str:
    lines = ["| check | figure | measured | goal | met |", "|---|---|---|---|---|"]
    for check in CHECKS:
        for *cells, met in results.get(check, []):
            verdict = {True: "yes", False: "**no**", None: ""}[met]
            lines.append(f"| {' | '.join([check, *cells, verdict])} |")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.targets", description=__doc__)
    parser.add_argument("--checks", nargs="+", choices=CHECKS, default=list(CHECKS))
    parser.add_argument("--effort", choices=["fast", "balanced", "best"], default="balanced")
    parser.add_argument("--redo", action="store_true", help="run finished checks again")
    options = parser.parse_args()

    stored = json.loads(RESULTS.read_text(encoding="utf-8")) if RESULTS.exists() else {}
    results = stored.setdefault(options.effort, {})
    for check in options.checks:
        if options.redo or check not in results:
            print(f"running {check}", flush=True)
            figures = CHECKS[check](options.effort)
            results[check] = [
                [*cells, met if met is None else bool(met)] for *cells, met in figures
            ]
            with atomic_path(RESULTS) as draft:
                draft.write_text(json.dumps(stored, indent=1) + "\n", encoding="utf-8")
    table = markdown(results)
    print(table)
    if options.effort == "balanced" and results.keys() == CHECKS.keys():
        between = re.compile(r"(?<=<!-- results -->\n).*(?=<!-- /results -->)", re.DOTALL)
        page = between.sub(lambda _: table + "\n", PAGE.read_text(encoding="utf-8"))
        PAGE.write_text(page, encoding="utf-8")


if __name__ == "__main__":
    main()
