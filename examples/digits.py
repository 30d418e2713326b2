"""By how much is a handwritten digit turned? A convolutional network with a flow on top.

A 0, a 1 or an 8 looks much the same upside down, so the answer may have two modes.
The images are scikit-learn's copy of the UCI optical digits (Alpaydin and Kaynak, 1998).
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax.example_libraries import optimizers
from scipy.ndimage import rotate
from sklearn.datasets import load_digits

from condflow import FlowHead

HEAD = FlowHead(["affine", "spline"])
CHANNELS, HIDDEN, BATCH, RATE = 16, 64, 128, 3e-3
UNIT = 100.0  # degrees, so that the target's spread is about 1


def turned(images, copies, rng):
    """Each image at several random angles, and those angles on the standard scale."""
    angles = rng.uniform(-180, 180, len(images) * copies)
    pairs = zip(np.tile(images, (copies, 1, 1)), angles, strict=True)
    pixels = [rotate(image, angle, reshape=False, order=1) for image, angle in pairs]
    return np.array(pixels, np.float32)[:, None], np.float32(angles / UNIT)


def initial_weights(rng):
    shapes = (CHANNELS, 1, 3, 3), (CHANNELS, CHANNELS, 3, 3), (HIDDEN, CHANNELS * 16)
    layers = [rng.normal(size=shape) * np.sqrt(2 / np.prod(shape[1:])) for shape in shapes]
    # A last layer of zeros starts the flow at the identity.
    return [*layers, np.zeros((HEAD.n_params, HIDDEN)), np.zeros(HEAD.n_params)]


def network(weights, images):
    """From images (n, 1, 8, 8) to the flow's parameters (n, n_params)."""
    first, second, dense, last, bias = weights
    hidden = jax.nn.relu(jax.lax.conv(images, first, (1, 1), "SAME"))
    hidden = jax.nn.relu(jax.lax.conv(hidden, second, (2, 2), "SAME"))
    return jax.nn.relu(hidden.reshape(len(images), -1) @ dense.T) @ last.T + bias


def loss(weights, images, angles):
    return -HEAD.log_prob(network(weights, images), angles).mean()


def train(images, angles, n_steps, rng):
    start, update, weights_of = optimizers.adam(lambda step: RATE * (1 - step / n_steps))

    @jax.jit
    def step(index, state, images, angles):
        return update(index, jax.grad(loss)(weights_of(state), images, angles), state)

    state = start([jnp.asarray(part) for part in initial_weights(rng)])
    for index in range(n_steps):
        rows = rng.integers(len(images), size=BATCH)
        state = step(index, state, images[rows], angles[rows])
    return weights_of(state)


def study(n_steps=3000):
    rng = np.random.default_rng(0)
    digits = rng.permutation(load_digits().images / 16)
    weights = train(*turned(digits[300:], 20, rng), n_steps, rng)
    images, angles = turned(digits[:300], 1, rng)

    dist = HEAD.distribution(network(weights, images))
    region = dist.hdr(0.9)
    return {
        "log likelihood": dist.logpdf(angles).mean(),
        "without the image": np.log(UNIT / 360),
        "coverage of 90% regions": region.contains(angles).mean(),
        "their median size in degrees": UNIT * np.median(region.size),
        "share in several parts": np.mean(np.isfinite(region.intervals[..., 0]).sum(axis=1) > 1),
    }


if __name__ == "__main__":
    for name, value in study().items():
        print(f"{name}: {value:.2f}")
