"""Rewards computed from the batch, under jit, and added to the verifier's.

Each is `function(batch, **settings)`, returning f32[N] or f32[N, T], or a factory of a `Stateful`.
"""

import chex
import jax
import jax.numpy as jnp

from jaxrl.advantages.groups import group_sum
from jaxrl.batch import Batch
from jaxrl.curricula.ladder import families
from jaxrl.curricula.pool import Pool
from jaxrl.episode import Source
from jaxrl.objectives.terms import kl_estimate
from jaxrl.pieces import Library, Stateful, piece


def overlong_penalty(batch: Batch, *, buffer: float = 0.2, factor: float = 1.0) -> jax.Array:
    """DAPO's soft length penalty: down to -`factor` over the last `buffer` share of the budget."""
    chex.assert_equal_shape_prefix([batch.source, batch.budget], 1)
    share = batch.actions.sum(-1) / jnp.maximum(batch.budget, 1)
    return -factor * jnp.maximum(share - (1 - buffer), 0) / buffer


def tool_bonus(batch: Batch, *, per_reply: float = 0.1, most: float = 0.4) -> jax.Array:
    """Softens a negative outcome for each tool reply, as in verl's ReTool but not the paper."""
    replying = batch.source == Source.ENV
    replies = (replying[:, 1:] & ~replying[:, :-1]).sum(-1)
    return jnp.where(batch.rewards["outcome"] < 0, jnp.minimum(per_reply * replies, most), 0.0)


@piece(reads=("old_logp", "ref_logp"))
def kl_reward(
    *, beta: float = 0.001, estimator: str = "k1", target: float = 0.0, horizon: int = 10000
) -> Stateful:
    """KL in the reward. Given a `target`, beta adapts to hold a completion's mean KL near it."""

    def update(beta: jax.Array, batch: Batch) -> tuple[jax.Array, jax.Array]:
        old, reference = batch.columns["old_logp"], batch.columns["ref_logp"]
        chex.assert_equal_shape([old, reference, batch.source])
        kl = jnp.where(batch.actions, kl_estimate(old, reference, estimator), 0.0)
        if not target:
            return -beta * kl, beta
        rows = batch.actions.any(-1).sum()
        mean = (kl.sum(-1) / jnp.maximum(batch.actions.sum(-1), 1)).sum() / jnp.maximum(rows, 1)
        return -beta * kl, beta * (1 + jnp.clip(mean / target - 1, -0.2, 0.2) * rows / horizon)

    return Stateful(init=lambda: jnp.float32(beta), update=update)


@piece(min_group=2)
def target_length(batch: Batch, *, worst: float = -0.5, wrong_only: bool = False) -> jax.Array:
    """PCuRL: 0 at the mean length of a group's right answers, or at the limit if it has none."""
    length, right = batch.actions.sum(-1), group_sum(batch, batch.correct * 1.0)
    mean = group_sum(batch, batch.correct * length) / jnp.maximum(right, 1)
    ratio = length / jnp.maximum(jnp.where(right > 0, mean, batch.budget), 1)
    penalty = worst * (1 + jnp.cos(jnp.pi * jnp.minimum(ratio, 2))) / 2
    return penalty * batch.scored * ~(wrong_only & batch.correct)


@piece(needs=("family",))
def family_mean(batch: Batch, *, pool: Pool) -> jax.Array:
    """We-Math: turns the outcome of each j-th completion into the mean over a family's variants."""
    family, outcome = jnp.asarray(families(pool))[batch.task], batch.rewards["outcome"]
    place = jnp.tril(batch.group[:, None] == batch.group).sum(-1)
    peers = (family[:, None] == family) & (place[:, None] == place) & batch.scored
    return batch.scored * (peers @ outcome / jnp.maximum(peers.sum(-1), 1) - outcome)


SHAPING: Library = {
    "overlong_penalty": overlong_penalty,
    "tool_bonus": tool_bonus,
    "kl_reward": kl_reward,
    "target_length": target_length,
    "family_mean": family_mean,
}
