"""Turns a given reply, as text or as messages, into an episode to imitate."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from jaxrl import media
from jaxrl.episode import Episode, Finish, Prompt, Source, Span
from jaxrl.errors import JaxrlError
from jaxrl.models.conversation import Conversation, assistant
from jaxrl.models.tokenizer import Tokenizer
from jaxrl.problem import Messages, content_of
from jaxrl.rollouts.actor import Actor, first_ids
from jaxrl.rollouts.sessions import EnvironmentRunner
from jaxrl.sampling.formats import CodeTags
from jaxrl.sampling.prompts import origin_of
from jaxrl.sampling.toolkit import Toolkit

Reply = str | Messages


def turns_in(messages: Messages) -> int:
    return sum(message["role"] == "assistant" for message in messages)


def words_of(reply: Reply) -> str:
    if isinstance(reply, str):
        return reply
    return "".join(content_of(message) for message in reply if message["role"] == "assistant")


def append_reply(asked: str | Conversation, reply: Reply) -> tuple[Conversation, int] | None:
    """Returns the conversation with the reply added, and the reply's number of turns.

    Returns None if the reply only continues a text.
    """
    messages = [assistant(reply)] if isinstance(reply, str) else reply
    only_words = len(messages) == 1 and not messages[0].get("tool_calls")
    if isinstance(asked, str) and not only_words:
        raise JaxrlError(
            "The reply has tool calls or several turns, which only a chat template can show. "
            "Set --config.data.chat=true."
        )
    if isinstance(asked, str) or (only_words and asked.is_begun):
        return None
    # Some templates refuse an empty turn, which a model may well write.
    if isinstance(reply, str) and not reply.strip():
        return None
    return asked.then(*messages), turns_in(messages)


def build_demonstration(
    actor: Actor, prompt: Prompt, reply: Reply, group: int, earlier: bool = False
) -> tuple[Episode, list[int]]:
    """Returns the episode, and the ids that the chat template puts after its stop token.

    If `earlier`, the assistant's turns in the prompt take loss too.
    """
    if isinstance(tools := actor.tools, EnvironmentRunner):
        raise JaxrlError(
            "In an environment, what is imitated must be played there. Set the supervised stage's "
            "rollout.method=played."
        )
    tools = tools if isinstance(tools, Toolkit) else None
    tokenizer, words = actor.sampler.tokenizer, words_of(reply)
    asked = tools.format.asked(prompt.problem) if tools else tokenizer.shown(prompt.problem)
    turns = tools.format.split(words) if tools else [(words, None)]
    before: list[Span] = []
    if len(turns) == 1 and (found := append_reply(asked, reply)):
        whole, count = found
        # Under this format, an earlier turn may hold what the interpreter printed.
        earlier = earlier and not (tools and isinstance(tools.format, CodeTags))
        ids, spans, after = _render_turns(
            tokenizer, whole, turns_in(whole.messages) * earlier or count
        )
        first = max(len(spans) - 2 * count + 1, 0)
        before, spans = spans[:first], spans[first:]
        if isinstance(reply, str) or (count == 1 and not reply[0].get("tool_calls")):
            spans[0] = dataclasses.replace(spans[0], text=words)
        prompt = dataclasses.replace(prompt, ids=np.array(ids, np.int32))  # type: ignore[arg-type]
    else:
        closing = (
            actor.decoding.stop_ids[:1] if isinstance(asked, str) else tokenizer.closing(asked)
        )
        spans, after = _tokenize_turns(tokenizer, asked, turns), list(closing[1:])
        spans[-1] = dataclasses.replace(spans[-1], ids=[*spans[-1].ids, *closing[:1]])
    kept, room = [], actor.decoding.max_new_tokens
    for place, span in enumerate(spans):
        kept.append(dataclasses.replace(span, ids=first_ids(span.ids, room), turn=place // 2))
        room -= len(span.ids)
    if any(media.runs(span.ids) for span in before + spans if span.source == Source.TEACHER):
        raise JaxrlError(
            f"{origin_of(prompt.problem)}: the assistant's turn has an image or a sound, which a "
            "model cannot write. Put it in a message of the user's or of a tool's."
        )
    text, finish = "".join(s.text for s in spans), Finish.TRUNCATED if room < 0 else Finish.STOPPED
    return Episode(prompt, group, before + kept, text, finish), after


def _render_turns(
    tokenizer: Tokenizer, whole: Conversation, count: int
) -> tuple[list[int], list[Span], list[int]]:
    """Returns the ids before the first turn, the spans of the turns, and the ids after them."""
    ids, cuts = tokenizer.encode_turns(whole, count)
    spans, place = [], cuts[0][0]
    for start, end in cuts:
        text = tokenizer.decode_piece([n for n in ids[start:end] if n not in tokenizer.stop_ids])
        spans += [
            Span(Source.ENV, ids[place:start]),
            Span(Source.TEACHER, ids[start:end], text=text),
        ]
        place = end
    return ids[: cuts[0][0]], spans[1:], ids[place:]


def _tokenize_turns(
    tokenizer: Tokenizer, asked: str | Conversation, turns: Sequence[tuple[str, list[int] | None]]
) -> list[Span]:
    """Tokenizes each turn apart from the prompt and the tool replies, as if it were sampled."""
    spans: list[Span] = []
    for action, reply in turns:
        text = action
        if reply is not None and not (spans or isinstance(asked, str) or asked.is_begun):
            # With whatever the template puts before the assistant's first word.
            begun = tokenizer.template.prompt(asked.then(assistant(action)))
            opening = tokenizer.template.prompt(asked)
            text = begun[len(opening) :] if begun.startswith(opening) else action
        spans.append(Span(Source.TEACHER, tokenizer.encode_piece(text), text=action))
        spans += [] if reply is None else [Span(Source.ENV, reply)]
    return spans
