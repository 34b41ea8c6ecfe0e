"""The default reward, which picks a verifier from the look of each answer."""

import re
from collections.abc import Callable
from typing import Any

from jaxrl.errors import JaxrlError, excerpt
from jaxrl.rewards.knights_knaves import knights_knaves, true_roles
from jaxrl.rewards.maths import math_correct
from jaxrl.rewards.text import accepted, final_answer_match, marked_answer


def _is_maths(answer: str) -> bool:
    if marked_answer(answer) is not None or "\\" in answer:
        return True
    # Digits with a leading zero are a code, and digits among several words are a sentence.
    if re.fullmatch(r"0\d+", answer) or len(re.findall(r"[^\W\d]{3,}", answer)) > 1:
        return False
    return bool(re.search(r"\d", answer))


def verifier_for(answer: Any) -> Callable[[str, Any], Any]:
    if true_roles(answer):
        return knights_knaves
    if isinstance(answer, dict):
        raise JaxrlError(f"no built-in verifier reads {excerpt(answer)}; set --config.reward")
    return math_correct if all(map(_is_maths, accepted(answer))) else final_answer_match


def automatic(completion: str, answer: Any) -> Any:
    """Knights and Knaves for a list of roles, maths for a number or formula, or else text."""
    return verifier_for(answer)(completion, answer)
