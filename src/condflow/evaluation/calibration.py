"""Whether events, such as "inside the 90% interval", happen as often as a model predicts."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import betainc

from condflow.distribution.distribution import Distribution
from condflow.evaluation.estimates import estimate
from condflow.evaluation.scores import inside
from condflow.numerics.arrays import Floats

LEVEL = 0.9  # of the central intervals that are judged
SIGNIFICANCE = 0.01


class Tally(NamedTuple):
    """The observed and the expected frequency of an event."""

    observed: float
    expected: float
    p_value: float  # of a gap this large, in either direction

    def is_off(self, margin: float, n_tests: int = 1) -> bool:
        """Whether the gap exceeds `margin`, and is significant after a Bonferroni correction."""
        return self.p_value * n_tests < SIGNIFICANCE and abs(self.observed - self.expected) > margin


class Event(NamedTuple):
    """For each row, whether something happened, and the probability that the model gave it."""

    happened: Floats
    probability: Floats

    def tally(self, weights: Floats, groups: NDArray[np.intp] | None) -> Tally:
        """A binomial test on the effective sample size, which weights and groups both reduce."""
        observed, expected = (float(np.clip(estimate(v, weights).mean, 0, 1)) for v in self)
        n = weights.sum() ** 2 / (weights @ weights)
        if groups is not None:
            misses = self.happened - self.probability
            alone, grouped = estimate(misses, weights).se, estimate(misses, weights, groups).se
            n = 1.0 if np.isnan(grouped) else n * (alone / grouped) ** 2 if grouped > alone else n
        hits, share = (observed, expected) if observed > expected else (1 - observed, 1 - expected)
        tail = betainc(hits * n, (1 - hits) * n + 1, share) if hits else 1.0
        return Tally(observed, expected, float(min(2 * tail, 1.0)))


@dataclass(frozen=True)
class Forecast:
    """One target: its outcomes and the model's summaries, with one entry for each row."""

    dist: Distribution
    y: Floats
    lower: Floats
    upper: Floats

    @property
    def name(self) -> str:
        return self.dist.names[0]

    @cached_property
    def mean(self) -> Floats:
        return self.dist.mean()

    @cached_property
    def median(self) -> Floats:
        return self.dist.median()

    def exactly(self, value: float) -> Event:
        return Event((self.y == value).astype(float), self.dist.pmf(value))

    def above(self, limit: Floats) -> Event:
        return Event(1 - inside(self.y, np.array(-np.inf), limit), self.dist.sf(limit))

    def below(self, limit: Floats) -> Event:
        probability = (self.dist.cdf(limit) - self.dist.pmf(limit)).clip(min=0)
        return Event(1 - inside(self.y, limit, np.array(np.inf)), probability)

    @cached_property
    def covered(self) -> Event:
        """A mass on an end of the interval lifts the probability above the interval's level."""
        return Event(*(1 - np.add(self.below(self.lower), self.above(self.upper))))

    @cached_property
    def above_median(self) -> Event:
        return self.above(self.median)


def forecasts_of(dist: Distribution, y: Floats) -> list[Forecast]:
    """One for each target. `y` has shape (n,) or (n, d)."""
    pairs = ((dist.marginal(j), column) for j, column in enumerate(y.reshape(len(y), -1).T))
    return [Forecast(marginal, column, *marginal.interval(LEVEL)) for marginal, column in pairs]
