import numpy as np
from numpy.testing import assert_allclose
from scipy import special, stats

from condflow import Distribution
from condflow.kernels.basis import Basis


def test_a_long_grid_with_a_gap_gives_the_kernels_own_sum():
    rng, width = np.random.default_rng(0), 0.05
    centers = np.append(rng.normal(size=3000), rng.normal(12, 0.2, 50))
    logits = 3 * rng.normal(size=(2, len(centers)))
    basis = Basis.of(centers, width, room=100)
    assert 100 < len(basis.means) < len(centers) / 2
    y = np.linspace(-5, 14, 400)[:, None]
    terms = stats.norm.logpdf(y[..., None], centers, width) + special.log_softmax(logits, axis=1)
    exact = special.logsumexp(terms, axis=2)
    with np.errstate(divide="ignore"):
        logpdf = Distribution.of(basis.mixture(logits, 1.0)).logpdf(y)
    assert np.isfinite(logpdf).all()
    assert_allclose(logpdf[exact > -250], exact[exact > -250], atol=2e-8, rtol=0)
