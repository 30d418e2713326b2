"""Heads turn a network's raw outputs into a density."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from condflow.densities.flow import flow_density
from condflow.distribution.density import Density
from condflow.flows.base import Slots
from condflow.flows.chain import Chain
from condflow.numerics.arrays import Array, Floats, namespace, normal_log_mass, normal_logpdf
from condflow.persistence.registry import stored

NARROW = 1e-3  # an interval shorter than this in normal scores is beyond float32's CDF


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
        self, raw: Array, shared: Array, y: Array, upper: Array | None, widening: Array = 0.0
    ) -> Array:
        """Shape (M, n): the log density at y or, where `upper` differs, log P(y < Y < upper).

        `widening`, of shape (M, 1), is the log standard deviation of the Gaussians underneath.
        """

    @abstractmethod
    def density(self, raw: Floats, shared: Floats, widening: Floats, weights: Floats) -> Density:
        """The weighted average of the M networks' densities. `raw` may be in single precision."""


def finite_ends(y: Array, upper: Array) -> Array:
    """Both ends of one target's intervals, shape (2, 1, n), with a stand-in for infinity."""
    xp = namespace(y)
    ends = xp.stack([y, upper])
    return xp.where(xp.isinf(ends), 0.0, ends)


def point_or_interval(y: Array, upper: Array, scores: Array, log_slopes: Array) -> Array:
    """The log likelihood of points and intervals, from the normal scores of their `finite_ends`."""
    xp = namespace(scores)
    density = (normal_logpdf(scores) + log_slopes).mean(axis=0)
    open_below, open_above = xp.isinf(y[0]), xp.isinf(upper[0])
    low = xp.where(open_below, xp.minimum(scores[1], 0.0) - 10, scores[0])
    high = xp.where(open_above, xp.maximum(scores[0], 0.0) + 10, scores[1])
    narrow = high - low < NARROW * (1 + xp.abs(low))
    mass = normal_log_mass(low, xp.where(narrow, low + 1 + xp.abs(low), high))
    width = xp.where((upper[0] > y[0]) & ~open_below & ~open_above, upper[0] - y[0], 1.0)
    return xp.where(narrow, density + xp.log(width), mass)


@stored("FlowHead")
@dataclass(frozen=True)
class FlowHead(Head):
    chain: Chain

    @property
    def n_targets(self) -> int:
        return self.chain.n_targets

    @property
    def n_raw(self) -> int:
        return self.chain.n_raw

    @property
    def n_shared(self) -> int:
        return self.chain.n_shared

    @property
    def slots(self) -> Slots:
        return self.chain.slots

    def initial_shared(self, y: Floats, rng: np.random.Generator) -> Floats:
        return self.chain.initial_shared(rng)

    def log_likelihood(
        self, raw: Array, shared: Array, y: Array, upper: Array | None, widening: Array = 0.0
    ) -> Array:
        values = y[:, None, None] if upper is None else finite_ends(y, upper)[None]
        z, log_det = self.chain.forward(self.chain.constrain(raw, shared), values)
        z, log_det = z * np.exp(-widening).astype(z.dtype), log_det - len(y) * widening
        if upper is None:
            return (normal_logpdf(z).sum(axis=0) + log_det)[0]
        return point_or_interval(y, upper, z[0], log_det)

    def density(self, raw: Floats, shared: Floats, widening: Floats, weights: Floats) -> Density:
        return flow_density(self.chain, raw, shared, weights, widening if widening.any() else None)
