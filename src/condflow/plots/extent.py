"""Where one target's probability lies: its masses, and the stretch of the axis worth drawing."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from condflow.data.observations import read_observations
from condflow.distribution.distribution import Distribution
from condflow.numerics.arrays import Floats

Limits = tuple[float, float]
Choice = int | str | None

TAILS = np.array([[0.002], [0.05], [0.1]])  # tail mass left out: least, most, and for the bulk
FAINT, NOTABLE = 0.002, 0.01  # point masses: below the first not drawn, above the second in view
MARGIN, REACH = 0.03, 0.7  # blank space and the longest tail, in widths of the bulk


def one_target(dist: Distribution, target: Choice) -> Distribution:
    if not len(dist):
        raise ValueError("There is nothing to draw: the distribution has no rows.")
    if target is None and dist.n_targets > 1:
        raise ValueError(f"Choose one of the targets with target=: {', '.join(dist.names)}.")
    return dist.marginal(0 if target is None else target)


def outcomes_of(dist: Distribution, y: Any, n_rows: int | None = None) -> Floats:
    """Shape (n, d), in the order of the targets. One row's outcome may come without its axis."""
    if np.ndim(y) < min(dist.n_targets, 2):
        y = np.reshape(y, (1, -1))
    return read_observations(y, n_rows, names=dist.names).y


@dataclass(frozen=True)
class Extent:
    low: float
    high: float
    step: float  # of the grid, or zero
    origin: float  # a value of the grid
    atoms: Floats  # without a grid, the values that have a mass of their own

    @classmethod
    def of(
        cls, dist: Distribution, limits: Limits | None = None, also: Floats | None = None
    ) -> Self:
        """Without `limits`, it holds the bulk of every row, and the values in `also`."""
        density = dist._chunks.first
        atoms = np.array(() if density.step else density.atoms, dtype=float)
        if limits is None:
            low, high = _bulk(dist, atoms)
            if also is not None:
                low, high = np.nanmin(np.append(also, low)), np.nanmax(np.append(also, high))
            margin = max(MARGIN * (high - low), 0.5 * density.step) or 0.01 * abs(low) or 1.0
            limits = (low - margin, high + margin)
        elif not -np.inf < limits[0] < limits[1] < np.inf:
            raise ValueError(f"limits must be two finite numbers, the lower first, not {limits}.")
        origin = float(dist[0].median()[0]) if density.step else 0.0
        return cls(float(limits[0]), float(limits[1]), density.step, origin, atoms)

    @property
    def limits(self) -> Limits:
        return self.low, self.high

    def grid(self, most: int) -> Floats:
        """The grid's values, or every k-th of them where there are more than `most`."""
        first, last = (np.array(self.limits) - self.origin) / self.step
        first, last = np.ceil(first - 1e-6), np.floor(last + 1e-6)  # allows for rounding
        stride = max(np.ceil((last - first + 1) / most), 1)
        return self.origin + self.step * np.arange(first, max(last, first) + 1, stride)

    def edges(self, most: int) -> Floats:
        """Of equal cells. On a grid, each holds the same number of its values."""
        if not self.step:
            return np.linspace(self.low, self.high, most + 1)
        values = self.grid(most)
        width = values[1] - values[0] if len(values) > 1 else self.step
        return np.append(values, values[-1] + width) - self.step / 2


def _bulk(dist: Distribution, atoms: Floats) -> Limits:
    """Limits that cut heavy tails short. Tail masses are shares of what the atoms leave."""
    masses = dist.pmf(atoms[:, None]) if len(atoms) else np.zeros((0, len(dist)))
    rest = np.clip(1 - masses.sum(axis=0), 1e-3, 1)
    low, high = dist.ppf(TAILS * rest), dist.isf(TAILS * rest)
    reach = REACH * (high[2] - low[2])
    shown = atoms[masses.max(axis=1) > NOTABLE]
    return (
        np.append(np.clip(low[2] - reach, low[0], low[1]), shown).min(),
        np.append(np.clip(high[2] + reach, high[1], high[0]), shown).max(),
    )
