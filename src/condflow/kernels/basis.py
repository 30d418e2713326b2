"""Thousands of kernels of one target, summed as far fewer Gaussians."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array

from condflow.densities.gaussian_mixture import gaussian_mixture
from condflow.distribution.density import Joint, Rows, Univariate
from condflow.kernels.points import normalize, relative
from condflow.numerics.arrays import Floats, logsumexp, take_last

_MARGIN = 15  # bandwidths: a grid then holds wherever the log density is above -250
_STRETCH = 10  # bandwidths: kernels this close share a block
_BAND = 2 * (2 * _MARGIN + _STRETCH) + 1  # Gaussians that a block reaches


class Block(NamedTuple):
    """The `shares` (kernels, Gaussians) in which some of the Gaussians add up to some kernels."""

    kernels: Rows
    gaussians: slice
    shares: Any


@dataclass(frozen=True)
class Basis:
    """Gaussians of one width, in terms of which each kernel can be written."""

    blocks: list[Block]
    means: Floats
    width: float

    @classmethod
    def of(cls, centers: Floats, width: float, room: int) -> Self | None:
        """None if nothing is gained. On a grid, a kernel may take `room` numbers."""
        distinct, codes = np.unique(centers, return_inverse=True)
        start, stop = distinct[0] - _MARGIN * width, distinct[-1] + _MARGIN * width
        size = (stop - start) / (width / 2)
        if size < len(distinct) // 2 and min(size, _BAND) <= room:
            # A Gaussian is the convolution of two with half its variance. On a grid of half its
            # width, the trapezoid rule gives that integral to 5e-9.
            grid, blocks = np.arange(start, stop, width / 2), []
            stretches = ((centers - distinct[0]) // (_STRETCH * width)).astype(int)
            order = np.argsort(stretches, kind="stable")
            for members in np.split(order, np.flatnonzero(np.diff(stretches[order])) + 1):
                first = 2 * _STRETCH * stretches[members[0]]
                near = slice(first, first + _BAND)
                shares = normalize(-(((centers[members, None] - grid[near]) / width) ** 2))[0]
                blocks.append(Block(members, near, shares))
            return cls(blocks, grid, width / np.sqrt(2))
        if 2 * len(distinct) < len(centers):
            ties = csr_array((np.ones(len(codes)), (np.arange(len(codes)), codes)))
            return cls([Block(slice(None), slice(None), ties)], distinct, width)
        return None

    def mixture(self, logits: Floats, unit: float) -> Univariate:
        """For the kernels' logits (n, K), which it overwrites."""
        kernel_weights, sums = relative(logits)[0], np.zeros((len(logits), len(self.means)))
        for kernels, gaussians, shares in self.blocks:
            sums[:, gaussians] += take_last(kernel_weights, kernels) @ shares
        log_weights, scales = normalized(np.log(sums).T), np.full((1, 1), self.width * unit)
        means = self.means[:, None] * unit
        return gaussian_mixture(log_weights, means, scales, shared=True).marginal(0)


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
