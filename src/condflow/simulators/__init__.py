"""Data whose true conditional distribution is known."""

from condflow.simulators.base import Simulator
from condflow.simulators.regression import (
    Econ,
    HeteroscedasticSine,
    LinearGaussian,
    LinearStudentT,
    Salaries,
    SkewNormal,
)
from condflow.simulators.series import ArmaJump, JumpDiffusion
from condflow.simulators.shapes import GaussianMixture, RotatingMoons

__all__ = [
    "ArmaJump",
    "Econ",
    "GaussianMixture",
    "HeteroscedasticSine",
    "JumpDiffusion",
    "LinearGaussian",
    "LinearStudentT",
    "RotatingMoons",
    "Salaries",
    "Simulator",
    "SkewNormal",
]
