"""Continuous batching: which rows hold the slots and the pages, from dispatch to dispatch."""

import collections
import dataclasses
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from jaxrl.models.attention import Decode, Pools
from jaxrl.models.packing import Bundle, Pack, pack
from jaxrl.models.steering import Steering
from jaxrl.models.transformer import Params, Transformer
from jaxrl.runtime import mesh as meshes
from jaxrl.sampling.completion import Completion
from jaxrl.sampling.decode import Drawn, Feed, decode, prefill, store
from jaxrl.sampling.geometry import Geometry
from jaxrl.sampling.pages import Pages, own_dtype
from jaxrl.sampling.turns import Turns


class Weights(NamedTuple):
    """The policy as the sampler holds it: stacked for prefill, and unrolled for decoding.

    `version` is how many steps it has taken. `guides` are those of the steering's networks.
    """

    stacked: Params
    unrolled: Params
    version: int
    steering: Steering | None = None
    guides: Sequence["Weights"] = ()


@dataclasses.dataclass(eq=False)
class _Prefix:
    shard: int
    length: int
    rows: int
    pages: list[int] = dataclasses.field(default_factory=list)


@dataclasses.dataclass(eq=False)
class _Row:
    """A completion that has a place in the cache. `cached` of its inputs are there."""

    completion: Completion
    prefix: _Prefix
    member: int
    home: int
    limit: int
    cached: int
    context: int
    pages: list[int] = dataclasses.field(default_factory=list)


def blank_slots(geometry: Geometry, shards: int, slots: int) -> tuple[Decode, Feed]:
    def zeros(*shape: int, dtype: type = np.int32) -> np.ndarray:
        return np.zeros((shards, *shape), dtype)

    prompts = min(geometry.prompts, slots)
    layout = Decode(
        active=zeros(slots, dtype=bool),
        length=zeros(slots),
        pages=zeros(slots, geometry.pages_per_row),
        seat=zeros(slots),
        members=zeros(prompts, geometry.group),
        prefix_length=zeros(prompts),
        prefix_pages=zeros(prompts, geometry.pages_per_prefix),
    )
    tokens, keys = zeros(slots, 1 + geometry.steps), zeros(slots, 2, dtype=np.uint32)
    return layout, Feed(tokens, zeros(slots), zeros(slots), keys)


