"""The one store of past rows, which every kind of replay draws on."""

import dataclasses
from collections.abc import Callable

import numpy as np

from jaxrl.batch import Batch, bucket, merge
from jaxrl.pieces import Notes

Rows = tuple[Batch, np.ndarray]


def joined(*parts: Rows, rows: int | None = None) -> Batch:
    """Some rows of some batches, by mask or by number. They are padded to `rows` or to a bucket."""
    needed = sum(len(batch.group[chosen]) for batch, chosen in parts)
    return merge(parts, rows if rows is not None and needed <= rows else bucket(needed))


def without_columns(batch: Batch, *prefixes: str) -> Batch:
    """Drops the columns whose names begin so. The loop then computes them with the new weights."""
    kept = {name: x for name, x in batch.columns.items() if not name.startswith(prefixes)}
    return dataclasses.replace(batch, columns=kept)


@dataclasses.dataclass
class Buffer:
    """Rows, oldest first, with the columns that they had. It is in the checkpoint."""

    rows: Batch | None = None

    def __len__(self) -> int:
        return 0 if self.rows is None else len(self.rows.group)

    def add(self, batch: Batch, chosen: np.ndarray, capacity: int) -> None:
        """Past its capacity, the oldest rows go."""
        parts = [(self.rows, np.arange(len(self)))] if self.rows else []
        count = len(self) + len(batch.group[chosen])
        self.rows = merge([*parts, (batch, chosen)], count)
        self.keep(np.arange(count) >= count - capacity)

    def keep(self, kept: np.ndarray) -> None:
        assert self.rows is not None
        self.rows = merge([(self.rows, kept)], int(kept.sum())) if kept.any() else None

    def pop(self, chosen: np.ndarray) -> Rows:
        """Takes out the rows with these numbers."""
        assert (rows := self.rows) is not None
        self.keep(~np.isin(np.arange(len(self)), chosen))
        return rows, chosen

    def forget(self, before: int) -> None:
        """Drops what was sampled before the policy had taken this many steps."""
        if self.rows:
            self.keep(self.rows.version.max(-1) >= before)


@dataclasses.dataclass(frozen=True)
class Moment:
    """What a replay has at hand.

    Attributes:
        step: How many steps the stage has taken.
        prompts: How many a step takes, and `rows` how many completions.
        advantages: Gives a batch its advantages anew.
    """

    buffer: Buffer
    notes: Notes
    step: int
    prompts: int
    rows: int
    rng: np.random.Generator
    advantages: Callable[[Batch], Batch]
