"""A curriculum's shape, and what it hears back."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.advantages.groups import group_leads, pass_rates, row_mean
from jaxrl.batch import Batch
from jaxrl.curricula.pool import Pool
from jaxrl.episode import Role
from jaxrl.errors import JaxrlError


class Feedback(NamedTuple):
    """One entry for each completion, those of rejected groups included.

    Attributes:
        advantage: Averaged over the completion's tokens.
        valid: False where the reward abstained, on padding, and for any role but the solver's.
        correct: Whether the verifier took it for right.
        pass_rate: The share of its group that is.
        step: One number: how many steps the stage had taken before this one.
    """

    problem: jax.Array
    arm: jax.Array
    group: jax.Array
    reward: jax.Array
    advantage: jax.Array
    valid: jax.Array
    correct: jax.Array
    pass_rate: jax.Array
    step: jax.Array

    @classmethod
    def of(cls, batch: Batch, pool: Pool, step: Any = 0) -> "Feedback":
        valid = batch.scored & (batch.role == Role.SOLVER)
        return cls(
            problem=batch.task,
            arm=jnp.asarray(pool.arm)[batch.task],
            group=batch.group,
            reward=batch.reward,
            advantage=row_mean(batch, batch.columns["advantage"]),
            valid=valid,
            correct=batch.correct & valid,
            pass_rate=pass_rates(batch),
            step=jnp.asarray(step),
        )

    @property
    def leads(self) -> jax.Array:
        """True for one valid completion of each group, to count a problem once."""
        return group_leads(self.group, self.valid)

    def at_leads(self, size: int) -> jax.Array:
        """`problem` where it leads, and otherwise an index that is dropped from an array[size]."""
        return jnp.where(self.leads, self.problem, size)


class Probe(NamedTuple):
    """Measurements that a curriculum asks of the policy. The loop takes them before each draw.

    Attributes:
        measure: A built-in measure's name, or `(survey, prompts) -> f32[prompts, ...]`.
        wanted: `state -> i32[m]`, the problems to measure now, padded with -1.
        hear: `(state, wanted, f32[m, ...]) -> state`. Not called when nothing is wanted.
        settings: For the measure.
    """

    measure: Any
    wanted: Callable[[Any], jax.Array]
    hear: Callable[[Any, jax.Array, jax.Array], Any]
    settings: Mapping[str, Any] = {}


class Curriculum(NamedTuple):
    """Pure functions of a state that lives in the train state, and so in every checkpoint.

    Attributes:
        init: `() -> state`.
        sample: `(state, key, n) -> (i32[n] problems, state)`.
        update: `(state, feedback) -> state`.
        probabilities: `state -> f32[sources]`, the chance of each arm, for the log. Without it,
            the log has each arm's share of the draws.
        allot: `(state, problems, total) -> i32[n]`, to share out the completions unevenly.
    """

    init: Callable[[], Any]
    sample: Callable[[Any, jax.Array, int], tuple[jax.Array, Any]]
    update: Callable[[Any, Feedback], Any]
    probabilities: Callable[[Any], jax.Array] | None = None
    probe: Probe | None = None
    allot: Callable[[Any, jax.Array, int], jax.Array] | None = None


def unchanged(state: Any, feedback: Feedback) -> Any:
    return state


def everything(pool: Pool, due: jax.Array) -> jax.Array:
    """What a probe wants when it wants the whole pool, if it is `due`."""
    return jnp.where(due, jnp.arange(len(pool)), -1)


def over_sources(
    pool: Pool,
    init: Callable[[], Any],
    probabilities: Callable[[Any], jax.Array],
    update: Callable[[Any, Feedback], Any] = unchanged,
    probe: Probe | None = None,
) -> Curriculum:
    """A curriculum that draws a source by its probability, and then any of its problems."""

    def sample(state: Any, key: jax.Array, n: int) -> tuple[jax.Array, Any]:
        return pool.draw(key, probabilities(state), n), state

    return Curriculum(init, sample, update, probabilities, probe)


class Measured(NamedTuple):
    """Values that are a guess until a probe has measured them."""

    values: jax.Array
    known: jax.Array

    @classmethod
    def guessed(cls, size: int, value: float) -> "Measured":
        return cls(jnp.full(size, value), jnp.array(False))


def measure_once(measure: str, problems: np.ndarray, **settings: Any) -> Probe:
    """Fills a `Measured` state before the first draw."""
    return Probe(
        measure,
        wanted=lambda state: jnp.where(state.known, -1, jnp.asarray(problems)),
        hear=lambda state, _, values: Measured(values, jnp.array(True)),
        settings=settings,
    )


def require_positive(**settings: float) -> None:
    for name, value in settings.items():
        if not value > 0:
            raise JaxrlError(f"curriculum.{name} must be above 0, not {value}.")
