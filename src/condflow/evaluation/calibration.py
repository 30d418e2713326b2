"""Whether events, such as "inside the 90% interval", happen as often as a model predicts."""

from typing import NamedTuple

import numpy as np
from scipy.special import betainc, ndtri, stdtr

from condflow.evaluation.estimates import estimate
from condflow.numerics.arrays import Floats, Index

LEVEL = 0.9  # of the central intervals that are judged
SIGNIFICANCE = 0.01
MINOR_GAP = 0.01


class Tally(NamedTuple):
    """The observed and the expected frequency of an event."""

    observed: float
    expected: float
    p_value: float  # of a gap this large, in either direction

    def is_off(self, margin: float, n_tests: int = 1) -> bool:
        """Whether the gap exceeds `margin`, and is significant after a Bonferroni correction."""
        return self.p_value * n_tests < SIGNIFICANCE and abs(self.observed - self.expected) > margin

    def margin(self, absolute: float, relative: float) -> float:
        """For a point mass: `absolute`, or less for a rare event, as a share of its probability.

        What is rare is usually the outcome off the mass, such as a claim. A mass that is itself
        rare matters less: a gap of under `MINOR_GAP` counts only if it is twofold.
        """
        margin = min(absolute, relative * min(self.expected, 1 - self.expected))
        floor = min(MINOR_GAP, self.expected, self.observed) if self.expected < 0.5 else 0.0
        return max(margin, floor)


class Event(NamedTuple):
    """For each row, whether something happened, and the probability that the model gave it."""

    happened: Floats
    probability: Floats

    def tally(self, weights: Floats, groups: Index | None) -> Tally:
        """A binomial test on the effective sample size, which weights and groups both reduce."""
        observed, expected = (float(np.clip(estimate(v, weights).mean, 0, 1)) for v in self)
        n = weights.sum() ** 2 / (weights @ weights)
        n /= design_effect(self.happened - self.probability, weights, groups)
        hits, share = (observed, expected) if observed > expected else (1 - observed, 1 - expected)
        tail = betainc(hits * n, (1 - hits) * n + 1, share) if hits else 1.0
        return Tally(observed, expected, two_sided(tail, groups))


def design_effect(residuals: Floats, weights: Floats, groups: Index | None) -> float:
    """The factor by which dependence within groups inflates the variance of a mean: at least 1."""
    if groups is None:
        return 1.0
    alone, grouped = estimate(residuals, weights).se, estimate(residuals, weights, groups).se
    return (grouped / alone) ** 2 if grouped > alone > 0 else 1.0


def two_sided(tail: float, groups: Index | None) -> float:
    """The p-value for one tail's probability. Few groups give a noisy variance, as in a t-test."""
    if groups is not None:
        freedom = len(np.unique(groups)) - 1
        tail = stdtr(freedom, ndtri(max(tail, 1e-300))) if freedom else 1.0
    return float(min(2 * tail, 1.0))
