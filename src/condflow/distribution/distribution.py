"""The predicted distributions of many rows, and every question that they answer."""

from collections.abc import Callable
from functools import cache
from typing import Any, Literal, NamedTuple, Self, cast

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri

from condflow.data.observations import read_labels
from condflow.distribution import regions
from condflow.distribution.broadcasting import RowWise, numbers, probabilities
from condflow.distribution.density import JOINT_VALUES, Joint, Univariate
from condflow.distribution.expectations import PANEL_VALUES
from condflow.distribution.pointwise import GRID_TOLERANCE
from condflow.distribution.pooling import pool_groups
from condflow.distribution.regions import PROFILE_VALUES, Region
from condflow.distribution.total import Total
from condflow.numerics.arrays import Floats

BOTH_ENDS = (-np.inf, np.inf)  # what a moment depends on
Side = Literal["lower", "upper"]
Seed = int | np.random.Generator | np.random.RandomState | None


class Uncertainty(NamedTuple):
    """Two parts that add up to each row's variance."""

    noise: Floats  # in the data: the members' average variance
    doubt: Floats  # about the model: the variance of the members' means


def _sign(tail: Side) -> int:
    if tail not in ("lower", "upper"):
        raise ValueError(f"tail must be 'lower' or 'upper', got {tail!r}.")
    return 1 if tail == "upper" else -1


