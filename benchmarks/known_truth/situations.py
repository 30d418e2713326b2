"""The future, new groups and unfamiliar rows. Every fit uses the defaults, and is told nothing.

Each check gives one figure: how often 90% intervals cover. One stretch of a series is hardly more
than one observation, so simulated series are averaged over several seeds.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.signal import lfilter

from benchmarks import datasets
from benchmarks.accuracy import scenarios
from benchmarks.known_truth.figures import Checks, Figure
from benchmarks.known_truth.outcomes import KMN, MDN, NFN, Figures, fit
from condflow.numerics.arrays import Floats

Parts = tuple[Any, Any, Any, Any]  # X and y to fit on, then X and y to test on
TESTED = 1500  # rows


def covered(splits: Iterable[Parts], network: Any = NFN) -> Figures:
    shares = []
    for seed, (X, y, X_new, y_new) in enumerate(splits):
        low, high = fit(X, y, seed, network).predict_dist(X_new).interval(0.9)
        shares.append(np.mean((low <= np.asarray(y_new)) & (np.asarray(y_new) <= high)))
    yield Figure("coverage", float(np.mean(shares)), 0.82, 0.96, ideal=0.9, limit=1.25)


def cut(X: Any, y: Any, n: int) -> Parts:
    return X[:n], y[:n], X[n:], y[n:]


def series(
    n: int, memory: float, clock: str | None, trend: float = 0.0, drift: float = 0.0, runs: int = 4
) -> Figures:
    """A feature's effect, plus an AR(1) series, which is a random walk if `memory` is 1.

    The `trend` and the `drift` of the feature's slope are over the n training rows.
    """

    def simulate(seed: int) -> Parts:
        rng, steps = np.random.default_rng([seed, n]), np.arange(n + n // 5)
        x, shocks, noise = rng.normal(size=(3, len(steps)))
        level = lfilter([0.5], [1, -memory], shocks) + trend * steps / n
        times = {"date": pd.Timestamp("2015-03-01") + pd.to_timedelta(steps, "D"), "step": steps}
        X = pd.DataFrame({"x": x} | ({clock: times[clock]} if clock else {}))
        return cut(X, level + (1 + drift * steps / n) * x + 0.3 * noise, n)

    return covered(map(simulate, range(runs)))


def clusters(
    count: int, size: int, jitter: float, shuffled: bool, seed: int, network: Any = NFN
) -> Figures:
    """Rows of one cluster share four traits, up to `jitter`, and an effect that no trait shows."""
    rng, n = np.random.default_rng([seed, count]), count * size
    cluster = np.concatenate([np.arange(n) // size, count + np.arange(TESTED)])
    if shuffled:
        rng.shuffle(cluster[:n])
    traits, effects = rng.normal(size=(count + TESTED, 4)), rng.normal(size=count + TESTED)
    X = traits[cluster] + jitter * rng.normal(size=(len(cluster), 4))
    y = X[:, 0] + effects[cluster] + 0.25 * rng.normal(size=len(X))
    return covered([cut(X, y, n)], network)


def new_levels(count: int, size: int, effect: float, seed: int, runs: int = 1) -> Figures:
    def simulate(run: int) -> Parts:
        rng, n = np.random.default_rng([seed, count, run]), count * size
        level = np.concatenate([rng.permutation(n) // size, count + np.arange(TESTED)])
        x, noise = rng.normal(size=(2, len(level)))
        y = x + effect * rng.normal(size=count + TESTED)[level] + 0.5 * noise
        return cut(pd.DataFrame({"x": x, "site": [f"site {k}" for k in level]}), y, n)

    return covered(map(simulate, range(runs)))


def gaps(n: int, count: int, effect: Callable[[Floats], Floats], seed: int) -> Figures:
    """The feature that matters is missing in `count` training rows, and in all new ones."""
    rng = np.random.default_rng([seed, n])
    X = rng.normal(size=(n + TESTED, 4))
    y = effect(X[:, 0]) + 0.5 * X[:, 1] + 0.4 * rng.normal(size=len(X))
    X[rng.choice(n, count, replace=False), 0] = X[n:, 0] = np.nan
    return covered([cut(X, y, n)])


def beyond(
    n: int, curve: Callable[[Floats], Floats], noise: float, span: tuple, seed: int
) -> Figures:
    """The first of two features lies between 0 and 1 in training, and then within `span`."""
    rng = np.random.default_rng([seed, n])
    X = rng.random((n + TESTED, 2))
    X[n:, 0] = rng.uniform(*span, TESTED)
    return covered([cut(X, curve(X[:, 0]) + noise * rng.normal(size=len(X)), n)])


def _parts(split: datasets.Split) -> Parts:
    return split.X_train, split.y_train, split.X_test, split.y_test


def real_future(table: str, start: int, n: int, later: int, without: str | None = None) -> Figures:
    rows = start + np.arange(n + later)
    X, y, X_new, y_new = _parts(datasets.take(table, datasets.read(table), (rows[:n], rows[n:])))
    return covered([(X.drop(columns=without or []), y, X_new, y_new)])


def real_groups(table: str, n: int) -> Figures:
    splits = map(_parts, scenarios.unseen_groups(table))
    return covered((X[:n], y[:n], *new) for X, y, *new in splits)


def real_gaps(table: str, column: str, n: int) -> Figures:
    X, y, X_new, y_new = _parts(next(datasets.splits("suite", table)))
    return covered([(X[:n], y[:n], X_new.assign(**{column: np.nan}), y_new)])


def real_beyond(table: str, column: str, n: int) -> Figures:
    """Tests on the rows with the column's highest 15% of values."""
    frame = datasets.read(table).sample(frac=1, random_state=0)[:n]
    high = (frame[column] > frame[column].quantile(0.85)).to_numpy()
    rows = np.flatnonzero(~high), np.flatnonzero(high)
    return covered([_parts(datasets.take(table, frame, rows))])


