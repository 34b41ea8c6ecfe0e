"""Continuous batching: the loop that begins prompts, sends dispatches and takes in their tokens."""

import collections
import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxrl.models.layouts import Decode
from jaxrl.models.towers.placing import Reader, tower_of
from jaxrl.runtime import stopping
from jaxrl.sampling import prefill_media, tables
from jaxrl.sampling.completion import Completion, by_prompt
from jaxrl.sampling.decode import Drawn, Feed
from jaxrl.sampling.engine import Engine
from jaxrl.sampling.shapes import DecodeShapes
from jaxrl.sampling.slots import Prefix, Row, Slots
from jaxrl.sampling.turns import Turns

# The rows of a dispatch by shard and slot, each with its stint.
Flight = dict[tuple[int, int], tuple[Row, int]]


class Scheduler:
    """Decodes some groups under one set of weights. Every host makes the same decisions.

    With responders, timing decides which rows run together. To keep the results bit for bit the
    same, a row is then pinned to its shard and its slot.

    Attributes:
        shards: Each shard's rows and pages.
        computed: How many tokens have gone through the network.
    """

    def __init__(
        self,
        engine: Engine,
        turns: Turns,
        shapes: DecodeShapes,
        shards: int,
        groups: Sequence[Sequence[Completion]],
        *,
        limits: Mapping[Completion, int] = {},
        most_paused: int = 1,
        version: int = 0,
        latent: int = 0,
        readers: Sequence[Reader] = (),
    ):
        """Takes groups of rows that share a prompt.

        Args:
            limits: For some rows, a length at which they are left unfinished.
            most_paused: How many rows of a shard may wait for replies before new prompts wait too.
            version: How many steps the engine's weights have been trained for.
            latent: The width of the model's latents, or 0.
            readers: For each network, what reads images or sounds, if the rows may have any.
        """
        self._readers, tower = readers, tower_of(readers[0].network) if readers else None
        self._shifts = bool(tower and tower.axes)
        if tower and tower.both_ways:  # A tile is then read in one call, and all have one size.
            needed = -(-math.prod(tower.processor.grid(None)) // shapes.chunk)
            shapes = dataclasses.replace(shapes, chunks=max(shapes.chunks, needed))
        self._engine, self._turns, self._shapes = engine, turns, shapes
        self._limits, self._most_paused = limits, most_paused
        self._version, self._latent = version, latent
        unfinished = (rows for group in groups for rows in by_prompt(group))
        size = shapes.group
        parts = [rows[at : at + size] for rows in unfinished for at in range(0, len(rows), size)]
        self._pinned = any(row.responder for rows in parts for row in rows)
        self._prompted = any(row.turn_rules.prompted for rows in parts for row in rows)
        self._paired = any(row.turn_rules.paired for rows in parts for row in rows)
        self.shards = [Slots(shapes, self._pinned) for _ in range(shards)]
        if self._pinned:
            self._unopened = [collections.deque(parts[n::shards]) for n in range(shards)]
        else:
            self._unopened = [collections.deque(parts)] * shards
        self._flights: collections.deque[Flight] = collections.deque()
        self._prefills: collections.deque[tables.Chunks] = collections.deque()
        self._slots, self.computed = shapes.slots, 0

    def run(self, due: Sequence[Completion], carry: int) -> None:
        """Decodes until `due` have finished, and at most `carry` other rows could still decode."""
        due = list(due)
        while True:
            stopping.check(self._turns.mesh)
            self._collect_replies(block=False)
            while due and due[-1].finish is not None:
                due.pop()
            if self._flights and not (due and self._may_send_ahead()):
                self._collect()
                continue
            self._assign_slots()
            running = sum(len(shard.running) for shard in self.shards)
            queued = sum(len(shard.ready) for shard in self.shards)
            queued += any(map(self._may_open, range(len(self.shards)))) * (carry + 1)
            if not due and running + queued <= carry:
                return
            if running:
                self._dispatch(running, queued > 0)
            elif not self._flights:
                self._collect_replies(block=True)
            if len(self._flights) > bool(running):
                self._collect()

    def compile_tail(self) -> None:
        """Runs the tail's program on no rows, so that it does not first compile late in a run."""
        shapes, decoding = self._shapes, self._turns.decoding
        uneven = decoding.min_new_tokens < decoding.max_new_tokens and decoding.stop_ids
        if shapes.tail_slots < shapes.slots and uneven and not self._pinned:
            self._engine.decode(decoding, *self._blank(shapes.tail_slots), 0)
            self._engine.collect()

    def _blank(self, slots: int) -> tuple[Decode, Feed]:
        layout, feed = tables.blank_decode(self._shapes, len(self.shards), slots, self._latent)
        return layout, feed._replace(shift=np.zeros_like(feed.given)) if self._shifts else feed

    @property
    def _rewinds(self) -> bool:
        """Whether a recurrent state may have taken tokens that its row then does not keep."""
        return bool(self._shapes.states and (self._turns.decoding.stop_strings or self._prompted))

    def _may_send_ahead(self) -> bool:
        """Returns whether the next dispatch can be prepared without the results of the last."""
        rows = [row for shard in self.shards for row in shard.running.values()]
        if self._latent or self._rewinds or self._wanted_slots() != self._slots:
            return False
        if any(row.cached < len(row.completion.ids) for row in rows):
            return False
        waiting = any(self._unopened) or any(shard.ready for shard in self.shards)
        polling = self._pinned or self._turns.decoding.stop_strings
        return self._shapes.pipelined or not (waiting or polling)

    def _wanted_slots(self) -> int:
        few = all(len(s.running) <= self._shapes.tail_slots and not s.ready for s in self.shards)
        tail = few and not (self._pinned or any(self._unopened))
        return self._shapes.tail_slots if tail else self._shapes.slots

    def _may_open(self, shard: int) -> bool:
        few = len(self.shards[shard].resting) < self._most_paused
        return bool(self._unopened[shard]) and (few or self._may_be_stuck(self.shards[shard]))

    def _may_be_stuck(self, shard: Slots) -> bool:
        """Whether all of its rows might be waiting for partners that have not begun."""
        return self._paired and not shard.load

    def _assign_slots(self) -> None:
        """Gives slots and pages to the rows that have begun, and then begins more prompts."""
        for shard in self.shards:
            shard.grow(self._shapes.steps * (1 + len(self._flights)))
            if not self._flights or self._slots == self._shapes.slots:
                shard.admit()
        while open_to := [
            n
            for n, shard in enumerate(self.shards)
            if self._may_open(n)
            and (
                self._may_be_stuck(shard) or shard.has_room_for(len(self._unopened[n][0][0].prompt))
            )
        ]:
            index = min(open_to, key=lambda n: self.shards[n].load)
            self._open(self.shards[index], self._unopened[index].popleft())
            self.shards[index].admit()

    def _open(self, shard: Slots, group: Sequence[Completion]) -> None:
        prefix = Prefix(list(group[0].prompt[:-1]), len(group))
        for member, completion in enumerate(group):
            budget = self._turns.budget(completion)
            limit = min(self._limits.get(completion, budget), budget)
            home, context = shard.next_home(), completion.context
            self._enqueue(shard, Row(completion, prefix, prefix, member, home, limit, context))

    def _enqueue(self, shard: Slots, row: Row) -> None:
        """Lets a row without a slot rest or wait for one, or frees its pages."""
        completion = row.completion
        if row.context != completion.context:
            shard.begin_context(row)
            row.context = completion.context
        if completion.waiting:
            shard.resting[row] = None
        elif completion.finish is None and len(completion.ids) < row.limit:
            shard.ready.append(row)
        else:
            shard.retire(row)

    def _collect_replies(self, block: bool) -> None:
        if self._pinned and (paused := [(s, row) for s in self.shards for row in s.resting]):
            self._turns.collect_replies([row.completion for _, row in paused], block)
            for shard, row in paused:
                if not row.completion.waiting:
                    del shard.resting[row]
                    self._enqueue(shard, row)

    def _dispatch(self, running: int, queued: bool) -> None:
        """Sends the prefills that the running rows need, and then their next decoding steps."""
        shapes = self._shapes
        if not self._flights:
            self._slots = self._wanted_slots()
            for shard in self.shards if self._slots < shapes.slots else ():
                shard.running = dict(enumerate(shard.running.values()))
        if queued:
            floor = running * 3 // 4
        else:
            shrinks = not self._pinned and shapes.tail_slots < self._slots
            floor = shapes.tail_slots if shrinks and running > shapes.tail_slots else 0
        self._prefill()
        layout, feed = self._tables()
        flight: Flight = {}
        for index, shard in enumerate(self.shards):
            flight |= {(index, slot): (row, row.stint) for slot, row in shard.running.items()}
        for at, held in self._flights[-1].items() if self._flights else ():
            feed.chained[at] = flight.get(at) == held
        self._engine.decode(self._turns.decoding, layout, feed, floor)
        self._flights.append(flight)

    def _prefill(self) -> None:
        for shard in self.shards:
            shard.queue_reads()
        reads = [shard.reads for shard in self.shards]
        calls: Any = tables.prefills(self._shapes, reads)
        if self._readers:
            calls = prefill_media.prefills(self._shapes, reads, self._readers)
        for tokens, layout, chunks, *tiles in calls:
            self._engine.read(tokens, layout, *tiles)
            if self._shapes.routed:
                self._prefills.append(chunks)
        for own in reads:
            self.computed += sum(len(read.ids) for read in own)
            own.clear()

    def _tables(self) -> tuple[Decode, Feed]:
        layout, feed = self._blank(self._slots)
        for index, shard in enumerate(self.shards):
            tables.fill_decode(layout, feed, index, shard.running)
            for slot, row in shard.running.items() if self._shapes.states else ():
                entries = shard.states.advance(row.state, row.prefix.state, keep=self._rewinds)
                layout.source[index, slot], layout.target[index, slot] = entries
        return layout, feed

    def _collect(self) -> None:
        """Waits for the oldest dispatch, and gives its rows their tokens."""
        drawn = self._engine.collect()
        lengths = drawn.length.tolist()
        for routes in drawn.read:
            self._record_prefill(self._prefills.popleft(), routes)
        for (index, slot), (row, stint) in self._flights.popleft().items():
            if row.stint != stint:
                continue
            shard, completion, length = self.shards[index], row.completion, lengths[index][slot]
            start, known = row.cached, len(completion.ids)
            self.computed += length - start
            if drawn.routes is not None:
                completion.record(
                    start, drawn.routes[index, slot, : length - start], row.prefix.routes
                )
            if length > known:
                self._extend(
                    row, drawn, (index, slot), slice(known + 1 - start, length + 1 - start)
                )
            # A stop string may have cut tokens off. Their keys are written over.
            self._settle(shard, row, min(length, len(completion.ids)), length)
            over = completion.waiting or completion.finish is not None
            if over or len(completion.ids) >= row.limit or row.context != completion.context:
                self._enqueue(shard, shard.vacate(slot))

    def _settle(self, shard: Slots, row: Row, kept: int, length: int) -> None:
        """Moves a row on to `kept` inputs, of the `length` that went through the network."""
        shard.states.settle(row.state, rewind := self._rewinds and kept < length)
        row.cached = row.cached if rewind else kept

    def _record_prefill(self, chunks: tables.Chunks, routes: np.ndarray) -> None:
        for at, (ids, start, owner, _) in chunks.items():
            own = routes[at][: len(ids)]
            if isinstance(owner, Row):
                owner.completion.record(start, own, owner.prefix.routes)
            elif start == len(owner.routes):
                owner.routes += list(own)

    def _extend(self, row: Row, drawn: Drawn, at: tuple[int, int], new: slice) -> None:
        completion = row.completion
        completion.latents += [] if drawn.latents is None else [*drawn.latents[at][new]]
        ids, logp = drawn.tokens[at][new].tolist(), drawn.logp[at][new].tolist()
        self._turns.extend(completion, ids, logp, self._version)
        row.seen = len(completion.ids)
