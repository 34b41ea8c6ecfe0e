"""Verifiers. A reward is `function(completion, answer)`, returning a number, a bool or None."""

from jaxrl.pieces import Library
from jaxrl.rewards import blends
from jaxrl.rewards.knights_knaves import knights_knaves
from jaxrl.rewards.maths import math_correct
from jaxrl.rewards.text import exact_match
from jaxrl.rewards.verifiers import VERIFIERS

__all__ = ["exact_match", "knights_knaves", "math_correct"]

REWARDS: Library = {
    **VERIFIERS,
    "label_or_vote": blends.label_or_vote,
    "rule_or_judge": blends.rule_or_judge,
    "structure_first": blends.structure_first,
    "subgoal_bonus": blends.subgoal_bonus,
}
