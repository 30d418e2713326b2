import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from condflow import Distribution
from condflow.densities.contamination import Contaminated
from condflow.densities.gaussian_mixture import gaussian_mixture
from tests.contract import check_distribution


@pytest.mark.parametrize("seed", range(3))
def test_it_is_scipys_mixture(seed):
    rng = np.random.default_rng(seed)
    centres, shares = rng.normal(size=2), rng.uniform(0.001, 0.01, 3)
    means = rng.choice([-1, 1], 3) * 10 ** rng.uniform(1.5, 5, 3)
    main = gaussian_mixture(np.zeros((1, 2)), centres[None], np.ones((1, 2))).marginal(0)
    dist = Distribution.of(Contaminated(main, shares, means, np.abs(means) / 5))
    remote = [stats.Normal(mu=mean, sigma=abs(mean) / 5) for mean in means]
    for row, centre in enumerate(centres):
        parts = [stats.Normal(mu=centre, sigma=1.0), *remote]
        truth, one = stats.Mixture(parts, weights=[1 - shares.sum(), *shares]), dist[row]
        y = np.r_[-2.0, 0.3, 2.0, means, 1.3 * means]
        assert_allclose(one.logpdf(y), truth.logpdf(y), rtol=1e-9)
        assert_allclose(one.sf(y), truth.ccdf(y), rtol=1e-7)
        assert_allclose(one.mean(), truth.mean(), atol=1e-4 * shares @ np.abs(means))
        assert_allclose(one.var(), truth.variance(), rtol=1e-4)
    check_distribution(dist, rows=1)
