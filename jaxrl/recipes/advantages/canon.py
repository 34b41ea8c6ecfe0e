"""Conditional Advantage Estimation for Reinforcement Learning in Large Reasoning Models."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.advantages.groups import below_best, group_size, masked_group_mean, row_mean
from jaxrl.batch import Batch
from jaxrl.config.dotted import Settings
from jaxrl.demos import settings as demos
from jaxrl.errors import unknown
from jaxrl.pieces import piece
from jaxrl.recipes.base import PIECES, paper


@PIECES.add("advantage")
@piece(reads=("old_entropy",), min_group=2)
def canon(
    batch: Batch, *, by: str = "entropy", inter: float = 1.0, alpha: float = 1.0
) -> jax.Array:
    """Splits each group in two by a metric, and blends the baselines of both halves (CANON).

    `inter` is the weight of the other half's baseline. An `alpha` below 1 discounts the half that
    is longer or, when split by entropy, the more confident half.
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
    across = jnp.where(
        high,
        masked_group_mean(batch, discounted, ~high),
        masked_group_mean(batch, discounted, high),
    )
    # Measured from the best reward, so that a half of equal rewards gets exactly 0.
    gap = below_best(batch, reward)
    within = gap - jnp.where(
        high, masked_group_mean(batch, gap, high), masked_group_mean(batch, gap, ~high)
    )
    blend = inter * (discounted - across) + (1 - inter) * within
    return jnp.where(batch.scored & (group_size(batch) > 1), blend, 0.0)


@paper(
    186,
    demo_settings=demos.WARM,
    departs="The default is the paper's Inter variant, split by entropy. `advantage.inter=0` is "
    "Intra, and `by=length` with `alpha=0.9` shortens answers. Use phases to move between them.",
)
def canon_recipe(config: Mapping[str, Any]) -> Settings:
    """Splits each group by entropy, and uses each half as the baseline of the other."""
    return {"advantage": dict(name="canon"), "normalizer": dict(name="fixed_length")}
