import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from condflow import ConditionalKDE, Distribution, NormalizingFlowNetwork, simulators
from condflow.densities.gaussian_mixture import gaussian_mixture
from condflow.distribution import chunks
from condflow.estimators.answers import Answers
from condflow.evaluation.comparison import row_scores
from tests.densities.examples import flow, mixture


def counted(density, floats_per_row):
    """A distribution, and the list of how many rows each of its builds had."""
    builds = []

    def build(rows):
        builds.append(len(part := density.take(rows)))
        return part

    names = ["y", "z"][: density.n_targets]
    return Distribution(build, len(density), names=names, floats_per_row=floats_per_row), builds


def test_rows_are_built_once_if_they_fit(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    dist, builds = counted(flow(n=30), chunks.CHUNK // 10)
    assert not builds
    dist.mean(), dist.ppf(0.3), dist[12:15].cdf(0), dist[29].cdf(0), dist.pool().median()
    assert builds == [10, 10, 10]


def test_rows_are_not_kept_if_they_do_not_fit():
    dist, builds = counted(flow(n=20), chunks.CHUNK)
    dist.cdf(0), dist.cdf(0)
    assert sum(builds) == 40


@pytest.mark.parametrize("d", [1, 2])
@pytest.mark.parametrize(
    "ask",
    [
        lambda dist, y: dist.interval(0.9),
        lambda dist, y: dist.pit(y),
        lambda dist, y: row_scores(dist, y, 0.9),
        lambda dist, y: list(Answers(above=[0.0], std=True).of(dist).values()),
    ],
    ids=["interval", "pit", "scores", "answers"],
)
def test_one_call_builds_each_row_once_even_if_they_do_not_fit(ask, d):
    density, y = flow(n=20, d=d), np.linspace(-1, 1, 20 * d).reshape(20, d).squeeze()
    dist, builds = counted(density, chunks.CHUNK // 2)
    assert_allclose(ask(dist, y), ask(Distribution.of(density), y), rtol=1e-9)
    assert sum(builds) == 20


@pytest.mark.parametrize("model", [None, ConditionalKDE(), NormalizingFlowNetwork(epochs=1)])
def test_a_distribution_can_be_pickled(model):
    source = simulators.RotatingMoons()
    X, y = source.sample(60, random_state=0)
    whole = (model.fit(X, y) if model else source).predict_dist(X[:5])
    for dist in (whole, whole[1:3], whole.marginal(1), whole.pool()):
        assert_allclose(pickle.loads(pickle.dumps(dist)).median(), dist.median(), rtol=1e-12)


@pytest.mark.parametrize("d", [1, 2])
@pytest.mark.parametrize("threads", ["1", "3"])
def test_chunks_and_threads_change_no_answer(d, threads, monkeypatch):
    density = flow(n=11, d=d)
    whole, pieces = Distribution.of(density), counted(density, chunks.CHUNK // 3)[0]
    monkeypatch.setenv("OMP_NUM_THREADS", threads)
    assert_array_equal(pieces.sample(5, random_state=0), whole.sample(5, random_state=0))
    assert_allclose(pieces.mean(), whole.mean(), rtol=1e-9)
    assert_allclose(pieces.hdr().size, whole.hdr().size, rtol=1e-6)
    assert_allclose(pieces[::-2].marginal(0).median(), whole.marginal(0).median()[::-2])


@pytest.mark.parametrize(("n", "k", "grid"), [(1_000_000, 32, 1), (1, 2000, 5000), (50, 2000, 100)])
def test_memory_stays_bounded(n, k, grid, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")

    def build(rows):
        log_weights = np.full((k, len(range(n)[rows])), -np.log(k))
        return gaussian_mixture(log_weights, np.arange(k)[:, None] / k, np.ones((k, 1)))

    dist = Distribution(build, n, names=["y"], floats_per_row=3 * k)
    tracemalloc.start()
    dist.logpdf(np.zeros((grid, 1)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * n * k * grid / 2, "half of one array of all the components"


def test_the_crps_of_a_mixture_holds_no_array_of_all_pairs(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    k, n = 96, 500
    dist = Distribution.of(mixture(k, n))
    dist.cdf(0.0)
    tracemalloc.start()
    dist.crps(0.0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * k * k * n / 4


def test_no_route_to_a_row_lets_a_warning_out():
    def build(rows):
        n = len(np.arange(50)[rows])
        return gaussian_mixture(np.log(np.eye(2)[:, [0] * n]), np.zeros((2, 1)), np.ones((2, 1)))

    dist = Distribution(build, 50, names=["y"], floats_per_row=chunks.CHUNK // 10)
    assert dist.pool().cdf(0.0) == pytest.approx(0.5)
