"""Bandits over sources, paid in absolute advantage or in failure.

One source would leave nothing to choose, so its problems are cut into `bands` by difficulty.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.curricula.base import Curriculum, Feedback, over_sources, require_positive
from jaxrl.curricula.pool import Pool


def _over_bands(pool: Pool, bands: int, bandit: Callable[[Pool], Curriculum]) -> Curriculum:
    inner = bandit(banded := pool.in_bands(bands))

    def update(state: Any, feedback: Feedback) -> Any:
        return inner.update(state, feedback._replace(arm=jnp.asarray(banded.arm)[feedback.problem]))

    return inner._replace(update=update, probabilities=lambda state: jnp.ones(1))


class DumpState(NamedTuple):
    """For each arm, a ring of its latest absolute advantages and its count of completions."""

    recent: jax.Array
    seen: jax.Array


def upper_bounds(state: DumpState, exploration: float) -> jax.Array:
    learnability = state.recent.sum(-1) / jnp.clip(state.seen, 1, state.recent.shape[-1])
    bonus = jnp.sqrt(2 * jnp.log1p(state.seen.sum()) / (state.seen + 1))
    return learnability + exploration * bonus


def dump(
    pool: Pool,
    *,
    window: int = 300,
    temperature: float = 0.1,
    exploration: float = 1.0,
    bands: int = 8,
) -> Curriculum:
    """DUMP (Wang et al., 2025, eq. 3): a softmax over upper confidence bounds.

    As in the authors' code, the counts are of completions. Unlike it, evaluations feed nothing in.
    """
    require_positive(window=window, temperature=temperature)
    if len(pool.sources) == 1 < bands:
        own = partial(dump, window=window, temperature=temperature, exploration=exploration)
        return _over_bands(pool, bands, partial(own, bands=1))
    arms = len(pool.sources)

    def init() -> DumpState:
        return DumpState(jnp.zeros((arms, window)), jnp.zeros(arms, jnp.int32))

    def probabilities(state: DumpState) -> jax.Array:
        return jax.nn.softmax(upper_bounds(state, exploration) / temperature)

    def update(state: DumpState, feedback: Feedback) -> DumpState:
        arm = feedback.arm
        chex.assert_rank(arm, 1)
        chex.assert_equal_shape([arm, feedback.advantage, feedback.valid])
        member = (arm[:, None] == jnp.arange(arms)) & feedback.valid[:, None]
        count = state.seen + member.sum(0)
        number = state.seen[arm] + (member * member.cumsum(0)).sum(1) - 1
        # An arm with more completions than the window keeps only the last of them.
        kept = feedback.valid & (number >= count[arm] - window)
        slot = jnp.where(kept, number % window, window)
        return DumpState(
            state.recent.at[arm, slot].set(abs(feedback.advantage), mode="drop"), count
        )

    return over_sources(pool, init, probabilities, update)


def _arm_means(feedback: Feedback, values: jax.Array, arms: int) -> tuple[jax.Array, jax.Array]:
    """Each arm's mean over its valid completions, or else 0, and whether it has any."""
    counts = jax.ops.segment_sum(feedback.valid * 1.0, feedback.arm, arms)
    totals = jax.ops.segment_sum(feedback.valid * values, feedback.arm, arms)
    return totals / jnp.maximum(counts, 1), counts > 0


def sec(
    pool: Pool,
    *,
    rate: float = 0.5,
    temperature: float = 1.0,
    decay_absent: bool = True,
    bands: int = 8,
) -> Curriculum:
    """SEC: a softmax over each source's moving average.

    With `decay_absent`, as in the authors' code, a source that a batch lacks is paid 0.
    """
    require_positive(rate=rate, temperature=temperature)
    if len(pool.sources) == 1 < bands:
        own = partial(sec, rate=rate, temperature=temperature, decay_absent=decay_absent)
        return _over_bands(pool, bands, partial(own, bands=1))
    arms = len(pool.sources)

    def probabilities(values: jax.Array) -> jax.Array:
        return jax.nn.softmax(values / temperature)

    def update(values: jax.Array, feedback: Feedback) -> jax.Array:
        paid, present = _arm_means(feedback, abs(feedback.advantage), arms)
        return jnp.where(decay_absent | present, values + rate * (paid - values), values)

    return over_sources(pool, lambda: jnp.zeros(arms), probabilities, update)


def low_score(
    pool: Pool,
    *,
    temperature: float = 0.2,
    strength: float = 1.0,
    rate: float = 0.5,
    classes: str = "",
    bands: int = 8,
) -> Curriculum:
    """A softmax over minus each source's recent accuracy, with the rest of `strength` uniform.

    Given a column of `classes`, it first draws a class in that way, by its sources' mean.
    """
    require_positive(rate=rate, temperature=temperature)
    if len(pool.sources) == 1 < bands:
        own = partial(low_score, temperature=temperature, strength=strength, rate=rate)
        return _over_bands(pool, bands, partial(own, bands=1))
    arms, names = len(pool.sources), np.array(list(map(str, pool.column(classes))))
    kinds = names[np.unique(pool.arm, return_index=True)[1]]
    member = np.unique(kinds)[:, None] == kinds

    def probabilities(scores: jax.Array) -> jax.Array:
        outer = jax.nn.softmax(-(member @ scores) / member.sum(-1) / temperature)
        inner = jax.nn.softmax(jnp.where(member, -scores / temperature, -jnp.inf))
        return (1 - strength) / arms + strength * outer @ inner

    def update(scores: jax.Array, feedback: Feedback) -> jax.Array:
        accuracy, present = _arm_means(feedback, feedback.correct * 1.0, arms)
        return scores + rate * present * (accuracy - scores)

    return over_sources(pool, lambda: jnp.zeros(arms), probabilities, update)
