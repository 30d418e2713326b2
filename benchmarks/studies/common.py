"""What the studies share: their store, and the estimators of both libraries."""

import math
from pathlib import Path
from typing import Any

from benchmarks.accuracy.store import Store
from condflow import (
    ConditionalKDE,
    KernelMixtureNetwork,
    LeastSquaresCDE,
    MixtureDensityNetwork,
    NeighborKDE,
    NormalizingFlowNetwork,
    Target,
)

STORE = Store(Path(__file__).parents[1] / "results" / "studies")
BATCH = 256
PLAIN_TARGET = Target(None, None, None, None, warp=False)
NETWORKS = {
    "NFN": NormalizingFlowNetwork,
    "MDN": MixtureDensityNetwork,
    "KMN": KernelMixtureNetwork,
}
KERNELS = {kind.__name__: kind for kind in (ConditionalKDE, NeighborKDE, LeastSquaresCDE)}
CDE_NETWORKS = {
    "NFN": "NormalizingFlowEstimator",
    "MDN": "MixtureDensityNetwork",
    "KMN": "KernelMixtureNetwork",
}


def capped_epochs(rows: int) -> int:
    """cde's default of 1,000 epochs, but at most 4,000 steps."""
    return min(1000, 4000 // math.ceil(rows / BATCH))


def cde_model(name: str, n_features: int, seed: int = 0, **settings: Any) -> Any:
    import torch
    from cde import density_estimator

    torch.set_num_threads(1)
    torch.manual_seed(seed)
    kind = getattr(density_estimator, name)
    return kind(name=name, ndim_x=n_features, ndim_y=1, random_seed=seed, **settings)


def single_network(name: str, **settings: Any) -> Any:
    """One network on plain columns, with no regularisation or stopping unless it is asked for."""
    bare = {"x_noise": 0.0, "y_noise": 0.0, "dropout": 0.0, "weight_decay": 0.0}
    return NETWORKS[name](
        features="plain",
        target=PLAIN_TARGET,
        activation="tanh",
        n_members=1,
        early_stopping=False,
        n_jobs=1,
        verbose=False,
        **bare | settings,
    )
