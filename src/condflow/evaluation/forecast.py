"""One target's outcomes beside the model's summaries of each row."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from condflow.distribution.distribution import Distribution
from condflow.evaluation.calibration import LEVEL, Event
from condflow.evaluation.scores import inside
from condflow.numerics.arrays import Floats

TAIL = 0.01
RARE_MASS = 0.002  # a mass that is predicted and observed less often is not checked
# Bin edges on either side of the median, as shares of the probability that is not on the median.
BIN_TAILS = np.array([[0.5], [0.25], [0.08], [0.02]])


@dataclass(frozen=True)
class Forecast:
    """Every array has the rows on its last axis.

    `binned` is the outcome's distance from the median, rounded to one of `bin_values` and so
    winsorised. The model gives those values exactly the probabilities `bin_probabilities`.
    """

    name: str
    y: Floats
    mean: Floats
    median: Floats
    lower: Floats
    upper: Floats
    covered: Event  # a mass on an end lifts the probability above the interval's level
    above_median: Event
    low_tail: Event
    high_tail: Event
    masses: dict[float, Event]
    binned: Floats
    bin_values: Floats
    bin_probabilities: Floats

    @cached_property
    def binned_mean(self) -> Floats:
        return (self.bin_probabilities * self.bin_values).sum(axis=0)

    @cached_property
    def binned_variance(self) -> Floats:
        return (self.bin_probabilities * (self.bin_values - self.binned_mean) ** 2).sum(axis=0)

    @cached_property
    def digits(self) -> int:
        """Enough significant digits to tell the target's values apart."""
        spread = np.std(self.y) or np.inf
        return int(np.clip(3.5 + np.log10(max(np.median(np.abs(self.y)) / spread, 1)), 3, 15))


def forecasts_of(dist: Distribution, y: Floats, kinds: Any = None) -> list[Forecast]:
    """One for each target. `y` has shape (n,) or (n, d), and `kinds` is a model's `target_`."""
    y = y.reshape(len(y), -1)
    kinds = np.broadcast_to(np.array(kinds, dtype=object), dist.n_targets)
    parts = [
        [_forecast(part.marginal(j), y[rows, j], kind) for j, kind in enumerate(kinds)]
        for rows, part in dist._parts()
    ]
    return [_join(own) for own in zip(*parts, strict=True)]


def _above(dist: Distribution, y: Floats, limit: Floats) -> Event:
    return Event(1 - inside(y, np.array(-np.inf), limit), dist.sf(limit))


def _below(dist: Distribution, y: Floats, limit: Floats) -> Event:
    probability = (dist.cdf(limit) - dist.pmf(limit)).clip(min=0)
    return Event(1 - inside(y, limit, np.array(np.inf)), probability)


def _forecast(dist: Distribution, y: Floats, kind: Any) -> Forecast:
    density, median, (lower, upper) = dist._chunks.first, dist.median(), dist.interval(LEVEL)
    atoms = density.atoms
    if density.step:  # every value has a mass: check zero, and those that the kind singles out
        special = [0.0, kind.lower, kind.upper, *(kind.masses or ())] if kind else [0.0]
        atoms = tuple(sorted({value for value in special if value is not None}))
    return Forecast(
        dist.names[0],
        y,
        dist.mean(),
        median,
        lower,
        upper,
        Event(*(1 - np.add(_below(dist, y, lower), _above(dist, y, upper)))),
        _above(dist, y, median),
        _below(dist, y, dist.ppf(TAIL)),
        _above(dist, y, dist.isf(TAIL)),
        {float(value): Event((y == value).astype(float), dist.pmf(value)) for value in atoms},
        *_bins(dist, y, median, density.step),
    )


def _bins(
    dist: Distribution, y: Floats, median: Floats, step: float
) -> tuple[Floats, Floats, Floats]:
    """The binned outcomes, and the values and probabilities of the bins."""
    # With 99% zeros, the edges must divide the 1% of claims.
    tails = BIN_TAILS * (1 - dist.pmf(median)).clip(1e-9, 1)
    binned, values, probabilities = np.zeros(len(y)), [], []
    for sign, quantile, beyond in ((-1, dist.ppf, _below), (1, dist.isf, _above)):
        edges = sign * np.maximum.accumulate(sign * np.vstack([median, quantile(tails)]))
        distances = np.abs(edges - median)
        passed, probability = beyond(dist, y, edges)
        middles = (distances + np.vstack([distances[1:], distances[-1:]]) + step) / 2
        binned += sign * (passed * np.diff(middles, axis=0, prepend=0)).sum(axis=0)
        values.append(sign * middles)
        probabilities.append((-np.diff(probability, axis=0, append=0)).clip(min=0))
    on_median = (1 - np.sum(probabilities, axis=(0, 1))).clip(min=0)
    return binned, np.vstack([*values, 0 * median]), np.vstack([*probabilities, on_median])


def _join(parts: tuple[Forecast, ...]) -> Forecast:
    """The forecasts of consecutive rows as one, without the rare masses."""

    def join(values: list[Any]) -> Any:
        if isinstance(values[0], dict):
            events = {key: join([each[key] for each in values]) for key in values[0]}
            return {k: e for k, e in events.items() if np.mean(e, axis=1).max() >= RARE_MASS}
        joined = np.concatenate(values, axis=-1)
        return Event(*joined) if isinstance(values[0], Event) else joined

    arrays = (join([getattr(part, f.name) for part in parts]) for f in fields(Forecast)[1:])
    return Forecast(parts[0].name, *arrays)