class Scheduler:
    """Decodes some groups under one set of weights. Every host makes the same decisions.

    With partners, timing decides which rows run together. So that it cannot change one bit of
    them, prompts are read in packs fixed beforehand, and a row always has the same slot.

    Attributes:
        computed: How many tokens have gone through the network.
    """

    def __init__(
        self,
        network: Transformer,
        weights: Weights,
        turns: Turns,
        geometry: Geometry,
        groups: Sequence[Sequence[Completion]],
        limits: dict[Completion, int],
        most_paused: int,
    ):
        self._network, self._weights, self._turns = network, weights, turns
        self._geometry, self._limits, self._most_paused = geometry, limits, most_paused
        self._mesh, self._shards = turns.mesh, meshes.row_shards(turns.mesh)
        self._unread = [row for group in groups for row in group if row.finish is None]
        self._pinned = any(row.partner for row in self._unread)
        self._packs = collections.deque(pack(self._bundles(groups), geometry.packs, self._shards))
        self._homes = [itertools.cycle(range(geometry.slots)) for _ in range(self._shards)]
        self._running: list[dict[int, _Row]] = [{} for _ in range(self._shards)]
        self._ready: list[list[_Row]] = [[] for _ in range(self._shards)]
        self._paused: list[_Row] = []
        self.computed = 0
        prefix_pages = geometry.prompts * geometry.pages_per_prefix
        networks = [network, *(weights.steering.networks if weights.steering else ())]
        self._members = list(zip(networks, (weights, *weights.guides), strict=True))
        self.shared = Pages(
            networks, self._shards, prefix_pages, geometry.prefix_page, network.dtype
        )
        written = own_dtype(network, self._mesh)
        self.own = Pages(networks, self._shards, geometry.slots, geometry.page, written)

    def run(self, due: Sequence[Completion], carry: int) -> None:
        """Goes on until `due` have finished, and at most `carry` other rows could still decode."""
        due = list(due)
        while True:
            if self._paused:
                self._hear(patient=False)
            self._seat()
            running = sum(map(len, self._running))
            queued = sum(map(len, self._ready)) + self._may_read() * (carry + 1)
            while due and due[-1].finish is not None:
                due.pop()
            if not due and running + queued <= carry:
                return
            if running:
                self._dispatch(running, queued > 0)
            else:
                self._hear(patient=True)

    def _bundles(self, groups: Sequence[Sequence[Completion]]) -> list[Bundle]:
        numbers, size = {row: n for n, row in enumerate(self._unread)}, self._geometry.group
        unfinished = ([row for row in group if row.finish is None] for group in groups)
        parts = (rows[at : at + size] for rows in unfinished for at in range(0, len(rows), size))
        return [
            Bundle(
                rows[0].prompt[:-1], {numbers[r]: r.inputs(0, len(r.ids) + 1)[:-1] for r in rows}
            )
            for rows in parts
        ]

    def _may_read(self) -> bool:
        return bool(self._packs) and len(self._paused) < self._most_paused * self._shards

    def _seat(self) -> None:
        """Gives free slots to rows that are ready, and reads more prompts when there are none."""
        geometry = self._geometry
        for running, ready in zip(self._running, self._ready, strict=True):
            free = set(range(geometry.slots)) - running.keys()
            prefixes, passed = {row.prefix for row in running.values()}, []
            for row in ready:
                slot = row.home if self._pinned or row.home in free else min(free, default=-1)
                if slot in free and (row.prefix in prefixes or len(prefixes) < geometry.prompts):
                    running[slot] = row
                    free.remove(slot)
                    prefixes.add(row.prefix)
                else:
                    passed.append(row)
            ready[:] = passed
        shards = zip(self._running, self._ready, strict=True)
        if self._may_read() and any(
            len(run) + len(ready) < geometry.slots for run, ready in shards
        ):
            self._read(self._packs.popleft())
            self._seat()

    def _read(self, packed: Pack) -> None:
        """Puts a pack's prompts, and the tokens that its rows already have, in the cache."""
        shared, own = np.full((2, *packed.tokens.shape), -1, np.int32)
        for shard, bundle, start, row_starts in packed.placed:
            prefix = _Prefix(shard, len(bundle.prefix), len(bundle.rows))
            self.shared.extend(shard, prefix.pages, prefix.length)
            shared[shard, start:][: prefix.length] = self.shared.places(prefix.pages, prefix.length)
            for member, (number, start) in enumerate(zip(bundle.rows, row_starts, strict=True)):
                completion, home = self._unread[number], next(self._homes[shard])
                budget = self._turns.budget(completion)
                limit = min(self._limits.get(completion, budget), budget)
                cached = len(bundle.rows[number])
                row = _Row(completion, prefix, member, home, limit, cached, completion.context)
                if row.cached:
                    self.own.extend(shard, row.pages, row.cached)
                    own[shard, start:][: row.cached] = self.own.places(row.pages, row.cached)
                self._file(row)
        self.computed += int((shared >= 0).sum() + (own >= 0).sum())
        inputs = meshes.shard_rows(self._mesh, (packed.tokens, packed.segments))
        layers = slice(0)
        for network, weights in self._members:
            new = prefill(network, weights.stacked, *inputs)
            layers = slice(layers.stop, layers.stop + network.architecture.layers)
            for pages, places in ((self.shared, shared), (self.own, own)):
                if places.max() >= 0:
                    placed = meshes.shard_rows(self._mesh, places)
                    pages.pools[layers] = store(pages.pools[layers], new, placed)

    def _file(self, row: _Row) -> None:
        """Puts a row that has no slot where it belongs, or frees its pages."""
        completion, shard = row.completion, row.prefix.shard
        if row.context != completion.context:
            self.own.release(shard, row.pages)
            row.pages, row.cached, row.context = [], 0, completion.context
        if completion.waiting:
            self._paused.append(row)
        elif completion.finish is None and len(completion.ids) < row.limit:
            self._ready[shard].append(row)
        else:
            self.own.release(shard, row.pages)
            row.prefix.rows -= 1
            if not row.prefix.rows:
                self.shared.release(shard, row.prefix.pages)

    def _hear(self, patient: bool) -> None:
        paused, self._paused = self._paused, []
        self._turns.hear([row.completion for row in paused], patient)
        for row in paused:
            self._file(row)

    def _dispatch(self, running: int, queued: bool) -> None:
        geometry, slots, floor = self._geometry, self._geometry.slots, 0
        if queued:
            floor = running * 3 // 4
        elif not self._pinned and geometry.tail_slots < slots:
            if max(map(len, self._running)) <= geometry.tail_slots:
                slots = geometry.tail_slots
                self._running = [dict(enumerate(rows.values())) for rows in self._running]
            else:
                floor = geometry.tail_slots
        layout, feed = self._slots(slots)
        caches = list(map(Pools, self.shared.pools, self.own.pools))
        inputs = meshes.shard_rows(self._mesh, (layout, feed, np.int32(floor)))
        network, decoding = self._network.clone(unrolled=True), self._turns.decoding
        weights = self._weights
        steering = weights.steering, tuple(guide.unrolled for guide in weights.guides)
        caches, drawn = decode(network, decoding, weights.unrolled, caches, *inputs, *steering)
        self.shared.pools, self.own.pools = map(list, zip(*caches, strict=True))

        lengths = (drawn := jax.device_get(drawn)).length.tolist()
        for shard, rows in enumerate(self._running):
            for slot, row in list(rows.items()):
                completion, length = row.completion, lengths[shard][slot]
                new = slice(len(completion.ids) + 1 - row.cached, length + 1 - row.cached)
                if new.start < new.stop:
                    self._extend(row, drawn, (shard, slot), new)
                self.computed += length - row.cached
                # A stop string may have cut tokens off. Their keys are written over.
                row.cached = min(length, len(completion.ids))
                over = completion.waiting or completion.finish is not None
                if over or len(completion.ids) >= row.limit or row.context != completion.context:
                    self._file(rows.pop(slot))

    def _extend(self, row: _Row, drawn: Drawn, at: tuple[int, int], new: slice) -> None:
        row.completion.latents += [] if drawn.latents is None else [*drawn.latents[at][new]]
        ids, logp = drawn.tokens[at][new].tolist(), drawn.logp[at][new].tolist()
        self._turns.extend(row.completion, ids, logp, self._weights.version)

    def _slots(self, slots: int) -> tuple[Decode, Feed]:
        geometry = self._geometry
        layout, feed = blank_slots(geometry, self._shards, slots)
        if self._network.extras.latent:
            shape = *feed.tokens.shape, self._network.architecture.width
            feed = feed._replace(latents=np.zeros(shape, np.float32))
        for shard, rows in enumerate(self._running):
            places: dict[_Prefix, int] = {}
            for slot, row in rows.items():
                if (prefix := row.prefix) not in places:
                    place = shard, places.setdefault(prefix, len(places))
                    layout.prefix_length[place] = prefix.length
                    layout.prefix_pages[place][: len(prefix.pages)] = prefix.pages
                self.own.extend(shard, row.pages, min(row.cached + geometry.steps, row.limit))
                at, given = (
                    (shard, slot),
                    row.completion.inputs(row.cached, row.cached + 1 + geometry.steps),
                )
                layout.members[shard, places[prefix], row.member] = slot
                layout.seat[at] = places[prefix] * geometry.group + row.member
                layout.active[at], layout.length[at] = True, row.cached
                layout.pages[at][: len(row.pages)] = row.pages
                feed.tokens[at][: len(given)], feed.given[at] = given, len(given)
                feed.limit[at] = row.completion.turn_end(row.limit)
                feed.keys[at] = row.completion.key
                if row.completion.latents:
                    feed.latents[at][0] = row.completion.latents[-1]
        return layout, feed
