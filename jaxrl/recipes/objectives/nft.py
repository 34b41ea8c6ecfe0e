"""Bridging Supervised Learning and Reinforcement Learning in Math Reasoning."""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp

from jaxrl.config.dotted import Settings
from jaxrl.demos import settings as demos
from jaxrl.objectives.surrogates import stop
from jaxrl.objectives.terms import Term, Tokens, log_ratio
from jaxrl.pieces import piece
from jaxrl.recipes.base import PIECES, paper


@PIECES.add("loss")
@piece(reads=("correct", "pass_rate"), min_group=2)
def negative_aware(
    tokens: Tokens, *, floor: float = 1.0, wrong_weight: float = 1.0, root: bool = False
) -> Term:
    """Trains on right answers' likelihood, and wrong ones' under an implied policy (NFT)."""
    right, rate = tokens.columns["correct"] > 0, tokens.columns["pass_rate"]
    mixed, rate = (rate > 0) & (rate < 1), jnp.clip(rate, 0.02, 0.98)
    gap = jnp.minimum(log_ratio(tokens.logp, tokens.columns["old_logp"]), 10.0)
    implied = (1 - rate * jnp.exp(gap)) / (1 - rate)
    floored = stop(jnp.maximum(implied, floor)) + (implied - stop(implied))
    weight = mixed * (jnp.sqrt((1 - rate) / rate) if root else 1 - rate)
    loss = -weight * jnp.where(right, gap, wrong_weight * jnp.log(floored))
    return loss, {"floored": mixed & ~right & (implied < floor)}


@paper(
    97,
    demo_settings=demos.OFF_POLICY,
    departs="Groups that are all right or all wrong get no loss. Add `--config.selection.gates."
    "mixed=mixed_outcomes` and `selection.rounds` to replace them.",
)
def nft(config: Mapping[str, Any]) -> Settings:
    """Imitates right answers, and learns from wrong ones through an implied negative policy."""
    return {"loss.policy": dict(name="negative_aware"), "normalizer": dict(name="fixed_length")}
