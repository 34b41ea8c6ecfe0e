"""An arm that is the baseline in all but luck, to check that a bed raises no false alarm."""

from collections.abc import Sequence

import jax

from jaxrl.demos.base import PIECES
from jaxrl.episode import Episode, Prompt
from jaxrl.rollouts.actor import Actor, sample


@PIECES.add("rollout.method")
def redrawn(actor: Actor, prompts: Sequence[Prompt], key: jax.Array) -> list[Episode]:
    """Samples as `sample` does, with other random numbers."""
    return sample(actor, prompts, jax.random.fold_in(key, 1))
