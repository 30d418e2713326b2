"""A model's predictions for its training rows, averaged, beside those rows' targets."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.special import ndtr, ndtri

from condflow.data.examples import Examples
from condflow.distribution.density import Density, Univariate
from condflow.numerics.arrays import Floats, Index
from condflow.numerics.quadrature import sobol_points
from condflow.targets.axis import Axis
from condflow.targets.warps import MonotoneSpline

SAMPLE_SHARE, SAMPLE_LIMITS = 0.2, (1000, 20_000)  # of the rows, whose predictions are averaged
MAX_ORDERED = 30_000  # rows. With more, the sample is steady as it is.
SEARCH_ROUNDS, SEARCH_TOLERANCE = 12, 2e-3  # in normal scores
SEARCH_ENDS = np.array([-30.0, -6.0, -3.0, 3.0, 6.0, 30.0])  # in asinh of the latent value
DRAWS, FILLED_LEVELS = 2**14, np.linspace(0.002, 0.998, 499)
MEAN_SCORES = np.linspace(-5.5, 5.5, 2001)
SMALLEST, WORST_SCORE = 1e-15, -50.0


class QuantileTable(NamedTuple):
    """The average prediction's latent quantiles, by interpolation."""

    scores: Floats  # normal ones, ascending
    places: Floats  # asinh of the latent values

    def quantiles(self, levels: Floats) -> Floats:
        return np.sinh(np.interp(ndtri(levels), self.scores, self.places))

    def mean(self, axis: Axis) -> float:
        """In the units that this axis gives."""
        values = axis.value(np.sinh(np.interp(MEAN_SCORES, self.scores, self.places)))
        return float(np.average(values, weights=np.exp(-(MEAN_SCORES**2) / 2)))


@dataclass(frozen=True)
class Marginal:
    """Rows in the order of their targets, which lie in [lower, upper] on the latent axis."""

    predicted: Univariate
    counts: Floats  # how many rows each stands for
    lower: Floats
    upper: Floats
    values: Floats  # in the target's units
    exact: np.ndarray  # whether the interval is that of one value, and not due to censoring
    on_mass: np.ndarray

    @classmethod
    def of(cls, axis: Axis, train: Examples, predict: Callable[[Index], Density]) -> Self:
        points = train.points[:, 0]
        rows, counts = _stratified_sample(points, _tie_breaks(train, predict), train.weights)
        lower, upper, values = train.lower[rows, 0], train.upper[rows, 0], axis.value(points[rows])
        exact = (lower == upper) | ((lower >= axis.below(values)) & (upper <= axis.above(values)))
        predicted = predict(rows).marginal(0).single_precision()
        return cls(predicted, counts, lower, upper, values, exact, np.isin(values, axis.masses))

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

    def log_likelihood(self, spline: MonotoneSpline | None) -> float:
        """The rows' average, with this calibration of the latent axis."""
        ends = np.stack([self.lower, self.upper])
        (lower, upper), slopes = spline.forward(ends) if spline else (ends, np.ones_like(ends))
        scores = self.predicted.logpdf(lower[None])[0] + np.log(slopes[0])
        if (wide := self.lower < self.upper).any():
            scores[wide] = self.predicted.log_mass(lower[None], upper[None])[0, wide]
        return float(self.shares @ np.fmax(scores, WORST_SCORE))

    def tabulated(self, levels: Floats, guesses: Floats) -> QuantileTable:
        """A table that has grown around each of these levels until it is accurate there."""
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
        return self._filled_in(QuantileTable(reached, places))

    def _filled_in(self, table: QuantileTable) -> QuantileTable:
        """Draws give the shape between the table's entries, where there may be modes and gaps."""
        n = len(self.counts)
        rows = np.random.default_rng(0).permutation(n)
        points = sobol_points(DRAWS, 2).take(np.arange(max(DRAWS // n, 1) * n), axis=0, mode="wrap")
        uniforms = points.reshape(n, -1, 2)[rows].swapaxes(0, 1)
        draws = np.arcsinh(self.predicted.draw(uniforms).astype(float)).ravel()
        order = np.argsort(draws)
        draws, levels = draws[order], np.cumsum(self.shares[order % n]) / len(uniforms)
        places = np.interp(FILLED_LEVELS, levels, draws)
        # The draws' levels are corrected to the exact ones at the entries.
        drawn = np.interp(table.places, draws, levels)
        scores = ndtri(np.interp(FILLED_LEVELS, drawn, ndtr(table.scores)))
        scores, places = np.append(table.scores, scores), np.append(table.places, places)
        return QuantileTable(np.sort(scores), np.sort(places))


def _tie_breaks(train: Examples, predict: Callable[[Index], Density]) -> Floats:
    """Where most rows have one value, their predictions order them, which steadies a sample."""
    points, n = train.points[:, 0], len(train)
    middle = np.argsort(points)[n // 2]
    if not SAMPLE_LIMITS[0] < n <= MAX_ORDERED or np.mean(points == points[middle]) < 0.5:
        return np.random.default_rng(0).random(n)
    cell = np.stack([train.lower[middle], train.upper[middle]])
    cdf, sf = predict(np.arange(n)).marginal(0).single_precision().tails(cell)
    return sf[1] - cdf[0]


def _stratified_sample(values: Floats, ties: Floats, weights: Floats) -> tuple[Index, Floats]:
    """Rows in order of their value, with every one near the ends, and how many each stands for."""
    n, rng = len(values), np.random.default_rng(0)
    size = int(np.clip(SAMPLE_SHARE * n, *SAMPLE_LIMITS))
    order = np.lexsort((ties, values))
    edges = np.rint(n * np.sin(np.linspace(0, np.pi / 2, size + 1)) ** 2).astype(np.intp)
    # No stratum reaches across the end of a long run of one value, so a mass keeps its share.
    runs = np.flatnonzero(np.diff(values[order], prepend=-np.inf, append=np.inf))
    long = np.flatnonzero(np.diff(runs) > n / size)
    edges = np.arange(n + 1) if n <= size else np.unique([*edges, *runs[long], *runs[long + 1]])
    running = np.concatenate([[0.0], np.cumsum(weights[order])])
    chosen = np.searchsorted(running, rng.uniform(running[edges[:-1]], running[edges[1:]])) - 1
    counts = np.diff(running[edges]) * weights.sum() / (weights @ weights)  # Kish's effective rows
    return order[chosen.clip(edges[:-1], edges[1:] - 1)], counts.clip(min=SMALLEST)
