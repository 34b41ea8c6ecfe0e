"""The Surprising Effectiveness of Negative Reinforcement in LLM Reasoning."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.batch import Batch
from jaxrl.config.dotted import Settings
from jaxrl.demos import settings as demos
from jaxrl.recipes.base import PIECES, paper


@PIECES.add("advantage")
def signed(batch: Batch, *, right: float = 0.1, wrong: float = 1.0) -> jax.Array:
    """Gives right answers a fixed positive advantage, and wrong ones a fixed negative one.

    This is W-REINFORCE. With `wrong` at 0 it is PSR, and with `right` at 0 it is NSR.
    """
    return batch.scored * jnp.where(batch.correct, right, -wrong)


@paper(
    165,
    demo_settings=demos.WARM,
    excludes=("selection.gates",),
    departs="`advantage.right=0` is NSR, and `advantage.wrong=0` with `right=1` is PSR.",
)
def w_reinforce(config: Mapping[str, Any]) -> Settings:
    """Penalizes each wrong answer, and rewards a right one a tenth as much."""
    return {"advantage": dict(name="signed")}
