"""A shift and a scale for each target."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from condflow.flows.base import Flow, Slots
from condflow.numerics.arrays import Array, namespace, total
from condflow.numerics.primitives import split
from condflow.persistence.registry import stored

MAX_LOG_SCALE = 15.0


class Parameters(NamedTuple):
    location: Array
    gain: Array
    log_det: Array


@stored("Affine")
@dataclass(frozen=True)
class Affine(Flow):
    """z = (y - location) / scale. In this form the location stays put while the scale shrinks."""

    elementwise = True

    def n_raw(self, d: int) -> int:
        return 2 * d

    def slots(self, d: int) -> Slots:
        return Slots(np.arange(d)[None], d + np.arange(d)[None])

    def constrain(self, raw: Array, shared: Array, d: int, position: int) -> Parameters:
        xp = namespace(raw)
        location, log_scale = split(raw, [d, d])
        log_gain = -xp.clip(log_scale, -MAX_LOG_SCALE, MAX_LOG_SCALE)
        return Parameters(location, xp.exp(log_gain), total(log_gain))

    def forward(self, params: Parameters, y: Array) -> tuple[Array, Array]:
        # The gain sets the precision, which may be single once the location is out of the way.
        offset = (y - params.location).astype(params.gain.dtype, copy=False)
        return offset * params.gain, params.log_det

    def inverse(self, params: Parameters, z: Array) -> Array:
        return params.location + z / params.gain
