"""How a tool call is written, and how its reply is laid into the context."""

import copy
import dataclasses
import itertools
import re
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from jaxrl.errors import JaxrlError
from jaxrl.models.calls import Request
from jaxrl.models.chat import SAID
from jaxrl.models.conversation import Asked, Conversation, as_chat, assistant, user
from jaxrl.models.message_adapter import CALL_ID, function_of
from jaxrl.models.tokenizer import Tokenizer
from jaxrl.problem import Messages, Problem, content_of
from jaxrl.sampling.instruction import PLACE, add_instruction

CODE_INSTRUCTION = (
    "You can run Python. Write a whole script, with its imports, as <code>\n```python\n...\n```\n"
    "</code>, and what it prints comes back between <interpreter> and </interpreter>.\n\n"
    f"{PLACE}\n\nEnd with your final answer, as <answer>\\boxed{{...}}</answer>."
)
_PLACEHOLDER = "@@heard@@"


class Format(Protocol):
    stop_strings: tuple[str, ...]

    def asked(self, prompt: Asked) -> str | Conversation:
        """Returns the prompt, with whatever tells the policy about its tools."""

    def prompt_ids(self, prompt: Asked) -> list[int]: ...

    def for_problem(self, problem: Problem) -> "Format":
        """Returns the format whose replies are rendered with this problem's template variables."""

    def requests(self, turn: str, opened: str = "") -> list[Request]:
        """Parses a turn's calls. `opened` is the tag of a thought that the turn begins within."""

    def reply_ids(
        self, outputs: Sequence[str], names: Sequence[str] = (), last: int | None = None
    ) -> list[int]:
        """Encodes tool outputs, apart from the sampled ids. A marker in an output stays text.

        `names` are the tools that were called, and `last` is the id that ended the turn.
        """

    def split(self, solution: str) -> list[tuple[str, list[int] | None]]:
        """Splits a worked solution into turns: the text to imitate, and any reply's ids."""


class CodeTags:
    """A format in which code and its output alternate within one assistant message."""

    stop_strings: tuple[str, ...] = ("</code>",)
    _OPEN, _CLOSE = "\n<interpreter>\n", "</interpreter>\n\n"
    _REPLY = re.compile(r"\s*<interpreter>\n?(.*?)</interpreter>\n{0,2}", re.DOTALL)

    def __init__(self, tokenizer: Tokenizer, instruction: str):
        self._tokenizer, self._instruction = tokenizer, instruction

    def asked(self, prompt: Asked) -> str | Conversation:
        if isinstance(asked := self._tokenizer.shown(prompt), str):
            # Words after a template's generation prompt would be the assistant's.
            before = self._instruction.replace(PLACE, "") + "\n\n" * (PLACE in self._instruction)
            rendered = self._tokenizer.is_rendered(asked)
            return add_instruction(asked, before if rendered else self._instruction)
        messages = list(asked.messages)
        place = next((n for n, message in enumerate(messages) if message["role"] == "user"), 0)
        if not any("<code>" in content_of(m) for n, m in enumerate(messages) if n != place):
            content = add_instruction(content_of(messages[place]), self._instruction)
            messages[place] = messages[place] | {"content": content}
        return Conversation(messages, asked.variables)

    def prompt_ids(self, prompt: Asked) -> list[int]:
        return self._tokenizer.encode_prompt(self.asked(prompt))

    def for_problem(self, problem: Problem) -> "CodeTags":
        return self

    def requests(self, turn: str, opened: str = "") -> list[Request]:
        block, closed, _ = turn.partition("</code>")
        if not closed:
            return []
        if (start := block.rfind("<code>")) < 0:
            return [Request(len(block), fault="Error: </code> has no <code> before it.")]
        code = block[start + len("<code>") :].rpartition("```python")[2].strip()
        return [Request(start, "python", {"code": code.strip("`").strip()})]

    def reply_ids(
        self, outputs: Sequence[str], names: Sequence[str] = (), last: int | None = None
    ) -> list[int]:
        output = self._tokenizer.quoted(outputs[0])
        return self._tokenizer.encode_piece(self._OPEN + output + self._CLOSE)

    def turns(self, solution: str) -> list[tuple[str, str | None]]:
        """Returns each turn's text and its recorded output. Raises if the tags are ill formed."""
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


