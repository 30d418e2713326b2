"""Flows applied one after another."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from condflow.flows.base import Flow, Slots
from condflow.numerics.arrays import Array, Floats, namespace
from condflow.numerics.primitives import split
from condflow.persistence.registry import stored


@stored("Chain")
@dataclass(frozen=True)
class Chain:
    """The flows in order from the data to the base, for M models of n rows each.

    Raw parameters have shape (n_raw, M, n) and shared ones (n_shared, M, 1). Values have shape
    (d, G, M, n), where G is any batch; G and M may be 1.
    """

    flows: tuple[Flow, ...]
    n_targets: int

    @property
    def n_raw(self) -> int:
        return sum(flow.n_raw(self.n_targets) for flow in self.flows)

    @property
    def n_shared(self) -> int:
        return sum(flow.n_shared(self.n_targets) for flow in self.flows)

    def initial_shared(self, rng: np.random.Generator) -> Floats:
        return np.concatenate([flow.initial_shared(self.n_targets, rng) for flow in self.flows])

    @property
    def slots(self) -> Slots:
        """Where the raw locations and log scales are, in the first flow that has any."""
        offset = 0
        for flow in self.flows:
            if slots := flow.slots(self.n_targets):
                return Slots(slots.location + offset, slots.log_scale + offset)
            offset += flow.n_raw(self.n_targets)
        return Slots.none(self.n_targets)

    def constrain(self, raw: Array, shared: Array, exact: bool = False) -> tuple[Any, ...]:
        """If `exact`, the flows that do not survive rounding get double precision."""
        d = self.n_targets
        raws = split(raw[:, None], [flow.n_raw(d) for flow in self.flows])
        shareds = split(shared, [flow.n_shared(d) for flow in self.flows])
        params = []
        for position, (flow, *parts) in enumerate(zip(self.flows, raws, shareds, strict=True)):
            if exact and not flow.survives_rounding:
                parts = [part.astype(float) for part in parts]
            params.append(flow.constrain(parts[0], parts[1], d, position))
        return tuple(params)

    def forward(self, params: tuple[Any, ...], y: Array) -> tuple[Array, Array]:
        log_det = 0.0
        for flow, flow_params in zip(self.flows, params, strict=True):
            y, step = flow.forward(flow_params, y)
            log_det = log_det + step
        return y, namespace(y).broadcast_to(log_det, y.shape[1:])

    def inverse(self, params: tuple[Any, ...], z: Array, one_piece: bool = False) -> Array:
        """`one_piece` promises that no knot lies among the G values, so one bin search serves."""
        for flow, flow_params in zip(reversed(self.flows), reversed(params), strict=True):
            if one_piece:
                flow_params = flow.piece(flow_params, z[:, z.shape[1] // 2, None])
            z = flow.inverse(flow_params, z)
        return z


def by_row(change: Callable[[Array], Array], params: tuple[Any, ...]) -> tuple[Any, ...]:
    """A chain's parameters with each array changed. Shared weights are tuples, and stay whole."""
    return tuple(
        each._make(part if isinstance(part, tuple) else change(part) for part in each)
        for each in params
    )


def of_member(member: int, params: tuple[Any, ...]) -> tuple[Any, ...]:
    """One model's parameters. Shared weights are matrices, so their M axis is the third last."""

    def select(part: Any) -> Any:
        if isinstance(part, tuple):
            return tuple(matrix[..., member : member + 1, :, :] for matrix in part)
        return part[..., member : member + 1, :]

    return tuple(each._make(map(select, each)) for each in params)
