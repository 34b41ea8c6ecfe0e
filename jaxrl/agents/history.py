"""From an agent's messages to token ids and back. What was sampled is never tokenized again."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from jaxrl.agents.protocol import ApiError, ChatRequest, Function, Message, ToolCall
from jaxrl.episode import Span
from jaxrl.errors import JaxrlError
from jaxrl.models.conversation import Conversation
from jaxrl.models.tokenizer import Tokenizer
from jaxrl.sampling.formats import TemplateCalls, message_ids, read_calls
from jaxrl.thoughts import split_thought


class Context(NamedTuple):
    """The ids that a request stands for. If it extends the last call, `kept` of them are cached."""

    ids: list[int]
    kept: int = 0


@dataclasses.dataclass(frozen=True)
class _Exchange:
    """A call that was answered. `messages` and `ids` end with the answer."""

    variables: Mapping[str, Any]
    messages: Sequence[Message]
    ids: Sequence[int]

    def is_start_of(self, messages: Sequence[Message], variables: Mapping[str, Any]) -> bool:
        later = len(messages) > len(self.messages) and messages[-1].role != "assistant"
        same = all(map(Message.repeats, messages, self.messages))
        return later and same and variables == self.variables


class History:
    """One episode's calls. `variables` are those that the run gives the chat template."""

    def __init__(self, tokenizer: Tokenizer, variables: Mapping[str, Any]):
        self._tokenizer, self._variables = tokenizer, variables
        self._exchanges: list[_Exchange] = []
        self._tool_calls = 0

    def encode(self, request: ChatRequest) -> Context:
        """Returns the ids of the longest exchange that `request` extends, and then of the rest."""
        variables, messages = self._variables_of(request), request.messages
        begun = [old for old in reversed(self._exchanges) if old.is_start_of(messages, variables)]
        try:
            if begun:
                old = max(begun, key=lambda exchange: len(exchange.messages))
                if (added := self._following(old, messages[len(old.messages) :])) is not None:
                    return Context([*old.ids, *added], len(old.ids) * (old is self._exchanges[-1]))
            chat = Conversation(self._for_template(messages), variables)
            return Context(self._tokenizer.encode_prompt(chat))
        except JaxrlError as error:
            raise ApiError(str(error), "invalid_value", "messages") from error

    def answer(self, request: ChatRequest, context: Sequence[int], turn: Span) -> Message:
        """Returns a turn as a message, and remembers the ids that it stands for."""
        tokenizer, text, calls = self._tokenizer, turn.text, []
        opened = tokenizer.open_thought(context)
        text = text[: min((text.find(x) for x in request.stop if x in text), default=len(text))]
        if request.tools and request.tool_choice == "auto":
            found = read_calls(tokenizer, request.tools, text, opened)
            # A malformed call has no place in `tool_calls`, so the turn then stays text.
            if found and not any(call.fault for call in found):
                text, calls = text[: max(found[0].offset, 0)], found
        listed = []
        for call in calls if request.parallel_tool_calls else calls[:1]:
            self._tool_calls += 1
            arguments = json.dumps(call.arguments, ensure_ascii=False)
            # JSON can spell half of a character, which no client could send back.
            function = Function(name=_whole(call.name), arguments=_whole(arguments))
            listed.append(ToolCall(id=f"call{self._tool_calls:05d}", function=function))
        thought, said = split_thought(opened + text)
        message = Message(
            role="assistant",
            content=(said.strip() or None) if calls else said,
            reasoning_content=thought or None,
            tool_calls=listed or None,
        )
        messages, ids = [*request.messages, message], [*context, *turn.ids]
        self._exchanges.append(_Exchange(self._variables_of(request), messages, ids))
        return message

    def _variables_of(self, request: ChatRequest) -> dict[str, Any]:
        variables = {**self._variables, **request.chat_template_kwargs}
        if request.reasoning_effort:
            if not self._tokenizer.template.mentions("reasoning_effort"):
                said = "This model's chat template has no reasoning_effort. Leave it out."
                raise ApiError(said, "unsupported_parameter", "reasoning_effort")
            variables["reasoning_effort"] = request.reasoning_effort
        return variables | {"tools": request.tools or None}

    def _following(self, old: _Exchange, added: Sequence[Message]) -> list[int] | None:
        """Encodes the messages after an answer, or returns None if only the whole chat can be."""
        tokenizer, last, calls = self._tokenizer, old.ids[-1], old.messages[-1].tool_calls
        replies = [message for message in added if message.role == "tool"]
        if tokenizer.template.dialect.call_end and (calls or replies):
            # These templates put a call and its reply within one turn.
            if not calls or len(replies) < len(added):
                return None
            names = {call.id: call.function.name for call in calls}
            return TemplateCalls(tokenizer, old.variables["tools"], old.variables).reply_ids(
                [reply.content or "" for reply in replies],
                [names.get(reply.tool_call_id or "", "") for reply in replies],
                last,
            )
        stopped = last in tokenizer.stop_ids
        return message_ids(tokenizer, self._for_template(added), old.variables, stopped)

    def _for_template(self, messages: Sequence[Message]) -> list[dict[str, Any]]:
        """No text can end a turn or forge one. A tool's cannot open a thought or a call either."""

        def quoted(value: Any, role: str) -> Any:
            if isinstance(value, dict):
                return {key: quoted(item, role) for key, item in value.items()}
            if isinstance(value, list):
                return [quoted(item, role) for item in value]
            return self._tokenizer.quoted(value, markup=role == "tool")

        return [quoted(message.for_template(), message.role) for message in messages]


def _whole(text: str) -> str:
    return text.encode(errors="replace").decode()
