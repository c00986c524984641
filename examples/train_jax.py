"""Trains a JAX model on several ranks, and averages its gradients inside jit.

    ringlet run -n 2 python examples/train_jax.py

Each rank takes its share of every batch, so any number of ranks that divides the batch learns the
same weights, but for rounding. It needs JAX, and no PyTorch.
"""

import functools
import sys
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import io_callback
from jax.flatten_util import ravel_pytree

import ringlet

BATCH = 120  # over all ranks
STEPS = 300
WIDTHS = (4, 64, 1)


def average(comm: ringlet.Communicator, tree: Any) -> Any:
    """The mean of a tree of arrays over all ranks, in one call. It works under jit."""
    flat, unflatten = ravel_pytree(tree)

    def on_host(array: Any) -> Any:
        out = np.empty(array.shape, array.dtype)  # JAX's own arrays are immutable
        comm.all_reduce(array, op="average", out=out, label="gradients")
        return out

    # All ranks must make the same calls in the same order, so XLA may neither drop nor move one.
    shape = jax.ShapeDtypeStruct(flat.shape, flat.dtype)
    return unflatten(io_callback(on_host, shape, flat, ordered=True))


def loss_of(layers: Any, inputs: Any, targets: Any) -> Any:
    for weights, biases in layers[:-1]:
        inputs = jnp.tanh(inputs @ weights + biases)
    weights, biases = layers[-1]
    return jnp.mean((inputs @ weights + biases - targets) ** 2)


@functools.partial(jax.jit, static_argnums=0)
def step(comm: ringlet.Communicator, layers: Any, inputs: Any, targets: Any) -> Any:
    loss, gradients = average(comm, jax.value_and_grad(loss_of)(layers, inputs, targets))
    return loss, jax.tree.map(lambda value, slope: value - 0.1 * slope, layers, gradients)


def train(comm: ringlet.Communicator) -> None:
    generator = np.random.default_rng(0)  # every rank draws the same weights and batches
    layers = [
        (generator.standard_normal((rows, columns), "f") / rows**0.5, np.zeros(columns, "f"))
        for rows, columns in pairwise(WIDTHS)
    ]
    for number in range(STEPS + 1):
        inputs = generator.standard_normal((BATCH, WIDTHS[0]), "f")[comm.rank :: comm.size]
        loss, layers = step(comm, layers, inputs, np.sin(inputs).sum(1, keepdims=True))
        if comm.rank == 0 and number % 100 == 0:
            print(f"step {number}: loss {loss:.6f}", flush=True)
    jax.effects_barrier()  # JAX runs ahead, and its last calls must be made before the close


def main() -> None:
    with ringlet.Communicator.from_environment() as comm:
        if BATCH % comm.size != 0:
            sys.exit(f"{comm.size} ranks cannot share a batch of {BATCH} equally")
        train(comm)


if __name__ == "__main__":
    main()
