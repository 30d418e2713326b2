"""What every `Distribution` must satisfy, checked against SciPy's own quadrature and tests."""

import numpy as np
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

LEVELS = np.array([1e-6, 1e-3, 0.05, 0.3, 0.5, 0.7, 0.95, 0.999, 1 - 1e-6])
SCORES = np.concatenate([[8.0, 12.0, 17.0, 23.0], np.arange(0, 6.1, 0.25)])
N_DRAWS = 4000
MAX_CELLS = 50_000


def check_distribution(dist, rows=2):
    """Checks this many of the rows, evenly spaced."""
    for row in np.unique(np.linspace(0, len(dist) - 1, rows).astype(int)):
        (_check_single if dist.n_targets == 1 else _check_joint)(dist[row])


class Reference:
    """Sums and integrals that trust only `pdf`. Quantiles and the CDF just say where to look."""

    def __init__(self, one, marks):
        self.one, density = one, one._chunks.first
        tails = special.ndtr(-SCORES)
        edges = np.concatenate([one.ppf(tails), one.isf(tails), marks, density.atoms])
        self.edges = np.unique(edges[np.abs(edges) < 1e150])
        self.discrete = density.step > 0
        if self.discrete:
            first = one.ppf(1e-12)[0]
            count = min(round((self.edges[-1] - first) / density.step), MAX_CELLS)
            self.values = density.snap(first + density.step * np.arange(count + 1))
        else:
            self.values = np.array(density.atoms, dtype=float)
            self._refine()
        self.masses = one.pmf(self.values)

    def _refine(self):
        """Halves the pieces that hold other mass than they should. A true fault outlasts this."""
        low, high = self.edges[:-1], self.edges[1:]
        self.centre, self.unit = self.one.median()[0], _spread(self.one)
        for _ in range(45):
            due = self.one.cdf(high) - self.one.pmf(high) - self.one.cdf(low)
            off = np.abs(self.pieces(self.one.pdf, low, high)[0] - due) > 2e-7
            if not 0 < off.sum() < 500:
                return
            middle = (low[off] + high[off]) / 2
            self.edges = np.union1d(self.edges, middle)
            low, high = np.append(low[off], middle), np.append(middle, high[off])

    def pieces(self, f, low=None, high=None):
        """The integrals of the k functions in f over each piece: shape (k, pieces)."""
        ends = (self.edges[:-1], self.edges[1:]) if low is None else (low, high)
        start, end = np.arcsinh((np.array(ends)[..., None] - self.centre) / self.unit)

        def integrand(share):
            t = start + (end - start) * share
            values = f((self.centre + self.unit * np.sinh(t)).ravel()).reshape(-1, *t.shape)
            return values * self.unit * np.cosh(t) * (end - start)

        return integrate.fixed_quad(integrand, 0, 1, n=24)[0]

    def expect(self, f):
        total = f(self.values) @ self.masses
        if self.discrete:
            return total
        with np.errstate(over="ignore", invalid="ignore"):
            return total + self.pieces(lambda y: f(y) * self.one.pdf(y)).sum(axis=1)


def _check_single(one):
    starts, observed = np.array([one.ppf(0.05)[0], one.isf(0.05)[0]]), one.ppf(0.8)[0]
    reference = Reference(one, [*starts, observed])
    _check_probabilities(one, reference)
    _check_quantiles(one)
    _check_draws(one, one.sample(N_DRAWS, random_state=0)[:, 0])
    _check_moments(one, reference)
    _check_crps(one, reference, observed)
    _check_shortfall(one, reference, starts)


def _check_probabilities(one, reference):
    if reference.discrete:
        edges, running = reference.values, np.cumsum(reference.masses)
    else:
        edges, running = reference.edges, np.append(0, np.cumsum(reference.pieces(one.pdf)))
        running += (reference.values <= edges[:, None]) @ reference.masses
    assert_allclose(running[-1], 1, atol=1e-4, err_msg="the total probability")
    assert_allclose(one.cdf(edges), running, atol=1e-4, err_msg="the CDF is not the integral")
    assert_allclose(one.cdf(edges) + one.sf(edges), 1, atol=1e-12)
    assert_allclose(np.exp(one.logcdf(edges)), one.cdf(edges), rtol=1e-9, atol=1e-300)
    assert_allclose(np.exp(one.logsf(edges)), one.sf(edges), rtol=1e-9, atol=1e-300)


def _check_quantiles(one):
    y = one.ppf(LEVELS)
    assert (np.diff(y) >= 0).all(), "quantiles must not fall"
    under, over = np.nextafter(y, -np.inf), np.nextafter(y, np.inf)
    assert (one.cdf(over) >= LEVELS - 1e-8).all(), "a quantile is too low"
    assert (np.minimum(one.cdf(under), one.cdf(y) - one.pmf(y)) <= LEVELS + 1e-8).all(), "too high"


