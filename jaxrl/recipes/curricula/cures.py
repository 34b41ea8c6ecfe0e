"""CurES: From Gradient Analysis to Efficient Curriculum Learning for Reasoning LLMs."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxrl.config.dotted import Settings
from jaxrl.curricula.base import Curriculum, Feedback, Probe, require_positive
from jaxrl.curricula.pool import Pool, distinct_draws
from jaxrl.demos import settings as demos
from jaxrl.episode import Prompt
from jaxrl.probes.evaluator import Evaluator, tallies
from jaxrl.recipes.base import PIECES, paper


class Shard(NamedTuple):
    """CurES's state: one round's problems, their counts and the spread of their gradients."""

    problems: jax.Array
    correct: jax.Array
    tried: jax.Array
    spread: jax.Array
    measured: jax.Array
    step: jax.Array


def uncertainty_logits(correct: jax.Array, tried: jax.Array, temperature: float) -> jax.Array:
    """Returns logits that are highest where the estimated pass rate is one half."""
    estimate = (correct + 1) / (tried + 2)
    return jnp.sqrt(estimate * (1 - estimate)) / temperature


def apportion(weights: jax.Array, total: int) -> jax.Array:
    """Splits `total` into integers in proportion to the weights, or evenly if all are 0."""
    weights = jnp.where(weights.sum() > 0, weights, 1.0)
    ends = jnp.round(total * weights.cumsum() / weights.sum()).at[-1].set(total)
    return jnp.diff(ends, prepend=0).astype(jnp.int32)


@PIECES.add("curriculum")
def cures(
    pool: Pool,
    prompts: int,
    run_seed: int = 0,
    *,
    temperature: float = 1.0,
    round_steps: int = 10,
    shard_batches: int = 4,
    probes: int = 4,
) -> Curriculum:
    """Favours uncertain problems, and samples more for those with noisier gradients (CurES).

    Each round takes `shard_batches` batches of problems, and tries each `probes` times.
    """
    require_positive(
        temperature=temperature, round_steps=round_steps, shard_batches=shard_batches, probes=probes
    )
    size = min(shard_batches * prompts, len(pool))

    def fresh(turn: Any, step: Any) -> Shard:
        key = jax.random.fold_in(jax.random.key(run_seed), turn)
        problems, zeros = distinct_draws(key, jnp.zeros(len(pool)), size), jnp.zeros(size)
        return Shard(problems, zeros, zeros, zeros, jnp.array(False), jnp.int32(step))

    def logits(state: Shard) -> jax.Array:
        return uncertainty_logits(state.correct, state.tried, temperature)

    def update(state: Shard, feedback: Feedback) -> Shard:
        heard = (state.problems[:, None] == feedback.problem) & feedback.valid
        correct, step = (heard & feedback.correct).sum(-1), feedback.step + 1
        counted = state._replace(
            correct=state.correct + correct, tried=state.tried + heard.sum(-1), step=step
        )
        turn = step // round_steps
        over = turn != state.step // round_steps
        return jax.lax.cond(over, lambda: fresh(turn, step), lambda: counted)

    def hear(state: Shard, _: jax.Array, found: jax.Array) -> Shard:
        correct, tried, spread = found.T
        return Shard(state.problems, correct, tried, spread, jnp.array(True), state.step)

    def allot(state: Shard, problems: jax.Array, total: int) -> jax.Array:
        return apportion((problems[:, None] == state.problems) @ state.spread, total)

    return Curriculum(
        lambda: fresh(0, 0),
        lambda state, key, n: (state.problems[distinct_draws(key, logits(state), n)], state),
        update,
        lambda state: pool.by_source(jax.nn.softmax(logits(state)), state.problems),
        Probe(
            "gradient_spread",
            lambda state: jnp.where(state.measured, -1, state.problems),
            hear,
            dict(count=probes),
        ),
        allot,
    )


norm = jax.jit(optax.tree.norm)


def spread(right: np.ndarray, wrong: np.ndarray) -> float:
    """Returns the standard deviation of a prompt's gradient, from its completions' norms."""
    if not (len(right) and len(wrong)):
        return 0.0
    p = len(right) / (len(right) + len(wrong))
    second = p * (1 - p) * ((1 - p) * np.mean(right**2) + p * np.mean(wrong**2))
    return float(np.sqrt(max(second - (p * (1 - p) * (right.mean() - wrong.mean())) ** 2, 0)))


@PIECES.add("measure")
def gradient_spread(evaluator: Evaluator, prompts: Sequence[Prompt], *, count: int) -> np.ndarray:
    """Measures each prompt's right attempts, scored attempts and gradient deviation (CurES)."""
    groups, reader = evaluator.attempts(prompts, count), evaluator.scorer
    correct, scored = tallies(groups)
    spreads = np.zeros(len(groups))
    for number in np.flatnonzero((correct > 0) & (correct < scored)):
        episodes = [episode for episode in groups[number] if episode.verdict.reward is not None]
        norms = np.array([norm(reader.gradient(e.prompt.ids, e.ids)) for e in episodes])
        right = np.array([episode.verdict.correct for episode in episodes])
        spreads[number] = spread(norms[right], norms[~right])
    return np.column_stack([correct, scored, spreads])


@paper(
    152,
    demo_settings=demos.WARM,
    departs="Samples as the paper says, where the code is nearly uniform. The allocation uses "
    "gradient norms, as the code does, but of all trained weights. A round's shard is four "
    "batches of problems, drawn at random.",
)
def cures_recipe(config: Mapping[str, Any]) -> Settings:
    """Favours uncertain prompts, and gives noisier ones more of the completions."""
    return {"curriculum": dict(name="cures")}
