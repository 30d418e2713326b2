"""Simulators with several modes, and one or more targets."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import log_softmax

from condflow.densities.gaussian_mixture import gaussian_mixture
from condflow.distribution.density import Density
from condflow.numerics.arrays import Floats
from condflow.simulators.base import Simulator

_POINTS_PER_MOON = 64  # one noise width apart, which leaves a ripple of under 1e-8 along an arc


@dataclass(frozen=True)
class GaussianMixture(Simulator):
    """A mixture of correlated Gaussians in (x, y), whose parameters are drawn from `seed`."""

    n_features: int = 1
    n_targets: int = 1
    n_components: int = 5
    seed: int = 0
    means_std: float = 1.5

    @cached_property
    def components(self) -> tuple[np.ndarray, ...]:
        """The weights, means and Cholesky factors of the joint mixture, features first."""
        rng = np.random.default_rng(self.seed)
        count, size = self.n_components, self.n_features + self.n_targets
        weights = rng.dirichlet(np.full(count, 4.0))
        means = rng.normal(0, self.means_std, (count, size))
        roots = rng.normal(0, np.sqrt(0.7 / size), (count, size, size))
        return weights, means, np.linalg.cholesky(roots @ roots.mT + 0.15 * np.eye(size))

    def _draw_features(self, n: int, rng: np.random.Generator) -> Floats:
        weights, means, factors = self.components
        k, chosen = self.n_features, rng.choice(self.n_components, n, p=weights)
        draws = means[:, None, :k] + rng.standard_normal((n, k)) @ factors[:, :k, :k].mT
        return draws[chosen, np.arange(n)]

    def _density(self, x: Floats) -> Density:
        weights, means, factors = self.components
        k = self.n_features
        # With the features first, the Cholesky factor holds the regression and its residual.
        z = np.linalg.solve(factors[:, :k, :k], (x - means[:, None, :k]).mT).mT
        log_priors = np.log(weights) - np.linalg.slogdet(factors[:, :k, :k]).logabsdet
        log_weights = log_softmax(log_priors[:, None] - 0.5 * (z**2).sum(axis=-1), axis=0)
        centres = means[:, None, k:] + z @ factors[:, k:, :k].mT
        return gaussian_mixture(log_weights, centres, factors[:, None, k:, k:])


@dataclass(frozen=True)
class RotatingMoons(Simulator):
    """Two interleaved half circles with noise 0.05, turned about the origin by the angle x."""

    n_targets = 2
    feature_names = ("angle",)
    _floats_per_row = 6 * _POINTS_PER_MOON

    def _draw_features(self, n: int, rng: np.random.Generator) -> Floats:
        return rng.uniform(0, 1.5, (n, 1))

    def _density(self, x: Floats) -> Density:
        arc = np.exp(1j * np.pi * (np.arange(_POINTS_PER_MOON) + 0.5) / _POINTS_PER_MOON)
        turned = np.concatenate([arc, 1 + 0.5j - arc])[:, None] * np.exp(1j * x.T)
        return gaussian_mixture(
            np.full(turned.shape, -np.log(len(turned))),
            np.stack([turned.real, turned.imag], axis=-1),
            np.full((len(turned), 1, 2), 0.05),
        )
