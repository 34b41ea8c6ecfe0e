"""How a tool call is written, and how its reply is laid into the context."""

import dataclasses
import functools
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from jaxrl.errors import JaxrlError
from jaxrl.models.tokenizer import Tokenizer
from jaxrl.problem import Messages

CODE_INSTRUCTION = (
    "You can run Python. Write a whole script, with its imports, as <code>\n```python\n...\n```\n"
    "</code>, and what it prints comes back between <interpreter> and </interpreter>. End with "
    "<answer>\\boxed{...}</answer>.\n\n"
)
_JSON_INSTRUCTION = (
    "You can call these functions:\n{schemas}\nTo call one, write <tool_call>"
    '{{"name": "...", "arguments": {{...}}}}</tool_call> and end your turn.'
)
_SAID, _HEARD = "@@said@@", "@@heard@@"


@dataclasses.dataclass(frozen=True)
class Request:
    """A call as the policy wrote it, at `offset` characters into its turn, or what is wrong."""

    offset: int
    name: str = ""
    arguments: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    fault: str = ""


class Format(Protocol):
    stop_strings: tuple[str, ...]

    def prompt_ids(self, prompt: str | Messages) -> list[int]:
        """The prompt, with whatever tells the policy about its tools."""

    def requests(self, turn: str) -> list[Request]: ...

    def reply_ids(self, outputs: Sequence[str]) -> list[int]:
        """Encoded apart from the sampled ids. An output is text, even if it spells a marker."""

    def split(self, solution: str) -> list[tuple[str, list[int] | None]]:
        """A worked solution's turns: the text to imitate, and the reply to it, if there is one."""


class CodeTags:
    """ReTool's format: code and its output alternate within one assistant message."""

    stop_strings: tuple[str, ...] = ("</code>",)
    _OPEN, _CLOSE = "\n<interpreter>\n", "</interpreter>\n\n"
    _REPLY = re.compile(r"\s*<interpreter>\n?(.*?)</interpreter>\n{0,2}", re.DOTALL)

    def __init__(self, tokenizer: Tokenizer, instruction: str):
        self._tokenizer, self._instruction = tokenizer, instruction

    def prompt_ids(self, prompt: str | Messages) -> list[int]:
        # A prompt that mentions the tags has brought its own instruction.
        if "<code>" in str(prompt):
            return self._tokenizer.encode_prompt(prompt)
        if isinstance(prompt, str):
            return self._tokenizer.encode_prompt(self._instruction + prompt)
        messages = [dict(message) for message in prompt]
        asked = next((message for message in messages if message["role"] == "user"), messages[0])
        asked["content"] = self._instruction + asked["content"]
        return self._tokenizer.encode_prompt(messages)

    def requests(self, turn: str) -> list[Request]:
        block, closed, _ = turn.partition("</code>")
        if not closed:
            return []
        if (start := block.rfind("<code>")) < 0:
            return [Request(len(block), fault="Error: </code> has no <code> before it.")]
        code = block[start + len("<code>") :].rpartition("```python")[2].strip()
        return [Request(start, "python", {"code": code.strip("`").strip()})]

    def reply_ids(self, outputs: Sequence[str]) -> list[int]:
        encode = self._tokenizer.encode
        return encode(self._OPEN) + encode(outputs[0], literal=True) + encode(self._CLOSE)

    def turns(self, solution: str) -> list[tuple[str, str | None]]:
        """Each turn's text, and the output recorded after it. Raises if the tags are ill formed."""
        turns: list[tuple[str, str | None]] = []
        while "</code>" in solution:
            action, tag, solution = solution.partition("</code>")
            recorded = self._REPLY.match(solution)
            turns.append((action + tag, recorded[1] if recorded else None))
            solution = solution[recorded.end() if recorded else 0 :]
        turns.append((solution, None))
        for action, _ in turns:
            if action.count("<code>") != action.count("</code>") or "interpreter>" in action:
                raise JaxrlError("its <code> and <interpreter> tags are not well formed")
        return turns

    def join(self, turns: Sequence[tuple[str, str | None]]) -> str:
        return "".join(a if o is None else a + self._OPEN + o + self._CLOSE for a, o in turns)

    def split(self, solution: str) -> list[tuple[str, list[int] | None]]:
        *calls, last = self.turns(solution)
        replies = [(a, [] if o is None else self.reply_ids([o])) for a, o in calls]
        return [*replies, (last[0], None)]


