"""Credit for each step, from a search, a process reward model or checked subproblems."""

import dataclasses

import jax
import jax.numpy as jnp

from jaxrl.advantages.gae import last_actions
from jaxrl.advantages.groups import centred, group_mean, group_sum, grpo, normalized
from jaxrl.batch import Batch
from jaxrl.pieces import piece


@piece(reads=("node_value",))
def node_values(batch: Batch) -> jax.Array:
    """What a search made of each token's step, less the mean of its tree's leaves.

    Rewards other than the verifier's, such as a penalty for length, are added to both.
    """
    values, shaped = batch.columns["node_value"], batch.reward - batch.rewards["outcome"]
    mean = group_mean(batch, (last_actions(batch) * values).sum(-1) + shaped)
    return batch.scored[:, None] * (values + (shaped - mean)[:, None])


def _rows_and_tokens(batch: Batch) -> tuple[Batch, jax.Array]:
    """The batch with only the rewards of whole rows, and f32[N, T], the tokens' own."""
    whole = {name: part for name, part in batch.rewards.items() if part.ndim == 1}
    own = sum((x for x in batch.rewards.values() if x.ndim == 2), jnp.zeros(batch.tokens.shape))
    return dataclasses.replace(batch, rewards=whole), own


@piece(min_group=2)
def stepwise(batch: Batch) -> jax.Array:
    """PAV: the centred reward of the whole row, plus each token's own, which is never summed."""
    whole, own = _rows_and_tokens(batch)
    return centred(whole)[:, None] + batch.scored[:, None] * own


@piece(min_group=2)
def dual_granularity(batch: Batch, *, beta: float = 0.5) -> jax.Array:
    """ProRAG: GRPO on the whole row, plus each token's own reward among all of the group's."""
    whole, own = _rows_and_tokens(batch)
    counted = batch.actions & batch.scored[:, None]

    def mean(values: jax.Array) -> jax.Array:
        total, count = (group_sum(batch, (counted * x).sum(-1)) for x in (values, 1.0))
        return (total / jnp.maximum(count, 1))[:, None]

    deviation = counted * (own - mean(own))
    outcome = normalized(whole, eps=1e-4)
    return outcome[:, None] + beta * deviation * jax.lax.rsqrt(mean(deviation**2) + 1e-8)


@piece(min_group=2)
def by_turn(batch: Batch, *, turns: int = 0) -> jax.Array:
    """SCRL: GRPO on each turn's own reward. A group whose rows have no turns gets plain GRPO.

    Unless `turns` is 0, only so many take credit.
    """
    if "spans" not in batch.rewards:
        return grpo(batch)

    def of_turn(turn: jax.Array) -> jax.Array:
        inside = batch.turn == turn
        earned = {"outcome": (inside * batch.rewards["spans"]).sum(-1)}
        return inside * grpo(dataclasses.replace(batch, rewards=earned))[:, None]

    chained = group_sum(batch, batch.turn.max(-1)) > 0
    last, nothing = turns or batch.turn.max(), jnp.zeros(batch.turn.shape)
    credit = jax.lax.fori_loop(1, last + 1, lambda turn, total: total + of_turn(turn), nothing)
    return jnp.where(chained[:, None], credit, grpo(batch)[:, None])
