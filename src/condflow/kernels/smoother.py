"""The fitted state of a kernel estimator: Gaussians in y whose weights depend on x."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array

from condflow.densities.base import Density
from condflow.densities.mixture import gaussian_mixture
from condflow.kernels.points import Points, nearness, normalize, relative
from condflow.numerics.arrays import Floats, logsumexp
from condflow.numerics.centers import distinct_rows
from condflow.records import record
from condflow.tables.encoding import Encoder
from condflow.tables.examples import Examples
from condflow.tables.schema import Schema

_FAR = 1e4  # standard deviations: from further out, rounding would hide which row is nearest
_MARGIN = 15  # bandwidths: a basis then holds wherever the log density is above -250
_MAX_BASIS = 2**24  # numbers
_TIE = 1e-9  # squared distances this close are equal: it exceeds the rounding of their products


@record
@dataclass(frozen=True)
class Standardizer:
    """Brings encoded features and latent targets to units of one standard deviation."""

    encoder: Encoder
    x_mean: Floats
    x_scale: Floats
    y_scale: Floats

    @classmethod
    def fit(cls, schema: Schema, train: Examples, compress: bool) -> Self:
        encoder = Encoder.fit(schema, train.columns, train.weights, compress=compress)
        x_mean, x_std = moments(encoder.transform(train.columns), train.weights)
        y_std = moments(train.points, train.weights)[1]
        # Encoded numbers have a spread near 1. The floor keeps a rare flag from dwarfing them.
        return cls(encoder, x_mean, np.maximum(x_std, 0.5), np.where(y_std > 1e-6, y_std, 1.0))

    def features(self, columns: Floats) -> Floats:
        scaled = (self.encoder.transform(columns) - self.x_mean) / self.x_scale
        return scaled.clip(-_FAR, _FAR)

    def points(self, examples: Examples) -> Points:
        return Points.of(self.features(examples.columns), examples, self.y_scale)


@record
@dataclass(frozen=True)
class GaussianWindow:
    bandwidths: Floats

    def __call__(self, x: Floats, centers: Floats, offsets: Floats) -> Floats:
        return nearness(x / self.bandwidths, centers / self.bandwidths, offsets)


@record
@dataclass(frozen=True)
class NeighborWindow:
    """Reaches to `epsilon`, or further if it takes that to hold `min_neighbors` rows."""

    epsilon: float
    min_neighbors: int
    weighted: bool

    def __call__(self, x: Floats, centers: Floats, offsets: Floats) -> Floats:
        distances = mean_squared_distances(x, centers)
        last = min(self.min_neighbors, len(centers)) - 1
        needed = np.partition(distances, last, axis=1)[:, [last]]
        return self.log_weights(distances, needed) + offsets

    def log_weights(self, distances: Floats, last_needed: Floats) -> Floats:
        reach = np.maximum(last_needed, self.epsilon**2) * (1 + _TIE) + _TIE
        inside = distances * (-2 / reach) if self.weighted else 0.0
        return np.where(distances <= reach, inside, -np.inf)


@record
@dataclass(frozen=True)
class Kernels:
    """K Gaussians at `y`, weighted by `log_weights` and by a window around `x`."""

    x: Floats
    y: Floats
    log_weights: Floats
    window: GaussianWindow | NeighborWindow
    y_bandwidths: Floats

    def logits(self, x: Floats) -> Floats:
        """Shape (n, K), not normalised."""
        return self.window(x, self.x, self.log_weights)

    @cached_property
    def basis(self) -> tuple[Any, Floats, Floats] | None:
        """Far fewer Gaussians that add up to each kernel: shares (K, G), means and bandwidths."""
        distinct, codes = distinct_rows(self.y)
        width, most = self.y_bandwidths[0], min(len(distinct) // 2, _MAX_BASIS // len(self.y))
        start, stop = self.y.min() - _MARGIN * width, self.y.max() + _MARGIN * width
        if self.y.shape[1] == 1 and (stop - start) / (width / 2) < most:
            # A Gaussian is the convolution of two with half its variance. On a grid of half its
            # width, the trapezoid rule gives that integral to 5e-9.
            grid = np.arange(start, stop, width / 2)
            shares = normalize(-(((self.y - grid) / width) ** 2))[0]
            return shares, grid[:, None], self.y_bandwidths / np.sqrt(2)
        if 2 * len(distinct) < len(self.y):
            ties = csr_array((np.ones(len(codes)), (np.arange(len(codes)), codes)))
            return ties, distinct, self.y_bandwidths
        return None


def smooth(standardizer: Standardizer, kernels: Kernels, columns: Floats) -> Density:
    """The latent density for a chunk of rows, in as few components as will do."""
    logits = kernels.logits(standardizer.features(columns))
    means, widths = kernels.y[:, None], kernels.y_bandwidths
    if isinstance(kernels.window, NeighborWindow):
        outside = np.isneginf(logits)
        most = outside.shape[1] - outside.sum(axis=1).min()
        kept = np.argsort(outside, axis=1, kind="stable")[:, :most]
        logits, means = np.take_along_axis(logits, kept, axis=1), kernels.y[kept.T]
    elif kernels.basis is not None:
        shares, centers, widths = kernels.basis
        logits, means = np.log(relative(logits)[0] @ shares), centers[:, None]
    unit = standardizer.y_scale
    log_weights = logits.T - logsumexp(logits.T)
    return gaussian_mixture(log_weights, means * unit, (widths * unit)[None, None])


def mean_squared_distances(x: Floats, centers: Floats) -> Floats:
    distances = nearness(x, centers)
    distances *= -2 / max(x.shape[1], 1)
    return np.maximum(distances, 0, out=distances)


def moments(values: Floats, weights: Floats) -> tuple[Floats, Floats]:
    mean = weights @ values / weights.sum()
    return mean, np.sqrt(weights @ (values - mean) ** 2 / weights.sum())
