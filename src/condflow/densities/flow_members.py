"""A chain of flows for each member and row, in double precision or, for speed, in single."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.special import ndtri

from condflow.distribution.density import Density, Rows
from condflow.flows import Affine, Chain
from condflow.flows.chain import by_row
from condflow.numerics.arrays import Floats, categorical, take_last
from condflow.numerics.parallel import cached


@dataclass(eq=False)
class FlowMembers(Density):
    """The constrained parameters of M members for n rows."""

    chain: Chain
    constrained: tuple[Any, ...]
    log_weights: Floats
    n: int
    from_single: bool = False  # whether the raw parameters were in single precision
    in_single: bool = False  # whether the flows are to compute in it

    def __post_init__(self) -> None:
        self.n_targets = self.chain.n_targets

    @property
    def dtype(self) -> type:
        return np.float32 if self.in_single else np.float64

    @cached
    def params(self) -> tuple[Any, ...]:
        first, *others = by_row(lambda part: part.astype(self.dtype, copy=False), self.constrained)
        if self.n_targets == 1 and self.in_single:  # y - location needs double precision
            first = first._replace(location=self.constrained[0].location)
        return first, *others

    def __len__(self) -> int:
        return self.n

    def take(self, rows: Rows) -> Self:
        n = len(range(self.n)[rows]) if isinstance(rows, slice) else len(rows)
        taken = by_row(lambda part: take_last(part, rows), self.constrained)
        return replace(self, constrained=taken, n=n)

    def single_precision(self) -> Self:
        located = self.n_targets > 1 or isinstance(self.chain.flows[0], Affine)
        return replace(self, in_single=True) if self.from_single and located else self

    def _forward(self, y: Floats) -> tuple[Floats, Floats]:
        """Here and in `_inverse`, what overflows in single precision is done again in double."""
        if not self.in_single:
            return self.chain.forward(self.params, y)
        z, log_det = self.chain.forward(self.params, y.astype(np.float32) if len(y) > 1 else y)
        if (finite := np.isfinite(z).all(axis=0)).all():
            return z, log_det
        exact_z, exact_log_det = replace(self, in_single=False)._forward(y)
        # Cast back to single precision, so that no row's answer depends on the other rows.
        z = np.where(finite, z, exact_z.astype(z.dtype))
        return z, np.where(finite, log_det, exact_log_det.astype(log_det.dtype))

    def _inverse(self, z: Floats, one_piece: bool = False) -> Floats:
        y = self.chain.inverse(self.params, z.astype(self.dtype, copy=False), one_piece)
        if (finite := np.isfinite(y)).all():
            return y
        if self.in_single:
            return np.where(finite, y, replace(self, in_single=False)._inverse(z, one_piece))
        return np.where(np.isnan(y), np.copysign(np.inf, z), y)  # from a flow that met infinity

    def _draw(self, uniforms: Floats) -> Floats:
        """Shape (d, G, n). Draws are grouped by member, so each passes through one chain only."""
        size, n = len(self.log_weights), uniforms.shape[1]
        chosen = categorical(np.exp(self.log_weights), uniforms[..., -1])
        queues = np.cumsum(chosen[:, None] == np.arange(size)[:, None], axis=0)
        place = np.take_along_axis(queues, chosen[:, None], axis=1)[:, 0] - 1
        z = np.zeros((self.n_targets, place.max() + 1, size, n))
        z[:, place, chosen, np.arange(n)] = np.moveaxis(ndtri(uniforms[..., :-1]), -1, 0)
        return self.chain.inverse(self.params, z)[:, place, chosen, np.arange(self.n)]
