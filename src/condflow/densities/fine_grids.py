"""Moments of a value rounded to a grid, where the cells are small beside the density's features.

There the Euler-Maclaurin formula turns the long sum over cells into one integral.
"""

import math
from collections.abc import Callable

import numpy as np
from scipy.special import ndtr

from condflow.densities.univariate_flow import FlowDensity
from condflow.distribution.density import Univariate
from condflow.numerics.arrays import Floats, Index, normal_logpdf, power

TOLERANCE = 3e-5  # of the formula's remainder, as a share of the spread
REMAINDER = 0.01  # in steps, for a Gaussian one step wide. It falls with the square of the width.
MIN_SPREAD = 5  # in steps: narrower rows are always summed cell by cell
SCORES = np.array([[-5.0], [-2.5], [-1.0], [1.0], [2.5], [5.0]])
ONE_DEVIATION = SCORES[2:4]


def is_fine(
    latent: Univariate, unrounded: Callable[[Univariate], Univariate], step: float
) -> np.ndarray:
    """For each row, whether `rounded_moment` is accurate enough.

    `unrounded` maps a latent density to that of the target before it is rounded to the grid.
    """
    if not (isinstance(latent, FlowDensity) and latent.peaks_at_knots):
        return np.zeros(len(latent), dtype=bool)
    latent = latent.single_precision()
    spread = np.diff(unrounded(latent).rough_quantile(ONE_DEVIATION), axis=0)[0] / 2
    if len(rows := np.flatnonzero(fine := spread > MIN_SPREAD * step)):
        weights, members = latent.take(rows).members()
        remainders = _remainder(unrounded(members), members.knots(), step)
        fine[rows] = weights @ remainders.reshape(len(weights), -1) < TOLERANCE * spread[rows]
    return fine


def _remainder(member: Univariate, knots: Floats, step: float) -> Floats:
    """An estimated bound on the formula's error in the mean, summed over the smooth pieces."""
    z = np.sort(np.concatenate([SCORES + np.zeros(len(member)), knots]), axis=0)
    y = member.quantile(z)
    lengths, on_atom = np.diff(y, axis=0), member.has_mass(y)
    # How far y moves for one unit of z: at each end of a piece, and on average along it.
    at_ends = np.where(on_atom, np.inf, np.exp(normal_logpdf(z) - member.logpdf(y)))
    widths = np.fmin(np.minimum(at_ends[:-1], at_ends[1:]), lengths / np.diff(z, axis=0))
    errors = step * np.minimum(REMAINDER * (step / widths) ** 2, 0.5) * np.diff(ndtr(z), axis=0)
    return np.where((lengths > 0) | ~on_atom[1:], errors, 0.0).sum(axis=0)


def rounded_moment(smooth: Univariate, step: float, centre: Floats, order: int) -> Floats:
    """E[(R - centre)^order], where R is a draw of `smooth` rounded to a grid through its atoms."""

    def over_a_cell(y: Floats, rows: Index) -> Floats:
        """Sheppard's correction, by the two-point Gauss rule."""
        offset = y - centre[rows]
        if order == 1:
            return offset
        reach = np.where(smooth.has_mass(y), 0.0, step / math.sqrt(12))
        return (power(offset - reach, order) + power(offset + reach, order)) / 2

    moment = smooth.single_precision().expect(over_a_cell)
    for atom in smooth.atoms:  # the density jumps there, in the middle of a cell
        sides = atom + step * np.array([[-1e-6], [1e-6]])
        jump = np.diff(np.exp(smooth.logpdf(sides)), axis=0)[0]
        moment -= step**2 / 24 * jump * order * (atom - centre) ** (order - 1)
    return moment
