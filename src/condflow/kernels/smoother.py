"""The fitted state of a kernel estimator: Gaussians in y whose weights depend on x."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from condflow.densities.base import Density
from condflow.densities.mixture import gaussian_mixture
from condflow.kernels.points import Points, nearness, squared_distances
from condflow.numerics.arrays import Floats, logsumexp
from condflow.records import record
from condflow.tables.encoding import Encoder
from condflow.tables.examples import Examples
from condflow.tables.schema import Schema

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
        return (self.encoder.transform(columns) - self.x_mean) / self.x_scale

    def points(self, examples: Examples) -> Points:
        return Points.of(self.features(examples.columns), examples, self.y_scale)


@record
@dataclass(frozen=True)
class GaussianWindow:
    bandwidths: Floats

    def __call__(self, x: Floats, centers: Floats) -> Floats:
        return nearness(x / self.bandwidths, centers / self.bandwidths)


@record
@dataclass(frozen=True)
class NeighborWindow:
    """Reaches to `epsilon`, or further if it takes that to hold `min_neighbors` rows."""

    epsilon: float
    min_neighbors: int
    weighted: bool

    def __call__(self, x: Floats, centers: Floats) -> Floats:
        distances = mean_squared_distances(x, centers)
        last = min(self.min_neighbors, len(centers)) - 1
        return self.log_weights(distances, np.partition(distances, last, axis=1)[:, [last]])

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
        logits = self.window(x, self.x)
        logits += self.log_weights
        return logits


def smooth(standardizer: Standardizer, kernels: Kernels, columns: Floats) -> Density:
    """The latent density for a chunk of rows."""
    logits = kernels.logits(standardizer.features(columns))
    means = (kernels.y * standardizer.y_scale)[:, None]
    if isinstance(kernels.window, NeighborWindow):
        # Only neighbours are kept, so that later queries cost little.
        outside = np.isneginf(logits)
        most = outside.shape[1] - outside.sum(axis=1).min()
        kept = np.argsort(outside, axis=1, kind="stable")[:, :most]
        logits, means = np.take_along_axis(logits, kept, axis=1), means[kept.T, 0]
    scales = kernels.y_bandwidths * standardizer.y_scale
    return gaussian_mixture(logits.T - logsumexp(logits.T), means, scales[None, None])


def mean_squared_distances(x: Floats, centers: Floats) -> Floats:
    root = np.sqrt(max(x.shape[1], 1))
    return squared_distances(x / root, centers / root)


def moments(values: Floats, weights: Floats) -> tuple[Floats, Floats]:
    mean = weights @ values / weights.sum()
    return mean, np.sqrt(weights @ (values - mean) ** 2 / weights.sum())
