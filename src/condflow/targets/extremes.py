"""How heavy a tail is, from all rows together: peaks over a threshold (Coles 2001, chapter 4)."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from condflow.numerics.arrays import Floats

MIN_EXCEEDANCES, MIN_TO_COMPARE = 8, 20  # for a fit, and for one that may overrule a lower one
THRESHOLD_RATIO = 2.5  # of the exceedances of one threshold to those of the next
REJECTION = 3.0  # nats: the 95% point of the likelihood ratio with two parameters
PRIOR_SHAPE, PRIOR_DEVIATION = 0.1, 0.25
MIN_SHAPE = 1e-6
PLENTY = 300  # exceedances
MIN_FOR_HILL, HILL_AGREEMENT = 50, 1.0  # exceedances, and the nats that Akaike allows a parameter


class Exceedances(NamedTuple):
    """The rows above a threshold, and their share of all."""

    start: float
    share: float
    x: Floats
    exact: np.ndarray
    counts: Floats

    @property
    def events(self) -> float:
        return float(self.counts @ self.exact)


class ParetoTail(NamedTuple):
    """A generalised Pareto tail: P(X > x) = share (1 + shape (x - start) / scale)^(-1 / shape)."""

    start: float
    share: float
    scale: float
    shape: float

    def cumulative_hazard(self, x: Floats) -> Floats:
        """Counted from `start`."""
        return np.log1p(self.shape * np.maximum(x - self.start, 0.0) / self.scale) / self.shape

    def above(self, start: float) -> "ParetoTail":
        """The same tail, from a higher threshold."""
        return self._replace(start=start, scale=self.scale + self.shape * (start - self.start))

    def log_likelihood(self, sample: Exceedances) -> float:
        log_hazard = -np.log(self.scale + self.shape * (sample.x - self.start))
        return float(sample.counts @ (sample.exact * log_hazard - self.cumulative_hazard(sample.x)))


def fit_tail(
    x: Floats, exact: np.ndarray, counts: Floats, max_shape: float = 1.0
) -> ParetoTail | None:
    """The tail of the positive x, which are counted from the middle of their distribution.

    Where `exact` is false, a value is only known to lie above x. `counts` weighs the rows. The
    shape is never negative: data cannot prove that a tail ends.
    """
    if not (samples := _over_rising_thresholds(x, exact, counts)):
        return None
    tails = [fit_pareto(sample, max_shape) for sample in samples]

    def loss(tail: ParetoTail, index: int) -> float:
        """In nats, beside the best fit above a threshold."""
        sample = samples[index]
        return tails[index].log_likelihood(sample) - tail.above(sample.start).log_likelihood(sample)

    # The lowest threshold that no higher one contradicts. The body still biases it, by less than
    # a test can see, so the next one is better if it has enough rows.
    n = len(tails)
    chosen = next(
        i for i in range(n) if all(loss(tails[i], j) < REJECTION for j in range(i + 1, n))
    )
    if chosen + 1 < n and samples[chosen + 1].events >= PLENTY:
        chosen += 1
    if (tail := tails[chosen]).shape <= PRIOR_SHAPE:
        return tail

    # On power laws this fit tends to be too light, and Hill's steadier one too heavy. Their
    # average is closer than either, from where the data agree with Hill's.
    for index in range(max(chosen, 1), n):
        sample = samples[index]
        if sample.events >= MIN_FOR_HILL and loss(hill := _hill(sample), index) < HILL_AGREEMENT:
            scale = (tail.above(hill.start).scale + hill.scale) / 2
            return hill._replace(scale=scale, shape=min((tail.shape + hill.shape) / 2, max_shape))
    return tail


def _over_rising_thresholds(x: Floats, exact: np.ndarray, counts: Floats) -> list[Exceedances]:
    order = np.argsort(-x)
    x, exact, counts = x[order], exact[order], counts[order]
    events = np.cumsum(counts * exact)
    # The Kaplan-Meier estimate of the share above each value.
    shares = np.append(np.cumprod((1 - counts * exact / np.cumsum(counts))[::-1])[::-1], 1.0)
    samples: list[Exceedances] = []
    size = int(np.count_nonzero(x > 0))
    while size and events[size - 1] >= (MIN_TO_COMPARE if samples else MIN_EXCEEDANCES):
        start = x[size] if samples else 0.0
        samples.append(Exceedances(start, shares[size], x[:size], exact[:size], counts[:size]))
        size = min(int(np.searchsorted(events, events[size - 1] / THRESHOLD_RATIO)), size - 1)
    return samples


def _hill(sample: Exceedances) -> ParetoTail:
    """The best pure power of x (Hill 1975)."""
    shape = max(float(sample.counts @ np.log(sample.x / sample.start)) / sample.events, MIN_SHAPE)
    return ParetoTail(sample.start, sample.share, shape * sample.start, shape)


def fit_pareto(sample: Exceedances, max_shape: float) -> ParetoTail:
    """By maximum likelihood, with a prior on the shape that matters only for a few dozen rows."""
    typical = np.median(sample.x - sample.start) or 1.0

    def tail(free: Floats) -> ParetoTail:
        return ParetoTail(sample.start, sample.share, typical * np.exp(free[0]), free[1])

    def loss(free: Floats) -> float:
        prior = np.log1p(((free[1] - PRIOR_SHAPE) / PRIOR_DEVIATION) ** 2 / 2)
        return (prior - tail(free).log_likelihood(sample)) / sample.counts.sum()

    return tail(minimize(loss, [0.0, PRIOR_SHAPE], bounds=[(-30, 30), (MIN_SHAPE, max_shape)]).x)
