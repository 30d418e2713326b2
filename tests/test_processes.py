"""Forks, the compile cache and the GPU's settings, each in a process of its own."""

import os
import subprocess
import sys

import pytest

needs_fork = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks safely")
FIT = """
def fit():
    from condflow import NormalizingFlowNetwork, simulators
    model = NormalizingFlowNetwork(["affine"], epochs=1, n_members=1, features="plain")
    model.fit(*simulators.Econ().sample(60, random_state=0))
"""
IN_FORK = """
import multiprocessing
def in_fork(work):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply_async(work).get(120)
"""


def run(code, **environment):
    done = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | environment, capture_output=True, text=True
    )
    return done.returncode, done.stderr


@needs_fork
def test_a_forked_process_predicts_from_polars():
    code = """
import polars as pl
from datetime import UTC, datetime, timedelta
from condflow.evaluation import LinearBaseline
times = [datetime(2024, 1, 1, tzinfo=UTC) + timedelta(hours=7 * i) for i in range(3000)]
X = pl.DataFrame({"text": ["a", "b", None] * 1000, "time": times}).with_columns(
    pl.col("time").dt.convert_time_zone("Europe/Oslo"), level=pl.col("text").cast(pl.Categorical)
)
model = LinearBaseline().fit(X, [i % 7 + i % 3 + i / 999 for i in range(3000)])
def predict():
    return model.predict(X)
assert abs(predict() - in_fork(predict)).max() < 1e-6
"""
    assert run(IN_FORK + code)[0] == 0


@needs_fork
@pytest.mark.parametrize("start", ["import condflow", ""])
def test_a_fit_is_refused_after_the_parent_ran_its_own_jax(start):
    code = f"{start}\nimport jax\njax.numpy.ones(3).sum()\nin_fork(fit)"
    assert "RuntimeError: JAX's threads do not survive a fork" in run(FIT + IN_FORK + code)[1]


@needs_fork
def test_a_forked_process_may_start_jax_itself():
    code = "import jax\ndef work():\n    jax.numpy.ones(3).sum()\n    fit()\nin_fork(work)"
    assert run(FIT + IN_FORK + code) == (0, "")


def test_a_truncated_cache_entry_is_repaired(tmp_path):
    assert run(FIT + "fit()", CONDFLOW_CACHE_DIR=str(tmp_path)) == (0, "")
    [entry] = tmp_path.iterdir()
    entry.write_bytes(entry.read_bytes()[:100])
    (other := tmp_path / "jit_other-cache").touch()
    assert run(FIT + "fit()", CONDFLOW_CACHE_DIR=str(tmp_path)) == (0, "")
    assert entry.stat().st_size > 100
    assert other.exists()


def test_a_gpu_would_share_its_memory_and_multiply_in_float32(monkeypatch):
    monkeypatch.delenv("XLA_PYTHON_CLIENT_PREALLOCATE", raising=False)
    code = """
import jax
from jax._src import xla_bridge
from jaxlib.xla_client import generate_pjrt_gpu_plugin_options
import condflow.ensemble.fitting
assert not xla_bridge.backends_are_initialized()
assert generate_pjrt_gpu_plugin_options()["preallocate"] is False

products, compile = [], jax.stages.Lowered.compile
def spy(lowered):
    products.extend(line for line in lowered.as_text().splitlines() if "dot_general" in line)
    return compile(lowered)
jax.stages.Lowered.compile, jax.default_backend = spy, lambda: "gpu"
fit()
assert products and all("HIGHEST" in line for line in products)
"""
    assert run(FIT + code) == (0, "")
