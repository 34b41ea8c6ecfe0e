"""RoRecomp: Enhancing Reasoning Efficiency via Rollout Response Recomposition in Reinforcement
Learning.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxrl.batch import Batch
from jaxrl.config.dotted import Settings
from jaxrl.demos import settings as demos
from jaxrl.recipes.base import PIECES, paper
from jaxrl.recipes.replay.shared import groups_of, use_behavior_logp
from jaxrl.selection.buffer import ReplayContext, concatenate_rows


@PIECES.add("replay")
def recomposition(
    batch: Batch, moment: ReplayContext, steps: int, *, share: float = 0.8, least: float = 0.2
) -> list[Batch]:
    """Trains on short right and long wrong rows at once, and defers the others (RoRecomp)."""
    buffer, lengths = moment.buffer, batch.actions.sum(-1)
    first = np.zeros(len(lengths), bool)
    for right in (True, False):
        for rows in groups_of(batch, batch.weighted & (batch.correct == right)):
            order = np.argsort(lengths[rows] * (1 if right else -1), kind="stable")
            first[rows[order[: math.ceil(share * len(rows) - 1e-9)]]] = True
    buffer.add(batch, batch.weighted & ~first, 4 * moment.rows)
    chance = max(least, (1 + math.cos(math.pi * min(moment.step / max(steps, 1), 1))) / 2)
    due = len(buffer) >= moment.rows and moment.rng.random() < chance
    moment.notes.metrics |= {"replay/rows": due * moment.rows, "replay/chance": chance}
    if not due:
        return [batch.on_rows(first)]
    waiting = concatenate_rows(buffer.pop(np.arange(moment.rows)), rows=moment.rows)
    return [batch.on_rows(first), use_behavior_logp(waiting)]


@paper(
    52,
    demo_settings=demos.WARM,
    departs="From secondary accounts. Advantages are of the whole group, before it is split.",
)
def rorecomp(config: Mapping[str, Any]) -> Settings:
    """Trains on short right and long wrong completions, and only now and then on the others."""
    return {"replay": dict(name="recomposition")}
