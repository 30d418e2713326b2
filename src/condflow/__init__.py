"""Predict the whole distribution p(y | x) from a table."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from condflow import forks  # noqa: F401  (it must be watching before any fork)

if TYPE_CHECKING:
    from condflow.distribution.broadcasting import ExtrapolationWarning
    from condflow.distribution.distribution import Distribution
    from condflow.estimators.answers import predict_partitions
    from condflow.estimators.base import predict_dist
    from condflow.estimators.conformal import Conformal
    from condflow.estimators.kernels import ConditionalKDE, LeastSquaresCDE, NeighborKDE
    from condflow.estimators.loading import load
    from condflow.estimators.networks import (
        KernelMixtureNetwork,
        MixtureDensityNetwork,
        NormalizingFlowNetwork,
    )
    from condflow.evaluation.explanation import explain
    from condflow.nn.flow_head import FlowHead
    from condflow.targets.target import Target

__version__ = "0.1.0"
__all__ = [
    "ConditionalKDE",
    "Conformal",
    "Distribution",
    "ExtrapolationWarning",
    "FlowHead",
    "KernelMixtureNetwork",
    "LeastSquaresCDE",
    "MixtureDensityNetwork",
    "NeighborKDE",
    "NormalizingFlowNetwork",
    "Target",
    "explain",
    "load",
    "predict_dist",
    "predict_partitions",
]

# Names are imported on first use, so that the command line starts without scikit-learn.
_HOMES = {
    "distribution.broadcasting": ["ExtrapolationWarning"],
    "distribution.distribution": ["Distribution"],
    "estimators.answers": ["predict_partitions"],
    "estimators.base": ["predict_dist"],
    "estimators.loading": ["load"],
    "estimators.conformal": ["Conformal"],
    "estimators.kernels": ["ConditionalKDE", "LeastSquaresCDE", "NeighborKDE"],
    "estimators.networks": [
        "KernelMixtureNetwork",
        "MixtureDensityNetwork",
        "NormalizingFlowNetwork",
    ],
    "evaluation.explanation": ["explain"],
    "nn.flow_head": ["FlowHead"],
    "targets.target": ["Target"],
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"condflow.{module}"), name)
    if name in ("evaluation", "flows", "plots", "report", "simulators"):
        return import_module(f"condflow.{name}")
    raise AttributeError(f"module 'condflow' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
