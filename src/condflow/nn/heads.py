"""What a head supplies: it turns a network's raw outputs into a density."""

from abc import ABC, abstractmethod

import numpy as np

from condflow.distribution.density import Density
from condflow.flows.base import Slots
from condflow.numerics.arrays import Array, Floats, namespace, normal_log_mass, normal_logpdf

NARROW = 1e-3  # in normal scores: float32 cannot difference the CDF across a shorter interval
OPEN_END = 10  # normal scores beyond the other end, which is as good as infinity


class Head(ABC):
    """For M networks and n rows, `raw` is (n_raw, M, n), `shared` (n_shared, M, 1) and y (d, n).

    A head is hashable and holds no data, so that one compiled program serves many tables.
    """

    @property
    @abstractmethod
    def n_targets(self) -> int: ...

    @property
    @abstractmethod
    def n_raw(self) -> int: ...

    @property
    def n_shared(self) -> int:
        return 0

    @property
    @abstractmethod
    def slots(self) -> Slots: ...

    @property
    def n_frozen(self) -> int:
        """How many of the shared parameters, from the first, are not trained."""
        return 0

    def initial_shared(self, y: Floats, rng: np.random.Generator) -> Floats:
        """From the training targets, of shape (n, d)."""
        return np.zeros(0)

    def penalty(self, raw: Array, shared: Array) -> Array:
        """Added to each row's loss in training."""
        return 0.0

    @abstractmethod
    def log_likelihood(
        self, raw: Array, shared: Array, y: Array, upper: Array | None, log_temperature: Array = 0.0
    ) -> Array:
        """Shape (M, n): the log density at y or, where `upper` differs, log P(y < Y < upper).

        `log_temperature`, (M, 1) or (d, M, 1), is the log of a factor on the base's spread.
        """

    @abstractmethod
    def squared_scores(self, raw: Floats, shared: Floats, y: Array) -> Floats:
        """Shape (d, M, n): each target's squared distance in the base, which should average 1."""

    @abstractmethod
    def centre_and_spread(self, raw: Floats, shared: Floats) -> tuple[Floats, Floats]:
        """About each network's mean and standard deviation, of shape (d, M, n)."""

    @abstractmethod
    def density(
        self, raw: Floats, shared: Floats, log_temperature: Floats, weights: Floats
    ) -> Density:
        """The weighted average of the M networks' densities. `raw` may be in single precision."""


def by_target(log_temperature: Array, d: int) -> Floats:
    return np.zeros((d, 1, 1)) + log_temperature


def finite_ends(y: Array, upper: Array) -> Array:
    """Both ends of one target's intervals, shape (2, 1, n), with zero in place of infinity."""
    xp = namespace(y)
    ends = xp.stack([y, upper])
    return xp.where(xp.isinf(ends), 0.0, ends)


def point_or_interval(y: Array, upper: Array, scores: Array, log_slopes: Array) -> Array:
    """The log likelihood of points and intervals, from the normal scores of their `finite_ends`."""
    xp = namespace(scores)
    density = (normal_logpdf(scores) + log_slopes).mean(axis=0)
    open_below, open_above = xp.isinf(y[0]), xp.isinf(upper[0])
    low = xp.where(open_below, xp.minimum(scores[1], 0.0) - OPEN_END, scores[0])
    high = xp.where(open_above, xp.maximum(scores[0], 0.0) + OPEN_END, scores[1])
    narrow = high - low < NARROW * (1 + xp.abs(low))
    mass = normal_log_mass(low, xp.where(narrow, low + 1 + xp.abs(low), high))
    width = xp.where((upper[0] > y[0]) & ~open_below & ~open_above, upper[0] - y[0], 1.0)
    return xp.where(narrow, density + xp.log(width), mass)
