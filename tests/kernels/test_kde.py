import numpy as np
import pytest
from scipy.integrate import trapezoid
from scipy.optimize import approx_fprime
from scipy.stats import norm

from condflow.kernels.kde import held_out_loss
from condflow.kernels.points import Points, held_out


def points(n, k, d, half_cell=0.0):
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((n, k)), rng.standard_normal((n, d))
    half = half_cell * rng.choice([0, 1, 1e4], (n, 1))
    return Points(
        x, y, y - half, y + half_cell * (half > 0), rng.uniform(0.2, 2, n), np.arange(n) // 2
    )


@pytest.mark.parametrize(
    ("rule", "d", "half_cell"),
    [("cv_ml", 1, 0), ("cv_ml", 2, 0), ("cv_ml", 2, 0.3), ("cv_ls", 1, 0), ("cv_ls", 3, 0)],
)
def test_gradient_matches_finite_differences(rule, d, half_cell):
    train = points(40, 2, d, half_cell)
    queries, logs = held_out(train, None, np.random.default_rng(0)), np.linspace(-1, 0, 2 + d)
    numeric = approx_fprime(logs, lambda at: held_out_loss(rule, train, queries, np.exp(at))[0])
    np.testing.assert_allclose(
        held_out_loss(rule, train, queries, np.exp(logs))[1], numeric, atol=1e-5
    )


def test_losses_match_their_definitions_with_groups_left_out():
    train, grid = points(12, 1, 1), np.linspace(-8, 8, 2001)
    log_losses, squared_errors = [], []
    for x, y, group in zip(train.x, train.y, train.groups, strict=True):
        shares = train.weights * norm.pdf(train.x[:, 0], x, 0.7) * (train.groups != group)
        density = norm.pdf(np.append(grid, y)[:, None], train.y[:, 0], 0.4) @ shares / shares.sum()
        log_losses.append(-np.log(density[-1]))
        squared_errors.append(trapezoid(density[:-1] ** 2, grid) - 2 * density[-1])
    queries = held_out(train, None, np.random.default_rng(0))
    for rule, losses in [("cv_ml", log_losses), ("cv_ls", squared_errors)]:
        found = held_out_loss(rule, train, queries, np.array([0.7, 0.4]))[0]
        assert found == pytest.approx(np.average(losses, weights=train.weights))
