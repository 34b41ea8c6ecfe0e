"""Whether a completion's final answer equals a mathematical reference."""

import functools
import re
from fractions import Fraction
from typing import Any

from jaxrl.rewards import symbolic_client
from jaxrl.rewards.text import accepted, last_box, marked_answer

_LONGEST_ANSWER = 1000
_TEXT = r"\\(?:text|textbf|textrm|mathrm|mathbf|mbox)\s*\{([^{}]*)\}"
_SPACING = re.compile(r"(?<!\\)\\[,;: ]|\\q?quad|~")
_DECORATION = re.compile(r"\\(?:left|right|displaystyle)(?![a-zA-Z])|\\!|\\?\$|^\\[(\[]|\\[)\]]$")
_UNIT = re.compile(rf"(?:(?:{_TEXT}(?:\^\{{?-?\d\}}?)?[\s/]*)+|\\?%|\^\{{?\\circ\}}?|°)$")
_PLAIN_UNIT = re.compile(r"(?<=\d) ([a-zA-Z]{2,})$")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?")
_DECIMAL = r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)"
_FRACTION = re.compile(rf"(-?)\\frac\{{({_DECIMAL})\}}\{{({_DECIMAL})\}}|({_DECIMAL})/({_DECIMAL})")
_CLOCK = re.compile(r"\d{1,2}:\d\d(?::\d\d)?")
# In prose: a formula between delimiters, or a number.
_MENTION = re.compile(
    r"\$\$?([^$\n]*[^$\s])\$|\\[(\[](.{1,1000}?)\\[)\]]|((?<![\w.)])-?\d+(?:[,./:]\d+)*%?)"
)
_NOT_UNITS = {"million", "billion", "thousand", "hundred", "pi", "and", "or"}


def math_correct(completion: str, answer: Any) -> bool:
    """Whether the completion's final answer equals `answer` exactly.

    The final answer is the last box, answer tag or #### line. Failing those it is the whole
    completion if that is a formula, or else the last formula or number in it. A unit on one side
    is ignored, and two units must agree. Safe on any thread: an answer that would take more than
    a second to compare is wrong.
    """
    given = _final_answer(completion)
    if not given or len(given) > _LONGEST_ANSWER:
        return False
    return any(_same(given, marked_answer(option) or option) for option in accepted(answer))


def boxed(completion: str, answer: Any) -> dict[str, float]:
    """ReTool's reward: 1 if the last box holds the answer, and -1 if not or if there is no box."""
    well_formed = bool(last_box(completion))
    correct = well_formed and math_correct(completion, answer)
    return {"reward": 1.0 if correct else -1.0, "correct": correct, "well_formed": well_formed}


def _final_answer(completion: str) -> str:
    if (marked := marked_answer(completion)) is not None:
        return marked
    text = completion.strip().replace("\u2212", "-")[-4 * _LONGEST_ANSWER :]
    if "\n" not in text and not re.search(r"[^\W\d]{3}", re.sub(rf"{_TEXT}|\\[a-zA-Z]+", "", text)):
        return text
    mentions = list(_MENTION.finditer(text))
    return next(filter(None, mentions[-1].groups())) if mentions else ""


def _tidy(text: str) -> tuple[str, str]:
    """Returns the value, without typesetting, and its unit."""
    text = text.replace("\u2212", "-").replace("{,}", ",").strip().rstrip(".")
    text = re.sub(r"\\[dt]frac", r"\\frac", _SPACING.sub(" ", _DECORATION.sub("", text))).strip()
    if whole := re.fullmatch(_TEXT, text):
        text = whole[1].strip()
    unit = ""
    if (found := _UNIT.search(text) or _PLAIN_UNIT.search(text)) and found.start():
        stated = re.sub(r"[\s{}\\]", "", re.sub(_TEXT, r"\1", found[0]))
        if stated.lower() not in _NOT_UNITS:
            unit = "degrees" if stated in ("^circ", "°", "degree") else stated
            text = text[: found.start()].strip()
    return text.replace(",", "") if _GROUPED.fullmatch(text) else text, unit.replace("percent", "%")


def _rational(text: str) -> Fraction | None:
    if re.fullmatch(_DECIMAL, text):
        return Fraction(text)
    if found := _FRACTION.fullmatch(text):
        top, bottom = Fraction(found[2] or found[4]), Fraction(found[3] or found[5])
        return (-top if found[1] else top) / bottom if bottom else None
    return None


@functools.lru_cache(maxsize=2**16)
def _same(given: str, reference: str) -> bool:
    (left, left_unit), (right, right_unit) = _tidy(given), _tidy(reference)
    if not left or (left_unit and right_unit and left_unit != right_unit):
        return False
    if left.split() == right.split():
        return True
    if len(right) > _LONGEST_ANSWER:
        return False
    # A parser would read 3:15 as a ratio, equal to 6:30.
    if _CLOCK.fullmatch(left) or _CLOCK.fullmatch(right):
        return left.lstrip("0") == right.lstrip("0")
    left_value, right_value = _rational(left), _rational(right)
    if left_value is None or right_value is None:
        return symbolic_client.equal(left, right)
    left_share = left_value / 100 if left_unit == "%" else left_value
    right_share = right_value / 100 if right_unit == "%" else right_value
    return left_value == right_value or left_share == right_share
