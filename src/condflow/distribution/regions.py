"""Modes, highest-density regions, and the regions above a given log density."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from condflow.distribution.expectations import LARGEST
from condflow.distribution.pointwise import BaseDensity, BaseUnivariate
from condflow.numerics.arrays import Floats, Index

Z_99 = 2.33  # the normal score of the 99th percentile
_HALF = np.concatenate([np.arange(1, 9) / 4, [Z_99, 2.7, 3.2, 4.0, 5.0, 6.5, 8.0]])
SCORES = np.concatenate([-_HALF[::-1], [0.0], _HALF])[:, None]
BEYOND = np.array([1, 4, 16, 1e2, 1e4, 1e10, 1e30, 1e100])[:, None]  # times the range of SCORES
ROUNDS, SPLITS = 8, 12  # the profile gains SPLITS points in each round
PEAKS, ZOOMS = 3, 10  # local maxima that are refined, and the rounds for each
ZOOM = np.linspace(-1, 1, 7).reshape(-1, 1, 1)
# A joint mode's random search: step sizes as shares of the spread, and steps tried per round.
FIRST_REACH, FINEST_REACH, GROWTH, SHRINKAGE, N_STEPS = 0.2, 1e-5, 1.2, 0.5, 16
HUGE = 1e300  # a finite substitute for infinity
LOWEST = -HUGE
ROUNDING = 1e-10  # error of a log density
COVERAGE_TOLERANCE = 1e-8
NEGLIGIBLE_MASS = 1e-13  # a gap with less is not split
MASS_WEIGHT, MIN_DISTANCE = 0.02, 0.05  # keep every gap near a level in line for splitting
PROFILE_VALUES = 16  # evaluations per row, for sizing blocks of work


@dataclass(frozen=True, eq=False)
class Region:
    """For each row, the values whose log density is at least `log_density`.

    `size` is the region's length, area or volume; a value on a grid counts for one step.
    """

    log_density: Floats
    _size: Callable[[], Floats] = field(repr=False)
    _contains: Callable[[ArrayLike], np.ndarray] = field(repr=False)
    _intervals: Floats | None = field(default=None, repr=False)

    def __len__(self) -> int:
        return len(self.log_density)

    @cached_property
    def size(self) -> Floats:
        return self._size()

    def contains(self, y: ArrayLike) -> np.ndarray:
        """Whether y lies in its row's region. It broadcasts like any argument of a distribution."""
        return self._contains(y)

    @property
    def intervals(self) -> Floats:
        """The closed intervals that make up each region: shape (n, k, 2), padded with NaN."""
        if self._intervals is None:
            raise AttributeError("A joint region has no intervals. Use marginal(j).hdr(...).")
        return self._intervals


def _find_root(f: Callable[..., Floats], bracket: Any, args: Any, **tolerances: float) -> Any:
    from scipy.optimize.elementwise import find_root

    return find_root(f, bracket, args=args, tolerances=tolerances, maxiter=400)


def _pick(values: Floats, index: Index) -> Floats:
    return np.take_along_axis(values, index, axis=0)


