"""How heavy a tail is, from all rows together: peaks over a threshold (Coles 2001, chapter 4)."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from condflow.numerics.arrays import Floats

MIN_EXCEEDANCES, MIN_TO_COMPARE = 8, 20  # for a fit, and for one that may overrule a lower one
THRESHOLD_RATIO = 2.5  # of the exceedances of one threshold to those of the next
REJECTION = 3.0  # nats: the 95% point of the likelihood ratio with two parameters
PRIOR_SHAPE, PRIOR_DEVIATION = 0.1, 0.25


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

    def log_likelihood(self, x: Floats, exact: np.ndarray, counts: Floats) -> float:
        log_hazard = -np.log(self.scale + self.shape * (x - self.start))
        return float(counts @ (exact * log_hazard - self.cumulative_hazard(x)))


def fit_tail(
    x: Floats, exact: np.ndarray, counts: Floats, max_shape: float = 1.0
) -> ParetoTail | None:
    """The tail of the positive x, from the lowest threshold that no higher one contradicts.

    Where `exact` is false, a value is only known to lie above x. `counts` weighs the rows. The
    shape is never negative: data cannot prove that a tail ends.
    """
    order = np.argsort(-x)
    x, exact, counts = x[order], exact[order], counts[order]
    events = np.cumsum(counts * exact)
    # The Kaplan-Meier estimate of the share above each value.
    shares = np.cumprod((1 - counts * exact / np.cumsum(counts))[::-1])[::-1]

    tails: list[ParetoTail] = []
    samples, size = [], int(np.count_nonzero(x > 0))
    while size and events[size - 1] >= (MIN_TO_COMPARE if tails else MIN_EXCEEDANCES):
        start = x[size] if tails else 0.0
        samples.append((x[:size], exact[:size], counts[:size]))
        tails.append(
            _fit_pareto(start, shares[size] if size < len(x) else 1.0, max_shape, *samples[-1])
        )
        size = min(int(np.searchsorted(events, events[size - 1] / THRESHOLD_RATIO)), size - 1)
    for index, tail in enumerate(tails):
        if all(
            higher.log_likelihood(*sample) - tail.above(higher.start).log_likelihood(*sample)
            < REJECTION
            for higher, sample in zip(tails[index + 1 :], samples[index + 1 :], strict=True)
        ):
            return tail
    return None


def _fit_pareto(
    start: float, share: float, max_shape: float, x: Floats, exact: np.ndarray, counts: Floats
) -> ParetoTail:
    """By maximum likelihood, with a prior on the shape that matters only for a few dozen rows."""
    typical = np.median(x - start) or 1.0

    def tail(free: Floats) -> ParetoTail:
        return ParetoTail(start, share, typical * np.exp(free[0]), free[1])

    def loss(free: Floats) -> float:
        prior = ((free[1] - PRIOR_SHAPE) / PRIOR_DEVIATION) ** 2 / 2
        return (prior - tail(free).log_likelihood(x, exact, counts)) / counts.sum()

    return tail(minimize(loss, [0.0, PRIOR_SHAPE], bounds=[(-30, 30), (1e-6, max_shape)]).x)
