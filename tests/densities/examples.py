"""Densities with random parameters, for the tests of this package."""

import numpy as np
from scipy import special

from condflow import Distribution
from condflow.densities.flow import flow_density
from condflow.densities.gaussian_mixture import gaussian_mixture
from condflow.densities.hurdle import Hurdle
from condflow.densities.negative_binomial import NegativeBinomialMixture
from condflow.densities.row_affine import RowAffine
from condflow.densities.transformed_target import TransformedTarget
from condflow.flows import chain_of
from condflow.targets.axis import Axis, Grid, Warp
from condflow.targets.warps import Bound

DEFAULT = ["affine", "tail", "spline"]
RADIAL = ["affine"] + ["radial"] * 10


def flow(flows=DEFAULT, members=4, n=3, d=1, size=0.5, seed=0):
    rng, chain = np.random.default_rng(seed), chain_of(flows, d)
    raw = size * (
        rng.normal(size=(chain.n_raw, 1, n)) + rng.normal(size=(chain.n_raw, members, n)) / 2
    )
    shared = 0.1 * rng.normal(size=(chain.n_shared, members, 1))
    return flow_density(chain, raw, shared, rng.dirichlet(np.full(members, 5.0)))


def mixture(k=4, n=3, d=1, apart=2.0, seed=0, correlated=False, **options):
    rng = np.random.default_rng(seed)
    shape = (k, n) if d == 1 else (k, n, d)
    scales = np.exp(0.5 * rng.normal(size=shape))
    if correlated:
        scales = np.tril(rng.normal(size=(*shape, d)), -1) + scales[..., None] * np.eye(d)
    log_weights = special.log_softmax(rng.normal(size=(k, n)), axis=0)
    return gaussian_mixture(log_weights, apart * rng.normal(size=shape), scales, **options)


def gaussians(weights, means, scales):
    """One row."""
    columns = (np.array(part, dtype=float)[:, None] for part in (np.log(weights), means, scales))
    return Distribution.of(gaussian_mixture(*columns))


def observed(latent, scale=1.0, step=None, lower=None, spike=None):
    """The latent density stretched, and then rounded, held at a bound or given an inner mass."""
    masses, offsets = [], [0.0]
    if lower is not None:
        masses, offsets = [lower], [-np.inf, 0.0]
    if spike is not None:
        masses, offsets = [*masses, spike], [*offsets, 0.5]
    grid = None if step is None else Grid(step, 0.0)
    axis = Axis(Warp(0.0, 1.0), scale, np.array(masses), np.array(offsets), (-9.0, 9.0), grid)
    return TransformedTarget(latent, axis)


def moved(density, seed=0):
    rng = np.random.default_rng(seed)
    return RowAffine(density, 5 * rng.normal(size=len(density)), rng.lognormal(size=len(density)))


def counts(mean=1.0, members=2, n=3, seed=0):
    rng = np.random.default_rng(seed)
    shares = special.softmax(rng.normal(size=(members, 3, n)), axis=1)
    means, sizes = mean * rng.lognormal(0, 0.3, shares.shape), rng.lognormal(2, 1, shares.shape)
    return NegativeBinomialMixture(rng.dirichlet(np.full(members, 5.0)), shares, means, sizes)


def losses():
    positive = Warp(0.0, 1.0).with_bound(Bound(0.0, -1, 1.0, 0.01, True), np.array([0.01, 9.0]))
    axis = Axis(positive, 1.0, np.empty(0), np.array([-3.0]), (-9.0, 9.0), bounds=(0.0, np.inf))
    return Hurdle.compound(counts(), TransformedTarget(mixture(apart=1.0), axis))
