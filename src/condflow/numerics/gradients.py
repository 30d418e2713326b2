"""Two plain operations, with their gradients written in the form that XLA runs fastest."""

from functools import partial
from itertools import pairwise

import jax
import jax.numpy as jnp

from condflow.numerics.arrays import Array


@jax.custom_vjp
def product(matrix: Array, columns: Array) -> Array:
    return matrix @ columns


def _product_backward(operands: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    matrix, columns = operands
    # The barrier stops XLA from fusing the transpose into the product, a slower kernel.
    return gradient @ columns.T, jax.lax.optimization_barrier(matrix.T) @ gradient


product.defvjp(lambda matrix, columns: (matrix @ columns, (matrix, columns)), _product_backward)


@partial(jax.custom_vjp, nondiff_argnums=(1,))
def split(array: Array, edges: tuple[int, ...]) -> list[Array]:
    return [array[start:end] for start, end in pairwise(edges)]


def _split_backward(edges: tuple[int, ...], _: None, pieces: list[Array]) -> tuple[Array]:
    # XLA would fuse a concatenation with all that computes its pieces, into one slow scalar loop.
    whole = jnp.zeros((edges[-1], *pieces[0].shape[1:]), pieces[0].dtype)
    for start, piece in zip(edges, pieces, strict=False):
        whole = jax.lax.dynamic_update_slice_in_dim(whole, piece, start, axis=0)
    return (whole,)


split.defvjp(lambda array, edges: (split(array, edges), None), _split_backward)
