"""A run's tools, and its answers to the turns that call them."""

import bisect
import concurrent.futures
import dataclasses
import functools
import time
from collections.abc import Callable, Mapping, Sequence

from jaxrl.episode import Call, Finish
from jaxrl.models.tokenizer import Tokenizer
from jaxrl.rollouts.formats import Format, Request
from jaxrl.sampling.turns import Completion, Reply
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

    def respond(self, completion: Completion) -> Finish | Callable[[], Reply]:
        """Answers an episode's last turn, as the sampler's `Partner`."""
        turn = completion.spans[-1]
        if not (requests := self.format.requests(turn.text)[:_CALLS_PER_TURN]):
            return Finish.STOPPED
        seconds = self.episode_seconds - sum(call.seconds for call in completion.calls)
        if turn.turn == self.turns or seconds <= 0:
            return Finish.UNFINISHED

        def characters(tokens: int) -> int:
            return len(self.tokenizer.decode(turn.ids[: tokens + 1]))

        start, tokens = len(completion.ids) - len(turn.ids), range(len(turn.ids))
        places = [start + bisect.bisect_right(tokens, r.offset, key=characters) for r in requests]
        return functools.partial(self._reply, requests, places, seconds)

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

    def _reply(self, requests: Sequence[Request], places: Sequence[int], seconds: float) -> Reply:
        outputs: list[str] = []
        calls: list[Call] = []
        for request, place in zip(requests, places, strict=True):
            try:
                ok, output, took = self.call(request, min(self.call_seconds, seconds))
            except SandboxError:
                return Reply(None, calls)
            seconds -= took
            lines = len(str(request.arguments.get("code", "")).splitlines())
            calls.append(Call(ok, place, lines, took))
            outputs.append(output)
        return Reply(self.format.reply_ids(outputs), calls)
