"""A run's tools, and one episode's use of them."""

import bisect
import concurrent.futures
import dataclasses
import time
from collections.abc import Mapping, Sequence

from jaxrl.episode import Call, Finish
from jaxrl.models.tokenizer import Tokenizer
from jaxrl.rollouts.formats import Format, Request
from jaxrl.tools import SandboxError
from jaxrl.tools.functions import Tool

_THREADS = concurrent.futures.ThreadPoolExecutor(64, thread_name_prefix="jaxrl-tool")
_CALLS_PER_TURN = 16


@dataclasses.dataclass(frozen=True)
class Toolkit:
    """What the policy may call, how it does so, and its budgets.

    Attributes:
        turns: How many replies an episode gets. A call after the last one ends it.
        call_seconds: The time limit of one call.
        episode_seconds: The time limit of all of an episode's calls together.
        reply_characters: A longer output loses its middle.
    """

    tools: Mapping[str, Tool]
    format: Format
    tokenizer: Tokenizer
    turns: int = 8
    call_seconds: float = 5.0
    episode_seconds: float = 60.0
    reply_characters: int = 400

    def session(self) -> "Session":
        return Session(self)

    def call(self, request: Request, seconds: float) -> tuple[bool, str, float]:
        """Whether it worked, a short reply either way, and the seconds that it ran for."""
        if request.fault:
            return False, request.fault, 0.0
        if request.name not in self.tools:
            return (
                False,
                f"Error: there is no such tool. Call one of: {', '.join(self.tools)}.",
                0.0,
            )
        if seconds <= 0:
            return False, "Error: no time is left for tools.", 0.0
        started = time.monotonic()
        ok, output = self.tools[request.name].run(request.arguments, seconds)
        # Lone surrogates are not text that a tokenizer takes.
        output = output.strip().encode(errors="replace").decode() or "None"
        if len(output) > self.reply_characters:
            half = self.reply_characters // 2
            output = f"{output[:half]}...{output[len(output) - half :]}"
        return ok, output, time.monotonic() - started

    def call_all(self, requests: Sequence[Request]) -> list[tuple[bool, str, float]]:
        return list(_THREADS.map(lambda request: self.call(request, self.call_seconds), requests))


class Session:
    """Answers one episode's turns, as the sampler's `Partner`."""

    def __init__(self, toolkit: Toolkit):
        self._kit, self._turns, self._seconds = toolkit, 0, toolkit.episode_seconds
        self.calls: list[Call] = []

    def respond(
        self, ids: Sequence[int], text: str, start: int
    ) -> Finish | concurrent.futures.Future[list[int] | None]:
        if not (requests := self._kit.format.requests(text)[:_CALLS_PER_TURN]):
            return Finish.STOPPED
        if self._turns == self._kit.turns or self._seconds <= 0:
            return Finish.UNFINISHED
        self._turns += 1

        def characters(tokens: int) -> int:
            return len(self._kit.tokenizer.decode(ids[: tokens + 1]))

        places = [bisect.bisect_right(range(len(ids)), r.offset, key=characters) for r in requests]
        return _THREADS.submit(self._reply, requests, [start + place for place in places])

    def _reply(self, requests: Sequence[Request], positions: Sequence[int]) -> list[int] | None:
        outputs = []
        for request, position in zip(requests, positions, strict=True):
            try:
                ok, output, took = self._kit.call(
                    request, min(self._kit.call_seconds, self._seconds)
                )
            except SandboxError:
                return None
            self._seconds -= took
            lines = len(str(request.arguments.get("code", "")).splitlines())
            self.calls.append(Call(ok, position, lines))
            outputs.append(output)
        return self._kit.format.reply_ids(outputs)
