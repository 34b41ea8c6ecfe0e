"""We-Math's ladder: each problem is climbed from its base variant to its hardest."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.curricula.base import Curriculum, Feedback, unchanged
from jaxrl.curricula.pool import Pool
from jaxrl.errors import JaxrlError, excerpt
from jaxrl.pieces import piece

# More steps, a harder view and a more abstract context. The first five are the rungs.
VARIANTS = ("base", "s", "sv", "sc", "svc", "v", "c")
_RUNGS = 5
# For each rung, the variant that has only the factor which that rung adds.
_ISOLATING = np.array([VARIANTS.index(name) for name in ("base", "base", "v", "c", "v")])


def families(pool: Pool) -> np.ndarray:
    """i32[problems], from the `family` column."""
    return np.unique([str(name) for name in pool.column("family")], return_inverse=True)[1]


def _table(pool: Pool) -> tuple[np.ndarray, np.ndarray]:
    """Each problem's family, and each family's problem of each variant, or of the one before."""
    family = families(pool)
    table = np.full((family.max() + 1, len(VARIANTS)), -1, np.int32)
    for problem, name in enumerate(pool.column("variant", "base")):
        if name not in VARIANTS:
            raise JaxrlError(f"The variant {excerpt(name)} is none of {', '.join(VARIANTS)}.")
        table[family[problem], VARIANTS.index(name)] = problem
    known = table[np.arange(len(table)), (table >= 0).argmax(-1)]
    for variant in range(len(VARIANTS)):
        known = table[:, variant] = np.where(table[:, variant] < 0, known, table[:, variant])
    return family, table


class Climb(NamedTuple):
    rung: jax.Array
    detour: jax.Array


@piece(needs=("family", "variant"))
def ladder(pool: Pool, *, passing: float = 0.5) -> Curriculum:
    """A family climbs a rung when it passes. After a failure, it practises the new factor once."""
    family, table = _table(pool)
    count = len(table)

    def current(state: Climb) -> jax.Array:
        variant = jnp.where(state.detour, jnp.asarray(_ISOLATING)[state.rung], state.rung)
        return jnp.asarray(table)[jnp.arange(count), variant]

    def update(state: Climb, feedback: Feedback) -> Climb:
        own = jnp.asarray(family)[feedback.problem]
        heard = feedback.leads & (current(state)[own] == feedback.problem)
        at, passed = jnp.where(heard, own, count), feedback.pass_rate >= passing
        rung, practised = state.rung[own], state.detour[own]
        climbed = jnp.minimum(rung + (passed & ~practised), _RUNGS - 1)
        return Climb(
            state.rung.at[at].set(climbed, mode="drop"),
            state.detour.at[at].set(~passed & ~practised & (rung > 0), mode="drop"),
        )

    return Curriculum(
        lambda: Climb(jnp.zeros(count, jnp.int32), jnp.zeros(count, bool)),
        lambda state, key, n: (current(state)[jax.random.randint(key, (n,), 0, count)], state),
        update,
        lambda state: pool.by_source(jnp.ones(count), current(state)),
    )


@piece(needs=("family", "variant"))
def whole_families(pool: Pool) -> Curriculum:
    """Asks the rungs of a family together."""
    _, table = _table(pool)

    def sample(state: tuple[()], key: jax.Array, n: int) -> tuple[jax.Array, tuple[()]]:
        chosen = jax.random.randint(key, (-(-n // _RUNGS),), 0, len(table))
        return jnp.asarray(table)[chosen, :_RUNGS].ravel()[:n], state

    return Curriculum(tuple, sample, unchanged)