class Profile:
    """The log density at ascending points (G, n), close enough to show every rise and fall."""

    def __init__(self, density: BaseUnivariate, *, binned: bool = True) -> None:
        """If `binned`, an atom competes with densities as its bar in a histogram would."""
        self.density = density
        self.y = self.log_p = self.cdf = np.empty((0, len(density)))
        body = np.clip(density.quantile(SCORES), -LARGEST, LARGEST)
        bin_width = np.ptp(body[np.abs(SCORES[:, 0]) == Z_99], axis=0) / 100  # of the central 98%
        self.atom_log_gain = -np.log(np.maximum(bin_width, 1e-30)) * binned
        self._add(body)
        self.span = body[0], body[-1]

        self.support = density.quantile(np.array([[-np.inf], [np.inf]]))
        ends = np.clip(self.support, -HUGE, HUGE)
        jumps = np.concatenate([ends, density.atoms_by_row()])
        self._add(np.vstack([np.nextafter(jumps, -np.inf), jumps, np.nextafter(jumps, np.inf)]))
        self._refine()
        self._add(self._peaks())
        reach = BEYOND * (body[-1] - body[0] + density.step)
        self._add(np.concatenate([body[0] - reach, body[-1] + reach]))

    def _logpdf_at(self, y: Floats, density: BaseUnivariate) -> Floats:
        return np.fmax(density.logpdf(density.snap(y)), LOWEST)

    def _add(self, y: Floats) -> None:
        y = self.density.snap(y)
        added = np.stack([y, self._logpdf_at(y, self.density), self.density.tails(y)[0]])
        added[1] += self.atom_log_gain * np.isin(y, self.density.atoms)
        table = np.concatenate([[self.y, self.log_p, self.cdf], added], axis=1)
        order = np.argsort(table[:1], axis=1, kind="stable")
        self.y, self.log_p, self.cdf = np.take_along_axis(table, order, axis=1)

    def _apart(self, low: Floats, high: Floats) -> np.ndarray:
        """Whether any value lies between two points."""
        return np.nextafter(low + 1.5 * self.density.step, np.inf) < high

    def _refine(self, level: Floats | None = None) -> None:
        """Splits the gaps whose mass is furthest from what their ends suggest.

        Given a level, it prefers those near it, where a small rise or fall changes the region.
        """
        for _ in range(ROUNDS):
            low, high, pdf = self.y[:-1], self.y[1:], np.exp(self.log_p)
            mass, length = np.diff(self.cdf, axis=0), (high - low) / (self.density.step or 1)
            mismatch = np.abs((pdf[:-1] + pdf[1:]) / 2 * length - mass)
            if level is not None:
                distance = np.abs(np.log(mass / length) - level)
                mismatch = np.minimum(mismatch, mass) + MASS_WEIGHT * mass
                mismatch /= MIN_DISTANCE + distance
            mismatch = np.where(self._apart(low, high) & (mass > NEGLIGIBLE_MASS), mismatch, -1)
            worst = np.argpartition(mismatch, -SPLITS, axis=0)[-SPLITS:]
            self._add(_pick(low, worst) / 2 + _pick(high, worst) / 2)

    def _peaks(self) -> Floats:
        """The locations of the highest few local maxima, each refined on shrinking grids."""
        y, log_p = self.y, np.where(np.isin(self.y, self.density.atoms), LOWEST, self.log_p)
        top = (log_p[1:-1] > log_p[:-2]) & (log_p[1:-1] >= log_p[2:])
        ranked = np.argpartition(np.where(top, log_p[1:-1], -np.inf), -PEAKS, axis=0)
        best = _pick(y[1:-1], ranked[-PEAKS:])
        # Points may repeat, so the neighbours are the nearest ones that differ.
        gaps = y[:, None] - best
        left = np.where(gaps < 0, -gaps, np.inf).min(axis=0)
        right = np.where(gaps > 0, gaps, np.inf).min(axis=0)
        left, right = (np.where(reach < 1e200, reach, 0.0) for reach in (left, right))
        for _ in range(ZOOMS):
            tried = best + ZOOM * np.where(ZOOM < 0, left, right)
            found = self._logpdf_at(tried.reshape(-1, y.shape[1]), self.density)
            index = found.reshape(tried.shape).argmax(axis=0)
            best, side = _pick(tried, index[None])[0], ZOOM[index, 0, 0]
            left, right = np.where(side > 0, right, left) / 3, np.where(side < 0, left, right) / 3
        return best

    def _crossings(self, inside: Floats, outside: Floats, level: Floats, rows: Index) -> Floats:
        """The last value at or above the level, on the way from inside to outside."""
        density, bracket = self.density, np.sort([inside, outside], axis=0)
        if not (open_ := self._apart(*bracket)).any():
            return inside

        def excess(y: Floats, level: Floats, rows: Index) -> Floats:
            gap = self._logpdf_at(y[None], density.take(rows))[0] - level
            return np.where(gap == 0, 1 / HUGE, np.arcsinh(gap))  # at the level is inside

        found = _find_root(
            excess,
            tuple(bracket[:, open_]),
            (level[open_], rows[open_]),
            xatol=0.9 * density.step,
            fatol=0.0 if density.step else ROUNDING,
        )
        last = np.where(found.f_bracket[0] > 0, *found.bracket)
        if not density.step:
            last = np.where(np.abs(found.f_x) <= ROUNDING, found.x, last)
        inside[open_] = density.snap(last)
        return inside

    def _ends(self, level: Floats, rows: Index) -> tuple[Floats, Index]:
        """The intervals (2, k) above each row's level, and the place in `rows` of each."""
        above = np.pad(self.log_p[:, rows] >= np.maximum(level, LOWEST / 2), [(1, 1), (0, 0)])
        owners, gaps = np.nonzero((above[1:] != above[:-1]).T)
        entering, last = np.arange(len(gaps)) % 2 == 0, len(self.y) - 1
        inside = self.y[gaps - ~entering, rows[owners]]
        outside = self.y[np.clip(gaps - entering, 0, last), rows[owners]]
        ends = self._crossings(inside, outside, level[owners], rows[owners])
        return ends.reshape(-1, 2).T, owners[::2]

    def _bracket(self, coverage: Floats) -> tuple[Floats, Floats]:
        """Levels below and above the one whose region has this coverage.

        Ranking the gaps between points by their lower end gives one, by their higher end the other.
        """
        log_p = np.sort([self.log_p[:-1].T, self.log_p[1:].T], axis=0)
        order = np.argsort(-log_p)
        held = np.cumsum(np.take_along_axis(np.diff(self.cdf.T)[None], order, -1), axis=-1)
        last = (held[..., :-1] < coverage[:, None]).sum(axis=-1, keepdims=True)
        low, high = np.take_along_axis(log_p, np.take_along_axis(order, last, -1), -1)[..., 0]
        counted = (self.span[0] <= self.y) & (self.y <= self.span[1]) & (self.log_p > LOWEST)
        floor = np.where(counted, self.log_p, np.inf).min(axis=0)
        return np.maximum(low, floor - 1), np.maximum(high, floor) + 1e-6

    def covering(self, coverage: Floats) -> tuple[Floats, Floats]:
        """The highest level whose region holds at least this probability, and its intervals."""
        self._refine(np.mean(self._bracket(coverage), axis=0))

        def surplus(level: Floats, rows: Index) -> Floats:
            (low, high), owners = self._ends(level, rows)
            subset = self.density.take(rows[owners])
            mass = subset.mass(subset.below(low[None]), high[None])[0] if len(owners) else low
            spare = np.bincount(owners, mass, len(rows)) - coverage[rows]
            # On a grid, a surplus below one cell's mass, exp(level), is as close as it can get.
            return spare - np.clip(spare, 0, np.exp(level)) if self.density.step else spare

        bracket, rows = self._bracket(coverage), np.arange(len(coverage))
        found = _find_root(surplus, bracket, (rows,), xatol=ROUNDING, fatol=COVERAGE_TOLERANCE)
        level = np.where(np.abs(found.f_x) <= COVERAGE_TOLERANCE, found.x, found.bracket[0])
        level = np.where(coverage < 1, level, -np.inf)
        intervals = self._intervals(level, self.support.T)
        return self._lowest(level, intervals) if self.density.step else level, intervals

    def _lowest(self, level: Floats, intervals: Floats) -> Floats:
        """The log mass of the least likely cell in each region: at an end, or in a valley."""
        ends = intervals.reshape(len(level), -1).T
        log_p = np.concatenate([self.log_p, self._logpdf_at(np.nan_to_num(ends), self.density)])
        lowest = np.where(log_p >= level, log_p, np.inf).min(axis=0)
        return np.where(np.isfinite(level) & np.isfinite(lowest), lowest - ROUNDING, level)

    def above(self, level: Floats) -> tuple[Floats, Floats]:
        """This level, and the intervals of its region."""
        self._refine(level)
        return level, self._intervals(level, np.array([-np.inf, np.inf]))

    def _intervals(self, level: Floats, everything: Floats) -> Floats:
        """Shape (n, k, 2), padded with NaN. A level of -inf gives the interval `everything`."""
        ends, owners = self._ends(level, np.arange(len(level)))
        places = np.arange(len(owners)) - np.searchsorted(owners, owners)
        intervals = np.full((len(level), places.max(initial=0) + 1, 2), np.nan)
        intervals[owners, places] = ends.T
        if (whole := level == -np.inf).any():
            intervals[whole] = np.nan
            intervals[whole, 0] = np.broadcast_to(everything, (len(level), 2))[whole]
        return intervals


