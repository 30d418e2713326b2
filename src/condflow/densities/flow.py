"""From a network's outputs to the density of its chain of flows."""

import math

import numpy as np

from condflow.densities.joint_flow import JointFlowDensity
from condflow.densities.univariate_flow import FlowDensity
from condflow.distribution.density import Density
from condflow.flows import Affine, Chain
from condflow.flows.chain import by_row
from condflow.numerics.arrays import Array, Floats


def flow_density(
    chain: Chain, raw: Array, shared: Array, weights: Floats, log_temperature: Floats | None = None
) -> Density:
    """The mixture of M members: raw is (P, M, n), shared (S, M, 1) and weights (M,).

    `log_temperature`, (M, 1) or (d, M, 1), is the log standard deviation of each member's Gaussian
    base. It becomes one more affine flow at the end of the chain.
    """
    d, n = chain.n_targets, raw.shape[-1]
    if log_temperature is not None:
        widest = math.exp(max(log_temperature.max(), 0.0))
        chain = Chain(tuple(flow.for_base(widest) for flow in chain.flows), d)
    used = slice(None) if (weights > 0).all() else weights > 0
    params = chain.constrain(raw[:, used], shared[:, used], exact=True)
    if log_temperature is not None:
        by_target = np.broadcast_to(log_temperature, (d, len(weights), 1))[:, used]
        fixed = np.concatenate([0 * by_target, by_target])
        last = Chain((Affine(),), d).constrain(fixed, fixed[:0])
        params += by_row(lambda part: np.broadcast_to(part, (*part.shape[:-1], n)), last)
        chain = Chain((*chain.flows, Affine()), d)
    kind = FlowDensity if d == 1 else JointFlowDensity
    return kind(chain, params, np.log(weights[used])[:, None], n, raw.dtype == np.float32)
