"""The compiled part of training: a run of AdamW steps on batches that NumPy has prepared.

All randomness and all that depends on the table arrives as an argument, so a program is compiled
once for each shape of network, and serves any number of rows and any regularisation.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from condflow.nn import variational
from condflow.nn.mlp import Network
from condflow.numerics.arrays import Array

MOMENTUM, MEMORY = 0.9, 0.99
MAX_GRADIENT_NORM = 5.0


class Batches(NamedTuple):
    """Each array has the steps on its first axis."""

    x: Array  # (rows, width)
    y: Array  # (rows, d)
    upper: Array | None  # None if every observation is a point
    weight: Array  # (rows,), summing to about 1
    dice: Array | None  # (hidden units, rows) of uint16, for dropout
    jitter: Array | None  # a standard normal for each weight of a Bayesian network
    clock: Array  # the learning rate, Adam's bias correction, and the step's share of the average


class Knobs(NamedTuple):
    """The first three have an entry for each trained number."""

    pace: Array  # multiplies the learning rate; zero freezes a weight
    weight_decay: Array
    l1: Array
    dropout: Array
    prior: variational.Prior | None


class State(NamedTuple):
    weights: Array
    average: Array  # of recent weights: this is what predicts
    mean: Array  # of recent gradients
    square: Array


def _loss(weights: Array, network: Network, batch: Batches, knobs: Knobs) -> tuple[Array, Array]:
    """The penalised loss, and the negative log likelihood in it."""
    head, keep, penalty = network.head, None, 0.0
    if knobs.prior is not None:
        penalty = variational.divergence(weights, knobs.prior)
        weights = variational.draw(weights, knobs.prior, batch.jitter)
    if batch.dice is not None:
        keep = (batch.dice >= knobs.dropout * 2**16) / (1 - knobs.dropout)
    parts = network.parts(weights)
    raw, shared = network.raw(parts, batch.x.T, keep)[:, None], parts.shared[:, None, None]
    upper = None if batch.upper is None else batch.upper.T
    nll = -head.log_likelihood(raw, shared, batch.y.T, upper)[0] @ batch.weight
    return nll + penalty + jnp.sum(batch.weight * head.penalty(raw, shared)), nll


def _step(network: Network, state: State, batch: Batches, knobs: Knobs) -> tuple[State, Array]:
    rate, debias, share = batch.clock
    gradient, nll = jax.grad(_loss, has_aux=True)(state.weights, network, batch, knobs)
    # Without the barrier XLA gathers the layers' gradients again for each of their uses.
    gradient = jax.lax.optimization_barrier(jnp.where(knobs.pace > 0, gradient, 0.0))
    norm = jnp.sqrt(gradient @ gradient)
    # A batch that holds a heavy row has a right to a larger gradient.
    limit = MAX_GRADIENT_NORM * jnp.maximum(1.0, len(batch.weight) * batch.weight.max())
    sound = jnp.isfinite(norm + nll)  # one batch that overflows is skipped
    gradient = jnp.where(sound, gradient * jnp.minimum(1.0, limit / norm), 0.0)
    gradient += knobs.l1 * jnp.sign(state.weights)
    mean = MOMENTUM * state.mean + (1 - MOMENTUM) * gradient
    square = MEMORY * state.square + (1 - MEMORY) * gradient**2
    direction = debias * mean * jax.lax.rsqrt(square + 1e-16) + knobs.weight_decay * state.weights
    weights = state.weights - rate * knobs.pace * direction
    average = state.average + share * (weights - state.average)
    return State(weights, average, mean, square), jnp.where(sound, jnp.array([nll, 1.0]), 0.0)


def run(
    network: Network, state: State, batches: Batches, knobs: Knobs, n_steps: Array
) -> tuple[State, Array]:
    """The state after the first `n_steps` batches, with the sum and count of the finite losses."""

    def body(index: Array, carry: tuple[State, Array]) -> tuple[State, Array]:
        state, tally = _step(network, carry[0], jax.tree.map(lambda a: a[index], batches), knobs)
        return state, carry[1] + tally

    return jax.lax.fori_loop(0, n_steps, body, (state, jnp.zeros(2, jnp.float32)))
