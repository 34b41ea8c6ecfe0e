"""Where a model's thought is in its text: in <think> tags, or in a channel of its own."""

import re

THINK, THOUGHT = "<think>", "</think>"
# Gemma 4 closes its one channel. In Harmony, each channel lasts until the next.
_GEMMA, _GEMMA_END, _HARMONY = "<|channel>", "<channel|>", "<|channel|>"
_OPENINGS = (THINK, f"{_GEMMA}thought", f"{_HARMONY}analysis<|message|>")
_FINAL = re.compile(r"final(?:[^<]|<\|constrain\|>)*+<\|message\|>")
_CHANNEL_TAGS = re.compile(
    r"<\|channel>(?:thought)?|<channel\|>|<\|(?:channel|start|constrain)\|>[^<]*|<\|(?:message|end)\|>"
)
_NAMES = "think|thinking|thought|reasoning"
_START, _END = re.compile(f"<(?:{_NAMES})>"), re.compile(f"</(?:{_NAMES})>")


def open_thought(prompt: str) -> str:
    """Returns the tag with which the prompt's end opens a thought, or "" if it opens none."""
    return next((tag for tag in _OPENINGS if prompt.rstrip().endswith(tag)), "")


def join_reply(prompt: str, reply: str) -> str:
    """Joins a prompt and a reply. If both open a thought, it is opened only once."""
    if (tag := open_thought(prompt)) and reply.lstrip().startswith(tag):
        return prompt.rstrip().removesuffix(tag) + reply.lstrip()
    return prompt + reply


def has_channels(text: str) -> bool:
    return any(tag in text for tag in (_GEMMA, _GEMMA_END, _HARMONY))


def after_channels(text: str) -> str:
    """Returns the end of the text that is meant for the user, which is "" if it never got there.

    A text with no channels is returned whole.
    """
    _, found, text = text.rpartition(_HARMONY)
    if found:
        return text[final.end() :] if (final := _FINAL.match(text)) else ""
    text = text.rpartition(_GEMMA_END)[2]
    return "" if _GEMMA in text else text


def split_thought(text: str) -> tuple[str, str]:
    """Returns a turn's thought without its tags, and what it then says to the user."""
    if has_channels(text):
        said = after_channels(text)
        return _CHANNEL_TAGS.sub("", text.removesuffix(said)).strip(), said
    if not text.lstrip().startswith(THINK):
        return "", text
    thought, _, said = text.lstrip().removeprefix(THINK).partition(THOUGHT)
    return thought.strip(), said.lstrip()


def after_thoughts(text: str, prompt: str = "") -> str:
    """Returns what follows the last thought. An unclosed one leaves only its <answer> block."""
    text = _END.split(after_channels(join_reply(open_thought(prompt), text)))[-1]
    return "".join(text.partition("<answer>")[1:]) if _START.search(text) else text
