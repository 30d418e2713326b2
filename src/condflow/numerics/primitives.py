"""Small operations whose quick form differs between NumPy and compiled JAX."""

from collections.abc import Sequence
from functools import cache
from itertools import accumulate, pairwise

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial
from scipy.special import erfcx, ndtr

from condflow.numerics.arrays import Array, namespace

HUGE = 1e9  # beyond this, log(1 + r^2) is 2 log r to the last digit


def rank(x: Array, thresholds: Array) -> Array:
    """How many of the thresholds, which lie along the first axis, each value reaches."""
    reached = x >= thresholds
    if namespace(reached) is np:  # widening each flag to 64 bits would take most of the time
        return reached.view(np.uint8).sum(axis=0, dtype=np.min_scalar_type(len(thresholds)))
    return reached.sum(axis=0)


def pick(index: Array, *tables: Array) -> list[Array]:
    """`table[index[i], i]` for each table, whose other axes broadcast against the index."""
    xp, size = namespace(index), len(tables[0])
    if xp is np:
        cells, flat = tables[0][0].size, index.astype(np.intp)
        flat *= cells
        flat += np.arange(cells).reshape(tables[0].shape[1:])
        return [table.take(flat, mode="clip") for table in tables]
    # Under XLA, a masked sum beats a gather, whose gradient is a scatter.
    chosen = xp.arange(size).reshape(-1, *[1] * index.ndim) == index
    return [xp.sum(xp.where(chosen, table, 0.0), axis=0) for table in tables]


def running_sums(values: Array) -> Array:
    """0, then the cumulative sums along the first axis. `cumsum` is far slower in both."""
    if (xp := namespace(values)) is not np:
        triangle = np.tri(len(values) + 1, len(values), -1, dtype=values.dtype)
        return xp.tensordot(triangle, values, axes=1)
    sums = np.empty((len(values) + 1, *values.shape[1:]), values.dtype)
    sums[0] = 0.0
    for index, value in enumerate(values):
        np.add(sums[index], value, out=sums[index + 1])
    return sums


def log1p_square(r: Array) -> Array:
    """log(1 + r^2) for r >= 0, also where the square would overflow."""
    if (xp := namespace(r)) is np and not (r > HUGE).any():
        return np.log1p(r * r)
    return xp.log1p(xp.minimum(r, HUGE) ** 2) + 2 * xp.log(xp.maximum(r / HUGE, 1.0))


@cache
def _tail_polynomial() -> list[float]:
    """Phi(-z) exp(z^2 / 2) / t in powers of t = 1 / (4 + z), the highest first."""

    def factor(t: np.ndarray) -> np.ndarray:
        return erfcx((1 / t - 4) / np.sqrt(2)) / (2 * t)

    fitted = Chebyshev.interpolate(factor, 8, domain=[1 / 17, 1 / 4])
    return fitted.convert(kind=Polynomial).coef[::-1].tolist()


def normal_cdf(z: np.ndarray) -> np.ndarray:
    """In single precision, a polynomial gives six digits in a third of SciPy's time."""
    if z.dtype != np.float32:
        return ndtr(z)
    t, (highest, *others) = 1 / (4 + np.abs(z)), _tail_polynomial()
    tail = highest * t
    for coefficient in others:
        tail += coefficient
        tail *= t
    tail *= np.exp(-0.5 * z * z)
    return np.abs((z > 0).astype(z.dtype) - tail)


def tanh(x: Array) -> Array:
    """In single precision, as in training: NumPy takes four times as long in double."""
    return namespace(x).tanh(x.astype(np.float32, copy=False))


def silu(x: Array) -> Array:
    """x / (1 + exp(-x)) in single precision. NumPy's `exp` is far faster than SciPy's `expit`."""
    if (xp := namespace(x)) is not np:
        half = 0.5 * x
        return half * (1 + xp.tanh(half))
    x = x.astype(np.float32, copy=False)
    with np.errstate(over="ignore"):
        denominator = np.exp(negated := -x, out=negated)
    denominator += 1
    return np.divide(x, denominator, out=denominator)


def split(array: Array, sizes: Sequence[int]) -> list[Array]:
    """Consecutive pieces of these sizes along the first axis."""
    edges = tuple(accumulate(sizes, initial=0))
    if namespace(array) is np:
        return [array[start:end] for start, end in pairwise(edges)]
    from condflow.numerics import gradients

    return gradients.split(array, edges)


def add_to_rows(array: Array, rows: np.ndarray, values: Array) -> Array:
    """`array[..., rows[k, j], :] += values[..., j, :]`, in place if NumPy holds the array."""
    if namespace(array) is np:
        for positions in rows:
            array[..., positions, :] += values
        return array
    moves = np.zeros((array.shape[-2], rows.shape[1]), dtype=array.dtype)
    moves[rows, np.arange(rows.shape[1])] = 1.0
    return array + moves @ values


def product(matrix: Array, columns: Array) -> Array:
    if namespace(matrix, columns) is np:
        return matrix @ columns
    from condflow.numerics import gradients

    return gradients.product(matrix, columns)
