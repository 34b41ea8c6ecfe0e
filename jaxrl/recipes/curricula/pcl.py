"""Prompt Curriculum Learning for Efficient LLM Post-Training."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxrl.config.dotted import Settings
from jaxrl.curricula.base import Curriculum, Feedback, Probe, require_positive
from jaxrl.curricula.pool import Pool
from jaxrl.episode import Prompt
from jaxrl.probes.evaluator import Evaluator
from jaxrl.recipes.base import PIECES, paper


class Valuer(NamedTuple):
    """PCL's state: a linear value model, the next candidates, and recent choices' features."""

    head: jax.Array
    optimizer: Any
    candidates: jax.Array
    features: jax.Array
    chosen: jax.Array
    chosen_features: jax.Array


def nearest_target(values: jax.Array, target: float, n: int) -> jax.Array:
    """Returns the indices of the `n` values nearest to the target."""
    return jnp.argsort(abs(values - target))[jnp.arange(n) % len(values)]


def value_loss(values: jax.Array, observed: jax.Array, counted: jax.Array) -> jax.Array:
    return jnp.square(values - observed).sum(where=counted)


@PIECES.add("curriculum")
def pcl(
    pool: Pool,
    prompts: int,
    run_seed: int = 0,
    *,
    candidates: int = 4,
    target: float = 0.5,
    learning_rate: float = 0.01,
    features: int = 128,
) -> Curriculum:
    """Picks the candidate problems whose predicted pass rate is nearest to `target` (PCL).

    It chooses from `candidates` batches of problems. The value model is a linear head on the
    policy's own hidden states and the prompt's length.
    """
    require_positive(candidates=candidates, learning_rate=learning_rate, features=features)
    # Under overlap, feedback comes some batches after the choice.
    count, remembered, optimizer = candidates * prompts, 8 * prompts, optax.adam(learning_rate)

    def draw_candidates(key: jax.Array) -> jax.Array:
        return jax.random.randint(key, (count,), 0, len(pool))

    def values(head: jax.Array, x: jax.Array) -> jax.Array:
        return x @ head[1:] / features**0.5 + head[0]

    def init() -> Valuer:
        head = jnp.zeros(1 + features).at[0].set(target)
        return Valuer(
            *(
                head,
                optimizer.init(head),
                draw_candidates(jax.random.key(run_seed)),
                jnp.zeros((count, features)),
            ),
            *(jnp.full(remembered, -1), jnp.zeros((remembered, features))),
        )

    def sample(state: Valuer, key: jax.Array, n: int) -> tuple[jax.Array, Valuer]:
        best = nearest_target(values(state.head, state.features), target, n)
        problems, seen = state.candidates[best], state.features[best]
        return problems, state._replace(
            candidates=draw_candidates(key),
            chosen=jnp.concatenate([problems, state.chosen])[:remembered],
            chosen_features=jnp.concatenate([seen, state.chosen_features])[:remembered],
        )

    def update(state: Valuer, feedback: Feedback) -> Valuer:
        matches = feedback.problem[:, None] == state.chosen
        x, counted = state.chosen_features[matches.argmax(-1)], feedback.leads & matches.any(-1)
        gradient = jax.grad(lambda head: value_loss(values(head, x), feedback.pass_rate, counted))
        change, moments = optimizer.update(gradient(state.head), state.optimizer)
        return state._replace(head=state.head + change, optimizer=moments)

    probe = Probe(
        "features",
        wanted=lambda state: state.candidates,
        hear=lambda state, _, found: state._replace(features=found),
        settings=dict(size=features),
    )
    return Curriculum(init, sample, update, None, probe)


@PIECES.add("measure")
def features(evaluator: Evaluator, prompts: Sequence[Prompt], *, size: int) -> np.ndarray:
    """Measures a random projection of each prompt's last and mean hidden state and its length.

    The projection is fixed. Features are centred, because what the prompts have in common would
    drown what tells them apart.
    """

    def scaled(block: np.ndarray) -> np.ndarray:
        centred = block - block.mean(0)
        return centred / max(np.sqrt(2 * np.square(centred).sum(-1).mean()), 1e-6)

    contexts = [prompt.ids for prompt in prompts]
    states = evaluator.scorer.summaries(contexts, lambda h: np.append(h[-1], h.mean(0)))
    joined = np.hstack([scaled(states), scaled(np.log([[len(ids)] for ids in contexts]))])
    return joined @ np.random.default_rng(0).standard_normal((joined.shape[1], size))


@paper(
    127,
    demo="reversal",
    departs="From a secondary account. The value model is a linear head on the policy's hidden "
    "states and the prompt's length, and not a second language model.",
)
def pcl_recipe(config: Mapping[str, Any]) -> Settings:
    """Picks the prompts that a value model expects to be solved half of the time."""
    return {"curriculum": dict(name="pcl")}
