"""Flows for each target, conditioned on the targets before it."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from condflow.flows.affine import Affine
from condflow.flows.base import Flow, Slots
from condflow.flows.chain import Chain
from condflow.flows.spline import Spline
from condflow.flows.tail import Tail
from condflow.numerics.arrays import Array, Floats, namespace, strictly_lower
from condflow.numerics.primitives import split
from condflow.persistence.registry import stored

SATURATION = 5.0  # the conditioner's inputs level off here, which keeps the moments finite


class Parameters(NamedTuple):
    centre: Array  # (d, 1, M, n)
    lower: Array  # (d, d, 1, M, n)
    context: Array  # (hidden, 1, M, n)
    raw: Array  # (inner parameters, d, 1, M, n)
    weights: tuple[Array, ...]  # each (d - 1, M, outputs, inputs)


@stored("Autoregressive")
@dataclass(frozen=True)
class Autoregressive(Flow):
    """z_j = f(r_j; raw_j + g_j(y_1, ..., y_j-1)), where f is the chain of `flows`.

    r = (I + L) (y - centre) is the residual of a linear regression on the earlier targets, whose
    slopes L vary by row. The conditioner g_j is a network of `hidden` units a layer, which also
    reads a summary of the row. After Papamakarios, Pavlakou and Murray (2017), "Masked
    Autoregressive Flow for Density Estimation", https://arxiv.org/abs/1705.07057.
    """

    flows: tuple[Flow, ...] = (Affine(), Tail(), Spline())
    hidden: int = 32

    def __post_init__(self) -> None:
        object.__setattr__(self, "flows", tuple(self.flows))
        if not self.flows or not all(getattr(flow, "elementwise", False) for flow in self.flows):
            raise ValueError("Autoregressive takes one or more Affine, Spline and Tail flows.")

    @property
    def _inner(self) -> Chain:
        return Chain(self.flows, 1)

    def _raw_sizes(self, d: int) -> list[int]:
        return [d, d * (d - 1) // 2, self.hidden, self._inner.n_raw * d]

    def _weight_shapes(self, d: int) -> list[tuple[int, int, int]]:
        hidden = self.hidden
        layers = [(hidden, d - 1), (hidden, 1), (hidden, hidden), (self._inner.n_raw, hidden)]
        return [(d - 1, *shape) for shape in layers]

    def n_raw(self, d: int) -> int:
        return sum(self._raw_sizes(d))

    def n_shared(self, d: int) -> int:
        return sum(map(math.prod, self._weight_shapes(d)))

    def initial_shared(self, d: int, rng: np.random.Generator) -> Floats:
        first, bias, second, last = self._weight_shapes(d)
        n_earlier = np.arange(1, d).reshape(-1, 1, 1)
        parts = [
            rng.normal(size=first) / np.sqrt(n_earlier),
            rng.normal(size=bias),
            rng.normal(size=second) / math.sqrt(self.hidden),
            np.zeros(last),
        ]
        return np.concatenate([part.ravel() for part in parts])

    def slots(self, d: int) -> Slots:
        start = sum(self._raw_sizes(d)[:-1])
        return Slots(np.arange(d)[None], start + self._inner.slots.log_scale * d + np.arange(d))

    def for_base(self, deviation: float) -> Self:
        return replace(self, flows=tuple(flow.for_base(deviation) for flow in self.flows))

    def constrain(self, raw: Array, shared: Array, d: int, position: int) -> Parameters:
        xp = namespace(raw)
        centre, lower, context, inner = split(raw, self._raw_sizes(d))
        shapes = self._weight_shapes(d)
        pieces = split(shared, [math.prod(shape) for shape in shapes])
        first, *others = (
            xp.moveaxis(piece.reshape(*shape, shared.shape[1]), -1, 1)
            for piece, shape in zip(pieces, shapes, strict=True)
        )
        earlier = np.tri(d - 1, dtype=raw.dtype)[:, None, None]
        return Parameters(
            centre,
            strictly_lower(lower, d),
            context,
            inner.reshape(self._inner.n_raw, d, *raw.shape[1:]),
            (first * earlier, *others),
        )

    def _conditioner(self, params: Parameters, y: Array, which: slice) -> Array:
        """What the earlier targets add to the raw parameters of `which` of the later ones."""
        xp = namespace(y, params.raw)
        first, bias, second, last = (weight[which] for weight in params.weights)
        _, n_values, n_members, n = y.shape
        # As (..., M, units, G n), so that one product serves all of a model's values.
        seen = xp.moveaxis(SATURATION * xp.tanh(y[:-1] / SATURATION), -2, 0)
        hidden = first @ seen.reshape(n_members, len(y) - 1, n_values * n).astype(first.dtype)
        hidden = hidden.reshape(*hidden.shape[:-1], n_values, n)
        hidden += bias[..., None] + xp.moveaxis(params.context, -2, 0)
        hidden = xp.maximum(hidden, 0.0).reshape(*hidden.shape[:-2], n_values * n)
        offsets = (last @ xp.maximum(second @ hidden, 0.0)).astype(y.dtype, copy=False)
        return offsets.reshape(*offsets.shape[:-1], n_values, n).transpose(2, 0, 3, 1, 4)

    def _constrain_inner(self, raw: Array) -> tuple[Any, ...]:
        return self._inner.constrain(raw, raw[:0])

    def forward(self, params: Parameters, y: Array) -> tuple[Array, Array]:
        xp = namespace(y, params.raw)
        residual = y - params.centre
        residual = residual + (params.lower * residual).sum(axis=1)
        offsets = self._conditioner(params, xp.broadcast_to(y, residual.shape), slice(None))
        raw = params.raw + xp.pad(offsets, [(0, 0), (1, 0), (0, 0), (0, 0), (0, 0)])
        z, log_det = self._inner.forward(self._constrain_inner(raw), residual[None, None])
        return z[0, 0], log_det[0].sum(axis=0)

    def inverse(self, params: Parameters, z: Array) -> Array:
        xp = namespace(z, params.raw)
        residual = xp.zeros_like(z + params.centre)
        for target in range(len(z)):
            raw = params.raw[:, target]
            if target:
                y = params.centre + residual
                raw = raw + self._conditioner(params, y, slice(target - 1, target))[:, 0]
            r = self._inner.inverse(self._constrain_inner(raw), z[target][None, None])[0, 0]
            r = r - (params.lower[target] * residual).sum(axis=0)
            residual = xp.where(np.arange(len(z)).reshape(-1, 1, 1, 1) == target, r, residual)
        return params.centre + residual
