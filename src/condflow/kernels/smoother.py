"""The fitted state of a kernel estimator: Gaussians in y whose weights depend on x."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np

from condflow.data.examples import Examples
from condflow.data.schema import Schema
from condflow.densities.gaussian_mixture import gaussian_mixture
from condflow.distribution.density import Density, Joint
from condflow.features.encoding import Encoder
from condflow.kernels.basis import Basis, WithBases, normalized
from condflow.kernels.points import Points, nearness
from condflow.numerics.arrays import Floats
from condflow.persistence.registry import DropsCaches, stored

_FAR = 1e4  # standard deviations: from further out, rounding would hide which row is nearest
_MAX_BASIS = 2**24  # numbers
_TIE = 1e-9  # squared distances this close are equal: it exceeds the rounding of their products


@stored("Standardizer")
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


@stored("GaussianWindow")
@dataclass(frozen=True)
class GaussianWindow:
    bandwidths: Floats

    def __call__(self, x: Floats, centers: Floats, offsets: Floats) -> Floats:
        return nearness(x / self.bandwidths, centers / self.bandwidths, offsets)


@stored("NeighborWindow")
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


@stored("Kernels")
@dataclass(frozen=True)
class Kernels(DropsCaches):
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
    def bases(self) -> tuple[Basis | None, ...]:
        """For each target's own distribution."""
        room = _MAX_BASIS // self.y.size
        return tuple(map(partial(Basis.of, room=room), self.y.T, self.y_bandwidths))


def smooth(standardizer: Standardizer, kernels: Kernels, columns: Floats) -> Density:
    """The latent density for a chunk of rows, in as few components as will do."""
    logits, unit = kernels.logits(standardizer.features(columns)), standardizer.y_scale
    means, scales = kernels.y[:, None] * unit, (kernels.y_bandwidths * unit)[None, None]
    if isinstance(kernels.window, NeighborWindow):
        outside = np.isneginf(logits)
        most = outside.shape[1] - outside.sum(axis=1).min()
        kept = np.argsort(outside, axis=1, kind="stable")[:, :most]
        logits = np.take_along_axis(logits, kept, axis=1)
        return gaussian_mixture(normalized(logits.T), means[kept.T, 0], scales)
    if len(unit) == 1 and (basis := kernels.bases[0]):
        return basis.mixture(logits, unit[0])
    mixture = gaussian_mixture(normalized(logits.T), means, scales, shared=True)
    return WithBases(mixture, kernels.bases, unit) if isinstance(mixture, Joint) else mixture


def mean_squared_distances(x: Floats, centers: Floats) -> Floats:
    distances = nearness(x, centers)
    distances *= -2 / max(x.shape[1], 1)
    return np.maximum(distances, 0, out=distances)


def moments(values: Floats, weights: Floats) -> tuple[Floats, Floats]:
    mean = weights @ values / weights.sum()
    return mean, np.sqrt(weights @ (values - mean) ** 2 / weights.sum())
