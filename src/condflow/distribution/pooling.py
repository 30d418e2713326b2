"""Weighted mixtures of rows: the distribution of y over a population, or over each of several."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.special import ndtri

from condflow.distribution.chunks import CHUNK, Chunks
from condflow.distribution.density import JOINT_VALUES, Density, Joint, Rows, Univariate
from condflow.distribution.expectations import PANEL_VALUES
from condflow.numerics.arrays import Floats, Index, normal_logpdf
from condflow.numerics.quantile_search import invert

EPSILON = 1e-16  # keeps a uniform number off 0 and 1, whose quantiles are infinite
SEARCH_ERROR = 1e-9  # in steps: a quantile this little above a grid value is that value

Reduce = Callable[[Floats, Index], Floats]  # over runs of the last axis that begin at these places


def _sum(values: Floats, starts: Index) -> Floats:
    return np.add.reduceat(values, starts, axis=-1)


def _max(values: Floats, starts: Index) -> Floats:
    return np.maximum.reduceat(values, starts, axis=-1)


def _logsumexp(values: Floats, starts: Index) -> Floats:
    peak = np.nan_to_num(_max(values, starts), posinf=0.0, neginf=0.0)
    spread = np.repeat(peak, np.diff(starts, append=values.shape[-1]), axis=-1)
    return peak + np.log(_sum(np.exp(values - spread), starts))


def _runs(starts: Index, sizes: Index) -> Index:
    """The positions in all these runs, one run after another."""
    return np.repeat(starts - (np.cumsum(sizes) - sizes), sizes) + np.arange(sizes.sum())


class _Population(Density):
    """Mixtures of the rows in `chunks`, which come group by group, with these `sizes`.

    The weights are positive, and sum to 1 in each group. Row i is the mixture of `groups[i]`.
    """

    width = 1  # `chunks` already splits the work into blocks

    def __init__(
        self, chunks: Chunks, weights: Floats, sizes: Index, groups: Index | None = None
    ) -> None:
        self.chunks, self.weights, self.sizes = chunks, weights, sizes
        self.groups = np.arange(len(sizes)) if groups is None else groups
        self.starts = np.cumsum(sizes) - sizes
        self.owners = np.repeat(np.arange(len(sizes)), sizes)
        self.n_targets = chunks.first.n_targets

    def __len__(self) -> int:
        return len(self.groups)

    def take(self, rows: Rows) -> Self:
        kept, groups = np.unique(self.groups[rows], return_inverse=True)
        if len(kept) in (0, len(self.sizes)):
            return type(self)(self.chunks, self.weights, self.sizes, groups)
        members = _runs(self.starts[kept], self.sizes[kept])
        chunks = in_memory(self.chunks.select(members))
        return type(self)(chunks, self.weights[members], self.sizes[kept], groups)

    def _by_row(self, query: Callable[[Any], Floats], values: int, *shape: int) -> Floats:
        return self.chunks.gather(query, values=values, shape=shape)[0]

    def _group_means(self, each: Floats) -> Floats:
        """The weighted average over each group's rows, which are the first axis."""
        return _sum(each.T * self.weights, self.starts).T

    def _by_group(self, y: Floats) -> tuple[Floats, Callable[[Floats], Floats]]:
        """The values with a column for each group, and the way back for the answers.

        Rows of the same group are stacked, so that its members are built only once.
        """
        if y.shape[1] == 1:
            return y, lambda answers: answers[..., self.groups]
        order = np.argsort(self.groups, kind="stable")
        layers = np.empty_like(order)
        ranked = self.groups[order]
        layers[order] = np.arange(len(self)) - np.searchsorted(ranked, ranked)
        shape = (len(y), layers.max() + 1, len(self.sizes))
        stacked = np.zeros((*shape, *y.shape[2:]))
        stacked[:, layers, self.groups] = y
        return (
            stacked.reshape(-1, *stacked.shape[2:]),
            lambda answers: answers.reshape(*answers.shape[:-2], *shape)[..., layers, self.groups],
        )

    def _reduce(self, query: Callable[..., Floats], y: Floats, reduce: Reduce) -> Floats:
        """`query(block, its values, its weights)`, reduced over the members of each group."""
        y, restore = self._by_group(y)

        def merged(owners: Index, values: Floats) -> tuple[Index, Floats]:
            starts = np.flatnonzero(np.diff(owners, prepend=-1))
            return owners[starts], reduce(values, starts)

        def work(block: Density, rows: slice) -> tuple[Index, Floats]:
            owners = self.owners[rows]
            own = y if y.shape[1] == 1 else y[:, owners]
            return merged(owners, query(block, own, self.weights[rows]))

        def combine(parts: list[tuple[Index, Floats]]) -> tuple[Index, Floats]:
            owners, values = zip(*parts, strict=True)
            return merged(np.concatenate(owners), np.concatenate(values, axis=-1))

        return restore(self.chunks.map(work, len(y), combine)[1])

    def _log_average(self, method: str, y: Floats) -> Floats:
        return self._reduce(
            lambda block, y, w: getattr(block, method)(y) + np.log(w), y, _logsumexp
        )

    def logpdf(self, y: Floats) -> Floats:
        return self._log_average("logpdf", y)

    def member_moments(self) -> tuple[Floats, Floats]:
        """The moments of each member of an ensemble, pooled over the rows."""
        weights, first = self.chunks.first.member_moments()
        values = PANEL_VALUES if self.n_targets == 1 else JOINT_VALUES
        each = self._by_row(lambda block: block.member_moments()[1], values, *first.shape[1:])
        pooled = self._group_means(each)
        pooled[:, 1] += self._group_means((each[:, 0] - pooled[self.owners, 0]) ** 2)
        return weights, pooled[self.groups]

    def draw(self, uniforms: Floats) -> Floats:
        """The last uniform number picks a row. Rescaled, it then picks a component of that row."""
        flat = np.array(np.broadcast_to(uniforms, (len(uniforms), len(self), uniforms.shape[-1])))
        # Each group's weights add 1 to the running sum, so one binary search serves all groups.
        running, place = np.cumsum(self.weights), flat[..., -1] + self.groups
        first = self.starts[self.groups]
        rows = np.searchsorted(running, place).clip(first, first + self.sizes[self.groups] - 1)
        flat[..., -1] = np.clip((running[rows] - place) / self.weights[rows], EPSILON, 1 - EPSILON)
        shape = () if self.n_targets == 1 else (self.n_targets,)
        drawn = self.chunks.select(rows.ravel()).gather(
            lambda block, u: block.draw(u), flat.reshape(1, rows.size, -1), values=1, shape=shape
        )
        return drawn.reshape(*rows.shape, *shape)