class Distribution(RowWise):
    """One distribution for each of n rows, under SciPy's names, in the target's own units.

    Arguments broadcast against the rows, which are the last axis: `pdf(grid[:, None])` has shape
    (g, n). With d targets an axis of length d follows. Then `pdf`, `sample`, `expect`, `cov`,
    `entropy`, `mode` and `hdr` are joint, and the rest answer for each target on its own.
    """

    def logpdf(self, y: ArrayLike) -> Floats:
        """The log density, or the log probability of a value that has a mass of its own."""
        return self._jointly(lambda density, y: density.logpdf(y), self._values(y))

    def pdf(self, y: ArrayLike) -> Floats:
        """The density, or the probability of a value that has a mass of its own."""
        return self._jointly(
            lambda density, y: np.exp(density.logpdf(y)), self._flagged(self._values(y))
        )

    def pmf(self, y: ArrayLike) -> Floats:
        """P(Y = y), which is zero wherever the distribution is continuous."""
        return self._per_target(lambda u, y: u.pmf(y), self._flagged(self._values(y)))

    def cdf(self, y: ArrayLike) -> Floats:
        """P(Y <= y)."""
        return self._per_target(lambda u, y: u.tails(y)[0], self._flagged(self._values(y)))

    def sf(self, y: ArrayLike) -> Floats:
        """P(Y > y)."""
        return self._per_target(lambda u, y: u.tails(y)[1], self._flagged(self._values(y)))

    def logcdf(self, y: ArrayLike) -> Floats:
        """log P(Y <= y)."""
        return self._per_target(lambda u, y: u.logcdf(y), self._flagged(self._values(y)))

    def logsf(self, y: ArrayLike) -> Floats:
        """log P(Y > y)."""
        return self._per_target(lambda u, y: u.logsf(y), self._flagged(self._values(y)))

    def log_likelihood(self, y: ArrayLike, y_upper: ArrayLike | None = None) -> Floats:
        """`logpdf(y)`, or log P(y <= Y <= y_upper) where the two ends differ."""
        if y_upper is None:
            return self.logpdf(y)

        def query(density: Univariate, lower: Floats, upper: Floats) -> Floats:
            if (lower == upper).all():
                return density.logpdf(lower)
            if self.n_targets > 1:
                raise ValueError("Censored rows can be scored for one target only.")
            return np.where(lower < upper, density.log_mass(lower, upper), density.logpdf(lower))

        lower, upper = self._values(y), self._values(y_upper, "y_upper")
        scores = self._jointly(query, lower, upper)
        if (upper < lower).any():
            raise ValueError("y_upper must not be below y.")
        return scores

    def pit(self, y: ArrayLike, random_state: Seed = 0) -> Floats:
        """The CDF at y, drawn evenly from its jump at a mass: uniform if the model is right."""
        values = self._values(y)
        shape = (*self._broadcast([values], self._target_axis)[1], *self._target_axis)

        def query(density: Univariate, y: Floats, share: Floats) -> Floats:
            return np.maximum(density.tails(y)[0] - share * density.pmf(y), 0.0)

        return self._per_target(query, values, np.random.default_rng(random_state).random(shape))

    def _quantile(self, z: Floats) -> Floats:
        return self._flagged(self._per_target(lambda u, z: u.quantile(z), z))

    def ppf(self, q: ArrayLike) -> Floats:
        """The q quantile: the smallest y whose CDF reaches q."""
        return self._quantile(ndtri(probabilities(q, "q")))

    def isf(self, q: ArrayLike) -> Floats:
        """The value that is exceeded with probability q."""
        return self._quantile(-ndtri(probabilities(q, "q")))

    def median(self) -> Floats:
        """The 0.5 quantile."""
        return self.ppf(0.5)

    def interval(self, coverage: ArrayLike = 0.9) -> tuple[Floats, Floats]:
        """The two ends of the central interval that holds this probability."""
        z = ndtri((1 - probabilities(coverage, "coverage")) / 2)
        self._broadcast([z], self._target_axis)  # so that an error names the shape that was given
        missing = 1 + len(self._target_axis) - z.ndim  # the two ends go before the rows' axis
        lower, upper = self._quantile(np.stack([z, -z]).reshape(2, *[1] * missing, *z.shape))
        return lower, upper

    def sample(self, size: int = 1, random_state: Seed = None) -> Floats:
        """Independent draws, of shape (size, n), or (size, n, d)."""
        if not isinstance(size, int | np.integer) or size < 0:
            raise ValueError(f"size must be a whole number of draws, got {size!r}.")
        uniforms = np.random.default_rng(random_state).random((size, len(self), self.n_targets + 1))
        np.maximum(uniforms, 2.0**-54, out=uniforms)  # 0 would give a draw of -inf
        return self._chunks.gather(
            lambda density, u: density.draw(u), uniforms, values=1, shape=self._target_axis
        )

    def mean(self) -> Floats:
        """The expected value. Like every moment, it is inf or nan if it does not exist."""
        self._flagged(BOTH_ENDS)
        return self._per_target(lambda u: u.mean(), values=PANEL_VALUES)

    def var(self) -> Floats:
        """The variance."""
        self._flagged(BOTH_ENDS)
        return self._per_target(lambda u: u.central_moment(2), values=PANEL_VALUES)

    def std(self) -> Floats:
        """The standard deviation."""
        return np.sqrt(self.var())

    def _mean_and_std(self) -> Floats:
        """Of one target, in the time that `std` alone takes: shape (2, n)."""

        def both(density: Univariate) -> Floats:
            return np.column_stack([density.mean(), np.sqrt(density.central_moment(2))])

        self._flagged(BOTH_ENDS)
        return self._chunks.gather(both, values=PANEL_VALUES, shape=(2,))[0].T

    def skewness(self) -> Floats:
        """The third standardised moment."""
        return self._per_target(lambda u: u.standard_moment(3), values=PANEL_VALUES)

    def kurtosis(self) -> Floats:
        """The excess kurtosis, which is zero for a Gaussian."""
        return self._per_target(lambda u: u.standard_moment(4), values=PANEL_VALUES) - 3

    def _summary(self, query: Callable[[Any], Floats], *shape: int) -> Floats:
        values = PROFILE_VALUES if self.n_targets == 1 else JOINT_VALUES
        return self._chunks.gather(query, values=values, shape=shape)[0]

    def cov(self) -> Floats:
        """The covariance matrices, of shape (n, d, d)."""
        if self.n_targets == 1:
            return self.var()[:, None, None]
        return self._summary(lambda density: density.cov(), self.n_targets, self.n_targets)

    def mode(self) -> Floats:
        """The most likely value."""
        return self._summary(lambda density: density.mode(), *self._target_axis)

    def entropy(self) -> Floats:
        """The expected `-logpdf`, in nats."""
        return self._summary(lambda density: density.entropy())

    def expect(self, f: Callable[..., ArrayLike], *args: ArrayLike) -> Floats:
        """E[f(Y, *args)] for a function of NumPy arrays that treats each value on its own.

        Whatever differs by row goes in `args`, as one number for each row. With several targets,
        f gets them on the last axis and returns one number for each value.
        """
        self._flagged(BOTH_ENDS)
        by_row = [self._per_row(numbers(arg, "args"), "Each of args")[None] for arg in args]

        def query(density: Any, *block_args: Floats) -> Floats:
            def integrand(y: Floats, rows: Any) -> Floats:
                values = numbers(f(y, *(arg[0, rows] for arg in block_args)), "The values of f")
                if values.shape not in ((), y.shape[:2]):
                    raise ValueError(
                        f"f must give one number for each value: shape {y.shape[:2]} for y of "
                        f"shape {y.shape}, not {values.shape}."
                    )
                return np.broadcast_to(values, y.shape[:2])

            if self.n_targets == 1:
                return density.expect(integrand)
            return integrand(density.points, slice(None)).mean(axis=0)

        values = PANEL_VALUES if self.n_targets == 1 else JOINT_VALUES
        return self._chunks.gather(query, *by_row, values=values)[0]

    def crps(self, y: ArrayLike) -> Floats:
        """The continuous ranked probability score of the outcome y. Lower is better."""
        return self._per_target(lambda u, y: u.crps(y), self._values(y), values=PANEL_VALUES)

    def value_at_risk(self, level: ArrayLike, *, tail: Side) -> Floats:
        """Where the worst 1 - level of outcomes begin, in y's own units and sign."""
        return self._quantile(_sign(tail) * ndtri(probabilities(level, "level")))

    def expected_shortfall(self, level: ArrayLike, *, tail: Side) -> Floats:
        """The average of the worst 1 - level of outcomes, in y's own units and sign."""
        side, levels = _sign(tail), probabilities(level, "level", below_one=True)
        self._flagged(side * np.inf)

        def query(density: Univariate, level: Floats) -> Floats:
            start = density.quantile(side * ndtri(level))
            shortfall = start + side * density.excess(start, side) / (1 - level)
            return np.where(level > 0, shortfall, density.mean()) if 0 in level else shortfall

        return self._per_target(query, levels, values=PANEL_VALUES)

    def uncertainty(self) -> Uncertainty:
        """Splits the variance into noise in the data and doubt about the model.

        The doubt is how far an ensemble's members, or a posterior's draws, disagree on the mean.
        It is zero for a single model.
        """

        def split(density: Any) -> Floats:
            weights, moments = density.member_moments()
            means, variances = moments.swapaxes(0, 1)
            doubt = (means - (means @ weights)[..., None]) ** 2 @ weights
            return np.stack([variances @ weights, doubt], axis=1)

        parts = self._summary(split, 2, self.n_targets).reshape(len(self), 2, *self._target_axis)
        return Uncertainty(parts[:, 0], parts[:, 1])

    def hdr(self, coverage: ArrayLike = 0.9) -> Region:
        """The highest-density region: the smallest set that holds this probability."""
        return self._region(probabilities(coverage, "coverage"), is_coverage=True)

    def region_above(self, log_density: ArrayLike) -> Region:
        """The set of values whose `logpdf` is at least this."""
        return self._region(numbers(log_density, "log_density"), is_coverage=False)

    def _joint_region(self, given: Floats, is_coverage: bool) -> Region:
        def measure(density: Joint, asked: Floats) -> Floats:
            return regions.joint_region(density.log_densities, asked[0], is_coverage)

        @cache  # lazy: it takes thousands of points, and `region_above` needs it only for `size`
        def measured() -> Floats:
            return self._chunks.gather(measure, given[None], values=JOINT_VALUES, shape=(2,))[0].T

        level = measured()[0] if is_coverage else given
        return Region(level, lambda: measured()[1], lambda y: self.logpdf(y) >= level)

    def _region(self, given: Floats, is_coverage: bool) -> Region:
        given = self._per_row(given, "coverage" if is_coverage else "log_density")
        if self.n_targets > 1:
            return self._joint_region(given.copy(), is_coverage)  # a copy, since `size` is lazy
        level, size, found = np.empty(len(self)), np.empty(len(self)), []

        def work(density: Univariate, rows: slice) -> None:
            profile = regions.Profile(density, binned=is_coverage)
            level[rows], ends = (profile.covering if is_coverage else profile.above)(given[rows])
            size[rows] = np.nansum(ends[..., 1] - ends[..., 0] + density.step, axis=1)
            found.append((rows, ends))

        if len(self):
            self._chunks.map(work, PROFILE_VALUES)
        most = max((ends.shape[1] for _, ends in found), default=1)
        intervals = np.full((len(self), most, 2), np.nan)
        for rows, ends in found:
            intervals[rows, : ends.shape[1]] = ends
        slack = GRID_TOLERANCE * self._chunks.first.step if found else 0.0

        def contains(y: ArrayLike) -> np.ndarray:
            values = numbers(y, "y")
            self._broadcast([values], ())
            values = values[..., None]
            inside = (intervals[..., 0] - slack <= values) & (values <= intervals[..., 1] + slack)
            return np.asarray(inside.any(axis=-1))

        return Region(level, lambda: size, contains, intervals)

    def marginal(self, target: int | str) -> Self:
        """The distribution of one target, chosen by its position or its name."""
        d = self.n_targets
        if target in self.names:
            target = self.names.index(cast(str, target))
        if not isinstance(target, int | np.integer) or target not in range(-d, d):
            raise ValueError(
                f"There is no target {target!r}. Give a position below {d}, "
                f"or one of these names: {', '.join(self.names)}."
            )
        if d == 1:
            return self
        return self._over(self._marginals.marginal(target), [self.names[target]])

    def bin_masses(self, edges: ArrayLike) -> Floats:
        """The probability of each bin, for each row.

        As in `numpy.histogram`, a bin holds its lower edge, and the last one holds both.

        Parameters
        ----------
        edges : array of shape (k + 1,)
            Rising values. The first and the last may be infinite.

        Returns
        -------
        array of shape (k, n), or (k, n, d) with each target on its own
            Summed over the rows, it is the expected histogram.

        Examples
        --------
        >>> from condflow.simulators import Econ
        >>> dist = Econ().predict_dist([[0.0], [1.0]])
        >>> dist.bin_masses([-np.inf, 0, 1, np.inf]).round(2).T
        array([[0.5 , 0.34, 0.16],
               [0.31, 0.19, 0.5 ]])
        """
        at = numbers(edges, "edges")
        if at.ndim != 1 or len(at) < 2 or not (at[:-1] < at[1:]).all():
            raise ValueError("edges must be a list of two or more rising numbers, without NaN.")
        self._flagged(at[np.isfinite(at)])

        def masses(density: Univariate) -> Floats:
            cdf, sf = density.tails(np.vstack([density.below(at[:-1, None]), at[-1:, None]]))
            between = np.where(cdf[1:] < 0.5, np.diff(cdf, axis=0), -np.diff(sf, axis=0))
            return np.maximum(between, 0.0).T

        def query(block: Any) -> Floats:
            return np.stack([masses(block.marginal(j)) for j in range(d)], axis=-1)

        d, k = self.n_targets, len(at) - 1
        chunks = self._chunks if d == 1 else self._marginals
        found = chunks.gather(query, values=k, shape=(k, d))[0].swapaxes(0, 1)
        return found.reshape(k, len(self), *self._target_axis)

    def _weights(self, weights: ArrayLike | None) -> Floats:
        return self._per_row(numbers(1.0 if weights is None else weights, "weights"), "weights")

    def pool(self, weights: ArrayLike | None = None, *, by: ArrayLike | None = None) -> Self:
        """The mixture of the rows: the distribution of one that is picked at random.

        Parameters
        ----------
        weights : array of shape (n,), optional
            How likely each row is to be picked. By default, equally.
        by : array of shape (n,), optional
            Labels. Each label's rows are pooled on their own.

        Returns
        -------
        Distribution
            One row, or one for each distinct label, in the order of `numpy.unique(by)`.

        Examples
        --------
        >>> from condflow.simulators import Econ
        >>> dist = Econ().predict_dist([[1.0], [2.0], [3.0]])
        >>> dist.pool(by=["b", "a", "b"]).mean().round(2)
        array([4., 5.])
        """
        shares = self._weights(weights)
        if not np.isfinite(shares).all() or (shares < 0).any() or not shares.any():
            raise ValueError("Pooling needs rows whose weights are finite, >= 0 and not all zero.")
        labels = np.zeros(len(self)) if by is None else read_labels(by, len(self), "by")
        return self._over(pool_groups(self._chunks, shares, labels), self.names)

    def total(self, weights: ArrayLike | None = None) -> Self:
        """The distribution of the sum of the rows, taken as independent. It uses no random draws.

        Parameters
        ----------
        weights : array of shape (n,), optional
            Each row's value is multiplied by its weight, which may be negative or zero.

        Returns
        -------
        Distribution
            One row.

        Examples
        --------
        >>> from condflow.simulators import Econ
        >>> total = Econ().predict_dist(np.zeros((100, 1))).total()  # of 100 standard normals
        >>> total.ppf([0.025, 0.995]).round(1)
        array([-19.6,  25.8])
        """
        if self.n_targets > 1:
            raise ValueError(
                f"total takes one target. Choose it with marginal({self.names[0]!r}).total()."
            )
        factors = self._weights(weights)
        if not np.isfinite(factors).all() or not factors.any():
            raise ValueError("A total needs rows whose weights are finite and not all zero.")
        rows = np.flatnonzero(factors)
        if len(rows) == 1 and factors[rows[0]] == 1:
            return self[rows]
        self._flagged(BOTH_ENDS)
        chunks = self._chunks if factors.all() else self._chunks.select(rows)
        return self.of(Total(chunks, factors[rows]), self.names)
