"""Baselines from parts of a group."""

import dataclasses

import jax
import jax.numpy as jnp

from jaxrl.advantages.groups import below_best, centred, group_size, group_sum, row_mean
from jaxrl.batch import Batch
from jaxrl.episode import Source
from jaxrl.errors import unknown
from jaxrl.pieces import piece


def _mean_of(batch: Batch, values: jax.Array, rows: jax.Array) -> jax.Array:
    return group_sum(batch, values * rows) / jnp.maximum(group_sum(batch, rows * 1.0), 1)


@piece(reads=("old_entropy",), min_group=2)
def canon(
    batch: Batch, *, by: str = "entropy", inter: float = 1.0, alpha: float = 1.0
) -> jax.Array:
    """Halves each group by a metric, and blends the baselines of the other half and of its own.

    An `alpha` below 1 discounts the half that is longer or, by entropy, the one that is surer.
    """
    length, entropy = batch.actions.sum(-1), row_mean(batch, batch.columns["old_entropy"])
    if by not in (metrics := {"entropy": entropy, "length": length}):
        raise unknown("metric to split a group by", by, metrics)
    rows, metric = jnp.arange(len(length)), metrics[by]
    order = jnp.lexsort((rows, metric, jnp.where(batch.scored, batch.group, len(rows))))
    place = jnp.zeros_like(rows).at[order].set(rows)
    rank = place - jax.ops.segment_min(place, batch.group, len(rows))[batch.group]
    high, reward = rank >= group_size(batch) // 2, batch.reward
    discounted = reward * jnp.where(high == (by == "length"), alpha, 1.0)
    across = jnp.where(high, _mean_of(batch, discounted, ~high), _mean_of(batch, discounted, high))
    # Against the best, so that a half of equal rewards gets exactly 0.
    gap = below_best(batch, reward)
    within = gap - jnp.where(high, _mean_of(batch, gap, high), _mean_of(batch, gap, ~high))
    blend = inter * (discounted - across) + (1 - inter) * within
    return jnp.where(batch.scored & (group_size(batch) > 1), blend, 0.0)


@piece(reads=("old_logp", "reward/retry"), min_group=2)
def two_attempts(
    batch: Batch, *, discount: float = 0.1, distil: float = 0.1, unlikely: float = -5.0
) -> jax.Array:
    """RLTF: first and second attempts have baselines of their own.

    A second attempt that is taught under the bare prompt is measured against the first ones.
    """
    taught, retried = (batch.source == Source.TEACHER).any(-1), batch.turn.max(-1) > 0
    first, reward = ~taught & ~retried, batch.reward

    def among(rows: jax.Array, returns: jax.Array) -> jax.Array:
        part = dict(scored=batch.scored & rows, rewards={"outcome": returns})
        return centred(dataclasses.replace(batch, **part))[:, None]

    ahead = among(first, reward + discount * batch.columns["reward/retry"][:, 0])
    distilled = distil * (taught & batch.scored) * (reward - _mean_of(batch, reward, first))
    likely = batch.columns["old_logp"] >= unlikely
    return ahead + among(retried, reward) + distilled[:, None] * likely