class JsonCalls:
    """A chat template's own format: JSON calls end a turn, and tool messages answer them."""

    stop_strings: tuple[str, ...] = ()
    _TAGGED = re.compile(r"<tool_call>(.*?)(?:</tool_call>|\Z)", re.DOTALL)
    _BARE = re.compile(r'\s*(?:<\|python_tag\|>|\[TOOL_CALLS\]|(?=\{\s*"name"))')

    def __init__(self, tokenizer: Tokenizer, schemas: Sequence[Mapping[str, Any]]):
        self._tokenizer, self._schemas = tokenizer, list(schemas)
        question = [{"role": "user", "content": "?"}]
        self._native = tokenizer.render(question, self._schemas) != tokenizer.render(question)
        self.reply_ids([""])

    def prompt_ids(self, prompt: str | Messages) -> list[int]:
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        if self._native:
            return self._tokenizer.encode(self._tokenizer.render(messages, self._schemas))
        listed = _JSON_INSTRUCTION.format(schemas="\n".join(map(json.dumps, self._schemas)))
        if messages[0]["role"] == "system":
            listed, messages = f"{messages[0]['content']}\n\n{listed}", messages[1:]
        return self._tokenizer.encode_prompt([{"role": "system", "content": listed}, *messages])

    def requests(self, turn: str) -> list[Request]:
        """Reads the spellings of Qwen and Hermes, of Llama 3, and of Mistral."""
        blocks = [(found.start(), found[1]) for found in self._TAGGED.finditer(turn)]
        if not blocks and (bare := self._BARE.match(turn)):
            blocks = [(0, turn[bare.end() :])]
        requests = []
        for offset, text in blocks:
            try:
                calls = json.loads(text)
            except (ValueError, RecursionError):
                requests.append(Request(offset, fault="Error: the call is not valid JSON."))
                continue
            listed = calls if calls and isinstance(calls, list) else [calls]
            requests += [_request(offset, call) for call in listed]
        return requests

    def reply_ids(self, outputs: Sequence[str]) -> list[int]:
        reply = {"role": "tool", "tool_call_id": "call00000"}
        if (frames := _frames(self._tokenizer, [reply] * len(outputs))) is None:
            raise JaxrlError(
                "The model's chat template drops tool messages. Set --config.tools.format=code."
            )
        ids = _after_stop(self._tokenizer, frames[0])
        for output, frame in zip(outputs, frames[1:], strict=True):
            ids += self._tokenizer.encode(output, literal=True) + frame
        return ids

    def split(self, solution: str) -> list[tuple[str, list[int] | None]]:
        return [(solution, None)]


class Dialogue:
    """An environment's format. In a chat, each observation is a message of the user's.

    After a plain prompt, or if `inline`, it continues the policy's text.
    """

    def __init__(
        self, tokenizer: Tokenizer, instruction: str, stop_strings: Sequence[str], inline: bool
    ):
        self._tokenizer, self._instruction, self._inline = tokenizer, instruction, inline
        self.stop_strings = tuple(stop_strings)

    def prompt_ids(self, prompt: str | Messages) -> list[int]:
        """A chat's last message is left open, for the first observation."""
        if isinstance(prompt, str):
            return self._tokenizer.encode_prompt(self._instruction + prompt)
        *earlier, last = prompt
        content = self._instruction + last["content"] + _HEARD * (not self._inline)
        text = self._tokenizer.render([*earlier, last | {"content": content}])
        return self._tokenizer.encode(text if self._inline else text.rpartition(_HEARD)[0])

    def is_chat(self, prompt: str | Messages) -> bool:
        return not (self._inline or isinstance(prompt, str))

    def opening_ids(self, observation: str, chat: bool) -> list[int]:
        gap = "\n\n" if chat and observation else ""
        return self._tokenizer.encode(gap + observation, literal=True) + (
            self._around[1] if chat else []
        )

    def observation_ids(self, observation: str, chat: bool, stopped: bool = True) -> list[int]:
        """`stopped` is whether the policy wrote its own end of turn."""
        ids = self._tokenizer.encode(observation, literal=True)
        if not chat:
            return ids
        before, after = self._around
        return (_after_stop(self._tokenizer, before) if stopped else before) + ids + after

    @functools.cached_property
    def _around(self) -> list[list[int]]:
        if (frames := _frames(self._tokenizer, [{"role": "user"}])) is None:
            raise JaxrlError("The model's chat template takes only one turn. Give plain prompts.")
        return frames


def _frames(tokenizer: Tokenizer, replies: Messages) -> list[list[int]] | None:
    """What the template puts around these messages, after an assistant's words.

    They come from a stand-in conversation. The real one is never rendered again, so a template
    that rewrites history cannot.
    """
    messages = [{"role": "user", "content": "?"}, {"role": "assistant", "content": _SAID}]
    text = tokenizer.render(messages + [reply | {"content": _HEARD} for reply in replies])
    frames = text.partition(_SAID)[2].split(_HEARD)
    return list(map(tokenizer.encode, frames)) if len(frames) == len(replies) + 1 else None


def _after_stop(tokenizer: Tokenizer, frame: list[int]) -> list[int]:
    ends = [place for place, token in enumerate(frame[:2]) if token in tokenizer.stop_ids]
    return frame[ends[0] + 1 if ends else 0 :]


def _request(offset: int, call: Any) -> Request:
    match call:
        case {"name": str(name), **rest}:
            if isinstance(arguments := rest.get("arguments", rest.get("parameters", {})), dict):
                return Request(offset, name, arguments)
    return Request(offset, fault='Error: a call is {"name": "...", "arguments": {...}}.')
