"""Moves and widens predictions, in the head's own parameters."""

import numpy as np

from condflow.nn.heads import Head
from condflow.numerics.arrays import Floats


def widened(
    head: Head, raw: np.ndarray, centre: Floats, spread: Floats, shift: Floats, factor: Floats
) -> np.ndarray:
    """`raw` (n_raw, M, n), whose `centre` and `spread` (d, M, n) get this shift and factor.

    What is added is unknown, so the shape fades toward a Gaussian as the factor grows.
    """
    kept = np.broadcast_to(np.maximum(factor, 1.0) ** -2.0, centre.shape)
    result, (location, log_scale) = raw * kept.min(axis=0), head.slots
    result[location] = kept * raw[location] + (1 - kept) * centre + shift
    result[log_scale] = kept * raw[log_scale] + (1 - kept) * np.log(spread) + np.log(factor)
    return result
