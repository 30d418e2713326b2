"""A model's predictions for its training rows, averaged, beside those rows' targets."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtri

from condflow.data.examples import Examples
from condflow.distribution.density import Density, Univariate
from condflow.numerics.arrays import Floats, Index
from condflow.targets.axis import Axis

SAMPLE_SHARE, SAMPLE_LIMITS = 0.2, (1000, 20_000)  # of the rows, whose predictions are averaged
SEARCH_ROUNDS, SEARCH_TOLERANCE = 12, 2e-3  # in normal scores
SEARCH_ENDS = np.array([-30.0, -6.0, -3.0, 3.0, 6.0, 30.0])  # in asinh of the latent value
SMALLEST = 1e-15


@dataclass(frozen=True)
class Marginal:
    """Rows in the order of their targets, which lie in [lower, upper] on the latent axis."""

    predicted: Univariate
    counts: Floats  # how many rows each stands for
    lower: Floats
    upper: Floats
    exact: np.ndarray  # whether the interval is that of one value, and not due to censoring
    on_mass: np.ndarray

    @classmethod
    def of(cls, axis: Axis, train: Examples, predict: Callable[[Index], Density]) -> Self:
        points = train.points[:, 0]
        rows, counts = _stratified_sample(points, train.weights)
        lower, upper, values = train.lower[rows, 0], train.upper[rows, 0], axis.value(points[rows])
        exact = (lower == upper) | ((lower >= axis.below(values)) & (upper <= axis.above(values)))
        predicted = predict(rows).marginal(0).single_precision()
        return cls(predicted, counts, lower, upper, exact, np.isin(values, axis.masses))

    @property
    def shares(self) -> Floats:
        return self.counts / self.counts.sum()

    def cdf_by_row(self, at: Floats) -> Floats:
        """At latent values (G, 1) or (G, n), with double precision near 1 too."""
        cdf, sf = self.predicted.tails(at)
        return np.where(sf < cdf, 1 - sf.astype(float), cdf)

    def observed_cdf(self, at: Floats, cdf_by_row: Floats) -> Floats:
        """The share of the targets below each value. The model divides the censored ones."""
        at, lower, upper = at[:, None], self.lower, self.upper
        below = (np.sign(at - lower) + np.sign(at - upper) + 2) / 4
        below = np.where(lower < upper, np.where(at >= upper, 1.0, 0.0), below)
        if (inside := (lower < at) & (at < upper)).any():
            first, last = self.cdf_by_row(np.stack([lower, upper]))
            below[inside] = np.nan_to_num((cdf_by_row - first) / (last - first), nan=0.5)[inside]
        return below.clip(0, 1) @ self.shares

    def quantiles(self, levels: Floats, guesses: Floats) -> Floats:
        """Of the average prediction, by interpolation in a table that grows around each."""
        goals, found = ndtri(levels), np.arcsinh(guesses)
        tried, table = np.concatenate([found, SEARCH_ENDS]), np.empty((2, 0))
        searching = np.ones(len(goals), dtype=bool)
        for turn in range(SEARCH_ROUNDS):
            cdf = self.cdf_by_row(np.sinh(tried)[:, None]) @ self.shares
            scores = ndtri(cdf.clip(SMALLEST, 1 - SMALLEST))
            table = np.hstack([table, [tried, scores]])
            table = table[:, np.argsort(table[0])]
            places, reached = table[0], np.maximum.accumulate(table[1])
            found = np.interp(goals, reached, places)
            searching[searching] = (
                np.abs(scores[: searching.sum()] - goals[searching]) > SEARCH_TOLERANCE
            )
            if not searching.any():
                break
            tried = found[searching]
            if turn % 3 == 2:  # interpolation alone may creep up from one side
                above = np.searchsorted(places, tried).clip(1, len(places) - 1)
                tried = np.append(tried, (places[above - 1] + places[above]) / 2)
        return np.sinh(found)


def _stratified_sample(values: Floats, weights: Floats) -> tuple[Index, Floats]:
    """Rows in order of their value, with every one near the ends, and how many each stands for."""
    n, rng = len(values), np.random.default_rng(0)
    size = int(np.clip(SAMPLE_SHARE * n, *SAMPLE_LIMITS))
    order = np.lexsort((rng.random(n), values))
    edges = np.rint(n * np.sin(np.linspace(0, np.pi / 2, size + 1)) ** 2).astype(np.intp)
    # No stratum reaches across the end of a long run of one value, so a mass keeps its share.
    runs = np.flatnonzero(np.diff(values[order], prepend=-np.inf, append=np.inf))
    long = np.flatnonzero(np.diff(runs) > n / size)
    edges = np.arange(n + 1) if n <= size else np.unique([*edges, *runs[long], *runs[long + 1]])
    running = np.concatenate([[0.0], np.cumsum(weights[order])])
    chosen = np.searchsorted(running, rng.uniform(running[edges[:-1]], running[edges[1:]])) - 1
    counts = np.diff(running[edges]) * weights.sum() / (weights @ weights)  # Kish's effective rows
    return order[chosen.clip(edges[:-1], edges[1:] - 1)], counts.clip(min=SMALLEST)
