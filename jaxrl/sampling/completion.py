"""A row's state on the host: its tokens, its turns, and the responder that answers them."""

import concurrent.futures
import dataclasses
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from jaxrl import media
from jaxrl.episode import Call, Finish, Source, Span
from jaxrl.routes import Routes, pack, unpack
from jaxrl.runtime import hosts

_THREADS = concurrent.futures.ThreadPoolExecutor(1024, thread_name_prefix="jaxrl-reply")
_STORED = "key number limit ids logp versions turn context opening held fault passed result"


class TurnRules(NamedTuple):
    """How an episode is cut into turns and contexts.

    Attributes:
        turn_tokens: If above 0, a turn is cut here and goes to the responder as it is.
        contexts: How many contexts an episode may fill.
        summary_request: If not empty, the ids that ask for a summary to begin the next context.
        instant: Whether the responder's work is so quick that a thread would only slow it.
        stop_strings: End this row's turn, beside those of all rows.
        prompted: Whether the responder writes the row's prompt.
        paired: Whether its replies wait for another row's turns.
    """

    turn_tokens: int = 0
    contexts: int = 1
    summary_request: Sequence[int] = ()
    instant: bool = False
    stop_strings: Sequence[str] = ()
    prompted: bool = False
    paired: bool = False


@dataclasses.dataclass(frozen=True)
class Reply:
    """The answer to a turn.

    Attributes:
        finish: If set, it ends the episode.
        fault: What went wrong, by no doing of the policy's.
        anew: Whether `ids` are a whole context, in place of the prompt and all that followed it.
        rules: If set, the rules of the next turn.
        result: What an agent returned.
    """

    ids: Sequence[int] = ()
    calls: Sequence[Call] = ()
    finish: Finish | None = None
    fault: str = ""
    anew: bool = False
    rules: TurnRules | None = None
    result: float | str | None = None

    def __post_init__(self) -> None:
        media.hold(self, self.ids)

    def to_json(self) -> dict[str, Any]:
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return fields | {"calls": [*map(vars, self.calls)]}

    @classmethod
    def from_json(cls, stored: Any) -> "Reply":
        calls, rules = [Call(**call) for call in stored["calls"]], stored["rules"]
        return cls(**stored | dict(calls=calls, rules=rules and TurnRules(*rules)))


# Computes a reply, or returns one that another row's turn will bring.
Work = Callable[[], Reply | concurrent.futures.Future[Reply]]


class Responder(Protocol):
    """What answers the policy's turns: a toolkit, an environment or an agent."""

    def respond(self, completion: "Completion") -> Finish | Work:
        """Reads the last span, and returns a `Finish` or a function that computes the reply.

        Every host calls this. Only the host that owns the row runs that function, on a thread.
        """


