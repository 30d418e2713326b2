"""The CDF of a sum of independent terms, from the product of their characteristic functions.

One FFT cannot both resolve the body and reach into a heavy tail, so there are several windows,
each four times as wide as the last. Beyond them, a sum is large only because one term is, and its
tail is the sum of the terms' tails.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import logit

from condflow.distribution.density import Univariate
from condflow.distribution.discretization import SIZES, Histograms, Terms, count_sizes
from condflow.numerics.arrays import Floats

DEVIATIONS = 6  # that the first window covers on each side
OUTSIDE_FIRST, OUTSIDE_LAST = 0.03, 1e-4  # the chance of a term beyond these two windows
RATIO, MIN_WINDOWS, MAX_WINDOWS = 4, 3, 10
# In units of a window's radius. Larger terms are counted apart, so it takes three to wrap around.
LARGEST_TERM, PERIOD = 2, 6
FREQUENCIES, MOST_FREQUENCIES = 256, 2048  # of the outer windows; of the first, for few terms
SMOOTHING = 2.5  # in lattice steps: by the highest frequency, the filter has fallen to 1e-11
NOISE = 1e-9  # probabilities from an FFT are not trusted below this


class Knots(NamedTuple):
    """Ascending values of the sum, and the log odds of its CDF there, without its atom."""

    values: Floats
    log_odds: Floats
    centre: float
    scale: float


def _radii(sizes: Floats, counts: Floats) -> Floats:
    """The windows' radii, from the expected number of terms of each ascending magnitude."""
    counts = counts / np.clip(counts.sum(), 1e-300, 1.0)  # as if at least one term is not zero
    beyond = np.append(np.cumsum(counts[:0:-1])[::-1], 0.0)
    spread = DEVIATIONS * np.sqrt(np.cumsum(counts * sizes**2))
    start = np.argmax(beyond <= OUTSIDE_FIRST)
    fits = start + np.argmax(np.append(spread[start:-1] <= sizes[start + 1 :], True))
    first = max(sizes[fits], spread[fits]) if counts.any() else 1.0
    last = max(sizes[np.argmax(beyond <= OUTSIDE_LAST)], first)
    count = np.clip(1 + math.ceil(math.log(last / first, RATIO)), MIN_WINDOWS, MAX_WINDOWS)
    return first * float(RATIO) ** np.arange(count)


@dataclass
class _Window:
    """The sum within `radius` of its centre, on a lattice of 2 * `size` points."""

    histograms: Histograms
    radius: float
    size: int

    def __post_init__(self) -> None:
        middles, step = self.histograms.middles, self.histograms.terms.step
        self.spacing = PERIOD * self.radius / (2 * self.size)
        self.exact = self.spacing <= step
        if self.exact:  # the terms' own grid is the lattice
            self.size = min(self.size, math.ceil(PERIOD * self.radius / (2 * step)) + 16)
            self.spacing = step
        self.frequencies = np.arange(self.size + 1) * np.pi / (self.size * self.spacing)
        largest = LARGEST_TERM * self.radius
        self.cells = slice(*np.searchsorted(middles, [-largest, largest]))
        # The characteristic function of each cell's uniform distribution, less 1.
        cycles = self.frequencies / (2 * np.pi)
        widths = np.diff(self.histograms.edges)[self.cells, None]
        cells = np.exp(-1j * middles[self.cells, None] * self.frequencies)
        cells *= np.sinc(widths * cycles) / np.sinc(step * cycles)
        self.transforms = (cells - 1).view(float)

    def product(self, masses: Floats) -> np.ndarray:
        """The characteristic function of these terms' sum, where none of them is too large."""
        each = (masses[self.cells].T @ self.transforms).view(complex)
        outside = masses[: self.cells.start].sum(axis=0) + masses[self.cells.stop :].sum(axis=0)
        each += 1 - outside[:, None]
        return each.prod(axis=0)

    def cdf(self, product: np.ndarray, counts: Floats, centre: float) -> tuple[Floats, Floats]:
        """Distances from `centre`, and the CDF there. `counts` sums the terms' histograms."""
        spectrum = (product - self.histograms.terms.atom) * np.exp(1j * self.frequencies * centre)
        if not self.exact:
            # A Gaussian filter stops ringing, and the polynomial undoes the variance that it adds.
            t = (SMOOTHING * self.spacing * self.frequencies) ** 2 / 2
            spectrum *= np.exp(-t) * (1 + t + t * t / 2)
            spectrum *= np.sinc(self.frequencies * self.spacing / (2 * np.pi))
        masses = np.fft.fftshift(np.fft.irfft(spectrum))
        left, right = counts[: self.cells.start].sum(), counts[self.cells.stop :].sum()
        below = (1 - product[0].real) * left / (left + right) if left else 0.0
        return self.spacing * (np.arange(-self.size, self.size) + 0.5), below + masses.cumsum()


