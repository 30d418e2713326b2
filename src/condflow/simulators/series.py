"""Simulators of time series: `sample` gives consecutive rows of one stationary path."""

from dataclasses import dataclass

import numpy as np
from scipy.signal import lfilter
from scipy.special import gammaln, log_softmax

from condflow.densities.gaussian_mixture import gaussian_mixture
from condflow.distribution.density import Density
from condflow.numerics.arrays import Floats
from condflow.simulators.base import Simulator, positive

_BURN_IN = 500  # steps, after which a path has forgotten that it began at zero
_MAX_JUMPS = 6


def _autoregression(shocks: Floats, persistence: float) -> Floats:
    return lfilter([1.0], [1.0, -persistence], shocks)[_BURN_IN:]


@dataclass(frozen=True)
class ArmaJump(Simulator):
    """An autoregression around `level` that sometimes falls by 3 `level`, with twice the noise."""

    level: float = 0.1
    persistence: float = 0.9
    std: float = 0.05
    jump_probability: float = 0.05
    feature_names = ("previous y",)

    def __post_init__(self) -> None:
        if not (abs(self.persistence) <= 0.99 and 0 <= self.jump_probability <= 1):
            raise ValueError("persistence must lie within ±0.99, and jump_probability in [0, 1].")

    def _draw_features(self, n: int, rng: np.random.Generator) -> Floats:
        shocks = self.predict_dist([0.0]).sample(_BURN_IN + n, random_state=rng)[:, 0]
        return _autoregression(shocks, self.persistence)[:, None]

    def _draw(self, n: int, rng: np.random.Generator) -> tuple[np.ndarray, Floats]:
        path = self._draw_features(n + 1, rng)
        return path[:-1], path[1:, 0].copy()

    def _density(self, x: Floats) -> Density:
        jumped = np.array([[0.0], [1.0]])
        means = self.level + self.persistence * (x.T - self.level) - 3 * self.level * jumped
        shares = np.where(jumped, self.jump_probability, 1 - self.jump_probability)
        log_weights = np.broadcast_to(np.log(shares), means.shape)
        return gaussian_mixture(log_weights, means, positive(self.std * (1 + jumped)))


@dataclass(frozen=True)
class JumpDiffusion(Simulator):
    """A daily return, given the day's volatility x, whose log is an autoregression around 1%.

    That autoregression has persistence 0.97 and shocks of N(0, 0.1).
    The return is N(0.0005, x) plus jumps of N(-0.02, 0.03), whose number is Poisson with mean 3 x.
    """

    feature_names = ("volatility",)
    target_names = ("return",)

    def _draw_features(self, n: int, rng: np.random.Generator) -> Floats:
        return 0.01 * np.exp(_autoregression(rng.normal(0, 0.1, _BURN_IN + n), 0.97))[:, None]

    def _density(self, x: Floats) -> Density:
        volatility, jumps = positive(x.T), np.arange(_MAX_JUMPS + 1.0)[:, None]
        log_weights = log_softmax(jumps * np.log(3 * volatility) - gammaln(jumps + 1), axis=0)
        scales = np.sqrt(volatility**2 + jumps * 0.03**2)
        return gaussian_mixture(log_weights, 0.0005 - 0.02 * jumps, scales)
