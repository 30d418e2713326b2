"""The heads of the mixture density network and the kernel mixture network."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from condflow.densities.gaussian_mixture import gaussian_mixture
from condflow.distribution.density import Density
from condflow.flows.affine import MAX_LOG_SCALE
from condflow.flows.base import Slots, stagger
from condflow.nn.heads import Head, by_target, finite_ends, point_or_interval
from condflow.numerics.arrays import (
    Array,
    Floats,
    logsumexp,
    namespace,
    normal_logpdf,
    solve_unit_lower,
    strictly_lower,
)
from condflow.numerics.centers import choose_centers
from condflow.numerics.primitives import split
from condflow.persistence.registry import stored

SPREAD = 0.5  # of the components' starting means, in their standard deviations


class Components(NamedTuple):
    """Component k is standard normal in (I + lower) (y - mean) / scale."""

    log_weights: Array  # (K, M, n)
    means: Array  # (d, K, M, n or 1)
    log_scales: Array
    lower: Array | None  # (d, d, K, M, n)


@dataclass(frozen=True)
class GaussianHead(Head):
    d: int
    entropy_penalty: float
    fixed_components: ClassVar[bool] = False

    @property
    def n_targets(self) -> int:
        return self.d

    @abstractmethod
    def components(self, raw: Array, shared: Array) -> Components: ...

    def penalty(self, raw: Array, shared: Array) -> Array:
        if not self.entropy_penalty:
            return 0.0
        log_weights = self.components(raw, shared).log_weights
        return -self.entropy_penalty * (namespace(raw).exp(log_weights) * log_weights).sum(axis=0)

    def log_likelihood(
        self, raw: Array, shared: Array, y: Array, upper: Array | None, log_temperature: Array = 0.0
    ) -> Array:
        if upper is None:
            return logsumexp(self._by_component(raw, shared, y, log_temperature)[0])
        log_weights, means, log_scales, _ = self.components(raw, shared)
        log_scales = log_scales + log_temperature
        z = (finite_ends(y, upper)[:, None] - means) * namespace(raw).exp(-log_scales)
        return logsumexp(log_weights + point_or_interval(y, upper, z, -log_scales))

    def _by_component(
        self, raw: Array, shared: Array, y: Array, log_temperature: Array
    ) -> tuple[Array, Array]:
        """Each component's weighted log density (K, M, n), and its normal scores (d, K, M, n)."""
        log_weights, means, log_scales, lower = self.components(raw, shared)
        z = (y[:, None, None] - means) * namespace(raw).exp(-log_scales)
        if lower is not None:
            z = z + (lower * z).sum(axis=1)
        cooled = by_target(log_temperature, self.d)[:, None].astype(z.dtype)
        z = z * np.exp(-cooled)
        return log_weights + (normal_logpdf(z) - log_scales - cooled).sum(axis=0), z

    def squared_scores(self, raw: Floats, shared: Floats, y: Floats) -> Floats:
        log_densities, z = self._by_component(raw, shared, y, 0.0)
        return (np.exp(log_densities - logsumexp(log_densities)) * z * z).sum(axis=1)

    def centre_and_spread(self, raw: Floats, shared: Floats) -> tuple[Floats, Floats]:
        log_weights, means, log_scales, _ = self.components(raw, shared)
        centre = (np.exp(log_weights) * means).sum(axis=1)
        squares = (means - centre[:, None]) ** 2 + np.exp(2 * log_scales)
        return centre, np.sqrt((np.exp(log_weights) * squares).sum(axis=1))

    def density(
        self, raw: Floats, shared: Floats, log_temperature: Floats, weights: Floats
    ) -> Density:
        def by_member(part: Floats) -> Floats:
            """From (..., K, M, n) to (M K, n, ...)."""
            moved = np.moveaxis(part, (-2, -3, -1), (0, 1, 2))
            return moved.reshape(-1, *moved.shape[2:])

        log_weights, means, log_scales, lower = self.components(raw.astype(float), shared)
        scales = np.exp(log_scales)
        if lower is not None:
            identity = np.eye(self.d)[..., None, None, None]
            scales = scales[:, None] * solve_unit_lower(lower[:, :, None], identity)
        scales = scales * np.exp(by_target(log_temperature, self.d))[:, None]
        parts = map(by_member, (log_weights, means, scales))
        return gaussian_mixture(*parts, member_weights=weights, shared=self.fixed_components)


@stored("MixtureHead")
@dataclass(frozen=True)
class MixtureHead(GaussianHead):
    """The network gives each component's weight, mean, scales and correlations."""

    n_components: int

    @property
    def n_raw(self) -> int:
        return self.n_components * (1 + 2 * self.d + self.d * (self.d - 1) // 2)

    @property
    def slots(self) -> Slots:
        index = np.arange(self.n_raw).reshape(-1, self.n_components).T
        return Slots(index[:, 1 : 1 + self.d], index[:, 1 + self.d : 1 + 2 * self.d])

    def components(self, raw: Array, shared: Array) -> Components:
        xp, d = namespace(raw), self.d
        raw = raw.reshape(len(raw) // self.n_components, self.n_components, *raw.shape[1:])
        logits, means, log_scales, lower = split(raw, [1, d, d, d * (d - 1) // 2])
        log_scales = xp.clip(log_scales, -MAX_LOG_SCALE, MAX_LOG_SCALE)
        # Equal components would get equal gradients for ever.
        apart = np.stack([stagger(k, d, logits[0]) for k in range(self.n_components)], axis=1)
        return Components(
            logits[0] - logsumexp(logits[0]),
            means + SPREAD * apart * xp.exp(log_scales),
            log_scales,
            strictly_lower(lower, d) if d > 1 else None,
        )


@stored("KernelHead")
@dataclass(frozen=True)
class KernelHead(GaussianHead):
    """The network gives only weights, over fixed centres times a few trained widths."""

    n_centers: int
    n_widths: int
    center_method: str
    keep_extremes: bool
    fixed_components = True

    @property
    def n_raw(self) -> int:
        return self.n_centers * self.n_widths

    @property
    def n_shared(self) -> int:
        return self.d * (self.n_centers + self.n_widths)

    @property
    def n_frozen(self) -> int:
        return self.d * self.n_centers

    @property
    def slots(self) -> Slots:
        return Slots.none(self.d)

    def initial_shared(self, y: Floats, rng: np.random.Generator) -> Floats:
        chosen = choose_centers(
            y, np.ones(len(y)), self.n_centers, self.center_method, self.keep_extremes, rng
        )
        centers = np.resize(chosen, (self.n_centers, self.d))  # repeats some, if there are too few
        spacing = 2 * self.n_centers ** (-1 / self.d)
        widths = np.geomspace(min(spacing, 0.5), 1.0, self.n_widths + 1)[:-1]
        return np.concatenate([centers.T.ravel(), np.tile(np.log(widths), self.d)])

    def components(self, raw: Array, shared: Array) -> Components:
        xp = namespace(raw)
        centers, log_widths = (
            part.reshape(self.d, -1, *shared.shape[1:])
            for part in split(shared, [self.n_frozen, self.d * self.n_widths])
        )
        return Components(
            raw - logsumexp(raw),
            xp.tile(centers, (1, self.n_widths, 1, 1)),
            xp.repeat(xp.maximum(log_widths, -MAX_LOG_SCALE), self.n_centers, axis=1),
            None,
        )