CHECKS: Checks = {
    "simulated series": {
        "AR 0.9, with a date": partial(series, 600, 0.9, "date"),
        "AR 0.95, no date": partial(series, 800, 0.95, None),
        "AR 0.8 and a trend, with a step number": partial(series, 500, 0.8, "step", trend=6),
        "a trend, with a date": partial(series, 400, 0, "date", trend=8),
        "a drifting slope, with a date": partial(series, 700, 0, "date", drift=2, runs=2),
        "a random walk, with a step number": partial(series, 300, 1, "step", runs=8),
    },
    "real series": {
        "bike_sharing, 2011": partial(real_future, "bike_sharing", 2000, 4000, 1000),
        "bike_sharing, 2012": partial(real_future, "bike_sharing", 6379, 8000, 3000),
        "seoul_temperature, 2015": partial(real_future, "seoul_temperature", 0, 3000, 1500),
        "fama_french": partial(real_future, "fama_french", 0, 3000, 1000),
    },
    "simulated clusters": {
        "60 of 15, adjacent": partial(clusters, 60, 15, 0, False, 1),
        "250 of 4, shuffled": partial(clusters, 250, 4, 0, True, 2),
        "150 of 8, shuffled and jittered": partial(clusters, 150, 8, 0.02, True, 3),
        "100 of 10, adjacent and jittered": partial(clusters, 100, 10, 0.1, False, 4),
        "120 of 6, shuffled, MDN": partial(clusters, 120, 6, 0, True, 5, MDN),
        "120 of 6, jittered, KMN": partial(clusters, 120, 6, 0.01, True, 6, KMN),
    },
    "real groups": {table: partial(real_groups, table, 3000) for table in scenarios.GROUP_KEYS},
    "new levels": {
        "12 of 60 rows": partial(new_levels, 12, 60, 1.5, 1, runs=3),
        "50 of 20 rows": partial(new_levels, 50, 20, 3, 2),
        "200 of 5 rows": partial(new_levels, 200, 5, 1, 3),
        "700 of 3 rows": partial(new_levels, 700, 3, 2, 4),
    },
    "gaps": {
        "none of 800": partial(gaps, 800, 0, lambda x: 3 * x, 1),
        "3 of 500, a bend": partial(gaps, 500, 3, lambda x: 3 * np.abs(x), 2),
        "60 of 1,500, a wave": partial(gaps, 1500, 60, lambda x: 2 * np.sin(2 * x), 3),
        "250 of 2,500": partial(gaps, 2500, 250, lambda x: 2 * x, 4),
        "400 of 3,000": partial(gaps, 3000, 400, lambda x: 2 * x, 5),
        "concrete without its age": partial(real_gaps, "concrete", "age", 800),
    },
    "beyond the range": {
        "a falling line, below": partial(beyond, 500, lambda x: -6 * x, 1, (-0.5, 0), 1),
        "a logarithm": partial(beyond, 800, lambda x: np.log(x + 0.2), 0.15, (1, 2), 2),
        "a parabola": partial(beyond, 800, lambda x: 4 * x**2, 0.3, (1, 1.6), 3),
        "a plateau": partial(beyond, 600, lambda x: np.tanh(4 * x), 0.1, (1, 1.5), 4),
        "a wave": partial(beyond, 800, lambda x: np.cos(10 * x), 0.2, (1, 2), 5),
        "power, on hot days": partial(real_beyond, "power", "ambient_temp", 2000),
        "munich_rent, large flats": partial(real_beyond, "munich_rent", "area", 2000),
    },
}
