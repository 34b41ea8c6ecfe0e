"""Random Policy Valuation is Enough for LLM Reasoning with Verifiable Rewards."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.config.dotted import Settings
from jaxrl.demos import settings as demos
from jaxrl.kernels.scan import following
from jaxrl.objectives.terms import Term, Tokens
from jaxrl.pieces import piece
from jaxrl.recipes.base import PIECES, paper


@PIECES.add("loss")
@piece(reads=("old_logp", "old_mean_logp"), outputs=("mean_logp",))
def rover(tokens: Tokens, *, scale: float = 1.0) -> Term:
    """Fits a token's change in log-probability to the value of a uniform policy (ROVER).

    The target is the advantage plus the mean change over the vocabulary at the next position.
    """
    columns = tokens.columns
    change = scale * (tokens.logp - columns["old_logp"])
    uniform = scale * (tokens.outputs["mean_logp"] - columns["old_mean_logp"])
    bootstrap = jax.lax.stop_gradient(following(jnp.where(tokens.mask, uniform, 0.0)))
    return jnp.square(change - columns["advantage"] - bootstrap), {"bootstrap": abs(bootstrap)}


@paper(
    40,
    demo_settings=demos.OFF_POLICY,
    departs="Rewards are centred, as in the paper. The released script matches "
    "`--config.advantage=grpo`.",
)
def rover_recipe(config: Mapping[str, Any]) -> Settings:
    """Fits each token's change in log-probability to the value of a random policy."""
    return {"loss.policy": dict(name="rover"), "advantage": dict(name="centred")}
