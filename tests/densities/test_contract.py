"""Every kind of density meets the contract, and the contract catches a wrong one."""

import pytest

from condflow import Distribution
from condflow.densities.transformed_target import AffineTarget
from tests.contract import check_distribution
from tests.densities.examples import RADIAL, counts, flow, losses, mixture, moved, observed

CASES = {
    "one member": lambda: flow(members=1),
    "ensemble": flow,
    "wild ensemble": lambda: flow(size=1.5),
    "radial": lambda: flow(RADIAL, members=1),
    "planar": lambda: flow(["affine", "planar", "planar", "tail"], members=2, size=1.0),
    "mixture": mixture,
    "far modes": lambda: mixture(apart=1000.0),
    "kernels": lambda: mixture(k=300, n=1),
    "large offset": lambda: AffineTarget(flow(), 1e9, 1.0),
    "tiny units": lambda: AffineTarget(mixture(), 0.0, 1e-12),
    "ratings": lambda: observed(flow(), step=1.0),
    "counts": lambda: observed(mixture(), scale=40.0, step=1.0, lower=0.0),
    "cents": lambda: observed(mixture(), scale=5.0, step=0.01),
    "claims": lambda: observed(flow(), lower=0.0, spike=0.7),
    "moved by row": lambda: moved(flow()),
    "negative binomials": counts,
    "large negative binomials": lambda: counts(mean=3000.0),
    "losses": losses,
    "joint mixture": lambda: mixture(d=2, n=1),
    "correlated mixture": lambda: mixture(d=2, n=1, correlated=True),
    "joint flow": lambda: flow(["affine", "triangular", "radial", "spline"], n=1, d=2, size=0.3),
    "autoregressive": lambda: flow(["autoregressive"], members=2, n=1, d=3, size=0.3),
}


@pytest.mark.parametrize("name", CASES)
def test_contract(name):
    check_distribution(Distribution.of(CASES[name]()))


@pytest.mark.parametrize(
    "name", ["ensemble", "far modes", "counts", "claims", "losses", "joint mixture"]
)
def test_pool_meets_the_contract(name):
    check_distribution(Distribution.of(CASES[name]()).pool())
