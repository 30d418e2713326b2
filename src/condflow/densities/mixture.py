"""Gaussian mixtures: the mixture heads, the kernel estimators and several simulators."""

import math
from typing import Self, cast

import numpy as np
from scipy.special import erf, ndtr, ndtri

from condflow.densities.base import Density, Joint, Rows, log_average
from condflow.densities.blend import Blend, choose
from condflow.numerics.arrays import LOG_SQRT_2PI, Floats, normal_logpdf
from condflow.numerics.parallel import cached

MAX_PAIRED = 96  # with more components, quadrature is cheaper than a sum over their pairs


def gaussian_mixture(
    log_weights: Floats, means: Floats, scales: Floats, *, member_weights: Floats | None = None
) -> Density:
    """K Gaussians for each of n rows, with `log_weights` (K, n).

    `means` is (K, n) for one target, or else (K, n, d). `scales` holds standard deviations of the
    same shape, or Cholesky factors (K, n, d, d). In both, n may be 1. With `member_weights` (M,),
    the components are M equal blocks, each with its own normalised weights.
    """
    if member_weights is None:
        member_weights = np.ones(1)
    else:
        size = len(log_weights) // len(member_weights)
        with np.errstate(divide="ignore"):
            log_weights = log_weights + np.log(member_weights).repeat(size)[:, None]
    if means.ndim == 3 and means.shape[-1] == 1:
        means, scales = means[..., 0], scales.reshape(scales.shape[:2])
    kind = Mixture if means.ndim == 2 else JointMixture
    scales = np.broadcast_to(np.asarray(scales, float), (len(log_weights), *scales.shape[1:]))
    return kind(log_weights, means, scales, member_weights)


class _Components(Density):
    def __init__(
        self, log_weights: Floats, means: Floats, scales: Floats, member_weights: Floats
    ) -> None:
        self.log_weights, self.means, self.scales = log_weights, means, scales
        self.member_weights = member_weights
        self.n_targets = math.prod(means.shape[2:])

    def __len__(self) -> int:
        return self.log_weights.shape[1]

    def take(self, rows: Rows) -> Self:
        means, scales = (p if p.shape[1] == 1 else p[:, rows] for p in (self.means, self.scales))
        return type(self)(self.log_weights[:, rows], means, scales, self.member_weights)

    def members(self) -> tuple[Floats, Self]:
        used = self.member_weights > 0
        weights = self.member_weights[used]

        def regroup(part: Floats) -> Floats:
            whole = np.broadcast_to(part, self.log_weights.shape + part.shape[2:])
            blocks = whole.reshape(len(used), -1, *whole.shape[1:])[used].swapaxes(0, 1)
            return blocks.reshape(len(blocks), -1, *part.shape[2:])

        log_weights = regroup(self.log_weights) - np.log(weights).repeat(len(self))
        own = type(self)(log_weights, regroup(self.means), regroup(self.scales), np.ones(1))
        return weights, own

    def _chosen(self, uniforms: Floats) -> tuple[Floats, Floats]:
        """The mean and the scale of the component that each draw picks."""
        chosen, rows = choose(np.exp(self.log_weights), uniforms[..., -1]), np.arange(len(self))
        means, scales = (part[chosen, rows % part.shape[1]] for part in (self.means, self.scales))
        return means, scales


def _mean_distance(offset: Floats, scale: Floats) -> Floats:
    """E|offset + scale Z|."""
    z = offset / scale
    return offset * erf(z / math.sqrt(2)) + 2 * scale * np.exp(normal_logpdf(z))


