"""Finding an answer in a completion, and comparing it as text."""

import difflib
import re
from collections import Counter
from typing import Any

_BOX = re.compile(r"\\(?:boxed|fbox)(?![a-zA-Z])\s*")
_BRACE = re.compile(r"\\.|[{}]", re.DOTALL)


def accepted(answer: Any) -> list[str]:
    """A list as the answer accepts any of its items."""
    return [str(item).strip() for item in (answer if isinstance(answer, list) else [answer])]


def boxes(text: str, most: int) -> list[tuple[int, int, str]]:
    """The last few boxes: where each starts and ends, and its content, or "" if it never closes."""
    return [_box(text, opened) for opened in list(_BOX.finditer(text))[-most:]]


def _box(text: str, opened: re.Match[str]) -> tuple[int, int, str]:
    start, depth = opened.end(), 0
    if not text.startswith("{", start):
        content = re.split(r"[\s$]", text[start:], maxsplit=1)[0]
        return opened.start(), start + len(content), content
    for brace in _BRACE.finditer(text, start):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if depth == 0:
            return opened.start(), brace.end(), text[start + 1 : brace.start()].strip()
    return opened.start(), len(text), ""


def last_box(text: str) -> str | None:
    """The content of the last box, "" if that is never closed, or None if there is no box."""
    return next((content for _, _, content in boxes(text, 1)), None)


def marked_answer(text: str) -> str | None:
    """What the last box or answer tags hold, or else what follows a last #### or Answer:."""
    if (boxed := last_box(text)) is not None:
        return boxed
    if "<answer>" in text:
        content, closed, _ = text.rpartition("<answer>")[2].partition("</answer>")
        return content.strip() if closed else ""
    last_line = text.strip().rpartition("\n")[2]
    if "####" in last_line:
        return last_line.rpartition("####")[2].strip()
    stated = re.match(r"\W{0,4}(?:final )?answer\**:\**(.*)", last_line, re.IGNORECASE)
    return stated[1].strip(" *") if stated else None


def given_answer(completion: str) -> str:
    """The answer that it marks as final, or else all of it."""
    return (marked_answer(completion) or completion).strip()


def exact_match(completion: str, answer: Any) -> bool:
    """Whether the whole completion is the answer, apart from white space at its ends."""
    return completion.strip() in accepted(answer)


def integer_match(completion: str, answer: Any) -> dict[str, float]:
    """1 for the answer, with or without a full stop. Also reports whether it is an integer."""
    given = completion.strip().removesuffix(".")
    well_formed = bool(re.fullmatch(r"-?[0-9]+", given))
    return {"reward": exact_match(given, answer), "well_formed": well_formed}


def similarity(first: str, second: str) -> float:
    """From 0 to 1: the share of characters that two texts have in order."""
    return difflib.SequenceMatcher(None, first[:1000], second[:1000]).ratio()


def token_f1(given: list[str], true: list[str]) -> float:
    common = (Counter(given) & Counter(true)).total()
    return 2 * common / max(len(given) + len(true), 1)


def likeness(completion: str, answer: Any) -> float:
    return max(similarity(given_answer(completion), true) for true in accepted(answer))


def same_items(completion: str, answer: Any, *, separator: str = ",") -> bool:
    """Whether the final answer lists the answer's items, in any order."""
    texts = given_answer(completion), str(answer)
    given, true = (sorted(filter(None, map(str.strip, text.split(separator)))) for text in texts)
    return given == true


def marked(completion: str) -> bool:
    """A format reward: whether it marks an answer as final."""
    return bool(marked_answer(completion))
