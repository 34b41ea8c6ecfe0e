"""Learning What Reinforcement Learning Can't: Interleaved Online Fine-Tuning for Hardest
Questions.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxrl.batch import Batch
from jaxrl.config.dotted import Settings
from jaxrl.episode import Source
from jaxrl.recipes.base import PIECES, paper
from jaxrl.recipes.guidance.shared import IMITATION, SOLVED
from jaxrl.selection.buffer import ReplayContext, concatenate_rows


@PIECES.add("replay")
def unsolved(batch: Batch, moment: ReplayContext, *, enough: float = 1.0) -> list[Batch]:
    """Saves the solutions of unsolved problems, and trains on them in extra updates (ReLIFT).

    Once as many have gathered as `enough` steps have prompts, the newest make one update.
    """
    buffer, count = moment.buffer, max(round(enough * moment.prompts), 1)
    worked = (batch.source == Source.TEACHER).any(-1) & ~batch.scored
    taught = batch.updated(weights={"default": batch.actions.astype(np.float32)})
    buffer.add(taught, worked, 8 * max(count, moment.prompts))
    batches = [batch]
    while len(buffer) >= count:
        batches.append(concatenate_rows(buffer.pop(np.arange(len(buffer))[-count:])))
    moment.notes.metrics["replay/rows"] = count * len(batches[1:])
    return batches


@paper(
    150,
    **SOLVED,
    departs="Both kinds of update share one optimizer. Add `dr_grpo` for the authors' RL side.",
)
def relift(config: Mapping[str, Any]) -> Settings:
    """Saves the problems that no rollout solves, for a supervised step on each batch of them."""
    return IMITATION | {
        "rollout.method": dict(name="with_solutions", failures_only=True, scored=False),
        "replay": dict(name="unsolved"),
        "loss.spread": IMITATION["loss.imitation"] | dict(name="entropy_bonus", weight=0.001),
    }
