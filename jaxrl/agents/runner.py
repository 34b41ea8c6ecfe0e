"""Runs the agent for each episode, and makes each of its calls a turn of the episode's row."""

import dataclasses
import functools
import queue
import threading
import time
import zlib
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import TYPE_CHECKING, NamedTuple

from jaxrl.agents.history import Context, History
from jaxrl.agents.process import Agent, AgentProcess, Ending
from jaxrl.agents.protocol import RUN_DECIDES, Answer, ApiError, ChatRequest
from jaxrl.episode import Call, Finish, Prompt, Source, Span
from jaxrl.errors import JaxrlError
from jaxrl.models.conversation import Asked, as_chat
from jaxrl.models.template import common_prefix_length
from jaxrl.models.tokenizer import Tokenizer
from jaxrl.problem import Problem
from jaxrl.sampling.completion import Completion, Reply, TurnRules
from jaxrl.sampling.prompts import MOST_CHARACTERS_IN_A_TOKEN
from jaxrl.sampling.turn_limits import TurnLimits

if TYPE_CHECKING:
    from jaxrl.agents.endpoint import Endpoint

_TOO_LONG = "context_length_exceeded"


@dataclasses.dataclass(frozen=True)
class AgentFormat:
    """The agent writes the real prompts. These ids only tell a run how long to expect them."""

    tokenizer: Tokenizer
    stop_strings: tuple[str, ...] = ()

    def prompt_ids(self, prompt: Asked) -> list[int]:
        return self.tokenizer.encode_prompt(as_chat(prompt))


@dataclasses.dataclass(frozen=True)
class AgentRunner(TurnLimits):
    """A run's `rollout.agent`.

    Attributes:
        positions: The length of the model's context.
        longest_prompt: If above 0, the most tokens of a first call.
        note: Tells the user something, once.
    """

    agent: Agent
    format: AgentFormat
    positions: int
    longest_prompt: int
    note: Callable[[str], None]
    endpoint: "Endpoint"

    def attach(self, row: Completion, prompt: Prompt) -> None:
        """Gives a row an agent of its own. A new row then waits for that agent's first call."""
        if prompt.opening:
            raise JaxrlError(
                "This rollout.method begins completions for the policy, and rollout.agent writes "
                "every prompt itself. Use another method."
            )
        session = row.responder = AgentSession(self, prompt.problem, row.limit)
        row.close = session.close
        if not (row.ids or row.spans or row.finish is not None):
            row.expect(session.opening)
        row.turn_rules = row.turn_rules._replace(prompted=True)


class _Waiting(NamedTuple):
    request: ChatRequest
    answer: Future[Answer]


