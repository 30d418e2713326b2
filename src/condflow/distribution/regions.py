"""Where a density is highest: its mode, and the regions above a level."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from condflow.numerics.arrays import Floats
from condflow.numerics.quadrature import Index

if TYPE_CHECKING:
    from condflow.distribution.density import Joint, Univariate

_HALF = np.concatenate([np.arange(1, 9) / 4, [2.33, 2.7, 3.2, 4.0, 5.0, 6.5, 8.0]])
SCORES = np.concatenate([-_HALF[::-1], [0.0], _HALF])[:, None]
BEYOND = np.array([1, 4, 16, 1e2, 1e4, 1e10, 1e30, 1e100])[:, None]  # times the range of SCORES
ROUNDS, SPLITS = 8, 12  # the profile gains SPLITS points in each round
PEAKS, ZOOMS = 3, 10
ZOOM = np.linspace(-1, 1, 7).reshape(-1, 1, 1)
FINEST_REACH = 1e-5  # of a joint mode's steps, as a share of the spread
LOWEST = -1e300
ROUNDING = 1e-10  # of a log density
PROFILE_VALUES = 16  # what a row counts for in a block of work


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

    def __init__(self, density: "Univariate", *, binned: bool = True) -> None:
        """If `binned`, a mass among densities is as high as it would stand in a histogram."""
        self.density = density
        self.y = self.heights = self.cdf = np.empty((0, len(density)))
        body = np.clip(density.quantile(SCORES), -1e150, 1e150)
        bin_width = np.ptp(body[np.abs(SCORES[:, 0]) == 2.33], axis=0) / 100  # of the central 98%
        self.lift = -np.log(np.maximum(bin_width, 1e-30)) * binned
        self._add(body)
        self.span = body[0], body[-1]

        self.support = density.quantile(np.array([[-np.inf], [np.inf]]))
        ends = np.clip(self.support, -1e300, 1e300)
        jumps = np.concatenate([ends, np.reshape(density.atoms, (-1, 1)) + np.zeros(len(density))])
        self._add(
            np.concatenate([np.nextafter(jumps, -np.inf), jumps, np.nextafter(jumps, np.inf)])
        )
        self._refine()
        self._add(self._peaks())
        reach = BEYOND * (body[-1] - body[0] + density.step)
        self._add(np.concatenate([body[0] - reach, body[-1] + reach]))

    def _height(self, y: Floats, density: "Univariate") -> Floats:
        return np.fmax(density.logpdf(density.snap(y)), LOWEST)

    def _add(self, y: Floats) -> None:
        y = self.density.snap(y)
        added = np.stack([y, self._height(y, self.density), self.density.tails(y)[0]])
        added[1] += self.lift * np.isin(y, self.density.atoms)
        table = np.concatenate([[self.y, self.heights, self.cdf], added], axis=1)
        order = np.argsort(table[:1], axis=1, kind="stable")
        self.y, self.heights, self.cdf = np.take_along_axis(table, order, axis=1)

    def _apart(self, low: Floats, high: Floats) -> np.ndarray:
        """Whether any value lies between two points."""
        return np.nextafter(low + 1.5 * self.density.step, np.inf) < high

    def _refine(self, level: Floats | None = None) -> None:
        """Splits the gaps whose mass is furthest from what their ends suggest.

        Given a level, it prefers those near it, where a small rise or fall changes the region.
        """
        for _ in range(ROUNDS):
            low, high, pdf = self.y[:-1], self.y[1:], np.exp(self.heights)
            mass, length = np.diff(self.cdf, axis=0), (high - low) / (self.density.step or 1)
            surprise = np.abs((pdf[:-1] + pdf[1:]) / 2 * length - mass)
            if level is not None:
                distance = np.abs(np.log(mass / length) - level)
                surprise = (np.minimum(surprise, mass) + 0.02 * mass) / (0.05 + distance)
            surprise = np.where(self._apart(low, high) & (mass > 1e-13), surprise, -1)
            worst = np.argpartition(surprise, -SPLITS, axis=0)[-SPLITS:]
            self._add(_pick(low, worst) / 2 + _pick(high, worst) / 2)

    def _peaks(self) -> Floats:
        """The tops of the highest few hills."""
        y, heights = self.y, np.where(np.isin(self.y, self.density.atoms), LOWEST, self.heights)
        top = (heights[1:-1] > heights[:-2]) & (heights[1:-1] >= heights[2:])
        ranked = np.argpartition(np.where(top, heights[1:-1], -np.inf), -PEAKS, axis=0)
        best = _pick(y[1:-1], ranked[-PEAKS:])
        # Points may repeat, so the neighbours are the nearest ones that differ.
        gaps = y[:, None] - best
        left = np.where(gaps < 0, -gaps, np.inf).min(axis=0)
        right = np.where(gaps > 0, gaps, np.inf).min(axis=0)
        left, right = (np.where(reach < 1e200, reach, 0.0) for reach in (left, right))
        for _ in range(ZOOMS):
            tried = best + ZOOM * np.where(ZOOM < 0, left, right)
            found = self._height(tried.reshape(-1, y.shape[1]), self.density).reshape(tried.shape)
            index = found.argmax(axis=0)
            best, side = _pick(tried, index[None])[0], ZOOM[index, 0, 0]
            left, right = np.where(side > 0, right, left) / 3, np.where(side < 0, left, right) / 3
        return best

    def _crossings(self, inside: Floats, outside: Floats, level: Floats, rows: Index) -> Floats:
        """The last value at or above the level, on the way from inside to outside."""
        density, bracket = self.density, np.sort([inside, outside], axis=0)
        if not (open_ := self._apart(*bracket)).any():
            return inside

        def excess(y: Floats, level: Floats, rows: Index) -> Floats:
            gap = self._height(y[None], density.take(rows))[0] - level
            return np.where(gap == 0, 1e-300, np.arcsinh(gap))

        found = _find_root(
            excess,
            tuple(bracket[:, open_]),
            (level[open_], rows[open_]),
            xatol=0.9 * density.step,
            fatol=0.0 if density.step else 1e-10,
        )
        last = np.where(found.f_bracket[0] > 0, *found.bracket)
        if not density.step:
            last = np.where(np.abs(found.f_x) <= 1e-10, found.x, last)
        inside[open_] = density.snap(last)
        return inside

    def _ends(self, level: Floats, rows: Index) -> tuple[Floats, Index]:
        """The intervals (2, k) above each row's level, and the place in `rows` of each."""
        above = np.pad(self.heights[:, rows] >= np.maximum(level, LOWEST / 2), [(1, 1), (0, 0)])
        owners, gaps = np.nonzero((above[1:] != above[:-1]).T)
        entering, last = np.arange(len(gaps)) % 2 == 0, len(self.y) - 1
        inside = self.y[gaps - ~entering, rows[owners]]
        outside = self.y[np.clip(gaps - entering, 0, last), rows[owners]]
        ends = self._crossings(inside, outside, level[owners], rows[owners])
        return ends.reshape(-1, 2).T, owners[::2]

    def _bracket(self, coverage: Floats) -> tuple[Floats, Floats]:
        """A gap lies in a region if both of its ends do, and outside if neither does."""
        heights = np.sort([self.heights[:-1].T, self.heights[1:].T], axis=0)
        order = np.argsort(-heights)
        held = np.cumsum(np.take_along_axis(np.diff(self.cdf.T)[None], order, -1), axis=-1)
        last = (held[..., :-1] < coverage[:, None]).sum(axis=-1, keepdims=True)
        low, high = np.take_along_axis(heights, np.take_along_axis(order, last, -1), -1)[..., 0]
        counted = (self.span[0] <= self.y) & (self.y <= self.span[1]) & (self.heights > LOWEST)
        floor = np.where(counted, self.heights, np.inf).min(axis=0)
        return np.maximum(low, floor - 1), np.maximum(high, floor) + 1e-6

    def covering(self, coverage: Floats) -> tuple[Floats, Floats]:
        """The highest level whose region holds at least this probability, and its intervals."""
        self._refine(np.mean(self._bracket(coverage), axis=0))

        def surplus(level: Floats, rows: Index) -> Floats:
            (low, high), owners = self._ends(level, rows)
            own = self.density.take(rows[owners])
            mass = own.mass(own.below(low[None]), high[None])[0] if len(owners) else low
            spare = np.bincount(owners, mass, len(rows)) - coverage[rows]
            # On a grid the region is found once no cell, which has the level's mass, can be spared.
            return spare - np.clip(spare, 0, np.exp(level)) if self.density.step else spare

        bracket = self._bracket(coverage)
        found = _find_root(surplus, bracket, (np.arange(len(coverage)),), xatol=1e-10, fatol=1e-8)
        level = np.where(np.abs(found.f_x) <= 1e-8, found.x, found.bracket[0])
        level = np.where(coverage < 1, level, -np.inf)
        intervals = self._intervals(level, self.support.T)
        return self._lowest(level, intervals) if self.density.step else level, intervals

    def _lowest(self, level: Floats, intervals: Floats) -> Floats:
        """The height of the least likely cell in each region: at an end, or in a valley."""
        ends = intervals.reshape(len(level), -1).T
        heights = np.concatenate([self.heights, self._height(np.nan_to_num(ends), self.density)])
        lowest = np.where(heights >= level, heights, np.inf).min(axis=0)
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


