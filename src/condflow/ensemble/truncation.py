"""Truncated rows: a parametric pilot model tells what the data would look like without limits.

The networks learn from the exact likelihood, p(y | x) / P(low < Y < high | x). But the latent axis,
the base learners and the starting weights need untruncated values, and that likelihood says nothing
of values that no row could have shown. The pilot, a truncated Gaussian regression on a Box-Cox
scale, supplies both.
"""

import warnings
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import stats
from scipy.special import boxcox, inv_boxcox, ndtr

from condflow.data.examples import Examples
from condflow.data.observations import Observations
from condflow.data.schema import Schema
from condflow.features.design import additive_design, affordable
from condflow.features.encoding import Encoder
from condflow.numerics.arrays import Floats
from condflow.numerics.glm import FAR, POINT, fit_glm, truncated_moments
from condflow.numerics.parallel import slices
from condflow.targets.axis import Grid
from condflow.targets.outliers import Outliers
from condflow.targets.target import Target, TargetSpace, is_auto, targets_of

POWERS = (0.0, 1 / 3)  # that are tried besides 1: they make lognormal and gamma values Gaussian
MARGIN = 2.0  # nats by which those must beat the plain scale, as they rule out negative values
PENALTY, MAX_ROWS, BLOCK = 2.0, 20_000, 8192
# With an exponential tail the likelihood rises for ever as the mean moves off. This stops it.
DISCOUNT = 0.998
EXTREME = 1e-4  # the level at which the outermost stand-in values lie
MOSTLY_UNSEEN = 0.5
OPEN = np.array([-np.inf, np.inf])


@dataclass(frozen=True)
class Scale:
    """A Box-Cox transform of y - origin, standardised. With a power of 1 it has no lower end."""

    power: float
    origin: float
    centre: float = 0.0
    spread: float = 1.0

    def __call__(self, y: Floats) -> Floats:
        if self.power == 1:
            return (y - self.centre) / self.spread
        return (boxcox(np.maximum(y - self.origin, 0.0), self.power) - self.centre) / self.spread

    def inverse(self, t: Floats) -> Floats:
        t = self.centre + self.spread * t
        return t if self.power == 1 else self.origin + np.nan_to_num(inv_boxcox(t, self.power))

    def log_slope(self, y: Floats) -> Floats:
        bent = 0.0 if self.power == 1 else (self.power - 1) * np.log(y - self.origin)
        return bent - np.log(self.spread) + np.zeros_like(y)


@dataclass(frozen=True)
class Kind:
    """The target as the pilot sees it: continuous, but rounded to any grid and held at any caps."""

    stated: Target  # with the grid and the masses settled
    grid: Grid | None
    caps: tuple[float, float]  # masses at the ends of the range; infinite where there is none

    @classmethod
    def of(cls, setting: Any, data: Observations) -> Self:
        (stated,) = targets_of(setting, data.names)
        found: Any = TargetSpace.kinds(setting, data)[0]
        grid = Grid(found.step, found.origin or 0.0) if found.step else None
        masses = list(found.masses or ())
        if grid and is_auto(stated.masses) and data.limits is not None:
            # Next to a limit, a grid's values end abruptly without being a floor or a cap.
            low, high = data.limits[data.weights > 0].T
            masses = [m for m in masses if low.min() + grid.step < m < high.max() - grid.step]
        y = data.y[data.weights > 0]
        floor, cap = (
            float(end) if end in masses and y.min() < y.max() else side * np.inf
            for side, end in ((-1, y.min()), (1, y.max()))
        )
        stated = replace(stated, step=found.step, origin=found.origin, masses=masses)
        return cls(stated, grid, (floor, cap))

    @property
    def support(self) -> Floats:
        half = self.grid.step / 2 if self.grid else 0.0
        return np.where(np.isinf(self.caps), np.add(self.stated._bounds, [-half, half]), OPEN)

    def intervals(self, data: Observations) -> tuple[Floats, Floats]:
        """The targets' ends and their limits, each (2, n). On a grid, both are edges of cells."""
        (first, last), (floor, cap) = np.hstack([data.y, data.y_upper]).T, self.caps
        ends = np.where([first <= floor, last >= cap], OPEN[:, None], [first, last])
        low, high = np.tile(OPEN, (len(first), 1)).T if data.limits is None else data.limits.T
        limits = np.where([low < floor, high > cap], OPEN[:, None], [low, high])
        if (grid := self.grid) is None:
            return ends, limits
        (first, last), (low, high) = grid.position(ends), grid.position(limits)
        ends = grid.value(np.stack([np.ceil(first) - 0.5, np.floor(last) + 0.5]))
        limits = grid.value(np.stack([np.floor(low) + 0.5, np.ceil(high) - 0.5]))
        return ends.clip(*limits), limits

    def observed(self, y: Floats) -> Floats:
        return (
            (self.grid.nearest(y) if self.grid else y).clip(*self.stated._bounds).clip(*self.caps)
        )


