"""Rewarding Progress: Scaling Automated Process Verifiers for LLM Reasoning."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxrl.advantages.groups import centred
from jaxrl.advantages.steps import rows_and_tokens
from jaxrl.batch import Batch
from jaxrl.config.dotted import Settings
from jaxrl.demos import settings as demos
from jaxrl.episode import Episode
from jaxrl.pieces import piece
from jaxrl.recipes.base import PIECES, paper, tuned
from jaxrl.recipes.process.score_heads import value_model
from jaxrl.recipes.process.shared import QUICK
from jaxrl.rewards.likelihoods import if_read
from jaxrl.rewards.process import step_marks, step_probabilities
from jaxrl.rewards.steps import steps_of


@PIECES.add("advantage")
@piece(min_group=2)
def stepwise(batch: Batch) -> jax.Array:
    """Adds each token's own reward, never summed, to the centred reward of its row (PAV)."""
    whole, own = rows_and_tokens(batch)
    return centred(whole)[:, None] + batch.scored[:, None] * own


def progress_of(values: np.ndarray, best_of: int) -> np.ndarray:
    """Returns each step's gain in the probability that one of `best_of` tries succeeds."""
    return np.diff(1 - (1 - values) ** best_of)


@PIECES.add("reward")
def step_progress(
    episodes: Sequence[Episode],
    models: Any = None,
    *,
    model: Any = "process",
    separator: str = "\n",
    best_of: int = 4,
) -> list[Any]:
    """Rewards each step by how much it raises a prover's probability of success (PAV).

    Every token of the step gets that reward. The model gives the probability for one try, and the
    prover has `best_of` tries. The stop token is part of the last step.
    """
    cuts = [steps_of(episode, separator) or [(0, 0)] for episode in episodes]
    cuts = [[*own[:-1], (own[-1][0], own[-1][1] + 1)] for own in cuts]
    found = step_probabilities(
        model, models, episodes, [[0, *(end for _, end in own)] for own in cuts]
    )
    gains = [progress_of(values, best_of) for values in found]
    return [
        if_read(x, {"reward": 0.0, "spans": step_marks(own, x), "sum": x.sum()})
        for own, x in zip(cuts, gains, strict=True)
    ]


@paper(
    4,
    needs=("a value model as `models.process`",),
    demo_settings=demos.COUNTING | {"models.process": demos.helper(100, value_model({}) | QUICK)},
    departs="The prover is the best of 4 tries of the model that `value_model` measured, and the "
    "baseline is the group's mean. Progress has the weight 1, as in its toy task, and not 3 to 5. "
    "It guides no beam search.",
)
def pav(config: Mapping[str, Any]) -> Settings:
    """Adds to each step's advantage how much it raises a prover's probability of success."""
    return tuned("rewards.progress", "step_progress") | {"advantage": dict(name="stepwise")}
