"""Verifiers. A reward is `function(completion, answer)`, returning a number, a bool or None."""

from jaxrl.pieces import Library
from jaxrl.rewards.automatic import automatic
from jaxrl.rewards.knights_knaves import knights_knaves
from jaxrl.rewards.maths import boxed, math_correct
from jaxrl.rewards.programs import program_score
from jaxrl.rewards.text import exact_match, final_answer_match, integer_match

__all__ = ["exact_match", "knights_knaves", "math_correct"]

REWARDS: Library = {
    "auto": automatic,
    "boxed": boxed,
    "exact_match": exact_match,
    "final_answer": final_answer_match,
    "integer": integer_match,
    "knights_knaves": knights_knaves,
    "math": math_correct,
    "program_score": program_score,
}
