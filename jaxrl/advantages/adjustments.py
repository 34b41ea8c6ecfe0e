"""Adjustments: `function(batch, **settings)` under jit, returning a new "advantage" column."""

import jax
import jax.numpy as jnp

from jaxrl.batch import Batch


def duration_weighting(batch: Batch) -> jax.Array:
    """Scales each row's advantage by the time that its programs took, over the batch's mean."""
    mean = batch.seconds.sum(where=batch.scored) / jnp.maximum(batch.scored.sum(), 1)
    weight = jnp.where(mean > 0, batch.seconds / mean, 1.0)
    return batch.columns["advantage"] * weight[:, None]
