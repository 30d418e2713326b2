"""A smooth density through the quantiles of a set of points."""

import numpy as np
from scipy.special import ndtr

from condflow.densities.univariate_flow import FlowDensity
from condflow.flows import Affine, Chain, Spline, affine, spline
from condflow.numerics.arrays import Floats

BOUND = 7.0
_HALF = np.concatenate([np.arange(1, 10) / 6, [1.75, 2.0, 2.3, 2.7, 3.2, BOUND]])
SCORES = np.concatenate([-_HALF[::-1], [0.0], _HALF])[:, None]
CHAIN = Chain((Affine(), Spline(len(SCORES) - 1, BOUND)), 1)


def spline_through_quantiles(points: Floats) -> FlowDensity:
    """A spline flow that maps quantiles of the points (S, n) to their normal scores."""
    knots = np.quantile(np.sort(points.T), ndtr(SCORES[:, 0]), axis=1, method="hazen")
    for end, last, earlier in ((0, 1, 3), (-1, -2, -4)):  # beyond the points, Gaussian tails
        rate = (knots[last] - knots[earlier]) / (SCORES[last] - SCORES[earlier])
        knots[end] = knots[last] + rate * (SCORES[end] - SCORES[last])
    knots += 1e-12 * SCORES * (np.abs(knots).max(axis=0) + 1e-100)  # separates equal knots

    location, gain = (knots[0] + knots[-1]) / 2, 2 * BOUND / (knots[-1] - knots[0])
    inputs = (knots - location) * gain
    secants = np.diff(SCORES, axis=0) / np.diff(inputs, axis=0)
    slopes = np.ones_like(inputs)
    slopes[1:-1] = np.sqrt(secants[:-1] * secants[1:])
    tables = (inputs, np.broadcast_to(SCORES, inputs.shape), slopes)
    location, gain = location[None, None, None], gain[None, None, None]
    params = (
        affine.Parameters(location, gain, np.log(gain[0])),
        spline.Parameters(*(table[:, None, None, None] for table in tables)),
    )
    return FlowDensity(CHAIN, params, np.zeros((1, 1)), points.shape[1])
