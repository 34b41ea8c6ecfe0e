"""Fixed weights on the sources, given or found by pilot runs."""

from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.curricula.base import Curriculum, Probe, require_positive, unchanged
from jaxrl.curricula.pool import Pool
from jaxrl.errors import JaxrlError, unknown


def mixture(pool: Pool, *, weights: Mapping[str, float] | None = None) -> Curriculum:
    """Draws sources by `weights`, or else evenly. One that is not named has weight 0."""
    weights = dict.fromkeys(pool.sources, 1.0) if weights is None else weights
    for name in weights.keys() - set(pool.sources):
        raise unknown("source in curriculum.weights", name, pool.sources)
    given = np.array([weights.get(name, 0.0) for name in pool.sources], np.float32)
    if not (given.min() >= 0 and 0 < given.sum() < np.inf):
        raise JaxrlError("curriculum.weights must be 0 or more, with at least one above 0.")
    chances = given / given.sum()

    def sample(state: tuple[()], key: jax.Array, n: int) -> tuple[jax.Array, tuple[()]]:
        return pool.draw(key, jnp.asarray(chances), n), state

    return Curriculum(tuple, sample, unchanged, lambda _: jnp.asarray(chances))


class Found(NamedTuple):
    chances: jax.Array
    known: jax.Array


def searched_mixture(pool: Pool, steps: int, *, pilot_share: float = 0.1) -> Curriculum:
    """MoDoMoDo: the mixture that a quadratic fit to pilot runs expects to do best.

    Each of the pilots, about two for each source, takes `pilot_share` of the steps.
    """
    require_positive(pilot_share=pilot_share)
    arms, spokesmen = len(pool.sources), np.unique(pool.arm, return_index=True)[1]

    def sample(state: Found, key: jax.Array, n: int) -> tuple[jax.Array, Found]:
        return pool.draw(key, state.chances, n), state

    probe = Probe(
        "best_mixture",
        wanted=lambda state: jnp.where(state.known, -1, jnp.asarray(spokesmen)),
        hear=lambda state, _, chances: Found(chances, jnp.array(True)),
        settings=dict(steps=max(round(pilot_share * steps), 1)),
    )
    start = lambda: Found(jnp.full(arms, 1 / arms), jnp.array(False))  # noqa: E731
    return Curriculum(start, sample, unchanged, lambda state: state.chances, probe)