def mode(density: BaseUnivariate) -> Floats:
    profile = Profile(density)
    return _pick(profile.y, profile.log_p.argmax(axis=0)[None])[0]


def joint_region(log_p: Floats, given: Floats, is_coverage: bool) -> Floats:
    """Levels and volumes (n, 2) of regions, from log densities (S, n) at equally likely points.

    `given` is the level or the coverage. The volume comes from importance sampling.
    """
    level = given
    if is_coverage:
        place = np.minimum(((1 - given) * len(log_p)).astype(np.intp), len(log_p) - 1)
        level = np.where(given < 1, _pick(np.sort(log_p, axis=0), place[None])[0], -np.inf)
    size = np.where(log_p >= level, np.exp(-log_p), 0.0).mean(axis=0)
    return np.stack([level, np.where(level > -np.inf, size, np.inf)], axis=-1)


def joint_mode(density: BaseDensity, points: Floats, log_densities: Floats) -> Floats:
    """Random search from the best of the points. Its steps are differences of two points."""
    rows = np.arange(len(density))
    best = points[log_densities.argmax(axis=0), rows]
    reach = np.full((len(rows), 1), FIRST_REACH)
    for batch in points.reshape(-1, 2, N_STEPS, *points.shape[1:]):
        steps = reach * (batch[0] - batch[1])
        tried = np.concatenate([best[None], best + steps, best - steps])
        winner = density.logpdf(tried).argmax(axis=0)
        best = tried[winner, rows]
        reach = reach * np.where(winner > 0, GROWTH, SHRINKAGE)[:, None]
        reach[reach < FINEST_REACH] = 0.0
        if not reach.any():
            break
    return best