@dataclass(frozen=True)
class Pilot:
    kind: Kind
    seen: Floats  # (2,): no training row could have shown a value beyond these
    encoder: Encoder
    n_rows: int
    scale: Scale
    coefficients: Floats
    deviation: float

    @classmethod
    def fit(cls, setting: Any, schema: Schema, columns: Floats, data: Observations) -> Self:
        counted = np.flatnonzero(data.weights)
        kind = Kind.of(setting, data)
        encoder = Encoder.fit(schema, columns[counted], data.weights[counted])
        rows = affordable(encoder, counted, MAX_ROWS)
        x, weights = additive_design(encoder, columns[rows], len(rows)), data.weights[rows]
        ends, limits = kind.intervals(data)
        seen = np.array([limits[0, counted].min(), limits[1, counted].max()])
        scales = _scales(kind, ends[:, counted])
        ends, limits = ends[:, rows], limits[:, rows].clip(*kind.support)
        fits = [_regress(s, x, ends, limits, weights / weights.mean()) for s in scales]
        margins = [MARGIN * (scale.power != 1) for scale in scales]
        best = int(np.nanargmin(np.add([loss for *_, loss in fits], margins)))
        return cls(kind, seen, encoder, len(rows), scales[best], *fits[best][:2])

    def _means(self, columns: Floats) -> Floats:
        intercept, slopes = self.coefficients[0], self.coefficients[1:]
        blocks = (columns[rows] for rows in slices(len(columns), BLOCK))
        return intercept + np.concatenate(
            [additive_design(self.encoder, block, self.n_rows) @ slopes for block in blocks]
        )

    def _scores(self, means: Floats, y: Floats) -> Floats:
        return ((self.scale(y) - means) / self.deviation).clip(-FAR, FAR)

    def _values(self, means: Floats, scores: Floats) -> Floats:
        return self.kind.observed(self.scale.inverse(means + self.deviation * scores))

    def _range(self, means: Floats) -> Floats:
        return self._scores(means, self.kind.support[:, None])

    def untruncated(self, columns: Floats, data: Observations) -> Observations:
        """Each target moved from its rank between its limits to the same rank without limits."""
        if data.limits is None:
            return data
        means, (ends, limits) = self._means(columns), self.kind.intervals(data)
        exact, whole = data.y[:, 0] == data.y_upper[:, 0], self._range(means)
        low, high = self._scores(means, limits).clip(*whole)
        with np.errstate(all="ignore"):
            ranks = stats.truncnorm.cdf(self._scores(means, ends), low, high)
            within = ranks[0] + (ranks[1] - ranks[0]) * np.random.default_rng(0).random(len(means))
            ranks = np.where(exact, within, ranks).clip(EXTREME, 1 - EXTREME)
            moved = self._values(means, stats.truncnorm.ppf(ranks, *whole))
        given = np.hstack([data.y, data.y_upper]).T
        stays = np.isinf(limits).all(axis=0) | np.isinf(given) | ~np.isfinite(moved)
        y, y_upper = np.where(stays | np.isin(given, self.kind.stated.masses or ()), given, moved)
        return replace(data, y=y[:, None], y_upper=np.maximum(y, y_upper)[:, None], limits=None)

    def target_space(
        self, columns: Floats, data: Observations, outliers: Outliers | None
    ) -> TargetSpace:
        """Its axis has room for the values that were seen, and for those that were hidden."""
        free, means = self.untruncated(columns, data), self._means(columns)
        both = Observations(
            np.vstack([data.y, free.y]),
            np.vstack([data.y_upper, free.y_upper]),
            np.tile(data.weights, 2),
            data.names,
        )
        unseen = np.average(self._unseen(means).sum(axis=0), weights=data.weights)
        if unseen > MOSTLY_UNSEEN:
            warnings.warn(
                f"About {unseen:.0%} of {data.names[0]!r} seems to lie where truncation hides it "
                "in every row. That part is extrapolated, and every probability depends on it.",
                stacklevel=4,
            )
        if outliers:  # their shares were those among the visible rows
            window = self._scores(means, self.kind.intervals(data)[1])
            hidden = 1 / np.diff(ndtr(window), axis=0)[0].clip(min=EXTREME)
            shares = outliers.shares / np.average(hidden, weights=data.weights)
            outliers = replace(outliers, shares=shares)
        return TargetSpace.fit(self.kind.stated, both, outliers)

    def _unseen(self, means: Floats) -> Floats:
        """Each row's chance to lie below and above all that any row could have shown: (2, n)."""
        first, last = whole = self._range(means)
        low, high = self._scores(means, self.seen[:, None]).clip(*whole)
        parts = np.stack([ndtr(low) - ndtr(first), ndtr(-high) - ndtr(-last)])
        return parts / (ndtr(-first) - ndtr(-last)).clip(min=1e-300)

    def examples(
        self, space: TargetSpace, columns: Floats, data: Observations, groups: Any = None
    ) -> Examples:
        """With untruncated points, and the context that `ShiftedHead` reads for truncation."""
        examples, axis = space.examples(columns, data, groups), space.axes[0]
        points = space.examples(columns, self.untruncated(columns, data)).points
        limits = self.kind.intervals(data)[1][:, examples.kept]
        means, rng = self._means(examples.columns), np.random.default_rng(0)

        def latent(low: Floats, high: Floats) -> Floats:
            with np.errstate(all="ignore"):
                ends = np.stack([axis.above(low), axis.below(high)])
            return np.where(np.isinf([low, high]), [low, high], ends)

        window = latent(*limits)
        lower, upper = (end.clip(*window[..., None]) for end in (examples.lower, examples.upper))
        seen = latent(*self.seen[:, None]) + np.zeros(len(means))

        # One value for each row from where no row could look, drawn from the pilot.
        (below, above), whole = self._unseen(means), self._range(means)
        low, high = self._scores(means, self.seen[:, None]).clip(*whole)
        is_below = rng.random(len(means)) * (below + above) < below
        part = np.where(is_below, [whole[0], low], [high, whole[1]])
        with np.errstate(all="ignore"):
            levels = rng.uniform(EXTREME, 1 - EXTREME, len(means))
            drawn = self._values(means, stats.truncnorm.ppf(levels, *part))[:, None]
        usable = np.isfinite(drawn[:, 0]) & (below + above > EXTREME)
        drawn[~usable] = axis.value(np.zeros(1))
        context = [
            *window,
            *seen,
            *np.hstack(space.encode(drawn, drawn)).T,
            (below + above) * usable,
        ]
        return replace(
            examples, lower=lower, upper=upper, proxies=points, context=np.column_stack(context)
        )


