"""Heads that also read a context of each row, which the network never sees.

In training, the context follows the target in `y`. It starts with the ramps of the monotone
columns. The network gives each ramp a positive factor, so their sum moves one way with its column.
"""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from condflow.densities.negative_binomial import NegativeBinomialMixture, log_pmf
from condflow.densities.row_affine import RowAffine
from condflow.distribution.density import Density
from condflow.flows.base import Slots
from condflow.nn.heads import Head
from condflow.numerics.arrays import Array, Floats, logsumexp, namespace, positive
from condflow.numerics.primitives import split
from condflow.persistence.registry import stored

MAX_LOG_FACTOR = 8.0
PILOT_WEIGHT = 0.3  # of the pilot's word on values that no row could show, against a row's own
APART = np.array([-0.4, 0.0, 0.4])  # the components' starting log rates, in spreads
MAX_LOG_MEAN, LOG_SIZES = 36.0, (-7.0, 16.0)


@dataclass(frozen=True)
class OffsetHead(Head):
    """Its last outputs are the log factors of each ramp, and then of each column's ramps."""

    sizes: tuple[int, ...]  # the number of ramps of each monotone column

    @property
    def n_targets(self) -> int:
        return 1

    @property
    def n_factors(self) -> int:
        return sum(self.sizes) + len(self.sizes)

    def _own_and_shift(self, raw: Array, context: Array) -> tuple[Array, Array, Array]:
        """The other outputs, the monotone shift (M, n), and the rest of the context."""
        count = sum(self.sizes)
        if not count:
            return raw, 0 * raw[0], context
        own, by_ramp, by_column = split(raw, [len(raw) - self.n_factors, count, len(self.sizes)])
        owners = np.repeat(np.arange(len(self.sizes)), self.sizes)
        factors = positive(by_ramp + by_column[owners], MAX_LOG_FACTOR)
        return own, (factors * context[:count, None]).sum(axis=0), context[count:]

    @abstractmethod
    def density_given(
        self, raw: Floats, shared: Floats, log_temperature: Floats, weights: Floats, context: Floats
    ) -> Density:
        """`density`, for rows with this context (K, n)."""


@stored("ShiftedHead")
@dataclass(frozen=True)
class ShiftedHead(OffsetHead):
    """Any head, moved along the latent axis by the monotone shift, and perhaps truncated.

    If `truncated`, the context ends in three intervals and a chance: the row's limits, the limits
    of all rows together, and a value beyond those, with the pilot's chance of lying there.
    """

    inner: Head
    truncated: bool

    def _own(self, raw: Array) -> Array:
        return raw[: self.inner.n_raw]

    def log_likelihood(
        self, raw: Array, shared: Array, y: Array, upper: Array | None, log_temperature: Array = 0.0
    ) -> Array:
        """For one network at a time, as in training and validation."""
        xp = namespace(raw)
        own, shift, context = self._own_and_shift(raw, y[1:])
        if not self.truncated:
            upper = None if upper is None else upper - shift
            return self.inner.log_likelihood(own, shared, y[:1] - shift, upper, log_temperature)
        # Side by side, the four intervals take one pass through the head.
        starts, ends = (
            (xp.stack([first[0], *context[side:6:2]]) - shift).reshape(1, -1)
            for side, first in enumerate((y, y if upper is None else upper))
        )
        each = self.inner.log_likelihood(xp.tile(own, 4), shared, starts, ends, log_temperature)
        observed, visible, seen, unseen = xp.split(each, 4, axis=-1)
        return observed - visible + PILOT_WEIGHT * (context[6] * unseen + (1 - context[6]) * seen)

    def density_given(
        self, raw: Floats, shared: Floats, log_temperature: Floats, weights: Floats, context: Floats
    ) -> Density:
        density = self.density(raw, shared, log_temperature, weights)
        if not self.sizes:
            return density
        shifts = self._own_and_shift(raw.astype(float), context)[1]
        shift = (weights[:, None] * shifts).sum(axis=0)
        return RowAffine(density.marginal(0), shift, np.ones_like(shift))

    def density(
        self, raw: Floats, shared: Floats, log_temperature: Floats, weights: Floats
    ) -> Density:
        return self.inner.density(self._own(raw), shared, log_temperature, weights)

    def penalty(self, raw: Array, shared: Array) -> Array:
        return self.inner.penalty(self._own(raw), shared)

    def squared_scores(self, raw: Floats, shared: Floats, y: Array) -> Floats:
        return self.inner.squared_scores(self._own(raw), shared, y)

    def centre_and_spread(self, raw: Floats, shared: Floats) -> tuple[Floats, Floats]:
        return self.inner.centre_and_spread(self._own(raw), shared)

    def initial_shared(self, y: Floats, rng: np.random.Generator) -> Floats:
        return self.inner.initial_shared(y, rng)

    @property
    def n_raw(self) -> int:
        return self.inner.n_raw + self.n_factors

    @property
    def n_shared(self) -> int:
        return self.inner.n_shared

    @property
    def n_frozen(self) -> int:
        return self.inner.n_frozen

    @property
    def slots(self) -> Slots:
        return self.inner.slots


