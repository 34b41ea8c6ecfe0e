"""Learn to Reason Efficiently with Adaptive Length-based Reward Shaping."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxrl.advantages.groups import group_size, pass_rates
from jaxrl.batch import Batch
from jaxrl.config.dotted import Settings
from jaxrl.episode import Finish
from jaxrl.pieces import Stateful, piece
from jaxrl.recipes.base import PIECES, around, paper, tuned


class Targets(NamedTuple):
    """LASER's state for easy, medium and hard groups: a target, and a histogram of lengths."""

    shares: jax.Array
    counts: jax.Array


def reachable(counts: jax.Array, group: Any) -> jax.Array:
    """Returns for each band the first length bin that should hold a right answer, or the last."""
    right = jnp.array([2 * group // 3, group // 3, 1])[:, None]
    enough = (counts.cumsum(-1) * right >= counts.sum(-1, keepdims=True)) & counts.any(
        -1, keepdims=True
    )
    return jnp.where(enough.any(-1), enough.argmax(-1), counts.shape[-1] - 1)


@PIECES.add("shaping")
@piece(min_group=2)
def length_step(
    *,
    bonus: float = 0.5,
    target: float = 0.25,
    every: int = 20,
    bins: int = 16,
    explore: bool = False,
) -> Stateful:
    """Adds a bonus for a right answer within a `target` share of the token limit (LASER).

    Every `every` steps, unless that is 0, those steps' lengths set a target for each difficulty.
    With `explore`, a wrong but finished completion earns the bonus for exceeding its target.
    """

    def update(state: Targets, batch: Batch, step: Any = 0) -> tuple[jax.Array, Targets]:
        share, rate = batch.actions.sum(-1) / jnp.maximum(batch.budget, 1), pass_rates(batch) + 1e-6
        band = 2 - (rate >= 1 / 3) - (rate >= 2 / 3)
        short, finished = share <= state.shares[band] + 1e-6, batch.finish == Finish.STOPPED
        earned = bonus * batch.scored * jnp.where(batch.correct, short, explore & ~short & finished)
        place = jnp.clip(jnp.ceil(share * bins - 1e-4) - 1, 0, bins - 1).astype(int)
        counts = state.counts.at[band, place].add(batch.scored * 1.0)
        found = (reachable(counts, group_size(batch).max()) + 1) / bins
        due = (every > 0) & ((step + 1) % max(every, 1) == 0)
        return earned, Targets(jnp.where(due, found, state.shares), counts * ~jnp.asarray(due))

    return Stateful(lambda: Targets(jnp.full(3, target), jnp.zeros((3, bins))), update)


@paper(
    241,
    demo="wordy",
    demo_settings={"shaping.laser": dict(name="length_step", target=0.625)},
    departs="This is LASER-D, with targets from the last 20 steps' own lengths, and not from a "
    "monitoring set. `shaping.laser.every=0` is plain LASER, and `explore=true` is LASER-DE, "
    "with no check for repetition. A right answer need not be marked.",
)
def laser(config: Mapping[str, Any]) -> Settings:
    """Adds a bonus for a right answer within a target length, which adapts to the difficulty."""
    return around(config, "valued", wrong=-0.5, unmarked=-0.5) | tuned(
        "shaping.laser", "length_step"
    )