class Mixture(_Components, Blend):
    def _scores(self, y: Floats) -> tuple[Floats, Floats]:
        z = (y[:, None] - self.means).astype(self.scales.dtype, copy=False) / self.scales
        return np.broadcast_to(z, (len(y), *self.log_weights.shape)), -np.log(self.scales)

    def _quantiles(self, z: Floats) -> Floats:
        own = self.means + self.scales * z[:, None]
        return np.broadcast_to(own, (len(z), *self.log_weights.shape))

    def rounded(self) -> Self:
        scales = self.scales.astype(np.float32)
        return type(self)(self.log_weights, self.means, cast(Floats, scales), self.member_weights)

    def draw(self, uniforms: Floats) -> Floats:
        means, scales = self._chosen(uniforms)
        return means + scales * ndtri(uniforms[..., 0])

    def lacks_moment(self, order: float) -> np.ndarray:
        return np.zeros((2, len(self)), dtype=bool)

    def mean(self) -> Floats:
        # From the first mean, so that rounding in the weights is not multiplied by an offset.
        return self.means[0] + (self.weights * (self.means - self.means[0])).sum(axis=0)

    def central_moment(self, order: int) -> Floats:
        offset, variance = self.means - self.mean(), self.scales**2
        before, moment = np.ones(1), offset
        for k in range(1, order):
            before, moment = moment, offset * moment + k * variance * before
        return (self.weights * moment).sum(axis=0)

    def excess(self, threshold: Floats, side: int) -> Floats:
        z = side * (self.means - threshold[:, None]) / self.scales
        return self._average(self.scales * (z * ndtr(z) + np.exp(normal_logpdf(z))))

    def crps(self, y: Floats) -> Floats:
        if self.width > MAX_PAIRED:
            return super().crps(y)
        means, scales, weights = self.means, self.scales, self.weights
        spread = np.zeros(len(self))
        for j in range(self.width):  # half the mean distance of two draws: each pair counts once
            distances = _mean_distance(means[j:] - means[j], np.hypot(scales[j:], scales[j]))
            shared = (weights[j:] * distances).sum(axis=0) - weights[j] * distances[0] / 2
            spread += weights[j] * shared
        score = self._average(_mean_distance(y[:, None] - means, scales)) - spread
        return np.where(np.isinf(y), np.inf, score)


class JointMixture(_Components, Joint):
    @property
    def width(self) -> int:
        return len(self.log_weights) * self.n_targets

    @property
    def _correlated(self) -> bool:
        return self.scales.ndim == 4

    @cached
    def _deviations(self) -> Floats:
        return np.linalg.norm(self.scales, axis=-1) if self._correlated else self.scales

    def logpdf(self, y: Floats) -> Floats:
        factors = self.scales
        diagonal = np.diagonal(factors, axis1=2, axis2=3) if self._correlated else factors
        scores: list[Floats] = []
        for j in range(self.n_targets):  # forward substitution
            offset = y[:, None, :, j] - self.means[..., j]
            if self._correlated:
                offset = offset - sum(factors[..., j, i] * z for i, z in enumerate(scores))
            scores.append(offset / diagonal[..., j])
        constant = np.log(diagonal).sum(axis=-1) + self.n_targets * LOG_SQRT_2PI
        logpdf = log_average(-0.5 * sum(z * z for z in scores) - constant, self.log_weights)
        return np.where(np.isinf(y).any(axis=-1), -np.inf, logpdf + np.zeros(len(self)))

    def draw(self, uniforms: Floats) -> Floats:
        (means, scales), z = self._chosen(uniforms), ndtri(uniforms[..., :-1])
        return means + (np.einsum("gnij,gnj->gni", scales, z) if self._correlated else scales * z)

    def marginal(self, target: int) -> Mixture:
        means, scales = self.means[..., target], self._deviations[..., target]
        return Mixture(self.log_weights, means, scales, self.member_weights)

    def cov(self) -> Floats:
        weights = np.exp(self.log_weights)
        offsets = self.means - self.means[0]
        offsets = offsets - np.einsum("kn,kni->ni", weights, offsets)
        between = np.einsum("kn,kni,knj->nij", weights, offsets, offsets)
        if self._correlated:
            return between + np.einsum("kn,knij->nij", weights, self.scales @ self.scales.mT)
        within = np.einsum("kn,kni->ni", weights, self.scales**2)
        return between + within[..., None] * np.eye(self.n_targets)
