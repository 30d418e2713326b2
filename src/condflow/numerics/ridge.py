"""Weighted ridge regression with a free intercept."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from condflow.numerics.arrays import Floats
from condflow.numerics.parallel import slices
from condflow.persistence.registry import stored

PENALTIES = np.logspace(4, -9, 27)  # times the number of rows
NULL_SPACE = 1e-12  # of the largest eigenvalue
MIN_SLACK = 1e-3  # of one minus a row's leverage
MIN_MEAN_SLACK = 0.02  # a fit that all but interpolates has meaningless leave-one-out errors
BLOCK_ROWS = 2048


@stored("Ridge")
@dataclass(frozen=True)
class Ridge:
    slopes: Floats  # (..., width, d)
    intercept: Floats  # (..., d)

    @classmethod
    def fit(cls, x: Floats, y: Floats, weights: Floats) -> Self:
        """Each target's penalty is the one with the least leave-one-out error."""
        solver, penalties = RidgeSolver(x, weights), len(x) * PENALTIES
        errors = solver.leave_one_out_errors(y, penalties)
        return cls(*solver.solve(y, penalties[errors.argmin(axis=1)]))

    def predict(self, x: np.ndarray) -> Floats:
        return x @ self.slopes + self.intercept[..., None, :]


class RidgeSolver:
    """One eigendecomposition of x, which then serves any targets and any penalties."""

    def __init__(self, x: Floats, weights: Floats) -> None:
        self.shares, self.root = weights / weights.sum(), np.sqrt(weights)[:, None]
        self.mean = self.shares @ x
        self.x = x = x - self.mean
        x *= self.root  # in place, since x may take hundreds of megabytes
        wide = x.shape[1] > len(x)
        power, axes = np.linalg.eigh(x @ x.T if wide else x.T @ x)
        strong = power > NULL_SPACE * power.max(initial=0.0)
        self.power, axes = power[strong, None], axes[:, strong]
        self.axes = x.T @ (axes / np.sqrt(self.power.T)) if wide else axes

    def solve(self, y: Floats, penalties: Floats) -> tuple[Floats, Floats]:
        """Slopes and intercepts. `penalties` is a number, (d,), or (P, 1, 1) for P fits at once."""
        loadings = self.axes.T @ (self.x.T @ ((y - self.shares @ y) * self.root))
        slopes = self.axes @ (loadings / (self.power + penalties))
        return slopes, self.shares @ y - self.mean @ slopes

    def leave_one_out_errors(self, y: Floats, penalties: Floats) -> Floats:
        """The weighted sum of squared errors, of shape (d, P)."""
        slopes, y = self.solve(y, penalties[:, None, None])[0], (y - self.shares @ y) * self.root
        errors, total_slack = np.zeros((len(penalties), y.shape[1])), np.zeros(len(penalties))
        for rows in slices(len(y), BLOCK_ROWS):
            leverages = (self.x[rows] @ self.axes) ** 2 @ (1 / (self.power + penalties))
            slack = 1 - self.shares[rows] - leverages.T
            residuals = (y[rows] - self.x[rows] @ slopes) / slack.clip(min=MIN_SLACK)[..., None]
            errors += (residuals**2).sum(axis=1)
            total_slack += slack.sum(axis=1)
        return np.where(total_slack < MIN_MEAN_SLACK * len(y), np.inf, errors.T)
