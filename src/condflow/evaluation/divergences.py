"""How far apart two distributions are, row by row: by quadrature, or by Sobol points if joint."""

from collections.abc import Callable

import numpy as np

from condflow.distribution.density import Density
from condflow.distribution.distribution import Distribution
from condflow.numerics.arrays import Floats
from condflow.numerics.parallel import slices

_ROWS = 128  # rows whose densities are in memory at once


def kl_divergence(p: Distribution, q: Distribution) -> Floats:
    """KL(p || q) in nats, with the truth first. It is infinite if q rules out what p allows."""
    return np.maximum(_over_log_ratio(p, q, lambda ratio: ratio), 0)


def js_divergence(p: Distribution, q: Distribution) -> Floats:
    """The Jensen-Shannon divergence in nats, from 0 to ln 2."""

    def term(ratio: Floats) -> Floats:
        return np.log(2) - np.logaddexp(0, -ratio)

    return np.clip((_over_log_ratio(p, q, term) + _over_log_ratio(q, p, term)) / 2, 0, np.log(2))


def hellinger(p: Distribution, q: Distribution) -> Floats:
    """The Hellinger distance, sqrt(1 - the integral of sqrt(p q)), from 0 to 1."""

    def term(ratio: Floats) -> Floats:
        """(sqrt p - sqrt q)^2 / (p + q), which is bounded, unlike sqrt(q / p)."""
        return 1 - 1 / np.cosh(ratio / 2)

    return np.sqrt(np.clip((_over_log_ratio(p, q, term) + _over_log_ratio(q, p, term)) / 2, 0, 1))


def expect_log_densities(
    f: Callable[..., Floats], dist: Distribution, *others: Distribution
) -> Floats:
    """E[f(Y, its log density under `dist`, and under each of the others)] for Y from `dist`."""
    result = np.empty(len(dist))
    for part in slices(len(dist), _ROWS):
        result[part] = _expect(f, [each._chunks.take(part) for each in (dist, *others)])
    return result


def _expect(f: Callable[..., Floats], densities: list[Density]) -> Floats:
    infinite = np.zeros(len(densities[0]), dtype=bool)

    def integrand(y: Floats, positions: Floats) -> Floats:
        rows = positions.astype(np.intp)
        logs = [density.take(rows).logpdf(y) for density in densities]
        values = np.where(logs[0] > -np.inf, f(y, *logs), 0.0)
        # Quadrature cannot add up infinities, so the rows that have one are flagged.
        infinite[rows[np.isposinf(values).any(axis=0)]] = True
        return np.where(np.isfinite(values), values, 0.0)

    finite = Distribution.of(densities[0]).expect(integrand, np.arange(len(infinite)))
    return np.where(infinite, np.inf, finite)


def _over_log_ratio(p: Distribution, q: Distribution, term: Callable[[Floats], Floats]) -> Floats:
    """E[term(log p - log q)] under p. A distribution of one row stands for every row."""
    if p.n_targets != q.n_targets or (len(p) != len(q) and 1 not in (len(p), len(q))):
        raise ValueError(f"Cannot compare {p!r} with {q!r}: their rows or targets differ.")
    n = len(q) if len(p) == 1 else len(p)
    if not n:
        return np.empty(0)
    p, q = (dist if len(dist) == n else dist[np.zeros(n, dtype=np.intp)] for dist in (p, q))
    marginals = [[dist._chunks.first.marginal(j) for dist in (p, q)] for j in range(p.n_targets)]

    def f(y: Floats, log_p: Floats, log_q: Floats) -> Floats:
        # Where p has a mass and q a density, or the reverse, the ratio p / q is infinite.
        unlike = np.zeros(log_p.shape, dtype=bool)
        for j, (p_marginal, q_marginal) in enumerate(marginals):
            values = y if y.ndim == 2 else y[..., j]
            on_mass = p_marginal.has_mass(values)
            unlike |= np.where(on_mass, ~q_marginal.has_mass(values), bool(q_marginal.step))
        return term(np.where(unlike, np.inf, log_p - log_q))

    return expect_log_densities(f, p, q)
