"""Invertible maps from the data toward a standard normal, and their chain."""

from condflow.flows.affine import Affine
from condflow.flows.autoregressive import Autoregressive
from condflow.flows.base import Flow, register_flow
from condflow.flows.chain import Chain
from condflow.flows.names import chain_of
from condflow.flows.planar import Planar
from condflow.flows.radial import Radial
from condflow.flows.spline import Spline
from condflow.flows.tail import Tail
from condflow.flows.triangular import Triangular

__all__ = [
    "Affine",
    "Autoregressive",
    "Chain",
    "Flow",
    "Planar",
    "Radial",
    "Spline",
    "Tail",
    "Triangular",
    "chain_of",
    "register_flow",
]
