"""Adjustments: `function(batch, **settings)` under jit, returning a new "advantage" column."""

import jax
import jax.numpy as jnp

from jaxrl.advantages.groups import pass_rates
from jaxrl.batch import Batch
from jaxrl.errors import unknown


def duration_weighting(batch: Batch) -> jax.Array:
    """Scales each row's advantage by the time that its programs took, over the batch's mean."""
    mean = batch.seconds.sum(where=batch.scored) / jnp.maximum(batch.scored.sum(), 1)
    weight = jnp.where(mean > 0, batch.seconds / mean, 1.0)
    return batch.columns["advantage"] * weight[:, None]


def difficulty_weighting(batch: Batch, *, favour: str = "medium") -> jax.Array:
    """Scales a group's advantages by its pass rate.

    "easy", "medium" and "hard" are PCuRL's three stages, and "linear" is Confucius3-Math's.
    """
    p = pass_rates(batch)
    arch = jnp.sin(jnp.pi * jnp.minimum(p, 1 - p))
    weights = {
        "easy": jnp.where(p < 0.5, arch, 1.0),
        "medium": arch,
        "hard": jnp.where(p == 0, 0.25, jnp.where(p <= 0.5, 1.0, arch)),
        "linear": 1.256 - 0.256 * (2 * p - 1),
    }
    if favour not in weights:
        raise unknown("difficulty to favour", favour, weights)
    return batch.columns["advantage"] * weights[favour][:, None]
