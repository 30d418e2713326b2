"""AdamW, with its learning-rate schedule, gradient clipping and a running average of the weights.

All randomness and all that depends on the table arrives as an argument, so `run` is compiled once
for each shape of network, and serves any number of rows and any regularisation.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from condflow.nn import variational
from condflow.nn.mlp import MLP
from condflow.nn.model import loss
from condflow.numerics.arrays import Array, Floats
from condflow.training.batches import Batches
from condflow.training.recipes import Recipe

BETA1, BETA2, EPSILON = 0.9, 0.99, 1e-16
MAX_GRADIENT_NORM = 5.0
WARM_UP_STEPS = 20
DECAY_SHARE = 0.5  # the learning rate falls to zero over this last share of the steps
AVERAGED_SHARE = 0.15  # the running average spans about this share of the steps so far
SKIP_RATE = 0.1  # the linear path moves the locations directly, so it learns more slowly
OUTPUT_BIAS_RATE = 4.0  # the overall shape should be in place before any dependence on x overfits


class State(NamedTuple):
    weights: Array
    average: Array  # of recent weights: this is what predicts
    first_moment: Array  # of recent gradients
    second_moment: Array

    @classmethod
    def at(cls, weights: Floats) -> Self:
        return cls(*np.array([weights, weights, 0 * weights, 0 * weights], dtype=np.float32))


class Hyperparameters(NamedTuple):
    """The first three have an entry for each trained number."""

    rate_multiplier: Array  # zero freezes a weight
    weight_decay: Array
    l1: Array
    dropout: Array
    prior: variational.Prior | None

    @classmethod
    def of(
        cls, network: MLP, recipe: Recipe, used: Floats, bayesian: bool | str, n_rows: int
    ) -> Self:
        """`used` scales the rate of each input, and is zero for one that is not read."""
        per_weight = np.zeros((3, network.size), dtype=np.float32)
        per_weight[0] = 1.0
        rate, decay, l1 = map(network.parts, per_weight)
        rate.layers[0][:] *= used
        rate.layers[-1][:, 0] *= OUTPUT_BIAS_RATE
        rate.skip[:] *= SKIP_RATE * used
        rate.shared[: network.head.n_frozen] = 0.0
        for matrix in decay.layers:
            matrix[:, 1:] = recipe.weight_decay
        for matrix in (*l1.layers, l1.skip):
            matrix[:, 1:] = recipe.l1
        prior = None
        if bayesian:  # the log deviations follow the means, and are not penalised
            prior = variational.Prior.of(
                network, per_weight[0], bayesian == "learned_prior", n_rows
            )
            per_weight = np.hstack([per_weight, per_weight])
            per_weight[1:, network.size :] = 0.0
        return cls(per_weight[0], per_weight[1], per_weight[2], np.float32(recipe.dropout), prior)


def schedule(peak_rate: float, n_steps: int, steps: np.ndarray) -> np.ndarray:
    """For each step from 1 up: the rate, Adam's bias correction, and its share of the average."""
    rising = steps / min(WARM_UP_STEPS, n_steps / 4)
    falling = np.maximum(n_steps + 1 - steps, 0.0) / (DECAY_SHARE * n_steps)
    rate = peak_rate * np.minimum(np.minimum(rising, falling), 1.0)
    debias = np.sqrt(1 - BETA2**steps) / (1 - BETA1**steps)
    return np.stack([rate, debias, 1 / (1 + AVERAGED_SHARE * (steps - 1))], 1, dtype=np.float32)


def _regularised_loss(
    weights: Array, network: MLP, batch: Batches, hyper: Hyperparameters
) -> tuple[Array, Array]:
    mask, divergence = None, 0.0
    if hyper.prior is not None:
        divergence = variational.divergence(weights, hyper.prior)
        weights = variational.draw(weights, hyper.prior, batch.weight_noise)
    if batch.dropout_noise is not None:
        mask = (batch.dropout_noise >= hyper.dropout * 2**16) / (1 - hyper.dropout)
    upper = None if batch.upper is None else batch.upper.T
    penalised, nll = loss(weights, network, batch.x.T, batch.y.T, upper, batch.weight, mask)
    return penalised + divergence, nll


def _step(
    network: MLP, state: State, batch: Batches, scheduled: Array, hyper: Hyperparameters
) -> tuple[State, Array]:
    rate, debias, share = scheduled
    gradient, nll = jax.grad(_regularised_loss, has_aux=True)(state.weights, network, batch, hyper)
    # Without the barrier XLA gathers the layers' gradients again for each of their uses.
    gradient = jax.lax.optimization_barrier(jnp.where(hyper.rate_multiplier > 0, gradient, 0.0))
    norm = jnp.sqrt(gradient @ gradient)
    # A row of large weight makes a large gradient, which clipping should not take away.
    limit = MAX_GRADIENT_NORM * jnp.maximum(1.0, len(batch.weight) * batch.weight.max())
    finite = jnp.isfinite(norm + nll)  # a batch that overflows is skipped
    gradient = jnp.where(finite, gradient * jnp.minimum(1.0, limit / norm), 0.0)
    gradient += hyper.l1 * jnp.sign(state.weights)
    first = BETA1 * state.first_moment + (1 - BETA1) * gradient
    second = BETA2 * state.second_moment + (1 - BETA2) * gradient**2
    direction = debias * first * jax.lax.rsqrt(second + EPSILON)
    direction += hyper.weight_decay * state.weights
    weights = state.weights - rate * hyper.rate_multiplier * direction
    average = state.average + share * (weights - state.average)
    return State(weights, average, first, second), jnp.where(finite, jnp.array([nll, 1.0]), 0.0)


def run(
    network: MLP,
    state: State,
    batches: Batches,
    scheduled: Array,
    hyper: Hyperparameters,
    n_steps: Array,
) -> tuple[State, Array]:
    """The state after the first `n_steps` batches, with the sum and count of the finite losses."""

    def body(index: Array, carry: tuple[State, Array]) -> tuple[State, Array]:
        batch = jax.tree.map(lambda part: part[index], batches)
        state, tally = _step(network, carry[0], batch, scheduled[index], hyper)
        return state, carry[1] + tally

    return jax.lax.fori_loop(0, n_steps, body, (state, jnp.zeros(2, jnp.float32)))
