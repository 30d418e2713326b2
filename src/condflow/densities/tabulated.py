"""A smooth density through the quantiles of a set of points."""

import numpy as np
from scipy.special import ndtr

from condflow.densities.flow import FlowDensity
from condflow.flows import Affine, Chain, Spline, affine, spline
from condflow.numerics.arrays import Floats

_HALF = np.concatenate([np.arange(1, 13) / 8, [1.7, 1.9, 2.15, 2.4, 2.7, 3.0, 3.4]])
SCORES = np.concatenate([-_HALF[::-1], [0.0], _HALF])[:, None]
CHAIN = Chain((Affine(), Spline(len(SCORES) - 1, _HALF[-1])), 1)


def tabulate(points: Floats) -> FlowDensity:
    """A spline flow that carries quantiles of the points (S, n) to their normal scores."""
    knots = np.quantile(points, ndtr(SCORES[:, 0]), axis=0, method="hazen")
    knots += 1e-12 * SCORES * (np.abs(knots).max(axis=0) + 1e-100)  # parts equal knots
    location, gain = (knots[0] + knots[-1]) / 2, 2 * _HALF[-1] / (knots[-1] - knots[0])
    inputs = (knots - location) * gain
    secants = np.diff(SCORES, axis=0) / np.diff(inputs, axis=0)
    # The geometric mean keeps the density low across a gap between two modes.
    slopes = np.concatenate([secants[:1], np.sqrt(secants[:-1] * secants[1:]), secants[-1:]])
    outputs = np.broadcast_to(SCORES, inputs.shape)
    params = (
        affine.Parameters(
            *(p[None, None, None] for p in (location, gain)), np.log(gain)[None, None]
        ),
        spline.Parameters(*(table[:, None, None, None] for table in (inputs, outputs, slopes))),
    )
    return FlowDensity(CHAIN, params, np.zeros((1, 1)), points.shape[1])