@dataclasses.dataclass(eq=False)
class Completion:
    """What has followed a prompt so far. It needs no cache, so it outlasts a weight update.

    Attributes:
        key: The data of its random key.
        number: Decides which host answers its turns.
        limit: If above 0, a lower limit on new tokens than the other rows have.
        ids: Every token after the prompt, in the present context.
        spans: The turns that are over, and their replies, in every context.
        logp: The log-probabilities of the current turn. `versions` and `latents` cover it too.
        routes: The experts of each input so far: those of the prompt, and of every context.
        passed: How many tokens earlier contexts had.
        opening: What the responder said before the first turn. Each context begins with it.
        held: A reply that waits while the policy writes a summary.
        waiting: Whether a reply is pending.
        shown: The images and sounds of its replies, which it keeps loaded.
        close: Frees what the responder holds for this row.
    """

    prompt: Sequence[int]
    key: Sequence[int]
    number: int = 0
    responder: Responder | None = None
    turn_rules: TurnRules = TurnRules()
    limit: int = 0
    ids: list[int] = dataclasses.field(default_factory=list)
    spans: list[Span] = dataclasses.field(default_factory=list)
    logp: list[float] = dataclasses.field(default_factory=list)
    versions: list[int] = dataclasses.field(default_factory=list)
    latents: list[Any] = dataclasses.field(default_factory=list)
    calls: list[Call] = dataclasses.field(default_factory=list)
    routes: list[Any] = dataclasses.field(default_factory=list)
    passed: int = 0
    turn: int = 0
    context: int = 0
    opening: Sequence[int] = ()
    held: list[int] | None = None
    finish: Finish | None = None
    fault: str = ""
    result: float | str | None = None
    waiting: bool = False
    reply: concurrent.futures.Future[Reply] | None = None
    shown: list[media.Media] = dataclasses.field(default_factory=list)
    close: Callable[[], None] | None = None
    _closing: concurrent.futures.Future[None] | None = None

    @property
    def text(self) -> str:
        """The policy's own words, without stop tokens."""
        return "".join(span.text for span in self.spans if span.source == Source.POLICY)

    def inputs(self, start: int, stop: int) -> list[int]:
        """Returns a slice of the row's model inputs: the prompt's last token, and then its own."""
        return self.ids[start - 1 : stop - 1] if start else [self.prompt[-1], *self.ids[: stop - 1]]

    def record(self, start: int, routes: np.ndarray, prefix: Sequence[Any]) -> None:
        """Keeps the experts of the inputs from `start` on. Those already known stay."""
        self.routes = self.routes or list(prefix)
        known = len(self.routes) - (len(self.prompt) - 1 + self.passed + start)
        # A context may end with a reply that was never read.
        self.routes += [np.zeros(routes.shape[1:], routes.dtype)] * -known
        self.routes += list(routes[max(known, 0) :])

    def forget_routes(self) -> None:
        """Drops the experts of inputs that were cut off."""
        del self.routes[len(self.prompt) - 1 + self.passed + len(self.ids) :]

    def recorded(self) -> Routes | None:
        """Returns its routes, if the model has experts."""
        if not self.routes:
            return None
        ids = [token for span in self.spans for token in span.ids][: self.passed] + self.ids
        return Routes(np.array([*self.prompt, *ids], np.int32), np.array(self.routes))

    def expect(self, work: Work) -> None:
        """Marks the row as waiting, and starts computing the reply on the host that owns it."""
        self.waiting = True
        self.reply = _unwrapped(self._submit(work)) if hosts.owns(self.number) else None

    def end(self, finish: Finish | None) -> None:
        self.finish = finish
        if self.close and not self._closing:
            self._closing = self._submit(self.close)

    def _submit(self, work: Callable[[], Any]) -> concurrent.futures.Future[Any]:
        if not self.turn_rules.instant:
            return _THREADS.submit(work)
        done: concurrent.futures.Future[Any] = concurrent.futures.Future()
        done.set_result(work())
        return done

    def turn_end(self, limit: int) -> int:
        """Returns the most tokens that it can have when this turn is over."""
        most = self.turn_rules.turn_tokens
        return min(len(self.ids) - len(self.logp) + most, limit) if most else limit

    def recent(self, room: int) -> list[int]:
        """Returns the ids of the last action, and of as many earlier turns as fit in `room`."""
        *earlier, last = self.spans[bool(self.opening) :]
        kept, turn = list(last.ids), []  # type: ignore[var-annotated]
        for span in reversed(earlier):
            turn[:0] = span.ids if span.source != Source.PROMPT else ()
            if len(turn) + len(kept) > room:
                break
            if span.source == Source.POLICY:
                kept, turn = turn + kept, []
        return kept

    def begin_context(self, kept: Sequence[int], text: str = "") -> None:
        self.passed += len(self.ids)
        self.ids, self.context = [*self.opening, *kept], self.context + 1
        span = Span(Source.PROMPT, list(self.ids), None, self.turn, text, context=self.context)
        self.spans.append(span)
        # Draws are keyed by position, and positions restart in a new context, so the key changes.
        self.key = [self.key[0], (self.key[1] + 1) % 2**32]

    def shorten_prompt(self, length: int, text: str) -> None:
        """Moves the prompt's end, which spells `text`, to the start of each context so far."""
        self.prompt, moved = self.prompt[:length], list(self.prompt[length:])
        routes, spans, place = self.routes[length - 1 :][: len(moved)], [], length - 1
        for context, run in itertools.groupby(self.spans, lambda span: span.context):
            first, *rest = own = list(run)
            if first.source != Source.PROMPT:
                first, rest = Span(Source.PROMPT, [], turn=first.turn, context=context), own
            first = dataclasses.replace(first, ids=[*moved, *first.ids], text=text + first.text)
            spans += [first, *rest]
            # The first context follows these inputs already.
            self.routes[place:place] = routes if context else []
            place += len(moved) + sum(len(span.ids) for span in own)
        self.spans, self.ids = spans, moved + self.ids
        self.passed += self.context * len(moved)

    def copy(self) -> "Completion":
        """Returns a copy that this row's further tokens do not change."""
        names = ("ids", "spans", "logp", "versions", "latents", "calls", "routes")
        lists: dict[str, Any] = {name: list(getattr(self, name)) for name in names}
        return dataclasses.replace(self, **lists)

    def to_json(self) -> dict[str, Any]:
        """Returns the row as a dict that JSON can hold. It must not be waiting for a reply."""
        plain = {name: getattr(self, name) for name in _STORED.split()}
        spans, calls = ([vars(item) for item in items] for items in (self.spans, self.calls))
        routes = {"routes": pack(np.array(self.routes))} if self.routes else {}
        files = media.stored(*(span.ids for span in self.spans), self.held or ())
        if self.turn_rules.prompted:
            plain |= dict(prompt=list(map(int, self.prompt)), turn_rules=self.turn_rules)
        return plain | routes | files | dict(spans=spans, calls=calls, finish=self.finish)

    @classmethod
    def from_json(cls, prompt: Sequence[int], stored: Any) -> "Completion":
        shown, stored = media.restore(stored), {k: x for k, x in stored.items() if k != "media"}
        spans = [Span(**span | {"source": Source(span["source"])}) for span in stored["spans"]]
        calls = [Call(**call) for call in stored["calls"]]
        finish = None if stored["finish"] is None else Finish(stored["finish"])
        routes = list(unpack(stored["routes"])) if "routes" in stored else []
        rules = TurnRules(*stored.get("turn_rules", ()))
        read = dict(spans=spans, calls=calls, finish=finish, routes=routes, turn_rules=rules)
        return cls(**{"prompt": prompt} | stored | read, shown=shown)


