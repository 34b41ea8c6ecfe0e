"""What a curriculum chooses from, what it hears back, and its shape."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.batch import Batch


@dataclasses.dataclass(frozen=True)
class Pool:
    """The training problems, as far as a curriculum sees them.

    Attributes:
        sources: The sources' names. A source's index here is its arm.
        arm: i32[problems], each problem's arm.
    """

    sources: tuple[str, ...]
    arm: np.ndarray

    @classmethod
    def of(cls, sources: Sequence[str]) -> "Pool":
        """The pool in which problem i has the source `sources[i]`."""
        arms = {name: arm for arm, name in enumerate(sorted(set(sources)))}
        return cls(tuple(arms), np.array([arms[name] for name in sources], np.int32))

    @property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.arm, minlength=len(self.sources))

    def draw(self, key: jax.Array, probabilities: jax.Array, n: int) -> jax.Array:
        """n problems, with replacement: an arm by its probability, then any of its problems."""
        arm_key, place_key = jax.random.split(key)
        arms = jax.random.categorical(arm_key, jnp.log(probabilities), shape=(n,))
        sizes = jnp.asarray(self.sizes)
        places = jax.random.randint(place_key, (n,), 0, sizes[arms])
        by_arm = jnp.asarray(np.argsort(self.arm, kind="stable"))
        return by_arm[(jnp.cumsum(sizes) - sizes)[arms] + places]


class Feedback(NamedTuple):
    """One entry for each completion, those of rejected groups included.

    Attributes:
        advantage: Averaged over the completion's tokens.
        valid: False where the reward abstained.
    """

    problem: jax.Array
    arm: jax.Array
    group: jax.Array
    reward: jax.Array
    advantage: jax.Array
    valid: jax.Array

    @classmethod
    def of(cls, batch: Batch, pool: Pool) -> "Feedback":
        total = jnp.where(batch.actions, batch.columns["advantage"], 0.0).sum(-1)
        advantage = total / jnp.maximum(batch.actions.sum(-1), 1)
        arm = jnp.asarray(pool.arm)[batch.task]
        return cls(batch.task, arm, batch.group, batch.reward, advantage, batch.scored)


class Curriculum(NamedTuple):
    """Pure functions of a state that lives in the train state, and so in every checkpoint.

    Attributes:
        init: `() -> state`.
        sample: `(state, key, n) -> (i32[n] problems, state)`.
        update: `(state, feedback) -> state`.
        probabilities: `state -> f32[sources]`, the chance of each arm, for the log.
    """

    init: Callable[[], Any]
    sample: Callable[[Any, jax.Array, int], tuple[jax.Array, Any]]
    update: Callable[[Any, Feedback], Any]
    probabilities: Callable[[Any], jax.Array]
