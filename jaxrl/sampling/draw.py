"""From logits to one token for each row."""

import math

import jax
import jax.numpy as jnp

from jaxrl.kernels.softmax_tiles import MASKED


def truncate(logits: jax.Array, top_k: int, top_p: float) -> jax.Array:
    """Masks all but the `top_k` likeliest tokens, then all but the likeliest `top_p` of those."""
    if 0 < top_k < logits.shape[-1]:
        logits = jnp.where(logits >= jax.lax.top_k(logits, top_k)[0][..., -1:], logits, MASKED)
    if top_p < 1:
        logits = jnp.where(_nucleus(jax.nn.softmax(logits), top_p), logits, MASKED)
    return logits


def _nucleus(probabilities: jax.Array, top_p: float) -> jax.Array:
    """Finds the highest threshold that keeps `top_p` of the mass, a bit at a time, with no sort."""
    # Non-negative floats order as their bit patterns do, and those up to 1 fit in 30 bits.
    bits = jax.lax.bitcast_convert_type(probabilities, jnp.int32)

    def settle(index: jax.Array, threshold: jax.Array) -> jax.Array:
        raised = threshold | (1 << (29 - index))
        mass = jnp.where(bits >= raised, probabilities, 0.0).sum(-1, keepdims=True)
        return jnp.where(mass >= top_p, raised, threshold)

    return bits >= jax.lax.fori_loop(0, 30, settle, jnp.zeros_like(bits[..., :1]))


def draw(key: jax.Array, logits: jax.Array) -> jax.Array:
    """An exact sample from logits[V]: a block by its mass, then a token within it.

    That takes about 2 sqrt(V) random numbers, where one Gumbel argmax takes V.
    """
    size = 1 << math.ceil(math.log2(len(logits)) / 2)
    blocks = jnp.pad(logits, (0, -len(logits) % size), constant_values=MASKED).reshape(-1, size)
    noise = jax.random.gumbel(key, (len(blocks) + size,))
    block = jnp.argmax(jax.nn.logsumexp(blocks, axis=-1) + noise[size:])
    return block * size + jnp.argmax(blocks[block] + noise[:size])
