"""Rare events, tails, bounds and totals. Every fit uses the defaults.

`effect` is how strongly the first of three features moves the target. The other two are noise.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import special, stats

from benchmarks import datasets
from benchmarks.known_truth.figures import Checks, Figure
from condflow import KernelMixtureNetwork as KMN
from condflow import MixtureDensityNetwork as MDN
from condflow import NormalizingFlowNetwork as NFN
from condflow import Target

Figures = Iterator[Figure]
QUERIED = 400  # rows


def features(n: int, seed: int) -> tuple[np.random.Generator, np.ndarray]:
    rng = np.random.default_rng([seed, n])
    return rng, rng.normal(size=(n, 3))


def fit(X: Any, y: Any, seed: int, network: Any = NFN, target: Any = "auto", **data: Any) -> Any:
    return network(random_state=seed, target=target, verbose=False).fit(X, y, **data)


def real(table: str, n: int, seed: int = 1) -> tuple[pd.DataFrame, Any]:
    frame = datasets.read(table)
    rows = np.random.default_rng(seed).permutation(len(frame))[:n]
    split = datasets.take(table, frame, (rows, rows[:0]))
    return split.X_train, split.y_train.to_numpy()


def rare_event(n: int, rate: float, effect: float, seed: int, network: Any = NFN) -> Figures:
    rng, X = features(n, seed)
    truth = special.expit(special.logit(rate) + effect * X[:, 0])
    y = rng.random(n) < truth
    chance = fit(X, y * 1.0, seed, network).predict_dist(X).sf(0.5)
    yield Figure("rate", chance.mean() / y.mean(), 0.8, 1.25)
    if effect:
        top = X[:, 0] > 1
        yield Figure("rate where it is highest", chance[top].mean() / truth[top].mean(), 0.6, 1.6)


def rare_claims(
    n: int, rate: float, effect: float, size: Any, seed: int, network: Any = NFN
) -> Figures:
    rng, X = features(n, seed)
    y = (rng.random(n) < rate * np.exp(effect * X[:, 0])) * size.rvs(n, random_state=rng)
    dist = fit(X, y, seed, network).predict_dist(X)
    yield Figure("rate", dist.sf(0).mean() / np.mean(y > 0), 0.8, 1.25)
    yield Figure("mean", dist.mean().mean() / y.mean(), 0.8, 1.4)


def long_delays() -> Figures:
    X, delay = real("flights", 4000)
    y = (delay > 180) * 1.0
    yield Figure("rate", fit(X, y, 1).predict(X).mean() / y.mean(), 0.8, 1.25)


def frequency_table(
    levels: int,
    outcomes: int,
    each: int,
    effect: float,
    seed: int,
    network: Any = NFN,
    shares: bool = False,
) -> Figures:
    """Binomial counts, with `each` observations for every value of x."""
    rng, k = np.random.default_rng(seed), np.arange(outcomes)
    cells = np.array([(a, b) for a in np.linspace(-1, 1, levels) for b in range(3)])
    truth = stats.binom.pmf(k[:, None], outcomes - 1, special.expit(effect * cells[:, 0] - 0.5))
    counts = rng.multinomial(each, truth.T).ravel()
    weights = counts / counts.sum() if shares else counts
    X, y = cells.repeat(outcomes, axis=0), np.tile(k, len(cells))
    dist = fit(X, y, seed, network, sample_weight=weights).predict_dist(cells)
    error = np.abs(dist.pmf(k[:, None]) - truth).max()
    yield Figure("largest error", error, 0, max(0.04, 1 / np.sqrt(each)), ideal=0)


def wages_as_a_table() -> Figures:
    X, wage = real("cps1988", 28_000)
    rows = X[["education", "region"]].assign(high=(wage > 700) * 1)
    table = rows.groupby(list(rows), observed=True).size().reset_index(name="count")
    model = fit(table[["education", "region"]], table["high"], 1, sample_weight=table["count"])
    cells = rows.groupby(["education", "region"], observed=True)["high"].agg(["mean", "size"])
    cells = cells[cells["size"] >= 500].reset_index()
    error = np.abs(model.predict(cells[["education", "region"]]) - cells["mean"]).max()
    yield Figure("largest error in cells of 500", error, 0, 0.05, ideal=0)


def power_tail(n: int, truth: Any, effect: float, seed: int, network: Any = NFN) -> Figures:
    rng, X = features(n, seed)
    scales = np.exp(effect * X[:, 0])
    y = scales * truth.rvs(n, random_state=rng)
    dist, scales = fit(X, y, seed, network).predict_dist(X[:QUERIED]), scales[:QUERIED]
    far = dist.sf(10 * y.max()).mean() / truth.sf(10 * y.max() / scales).mean()
    yield Figure("beyond 10 times the largest", far, 1 / 3, 3, limit=5)
    yield Figure("99.9% quantile", np.median(dist.isf(1e-3) / scales) / truth.isf(1e-3), 0.7, 1.4)


def layer(n: int, truth: Any, censored: float, seed: int) -> Figures:
    rng, X = features(n, seed)
    y, limit = truth.rvs(n, random_state=rng), truth.isf(censored)
    model = fit(X, np.minimum(y, limit), seed, y_upper=np.where(y > limit, np.inf, y))

    def paid(loss: np.ndarray) -> np.ndarray:
        return np.clip(loss - 2 * limit, 0, 2 * limit)

    cost = model.predict_dist(X[:100]).expect(paid).mean() / truth.expect(paid, lb=2 * limit)
    yield Figure("layer above the limit", cost, 0.5, 2, limit=5)


def large_claims() -> Figures:
    X, y = real("fremtpl2_severity", 26_000)
    dist, far = fit(X[:4000], y[:4000], 1).predict_dist(X[-QUERIED:]), np.quantile(y, 0.999)
    yield Figure("beyond the 99.9% of all claims", dist.sf(far).mean() / 1e-3, 0.5, 2, limit=5)


def catastrophes(
    n: int, count: int, size: float, effect: float, seed: int, network: Any = NFN
) -> Figures:
    rng, X = features(n, seed)
    truth, scales = stats.gamma(3, scale=10), np.exp(effect * X[:, 0])
    y = scales * truth.rvs(n, random_state=rng)
    y[rng.choice(n, count, replace=False)] = size * rng.lognormal(0, 0.5, count)
    dist = fit(X, y, seed, network).predict_dist(X[:QUERIED])
    yield Figure("mean", dist.mean().mean() / y.mean(), 0.7, 1.5)
    quantile = np.median(dist.ppf(0.9) / scales[:QUERIED]) / truth.ppf(0.9 / (1 - count / n))
    yield Figure("90% quantile", quantile, 0.93, 1.07)


def totals(X: Any, y: np.ndarray, network: Any = NFN) -> Figures:
    prices = np.array([fit(X, y, seed, network).predict(X) for seed in (3, 4)])
    for seed, total in zip((3, 4), prices.sum(axis=1), strict=True):
        yield Figure(f"total, seed {seed}", total / y.sum(), 0.97, 1.03)
    yield Figure("price between seeds", np.median(prices.max(0) / prices.min(0)), 1, 1.12)


def premiums(n: int, rate: float, effect: float, size: Any, network: Any = NFN) -> Figures:
    rng, X = features(n, 0)
    claims = rng.random(n) < rate * np.exp(effect * X[:, 0])
    yield from totals(X, claims * size.rvs(n, random_state=rng), network)


def real_premiums(table: str, n: int) -> Figures:
    yield from totals(*real(table, n))


def bounded(
    n: int, truth: Any, effect: float, stated: bool, seed: int, network: Any = NFN
) -> Figures:
    rng, X = features(n, seed)
    scales, (low, high) = np.exp(effect * X[:, 0]), truth.support()
    y, target = scales * truth.rvs(n, random_state=rng), Target(low, high) if stated else "auto"
    dist = fit(X, y, seed, network, target).predict_dist(X[:QUERIED])
    yield Figure("on or past a bound", (dist.cdf(low) + dist.sf(high)).mean(), 0, 0.002, ideal=0)
    near = np.median((dist.ppf(0.02) - low) / scales[:QUERIED]) / (truth.ppf(0.02) - low)
    yield Figure("2% quantile", near, 0.5, 2)


def box(n: int, d: int, seed: int, network: Any = NFN) -> Figures:
    rng = np.random.default_rng(seed)
    Y = rng.uniform(0, 3, (n, d))
    X = Y + 0.5 * rng.normal(size=Y.shape)
    draws = fit(X, Y, seed, network, Target(0, 3)).predict_dist(X[:50]).sample(200, random_state=0)
    yield Figure("draws on a face", ((draws <= 0) | (draws >= 3)).any(-1).mean(), 0, 0.002, ideal=0)


def positive_claims() -> Figures:
    X, y = real("auto_claims", 2000)
    yield Figure("below zero", fit(X, y, 1).predict_dist(X).cdf(0).mean(), 0, 0.002, ideal=0)


def spread(n: int, truth: Any, effect: float, seed: int) -> Figures:
    rng, X = features(n, seed)
    y = effect * X[:, 0] + truth.rvs(n, random_state=rng)
    std = fit(X, y, seed).predict_dist(X[:QUERIED]).std() / truth.std()
    yield Figure("typical std", np.median(std), 0.85, 1.15)
    yield Figure("largest std", std.max(), 0.85, 2)


def real_spread(table: str) -> Figures:
    X, y = real(table, 2500)
    dist = fit(X[:1500], y[:1500], 1).predict_dist(X[1500:])
    yield Figure(
        "std over error", np.sqrt(dist.var().mean()) / np.std(y[1500:] - dist.mean()), 0.8, 1.25
    )


def covered(X: Any, Y: np.ndarray, n: int, seed: int, network: Any = NFN) -> Figures:
    low, high = fit(X[:n], Y[:n], seed, network).predict_dist(X[n:]).interval(0.9)
    missed = np.mean((Y[n:] < low) | (Y[n:] > high), axis=0)
    yield Figure("most missed by 90%", missed.max(), 0.07, 0.13, ideal=0.1)


def constraint(n: int, mix: list[float], effect: float, seed: int, network: Any = NFN) -> Figures:
    rng, X = features(n + 1500, seed)
    parts = effect * X[:, : len(mix)] + rng.normal(size=(len(X), len(mix)))
    yield from covered(X, np.c_[parts, parts @ mix], n, seed, network)


def temperature_range() -> Figures:
    X, Y = real("seoul_temperature", 2500)
    yield from covered(X, np.c_[Y, Y[:, 0] - Y[:, 1]], 1200, 1)


def segment(n: int, count: int, distance: float, seed: int, network: Any = NFN) -> Figures:
    rng, X = features(n, seed)
    tier = np.where(np.arange(n) < count, "rare", rng.choice(["a", "b", "c"], n))
    frame, y = pd.DataFrame(X).assign(tier=tier).rename(columns=str), X[:, 0] + rng.normal(size=n)
    model = fit(frame, y + distance * (tier == "rare"), seed, network)
    low, high = model.predict_dist(frame[:count]).interval(0.9)
    yield Figure("width", np.median(high - low) / 3.29, 0.8, 1.5)


def counts_and_huge(n: int, share: float, effect: float, seed: int) -> Figures:
    rng, X = features(n, seed)
    y = rng.poisson(2 * np.exp(effect * X[:, 0]))
    y = np.where(rng.random(n) < share, rng.integers(5_000, 500_000, n), y)
    yield Figure(
        "P(2)", fit(X, y, seed).predict_dist(X).pmf(2).mean() / np.mean(y == 2), 0.88, 1.12
    )


def few_prices(prices: list[float], other: float, seed: int) -> Figures:
    rng, X = features(400, seed)
    dist = fit(X, rng.choice(prices, 400), seed).predict_dist(X[:20])
    yield Figure("loss at a new price", -dist.logpdf(other).min(), -np.inf, 30, ideal=0)


def end_of_study(
    n: int, truth: Any, censored: float, effect: float, seed: int, network: Any = NFN
) -> Figures:
    rng, X = features(n, seed)
    scales, end = np.exp(effect * X[:, 0]), truth.isf(censored)
    life = scales * truth.rvs(n, random_state=rng)
    model = fit(X, np.minimum(life, end), seed, network, y_upper=np.where(life > end, np.inf, life))
    later = model.predict_dist(X).sf(1.5 * end).mean() / truth.sf(1.5 * end / scales).mean()
    yield Figure("survival at 1.5 times the end", later, 0.6, 1.6, limit=5)


def top_coded_wages() -> Figures:
    X, y = real("cps1988", 3000)
    model = fit(X, np.minimum(y, 900), 1, y_upper=np.where(y > 900, np.inf, y))
    later = model.predict_dist(X).sf(1350).mean() / np.mean(y > 1350)
    yield Figure("share above 1.5 times the cap", later, 0.6, 1.6, limit=5)


def light_tail(truth: Any, effect: float, seed: int, network: Any = NFN) -> Figures:
    rng, X = features(5000, seed)
    y = effect * X[:, 0] + truth.rvs(5000, random_state=rng)
    shortfall = (
        fit(X, y, seed, network).predict_dist(X[:200]).expected_shortfall(0.999, tail="upper")
    )
    right = truth.expect(lb=truth.isf(1e-3), conditional=True)
    yield Figure("99.9% shortfall", np.mean(shortfall - effect * X[:200, 0]) / right, 0.85, 1.15)


LOGNORMAL, GAMMA = stats.lognorm(1.2, scale=900), stats.gamma(1.5, scale=400)
CHECKS: Checks = {
    "rare events": {
        "2% of 800": partial(rare_event, 800, 0.02, 0, 1),
        "0.3% of 6,000": partial(rare_event, 6000, 0.003, 0, 2),
        "1% of 5,000, with an effect": partial(rare_event, 5000, 0.01, 1, 3),
        "1% of 3,000, MDN": partial(rare_event, 3000, 0.01, 0, 4, MDN),
        "2% of 3,000, with an effect, KMN": partial(rare_event, 3000, 0.02, 0.7, 5, KMN),
        "gamma claims in 1% of 3,000": partial(rare_claims, 3000, 0.01, 0, GAMMA, 6),
        "log-normal claims in 3%, with an effect": partial(
            rare_claims, 1500, 0.03, 0.6, LOGNORMAL, 7
        ),
        "gamma claims in 2%, MDN": partial(rare_claims, 2000, 0.02, 0.3, GAMMA, 8, MDN),
        "flights over 3 hours late": long_delays,
    },
    "frequency tables": {
        "2 outcomes in 18 cells": partial(frequency_table, 6, 2, 2000, 1.5, 1),
        "4 outcomes in 36 cells": partial(frequency_table, 12, 4, 300, -1, 2),
        "no effect, as shares": partial(frequency_table, 8, 2, 1000, 0, 3, shares=True),
        "3 outcomes, MDN": partial(frequency_table, 8, 3, 500, 1, 4, MDN),
        "cps1988": wages_as_a_table,
    },
    "power-law tails": {
        "Lomax 1.2": partial(power_tail, 4000, stats.lomax(1.2), 0, 1),
        "Lomax 2, with an effect": partial(power_tail, 6000, stats.lomax(2), 0.4, 2),
        "Pareto 1.7": partial(power_tail, 3000, stats.pareto(1.7), 0, 3),
        "Student 2": partial(power_tail, 5000, stats.t(2), 0, 4),
        "log-logistic 1.5, MDN": partial(power_tail, 4000, stats.fisk(1.5), 0.3, 5, MDN),
        "Fréchet 1.5, KMN": partial(power_tail, 4000, stats.invweibull(1.5), 0, 6, KMN),
        "Lomax 1.8, 2% at the limit": partial(layer, 4000, stats.lomax(1.8), 0.02, 7),
        "log-logistic 1.3, 5% at the limit": partial(layer, 3000, stats.fisk(1.3), 0.05, 8),
        "fremtpl2_severity": large_claims,
    },
    "catastrophes": {
        "1 in 1,000": partial(catastrophes, 1000, 1, 2e5, 0, 1),
        "3 in 3,000, with an effect": partial(catastrophes, 3000, 3, 1e5, 0.3, 2),
        "10 in 2,500": partial(catastrophes, 2500, 10, 2e4, 0, 3),
        "25 in 3,000": partial(catastrophes, 3000, 25, 3e4, 0, 4),
        "5 nearer ones, MDN": partial(catastrophes, 1500, 5, 2e3, 0, 5, MDN),
    },
    "premiums": {
        "log-normal claims in 10%": partial(premiums, 6000, 0.1, 0.4, LOGNORMAL),
        "gamma claims in 5%, MDN": partial(premiums, 5000, 0.05, 0, GAMMA, MDN),
        "data_car": partial(real_premiums, "data_car", 10_000),
        "auto_claims": partial(real_premiums, "auto_claims", 3000),
    },
    "bounds": {
        "exponential": partial(bounded, 1000, stats.expon(), 0, False, 1),
        "gamma 0.8, with an effect": partial(bounded, 3000, stats.gamma(0.8), 0.5, False, 2),
        "a U-shaped share": partial(bounded, 2500, stats.beta(0.8, 0.6), 0, False, 3),
        "stated, 2 to 7": partial(bounded, 1500, stats.uniform(2, 5), 0, True, 4),
        "half-normal, stated, MDN": partial(bounded, 1500, stats.halfnorm(), 0.3, True, 5, MDN),
        "percentages, KMN": partial(bounded, 2000, stats.beta(1, 3, scale=100), 0, False, 6, KMN),
        "a box of 3": partial(box, 800, 3, 7),
        "auto_claims": positive_claims,
    },
    "finite spread": {
        "normal, 300 rows": partial(spread, 300, stats.norm(), 1, 1),
        "Student 5": partial(spread, 2500, stats.t(5), 2, 2),
        "log-normal": partial(spread, 2500, stats.lognorm(0.7), 0, 3),
        "protein": partial(real_spread, "protein"),
        "bike_sharing": partial(real_spread, "bike_sharing"),
    },
    "exact constraints": {
        "a - b": partial(constraint, 700, [1, -1], 1, 1),
        "a + b + c": partial(constraint, 2000, [1, 1, 1], 0, 2),
        "2a + b, MDN": partial(constraint, 1200, [2, 1], 0.5, 3, MDN),
        "seoul_temperature and its range": temperature_range,
    },
    "distant segments": {
        "25 of 1,500": partial(segment, 1500, 25, -15, 1),
        "60 of 4,000": partial(segment, 4000, 60, 100, 2),
        "30 of 2,000, MDN": partial(segment, 2000, 30, 30, 3, MDN),
    },
    "guessed kinds": {
        "counts, 1% huge": partial(counts_and_huge, 900, 0.01, 0.5, 1),
        "counts, 4% huge": partial(counts_and_huge, 1200, 0.04, 0, 2),
        "two prices": partial(few_prices, [4.5, 12.0], 7.25, 3),
        "four prices": partial(few_prices, [10, 20, 50, 100], 35, 4),
    },
    "the end of a study": {
        "exponential, 50% censored": partial(end_of_study, 1500, stats.expon(), 0.5, 0.3, 1),
        "Weibull 2, 60% censored": partial(end_of_study, 2500, stats.weibull_min(2), 0.6, 0, 2),
        "log-normal, 30% censored, MDN": partial(
            end_of_study, 2000, stats.lognorm(1), 0.3, 0.4, 3, MDN
        ),
        "cps1988, top-coded": top_coded_wages,
    },
    "light tails": {
        "normal": partial(light_tail, stats.norm(), 0, 1),
        "normal, with an effect": partial(light_tail, stats.norm(), 2, 2),
        "uniform": partial(light_tail, stats.uniform(0, 3), 0, 3),
        "uniform, with an effect": partial(light_tail, stats.uniform(0, 3), 1, 4),
        "gamma 2": partial(light_tail, stats.gamma(2), 0, 5),
        "gamma 5, with an effect": partial(light_tail, stats.gamma(5), 2, 6),
        "gamma 1, MDN": partial(light_tail, stats.gamma(1), 0, 7, MDN),
    },
}
