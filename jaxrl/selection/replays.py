"""Replays: `function(batch, moment, **settings) -> batches`, on the host, after the advantages.

The learner takes each batch in turn. A `capacity` counts steps' worth of rows.
"""

import math

import numpy as np

from jaxrl.batch import Batch
from jaxrl.episode import Source
from jaxrl.pieces import piece
from jaxrl.selection.buffer import Moment, joined, without_columns


def none(batch: Batch, moment: Moment) -> list[Batch]:
    return [batch]


def _advantages(batch: Batch) -> np.ndarray:
    return batch.columns["advantage"].sum(-1) / np.maximum(batch.actions.sum(-1), 1)


def _as_sampled(batch: Batch) -> Batch:
    """Ratios are then taken to the policy that sampled each token, however long ago."""
    return batch.updated(columns={"old_logp": batch.behavior_logp})


def _groups(batch: Batch, rows: np.ndarray) -> list[np.ndarray]:
    return [np.flatnonzero(rows & (batch.group == group)) for group in np.unique(batch.group[rows])]


@piece(min_group=2)
def past_successes(
    batch: Batch, moment: Moment, *, per_problem: int = 8, capacity: float = 64.0
) -> list[Batch]:
    """ARPO: in a group that failed throughout, a stored success takes the first row's place."""
    buffer, stored = moment.buffer, moment.buffer.rows
    replaced, borrowed = [], []
    for rows in _groups(batch, batch.weighted) if stored else ():
        own = np.flatnonzero(stored.task == batch.task[rows[0]])  # type: ignore[union-attr]
        if len(own) and not batch.correct[rows].any():
            replaced.append(rows[0])
            borrowed.append(moment.rng.choice(own))
    buffer.add(batch, batch.scored & batch.correct, int(capacity * moment.rows))
    if buffer.rows:
        tasks = buffer.rows.task
        order = np.argsort(tasks, kind="stable")
        later = np.searchsorted(tasks[order], tasks[order], "right") - 1 - np.arange(len(tasks))
        buffer.keep((later < per_problem)[np.argsort(order)])
    moment.notes.line["replay/rows"] = len(replaced)
    if not (stored and replaced):
        return [batch]
    kept = np.setdiff1d(np.flatnonzero(batch.group >= 0), replaced)
    mixed = joined((batch, kept), (stored, np.array(borrowed)), rows=len(batch.group))
    mixed.group[: len(kept) + len(replaced)] = batch.group[[*kept, *replaced]]
    weights = {"default": mixed.weights["default"].copy()}
    weights["default"][len(kept) :] = mixed.actions[len(kept) :]
    return [without_columns(moment.advantages(mixed.updated(weights=weights)), "old_")]


def informative_rows(batch: Batch, moment: Moment, *, capacity: float = 4.0) -> list[Batch]:
    """Skywork R1V2: rows without an advantage give way to stored ones that had a large one."""
    useful = batch.weighted & (_advantages(batch) != 0)
    parts, stored = [(batch, useful)], moment.buffer.rows
    if stored:
        sizes = abs(_advantages(stored)).astype(float)
        idle = int((batch.weighted & ~useful).sum())
        parts.append((stored, moment.rng.choice(len(sizes), idle, p=sizes / sizes.sum())))
    moment.buffer.add(batch, useful, int(capacity * moment.rows))
    moment.notes.line["replay/rows"] = len(parts[1][1]) if stored else 0
    return [_as_sampled(joined(*parts, rows=len(batch.group)))]