class _Product:
    """One pass over the terms, with windows of these radii."""

    def __init__(self, terms: Terms, radii: Floats) -> None:
        self.terms, self.radii = terms, radii
        self.histograms = histograms = Histograms.of(terms, radii[0], LARGEST_TERM * radii[-1])
        finest = int(np.clip(2**24 // len(terms), 2 * FREQUENCIES, MOST_FREQUENCIES))
        sizes = [finest, 2 * FREQUENCIES, *[FREQUENCIES] * (len(radii) - 2)]
        self.windows = [_Window(histograms, *pair) for pair in zip(radii, sizes, strict=True)]
        first = self.windows[0]
        # Cells misplace each term's mean a little, and over many terms that adds up.
        self.corrects = not (first.exact or terms.atom)

        def work(block: Univariate, rows: slice) -> list:
            masses = histograms.masses(block, rows)
            mean = histograms.exact_mean(block, rows, first.cells) if self.corrects else 0.0
            return [masses.sum(axis=1), mean, *(window.product(masses) for window in self.windows)]

        def combine(parts: list[list]) -> list:
            counts, means, *products = zip(*parts, strict=True)
            return [sum(counts), sum(means), *(np.prod(each, axis=0) for each in products)]

        values = max(len(histograms.edges), finest // (2 * terms.chunks.first.width)) // 2
        self.counts, self.mean, *self.products = terms.chunks.map(work, values, combine)

    def better_radii(self) -> Floats:
        return _radii(SIZES, count_sizes(np.abs(self.histograms.middles), self.counts))

    def knots(self) -> Knots:
        from scipy.optimize import isotonic_regression

        terms, cells = self.terms, self.windows[0].cells
        centre = self.counts[cells] @ self.histograms.middles[cells]
        shift = self.mean - centre if self.corrects else 0.0
        if terms.step:
            centre = terms.step * round(centre / terms.step)
        parts, inner, ends = [], -1.0, (np.inf, -np.inf)
        for window, product in zip(self.windows, self.products, strict=True):
            x, cdf = window.cdf(product, self.counts, centre)
            used = (inner < np.abs(x)) & (np.abs(x) <= max(window.radius, terms.step))
            # A wider window is less exact, so it may not contradict the one inside it.
            cdf = np.where(x < 0, np.minimum(cdf, ends[0]), np.maximum(cdf, ends[1]))
            parts.append(np.stack([x[used], cdf[used]]))
            ends = cdf[used][0], cdf[used][-1]
            inner = np.abs(x[used]).max() + window.spacing / 4
        table = np.concatenate(parts, axis=1)
        x, cdf = table[:, np.argsort(table[0])]
        cdf, rest = isotonic_regression(cdf).x, max(1 - terms.atom, NOISE)
        # One more knot on each side shows how fast the tail falls into the noise.
        first, last = np.searchsorted(cdf, [NOISE, rest - NOISE])
        trusted = slice(max(first - 1, 0), last + 1)
        x, cdf = x[trusted], cdf[trusted].clip(NOISE / 1000, rest - NOISE / 1000)
        log_odds = logit(cdf / rest)

        edges = self.histograms.edges[1:-1]
        below, above = self.counts.cumsum()[:-1], self.counts[::-1].cumsum()[-2::-1]
        far = np.where(edges < 0, logit(below / rest), -logit(above / rest))
        left = (edges < -inner) & (far < log_odds.min(initial=0))
        right = (edges > inner) & (far > log_odds.max(initial=0))
        x = np.concatenate([edges[left], x, edges[right]])
        log_odds = np.concatenate([far[left], log_odds, far[right]])
        return Knots(x + centre + shift, log_odds, centre + shift, self.radii[0] / DEVIATIONS)


@np.errstate(all="ignore")
def convolve(terms: Terms) -> Knots:
    """The distribution of the sum of the terms."""
    radii = _radii(SIZES, terms.rough_sizes())
    product = _Product(terms, radii)
    better = product.better_radii()
    # The first radii came from rough quantiles, and the histograms now show if they were right.
    if not 0.5 < better[0] / radii[0] < 1.4 or better[-1] > 1.5 * RATIO * radii[-1]:
        product = _Product(terms, better)
    return product.knots()