def _check_draws(one, draws, slack=0.0):
    distance = stats.kstest(one.pit(draws, random_state=1), "uniform").statistic
    assert distance < stats.kstwo.isf(1e-4, len(draws)) + slack, "draws do not follow the CDF"


@np.errstate(over="ignore", invalid="ignore")
def _check_moments(one, reference):
    centre, scale = one.median()[0], _spread(one)
    raw = reference.expect(lambda y: ((y - centre) / scale) ** np.arange(1, 5)[:, None])
    shift = raw[0]
    var = raw[1] - shift**2
    third = raw[2] - 3 * shift * raw[1] + 2 * shift**3
    fourth = raw[3] - 4 * shift * raw[2] + 6 * shift**2 * raw[1] - 3 * shift**4
    answers = {
        "mean": ((one.mean() - centre) / scale, shift, 1e-3),
        "variance": (one.var() / scale**2, var, 0),
        "skewness": (one.skewness(), third / var**1.5, 1e-3),
        "kurtosis": (one.kurtosis() + 3, fourth / var**2, 0),
    }
    index = _tail_index(one)
    for order, (name, (answer, expected, atol)) in enumerate(answers.items(), start=1):
        # The reference stops at a probability of 1e-117, or after MAX_CELLS cells of a grid.
        if index > order + (1 if reference.discrete else 0.04 * order):
            assert_allclose(answer, expected, rtol=1e-3, atol=atol, err_msg=name)
        elif index < order:
            assert not np.isfinite(answer), f"the {name} does not exist"


def _spread(one):
    return (one.isf(0.05) - one.ppf(0.05))[0] / 3 or np.sqrt(one.var()[0])


def _tail_index(one):
    """How fast the heavier tail's quantiles grow, between the levels 1e-60 and 1e-120."""
    levels = np.array([1e-60, 1e-120])
    near, far = np.abs(np.stack([one.ppf(levels), one.isf(levels)], axis=1) - one.median())
    with np.errstate(all="ignore"):
        return np.log(1e60) / np.nanmax([*np.log(far / near), 1e-9])


def _check_crps(one, reference, observed):
    def integrand(y):
        return np.where(y < observed, one.cdf(y), one.sf(y)) ** 2

    if reference.discrete:
        expected = integrand(reference.values[:-1]) @ np.diff(reference.values)
    else:
        expected = reference.pieces(integrand).sum()
    assert_allclose(one.crps(observed), expected, rtol=1e-3, err_msg="CRPS")


def _check_shortfall(one, reference, starts):
    if _tail_index(one) < (2 if reference.discrete else 1.04):
        return
    sides = np.array([-1, 1])
    beyond = reference.expect(lambda y: np.maximum(sides[:, None] * (y - starts[:, None]), 0))
    answers = [one.expected_shortfall(0.95, tail=tail)[0] for tail in ("lower", "upper")]
    assert_allclose(
        sides * (answers - starts), beyond / 0.05, rtol=1e-3, atol=1e-4 * _spread(one), err_msg="ES"
    )


def _check_joint(one):
    draws = one.sample(N_DRAWS, random_state=0)[:, 0]
    marginals = [one.marginal(j) for j in range(one.n_targets)]
    for marginal, own in zip(marginals, draws.T, strict=True):
        _check_single(marginal)
        _check_draws(marginal, own, slack=0.02)
    assert_allclose(np.diagonal(one.cov()[0]), one.var()[0], rtol=1e-6)
    inside = one.hdr(0.8).contains(draws).mean()
    assert abs(inside - 0.8) < 0.04, "the highest-density region's coverage"
    if one.n_targets == 2 and not any(
        m.pmf(own).any() for m, own in zip(marginals, draws.T, strict=True)
    ):
        _check_plane(one, marginals)


def _check_plane(one, marginals):
    """The joint density integrates to 1, and to each marginal CDF."""
    scores = np.linspace(-4.5, 4.5, 91)
    axes = []
    for marginal in marginals:
        edges = marginal.ppf(special.ndtr(scores))
        width = edges[-1] - edges[0]
        edges = np.union1d(edges, np.linspace(edges[0] - width / 2, edges[-1] + width / 2, 61))
        nodes, weights = special.roots_sh_legendre(2)
        lengths = np.diff(edges)[:, None]
        axes.append(
            (edges, (edges[:-1, None] + lengths * nodes).ravel(), (lengths * weights).ravel())
        )
    (_, first, first_weights), (_, second, second_weights) = axes
    masses = one.pdf(np.stack(np.meshgrid(first, second, indexing="ij"), axis=-1))
    masses *= np.outer(first_weights, second_weights)
    assert_allclose(masses.sum(), 1, atol=5e-3, err_msg="the total joint probability")
    for j, (marginal, (edges, *_)) in enumerate(zip(marginals, axes, strict=True)):
        running = np.cumsum(masses.sum(axis=1 - j))[1::2]
        assert_allclose(marginal.cdf(edges[1:]), running, atol=0.02, err_msg="a marginal CDF")
