"""Self-Evolving Curriculum for LLM Reasoning."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.config.dotted import Settings
from jaxrl.curricula.bandits import arm_means, over_bands
from jaxrl.curricula.base import Curriculum, Feedback, over_sources, require_positive
from jaxrl.curricula.pool import Pool
from jaxrl.recipes.base import PIECES, paper


@PIECES.add("curriculum")
def sec(
    pool: Pool,
    *,
    rate: float = 0.5,
    temperature: float = 1.0,
    decay_absent: bool = True,
    bands: int = 8,
) -> Curriculum:
    """Draws sources by a softmax over a moving average of their absolute advantage (SEC).

    With `decay_absent`, as in the authors' code, a source that a batch lacks counts as 0.
    """
    require_positive(rate=rate, temperature=temperature)
    if len(pool.sources) == 1 < bands:
        own = partial(sec, rate=rate, temperature=temperature, decay_absent=decay_absent)
        return over_bands(pool, bands, partial(own, bands=1))
    arms = len(pool.sources)

    def probabilities(values: jax.Array) -> jax.Array:
        return jax.nn.softmax(values / temperature)

    def update(values: jax.Array, feedback: Feedback) -> jax.Array:
        paid, present = arm_means(feedback, abs(feedback.advantage), arms)
        return jnp.where(decay_absent | present, values + rate * (paid - values), values)

    return over_sources(pool, lambda: jnp.zeros(arms), probabilities, update)


@paper(
    128,
    demo="reversal",
    departs="A source's problems are drawn with replacement, not queued. With one source, its "
    "arms are bands of difficulty.",
)
def sec_recipe(config: Mapping[str, Any]) -> Settings:
    """Draws sources by a softmax over a moving average of their absolute advantage."""
    return {"curriculum": dict(name="sec")}
