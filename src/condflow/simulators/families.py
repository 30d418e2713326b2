"""The true densities that are not Gaussian mixtures: Student t, skew normal, and exp of another."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from condflow.distribution.density import Rows, Univariate
from condflow.numerics.arrays import Floats, Index, normal_logpdf
from condflow.numerics.quantile_search import invert

_THIN = 1e-4  # below this, the skew normal's closed-form CDF starts to cancel
_STEPS, _STEP_WEIGHTS = special.roots_laguerre(24)


@dataclass(frozen=True)
class _Family(Univariate):
    """A location, a scale and a shape for each row. Subclasses describe t = (y - loc) / scale."""

    loc: Floats
    scale: Floats
    shape: Floats

    def __len__(self) -> int:
        return len(self.loc)

    def take(self, rows: Rows) -> Self:
        return type(self)(self.loc[rows], self.scale[rows], self.shape[rows])

    def _standard(self, y: Floats) -> Floats:
        return (y - self.loc) / self.scale


class StudentDensity(_Family):
    """The shape is the degrees of freedom."""

    def logpdf(self, y: Floats) -> Floats:
        df = self.shape
        constant = special.betaln(df / 2, 0.5) + np.log(self.scale * np.sqrt(df))
        return -(df + 1) * np.log(np.hypot(1, self._standard(y) / np.sqrt(df))) - constant

    def logcdf(self, y: Floats) -> Floats:
        t, df = self._standard(y), self.shape
        # Far out, where the CDF would underflow, it is the power law pdf * |t| / df.
        power = self.logpdf(y) + np.log(np.minimum(np.abs(t), 1e300) * self.scale / df)
        tail = np.where(np.abs(t) > 1e9, power, np.log(special.stdtr(df, -np.abs(t))))
        return np.where(t < 0, tail, np.log1p(-np.exp(tail)))

    def logsf(self, y: Floats) -> Floats:
        return StudentDensity(-self.loc, self.scale, self.shape).logcdf(-y)

    def quantile(self, z: Floats) -> Floats:
        df, tail = self.shape, 2 * special.ndtr(-np.abs(z))
        ratio = special.betainccinv(0.5, df / 2, tail) / special.betaincinv(df / 2, 0.5, tail)
        return self.loc + self.scale * np.sign(z) * np.sqrt(df * ratio)


class SkewNormalDensity(_Family):
    def logpdf(self, y: Floats) -> Floats:
        return _skew_logpdf(self._standard(y), self.shape) - np.log(self.scale)

    def logcdf(self, y: Floats) -> Floats:
        return _skew_logcdf(self._standard(y), self.shape)

    def logsf(self, y: Floats) -> Floats:
        return _skew_logcdf(-self._standard(y), -self.shape)

    def quantile(self, z: Floats) -> Floats:
        # Each quantile is mirrored into the left half, where the log CDF is precise.
        sign, left = np.where(z > 0, -1.0, 1.0), -np.abs(z) + np.zeros(len(self))
        shape, start = (sign * self.shape).ravel(), left.clip(min=-1e3).reshape(1, -1)

        def residual(t: Floats, goal: Floats, columns: Index | None) -> tuple[Floats, Floats]:
            shapes = shape if columns is None else shape[columns]
            logcdf = _skew_logcdf(t, shapes)
            return logcdf - goal, np.exp(_skew_logpdf(t, shapes) - logcdf)

        t = invert(residual, special.log_ndtr(start), start - 1, np.ones_like(start), start)
        return self.loc + self.scale * sign * np.where(np.isinf(left), left, t.reshape(left.shape))


def _skew_logpdf(t: Floats, shape: Floats) -> Floats:
    return np.log(2) + normal_logpdf(t) + special.log_ndtr(shape * t.clip(-1e300, 1e300))


def _skew_logcdf(t: Floats, shape: Floats) -> Floats:
    t, shape = np.broadcast_arrays(t, shape)
    cdf = special.ndtr(t) - 2 * special.owens_t(t, shape)
    result = np.log(cdf.clip(0, 1))
    if (thin := (cdf < _THIN) & np.isfinite(t)).any():
        # The log density is concave: integrate leftward against its tangent's exponential.
        t, shape = t[thin].clip(min=-1e150), shape[thin]
        slope = shape * np.sqrt(2 / np.pi) / special.erfcx(-shape * t / np.sqrt(2)) - t
        terms = _skew_logpdf(t - _STEPS[:, None] / slope, shape) + _STEPS[:, None]
        result[thin] = special.logsumexp(terms, 0, _STEP_WEIGHTS[:, None]) - np.log(slope)
    return result


@dataclass(frozen=True)
class Exponentiated(Univariate):
    """The density of exp(U)."""

    logs: Univariate

    def __len__(self) -> int:
        return len(self.logs)

    def take(self, rows: Rows) -> Self:
        return type(self)(self.logs.take(rows))

    def logpdf(self, y: Floats) -> Floats:
        return np.where(y > 0, self.logs.logpdf(_log(y)) - _log(y), -np.inf)

    def logcdf(self, y: Floats) -> Floats:
        return self.logs.logcdf(_log(y))

    def logsf(self, y: Floats) -> Floats:
        return self.logs.logsf(_log(y))

    def quantile(self, z: Floats) -> Floats:
        return np.exp(self.logs.quantile(z))


def _log(y: Floats) -> Floats:
    return np.log(np.maximum(y, 0))
