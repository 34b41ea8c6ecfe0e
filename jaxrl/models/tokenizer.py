"""Text and chat messages to token ids and back."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from jaxrl import media
from jaxrl.errors import JaxrlError
from jaxrl.models.conversation import Asked, Conversation, assistant, shown, user
from jaxrl.models.template import ChatTemplate, common_prefix_length, read_templates
from jaxrl.models.tensor_files import read_json
from jaxrl.models.towers import text as tiles
from jaxrl.models.towers.kinds import TowerKind
from jaxrl.models.vocabularies import any_of, load_vocabulary, named_tokens
from jaxrl.problem import Cut, Messages, Problem, content_of
from jaxrl.thoughts import open_thought

# Unicode keeps this for a program's own use. Inside a marker, it says that the marker is only text.
_QUOTE = "\ufdd0"
# Gemma's base models ship no template, and some of its instruct models list no end of turn.
_ONLY_IN_INSTRUCT_MODELS = ("<end_of_turn>", "<turn|>")
# Enough of a context's last tokens to spell the tag that opens a thought.
_TAIL = 32


class Tokenizer:
    """A model folder's vocabulary, chat template and stop tokens.

    `encode` and `decode` are for a text on its own. What follows other tokens, such as a
    completion, is a piece: no space is put before it, and none is taken off. The tag of an image
    or a sound becomes negative ids, within the tokens that the model's processor puts around it.

    Attributes:
        stop_ids: Every id that ends a completion. SFT on plain text teaches the first.
        start_id: What a text with no context follows: the BOS token, or else the EOS token.
        special_ids: The ids of the special tokens.
        end_of_turn: The id with which the template ends the assistant's turn, if there is one.
        is_instruct: Whether the model was tuned on its template. A base model may ship one too,
            but does not list its end of turn as a stop token.
        tuned_on_text: Whether a run trained it with no template, so that prompts should have none.
        senses: "image" or "audio" if the model takes those, and else "".
        stand_in: If set, the text that it encodes in place of a tag, with {kind} for its kind.
    """

    tuned_on_text = False
    stand_in = ""

    def __init__(self, folder: Path, tower: TowerKind | None = None):
        self._tower, self._processor = tower, tower.processor if tower else None
        self.senses = tower.processor.kind if tower else ""
        settings = read_json(folder / "special_tokens_map.json")
        settings |= read_json(folder / "tokenizer_config.json")
        named, sources = named_tokens(settings), read_templates(folder, settings)
        template = ChatTemplate(sources, named, tower.processor.slot if tower else "")
        self._template = template if sources else None
        self._vocabulary = vocabulary = load_vocabulary(folder, settings, template.mentions)
        self._bos = vocabulary.token_id(named.get("bos_token", "<s>"))
        markers = vocabulary.markers
        self._marker = re.compile(f"{any_of(markers)}(?!{_QUOTE})")
        special, dialect = any_of(filter(markers.get, markers)), template.dialect
        self._special = re.compile(f"(?!{dialect.markup}){special}(?!{_QUOTE})")

        stops = _own_stops(folder, vocabulary.token_id(named.get("eos_token", "")))
        self.end_of_turn, self.is_instruct = self._ending(stops)
        call_end = vocabulary.token_id(dialect.call_end) if dialect.call_end else None
        self.stop_ids = _distinct(*stops, self.end_of_turn, call_end)
        bos = vocabulary.token_id(named.get("bos_token", ""))
        self.start_id = next(iter(_distinct(bos, *self.stop_ids)), 0)
        self.special_ids = {vocabulary.token_id(text) for text in markers if markers[text]}
        self._stops = [text for text in markers if vocabulary.token_id(text) in self.stop_ids]
        if self.is_instruct:
            self.adopt_template()

    def adopt_template(self) -> None:
        """Marks the model as an instruct model, which it is once a run has trained it on chats."""
        self.is_instruct, self.stop_ids = True, _distinct(self.end_of_turn, *self.stop_ids)

    def _ending(self, stops: Sequence[int]) -> tuple[int | None, bool]:
        try:
            closing = self._template.closing.lstrip() if self._template else ""
        except JaxrlError:
            # So that prompts go to the template, which then says what it wants.
            return None, True
        found = self._marker.match(closing)
        end = self._vocabulary.token_id(found[0]) if found else None
        listed = not set(stops).isdisjoint(self.encode(closing))
        return end, listed or bool(found and found[0] in _ONLY_IN_INSTRUCT_MODELS)

    @property
    def template(self) -> ChatTemplate:
        if self._template is None:
            raise JaxrlError(
                "The prompt is a chat, but the model has no chat template. Use an instruction-"
                "tuned model, add chat_template.jinja to its folder, or give prompts as text."
            )
        return self._template

    def encode(self, text: str, *, literal: bool = False) -> list[int]:
        """Returns a text's ids, with no BOS. If `literal`, it is a piece that has no markers."""
        if (parts := media.split(text))[1:]:
            parts[::2] = map(self.quoted if literal else str, parts[::2])  # type: ignore[arg-type]
            return self._with_tiles(parts, self.encode_piece if literal else self.encode)
        if literal:
            return self._vocabulary.encode_literal(text)
        if _QUOTE in text:
            return self.encode_piece(text)
        return self._vocabulary.encode(text, add_special=False)

    def encode_piece(self, text: str) -> list[int]:
        """Returns the ids of a text that follows other tokens."""
        if (tagged := media.split(text))[1:]:
            return self._with_tiles(tagged, self.encode_piece)
        literal = self._vocabulary.encode_literal
        if _QUOTE not in text:
            start = found.start() if (found := self._marker.search(text)) else len(text)
            return literal(text[:start]) + self.encode(text[start:])
        parts = enumerate(self._marker.split(text))
        pieces = (self.encode(p) if n % 2 else literal(p.replace(_QUOTE, "")) for n, p in parts)
        return [token for piece in pieces for token in piece]

    def _with_tiles(self, parts: Sequence[Any], first: tiles.Encode) -> list[int]:
        if self.stand_in:
            texts = (x if isinstance(x, str) else self.stand_in.format(kind=x.kind) for x in parts)
            return first("".join(texts))
        return tiles.encode(self._processor, parts, first, self.encode_piece)

    def with_placeholders(self, ids: Sequence[int]) -> list[int]:
        """Returns the ids as transformers has them, with one placeholder id for all media."""
        return [self._tower.placeholder if self._tower and n < 0 else int(n) for n in ids]

    def encode_written(self, text: str) -> list[int]:
        """Encodes a model's own text. It may open a thought or a call, but cannot end a turn."""
        return self.encode_piece(self.quoted(text, markup=False))

    def quoted(self, text: str, markup: bool = True) -> str:
        """Escapes the markers in untrusted text, so that they are encoded as plain text.

        Without `markup`, those of thoughts and calls stay markers.
        """
        return _quoted(text, self._marker if markup else self._special)

    def decode(self, ids: Sequence[int]) -> str:
        return self._decode(ids, self._vocabulary.decode)

    def decode_piece(self, ids: Sequence[int]) -> str:
        """Returns the text that these ids add to the text before them."""
        return self._decode(ids, self._vocabulary.decode_piece)

    def _decode(self, ids: Sequence[int], first: Callable[[Sequence[int]], str]) -> str:
        if not self._processor or min(ids, default=0) >= 0:
            return first(ids)
        return tiles.decode(self._processor, ids, first, self._vocabulary.decode_piece)

    def open_thought(self, ids: Sequence[int]) -> str:
        """Returns the tag with which these ids end by opening a thought, or "" if they do not."""
        return open_thought(self.decode([int(token) for token in ids[-_TAIL:]]))

    def encode_prompt(self, prompt: Asked) -> list[int]:
        """Returns the ids that the model continues. If it uses a BOS token, they start with one."""
        if not isinstance(asked := self.shown(prompt), str):
            return self.encode(self.template.prompt(asked))
        if (parts := media.split(asked))[1:]:
            return self._with_tiles(parts, self.encode_prompt)
        ids = self._vocabulary.encode(asked, add_special=True)
        # Some tokenizers close every text, but a prompt has to stay open.
        if ids and ids[-1] in self.stop_ids and ids[-1:] != self.encode(asked)[-1:]:
            ids.pop()
        return ids[1:] if ids[:2] == [self._bos] * 2 else ids

    def shown(self, prompt: Asked) -> str | Conversation:
        """Returns what this model is given. With no template, a text prompt stays as it is."""
        if isinstance(prompt, Problem) and isinstance(prompt.prompt, str) and not self._template:
            return prompt.prompt
        return shown(prompt)

    def wants_template(self, text: str) -> bool:
        """Returns whether this text is a user's message by default."""
        return self.is_instruct and not self.tuned_on_text and not self.is_rendered(text)

    def is_rendered(self, text: str) -> bool:
        """Returns whether this text was put through the template already."""
        return self._template is not None and self._template.is_applied(text)

    def usable(self, prompt: str | Messages) -> str | Messages:
        """Converts a prompt to a chat for an instruct model, or to text if there is no template."""
        if isinstance(prompt, str):
            return [user(prompt)] if self.wants_template(prompt) else prompt
        return prompt if self._template else "".join(content_of(m) + "\n" for m in prompt)

    def closing(self, prompt: Asked) -> list[int]:
        """Returns the ids after a reply: a stop token, and what a chat template puts after it."""
        if isinstance(self.shown(prompt), str) or self.end_of_turn is None:
            return list(self.stop_ids[:1])
        return self.encode(self.template.closing.lstrip())

    def encode_exchange(self, prompt: Asked, reply: str) -> list[int]:
        """Encodes a prompt and its whole reply for a reward model. The reply cannot end a turn."""
        asked = self.shown(self.usable(prompt) if isinstance(prompt, str) else prompt)
        plain = self.end_of_turn is None or not reply.strip()
        if plain or isinstance(asked, str) or asked.is_begun:
            return self.encode_prompt(asked) + self.encode_written(reply) + self.closing(asked)
        said = assistant(self.quoted(reply, markup=False))
        return self.encode(self.template.whole(asked.then(said)))

    def turns(self, conversation: Conversation, count: int) -> tuple[str, list[Cut]]:
        """Returns a conversation's text, and the spans of the assistant's last `count` turns."""
        return self.template.turns(conversation, count, self._stops)

    def encode_turns(self, conversation: Conversation, count: int) -> tuple[list[int], list[Cut]]:
        """Returns a conversation's ids, and the spans of the assistant's last `count` turns.

        A token that is partly a turn's belongs to it. The last turn always ends with a stop token.
        """
        text, turns = self.turns(conversation, count)
        stopped = text.endswith(tuple(self._stops), 0, turns[-1][1])
        ids = self.encode(text if stopped else text[: turns[-1][1]])
        cuts: list[Cut] = []
        # Text is tokenized apart on each side of a marker, so counting can start again at one.
        origin = counted = 0
        for start, end in turns:
            rest = ids[counted:]
            (first, _), (last, split) = (self._within(rest, text[origin:n]) for n in (start, end))
            cuts.append((counted + first, counted + last + split))
            if stop := next((s for s in self._stops if text.endswith(s, start, end)), ""):
                origin, counted = end - len(stop), cuts[-1][1] - 1
        if not stopped:
            ids += self.closing(conversation)[:1]
            cuts[-1] = cuts[-1][0], len(ids)
        return ids, cuts

    def _within(self, ids: list[int], text: str) -> tuple[int, bool]:
        """Returns how many of these ids fit within their prefix `text`, and if text is left."""
        own = self.encode(text)
        agreed = count = common_prefix_length(own, ids)
        left = self.decode_piece(own[agreed:])
        # Alone, the end of a text can be split in another way.
        while (
            left
            and count < len(ids)
            and left.startswith(self.decode_piece(ids[agreed : count + 1]))
        ):
            count += 1
        return count, self.decode_piece(ids[agreed:count]) != left

    def render(
        self, messages: Messages, tools: Sequence[Any] | None = None, whole: bool = False
    ) -> str:
        conversation = Conversation(messages, {"tools": tools})
        return self.template.whole(conversation) if whole else self.template.prompt(conversation)


def _own_stops(folder: Path, eos: int | None) -> list[int]:
    """Returns the stop ids in the model's files. The first is one that transformers uses too."""
    stops: list[int] = []
    config = read_json(folder / "config.json")
    for settings in (
        read_json(folder / "generation_config.json"),
        config,
        config.get("text_config"),
    ):
        listed: Any = settings.get("eos_token_id") if isinstance(settings, dict) else None
        stops += [n for n in (listed if isinstance(listed, list) else [listed]) if n is not None]
    if eos is None:
        return stops
    return [eos, *stops] if eos in stops else [*stops, eos]


def _distinct(*ids: int | None) -> tuple[int, ...]:
    return tuple(dict.fromkeys(token for token in ids if token is not None))


def _quoted(text: str, markers: re.Pattern[str]) -> str:
    # One marker may hold another.
    while markers.search(text):
        text = markers.sub(lambda found: found[0][0] + _QUOTE + found[0][1:], text)
    return text
