"""Default training against the machine's matrix-product peak, and where the other time goes."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Lock
from typing import Any
from unittest.mock import patch

import jax
import joblib
import numpy as np

from benchmarks.speed.measuring import Cases, best_time, scaled, timed
from benchmarks.speed.tables import arrays
from condflow import NormalizingFlowNetwork
from condflow.ensemble import fitting
from condflow.features.base_learners import BaseLearners
from condflow.nn.mlp import MLP
from condflow.training.batches import BatchLoader
from condflow.training.member import Member


def machine_peak(size: int) -> float:
    """FLOPs a second of a large float32 product on all cores: the better of BLAS and XLA."""
    matrix = np.random.default_rng(0).standard_normal((size, size), dtype=np.float32)
    on_device, square = jax.device_put(matrix), jax.jit(lambda a: a @ a)
    square(on_device).block_until_ready()
    products = (lambda: matrix @ matrix, lambda: square(on_device).block_until_ready())
    return 2 * size**3 / min(map(best_time, products))


def flops_per_row(network: MLP) -> int:
    """Forward, and the gradients of the weights and, past the first layer, of the inputs."""
    parts = network.parts(np.zeros(network.size))
    first, *later = (layer.size for layer in parts.layers)
    return 2 * (2 * (first + parts.skip.size) + 3 * sum(later))


def products_alone(network: MLP, batch_size: int, n_steps: int) -> float:
    """Processor seconds a step, in a compiled loop that has a step's products and little else."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((network.width, batch_size), dtype=np.float32)
    parts = network.parts(np.zeros(network.size))
    shapes = [parts.layers[0].shape, *((len(w), w.shape[1] - 1) for w in parts.layers[1:])]
    start = [0.1 * rng.standard_normal(s, dtype=np.float32) for s in [*shapes, parts.skip.shape]]

    def loss(matrices: list[jax.Array], x: jax.Array) -> jax.Array:
        hidden = x
        for layer in matrices[:-1]:
            hidden = layer @ hidden
        return (hidden**2).mean() + ((matrices[-1] @ x) ** 2).mean()

    @jax.jit
    def loop(matrices: list[jax.Array], x: jax.Array) -> list[jax.Array]:
        def step(_: int, now: list[jax.Array]) -> list[jax.Array]:
            return jax.tree.map(lambda w, g: w - 1e-6 * g, now, jax.grad(loss)(now, x))

        return jax.lax.fori_loop(0, n_steps, step, matrices)

    jax.block_until_ready(loop(start, x))
    cores, before = joblib.cpu_count(), time.process_time()
    # One loop for each core, as in training, so that XLA's own threads find none idle.
    joblib.Parallel(cores, prefer="threads")(
        joblib.delayed(lambda: jax.block_until_ready(loop(start, x)))() for _ in range(cores)
    )
    return (time.process_time() - before) / (cores * n_steps)


@contextmanager
def _profile() -> Iterator[Counter]:
    """Processor seconds in each stage of the fits inside, and the count of their steps."""
    totals: Counter = Counter()
    lock = Lock()

    def watched(owner: Any, name: str, stage: str, clock: Callable[[], float]) -> Any:
        original = getattr(owner, name)

        def wrapper(*args: Any) -> Any:
            start = clock()
            result = original(*args)
            with lock:
                totals[stage] += clock() - start
                totals["steps"] += args[-1] if stage == "batches" else 0
            return result

        return patch.object(owner, name, wrapper)

    with (
        watched(BaseLearners, "fit", "base learners", time.process_time),
        watched(fitting, "train_candidates", "training", time.process_time),
        watched(BatchLoader, "batches", "batches", time.thread_time),
        watched(Member, "validate", "validation", time.thread_time),
    ):
        yield totals


def peak(scale: float) -> Cases:
    X, y = arrays("protein", scaled(45_730, scale))
    model = NormalizingFlowNetwork(random_state=0, verbose=False).fit(X, y)  # compiles
    with _profile() as totals:
        before = time.process_time()
        seconds, _ = timed(lambda: model.fit(X, y))
        busy = time.process_time() - before
    network, size = model.ensemble_.network, model.settings_["batch_size"]
    flops, cores = totals["steps"] * size * flops_per_row(network), joblib.cpu_count()
    products = totals["steps"] * products_alone(network, size, scaled(2000, scale))
    compiled = totals["training"] - totals["batches"] - totals["validation"]
    yield (
        "GFLOP/s",
        {
            "machine's peak": machine_peak(scaled(2048, scale)) / 1e9,
            "whole fit": flops / seconds / 1e9,
            "compiled steps": cores * flops / compiled / 1e9,
            "their products alone": cores * flops / products / 1e9,
        },
    )
    yield (
        "core seconds",
        {
            "compiled steps: matrix products": products,
            "compiled steps: activations, flows, optimiser, dispatch": compiled - products,
            "base learners": totals["base learners"],
            "batches: shuffling and noise, in NumPy": totals["batches"],
            "validation on held-out rows": totals["validation"],
            "reading, encoding and stacking": busy - totals["training"] - totals["base learners"],
            "idle": cores * seconds - busy,
        },
    )
