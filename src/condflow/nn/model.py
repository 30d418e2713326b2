"""The Normalizing Flow Network, from the features to the loss.

    features x  --MLP-->  flow parameters  --constrain-->  a flow f for each row
    log p(y | x) = log N(f(y); 0, I) + log |det df/dy|
    loss = -mean log p(y | x)

Arrays have the rows on their last axis. The same lines train in JAX and validate in NumPy.
"""

from dataclasses import dataclass

import numpy as np

from condflow.densities.flow import flow_density
from condflow.distribution.density import Density
from condflow.flows.base import Slots
from condflow.flows.chain import Chain
from condflow.nn.heads import Head, by_target, finite_ends, point_or_interval
from condflow.nn.mlp import MLP
from condflow.numerics.arrays import Array, Floats, normal_logpdf
from condflow.persistence.registry import stored

NORMAL_95 = 1.645  # the 95% quantile


def loss(
    weights: Array,
    network: MLP,
    x: Array,
    y: Array,
    upper: Array | None,
    row_weights: Array,
    dropout_mask: Array | None = None,
) -> tuple[Array, Array]:
    """The penalised loss of a batch, and the negative log likelihood in it.

    x is (width, n) and y is (d, n). Where `upper` differs from y, the target lies between the two.
    """
    parts = network.parts(weights)
    raw = network.raw(parts, x, dropout_mask)[:, None]  # the flow's parameters for each row
    shared = parts.shared[:, None, None]
    nll = -network.head.log_likelihood(raw, shared, y, upper)[0] @ row_weights
    return nll + (row_weights * network.head.penalty(raw, shared)).sum(), nll


@stored("FlowHead")
@dataclass(frozen=True)
class NormalizingFlow(Head):
    """The head that reads a network's outputs as the parameters of a chain of flows."""

    chain: Chain

    def log_likelihood(
        self, raw: Array, shared: Array, y: Array, upper: Array | None, log_temperature: Array = 0.0
    ) -> Array:
        values = y[:, None, None] if upper is None else finite_ends(y, upper)[None]
        z, log_det = self.chain.forward(self.chain.constrain(raw, shared), values)
        cooled = by_target(log_temperature, len(y))[:, None].astype(z.dtype)
        z, log_det = z * np.exp(-cooled), log_det - cooled.sum(axis=0)
        if upper is None:
            return (normal_logpdf(z).sum(axis=0) + log_det)[0]  # the change of variables
        return point_or_interval(y, upper, z[0], log_det)

    def squared_scores(self, raw: Floats, shared: Floats, y: Floats) -> Floats:
        return self.chain.forward(self.chain.constrain(raw, shared), y[:, None, None])[0][:, 0] ** 2

    def centre_and_spread(self, raw: Floats, shared: Floats) -> tuple[Floats, Floats]:
        steps = np.eye(self.n_targets) * NORMAL_95
        z = np.hstack([0 * steps[:, :1], steps, -steps])[..., None, None]
        y = self.chain.inverse(self.chain.constrain(raw, shared), z)
        up, down = np.split(y[:, 1:], 2, axis=1)
        return y[:, 0], np.linalg.norm(up - down, axis=1) / (2 * NORMAL_95)

    def density(
        self, raw: Floats, shared: Floats, log_temperature: Floats, weights: Floats
    ) -> Density:
        tempered = log_temperature if log_temperature.any() else None
        return flow_density(self.chain, raw, shared, weights, tempered)

    def initial_shared(self, y: Floats, rng: np.random.Generator) -> Floats:
        return self.chain.initial_shared(rng)

    @property
    def n_targets(self) -> int:
        return self.chain.n_targets

    @property
    def n_raw(self) -> int:
        return self.chain.n_raw

    @property
    def n_shared(self) -> int:
        return self.chain.n_shared

    @property
    def slots(self) -> Slots:
        return self.chain.slots
