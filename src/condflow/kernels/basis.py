"""Thousands of kernels of one target, summed as far fewer Gaussians."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array

from condflow.densities.base import Joint, Rows, Univariate
from condflow.densities.mixture import gaussian_mixture
from condflow.kernels.points import normalize, relative
from condflow.numerics.arrays import Floats, logsumexp

_MARGIN = 15  # bandwidths: a grid then holds wherever the log density is above -250


@dataclass(frozen=True)
class Basis:
    """G Gaussians, and the `shares` (K, G) in which they add up to each of K kernels."""

    shares: Any
    means: Floats
    width: float

    @classmethod
    def of(cls, centers: Floats, width: float, room: int) -> Self | None:
        """None if nothing is gained. A dense basis has at most `room` Gaussians."""
        distinct, codes = np.unique(centers, return_inverse=True)
        start, stop = distinct[0] - _MARGIN * width, distinct[-1] + _MARGIN * width
        if (stop - start) / (width / 2) < min(len(distinct) // 2, room):
            # A Gaussian is the convolution of two with half its variance. On a grid of half its
            # width, the trapezoid rule gives that integral to 5e-9.
            grid = np.arange(start, stop, width / 2)
            shares = normalize(-(((centers[:, None] - grid) / width) ** 2))[0]
            return cls(shares, grid, width / np.sqrt(2))
        if 2 * len(distinct) < len(centers):
            ties = csr_array((np.ones(len(codes)), (np.arange(len(codes)), codes)))
            return cls(ties, distinct, width)
        return None

    def mixture(self, logits: Floats, unit: float) -> Univariate:
        """For the kernels' logits (n, K), which it overwrites."""
        log_weights = normalized(np.log(relative(logits)[0] @ self.shares).T)
        scales = np.full((1, 1), self.width * unit)
        return gaussian_mixture(log_weights, self.means[:, None] * unit, scales).marginal(0)


@dataclass(frozen=True)
class WithBases(Joint):
    """A joint mixture of kernels whose marginals go through their bases."""

    kernels: Any
    bases: tuple[Basis | None, ...]
    units: Floats

    @property
    def n_targets(self) -> int:  # type: ignore[override]
        return len(self.bases)

    @property
    def width(self) -> int:
        return self.kernels.width

    def __len__(self) -> int:
        return len(self.kernels)

    def take(self, rows: Rows) -> Self:
        return replace(self, kernels=self.kernels.take(rows))

    def logpdf(self, y: Floats) -> Floats:
        return self.kernels.logpdf(y)

    def draw(self, uniforms: Floats) -> Floats:
        return self.kernels.draw(uniforms)

    def cov(self) -> Floats:
        return self.kernels.cov()

    def marginal(self, target: int) -> Univariate:
        if basis := self.bases[target]:
            return basis.mixture(self.kernels.log_weights.T.copy(), self.units[target])
        return self.kernels.marginal(target)


def normalized(logits: Floats) -> Floats:
    """Log weights, for logits of shape (K, n)."""
    return logits - logsumexp(logits)
