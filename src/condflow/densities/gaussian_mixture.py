"""Gaussian mixtures: the mixture heads, the kernel estimators and several simulators."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self, cast

import numpy as np
from scipy.special import erf, ndtr, ndtri

from condflow.densities.member_mixture import MemberMixture
from condflow.distribution.density import Density, Joint, Rows
from condflow.numerics.arrays import LOG_SQRT_2PI, Floats, categorical, log_average, normal_logpdf
from condflow.numerics.parallel import cached

MAX_PAIRED = 96  # with more components, quadrature is cheaper than a sum over their pairs
MAX_SHARED_PAIRED = 2048  # the same limit, if all rows share their components
MANY_COMPONENTS = 100  # from this many, NumPy is faster with the components innermost


def gaussian_mixture(
    log_weights: Floats,
    means: Floats,
    scales: Floats,
    *,
    member_weights: Floats | None = None,
    shared: bool = False,
) -> Density:
    """K Gaussians for each of n rows, with `log_weights` (K, n).

    `means` is (K, n) for one target, or else (K, n, d). `scales` holds standard deviations of the
    same shape, or Cholesky factors (K, n, d, d). In both, n may be 1. With `member_weights` (M,),
    the components are M equal blocks, each with its own normalised weights. `shared` says that all
    rows have the same Gaussians, which the shapes of a single row cannot tell.
    """
    if member_weights is None:
        member_weights = np.ones(1)
    else:
        size = len(log_weights) // len(member_weights)
        with np.errstate(divide="ignore"):
            log_weights = log_weights + np.log(member_weights).repeat(size)[:, None]
    if means.ndim == 3 and means.shape[-1] == 1:
        means, scales = means[..., 0], scales.reshape(scales.shape[:2])
    kind = GaussianMixture if means.ndim == 2 else JointGaussianMixture
    scales = np.broadcast_to(np.asarray(scales, float), (len(log_weights), *scales.shape[1:]))
    return kind(log_weights, means, scales, member_weights, shared)


@dataclass(eq=False)
class _Components(Density):
    log_weights: Floats
    means: Floats
    scales: Floats
    member_weights: Floats
    shared: bool = False

    def __post_init__(self) -> None:
        self.n_targets = math.prod(self.means.shape[2:])

    def __len__(self) -> int:
        return self.log_weights.shape[1]

    def take(self, rows: Rows) -> Self:
        means, scales = (p if p.shape[1] == 1 else p[:, rows] for p in (self.means, self.scales))
        return replace(self, log_weights=self.log_weights[:, rows], means=means, scales=scales)

    def members(self) -> tuple[Floats, Self]:
        used = self.member_weights > 0
        weights = self.member_weights[used]

        def regroup(part: Floats) -> Floats:
            whole = np.broadcast_to(part, self.log_weights.shape + part.shape[2:])
            blocks = whole.reshape(len(used), -1, *whole.shape[1:])[used].swapaxes(0, 1)
            return blocks.reshape(len(blocks), -1, *part.shape[2:])

        log_weights = regroup(self.log_weights) - np.log(weights).repeat(len(self))
        flat = type(self)(log_weights, regroup(self.means), regroup(self.scales), np.ones(1))
        return weights, flat

    def _chosen(self, uniforms: Floats) -> tuple[Floats, Floats]:
        """The mean and the scale of the component that each draw picks."""
        chosen = categorical(np.exp(self.log_weights), uniforms[..., -1])
        rows = np.arange(len(self))
        means, scales = (part[chosen, rows % part.shape[1]] for part in (self.means, self.scales))
        return means, scales


def _mean_distance(offset: Floats, scale: Floats) -> Floats:
    """E|offset + scale Z|."""
    z = offset / scale
    return offset * erf(z / math.sqrt(2)) + 2 * scale * np.exp(normal_logpdf(z))


@lru_cache(maxsize=2)
def _pair_distances(components: bytes) -> Floats:
    """The mean distance between draws of each two Gaussians, given their means and then scales."""
    means, scales = np.frombuffer(components).reshape(2, -1, 1)
    return _mean_distance(means - means.T, np.hypot(scales, scales.T))


class GaussianMixture(_Components, MemberMixture):
    def _outer(self, operation: np.ufunc, values: Floats, part: Floats) -> Floats:
        """`operation` of values (G, n) and parameters (K, n), with the longer axis innermost."""
        if self.width < MANY_COMPONENTS:
            return operation(values[:, None], part)
        return operation(values[..., None], part.T, order="C").mT

    @cached
    def weights(self) -> Floats:
        return np.exp(self.log_weights, order="C" if self.width < MANY_COMPONENTS else "F")

    def _normal_scores(self, y: Floats) -> tuple[Floats, Floats]:
        offsets = self._outer(np.subtract, y, self.means)
        z = offsets.astype(self.scales.dtype, copy=False) / self.scales
        return np.broadcast_to(z, (len(y), *self.log_weights.shape)), -np.log(self.scales)

    def _quantiles(self, z: Floats) -> Floats:
        quantiles = self._outer(np.multiply, z, self.scales) + self.means
        return np.broadcast_to(quantiles, (len(z), *self.log_weights.shape))

    def single_precision(self) -> Self:
        return replace(self, scales=cast(Floats, self.scales.astype(np.float32)))

    def draw(self, uniforms: Floats) -> Floats:
        means, scales = self._chosen(uniforms)
        return means + scales * ndtri(uniforms[..., 0])

    def lacks_moment(self, order: float) -> np.ndarray:
        return np.zeros((2, len(self)), dtype=bool)

    def mean(self) -> Floats:
        # Relative to the first mean, or a large common offset would amplify rounding errors.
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
        if self.width > (MAX_SHARED_PAIRED if self.shared else MAX_PAIRED):
            return super().crps(y)
        distances = _mean_distance(self._outer(np.subtract, y, self.means), self.scales)
        return np.where(np.isinf(y), np.inf, self._average(distances) - self._spread())

    def _spread(self) -> Floats:
        """Half the mean distance between two draws."""
        means, scales, weights = self.means, self.scales, self.weights
        if self.shared:
            distances = _pair_distances(np.concatenate([means, scales], dtype=float).tobytes())
            return np.einsum("kn,kn->n", distances @ weights, weights) / 2
        spread = np.zeros(len(self))
        for j in range(self.width):  # each pair counts once
            distances = _mean_distance(means[j:] - means[j], np.hypot(scales[j:], scales[j]))
            later = (weights[j:] * distances).sum(axis=0) - weights[j] * distances[0] / 2
            spread += weights[j] * later
        return spread


class JointGaussianMixture(_Components, Joint):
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

    def marginal(self, target: int) -> GaussianMixture:
        means, scales = self.means[..., target], self._deviations[..., target]
        return GaussianMixture(self.log_weights, means, scales, self.member_weights, self.shared)

    def cov(self) -> Floats:
        weights = np.exp(self.log_weights)
        offsets = self.means - self.means[0]
        offsets = offsets - np.einsum("kn,kni->ni", weights, offsets)
        between = np.einsum("kn,kni,knj->nij", weights, offsets, offsets)
        if self._correlated:
            return between + np.einsum("kn,knij->nij", weights, self.scales @ self.scales.mT)
        within = np.einsum("kn,kni->ni", weights, self.scales**2)
        return between + within[..., None] * np.eye(self.n_targets)