class TemplateCalls:
    """A chat template's own format: its calls end a turn, and tool messages answer them."""

    stop_strings: tuple[str, ...] = ()

    def __init__(
        self,
        tokenizer: Tokenizer,
        schemas: Sequence[Mapping[str, Any]],
        variables: Mapping[str, Any] = {},
    ):
        self._tokenizer = tokenizer
        self._variables: Mapping[str, Any] = {**variables, "tools": list(schemas)}
        self._dialect = tokenizer.template.dialect
        self.reply_ids(["?"])

    def asked(self, prompt: Asked) -> Conversation:
        """Returns the chat with the tools that the policy can call, whatever the row lists."""
        chat = as_chat(prompt)
        return Conversation(chat.messages, {**chat.variables, "tools": self._variables["tools"]})

    def prompt_ids(self, prompt: Asked) -> list[int]:
        return self._tokenizer.encode_prompt(self.asked(prompt))

    def for_problem(self, problem: Problem) -> "TemplateCalls":
        own = copy.copy(self)
        own._variables = self.asked(problem).variables
        return own

    def requests(self, turn: str, opened: str = "") -> list[Request]:
        return read_calls(self._tokenizer, self._variables["tools"], turn, opened)

    def reply_ids(
        self, outputs: Sequence[str], names: Sequence[str] = (), last: int | None = None
    ) -> list[int]:
        tokenizer, dialect = self._tokenizer, self._dialect
        outputs = list(map(tokenizer.quoted, outputs))
        if not dialect.call_end:
            replies = [{"role": "tool", "tool_call_id": CALL_ID, "content": x} for x in outputs]
            stopped = last is None or last in tokenizer.stop_ids
            return message_ids(tokenizer, replies, self._variables, stopped)
        # These templates name the tool in its reply.
        pairs = itertools.zip_longest(names, outputs)
        named = [(tokenizer.quoted(name or "unknown"), output) for name, output in pairs]
        ids = tokenizer.encode_piece(tokenizer.template.replies(named, self._variables))
        call_end = tokenizer.encode_piece(dialect.call_end)
        return ids if last in (None, *call_end) else call_end + ids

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

    def prompt_ids(self, prompt: Asked) -> list[int]:
        """Encodes a prompt. A chat's last message is left open for the first observation."""
        if isinstance(asked := self._tokenizer.shown(prompt), str):
            return self._tokenizer.encode_prompt(self._instruction + asked)
        *earlier, last = asked.messages
        content = self._instruction + content_of(last) + _PLACEHOLDER * (not self._inline)
        opened = Conversation([*earlier, last | {"content": content}], asked.variables)
        text = self._tokenizer.template.prompt(opened)
        return self._tokenizer.encode(text if self._inline else text.rpartition(_PLACEHOLDER)[0])

    def variables(self, prompt: Asked) -> Mapping[str, Any] | None:
        """Returns the template's variables, or None if observations are not messages."""
        asked = self._tokenizer.shown(prompt)
        return None if self._inline or isinstance(asked, str) else asked.variables

    def opening_ids(self, observation: str, variables: Mapping[str, Any] | None) -> list[int]:
        if variables is None:
            return self._tokenizer.encode(observation, literal=True)
        content = _PLACEHOLDER + "\n\n" * bool(observation) + self._tokenizer.quoted(observation)
        text = self._tokenizer.template.prompt(Conversation([user(content)], variables))
        return self._tokenizer.encode_piece(text.partition(_PLACEHOLDER)[2])

    def observation_ids(
        self, observation: str, variables: Mapping[str, Any] | None, stopped: bool = True
    ) -> list[int]:
        """Encodes an observation. `stopped` is whether the policy wrote its own end of turn."""
        if variables is None:
            return self._tokenizer.encode(observation, literal=True)
        said = user(self._tokenizer.quoted(observation))
        return message_ids(self._tokenizer, [said], variables, stopped)


def read_calls(
    tokenizer: Tokenizer, schemas: Sequence[Mapping[str, Any]], turn: str, opened: str = ""
) -> list[Request]:
    """Parses a turn's calls of these functions, in the syntax of the model's template."""
    parameters = {
        function["name"]: (function.get("parameters") or {}).get("properties", {})
        for function in map(function_of, schemas)
    }
    found = tokenizer.template.dialect.read(opened + turn, parameters)
    return [dataclasses.replace(call, offset=call.offset - len(opened)) for call in found]


def message_ids(
    tokenizer: Tokenizer, replies: Messages, variables: Mapping[str, Any], stopped: bool = True
) -> list[int]:
    """Encodes replies as the template renders them between two turns of the assistant.

    They follow a stand-in conversation. The real one is never rendered again, so a template that
    rewrites history cannot. `stopped` is whether the policy wrote its own end of turn.
    """
    chat = Conversation([user("?"), assistant(SAID), *replies], variables)
    _, found, text = tokenizer.template.prompt(chat).partition(SAID)
    if not found:
        raise JaxrlError(
            "The model's chat template takes only one turn. Use another, or give text prompts "
            "with --config.data.chat=false, and for tools --config.tools.format=code."
        )
    ids = tokenizer.encode_piece(text)
    return _after_stop(tokenizer, ids) if stopped else ids


def _after_stop(tokenizer: Tokenizer, frame: list[int]) -> list[int]:
    """Drops the template's end of turn, since the policy's own stop token stands for it."""
    stops = (*tokenizer.stop_ids, *tokenizer.encode(tokenizer.template.dialect.past_end))
    ends = [place for place, token in enumerate(frame[:2]) if token in stops]
    return frame[ends[0] + 1 if ends else 0 :]
