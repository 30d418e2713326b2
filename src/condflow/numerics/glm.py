"""Generalised linear models with a ridge penalty, and the moments of a truncated normal."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize

from condflow.numerics.arrays import Floats, normal_log_mass, normal_logpdf

MAX_STEPS = 200
FAR, POINT = 1e3, 1e-6  # in standard deviations: an open end, and an interval that is a point

# From the linear predictor and any further parameters: the loss, and its gradient in each.
Loss = Callable[[Floats, Floats], tuple[float, Floats, Floats]]


def fit_glm(
    x: Floats, loss: Loss, penalty: float, n_nonnegative: int = 0, n_further: int = 0
) -> tuple[Floats, Floats, float]:
    """The intercept and the slopes, the further parameters, and the penalised loss.

    The last `n_nonnegative` slopes stay at zero or above.
    """
    n, p = x.shape
    centre = x.mean(axis=0)
    x = x - centre
    # Each parameter is searched in about its own standard errors.
    steps = 1 / np.sqrt([n, *(np.einsum("ij,ij->j", x, x) + penalty), *[n] * n_further])

    def objective(searched: Floats) -> tuple[float, Floats]:
        intercept, slopes, further = np.split(searched * steps, [1, 1 + p])
        value, by_row, by_further = loss(intercept + x @ slopes, further)
        gradient = np.concatenate([[by_row.sum()], by_row @ x + penalty * slopes, by_further])
        return value + penalty * float(slopes @ slopes) / 2, gradient * steps

    bounds = [(0.0 if p - n_nonnegative < j <= p else None, None) for j in range(len(steps))]
    with np.errstate(all="ignore"):
        found = minimize(
            objective,
            np.zeros(len(steps)),
            jac=True,
            method="L-BFGS-B",
            bounds=bounds,
            options={"maxiter": MAX_STEPS, "ftol": 1e-8},
        )
    coefficients, further = np.split(found.x * steps, [1 + p])
    coefficients[0] -= centre @ coefficients[1:]
    return coefficients, further, float(found.fun)


def truncated_moments(start: Floats, end: Floats) -> tuple[Floats, Floats, Floats]:
    """Of a standard normal in each interval: the log mass (at a point, density), E[z], E[z^2]."""
    start, end = start.clip(-FAR, FAR), end.clip(-FAR, FAR)
    log_mass, first, second = normal_logpdf(start), start.copy(), start**2
    wide = end - start > POINT
    start, end = start[wide], end[wide]
    log_mass[wide] = mass = normal_log_mass(start, end)
    at_start, at_end = np.exp(normal_logpdf(start) - mass), np.exp(normal_logpdf(end) - mass)
    first[wide], second[wide] = at_start - at_end, 1 + start * at_start - end * at_end
    return log_mass, first, second
