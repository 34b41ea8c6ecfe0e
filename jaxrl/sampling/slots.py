"""Which rows hold one shard's slots and pages: admission by free pages, and preemption."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from jaxrl.sampling.completion import Completion
from jaxrl.sampling.pages import Pages
from jaxrl.sampling.shapes import DecodeShapes
from jaxrl.sampling.states import NONE, Held, States

# Up to this many known tokens are fed through decoding steps, which costs less than a prefill.
_FED_TOKENS = 8


@dataclasses.dataclass(eq=False)
class Prefix:
    """All but the last token of a prompt. It is cached if it has pages. `rows` still need it.

    `shorter` has, by their lengths, the starts of it that some of its rows have gone back to.
    """

    ids: Sequence[int]
    rows: int
    pages: list[int] = dataclasses.field(default_factory=list)
    state: Held = dataclasses.field(default_factory=Held)
    routes: list[Any] = dataclasses.field(default_factory=list)
    shift: int = 0
    shorter: dict[int, "Prefix"] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(eq=False)
class Row:
    """A completion as the scheduler holds it. Its inputs are the prompt's last token and its own.

    Attributes:
        group: Is the same object for the rows that attend to their prefix together.
        member: Its index among them.
        home: The slot that it prefers.
        limit: The length at which it leaves this call.
        cached: How many of its inputs are in its pages.
        seen: How many have been there or are listed in `reads`.
        reads: The end of each run of inputs that is prefilled, by its start.
        stint: How often it has left a slot. Results from an earlier stint are dropped.
        state: Its recurrent state, which is always that after `cached` inputs.
        shift: What the images among those inputs add to later positions. A prefix has its own.
    """

    completion: Completion
    prefix: Prefix
    group: object
    member: int
    home: int
    limit: int
    context: int = 0
    cached: int = 0
    seen: int = 0
    stint: int = 0
    reads: dict[int, int] = dataclasses.field(default_factory=dict)
    pages: list[int] = dataclasses.field(default_factory=list)
    state: Held = dataclasses.field(default_factory=Held)
    shift: int = 0


class Read(NamedTuple):
    """Tokens to prefill at `start` of their `owner`, from one recurrent state to another."""

    ids: Sequence[int]
    start: int
    owner: Prefix | Row
    states: tuple[int, int] = NONE, NONE


class Slots:
    """One shard's rows. When pages run out, the row that was admitted last gives up its own.

    Attributes:
        running: The rows by slot, in the order of their admission.
        ready: Rows that wait for a slot, first come first served.
        resting: Rows that cannot go on yet, in the order in which they stopped.
        reads: What must be prefilled before the next dispatch.
        preempted: How often a row has lost its pages.
    """

    def __init__(self, shapes: DecodeShapes, pinned: bool):
        """With `pinned`, a row only runs in its home, and is read again as it was first read."""
        self._shapes, self._pinned = shapes, pinned
        self._homes = itertools.cycle(range(shapes.slots))
        self.pages = Pages(shapes.pages, shapes.page)
        self.states = States(shapes.states, self._free_a_state)
        self.running: dict[int, Row] = {}
        self.ready: list[Row] = []
        self.resting: dict[Row, None] = {}
        self.reads: list[Read] = []
        self.preempted = 0

    @property
    def load(self) -> int:
        return len(self.running) + len(self.ready)

    def next_home(self) -> int:
        return next(self._homes)

    def has_room_for(self, prompt: int) -> bool:
        """Returns whether another prompt should be begun. None is while a row waits for pages."""
        if not (self.load or self.resting):
            return True
        needed = (
            self.pages.count(prompt) + 1 + self._headroom() + sum(map(self._missing, self.ready))
        )
        return self.load < self._shapes.slots and needed <= self.pages.free

    def grow(self, ahead: int) -> None:
        """Gives each running row pages for `ahead` more tokens, or preempts it."""
        for slot, row in list(self.running.items()):
            while slot in self.running and not self._make_room(row, ahead):
                self.ready.insert(0, youngest := self.vacate(next(reversed(self.running))))
                self._evict(youngest)
            if slot in self.running:
                self._reserve(row, ahead)

    def admit(self) -> None:
        """Gives free slots to the ready rows for which there are pages."""
        shapes, seated, blocked = self._shapes, set(), False
        free = set(range(shapes.slots)) - self.running.keys()
        groups = {row.group for row in self.running.values()}
        for row in self.ready if free else ():
            slot = row.home if self._pinned or row.home in free else min(free, default=-1)
            fits = slot in free and (row.group in groups or len(groups) < shapes.prompts)
            # Only a row that holds pages may pass one that waits for them.
            if fits and (row.pages or not blocked):
                fits = self._has_pages_for(row)
                blocked |= not fits
                if fits:
                    self._seat(row, slot)
                    free.remove(slot)
                    groups.add(row.group)
                    seated.add(row)
        self.ready = [row for row in self.ready if row not in seated]

    def vacate(self, slot: int) -> Row:
        row = self.running.pop(slot)
        row.stint += 1
        return row

    def clear(self, row: Row) -> None:
        """Frees a row's pages, and forgets how they were filled."""
        self.pages.release(row.pages)
        self.states.release(row.state)
        row.cached, row.seen, row.reads, row.shift = 0, 0, {}, 0

    def begin_context(self, row: Row) -> None:
        """Empties a row's cache, and moves it to a shorter prefix if its prompt has been cut."""
        old, length = row.prefix, len(row.completion.prompt) - 1
        if length == len(old.ids):
            return self.clear(row)
        self.retire(row)
        new = old.shorter.setdefault(length, Prefix(old.ids[:length], 0, shorter=old.shorter))
        row.prefix = row.group = new
        new.rows += 1

    def retire(self, row: Row) -> None:
        self.clear(row)
        row.prefix.rows -= 1
        if not row.prefix.rows:
            self._drop(row.prefix)

    def _drop(self, prefix: Prefix) -> None:
        self.pages.release(prefix.pages)
        self.states.release(prefix.state)

    def _headroom(self) -> int:
        """Returns the pages left for the running rows, so that a new one is not soon preempted."""
        most = self._shapes.pages_per_row
        return sum(len(row.pages) < most for row in self.running.values())

    def _has_pages_for(self, row: Row) -> bool:
        if not self.running:
            return self._make_room(row, self._shapes.steps)
        missing, free = self._missing(row), self.pages.free
        # The first two tests spare the count of the last, which has a term for each row.
        return (
            not missing or missing + len(self.running) <= free or missing + self._headroom() <= free
        )

    def _seat(self, row: Row, slot: int) -> None:
        self.running[slot], prefix, known = row, row.prefix, len(row.completion.ids)
        if prefix.ids and not prefix.pages:
            self.pages.reserve(prefix.pages, 0, len(prefix.ids))
            self.reads.append(Read(prefix.ids, 0, prefix))
        # A latent is made by the step before it, so such rows are fed. An image never can be.
        shown = min(row.completion.ids[row.seen :], default=0) < 0
        if shown or (known - row.seen > _FED_TOKENS and not row.completion.latents):
            row.reads[row.seen] = known
        row.seen = known
        self._reserve(row, self._shapes.steps)

    def _reserve(self, row: Row, ahead: int) -> None:
        self.pages.reserve(row.pages, row.cached, min(len(row.completion.ids) + ahead, row.limit))

    def queue_reads(self) -> None:
        """Adds to `reads` the run of inputs that any running row has come to."""
        self.reads[:] = [r._replace(states=self.states.advance(r.owner.state)) for r in self.reads]
        for row in self.running.values():
            while stop := row.reads.get(row.cached):
                ids = row.completion.inputs(row.cached, stop)
                states = self.states.advance(row.state, row.prefix.state)
                self.reads.append(Read(ids, row.cached, row, states))
                row.cached = stop

    def _missing(self, row: Row, ahead: int = 0) -> int:
        stop = min(len(row.completion.ids) + (ahead or self._shapes.steps), row.limit)
        prefix = 0 if row.prefix.pages else self.pages.count(len(row.prefix.ids))
        return prefix + self.pages.missing(row.pages, row.cached, stop)

    def _make_room(self, row: Row, ahead: int) -> bool:
        """Takes pages from rows and prompts without a slot. Returns whether `row` has enough."""
        if self._missing(row, ahead) <= self.pages.free:
            return True
        used = {row.prefix, *(other.prefix for other in self.running.values())}
        for idle in self._idle():
            if idle is not row:
                self._evict(idle)
            if self._missing(row, ahead) > self.pages.free and idle.prefix not in used:
                self._drop(idle.prefix)
            if self._missing(row, ahead) <= self.pages.free:
                return True
        return False

    def _free_a_state(self) -> None:
        """The store has room for all that run, so some row or prompt without a slot has one."""
        used = {row.prefix for row in self.running.values()}
        for idle in self._idle():
            if idle.state.now:
                return self._evict(idle)
            if idle.prefix.state.now and idle.prefix not in used:
                return self._drop(idle.prefix)
        raise AssertionError("the store of states is too small")

    def _idle(self) -> Iterator[Row]:
        """Yields the rows without a slot, beginning with those that will be needed last."""
        yield from reversed(self.resting)
        yield from reversed(self.ready)

    def _evict(self, row: Row) -> None:
        self.preempted += bool(row.cached)
        reads, seen = row.reads, row.seen
        self.clear(row)
        if self._pinned:
            row.reads, row.seen = reads, seen
