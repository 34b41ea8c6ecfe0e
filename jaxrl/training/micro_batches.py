"""Cuts a batch into blocks of one shape, in which the rows of a prefix still share it."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from jaxrl.batch import Batch, bucket
from jaxrl.episode import Source
from jaxrl.models.scoring import Block


@dataclasses.dataclass(frozen=True)
class Limits:
    """What decides a micro-batch's shape, apart from the lengths of the rows.

    The expected counts stand in for the actual ones, so that filtering compiles nothing new.

    Attributes:
        tokens: Padded tokens on one device. A single row may exceed it.
        shards: How many ways the mesh splits rows.
    """

    tokens: int
    prompts: int
    group: int
    shards: int


@dataclasses.dataclass(frozen=True)
class MicroBatch:
    """Where a block's [P, R, T] entries come from in the batch's [N, T] arrays."""

    block: Block
    rows: np.ndarray
    places: np.ndarray
    real: np.ndarray

    def take(self, column: np.ndarray) -> np.ndarray:
        return np.where(self.real, column[self.rows, self.places], column.dtype.type(0))

    def put(self, column: np.ndarray, values: np.ndarray) -> None:
        column[self.rows[self.real], self.places[self.real]] = values[self.real]


def _evenly(count: int, most: int) -> int:
    """The size of each part when `count` is cut into the fewest parts of at most `most`."""
    parts = -(-count // max(most, 1))
    return -(-count // parts)


def cut(batch: Batch, chosen: np.ndarray, limits: Limits) -> Iterator[MicroBatch]:
    """Yields the rows numbered `chosen`. A group that spans blocks repeats its prefix in each."""
    if not len(chosen):
        return
    lengths = (batch.source != Source.PAD).sum(-1) - batch.prefix_length
    prefix_width = bucket(int(batch.prefix_length[chosen].max()) - 1)
    width = min(bucket(int(lengths[chosen].max())), int(np.maximum(batch.budget, lengths).max()))
    per_prefix = _evenly(limits.group, (limits.tokens - prefix_width) // width)
    expected = -(-limits.prompts * -(-limits.group // per_prefix) // limits.shards)
    prefixes = limits.shards * _evenly(
        expected, limits.tokens // (prefix_width + per_prefix * width)
    )

    sharing = defaultdict(list)
    for row, prefix in zip(chosen.tolist(), batch.prefix[chosen].tolist(), strict=True):
        sharing[prefix].append(row)
    bundles = [
        rows[start : start + per_prefix]
        for rows in sharing.values()
        for start in range(0, len(rows), per_prefix)
    ]
    for start in range(0, len(bundles), prefixes):
        grid = np.full((prefixes, per_prefix), -1)
        for place, bundle in enumerate(bundles[start : start + prefixes]):
            grid[place, : len(bundle)] = bundle
        yield _micro_batch(batch, grid, lengths, prefix_width, width)


def _micro_batch(
    batch: Batch, grid: np.ndarray, lengths: np.ndarray, prefix_width: int, width: int
) -> MicroBatch:
    last = batch.tokens.shape[1] - 1
    shared = np.where(grid[:, 0] >= 0, batch.prefix_length[grid[:, 0]] - 1, 0).astype(np.int32)
    rows = np.broadcast_to(grid[..., None], (*grid.shape, 1 + width))
    places = np.broadcast_to(
        np.minimum(shared[:, None, None] + np.arange(1 + width), last), rows.shape
    )
    block = Block(
        prefix=batch.tokens[grid[:, :1], np.minimum(np.arange(prefix_width), last)],
        prefix_length=shared,
        tokens=batch.tokens[rows, places],
    )
    real = (grid >= 0)[..., None] & (np.arange(width) < lengths[grid][..., None])
    return MicroBatch(block, rows[..., 1:], places[..., 1:], real)