def _scales(kind: Kind, ends: Floats) -> list[Scale]:
    """Those that could hold the values: the plain one, and bent ones if all are positive."""
    values, origin = ends[np.isfinite(ends)], kind.support[0]
    if np.isinf(origin):
        origin = -kind.grid.step / 2 if kind.grid else 0.0
    positive = (ends[1] > origin).all() and values.min() >= origin
    bare = [
        Scale(power, origin) for power in (1.0, *(POWERS if positive and kind.stated.warp else ()))
    ]
    known = [scale(values[values > origin] if scale.power < 1 else values) for scale in bare]
    return [
        replace(scale, centre=t.mean(), spread=t.std() or 1.0)
        for scale, t in zip(bare, known, strict=True)
    ]


def _regress(
    scale: Scale, x: Floats, ends: Floats, limits: Floats, weights: Floats
) -> tuple[Floats, float, float]:
    """The coefficients, the errors' standard deviation, and the loss in the target's units."""
    (start, end), window = scale(ends), scale(limits)
    is_point = ~(end - start > POINT)
    end = np.where(is_point, start, end)

    def loss(means: Floats, log_deviation: Floats) -> tuple[float, Floats, Floats]:
        gain = np.exp(-log_deviation.clip(-4, 4))
        own = np.array(truncated_moments((start - means) * gain, (end - means) * gain))
        visible = np.array(truncated_moments(*((window - means) * gain)))
        log_likelihood, first, second = (own - DISCOUNT * visible) * weights
        log_likelihood += is_point * np.log(gain) * weights
        by_scale = (1 - DISCOUNT) * weights.sum() - second.sum()
        return -log_likelihood.sum(), -first * gain, np.array([by_scale])

    coefficients, log_deviation, value = fit_glm(x, loss, PENALTY, n_further=1)
    value -= weights[is_point] @ scale.log_slope(ends[0, is_point])
    return coefficients, float(np.exp(log_deviation.clip(-4, 4))[0]), value
