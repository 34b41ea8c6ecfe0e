"""The gates of DAPO (Yu et al., 2025)."""

import jax

from jaxrl.advantages.groups import below_best, group_sum
from jaxrl.batch import Batch
from jaxrl.episode import Finish
from jaxrl.pieces import piece


@piece(min_group=2)
def mixed_outcomes(batch: Batch) -> jax.Array:
    """Rejects groups in which the verifier gave every completion the same reward."""
    return group_sum(batch, below_best(batch, batch.rewards["outcome"])) < 0


def finished(batch: Batch) -> jax.Array:
    """Rejects completions that ran into the token limit."""
    return batch.finish != Finish.TRUNCATED
