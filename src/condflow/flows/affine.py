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
    gain: Array  # 1 / scale
    log_det: Array


@stored("Affine")
@dataclass(frozen=True)
class Affine(Flow):
    """z = (y - location) / scale, for each target.

    Alone, it makes the network a Gaussian regression with a learned variance (Nix and Weigend,
    1994, "Estimating the mean and variance of the target probability distribution"). Unlike in
    z = a y + b, the location does not have to move when the scale shrinks.
    """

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
        # Subtract at full precision, and only then round to the gain's, which may be single.
        offset = (y - params.location).astype(params.gain.dtype, copy=False)
        return offset * params.gain, params.log_det

    def inverse(self, params: Parameters, z: Array) -> Array:
        return params.location + z / params.gain