@stored("CountHead")
@dataclass(frozen=True)
class CountHead(OffsetHead):
    """A mixed Poisson count, whose log mean is the first output plus the shift plus an offset.

    The rate varies between like rows as a mixture of gammas, which makes the count a mixture of
    negative binomials. If `binary`, only whether it is zero is known, and it is plainly Poisson.
    After the ramps, the context holds the offset and a log factor on the rate's spread.
    """

    binary: bool

    @property
    def n_raw(self) -> int:
        return 2 + 3 * len(APART) + self.n_factors

    @property
    def slots(self) -> Slots:
        return Slots(np.array([[0]]), np.array([[1]]))

    def _components(
        self, raw: Array, context: Array, log_temperature: Array
    ) -> tuple[Array, Array, Array]:
        """Log weights, log means and log sizes, which broadcast to (K, M, n)."""
        xp, k = namespace(raw), len(APART)
        own, shift, (offset, log_dispersion) = self._own_and_shift(raw, context)
        log_rate, log_spread, logits, apart, log_widths = split(own, [1, 1, k, k, k])
        log_mean = xp.minimum(log_rate + shift + offset, MAX_LOG_MEAN)
        if self.binary:
            zeros = 0 * (log_mean + log_temperature)
            return zeros, log_mean + zeros, zeros + LOG_SIZES[1]
        log_spread = log_spread + log_dispersion + log_temperature
        log_weights = logits - logsumexp(logits)
        spread = xp.exp(xp.minimum(log_spread, 1.0))
        relative = (apart + APART[:, None, None].astype(apart.dtype)) * spread
        relative = relative - logsumexp(log_weights + relative)  # so that they average 1
        return log_weights, log_mean + relative, xp.clip(-2 * (log_spread + log_widths), *LOG_SIZES)

    def log_likelihood(
        self, raw: Array, shared: Array, y: Array, upper: Array | None, log_temperature: Array = 0.0
    ) -> Array:
        xp = namespace(raw)
        log_weights, log_means, log_sizes = self._components(raw, y[1:], log_temperature)
        means = xp.exp(xp.clip(log_means, -MAX_LOG_MEAN, MAX_LOG_MEAN))
        if self.binary:
            return xp.where(y[0] > 0, xp.log(-xp.expm1(-means)), -means)[0]
        return logsumexp(log_weights + log_pmf(y[0], means, xp.exp(log_sizes)))

    def density_given(
        self, raw: Floats, shared: Floats, log_temperature: Floats, weights: Floats, context: Floats
    ) -> Density:
        parts = np.broadcast_arrays(*self._components(raw.astype(float), context, log_temperature))
        shares, means, sizes = np.exp(parts).swapaxes(1, 2)
        return NegativeBinomialMixture(weights, shares, means, sizes)

    def density(
        self, raw: Floats, shared: Floats, log_temperature: Floats, weights: Floats
    ) -> Density:
        context = np.zeros((sum(self.sizes) + 2, 1))
        return self.density_given(raw, shared, log_temperature, weights, context)

    def centre_and_spread(self, raw: Floats, shared: Floats) -> tuple[Floats, Floats]:
        """Of the residuals that the base learners predict, which are on the scale of log rates."""
        return raw[:1], positive(raw[1:2], MAX_LOG_FACTOR)

    def squared_scores(self, raw: Floats, shared: Floats, y: Array) -> Floats:
        centre, spread = self.centre_and_spread(raw, shared)
        return ((y[:, None] - centre) / spread) ** 2
