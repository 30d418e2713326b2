"""What the tests of exposure, truncation and monotone effects share."""

import numpy as np
import pandas as pd

from condflow import KernelMixtureNetwork, MixtureDensityNetwork, NormalizingFlowNetwork

NETWORKS = [NormalizingFlowNetwork, MixtureDensityNetwork, KernelMixtureNetwork]


def quick(kind=NormalizingFlowNetwork, **settings):
    return kind(effort="fast", random_state=0, n_jobs=1, **settings)


def table(n, seed=0):
    """Features, a signal in them, and the generator for the noise."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"age": rng.uniform(-1, 1, n), "power": rng.normal(size=n)})
    X["zone"] = rng.choice(list("abc"), n)
    return (
        X,
        (0.6 * X["age"] + 0.3 * np.tanh(X["power"]) + 0.3 * (X["zone"] == "a")).to_numpy(),
        rng,
    )
