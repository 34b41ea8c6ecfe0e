"""Normalizers: `function(weights[N, T], budget[N])`, returning each token's share of the loss.

They see a whole update before it is cut into micro-batches, so no cut changes the gradient. Rows
with no weight are not counted.
"""

import chex
import jax
import jax.numpy as jnp


def _over(weights: jax.Array, total: jax.Array) -> jax.Array:
    chex.assert_rank(weights, 2)
    return weights / jnp.where(total > 0, total, 1)


def token_mean(weights: jax.Array, budget: jax.Array) -> jax.Array:
    return _over(weights, weights.sum())


def seq_mean_token_sum(weights: jax.Array, budget: jax.Array) -> jax.Array:
    return _over(weights, (weights > 0).any(-1).sum())


def seq_mean_token_mean(weights: jax.Array, budget: jax.Array) -> jax.Array:
    return _over(seq_mean_token_sum(weights, budget), weights.sum(-1, keepdims=True))


def fixed_length(weights: jax.Array, budget: jax.Array) -> jax.Array:
    """Dr. GRPO's: by the token limit, so that a token's share is the same in any row."""
    return _over(seq_mean_token_sum(weights, budget), budget[:, None])
