"""Pictures of distributions and models. Each draws on Matplotlib axes, and returns them."""

from condflow.plots.along import fan, heatmap
from condflow.plots.checks import coverage, pit, training
from condflow.plots.curves import against_truth, cdf, density
from condflow.plots.joint import contours
from condflow.plots.steps import flow_stack, flow_steps

__all__ = [
    "against_truth",
    "cdf",
    "contours",
    "coverage",
    "density",
    "fan",
    "flow_stack",
    "flow_steps",
    "heatmap",
    "pit",
    "training",
]
