"""What all simulators share."""

from abc import ABC, abstractmethod
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from condflow.data.arrays import unmasked
from condflow.densities.gaussian_mixture import gaussian_mixture
from condflow.distribution.density import Density, Rows
from condflow.distribution.distribution import Distribution
from condflow.numerics.arrays import Floats

Seed: TypeAlias = int | np.random.Generator | None


class Simulator(ABC):
    """Draws a table, and knows its true p(y | x)."""

    n_features: int = 1
    n_targets: int = 1
    _floats_per_row = 32

    @abstractmethod
    def _draw_features(self, n: int, rng: np.random.Generator) -> np.ndarray:
        """Shape (n, n_features)."""

    @abstractmethod
    def _density(self, x: Floats) -> Density:
        """The true density for rows of shape (n, n_features)."""

    @property
    def feature_names(self) -> tuple[str, ...]:
        return _numbered("x", self.n_features)

    @property
    def target_names(self) -> tuple[str, ...]:
        return _numbered("y", self.n_targets)

    def sample(self, n: int, random_state: Seed = None) -> tuple[np.ndarray, Floats]:
        """X of shape (n, n_features), and y of shape (n,), or (n, d) for several targets."""
        if n < 1:
            raise ValueError(f"n must be at least 1, not {n}.")
        return self._draw(n, np.random.default_rng(random_state))

    def predict_dist(self, X: Any) -> Distribution:
        """The true distribution of y for each row of X."""
        table = np.asarray(unmasked(X))
        if table.ndim < 2 and self.n_features == 1:
            table = table.reshape(-1, 1)
        if table.ndim != 2 or table.shape[1] != self.n_features:
            raise ValueError(
                f"{type(self).__name__} needs X of shape (n, {self.n_features}), not {table.shape}."
            )
        x = self._read(table)
        return Distribution(
            partial(self._density_of, x),
            len(x),
            names=self.target_names,
            floats_per_row=self._floats_per_row,
        )

    def _density_of(self, x: Floats, rows: Rows) -> Density:
        return self._density(x[rows])

    def _draw(self, n: int, rng: np.random.Generator) -> tuple[np.ndarray, Floats]:
        X = self._draw_features(n, rng)
        return X, self.predict_dist(X).sample(1, random_state=rng)[0]

    def _read(self, table: np.ndarray) -> Floats:
        x = table.astype(float)
        if not np.isfinite(x).all():
            raise ValueError(f"Row {np.argwhere(~np.isfinite(x))[0, 0]} of X is not finite.")
        return x


def normal(mean: Floats, std: Floats) -> Density:
    """One Gaussian for each row."""
    return gaussian_mixture(np.zeros((1, len(mean))), mean[None], positive(std)[None])


def positive(scale: Floats) -> Floats:
    if (scale <= 0).any():
        raise ValueError(
            "X or a setting is outside the simulator's domain: a spread is not positive."
        )
    return scale


def _numbered(letter: str, count: int) -> tuple[str, ...]:
    return (letter,) if count == 1 else tuple(f"{letter}{j}" for j in range(count))
