"""Replays that give some rows to one loss term alone, as a stream of weights under its name."""

import numpy as np

from jaxrl.batch import Batch
from jaxrl.episode import Source
from jaxrl.selection.buffer import Moment, joined, without_columns


def _drawn(moment: Moment, count: int) -> np.ndarray:
    return np.sort(moment.rng.permutation(len(moment.buffer))[:count])


def imitated(batch: Batch, moment: Moment, *, capacity: float = 0.0) -> list[Batch]:
    """The unscored rows that are taught form the stream "imitation".

    Given a `capacity`, they are stored, and as many are drawn from all that the run has made.
    """
    taught = (batch.source == Source.TEACHER).any(-1) & ~batch.scored
    batch = batch.updated(weights={"imitation": (batch.actions & taught[:, None]).astype("f")})
    moment.notes.line["replay/rows"] = count = int(taught.sum())
    if not (capacity and count):
        return [batch]
    moment.buffer.add(batch, taught, int(capacity * moment.rows))
    assert moment.buffer.rows
    parts = (batch, (batch.group >= 0) & ~taught), (moment.buffer.rows, _drawn(moment, count))
    moment.notes.line["replay/stored"] = len(moment.buffer)
    return [joined(*parts, rows=len(batch.group))]


def past_utterances(batch: Batch, moment: Moment, *, capacity: float = 64.0) -> list[Batch]:
    """ArCHer: the stream "critic" is this step's states and utterances, and past utterances."""
    opens, closes = (batch.columns[name] * batch.weighted[:, None] for name in ("opens", "closes"))
    fresh = batch.updated(weights={"critic": opens + closes})
    past = batch.updated(weights={"critic": closes, "default": 0 * closes})
    stored, chosen = moment.buffer.rows, _drawn(moment, moment.rows)
    moment.buffer.add(without_columns(past, "old_"), batch.weighted, int(capacity * moment.rows))
    moment.notes.line["replay/rows"] = len(chosen)
    return [joined((fresh, batch.group >= 0), (stored, chosen)) if stored else fresh]


def stored_successes(batch: Batch, moment: Moment, *, capacity: float = 16.0) -> list[Batch]:
    """WebRL: adds up to twice as many stored successes as the step has rows."""
    stored, chosen = moment.buffer.rows, _drawn(moment, 2 * moment.rows)
    batch = without_columns(batch, "old_", "staleness")
    moment.buffer.add(batch, batch.weighted & batch.correct, int(capacity * moment.rows))
    moment.notes.line["replay/rows"] = len(chosen)
    parts = [(batch, batch.group >= 0), *([(stored, chosen)] if stored else [])]
    return [joined(*parts, rows=3 * moment.rows)]