def _unwrapped(outer: concurrent.futures.Future[Any]) -> concurrent.futures.Future[Reply]:
    """Returns a future of the reply, even if `outer` only gives another future."""
    final: concurrent.futures.Future[Reply] = concurrent.futures.Future()

    def pass_on(done: concurrent.futures.Future[Any]) -> None:
        if error := done.exception():
            final.set_exception(error)
        elif isinstance(result := done.result(), concurrent.futures.Future):
            result.add_done_callback(pass_on)
        else:
            final.set_result(result)

    outer.add_done_callback(pass_on)
    return final


def by_prompt(group: Sequence[Completion]) -> list[list[Completion]]:
    """Returns a group's unfinished rows, apart where their responders gave them other prompts."""
    parts: dict[tuple[int, ...], list[Completion]] = {}
    for row in (row for row in group if row.finish is None):
        parts.setdefault(tuple(row.prompt) if row.turn_rules.prompted else (), []).append(row)
    return list(parts.values())


def release(groups: Iterable[Sequence[Completion]]) -> None:
    """Closes the responders of these rows, finished or not, and waits until they are closed."""
    rows = [row for group in groups for row in group if row.close]
    for row in rows:
        row.end(row.finish)
    concurrent.futures.wait([row._closing for row in rows if row._closing])
