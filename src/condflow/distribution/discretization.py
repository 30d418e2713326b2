"""The terms of a sum as histograms on shared cells, which is what `convolution.py` multiplies.

A term is a row's value, less its centre, times its weight. Cells are narrow near zero and widen
in proportion to their distance, so a few hundred cover both the body and a heavy tail.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import ndtr

from condflow.distribution.chunks import Chunks
from condflow.distribution.density import Univariate
from condflow.distribution.expectations import LARGEST, PANEL_VALUES
from condflow.distribution.pointwise import GRID_TOLERANCE
from condflow.numerics.arrays import Floats

LEAST_ATOM = 1e-9  # a total's mass at one value is ignored below this
NEAR_STEPS = 16  # grid values this close to a row's centre keep their exact position
FAR_CELLS = 4.0 ** np.arange(1, 17)  # the outermost edges, as multiples of the last ordinary one
_SCORES = np.arange(-7.0, 7.1, 0.5)[:, None]
_SHARES = np.diff(ndtr(np.concatenate([[-np.inf], _SCORES[1:, 0] - 0.25, [np.inf]])))
SIZES = 2.0 ** (np.arange(-2000, 2001) / 4)  # the bins of a histogram of magnitudes


def count_sizes(sizes: Floats, counts: Floats) -> Floats:
    """The histogram on `SIZES` of the magnitudes that are not zero."""
    places = np.searchsorted(SIZES[:-1], sizes).ravel()
    return np.bincount(places, (counts * (sizes > 0)).ravel(), len(SIZES)).astype(float)


@dataclass(frozen=True)
class Terms:
    """The rows of `chunks` with their nonzero weights, and what one quick pass says of them."""

    chunks: Chunks
    weights: Floats
    centres: Floats
    support: Floats  # (2, n): the least and the greatest value of each term
    step: float  # if positive, every term is a whole multiple of this
    atom: float  # the probability that all terms are zero, if they are not on a grid

    @classmethod
    def of(cls, chunks: Chunks, weights: Floats) -> Self:
        def summary(block: Univariate) -> Floats:
            ends = block.quantile(np.array([[-np.inf], [np.inf]]))
            median = block.snap(block.rough_quantile(np.zeros((1, 1))))
            # A total keeps one mass exactly, and the chance of no loss at all matters most.
            values = np.zeros_like(median)
            if not block.has_mass(values).all():
                values = block.atoms_by_row() if block.atoms else median
            masses = block.pmf(values)
            likeliest = np.take_along_axis(values, masses.argmax(axis=0)[None], axis=0)
            return np.vstack([ends, median, likeliest, masses.max(axis=0)]).T

        *ends, medians, atoms, masses = chunks.gather(summary, values=PANEL_VALUES, shape=(5,))[0].T
        if not np.isfinite(medians).all():
            raise ValueError("A total needs rows whose medians are finite.")
        step, atom = chunks.first.step * _common_unit(weights), float(masses.prod())
        atom = 0.0 if step or atom < LEAST_ATOM else atom
        centres = atoms if atom else medians
        return cls(chunks, weights, centres, np.sort((ends - centres) * weights, 0), step, atom)

    def __len__(self) -> int:
        return len(self.weights)

    def rough_sizes(self) -> Floats:
        """About how many terms are expected to have each magnitude of `SIZES`."""

        def work(block: Univariate, rows: slice) -> Floats:
            values = block.single_precision().rough_quantile(_SCORES)
            sizes = np.abs((values - self.centres[rows]) * self.weights[rows]).clip(max=LARGEST)
            return count_sizes(sizes, _SHARES[:, None])

        return self.chunks.map(work, len(_SCORES), lambda parts: np.sum(parts, axis=0))


def _common_unit(weights: Floats) -> float:
    """The greatest number of which all weights are whole multiples, or 0 if none is obvious."""
    for unit in (np.abs(weights).min(), 1.0):
        multiples = np.abs(weights) / unit
        if multiples.max() < 2**53 and np.allclose(multiples, multiples.round(), 1e-12, 0):
            return float(unit * np.gcd.reduce(multiples.round().astype(np.int64)))
    return 0.0


@dataclass(frozen=True)
class Histograms:
    """Cells between `edges`, of which the first and the last are infinite."""

    terms: Terms
    edges: Floats

    @classmethod
    def of(cls, terms: Terms, body: float, reach: float) -> Self:
        """`body` is how far the total spreads, and `reach` where its cells may become coarse."""
        n, step = len(terms), terms.step
        # Many terms smooth each other's errors out, and need the time.
        growth = float(np.clip(0.003 * n**0.3, 0.015, 0.1))
        unit = body / (24 * math.sqrt(n))  # a quarter of a typical term's deviation
        half = unit * np.sinh(np.arange(0, math.asinh(reach / unit) + growth, growth))
        half = np.concatenate([half, half[-1] * FAR_CELLS])
        if step:
            half = step * (np.unique(np.floor(half / step)) + 0.5)
        edges = np.concatenate([-half[::-1], half])  # without a grid, one cell is the point 0
        first = np.searchsorted(edges, terms.support[0].min()) - 2
        last = np.searchsorted(edges, terms.support[1].max(), "right") + 2
        return cls(terms, np.concatenate([[-np.inf], edges[max(first, 0) : last], [np.inf]]))

    @cached_property
    def middles(self) -> Floats:
        return (self.edges[:-1] + self.edges[1:]) / 2

    def masses(self, block: Univariate, rows: slice) -> Floats:
        """Shape (cells, rows). An atom is shared by two cells, so that its mean stays."""
        centres, weights = self.terms.centres[rows], self.terms.weights[rows]
        y = centres + self.edges[:, None] / weights
        if block.step:  # to the middle between two grid values, where no rounding can matter
            y = centres + block.step * (np.floor((y - centres) / block.step + GRID_TOLERANCE) + 0.5)
        cdf, sf = np.asarray(block.single_precision().tails(y), dtype=float)
        masses = np.abs(np.where(cdf[1:] < 0.5, np.diff(cdf, axis=0), np.diff(sf, axis=0)))
        if block.step and self.terms.step != block.step * np.abs(weights).max():
            origin, offsets = centres, block.step * np.arange(-NEAR_STEPS, NEAR_STEPS + 1)
        elif block.atoms:
            origin, offsets = np.zeros(len(block)), np.sort(block.atoms)
        else:
            return masses

        atoms = origin + offsets[:, None]
        own = block.pmf(atoms)
        running = np.vstack([np.zeros(len(block)), own.cumsum(axis=0)])
        passed = np.take_along_axis(running, np.searchsorted(offsets, y - origin, "right"), axis=0)
        masses = np.maximum(masses - np.abs(np.diff(passed, axis=0)), 0.0)
        inner = np.arange(1, len(masses) - 1)
        places = np.interp((atoms - centres) * weights, self.middles[inner], inner)
        lower, columns = places.astype(np.intp), np.arange(len(block))
        np.add.at(masses, (lower, columns), own * (lower + 1 - places))
        np.add.at(masses, (lower + 1, columns), own * (places - lower))
        return masses

    def exact_mean(self, block: Univariate, rows: slice, cells: slice) -> float:
        """The sum over the rows of E[term; it lies in these cells], by quadrature."""
        centres, weights = self.terms.centres[rows], self.terms.weights[rows]
        ends = self.edges[[cells.start, cells.stop], None]
        low, high = np.sort(centres + ends / weights, axis=0)
        means = block.single_precision().expect(lambda y, at: y - centres[at], low, high)
        return float(weights @ means)