class AgentSession:
    """One episode's agent, as the sampler's `Responder`. Only the row's host runs it.

    Calls are answered one at a time, in the order in which they come.
    """

    def __init__(self, runner: AgentRunner, problem: Problem, budget: int):
        self._runner, self._problem, self._budget = runner, problem, budget
        self._history = History(runner.tokenizer, problem.chat or {})
        self._inbox: queue.SimpleQueue[_Waiting | Ending] = queue.SimpleQueue()
        self._lock, self._closed = threading.Lock(), False
        self._key = ""
        self._process: AgentProcess | None = None
        self._unanswered: set[Future[Answer]] = set()
        # The call that the policy is answering, its ids, and what all calls so far begin with.
        self._call: _Waiting | None = None
        self._context: list[int] = []
        self._shared: list[int] = []
        self._turns, self._seconds = 0, 0.0
        # The limit of the run that the last call met, if any.
        self._cut: Finish | None = None

    def opening(self) -> Reply:
        runner = self._runner
        with self._lock:
            if not self._closed:
                url, self._key = runner.endpoint.admit(self._ask)
                done = self._inbox.put
                self._process = AgentProcess(runner.agent, self._problem, url, self._key, done)
        return self._next()

    def respond(self, completion: Completion) -> Callable[[], Reply]:
        turn = completion.spans[-1]
        return functools.partial(self._reply, turn, len(completion.ids) - len(turn.ids))

    def replay(self, row: Completion) -> bool:
        """Gives a new agent a restored row's turns. Returns whether it makes the same calls."""
        reply = self.opening()
        turns = [span for span in row.spans if span.source == Source.POLICY]
        first = [n for span in row.spans[:1] if span.source == Source.PROMPT for n in span.ids]
        if reply.finish is not None or list(reply.ids) != [*row.prompt, *first]:
            return False
        for turn, call in zip(turns, row.calls, strict=True):
            reply = self._reply(turn, call.position)
            if reply.finish is not None or list(reply.calls) != [call]:
                return False
        return True

    def close(self) -> None:
        with self._lock:
            self._closed = True
            unanswered, self._unanswered = self._unanswered, set()
        for answer in unanswered:
            answer.set_exception(_over())
        self._inbox.put(Ending(fault="the episode was closed"))
        if self._process:
            self._process.cancel()
            self._runner.endpoint.revoke(self._key)

    def _ask(self, request: ChatRequest) -> Future[Answer]:
        with self._lock:
            if self._closed:
                raise _over()
            self._unanswered.add(answer := Future[Answer]())
        self._inbox.put(_Waiting(request, answer))
        return answer

    def _settle(self, call: _Waiting, outcome: Answer | ApiError) -> None:
        with self._lock:
            if call.answer not in self._unanswered:
                return
            self._unanswered.remove(call.answer)
        if isinstance(outcome, Answer):
            call.answer.set_result(outcome)
        else:
            call.answer.set_exception(outcome)

    def _reply(self, turn: Span, place: int) -> Reply:
        call = self._call
        assert call is not None
        message = self._history.answer(call.request, self._context, turn)
        stopped = turn.ids[-1] in self._runner.tokenizer.stop_ids
        stopped |= any(stop in turn.text for stop in call.request.stop)
        # The run's own stop strings end a turn too, before any limit does.
        stopped |= len(turn.ids) < self._turn_tokens(call.request, self._context)
        reason = "tool_calls" if message.tool_calls else "stop" if stopped else "length"
        spent = place + len(turn.ids) >= self._budget
        self._cut = Finish.TRUNCATED if spent and not stopped else None
        counts, before = (len(self._context), len(turn.ids)), self._seconds
        self._settle(call, Answer(f"chatcmpl-{self._turns}", message, reason, *counts))
        reply = self._next()
        digest = zlib.crc32(repr((reply.ids, reply.rules)).encode())
        step = Call(True, place, 0, self._seconds - before, digest=digest, turn=turn.turn)
        return dataclasses.replace(reply, calls=[step])

    def _next(self) -> Reply:
        """Waits until the agent makes a call that the policy can answer, or ends."""
        limit = self._runner.episode_seconds
        while (left := limit - self._seconds) > 0:
            start = time.monotonic()
            try:
                event = self._inbox.get(timeout=left)
            except queue.Empty:
                break
            finally:
                self._seconds += time.monotonic() - start
            if isinstance(event, Ending):
                return self._last_reply(event)
            try:
                return self._accept(event)
            except ApiError as error:
                self._settle(event, error)
        return _failed(f"the agent took over tools.episode_seconds, {limit:g}, of its own time")

    def _last_reply(self, ending: Ending) -> Reply:
        if ending.raised and self._cut is not None:
            # Left unscored, running out of tokens or turns would cost the policy nothing.
            return Reply(finish=self._cut, result=0.0)
        if ending.fault or not self._turns:
            return _failed(ending.fault or "the agent returned with no answer from the policy")
        return Reply(finish=self._cut or Finish.STOPPED, result=ending.result)

    def _accept(self, call: _Waiting) -> Reply:
        request, runner = call.request, self._runner
        if self._turns > runner.turns:
            self._cut = Finish.UNFINISHED
            said = f"This episode has had its {self._turns} calls. For more, raise tools.turns."
            raise ApiError(said, "turn_limit_exceeded")
        ids, kept = self._encode(request)
        shared = self._shared[: common_prefix_length(self._shared, ids)] if self._turns else ids
        self._require_room(ids, shared)
        for name in (name for name in RUN_DECIDES if getattr(request, name) is not None):
            runner.note(f"Warning: the agent's `{name}` is ignored. The run's own setting holds.")
        self._call, self._context, self._shared, self._cut = call, ids, shared, None
        self._turns += 1
        rules = TurnRules(self._turn_tokens(request, ids), stop_strings=request.stop, prompted=True)
        return Reply(ids[kept:], anew=not kept, rules=rules)

    def _encode(self, request: ChatRequest) -> Context:
        # Tokenizing megabytes, only to refuse them, takes seconds.
        size = sum(len(message.content or "") for message in request.messages)
        if size > MOST_CHARACTERS_IN_A_TOKEN * self._runner.positions:
            raise self._too_long(f"{size:,} characters")
        return self._history.encode(request)

    def _require_room(self, ids: Sequence[int], shared: Sequence[int]) -> None:
        runner, own = self._runner, len(ids) - len(shared)
        if len(ids) >= runner.positions:
            raise self._too_long(f"{len(ids):,} tokens")
        if not shared:
            said = (
                "This model's template opens these messages with another token than the episode's "
                "first call. Begin every call with a system message."
            )
            raise ApiError(said, "invalid_value", "messages")
        room = min(runner.positions - self._budget, runner.longest_prompt or runner.positions)
        if len(shared) > room:
            said = (
                f"The first call has {len(ids):,} tokens, and there is room for {room:,}. Shorten "
                "it, or check data.max_prompt_tokens and rollout.max_new_tokens."
            )
            raise ApiError(said, _TOO_LONG, "messages")
        if own >= self._budget:
            self._cut = Finish.TRUNCATED
            said = (
                f"These messages have {own:,} tokens beyond what they share with the first call, "
                f"and the limit is {self._budget:,}. Shorten them, or raise rollout.max_new_tokens."
            )
            raise ApiError(said, _TOO_LONG, "messages")

    def _too_long(self, size: str) -> ApiError:
        said = (
            f"This model's maximum context length is {self._runner.positions:,} tokens, and these "
            f"messages have {size}. Shorten them."
        )
        return ApiError(said, _TOO_LONG, "messages")

    def _turn_tokens(self, request: ChatRequest, ids: Sequence[int]) -> int:
        left = self._budget - (len(ids) - len(self._shared))
        limits = request.max_tokens, request.max_completion_tokens, self._runner.turn_tokens, left
        return min(filter(None, limits))


def _failed(fault: str) -> Reply:
    return Reply(finish=Finish.ERROR, fault=fault, result=0.0)


def _over() -> ApiError:
    return ApiError("This episode is over.", "invalid_api_key", status=401)