def mode(density: "Univariate") -> Floats:
    profile = Profile(density)
    return _pick(profile.y, profile.heights.argmax(axis=0)[None])[0]


def joint_level(heights: Floats, coverage: Floats) -> Floats:
    """The level that this share of the points, with these log densities (S, n), reach."""
    place = np.minimum(((1 - coverage) * len(heights)).astype(np.intp), len(heights) - 1)
    return np.where(coverage < 1, _pick(np.sort(heights, axis=0), place[None])[0], -np.inf)


def joint_size(heights: Floats, level: Floats) -> Floats:
    size = np.where(heights >= level, np.exp(-heights), 0.0).mean(axis=0)
    return np.where(level > -np.inf, size, np.inf)


def joint_mode(density: "Joint") -> Floats:
    """Climbs from the best of the points, with steps shaped like the density itself."""
    points, rows = density.points, np.arange(len(density))
    best = points[density.heights.argmax(axis=0), rows]
    reach = np.full((len(rows), 1), 0.2)
    for batch in points.reshape(-1, 2, 16, *points.shape[1:]):
        steps = reach * (batch[0] - batch[1])
        tried = np.concatenate([best[None], best + steps, best - steps])
        winner = density.logpdf(tried).argmax(axis=0)
        best = tried[winner, rows]
        reach = reach * np.where(winner > 0, 1.2, 0.5)[:, None]
        reach[reach < FINEST_REACH] = 0.0
        if not reach.any():
            break
    return best
