"""Standardised rows, and the held-out likelihood by which smoothing is chosen."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from condflow.data.examples import Examples
from condflow.data.subsampling import subsample
from condflow.distribution.density import Rows
from condflow.numerics.arrays import LOG_SQRT_2PI, Floats, normal_log_mass, normal_logpdf
from condflow.numerics.distinct import distinct_rows
from condflow.numerics.thread_limits import one_blas_thread

BANDWIDTH_LIMITS = 1e-3, 1e2  # of a search, in standard deviations
BLOCK = 2**17  # pairs of rows that are held at once
_PAIRS = 3_000_000  # a search scores about this many pairs of rows at each step,
_MIN_QUERIES = 250  # but never fewer held-out rows than this
_FAR = 1e4  # takes the place of an open end
LOWEST_LOGIT = -300


@dataclass(frozen=True)
class Points:
    """Rows whose features and targets are in standard deviations."""

    x: Floats  # (n, k)
    y: Floats  # (n, d), where the kernels sit
    lower: Floats  # (n, d)
    upper: Floats  # (n, d)
    weights: Floats
    groups: NDArray[np.intp]  # a row is never predicted from its own group

    @classmethod
    def of(cls, x: Floats, examples: Examples, y_scale: Floats) -> Self:
        """Unless there are groups, copies of a row count as one, since they would reward spikes.

        Ties on a grid or at a mass are no copies: they are what is to be predicted.
        """
        groups = examples.groups
        if groups is None:
            apart = np.where((examples.lower < examples.upper).all(axis=1), np.arange(len(x)), -1)
            groups = distinct_rows(np.column_stack([x, examples.points, apart]))[1]
        examples = examples.dequantized()
        y, lower, upper = (v / y_scale for v in (examples.points, examples.lower, examples.upper))
        return cls(x, y, lower.clip(min=-_FAR), upper.clip(max=_FAR), examples.weights, groups)

    def __len__(self) -> int:
        return len(self.weights)

    def take(self, rows: Rows) -> Self:
        return type(self)(*(field[rows] for field in vars(self).values()))

    def sample(self, count: int, rng: np.random.Generator) -> Self:
        return self.take(subsample(len(self), count, rng))

    def jittered(self, rng: np.random.Generator) -> Self:
        """Squared error needs a density, so this moves values to random places in their cells."""
        y = self.y + np.minimum(self.upper - self.lower, 1.0) * rng.uniform(-0.5, 0.5, self.y.shape)
        return replace(self, y=y, lower=y, upper=y)

    def blocks(self, width: int) -> Iterator[Self]:
        """Runs of rows, so short that `width` numbers for each row stay in the cache."""
        step = max(BLOCK // width, 4)
        return (self.take(slice(start, start + step)) for start in range(0, len(self), step))

    @property
    def effective_size(self) -> float:
        return float(self.weights.sum() ** 2 / (self.weights**2).sum())


def held_out(train: Points, validation: Points | None, rng: np.random.Generator) -> Points | None:
    """The rows on which a search is scored, with weights that sum to 1. None if there are none."""
    if validation is not None:
        queries = replace(validation, groups=np.full(len(validation), -1))
    elif np.ptp(train.groups):
        queries = train
    else:
        return None
    queries = queries.sample(max(_PAIRS // len(train), _MIN_QUERIES), rng)
    return replace(queries, weights=queries.weights / queries.weights.sum())


def search(loss: Callable[[Floats], Any], start: Floats, **options: Any) -> Any:
    """SciPy's `minimize`, with one BLAS thread: its idle pool and NumPy's would fight for cores."""
    with one_blas_thread():
        return minimize(loss, start, **options)


def normal_reference(rows: float, dimensions: int) -> float:
    """The bandwidth that would be about right for Gaussian data."""
    return 1.06 * rows ** (-1 / (4 + dimensions))


def nearness(x: Floats, centers: Floats, offsets: Floats | float = 0.0) -> Floats:
    """Each centre's offset, less half its squared distance from each row: one matrix product."""
    rows = np.column_stack([x, np.ones(len(x)), -0.5 * np.vecdot(x, x)])
    constants = offsets - 0.5 * np.vecdot(centers, centers)
    return rows @ np.column_stack([centers, constants, np.ones(len(centers))]).T


def relative(logits: Floats) -> tuple[Floats, Floats]:
    """In place, the exponential of each row over that of its peak. Also returns the peaks."""
    peaks = logits.max(axis=1)
    logits -= peaks[:, None]
    # The floor keeps exp, and the products that follow, away from slow subnormal numbers.
    return np.exp(np.maximum(logits, LOWEST_LOGIT, out=logits), out=logits), peaks


def normalize(logits: Floats) -> tuple[Floats, Floats]:
    """Turns each row into probabilities in place. Returns them, and the log of each row's sum."""
    shares, peaks = relative(logits)
    totals = shares.sum(axis=1)
    shares *= 1 / totals[:, None]
    return shares, peaks + np.log(totals)


def target_kernel(
    queries: Points, centers: Floats, bandwidths: Floats
) -> tuple[Floats, list[Floats]]:
    """The log likelihood of each query's targets under each kernel, shape (queries, centres),
    and for each target its derivative in the log bandwidth."""
    parts = [
        _one_target(queries.lower[:, j], queries.upper[:, j], centers[:, j], bandwidth)
        for j, bandwidth in enumerate(bandwidths)
    ]
    values, slopes = zip(*parts, strict=True)
    return sum(values[1:], values[0]), list(slopes)


def _one_target(lower: Floats, upper: Floats, centers: Floats, width: float) -> tuple[Floats, ...]:
    slope = np.subtract.outer(lower / width, centers / width)
    slope *= slope
    value = -0.5 * slope
    value -= LOG_SQRT_2PI + np.log(width)
    slope -= 1
    if (cells := lower < upper).any():
        distinct, codes = np.unique(centers, return_inverse=True)
        start, end = ((edge[cells, None] - distinct) / width for edge in (lower, upper))
        mass = normal_log_mass(start, end)
        flux = [z * np.exp(normal_logpdf(z) - mass) for z in (start, end)]
        value[cells], slope[cells] = mass[:, codes], (flux[0] - flux[1])[:, codes]
    return value, slope
