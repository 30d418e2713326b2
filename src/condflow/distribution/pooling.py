"""The weighted mixture of many rows: the distribution of y over a population."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.special import ndtri

from condflow.distribution.chunks import Chunks
from condflow.distribution.density import JOINT_VALUES, Density, Joint, Rows, Univariate
from condflow.distribution.expectations import PANEL_VALUES
from condflow.numerics.arrays import Floats, Index, categorical, logsumexp, normal_logpdf
from condflow.numerics.quantile_search import invert

EPSILON = 1e-16  # keeps a uniform number off 0 and 1, whose quantiles are infinite
SEARCH_ERROR = 1e-9  # in steps: a quantile this little above a grid value is that value


class _Population(Density):
    """The rows in `chunks`, with positive weights that sum to 1, as n equal distributions."""

    width = 1  # `chunks` already splits the work into blocks

    def __init__(self, chunks: Chunks, weights: Floats, n_targets: int, n: int = 1) -> None:
        self.chunks, self.weights, self.n_targets, self.n = chunks, weights, n_targets, n

    def __len__(self) -> int:
        return self.n

    def take(self, rows: Rows) -> Self:
        return type(self)(self.chunks, self.weights, self.n_targets, len(np.empty(self.n)[rows]))

    def _by_row(self, query: Callable[[Any], Floats], values: int, *shape: int) -> Floats:
        return self.chunks.gather(query, values=values, shape=shape)[0]

    def _log_average(self, method: str, y: Floats) -> Floats:
        flat = y.reshape(-1, 1, *y.shape[2:])

        def work(block: Density, rows: slice) -> Floats:
            return logsumexp(getattr(block, method)(flat) + np.log(self.weights[rows]), axis=1)

        average = self.chunks.map(work, len(flat), np.logaddexp.reduce)
        return average.reshape(y.shape[:2]) + np.zeros(self.n)

    def logpdf(self, y: Floats) -> Floats:
        return self._log_average("logpdf", y)

    def member_moments(self) -> tuple[Floats, Floats]:
        """The moments of each member, pooled over the rows."""
        weights, first = self.chunks.first.member_moments()
        values = PANEL_VALUES if self.n_targets == 1 else JOINT_VALUES
        each = self._by_row(lambda block: block.member_moments()[1], values, *first.shape[1:])
        pooled = np.tensordot(self.weights, each, axes=1)
        pooled[1] += np.tensordot(self.weights, (each[:, 0] - pooled[0]) ** 2, axes=1)
        return weights, np.repeat(pooled[None], self.n, axis=0)

    def draw(self, uniforms: Floats) -> Floats:
        """The last uniform number picks a row. Rescaled, it then picks a component of that row."""
        flat = uniforms.reshape(-1, uniforms.shape[-1]).copy()
        rows = categorical(self.weights[:, None], flat[:, -1:])[:, 0]
        left = (np.cumsum(self.weights)[rows] - flat[:, -1]) / self.weights[rows]
        flat[:, -1] = np.clip(left, EPSILON, 1 - EPSILON)
        shape = () if self.n_targets == 1 else (self.n_targets,)
        drawn = self.chunks.select(rows).gather(
            lambda block, u: block.draw(u), flat[None], values=1, shape=shape
        )
        return drawn.reshape(*uniforms.shape[:2], *shape)


class Pooled(_Population, Univariate):
    def __init__(self, chunks: Chunks, weights: Floats, n_targets: int = 1, n: int = 1) -> None:
        super().__init__(chunks, weights, n_targets, n)
        self.step, self.atoms = chunks.first.step, chunks.first.atoms

    def snap(self, y: Floats) -> Floats:
        return self.chunks.first.snap(y)

    def logcdf(self, y: Floats) -> Floats:
        return np.minimum(self._log_average("logcdf", y), 0.0)

    def logsf(self, y: Floats) -> Floats:
        return np.minimum(self._log_average("logsf", y), 0.0)

    def _average(self, query: Callable[[Univariate, Floats], Any], y: Floats) -> Floats:
        def work(block: Univariate, rows: slice) -> Floats:
            return np.asarray(query(block, y.reshape(-1, 1))) @ self.weights[rows]

        average = self.chunks.map(work, y.size, lambda parts: np.sum(parts, axis=0))
        return average.reshape(*average.shape[:-1], *y.shape) + np.zeros(self.n)

    def tails(self, y: Floats) -> tuple[Floats, Floats]:
        cdf, sf = self._average(lambda block, y: block.tails(y), y)
        return np.where(sf < cdf, 1 - sf, cdf), np.where(sf < cdf, sf, 1 - cdf)

    def _residual(self, y: Floats, goal: Floats, _: Index | None) -> tuple[Floats, Floats]:
        """On a grid, each cell's mass is spread over the step below it, for a continuous CDF."""
        one = self.take(np.zeros(1, dtype=np.intp))
        cell = self.snap(y + self.step / 2)
        (cdf, sf), pdf = one.tails(cell), np.exp(one.logpdf(cell)) / (self.step or 1)
        unreached = pdf * (cell - y)
        score = np.where(goal > 0, -ndtri(sf + unreached), ndtri(np.maximum(cdf - unreached, 0)))
        return score - goal, pdf / np.exp(normal_logpdf(score))

    def quantile(self, z: Floats) -> Floats:
        goal = z.reshape(-1, 1)

        def extremes(block: Univariate, rows: slice) -> Floats:
            by_row = block.quantile(goal)
            return np.stack([by_row.min(axis=1), by_row.max(axis=1), by_row @ self.weights[rows]])

        def combine(parts: list[Floats]) -> Floats:
            low, high, average = np.swapaxes(parts, 0, 1)
            return np.stack([low.min(axis=0), high.max(axis=0), average.sum(axis=0)])

        low, high, start = self.chunks.map(extremes, len(goal), combine)[..., None]
        low = np.where(low < high, low - self.step, low)
        for atom in () if self.step else self.atoms:
            sides = np.array([[np.nextafter(atom, -np.inf)], [atom]])
            cdf, sf = (tail[:, :1] for tail in self.tails(sides))
            under, top = np.where(cdf < sf, ndtri(cdf), -ndtri(sf))
            low = np.where(goal > under, np.clip(atom, low, high), low)
            high = np.where(goal <= top, np.clip(atom, low, high), high)
        y = invert(self._residual, goal, low, high, np.clip(start, low, high))
        y = self.snap(y + self.step * (0.5 - SEARCH_ERROR) * (low < high))
        return y.reshape(z.shape) + np.zeros(self.n)

    def lacks_moment(self, order: float) -> np.ndarray:
        lacks = self._by_row(lambda block: block.lacks_moment(order).T, 2, 2)
        return np.repeat(lacks.max(axis=0)[:, None] > 0, self.n, axis=1)

    @cached_property
    def _means(self) -> Floats:
        return self._by_row(lambda block: block.mean(), PANEL_VALUES)

    def mean(self) -> Floats:
        return np.full(self.n, self.weights @ self._means)

    def central_moment(self, order: int) -> Floats:
        if order != 2 or not np.isfinite(self._means).all():
            return super().central_moment(order)
        within = self._by_row(lambda block: block.central_moment(2), PANEL_VALUES)
        return np.full(self.n, self.weights @ (within + (self._means - self.mean()[0]) ** 2))


class PooledJoint(_Population, Joint):
    @cached_property
    def _marginals(self) -> Chunks:
        return self.chunks.marginals(self.n_targets)

    def marginal(self, target: int) -> Pooled:
        return Pooled(self._marginals.marginal(target), self.weights, n=self.n)

    def cov(self) -> Floats:
        def moments(block: Joint) -> Floats:
            means = np.stack([block.marginal(j).mean() for j in range(d)], axis=-1)
            return np.concatenate([means[:, None], block.cov()], axis=1)

        d = self.n_targets
        each = self._by_row(moments, JOINT_VALUES, d + 1, d)
        offsets = each[:, 0] - self.weights @ each[:, 0]
        each = each[:, 1:] + offsets[:, :, None] * offsets[:, None]
        return np.repeat(np.tensordot(self.weights, each, axes=1)[None], self.n, axis=0)