class Pooled(_Population, Univariate):
    def __init__(
        self, chunks: Chunks, weights: Floats, sizes: Index, groups: Index | None = None
    ) -> None:
        super().__init__(chunks, weights, sizes, groups)
        self.step, self.atoms = chunks.first.step, chunks.first.atoms

    def snap(self, y: Floats) -> Floats:
        return self.chunks.first.snap(y)

    def logcdf(self, y: Floats) -> Floats:
        return np.minimum(self._log_average("logcdf", y), 0.0)

    def logsf(self, y: Floats) -> Floats:
        return np.minimum(self._log_average("logsf", y), 0.0)

    def tails(self, y: Floats) -> tuple[Floats, Floats]:
        cdf, sf = self._reduce(lambda block, y, w: np.asarray(block.tails(y)) * w, y, _sum)
        return np.where(sf < cdf, 1 - sf, cdf), np.where(sf < cdf, sf, 1 - cdf)

    def _residual(self, y: Floats, goal: Floats, rows: Index | None) -> tuple[Floats, Floats]:
        """On a grid, each cell's mass is spread over the step below it, for a continuous CDF."""
        pool = self if rows is None else self.take(rows)
        cell = self.snap(y + self.step / 2)
        (cdf, sf), pdf = pool.tails(cell), np.exp(pool.logpdf(cell)) / (self.step or 1)
        unreached = pdf * (cell - y)
        score = np.where(goal > 0, -ndtri(sf + unreached), ndtri(np.maximum(cdf - unreached, 0)))
        return score - goal, pdf / np.exp(normal_logpdf(score))

    def quantile(self, z: Floats) -> Floats:
        def terms(block: Univariate, z: Floats, weights: Floats) -> Floats:
            by_row = block.quantile(z)
            return np.stack([-by_row, by_row, by_row * weights])

        def reduce(parts: Floats, starts: Index) -> Floats:
            return np.concatenate([_max(parts[:2], starts), _sum(parts[2:], starts)])

        negated_low, high, start = self._reduce(terms, z, reduce)
        goal = np.broadcast_to(z, high.shape)
        low = np.where(-negated_low < high, -negated_low - self.step, -negated_low)
        for atom in () if self.step else self.atoms:
            cdf, sf = self.tails(np.array([[np.nextafter(atom, -np.inf)], [atom]]))
            under, top = np.where(cdf < sf, ndtri(cdf), -ndtri(sf))
            low = np.where(goal > under, np.clip(atom, low, high), low)
            high = np.where(goal <= top, np.clip(atom, low, high), high)
        y = invert(self._residual, goal, low, high, np.clip(start, low, high))
        return self.snap(y + self.step * (0.5 - SEARCH_ERROR) * (low < high))

    def excess(self, threshold: Floats, side: int) -> Floats:
        """Row by row, which takes far fewer evaluations than integrating the lumpy mixture."""
        return self._reduce(lambda block, at, w: block.excess(at, side) * w, threshold, _sum)

    def lacks_moment(self, order: float) -> np.ndarray:
        lacks = self._by_row(lambda block: block.lacks_moment(order).T, 2, 2)
        return _max(lacks.T, self.starts)[:, self.groups] > 0

    @cached_property
    def _means(self) -> Floats:
        return self._by_row(lambda block: block.mean(), PANEL_VALUES)

    def mean(self) -> Floats:
        return self._group_means(self._means)[self.groups]

    def central_moment(self, order: int) -> Floats:
        if order != 2 or not np.isfinite(self._means).all():
            return super().central_moment(order)
        within = self._by_row(lambda block: block.central_moment(2), PANEL_VALUES)
        between = (self._means - self._group_means(self._means)[self.owners]) ** 2
        return self._group_means(within + between)[self.groups]


