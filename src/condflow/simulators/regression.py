"""Simulators of independent rows with one target. N takes a mean and a standard deviation."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from condflow.densities.gaussian_mixture import gaussian_mixture
from condflow.distribution.density import Density
from condflow.numerics.arrays import Floats
from condflow.simulators.base import Simulator, normal, positive
from condflow.simulators.families import Exponentiated, SkewNormalDensity, StudentDensity


@dataclass(frozen=True)
class Econ(Simulator):
    """x = |N(0, 1)| and y ~ N(x^2, std (1 + x)), or N(x^2, std) if not heteroscedastic."""

    std: float = 1.0
    heteroscedastic: bool = True

    def _draw_features(self, n: int, rng: np.random.Generator) -> Floats:
        return np.abs(rng.standard_normal((n, 1)))

    def _density(self, x: Floats) -> Density:
        return normal(x[:, 0] ** 2, self.std * (1 + self.heteroscedastic * x[:, 0]))


@dataclass(frozen=True)
class HeteroscedasticSine(Simulator):
    """x is uniform on (-4, 4), and y ~ N(4 sin x, 1.5 if x <= 0 else 0.5)."""

    def _draw_features(self, n: int, rng: np.random.Generator) -> Floats:
        return rng.uniform(-4, 4, (n, 1))

    def _density(self, x: Floats) -> Density:
        return normal(4 * np.sin(x[:, 0]), np.where(x[:, 0] <= 0, 1.5, 0.5))


@dataclass(frozen=True)
class LinearGaussian(Simulator):
    """Features are uniform on (-1, 1). Their mean sets y's mean and spread, linearly."""

    n_features: int = 1
    mean: float = 0.0
    mean_slope: float = 0.005
    std: float = 0.01
    std_slope: float = 0.002

    def _draw_features(self, n: int, rng: np.random.Generator) -> Floats:
        return rng.uniform(-1, 1, (n, self.n_features))

    def _density(self, x: Floats) -> Density:
        m = x.mean(axis=1)
        return normal(self.mean + self.mean_slope * m, self.std + self.std_slope * m)


@dataclass(frozen=True)
class LinearStudentT(Simulator):
    """Normal features set the location, the scale and the tails of a Student t."""

    n_features: int = 10
    loc: float = 0.0
    loc_slope: float = 0.005
    scale: float = 0.01
    scale_slope: float = 0.002
    df_range: tuple[float, float] = (2.0, 10.0)

    def _draw_features(self, n: int, rng: np.random.Generator) -> Floats:
        return rng.standard_normal((n, self.n_features))

    def _density(self, x: Floats) -> Density:
        m, scale = x.mean(axis=1), self.scale + self.scale_slope * np.abs(x).mean(axis=1)
        df = np.interp(expit(-2 * m), (0, 1), self.df_range)
        return StudentDensity(self.loc + self.loc_slope * m, positive(scale), positive(df))


@dataclass(frozen=True)
class SkewNormal(Simulator):
    """x ~ N(0, 0.5) sets the location, the scale and the shape of a left-skewed normal."""

    def _draw_features(self, n: int, rng: np.random.Generator) -> Floats:
        return rng.normal(0, 0.5, (n, 1))

    def _density(self, x: Floats) -> Density:
        x = x[:, 0]
        return SkewNormalDensity(0.1 * x, 0.05 + 0.1 * x**2, -4 + 4 * expit(x))


# For each job, two log-normals: their shares, their medians and the spreads of their logs.
_PAY = {
    "cashier": ((0.85, 0.15), (27_000, 36_000), (0.10, 0.15)),
    "doctor": ((0.25, 0.75), (130_000, 210_000), (0.25, 0.20)),
    "engineer": ((0.80, 0.20), (95_000, 140_000), (0.20, 0.28)),
    "lawyer": ((0.60, 0.40), (62_000, 180_000), (0.20, 0.09)),
    "teacher": ((0.70, 0.30), (50_000, 66_000), (0.13, 0.15)),
}


@dataclass(frozen=True)
class Salaries(Simulator):
    """Invented yearly pay by job title, which is text. The lawyers' has two clear modes."""

    jobs = tuple(_PAY)
    feature_names = ("job",)
    target_names = ("salary",)

    def _draw_features(self, n: int, rng: np.random.Generator) -> np.ndarray:
        return rng.choice(self.jobs, (n, 1))

    def _read(self, table: np.ndarray) -> Floats:
        titles = table.astype(str)
        if unknown := np.setdiff1d(titles, self.jobs).tolist():
            raise ValueError(f"Unknown job {unknown[0]!r}. The jobs are {', '.join(self.jobs)}.")
        return (titles == np.array(self.jobs)).argmax(axis=1, keepdims=True).astype(float)

    def _density(self, x: Floats) -> Density:
        pay = np.array(list(_PAY.values()))[x[:, 0].astype(int)]
        shares, medians, spreads = pay.transpose(1, 2, 0)
        return Exponentiated(gaussian_mixture(np.log(shares), np.log(medians), spreads).marginal(0))