def self_imitation(
    batch: Batch,
    moment: Moment,
    steps: int,
    *,
    enough: float = 1.0,
    age: int = 10,
    window: int = 10240,
    ramp: float = 0.5,
) -> list[Batch]:
    """SPEAR: good episodes come back once `enough` steps' worth beat the recent median reward.

    They form the stream "replayed", whose strength rises over the share `ramp` of the steps.
    """
    buffer, notes, real = moment.buffer, moment.notes, batch.group >= 0
    means = [float(batch.reward[rows].mean()) for rows in _groups(batch, batch.scored)]
    recent = notes.kept["group_means"] = [*notes.kept.get("group_means", ()), *means][-window:]
    used_tools = (batch.source == Source.ENV).any(-1)
    good = batch.weighted & (_advantages(batch) > 0) & (used_tools | ~used_tools.any())
    buffer.add(batch, good, age * moment.rows)
    buffer.forget(moment.step - age)
    batch = batch.updated(weights={"replayed": np.zeros_like(batch.weights["default"])})
    strength = (1 - math.cos(math.pi * min(moment.step / max(ramp * steps, 1), 1))) / 2
    notes.line |= {"replay/rows": 0, "replay/strength": strength}
    if stored := buffer.rows:
        margin = stored.reward - np.float32(np.median(recent))
        if (margin > 0).sum() >= enough * moment.rows:
            weights = {"default": 0 * stored.weights["default"], "replayed": stored.actions * 1.0}
            advantage = (strength * margin)[:, None] * stored.actions
            stored = stored.updated(weights=weights, columns={"advantage": advantage})
            batch, buffer.rows = joined((batch, real), (stored, margin > 0)), None
            notes.line["replay/rows"] = int((margin > 0).sum())
    return [_as_sampled(batch)]


def recomposition(
    batch: Batch, moment: Moment, steps: int, *, share: float = 0.8, least: float = 0.2
) -> list[Batch]:
    """RoRecomp: short right and long wrong rows first. The others wait for a later update."""
    buffer, lengths = moment.buffer, batch.actions.sum(-1)
    first = np.zeros(len(lengths), bool)
    for right in (True, False):
        for rows in _groups(batch, batch.weighted & (batch.correct == right)):
            order = np.argsort(lengths[rows] * (1 if right else -1), kind="stable")
            first[rows[order[: math.ceil(share * len(rows) - 1e-9)]]] = True
    buffer.add(batch, batch.weighted & ~first, 4 * moment.rows)
    chance = max(least, (1 + math.cos(math.pi * min(moment.step / max(steps, 1), 1))) / 2)
    due = len(buffer) >= moment.rows and moment.rng.random() < chance
    moment.notes.line |= {"replay/rows": due * moment.rows, "replay/chance": chance}
    if not due:
        return [batch.on_rows(first)]
    waiting = joined(buffer.pop(np.arange(moment.rows)), rows=moment.rows)
    return [batch.on_rows(first), _as_sampled(waiting)]


def recent_groups(batch: Batch, moment: Moment, *, share: float = 0.4, age: int = 2) -> list[Batch]:
    """ReMix: adds groups of the last `age` steps, to make up this share of the batch."""
    moment.buffer.forget(moment.step - age)
    parts, stored = [(batch, batch.group >= 0)], moment.buffer.rows
    if stored:
        wanted = round(moment.prompts * share / max(1 - share, 1e-3))
        chosen = moment.rng.permutation(np.unique(stored.group))[:wanted]
        parts.append((stored, np.isin(stored.group, chosen)))
    moment.buffer.add(batch, batch.weighted, age * len(batch.group))
    moment.notes.line["replay/rows"] = int(parts[1][1].sum()) if stored else 0
    return [without_columns(joined(*parts), "old_")]


def unsolved(batch: Batch, moment: Moment, *, enough: float = 1.0) -> list[Batch]:
    """ReLIFT: solutions that came unscored wait until `enough` steps' prompts have gathered.

    The newest of them then make one update.
    """
    buffer, count = moment.buffer, max(round(enough * moment.prompts), 1)
    worked = (batch.source == Source.TEACHER).any(-1) & ~batch.scored
    taught = batch.updated(weights={"default": batch.actions.astype(np.float32)})
    buffer.add(taught, worked, 8 * max(count, moment.prompts))
    batches = [batch]
    while len(buffer) >= count:
        batches.append(joined(buffer.pop(np.arange(len(buffer))[-count:])))
    moment.notes.line["replay/rows"] = count * len(batches[1:])
    return batches