class PooledJoint(_Population, Joint):
    @cached_property
    def _marginals(self) -> Chunks:
        return self.chunks.marginals(self.n_targets)

    def marginal(self, target: int) -> Pooled:
        return Pooled(self._marginals.marginal(target), self.weights, self.sizes, self.groups)

    def cov(self) -> Floats:
        def moments(block: Joint) -> Floats:
            means = np.stack([block.marginal(j).mean() for j in range(d)], axis=-1)
            return np.concatenate([means[:, None], block.cov()], axis=1)

        d = self.n_targets
        each = self._by_row(moments, JOINT_VALUES, d + 1, d)
        offsets = each[:, 0] - self._group_means(each[:, 0])[self.owners]
        return self._group_means(each[:, 1:] + offsets[:, :, None] * offsets[:, None])[self.groups]


def in_memory(chunks: Chunks) -> Chunks:
    """The same rows, built at once if they fit one chunk: a search picks among them many times."""
    if chunks.n * (chunks.floats_per_row + chunks.scratch) > 2 * CHUNK:
        return chunks
    return Chunks(chunks.take(slice(None)).take, chunks.n, chunks.floats_per_row)


def mixtures(chunks: Chunks, weights: Floats, sizes: Index) -> Density:
    """One row for each run of `sizes` rows. Weights are positive, and sum to 1 in each run."""
    return (Pooled if chunks.first.n_targets == 1 else PooledJoint)(chunks, weights, sizes)


def pool_groups(chunks: Chunks, weights: Floats, labels: np.ndarray) -> Chunks:
    """The mixture of each label's rows, in the labels' sorted order."""
    distinct, codes = np.unique(labels, return_inverse=True)
    totals = np.bincount(codes, weights)
    if not totals.all():
        raise ValueError(f"The weights of group {distinct[totals == 0][0].item()!r} are all zero.")
    counted = np.flatnonzero(weights)
    order = counted[np.argsort(codes[counted], kind="stable")]
    if not np.array_equal(order, np.arange(chunks.n)):
        chunks = chunks.select(order)
    whole = mixtures(chunks, weights[order] / totals[codes[order]], np.bincount(codes[order]))
    floats = min(chunks.floats_per_row * len(order) // len(distinct), CHUNK)
    return Chunks(whole.take, len(distinct), floats)
