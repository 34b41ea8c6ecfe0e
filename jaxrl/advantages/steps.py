"""Credit for each step, from a search or from a process reward model."""

import dataclasses

import jax
import jax.numpy as jnp

from jaxrl.advantages.groups import group_size, group_sum, normalized
from jaxrl.batch import Batch
from jaxrl.pieces import piece


@piece(reads=("node_value",))
def node_values(batch: Batch) -> jax.Array:
    """What a search made of each token's step, less the mean of its tree's leaves.

    Rewards other than the verifier's, such as a penalty for length, are added to both.
    """
    values, actions = batch.columns["node_value"], jnp.asarray(batch.actions)
    last = actions & (actions.cumsum(-1) == actions.sum(-1, keepdims=True))
    shaped = batch.reward - batch.rewards["outcome"]
    mean = group_sum(batch, (last * values).sum(-1) + shaped) / jnp.maximum(group_size(batch), 1)
    return batch.scored[:, None] * (values + (shaped - mean)[:, None])


@piece(min_group=2)
def dual_granularity(batch: Batch, *, beta: float = 0.5) -> jax.Array:
    """ProRAG: GRPO on the whole row, plus each token's own reward among all of the group's."""
    whole = {name: part for name, part in batch.rewards.items() if part.ndim == 1}
    own = sum((x for x in batch.rewards.values() if x.ndim == 2), jnp.zeros(batch.tokens.shape))
    counted = batch.actions & batch.scored[:, None]

    def mean(values: jax.Array) -> jax.Array:
        total, count = (group_sum(batch, (counted * x).sum(-1)) for x in (values, 1.0))
        return (total / jnp.maximum(count, 1))[:, None]

    deviation = counted * (own - mean(own))
    outcome = normalized(dataclasses.replace(batch, rewards=whole), eps=1e-4)
    return outcome[:, None] + beta * deviation * jax.lax.rsqrt(mean(deviation**2) + 1e-8)
