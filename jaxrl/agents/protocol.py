"""The requests, answers and errors of OpenAI's chat completions, as far as the policy has them."""

import dataclasses
import json
import time
from collections.abc import Iterator
from typing import Annotated, Any, Literal

import pydantic

from jaxrl.errors import excerpt

MODEL = "policy"
# These only label or route a request, and change nothing in its answer.
_LABELS = (
    "metadata",
    "prompt_cache_key",
    "prompt_cache_retention",
    "safety_identifier",
    "service_tier",
    "store",
    "user",
)
# The values of these that ask for nothing.
_NEUTRAL = {
    "frequency_penalty": 0,
    "logit_bias": {},
    "logprobs": False,
    "modalities": ["text"],
    "n": 1,
    "presence_penalty": 0,
    "response_format": {"type": "text"},
    "top_logprobs": 0,
}
# The learner takes log-probabilities under the run's settings, so a request cannot have its own.
RUN_DECIDES = ("temperature", "top_p", "top_k", "seed")


class ApiError(Exception):
    """A request that is refused. The agent gets it, and may go on."""

    def __init__(self, message: str, code: str, param: str | None = None, status: int = 400):
        super().__init__(message)
        self.status, self.code = status, code
        kind = "invalid_request_error" if status < 500 else "server_error"
        self.body = {"error": {"message": message, "type": kind, "param": param, "code": code}}


class Function(pydantic.BaseModel):
    name: str
    arguments: str = "{}"


class ToolCall(pydantic.BaseModel):
    id: str
    type: Literal["function"] = "function"
    function: Function


class Message(pydantic.BaseModel):
    """A chat message. Fields that no template reads, such as `annotations`, are dropped."""

    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | None = None
    reasoning_content: str | None = None
    name: str | None = None
    tool_calls: list[ToolCall] | None = None
    tool_call_id: str | None = None

    @pydantic.field_validator("content", mode="before")
    @classmethod
    def _join_parts(cls, content: Any) -> Any:
        if not isinstance(content, list):
            return content
        texts: list[Any] = [part.get("text") if isinstance(part, dict) else 0 for part in content]
        if not all(isinstance(text, str) for text in texts):
            raise ValueError("only text parts are supported")
        return "".join(texts)

    def for_template(self) -> dict[str, Any]:
        role = "system" if self.role == "developer" else self.role
        return self.model_dump(exclude_none=True) | {"role": role}

    def repeats(self, other: "Message") -> bool:
        """Whether it says the same. Clients trim a reply, drop its thought, and reformat calls."""
        return self == other or (self.role == "assistant" and self._gist() == other._gist())

    def _gist(self) -> tuple[Any, ...]:
        calls = [(c.function.name, _parsed(c.function.arguments)) for c in self.tool_calls or ()]
        return self.role, (self.content or "").strip(), calls


def _parsed(arguments: str) -> Any:
    try:
        return json.loads(arguments)
    except (ValueError, RecursionError):
        return arguments


class ChatRequest(pydantic.BaseModel, extra="forbid"):
    """The body of a call. `chat_template_kwargs` and `top_k` are vLLM's additions."""

    messages: Annotated[list[Message], pydantic.Field(min_length=1)]
    model: str = MODEL
    tools: list[dict[str, Any]] = []
    tool_choice: Literal["auto", "none"] = "auto"
    parallel_tool_calls: bool = True
    max_tokens: pydantic.PositiveInt | None = None
    max_completion_tokens: pydantic.PositiveInt | None = None
    stop: list[Annotated[str, pydantic.Field(min_length=1, max_length=256)]] = []
    stream: bool = False
    stream_options: dict[str, Any] = {}
    reasoning_effort: str | None = None
    chat_template_kwargs: dict[str, Any] = {}
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    seed: int | None = None

    @pydantic.field_validator("stop", mode="before")
    @classmethod
    def _listed(cls, stop: Any) -> Any:
        return [stop] if isinstance(stop, str) else stop

    @pydantic.field_validator("tools")
    @classmethod
    def _functions_only(cls, tools: list[dict[str, Any]]) -> Any:
        for function in (tool.get("function") for tool in tools):
            if not (isinstance(function, dict) and isinstance(function.get("name"), str)):
                raise ValueError("only functions with a name are supported")
            schema = function.get("parameters") or {}
            if not (isinstance(schema, dict) and isinstance(schema.get("properties", {}), dict)):
                raise ValueError("a function's parameters must be the JSON schema of an object")
        return tools


def read_request(body: bytes) -> ChatRequest:
    """Parses a request's body, or raises the `ApiError` that says what is wrong with it."""
    try:
        given = pydantic.TypeAdapter(dict[str, Any]).validate_json(body)
        asked = {
            name: value
            for name, value in given.items()
            if not (value is None or name in _LABELS or value == _NEUTRAL.get(name))
        }
        return ChatRequest.model_validate(asked)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        param = ".".join(map(str, first["loc"])) or None
        if first["type"] == "extra_forbidden" or param == "tool_choice":
            said = f"The policy does not support {param}={excerpt(first['input'])}. Leave it out."
            raise ApiError(said, "unsupported_parameter", param) from None
        raise ApiError(f"{param or 'The body'}: {first['msg']}.", "invalid_value", param) from None


@dataclasses.dataclass(frozen=True)
class Answer:
    """The policy's turn, with the counts of the tokens that it read and wrote."""

    id: str
    message: Message
    finish_reason: str
    prompt_tokens: int
    completion_tokens: int

    def whole(self, request: ChatRequest) -> dict[str, Any]:
        choice = dict(message=self._message(), finish_reason=self.finish_reason)
        return self._body(request, "chat.completion", choice) | {"usage": self._usage()}

    def chunks(self, request: ChatRequest) -> Iterator[dict[str, Any]]:
        """Yields the events of a stream. The turn is over by now, so one holds all of it."""
        kind, delta = "chat.completion.chunk", self._message()
        for index, call in enumerate(delta.get("tool_calls", ())):
            call["index"] = index
        yield self._body(request, kind, dict(delta=delta, finish_reason=None))
        yield self._body(request, kind, dict(delta={}, finish_reason=self.finish_reason))
        if request.stream_options.get("include_usage"):
            yield self._body(request, kind) | {"usage": self._usage()}

    def _message(self) -> dict[str, Any]:
        return {"content": None} | self.message.model_dump(exclude_none=True)

    def _body(self, request: ChatRequest, kind: str, *choices: dict[str, Any]) -> dict[str, Any]:
        return dict(
            id=self.id,
            object=kind,
            created=int(time.time()),
            model=request.model,
            choices=[dict(index=0, logprobs=None) | choice for choice in choices],
        )

    def _usage(self) -> dict[str, int]:
        read, written = self.prompt_tokens, self.completion_tokens
        return dict(prompt_tokens=read, completion_tokens=written, total_tokens=read + written)
