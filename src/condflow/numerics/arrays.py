"""Functions that serve NumPy and JAX arrays alike, so that each formula is written once."""

import math
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import special

Array: TypeAlias = Any  # a NumPy array, a JAX array or a JAX tracer
Floats: TypeAlias = NDArray[np.float64]
Index: TypeAlias = NDArray[np.intp]

LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)


def namespace(*arrays: Array) -> ModuleType:
    """`jax.numpy` if any of the arrays is JAX's, else `numpy`."""
    for array in arrays:
        if not isinstance(array, np.ndarray | np.generic | float | int):
            return array.__array_namespace__()
    return np


def logsumexp(x: Array, axis: int = 0) -> Array:
    xp = namespace(x)
    peak = xp.max(x, axis=axis, keepdims=True)
    peak = xp.where(xp.isfinite(peak), peak, 0.0)
    with np.errstate(divide="ignore"):
        return xp.log(xp.sum(xp.exp(x - peak), axis=axis)) + xp.squeeze(peak, axis)


def normal_logpdf(z: Array) -> Array:
    return -0.5 * z * z - LOG_SQRT_2PI


def normal_log_mass(lower: Array, upper: Array) -> Array:
    """log P(lower < Z < upper) for a standard normal Z, accurate far out in either tail."""
    xp, log_ndtr = namespace(lower, upper), special.log_ndtr
    if xp is not np:
        from jax.scipy.special import log_ndtr
    # Mirrored into the left half, neither CDF is rounded to 1.
    mirror = lower > -upper
    near = log_ndtr(xp.where(mirror, -lower, upper))
    far = log_ndtr(xp.where(mirror, -upper, lower))
    with np.errstate(divide="ignore"):
        return near + xp.log(-xp.expm1(far - near))


def take_last(array: Array, rows: Array) -> Array:
    """`array[..., rows]`, but C-contiguous, which keeps later operations fast."""
    if isinstance(rows, slice):
        part = array[..., rows]
        return part if part.size == array.size and rows.step is None else np.ascontiguousarray(part)
    return array.take(rows, axis=-1)


def positive(raw: Array, limit: float) -> Array:
    """exp(raw), held within exp(-limit) and exp(limit)."""
    xp = namespace(raw)
    return xp.exp(xp.clip(raw, -limit, limit))


def total(values: Array) -> Array:
    """The sum over the first axis, which is free if there is only one term."""
    return values[0] if len(values) == 1 else values.sum(axis=0)


def strictly_lower(entries: Array, d: int) -> Array:
    """Matrices (d, d, ...) that hold the d (d - 1) / 2 entries below the diagonal, row by row."""
    xp = namespace(entries)
    source = np.zeros((d, d), dtype=int)
    source[np.tril_indices(d, -1)] = 1 + np.arange(len(entries))
    return xp.concatenate([xp.zeros((1, *entries.shape[1:]), entries.dtype), entries])[source]


def solve_unit_lower(lower: Array, z: Array) -> Array:
    """The y for which y + lower y = z, where `lower` comes from `strictly_lower`."""
    for column in range(len(z)):
        z = z - lower[:, column] * z[column]
    return z


def power(x: Floats, order: int) -> Floats:
    return x if order == 1 else x * power(x, order - 1)  # `**` is ten times slower


def log_average(log_values: Floats, log_weights: Floats) -> Floats:
    """The log of the weighted average over axis 1."""
    if log_values.shape[1] == 1:
        return log_values[:, 0]
    return logsumexp(log_values + log_weights, axis=1)


def categorical(weights: Floats, uniforms: Floats) -> Index:
    """The component that each uniform number (G, n) picks, for weights (K, n) or (K, 1)."""
    size, n = weights.shape
    # Adding i to row i's cumulative weights sorts them all, so one binary search serves every row.
    lifted = (np.minimum(np.cumsum(weights, axis=0), 1.0) + np.arange(n)).T.ravel()
    found = np.searchsorted(lifted, uniforms + np.arange(n))
    return np.clip(found - size * np.arange(n), 0, size - 1)
